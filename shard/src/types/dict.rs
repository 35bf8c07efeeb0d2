//! The table behind large sets and hashes: byte-string keys, each with a value and perhaps a deadline.
//!
//! An element is one record in [`Cells`], found through an [`Index`]. So it needs no allocation or
//! pointer of its own, growth never pauses, and the n-th element is found by arithmetic.
//!
//! ```text
//! | number: (key length + 1) << 2 | flags | key | value: an item, if flagged | deadline: a number, if flagged |
//! | 0 | number: its place in the spill list |
//! ```
//!
//! The second form stands for a record that is too large for a cell. An empty value takes no room.

mod allocations;

use std::collections::BTreeSet;

use slab::Slab;

use super::frozen::{Elements, Found, Freeze, Frozen};
use super::packed::{Gap, Reader, item_len, varint_len};
use crate::table::{Cells, Handle, Index, KeyedHash, MAX_CELL, scan_page, stays_in};
use crate::{Millis, allocated_size};

const HAS_VALUE: u64 = 1;
const HAS_DEADLINE: u64 = 2;
const SPILLED: u8 = 0;
/// What an entry of the deadline tree costs when its nodes are two-thirds full.
const BYTES_PER_DEADLINE: usize = 24;
const DEADLINE_ROOT_BYTES: usize = 160;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Element<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) value: &'a [u8],
    /// Positive.
    pub(crate) deadline: Option<Millis>,
}

impl<'a> Element<'a> {
    /// An element without a deadline.
    #[inline]
    pub(crate) fn new(key: &'a [u8], value: &'a [u8]) -> Self {
        let deadline = None;
        Self {
            key,
            value,
            deadline,
        }
    }

    #[inline]
    pub(super) fn read(record: &'a [u8]) -> Self {
        let mut reader = Reader::new(record);
        let header = reader.varint();
        Self {
            key: reader.raw((header >> 2) as usize - 1),
            value: if header & HAS_VALUE != 0 {
                reader.item()
            } else {
                &[]
            },
            deadline: (header & HAS_DEADLINE != 0).then(|| reader.varint() as Millis),
        }
    }

    fn header(self) -> u64 {
        (self.key.len() as u64 + 1) << 2
            | if self.value.is_empty() { 0 } else { HAS_VALUE }
            | self.deadline.map_or(0, |_| HAS_DEADLINE)
    }

    pub(super) fn record_len(self) -> usize {
        varint_len(self.header())
            + self.key.len()
            + if self.value.is_empty() {
                0
            } else {
                item_len(self.value)
            }
            + self
                .deadline
                .map_or(0, |deadline| varint_len(deadline as u64))
    }

    pub(super) fn write(self, record: &mut [u8]) {
        let mut gap = Gap(record);
        gap.varint(self.header()).raw(self.key);
        if !self.value.is_empty() {
            gap.item(self.value);
        }
        if let Some(deadline) = self.deadline {
            gap.varint(deadline as u64);
        }
    }
}

#[derive(Clone)]
struct ElementStore {
    cells: Cells,
    spills: Slab<Box<[u8]>>,
    spilled_bytes: usize,
}

impl ElementStore {
    #[inline]
    fn spill_number(cell: &[u8]) -> Option<usize> {
        (cell[0] == SPILLED).then(|| Reader::new(&cell[1..]).varint() as usize)
    }

    #[inline]
    fn get(&self, handle: Handle) -> Element<'_> {
        let cell = self.cells.get(handle);
        Element::read(Self::spill_number(cell).map_or(cell, |number| &self.spills[number]))
    }

    fn add(&mut self, element: Element) -> Handle {
        let len = element.record_len();
        if len <= MAX_CELL {
            let handle = self.cells.allocate(len);
            element.write(self.cells.get_mut(handle));
            return handle;
        }
        let mut record = vec![0; len].into_boxed_slice();
        element.write(&mut record);
        self.spilled_bytes += allocated_size(len);
        if self.spills.len() == self.spills.capacity() {
            self.spills.reserve_exact(1 + self.spills.len() / 8);
        }
        let number = self.spills.insert(record) as u64;
        let handle = self.cells.allocate(1 + varint_len(number));
        Gap(self.cells.get_mut(handle))
            .raw(&[SPILLED])
            .varint(number);
        handle
    }

    /// Writes over a record if the new one suits its cell.
    fn overwrite(&mut self, handle: Handle, element: Element) -> bool {
        let cell = self.cells.get_mut(handle);
        let fits = cell[0] != SPILLED && stays_in(cell, element.record_len());
        if fits {
            element.write(cell);
        }
        fits
    }

    /// Leaves an empty record in its place.
    fn take_spill(&mut self, number: usize) -> Vec<u8> {
        let record = std::mem::take(&mut self.spills[number]).into_vec();
        self.spilled_bytes -= allocated_size(record.len());
        record
    }

    /// Changes the end of a spilled record, so that its value is not copied.
    fn set_spilled_deadline(&mut self, number: usize, deadline: Option<Millis>) {
        let mut record = self.take_spill(number);
        let element = Element {
            deadline,
            ..Element::read(&record)
        };
        let (header, len) = (element.header(), element.record_len());
        record.reserve_exact(len.saturating_sub(record.len()));
        record.resize(len, 0);
        Gap(&mut record).varint(header);
        if let Some(deadline) = deadline {
            Gap(&mut record[len - varint_len(deadline as u64)..]).varint(deadline as u64);
        }
        self.spilled_bytes += allocated_size(len);
        self.spills[number] = record.into();
    }

    /// See [`Cells::free`].
    fn free(&mut self, handle: Handle) -> Option<Handle> {
        if let Some(number) = Self::spill_number(self.cells.get(handle)) {
            self.spilled_bytes -= allocated_size(self.spills.remove(number).len());
        }
        self.cells.free(handle)
    }
}

/// A deadline and a handle, in that order. At 12 bytes, the tree's nodes are a size class smaller than
/// at 16.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Timer([u32; 3]);

impl Timer {
    const HANDLE_BITS: u32 = 40;

    fn new(deadline: Millis, handle: Handle) -> Self {
        Self::numbered((deadline as u128) << Self::HANDLE_BITS | u128::from(handle))
    }

    fn numbered(number: u128) -> Self {
        Self([64, 32, 0].map(|shift| (number >> shift) as u32))
    }

    fn number(self) -> u128 {
        (self.0.iter()).fold(0, |number, word| number << 32 | u128::from(*word))
    }

    fn deadline(self) -> Millis {
        (self.number() >> Self::HANDLE_BITS) as Millis
    }

    fn handle(self) -> Handle {
        (self.number() % (1 << Self::HANDLE_BITS)) as Handle
    }
}

/// See the module's description.
#[derive(Clone)]
pub(crate) struct Dict {
    hasher: KeyedHash,
    index: Index,
    records: ElementStore,
    deadlines: BTreeSet<Timer>,
    frozen: Frozen<Elements>,
}

impl Dict {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            hasher: KeyedHash::new(seed),
            index: Index::snug(),
            records: ElementStore {
                cells: Cells::snug(),
                spills: Slab::new(),
                spilled_bytes: 0,
            },
            deadlines: BTreeSet::new(),
            frozen: Frozen::default(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.index.len()
    }

    /// Heap bytes, in constant time.
    pub(crate) fn memory(&self) -> usize {
        self.index.memory()
            + self.records.cells.memory()
            + self.records.spills.capacity() * size_of::<Box<[u8]>>()
            + self.records.spilled_bytes
            + self.deadlines.len() * BYTES_PER_DEADLINE
            + usize::from(!self.deadlines.is_empty()) * DEADLINE_ROOT_BYTES
    }

    #[inline]
    fn find(&self, hash: u64, key: &[u8]) -> Option<Handle> {
        self.index
            .find(hash, |handle| self.records.get(handle).key == key)
    }

    fn hash_of(&self, handle: Handle) -> u64 {
        self.hasher.of(self.records.get(handle).key)
    }

    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Option<Element<'_>> {
        Some(self.records.get(self.find(self.hasher.of(key), key)?))
    }

    /// The element at `position < len()`, in an order that any change may alter.
    pub(crate) fn nth(&self, position: usize) -> Element<'_> {
        self.records.get(self.records.cells.nth(position))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Element<'_>> {
        (self.records.cells.handles()).map(|handle| self.records.get(handle))
    }

    /// A page of a scan, and the next cursor.
    pub(crate) fn scan(&self, cursor: u64, count: usize) -> (Vec<Element<'_>>, u64) {
        scan_page(cursor, count, self.len(), |hashes| {
            let handles = self.index.scan(hashes, |handle| self.hash_of(handle));
            handles.map(|handle| self.records.get(handle))
        })
    }

    /// Adds an element or replaces the one with its key. Tells whether the key is new.
    pub(crate) fn insert(&mut self, element: Element) -> bool {
        let hash = self.hasher.of(element.key);
        let Some(old) = self.find(hash, element.key) else {
            let handle = self.records.add(element);
            let hash_of = |handle| self.hasher.of(self.records.get(handle).key);
            self.index.insert(hash, handle, hash_of);
            self.schedule(element.deadline, handle);
            return true;
        };
        // A spilled record is never written over, and `free` preserves it without a copy.
        if let Some(frozen) = self.frozen.if_frozen()
            && ElementStore::spill_number(self.records.cells.get(old)).is_none()
        {
            frozen.preserve(old, self.records.get(old));
        }
        self.unschedule(old);
        if self.records.overwrite(old, element) {
            self.schedule(element.deadline, old);
        } else {
            let handle = self.records.add(element);
            self.index.rename(hash, old, handle);
            self.schedule(element.deadline, handle);
            self.free(old);
        }
        false
    }

    /// Sets or clears the deadline of a key, if it exists.
    pub(crate) fn set_deadline(&mut self, key: &[u8], deadline: Option<Millis>) {
        let Some(handle) = self.find(self.hasher.of(key), key) else {
            return;
        };
        let cell = self.records.cells.get(handle);
        if let Some(number) = ElementStore::spill_number(cell) {
            if let Some(frozen) = self.frozen.if_frozen() {
                frozen.preserve(handle, self.records.get(handle));
            }
            self.unschedule(handle);
            self.records.set_spilled_deadline(number, deadline);
            self.schedule(deadline, handle);
        } else {
            let mut copy = [0; MAX_CELL];
            copy[..cell.len()].copy_from_slice(cell);
            self.insert(Element {
                deadline,
                ..Element::read(&copy)
            });
        }
    }

    /// Tells whether the key was there.
    pub(crate) fn remove(&mut self, key: &[u8]) -> bool {
        let hash = self.hasher.of(key);
        (self
            .find(hash, key)
            .map(|handle| self.remove_at(hash, handle)))
        .is_some()
    }

    /// Removes the element that `nth` gives.
    pub(crate) fn remove_nth(&mut self, position: usize) {
        let handle = self.records.cells.nth(position);
        self.remove_at(self.hash_of(handle), handle);
    }

    pub(crate) fn next_deadline(&self) -> Option<Millis> {
        self.deadlines.first().map(|timer| timer.deadline())
    }

    /// The elements that have deadlines, earliest first.
    pub(crate) fn by_deadline(&self) -> impl Iterator<Item = Element<'_>> {
        (self.deadlines.iter()).map(|timer| self.records.get(timer.handle()))
    }

    /// Removes up to `limit` elements whose deadlines are before `now`, and tells how many.
    pub(crate) fn expire(&mut self, now: Millis, limit: usize) -> usize {
        let mut removed = 0;
        while removed < limit
            && let Some(&timer) = self.deadlines.first()
            && timer.deadline() < now
        {
            self.remove_at(self.hash_of(timer.handle()), timer.handle());
            removed += 1;
        }
        removed
    }

    fn remove_at(&mut self, hash: u64, handle: Handle) {
        self.unschedule(handle);
        self.index.remove(hash, handle);
        self.free(handle);
    }

    fn schedule(&mut self, deadline: Option<Millis>, handle: Handle) {
        if let Some(deadline) = deadline {
            self.deadlines.insert(Timer::new(deadline, handle));
        }
    }

    fn unschedule(&mut self, handle: Handle) {
        if let Some(deadline) = self.records.get(handle).deadline {
            self.deadlines.remove(&Timer::new(deadline, handle));
        }
    }

    /// Frees a record that nothing refers to, and follows the one that moves into its cell.
    fn free(&mut self, handle: Handle) {
        if let Some(frozen) = self.frozen.if_frozen() {
            match ElementStore::spill_number(self.records.cells.get(handle)) {
                Some(number) => frozen.preserve_record(handle, || self.records.take_spill(number)),
                None => frozen.preserve(handle, self.records.get(handle)),
            }
            let last = self.records.cells.last_of_class(handle);
            if last != handle {
                frozen.preserve_moved(last, handle, self.records.get(last));
            }
        }
        if let Some(moved) = self.records.free(handle) {
            self.index.rename(self.hash_of(handle), moved, handle);
            if let Some(deadline) = self.records.get(handle).deadline {
                self.deadlines.remove(&Timer::new(deadline, moved));
                self.deadlines.insert(Timer::new(deadline, handle));
            }
        }
    }

    pub(crate) fn freeze(&mut self, freeze: &Freeze) {
        let stores = std::slice::from_ref(&self.records.cells);
        self.frozen = Frozen::new(Elements::new(stores, freeze));
    }

    /// An element that it had when it was frozen: the same one until `advance_frozen`.
    #[inline]
    pub(crate) fn frozen_element(&mut self) -> Option<Element<'_>> {
        Some(match self.frozen.get_mut().current(Elements::last_due)? {
            Found::InPlace(handle) => self.records.get(handle),
            Found::SetAside(element) => element,
        })
    }

    #[inline]
    pub(crate) fn advance_frozen(&mut self) {
        self.frozen.get_mut().advance();
    }

    pub(crate) fn thaw(&mut self) -> impl Send + use<> {
        self.frozen.thaw()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn agrees_with_a_map() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut dict, mut model) = (Dict::new(1), BTreeMap::new());
        for now in 1..6000 {
            let key = (rng
                .u8(..60)
                .to_string()
                .repeat([0, 1, 20, 600][rng.usize(..4)]))
            .into_bytes();
            match rng.u8(..10) {
                0 | 1 => assert_eq!(dict.remove(&key), model.remove(&key).is_some()),
                2 if dict.len() > 0 => {
                    let position = rng.usize(..dict.len());
                    model.remove(dict.nth(position).key).unwrap();
                    dict.remove_nth(position);
                }
                3 => {
                    let before = model.len();
                    model.retain(|_, (_, at): &mut (_, Option<_>)| at.is_none_or(|at| at >= now));
                    let due = before - model.len();
                    assert_eq!(dict.expire(now, 1), due.min(1));
                    assert_eq!(dict.expire(now, usize::MAX), due.saturating_sub(1));
                }
                _ => {
                    let value = vec![rng.u8(..); [0, 3, 4, 200, 1015, 3000][rng.usize(..6)]];
                    let deadline = rng.bool().then(|| now + rng.i64(0..300));
                    let is_new = dict.insert(Element {
                        deadline,
                        ..Element::new(&key, &value)
                    });
                    assert_eq!(
                        is_new,
                        model.insert(key.clone(), (value, deadline)).is_none()
                    );
                }
            }
            let found = dict
                .get(&key)
                .map(|found| (found.value.to_vec(), found.deadline));
            assert_eq!((found.as_ref(), dict.len()), (model.get(&key), model.len()));
            assert_eq!(
                dict.next_deadline(),
                model.values().filter_map(|(_, at)| *at).min()
            );
        }
        let keys: BTreeSet<_> = dict.iter().map(|element| element.key).collect();
        assert!(keys.into_iter().eq(model.keys()));
        model.keys().for_each(|key| assert!(dict.remove(key)));
        assert_eq!(
            (dict.records.spilled_bytes, dict.records.cells.used()),
            (0, 0)
        );
    }

    #[test]
    fn a_scan_sees_each_lasting_key_once_while_the_table_grows() {
        let (mut dict, mut added) = (Dict::new(2), 0u32..);
        let mut grow = |dict: &mut Dict, count| {
            for key in added.by_ref().take(count) {
                dict.insert(Element::new(&key.to_be_bytes(), b""));
            }
        };
        grow(&mut dict, 1000);
        let (mut seen, mut cursor) = (Vec::new(), 0);
        while seen.is_empty() || cursor != 0 {
            let (found, next) = dict.scan(cursor, 50);
            seen.extend(
                found
                    .iter()
                    .map(|found| u32::from_be_bytes(found.key.try_into().unwrap())),
            );
            cursor = next;
            grow(&mut dict, 100);
        }
        seen.sort();
        assert!(seen.into_iter().take(1000).eq(0..1000));
    }
}
