//! One segment of an index: a linear-probing table whose buckets are sorted. A bucket is one word:
//!
//! ```text
//! | tag: the 24 hash bits after the segment's prefix | handle: 40 bits |
//! ```
//!
//! The tag alone gives a bucket's home, so a segment is resized without reading any key. That is cheap
//! enough to do in small steps, which keep it 70–87% full. A split uses up the tags' first bit and
//! leaves their last one zero, so only every few splits need the keys to be hashed again.

use super::{CacheLines, Handle};
use crate::memory::allocated_size;

const HANDLE_BITS: u32 = 40;
pub(super) const HANDLE_MASK: u64 = (1 << HANDLE_BITS) - 1;
/// Sorts after every real bucket, so a probe needs no separate test for it.
const EMPTY: u64 = u64::MAX;
/// A probe bisects this many buckets. A segment ends with at least as many empty ones.
const WINDOW: usize = 8;
/// With this many bits of each tag unknown, under one lookup in 250 reads a wrong key.
pub(super) const MAX_BLUR: u8 = 6;

/// A word in a cell.
pub(super) type Bucket = [u8; 8];

#[inline(always)]
fn word(bucket: Bucket) -> u64 {
    u64::from_ne_bytes(bucket)
}

/// What is known about a segment without reading its buckets, which each method is given.
#[derive(Clone)]
pub(super) struct Segment {
    pub(super) cell: Handle,
    /// How many leading buckets can be an element's home.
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

/// A search for a tag, in the buckets from its home on.
#[derive(Clone, Copy)]
pub(super) struct Probe<'a> {
    buckets: &'a [Bucket],
    tag: u64,
}

impl Probe<'_> {
    #[inline(always)]
    pub(super) fn lines(self) -> CacheLines {
        CacheLines::new([0, WINDOW - 1].map(|at| self.buckets.as_ptr().wrapping_add(at)))
    }

    /// How many buckets sort before the tag. Whatever follows an empty bucket has a later home and
    /// so a larger tag, so those buckets are all at the front.
    #[inline(always)]
    fn seek(self) -> usize {
        let (window, mut at) = (&self.buckets[..WINDOW], 0);
        for step in [WINDOW / 2, WINDOW / 4, 1] {
            at += step * usize::from(word(window[at + step - 1]) < self.tag);
        }
        while word(self.buckets[at]) < self.tag {
            at += 1;
        }
        at
    }

    /// The first element with the tag that matches, and its distance from home.
    #[inline(always)]
    pub(super) fn find(self, mut is_match: impl FnMut(Handle) -> bool) -> Option<(usize, Handle)> {
        let mut at = self.seek();
        loop {
            let handle = word(self.buckets[at]) ^ self.tag;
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
    /// A segment with room to spare for the words of `sorted`, and the number of buckets that it
    /// needs.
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

    pub(super) fn fill(&self, buckets: &mut [Bucket], sorted: &[u64]) {
        buckets.fill(EMPTY.to_ne_bytes());
        let mut next = 0;
        for word in sorted {
            next = next.max(self.home(*word));
            buckets[next] = word.to_ne_bytes();
            next += 1;
        }
    }

    pub(super) fn contents(&self, buckets: &[Bucket]) -> Vec<u64> {
        let (mut words, mut next) = (vec![0; self.len as usize + 1], 0);
        // Whether a bucket is empty cannot be predicted, so this does not branch on it.
        for bucket in buckets {
            words[next] = word(*bucket);
            next += usize::from(word(*bucket) != EMPTY);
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
    pub(super) fn probe<'a>(&self, buckets: &'a [Bucket], hash: u64) -> Probe<'a> {
        let tag = self.tag(hash);
        let buckets = &buckets[self.home(tag)..];
        Probe { buckets, tag }
    }

    /// The first place at or after the tag's home that does not sort before the tag.
    #[inline(always)]
    fn seek(&self, buckets: &[Bucket], tag: u64) -> usize {
        let home = self.home(tag);
        let buckets = &buckets[home..];
        home + Probe { buckets, tag }.seek()
    }

    fn position(&self, buckets: &[Bucket], hash: u64, handle: Handle) -> usize {
        let found = self.probe(buckets, hash).find(|found| found == handle);
        self.home(self.tag(hash)) + found.expect("the handle is indexed under its hash").0
    }

    /// Tells whether there is room for another. If not, the segment must be resized before any use.
    #[inline]
    pub(super) fn insert(&mut self, buckets: &mut [Bucket], hash: u64, handle: Handle) -> bool {
        let tag = self.tag(hash);
        let (mut at, mut carried) = (self.seek(buckets, tag), (tag | handle).to_ne_bytes());
        while word(carried) != EMPTY {
            std::mem::swap(&mut buckets[at], &mut carried);
            at += 1;
        }
        self.len += 1;
        at + WINDOW <= buckets.len() && self.len <= self.homes - self.homes / 8
    }

    pub(super) fn remove(&mut self, buckets: &mut [Bucket], hash: u64, handle: Handle) {
        let mut at = self.position(buckets, hash, handle);
        while word(buckets[at + 1]) != EMPTY && self.home(word(buckets[at + 1])) <= at {
            buckets[at] = buckets[at + 1];
            at += 1;
        }
        buckets[at] = EMPTY.to_ne_bytes();
        self.len -= 1;
    }

    pub(super) fn rename(&self, buckets: &mut [Bucket], hash: u64, old: Handle, new: Handle) {
        buckets[self.position(buckets, hash, old)] = (self.tag(hash) | new).to_ne_bytes();
    }

    /// The elements whose hashes may lie in `from..=to`, and whether that is sure.
    pub(super) fn scan(
        &self,
        buckets: &[Bucket],
        from: u64,
        to: u64,
    ) -> impl Iterator<Item = (Handle, bool)> {
        let (first, last) = (self.tag(from), self.tag(to));
        let (start, last_home) = (self.seek(buckets, first), self.home(last));
        (start..)
            .zip(buckets[start..].iter().map(|bucket| word(*bucket)))
            .filter(move |(at, word)| *word != EMPTY || *at >= last_home)
            .map_while(move |(_, word)| {
                let tag = word & !HANDLE_MASK;
                (word != EMPTY && tag <= last)
                    .then_some((word & HANDLE_MASK, tag != first && tag != last))
            })
    }
}
