//! INFO replication.

use super::Report;

/// The server is a master that has never had a replica.
pub(super) fn section(report: &mut Report) {
    report.field("role", "master");
    report.field("connected_slaves", 0);
    report.field("master_failover_state", "no-failover");
    report.field("master_repl_offset", 0);
    report.field("repl_backlog_active", 0);
}
