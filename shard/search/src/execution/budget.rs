//! The time and the memory that a query may take.
//!
//! Its time is what all shards spend on it together, so a query times out or not however many they are,
//! and never because it has waited for other commands.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};

use crate::Result;
use crate::pipeline::timed_out;
pub(super) use crate::pipeline::{MAX_REPLY_BYTES, too_large};

/// The clock is read after so many steps, each of some nanoseconds.
const STEPS_BETWEEN_READS: usize = 16 * 1024;

pub struct Budget {
    clock: fn() -> i64,
    micros: i64,
    spent: AtomicI64,
    reply_bytes: AtomicUsize,
}

/// Counts the time from its making to its end.
pub struct Watch<'a> {
    budget: &'a Budget,
    /// Up to when the budget has been charged.
    charged: Cell<i64>,
    steps: Cell<usize>,
}

impl Budget {
    /// A timeout of 0 is none.
    pub(super) fn new(clock: fn() -> i64, timeout_ms: u64) -> Self {
        let micros = i64::try_from(timeout_ms)
            .ok()
            .and_then(|it| it.checked_mul(1000));
        Self {
            clock,
            micros: micros.filter(|it| *it > 0).unwrap_or(i64::MAX),
            spent: AtomicI64::new(0),
            reply_bytes: AtomicUsize::new(0),
        }
    }

    pub fn limit_ms(&self) -> u64 {
        self.micros as u64 / 1000
    }

    pub fn is_spent(&self) -> bool {
        self.spent.load(Relaxed) > self.micros
    }

    pub(super) fn spent_ms(&self) -> f64 {
        self.spent.load(Relaxed) as f64 / 1000.0
    }

    pub fn watch(&self) -> Watch<'_> {
        Watch {
            budget: self,
            charged: Cell::new((self.clock)()),
            // A query may have many rounds that are each too short to read the clock.
            steps: Cell::new(usize::from(self.is_spent()) * STEPS_BETWEEN_READS),
        }
    }
}

impl Watch<'_> {
    fn charge(&self) {
        let now = (self.budget.clock)();
        (self.budget.spent).fetch_add((now - self.charged.replace(now)).max(0), Relaxed);
    }

    pub(super) fn is_over(&self) -> bool {
        self.charge();
        self.budget.is_spent()
    }

    /// Once it has failed, it always does.
    #[inline]
    pub(super) fn spend(&self, steps: usize) -> Result {
        self.steps.set(self.steps.get() + steps);
        if self.steps.get() < STEPS_BETWEEN_READS {
            return Ok(());
        }
        if self.is_over() {
            return Err(timed_out());
        }
        self.steps.set(0);
        Ok(())
    }

    #[inline]
    pub(super) fn spend_bytes(&self, bytes: usize) -> Result {
        self.spend(bytes / 8)
    }

    /// Fails if any spending has.
    pub(super) fn check(&self) -> Result {
        self.spend(0)
    }

    pub(super) fn add_to_reply(&self, bytes: usize) -> Result {
        match self.budget.reply_bytes.fetch_add(bytes, Relaxed) + bytes {
            ..=MAX_REPLY_BYTES => self.spend_bytes(bytes),
            _ => Err(too_large()),
        }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.charge();
    }
}
