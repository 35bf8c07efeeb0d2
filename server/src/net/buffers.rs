//! The buffers that the kernel receives into. All of a core's connections share them, so an idle
//! connection has none.

use std::io;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::IoUring;
use io_uring::types::BufRingEntry;
use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};

pub(super) const GROUP: u16 = 0;
const COUNT: u16 = u128::BITS as u16;
pub(super) const SIZE: usize = 16 * 1024;
/// One cache line more than the size, so that the buffers' first lines do not share a cache set.
const STRIDE: usize = SIZE + 64;

/// It must outlive the ring that it is registered with.
pub(super) struct Buffers {
    entries: MmapRaw,
    memory: MmapRaw,
    tail: u16,
    /// A bit for each buffer that may be resident.
    used: u128,
}

impl Buffers {
    pub(super) fn register(ring: &IoUring) -> io::Result<Self> {
        let map = |len| MmapOptions::new().len(len).map_anon().map(MmapRaw::from);
        let mut buffers = Self {
            entries: map(usize::from(COUNT) * size_of::<BufRingEntry>())?,
            memory: map(usize::from(COUNT) * STRIDE)?,
            tail: 0,
            used: 0,
        };
        let address = buffers.entries.as_ptr() as u64;
        // SAFETY: the mapping is page-aligned, holds COUNT entries, and outlives the ring.
        unsafe {
            ring.submitter()
                .register_buf_ring_with_flags(address, COUNT, GROUP, 0)?
        };
        (0..COUNT).for_each(|id| buffers.provide(id));
        Ok(buffers)
    }

    fn address(&self, id: u16) -> *mut u8 {
        self.memory
            .as_mut_ptr()
            .wrapping_add(usize::from(id) * STRIDE)
    }

    /// Shows what the kernel received into a buffer, and then gives the buffer back.
    #[inline]
    pub(super) fn consume(&mut self, id: u16, len: usize, read: impl FnOnce(&[u8])) {
        assert!(id < COUNT && len <= SIZE);
        // SAFETY: the range is inside the mapping, and the kernel leaves it alone until `provide`.
        read(unsafe { std::slice::from_raw_parts(self.address(id), len) });
        self.used |= 1 << id;
        self.provide(id);
    }

    /// The most that is resident.
    pub(super) fn memory(&self) -> usize {
        self.used.count_ones() as usize * SIZE
    }

    /// Gives the buffers' pages back to the kernel, which supplies new ones as it receives.
    ///
    /// # Safety
    ///
    /// No buffer may hold or be receiving input that has not been consumed.
    pub(super) unsafe fn release(&mut self) {
        if std::mem::take(&mut self.used) != 0 {
            // SAFETY: the caller vouches that nobody needs the contents. A failure keeps the pages.
            let _ = unsafe { self.memory.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
    }

    #[inline]
    fn provide(&mut self, id: u16) {
        let entries = self.entries.as_mut_ptr().cast::<BufRingEntry>();
        // SAFETY: the index is inside the mapping, and the kernel reads no entry past the tail.
        let entry = unsafe { &mut *entries.add(usize::from(self.tail % COUNT)) };
        entry.set_addr(self.address(id) as u64);
        entry.set_len(SIZE as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the tail is an aligned u16 inside the mapping, which the kernel only reads.
        unsafe { AtomicU16::from_ptr(BufRingEntry::tail(entries).cast_mut()) }
            .store(self.tail, Ordering::Release);
    }
}
