//! The settings of the process and its log.

use super::setting::Kind::{Choice, Flag, Text, Words};
use super::setting::Setting;
use super::table::{PATH, inert, only};

const FOREGROUND: &str = "Tessera runs in the foreground, as a plain process";
const PROCESS: &str =
    "The process's title and priority are left as they are, and huge pages do no harm without fork";

/// Each field is the setting of the same name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {}

#[rustfmt::skip]
pub(super) static SETTINGS: &[Setting] = &[
    only("daemonize", Flag, "no", FOREGROUND).fixed(),
    only("supervised", Choice(&["upstart", "systemd", "auto", "no"]), "no", FOREGROUND).fixed(),
    inert("pidfile", PATH, "", FOREGROUND).fixed(),
    inert("set-proc-title", Flag, "yes", PROCESS).fixed(),
    inert("proc-title-template", Text("template"), "{title} {listen-addr} {server-mode}", PROCESS),
    inert("oom-score-adj", Choice(&["no", "yes", "relative", "absolute"]), "no", PROCESS),
    inert("oom-score-adj-values", Words("score score score"), "0 200 800", PROCESS),
    inert("disable-thp", Flag, "yes", PROCESS).fixed(),
    only("logfile", PATH, "", "Tessera logs only to its standard streams").fixed(),
    only("syslog-enabled", Flag, "no", "Tessera logs only to its standard streams").fixed(),
    inert("always-show-logo", Flag, "no", "There is no logo").fixed(),
];
