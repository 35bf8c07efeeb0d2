//! Consecutive items of a list, which can be walked from either end.
//!
//! ```text
//! short:   | 0, length: 7 bits | bytes | the same byte |
//! long:    | 10, length: 6 bits | the length's other bits, as a number | bytes | those two, reversed |
//! integer: | 11, 6 bits | 0, 7 bits | ... | 11, 6 bits |   zigzagged, high bits first
//! ```
//!
//! So an integer from −2,048 to 2,047 takes two bytes, and none takes more than in Redis.

use std::ops::Range;

use super::End;
use crate::types::packed::{Gap, varint_len};
use crate::types::text::{Item, unzigzag, zigzag};

const LONG: u8 = 0x80;
const INTEGER: u8 = 0xc0;
/// What the first and last byte of a long item or an integer hold.
const END_BITS: u32 = 6;
const END_MASK: u8 = (1 << END_BITS) - 1;

/// The bytes on each side of so many.
#[inline]
fn frame_len(len: usize) -> usize {
    match len {
        ..0x80 => 1,
        _ => 1 + varint_len(len as u64 >> END_BITS),
    }
}

/// The encoded size of an item.
#[inline]
pub(super) fn encoded_len(item: Item) -> usize {
    match item {
        Item::Bytes(bytes) => bytes.len() + 2 * frame_len(bytes.len()),
        Item::Integer(value) => {
            let bits = u64::BITS - zigzag(value).leading_zeros();
            2 + bits.saturating_sub(2 * END_BITS).div_ceil(7) as usize
        }
    }
}

/// How much more an item takes in Redis.
#[inline]
pub(super) fn surplus(item: Item) -> usize {
    item.weight() - encoded_len(item)
}

/// Fills a gap of `encoded_len(item)` bytes.
#[inline]
pub(super) fn encode(item: Item, gap: &mut [u8]) {
    let last = gap.len() - 1;
    match item {
        Item::Bytes(bytes) if bytes.len() < 0x80 => {
            (gap[0], gap[last]) = (bytes.len() as u8, bytes.len() as u8);
            gap[1..last].copy_from_slice(bytes);
        }
        Item::Bytes(bytes) => {
            let (low, high) = (
                [LONG | bytes.len() as u8 & END_MASK],
                bytes.len() as u64 >> END_BITS,
            );
            (Gap(gap).raw(&low).varint(high).raw(bytes).raw(&low)).varint(high);
            gap[frame_len(bytes.len()) + bytes.len()..].reverse();
        }
        Item::Integer(value) => {
            let mut number = zigzag(value);
            gap[last] = INTEGER | number as u8;
            number >>= END_BITS;
            for byte in gap[1..last].iter_mut().rev() {
                (*byte, number) = (number as u8 & 0x7f, number >> 7);
            }
            gap[0] = INTEGER | number as u8;
        }
    }
}

/// The size of the item at one end of a run, given the bytes from that end on, and of its frame.
#[inline(always)]
fn measure<'a>(mut bytes: impl Iterator<Item = &'a u8>) -> (usize, usize) {
    match *bytes.next().expect("there is an item") {
        len @ ..LONG => (usize::from(len) + 2, 1),
        first @ LONG..INTEGER => {
            let (mut len, mut frame) = (usize::from(first & END_MASK), 1);
            for byte in bytes {
                len |= usize::from(byte & 0x7f) << (END_BITS as usize + 7 * (frame - 1));
                frame += 1;
                if *byte < 0x80 {
                    break;
                }
            }
            (len + 2 * frame, frame)
        }
        _ => (2 + bytes.take_while(|byte| **byte < 0x80).count(), 1),
    }
}

#[inline(always)]
fn decode(encoded: &[u8], frame: usize) -> Item<'_> {
    let (first, last) = (encoded[0], encoded[encoded.len() - 1]);
    let inner = &encoded[frame..encoded.len() - frame];
    if first < INTEGER {
        return Item::Bytes(inner);
    }
    let high = u64::from(first & END_MASK);
    let high = (inner.iter()).fold(high, |number, byte| number << 7 | u64::from(*byte));
    Item::Integer(unzigzag(high << END_BITS | u64::from(last & END_MASK)))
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

    /// The surplus of `count` items from `index` on.
    #[inline]
    pub(super) fn surplus(self, index: usize, count: usize) -> usize {
        self.starting_at(index).take(count).map(surplus).sum()
    }

    /// Its bytes without the `limit` items nearest to `end` that equal `unwanted`, and how many
    /// those are. `None` if there are none.
    pub(super) fn without(
        self,
        unwanted: Item,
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
    type Item = Item<'a>;

    #[inline]
    fn next(&mut self) -> Option<Item<'a>> {
        self.len = self.len.checked_sub(1)?;
        let (size, frame) = measure(self.bytes.iter());
        let encoded;
        (encoded, self.bytes) = self.bytes.split_at(size);
        Some(decode(encoded, frame))
    }
}

impl DoubleEndedIterator for Run<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.len = self.len.checked_sub(1)?;
        let (size, frame) = measure(self.bytes.iter().rev());
        let encoded;
        (self.bytes, encoded) = self.bytes.split_at(self.bytes.len() - size);
        Some(decode(encoded, frame))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_of_every_size_come_back_from_both_ends() {
        let texts = [0, 1, 127, 128, 8191, 8192, 1 << 20].map(|len| vec![0xff; len]);
        let integers = (0..64).flat_map(|bits| [i64::MIN >> bits, i64::MAX >> bits, 1 << bits]);
        let texts = texts.iter().map(|text| Item::Bytes(text));
        let (items, mut bytes) = (
            Vec::from_iter(integers.map(Item::Integer).chain(texts)),
            Vec::new(),
        );
        for item in &items {
            let start = bytes.len();
            bytes.resize(start + encoded_len(*item), 0);
            encode(*item, &mut bytes[start..]);
        }
        let (bytes, len) = (&bytes[..], items.len());
        assert!(Run { bytes, len }.eq(items.iter().copied()));
        assert!(Run { bytes, len }.rev().eq(items.iter().rev().copied()));
        assert!(items.iter().all(|item| encoded_len(*item) <= item.weight()));
        let lens = [2047, 2048, -2048, 1_700_000_000, i64::MIN]
            .map(|value| encoded_len(Item::Integer(value)));
        assert_eq!(lens, [2, 3, 2, 5, 10]);
    }
}
