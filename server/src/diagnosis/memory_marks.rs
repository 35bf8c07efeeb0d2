//! What has to be remembered between readings of the memory.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::host::allocator;

#[derive(Default)]
pub(crate) struct MemoryMarks {
    at_start: AtomicUsize,
    peak: AtomicUsize,
}

impl MemoryMarks {
    /// Call it when the cores are ready, and no data has been loaded.
    pub(crate) fn note_start(&self) {
        self.at_start.store(allocator::allocated(), Relaxed);
    }

    pub(crate) fn at_start(&self) -> usize {
        self.at_start.load(Relaxed)
    }

    /// Returns the most that any reading has been.
    pub(crate) fn note_use(&self, bytes: usize) -> usize {
        self.peak.fetch_max(bytes, Relaxed).max(bytes)
    }
}
