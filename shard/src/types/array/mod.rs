//! Arrays: elements at any indexes below `u64::MAX`, with a cursor for inserting. There are two forms.
//!
//! ```text
//! packed: | the cursor: 8 | a block |
//! object: an ordered map of blocks
//! ```
//!
//! Blocks are cut by what they hold and not by ranges of indexes, so a gap costs a few bytes however
//! wide it is. An array is packed while it is one block, and again once it has shrunk to half of one.

mod block;
mod element;
mod layout;
mod runs;
mod tags;
#[cfg(test)]
mod tests;
mod tree;

use std::ops::Range;

use arrayvec::ArrayVec;
use block::{Block, Buffer, Encoded, MAX_BYTES, MAX_COUNT};
use element::LONG;
pub(crate) use element::{Element, float_of_decimal, float_text};
pub(crate) use layout::{Layout, Slicing};
pub(crate) use tree::Array;

use crate::db::Write;
use crate::value::{Stored, Value};

/// Redis's name, whatever the size.
pub(crate) const ENCODING: &str = "sliced-array";
/// Every index.
pub(crate) const ALL: Range<u64> = 0..u64::MAX;
const CURSOR: usize = 8;
/// So many consecutive elements are stored together.
const BATCH: usize = 32;
/// An array with fewer elements is likely to be in the cache.
const WORTH_PREFETCHING: usize = 50_000;

#[inline]
fn packed_block(packed: &[u8]) -> &[u8] {
    packed.get(CURSOR..).unwrap_or_default()
}

impl Array {
    /// Its packed form, if it is within so many quarters of a block's limits.
    fn packed(&self, quarters: usize) -> Option<Vec<u8>> {
        let bytes = self.only_block()?;
        (Block::new(bytes).fits_with(Block::default(), quarters))
            .then(|| [&self.cursor.to_le_bytes(), bytes].concat())
    }

    pub(crate) fn into_value(mut self, cursor: u64) -> Value<'static> {
        self.cursor = cursor;
        match self.packed(4) {
            Some(packed) => Value::packed::<Self>(packed),
            None => Value::object(self),
        }
    }
}

impl<'a> Stored<'a, Array> {
    /// What a missing key reads as.
    pub(crate) const EMPTY: Self = Self::Packed(&[]);

    /// How many elements it has.
    #[inline]
    pub(crate) fn count(self) -> usize {
        match self {
            Self::Packed(bytes) => Block::new(packed_block(bytes)).count(),
            Self::Object(array) => array.count(),
        }
    }

    /// One more than its highest index.
    #[inline]
    pub(crate) fn len(self) -> u64 {
        self.block_of(u64::MAX).span().end
    }

    /// The index after the last that was inserted at. At `u64::MAX` there is no room for more.
    #[inline]
    pub(crate) fn cursor(self) -> u64 {
        match self {
            Self::Packed(bytes) => bytes.first_chunk().map_or(0, |it| u64::from_le_bytes(*it)),
            Self::Object(array) => array.cursor,
        }
    }

    #[inline]
    pub(crate) fn get(self, index: u64) -> Option<Element<'a>> {
        self.block_of(index).get(index)
    }

    #[inline]
    fn block_of(self, index: u64) -> Block<'a> {
        match self {
            Self::Packed(bytes) => Block::new(packed_block(bytes)),
            Self::Object(array) => array.block_of(index),
        }
    }

    /// Lets the cache misses of a command's first indexes overlap.
    #[inline]
    pub(crate) fn prefetch(self, indexes: impl Iterator<Item = u64>) {
        if let Self::Object(array) = self
            && array.count() >= WORTH_PREFETCHING
        {
            indexes.take(BATCH).for_each(|index| _ = array.find(index));
        }
    }

    #[inline]
    fn blocks(self, range: &Range<u64>) -> impl DoubleEndedIterator<Item = Block<'a>> + use<'a> {
        let (only, several) = match self {
            Self::Packed(bytes) => (Some(Block::new(packed_block(bytes))), None),
            Self::Object(array) => (None, Some(array.blocks(range))),
        };
        only.into_iter().chain(several.into_iter().flatten())
    }

    /// How many elements have their indexes in a range.
    pub(crate) fn count_in(self, range: Range<u64>) -> usize {
        (self.blocks(&range).map(|it| it.positions(&range).len())).sum()
    }

    /// Folds the elements in a range if there are some, all are integers, and `combine` goes on.
    #[inline(never)]
    pub(crate) fn fold_integers(
        self,
        range: &Range<u64>,
        first: i64,
        combine: impl Fn(i64, i64) -> Option<i64> + Copy,
    ) -> Option<i64> {
        let (mut result, mut total) = (first, 0);
        for block in self.blocks(range) {
            let (folded, count) = block.fold_integers(range, result, combine)?;
            (result, total) = (folded, total + count);
        }
        (total > 0).then_some(result)
    }

    /// The indexes that are in use, in ascending runs. Two of those may touch.
    pub(crate) fn runs(self) -> impl Iterator<Item = Range<u64>> {
        self.blocks(&ALL).flat_map(Block::runs)
    }

    /// Visits the elements whose indexes are in a range, while `visit` says so.
    #[inline(always)]
    pub(crate) fn walk(
        self,
        range: Range<u64>,
        is_descending: bool,
        mut visit: impl FnMut(u64, Element<'a>) -> bool,
    ) {
        if is_descending {
            return self.walk_down(range, &mut visit);
        }
        for block in self.blocks(&range) {
            for (index, element) in block.elements(range.clone()) {
                if !visit(index, element) {
                    return;
                }
            }
        }
    }

    /// A block is read only upwards.
    #[inline]
    fn walk_down(self, range: Range<u64>, visit: &mut impl FnMut(u64, Element<'a>) -> bool) {
        let mut read = ArrayVec::<_, MAX_COUNT>::new();
        self.blocks(&range).rev().all(|block| {
            read.clear();
            read.extend(block.elements(range.clone()));
            (read.iter().rev()).all(|(index, element)| visit(*index, *element))
        });
    }

    /// The ranges of the `count <= len()` indexes that come before `end` in a ring of `len()`
    /// indexes, the older first.
    pub(crate) fn ranges_before(self, end: u64, count: u64) -> [Range<u64>; 2] {
        let (len, wrapped) = (self.len(), count.saturating_sub(end));
        [len - wrapped..len, end.saturating_sub(count)..end]
    }
}

impl Buffer for Write<'_, Array> {
    #[inline]
    fn block(&self) -> Block<'_> {
        Block::new(packed_block(self.bytes()))
    }

    #[inline]
    fn block_mut(&mut self) -> &mut [u8] {
        &mut self.bytes_mut()[CURSOR..]
    }

    #[inline]
    fn resize_block(&mut self, len: usize) {
        let (old, new) = (self.bytes().len(), CURSOR + len);
        match len {
            0 => self.set_bytes(&[]),
            _ if new < old => self.splice(new..old, &[]),
            _ => self.grow_to(new),
        }
    }
}

impl Write<'_, Array> {
    /// Tells whether the index was empty.
    #[inline]
    pub(crate) fn put(&mut self, index: u64, text: &[u8]) -> bool {
        let element = Element::new(text);
        if let Some(array) = self.object() {
            return array.set(index, element);
        }
        let mut room = [0; 8];
        let (tag, value) = element.encode(&mut room);
        if text.len() < MAX_BYTES
            && let Some(added) = block::set(self, index, (&[tag], value))
        {
            return added > 0;
        }
        let array = Array::of(packed_block(self.bytes()), self.get().cursor());
        self.set_object(array).set(index, element)
    }

    /// Stores texts from an index on, and tells how many of the indexes were empty.
    #[inline]
    pub(crate) fn put_all<'t>(
        &mut self,
        mut index: u64,
        mut texts: impl ExactSizeIterator<Item = &'t [u8]> + Clone,
    ) -> usize {
        let mut added = 0;
        while texts.len() > 1 {
            let mut tags = ArrayVec::<u8, BATCH>::new();
            let mut values = ArrayVec::<u8, { BATCH * LONG as usize }>::new();
            for text in (texts.clone().take(BATCH)).take_while(|text| text.len() < LONG.into()) {
                let mut room = [0; 8];
                let (tag, value) = Element::new(text).encode(&mut room);
                tags.push(tag);
                (values.try_extend_from_slice(value)).expect("no element is longer than its text");
            }
            let count = tags.len().max(1);
            added += self
                .put_in_block(index, (&tags, &values))
                .unwrap_or_else(|| {
                    let batch = (index..index + count as u64).zip(texts.clone());
                    batch.filter(|(at, text)| self.put(*at, text)).count()
                });
            texts.nth(count - 1);
            index += count as u64;
        }
        added + usize::from(texts.next().is_some_and(|text| self.put(index, text)))
    }

    #[inline]
    fn put_in_block(&mut self, index: u64, encoded: Encoded) -> Option<usize> {
        match self.object() {
            _ if encoded.0.is_empty() => None,
            Some(array) => array.set_in_block(index, encoded),
            None => block::set(self, index, encoded),
        }
    }

    /// Removes the elements whose indexes are in a range, and tells how many they were.
    pub(crate) fn remove(&mut self, range: Range<u64>) -> usize {
        let Some(array) = self.object() else {
            return block::remove(self, range);
        };
        let removed = array.remove(range);
        if removed > 0
            && let Some(packed) = array.packed(2)
        {
            self.set_bytes(&packed);
        }
        removed
    }

    /// The array must have an element.
    #[inline]
    pub(crate) fn set_cursor(&mut self, cursor: u64) {
        match self.object() {
            Some(array) => array.cursor = cursor,
            None => self.bytes_mut()[..CURSOR].copy_from_slice(&cursor.to_le_bytes()),
        }
    }

    /// Makes the array ready to go on as a ring of `size` indexes. If it is longer than that, or is
    /// shorter and has wrapped, only its newest elements stay, back to the first gap. They move to the
    /// indexes from 0 on, the oldest first.
    #[inline]
    pub(crate) fn fit_ring(&mut self, size: u64) {
        let (len, cursor) = (self.get().len(), self.get().cursor());
        if size < len || size > len && (1..len).contains(&cursor) {
            self.unroll(size.min(len), len);
        }
    }

    #[cold]
    fn unroll(&mut self, most: u64, len: u64) {
        let old = self.get();
        let end = old
            .cursor()
            .checked_sub(1)
            .map_or(len, |last| last % len + 1);
        let (mut kept, [older, newer]) = (0, old.ranges_before(end, most));
        for range in [newer, older] {
            let mut next = range.end;
            old.walk(range.clone(), true, |index, _| {
                let is_adjacent = index + 1 == next;
                next -= u64::from(is_adjacent);
                is_adjacent
            });
            kept += range.end - next;
            if next > range.start {
                break;
            }
        }
        let mut array = Array::default();
        for range in old.ranges_before(end, kept) {
            old.walk(range, false, |_, element| {
                array.set(array.count() as u64, element)
            });
        }
        array.cursor = kept;
        match array.packed(4) {
            _ if kept == 0 => self.set_bytes(&[]),
            Some(packed) => self.set_bytes(&packed),
            None => _ = self.set_object(array),
        }
    }
}
