//! Backs the heap with huge pages, but only where it is already full.
//!
//! Huge pages make random lookups about a quarter cheaper. Taking them at first touch would also
//! make every unused corner of the allocator's pages resident, which costs several bytes a key. So
//! the heap grows in small pages, the allocator notes where its larger blocks go, and a background
//! thread has the kernel merge each such 2 MiB extent once nearly all of it is in use.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Blocks from this size up are worth noting: a key table's pages are, and most buffers are not.
const NOTED_FROM: usize = 48 * 1024;
/// Smaller blocks share a page of the allocator.
const ALONE_FROM: usize = 96 * 1024;
const EXTENT: usize = 2 << 20;
const SMALL_PAGE: usize = 4096;
/// An extent that does not fill up within this many looks is forgotten until it is noted again.
const MAX_LOOKS: u32 = 100;
const SYSTEM_SETTINGS: &str = "/sys/kernel/mm/transparent_hugepage";
/// From Linux's `mman-common.h`.
const MADV_COLLAPSE: libc::c_int = 25;

/// Extents with new blocks, each in the place that its number gives it. A lost note costs only speed.
static NOTED: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; 256];

/// A block of an odd size that shares a page is a string. Merging would make the gaps after those resident.
#[inline]
pub(super) fn is_worth_noting(size: usize) -> bool {
    size >= NOTED_FROM && (size >= ALONE_FROM || size.is_multiple_of(SMALL_PAGE))
}

#[inline]
pub(super) fn note(block: *mut u8) {
    let extent = block as usize / EXTENT;
    NOTED[extent % NOTED.len()].store(extent, Relaxed);
}

/// Which of the process's memory the kernel may give huge pages. Each is `PR_GET_THP_DISABLE`'s answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Policy {
    AsTheSystem = 0,
    Nowhere = 1,
    /// From Linux 6.18.
    WhereAdvised = 3,
}

impl Policy {
    /// Tells whether the kernel knows it.
    fn apply(self) -> bool {
        let (bits, unused) = (self as libc::c_ulong, 0 as libc::c_ulong);
        // SAFETY: the call only changes the process's page-size policy.
        unsafe {
            libc::prctl(
                libc::PR_SET_THP_DISABLE,
                bits & 1,
                bits & !1,
                unused,
                unused,
            ) == 0
        }
    }

    /// Best first. An older kernel merges extents only under the system's policy, which will do unless
    /// that gives huge pages at first touch.
    fn choices(disable_thp: bool, is_system_eager: bool) -> &'static [Self] {
        match (disable_thp, is_system_eager) {
            (false, _) => &[Self::AsTheSystem],
            (true, false) => &[Self::WhereAdvised, Self::AsTheSystem],
            (true, true) => &[Self::WhereAdvised, Self::Nowhere],
        }
    }
}

/// Whether huge pages of any size are set to `always`, or may be.
fn is_eager(settings: &Path) -> bool {
    let is_always = |directory: &Path| {
        std::fs::read_to_string(directory.join("enabled")).map(|text| text.contains("[always]"))
    };
    let mut sizes = settings.read_dir().into_iter().flatten().flatten();
    is_always(settings).unwrap_or(true)
        || sizes.any(|size| is_always(&size.path()).unwrap_or(false))
}

/// mimalloc, built not to ask for huge pages, has forbidden them to the whole process until this.
pub(super) fn set_policy(disable_thp: bool) {
    let choices = Policy::choices(disable_thp, is_eager(Path::new(SYSTEM_SETTINGS)));
    _ = choices.iter().any(|policy| policy.apply());
}

/// Returns what is to be called now and then.
pub(super) fn promoter() -> impl FnMut() {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_kernel_gives_huge_pages_at_first_touch_only_if_they_are_not_disabled() {
        let settings = std::env::temp_dir().join(format!("tessera-thp-{}", std::process::id()));
        let size = settings.join("hugepages-64kB");
        assert!(is_eager(&settings));
        std::fs::create_dir_all(&size).unwrap();
        for (all, one, disable_thp, expected) in [
            ("[always] madvise", "[inherit]", true, Policy::Nowhere),
            ("always [madvise]", "[always]", true, Policy::Nowhere),
            ("always [madvise]", "[inherit]", true, Policy::AsTheSystem),
            ("[always] madvise", "[inherit]", false, Policy::AsTheSystem),
        ] {
            std::fs::write(settings.join("enabled"), all).unwrap();
            std::fs::write(size.join("enabled"), one).unwrap();
            let mut choices = Policy::choices(disable_thp, is_eager(&settings)).iter();
            let known = choices.find(|policy| **policy != Policy::WhereAdvised);
            assert_eq!(known, Some(&expected), "{all}, {one}");
        }
        std::fs::remove_dir_all(settings).unwrap();
    }

    #[test]
    fn the_kernel_takes_the_policy() {
        let unused = 0 as libc::c_ulong;
        // SAFETY: the call only reads the process's page-size policy.
        let read =
            || unsafe { libc::prctl(libc::PR_GET_THP_DISABLE, unused, unused, unused, unused) };
        set_policy(false);
        assert_eq!(read(), Policy::AsTheSystem as i32);
        assert!(Policy::Nowhere.apply());
        assert_eq!(read(), Policy::Nowhere as i32);
        let is_known = Policy::WhereAdvised.apply();
        assert_eq!(read() == Policy::WhereAdvised as i32, is_known);
    }
}
