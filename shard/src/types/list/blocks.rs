//! The large form of a list: a deque of blocks, each a run of items with room at its ends.

mod allocations;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::run::{Run, encode, encoded_len, surplus};
use super::{End, Limit};
use crate::allocated_size;
use crate::snapshot::Charge;
use crate::types::frozen::{Freeze, Frozen};
use crate::types::text::{EMPTY_WEIGHT, Item};

const MANY_BLOCKS: usize = 128;

/// Never empty while it is in a list.
#[derive(Clone, Default)]
struct Block {
    buffer: Box<[u8]>,
    /// Where the items are in the buffer.
    live: Range<usize>,
    len: usize,
    /// Its place from 1 when the list was frozen, or 0 if it has changed since.
    serial: usize,
}

impl Block {
    /// A block with no more room than the allocator gives anyway.
    fn joining(runs: &[Run]) -> Self {
        let size = runs.iter().map(|run| run.bytes.len()).sum();
        let mut buffer = Vec::with_capacity(allocated_size(size));
        runs.iter()
            .for_each(|run| buffer.extend_from_slice(run.bytes));
        buffer.resize(allocated_size(size), 0);
        let len = runs.iter().map(|run| run.len).sum();
        Self {
            buffer: buffer.into(),
            live: 0..size,
            len,
            serial: 0,
        }
    }

    #[inline]
    fn run(&self) -> Run<'_> {
        Run {
            bytes: &self.buffer[self.live.clone()],
            len: self.len,
        }
    }

    #[inline]
    fn push(&mut self, end: End, item: Item, limit: Limit, spare: usize) {
        let size = encoded_len(item);
        let room = match end {
            End::Left => self.live.start,
            End::Right => self.buffer.len() - self.live.end,
        };
        if room < size {
            self.make_room(end, size, limit, spare);
        }
        match end {
            End::Left => self.live.start -= size,
            End::Right => self.live.end += size,
        }
        let live = &mut self.buffer[self.live.clone()];
        let gap = end.part(size, live.len());
        encode(item, &mut live[gap]);
        self.len += 1;
    }

    /// Moves the items away from `end`, in a buffer with room for as many again, or for `spare`
    /// bytes if that is less.
    fn make_room(&mut self, end: End, size: usize, limit: Limit, spare: usize) {
        let needed = self.live.len() + size;
        let capacity = allocated_size((needed + needed.min(spare)).min(limit.bytes).max(needed));
        let live = end.opposite().part(self.live.len(), capacity);
        let mut buffer = vec![0; capacity];
        buffer[live.clone()].copy_from_slice(self.run().bytes);
        (self.buffer, self.live) = (buffer.into(), live);
    }

    /// Drops `count` items at one end.
    #[inline]
    fn trim(&mut self, end: End, count: usize) {
        match end {
            End::Left => self.live.start += self.run().offset_of(count),
            End::Right => self.live.end = self.live.start + self.run().offset_of(self.len - count),
        }
        self.len -= count;
    }
}

/// How far a snapshot is. Blocks that have not changed stay in their order.
struct Reading {
    /// The serial number of the first block that is due.
    next: usize,
    /// About where that is in the list.
    hint: usize,
    set_aside: BTreeMap<usize, Block>,
    charge: Charge,
}

impl Frozen<Reading> {
    /// Call it before a block's items change.
    #[inline]
    fn preserve(&mut self, block: &mut Block) {
        if (self.if_frozen()).is_some_and(|reading| block.serial >= reading.next) {
            self.retire(block.clone());
            block.serial = 0;
        }
    }

    /// Takes a block that has left the list.
    #[inline]
    fn retire(&mut self, block: Block) {
        if let Some(reading) = (self.if_frozen()).filter(|reading| block.serial >= reading.next) {
            reading.charge.add(block.buffer.len());
            reading.set_aside.insert(block.serial, block);
        }
    }
}

/// See the module's description.
#[derive(Clone, Default)]
pub(crate) struct List {
    blocks: VecDeque<Block>,
    len: usize,
    /// The size of all blocks' buffers.
    buffered: usize,
    /// The surplus of its only block, if that is known.
    surplus: Option<u32>,
    /// Whether it has dropped a whole block, and so probably makes new ones all the time.
    is_queue: bool,
    frozen: Frozen<Reading>,
}

impl List {
    pub(super) fn of(run: Run) -> Self {
        let mut list = Self::default();
        list.attach(End::Right, Block::joining(&[run]));
        list
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.buffered + self.blocks.capacity() * size_of::<Block>()
    }

    /// All items, if they are in one block and Redis's listpack of them is within a limit.
    #[inline]
    pub(super) fn only_run_within(&mut self, limit: Limit) -> Option<Run<'_>> {
        let run = (self.blocks.len() == 1).then(|| self.blocks[0].run())?;
        let fits =
            |surplus: u32| limit.holds(run.len, EMPTY_WEIGHT + run.bytes.len() + surplus as usize);
        (fits(0)
            && fits(
                *self
                    .surplus
                    .get_or_insert_with(|| run.surplus(0, run.len) as u32),
            ))
        .then_some(run)
    }

    /// The items from `index <= len()` on: the rest of its block, and the later blocks.
    #[inline]
    pub(super) fn runs_from(
        &self,
        index: usize,
    ) -> (Run<'_>, impl DoubleEndedIterator<Item = Run<'_>>) {
        let (number, index) = self.locate(index);
        let mut runs = self.blocks.range(number..).map(Block::run);
        (runs.next().unwrap_or_default().starting_at(index), runs)
    }

    /// The block of the item at `index <= len()` and its index there, found from the nearer end.
    #[inline]
    fn locate(&self, index: usize) -> (usize, usize) {
        let (mut number, mut start) = (0, 0);
        if index < self.len / 2 {
            while start + self.blocks[number].len <= index {
                start += self.blocks[number].len;
                number += 1;
            }
        } else {
            (number, start) = (self.blocks.len(), self.len);
            while start > index {
                number -= 1;
                start -= self.blocks[number].len;
            }
        }
        (number, index - start)
    }

    #[inline]
    fn outermost(blocks: &mut VecDeque<Block>, end: End) -> Option<&mut Block> {
        match end {
            End::Left => blocks.front_mut(),
            End::Right => blocks.back_mut(),
        }
    }

    /// Adds a block at one end, unless it is empty.
    fn attach(&mut self, end: End, block: Block) {
        if block.len > 0 {
            self.surplus = None;
            self.len += block.len;
            self.buffered += block.buffer.len();
            if self.blocks.len() == self.blocks.capacity() {
                self.blocks.reserve_exact(1 + self.blocks.len() / 8);
            }
            match end {
                End::Left => self.blocks.push_front(block),
                End::Right => self.blocks.push_back(block),
            }
        }
    }

    fn detach(&mut self, end: End) -> Option<Block> {
        let block = match end {
            End::Left => self.blocks.pop_front(),
            End::Right => self.blocks.pop_back(),
        }?;
        self.surplus = None;
        self.len -= block.len;
        self.buffered -= block.buffer.len();
        Some(block)
    }

    /// Adds a block at one end, joined with its neighbour if they fit in one.
    fn attach_merging(&mut self, end: End, mut block: Block, limit: Limit) {
        let fits = |inner: &mut Block| {
            limit.holds(inner.len + block.len, inner.live.len() + block.live.len())
        };
        if block.len > 0
            && Self::outermost(&mut self.blocks, end).is_some_and(fits)
            && let Some(inner) = self.detach(end)
        {
            let joined = match end {
                End::Left => Block::joining(&[block.run(), inner.run()]),
                End::Right => Block::joining(&[inner.run(), block.run()]),
            };
            self.frozen.retire(inner);
            self.frozen.retire(std::mem::replace(&mut block, joined));
        }
        self.attach(end, block);
    }

    #[inline]
    pub(super) fn push(&mut self, end: End, item: Item, limit: Limit) {
        // Room spares a growing block some moves, and counts for little in a long list.
        let spare = match self.is_queue || self.blocks.len() >= MANY_BLOCKS {
            true => self.buffered / 4,
            false => 0,
        };
        if let Some(block) = Self::outermost(&mut self.blocks, end) {
            let before = block.buffer.len();
            let fits = limit.holds(block.len + 1, block.live.len() + encoded_len(item));
            if fits {
                self.frozen.preserve(block);
                block.push(end, item, limit, spare);
            } else if allocated_size(block.live.len()) < before {
                // The block is about to be an inner one, which has no use for room.
                *block = Block {
                    serial: block.serial,
                    ..Block::joining(&[block.run()])
                };
            }
            let after = block.buffer.len();
            self.buffered = self.buffered - before + after;
            if fits {
                self.len += 1;
                self.surplus = self.surplus.map(|others| others + surplus(item) as u32);
                return;
            }
        }
        let mut block = Block::default();
        block.push(end, item, limit, spare);
        self.attach(end, block);
    }

    /// Drops `count <= len()` items at one end.
    #[inline]
    pub(super) fn trim(&mut self, end: End, mut count: usize) {
        while let Some(block) = Self::outermost(&mut self.blocks, end) {
            if count == 0 {
                break;
            }
            if block.len > count {
                self.frozen.preserve(block);
                let index = end.part(count, block.len).start;
                self.surplus =
                    (self.surplus).map(|all| all - block.run().surplus(index, count) as u32);
                block.trim(end, count);
                self.len -= count;
                break;
            }
            count -= block.len;
            self.is_queue = true;
            self.discard(end);
        }
        self.release_capacity();
    }

    fn discard(&mut self, end: End) {
        if let Some(block) = self.detach(end) {
            self.frozen.retire(block);
        }
    }

    #[inline]
    fn release_capacity(&mut self) {
        if self.blocks.capacity() > 4 * self.blocks.len() + 4 {
            self.blocks.shrink_to(2 * self.blocks.len());
        }
    }

    /// Puts `item` in the place of `removed` items, 0 or 1, at `index < len()`.
    pub(super) fn splice(&mut self, index: usize, removed: usize, item: Item, limit: Limit) {
        let (number, index) = self.locate(index);
        self.surplus = None;
        let block = &mut self.blocks[number];
        let span = block.run().span(index, removed);
        if span.len() == encoded_len(item) {
            self.frozen.preserve(block);
            return encode(item, &mut block.buffer[block.live.start..][span]);
        }
        let mut encoded = vec![0; encoded_len(item)];
        encode(item, &mut encoded);
        let Run { bytes, len } = block.run();
        let runs = [
            Run {
                bytes: &bytes[..span.start],
                len: index,
            },
            Run {
                bytes: &encoded,
                len: 1,
            },
            Run {
                bytes: &bytes[span.end..],
                len: len - index - removed,
            },
        ];
        if limit.holds(len + 1 - removed, bytes.len() - span.len() + encoded.len()) {
            let joined = Block::joining(&runs);
            self.buffered = self.buffered + joined.buffer.len() - block.buffer.len();
            self.len += 1 - removed;
            self.frozen.retire(std::mem::replace(block, joined));
        } else {
            let pieces = runs.map(|run| Block::joining(&[run]));
            self.split(number, pieces, limit);
        }
    }

    /// Replaces a block with pieces, which join each other and their neighbours where they fit.
    fn split(&mut self, number: usize, pieces: [Block; 3], limit: Limit) {
        // Turning the deque brings the place to its ends, and costs no more than finding it did.
        let later = self.blocks.len() - number - 1;
        self.blocks.rotate_left(number);
        self.discard(End::Left);
        let next = (later > 0).then(|| self.detach(End::Left)).flatten();
        let mut middle = Self {
            frozen: std::mem::take(&mut self.frozen),
            ..Self::default()
        };
        let previous = (number > 0).then(|| self.detach(End::Right)).flatten();
        for block in previous.into_iter().chain(pieces).chain(next) {
            middle.attach_merging(End::Right, block, limit);
        }
        self.frozen = middle.frozen;
        for block in middle.blocks {
            self.attach(End::Right, block);
        }
        self.blocks.rotate_left(later.saturating_sub(1));
    }

    /// Removes up to `most` items that equal `unwanted`, starting at `end`, and tells how many.
    pub(super) fn remove(&mut self, unwanted: Item, end: End, most: usize, limit: Limit) -> usize {
        let (mut visited, mut removed) = (Vec::new(), 0);
        while removed < most
            && let Some(mut block) = self.detach(end)
        {
            if let Some((bytes, count)) = block.run().without(unwanted, end, most - removed) {
                let rest = Block::joining(&[Run {
                    bytes: &bytes,
                    len: block.len - count,
                }]);
                self.frozen.retire(std::mem::replace(&mut block, rest));
                removed += count;
            }
            visited.push(block);
        }
        for block in visited.into_iter().rev() {
            self.attach_merging(end, block, limit);
        }
        self.release_capacity();
        removed
    }

    pub(crate) fn freeze(&mut self, freeze: &Freeze) {
        (self.blocks.iter_mut().zip(1..)).for_each(|(block, serial)| block.serial = serial);
        self.frozen = Frozen::new(Reading {
            next: 1,
            hint: 0,
            set_aside: BTreeMap::new(),
            charge: freeze.gauge.charge(0),
        });
    }

    /// The items of the next block that it had when it was frozen, until `advance_frozen`. There
    /// must be one.
    pub(crate) fn frozen_block(&mut self) -> impl Iterator<Item = Item<'_>> {
        let reading = self.frozen.get_mut();
        if let Some(block) = reading.set_aside.get(&reading.next) {
            return block.run();
        }
        // The search is as long as the number of blocks that have come or gone since the last one.
        let hint = reading.hint.min(self.blocks.len());
        reading.hint = (0..=self.blocks.len())
            .flat_map(|distance| [hint + distance, hint.wrapping_sub(distance)])
            .find(|at| (self.blocks.get(*at)).is_some_and(|block| block.serial == reading.next))
            .expect("a block that is due is in the list or set aside");
        self.blocks[reading.hint].run()
    }

    pub(crate) fn advance_frozen(&mut self) {
        let reading = self.frozen.get_mut();
        if let Some(block) = reading.set_aside.remove(&reading.next) {
            reading.charge.remove(block.buffer.len());
        }
        reading.next += 1;
    }

    pub(crate) fn thaw(&mut self) -> impl Send + use<> {
        self.frozen.thaw()
    }

    #[cfg(test)]
    pub(super) fn check(&self, limit: Limit) {
        let sum = |measure: fn(&Block) -> usize| self.blocks.iter().map(measure).sum::<usize>();
        assert_eq!(self.len, sum(|block| block.len));
        assert_eq!(self.buffered, sum(|block| block.buffer.len()));
        for block in &self.blocks {
            assert!(
                block.len == 1 || block.len > 1 && limit.holds(block.len, block.live.len() * 2 / 3)
            );
            assert!(
                (self.surplus)
                    .is_none_or(|known| known as usize == block.run().surplus(0, self.len))
            );
        }
    }
}
