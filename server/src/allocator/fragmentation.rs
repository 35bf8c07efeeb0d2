//! Keeps resident memory close to the memory in use.
//!
//! While much more is resident than is allocated, shards move their blocks out of sparse pages, and
//! cores give empty pages back to the kernel at once instead of after some seconds.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use tessera_shard::Millis;

use crate::process::resident_bytes;

/// Resident memory may pass the allocated by a sixteenth, and by this much for the program itself.
const ALLOWANCE: usize = 24 << 20;
/// And by this much for each core's stack and receive buffers.
const CORE_ALLOWANCE: usize = 4 << 20;
/// A page is worth emptying if at most so many percent of its blocks are in use.
const SPARSE: usize = 80;
/// How often a core collects, usually and while memory is fragmented.
const PERIODS: [Millis; 2] = [500, 50];
/// A collection visits all of the thread's pages. The next waits this many times as long as it took.
const REST: [u32; 2] = [500, 30];

static IS_FRAGMENTED: AtomicBool = AtomicBool::new(false);

pub(super) fn review(allocated: usize, cores: usize) {
    let most = allocated + allocated / 16 + ALLOWANCE + cores * CORE_ALLOWANCE;
    IS_FRAGMENTED.store(resident_bytes().unwrap_or(0) > most as u64, Relaxed);
}

#[inline]
pub(crate) fn is_fragmented() -> bool {
    IS_FRAGMENTED.load(Relaxed)
}

/// The bytes must be in a block of the heap.
pub(crate) fn is_sparse(bytes: &[u8]) -> bool {
    let (any_heap, address) = (std::ptr::null_mut(), bytes.as_ptr().cast_mut().cast());
    // SAFETY: the function looks the address up, and only reads its page's counts. The live block keeps
    // that page. If another thread is changing the counts, a wrong answer costs or saves one move.
    unsafe { mimalloc::sys::mi_unsafe_heap_page_is_under_utilized(any_heap, address, SPARSE) }
}

/// Paces one thread's collections.
#[derive(Default)]
pub(crate) struct Collector {
    last: Millis,
    took: std::time::Duration,
}

impl Collector {
    #[inline]
    pub(crate) fn run_if_due(&mut self, now: Millis, is_idle: bool) {
        if now.abs_diff(self.last) >= PERIODS[1] as u64 {
            self.run_if_rested(now, is_idle);
        }
    }

    fn run_if_rested(&mut self, now: Millis, is_idle: bool) {
        let is_urgent = is_fragmented();
        let (period, rest) = (
            PERIODS[usize::from(is_urgent)],
            REST[usize::from(is_urgent)],
        );
        let waited = now.abs_diff(self.last);
        if waited >= period as u64
            && u128::from(waited) >= (self.took * rest).as_millis().min(10_000)
        {
            let began = Instant::now();
            super::collect(is_idle || is_urgent);
            (self.last, self.took) = (now, began.elapsed());
        }
    }
}
