//! INFO cluster.

use super::Report;

pub(super) fn section(report: &mut Report) {
    report.field("cluster_enabled", 0);
}
