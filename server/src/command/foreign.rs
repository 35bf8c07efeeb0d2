//! Commands of Redis and Valkey that are missing here. An ACL rule or a `rename-command` line that names one is
//! kept and has no effect, so that a file written for Redis loads.

const FOREIGN_COMMANDS: &str = "\
    cluster|count-failure-reports cluster|links cluster|syncslots \
    module|load module|loadex module|unload pfselftest script|debug trimslots \
    client|capa client|import-source cluster|cancelslotmigrations cluster|flushslot \
    cluster|getslotmigrations cluster|migrateslots clusterscan commandlog delifeq script|show";

/// Whether a name in lower case is one of the foreign commands, or a subcommand of one.
pub(crate) fn is_foreign(name: &[u8]) -> bool {
    FOREIGN_COMMANDS.split(' ').any(|known| {
        (name.strip_prefix(known.as_bytes())).is_some_and(|rest| matches!(rest, [] | [b'|', _, ..]))
    })
}
