//! Accounts for every message, to find the lost and the repeated.
//!
//! An audience should get each message once. Workers that share a queue are one audience, and each
//! subscriber is its own.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::engine::job::{serial, split_serial};
use crate::stats::outcomes::Deliveries;

/// Which of a producer's messages have arrived. Memory follows the span of those outstanding.
#[derive(Clone, Default)]
struct Seen {
    /// Words of the bitmap that were full and have been dropped.
    full_words: u64,
    words: VecDeque<u64>,
}

impl Seen {
    /// Tells whether `count` is new.
    fn insert(&mut self, count: u64) -> bool {
        let Some(index) = (count / 64).checked_sub(self.full_words) else {
            return false;
        };
        let (index, bit) = (index as usize, 1 << (count % 64));
        if index >= self.words.len() {
            self.words.resize(index + 1, 0);
        }
        let is_new = self.words[index] & bit == 0;
        self.words[index] |= bit;
        while self.words.front() == Some(&u64::MAX) {
            self.words.pop_front();
            self.full_words += 1;
        }
        is_new
    }
}

#[derive(Default)]
struct Audience {
    producers: Vec<Seen>,
    delivered: u64,
    repeated: u64,
}

pub(super) struct Ledger {
    issued: Vec<AtomicU64>,
    accepted: AtomicU64,
    audiences: Vec<Mutex<Audience>>,
}

impl Ledger {
    pub(super) fn new(producers: usize, audiences: usize) -> Self {
        Self {
            issued: (0..producers).map(|_| 0.into()).collect(),
            accepted: 0.into(),
            audiences: (0..audiences).map(|_| Mutex::default()).collect(),
        }
    }

    /// The serial of a producer's next message.
    pub(super) fn issue(&self, producer: usize) -> u64 {
        serial(producer, self.issued[producer].fetch_add(1, Release))
    }

    pub(super) fn accept(&self) {
        self.accepted.fetch_add(1, Relaxed);
    }

    /// Tells whether the message is new to the audience, or gives `None` if it was never issued.
    pub(super) fn deliver(&self, audience: usize, serial: u64) -> Option<bool> {
        let (producer, count) = split_serial(serial);
        if count >= self.issued.get(producer)?.load(Acquire) {
            return None;
        }
        let mut audience = self.audiences[audience].lock().expect("no thread panics");
        audience
            .producers
            .resize(self.issued.len(), Seen::default());
        let is_new = audience.producers[producer].insert(count);
        audience.delivered += u64::from(is_new);
        audience.repeated += u64::from(!is_new);
        Some(is_new)
    }

    /// Until the run ends, `lost` includes what is still on its way.
    pub(super) fn totals(&self) -> Deliveries {
        let mut totals = Deliveries {
            sent: self.accepted.load(Relaxed),
            ..Deliveries::default()
        };
        for audience in &self.audiences {
            let audience = audience.lock().expect("no thread panics");
            totals.delivered += audience.delivered;
            totals.lost += totals.sent.saturating_sub(audience.delivered);
            totals.repeated += audience.repeated;
        }
        totals
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn seen_agrees_with_a_set() {
        let mut random = SmallRng::seed_from_u64(7);
        let (mut seen, mut model) = (Seen::default(), HashSet::new());
        for step in 0..50_000_u64 {
            let count = (step / 20 + random.random_range(0..200)).saturating_sub(200);
            assert_eq!(seen.insert(count), model.insert(count));
        }
        assert!(seen.words.len() < 6);
    }

    #[test]
    fn a_repeat_does_not_hide_a_loss() {
        let ledger = Ledger::new(2, 2);
        let (first, second) = (ledger.issue(0), ledger.issue(1));
        ledger.accept();
        ledger.accept();
        for (audience, serial) in [(0, first), (0, second), (1, first), (1, first)] {
            ledger.deliver(audience, serial).unwrap();
        }
        assert_eq!(ledger.deliver(0, second + 1), None);
        assert_eq!(ledger.deliver(0, u64::MAX), None);
        assert_eq!(
            ledger.totals(),
            Deliveries {
                sent: 2,
                delivered: 3,
                lost: 1,
                repeated: 1
            }
        );
    }
}
