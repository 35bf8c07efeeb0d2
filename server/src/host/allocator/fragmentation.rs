//! Keeps resident memory close to the memory in use.
//!
//! While much more is resident than is allocated, shards move their blocks out of sparse pages, and
//! cores give empty pages back to the kernel at once instead of after some seconds.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mimalloc::sys::{mi_thread_id_of, mi_unsafe_heap_page_is_under_utilized};
use nix::time::ClockId;
use tessera_shard::Millis;

use crate::host::process::Resident;

/// Resident memory may pass the allocated by a sixteenth, and by this much for the program itself.
const ALLOWANCE: usize = 24 << 20;
/// And by this much for each core's stack, receive buffers and partly used pages.
const CORE_ALLOWANCE: usize = 4 << 20;
/// A page is worth emptying if at most so many percent of its blocks are in use, by urgency.
const SPARSE: [usize; 3] = [80, 80, 90];
/// Over `maxmemory`, the heap may pass the allocated by a thirty-second, and by these.
const TIGHT_ALLOWANCE: usize = 4 << 20;
const TIGHT_CORE_ALLOWANCE: usize = 1 << 20;
/// How often a core collects, by urgency.
const PERIODS: [Millis; 3] = [500, 50, 10];
/// A collection visits all of the thread's pages. The next waits this many times as long as it took.
const REST: [u32; 3] = [500, 30, 20];

/// Returning pages costs faults when they are needed again, so it is done no more than need be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Urgency {
    None,
    Fragmented,
    /// The process is an eighth larger than `maxmemory`, and need not be.
    OverLimit,
}

static URGENCY: AtomicUsize = AtomicUsize::new(Urgency::None as usize);

fn urgency(resident: Resident, allocated: usize, cores: usize, maxmemory: usize) -> Urgency {
    let tight = allocated + allocated / 32 + TIGHT_ALLOWANCE + cores * TIGHT_CORE_ALLOWANCE;
    let loose = allocated + allocated / 16 + ALLOWANCE + cores * CORE_ALLOWANCE;
    let is_over = maxmemory > 0 && resident.total > maxmemory.saturating_add(maxmemory / 8);
    if is_over && resident.anonymous > tight {
        Urgency::OverLimit
    } else if resident.total > loose {
        Urgency::Fragmented
    } else {
        Urgency::None
    }
}

/// Tells whether the process is so large that the next review should come soon.
pub(super) fn review(allocated: usize, cores: usize, maxmemory: usize) -> bool {
    let resident = Resident::read().unwrap_or_default();
    let urgency = urgency(resident, allocated, cores, maxmemory);
    URGENCY.store(urgency as usize, Relaxed);
    maxmemory > 0 && resident.total > maxmemory
}

#[inline]
pub(crate) fn is_fragmented() -> bool {
    URGENCY.load(Relaxed) != Urgency::None as usize
}

/// The address must be in a live block of the heap.
///
/// A loader's pages belong to no thread once it has ended, and mimalloc does not tell how full those
/// are. They all count as sparse. That happens once to each, since a move's new block has an owner,
/// who adopts such pages before taking fresh ones.
pub(crate) fn is_sparse(address: *const ()) -> bool {
    let (any_heap, address) = (std::ptr::null_mut(), address.cast_mut().cast());
    let most = SPARSE[URGENCY.load(Relaxed)];
    // SAFETY: the functions look the address up, and only read its page's owner and counts. The live
    // block keeps that page. If another thread is changing them, a wrong answer costs or saves one move.
    unsafe {
        mi_unsafe_heap_page_is_under_utilized(any_heap, address, most)
            || mi_thread_id_of(address) == 0
    }
}

/// The calling thread's. Time in which others had the processor earns no rest.
fn cpu_time() -> Duration {
    (ClockId::CLOCK_THREAD_CPUTIME_ID.now()).map_or(Duration::ZERO, Duration::from)
}

/// Paces one thread's collections.
#[derive(Default)]
pub(crate) struct Collector {
    last: Millis,
    took: Duration,
}

impl Collector {
    #[inline]
    pub(crate) fn run_if_due(&mut self, now: Millis, is_idle: bool) {
        if now.abs_diff(self.last) >= PERIODS[Urgency::OverLimit as usize] as u64 {
            self.run_if_rested(now, is_idle);
        }
    }

    fn run_if_rested(&mut self, now: Millis, is_idle: bool) {
        let urgency = URGENCY.load(Relaxed);
        let (period, rest) = (PERIODS[urgency], REST[urgency]);
        let waited = now.abs_diff(self.last);
        if waited >= period as u64
            && u128::from(waited) >= (self.took * rest).as_millis().min(10_000)
        {
            let began = cpu_time();
            super::collect(is_idle || is_fragmented());
            (self.last, self.took) = (now, cpu_time().saturating_sub(began));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn less_waste_is_borne_over_maxmemory() {
        for (heap, allocated, maxmemory, expected) in [
            (290, 260, 0, Urgency::None),
            (290, 260, 300, Urgency::None),
            (290, 260, 256, Urgency::OverLimit),
            (290, 285, 256, Urgency::None),
            (290, 200, 0, Urgency::Fragmented),
        ] {
            let resident = Resident {
                total: (heap + 10) << 20,
                anonymous: heap << 20,
            };
            assert_eq!(
                urgency(resident, allocated << 20, 2, maxmemory << 20),
                expected
            );
        }
    }
}
