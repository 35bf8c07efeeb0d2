//! The settings of snapshots and the append-only file.

use super::setting::Kind::{Choice, Flag, Words};
use super::setting::Setting;
use super::table::{BYTES, INT, PATH, inert, only};

const NO_PERSISTENCE: &str = "Tessera has no persistence, so data is lost when it stops";
const NO_FILES: &str = "No snapshot or append-only file is written";

/// Each field is the setting of the same name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {}

#[rustfmt::skip]
pub(super) static SETTINGS: &[Setting] = &[
    only("save", Words("seconds changes ..."), "", NO_PERSISTENCE),
    only("appendonly", Flag, "no", NO_PERSISTENCE),
    inert("dbfilename", PATH, "dump.rdb", NO_FILES).protected(),
    inert("rdbcompression", Flag, "yes", NO_FILES),
    inert("rdbchecksum", Flag, "yes", NO_FILES).fixed(),
    inert("rdb-del-sync-files", Flag, "no", NO_FILES),
    inert("rdb-save-incremental-fsync", Flag, "yes", NO_FILES),
    inert("stop-writes-on-bgsave-error", Flag, "yes", NO_FILES),
    inert("appendfilename", PATH, "appendonly.aof", NO_FILES).fixed(),
    inert("appenddirname", PATH, "appendonlydir", NO_FILES).fixed(),
    inert("appendfsync", Choice(&["everysec", "always", "no"]), "everysec", NO_FILES),
    inert("no-appendfsync-on-rewrite", Flag, "no", NO_FILES),
    inert("auto-aof-rewrite-percentage", INT, "100", NO_FILES),
    inert("auto-aof-rewrite-min-size", BYTES, "67108864", NO_FILES),
    inert("aof-load-truncated", Flag, "yes", NO_FILES),
    inert("aof-use-rdb-preamble", Flag, "yes", NO_FILES),
    inert("aof-timestamp-enabled", Flag, "no", NO_FILES),
    inert("aof-rewrite-incremental-fsync", Flag, "yes", NO_FILES),
];
