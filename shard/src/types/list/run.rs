//! Consecutive items of a list, which can be walked from either end.
//!
//! ```text
//! | length: a number | bytes | the length again, with its bytes reversed |
//! ```

use std::ops::Range;

use super::End;
use crate::types::packed::{Gap, Reader, varint_len};

/// The encoded size of an item.
#[inline]
pub(super) fn encoded_len(item: &[u8]) -> usize {
    item.len() + 2 * varint_len(item.len() as u64)
}

/// Fills a gap of `encoded_len(item)` bytes.
#[inline]
pub(super) fn encode(item: &[u8], gap: &mut [u8]) {
    let len = item.len() as u64;
    Gap(gap).item(item).varint(len);
    let trailer = gap.len() - varint_len(len);
    gap[trailer..].reverse();
}

/// As an iterator it yields its items.
#[derive(Clone, Copy, Default)]
pub(super) struct Run<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) len: usize,
}

impl Run<'_> {
    /// Where the item at `index <= len` begins, found from the nearer end.
    #[inline]
    pub(super) fn offset_of(mut self, index: usize) -> usize {
        let total = self.bytes.len();
        if index <= self.len / 2 {
            (0..index).for_each(|_| _ = self.next());
            total - self.bytes.len()
        } else {
            (index..self.len).for_each(|_| _ = self.next_back());
            self.bytes.len()
        }
    }

    /// The items from `index <= len` on.
    #[inline]
    pub(super) fn starting_at(self, index: usize) -> Self {
        let (bytes, len) = (&self.bytes[self.offset_of(index)..], self.len - index);
        Self { bytes, len }
    }

    /// The bytes of `count` items from `index` on.
    #[inline]
    pub(super) fn span(self, index: usize, count: usize) -> Range<usize> {
        let rest = self.starting_at(index);
        let start = self.bytes.len() - rest.bytes.len();
        start..start + rest.offset_of(count)
    }

    /// Its bytes without the `limit` items nearest to `end` that equal `unwanted`, and how many
    /// those are. `None` if there are none.
    pub(super) fn without(
        self,
        unwanted: &[u8],
        end: End,
        limit: usize,
    ) -> Option<(Vec<u8>, usize)> {
        let matches = self.filter(|item| *item == unwanted).count();
        let count = Some(matches.min(limit)).filter(|count| *count > 0)?;
        let doomed = end.part(count, matches);
        let mut bytes = Vec::with_capacity(self.bytes.len() - count * encoded_len(unwanted));
        let (mut rest, mut seen) = (self.bytes, 0);
        for item in self {
            let encoded;
            (encoded, rest) = rest.split_at(encoded_len(item));
            if item != unwanted || !doomed.contains(&seen) {
                bytes.extend_from_slice(encoded);
            }
            seen += usize::from(item == unwanted);
        }
        Some((bytes, count))
    }
}

impl<'a> Iterator for Run<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.len = self.len.checked_sub(1)?;
        let mut reader = Reader::new(self.bytes);
        let item = reader.item();
        self.bytes = &self.bytes[2 * reader.offset() - item.len()..];
        Some(item)
    }
}

impl DoubleEndedIterator for Run<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.len = self.len.checked_sub(1)?;
        let (mut len, mut width) = (0, 0);
        for byte in self.bytes.iter().rev() {
            len |= usize::from(byte & 0x7f) << (7 * width);
            width += 1;
            if *byte < 0x80 {
                break;
            }
        }
        let encoded;
        (self.bytes, encoded) = self.bytes.split_at(self.bytes.len() - len - 2 * width);
        Some(&encoded[width..][..len])
    }
}
