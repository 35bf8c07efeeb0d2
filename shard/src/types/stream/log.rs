//! A stream's entries, and the counters from which a group's lag is worked out.
//!
//! Full blocks are [`Sealed`]. The newest block stays apart, so appends and readers that keep up never
//! search for it.

use std::ops::Bound::{Excluded, Unbounded};
use std::ops::{RangeBounds, RangeInclusive};

use super::block::{Block, BlockEntries, BlockLimits, Verdict};
use super::sealed::Sealed;
use super::{Id, Pairs, StreamEntry};
use crate::allocated_size;
use crate::types::frozen::{Freeze, Frozen, Originals};

/// Among so many blocks the room in the newest counts for little, so it starts as large as the last.
const MANY_BLOCKS: usize = 64;
const MAX_STARTING_ROOM: usize = 8192;

/// Which entries a trim is for.
#[derive(Clone, Copy)]
pub(crate) enum Threshold {
    MaxLen(usize),
    MinId(Id),
}

#[derive(Clone, Copy)]
pub(crate) struct Trim {
    pub(crate) threshold: Threshold,
    /// It may stop at the end of a block.
    pub(crate) is_approximate: bool,
    /// It starts on no block that could take the number of removed entries above this.
    pub(crate) limit: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Log {
    pub(super) sealed: Sealed,
    /// `None` only if there are no sealed blocks either.
    pub(super) tail: Option<Block>,
    len: usize,
    /// Zero if there are no entries.
    first_id: Id,
    last_id: Id,
    /// The highest id that was deleted by name; trimming does not count.
    max_deleted_id: Id,
    entries_added: u64,
    frozen: Frozen<Originals<Id, Block>>,
}

impl Frozen<Originals<Id, Block>> {
    #[inline]
    fn preserve(&mut self, block: &Block) {
        if let Some(originals) = self.if_frozen() {
            originals.preserve(&block.base, || Some(block.clone()));
        }
    }
}

impl Log {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn block_count(&self) -> usize {
        self.sealed.len() + usize::from(self.tail.is_some())
    }

    pub(crate) fn first_id(&self) -> Id {
        self.first_id
    }

    /// New entries' ids are above this one.
    pub(crate) fn last_id(&self) -> Id {
        self.last_id
    }

    pub(crate) fn max_deleted_id(&self) -> Id {
        self.max_deleted_id
    }

    pub(crate) fn entries_added(&self) -> u64 {
        self.entries_added
    }

    #[inline]
    pub(super) fn memory(&self) -> usize {
        self.sealed.memory() + self.tail.as_ref().map_or(0, Block::memory)
    }

    pub(super) fn recount(&mut self) {
        self.sealed.recount();
    }

    /// The only block that can hold the id.
    #[inline]
    fn block_for(&self, id: Id) -> Option<&Block> {
        (self.tail.as_ref().filter(|tail| tail.base <= id)).or_else(|| self.sealed.block_for(id))
    }

    /// The first block, or the one after that with the given base.
    #[inline]
    fn block_after(&self, base: Option<Id>) -> Option<&Block> {
        let tail = self.tail.as_ref().filter(|tail| Some(tail.base) > base)?;
        let mut later = self.sealed.iter_from(base.map_or(Unbounded, Excluded));
        Some(later.next().unwrap_or(tail))
    }

    pub(crate) fn get(&self, id: Id) -> Option<StreamEntry<'_>> {
        let found = self.block_for(id)?.entries().seek(id).next();
        found.filter(|entry| entry.id == id)
    }

    /// The entries with these ids, oldest first.
    #[inline]
    pub(crate) fn range(&self, ids: RangeInclusive<Id>) -> impl Iterator<Item = StreamEntry<'_>> {
        let (start, end) = ids.into_inner();
        let (mut base, mut entries) = (None, BlockEntries::default());
        if start > self.last_id {
            base = Some(Id::MAX);
        } else if let Some(block) = self.block_for(start) {
            (base, entries) = (Some(block.base), block.entries().seek(start));
        }
        std::iter::from_fn(move || {
            loop {
                if let Some(entry) = entries.next() {
                    return (entry.id <= end).then_some(entry);
                }
                let block = self.block_after(base)?;
                (base, entries) = (Some(block.base), block.entries());
            }
        })
    }

    /// The entries with these ids, newest first.
    pub(crate) fn reverse_range(
        &self,
        ids: RangeInclusive<Id>,
    ) -> impl Iterator<Item = StreamEntry<'_>> {
        let (start, end) = ids.into_inner();
        let earlier = |block: &&Block| self.block_for(block.base.previous()?);
        std::iter::successors(self.block_for(end), earlier)
            .flat_map(move |block| {
                // A block can only be read forwards.
                let mut entries = Vec::with_capacity(block.len());
                entries.extend(block.entries().take_while(|entry| entry.id <= end));
                entries.into_iter().rev()
            })
            .take_while(move |entry| entry.id >= start)
    }

    /// How many blocks have entries.
    pub(crate) fn node_count(&self) -> usize {
        self.sealed.node_count() + self.tail.iter().filter(|tail| tail.len() > 0).count()
    }

    /// The entries of each block that has any.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = Vec<StreamEntry<'_>>> {
        let blocks = self.sealed.iter().chain(&self.tail);
        blocks
            .filter(|block| block.len() > 0)
            .map(|block| block.entries().collect())
    }

    pub(crate) fn last(&self) -> Option<StreamEntry<'_>> {
        let mut blocks = self.tail.iter().chain(self.sealed.iter().rev());
        blocks.find_map(|block| block.entries().last())
    }

    /// Adds an entry, whose id is above `last_id`.
    #[inline]
    pub(super) fn push<'a>(&mut self, id: Id, pairs: impl Pairs<'a>, limits: BlockLimits) {
        debug_assert!(id > self.last_id);
        let tail = match &mut self.tail {
            Some(tail) if tail.has_room(pairs.bytes(), limits) => {
                self.frozen.preserve(tail);
                tail
            }
            _ => self.start_block(id, pairs.clone()),
        };
        tail.push(id, pairs);
        if self.len == 0 {
            self.first_id = id;
        }
        (self.len, self.last_id) = (self.len + 1, id);
        self.entries_added = self.entries_added.wrapping_add(1);
    }

    #[cold]
    fn start_block<'a>(&mut self, id: Id, pairs: impl Pairs<'a>) -> &mut Block {
        if let Some(originals) = self.frozen.if_frozen() {
            originals.preserve(&id, || None);
        }
        let last = self.tail.take().map(|full| {
            let room = allocated_size(full.bytes.len());
            self.sealed.push(full);
            room
        });
        let room =
            last.filter(|room| self.sealed.len() >= MANY_BLOCKS && *room <= MAX_STARTING_ROOM);
        self.tail.insert(Block::new(id, pairs, room.unwrap_or(0)))
    }

    /// Removes some entries of the block with this base, and tells how many and whether any are left.
    fn remove_from(&mut self, base: Id, judge: impl FnMut(Id) -> Verdict) -> (usize, bool) {
        let remove = |block: &mut Block| {
            self.frozen.preserve(block);
            (block.remove_where(judge), block.len())
        };
        let (removed, left) = match &mut self.tail {
            Some(tail) if tail.base == base => remove(tail),
            _ => self.sealed.change(base, remove),
        };
        self.len -= removed;
        (removed, left > 0)
    }

    fn drop_block(&mut self, base: Id) {
        let dropped = (self.sealed.remove(base))
            .or_else(|| std::mem::replace(&mut self.tail, self.sealed.pop()));
        self.len -= dropped.as_ref().map_or(0, Block::len);
        if let Some(originals) = self.frozen.if_frozen() {
            originals.preserve(&base, || dropped);
        }
    }

    fn find_first_id(&mut self) {
        let first = self.range(Id::ALL).next();
        self.first_id = first.map_or(Id::ZERO, |entry| entry.id);
    }

    /// Deletes an entry, and tells whether it existed.
    pub(super) fn remove(&mut self, id: Id) -> bool {
        let Some(base) = self.block_for(id).map(|block| block.base) else {
            return false;
        };
        let (removed, has_more) = self.remove_from(base, |found| match found.cmp(&id) {
            std::cmp::Ordering::Less => Verdict::Keep,
            std::cmp::Ordering::Equal => Verdict::Remove,
            std::cmp::Ordering::Greater => Verdict::Stop,
        });
        if removed == 0 {
            return false;
        }
        if !has_more {
            self.drop_block(base);
        }
        if id == self.first_id {
            self.find_first_id();
        }
        self.max_deleted_id = self.max_deleted_id.max(id);
        true
    }

    /// Removes old entries, and tells how many. With a `judge`, each is offered to it first, and even
    /// an approximate trim goes into the block that the threshold falls in.
    pub(super) fn trim(
        &mut self,
        trim: Trim,
        mut judge: Option<&mut dyn FnMut(Id) -> Verdict>,
    ) -> usize {
        let (max_len, min_id) = match trim.threshold {
            Threshold::MaxLen(len) => (Some(len), None),
            Threshold::MinId(id) => (None, Some(id)),
        };
        let (before, mut visited, mut is_done) = (self.len, None, false);
        while !is_done
            && max_len.is_none_or(|max| self.len > max)
            && let Some(block) = self.block_after(visited)
            && before - self.len + block.len() <= trim.limit
        {
            let (base, mut len) = (block.base, self.len);
            let is_all_old = max_len.is_some_and(|max| len - block.len() >= max)
                || min_id.is_some_and(|min| block.last < min);
            visited = Some(base);
            match judge {
                None if is_all_old => {
                    self.drop_block(base);
                    continue;
                }
                None if trim.is_approximate => break,
                _ => is_done = !is_all_old,
            }
            let (_, has_more) = self.remove_from(base, |id| {
                if max_len.is_some_and(|max| len <= max) || min_id.is_some_and(|min| id >= min) {
                    return Verdict::Stop;
                }
                let verdict = judge.as_mut().map_or(Verdict::Remove, |judge| judge(id));
                len -= usize::from(matches!(verdict, Verdict::Remove));
                is_done |= matches!(verdict, Verdict::Stop);
                verdict
            });
            // Redis keeps an emptied node whose deleted entries reach the threshold, and fills it on.
            if is_all_old && !has_more {
                self.drop_block(base);
            }
        }
        if self.len < before {
            self.find_first_id();
        }
        before - self.len
    }

    /// Sets the counters. `last_id` is not below any entry's id.
    pub(super) fn set_counters(&mut self, last_id: Id, entries_added: u64, max_deleted_id: Id) {
        // An emptied block may begin above the ids to come.
        while let Some(tail) = self.tail.as_ref().filter(|tail| tail.base > last_id) {
            self.drop_block(tail.base);
        }
        (self.last_id, self.entries_added) = (last_id, entries_added);
        self.max_deleted_id = max_deleted_id;
    }

    pub(super) fn freeze(&mut self, freeze: &Freeze) {
        let last = self.tail.as_ref().map(|tail| &tail.base);
        self.frozen = Frozen::new(Originals::new(last, Block::memory, freeze));
    }

    /// Shows the entries of the next block that it had when it was frozen, if there are any. Tells
    /// whether it came to the end instead.
    pub(super) fn read_frozen(&mut self, mut visit: impl FnMut(&[StreamEntry])) -> bool {
        let originals = self.frozen.get_mut();
        let unread = originals.unread();
        let tail = self.tail.iter().filter(|tail| unread.contains(&tail.base));
        let blocks = self.sealed.iter_from(unread.0).chain(tail);
        originals.read(blocks.map(|block| (&block.base, block)), |_, block| {
            if let Some(block) = block.filter(|block| block.len() > 0) {
                visit(&block.entries().collect::<Vec<_>>());
            }
            false
        })
    }

    pub(super) fn thaw(&mut self) -> impl Send + use<> {
        self.frozen.thaw()
    }

    /// Whether an entry at or above the id has been deleted.
    #[inline]
    pub(super) fn has_gaps_from(&self, id: Id) -> bool {
        self.len > 0 && self.max_deleted_id != Id::ZERO && self.max_deleted_id >= id
    }

    /// How many entries had been added up to and including this id, where the counters can tell.
    pub(crate) fn added_up_to(&self, id: Id) -> Option<u64> {
        if self.entries_added == 0 || (self.len == 0 && id <= self.last_id) {
            return Some(self.entries_added);
        }
        if id != Id::ZERO && id < self.max_deleted_id {
            return None;
        }
        if id >= self.last_id {
            return (id == self.last_id).then_some(self.entries_added);
        }
        let is_unbroken = self.max_deleted_id == Id::ZERO || self.max_deleted_id < self.first_id;
        let gone = self.entries_added.wrapping_sub(self.len as u64);
        (is_unbroken && id <= self.first_id)
            .then(|| gone.wrapping_add((id == self.first_id).into()))
    }
}
