//! A partition's documents, by number and by key.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::bitmap::Bitmap;
use super::pages::{Lookup, Numbers, Pages};
use super::record::Record;
use super::{DocumentId, Epoch};
use crate::content::Millis;
use crate::pipeline::Order;

/// The deadline of a document of which nothing expires.
pub const NEVER: Millis = Millis::MAX;
/// What an entry of `due` takes.
const DUE_BYTES: usize = 24;

/// One version of a document.
#[derive(Default)]
pub(crate) struct Document {
    pub(crate) record: Record,
    pub(super) fingerprint: u64,
    pub(super) born: Epoch,
    /// It is as indexed up to this time. Its fields that expire before that are not part of it.
    pub(crate) deadline: Millis,
    pub(crate) max_frequency: u32,
    pub(crate) score: f32,
}

#[derive(Default)]
pub(crate) struct Documents {
    pub(crate) all: Pages<Document>,
    /// These two are apart, since a query reads them for each match.
    pub(crate) lengths: Pages<u32>,
    pub(crate) orders: Pages<Order>,
    /// Ghosts count in these three.
    pub(crate) present: Bitmap,
    pub(crate) numbers: Numbers,
    pub(crate) total_length: u64,
    /// The current versions, and those of them that have deadlines.
    by_key: Lookup,
    due: BTreeSet<(Millis, DocumentId)>,
    hasher: RandomState,
    record_bytes: usize,
}

impl Documents {
    fn hash(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    #[inline]
    pub(crate) fn key(&self, id: DocumentId) -> &[u8] {
        self.all[id].record.key()
    }

    /// Brings some documents' records into the cache together, rather than one after the other.
    #[inline]
    pub(crate) fn warm(&self, ids: &[DocumentId]) {
        let touch = |id: &DocumentId| self.all[*id].record.touch();
        std::hint::black_box(ids.iter().map(touch).fold(0, u8::wrapping_add));
    }

    /// The current version.
    #[inline]
    pub(crate) fn find(&self, key: &[u8]) -> Option<DocumentId> {
        self.by_key.find(self.hash(key), |id| self.key(id) == key)
    }

    /// `id` has been taken from `numbers`.
    pub(super) fn insert(&mut self, id: DocumentId, document: Document, length: u32, order: Order) {
        self.by_key.insert(self.hash(document.record.key()), id);
        self.present.insert(id);
        self.record_bytes += document.record.memory();
        self.total_length += u64::from(length);
        let deadline = document.deadline;
        (self.all[id], self.lengths[id], self.orders[id]) = (document, length, order);
        self.set_deadline(id, deadline);
    }

    pub(super) fn set_deadline(&mut self, id: DocumentId, deadline: Millis) {
        let old = std::mem::replace(&mut self.all[id].deadline, deadline);
        if old != NEVER {
            self.due.remove(&(old, id));
        }
        if deadline != NEVER {
            self.due.insert((deadline, id));
        }
    }

    /// Ends a version's time as the current one.
    pub(super) fn supersede(&mut self, id: DocumentId) {
        self.by_key.remove(self.hash(self.key(id)), id);
        self.due.remove(&(self.all[id].deadline, id));
    }

    pub(super) fn remove(&mut self, id: DocumentId) -> Record {
        let record = self.all.take(id).record;
        self.present.remove(id);
        self.numbers.give_back(id);
        self.record_bytes -= record.memory();
        self.total_length -= u64::from(self.lengths[id]);
        record
    }

    pub(super) fn first_due(&self, now: Millis) -> Option<DocumentId> {
        (self.due.first().filter(|it| it.0 < now)).map(|(_, id)| *id)
    }

    /// How many current versions there are, and how many of them have deadlines.
    pub(super) fn counts(&self) -> (usize, usize) {
        (self.by_key.len(), self.due.len())
    }

    /// The bytes of the records, of the table, and of the lookup by key.
    pub(super) fn memory(&self) -> [usize; 3] {
        let table = self.all.memory()
            + self.lengths.memory()
            + self.orders.memory()
            + self.present.memory()
            + self.numbers.memory()
            + self.due.len() * DUE_BYTES;
        [self.record_bytes, table, self.by_key.memory()]
    }
}
