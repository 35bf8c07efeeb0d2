//! The key table: one database's keys on one shard.
//!
//! An [`Index`] leads from a key's hash to its cell, and the cell holds the key, its deadline and a
//! small value together. Keys with and without deadlines are in separate [`Cells`], so that expiry
//! and the `volatile-*` policies look only at the former.

mod allocations;
mod capture;
mod cells;
mod deadlines;
mod due;
mod edit;
mod entry;
mod index;
mod packed_deadlines;
mod paged;
mod paging;
mod prefetching;
mod renumbering;
mod segment;
mod sizes;
mod slots;
mod spills;
#[cfg(test)]
mod tests;
mod weights;

use std::hash::Hasher;
use std::ops::RangeInclusive;

use capture::Capture;
pub(crate) use cells::{Cells, MAX_CELL, SECOND, cell_size, stays_in, store_of};
use deadlines::PageDeadlines;
pub(crate) use due::Due;
pub(crate) use entry::Entry;
use foldhash::SharedSeed;
use foldhash::quality::FoldHasher;
pub(crate) use index::{Handle, Index};
use packed_deadlines::{BYTES_PER_PACKED_DEADLINE, PackedDeadlines};
pub(crate) use paging::{join_shares, scan_page, scan_share};
use prefetching::Hints;
use sizes::Histogram;
use slots::SlotIndex;
pub(crate) use spills::Spill;
use spills::Spills;
use weights::Weights;

use crate::Millis;
use crate::kinds::Kind;
use crate::value::Object;

/// What a key's index bucket costs at the index's average load.
const INDEX_BYTES_PER_KEY: usize = 7;
/// And its words in the log of its hash slot.
const SLOT_BYTES_PER_KEY: usize = 6;
/// Set in the handle of a key with a deadline.
const VOLATILE: Handle = SECOND;

/// Asks the processor to load the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint and cannot fault.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is only a hint and cannot fault.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly));
    }
}

/// The addresses of the first and last byte that a lookup is about to read.
#[derive(Clone, Copy)]
pub(crate) struct CacheLines([usize; 2]);

impl CacheLines {
    #[inline(always)]
    fn new<T>(ends: [*const T; 2]) -> Self {
        Self(ends.map(<*const T>::addr))
    }

    /// Memory that is at hand anyway. To prefetch an unmapped address would take a page walk.
    #[inline(always)]
    fn none() -> Self {
        static HERE: u8 = 0;
        Self::new([&raw const HERE; 2])
    }

    #[inline(always)]
    pub(crate) fn prefetch(self) {
        for address in self.0 {
            prefetch(std::ptr::without_provenance::<u8>(address));
        }
    }
}

/// A keyed hash function for clients' bytes.
///
/// Every index has a seed of its own, because filling one index in another's hash order would
/// crowd a single segment at a time.
#[derive(Clone)]
pub(crate) struct KeyedHash(u64, SharedSeed);

impl KeyedHash {
    pub(crate) fn new(seed: u64) -> Self {
        // With a known shared seed, collisions can be built whatever the other seed is.
        Self(seed, SharedSeed::from_u64(!seed))
    }

    #[inline]
    pub(crate) fn of(&self, bytes: &[u8]) -> u64 {
        let mut hasher = FoldHasher::with_seed(self.0, &self.1);
        hasher.write(bytes);
        hasher.finish()
    }
}

/// Where a key is. Any change to another key may move it.
#[derive(Clone, Copy)]
pub(crate) struct Location {
    pub(crate) hash: u64,
    handle: Handle,
}

/// The cells and spills behind the index.
#[derive(Default)]
struct Store {
    /// For keys without and with a deadline.
    cells: [Cells; 2],
    spills: Spills,
}

impl Store {
    #[inline]
    fn cells(&self, handle: Handle) -> &Cells {
        &self.cells[store_of(handle)]
    }

    #[inline]
    fn cells_mut(&mut self, handle: Handle) -> &mut Cells {
        &mut self.cells[store_of(handle)]
    }

    #[inline]
    fn cell_mut(&mut self, handle: Handle) -> &mut [u8] {
        self.cells_mut(handle).get_mut(handle)
    }

    #[inline]
    fn entry(&self, handle: Handle) -> Entry<'_> {
        Entry {
            cell: self.cells(handle).get(handle),
            spills: &self.spills,
        }
    }
}

pub(crate) struct Table {
    hasher: KeyedHash,
    index: Index,
    store: Store,
    deadlines: PageDeadlines,
    packed_deadlines: PackedDeadlines,
    sizes: Histogram,
    /// Present in cluster mode.
    by_slot: Option<SlotIndex>,
    /// Holds a cell's contents while it moves to another size class.
    scratch: Vec<u8>,
    hints: Hints,
    mark: bool,
    capture: Option<Box<Capture>>,
    weights: Option<Box<Weights>>,
    /// It has one of those two, which must hear of each change beforehand.
    is_watched: bool,
}

impl Table {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            hasher: KeyedHash::new(seed),
            index: Index::default(),
            store: Store::default(),
            deadlines: PageDeadlines::default(),
            packed_deadlines: PackedDeadlines::default(),
            sizes: Histogram::default(),
            by_slot: None,
            scratch: Vec::new(),
            hints: Hints::default(),
            mark: false,
            capture: None,
            weights: None,
            is_watched: false,
        }
    }

    fn review_watching(&mut self) {
        self.is_watched = self.capture.is_some() || self.weights.is_some();
    }

    /// The number of keys, with those that have expired unnoticed.
    pub(crate) fn len(&self) -> usize {
        self.index.len()
    }

    /// The number of keys with a deadline.
    pub(crate) fn volatile_len(&self) -> usize {
        self.store.cells[1].len()
    }

    /// The number of keys whose values have parts that expire.
    #[inline]
    pub(crate) fn partly_volatile_len(&self) -> usize {
        self.store.spills.due_count() + self.packed_deadlines.len()
    }

    /// The objects whose contents may decide a snapshot's version.
    pub(crate) fn versioned(&self) -> impl Iterator<Item = (Kind, &dyn Object)> {
        self.store.spills.versioned()
    }

    pub(crate) fn deadline_sum(&self) -> i128 {
        self.deadlines.sum
    }

    /// What deleting all keys with a deadline, or all without, would free.
    pub(crate) fn memory(&self, volatile: bool) -> usize {
        let cells = &self.store.cells[usize::from(volatile)];
        let per_key = INDEX_BYTES_PER_KEY + self.by_slot.as_ref().map_or(0, |_| SLOT_BYTES_PER_KEY);
        cells.used()
            + cells.len() * per_key
            + self.store.spills.memory(volatile)
            + self.packed_deadlines.memory(volatile)
    }

    /// No key's value takes more.
    pub(crate) fn largest_value(&self) -> usize {
        self.store.spills.largest().max(MAX_CELL)
    }

    /// Bytes that are allocated for cells and spills, and hold none.
    pub(crate) fn slack(&self) -> usize {
        (self.store.cells.iter())
            .map(|cells| cells.memory() - cells.used())
            .sum::<usize>()
            + self.index.slack()
            + self.store.spills.slack()
    }

    #[inline]
    pub(crate) fn hash(&self, key: &[u8]) -> u64 {
        self.hasher.of(key)
    }

    /// Starts to load the index buckets that a lookup will read.
    #[inline]
    pub(crate) fn prefetch_buckets(&self, hash: u64) {
        self.index.prefetch(hash);
    }

    #[inline(always)]
    pub(crate) fn find(&self, hash: u64, key: &[u8]) -> Option<Location> {
        self.find_by(hash, |entry| entry.key() == key)
    }

    #[inline(always)]
    pub(crate) fn find_by(&self, hash: u64, is_match: impl Fn(Entry) -> bool) -> Option<Location> {
        let handle = self.index.find(
            hash,
            #[inline(always)]
            |handle| is_match(self.store.entry(handle)),
        )?;
        Some(Location { hash, handle })
    }

    #[inline]
    pub(crate) fn entry(&self, location: Location) -> Entry<'_> {
        self.store.entry(location.handle)
    }

    fn location(&self, handle: Handle) -> Location {
        let hash = self.hash(self.store.entry(handle).key());
        Location { hash, handle }
    }

    /// The key at `position < len()`. The first `volatile_len()` keys are those with a deadline.
    pub(crate) fn nth(&self, position: usize) -> Entry<'_> {
        self.store
            .entry(match position.checked_sub(self.volatile_len()) {
                None => self.store.cells[1].nth(position) | VOLATILE,
                Some(position) => self.store.cells[0].nth(position),
            })
    }

    #[inline]
    pub(crate) fn prefetch_nth(&self, position: usize) {
        prefetch(self.nth(position).cell.as_ptr());
    }

    /// Every key, in memory order.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let [lasting, volatile] = &self.store.cells;
        let volatile = volatile.handles().map(|handle| handle | VOLATILE);
        (lasting.handles().chain(volatile)).map(|handle| self.store.entry(handle))
    }

    /// The keys whose hashes lie in `hashes`.
    pub(crate) fn scan(&self, hashes: RangeInclusive<u64>) -> impl Iterator<Item = Entry<'_>> {
        let hash_of = |handle| self.location(handle).hash;
        (self.index.scan(hashes, hash_of)).map(|handle| self.store.entry(handle))
    }

    /// A key whose value has expired parts.
    pub(crate) fn partly_expired(&self, now: Millis) -> Option<Location> {
        if let Some((due, hash)) = self.packed_deadlines.first().filter(|(due, _)| *due < now) {
            return self.find_by(hash, |entry| entry.packed_deadline() == Some(due));
        }
        let (_, number, hash) = self
            .store
            .spills
            .first_due()
            .filter(|(due, ..)| *due < now)?;
        self.find_by(hash, |entry| {
            entry.layout().value_spill(entry.cell) == Some(number)
        })
    }

    /// Reads the next page that may hold expired keys, and adds their hashes to `expired` for the
    /// caller to remove. Returns how many keys it read, or `None` at the end of a round of the pages.
    /// The keys that it `spares` are looked at again a little later.
    pub(crate) fn sweep_page(
        &mut self,
        now: Millis,
        expired: &mut Vec<u64>,
        spares: impl Fn(&[u8]) -> bool,
    ) -> Option<usize> {
        const REPRIEVE: Millis = 500;
        let page = self.deadlines.next_due_page(now)?;
        let (mut earliest, mut read) = (Millis::MAX, 0);
        for handle in self.store.cells[1].page(page).rev() {
            let entry = self.store.entry(handle | VOLATILE);
            match entry.deadline() {
                Some(deadline) if deadline >= now => earliest = earliest.min(deadline),
                _ if spares(entry.key()) => earliest = earliest.min(now + REPRIEVE),
                _ => expired.push(self.hash(entry.key())),
            }
            read += 1;
        }
        self.deadlines.note(page, earliest);
        Some(read)
    }
}
