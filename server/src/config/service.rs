//! The settings of the process and its log.

use std::path::PathBuf;

use syslog_tracing::Facility;

use super::setting::Setting;
use super::setting::Syntax::{Choice, Flag, Text, Words};
use super::table::{PATH, field, inert};
use super::values::{Value, worded_value};

const PROCESS: &str = "The process's title is left as it is";

/// Each field is the setting of the same name, unless it says otherwise.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) daemonize: bool,
    pub(crate) supervised: Supervisor,
    pub(crate) disable_thp: bool,
    pub(crate) pidfile: Vec<u8>,
    pub(crate) logfile: Vec<u8>,
    pub(crate) log_format: LogFormat,
    pub(crate) log_timestamp_format: TimestampFormat,
    pub(crate) oom_score_adj: OomAdjustment,
    pub(crate) oom_score_adj_values: [i32; 3],
    pub(crate) syslog_enabled: bool,
    pub(crate) syslog_ident: Vec<u8>,
    /// The number of the local facility, if it is one.
    syslog_facility: Option<u8>,
    /// The directory that relative paths in the configuration file start from.
    pub(super) started_in: PathBuf,
    /// `shards` as it was given, since zero stands for a number that depends on the machine.
    pub(super) shards_at_start: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            daemonize: false,
            supervised: Supervisor::None,
            disable_thp: true,
            pidfile: Vec::new(),
            logfile: Vec::new(),
            log_format: LogFormat::Legacy,
            log_timestamp_format: TimestampFormat::Legacy,
            oom_score_adj: OomAdjustment::None,
            oom_score_adj_values: [0, 200, 800],
            syslog_enabled: false,
            syslog_ident: b"redis".to_vec(),
            syslog_facility: Some(0),
            started_in: PathBuf::new(),
            shards_at_start: 0,
        }
    }
}

impl Settings {
    pub(crate) fn syslog_facility(&self) -> Facility {
        use Facility::{Local0, Local1, Local2, Local3, Local4, Local5, Local6, Local7};
        let local = [
            Local0, Local1, Local2, Local3, Local4, Local5, Local6, Local7,
        ];
        (self.syslog_facility).map_or(Facility::User, |number| local[usize::from(number)])
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Supervisor {
    Upstart,
    Systemd,
    Auto,
    None,
}

worded_value!(Supervisor, SUPERVISORS, [
    "upstart" => Supervisor::Upstart,
    "systemd" => Supervisor::Systemd,
    "auto" => Supervisor::Auto,
    "no" => Supervisor::None,
]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LogFormat {
    Legacy,
    Logfmt,
    Json,
}

worded_value!(LogFormat, LOG_FORMATS, [
    "legacy" => LogFormat::Legacy,
    "logfmt" => LogFormat::Logfmt,
    "json" => LogFormat::Json,
]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TimestampFormat {
    Legacy,
    Iso8601,
    Milliseconds,
}

worded_value!(TimestampFormat, TIMESTAMP_FORMATS, [
    "legacy" => TimestampFormat::Legacy,
    "iso8601" => TimestampFormat::Iso8601,
    "milliseconds" => TimestampFormat::Milliseconds,
]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OomAdjustment {
    None,
    Relative,
    Absolute,
}

worded_value!(OomAdjustment, OOM_ADJUSTMENTS, [
    "no" => OomAdjustment::None,
    "yes" => OomAdjustment::Relative,
    "relative" => OomAdjustment::Relative,
    "absolute" => OomAdjustment::Absolute,
]);

/// `oom-score-adj-values`.
impl Value for [i32; 3] {
    fn text(&self) -> Vec<u8> {
        self.map(|score| score.to_string()).join(" ").into_bytes()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        let text = String::from_utf8_lossy(text);
        let score = |word: &str| {
            word.parse()
                .ok()
                .filter(|score| (-2000..=2000).contains(score))
        };
        let scores: Vec<i32> = (text
            .split_ascii_whitespace()
            .map(score)
            .collect::<Option<_>>())
        .ok_or("Invalid oom-score-adj-values, elements must be between -2000 and 2000.")?;
        *self = scores.try_into().or(Err("wrong number of arguments"))?;
        Ok(())
    }
}

worded_value!(Option<u8>, FACILITIES, [
    "user" => None,
    "local0" => Some(0), "local1" => Some(1), "local2" => Some(2), "local3" => Some(3),
    "local4" => Some(4), "local5" => Some(5), "local6" => Some(6), "local7" => Some(7),
]);

#[rustfmt::skip]
pub(super) static SETTINGS: &[Setting] = &[
    field!("daemonize", Flag, service.daemonize,
        "Go on in the background. The command returns when the server is ready, or has failed to start.").fixed(),
    field!("supervised", Choice(SUPERVISORS), service.supervised,
        "Tell systemd when the server is ready and when it stops. `auto` does so if `NOTIFY_SOCKET` is set; `upstart` counts as `no`.").fixed(),
    field!("pidfile", PATH, service.pidfile, "A file that holds the process's id while it runs. Empty for none, or in a daemon for `/var/run/redis.pid`.").fixed(),
    field!("logfile", PATH, service.logfile, "The file that the log is appended to. Empty for standard output.").fixed(),
    field!("log-format", Choice(LOG_FORMATS), service.log_format, "The layout of the log's lines. `legacy` is Redis's."),
    field!("log-timestamp-format", Choice(TIMESTAMP_FORMATS), service.log_timestamp_format, "The layout of their times, which are local."),
    field!("syslog-enabled", Flag, service.syslog_enabled, "Send the log to syslog as well.").fixed(),
    field!("syslog-ident", Text("name"), service.syslog_ident, "The program's name in syslog.").fixed(),
    field!("syslog-facility", Choice(FACILITIES), service.syslog_facility, "The facility in syslog.").fixed(),
    field!("oom-score-adj", Choice(OOM_ADJUSTMENTS), service.oom_score_adj,
        "Set the process's score for the kernel's OOM killer. `yes` or `relative` adds to the score that it started with."),
    field!("oom-score-adj-values", Words("score score score"), service.oom_score_adj_values,
        "The scores of a primary and of a replica, from -2000 to 2000. The third is for child processes, and there are none."),
    field!("disable-thp", Flag, service.disable_thp,
        "Refuse the transparent huge pages that a system set to `always` gives at first touch, which cost memory. Stretches of the heap that are already full still get huge pages, except on such a system before Linux 6.18.").fixed(),
    inert("set-proc-title", Flag, "yes", PROCESS).fixed(),
    inert("proc-title-template", Text("template"), "{title} {listen-addr} {server-mode}", PROCESS),
    inert("always-show-logo", Flag, "no", "There is no logo").fixed(),
];
