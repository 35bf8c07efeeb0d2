//! Chooses and removes the keys that `maxmemory-policy` gives up first.
//!
//! Each eviction draws `maxmemory-samples` keys uniformly from all databases of a shard, and offers
//! them to its small pool of the best candidates seen so far. The best of the held shards' pools goes.

use crate::table::Entry;
use crate::{Context, Db, Event, Millis, Policy, Shard, ShardSet, Spoilage, Victim, access};

const POOL_LEN: usize = 16;
/// How many keys of each shard are drawn to compare the shards.
const SURVEY_LEN: usize = 32;
/// After this many samples in a row with only the keys of an import, there are taken to be no others.
const MAX_FRUITLESS: usize = 4096;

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
    /// Room for the databases and positions of one sample.
    drawn: Vec<(u16, usize)>,
}

impl Pool {
    fn wants(&self, worth: i64) -> bool {
        self.candidates.len() < POOL_LEN || worth < self.candidates[0].worth
    }

    fn lowest_worth(&self) -> Option<i64> {
        self.candidates.last().map(|candidate| candidate.worth)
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

impl Db<'_> {
    /// Evicts keys of the held shards until `bytes` are freed or the policy allows no more. Tells
    /// how many bytes it freed.
    pub fn evict(&mut self, bytes: usize) -> usize {
        let (mut freed, mut fruitless) = (0, 0);
        while freed < bytes
            && let Some(drawn) = self.draw_shard()
        {
            self.shards[drawn].sample(self.context.now);
            let pools = self.shards.iter().map(|shard| shard.pool.lowest_worth());
            let offers = (pools.enumerate()).filter_map(|(at, worth)| Some((worth?, at)));
            if let Some((_, best)) = offers.min_by_key(|(worth, at)| (*worth, *at != drawn)) {
                freed += self.shards[best].evict_candidate(self.context);
                fruitless = 0;
            } else if fruitless < MAX_FRUITLESS {
                fruitless += 1;
            } else if self.holds_all() {
                self.spoil_import(Spoilage::Evicted);
            } else {
                break;
            }
        }
        freed
    }

    /// Evicts this very key, so that one server can be made to follow another's choices.
    pub fn evict_key(&mut self, database: u16, key: &[u8]) {
        let (shard, context) = self.home(key);
        if let Ok(location) = shard.find(context, database, key) {
            shard.lose(context, database, location, Event::EVICTED);
        }
    }

    /// The position of the shard of a random key that may be evicted.
    #[inline]
    fn draw_shard(&mut self) -> Option<usize> {
        if let [only] = &*self.shards {
            return (only.population() > 0).then_some(0);
        }
        let population: usize = self.shards.iter().map(|shard| shard.population()).sum();
        let mut position = self.shards[0].rng.usize(..=population.checked_sub(1)?);
        self.shards.iter().position(|shard| {
            let rest = position.checked_sub(shard.population());
            position = rest.unwrap_or(position);
            rest.is_none()
        })
    }

    /// The held shards that have some of the quarter of all keys that is least worth keeping.
    pub fn shards_with_poor_keys(&mut self) -> ShardSet {
        let (now, mut drawn) = (self.now(), Vec::new());
        for shard in self.shards.iter_mut() {
            let (number, population) = (shard.number, shard.population());
            for _ in (0..SURVEY_LEN).filter(|_| population > 0) {
                let (database, position) = shard.draw_key(population);
                let entry = shard.tables[database].nth(position);
                let worth = match shard.settings.maxmemory_policy.victim {
                    // Chance takes the old keys too, in time.
                    Victim::Random => access::last_use(entry.access(), now),
                    _ => shard.worth(entry, now),
                };
                drawn.push((worth, number, population));
            }
        }
        drawn.sort_unstable();
        let mut left = drawn.iter().map(|(.., weight)| weight).sum::<usize>() / 4;
        let (mut once, mut twice, mut last) = (ShardSet::EMPTY, ShardSet::EMPTY, None);
        for (worth, number, weight) in drawn {
            if left == 0 && last != Some(worth) {
                break;
            }
            (left, last) = (left.saturating_sub(weight), Some(worth));
            twice.0 |= once.0 & ShardSet::only(number).0;
            once |= ShardSet::only(number);
        }
        twice
    }
}

impl Shard {
    /// How many keys may be evicted.
    #[inline]
    fn population(&self) -> usize {
        (self.settings.maxmemory_policy).evictable(self.tables.totals().keys)
    }

    /// The database of a random one, and its position there.
    #[inline]
    fn draw_key(&mut self, population: usize) -> (u16, usize) {
        let is_volatile = self.settings.maxmemory_policy.volatile_only;
        (self.tables).locate(self.rng.usize(..population), is_volatile)
    }

    /// Takes the best candidate from the pool, and tells how many bytes that freed.
    fn evict_candidate(&mut self, context: &mut Context) -> usize {
        let Candidate {
            worth,
            database,
            hash,
        } = self.pool.candidates.pop().expect("it has made an offer");
        let table = &self.tables[database];
        // A candidate may have been used, changed or removed since it was drawn.
        let still_is = |entry: Entry| {
            table.hash(entry.key()) == hash
                && (entry.deadline().is_some() || !self.settings.maxmemory_policy.volatile_only)
                && self.worth(entry, context.now) <= worth
                && !self.must_keep(entry.key())
        };
        let Some(location) = table.find_by(hash, still_is) else {
            return 0;
        };
        let before = self.usage().dataset;
        self.stats.evicted_keys += 1;
        self.lose(context, database, location, Event::EVICTED);
        // An index may need room to note the removal.
        before.saturating_sub(self.usage().dataset)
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

    /// Offers some random keys to the pool. There must be some.
    fn sample(&mut self, now: Millis) {
        let (policy, population) = (self.settings.maxmemory_policy, self.population());
        let samples = match policy.victim {
            Victim::Random => 1,
            _ => self.settings.maxmemory_samples,
        };
        // Their cells are loaded side by side.
        let mut drawn = std::mem::take(&mut self.pool.drawn);
        drawn.extend((0..samples).map(|_| self.draw_key(population)));
        for &(database, position) in &drawn {
            self.tables[database].prefetch_nth(position);
        }
        for (database, position) in drawn.drain(..) {
            let table = &self.tables[database];
            let entry = table.nth(position);
            let worth = self.worth(entry, now);
            if self.pool.wants(worth) && !self.must_keep(entry.key()) {
                let hash = table.hash(entry.key());
                table.prefetch_buckets(hash);
                self.pool.add(Candidate {
                    worth,
                    database,
                    hash,
                });
            }
        }
    }
}
