//! An array of several blocks.
//!
//! A block's key is at most its lowest index, and above every index of the blocks before it. So an
//! index belongs to the block with the nearest key at or below it. No block is empty between changes.

use std::collections::BTreeMap;
use std::ops::Range;

use super::block::{self, Block, Buffer, Elements, MAX_BYTES};
use super::element::Element;
use crate::allocated_size;
use crate::defragmentation::{Defragment, Mover};
use crate::types::frozen::{Freeze, Frozen, Originals};
use crate::value::Object;

/// What the map takes for its root, and for each block when its nodes are a little over half full.
const ROOT_BYTES: usize = 384;
const BYTES_PER_BLOCK: usize = 60;

#[derive(Clone, Default)]
pub(crate) struct Array {
    blocks: BTreeMap<u64, Vec<u8>>,
    count: usize,
    pub(super) cursor: u64,
    /// What the blocks are allocated.
    bytes: usize,
    frozen: Frozen<Originals<u64, Vec<u8>>>,
}

/// A block's allocation is always of the size class of its length.
impl Buffer for Vec<u8> {
    #[inline]
    fn block(&self) -> Block<'_> {
        Block::new(self)
    }

    #[inline]
    fn block_mut(&mut self) -> &mut [u8] {
        self
    }

    #[inline]
    fn resize_block(&mut self, len: usize) {
        // The allocator would leave a block that shrinks by less than half where it is.
        if len > self.capacity() || allocated_size(len) < self.capacity() {
            let mut moved = Vec::with_capacity(allocated_size(len));
            moved.extend_from_slice(&self[..len.min(self.len())]);
            *self = moved;
        }
        self.resize(len, 0);
    }
}

impl Object for Array {
    fn memory(&self) -> usize {
        ROOT_BYTES + self.blocks.len() * BYTES_PER_BLOCK + self.bytes
    }

    fn is_empty(&self) -> bool {
        self.count == 0
    }

    fn encoding(&self) -> &'static str {
        super::ENCODING
    }

    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(self.clone())
    }
}

impl Defragment for Array {
    fn defragment(&mut self, mover: &mut Mover) {
        mover.repeat(|mover, position| {
            let mut blocks = self.blocks.range_mut(position as u64..);
            if let Some((_, block)) = blocks.next() {
                mover.vec(block);
            }
            let next = blocks.next().map(|(key, _)| u128::from(*key));
            if next.is_none() {
                mover.small_map(&mut self.blocks);
            }
            next
        });
    }
}

impl Array {
    pub(super) fn of(block: &[u8], cursor: u64) -> Self {
        let mut array = Self {
            count: Block::new(block).count(),
            cursor,
            ..Self::default()
        };
        array.put(0, block.to_vec());
        array
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn only_block(&self) -> Option<&[u8]> {
        let first = self.blocks.values().next();
        first.filter(|_| self.blocks.len() == 1).map(Vec::as_slice)
    }

    /// The block that an index belongs to.
    #[inline]
    pub(super) fn block_of(&self, index: u64) -> Block<'_> {
        let found = self.blocks.range(..=index).next_back();
        found.map_or_else(Block::default, |(_, bytes)| bytes.block())
    }

    /// The blocks that the indexes of a range belong to.
    pub(super) fn blocks(
        &self,
        range: &Range<u64>,
    ) -> impl DoubleEndedIterator<Item = Block<'_>> + use<'_> {
        let first = self.blocks.range(..=range.start).next_back();
        let keys = first.map_or(0, |(key, _)| *key)..range.end;
        self.blocks.range(keys).map(|(_, bytes)| bytes.block())
    }

    /// Tells whether the index was empty.
    #[inline]
    pub(crate) fn set(&mut self, index: u64, element: Element) -> bool {
        let mut room = [0; 8];
        let encoded = element.encode(&mut room);
        loop {
            let Some((&key, bytes)) = self.blocks.range_mut(..=index).next_back() else {
                self.put(0, Vec::new());
                continue;
            };
            let before = allocated_size(bytes.len());
            // A long element makes way as a whole, so that it is never copied.
            if before > MAX_BYTES && bytes.block().count() == 1 {
                if bytes.block().get(index).is_none() {
                    self.split(key, index, false);
                    continue;
                }
                let mut bytes = Vec::new();
                block::set(&mut bytes, index, encoded);
                self.discard(key);
                self.put(key, bytes);
                self.merge(key);
                return false;
            }
            if let Some(originals) = self.frozen.if_frozen() {
                originals.preserve(&key, || Some(bytes.clone()));
            }
            let Some(is_new) = block::set(bytes, index, encoded) else {
                self.split(key, index, encoded.1.len() > MAX_BYTES / 2);
                continue;
            };
            let after = allocated_size(bytes.len());
            self.bytes = self.bytes + after - before;
            self.count += usize::from(is_new);
            if after < before {
                self.merge(key);
            }
            return is_new;
        }
    }

    /// Removes the elements whose indexes are in a range, and tells how many they were.
    pub(super) fn remove(&mut self, range: Range<u64>) -> usize {
        let (mut end, mut removed) = (range.end, 0);
        // Only the first block and the last can lose a part of their elements.
        let mut shrunk = arrayvec::ArrayVec::<u64, 2>::new();
        while end > range.start
            && let Some((&key, bytes)) = self.blocks.range_mut(..end).next_back()
        {
            let count = bytes.block().positions(&range).len();
            (end, removed) = (key, removed + count);
            if count == bytes.block().count() {
                self.discard(key);
            } else if count > 0 {
                if let Some(originals) = self.frozen.if_frozen() {
                    originals.preserve(&key, || Some(bytes.clone()));
                }
                let before = allocated_size(bytes.len());
                block::remove(bytes, range.clone());
                let after = allocated_size(bytes.len());
                self.bytes = self.bytes + after - before;
                shrunk.extend((after < before).then_some(key));
            }
        }
        shrunk.into_iter().for_each(|key| self.merge(key));
        self.count -= removed;
        removed
    }

    /// Divides a block that has no room at `index`. One that fills from either end stays full.
    #[cold]
    fn split(&mut self, key: u64, index: u64, is_large: bool) {
        let block = self.blocks[&key].block();
        let span = block.span();
        if index >= span.end {
            return self.put(span.end, Vec::new());
        }
        let middle = block.runs().flatten().nth(block.count() / 2);
        let mut upper = self.take(key);
        if index < span.start {
            self.put(span.start, upper);
            return self.put(key, Vec::new());
        }
        let at = middle.filter(|_| !is_large);
        let (at, mut lower) = (at.unwrap_or(index.max(span.start + 1)), upper.clone());
        block::remove(&mut lower, at..u64::MAX);
        block::remove(&mut upper, 0..at);
        self.put(key, lower);
        self.put(at, upper);
    }

    /// Joins a block that has become small with a neighbour, if that leaves room to grow.
    fn merge(&mut self, key: u64) {
        let is_small = |bytes: &Vec<u8>| bytes.block().fits_with(Block::default(), 1);
        let Some(own) = self.blocks.get(&key).filter(|bytes| is_small(bytes)) else {
            return;
        };
        let before = self.blocks.range(..key).next_back();
        let after = self.blocks.range(key..).nth(1);
        let mut neighbours = before.into_iter().chain(after);
        let found = neighbours.find(|(_, other)| own.block().fits_with(other.block(), 3));
        if let Some((&other, _)) = found {
            let keys = [key.min(other), key.max(other)];
            let joined = (self.blocks[&keys[0]].block()).joined(self.blocks[&keys[1]].block());
            keys.into_iter().for_each(|key| self.discard(key));
            self.put(keys[0], joined);
        }
    }

    /// Adds a block under a key that has none.
    fn put(&mut self, key: u64, bytes: Vec<u8>) {
        if let Some(originals) = self.frozen.if_frozen() {
            originals.preserve(&key, || None);
        }
        self.bytes += allocated_size(bytes.len());
        self.blocks.insert(key, bytes);
    }

    fn detach(&mut self, key: u64) -> Vec<u8> {
        let bytes = self.blocks.remove(&key).expect("the key has a block");
        self.bytes -= allocated_size(bytes.len());
        bytes
    }

    fn take(&mut self, key: u64) -> Vec<u8> {
        let bytes = self.detach(key);
        if let Some(originals) = self.frozen.if_frozen() {
            originals.preserve(&key, || Some(bytes.clone()));
        }
        bytes
    }

    fn discard(&mut self, key: u64) {
        let bytes = self.detach(key);
        if let Some(originals) = self.frozen.if_frozen() {
            originals.preserve(&key, || Some(bytes));
        }
    }

    pub(crate) fn freeze(&mut self, freeze: &Freeze) {
        let last = self.blocks.keys().next_back();
        self.frozen = Frozen::new(Originals::new(last, Vec::capacity, freeze));
    }

    /// The elements from an index on in the next block, as it was when the array was frozen. A block
    /// that has been added since has none.
    pub(crate) fn frozen_block(&self, from: u64) -> Elements<'_> {
        let originals = self.frozen.get();
        let bytes = originals.peek(self.blocks.range(originals.unread()).next());
        (bytes.map_or_else(Block::default, Buffer::block)).elements(from..u64::MAX)
    }

    pub(crate) fn advance_frozen(&mut self) {
        let originals = self.frozen.get_mut();
        originals.read(self.blocks.range(originals.unread()), |_, _| false);
    }

    pub(crate) fn thaw(&mut self) -> impl Send + use<> {
        self.frozen.thaw()
    }
}
