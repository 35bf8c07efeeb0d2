//! Backs the heap with huge pages, but only where it is already full.
//!
//! Huge pages make random lookups about a quarter cheaper. Taking them at first touch would also
//! make every unused corner of the allocator's pages resident, which costs several bytes a key. So
//! the heap grows in small pages, the allocator notes where its larger blocks go, and a background
//! thread has the kernel merge each such 2 MiB extent once nearly all of it is in use.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Blocks from this size up are worth noting: a key table's pages are, and most buffers are not.
pub(super) const NOTED_FROM: usize = 48 * 1024;
const EXTENT: usize = 2 << 20;
const SMALL_PAGE: usize = 4096;
/// An extent that does not fill up within this many looks is forgotten until it is noted again.
const MAX_LOOKS: u32 = 100;
/// From Linux's `prctl.h` and `mman-common.h`.
const THP_DISABLE_EXCEPT_ADVISED: libc::c_ulong = 1 << 1;
const MADV_COLLAPSE: libc::c_int = 25;

/// Extents with new blocks, each in the place that its number gives it. A lost note costs only speed.
static NOTED: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; 256];

#[inline]
pub(super) fn note(block: *mut u8) {
    let extent = block as usize / EXTENT;
    NOTED[extent % NOTED.len()].store(extent, Relaxed);
}

/// Returns what is to be called now and then.
pub(super) fn promoter() -> impl FnMut() {
    // mimalloc, built not to ask for huge pages, has forbidden them to the whole process.
    // SAFETY: the calls only change the process's page-size policy. Older kernels refuse the first.
    unsafe {
        if libc::prctl(
            libc::PR_SET_THP_DISABLE,
            1,
            THP_DISABLE_EXCEPT_ADVISED,
            0,
            0,
        ) != 0
        {
            libc::prctl(libc::PR_SET_THP_DISABLE, 0, 0, 0, 0);
        }
    }
    // The extents that may still fill up, with how often each has been looked at.
    let mut candidates = BTreeMap::new();
    move || {
        let noted = NOTED.iter().filter(|extent| extent.load(Relaxed) != 0);
        candidates.extend(noted.map(|extent| (extent.swap(0, Relaxed), 0)));
        candidates.retain(|extent, looks| {
            *looks += 1;
            !merge_if_full((extent * EXTENT) as *mut libc::c_void) && *looks < MAX_LOOKS
        });
    }
}

/// Tells whether the extent was full. A kernel that cannot merge it leaves it as it is.
fn merge_if_full(start: *mut libc::c_void) -> bool {
    let mut resident = [0; EXTENT / SMALL_PAGE];
    // SAFETY: there is a byte for each page of the smallest size. An unmapped range is an error.
    let is_known = unsafe { libc::mincore(start, EXTENT, resident.as_mut_ptr()) } == 0;
    let absent = resident.iter().filter(|page| **page & 1 == 0).count();
    let is_full = is_known && absent <= resident.len() / 32;
    if is_full {
        // SAFETY: this changes how the range is backed, and not its contents.
        unsafe { libc::madvise(start, EXTENT, MADV_COLLAPSE) };
    }
    is_full
}
