//! Where a shard's tables put the keys that they capture.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use tessera_protocol::slot;

use super::{Charge, Chunk, KeyId, Saving};
use crate::SlotMask;
use crate::rdb::write::LargeKey;
use crate::rdb::write::file::{Encoder, Head};
use crate::table::{Entry, Spill};
use crate::types::frozen::Freeze;

/// Names a table for as long as a snapshot needs it, whichever database it belongs to by then.
pub(crate) type TableId = usize;

/// Where a frozen value is.
pub(super) enum Holder {
    /// Under this spill number.
    Table(TableId, u32),
    /// It is gone from the keyspace.
    Own { value: Spill, _charge: Charge },
}

pub(crate) struct Outbox {
    shard: usize,
    pub(super) freeze: Freeze,
    pub(super) encoder: Encoder,
    pub(super) is_abandoned: bool,
    /// The only ones whose keys it takes, if not all.
    pub(super) slots: Option<Arc<SlotMask>>,
    next_serial: usize,
    pub(super) large: BTreeMap<KeyId, (LargeKey, Holder)>,
    /// Those that may keep memory alive.
    changed: BTreeSet<KeyId>,
    /// The one that was last chosen, which may be gone.
    current: Option<KeyId>,
}

/// The lock lets a table reach the outbox, and is never contended: all users are on one shard.
#[derive(Clone)]
pub(crate) struct SharedOutbox(Arc<Mutex<Outbox>>);

impl SharedOutbox {
    pub(super) fn new(shard: usize, freeze: Freeze, encoder: Encoder) -> Self {
        Self(Arc::new(Mutex::new(Outbox {
            shard,
            freeze,
            encoder,
            is_abandoned: false,
            slots: None,
            next_serial: 0,
            large: BTreeMap::new(),
            changed: BTreeSet::new(),
            current: None,
        })))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Outbox> {
        self.0.lock().expect("a panic ends the process")
    }
}

impl Outbox {
    /// Encodes a key unless its value takes more than a step. Tells what that cost, in bytes of a step.
    #[inline]
    pub(crate) fn add_small(&mut self, database: u16, entry: Entry) -> Option<usize> {
        let leaves_out = |slots: &Arc<SlotMask>| !slots.contains(slot(entry.key()));
        match self.is_abandoned || self.slots.as_ref().is_some_and(leaves_out) {
            true => Some(0),
            false => self.encoder.add(database, entry, self.freeze.step),
        }
    }

    /// The start of a key for `add_large`.
    pub(crate) fn head_of(&self, database: u16, entry: Entry) -> Head {
        self.encoder.head_of(database, entry)
    }

    /// Freezes a key's value.
    pub(crate) fn add_large(
        &mut self,
        head: Head,
        value: &mut Spill,
        (table, number): (TableId, u32),
    ) -> KeyId {
        let (shard, serial) = (self.shard, self.next_serial);
        self.next_serial += 1;
        let key = self.encoder.freeze(head, value, self.freeze.clone());
        (self.large).insert(KeyId { shard, serial }, (key, Holder::Table(table, number)));
        KeyId { shard, serial }
    }

    pub(crate) fn note_change(&mut self, id: KeyId) {
        self.changed.insert(id);
    }

    fn entry(&mut self, id: KeyId) -> &mut (LargeKey, Holder) {
        self.large.get_mut(&id).expect("the value is frozen")
    }

    /// Call it before a range of a frozen string changes.
    pub(crate) fn preserve(&mut self, id: KeyId, string: &[u8], range: Range<usize>) {
        self.entry(id).0.preserve(string, range);
    }

    /// Takes a frozen value that has left the keyspace.
    pub(crate) fn keep(&mut self, id: KeyId, value: Spill) {
        let _charge = self.freeze.gauge.charge(value.memory());
        self.entry(id).1 = Holder::Own { value, _charge };
    }

    /// Gives up a key whose value is about to get another name.
    pub(crate) fn hand_over(&mut self, id: KeyId) -> Saving {
        let (key, _) = self.large.remove(&id).expect("the value is frozen");
        self.changed.remove(&id);
        let from = self.shard;
        Saving { id, key, from }
    }

    /// The small keys so far.
    pub(super) fn take_chunk(&mut self) -> Option<Chunk> {
        let (bytes, keys) = self.encoder.take()?;
        Some(Chunk::new(bytes, keys, None, &self.freeze.gauge))
    }

    /// The large key for the next step, if that is not for the walk.
    pub(super) fn next_large(&mut self, wanted: Option<KeyId>, is_walked: bool) -> Option<KeyId> {
        let is_here = |id: &KeyId| self.large.contains_key(id);
        if let Some(wanted) = wanted.filter(is_here) {
            return Some(wanted);
        }
        self.current = (self.current.filter(is_here))
            .or_else(|| std::iter::from_fn(|| self.changed.pop_first()).find(is_here))
            .or_else(|| self.large.keys().next().copied().filter(|_| is_walked));
        self.current
    }
}
