//! INFO search.

use std::collections::BTreeSet;

use super::Report;
use crate::config::REDIS_VERSION;

pub(super) fn section(report: &mut Report) {
    let shards = Vec::from_iter(
        report
            .shards
            .iter()
            .filter_map(|shard| shard.search.as_ref()),
    );
    let (indexes, cursors) = shards.first().map_or((0, 0), |it| (it.indexes, it.cursors));
    let building = BTreeSet::from_iter(shards.iter().flat_map(|it| &it.building));
    let documents: usize = shards.iter().map(|it| it.documents).sum();
    let memory: usize = shards.iter().map(|it| it.memory).sum();
    report.field("search_version", REDIS_VERSION);
    report.field("search_number_of_indexes", indexes);
    report.field("search_number_of_active_indexes_indexing", building.len());
    report.field("search_total_num_docs_in_indexes", documents);
    report.field("search_used_memory_indexes", memory);
    report.field(
        "search_used_memory_indexes_human",
        memory as f64 / f64::from(1 << 20),
    );
    report.field("search_global_total_user", cursors);
}
