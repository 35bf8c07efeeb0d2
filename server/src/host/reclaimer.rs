//! Frees large values and flushed databases off the cores.
//!
//! Garbage was data a moment ago, so any amount of it may wait as long as the process does not grow.
//! Once writes take new memory faster than garbage is freed, whoever makes garbage frees it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam_channel::{Receiver, Sender};
use tessera_shard::Garbage;

use super::allocator;

/// From so many waiting bytes on, the reclaimer is behind. The process may then grow by as much again.
const BEHIND: usize = 4 << 20;

pub(crate) struct Reclaimer {
    queue: (Sender<Garbage>, Receiver<Garbage>),
    received: AtomicU64,
    freed: AtomicU64,
    waiting_bytes: AtomicUsize,
    /// What the process had allocated when the reclaimer last fell behind.
    level: AtomicUsize,
}

impl Reclaimer {
    pub(crate) fn new() -> Self {
        Self {
            queue: crossbeam_channel::unbounded(),
            received: AtomicU64::new(0),
            freed: AtomicU64::new(0),
            waiting_bytes: AtomicUsize::new(0),
            level: AtomicUsize::new(0),
        }
    }

    pub(crate) fn free_later(&self, garbage: Garbage) {
        if self.admit(garbage.bytes, allocator::allocated) {
            self.received.fetch_add(1, Relaxed);
            self.queue.0.send(garbage).expect("the receiver is alive");
        }
    }

    /// Counts the bytes as waiting, if they may. A race between cores only misplaces one value.
    fn admit(&self, bytes: usize, allocated: impl Fn() -> usize) -> bool {
        let waiting = self.waiting_bytes();
        if waiting >= BEHIND {
            if allocated() > self.level.load(Relaxed) + BEHIND {
                return false;
            }
        } else if waiting + bytes >= BEHIND {
            self.level.store(allocated(), Relaxed);
        }
        self.waiting_bytes.fetch_add(bytes, Relaxed);
        true
    }

    pub(crate) fn waiting_bytes(&self) -> usize {
        self.waiting_bytes.load(Relaxed)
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
            drop(garbage);
            self.waiting_bytes.fetch_sub(bytes, Relaxed);
            self.freed.fetch_add(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATA: usize = 1 << 30;

    #[test]
    fn any_amount_of_old_data_may_wait() {
        let reclaimer = Reclaimer::new();
        assert!((0..8).all(|_| reclaimer.admit(DATA / 8, || DATA)));
        assert_eq!(reclaimer.waiting_bytes(), DATA);
    }

    #[test]
    fn writing_and_deleting_cannot_outrun_a_reclaimer_that_stands_still() {
        for value in [64 << 10, 1 << 20, 100 << 20] {
            let reclaimer = Reclaimer::new();
            for _ in 0..1000 {
                reclaimer.admit(value, || DATA + reclaimer.waiting_bytes() + value);
            }
            let waiting = reclaimer.waiting_bytes();
            assert!((value..=2 * BEHIND + value).contains(&waiting), "{waiting}");
        }
    }
}
