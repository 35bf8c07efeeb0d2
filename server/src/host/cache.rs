//! Hints that bring memory from another core's cache before it is needed. Without them each line is
//! waited for in turn.

use tessera_shard::prefetch;

const LINE: usize = 64;
/// How many bytes ahead of its use a buffer is fetched. A long run of hints would be dropped.
const AHEAD: usize = 1024;

#[inline(always)]
fn prefetch_to_write<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint and cannot fault.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is only a hint and cannot fault.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly));
    }
}

#[inline(always)]
fn first_lines<T>(items: &[T]) -> impl Iterator<Item = *const u8> {
    let offsets = (0..size_of_val(items).min(AHEAD)).step_by(LINE);
    offsets.map(|offset| items.as_ptr().cast::<u8>().wrapping_add(offset))
}

/// The items are about to be read from the start.
#[inline]
pub(crate) fn begin_reading<T>(items: &[T]) {
    first_lines(items).for_each(prefetch);
}

/// The same for changing them.
#[inline]
pub(crate) fn begin_writing<T>(items: &[T]) {
    first_lines(items).for_each(prefetch_to_write);
}

/// The items are being read in order, and `at` has been reached.
#[inline(always)]
pub(crate) fn read_on<T>(items: &[T], at: usize) {
    if let Some(item) = items.get(at + AHEAD / size_of::<T>()) {
        prefetch(item);
    }
}

/// The buffer is being filled.
#[inline(always)]
pub(crate) fn write_on<T>(buffer: &mut Vec<T>) {
    if let Some(item) = buffer.spare_capacity_mut().get(AHEAD / size_of::<T>()) {
        prefetch_to_write(item);
    }
}
