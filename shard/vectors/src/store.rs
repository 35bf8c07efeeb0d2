//! The memory of a graph's nodes, which threads read without a lock.
//!
//! ```text
//! slot:  | vector | header | count | 2M links of layer 0 |
//! upper: | count | M links of layer 1 | count | M links of layer 2 | ...
//! ```
//!
//! Slots lie in chunks that never move. A chunk adds at most an eighth to those before it, and at
//! most `LARGEST_CHUNK`, so that a small graph is small and a large one grows smoothly.
//!
//! A slot's vector and upper links are plain memory while it is vacant, and are read only through a
//! [`Slot`], which a [`Pinned`] gives out for live nodes. A removed node's slot becomes vacant two
//! epochs later, and an epoch ends only when nothing is pinned in the one before it.

use std::alloc::{Layout, alloc_zeroed, dealloc, handle_alloc_error};
use std::ptr::{null_mut, slice_from_raw_parts_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::kernels::prefetch;
use crate::space::Point;

const LARGEST_CHUNK: usize = 2 << 20;
const LINE: usize = 64;

#[repr(C)]
struct Header {
    scale: AtomicU32,
    /// How many layers a live node is in, or else 0.
    layers: AtomicU32,
    upper: AtomicPtr<AtomicU32>,
    labels: [AtomicU64; 2],
}

#[derive(Clone, Copy)]
struct Shape {
    vector_len: usize,
    m: usize,
    stride: usize,
    /// The largest chunks have two to this power of slots.
    chunk_bits: u32,
}

impl Shape {
    #[inline(always)]
    fn header_at(&self) -> usize {
        (self.vector_len + 7) & !7
    }

    /// A node's chunk, its place there, and how many slots that chunk has.
    #[inline(always)]
    fn locate(&self, node: u32) -> (usize, usize, usize) {
        let bits = ((node | 8).ilog2() - 3).min(self.chunk_bits);
        let (node, slots) = (node as usize, 1 << bits);
        (
            (node >> bits) + 8 * bits as usize,
            node & (slots - 1),
            slots,
        )
    }

    fn chunk(&self, slots: usize) -> Layout {
        let alignment = if self.stride.is_multiple_of(LINE) {
            LINE
        } else {
            8
        };
        Layout::from_size_align(slots * self.stride, alignment).expect("a chunk is small")
    }

    fn upper_len(&self, layers: usize) -> usize {
        (layers - 1) * (1 + self.m)
    }
}

/// What only the holder of the lock uses.
#[derive(Default)]
struct Ledger {
    /// The last is in use. Readers may still have the others, which together are smaller.
    directories: Vec<Vec<AtomicPtr<u8>>>,
    /// The nodes that were removed in this epoch and in the last, with their numbers of layers.
    removed: [Vec<(u32, u32)>; 2],
    vacant: Vec<u32>,
}

pub(crate) struct Store {
    shape: Shape,
    /// Has the chunk of each slot below `slots`.
    directory: AtomicPtr<AtomicPtr<u8>>,
    slots: AtomicU32,
    epoch: AtomicUsize,
    /// By the parity of their epoch.
    pins: [AtomicUsize; 2],
    memory: AtomicUsize,
    allocated_size: fn(usize) -> usize,
    ledger: Mutex<Ledger>,
}

impl Store {
    pub(crate) fn new(vector_len: usize, m: usize, allocated_size: fn(usize) -> usize) -> Self {
        let used = vector_len.next_multiple_of(8) + size_of::<Header>() + 4 * (1 + 2 * m);
        let stride = used.next_multiple_of(if vector_len < 4 * LINE { 8 } else { LINE });
        let chunk_bits = (LARGEST_CHUNK / stride).max(1).ilog2();
        Self {
            shape: Shape {
                vector_len,
                m,
                stride,
                chunk_bits,
            },
            directory: AtomicPtr::default(),
            slots: AtomicU32::new(0),
            epoch: AtomicUsize::new(0),
            pins: Default::default(),
            memory: AtomicUsize::new(0),
            allocated_size,
            ledger: Mutex::default(),
        }
    }

    pub(crate) fn empty_like(&self) -> Self {
        Self::new(self.shape.vector_len, self.shape.m, self.allocated_size)
    }

    pub(crate) fn m(&self) -> usize {
        self.shape.m
    }

    /// Every node's number is below this.
    pub(crate) fn slots(&self) -> u32 {
        self.slots.load(Acquire)
    }

    pub(crate) fn memory(&self) -> usize {
        self.memory.load(Relaxed)
    }

    pub(crate) fn node_memory(&self, layers: usize) -> usize {
        self.shape.stride + (self.allocated_size)(4 * self.shape.upper_len(layers))
    }

    fn count(&self, allocated: usize, freed: usize) {
        let [allocated, freed] = [allocated, freed].map(self.allocated_size);
        self.memory
            .fetch_add(allocated.wrapping_sub(freed), Relaxed);
    }

    pub(crate) fn pin(&self) -> Pinned<'_> {
        loop {
            let epoch = self.epoch.load(SeqCst);
            let pins = &self.pins[epoch % 2];
            pins.fetch_add(1, SeqCst);
            let (store, shape, slots) = (self, self.shape, self.slots());
            let directory = self.directory.load(Acquire);
            let pinned = Pinned {
                store,
                pins,
                shape,
                directory,
                slots,
            };
            if self.epoch.load(SeqCst) == epoch {
                return pinned;
            }
        }
    }

    pub(crate) fn lock(&self) -> Locked<'_> {
        let ledger = self.ledger.lock().unwrap_or_else(PoisonError::into_inner);
        Locked {
            store: self,
            ledger,
        }
    }

    fn address(&self, node: u32) -> Option<*mut u8> {
        // SAFETY: a directory is published before the count of slots that needs it.
        (node < self.slots())
            .then(|| unsafe { address(self.directory.load(Acquire), &self.shape, node) })
    }

    fn header(&self, node: u32) -> &Header {
        let slot = self.address(node).expect("the slot exists");
        // SAFETY: a header is only atomics, and starts as zeros.
        unsafe { &*slot.add(self.shape.header_at()).cast() }
    }

    /// # Safety
    ///
    /// The node had so many layers, and no `Slot` of it exists or can be had.
    unsafe fn free_upper(&self, node: u32, layers: u32) {
        let upper = self.header(node).upper.swap(null_mut(), Relaxed);
        if !upper.is_null() {
            let len = self.shape.upper_len(layers as usize);
            // SAFETY: `add` made it from such a box.
            drop(unsafe { Box::from_raw(slice_from_raw_parts_mut(upper, len)) });
            self.count(0, 4 * len);
        }
    }

    /// Drops a live node. The last node, which is live too, takes its number.
    pub(crate) fn swap_remove(&mut self, node: u32) {
        let last = self.slots() - 1;
        let layers = self.header(node).layers.load(Relaxed);
        assert!(layers > 0 && self.header(last).layers.load(Relaxed) > 0);
        let [from, to] = [last, node].map(|node| self.address(node).expect("it has a header"));
        // SAFETY: nothing else borrows the store, and both are slots.
        unsafe {
            self.free_upper(node, layers);
            from.copy_to(to, self.shape.stride);
            from.write_bytes(0, self.shape.stride);
        }
        self.drop_last_slot();
    }

    fn drop_last_slot(&mut self) {
        let last = self.slots() - 1;
        if let (_, 0, slots) = self.shape.locate(last) {
            let layout = self.shape.chunk(slots);
            // SAFETY: the slot is the start of its chunk, and the only one in use there.
            unsafe { dealloc(self.address(last).expect("it is the last"), layout) };
            self.count(0, layout.size());
        }
        *self.slots.get_mut() = last;
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let removed = std::mem::take(&mut self.lock().ledger.removed);
        for (node, layers) in removed.into_iter().flatten() {
            // SAFETY: nothing else borrows the store.
            unsafe { self.free_upper(node, layers) };
        }
        for node in (0..self.slots()).rev() {
            // SAFETY: nothing else borrows the store, and only live nodes still have upper links.
            unsafe { self.free_upper(node, self.header(node).layers.load(Relaxed)) };
            self.drop_last_slot();
        }
    }
}

/// # Safety
///
/// The directory has the node's chunk.
#[inline(always)]
unsafe fn address(directory: *const AtomicPtr<u8>, shape: &Shape, node: u32) -> *mut u8 {
    let (chunk, place, _) = shape.locate(node);
    // SAFETY: the place is within the chunk.
    unsafe {
        (*directory.add(chunk))
            .load(Relaxed)
            .add(place * shape.stride)
    }
}

/// The right to add and remove nodes. The graph also changes links only while it has this.
pub(crate) struct Locked<'a> {
    store: &'a Store,
    ledger: MutexGuard<'a, Ledger>,
}

impl Locked<'_> {
    /// Adds a node without links, unless all numbers but `u32::MAX` are taken.
    pub(crate) fn add(&mut self, point: Point, layers: usize, labels: [u64; 2]) -> Option<u32> {
        let (store, shape) = (self.store, &self.store.shape);
        assert!(
            point.bytes.len() == shape.vector_len,
            "the vector is of this space"
        );
        assert!((1..256).contains(&layers));
        self.reclaim();
        let node = self.ledger.vacant.pop().or_else(|| self.grow())?;
        let (slot, header) = (store.address(node)?, store.header(node));
        // SAFETY: the slot is vacant, so there is no `Slot` of it. The count follows the header.
        unsafe {
            slot.copy_from_nonoverlapping(point.bytes.as_ptr(), shape.vector_len);
            let count = slot.add(shape.header_at() + size_of::<Header>());
            (*count.cast::<AtomicU32>()).store(0, Relaxed);
        }
        if layers > 1 {
            let upper = Box::from_iter((0..shape.upper_len(layers)).map(|_| AtomicU32::new(0)));
            store.count(size_of_val(&*upper), 0);
            header.upper.store(Box::into_raw(upper).cast(), Relaxed);
        }
        header.scale.store(point.scale.to_bits(), Relaxed);
        (header.labels.iter().zip(labels)).for_each(|(label, value)| label.store(value, Relaxed));
        header.layers.store(layers as u32, Release);
        Some(node)
    }

    fn grow(&mut self) -> Option<u32> {
        let (store, directories) = (self.store, &mut self.ledger.directories);
        let node = Some(store.slots()).filter(|node| *node < u32::MAX)?;
        if let (chunk, 0, slots) = store.shape.locate(node) {
            let old = directories.last().map_or(&[][..], Vec::as_slice);
            if chunk == old.len() {
                let entry = |at| {
                    old.get(at)
                        .map_or(null_mut(), |old: &AtomicPtr<u8>| old.load(Relaxed))
                };
                let new = Vec::from_iter((0..8.max(2 * chunk)).map(entry).map(AtomicPtr::new));
                store.count(size_of_val(&*new), 0);
                store.directory.store(new.as_ptr().cast_mut(), Release);
                directories.reserve_exact(1);
                directories.push(new);
            }
            let layout = store.shape.chunk(slots);
            // SAFETY: a slot is never empty.
            let memory = unsafe { alloc_zeroed(layout) };
            if memory.is_null() {
                handle_alloc_error(layout);
            }
            store.count(layout.size(), 0);
            directories.last()?[chunk].store(memory, Relaxed);
        }
        store.slots.store(node + 1, Release);
        Some(node)
    }

    pub(crate) fn remove(&mut self, node: u32) {
        let layers = self.store.header(node).layers.swap(0, SeqCst);
        assert!(layers > 0, "the node is live");
        self.ledger.removed[0].push((node, layers));
    }

    /// Makes the slots vacant that no reader can be using.
    pub(crate) fn reclaim(&mut self) {
        let (
            store,
            Ledger {
                removed, vacant, ..
            },
        ) = (self.store, &mut *self.ledger);
        while removed.iter().any(|nodes| !nodes.is_empty()) {
            let next = store.epoch.load(Relaxed).wrapping_add(1);
            if store.pins[next % 2].load(SeqCst) > 0 {
                return;
            }
            for (node, layers) in removed[1].drain(..) {
                // SAFETY: all that is pinned began in this epoch, after the node's removal.
                unsafe { store.free_upper(node, layers) };
                vacant.push(node);
            }
            removed.swap(0, 1);
            store.epoch.store(next, SeqCst);
        }
    }
}

/// Keeps the slots of the nodes that it finds from being reused.
pub(crate) struct Pinned<'a> {
    store: &'a Store,
    pins: &'a AtomicUsize,
    // These are copies, since writers keep changing the store's own cache lines.
    shape: Shape,
    directory: *const AtomicPtr<u8>,
    slots: u32,
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        self.pins.fetch_sub(1, SeqCst);
    }
}

impl Pinned<'_> {
    #[inline(always)]
    fn address(&self, node: u32) -> Option<*mut u8> {
        match node < self.slots {
            // SAFETY: the directory was read after the count of slots.
            true => Some(unsafe { address(self.directory, &self.shape, node) }),
            false => self.store.address(node),
        }
    }

    /// A node, if it is live.
    #[inline(always)]
    pub(crate) fn get(&self, node: u32) -> Option<Slot<'_>> {
        let (start, shape) = (self.address(node)?, &self.shape);
        // SAFETY: a header is only atomics, and starts as zeros.
        let header = unsafe { &*start.add(shape.header_at()).cast::<Header>() };
        let layers = header.layers.load(Acquire) as usize;
        (layers > 0).then_some(Slot {
            start,
            shape,
            header,
            layers,
        })
    }

    /// A node's count and links in a layer. Those of layer 0 outlast its removal.
    #[inline(always)]
    pub(crate) fn list(&self, node: u32, layer: usize) -> Option<&[AtomicU32]> {
        let (list, len) = if layer == 0 {
            let at = self.shape.header_at() + size_of::<Header>();
            (
                self.address(node)?.wrapping_add(at).cast(),
                1 + 2 * self.shape.m,
            )
        } else {
            let slot = self.get(node).filter(|slot| layer < slot.layers)?;
            let upper = slot.header.upper.load(Relaxed);
            (
                upper.wrapping_add(self.shape.upper_len(layer)),
                1 + self.shape.m,
            )
        };
        // SAFETY: these are atomics in the slot, or in the upper links of a node that was live.
        Some(unsafe { std::slice::from_raw_parts(list, len) })
    }

    /// Asks for a node's header, and for up to so many bytes of its vector.
    #[inline(always)]
    pub(crate) fn prefetch(&self, node: u32, bytes: usize) {
        if let Some(start) = self.address(node) {
            prefetch(start.wrapping_add(self.shape.header_at()));
            for line in 0..bytes.min(self.shape.vector_len).div_ceil(LINE) {
                prefetch(start.wrapping_add(line * LINE));
            }
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch_links(&self, node: u32) {
        if let Some(list) = self.list(node, 0) {
            let start = list.as_ptr().cast::<u8>();
            (0..3).for_each(|line| prefetch(start.wrapping_add(line * LINE)));
        }
    }
}

/// A node that was live at some time during a pin.
#[derive(Clone, Copy)]
pub(crate) struct Slot<'a> {
    start: *const u8,
    shape: &'a Shape,
    header: &'a Header,
    pub(crate) layers: usize,
}

impl<'a> Slot<'a> {
    #[inline(always)]
    pub(crate) fn point(self) -> Point<'a> {
        Point {
            // SAFETY: the vector was written before the node was live, and stays during the pin.
            bytes: unsafe { std::slice::from_raw_parts(self.start, self.shape.vector_len) },
            scale: f32::from_bits(self.header.scale.load(Relaxed)),
        }
    }

    #[inline(always)]
    pub(crate) fn labels(self) -> &'a [AtomicU64; 2] {
        &self.header.labels
    }
}
