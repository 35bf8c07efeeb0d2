//! The records of a packed hash, set or sorted set. A record is a fixed number of items.
//!
//! ```text
//! item: | length × 2, as a number | bytes |
//!       | length × 2 + 1 | an integer, zigzagged and big-endian, without leading zeros |
//! ```
//!
//! The records may follow the mark of a collection that has [`outgrown`] a listpack.

use std::ops::Range;

use super::outgrown;
use super::packed::{Gap, Reader, varint_len};
use super::text::{Item, unzigzag, zigzag};

/// Calls `use_parts` with the number and the bytes that stand for an item.
#[inline(always)]
fn with_parts<R>(item: Item, use_parts: impl FnOnce(u64, &[u8]) -> R) -> R {
    let digits;
    let (bytes, is_integer) = match item {
        Item::Bytes(bytes) => (bytes, false),
        Item::Integer(value) => {
            let number = zigzag(value);
            digits = number.to_be_bytes();
            (&digits[number.leading_zeros() as usize / 8..], true)
        }
    };
    use_parts((bytes.len() as u64) << 1 | u64::from(is_integer), bytes)
}

/// The encoded size of some items.
#[inline]
pub(super) fn len_of(items: &[Item]) -> usize {
    let len = |item: &Item| with_parts(*item, |head, bytes| varint_len(head) + bytes.len());
    items.iter().map(len).sum()
}

/// Fills the start of a gap.
#[inline]
pub(super) fn write(items: &[Item], gap: &mut Gap) {
    for item in items {
        with_parts(*item, |head, bytes| _ = gap.varint(head).raw(bytes));
    }
}

/// Writes an item with zeros before its integer or after its bytes. It is short, and no name.
#[inline]
pub(super) fn write_padded(item: Item, zeros: usize, gap: &mut Gap) {
    with_parts(item, |head, bytes| {
        gap.varint(head + 2 * zeros as u64);
        let (before, after) = match item {
            Item::Integer(_) => (zeros, 0),
            Item::Bytes(_) => (0, zeros),
        };
        (0..before).for_each(|_| _ = gap.raw(&[0]));
        gap.raw(bytes);
        (0..after).for_each(|_| _ = gap.raw(&[0]));
    });
}

#[inline]
pub(super) fn append(items: &[Item], bytes: &mut Vec<u8>) {
    let start = bytes.len();
    bytes.resize(start + len_of(items), 0);
    write(items, &mut Gap(&mut bytes[start..]));
}

/// A cursor over the items of some records.
#[derive(Clone, Copy, Default)]
pub(super) struct Items<'a>(Reader<'a>);

impl<'a> Items<'a> {
    #[inline]
    pub(super) fn new(records: &'a [u8]) -> Self {
        let mut reader = Reader::new(records);
        reader.raw(outgrown::mark_of(records).len());
        Self(reader)
    }

    /// Where the next item begins.
    #[inline]
    pub(super) fn offset(&self) -> usize {
        self.0.offset()
    }

    #[inline(always)]
    fn parts(&mut self) -> (u64, &'a [u8]) {
        let head = self.0.varint();
        (head, self.0.raw(head as usize >> 1))
    }

    #[inline(always)]
    pub(super) fn skip_items(&mut self, count: usize) {
        (0..count).for_each(|_| _ = self.parts());
    }

    /// An item that must be there.
    #[inline]
    pub(super) fn item(&mut self) -> Item<'a> {
        let (head, bytes) = self.parts();
        if head & 1 == 0 {
            return Item::Bytes(bytes);
        }
        let number = (bytes.iter()).fold(0, |number, byte| number << 8 | u64::from(*byte));
        Item::Integer(unzigzag(number))
    }

    /// Passes over the records, of `width` items each, and tells where each is.
    #[inline]
    pub(super) fn places(mut self, width: usize) -> impl Iterator<Item = Range<usize>> + use<'a> {
        std::iter::from_fn(move || {
            let start = (!self.0.is_empty()).then(|| self.offset())?;
            self.skip_items(width);
            Some(start..self.offset())
        })
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    #[inline]
    fn next(&mut self) -> Option<Item<'a>> {
        (!self.0.is_empty()).then(|| self.item())
    }
}

/// Among records of `width` items each, the bytes of the one whose first item is `name`. If there is
/// none, the number of records.
#[inline]
pub(super) fn find(records: &[u8], width: usize, name: Item) -> Result<Range<usize>, usize> {
    with_parts(name, |wanted_head, wanted| {
        let (mut items, mut count) = (Items::new(records), 0);
        while !items.0.is_empty() {
            let (start, (head, first)) = (items.offset(), items.parts());
            items.skip_items(width - 1);
            // Names tend to share their beginnings, so the last byte rules most of them out.
            if first.last() == wanted.last() && head == wanted_head && first == wanted {
                return Ok(start..items.offset());
            }
            count += 1;
        }
        Err(count)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_come_back_and_are_found() {
        let texts = [0, 63, 64, 1, 16_384].map(|len| vec![2; len]);
        let integers = (0..64).flat_map(|bits| [i64::MIN >> bits, i64::MAX >> bits]);
        let texts = texts.iter().map(|text| Item::Bytes(text));
        let items: Vec<_> = texts.chain(integers.map(Item::Integer)).collect();
        for mark in [&[], outgrown::MARK] {
            let mut bytes = mark.to_vec();
            append(&items, &mut bytes);
            assert!(Items::new(&bytes).eq(items.iter().copied()));
            for (item, place) in items.iter().zip(Items::new(&bytes).places(1)) {
                assert_eq!(find(&bytes, 1, *item), Ok(place));
            }
            assert_eq!(find(&bytes, 1, Item::Integer(2)), Err(items.len()));
        }
    }
}
