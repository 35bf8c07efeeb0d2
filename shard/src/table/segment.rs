//! One segment of an index: a linear-probing table whose slots are sorted. A slot is one word:
//!
//! ```text
//! | tag: the 24 hash bits after the segment's prefix | handle: 40 bits |
//! ```
//!
//! The tag alone gives a slot's home, so a segment is resized without reading any key. That is cheap
//! enough to do in small steps, which keep it 70–87% full. A split uses up the tags' first bit and
//! leaves their last one zero, so only every few splits need the keys to be hashed again.

use super::{Handle, Lines};
use crate::memory::allocated_size;

const HANDLE_BITS: u32 = 40;
pub(super) const HANDLE_MASK: u64 = (1 << HANDLE_BITS) - 1;
/// Sorts after every real slot, so a probe needs no separate test for it.
const EMPTY: u64 = u64::MAX;
/// A probe bisects this many slots. A segment ends with at least as many empty ones.
const WINDOW: usize = 8;
/// With this many bits of each tag unknown, under one lookup in 250 reads a wrong key.
pub(super) const MAX_BLUR: u8 = 6;

/// A word in a cell.
pub(super) type Slot = [u8; 8];

#[inline(always)]
fn word(slot: Slot) -> u64 {
    u64::from_ne_bytes(slot)
}

/// What is known about a segment without reading its slots, which each method is given.
#[derive(Clone)]
pub(super) struct Segment {
    pub(super) cell: Handle,
    /// How many leading slots can be an element's home.
    homes: u32,
    pub(super) len: u32,
    pub(super) span: Span,
}

/// The hashes that a segment is for, and how well its tags tell them apart.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    /// The top bits that they share, as a number, and how many those are.
    pub(super) prefix: u32,
    pub(super) depth: u8,
    /// How many of a tag's last bits are zero, whatever the hash.
    pub(super) blur: u8,
}

impl Span {
    /// Of a word, the bits of the tag that count.
    #[inline(always)]
    pub(super) fn tag_mask(self) -> u64 {
        !HANDLE_MASK << self.blur
    }
}

/// A search for a tag, in the slots from its home on.
#[derive(Clone, Copy)]
pub(super) struct Probe<'a> {
    slots: &'a [Slot],
    tag: u64,
}

impl Probe<'_> {
    #[inline(always)]
    pub(super) fn lines(self) -> Lines {
        Lines::new([0, WINDOW - 1].map(|at| self.slots.as_ptr().wrapping_add(at)))
    }

    /// How many slots sort before the tag. Whatever follows an empty slot has a later home and so a
    /// larger tag, so those slots are all at the front.
    #[inline(always)]
    fn seek(self) -> usize {
        let (window, mut at) = (&self.slots[..WINDOW], 0);
        for step in [WINDOW / 2, WINDOW / 4, 1] {
            at += step * usize::from(word(window[at + step - 1]) < self.tag);
        }
        while word(self.slots[at]) < self.tag {
            at += 1;
        }
        at
    }

    /// The first element with the tag that matches, and its distance from home.
    #[inline(always)]
    pub(super) fn find(self, mut is_match: impl FnMut(Handle) -> bool) -> Option<(usize, Handle)> {
        let mut at = self.seek();
        loop {
            let handle = word(self.slots[at]) ^ self.tag;
            if handle >= HANDLE_MASK {
                return None;
            }
            if is_match(handle) {
                return Some((at, handle));
            }
            at += 1;
        }
    }
}

impl Segment {
    /// A segment with room to spare for the words of `sorted`, and the number of slots that it needs.
    pub(super) fn plan(span: Span, sorted: &[u64]) -> (Self, usize) {
        let len = sorted.len();
        // A cluster may run past the last home.
        let tail = WINDOW + 2 + (len / 8).min(16);
        // Four sizes to a doubling keep the index's partly filled pages few.
        let size = allocated_size((len + len / 4 + 4 + tail) * 8) / 8 - 1;
        let segment = Self {
            cell: 0,
            homes: (size - tail) as u32,
            len: len as u32,
            span,
        };
        let end = sorted
            .iter()
            .fold(0, |next, word| segment.home(*word).max(next) + 1);
        (
            segment,
            if end + WINDOW < size {
                size
            } else {
                end + end / 16 + 1 + WINDOW
            },
        )
    }

    pub(super) fn fill(&self, slots: &mut [Slot], sorted: &[u64]) {
        slots.fill(EMPTY.to_ne_bytes());
        let mut next = 0;
        for word in sorted {
            next = next.max(self.home(*word));
            slots[next] = word.to_ne_bytes();
            next += 1;
        }
    }

    pub(super) fn contents(&self, slots: &[Slot]) -> Vec<u64> {
        let (mut words, mut next) = (vec![0; self.len as usize + 1], 0);
        // Whether a slot is empty cannot be predicted, so this does not branch on it.
        for slot in slots {
            words[next] = word(*slot);
            next += usize::from(word(*slot) != EMPTY);
        }
        words.truncate(next);
        words
    }

    pub(super) fn is_sparse(&self) -> bool {
        self.homes > 32 && self.len < self.homes / 3
    }

    #[inline]
    fn tag(&self, hash: u64) -> u64 {
        (hash << self.span.depth) & self.span.tag_mask()
    }

    #[inline]
    fn home(&self, word: u64) -> usize {
        (((word >> HANDLE_BITS) * u64::from(self.homes)) >> (64 - HANDLE_BITS)) as usize
    }

    #[inline(always)]
    pub(super) fn probe<'a>(&self, slots: &'a [Slot], hash: u64) -> Probe<'a> {
        let tag = self.tag(hash);
        let slots = &slots[self.home(tag)..];
        Probe { slots, tag }
    }

    /// The first place at or after the tag's home that does not sort before the tag.
    #[inline(always)]
    fn seek(&self, slots: &[Slot], tag: u64) -> usize {
        let home = self.home(tag);
        let slots = &slots[home..];
        home + Probe { slots, tag }.seek()
    }

    fn position(&self, slots: &[Slot], hash: u64, handle: Handle) -> usize {
        let found = self.probe(slots, hash).find(|found| found == handle);
        self.home(self.tag(hash)) + found.expect("the handle is indexed under its hash").0
    }

    /// Tells whether there is room for another. If not, the segment must be resized before any use.
    #[inline]
    pub(super) fn insert(&mut self, slots: &mut [Slot], hash: u64, handle: Handle) -> bool {
        let tag = self.tag(hash);
        let (mut at, mut carried) = (self.seek(slots, tag), (tag | handle).to_ne_bytes());
        while word(carried) != EMPTY {
            std::mem::swap(&mut slots[at], &mut carried);
            at += 1;
        }
        self.len += 1;
        at + WINDOW <= slots.len() && self.len <= self.homes - self.homes / 8
    }

    pub(super) fn remove(&mut self, slots: &mut [Slot], hash: u64, handle: Handle) {
        let mut at = self.position(slots, hash, handle);
        while word(slots[at + 1]) != EMPTY && self.home(word(slots[at + 1])) <= at {
            slots[at] = slots[at + 1];
            at += 1;
        }
        slots[at] = EMPTY.to_ne_bytes();
        self.len -= 1;
    }

    pub(super) fn rename(&self, slots: &mut [Slot], hash: u64, old: Handle, new: Handle) {
        slots[self.position(slots, hash, old)] = (self.tag(hash) | new).to_ne_bytes();
    }

    /// Visits the elements whose hashes may lie in `from..=to`, and says if that is sure.
    pub(super) fn scan(
        &self,
        slots: &[Slot],
        from: u64,
        to: u64,
        mut visit: impl FnMut(Handle, bool),
    ) {
        let (first, last) = (self.tag(from), self.tag(to));
        for (at, slot) in slots.iter().enumerate().skip(self.seek(slots, first)) {
            let (word, tag) = (word(*slot), word(*slot) & !HANDLE_MASK);
            if word == EMPTY && at < self.home(last) {
                continue;
            }
            if word == EMPTY || tag > last {
                return;
            }
            visit(word & HANDLE_MASK, tag != first && tag != last);
        }
    }
}
