//! What idempotent producers have added lately, so that a message sent twice is stored once.
//!
//! Each producer has a queue of its message names in arrival order, which is also the order in which
//! they are forgotten, and a map from name to entry id. A heap holds one appointment for each
//! producer, no later than its oldest name expires; adding a name never has to move it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use xxhash_rust::xxh3::Xxh3Default;

use super::{Id, Pairs, tree_memory};
use crate::memory::allocated_size;
use crate::types::frozen::{Freeze, Frozen, Originals};
use crate::{Millis, Settings};

type Name = Arc<[u8]>;

const SECOND: Millis = 1000;

/// How long, and how many of each producer's, message names are remembered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub(crate) seconds: u32,
    pub(crate) size: u32,
}

impl From<&Settings> for Window {
    fn from(settings: &Settings) -> Self {
        Self {
            seconds: settings.stream_idmp_duration,
            size: settings.stream_idmp_maxsize,
        }
    }
}

/// A name for a message that depends on its fields and values, but not on their order. Snapshots and
/// the replication stream carry it, so it has to be the one that Redis gives.
pub(crate) fn content_name<'a>(pairs: impl Pairs<'a>) -> [u8; 16] {
    let (mut sums, mut parities) = ([0u64; 2], [0u64; 2]);
    for (name, value) in pairs {
        let mut hasher = Xxh3Default::new();
        for bytes in [name, &(name.len() as u64).to_le_bytes(), value] {
            hasher.update(bytes);
        }
        let hash = hasher.digest128();
        let halves = [hash as u64, (hash >> 64) as u64];
        sums = [0, 1].map(|half| sums[half].wrapping_add(halves[half]));
        parities = [0, 1].map(|half| parities[half] ^ halves[half]);
    }
    let [low, high] = [0, 1].map(|half| sums[half] ^ parities[1 - half].rotate_left(1));
    (u128::from(high) << 64 | u128::from(low)).to_le_bytes()
}

fn name_memory(name: &[u8]) -> usize {
    allocated_size(2 * size_of::<usize>() + name.len())
}

#[derive(Clone, Default)]
pub(crate) struct Producer {
    ids: HashMap<Name, Id>,
    /// Each name, with the time at which it expires.
    queue: VecDeque<(Name, Millis)>,
    names_memory: usize,
}

impl Producer {
    /// Goes by lengths, with the containers' usual slack, since a clone's capacities may differ.
    fn memory(&self) -> usize {
        let slots = (self.queue.len() * 3 / 2).max(4);
        slots * (size_of::<(Name, Id)>() + size_of::<(Name, Millis)>()) + self.names_memory
    }

    /// From the oldest.
    pub(crate) fn messages(&self) -> impl ExactSizeIterator<Item = (&[u8], Id)> {
        (self.queue.iter()).map(|(message, _)| (&**message, self.ids[message]))
    }

    fn forget_oldest(&mut self) {
        if let Some((name, _)) = self.queue.pop_front() {
            self.ids.remove(&name);
            self.names_memory -= name_memory(&name);
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Producers {
    by_name: BTreeMap<Name, Producer>,
    appointments: BinaryHeap<Reverse<(Millis, Name)>>,
    producers_memory: usize,
    tracked: usize,
    added: u64,
    duplicates: u64,
    frozen: Frozen<Originals<Name, Producer>>,
}

impl Producers {
    pub(crate) fn len(&self) -> usize {
        self.by_name.len()
    }

    /// How many message names are remembered.
    pub(crate) fn tracked(&self) -> usize {
        self.tracked
    }

    pub(crate) fn added(&self) -> u64 {
        self.added
    }

    pub(crate) fn duplicates(&self) -> u64 {
        self.duplicates
    }

    pub(super) fn memory(&self) -> usize {
        allocated_size(size_of::<Self>())
            + tree_memory::<(Name, Producer)>(self.len())
            + self.appointments.capacity() * size_of::<(Millis, Name)>()
            + self.producers_memory
    }

    /// The entry that a message became.
    pub(super) fn find(&self, producer: &[u8], message: &[u8]) -> Option<Id> {
        self.by_name.get(producer)?.ids.get(message).copied()
    }

    /// In order of their names.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], &Producer)> {
        (self.by_name.iter()).map(|(name, producer)| (&**name, producer))
    }

    pub(super) fn set_counts(&mut self, added: u64, duplicates: u64) {
        (self.added, self.duplicates) = (added, duplicates);
    }

    pub(super) fn count_duplicate(&mut self) {
        self.duplicates += 1;
    }

    /// Remembers a message as the newest. Only a replay gives one that is known already: its source
    /// had forgotten it.
    pub(super) fn insert(
        &mut self,
        name: &[u8],
        message: &[u8],
        id: Id,
        window: Window,
        now: Millis,
    ) {
        if let Some(originals) = self.frozen.if_frozen() {
            originals.preserve(&name.into(), || self.by_name.get(name).cloned());
        }
        let expiry = expiry(id, window, now);
        let producer = match self.by_name.get_mut(name) {
            Some(producer) => producer,
            None => {
                let (name, producer) = (Name::from(name), Producer::default());
                self.producers_memory += name_memory(&name) + producer.memory();
                self.appointments.push(Reverse((expiry, name.clone())));
                self.by_name.entry(name).or_insert(producer)
            }
        };
        self.producers_memory -= producer.memory();
        if producer.ids.remove(message).is_some() {
            producer.queue.retain(|(known, _)| **known != *message);
            producer.names_memory -= name_memory(message);
        } else if producer.queue.len() >= window.size as usize {
            producer.forget_oldest();
        } else {
            self.tracked += 1;
        }
        let message = Name::from(message);
        producer.names_memory += name_memory(&message);
        producer.ids.insert(message.clone(), id);
        producer.queue.push_back((message, expiry));
        self.producers_memory += producer.memory();
        self.added += 1;
    }

    /// Forgets every message, but keeps the lifetime counts.
    pub(super) fn clear(&mut self) {
        if let Some(originals) = self.frozen.if_frozen() {
            for (name, producer) in std::mem::take(&mut self.by_name) {
                originals.preserve(&name, || Some(producer));
            }
        }
        *self = Self {
            frozen: std::mem::take(&mut self.frozen),
            added: self.added,
            duplicates: self.duplicates,
            ..Self::default()
        };
    }

    pub(super) fn freeze(&mut self, freeze: &Freeze) {
        let last = self.by_name.keys().next_back();
        self.frozen = Frozen::new(Originals::new(last, Producer::memory, freeze));
    }

    /// As [`Originals::read`]. If it is not frozen, it is newer than the snapshot.
    pub(super) fn read_frozen(
        &mut self,
        mut visit: impl FnMut(&[u8], Option<&Producer>) -> bool,
    ) -> bool {
        self.frozen.if_frozen().is_none_or(|originals| {
            let live = self.by_name.range(originals.unread());
            originals.read(live, |name, producer| visit(name, producer))
        })
    }

    pub(super) fn thaw(&mut self) -> impl Send + use<> {
        self.frozen.thaw()
    }

    pub(super) fn next_deadline(&self) -> Option<Millis> {
        self.appointments.peek().map(|Reverse((due, _))| *due)
    }

    /// Forgets the names that expired before `now`, for up to `limit` producers.
    pub(super) fn expire(&mut self, now: Millis, limit: usize) {
        for _ in 0..limit {
            if self.next_deadline().is_none_or(|due| due >= now) {
                break;
            }
            let Reverse((_, name)) = self.appointments.pop().expect("one is due");
            let producer = self
                .by_name
                .get_mut(&name)
                .expect("it goes with its appointment");
            if let Some(originals) = self.frozen.if_frozen() {
                originals.preserve(&name, || Some(producer.clone()));
            }
            self.producers_memory -= producer.memory();
            while producer.queue.front().is_some_and(|(_, due)| *due < now) {
                producer.forget_oldest();
                self.tracked -= 1;
            }
            if let Some(&(_, due)) = producer.queue.front() {
                producer.ids.shrink_to(2 * producer.ids.len());
                producer.queue.shrink_to(2 * producer.queue.len());
                self.producers_memory += producer.memory();
                self.appointments.push(Reverse((due, name)));
            } else {
                self.producers_memory -= name_memory(&name);
                self.by_name.remove(&name);
            }
        }
        if self.appointments.len() < self.appointments.capacity() / 4 {
            self.appointments.shrink_to(2 * self.appointments.len());
        }
    }
}

/// As in Redis, a name's age is that of its entry's id, and names go once a second. One that is
/// recorded for an old entry still gets a second.
fn expiry(id: Id, window: Window, now: Millis) -> Millis {
    let born = Millis::try_from(id.ms).unwrap_or(Millis::MAX);
    let due = (born.saturating_add(Millis::from(window.seconds) * SECOND)).max(now + SECOND);
    due.saturating_add(SECOND - 1) / SECOND * SECOND
}
