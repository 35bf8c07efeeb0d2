//! The settings of access control.

use super::setting::Kind::{self, Choice, Text};
use super::setting::Setting;
use super::table::{COUNT, PATH, inert, only};

const NO_ACL: &str = "Tessera has only the default user";
const ACCESS: Kind = Choice(&["no", "yes", "local"]);

/// Each field is the setting of the same name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {}

#[rustfmt::skip]
pub(super) static SETTINGS: &[Setting] = &[
    only("aclfile", PATH, "", NO_ACL).fixed(),
    inert("acllog-max-len", COUNT, "128", NO_ACL),
    inert("enable-debug-command", ACCESS, "no", "There is no DEBUG command").fixed(),
    inert("enable-module-command", ACCESS, "no", "Modules cannot be loaded").fixed(),
    inert("enable-protected-configs", ACCESS, "no", "Clients can never change `dir` or `dbfilename`").fixed(),
    only("maxmemory-clients", Text("size"), "0", "Tessera limits each client's buffers, not their sum"),
];
