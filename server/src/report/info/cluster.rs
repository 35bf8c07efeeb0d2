//! INFO cluster.

use super::Report;

pub(super) fn section(report: &mut Report) {
    report.field(
        "cluster_enabled",
        u8::from(report.config.keyspace.cluster_enabled),
    );
}
