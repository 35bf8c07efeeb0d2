//! Strings and packed collections that are too long for their keys' cells, side by side in pages.
//!
//! ```text
//! record: | value | padding | the top half of its key's hash: 4 |
//! place:  | page: 4 | offset in the page / 16: 2 | the value's length: 2 |
//! ```
//!
//! The allocator has four sizes to each doubling, and these records have 32. As with cells, a size
//! class has no holes: its last record fills any that is left. The hash leads to that record's key,
//! whose cell holds the place.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use slab::Slab;
use tessera_protocol::Shared;

use crate::defragmentation::{Defragment, Mover};
use crate::memory::allocated_size;

const HASH_BYTES: usize = 4;
const ALIGNMENT: usize = 16;
/// The allocator gives whole ones of these without waste.
const SLICE: usize = 64 * 1024;
const MAX_SLICES: usize = 8;
const _: () = assert!(MAX_SLICES * SLICE / ALIGNMENT <= 1 << u16::BITS);

/// Where a value is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    page: u32,
    offset: u16,
    len: u16,
}

impl Place {
    pub(super) const BYTES: usize = 8;

    #[inline]
    pub(super) fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let word = u64::from_le_bytes(bytes);
        Self {
            page: word as u32,
            offset: (word >> 32) as u16,
            len: (word >> 48) as u16,
        }
    }

    pub(super) fn to_bytes(self) -> [u8; Self::BYTES] {
        (u64::from(self.page) | u64::from(self.offset) << 32 | u64::from(self.len) << 48)
            .to_le_bytes()
    }

    #[inline]
    fn start(self) -> usize {
        usize::from(self.offset) * ALIGNMENT
    }

    #[inline]
    fn range(self) -> Range<usize> {
        self.start()..self.start() + usize::from(self.len)
    }
}

fn record_size(len: usize) -> usize {
    let needed = len + HASH_BYTES;
    needed.next_multiple_of(((1 << needed.ilog2()) / 32).max(ALIGNMENT))
}

fn end_record(page: &mut Vec<u8>, end: usize, hash: u64) {
    page.resize(end - HASH_BYTES, 0);
    page.extend_from_slice(&((hash >> 32) as u32).to_le_bytes());
}

/// How many records the next page of a class has room for. The unused part of a class stays within a
/// quarter of it or one slice, and of the sizes in reach, that with the least left over is taken.
fn page_len(size: usize, records: usize) -> usize {
    if size * records < SLICE {
        return 1;
    }
    let most = (size * records / 4 / SLICE).clamp(1, MAX_SLICES);
    let pages = (most.div_ceil(2)..=most).rev().map(|slices| slices * SLICE);
    let best = pages.min_by_key(|page| page / (page / size));
    best.expect("the range is not empty") / size
}

/// A record that has filled a hole.
pub(super) struct Moved {
    /// Its key's hash is one of these.
    pub(super) hashes: RangeInclusive<u64>,
    from: Place,
    to: Place,
}

impl Moved {
    /// The new place of the value at `old`, if that is the one.
    pub(super) fn follow(&self, old: Place) -> Option<Place> {
        let len = old.len;
        (old == Place { len, ..self.from }).then_some(Place { len, ..self.to })
    }
}

#[derive(Clone, Default)]
struct Page {
    bytes: Vec<u8>,
    record_size: usize,
}

#[derive(Default)]
struct Class {
    /// All but the last are full.
    pages: Vec<u32>,
    len: usize,
}

/// See the module's description.
#[derive(Default)]
pub(super) struct PagedValues {
    pages: Slab<Page>,
    /// Those that have records, by size.
    classes: BTreeMap<usize, Class>,
    /// It lasts only from `remove` to `close_hole`, so that an overwrite can take it.
    hole: Option<Place>,
    /// Bytes in the records of keys without and with a deadline.
    memory: [usize; 2],
    reserved: usize,
}

impl PagedValues {
    /// Whether a value that does not fit in its cell belongs here.
    #[inline]
    pub(super) fn suits(len: usize) -> bool {
        len < Shared::LEAST
    }

    /// The size of a value's record.
    #[inline]
    pub(super) fn size(&self, place: Place) -> usize {
        self.pages[place.page as usize].record_size
    }

    pub(super) fn memory(&self, volatile: bool) -> usize {
        self.memory[usize::from(volatile)]
    }

    /// The bytes that it has besides its records.
    pub(super) fn slack(&self) -> usize {
        self.reserved + self.pages.capacity() * size_of::<Page>() - self.memory[0] - self.memory[1]
    }

    pub(super) fn largest(&self) -> usize {
        self.classes.last_key_value().map_or(0, |(size, _)| *size)
    }

    #[inline]
    pub(super) fn get(&self, place: Place) -> &[u8] {
        &self.pages[place.page as usize].bytes[place.range()]
    }

    pub(super) fn get_mut(&mut self, place: Place) -> &mut [u8] {
        &mut self.pages[place.page as usize].bytes[place.range()]
    }

    /// The value's length must suit.
    pub(super) fn insert(&mut self, value: &[u8], hash: u64, volatile: bool) -> Place {
        let (size, len) = (record_size(value.len()), value.len() as u16);
        self.memory[usize::from(volatile)] += size;
        if let Some(hole) = self.hole.filter(|hole| self.size(*hole) == size) {
            // An overwrite keeps the key, and so the hash.
            let place = Place { len, ..hole };
            self.get_mut(place).copy_from_slice(value);
            self.hole = None;
            return place;
        }
        let place = self.vacancy(size, len);
        let bytes = &mut self.pages[place.page as usize].bytes;
        bytes.extend_from_slice(value);
        end_record(bytes, place.start() + size, hash);
        place
    }

    /// Replaces a range of a value with `len` bytes of any content. Its new length must suit. Call
    /// `close_hole` next.
    #[inline]
    pub(super) fn resize_range(
        &mut self,
        old: Place,
        (range, len): (Range<usize>, usize),
        (hash, volatile): (u64, bool),
    ) -> Place {
        let (old_len, start) = (usize::from(old.len), old.start());
        let (new_len, old_size) = (old_len - range.len() + len, self.size(old));
        let tail = start + range.end..start + old_len;
        // A value that shrinks a little keeps its record, so that a queue does not move back and forth.
        if (old_size - old_size / 4..=old_size).contains(&(new_len + HASH_BYTES)) {
            let bytes = &mut self.pages[old.page as usize].bytes;
            bytes.copy_within(tail, start + range.start + len);
            let len = new_len as u16;
            return Place { len, ..old };
        }
        let size = record_size(new_len);
        let new = self.vacancy(size, new_len as u16);
        let pages = self.pages.get2_mut(old.page as usize, new.page as usize);
        let (from, to) = pages.expect("each class has its own pages");
        (to.bytes).extend_from_slice(&from.bytes[start..start + range.start]);
        to.bytes.resize(to.bytes.len() + len, 0);
        to.bytes.extend_from_slice(&from.bytes[tail]);
        end_record(&mut to.bytes, new.start() + size, hash);
        self.memory[usize::from(volatile)] += size;
        self.remove(old, volatile);
        new
    }

    /// The place of a class's next record, which the caller adds to its page.
    fn vacancy(&mut self, record_size: usize, len: u16) -> Place {
        let class = self.classes.entry(record_size).or_default();
        let has_room = |page: &Page| page.bytes.len() < page.bytes.capacity();
        if !(class.pages.last()).is_some_and(|page| has_room(&self.pages[*page as usize])) {
            let bytes = Vec::with_capacity(record_size * page_len(record_size, class.len));
            self.reserved += allocated_size(bytes.capacity());
            let page = u32::try_from(self.pages.insert(Page { bytes, record_size }));
            class.pages.push(page.expect("memory runs out first"));
        }
        class.len += 1;
        let page = class.pages[class.pages.len() - 1];
        let offset = (self.pages[page as usize].bytes.len() / ALIGNMENT) as u16;
        Place { page, offset, len }
    }

    /// Counts a value for a key that has got a deadline, or lost it.
    pub(super) fn recount(&mut self, place: Place, volatile: bool) {
        self.memory[usize::from(!volatile)] -= self.size(place);
        self.memory[usize::from(volatile)] += self.size(place);
    }

    /// Call `close_hole` next, or after an `insert` for the same key.
    pub(super) fn remove(&mut self, place: Place, volatile: bool) {
        debug_assert!(self.hole.is_none());
        self.memory[usize::from(volatile)] -= self.size(place);
        self.hole = Some(place);
    }

    #[must_use = "the moved value's key must get its new place"]
    pub(super) fn close_hole(&mut self) -> Option<Moved> {
        let to = self.hole.take()?;
        let size = self.size(to);
        let class = self.classes.get_mut(&size).expect("the record is live");
        let page = class.pages[class.pages.len() - 1];
        let start = self.pages[page as usize].bytes.len() - size;
        let offset = (start / ALIGNMENT) as u16;
        let from = Place { page, offset, ..to };
        if page != to.page {
            let pages = self.pages.get2_mut(to.page as usize, page as usize);
            let (holed, last) = pages.expect("both are live");
            holed.bytes[to.start()..][..size].copy_from_slice(&last.bytes[start..]);
        } else if from != to {
            (self.pages[page as usize].bytes).copy_within(start.., to.start());
        }
        let last = &mut self.pages[page as usize].bytes;
        let hash = u32::from_le_bytes(*last.last_chunk().expect("a record ends with a hash"));
        last.truncate(start);
        if start == 0 {
            self.reserved -= allocated_size(self.pages.remove(page as usize).bytes.capacity());
            if self.pages.is_empty() {
                self.pages = Slab::new();
            }
            class.pages.pop();
        }
        class.len -= 1;
        if class.len == 0 {
            self.classes.remove(&size);
        }
        let least = u64::from(hash) << 32;
        let hashes = least..=least | u64::from(u32::MAX);
        (from != to).then_some(Moved { hashes, from, to })
    }
}

impl Defragment for PagedValues {
    fn defragment(&mut self, mover: &mut Mover) {
        mover.slab(&mut self.pages, |mover, page| mover.vec(&mut page.bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_and_pages_waste_little() {
        for len in (700..).take_while(|len| PagedValues::suits(*len)) {
            let size = record_size(len);
            assert!((len + HASH_BYTES..=len + len / 32 + HASH_BYTES).contains(&size));
            let page = size * page_len(size, 1 << 20);
            assert!(page.next_multiple_of(SLICE) - page <= page / 16, "{len}");
        }
    }

    #[test]
    fn values_survive_moves_and_memory_returns() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut paged, mut model) = (PagedValues::default(), Vec::<(Place, Vec<u8>, u64)>::new());
        for step in 0.. {
            let is_filling = step < 4000;
            let old = (!model.is_empty() && (!is_filling || rng.bool()))
                .then(|| model.swap_remove(rng.usize(..model.len())));
            if let Some((place, value, _)) = &old {
                assert_eq!(paged.get(*place), value);
                paged.remove(*place, false);
            }
            if is_filling {
                let len = rng.choice([1000, 4080, 16_360]).unwrap() + rng.usize(..18);
                let (value, hash) = (vec![rng.u8(..); len], old.map_or(rng.u64(..), |old| old.2));
                model.push((paged.insert(&value, hash, false), value, hash));
            }
            if let Some(moved) = paged.close_hole() {
                let owner = (model.iter_mut()).find(|(place, ..)| moved.follow(*place).is_some());
                let (place, _, hash) = owner.unwrap();
                assert!(moved.hashes.contains(hash));
                *place = moved.follow(*place).unwrap();
            }
            let classes = paged.classes.len();
            assert!(paged.slack() <= paged.memory(false) / 4 + classes * SLICE);
            if model.is_empty() {
                break;
            }
        }
        assert_eq!((paged.reserved, paged.largest()), (0, 0));
    }
}
