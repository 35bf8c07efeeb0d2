//! A group's consumers, and the entries that were delivered but not yet acknowledged.
//!
//! One B-tree holds the pending entries by id, and each consumer has a set of its own ids. The order
//! by delivery time is needed only by XREADGROUP's CLAIM, so its index is built when that is first
//! used, and other groups never pay for it. An entry that the stream no longer has stays pending but
//! leaves that index when a search first meets it, so that no later search steps over it again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use slab::Slab;

use super::{Id, Log, StreamEntry, tree_memory};
use crate::Millis;
use crate::memory::allocated_size;
use crate::types::frozen::{Freeze, Frozen, Originals};

/// Names a consumer within its group, until it is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConsumerId(u32);

#[derive(Clone)]
pub(crate) struct Consumer {
    pub(crate) name: Box<[u8]>,
    /// When it last tried to read or claim.
    pub(crate) seen_at: Millis,
    /// When it last became an entry's owner.
    pub(crate) active_at: Option<Millis>,
    owned: BTreeSet<Id>,
}

/// A consumer without its name and entries.
#[derive(Clone, Copy)]
pub(crate) struct Activity {
    pub(crate) consumer: ConsumerId,
    pub(crate) seen_at: Millis,
    pub(crate) active_at: Option<Millis>,
}

impl Consumer {
    fn activity(&self, consumer: ConsumerId) -> Activity {
        Activity {
            consumer,
            seen_at: self.seen_at,
            active_at: self.active_at,
        }
    }

    pub(crate) fn pending_count(&self) -> usize {
        self.owned.len()
    }

    #[inline]
    fn memory(&self) -> usize {
        2 * allocated_size(self.name.len()) + tree_memory::<Id>(self.owned.len())
    }
}

/// The state of a pending entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Delivery {
    /// `None` once it has been released for anyone to claim.
    pub(crate) owner: Option<ConsumerId>,
    /// Zero if it has no owner.
    pub(crate) time: Millis,
    pub(crate) count: i64,
}

impl Delivery {
    /// An entry without an owner counts as idle for ever.
    pub(crate) fn is_idle_for(&self, min_idle: Millis, now: Millis) -> bool {
        self.owner.is_none() || min_idle <= 0 || now - self.time >= min_idle
    }
}

#[derive(Clone, Copy)]
struct StoredDelivery {
    delivery: Delivery,
    /// Orders the deliveries of one millisecond.
    turn: u64,
}

type Age = (Millis, u64);

impl StoredDelivery {
    /// Released entries come first.
    fn age(&self) -> Age {
        let Delivery { owner, time, .. } = self.delivery;
        (owner.map_or(Millis::MIN, |_| time), self.turn)
    }
}

/// How far a snapshot is. It works out each consumer's entries from their owners.
struct Reading {
    records: Originals<Id, StoredDelivery>,
    consumers: Originals<Box<[u8]>, Activity>,
}

#[derive(Clone, Default)]
pub(crate) struct Pending {
    by_id: BTreeMap<Id, StoredDelivery>,
    by_age: Option<BTreeMap<Age, Id>>,
    next_turn: u64,
    released: usize,
    consumers: Slab<Consumer>,
    by_name: BTreeMap<Box<[u8]>, ConsumerId>,
    consumers_memory: usize,
    frozen: Frozen<Reading>,
}

impl Pending {
    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    /// How many entries have no owner.
    pub(crate) fn released_count(&self) -> usize {
        self.released
    }

    #[inline]
    pub(super) fn memory(&self) -> usize {
        tree_memory::<(Id, StoredDelivery)>(self.len())
            + tree_memory::<(Age, Id)>(self.by_age.as_ref().map_or(0, BTreeMap::len))
            + tree_memory::<(Box<[u8]>, ConsumerId)>(self.by_name.len())
            + self.consumers.capacity() * size_of::<Consumer>()
            + self.consumers_memory
    }

    pub(crate) fn get(&self, id: Id) -> Option<Delivery> {
        self.by_id.get(&id).map(|record| record.delivery)
    }

    /// The entries with these ids.
    pub(crate) fn range(
        &self,
        ids: RangeInclusive<Id>,
    ) -> impl DoubleEndedIterator<Item = (Id, Delivery)> {
        let records = (!ids.is_empty()).then(|| self.by_id.range(ids));
        (records.into_iter().flatten()).map(|(id, record)| (*id, record.delivery))
    }

    /// One consumer's entries with these ids.
    pub(crate) fn owned_range<'a>(
        &'a self,
        consumer: &'a Consumer,
        ids: RangeInclusive<Id>,
    ) -> impl Iterator<Item = (Id, Delivery)> {
        let owned = (!ids.is_empty()).then(|| consumer.owned.range(ids));
        (owned.into_iter().flatten()).map(|id| (*id, self.by_id[id].delivery))
    }

    /// The entries without an owner, in the order of their release.
    pub(crate) fn released(&self) -> impl Iterator<Item = Id> {
        let mut records: Vec<_> = self
            .by_id
            .iter()
            .filter(|(_, record)| record.delivery.owner.is_none())
            .collect();
        records.sort_by_key(|(_, record)| record.turn);
        records.into_iter().map(|(id, _)| *id)
    }

    /// The indexed entries: the released ones, then the others from the longest idle.
    pub(super) fn by_age(&mut self) -> impl Iterator<Item = (Id, Delivery)> {
        let by_id = &self.by_id;
        let index = (self.by_age).get_or_insert_with(|| {
            by_id
                .iter()
                .map(|(id, record)| (record.age(), *id))
                .collect()
        });
        index.values().map(move |id| (*id, by_id[id].delivery))
    }

    /// Up to `limit` entries that `log` still has, in order of age, while they are due.
    pub(super) fn oldest<'a>(
        &mut self,
        log: &'a Log,
        limit: usize,
        is_due: impl Fn(Delivery) -> bool,
    ) -> Vec<(StreamEntry<'a>, Delivery)> {
        let mut deleted = Vec::new();
        let found = (self.by_age().take_while(|(_, delivery)| is_due(*delivery)))
            .filter_map(|(id, delivery)| {
                let entry = log.get(id);
                deleted.extend(entry.is_none().then_some(id));
                Some((entry?, delivery))
            })
            .take(limit)
            .collect();
        if let Some(index) = &mut self.by_age {
            for id in deleted {
                index.remove(&self.by_id[&id].age());
            }
        }
        found
    }

    /// Has the index by age built anew, for when deleted ids may return to the stream.
    pub(super) fn reset_age_index(&mut self) {
        self.by_age = None;
    }

    /// Makes an entry pending, or changes its state.
    #[inline]
    pub(crate) fn set(&mut self, id: Id, delivery: Delivery) {
        let turn = self.next_turn;
        self.next_turn += 1;
        let record = StoredDelivery { delivery, turn };
        let old = self.by_id.insert(id, record);
        if let Some(reading) = self.frozen.if_frozen() {
            reading.records.preserve(&id, || old);
        }
        if let Some(old) = old {
            self.unlink(id, old);
        }
        if let Some(index) = &mut self.by_age {
            index.insert(record.age(), id);
        }
        match delivery.owner {
            Some(owner) => self.edit_owned(owner, |owned| owned.insert(id)),
            None => self.released += 1,
        }
    }

    /// Gives an owner to an entry that has none, which keeps its turn. Tells whether there is such an
    /// entry. It is for a group that is being loaded, which has no index by age yet.
    pub(crate) fn assign(&mut self, id: Id, owner: ConsumerId) -> bool {
        debug_assert!(self.by_age.is_none());
        let record = self.by_id.get_mut(&id);
        let Some(record) = record.filter(|record| record.delivery.owner.is_none()) else {
            return false;
        };
        record.delivery.owner = Some(owner);
        self.released -= 1;
        self.edit_owned(owner, |owned| owned.insert(id));
        true
    }

    /// Forgets an entry, and tells whether it was pending.
    #[inline]
    pub(super) fn remove(&mut self, id: Id) -> bool {
        let record = self.by_id.remove(&id);
        if let Some(reading) = self.frozen.if_frozen().filter(|_| record.is_some()) {
            reading.records.preserve(&id, || record);
        }
        record.map(|record| self.unlink(id, record)).is_some()
    }

    #[inline]
    fn unlink(&mut self, id: Id, record: StoredDelivery) {
        if let Some(index) = &mut self.by_age {
            index.remove(&record.age());
        }
        match record.delivery.owner {
            Some(owner) => self.edit_owned(owner, |owned| owned.remove(&id)),
            None => self.released -= 1,
        }
    }

    #[inline]
    fn edit_owned(&mut self, owner: ConsumerId, edit: impl FnOnce(&mut BTreeSet<Id>) -> bool) {
        let owned = &mut self.consumers[owner.0 as usize].owned;
        self.consumers_memory -= tree_memory::<Id>(owned.len());
        let has_changed = edit(owned);
        debug_assert!(has_changed, "an entry is listed under its owner alone");
        self.consumers_memory += tree_memory::<Id>(owned.len());
    }

    /// Empty for an entry that has been released.
    pub(crate) fn owner_name(&self, delivery: Delivery) -> &[u8] {
        (delivery.owner).map_or(&[], |owner| &self.consumer(owner).name)
    }

    /// In order of their names.
    pub(crate) fn consumers(&self) -> impl ExactSizeIterator<Item = &Consumer> {
        self.by_name.values().map(|id| self.consumer(*id))
    }

    #[inline]
    pub(crate) fn find_consumer(&self, name: &[u8]) -> Option<ConsumerId> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn consumer(&self, id: ConsumerId) -> &Consumer {
        &self.consumers[id.0 as usize]
    }

    #[inline]
    pub(crate) fn consumer_mut(&mut self, id: ConsumerId) -> &mut Consumer {
        self.preserve_consumer(id);
        &mut self.consumers[id.0 as usize]
    }

    #[inline]
    fn preserve_consumer(&mut self, id: ConsumerId) {
        if let Some(reading) = self.frozen.if_frozen() {
            let consumer = &self.consumers[id.0 as usize];
            (reading.consumers).preserve(&consumer.name, || Some(consumer.activity(id)));
        }
    }

    /// Adds a consumer under a name that is not taken.
    pub(crate) fn add_consumer(&mut self, name: &[u8], now: Millis) -> ConsumerId {
        let consumer = Consumer {
            name: name.into(),
            seen_at: now,
            active_at: None,
            owned: BTreeSet::new(),
        };
        if let Some(reading) = self.frozen.if_frozen() {
            reading.consumers.preserve(&consumer.name, || None);
        }
        self.consumers_memory += consumer.memory();
        let number = u32::try_from(self.consumers.insert(consumer)).expect("memory runs out first");
        self.by_name.insert(name.into(), ConsumerId(number));
        ConsumerId(number)
    }

    /// Deletes a consumer with its pending entries, and tells how many those were.
    pub(super) fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let id = self.by_name.remove(name)?;
        self.preserve_consumer(id);
        let count = self.consumer(id).pending_count();
        while let Some(first) = self.consumer(id).owned.first() {
            self.remove(*first);
        }
        self.consumers_memory -= self.consumers.remove(id.0 as usize).memory();
        if self.consumers.is_empty() {
            self.consumers = Slab::new();
        }
        Some(count)
    }

    pub(super) fn freeze(&mut self, freeze: &Freeze) {
        self.frozen = Frozen::new(Reading {
            records: Originals::new(self.by_id.keys().next_back(), |_| 0, freeze),
            consumers: Originals::new(self.by_name.keys().next_back(), |_| 0, freeze),
        });
    }

    pub(super) fn is_frozen(&mut self) -> bool {
        self.frozen.if_frozen().is_some()
    }

    /// As [`Originals::read`], for the entries. Each has a number that orders their releases.
    pub(crate) fn read_frozen_entries(
        &mut self,
        mut visit: impl FnMut(Id, Option<(Delivery, u64)>) -> bool,
    ) -> bool {
        let records = &mut self.frozen.get_mut().records;
        records.read(self.by_id.range(records.unread()), |id, record| {
            visit(*id, record.map(|record| (record.delivery, record.turn)))
        })
    }

    /// As [`Originals::read`], for the consumers.
    pub(crate) fn read_frozen_consumers(
        &mut self,
        mut visit: impl FnMut(&[u8], Option<Activity>) -> bool,
    ) -> bool {
        let consumers = &mut self.frozen.get_mut().consumers;
        let live = (self.by_name.range(consumers.unread()))
            .map(|(name, id)| (name, self.consumers[id.0 as usize].activity(*id)));
        consumers.read(live, |name, activity| visit(name, activity.copied()))
    }

    pub(super) fn thaw(&mut self) -> impl Send + use<> {
        self.frozen.thaw()
    }
}
