//! The time series that have labels or partners: found by label, and noted for the router.
//!
//! It follows keys as they come and go. The few commands that change a series' labels, partners or open
//! buckets call `Db::reindex`, so that other writes cost it no lookup.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashMap;
use tessera_protocol::slot;

use super::{Before, Change, ChangeContext, DatabaseChange, Observer};
use crate::types::time_series::Series;
use crate::types::time_series::labels::Filter;
use crate::value::ValueType;
use crate::{Context, Db, Garbage, PartnerNote, Settings};

type Name = Arc<[u8]>;

#[derive(Default, PartialEq)]
struct Indexed {
    /// The hashes of its labels.
    labels: Box<[u64]>,
    /// As last noted.
    confined_times: Option<Range<u64>>,
}

const ENTRY_BYTES: usize = size_of::<(Name, Indexed)>();

#[derive(Default)]
struct Database {
    keys: HashMap<Name, Indexed, RandomState>,
    /// Each key under the hash of each of its labels.
    by_label: BTreeSet<(u64, Name)>,
}

#[derive(Default)]
pub(crate) struct SeriesIndex {
    /// None is empty.
    databases: BTreeMap<u16, Database>,
    hasher: RandomState,
}

fn note(context: &mut Context, database: u16, key: &Name, confined_times: Option<Range<u64>>) {
    context.partner_notes.push(PartnerNote {
        database,
        key: key.clone(),
        confined_times,
    });
}

impl Database {
    /// Notes that the keys with partners are in a database, or have left it.
    fn note_all(&self, context: &mut Context, number: u16, are_there: bool) {
        for (key, indexed) in self
            .keys
            .iter()
            .filter(|(_, it)| it.confined_times.is_some())
        {
            let times = indexed.confined_times.clone().filter(|_| are_there);
            note(context, number, key, times);
        }
    }
}

impl SeriesIndex {
    #[inline(never)]
    fn refresh(&mut self, scope: &mut ChangeContext, database: u16, key: &[u8]) {
        let Some(series) = scope.tables.entry(database, key).and_then(Series::of) else {
            return self.remove(scope.context, database, key);
        };
        // In a cluster, no rule leaves its slot.
        let is_noted = series.partners().next().is_some() && !scope.settings.cluster_enabled;
        let confined_times = is_noted.then(|| {
            let own = slot(key);
            match series.partners().all(|partner| slot(partner) == own) {
                true => PartnerNote::ALWAYS,
                false => series.confined_times(),
            }
        });
        let labels = series.labels.iter().map(|it| self.hasher.hash_one(it));
        // Each bucket that closes comes here, and changes only the times.
        if let Some(Database { keys, .. }) = self.databases.get_mut(&database)
            && let Some(known) = keys.get_mut(key).filter(|_| is_noted)
            && known.labels.iter().copied().eq(labels.clone())
        {
            if known.confined_times != confined_times {
                known.confined_times.clone_from(&confined_times);
                let (name, _) = keys.get_key_value(key).expect("it was just found");
                note(scope.context, database, name, confined_times);
            }
            return;
        }
        let indexed = Indexed {
            labels: labels.collect(),
            confined_times,
        };
        self.set(scope.context, database, key, indexed);
    }

    #[inline(never)]
    fn remove(&mut self, context: &mut Context, database: u16, key: &[u8]) {
        if (self.databases.get(&database)).is_some_and(|known| known.keys.contains_key(key)) {
            self.set(context, database, key, Indexed::default());
        }
    }

    fn set(&mut self, context: &mut Context, number: u16, key: &[u8], new: Indexed) {
        let database = self.databases.entry(number).or_default();
        let known = database.keys.remove_entry(key);
        let (key, old) = known.unwrap_or_else(|| (key.into(), Indexed::default()));
        if old.labels != new.labels {
            for label in old.labels {
                database.by_label.remove(&(label, key.clone()));
            }
            (database.by_label).extend(new.labels.iter().map(|label| (*label, key.clone())));
        }
        if old.confined_times != new.confined_times {
            note(context, number, &key, new.confined_times.clone());
        }
        if new != Indexed::default() {
            database.keys.insert(key, new);
        } else if database.keys.is_empty() {
            self.databases.remove(&number);
        } else if database.keys.len() * ENTRY_BYTES < database.keys.allocation_size() / 3 {
            // Its capacity is no measure of its size, since removals lower that by chance.
            database.keys.shrink_to_fit();
        }
    }

    /// Keys among which are all that pass the filters, each once and in order. They are those of the
    /// required label that the fewest keys have.
    fn candidates(&self, database: u16, filters: &[Filter]) -> Vec<&Name> {
        let Some(database) = self.databases.get(&database) else {
            return Vec::new();
        };
        let keys_with = |label: (&[u8], &[u8])| {
            let hash = self.hasher.hash_one(label);
            let from = database.by_label.range((hash, Name::default())..);
            from.take_while(move |(own, _)| *own == hash)
                .map(|(_, key)| key)
        };
        let mut choices = Vec::from_iter(filters.iter().filter_map(|filter| {
            let values = filter.required_values()?.iter();
            Some(values.flat_map(|value| keys_with((filter.name, value))))
        }));
        // They are read side by side, so the longer ones cost no more than the shortest.
        let mut ahead = choices.clone();
        let shortest = match ahead.len() {
            0 => return Vec::new(),
            1 => 0,
            len => ((0..len).cycle().find(|at| ahead[*at].next().is_none())).unwrap_or(0),
        };
        let mut keys = Vec::from_iter(choices.swap_remove(shortest));
        keys.sort();
        keys.dedup();
        keys
    }
}

impl Observer for SeriesIndex {
    #[inline(always)]
    fn key_changed(
        &mut self,
        scope: &mut ChangeContext,
        database: u16,
        key: &[u8],
        change: Change,
    ) {
        match change {
            Change::Adopted => self.refresh(scope, database, key),
            Change::Deleted | Change::Lost if !self.databases.is_empty() => {
                self.remove(scope.context, database, key)
            }
            Change::Written(Before::OtherValue(Series::KIND)) => {
                self.remove(scope.context, database, key)
            }
            _ => {}
        }
    }

    /// A removal costs it a lookup, and a series' as much again for each label.
    #[inline(always)]
    fn is_idle(&self, _: &Settings) -> bool {
        true
    }

    fn databases_changed(&mut self, scope: &mut ChangeContext, change: DatabaseChange) {
        let is_concerned = |number: &u16, _: &mut Database| match change {
            DatabaseChange::Flushing(Some(only)) => *number == only,
            DatabaseChange::Swapping(first, second) => [first, second].contains(number),
            DatabaseChange::Flushing(None) | DatabaseChange::Loaded => true,
        };
        let left = Vec::from_iter(self.databases.extract_if(.., is_concerned));
        for (number, database) in &left {
            database.note_all(scope.context, *number, false);
        }
        if let DatabaseChange::Swapping(first, second) = change {
            for (number, database) in left {
                let other = if number == first { second } else { first };
                database.note_all(scope.context, other, true);
                self.databases.insert(other, database);
            }
        } else if !left.is_empty() {
            scope.context.garbage.push(Garbage::new(0, left));
        }
        let tables = scope.tables;
        for (number, table) in tables.iter().filter(|_| change == DatabaseChange::Loaded) {
            if table.versioned().any(|(kind, _)| kind == Series::KIND) {
                for entry in table.entries().filter(|entry| entry.kind() == Series::KIND) {
                    self.refresh(scope, number, entry.key());
                }
            }
        }
    }
}

impl Db<'_> {
    /// Call it after a change to a series' labels, partners or open buckets.
    pub(crate) fn reindex(&mut self, key: &[u8]) {
        let database = self.caller.database;
        let (shard, context) = self.home(key);
        let (observers, mut scope) = shard.observed(context);
        observers.series.refresh(&mut scope, database, key);
    }

    /// The live series of the held shards that pass all filters, of which one must require a value.
    pub(crate) fn series_matching(
        &self,
        database: u16,
        filters: &[Filter],
    ) -> Vec<(Name, &Series)> {
        let (mut found, veil) = (Vec::new(), self.veil());
        for shard in self.shards.iter() {
            let candidates = shard.observers.series.candidates(database, filters);
            for key in candidates.into_iter().filter(|key| !veil.hides(key)) {
                let entry = shard.tables.entry(database, key);
                let series =
                    (entry.filter(|it| !it.is_expired(self.horizon()))).and_then(Series::of);
                let passes = |it: &&Series| filters.iter().all(|filter| filter.admits(&it.labels));
                found.extend(series.filter(passes).map(|series| (key.clone(), series)));
            }
        }
        found
    }
}
