//! A hash index from 64-bit hashes to 40-bit handles. It stores no keys.
//!
//! A directory maps a hash's top bits to a segment (extendible hashing), so growth only ever touches
//! one segment of a few thousand slots. A slot is one word:
//!
//! ```text
//! | tag: the 24 hash bits after the segment's prefix | handle: 40 bits |
//! ```
//!
//! A segment is a linear-probing table whose slots are sorted by tag. The tag alone gives a slot's
//! home, so a segment resizes in 12–25% steps without reading any key, which keeps it 70–85% full.
//! The whole index is in hash order, so a SCAN cursor is a position in that order, and no resize can
//! make a scan miss or repeat an element.

use std::ops::RangeInclusive;

use super::prefetch;
use crate::memory::allocated_size;

/// Names an element to the index's owner. It is below `2^40 - 1`.
pub(crate) type Handle = u64;

const HANDLE_BITS: u32 = 40;
const HANDLE_MASK: u64 = (1 << HANDLE_BITS) - 1;
/// Sorts after every real slot, so a probe needs no separate test for it.
const EMPTY: u64 = u64::MAX;
/// A probe compares this many slots at once. A segment ends with at least as many empty ones.
const WINDOW: usize = 8;
/// A segment splits at between one and two times this many elements, depending on its place in the
/// hash order, so that evenly filled segments do not all split at the same moment.
const SPLIT_LEN: usize = 2048;
/// Colliding hashes make one segment grow rather than the directory.
const MAX_DIRECTORY_PER_SEGMENT: usize = 1024;

#[derive(Clone)]
struct Segment {
    slots: Box<[u64]>,
    /// How many leading slots can be an element's home.
    homes: u32,
    len: u32,
    /// How many top hash bits all its elements share.
    depth: u32,
}

impl Segment {
    /// A segment with room to spare for the `len` slots of `sorted`.
    fn build(depth: u32, len: usize, sorted: impl Iterator<Item = u64>) -> Self {
        let tail = WINDOW + (len / 16).min(16);
        let size = allocated_size((len + len / 4 + 2 + tail) * 8) / 8;
        let mut segment = Self {
            slots: vec![EMPTY; size].into(),
            homes: (size - tail) as u32,
            len: len as u32,
            depth,
        };
        let mut next = 0;
        for slot in sorted {
            next = next.max(segment.home(slot));
            segment.make_usable(next);
            segment.slots[next] = slot;
            next += 1;
        }
        segment
    }

    fn occupied(&self) -> impl Iterator<Item = u64> {
        self.slots.iter().copied().filter(|slot| *slot != EMPTY)
    }

    fn resized(&self) -> Self {
        Self::build(self.depth, self.len as usize, self.occupied())
    }

    /// Lengthens the tail if a cluster has run into it.
    #[inline]
    fn make_usable(&mut self, at: usize) {
        if at + WINDOW >= self.slots.len() {
            let mut slots = std::mem::take(&mut self.slots).into_vec();
            slots.resize(allocated_size((at + 1 + WINDOW) * 8) / 8, EMPTY);
            self.slots = slots.into();
        }
    }

    #[inline]
    fn tag(&self, hash: u64) -> u64 {
        (hash << self.depth) & !HANDLE_MASK
    }

    #[inline]
    fn home(&self, slot: u64) -> usize {
        (((slot >> HANDLE_BITS) * u64::from(self.homes)) >> (64 - HANDLE_BITS)) as usize
    }

    /// The first place at or after the tag's home that does not sort before the tag.
    #[inline]
    fn seek(&self, tag: u64) -> usize {
        let mut at = self.home(tag);
        loop {
            // Whatever follows an empty slot has a later home and so a larger tag: counting is exact.
            let window = &self.slots[at..at + WINDOW];
            let before: usize = window.iter().map(|slot| usize::from(*slot < tag)).sum();
            at += before;
            if before < WINDOW {
                return at;
            }
        }
    }

    #[inline]
    fn position(&self, hash: u64, mut is_match: impl FnMut(Handle) -> bool) -> Option<usize> {
        let tag = self.tag(hash);
        let mut at = self.seek(tag);
        loop {
            let slot = self.slots[at];
            if slot ^ tag >= HANDLE_MASK {
                return None;
            }
            if is_match(slot & HANDLE_MASK) {
                return Some(at);
            }
            at += 1;
        }
    }

    fn position_of(&self, hash: u64, handle: Handle) -> usize {
        (self.position(hash, |found| found == handle))
            .expect("the handle is indexed under its hash")
    }

    fn insert(&mut self, hash: u64, handle: Handle) {
        let tag = self.tag(hash);
        let at = self.seek(tag);
        let run = self.slots[at..].iter().take_while(|slot| **slot != EMPTY);
        let gap = at + run.count();
        self.make_usable(gap);
        self.slots.copy_within(at..gap, at + 1);
        self.slots[at] = tag | handle;
        self.len += 1;
    }

    fn remove(&mut self, mut at: usize) {
        while self.slots[at + 1] != EMPTY && self.home(self.slots[at + 1]) <= at {
            self.slots[at] = self.slots[at + 1];
            at += 1;
        }
        self.slots[at] = EMPTY;
        self.len -= 1;
    }
}

/// See the module's description. An empty index owns no memory.
#[derive(Clone, Default)]
pub(crate) struct Index {
    directory: Vec<u32>,
    segments: Vec<Segment>,
    /// The directory has `2^depth` entries.
    depth: u32,
    len: usize,
    slots: usize,
}

impl Index {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Heap bytes, in constant time.
    pub(crate) fn memory(&self) -> usize {
        self.slots * 8 + self.directory.len() * 4 + self.segments.len() * size_of::<Segment>()
    }

    #[inline]
    fn segment_number(&self, hash: u64) -> Option<usize> {
        let entry = (hash >> 1) >> (63 - self.depth);
        (self.directory.get(entry as usize)).map(|number| *number as usize)
    }

    #[inline]
    fn segment(&self, hash: u64) -> Option<&Segment> {
        Some(&self.segments[self.segment_number(hash)?])
    }

    /// Starts to load the slots that `find` will read.
    #[inline]
    pub(crate) fn prefetch(&self, hash: u64) {
        if let Some(segment) = self.segment(hash) {
            let home = segment
                .slots
                .as_ptr()
                .wrapping_add(segment.home(segment.tag(hash)));
            prefetch(home);
            prefetch(home.wrapping_add(WINDOW - 1));
        }
    }

    /// The element with this hash for which `is_match` holds. It is rarely asked about another.
    #[inline]
    pub(crate) fn find(&self, hash: u64, is_match: impl FnMut(Handle) -> bool) -> Option<Handle> {
        let segment = self.segment(hash)?;
        Some(segment.slots[segment.position(hash, is_match)?] & HANDLE_MASK)
    }

    /// Adds an element that is not there yet. `hash_of` gives the hash of any indexed element.
    pub(crate) fn insert(&mut self, hash: u64, handle: Handle, hash_of: impl Fn(Handle) -> u64) {
        debug_assert!(handle < HANDLE_MASK);
        let number = self.segment_number(hash).unwrap_or_else(|| {
            self.directory = vec![0];
            self.segments = vec![Segment::build(0, 0, std::iter::empty())];
            self.slots = self.segments[0].slots.len();
            0
        });
        let may_deepen = self.directory.len() < self.segments.len() * MAX_DIRECTORY_PER_SEGMENT;
        let segment = &mut self.segments[number];
        self.slots -= segment.slots.len();
        segment.insert(hash, handle);
        self.len += 1;
        let split_len = SPLIT_LEN + (hash >> 53) as usize;
        let splits = segment.len as usize > split_len && (segment.depth < self.depth || may_deepen);
        if !splits && segment.len > segment.homes - segment.homes / 7 {
            *segment = segment.resized();
        }
        self.slots += segment.slots.len();
        if splits {
            self.split(number, hash, hash_of);
        }
    }

    #[cold]
    fn split(&mut self, number: usize, hash: u64, hash_of: impl Fn(Handle) -> u64) {
        let old = &self.segments[number];
        let depth = old.depth + 1;
        let mut halves = [Vec::new(), Vec::new()];
        for slot in old.occupied() {
            let handle = slot & HANDLE_MASK;
            halves[(slot >> 63) as usize].push((hash_of(handle) << depth) & !HANDLE_MASK | handle);
        }
        let [low, high] = halves.map(|mut slots| {
            slots.sort();
            Segment::build(depth, slots.len(), slots.into_iter())
        });
        self.slots = self.slots - old.slots.len() + low.slots.len() + high.slots.len();
        if depth > self.depth {
            self.directory = self.directory.iter().flat_map(|n| [*n, *n]).collect();
            self.depth = depth;
        }
        let width = 1 << (self.depth - depth);
        let high_prefix = (hash >> (64 - depth)) as usize | 1;
        self.directory[high_prefix * width..][..width].fill(self.segments.len() as u32);
        self.segments[number] = low;
        self.segments.push(high);
    }

    /// Removes an indexed element.
    pub(crate) fn remove(&mut self, hash: u64, handle: Handle) {
        let number = self.segment_number(hash).expect("the index is not empty");
        let segment = &mut self.segments[number];
        segment.remove(segment.position_of(hash, handle));
        self.len -= 1;
        if self.len == 0 {
            *self = Self::default();
        } else if segment.homes > 16 && segment.len < segment.homes / 3 {
            self.slots -= segment.slots.len();
            *segment = segment.resized();
            self.slots += segment.slots.len();
        }
    }

    /// Gives an indexed element another handle.
    pub(crate) fn rename(&mut self, hash: u64, old: Handle, new: Handle) {
        let number = self.segment_number(hash).expect("the index is not empty");
        let segment = &mut self.segments[number];
        segment.slots[segment.position_of(hash, old)] = segment.tag(hash) | new;
    }

    /// Visits the elements whose hashes lie in `hashes`.
    pub(crate) fn scan(
        &self,
        hashes: RangeInclusive<u64>,
        hash_of: impl Fn(Handle) -> u64,
        mut visit: impl FnMut(Handle),
    ) {
        let mut from = *hashes.start();
        while let Some(segment) = self.segment(from) {
            let to = (from | (u64::MAX >> segment.depth)).min(*hashes.end());
            let (first, last) = (segment.tag(from), segment.tag(to));
            for (at, slot) in segment.slots.iter().enumerate().skip(segment.seek(first)) {
                let (tag, handle) = (slot & !HANDLE_MASK, slot & HANDLE_MASK);
                if *slot == EMPTY && at < segment.home(last) {
                    continue;
                }
                if *slot == EMPTY || tag > last {
                    break;
                }
                if (tag != first && tag != last) || hashes.contains(&hash_of(handle)) {
                    visit(handle);
                }
            }
            if to == *hashes.end() {
                return;
            }
            from = to + 1;
        }
    }
}

/// The hashes that one call of a SCAN command covers, and the next cursor, which is 0 at the end.
///
/// The range is as wide as holds about `count` of `len` elements. Cursors stay below 2^48, because
/// some clients keep them in doubles.
pub(crate) fn scan_step(cursor: u64, count: usize, len: usize) -> (RangeInclusive<u64>, u64) {
    const BITS: u32 = 48;
    let start = cursor % (1 << BITS);
    let width = ((count.max(1) as u128) << BITS).div_ceil(len.max(1) as u128);
    let end = (u128::from(start) + width).min(1 << BITS) as u64;
    let hashes = start << (64 - BITS)..=(end << (64 - BITS)).wrapping_sub(1);
    (hashes, end % (1 << BITS))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Element `n` has handle `n` and hash `hashes[n]`.
    fn check_against_a_set(hashes: &[u64], rng: &mut fastrand::Rng) {
        let hash_of = |handle: Handle| hashes[handle as usize];
        let (mut index, mut model) = (Index::default(), BTreeSet::new());
        for (round, keep) in [100, 60, 5, 90, 0].into_iter().enumerate() {
            for (handle, &hash) in (0..).zip(hashes) {
                let found = index.find(hash, |found| found == handle).is_some();
                assert_eq!(found, model.contains(&handle), "round {round}");
                match (found, rng.u8(..100) < keep) {
                    (false, true) => index.insert(hash, handle, hash_of),
                    (true, false) => index.remove(hash, handle),
                    _ => continue,
                }
                if !model.remove(&handle) {
                    model.insert(handle);
                }
            }
            let (mut seen, mut cursor) = (Vec::new(), 0);
            loop {
                let (range, next) = scan_step(cursor, rng.usize(1..300), index.len());
                index.scan(range, hash_of, |handle| seen.push(handle));
                cursor = next;
                if cursor == 0 {
                    break;
                }
            }
            seen.sort();
            assert!(seen.iter().eq(&model), "round {round}");
            assert_eq!(
                index.slots,
                index.segments.iter().map(|s| s.slots.len()).sum()
            );
        }
        assert_eq!(index.memory(), 0);
    }

    #[test]
    fn agrees_with_a_set() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut hashes: Vec<u64> = (0..20_000).map(|_| rng.u64(..)).collect();
        hashes.extend([0, 0, u64::MAX, u64::MAX]);
        check_against_a_set(&hashes, &mut rng);
    }

    #[test]
    fn survives_ordered_and_clustered_hashes() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut hashes: Vec<u64> = (0..5000).map(|_| rng.u64(..)).collect();
        hashes.sort();
        check_against_a_set(&hashes, &mut rng);
        hashes.iter_mut().for_each(|hash| *hash = !(*hash >> 20));
        check_against_a_set(&hashes, &mut rng);
    }
}
