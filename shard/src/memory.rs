//! What allocations really cost.

/// The bytes that the allocator (mimalloc) sets aside for a request: multiples of 16 up to 128, then
/// four sizes to each doubling, and whole 64 KiB slices above 512 KiB.
///
/// Asking for exactly this much wastes nothing.
#[inline]
pub fn allocated_size(requested: usize) -> usize {
    let step = match requested {
        ..=128 => 16,
        129..=0x8_0000 => 1 << ((requested - 1).ilog2() - 2),
        _ => 0x1_0000,
    };
    requested.saturating_add(step - 1) & !(step - 1)
}
