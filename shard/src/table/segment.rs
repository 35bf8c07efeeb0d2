//! One segment of an index: a linear-probing table whose buckets are sorted. A bucket has four to
//! seven bytes, as few as its segment's handles allow:
//!
//! ```text
//! | tag: 14 to 24 hash bits after the segment's prefix | handle: the rest |
//! ```
//!
//! The tag alone gives a bucket's home, so a segment is resized without reading any key. That is cheap
//! enough to do in small steps, which keep it 70–87% full. A split uses up the tags' first bit, just
//! as the doubling of the owner needs one more for the handles. So the keys are hashed again only
//! when the tags have become too short, which is once in eight splits.
//!
//! Outside its segment a bucket is a *word*, with a tag of 24 bits above a handle of 40.

use super::cells::page_of;
use super::{CacheLines, Handle};
use crate::memory::allocated_size;

pub(super) const HANDLE_BITS: u32 = 40;
pub(super) const HANDLE_MASK: u64 = (1 << HANDLE_BITS) - 1;
pub(super) const MAX_TAG_BITS: u8 = 24;
/// With tags this short, one lookup in thirty reads a wrong key first.
pub(super) const MIN_TAG_BITS: u8 = 14;
const MIN_WIDTH: u32 = 4;
/// A probe bisects this many buckets. A segment ends with at least as many empty ones.
const WINDOW: usize = 8;
/// The bytes of a segment's cell that precede its buckets, and are the index's own.
pub(super) const LEAD: usize = 8;

/// What is known about a segment without reading its cell, which each method is given.
#[derive(Clone)]
pub(super) struct Segment {
    pub(super) cell: Handle,
    /// How many leading buckets can be an element's home.
    homes: u32,
    pub(super) len: u32,
    pub(super) span: Span,
}

/// The hashes that a segment is for, and how its buckets tell them apart.
#[derive(Clone, Copy)]
pub(super) struct Span {
    /// The top bits that they share, as a number, and how many those are.
    pub(super) prefix: u32,
    pub(super) depth: u8,
    pub(super) tag_bits: u8,
    /// The bytes of a bucket.
    width: u8,
}

impl Span {
    /// The tags of its words have so many bits that count.
    pub(super) fn new(prefix: u32, depth: u8, tag_bits: u8) -> Self {
        Self {
            prefix,
            depth,
            tag_bits,
            width: 8,
        }
    }

    #[inline(always)]
    fn tag_mask(self) -> u64 {
        !(u64::MAX >> self.tag_bits)
    }

    #[inline(always)]
    fn tag(self, hash: u64) -> u64 {
        (hash << self.depth) & self.tag_mask()
    }

    #[inline(always)]
    fn width(self) -> usize {
        self.width.into()
    }

    /// A bucket is read as the top of 64 bits. So many below it belong to its neighbour.
    #[inline(always)]
    fn spare_bits(self) -> u32 {
        u64::BITS - 8 * u32::from(self.width)
    }

    /// An empty bucket is all ones, and so sorts after every other.
    #[inline(always)]
    fn is_empty(self, bucket: u64) -> bool {
        !bucket >> self.spare_bits() == 0
    }

    /// The handle of an empty bucket. Every other is below it.
    #[inline(always)]
    fn no_handle(self) -> Handle {
        !self.tag_mask() >> self.spare_bits()
    }

    #[inline(always)]
    fn handle(self, bucket: u64) -> Handle {
        (bucket & !self.tag_mask()) >> self.spare_bits()
    }

    /// Where a bucket begins in the cell.
    #[inline(always)]
    fn offset(self, at: usize) -> usize {
        LEAD + at * self.width()
    }

    #[inline(always)]
    fn read(self, cell: &[u8], at: usize) -> u64 {
        load(cell, self.offset(at + 1) - 8).expect("a segment ends with empty buckets")
    }

    #[inline(always)]
    fn write(self, cell: &mut [u8], at: usize, tag: u64, handle: Handle) {
        let bucket = tag | handle << self.spare_bits();
        let bytes = &mut cell[self.offset(at)..][..self.width()];
        bytes[..4].copy_from_slice(&((bucket >> self.spare_bits()) as u32).to_le_bytes());
        bytes[self.width() - 4..].copy_from_slice(&((bucket >> 32) as u32).to_le_bytes());
    }
}

#[inline(always)]
fn load(bytes: &[u8], offset: usize) -> Option<u64> {
    let bytes = bytes.get(offset..offset + 8)?;
    Some(u64::from_le_bytes(bytes.try_into().ok()?))
}

/// A search for a tag, in the buckets from its home on. If its segment has been rebuilt since, it finds
/// any handle or none.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    /// The index's page, and the eight bytes in it that end with the home.
    pub(super) page: u32,
    offset: u32,
    span: Span,
}

impl Probe {
    #[inline(always)]
    pub(super) fn lines(self, page: &[u8]) -> CacheLines {
        let ends = [0, (WINDOW - 1) * self.span.width()];
        CacheLines::new(ends.map(|at| page.as_ptr().wrapping_add(self.offset as usize + at)))
    }

    /// The first element with the hash's tag that matches. Whatever follows an empty bucket has a later
    /// home and so a larger tag, so the buckets that sort before the tag are all at the front.
    #[inline(always)]
    pub(super) fn find(
        self,
        page: &[u8],
        hash: u64,
        mut is_match: impl FnMut(Handle) -> bool,
    ) -> Option<Handle> {
        let (span, tag, mut offset) = (self.span, self.span.tag(hash), self.offset as usize);
        for step in [WINDOW / 2, WINDOW / 4, 1] {
            let next = offset + step * span.width();
            let is_before = load(page, next - span.width())? < tag;
            offset = std::hint::select_unpredictable(is_before, next, offset);
        }
        loop {
            let bucket = load(page, offset)?;
            if bucket >= tag {
                let handle = (bucket ^ tag) >> span.spare_bits();
                if handle >= span.no_handle() {
                    return None;
                } else if is_match(handle) {
                    return Some(handle);
                }
            }
            offset += span.width();
        }
    }
}

impl Segment {
    /// A segment with room to spare for the words of `sorted`, and the bytes that its cell needs.
    /// `coming` is a handle that it must have room for as well.
    pub(super) fn plan(mut span: Span, sorted: &[u64], coming: Handle) -> (Self, usize) {
        let largest = (sorted.iter()).fold(coming, |largest, word| largest.max(word & HANDLE_MASK));
        // Segments make room for larger handles as they grow, and so not all at the same moment.
        let handle_bits = ((largest + largest / 2 + 1).ilog2() + 1).min(HANDLE_BITS);
        let width = (handle_bits + u32::from(MIN_TAG_BITS)).div_ceil(8);
        span.width = width.max(MIN_WIDTH) as u8;
        span.tag_bits = span.tag_bits.min(8 * span.width - handle_bits as u8);
        let len = sorted.len();
        // A cluster may run past the last home.
        let tail = WINDOW + 2 + (len / 8).min(16);
        // Four sizes to a doubling keep the index's partly filled pages few.
        let bytes = allocated_size(span.offset(len + len / 4 + 3 + tail));
        let segment = Self {
            cell: 0,
            homes: ((bytes - LEAD) / span.width() - tail) as u32,
            len: len as u32,
            span,
        };
        let end = (sorted.iter()).fold(0, |next, word| segment.home(*word).max(next) + 1);
        match span.offset(end + WINDOW + 1) <= bytes {
            true => (segment, bytes),
            false => (segment, span.offset(end + end / 16 + 1 + WINDOW)),
        }
    }

    pub(super) fn fill(&self, cell: &mut [u8], sorted: &[u64]) {
        cell[LEAD..].fill(u8::MAX);
        let mut next = 0;
        for word in sorted {
            next = next.max(self.home(*word));
            let tag = word & self.span.tag_mask();
            self.span.write(cell, next, tag, word & HANDLE_MASK);
            next += 1;
        }
    }

    /// Its words, in order.
    pub(super) fn contents(&self, cell: &[u8]) -> Vec<u64> {
        let (mut words, span) = (vec![0; self.len as usize], self.span);
        let (mut at, mut next) = (0, 0);
        // Whether a bucket is empty cannot be predicted, so this does not branch on it.
        while let Some(word) = words.get_mut(next) {
            let bucket = span.read(cell, at);
            *word = bucket & span.tag_mask() | span.handle(bucket);
            (at, next) = (at + 1, next + usize::from(!span.is_empty(bucket)));
        }
        words
    }

    pub(super) fn is_sparse(&self) -> bool {
        self.homes > 32 && self.len < self.homes / 3
    }

    /// Whether its buckets are wide enough for a handle.
    #[inline]
    pub(super) fn admits(&self, handle: Handle) -> bool {
        handle < self.span.no_handle()
    }

    /// Of a bucket, a word or a tag.
    #[inline(always)]
    fn home(&self, bucket: u64) -> usize {
        let tag = bucket & self.span.tag_mask();
        (((tag >> 32) * u64::from(self.homes)) >> 32) as usize
    }

    /// Its cell begins at `start` in its page.
    #[inline(always)]
    pub(super) fn probe(&self, start: usize, hash: u64) -> Probe {
        let span = self.span;
        Probe {
            page: page_of(self.cell) as u32,
            offset: (start + span.offset(self.home(span.tag(hash)) + 1) - 8) as u32,
            span,
        }
    }

    /// The first place at or after the tag's home that does not sort before the tag.
    #[inline(always)]
    fn seek(&self, cell: &[u8], tag: u64) -> usize {
        let mut at = self.home(tag);
        while self.span.read(cell, at) < tag {
            at += 1;
        }
        at
    }

    #[inline]
    fn position(&self, cell: &[u8], hash: u64, handle: Handle) -> usize {
        let mut at = self.home(self.span.tag(hash));
        while self.span.handle(self.span.read(cell, at)) != handle {
            at += 1;
        }
        at
    }

    /// Tells whether there is room for another. If not, the segment must be resized before any use.
    #[inline]
    pub(super) fn insert(&mut self, cell: &mut [u8], hash: u64, handle: Handle) -> bool {
        let (span, tag) = (self.span, self.span.tag(hash));
        let at = self.seek(cell, tag);
        let mut vacant = at;
        while !span.is_empty(span.read(cell, vacant)) {
            vacant += 1;
        }
        cell.copy_within(span.offset(at)..span.offset(vacant), span.offset(at + 1));
        span.write(cell, at, tag, handle);
        self.len += 1;
        span.offset(vacant + 1 + WINDOW) <= cell.len() && self.len <= self.homes - self.homes / 8
    }

    pub(super) fn remove(&mut self, cell: &mut [u8], hash: u64, handle: Handle) {
        let (span, at) = (self.span, self.position(cell, hash, handle));
        let mut last = at;
        while let next = span.read(cell, last + 1)
            && !span.is_empty(next)
            && self.home(next) <= last
        {
            last += 1;
        }
        cell.copy_within(span.offset(at + 1)..span.offset(last + 1), span.offset(at));
        span.write(cell, last, span.tag_mask(), span.no_handle());
        self.len -= 1;
    }

    pub(super) fn rename(&self, cell: &mut [u8], hash: u64, old: Handle, new: Handle) {
        let at = self.position(cell, hash, old);
        self.span.write(cell, at, self.span.tag(hash), new);
    }

    /// The elements whose hashes may lie in `from..=to`, and whether that is sure.
    pub(super) fn scan(
        &self,
        cell: &[u8],
        from: u64,
        to: u64,
    ) -> impl Iterator<Item = (Handle, bool)> {
        let span = self.span;
        let (first, last) = (span.tag(from), span.tag(to));
        let last_home = self.home(last);
        (self.seek(cell, first)..)
            .map(move |at| (at, span.read(cell, at)))
            .filter(move |(at, bucket)| !span.is_empty(*bucket) || *at >= last_home)
            .map_while(move |(_, bucket)| {
                let tag = bucket & span.tag_mask();
                (!span.is_empty(bucket) && tag <= last)
                    .then_some((span.handle(bucket), tag != first && tag != last))
            })
    }
}
