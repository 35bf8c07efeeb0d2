//! What lets a packed hash of many fields find one without walking the others.
//!
//! ```text
//! | 0x82 0x00 | number of records: 4 | tags: 8 for each group | offsets: 4 for each group, last first |
//! ```
//!
//! No item begins like this. A tag is a byte of the hash of a record's name, and a group is eight
//! consecutive records. The hash has no secret, because names that share a tag cost only a few times
//! the walk that they would cost without it.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::FixedState;

use crate::types::records::Items;
use crate::types::text::Item;

const MARK: [u8; 2] = [0x82, 0];
const NUMBER: usize = size_of::<u32>();
const HEADER: usize = MARK.len() + NUMBER;
const GROUP: usize = 8;
pub(super) const GROUP_BYTES: usize = GROUP + NUMBER;

/// A hash gets a directory when it has more records than this, and keeps it down to half as many.
pub(super) const MAX_WALKED: usize = 64;

#[inline]
fn tag(name: Item) -> u8 {
    let hash = match name {
        Item::Bytes(bytes) => FixedState::default().hash_one(bytes),
        Item::Integer(value) => FixedState::default().hash_one(value),
    };
    (hash >> 56) as u8
}

/// The bytes of a directory of so many records.
#[inline]
pub(super) fn size(len: usize) -> usize {
    HEADER + len.div_ceil(GROUP) * GROUP_BYTES
}

/// Where a group's bytes come or go, after so many groups that stay.
#[inline]
fn seam(groups: usize) -> usize {
    HEADER + groups * GROUP
}

/// Where to add `GROUP_BYTES` before a record joins so many others, if it begins a group. They go
/// from there when only so many are left.
#[inline]
pub(super) fn seam_after(len: usize) -> Option<usize> {
    len.is_multiple_of(GROUP).then(|| seam(len / GROUP))
}

/// See the module's description.
#[derive(Clone, Copy)]
pub(super) struct Directory<B>(pub(super) B);

impl<B: AsRef<[u8]>> Directory<B> {
    #[inline]
    fn number(&self, at: usize) -> usize {
        let bytes = self.0.as_ref()[at..].first_chunk();
        u32::from_le_bytes(*bytes.expect("the directory is whole")) as usize
    }

    /// How many records there are.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.number(MARK.len())
    }

    #[inline]
    fn place_of_offset(&self, group: usize) -> usize {
        self.0.as_ref().len() - (group + 1) * NUMBER
    }

    #[inline]
    fn offset(&self, group: usize) -> usize {
        self.number(self.place_of_offset(group))
    }
}

impl<'a> Directory<&'a [u8]> {
    /// The directory that some bytes begin with, if any, and the rest of them.
    #[inline]
    pub(super) fn split_off(bytes: &'a [u8]) -> (Option<Self>, &'a [u8]) {
        if !bytes.starts_with(&MARK) {
            return (None, bytes);
        }
        let (directory, rest) = bytes.split_at(size(Self(bytes).len()));
        (Some(Self(directory)), rest)
    }

    /// The offset of a record shortly before a position, and how many records that is before it.
    #[inline]
    pub(super) fn near(self, position: usize) -> (usize, usize) {
        (self.offset(position / GROUP), position % GROUP)
    }

    /// The position and the bytes of the record, of `width` items, whose first is `name`.
    #[inline]
    pub(super) fn find(
        self,
        records: &[u8],
        width: usize,
        name: Item,
    ) -> Option<(usize, Range<usize>)> {
        let tags = &self.0[HEADER..][..self.len()];
        memchr::memchr_iter(tag(name), tags).find_map(|position| {
            let group = self.offset(position / GROUP);
            let mut items = Items::new(&records[group..]);
            items.skip_items(position % GROUP * width);
            let start = group + items.offset();
            (items.item() == name).then(|| {
                items.skip_items(width - 1);
                (position, start..group + items.offset())
            })
        })
    }
}

impl Directory<&mut [u8]> {
    #[inline]
    fn set_number(&mut self, at: usize, number: usize) {
        self.0[at..][..NUMBER].copy_from_slice(&(number as u32).to_le_bytes());
    }

    /// Lists some records, for which it has the size.
    pub(super) fn fill(mut self, records: &[u8], width: usize) {
        self.0[..MARK.len()].copy_from_slice(&MARK);
        self.set_number(MARK.len(), 0);
        for place in Items::new(records).places(width) {
            self.push(Items::new(&records[place.start..]).item(), place.start);
        }
    }

    /// Lists a record after all others. Its group must be there.
    #[inline]
    pub(super) fn push(&mut self, name: Item, offset: usize) {
        let position = self.len();
        self.0[HEADER + position] = tag(name);
        if position.is_multiple_of(GROUP) {
            self.set_number(self.place_of_offset(position / GROUP), offset);
        }
        self.set_number(MARK.len(), position + 1);
    }

    /// Follows the records that move when one which had these bytes takes `len` instead.
    #[inline]
    pub(super) fn resize(self, old: Range<usize>, len: usize) {
        let (offsets, change) = (
            seam(self.len().div_ceil(GROUP)),
            len.wrapping_sub(old.len()) as u32,
        );
        for bytes in self.0[offsets..].as_chunks_mut().0 {
            let offset = u32::from_le_bytes(*bytes);
            let change = if offset > old.start as u32 { change } else { 0 };
            *bytes = offset.wrapping_add(change).to_le_bytes();
        }
    }

    /// Forgets a record of `size` bytes, which is gone from `records`. An emptied group stays.
    pub(super) fn remove(mut self, position: usize, size: usize, records: &[u8], width: usize) {
        let len = self.len() - 1;
        (self.0[HEADER..]).copy_within(position + 1..=len, position);
        for group in position / GROUP + 1..len.div_ceil(GROUP) {
            let former = self.offset(group) - size;
            let mut items = Items::new(&records[former..]);
            items.skip_items(width);
            self.set_number(self.place_of_offset(group), former + items.offset());
        }
        self.set_number(MARK.len(), len);
    }
}
