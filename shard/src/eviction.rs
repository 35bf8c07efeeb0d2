//! Chooses and removes the keys that `maxmemory-policy` gives up first.
//!
//! Each eviction draws `maxmemory-samples` keys uniformly from all databases and offers them to a
//! small pool of the best candidates seen so far; the pool's best is evicted.

use crate::table::Entry;
use crate::{Context, Event, Millis, Policy, Shard, Victim, access};

const POOL_LEN: usize = 16;

impl Policy {
    /// Picks the one of two measures that the policy may evict from.
    pub(crate) fn evictable(self, [all, volatile]: [usize; 2]) -> usize {
        match (self.victim, self.volatile_only) {
            (Victim::None, _) => 0,
            (_, true) => volatile,
            (_, false) => all,
        }
    }
}

#[derive(Clone, Copy)]
struct Candidate {
    worth: i64,
    database: u16,
    hash: u64,
}

#[derive(Default)]
pub(crate) struct Pool {
    /// In descending order of worth.
    candidates: Vec<Candidate>,
}

impl Pool {
    fn wants(&self, worth: i64) -> bool {
        self.candidates.len() < POOL_LEN || worth < self.candidates[0].worth
    }

    fn add(&mut self, new: Candidate) {
        self.candidates.retain(|old| old.hash != new.hash);
        if self.candidates.len() == POOL_LEN {
            self.candidates.remove(0);
        }
        let at = self.candidates.partition_point(|old| old.worth > new.worth);
        self.candidates.insert(at, new);
    }
}

impl Shard {
    /// Evicts keys until `bytes` are freed or the policy allows no more.
    pub fn evict(&mut self, context: &mut Context, bytes: usize) {
        let mut freed = 0;
        while freed < bytes && self.sample(context.now) {
            let Some(Candidate {
                worth,
                database,
                hash,
            }) = self.pool.candidates.pop()
            else {
                return;
            };
            let table = &self.tables[database];
            // A candidate may have been used, changed or removed since it was drawn.
            let still_is = |entry: Entry| {
                (entry.deadline().is_some() || !self.settings.maxmemory_policy.volatile_only)
                    && self.worth(entry, context.now) <= worth
            };
            if let Some(place) = table.find_by(hash, |entry| {
                table.hash(entry.key()) == hash && still_is(entry)
            }) {
                freed += table.entry(place).memory();
                self.stats.evicted_keys += 1;
                self.lose(context, database, place, Event::EVICTED);
            }
        }
    }

    /// What this shard's next victims are worth, on a scale that all shards share: the shard with
    /// the lowest figure should evict first.
    pub fn victim_worth(&mut self, now: Millis) -> i64 {
        // The best candidate goes, so that the pool of a shard that never evicts stays current.
        if self.pool.candidates.len() == POOL_LEN {
            self.pool.candidates.pop();
        }
        self.sample(now);
        let candidates = &self.pool.candidates;
        (candidates.get(candidates.len() / 2)).map_or(i64::MAX, |candidate| candidate.worth)
    }

    fn worth(&self, entry: Entry, now: Millis) -> i64 {
        match self.settings.maxmemory_policy.victim {
            Victim::LeastRecentlyUsed | Victim::LeastRecentlyModified => {
                access::last_use(entry.access(), now)
            }
            Victim::LeastFrequentlyUsed => {
                access::frequency(entry.access(), &self.settings, now).into()
            }
            Victim::NearestDeadline => entry.deadline().unwrap_or(Millis::MAX),
            Victim::Random | Victim::None => 0,
        }
    }

    /// Offers some random keys to the pool, and tells whether there are any to draw.
    fn sample(&mut self, now: Millis) -> bool {
        let policy = self.settings.maxmemory_policy;
        let population = policy.evictable(self.tables.totals().keys);
        if population == 0 {
            self.pool.candidates.clear();
            return false;
        }
        let samples = match policy.victim {
            Victim::Random => 1,
            _ => self.settings.maxmemory_samples,
        };
        for _ in 0..samples {
            let position = self.rng.usize(..population);
            let (database, position) = self.tables.locate(position, policy.volatile_only);
            let table = &self.tables[database];
            let entry = table.nth(position);
            let worth = self.worth(entry, now);
            if self.pool.wants(worth) {
                let hash = table.hash(entry.key());
                table.prefetch_slots(hash);
                self.pool.add(Candidate {
                    worth,
                    database,
                    hash,
                });
            }
        }
        true
    }
}
