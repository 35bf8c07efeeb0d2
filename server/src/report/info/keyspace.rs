//! INFO keyspace and keysizes.

use std::collections::BTreeMap;

use tessera_shard::{Census, Millis, Reading};

use super::Report;

/// The databases that have keys.
pub(crate) fn databases(shards: &[&Reading]) -> BTreeMap<u16, Census> {
    let mut databases = BTreeMap::<u16, Census>::new();
    for &(number, census) in shards.iter().flat_map(|shard| &shard.databases) {
        let total = databases.entry(number).or_default();
        total.keys += census.keys;
        total.with_deadline += census.with_deadline;
        total.with_inner_deadlines += census.with_inner_deadlines;
        total.deadline_sum += census.deadline_sum;
    }
    databases
}

/// In milliseconds, of the keys that have a deadline.
pub(crate) fn mean_ttl(census: &Census, now: Millis) -> i128 {
    let mean_deadline = census.deadline_sum / census.with_deadline.max(1) as i128;
    (mean_deadline - i128::from(now)).max(0)
}

pub(super) fn section(report: &mut Report) {
    for (number, census) in databases(report.shards) {
        let (keys, expires, inner) = (
            census.keys,
            census.with_deadline,
            census.with_inner_deadlines,
        );
        let mean_ttl = mean_ttl(&census, report.now());
        let line = format!("keys={keys},expires={expires},avg_ttl={mean_ttl},subexpiry={inner}");
        report.field(&format!("db{number}"), line);
    }
}

pub(super) fn sizes(report: &mut Report) {
    const ORDER: [&str; 5] = ["strings", "lists", "sets", "zsets", "hashes"];
    let mut lines = BTreeMap::<_, BTreeMap<u64, usize>>::new();
    for count in report.shards.iter().flat_map(|shard| &shard.sizes) {
        let place = ORDER.iter().position(|kind| count.name.starts_with(kind));
        let line = lines
            .entry((count.database, place, count.name))
            .or_default();
        *line.entry(count.least).or_default() += count.keys;
    }
    for ((database, _, name), line) in lines {
        let bins = line.iter().map(|(least, keys)| {
            let power = least.checked_ilog2().unwrap_or(0) / 10;
            let unit = ["", "K", "M", "G", "T", "P", "E"][power as usize];
            format!("{}{unit}={keys}", least >> (10 * power))
        });
        let bins: Vec<_> = bins.collect();
        report.field(&format!("db{database}_distrib_{name}"), bins.join(","));
    }
}
