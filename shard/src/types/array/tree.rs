//! An array of several blocks.
//!
//! A block's key is at most its lowest index, and above every index of the blocks before it. So an
//! index belongs to the block with the nearest key at or below it. No block is empty between changes.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;

use super::block::{self, Block, Buffer, Elements, Encoded, MAX_BYTES};
use super::element::Element;
use super::layout::Layout;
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
    /// It lasts while the indexes in use stay the same.
    pub(super) layout: OnceCell<Box<Layout>>,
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

/// A long element makes way as a whole, so that it is never copied.
#[inline]
fn is_one_long(block: &[u8]) -> bool {
    block.len() > MAX_BYTES && Block::new(block).count() == 1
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
        self.find(index)
            .map_or_else(Block::default, |(_, bytes)| Block::new(bytes))
    }

    /// That block's key and bytes, which are on their way to the cache.
    #[inline]
    pub(super) fn find(&self, index: u64) -> Option<(u64, &[u8])> {
        let (&key, bytes) = self.blocks.range(..=index).next_back()?;
        block::prefetch(bytes, index - key);
        Some((key, bytes))
    }

    /// The blocks that the indexes of a range belong to.
    #[inline]
    pub(super) fn blocks(
        &self,
        range: &Range<u64>,
    ) -> impl DoubleEndedIterator<Item = Block<'_>> + use<'_> {
        let first = self.find(range.start);
        // Most ranges end within their first block, which spares another search.
        let is_enough = |(_, bytes): (u64, &[u8])| Block::new(bytes).reaches(range.end);
        let later = (range.start < range.end && !first.is_some_and(is_enough))
            .then(|| self.blocks.range(range.start + 1..range.end));
        let later = later.into_iter().flatten().map(|(_, bytes)| &bytes[..]);
        (first.map(|(_, bytes)| bytes).into_iter().chain(later)).map(Block::new)
    }

    /// Tells whether the index was empty.
    #[inline]
    pub(crate) fn set(&mut self, index: u64, element: Element) -> bool {
        let mut room = [0; 8];
        let (tag, value) = element.encode(&mut room);
        loop {
            match self.set_in_block(index, (&[tag], value)) {
                Some(added) => return added > 0,
                None if self.make_way(index, (&[tag], value)) => return false,
                None => {}
            }
        }
    }

    /// Stores elements from an index on, if one block has room for them, and tells how many of the
    /// indexes were empty.
    #[inline]
    pub(super) fn set_in_block(&mut self, index: u64, encoded: Encoded) -> Option<usize> {
        let last = index + (encoded.0.len() as u64 - 1);
        let (&key, bytes) = self.blocks.range_mut(..=last).next_back()?;
        block::prefetch(bytes, index.checked_sub(key)?);
        if is_one_long(bytes) {
            return None;
        }
        if let Some(originals) = self.frozen.if_frozen() {
            originals.preserve(&key, || Some(bytes.clone()));
        }
        let before = allocated_size(bytes.len());
        let added = block::set(bytes, index, encoded)?;
        let after = allocated_size(bytes.len());
        self.bytes = self.bytes + after - before;
        self.recount(self.count + added);
        if after < before {
            self.merge(key);
        }
        Some(added)
    }

    /// Takes a step towards room for one element, or stores it in place of a long one and says so.
    #[cold]
    fn make_way(&mut self, index: u64, encoded: Encoded) -> bool {
        match self.find(index) {
            None => self.put(0, Vec::new()),
            Some((key, bytes)) if is_one_long(bytes) && Block::new(bytes).get(index).is_some() => {
                let mut bytes = Vec::new();
                block::set(&mut bytes, index, encoded);
                self.discard(key);
                self.put(key, bytes);
                self.merge(key);
                return true;
            }
            Some((key, _)) => self.split(key, index, encoded.1.len() > MAX_BYTES / 2),
        }
        false
    }

    #[inline]
    fn recount(&mut self, count: usize) {
        if count != std::mem::replace(&mut self.count, count) {
            self.layout.take();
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
            block::prefetch(bytes, range.start.saturating_sub(key));
            let positions = bytes.block().positions(&range);
            let count = positions.len();
            (end, removed) = (key, removed + count);
            if count == bytes.block().count() {
                self.discard(key);
            } else if count > 0 {
                if let Some(originals) = self.frozen.if_frozen() {
                    originals.preserve(&key, || Some(bytes.clone()));
                }
                let before = allocated_size(bytes.len());
                block::remove_at(bytes, range.clone(), positions);
                let after = allocated_size(bytes.len());
                self.bytes = self.bytes + after - before;
                shrunk.extend((after < before).then_some(key));
            }
        }
        shrunk.into_iter().for_each(|key| self.merge(key));
        self.recount(self.count - removed);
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
