//! mimalloc, with a count of the bytes in use that costs no shared write.

mod fragmentation;
mod huge_pages;

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};
use std::time::Duration;

use crossbeam_utils::CachePadded;
pub(crate) use fragmentation::{Collector, is_fragmented, is_sparse};
use mimalloc::MiMalloc;
use parking_lot::Mutex;
use tessera_shard::{MAX_SHARDS, allocated_size};

/// The counter that threads without one of their own share.
const SHARED: usize = 0;
const FIRST_LOADER: usize = MAX_SHARDS + 1;
const COUNTERS_LEN: usize = FIRST_LOADER + MAX_SHARDS;
const WATCH_PERIOD: Duration = Duration::from_millis(100);
const CLOSE_WATCH_PERIOD: Duration = Duration::from_millis(20);

static COUNTERS: [CachePadded<AtomicIsize>; COUNTERS_LEN] =
    [const { CachePadded::new(AtomicIsize::new(0)) }; COUNTERS_LEN];
static COUNTERS_IN_USE: AtomicUsize = AtomicUsize::new(1);
static LOADERS_IN_USE: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static COUNTER: Cell<usize> = const { Cell::new(SHARED) };
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

#[inline]
fn count(allocated: usize, freed: usize) {
    let change = allocated_size(allocated).wrapping_sub(allocated_size(freed)) as isize;
    match COUNTER.get() {
        SHARED => _ = COUNTERS[SHARED].fetch_add(change, Relaxed),
        own => COUNTERS[own].store(COUNTERS[own].load(Relaxed) + change, Relaxed),
    }
}

/// Counts an allocation, unless it failed.
#[inline]
fn counted(pointer: *mut u8, allocated: usize, freed: usize) -> *mut u8 {
    if !pointer.is_null() {
        count(allocated, freed);
        if huge_pages::is_worth_noting(allocated) {
            huge_pages::note(pointer);
        }
    }
    pointer
}

// SAFETY: every call goes to mimalloc with the caller's own arguments and guarantees.
unsafe impl GlobalAlloc for Counting {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see the impl.
        counted(unsafe { MiMalloc.alloc(layout) }, layout.size(), 0)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see the impl.
        counted(unsafe { MiMalloc.alloc_zeroed(layout) }, layout.size(), 0)
    }

    #[inline]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: see the impl.
        counted(
            unsafe { MiMalloc.realloc(pointer, layout, size) },
            size,
            layout.size(),
        )
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(0, layout.size());
        // SAFETY: see the impl.
        unsafe { MiMalloc.dealloc(pointer, layout) }
    }
}

/// Call it before starting threads.
pub(crate) fn tune(disable_thp: bool) {
    huge_pages::set_policy(disable_thp);
    // By default a thread gives up its full pages, and gets one back only when an eighth of it is
    // free. Holes in the key tables' pages, nine blocks to each, would then never be filled.
    // SAFETY: no other thread is reading the options.
    unsafe { mimalloc::sys::mi_option_set(mimalloc::sys::mi_option_page_full_retain, -1) }
}

/// A background thread's work. It never returns.
pub(crate) fn watch(maxmemory: impl Fn() -> usize) {
    let mut promote_full_extents = huge_pages::promoter();
    loop {
        let cores = COUNTERS_IN_USE.load(Relaxed) - 1;
        let mut left = WATCH_PERIOD;
        while !left.is_zero() {
            let is_large = fragmentation::review(allocated(), cores, maxmemory());
            let pause = if is_large { CLOSE_WATCH_PERIOD } else { left };
            std::thread::sleep(pause);
            left = left.saturating_sub(pause);
        }
        promote_full_extents();
    }
}

/// Gives the calling thread, and no other, the core's counter.
pub(crate) fn count_as_core(core: usize) {
    COUNTERS_IN_USE.fetch_max(core + 2, Relaxed);
    COUNTER.set(core + 1);
}

/// Runs `work` with the counter of a shard's loader, unless another thread has that one.
pub(crate) fn count_as_loader(shard: usize, work: impl FnOnce()) {
    static TAKEN: [Mutex<()>; MAX_SHARDS] = [const { Mutex::new(()) }; MAX_SHARDS];
    let Some(_taken) = TAKEN[shard].try_lock() else {
        return work();
    };
    LOADERS_IN_USE.fetch_max(shard + 1, Relaxed);
    let own = COUNTER.replace(FIRST_LOADER + shard);
    work();
    COUNTER.set(own);
}

/// The bytes that the process has allocated.
pub(crate) fn allocated() -> usize {
    let counters = &COUNTERS[..COUNTERS_IN_USE.load(Relaxed)];
    counters
        .iter()
        .chain(&COUNTERS[FIRST_LOADER..][..LOADERS_IN_USE.load(Relaxed)])
        .map(|counter| counter.load(Relaxed))
        .sum::<isize>()
        .max(0) as usize
}

/// Lets the calling thread's heap take back what other threads freed, and return unused pages.
pub(crate) fn collect(thoroughly: bool) {
    // SAFETY: the function has no preconditions.
    unsafe { mimalloc::sys::mi_collect(thoroughly) }
}

/// For a thread that has made data for the shards, and never collects: lets the cores adopt its pages.
pub(crate) fn abandon_pages() {
    // SAFETY: the heap is the calling thread's own. Its live blocks stay valid.
    unsafe { mimalloc::sys::mi_theap_quiescent_abandon(mimalloc::sys::mi_theap_get_default()) }
}

#[cfg(test)]
mod tests {
    /// `.cargo/config.toml` sees to that.
    #[test]
    fn large_blocks_start_at_pages_of_the_kernel() {
        let blocks = [40, 48, 56, 64, 80, 512].map(|kib| Vec::<u8>::with_capacity(kib << 10));
        assert_eq!(blocks.map(|block| block.as_ptr().addr() % 4096), [0; 6]);
    }
}
