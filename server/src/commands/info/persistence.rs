//! INFO persistence.

use super::Report;

/// Nothing is ever saved or loaded.
pub(super) fn section(report: &mut Report) {
    report.field("loading", 0);
    report.field("async_loading", 0);
    report.sum("rdb_changes_since_last_save", |shard| shard.changes);
    report.field("rdb_bgsave_in_progress", 0);
    report.field("rdb_saves", 0);
    report.field("aof_enabled", 0);
    report.field("aof_rewrite_in_progress", 0);
    report.field("aof_rewrite_scheduled", 0);
}
