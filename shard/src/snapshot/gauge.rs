//! Counts the memory that only a snapshot keeps alive.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A charge reaches the gauge in units of this, so that small changes touch no shared memory.
const UNIT: usize = 1024;

/// The sum of its charges, which any thread can read. A clone is the same gauge.
#[derive(Clone, Default)]
pub struct MemoryGauge(Arc<AtomicUsize>);

impl MemoryGauge {
    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed) * UNIT
    }

    pub(crate) fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge {
            gauge: self.clone(),
            bytes: 0,
        };
        charge.set(bytes);
        charge
    }
}

/// Bytes that count until this is dropped. It goes wherever they do.
pub(crate) struct Charge {
    gauge: MemoryGauge,
    bytes: usize,
}

impl Charge {
    pub(crate) fn set(&mut self, bytes: usize) {
        let change = (bytes / UNIT).wrapping_sub(self.bytes / UNIT);
        if change != 0 {
            self.gauge.0.fetch_add(change, Relaxed);
        }
        self.bytes = bytes;
    }

    pub(crate) fn add(&mut self, bytes: usize) {
        self.set(self.bytes + bytes);
    }

    pub(crate) fn remove(&mut self, bytes: usize) {
        self.set(self.bytes - bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
