//! A Cuckoo filter, with RedisBloom's sizing, hashing and placement, so that its dumps load here.
//!
//! It is a list of tables. A table has a power of two of buckets, and a bucket has a few one-byte
//! slots, each 0 or an item's fingerprint. An item has two buckets in each table, and either one
//! follows from the other and the fingerprint, so a fingerprint can be moved aside without its item.
//! Nothing is random: the same commands build the same bytes.

mod dump;
#[cfg(test)]
mod tests;

use std::mem;
use std::ops::Range;

pub(crate) use dump::{HEADER_LEN, Header};

use crate::memory::allocated_size;
use crate::table::prefetch;
use crate::types::frozen::{Frozen, Paged, Pages};
use crate::types::sketch::{Sketch, murmur64};

pub(crate) const MAX_BUCKET_SIZE: usize = 255;
pub(crate) const MAX_ITERATIONS: usize = 65_535;
pub(crate) const MAX_EXPANSION: usize = 32_768;

/// Compaction only saves memory, so it may stop once it has looked at this many slots.
const MAX_COMPACTION_STEPS: usize = 1 << 30;

/// A fingerprint, and a number whose low bits are one of its buckets in any table.
#[derive(Clone, Copy)]
pub(crate) struct ItemHash {
    fingerprint: u8,
    home: usize,
}

impl ItemHash {
    #[inline]
    pub(crate) fn of(item: &[u8]) -> Self {
        let hash = murmur64(item, 0);
        Self {
            fingerprint: (hash % 255) as u8 + 1,
            home: hash as usize,
        }
    }

    /// The same fingerprint at its other bucket.
    #[inline]
    fn partner(self) -> Self {
        let home = self.home ^ usize::from(self.fingerprint).wrapping_mul(0x5bd1_e995);
        Self { home, ..self }
    }
}

#[derive(Clone)]
struct Subfilter {
    slots: Box<[u8]>,
    /// One less than the number of buckets.
    mask: usize,
    bucket_size: u32,
    /// Its place in the filter.
    number: u32,
}

/// A table that is dropped holds only zeros, which is what a snapshot reads in its place.
type Originals = Frozen<Pages<u8>>;

impl Subfilter {
    #[inline]
    fn bucket_size(&self) -> usize {
        self.bucket_size as usize
    }

    /// Returns what the slot held.
    #[inline]
    fn set(&mut self, slot: usize, fingerprint: u8, frozen: &mut Originals) -> u8 {
        frozen.preserve(self.number as usize, &self.slots, slot);
        mem::replace(&mut self.slots[slot], fingerprint)
    }

    #[inline]
    fn bucket(&self, mark: ItemHash) -> Range<usize> {
        let start = (mark.home & self.mask) * self.bucket_size();
        start..start + self.bucket_size()
    }

    /// The first slot of the mark's own bucket that holds `wanted`.
    #[inline]
    fn find_at_home(&self, mark: ItemHash, wanted: u8) -> Option<usize> {
        self.bucket(mark).find(|&slot| self.slots[slot] == wanted)
    }

    /// Replaces the first `old` in the mark's two buckets, and tells whether there was one.
    #[inline]
    fn replace(&mut self, mark: ItemHash, old: u8, new: u8, frozen: &mut Originals) -> bool {
        let slot =
            (self.find_at_home(mark, old)).or_else(|| self.find_at_home(mark.partner(), old));
        slot.map(|slot| self.set(slot, new, frozen)).is_some()
    }

    #[inline]
    fn place(&mut self, mark: ItemHash, frozen: &mut Originals) -> bool {
        self.replace(mark, 0, mark.fingerprint, frozen)
    }

    #[inline]
    fn count(&self, mark: ItemHash) -> usize {
        let [first, second] = [mark, mark.partner()].map(|at| &self.slots[self.bucket(at)]);
        (first.iter().chain(second))
            .filter(|&&slot| slot == mark.fingerprint)
            .count()
    }

    fn exchange(&mut self, carried: &mut ItemHash, round: usize, frozen: &mut Originals) {
        let slot = self.bucket(*carried).start + round % self.bucket_size();
        carried.fingerprint = self.set(slot, carried.fingerprint, frozen);
    }

    /// Makes room by moving fingerprints to their other buckets. If that fails, it moves all back.
    fn displace(&mut self, mut carried: ItemHash, rounds: usize, frozen: &mut Originals) -> bool {
        for round in 0..rounds {
            self.exchange(&mut carried, round, frozen);
            carried = carried.partner();
            if let Some(slot) = self.find_at_home(carried, 0) {
                self.set(slot, carried.fingerprint, frozen);
                return true;
            }
        }
        for round in (0..rounds).rev() {
            carried = carried.partner();
            self.exchange(&mut carried, round, frozen);
        }
        false
    }

    /// Moves what fits into older tables, and tells whether that was everything.
    fn drain_into(
        &mut self,
        older: &mut [Self],
        steps: &mut usize,
        frozen: &mut Originals,
    ) -> bool {
        let mut is_empty = true;
        for slot in 0..self.slots.len() {
            let fingerprint = self.slots[slot];
            if fingerprint == 0 {
                continue;
            }
            if *steps > MAX_COMPACTION_STEPS {
                return false;
            }
            let home = slot / self.bucket_size();
            let moved = older.iter_mut().any(|table| {
                *steps += 2 * table.bucket_size();
                table.place(ItemHash { fingerprint, home }, frozen)
            });
            if moved {
                self.set(slot, 0, frozen);
            }
            is_empty &= moved;
        }
        is_empty
    }
}

/// What is fixed when a filter is made.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// Of the first table. A power of two.
    pub(crate) buckets: usize,
    pub(crate) bucket_size: usize,
    pub(crate) max_iterations: usize,
    /// A power of two, or 0 for a filter that does not grow.
    pub(crate) expansion: usize,
}

impl Shape {
    pub(crate) fn new(
        capacity: usize,
        bucket_size: usize,
        max_iterations: usize,
        expansion: usize,
    ) -> Self {
        Self {
            buckets: (capacity / bucket_size).next_power_of_two(),
            bucket_size,
            max_iterations,
            expansion: match expansion {
                0 => 0,
                factor => factor.next_power_of_two(),
            },
        }
    }

    /// The size of a table, counting from 0. It saturates.
    pub(crate) fn table_bytes(&self, table: usize) -> usize {
        (self.expansion.saturating_pow(table as u32))
            .saturating_mul(self.buckets)
            .saturating_mul(self.bucket_size)
    }

    /// About how many steps it takes to look into this many buckets.
    pub(crate) fn steps(&self, buckets: usize) -> usize {
        buckets * self.bucket_size.div_ceil(4)
    }
}

#[derive(Clone)]
pub(crate) struct Cuckoo {
    shape: Shape,
    /// Oldest first, and never empty.
    tables: Vec<Subfilter>,
    items: usize,
    /// Since the last compaction.
    deletes: usize,
    slot_memory: usize,
    frozen: Originals,
}

impl Paged for Cuckoo {
    type Word = u8;

    fn array(&self, number: usize) -> Option<&[u8]> {
        Some(&self.tables.get(number)?.slots)
    }

    fn pages(&self) -> &Originals {
        &self.frozen
    }

    fn pages_mut(&mut self) -> &mut Originals {
        &mut self.frozen
    }
}

impl Sketch for Cuckoo {
    fn heap_bytes(&self) -> usize {
        allocated_size(self.tables.capacity() * size_of::<Subfilter>()) + self.slot_memory
    }
}

impl Cuckoo {
    pub(crate) fn new(shape: Shape) -> Self {
        let mut filter = Self::without_tables(shape);
        filter.grow();
        filter
    }

    fn without_tables(shape: Shape) -> Self {
        Self {
            shape,
            tables: Vec::with_capacity(1),
            items: 0,
            deletes: 0,
            slot_memory: 0,
            frozen: Frozen::default(),
        }
    }

    /// What `grow` allocates, or `None` if the filter does not grow.
    pub(crate) fn growth_bytes(&self) -> Option<usize> {
        (self.shape.expansion > 0).then(|| self.shape.table_bytes(self.tables.len()))
    }

    pub(crate) fn grow(&mut self) {
        self.add_table(vec![0; self.shape.table_bytes(self.tables.len())].into());
    }

    fn add_table(&mut self, slots: Box<[u8]>) {
        let bytes = slots.len();
        self.slot_memory += allocated_size(bytes);
        self.tables.push(Subfilter {
            slots,
            mask: bytes / self.shape.bucket_size - 1,
            bucket_size: self.shape.bucket_size as u32,
            number: self.tables.len() as u32,
        });
    }

    pub(crate) fn shape(&self) -> Shape {
        self.shape
    }

    pub(crate) fn tables(&self) -> usize {
        self.tables.len()
    }

    pub(crate) fn items(&self) -> usize {
        self.items
    }

    pub(crate) fn deletes(&self) -> usize {
        self.deletes
    }

    /// Hashes an item and starts to load its buckets in the newest tables.
    #[inline]
    pub(crate) fn prepare(&self, item: &[u8]) -> ItemHash {
        let mark = ItemHash::of(item);
        for table in self.tables.iter().rev().take(4) {
            for at in [mark, mark.partner()] {
                prefetch(table.slots.as_ptr().wrapping_add(table.bucket(at).start));
            }
        }
        mark
    }

    #[inline]
    pub(crate) fn contains(&self, mark: ItemHash) -> bool {
        self.tables.iter().rev().any(|table| table.count(mark) > 0)
    }

    pub(crate) fn count(&self, mark: ItemHash) -> usize {
        self.tables.iter().map(|table| table.count(mark)).sum()
    }

    /// Tells whether there was room. If not, nothing has changed.
    #[inline]
    pub(crate) fn add(&mut self, mark: ItemHash) -> bool {
        let (newest, frozen) = (self.tables.len() - 1, &mut self.frozen);
        let is_added = self
            .tables
            .iter_mut()
            .rev()
            .any(|table| table.place(mark, frozen))
            || self.tables[newest].displace(mark, self.shape.max_iterations, frozen);
        self.items += usize::from(is_added);
        is_added
    }

    /// Removes one copy, and tells whether there was one.
    pub(crate) fn remove(&mut self, mark: ItemHash) -> bool {
        let erase =
            |table: &mut Subfilter| table.replace(mark, mark.fingerprint, 0, &mut self.frozen);
        if !self.tables.iter_mut().rev().any(erase) {
            return false;
        }
        // Loaded chunks may hold more fingerprints than their header says.
        self.items = self.items.saturating_sub(1);
        self.deletes += 1;
        if self.tables.len() > 1 && self.deletes > self.items / 10 {
            self.compact(false);
        }
        true
    }

    /// Moves fingerprints into older tables, and drops the newest tables if they empty. Unless it is
    /// `thorough`, it stops at the first table that does not.
    pub(crate) fn compact(&mut self, thorough: bool) {
        let mut steps = 0;
        for at in (1..self.tables.len()).rev() {
            let (older, newer) = self.tables.split_at_mut(at);
            let is_empty = newer[0].drain_into(older, &mut steps, &mut self.frozen);
            if is_empty && newer.len() == 1 {
                self.slot_memory -= allocated_size(newer[0].slots.len());
                self.tables.pop();
            } else if !thorough {
                break;
            }
        }
        self.deletes = 0;
    }
}
