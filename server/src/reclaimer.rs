//! Frees large values and flushed databases off the cores.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_channel::{Receiver, Sender};
use tessera_shard::Garbage;

use crate::allocator;

pub(crate) struct Reclaimer {
    queue: (Sender<Garbage>, Receiver<Garbage>),
    received: AtomicU64,
    freed: AtomicU64,
}

impl Reclaimer {
    pub(crate) fn new() -> Self {
        Self {
            queue: crossbeam_channel::unbounded(),
            received: AtomicU64::new(0),
            freed: AtomicU64::new(0),
        }
    }

    pub(crate) fn free_later(&self, garbage: Garbage) {
        allocator::write_off(garbage.bytes);
        self.received.fetch_add(1, Relaxed);
        self.queue.0.send(garbage).expect("the receiver is alive");
    }

    /// How many objects have been freed since the start, or since `reset_freed`.
    pub(crate) fn freed(&self) -> u64 {
        self.freed.load(Relaxed)
    }

    pub(crate) fn reset_freed(&self) {
        self.received
            .fetch_sub(self.freed.swap(0, Relaxed), Relaxed);
    }

    pub(crate) fn pending(&self) -> u64 {
        self.received.load(Relaxed).saturating_sub(self.freed())
    }

    /// The background thread's work. It never returns.
    pub(crate) fn run(&self) {
        for garbage in &self.queue.1 {
            let bytes = garbage.bytes;
            allocator::free_written_off(garbage, bytes);
            self.freed.fetch_add(1, Relaxed);
        }
    }
}
