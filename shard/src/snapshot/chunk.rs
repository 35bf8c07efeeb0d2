//! What shards make of a snapshot, and the order in which it goes into the file.

use std::collections::{BTreeMap, VecDeque};

use super::{Charge, MemoryGauge};

/// Names a large key within one snapshot, on whichever shard its value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyId {
    pub(super) shard: usize,
    pub(super) serial: usize,
}

/// Some whole keys as a snapshot holds them, or a piece of a large one.
pub struct Chunk {
    pub bytes: Vec<u8>,
    /// How many keys end in it.
    pub keys: usize,
    pub piece_of: Option<KeyId>,
    _charge: Charge,
}

impl Chunk {
    pub(super) fn new(
        bytes: Vec<u8>,
        keys: usize,
        piece_of: Option<KeyId>,
        gauge: &MemoryGauge,
    ) -> Self {
        Self {
            _charge: gauge.charge(bytes.capacity()),
            bytes,
            keys,
            piece_of,
        }
    }

    /// The key whose next piece must follow it in the file.
    pub fn leaves_open(&self) -> Option<KeyId> {
        self.piece_of.filter(|_| self.keys == 0)
    }
}

/// Puts the chunks of all shards into an order in which nothing comes between a key's pieces.
#[derive(Default)]
pub struct Collator {
    ready: VecDeque<Chunk>,
    open: Option<KeyId>,
    /// What has to wait for the open key's end, by the key that it is a piece of.
    held: BTreeMap<Option<KeyId>, Vec<Chunk>>,
    held_bytes: usize,
}

impl Collator {
    /// Each key's pieces must come in their order.
    pub fn push(&mut self, chunk: Chunk) {
        if self.open.is_some() && self.open != chunk.piece_of {
            self.held_bytes += chunk.bytes.capacity();
            return self.held.entry(chunk.piece_of).or_default().push(chunk);
        }
        self.open = chunk.leaves_open();
        self.ready.push_back(chunk);
        if self.open.is_none() && !self.held.is_empty() {
            self.release();
        }
    }

    /// Lets all that is complete go, and then opens the next key.
    fn release(&mut self) {
        let is_complete =
            |_: &_, chunks: &mut Vec<Chunk>| chunks.iter().any(|chunk| chunk.keys > 0);
        let mut released: Vec<_> = self.held.extract_if(.., is_complete).collect();
        released.extend(self.held.pop_first());
        for chunk in released.into_iter().flat_map(|(_, chunks)| chunks) {
            self.held_bytes -= chunk.bytes.capacity();
            self.open = chunk.leaves_open();
            self.ready.push_back(chunk);
        }
    }

    pub fn pop(&mut self) -> Option<Chunk> {
        self.ready.pop_front()
    }

    /// The key without whose next piece no more chunks become ready.
    pub fn open_key(&self) -> Option<KeyId> {
        self.open
    }

    /// The size of the chunks that wait for the open key.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }
}
