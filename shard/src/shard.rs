//! One shard: its share of every database, and what is kept about those keys.

use std::sync::Arc;

use fastrand::Rng;

use crate::defragmentation::{Round, Shrinking};
use crate::eviction::Pool;
use crate::expiry::LocalDeadlines;
use crate::import::Import;
use crate::observers::Observers;
use crate::table::{Location, Spill, Table};
use crate::tables::Tables;
use crate::{Context, Event, Expiring, Millis, Routes, Settings, SlotStats, access, snapshot};

/// Values of at least these sizes are freed in the background. A string is one block, which is
/// quick to free, and which its own thread can use again at once.
const LARGE_OBJECT: usize = 64 * 1024;
const LARGE_STRING: usize = 16 << 20;

/// Counters for INFO.
#[derive(Clone, Copy, Default)]
pub struct Stats {
    pub keyspace_hits: u64,
    pub keyspace_misses: u64,
    pub expired_keys: u64,
    pub expired_keys_active: u64,
    pub expired_subkeys: u64,
    pub expired_subkeys_active: u64,
    pub evicted_keys: u64,
    /// Steps of active expiry that have used up their budget.
    pub unfinished_sweeps: u64,
    /// Payloads that RESTORE has checked.
    pub checked_payloads: u64,
    /// The allocations that defragmentation has left, and those that it has moved.
    pub defragmented: [u64; 2],
    /// Of those, the ones that belong to a single key.
    pub defragmented_keys: [u64; 2],
}

/// One database's keys on one shard, for INFO.
#[derive(Clone, Copy, Default)]
pub struct Census {
    pub keys: usize,
    pub with_deadline: usize,
    /// Keys whose values have parts with deadlines.
    pub with_inner_deadlines: usize,
    pub deadline_sum: i128,
}

/// How many keys of one database and type have values of about one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SizeCount {
    pub database: u16,
    /// The type and the unit, as in `hashes_items`.
    pub name: &'static str,
    /// Zero, or a power of two that the sizes reach and do not double.
    pub least: u64,
    pub keys: usize,
}

/// A shard's memory.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// Bytes of keys and values, and of their entries in search indexes.
    pub dataset: usize,
    /// Of those, the bytes that the policy may evict.
    pub evictable: usize,
    /// Bytes that are allocated for keys to come, and so do not count as used.
    pub slack: usize,
}

impl Usage {
    /// The bytes that the policy may not evict.
    #[inline]
    pub fn pinned(self) -> usize {
        self.dataset - self.evictable
    }
}

/// Something whose destructor takes too long to run on a shard.
pub struct Garbage {
    pub bytes: usize,
    _owned: Box<dyn Send>,
}

impl Garbage {
    pub(crate) fn new(bytes: usize, owned: impl Send + 'static) -> Self {
        let _owned = Box::new(owned);
        Self { bytes, _owned }
    }
}

pub struct Shard {
    pub(crate) number: usize,
    /// How many shards the server has.
    pub(crate) total: usize,
    pub(crate) tables: Tables,
    /// Its part in the snapshot under way.
    pub(crate) snapshot: Option<Box<snapshot::ShardSnapshot>>,
    pub(crate) settings: Settings,
    pub(crate) routes: Arc<Routes>,
    pub(crate) import: Import,
    pub(crate) rng: Rng,
    pub(crate) observers: Observers,
    pub(crate) pool: Pool,
    /// Which of the databases with deadlines active expiry looks at first.
    pub(crate) next_sweep: usize,
    pub(crate) local_deadlines: LocalDeadlines,
    pub(crate) defragmentation: Round,
    pub(crate) shrinking: Shrinking,
    pub stats: Stats,
    /// How many changes there have been since the start.
    pub changes: u64,
}

impl Shard {
    /// `seed` keys the hash tables and drives every random choice.
    pub fn new(number: usize, total: usize, settings: Settings, seed: u64) -> Box<Self> {
        Box::new(Self {
            number,
            total,
            tables: Tables::default(),
            snapshot: None,
            settings,
            routes: Arc::default(),
            import: Import::default(),
            rng: Rng::with_seed(seed),
            observers: Observers::new(!seed),
            pool: Pool::default(),
            next_sweep: 0,
            local_deadlines: LocalDeadlines::default(),
            defragmentation: Round::default(),
            shrinking: Shrinking::default(),
            stats: Stats::default(),
            changes: 0,
        })
    }

    pub fn number(&self) -> usize {
        self.number
    }

    pub fn configure(&mut self, settings: &Settings) {
        if settings.maxmemory_policy != self.settings.maxmemory_policy {
            self.pool = Pool::default();
        }
        self.settings = settings.clone();
        if !self.weighs_slots() {
            (self.tables.iter_mut()).for_each(|(_, table)| table.stop_weighing());
        }
    }

    fn weighs_slots(&self) -> bool {
        let settings = &self.settings;
        settings.cluster_enabled
            && (settings.cluster_slot_stats_enabled).contains(SlotStats::MEMORY)
    }

    /// Each database that has keys, in ascending order.
    pub fn census(&self) -> impl Iterator<Item = (u16, Census)> {
        let used = self.tables.iter().filter(|(_, table)| table.len() > 0);
        used.map(|(database, table)| {
            let census = Census {
                keys: table.len(),
                with_deadline: table.volatile_len(),
                with_inner_deadlines: table.partly_volatile_len(),
                deadline_sum: table.deadline_sum(),
            };
            (database, census)
        })
    }

    /// It looks at no key.
    pub fn size_counts(&self) -> impl Iterator<Item = SizeCount> {
        self.tables.iter().flat_map(|(database, table)| {
            table.sizes().filter_map(move |(kind, least, keys)| {
                let name = kind.descriptor().sizes.as_ref()?.name;
                Some(SizeCount {
                    database,
                    name,
                    least,
                    keys,
                })
            })
        })
    }

    /// An estimate, from a few keys of each database, of how many have expired unnoticed.
    pub fn stale_keys(&self, now: Millis) -> usize {
        const SAMPLE: usize = 20;
        let estimate = |(_, table): (u16, &Table)| {
            let len = table.volatile_len();
            let looks = len.min(SAMPLE);
            let sample = (0..looks).map(|look| table.nth(look * len / looks));
            sample.filter(|entry| entry.is_expired(now)).count() * len / looks.max(1)
        };
        self.tables.iter().map(estimate).sum()
    }

    /// The deadlines that a writable replica has set itself.
    pub fn local_deadlines(&self) -> usize {
        self.local_deadlines.len()
    }

    /// In constant time.
    #[inline]
    pub fn usage(&self) -> Usage {
        let mut totals = self.tables.totals();
        let [indexed, volatile] = self.observers.indexes.memory();
        totals.memory[0] += totals.overhead() + indexed;
        totals.memory[1] += volatile;
        Usage {
            dataset: totals.memory[0],
            evictable: self.settings.maxmemory_policy.evictable(totals.memory),
            slack: totals.slack,
        }
    }

    /// No key's value takes more memory than this.
    #[inline]
    pub fn largest_value(&self) -> usize {
        self.tables.largest_value()
    }

    pub fn watched_keys(&self) -> usize {
        self.observers.watches.len()
    }

    pub fn blocking_keys(&self) -> usize {
        self.observers.waiters.key_count()
    }

    /// Of the blocking keys, those with a waiter that cares about the key's loss.
    pub fn blocking_keys_on_loss(&self) -> usize {
        self.observers.waiters.on_loss_count()
    }

    /// Starts to load keys that will be looked up in this order, after two more calls.
    pub fn prefetch(&mut self, database: u16, keys: &[&[u8]]) {
        if let Some(table) = self.tables.get_mut(database) {
            table.prefetch(keys);
        }
    }

    #[inline]
    pub(crate) fn table(&mut self, database: u16) -> &mut Table {
        if !self.tables.select(database) {
            self.add_table(database);
        }
        &mut self.tables[database]
    }

    #[cold]
    fn add_table(&mut self, database: u16) {
        let table = self.new_table();
        self.tables.add(database, table);
    }

    pub(crate) fn new_table(&mut self) -> Table {
        let mut table = Table::new(self.rng.u64(..));
        if self.settings.cluster_enabled {
            table.index_slots(self.total);
        }
        if self.weighs_slots() {
            table.weigh_slots(self.total);
        }
        table
    }

    /// Finds a key, after dropping whatever of it has expired, if that is allowed. A missing or
    /// hidden key gives its hash.
    #[inline]
    pub(crate) fn find(
        &mut self,
        context: &mut Context,
        database: u16,
        key: &[u8],
    ) -> Result<Location, u64> {
        self.find_to_use(context, database, key, None)
    }

    /// As `find` and then `touch`. It reaches the cell of a prefetched key only once.
    #[inline(always)]
    pub(crate) fn find_to_use(
        &mut self,
        context: &mut Context,
        database: u16,
        key: &[u8],
        time: Option<Millis>,
    ) -> Result<Location, u64> {
        let hash = self.table(database).hash(key);
        let restamp = |stamp| Some(access::used(stamp, &self.settings, time?, &mut self.rng));
        let table = &mut self.tables[database];
        match table.prefetched((hash, key), context.now, restamp) {
            Some(location) => Ok(location),
            None => self.search_to_use(context, database, (hash, key), time),
        }
    }

    #[inline(never)]
    fn search_to_use(
        &mut self,
        context: &mut Context,
        database: u16,
        (hash, key): (u64, &[u8]),
        time: Option<Millis>,
    ) -> Result<Location, u64> {
        let location = self.search(context, database, hash, key)?;
        self.touch(database, location, time);
        Ok(location)
    }

    #[inline(always)]
    fn search(
        &mut self,
        context: &mut Context,
        database: u16,
        hash: u64,
        key: &[u8],
    ) -> Result<Location, u64> {
        let table = self.table(database);
        let location = table.find(hash, key).ok_or(hash)?;
        let entry = table.entry(location);
        if entry.is_expired(context.now) && context.expiring != Expiring::Never {
            if context.expiring == Expiring::Delete {
                self.expire(context, database, location);
            }
            return Err(hash);
        }
        if table.partly_volatile_len() > 0
            && entry.inner_deadline().is_some_and(|due| due < context.now)
            && context.expiring == Expiring::Delete
        {
            self.expire_parts(context, database, location, usize::MAX);
            return self.table(database).find(hash, key).ok_or(hash);
        }
        Ok(location)
    }

    /// Records a use of the key for eviction.
    #[inline(always)]
    pub(crate) fn touch(&mut self, database: u16, location: Location, time: Option<Millis>) {
        let Some(now) = time else { return };
        let table = &mut self.tables[database];
        let stamp = table.entry(location).access();
        table.set_access(
            location,
            access::used(stamp, &self.settings, now, &mut self.rng),
        );
    }

    /// Removes a key, and tells the observers.
    pub(crate) fn discard(
        &mut self,
        context: &mut Context,
        database: u16,
        location: Location,
        event: Event,
    ) {
        self.report_removal(context, database, location, event);
        let value = self.table(database).remove(location);
        context.dispose(value);
    }
}

impl Context {
    /// Drops a removed value, or leaves it for the background if it is large.
    #[inline]
    pub(crate) fn dispose(&mut self, value: Option<Spill>) {
        let is_large = |value: &Spill| match value {
            Spill::Object(_) => value.memory() >= LARGE_OBJECT,
            _ => value.memory() >= LARGE_STRING,
        };
        if let Some(value) = value.filter(is_large) {
            self.garbage.push(Garbage::new(value.memory(), value));
        }
    }
}
