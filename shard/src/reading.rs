//! What a shard says of itself, for reports that do not hold it.

use std::slice;

use crate::{
    Census, ClientId, Db, IndexCensus, SizeCount, Stats, Topic, TrackingCensus, Usage,
    subscribed_names,
};

bitflags::bitflags! {
    /// The figures that take time to find. A reading leaves them empty unless they are asked for.
    #[derive(Clone, Copy)]
    pub struct Detail: u8 {
        const SIZES = 1 << 0;
        /// Stale keys and subscribed names.
        const STATS = 1 << 1;
        /// The blocking keys whose loss matters.
        const WAITERS = 1 << 2;
        const INDEXES = 1 << 3;
    }
}

/// One shard's figures at one place in the order.
pub struct Reading {
    pub shard: usize,
    pub usage: Usage,
    pub stats: Stats,
    pub changes: u64,
    /// Those that have keys, in ascending order.
    pub databases: Vec<(u16, Census)>,
    pub watched_keys: usize,
    pub blocking_keys: usize,
    pub blocking_keys_on_loss: usize,
    pub tracking: TrackingCensus,
    pub search: Option<IndexCensus>,
    pub local_deadlines: usize,
    pub sizes: Vec<SizeCount>,
    pub stale_keys: usize,
    /// In the order of `Topic::ALL`.
    pub subscribed_names: [usize; 3],
}

impl Reading {
    pub fn keys(&self) -> usize {
        self.databases.iter().map(|(_, census)| census.keys).sum()
    }
}

/// The readings that one of a client's surveys has got from the shards of one part.
pub struct Findings {
    pub client: ClientId,
    pub survey: u64,
    pub readings: Vec<Reading>,
}

impl Db<'_> {
    /// Of each shard that is held.
    pub fn readings(&self, detail: Detail) -> Vec<Reading> {
        let has_stats = detail.contains(Detail::STATS);
        let readings = self.shards.iter().map(|shard| Reading {
            shard: shard.number,
            usage: shard.usage(),
            stats: shard.stats,
            changes: shard.changes,
            databases: shard.census().collect(),
            watched_keys: shard.watched_keys(),
            blocking_keys: shard.blocking_keys(),
            blocking_keys_on_loss: match detail.contains(Detail::WAITERS) {
                true => shard.blocking_keys_on_loss(),
                false => 0,
            },
            tracking: shard.tracking_census(),
            search: (detail.contains(Detail::INDEXES)).then(|| shard.observers.indexes.census()),
            local_deadlines: shard.local_deadlines(),
            sizes: match detail.contains(Detail::SIZES) {
                true => shard.size_counts().collect(),
                false => Vec::new(),
            },
            stale_keys: match has_stats {
                true => shard.stale_keys(self.now()),
                false => 0,
            },
            subscribed_names: Topic::ALL.map(|topic| match has_stats {
                true => subscribed_names(slice::from_ref(shard), topic).count(),
                false => 0,
            }),
        });
        readings.collect()
    }
}
