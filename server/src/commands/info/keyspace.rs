//! INFO keyspace.

use std::collections::BTreeMap;

use tessera_shard::Census;

use super::Report;

pub(super) fn section(report: &mut Report) {
    let mut databases = BTreeMap::<u16, Census>::new();
    for (number, census) in report.shards.iter().flat_map(|shard| shard.census()) {
        let total = databases.entry(number).or_default();
        total.keys += census.keys;
        total.with_deadline += census.with_deadline;
        total.with_inner_deadlines += census.with_inner_deadlines;
        total.deadline_sum += census.deadline_sum;
    }
    for (number, census) in databases {
        let (keys, expires, inner) = (
            census.keys,
            census.with_deadline,
            census.with_inner_deadlines,
        );
        let mean_deadline = census.deadline_sum / expires.max(1) as i128;
        let mean_ttl = (mean_deadline - i128::from(report.call.now())).max(0);
        let line = format!("keys={keys},expires={expires},avg_ttl={mean_ttl},subexpiry={inner}");
        report.field(&format!("db{number}"), line);
    }
}
