//! A stream's full blocks, in order, on shelves of a few each.
//!
//! A block is found by two binary searches and costs only its own fields. Dropping one from the
//! middle moves the rest of its shelf, and only an emptied shelf moves the other shelves.

use std::collections::VecDeque;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use super::Id;
use super::block::Block;
use crate::allocated_size;
use crate::defragmentation::{Defragment, Mover};

const SHELF_BLOCKS: usize = 32;

#[derive(Clone, Default)]
struct Shelves {
    /// None is empty.
    list: VecDeque<Vec<Block>>,
    len: usize,
    /// How many blocks have entries.
    node_count: usize,
    /// Of each shelf and its blocks.
    memory: usize,
}

fn shelf_memory(shelf: &Vec<Block>) -> usize {
    allocated_size(shelf.capacity() * size_of::<Block>())
}

impl Shelves {
    /// The shelf and the place there after the last block whose base passes a test, which those
    /// before any other pass.
    #[inline]
    fn partition_point(&self, test: impl Fn(Id) -> bool) -> (usize, usize) {
        let shelves = self.list.partition_point(|shelf| test(shelf[0].base));
        let Some(number) = shelves.checked_sub(1) else {
            return (0, 0);
        };
        let place = self.list[number].partition_point(|block| test(block.base));
        (number, place)
    }

    fn locate(&self, base: Id) -> Option<(usize, usize)> {
        let (number, after) = self.partition_point(|other| other <= base);
        let place = after.checked_sub(1)?;
        (self.list[number][place].base == base).then_some((number, place))
    }

    fn remove(&mut self, number: usize, place: usize) -> Block {
        let shelf = &mut self.list[number];
        let block = shelf.remove(place);
        self.len -= 1;
        self.node_count -= usize::from(block.len() > 0);
        self.memory -= block.memory() + shelf_memory(shelf);
        if shelf.len() < shelf.capacity().div_ceil(3) {
            shelf.shrink_to_fit();
        }
        self.memory += shelf_memory(shelf);
        if shelf.is_empty() {
            self.list.remove(number);
            if self.list.len() < self.list.capacity() / 4 {
                self.list.shrink_to(2 * self.list.len());
            }
        }
        block
    }
}

/// See the module's description. A short stream has no shelves.
#[derive(Clone, Default)]
pub(super) struct Sealed(Option<Box<Shelves>>);

impl Sealed {
    pub(super) fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |shelves| shelves.len)
    }

    /// How many blocks have entries.
    pub(super) fn node_count(&self) -> usize {
        self.0.as_ref().map_or(0, |shelves| shelves.node_count)
    }

    #[inline]
    pub(super) fn memory(&self) -> usize {
        self.0.as_ref().map_or(0, |shelves| {
            allocated_size(size_of::<Shelves>())
                + allocated_size(shelves.list.capacity() * size_of::<Vec<Block>>())
                + shelves.memory
        })
    }

    pub(super) fn recount(&mut self) {
        if let Some(shelves) = &mut self.0 {
            let blocks = shelves.list.iter().flatten().map(Block::memory);
            shelves.memory = shelves.list.iter().map(shelf_memory).chain(blocks).sum();
        }
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = &Block> {
        self.0.iter().flat_map(|shelves| &shelves.list).flatten()
    }

    /// The blocks whose bases are within a lower bound.
    #[inline]
    pub(super) fn iter_from(&self, start: Bound<Id>) -> impl Iterator<Item = &Block> {
        self.0.iter().flat_map(move |shelves| {
            let (number, place) = match start {
                Unbounded => (0, 0),
                Included(start) => shelves.partition_point(|base| base < start),
                Excluded(start) => shelves.partition_point(|base| base <= start),
            };
            let later = shelves.list.range(number + 1..).flatten();
            shelves.list[number][place..].iter().chain(later)
        })
    }

    /// The last block whose base is not above an id.
    #[inline]
    pub(super) fn block_for(&self, id: Id) -> Option<&Block> {
        let shelves = self.0.as_ref()?;
        let (number, after) = shelves.partition_point(|base| base <= id);
        shelves.list[number][..after].last()
    }

    /// Adds a block after all others.
    pub(super) fn push(&mut self, mut block: Block) {
        let shelves = self.0.get_or_insert_default();
        block.shrink();
        if (shelves.list.back()).is_none_or(|shelf| shelf.len() == SHELF_BLOCKS) {
            if shelves.list.len() == shelves.list.capacity() {
                shelves.list.reserve_exact(1 + shelves.list.len() / 2);
            }
            shelves.list.push_back(Vec::new());
        }
        let shelf = shelves.list.back_mut().expect("there is a shelf");
        shelves.len += 1;
        shelves.node_count += usize::from(block.len() > 0);
        shelves.memory -= shelf_memory(shelf);
        let room = allocated_size((shelf.len() + 1) * size_of::<Block>()) / size_of::<Block>();
        shelf.reserve_exact(room - shelf.len());
        shelves.memory += shelf_memory(shelf) + block.memory();
        shelf.push(block);
    }

    /// Changes the block with this base, which must be there.
    pub(super) fn change<R>(&mut self, base: Id, change: impl FnOnce(&mut Block) -> R) -> R {
        let shelves = self.0.as_mut().expect("there is a block");
        let (number, place) = shelves.locate(base).expect("the block is there");
        let block = &mut shelves.list[number][place];
        shelves.memory -= block.memory();
        shelves.node_count -= usize::from(block.len() > 0);
        let outcome = change(block);
        block.shrink();
        shelves.memory += block.memory();
        shelves.node_count += usize::from(block.len() > 0);
        outcome
    }

    pub(super) fn remove(&mut self, base: Id) -> Option<Block> {
        let shelves = self.0.as_mut()?;
        let (number, place) = shelves.locate(base)?;
        let block = shelves.remove(number, place);
        self.0.take_if(|shelves| shelves.len == 0);
        Some(block)
    }

    pub(super) fn pop(&mut self) -> Option<Block> {
        let base = self.iter().next_back()?.base;
        self.remove(base)
    }
}

impl Defragment for Sealed {
    fn defragment(&mut self, mover: &mut Mover) {
        let Some(shelves) = &mut self.0 else {
            return;
        };
        mover.boxed(shelves, Box::default);
        mover.deque(&mut shelves.list);
        // Shelves come and go between steps, so a position is a base.
        mover.repeat(|mover, position| {
            let from = Id::new((position >> u64::BITS) as u64, position as u64);
            let (number, after) = shelves.partition_point(|base| base <= from);
            let place = after.saturating_sub(1);
            if place == 0 {
                mover.vec(&mut shelves.list[number]);
            }
            mover.vec(&mut shelves.list[number][place].bytes);
            let next = (shelves.list[number].get(place + 1))
                .or_else(|| shelves.list.get(number + 1)?.first())?;
            Some(u128::from(next.base.ms) << u64::BITS | u128::from(next.base.seq))
        });
    }
}
