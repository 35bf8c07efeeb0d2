//! The mover carries out one bounded step of defragmentation, on each kind of allocation.
//!
//! A move keeps contents, capacities and numbering, so it changes no count of memory and nothing that
//! a snapshot of a frozen value relies on.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ptr::from_ref;

use slab::Slab;
use tessera_protocol::Shared;

use crate::value::Object;

/// A step looks at this many blocks, or moves this many times `BYTES_PER_LOOK`.
const BUDGET: usize = 512;
const BYTES_PER_LOOK: usize = 512;
/// A larger block has a page of the allocator to itself.
const LARGEST_MOVED: usize = 80 * 1024;
/// A B-tree's nodes move only by being built anew, which is done for so many entries at a time.
const TREE_RUN: usize = 256;
/// The nodes at the ends of a run stay, so it is widened by a few nodes' entries.
const TREE_MARGIN: usize = 24;

/// Whether a live block of the heap lies in a page that is worth emptying.
pub(crate) type IsSparse = fn(*const ()) -> bool;

/// Something that owns allocations.
pub(crate) trait Defragment {
    /// Shows them all to the mover: a fixed number directly, and the rest in its loops. It is called
    /// again, perhaps after changes, until those loops have ended.
    fn defragment(&mut self, mover: &mut Mover);
}

/// Lets an object of unknown type move to another box.
pub(crate) trait Rebox {
    fn rebox(self: Box<Self>) -> Box<dyn Object>;
}

impl<T: Object> Rebox for T {
    fn rebox(self: Box<Self>) -> Box<dyn Object> {
        Box::new(*self)
    }
}

/// How far the loops of one owner are. After a change to the owner, some of its blocks may be passed
/// over until the next round.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    loops_ended: usize,
    position: u128,
}

/// See the module's description.
pub(crate) struct Mover {
    is_sparse: IsSparse,
    pub(super) looks: usize,
    /// What its moves have cost, in looks.
    effort: usize,
    /// How many blocks it has left, and how many it has moved.
    pub(super) blocks: [u64; 2],
    pub(super) progress: Progress,
    loops_met: usize,
    has_advanced: bool,
}

impl Mover {
    pub(super) fn new(is_sparse: IsSparse, progress: Progress) -> Self {
        Self {
            is_sparse,
            looks: 0,
            effort: 0,
            blocks: [0; 2],
            progress,
            loops_met: 0,
            has_advanced: false,
        }
    }

    pub(super) fn is_over(&self) -> bool {
        self.looks + self.effort >= BUDGET && self.has_advanced
    }

    /// Goes on with one owner's allocations, and tells whether it has seen them all.
    pub(super) fn finishes(&mut self, show: impl FnOnce(&mut Self)) -> bool {
        (self.loops_met, self.looks) = (0, self.looks + 1);
        show(self);
        let is_finished = self.progress.loops_ended >= self.loops_met;
        if is_finished {
            (self.progress, self.has_advanced) = (Progress::default(), true);
        }
        is_finished
    }

    /// A loop from position 0 that goes on where the last step stopped. `visit` gives the next
    /// position, and starts no loop itself.
    pub(crate) fn repeat(&mut self, mut visit: impl FnMut(&mut Self, u128) -> Option<u128>) {
        self.loops_met += 1;
        while self.progress.loops_ended + 1 == self.loops_met && !self.is_over() {
            (self.looks, self.has_advanced) = (self.looks + 1, true);
            let next = visit(self, self.progress.position);
            self.progress.position = next.unwrap_or(0);
            self.progress.loops_ended += usize::from(next.is_none());
        }
    }

    /// As `repeat`, for the positions below `len`.
    pub(crate) fn each(&mut self, len: usize, mut visit: impl FnMut(&mut Self, usize)) {
        self.repeat(|mover, position| {
            (position < len as u128).then(|| {
                visit(mover, position as usize);
                position + 1
            })
        });
    }

    /// Whether to move a block of so many bytes, given anything that lies in it. The move is counted.
    pub(crate) fn should_move<T: ?Sized>(&mut self, inside: &T, bytes: usize) -> bool {
        let should = (1..=LARGEST_MOVED).contains(&bytes) && self.lies_sparsely(inside);
        self.blocks[usize::from(should)] += 1;
        self.effort += usize::from(should) * (1 + bytes / BYTES_PER_LOOK);
        should
    }

    fn lies_sparsely<T: ?Sized>(&self, inside: &T) -> bool {
        (self.is_sparse)(from_ref(inside).cast())
    }

    pub(crate) fn vec<T>(&mut self, items: &mut Vec<T>) {
        if self.should_move(items.as_slice(), items.capacity() * size_of::<T>()) {
            let mut moved = Vec::with_capacity(items.capacity());
            moved.append(items);
            *items = moved;
        }
    }

    pub(crate) fn deque<T>(&mut self, items: &mut VecDeque<T>) {
        let bytes = items.capacity() * size_of::<T>();
        if (items.front()).is_some_and(|item| self.should_move(item, bytes)) {
            let mut moved = VecDeque::with_capacity(items.capacity());
            moved.append(items);
            *items = moved;
        }
    }

    pub(crate) fn bytes(&mut self, bytes: &mut Box<[u8]>) {
        if self.should_move(&**bytes, bytes.len()) {
            *bytes = bytes.clone();
        }
    }

    pub(crate) fn shared(&mut self, bytes: &mut Shared) {
        if self.should_move(&**bytes, bytes.capacity()) {
            let mut moved = Vec::with_capacity(bytes.capacity());
            moved.extend_from_slice(bytes);
            *bytes = Shared::new(moved);
        }
    }

    /// The box alone. `blank` makes another, with anything in it.
    pub(crate) fn boxed<T>(&mut self, boxed: &mut Box<T>, blank: impl FnOnce() -> Box<T>) {
        if self.should_move(&**boxed, size_of::<T>()) {
            let mut moved = blank();
            std::mem::swap(&mut *moved, &mut **boxed);
            *boxed = moved;
        }
    }

    /// The slab itself, and then a loop through its items.
    pub(crate) fn slab<T: Clone + Default>(
        &mut self,
        slab: &mut Slab<T>,
        mut visit: impl FnMut(&mut Self, &mut T),
    ) {
        let bytes = slab.capacity() * size_of::<T>();
        let first = (bytes <= LARGEST_MOVED).then(|| slab.iter().next());
        if (first.flatten()).is_some_and(|(_, item)| self.should_move(item, bytes)) {
            // Only a clone has the same vacancies in the same order. It is made of blank items.
            let items = Vec::from_iter(slab.iter_mut().map(|(_, item)| std::mem::take(item)));
            let mut moved = Slab::with_capacity(slab.capacity());
            moved.clone_from(slab);
            (moved.iter_mut().zip(items)).for_each(|((_, blank), item)| *blank = item);
            *slab = moved;
        }
        self.each(slab.capacity(), |mover, number| {
            if let Some(item) = slab.get_mut(number) {
                visit(mover, item);
            }
        });
    }

    /// The nodes of a map, if it is small.
    pub(crate) fn small_map<K: Ord, V>(&mut self, map: &mut BTreeMap<K, V>) {
        if map.len() <= TREE_RUN && self.should_rebuild(map.keys()) {
            *map = std::mem::take(map).into_iter().collect();
        }
    }

    /// The nodes of a run of a set. Gives the start of the next run.
    pub(crate) fn set_from<K: Ord + Copy>(&mut self, set: &mut BTreeSet<K>, from: K) -> Option<K> {
        let next = set.range(from..).nth(TREE_RUN).copied();
        if self.should_rebuild(set.range(from..).take(TREE_RUN)) {
            let earlier = set.range(..from).rev().take(TREE_MARGIN);
            let start = *earlier.last().unwrap_or(&from);
            let run = Vec::from_iter(set.range(start..).take(TREE_RUN + 2 * TREE_MARGIN).copied());
            if run.len() == set.len() {
                *set = BTreeSet::from_iter(run);
            } else {
                run.iter().for_each(|key| _ = set.remove(key));
                set.extend(run);
            }
        }
        next
    }

    /// Only leaves count, since a branch may outlast any rebuilding. No two neighbours lie in a branch.
    fn should_rebuild<'a, K: 'a>(&mut self, keys: impl Iterator<Item = &'a K>) -> bool {
        let (mut len, mut in_a_row, mut most) = (0, 0, 0);
        for key in keys {
            in_a_row = (in_a_row + 1) * usize::from(self.lies_sparsely(key));
            (len, most) = (len + 1, most.max(in_a_row));
        }
        let should = most >= len.clamp(1, 2);
        self.looks += len / 4;
        self.effort += usize::from(should) * len;
        should
    }
}
