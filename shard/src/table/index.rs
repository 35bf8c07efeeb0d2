//! A hash index from 64-bit hashes to handles of up to 40 bits. It stores no keys.
//!
//! A directory maps a hash's top bits to a [`Segment`] (extendible hashing), so growth only ever
//! touches one segment of at most about a thousand buckets. The whole index is in hash order, so a
//! SCAN cursor is a position in that order, and no resize can make a scan miss or repeat an
//! element.

use std::ops::RangeInclusive;

use super::Cells;
use super::segment::{HANDLE_MASK, LEAD, MAX_TAG_BITS, MIN_TAG_BITS, Probe, Segment, Span};

/// Names an element to the index's owner. It is below `2^40 - 1`, and small ones take less room.
pub(crate) type Handle = u64;

/// A segment splits at between one and two times this many elements, depending on its place in the
/// hash order, so that evenly filled segments do not all split at the same moment.
const SPLIT_LEN: u64 = 448;
/// Two halves merge again when neither has more elements than this.
const MERGE_LEN: u32 = 64;
/// Colliding hashes make one segment grow rather than the directory.
const MAX_DIRECTORY_PER_SEGMENT: usize = 1024;

/// See the module's description. An empty index owns no memory.
#[derive(Clone, Default)]
pub(crate) struct Index {
    pub(super) directory: Vec<u32>,
    pub(super) segments: Vec<Segment>,
    /// A cell for each segment: its number, then its buckets. Segments grow in step, so with an
    /// allocation each they would leave the allocator's pages of one size after another half empty.
    pub(super) cells: Cells,
    /// The directory has `2^depth` entries.
    depth: u8,
    /// How many pairs of segments are that deep. With none, the directory is halved.
    deepest_pairs: u32,
    len: usize,
}

impl Index {
    /// A collection's index: see [`Cells`].
    pub(crate) fn snug() -> Self {
        Self {
            cells: Cells::snug(),
            ..Self::default()
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Heap bytes, in constant time.
    pub(crate) fn memory(&self) -> usize {
        self.cells.memory()
            + self.directory.len() * 4
            + self.segments.capacity() * size_of::<Segment>()
    }

    /// Of those, the bytes that are allocated for segments to come.
    pub(crate) fn slack(&self) -> usize {
        self.cells.memory() - self.cells.used()
    }

    #[inline]
    fn segment_number(&self, hash: u64) -> Option<usize> {
        let entry = (hash >> 1) >> (63 - self.depth);
        (self.directory.get(entry as usize)).map(|number| *number as usize)
    }

    #[inline(always)]
    fn segment(&self, number: usize) -> (&Segment, &[u8]) {
        let segment = &self.segments[number];
        (segment, self.cells.get(segment.cell))
    }

    #[inline]
    fn segment_mut(&mut self, number: usize) -> (&mut Segment, &mut [u8]) {
        let segment = &mut self.segments[number];
        let cell = self.cells.get_mut(segment.cell);
        (segment, cell)
    }

    /// Where a search for the hash begins, and the page that it reads. This reads no bucket.
    #[inline(always)]
    pub(super) fn probe(&self, hash: u64) -> Option<(Probe, &[u8])> {
        let segment = &self.segments[self.segment_number(hash)?];
        let (page, start) = self.cells.in_page(segment.cell);
        Some((segment.probe(start, hash), page))
    }

    /// Most likely the element with this hash, if there is one. It may be any number.
    #[inline(always)]
    pub(super) fn guess(&self, probe: Probe, hash: u64) -> Option<Handle> {
        let page = self.cells.pages.get(probe.page as usize)?;
        probe.find(&page.bytes, hash, |_| true)
    }

    /// Starts to load the buckets that `find` will read.
    #[inline]
    pub(crate) fn prefetch(&self, hash: u64) {
        if let Some((probe, page)) = self.probe(hash) {
            probe.lines(page).prefetch();
        }
    }

    /// The element with this hash for which `is_match` holds. It is rarely asked about another.
    #[inline(always)]
    pub(crate) fn find(&self, hash: u64, is_match: impl FnMut(Handle) -> bool) -> Option<Handle> {
        let (probe, page) = self.probe(hash)?;
        probe.find(page, hash, is_match)
    }

    /// Adds an element that is not there yet. `hash_of` gives the hash of any indexed element.
    pub(crate) fn insert(&mut self, hash: u64, handle: Handle, hash_of: impl Fn(Handle) -> u64) {
        debug_assert!(handle < HANDLE_MASK);
        let number = self.segment_number(hash).unwrap_or_else(|| {
            self.directory = vec![0];
            self.build(0, Span::new(0, 0, MAX_TAG_BITS), &[], handle);
            0
        });
        self.make_room(number, handle);
        self.len += 1;
        let may_deepen = self.directory.len() < self.segments.len() * MAX_DIRECTORY_PER_SEGMENT;
        let may_split = self.segments[number].span.depth < self.depth || may_deepen;
        let (segment, cell) = self.segment_mut(number);
        let has_room = segment.insert(cell, hash, handle);
        if may_split && u64::from(segment.len) > SPLIT_LEN + (((hash >> 32) * SPLIT_LEN) >> 32) {
            self.split(number, hash_of);
        } else if !has_room {
            self.resize(number, 0);
        }
    }

    #[inline]
    fn make_room(&mut self, number: usize, handle: Handle) {
        if !self.segments[number].admits(handle) {
            self.resize(number, handle);
        }
    }

    fn free_cell(&mut self, number: usize) {
        let cell = self.segments[number].cell;
        if self.cells.free(cell).is_some() {
            let moved = u64::from_ne_bytes(self.cells.get(cell).as_chunks::<LEAD>().0[0]);
            self.segments[moved as usize].cell = cell;
        }
    }

    /// Makes `sorted` the contents of a segment, which may be a new one after the last.
    fn build(&mut self, number: usize, span: Span, sorted: &[u64], coming: Handle) {
        let (mut segment, size) = Segment::plan(span, sorted, coming);
        if number < self.segments.len() {
            self.free_cell(number);
        }
        segment.cell = self.cells.allocate(size);
        match self.segments.get_mut(number) {
            Some(old) => *old = segment,
            None => self.segments.push(segment),
        }
        let (segment, cell) = self.segment_mut(number);
        segment.fill(cell, sorted);
        self.enlist(number);
    }

    /// Writes a segment's number into its cell and its stretch of the directory.
    fn enlist(&mut self, number: usize) {
        let Segment {
            cell,
            span: Span { depth, prefix, .. },
            ..
        } = self.segments[number];
        self.cells.get_mut(cell).as_chunks_mut().0[0] = (number as u64).to_ne_bytes();
        let width = 1 << (self.depth - depth);
        self.directory[prefix as usize * width..][..width].fill(number as u32);
    }

    fn contents(&self, number: usize) -> Vec<u64> {
        let (segment, cell) = self.segment(number);
        segment.contents(cell)
    }

    #[cold]
    fn resize(&mut self, number: usize, coming: Handle) {
        let span = self.segments[number].span;
        self.build(number, span, &self.contents(number), coming);
    }

    #[cold]
    fn split(&mut self, number: usize, hash_of: impl Fn(Handle) -> u64) {
        let old = self.segments[number].span;
        let (depth, prefix) = (old.depth + 1, old.prefix * 2);
        let tag_bits = match old.tag_bits {
            MIN_TAG_BITS => MAX_TAG_BITS,
            more => more - 1,
        };
        if depth > self.depth {
            self.directory = self.directory.iter().flat_map(|n| [*n, *n]).collect();
            (self.depth, self.deepest_pairs) = (depth, 0);
        }
        self.deepest_pairs += u32::from(depth == self.depth);
        let mut words = self.contents(number);
        let middle = words.partition_point(|word| word >> 63 == 0);
        for word in &mut words {
            let handle = *word & HANDLE_MASK;
            let tag = match tag_bits {
                MAX_TAG_BITS => hash_of(handle) << depth,
                _ => (*word ^ handle) << 1,
            };
            *word = tag & !HANDLE_MASK | handle;
        }
        let (low, high) = words.split_at_mut(middle);
        for (number, prefix, half) in [
            (number, prefix, low),
            (self.segments.len(), prefix + 1, high),
        ] {
            half.sort();
            self.build(number, Span::new(prefix, depth, tag_bits), half, 0);
        }
    }

    /// The other half of the segment that this one was split from, if the two are nearly empty.
    fn sparse_sibling(&self, number: usize) -> Option<usize> {
        let Segment {
            span: Span { depth, prefix, .. },
            len,
            ..
        } = self.segments[number];
        if depth == 0 || len > MERGE_LEN {
            return None;
        }
        let sibling = self.directory[((prefix ^ 1) as usize) << (self.depth - depth)] as usize;
        (self.segments[sibling].span.depth == depth && self.segments[sibling].len <= MERGE_LEN)
            .then_some(sibling)
    }

    /// Undoes a split, and returns the merged segment's number.
    #[cold]
    fn merge(&mut self, mut pair: [usize; 2]) -> usize {
        let [one, other] = pair.map(|number| self.segments[number].span);
        let depth = one.depth;
        let tag_bits = (one.tag_bits.min(other.tag_bits) + 1).min(MAX_TAG_BITS);
        let span = Span::new(one.prefix / 2, depth - 1, tag_bits);
        pair.sort_by_key(|number| self.segments[*number].span.prefix);
        let words: Vec<u64> = (0..2u64)
            .zip(pair.map(|number| self.contents(number)))
            .flat_map(|(bit, words)| {
                words
                    .into_iter()
                    .map(move |word| (bit << 63 | word >> 1) & !HANDLE_MASK | word & HANDLE_MASK)
            })
            .collect();
        pair.sort();
        let [kept, dropped] = pair;
        self.build(kept, span, &words, 0);
        self.free_cell(dropped);
        self.segments.swap_remove(dropped);
        if dropped < self.segments.len() {
            self.enlist(dropped);
        }
        self.deepest_pairs -= u32::from(depth == self.depth);
        if self.deepest_pairs == 0 {
            self.directory = self.directory.iter().step_by(2).copied().collect();
            self.depth -= 1;
            let deepest = self
                .segments
                .iter()
                .filter(|segment| segment.span.depth == self.depth);
            self.deepest_pairs = deepest.count() as u32 / 2;
            self.segments.shrink_to_fit();
        }
        kept
    }

    /// Removes an indexed element.
    pub(crate) fn remove(&mut self, hash: u64, handle: Handle) {
        let mut number = self.segment_number(hash).expect("the index is not empty");
        let (segment, cell) = self.segment_mut(number);
        segment.remove(cell, hash, handle);
        self.len -= 1;
        if self.len == 0 {
            *self = Self {
                cells: self.cells.emptied(),
                ..Self::default()
            };
            return;
        }
        while let Some(sibling) = self.sparse_sibling(number) {
            number = self.merge([number, sibling]);
        }
        if self.segments[number].is_sparse() {
            self.resize(number, 0);
        }
    }

    /// Gives an indexed element another handle.
    pub(crate) fn rename(&mut self, hash: u64, old: Handle, new: Handle) {
        let number = self.segment_number(hash).expect("the index is not empty");
        self.make_room(number, new);
        let (segment, cell) = self.segment_mut(number);
        segment.rename(cell, hash, old, new);
    }

    /// The elements whose hashes lie in `hashes`.
    pub(crate) fn scan(
        &self,
        hashes: RangeInclusive<u64>,
        hash_of: impl Fn(Handle) -> u64,
    ) -> impl Iterator<Item = Handle> {
        let (mut next, last) = (Some(*hashes.start()), *hashes.end());
        let by_segment = std::iter::from_fn(move || {
            let from = next?;
            let (segment, cell) = self.segment(self.segment_number(from)?);
            let to = (from | (u64::MAX >> segment.span.depth)).min(last);
            next = (to < last).then(|| to + 1);
            Some(segment.scan(cell, from, to))
        });
        (by_segment.flatten())
            .filter(move |(handle, is_sure)| *is_sure || hashes.contains(&hash_of(*handle)))
            .map(|(handle, _)| handle)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::table::scan_page;

    /// Element `n` has hash `hashes[n]`. Its handle is `n`, shifted left.
    fn check_against_a_set(hashes: &[u64], shift: u32, rng: &mut fastrand::Rng) {
        let hash_of = |handle: Handle| hashes[(handle >> shift) as usize];
        let (mut index, mut model) = (Index::default(), BTreeSet::new());
        for (round, keep) in [100, 60, 5, 90, 0].into_iter().enumerate() {
            for (handle, &hash) in (0..).step_by(1 << shift).zip(hashes) {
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
                let within = |hashes| index.scan(hashes, hash_of);
                let (page, next) = scan_page(cursor, rng.usize(1..300), index.len(), within);
                seen.extend(page);
                cursor = next;
                if cursor == 0 {
                    break;
                }
            }
            seen.sort();
            assert!(seen.iter().eq(&model), "round {round}");
            assert_eq!(index.cells.len(), index.segments.len());
        }
        assert_eq!(index.memory(), 0);
    }

    #[test]
    fn agrees_with_a_set_at_each_width() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut hashes: Vec<u64> = (0..20_000).map(|_| rng.u64(..)).collect();
        hashes.extend([0, 0, u64::MAX, u64::MAX]);
        for shift in [0, 3, 11, 25] {
            check_against_a_set(&hashes, shift, &mut rng);
        }
    }

    #[test]
    fn buckets_widen_for_any_handle_and_narrow_again() {
        let mut rng = fastrand::Rng::with_seed(3);
        let hashes: Vec<u64> = (0..6000).map(|_| rng.u64(..)).collect();
        let hash_of = |handle: Handle| hashes[handle as usize % 8192];
        let (mut index, mut high) = (Index::snug(), 0);
        let elements = || (0..).zip(hashes.iter().copied());
        elements().for_each(|(handle, hash)| index.insert(hash, handle, hash_of));
        assert!(index.cells.used() < 6 * hashes.len());
        for bits in (14..=40).chain([13]) {
            let old = std::mem::replace(&mut high, (1 << bits) - 8192);
            elements().for_each(|(low, hash)| index.rename(hash, old | low, high | low));
            assert!(
                elements().all(|(low, hash)| index.find(hash, |it| it == high | low).is_some())
            );
        }
        (elements().skip(600)).for_each(|(handle, hash)| index.remove(hash, handle));
        assert!(index.cells.used() < 13 * 600);
    }

    #[test]
    fn survives_ordered_and_clustered_hashes() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut hashes: Vec<u64> = (0..5000).map(|_| rng.u64(..)).collect();
        hashes.sort();
        check_against_a_set(&hashes, 5, &mut rng);
        hashes.iter_mut().for_each(|hash| *hash = !(*hash >> 20));
        check_against_a_set(&hashes, 0, &mut rng);
    }
}
