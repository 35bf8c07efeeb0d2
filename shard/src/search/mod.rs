//! Search indexes, as a shard keeps them.
//!
//! Every shard has the same definitions under the same numbers, since they change only while all shards
//! are held. Each has its own partition of every index, which follows its keys as an observer.

mod backfill;
mod catalog;
mod census;
pub(crate) mod cluster;
mod content;
mod index;
mod inquiry;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use slab::Slab;
use smallvec::SmallVec;
use tessera_search::dictionaries::Dictionaries;
use tessera_search::index::Cause;

use self::backfill::JointBackfill;
pub use self::census::IndexCensus;
pub(crate) use self::content::HOST;
pub(crate) use self::index::Index;
use self::index::Keys;
pub use self::inquiry::{Asker, Inquiry, Summons};
pub(crate) use self::inquiry::{Prepare, inquire};
use crate::observers::{Change, ChangeContext, DatabaseChange, Observer};
use crate::table::{Entry, Location};
use crate::{CommandError, Context, Millis, Settings, Shard};

/// The only one that has indexes, as in Redis.
pub(crate) const DATABASE: u16 = 0;

/// An index's number among those that exist.
pub(crate) type IndexId = usize;

#[derive(Default)]
pub(crate) struct Indexes {
    all: Slab<Index>,
    /// Aliases are apart, since an index may be given the name of one.
    by_name: BTreeMap<Box<[u8]>, IndexId>,
    by_alias: HashMap<Box<[u8]>, IndexId>,
    /// By the lengths of the prefixes.
    by_prefix: BTreeMap<usize, HashMap<Box<[u8]>, Vec<IndexId>>>,
    /// Those that may have views, and those that may have backfills.
    viewed: BTreeSet<IndexId>,
    building: BTreeSet<IndexId>,
    joint: JointBackfill,
    /// All shards share these.
    pub(crate) dictionaries: Dictionaries,
    /// The sum of the indexes' own.
    memory: [usize; 2],
    /// No client sees the shard, so it only keeps the definitions.
    is_loading: bool,
    edition: cluster::Edition,
}

impl From<tessera_search::Error> for CommandError {
    fn from(error: tessera_search::Error) -> Self {
        Self::Composed(error.0)
    }
}

impl Indexes {
    /// The bytes that their documents take: all, and those with deadlines.
    #[inline]
    pub(crate) fn memory(&self) -> [usize; 2] {
        self.memory
    }

    #[inline(always)]
    pub(crate) fn have_views(&self) -> bool {
        !self.viewed.is_empty()
    }

    /// In the order of their names.
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Index> {
        self.by_name.values().map(|id| &self.all[*id])
    }

    fn covering(&self, key: &[u8]) -> SmallVec<[IndexId; 4]> {
        let mut ids = SmallVec::new();
        for (len, prefixes) in self.by_prefix.range(..=key.len()) {
            ids.extend_from_slice(prefixes.get(&key[..*len]).map_or(&[], Vec::as_slice));
        }
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// Changes an index, and counts what follows from that.
    fn edit<T>(&mut self, id: IndexId, change: impl FnOnce(&mut Index) -> T) -> T {
        let index = &mut self.all[id];
        let state = |index: &Index| [!index.views.is_empty(), index.is_building()];
        let (before, outcome) = (state(index), change(index));
        index.count_memory(&mut self.memory);
        if before[1] && !index.is_building() {
            self.joint.members.remove(&id);
        }
        let sets = [&mut self.viewed, &mut self.building];
        for ((set, was_in), is_in) in sets.into_iter().zip(before).zip(state(index)) {
            match (was_in, is_in) {
                (false, true) => _ = set.insert(id),
                (true, false) => _ = set.remove(&id),
                _ => {}
            }
        }
        outcome
    }

    #[inline(never)]
    fn before_change(&mut self, keys: Keys, entry: Entry) {
        for id in self.covering(entry.key()) {
            self.edit(id, |index| index.before_change(keys, entry));
        }
    }

    #[inline(never)]
    fn follow(&mut self, scope: &mut ChangeContext, key: &[u8], change: Change) {
        let cause = match change {
            Change::Written(_) | Change::Adopted => Cause::Write(scope.context.next_order()),
            Change::Deleted | Change::Lost | Change::FieldsExpired => Cause::Expiry,
            Change::Unseen | Change::Aged | Change::Noted => return,
        };
        let keys = Keys {
            tables: scope.tables,
            settings: &scope.settings.search,
            now: scope.context.now,
        };
        for id in self.covering(key) {
            let mut entry = keys.tables.entry(DATABASE, key);
            self.edit(id, |index| {
                if let Some(going) =
                    entry.take_if(|_| matches!(change, Change::Deleted | Change::Lost))
                {
                    index.before_change(keys, going);
                }
                index.changed(keys, key, entry, cause)
            });
        }
    }
}

impl Observer for Indexes {
    #[inline(always)]
    fn key_changed(
        &mut self,
        scope: &mut ChangeContext,
        database: u16,
        key: &[u8],
        change: Change,
    ) {
        if !self.by_prefix.is_empty() && database == DATABASE {
            self.follow(scope, key, change);
        }
    }

    /// All shards share an index's graphs and its inquiries, so `catalog` sees to these for all at once.
    fn databases_changed(&mut self, _: &mut ChangeContext, _: DatabaseChange) {}

    #[inline(always)]
    fn is_idle(&self, _: &Settings) -> bool {
        self.by_prefix.is_empty()
    }
}

impl Context {
    /// Precedes the commands of a batch's part, or of its late rendezvous.
    #[inline]
    pub fn begin_part(&mut self, batch: u64, is_late: bool) {
        self.indexing_order = (batch * 2 + u64::from(is_late), 0);
    }

    /// The place of a write in the serial order, whichever shard runs it.
    fn next_order(&mut self) -> u128 {
        let (part, count) = &mut self.indexing_order;
        *count = count.wrapping_add(1);
        u128::from(*part + 1) << 64 | u128::from(self.effects.argument) << 32 | u128::from(*count)
    }
}

impl Shard {
    fn indexes_and_keys(&mut self, now: Millis) -> (&mut Indexes, Keys<'_>) {
        let keys = Keys {
            tables: &self.tables,
            settings: &self.settings.search,
            now,
        };
        (&mut self.observers.indexes, keys)
    }

    /// Precedes whatever may change a key's value in place, or replace it.
    #[inline(always)]
    pub(crate) fn before_change(&mut self, now: Millis, database: u16, location: Location) {
        if self.observers.indexes.have_views() && database == DATABASE {
            let (indexes, keys) = self.indexes_and_keys(now);
            indexes.before_change(keys, keys.tables[DATABASE].entry(location));
        }
    }

    pub fn has_backfill(&self) -> bool {
        !self.observers.indexes.building.is_empty()
    }

    /// Lets go of what ended inquiries have kept, and takes a step of a backfill. Tells whether more
    /// steps are due.
    pub fn backfill(&mut self, context: &Context) -> bool {
        let (indexes, keys) = self.indexes_and_keys(context.now);
        for id in indexes.viewed.clone() {
            indexes.edit(id, Index::close_views);
        }
        if context.is_out_of_memory {
            return false;
        }
        indexes.build(keys);
        !indexes.building.is_empty()
    }

    /// For a shard that is filled from a file. Its indexes are built when it replaces another.
    pub fn begin_loading(&mut self) {
        self.observers.indexes.is_loading = true;
    }
}
