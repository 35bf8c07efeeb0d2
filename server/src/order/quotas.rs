//! Lets the shards of a full cache evict in parallel, each for its own writes.
//!
//! That chooses as well as one shard would only while they all have equally poor keys. So each time
//! a sixteenth of the cache has been evicted, a rendezvous compares samples, and gives a quota to
//! each shard that has some of the least valuable keys. The quota is a little over its share, so a
//! shard that gets more than its share of the writes takes room from the others.
//!
//! There are no quotas until something has had to be evicted.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;
use tessera_shard::{Db, Shard, ShardSet};

/// How many periods it takes to evict as much as the cache holds.
const PERIODS: usize = 16;

/// Only the thread that holds the shard writes it.
#[derive(Default)]
struct Quota {
    granted: AtomicUsize,
    evicted: AtomicUsize,
}

pub(super) struct Quotas {
    by_shard: Box<[CachePadded<Quota>]>,
    /// Each shard's part of a period. They change only between periods.
    shares: Box<[AtomicUsize]>,
    /// The shards that have some quota left.
    holders: CachePadded<AtomicU64>,
    /// What is to be evicted, by quota or not, before the next comparison.
    period: AtomicUsize,
}

impl Quotas {
    pub(crate) fn new(shards: usize) -> Self {
        Self {
            by_shard: (0..shards).map(|_| CachePadded::default()).collect(),
            shares: (0..shards).map(|_| AtomicUsize::new(0)).collect(),
            holders: CachePadded::default(),
            period: AtomicUsize::new(0),
        }
    }

    /// The most that one part may ask of these shards. For more, a shard with little data would
    /// give up its newest keys too.
    #[inline]
    pub(super) fn share_of(&self, shards: ShardSet) -> usize {
        (shards.iter().map(|shard| self.shares[shard].load(Relaxed))).sum()
    }

    #[inline]
    pub(super) fn cover(&self, shards: ShardSet) -> bool {
        ShardSet(self.holders.load(Relaxed)).contains(shards)
    }

    pub(super) fn revoke_all(&self) {
        if self.period.swap(0, Relaxed) > 0 {
            self.holders.store(0, Relaxed);
        }
    }

    /// Charges these shards with an eviction among them.
    #[inline]
    pub(super) fn charge(&self, shards: &[Box<Shard>], bytes: usize) {
        for shard in shards {
            let quota = &self.by_shard[shard.number()];
            let before = quota.evicted.load(Relaxed);
            let after = before + bytes / shards.len();
            quota.evicted.store(after, Relaxed);
            if (before..after).contains(&quota.granted.load(Relaxed)) {
                let others = !ShardSet::only(shard.number()).0;
                self.holders.fetch_and(others, Relaxed);
            }
        }
    }

    /// Takes note of an eviction among all shards, and renews the quotas if the period has ended.
    pub(crate) fn renew(&self, db: &mut Db, evicted: usize) {
        let period = self.period.load(Relaxed).saturating_sub(evicted);
        let by_quota = (self.by_shard.iter()).map(|quota| quota.evicted.load(Relaxed));
        if period > by_quota.sum() {
            return self.period.store(period, Relaxed);
        }
        let (shards, mut evictable) = (db.shards_with_poor_keys(), 0);
        for (shard, quota) in db.shards().iter().zip(&self.by_shard) {
            let share = shard.usage().evictable / PERIODS;
            quota.granted.store(share + share / 4, Relaxed);
            quota.evicted.store(0, Relaxed);
            self.shares[shard.number()].store(share, Relaxed);
            evictable += share;
        }
        self.period.store(evictable + 1, Relaxed);
        self.holders.store(shards.0, Relaxed);
    }
}
