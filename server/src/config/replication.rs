//! The settings of replication.

use super::setting::Kind::{Choice, Flag, Memory, Text, Words};
use super::setting::Setting;
use super::table::{INT, inert, only};

const NO_REPLICATION: &str = "Tessera has no replication";

/// Each field is the setting of the same name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {}

#[rustfmt::skip]
pub(super) static SETTINGS: &[Setting] = &[
    only("replicaof", Words("host port"), "", NO_REPLICATION).aliases(&["slaveof"]).fixed(),
    only("min-replicas-to-write", INT, "0", NO_REPLICATION).aliases(&["min-slaves-to-write"]),
    inert("replica-serve-stale-data", Flag, "yes", NO_REPLICATION).aliases(&["slave-serve-stale-data"]),
    inert("replica-read-only", Flag, "yes", NO_REPLICATION).aliases(&["slave-read-only"]),
    inert("replica-lazy-flush", Flag, "no", NO_REPLICATION).aliases(&["slave-lazy-flush"]),
    inert("replica-priority", INT, "100", NO_REPLICATION).aliases(&["slave-priority"]),
    inert("repl-backlog-size", Memory(1, i64::MAX as u64), "1048576", NO_REPLICATION),
    inert("repl-diskless-sync", Flag, "yes", NO_REPLICATION),
    inert("repl-diskless-sync-delay", INT, "5", NO_REPLICATION),
    inert("repl-diskless-sync-max-replicas", INT, "0", NO_REPLICATION),
    inert("repl-diskless-load", Choice(&["disabled", "on-empty-db", "swapdb", "flushdb"]), "disabled", NO_REPLICATION),
    inert("repl-disable-tcp-nodelay", Flag, "no", NO_REPLICATION),
    inert("masterauth", Text("password"), "", NO_REPLICATION).aliases(&["primaryauth"]),
    inert("masteruser", Text("name"), "", NO_REPLICATION).aliases(&["primaryuser"]),
    inert("min-replicas-max-lag", INT, "10", NO_REPLICATION).aliases(&["min-slaves-max-lag"]),
    inert("propagation-error-behavior", Choice(&["ignore", "panic", "panic-on-replicas"]), "ignore", NO_REPLICATION),
    inert("shutdown-timeout", INT, "10", NO_REPLICATION),
];
