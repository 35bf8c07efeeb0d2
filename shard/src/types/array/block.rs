//! Some neighbouring elements of an array, in one run of bytes.
//!
//! ```text
//! | the elements' bytes | tags | lengths of long texts | runs | trailer |
//! trailer: | number of tags: 1 | bytes of lengths: 1 | bytes of runs: 2 |
//! ```
//!
//! The runs turn an index into a position, and the tags before that position add up to an offset.
//! Those columns come last, so appending an element moves nothing else. No bytes at all are an empty
//! block.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::element::{Element, LONG, short_len};
use super::runs::{self, MAX_RUN, Runs, append};
use super::tags::short_total;
use crate::table;
use crate::types::packed::{Gap, Reader, varint_len};

/// So many elements of one width just fill one of the allocator's size classes.
pub(super) const MAX_COUNT: usize = 252;
/// Only a block of one element is larger.
pub(super) const MAX_BYTES: usize = 7168;
/// This bounds the search for an index. Removals may go beyond it.
const MAX_RUN_BYTES: usize = 192;
const TRAILER: usize = 4;

/// All that follows the elements' bytes, while it is being rewritten.
pub(super) type Columns = ArrayVec<u8, { (MAX_COUNT + 1) * (2 + MAX_RUN) + TRAILER }>;

/// The tags and bytes of consecutive elements. A long text comes alone.
pub(super) type Encoded<'a> = (&'a [u8], &'a [u8]);

/// Where a block is kept.
pub(super) trait Buffer {
    fn block(&self) -> Block<'_>;

    fn block_mut(&mut self) -> &mut [u8];

    /// Adds or drops bytes at the end.
    fn resize_block(&mut self, len: usize);
}

#[derive(Clone, Copy, Default)]
pub(super) struct Block<'a> {
    whole: &'a [u8],
    values: &'a [u8],
    tags: &'a [u8],
    lengths: &'a [u8],
    runs: &'a [u8],
}

/// Where an element is, or would be, in each column.
#[derive(Clone, Copy, Default)]
struct Offsets {
    value: usize,
    tag: usize,
    length: usize,
}

impl<'a> Block<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        let Some((rest, &[count, lengths, low, high])) = bytes.split_last_chunk() else {
            return Self::default();
        };
        let cut = |bytes: &'a [u8], len: usize| bytes.split_at(bytes.len() - len);
        let (rest, runs) = cut(rest, u16::from_le_bytes([low, high]).into());
        let (rest, lengths) = cut(rest, lengths.into());
        let (values, tags) = cut(rest, count.into());
        Self {
            whole: bytes,
            values,
            tags,
            lengths,
            runs,
        }
    }

    #[inline]
    pub(super) fn count(self) -> usize {
        self.tags.len()
    }

    #[inline]
    fn size(self) -> usize {
        self.whole.len()
    }

    #[inline]
    pub(super) fn runs(self) -> Runs<'a> {
        Runs::new(self.runs)
    }

    /// From its lowest index to past its highest.
    #[inline]
    pub(super) fn span(self) -> Range<u64> {
        let mut runs = self.runs();
        let start = runs.next().map_or(0, |run| run.start);
        runs.pass(u64::MAX);
        start..runs.end
    }

    /// Whether its first run goes on as far as this, which is quick to see.
    #[inline]
    pub(super) fn reaches(self, end: u64) -> bool {
        self.runs().next().is_some_and(|run| run.end >= end)
    }

    /// Whether it and `other` together stay within so many quarters of the limits.
    pub(super) fn fits_with(self, other: Self, quarters: usize) -> bool {
        4 * (self.count() + other.count()) <= quarters * MAX_COUNT
            && 4 * (self.size() + other.size()) <= quarters * MAX_BYTES
            && 4 * (self.runs.len() + other.runs.len()) <= quarters * MAX_RUN_BYTES
    }

    /// The positions of the elements whose indexes are in a range.
    #[inline]
    pub(super) fn positions(self, range: &Range<u64>) -> Range<usize> {
        let mut runs = self.runs();
        let passed = runs.pass(range.start);
        let start = passed + runs.begun(range.start);
        start..passed + runs.pass(range.end) + runs.begun(range.end)
    }

    #[inline]
    fn offsets(self, position: usize) -> Offsets {
        if position == self.count() {
            return Offsets {
                value: self.values.len(),
                tag: position,
                length: self.lengths.len(),
            };
        }
        self.advanced(Offsets::default(), position)
    }

    /// The offsets so many elements further on.
    #[inline(always)]
    fn advanced(self, from: Offsets, count: usize) -> Offsets {
        let tags = &self.tags[from.tag..][..count];
        let (mut lengths, mut long) = (Reader::new(&self.lengths[from.length..]), 0);
        if !lengths.is_empty() {
            let longs: u8 = tags.iter().map(|tag| u8::from(*tag == LONG)).sum();
            long = (0..longs).map(|_| lengths.varint() as usize).sum();
        }
        Offsets {
            value: from.value + short_total(tags) + long,
            tag: from.tag + count,
            length: from.length + lengths.offset(),
        }
    }

    #[inline]
    pub(super) fn get(self, index: u64) -> Option<Element<'a>> {
        let (_, element) = self.elements(index..index + 1).next()?;
        Some(element)
    }

    #[inline(always)]
    pub(super) fn elements(self, range: Range<u64>) -> Elements<'a> {
        let mut runs = self.runs();
        let position = runs.pass(range.start) + runs.begun(range.start);
        let run = runs.next().unwrap_or_default();
        let run = run.start.max(range.start)..run.end.min(range.end);
        let start = self.offsets(if run.is_empty() {
            self.count()
        } else {
            position
        });
        Elements {
            values: &self.whole[start.value..],
            tags: &self.tags[start.tag..],
            lengths: Reader::new(&self.lengths[start.length..]),
            runs,
            run,
            end: range.end,
        }
    }

    /// Folds and counts the elements in a range, unless one of them is no integer or `combine` gives up.
    #[inline]
    pub(super) fn fold_integers(
        self,
        range: &Range<u64>,
        mut result: i64,
        combine: impl Fn(i64, i64) -> Option<i64>,
    ) -> Option<(i64, usize)> {
        let positions = self.positions(range);
        let mut values = &self.whole[self.offsets(positions.start).value..];
        for &tag in &self.tags[positions.clone()] {
            let len = short_len(tag).into();
            let Element::Integer(value) = Element::decode(tag, values, len) else {
                return None;
            };
            (result, values) = (combine(result, value)?, &values[len..]);
        }
        Some((result, positions.len()))
    }

    /// The bytes of a block that has its elements and then those of `upper`.
    pub(super) fn joined(self, upper: Self) -> Vec<u8> {
        let mut columns = Columns::new();
        for column in [self.tags, upper.tags, self.lengths, upper.lengths] {
            append(&mut columns, column);
        }
        let before_runs = columns.len();
        runs::write_joined(self.runs, upper.runs, &mut columns);
        end_columns(&mut columns, self.count() + upper.count(), before_runs);
        [self.values, upper.values, &columns].concat()
    }

    /// Writes the tags and lengths, with those of `new` in place of some.
    #[inline]
    fn write_tags(self, old: Range<Offsets>, (tags, values): Encoded, out: &mut Columns) {
        append(out, &self.tags[..old.start.tag]);
        append(out, tags);
        append(out, &self.tags[old.end.tag..]);
        append(out, &self.lengths[..old.start.length]);
        if let ([LONG], len) = (tags, values.len()) {
            let mut number = [0; 10];
            Gap(&mut number).varint(len as u64);
            append(out, &number[..varint_len(len as u64)]);
        }
        append(out, &self.lengths[old.end.length..]);
    }
}

/// A block's elements with their indexes, in ascending order.
pub(crate) struct Elements<'a> {
    /// The rest of the block.
    values: &'a [u8],
    tags: &'a [u8],
    lengths: Reader<'a>,
    runs: Runs<'a>,
    run: Range<u64>,
    end: u64,
}

impl<'a> Iterator for Elements<'a> {
    type Item = (u64, Element<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.run.is_empty() {
            let run = self.runs.next()?;
            self.run = run.start..run.end.min(self.end);
        }
        let index = self.run.next()?;
        let tag = *self.tags.split_off_first()?;
        let len = match tag {
            LONG => self.lengths.varint() as usize,
            _ => short_len(tag).into(),
        };
        let element = Element::decode(tag, self.values, len);
        self.values = &self.values[len..];
        Some((index, element))
    }
}

/// Asks for what finding an element will read: the columns, and where it would lie in a full block
/// that has so many elements of one size before it. Their cache misses then overlap.
#[inline]
pub(super) fn prefetch(bytes: &[u8], before: u64) {
    let end = bytes.as_ptr_range().end;
    for line in 0..5 {
        table::prefetch(end.wrapping_sub(1 + 64 * line));
    }
    let values = bytes.len().saturating_sub(MAX_COUNT);
    let guess = values * before.min(MAX_COUNT as u64) as usize / MAX_COUNT;
    table::prefetch(bytes.as_ptr().wrapping_add(guess));
}

#[inline]
fn end_columns(columns: &mut Columns, count: usize, before_runs: usize) {
    let [low, high] = ((columns.len() - before_runs) as u16).to_le_bytes();
    let lengths = (before_runs - count) as u8;
    append(columns, &[count as u8, lengths, low, high]);
}

/// Replaces a range of the elements' bytes, and all the columns.
#[inline]
fn splice(buffer: &mut impl Buffer, old: Range<usize>, value: &[u8], columns: &[u8]) {
    let block = buffer.block();
    let (old_size, later) = (block.size(), old.end..block.values.len());
    let later_at = old.start + value.len();
    let columns_at = later_at + later.len();
    let size = columns_at + columns.len();
    if size > old_size {
        buffer.resize_block(size);
    }
    let bytes = buffer.block_mut();
    if later.start != later_at {
        bytes.copy_within(later, later_at);
    }
    bytes[old.start..later_at].copy_from_slice(value);
    bytes[columns_at..size].copy_from_slice(columns);
    if size < old_size {
        buffer.resize_block(size);
    }
}

/// Stores elements from an index on, and tells how many of the indexes were empty. If the block would
/// pass its limits, it changes nothing.
#[inline]
pub(super) fn set(buffer: &mut impl Buffer, index: u64, (tags, values): Encoded) -> Option<usize> {
    let (block, range) = (buffer.block(), index..index + tags.len() as u64);
    let positions = block.positions(&range);
    let added = tags.len() - positions.len();
    let start = block.offsets(positions.start);
    let end = block.advanced(start, positions.len());
    let old = start.value..end.value;
    // Texts of one length are both long or both short.
    if added == 0 && old.len() == values.len() && (tags.len() == 1 || start.length == end.length) {
        let tags_at = block.values.len() + positions.start;
        let bytes = buffer.block_mut();
        bytes[old].copy_from_slice(values);
        bytes[tags_at..][..tags.len()].copy_from_slice(tags);
        return Some(0);
    }
    let count = block.count() + added;
    if count > MAX_COUNT {
        return None;
    }
    let mut columns = Columns::new();
    block.write_tags(start..end, (tags, values), &mut columns);
    let before_runs = columns.len();
    match added {
        0 => append(&mut columns, block.runs),
        _ => runs::write_changed(block.runs, range, true, &mut columns),
    }
    let size = block.values.len() - old.len() + values.len() + columns.len() + TRAILER;
    if count > 1 && (size > MAX_BYTES || columns.len() - before_runs > MAX_RUN_BYTES) {
        return None;
    }
    end_columns(&mut columns, count, before_runs);
    splice(buffer, old, values, &columns);
    Some(added)
}

/// Removes the elements whose indexes are in a range, and tells how many they were.
pub(super) fn remove(buffer: &mut impl Buffer, range: Range<u64>) -> usize {
    let positions = buffer.block().positions(&range);
    remove_at(buffer, range, positions)
}

/// As `remove`, given the range's positions.
pub(super) fn remove_at(
    buffer: &mut impl Buffer,
    range: Range<u64>,
    positions: Range<usize>,
) -> usize {
    let block = buffer.block();
    let count = block.count() - positions.len();
    if positions.is_empty() {
        return 0;
    }
    if count == 0 {
        buffer.resize_block(0);
        return positions.len();
    }
    let (start, mut columns) = (block.offsets(positions.start), Columns::new());
    let end = block.advanced(start, positions.len());
    block.write_tags(start..end, (&[], &[]), &mut columns);
    let before_runs = columns.len();
    runs::write_changed(block.runs, range, false, &mut columns);
    end_columns(&mut columns, count, before_runs);
    splice(buffer, start.value..end.value, &[], &columns);
    positions.len()
}
