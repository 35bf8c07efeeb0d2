//! The top items: a binary min-heap on count, with an index from item to entry.
//!
//! The heap always has `k` entries; an unused one has count 0 and no item. Items stay in their cells
//! while the entries that name them move, so the index changes only when an item comes or goes.

use std::collections::BTreeMap;
use std::ops::Range;

use hashbrown::HashTable;

use crate::memory::allocated_size;
use crate::snapshot::Charge;
use crate::types::frozen::{Freeze, Frozen, Pages};

/// An entry, its cell, and at worst its share of the index.
pub(super) const BYTES_PER_ENTRY: usize = size_of::<HeapEntry>() + size_of::<ItemCell>() + 24;

/// A heap entry's item, fingerprint and count, which are empty and zero if it is unused.
pub(crate) type Leader<'a> = (&'a [u8], u32, u32);

#[derive(Clone, Copy, Default)]
struct HeapEntry {
    count: u32,
    cell: u32,
}

#[derive(Clone)]
struct ItemCell {
    item: Option<Box<[u8]>>,
    fingerprint: u32,
    /// Where its entry is in the heap.
    position: u32,
}

impl ItemCell {
    fn leader(&self, count: u32) -> Leader<'_> {
        let item = self.item.as_deref().unwrap_or_default();
        (item, self.fingerprint, count)
    }

    fn memory_set_aside(&self) -> usize {
        2 * size_of::<(u32, Self)>() + allocated_size(self.leader(0).0.len())
    }
}

/// How far a snapshot is.
struct Reading {
    heap: Pages<HeapEntry>,
    /// What the cells that are due used to hold, if they have changed.
    cells: BTreeMap<u32, ItemCell>,
    /// A bit for each cell that is no longer due.
    released: Vec<u8>,
    charge: Charge,
}

#[derive(Clone)]
pub(crate) struct Leaders {
    heap: Box<[HeapEntry]>,
    cells: Box<[ItemCell]>,
    /// The taken cells.
    index: HashTable<u32>,
    item_memory: usize,
    frozen: Frozen<Reading>,
}

fn spread(fingerprint: u32) -> u64 {
    u64::from(fingerprint) << 32 | u64::from(fingerprint)
}

impl Leaders {
    pub(super) fn new(k: usize) -> Self {
        let cell = |position| ItemCell {
            item: None,
            fingerprint: 0,
            position,
        };
        Self {
            heap: (0..k as u32)
                .map(|cell| HeapEntry { count: 0, cell })
                .collect(),
            cells: (0..k as u32).map(cell).collect(),
            index: HashTable::with_capacity(k),
            item_memory: 0,
            frozen: Frozen::default(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.heap.len()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        allocated_size(size_of_val(&*self.heap))
            + allocated_size(size_of_val(&*self.cells))
            + allocated_size(self.index.allocation_size())
            + self.item_memory
    }

    /// The root's count.
    pub(super) fn lowest(&self) -> u32 {
        self.heap[0].count
    }

    /// The items and their counts, in heap order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&[u8], u32)> {
        (self.heap.iter()).filter_map(|entry| {
            Some((
                self.cells[entry.cell as usize].item.as_deref()?,
                entry.count,
            ))
        })
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = Leader<'_>> {
        (self.heap.iter()).map(|entry| self.cells[entry.cell as usize].leader(entry.count))
    }

    pub(super) fn fill(&mut self, position: usize, item: &[u8], fingerprint: u32, count: u32) {
        self.store_item(self.heap[position].cell, item, fingerprint);
        self.heap[position].count = count;
    }

    /// The item's position in the heap.
    pub(super) fn find(&self, item: &[u8], fingerprint: u32) -> Option<usize> {
        let holds_item = |&cell: &u32| self.cells[cell as usize].item.as_deref() == Some(item);
        let &cell = self.index.find(spread(fingerprint), holds_item)?;
        Some(self.cells[cell as usize].position as usize)
    }

    /// Records an item's count, if that is not below the root's. Returns the item that it expels.
    pub(super) fn offer(&mut self, item: &[u8], fingerprint: u32, count: u32) -> Option<Box<[u8]>> {
        if count < self.lowest() {
            return None;
        }
        let (position, expelled) = match self.find(item, fingerprint) {
            Some(position) => (position, None),
            None => (0, self.store_item(self.heap[0].cell, item, fingerprint)),
        };
        let cell = self.heap[position].cell;
        self.sink(position, HeapEntry { count, cell });
        expelled
    }

    fn store_item(&mut self, number: u32, item: &[u8], fingerprint: u32) -> Option<Box<[u8]>> {
        let cell = &mut self.cells[number as usize];
        if let Some(reading) = self.frozen.if_frozen()
            && reading.released[number as usize / 8] >> (number % 8) & 1 == 0
        {
            reading.cells.entry(number).or_insert_with(|| {
                reading.charge.add(cell.memory_set_aside());
                cell.clone()
            });
        }
        if let Ok(entry) = (self.index).find_entry(spread(cell.fingerprint), |&n| n == number) {
            entry.remove();
        }
        let expelled = cell.item.replace(item.into());
        cell.fingerprint = fingerprint;
        self.item_memory += allocated_size(item.len());
        self.item_memory -= expelled.as_ref().map_or(0, |old| allocated_size(old.len()));
        let rehash = |&cell: &u32| spread(self.cells[cell as usize].fingerprint);
        self.index
            .insert_unique(spread(fingerprint), number, rehash);
        expelled
    }

    /// An entry passes an equal child on its first step only. That decides which of several equal
    /// items is expelled next, and is RedisBloom's order.
    fn sink(&mut self, start: usize, entry: HeapEntry) {
        let mut at = start;
        while let Some(child) =
            (2 * at + 1..self.len().min(2 * at + 3)).min_by_key(|&child| self.heap[child].count)
        {
            let count = self.heap[child].count;
            if count > entry.count || (count == entry.count && at != start) {
                break;
            }
            self.put(at, self.heap[child]);
            at = child;
        }
        self.put(at, entry);
    }

    fn put(&mut self, position: usize, entry: HeapEntry) {
        if let Some(reading) = self.frozen.if_frozen() {
            (reading.heap).preserve(0, &self.heap, position..position + 1);
        }
        self.heap[position] = entry;
        self.cells[entry.cell as usize].position = position as u32;
    }

    /// Returns the numbers of the heap's pages.
    pub(crate) fn freeze(&mut self, freeze: &Freeze) -> Range<usize> {
        let released = vec![0; self.len().div_ceil(8)];
        self.frozen = Frozen::new(Reading {
            heap: Pages::new([self.len()], freeze),
            cells: BTreeMap::new(),
            charge: freeze.gauge.charge(released.len()),
            released,
        });
        self.frozen.get().heap.extent(0..1).0
    }

    /// A page of the heap as it was when it was frozen.
    pub(crate) fn frozen_page(&self, page: usize) -> Vec<Leader<'_>> {
        let Reading { heap, cells, .. } = self.frozen.get();
        let leader = |&HeapEntry { count, cell }: &HeapEntry| {
            (cells.get(&cell).unwrap_or(&self.cells[cell as usize])).leader(count)
        };
        heap.read(page, |_| &self.heap).iter().map(leader).collect()
    }

    /// The first page that was due will not be read again.
    pub(crate) fn release_page(&mut self, page: usize) {
        let reading = self.frozen.get_mut();
        for entry in reading.heap.read(page, |_| &self.heap).iter() {
            reading.released[entry.cell as usize / 8] |= 1 << (entry.cell % 8);
            if let Some(cell) = reading.cells.remove(&entry.cell) {
                reading.charge.remove(cell.memory_set_aside());
            }
        }
        reading.heap.release_before(page + 1);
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
    fn holds_what_a_map_of_the_highest_counts_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut leaders, mut model) = (Leaders::new(20), BTreeMap::new());
        let mut counts = [0; 60];
        for _ in 0..5000 {
            let number = rng.usize(..counts.len());
            counts[number] += rng.u32(1..4);
            let (item, count) = (vec![b'x'; number], counts[number]);
            let lowest = leaders.lowest();
            // Few fingerprints, so that items share them.
            if let Some(expelled) = leaders.offer(&item, number as u32 % 7, count) {
                assert_eq!(model.values().min(), Some(&lowest));
                assert_eq!(model.remove(&*expelled), Some(lowest));
            }
            if count >= lowest {
                model.insert(item, count);
            }
        }
        let held = leaders.iter().map(|(item, count)| (item.to_vec(), count));
        assert_eq!(held.collect::<BTreeMap<_, _>>(), model);
        let memory: usize = model.keys().map(|item| allocated_size(item.len())).sum();
        assert_eq!((leaders.index.len(), leaders.item_memory), (20, memory));
    }
}
