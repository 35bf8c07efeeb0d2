//! Packed hashes, sets and sorted sets that have outgrown Redis's listpack.
//!
//! Redis turns a collection into a table for one long element. With few elements, packed records are
//! much smaller and no slower, so they stay. They then begin with a mark, which decides what OBJECT
//! ENCODING says and lasts as long as the key does.
//!
//! ```text
//! | 0x80 0x00 | record | record | ... |
//! ```
//!
//! The mark is a zero in two bytes, so no item begins with it.

use std::ops::Range;

use super::compact;
use super::records::Items;
use crate::PackLimits;
use crate::table::MAX_CELL;

pub(super) const MARK: &[u8] = &[0x80, 0];

/// The most records that are searched one by one, while they are about as short as a cell.
const MAX_RECORDS: usize = 32;
/// In a longer value each record costs a cache miss, and a change may move all the bytes.
const MAX_LONG_RECORDS: usize = 8;
const MAX_LONG_BYTES: usize = 8192;

#[inline]
pub(super) fn is_marked(records: &[u8]) -> bool {
    records.starts_with(MARK)
}

/// The mark, or no bytes.
#[inline]
pub(super) fn mark_of(records: &[u8]) -> &'static [u8] {
    if is_marked(records) { MARK } else { &[] }
}

/// Whether records of these lengths are better packed than in a table.
pub(super) fn suits(lens: impl Iterator<Item = usize>, limits: PackLimits) -> bool {
    let (mut count, mut bytes) = (0, MARK.len());
    for len in lens.take(MAX_RECORDS + 1) {
        (count, bytes) = (count + 1, bytes + len);
    }
    let most_bytes = match count {
        _ if count > MAX_RECORDS.min(compact::max_len(limits)) => return false,
        1 => compact::MAX_BYTES,
        2..=MAX_LONG_RECORDS => MAX_LONG_BYTES,
        _ => MAX_CELL,
    };
    bytes <= most_bytes
}

/// What it takes to write a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Nothing,
    Mark,
    Table,
}

/// A record that is about to be written among others of `width` items each.
pub(super) struct Arrival<'a> {
    /// What `records::find` says of its name.
    pub(super) found: &'a Result<Range<usize>, usize>,
    pub(super) width: usize,
    pub(super) len: usize,
    /// Whether Redis's listpack takes texts as long as its own.
    pub(super) is_short: bool,
}

impl Arrival<'_> {
    #[inline]
    pub(super) fn need(&self, records: &[u8], limits: PackLimits) -> Need {
        let fits = match (self.found, is_marked(records)) {
            (Ok(old), true) => self.len <= old.len(),
            (Err(_), true) => false,
            (Ok(_), false) => self.is_short,
            (Err(others), false) => self.is_short && *others < limits.entries,
        };
        match fits {
            true => Need::Nothing,
            false => self.need_if_outgrown(records, limits),
        }
    }

    fn need_if_outgrown(&self, records: &[u8], limits: PackLimits) -> Need {
        let places = Items::new(records).places(self.width);
        let others = places.filter(|place| self.found.as_ref() != Ok(place));
        match suits(others.map(|place| place.len()).chain([self.len]), limits) {
            false => Need::Table,
            true if is_marked(records) => Need::Nothing,
            true => Need::Mark,
        }
    }
}

/// The bytes to cut so that some records go. The mark goes with the last of them.
#[inline]
pub(super) fn extent_of_removal(records: &[u8], place: Range<usize>) -> Range<usize> {
    match place == (mark_of(records).len()..records.len()) {
        true => 0..place.end,
        false => place,
    }
}
