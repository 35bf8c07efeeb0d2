//! The table behind large sets and hashes: byte-string keys, each with a value and perhaps a deadline.
//!
//! An element is one record in [`Cells`], found through an [`Index`]. So it needs no allocation or
//! pointer of its own, growth never pauses, and the n-th element is found by arithmetic.

mod allocations;
mod element;
mod store;
mod timers;

pub(crate) use element::Element;
use slab::Slab;
use store::ElementStore;
pub(crate) use store::MAX_UNSPILLED;
use timers::Timers;

use super::frozen::{Elements, Found, Freeze, Frozen};
use crate::Millis;
use crate::table::{Cells, Handle, Index, KeyedHash, scan_page};

/// See the module's description.
#[derive(Clone)]
pub(crate) struct Dict {
    hasher: KeyedHash,
    index: Index,
    records: ElementStore,
    timers: Timers,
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
            timers: Timers::default(),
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
            + self.timers.memory()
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
            let handle = self.add(element);
            let hash_of = |handle| self.hasher.of(self.records.get(handle).key);
            self.index.insert(hash, handle, hash_of);
            return true;
        };
        self.replace(hash, old, element);
        false
    }

    #[inline]
    fn add(&mut self, element: Element) -> Handle {
        let handle = self.records.add(element);
        (self.timers).change(&self.records, handle, None, element.deadline);
        handle
    }

    #[inline]
    fn replace(&mut self, hash: u64, old: Handle, element: Element) {
        let may_overwrite = match self.frozen.if_frozen() {
            None => true,
            // `free` preserves a spilled record without a copy.
            Some(_) if ElementStore::spill_number(self.records.cells.get(old)).is_some() => false,
            Some(frozen) => {
                frozen.preserve(old, self.records.get(old));
                true
            }
        };
        let deadline = self.records.get(old).deadline;
        if may_overwrite && self.records.overwrite(old, element) {
            (self.timers).change(&self.records, old, deadline, element.deadline);
        } else {
            let handle = self.add(element);
            self.index.rename(hash, old, handle);
            self.free(old);
        }
    }

    /// Sets or clears the deadline of a key, if it exists.
    pub(crate) fn set_deadline(&mut self, key: &[u8], deadline: Option<Millis>) {
        let hash = self.hasher.of(key);
        let Some(handle) = self.find(hash, key) else {
            return;
        };
        if let Some(frozen) = self.frozen.if_frozen() {
            frozen.preserve(handle, self.records.get(handle));
        }
        let old = self.records.get(handle).deadline;
        if self.records.set_deadline(handle, deadline) {
            return self.timers.change(&self.records, handle, old, deadline);
        }
        let value = self.records.get(handle).value.to_vec();
        let element = Element {
            deadline,
            ..Element::new(key, &value)
        };
        self.replace(hash, handle, element);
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
        self.timers.next_deadline()
    }

    /// The elements whose deadlines are before `now`, in the order in which `expire` takes them.
    pub(crate) fn expired(&self, now: Millis) -> impl Iterator<Item = Element<'_>> {
        (self.timers.due(&self.records, now)).map(|handle| self.records.get(handle))
    }

    /// Removes up to `limit` elements whose deadlines are before `now`, and tells how many.
    pub(crate) fn expire(&mut self, now: Millis, limit: usize) -> usize {
        // Each removal may change another element's handle, but not its hash.
        let due = self.expired(now).take(limit);
        let hashes: Vec<_> = due.map(|element| self.hasher.of(element.key)).collect();
        for &hash in &hashes {
            let is_it =
                |handle| self.records.get(handle).is_expired(now) && self.hash_of(handle) == hash;
            let handle = self.index.find(hash, is_it).expect("it was just found");
            self.remove_at(hash, handle);
        }
        hashes.len()
    }

    fn remove_at(&mut self, hash: u64, handle: Handle) {
        self.index.remove(hash, handle);
        self.free(handle);
    }

    /// Frees a record that nothing refers to, and follows the one that moves into its cell.
    fn free(&mut self, handle: Handle) {
        // The class's last cell goes, and the freed one gets its deadline.
        let deadlines = self.timers.next_deadline().map(|_| {
            let last = self.records.cells.last_of_class(handle);
            let [old, new] = [handle, last].map(|cell| self.records.get(cell).deadline);
            self.timers.change(&self.records, last, new, None);
            (old, new)
        });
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
            if let Some((old, new)) = deadlines {
                self.timers.change(&self.records, handle, old, new);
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
    use std::collections::{BTreeMap, BTreeSet};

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
                    let first = dict.expired(now).next().map(|first| first.key.to_vec());
                    assert_eq!(dict.expire(now, 1), due.min(1));
                    assert!(first.is_none_or(|key| dict.get(&key).is_none()));
                    assert_eq!(dict.expire(now, usize::MAX), due.saturating_sub(1));
                }
                4 => {
                    let deadline = rng.bool().then(|| now + rng.i64(0..300));
                    dict.set_deadline(&key, deadline);
                    model.entry(key.clone()).and_modify(|old| old.1 = deadline);
                }
                _ => {
                    let value = vec![rng.u8(..); [0, 3, 8, 9, 200, 3000, 5000][rng.usize(..7)]];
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
    fn the_next_deadline_stays_exact_over_many_pages() {
        let mut rng = fastrand::Rng::with_seed(3);
        let (mut dict, mut deadlines) = (Dict::new(3), BTreeMap::new());
        for key in 0..20_000u32 {
            let (key, deadline) = (key.to_be_bytes(), rng.i64(1000..1500));
            dict.insert(Element::new(&key, b""));
            dict.set_deadline(&key, Some(deadline));
            *deadlines.entry(deadline).or_insert(0) += 1;
        }
        assert!(dict.timers.memory() < 4 * dict.len());
        for (deadline, count) in deadlines {
            assert_eq!(dict.next_deadline(), Some(deadline));
            assert_eq!(dict.expire(deadline + 1, usize::MAX), count);
        }
        assert_eq!((dict.len(), dict.timers.memory()), (0, 0));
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
