//! Calls, times and failures by command.
//!
//! Each executor and each core has a ledger that it alone writes, so an addition is a plain load and
//! store. For the same reason a reset writes nothing: it notes the totals, to subtract them later.
//!
//! Times go into buckets, 32 to each doubling. A command's account and each row of its buckets are
//! made on first use, and readers turn the buckets into an HDR histogram.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hdrhistogram::Histogram;
use parking_lot::Mutex;

use super::clock::{self, Ticks};
use crate::command::{Entry, registry};

const COLUMN_BITS: u32 = 5;
const COLUMNS: usize = 1 << COLUMN_BITS;
/// Times of over 2^42 ticks, some twenty minutes, share the last bucket.
const MAX_TICKS: Ticks = (1 << 42) - 1;
const ROWS: usize = (MAX_TICKS.ilog2() + 1 - COLUMN_BITS) as usize;

/// A number that one thread at a time writes, and any may read.
#[derive(Default)]
pub(super) struct Count(AtomicU64);

impl Count {
    #[inline(always)]
    pub(super) fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    #[inline(always)]
    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }
}

#[repr(align(64))]
pub(super) struct Account {
    pub(super) calls: Count,
    pub(super) ticks: Count,
    pub(super) rejected: Count,
    pub(super) failed: Count,
    rows: [OnceLock<Box<[Count; COLUMNS]>>; ROWS],
}

#[inline(always)]
fn bucket_of(ticks: Ticks) -> (usize, usize) {
    let ticks = ticks.clamp(COLUMNS as Ticks, MAX_TICKS);
    let row = ticks.ilog2() - COLUMN_BITS;
    (row as usize, (ticks >> row) as usize % COLUMNS)
}

/// The longest time in a bucket.
fn ceiling(row: usize, column: usize) -> Ticks {
    (((COLUMNS + column + 1) as Ticks) << row) - 1
}

impl Account {
    fn new() -> Box<Self> {
        Box::new(Self {
            calls: Count::default(),
            ticks: Count::default(),
            rejected: Count::default(),
            failed: Count::default(),
            rows: [const { OnceLock::new() }; ROWS],
        })
    }

    #[inline(always)]
    pub(super) fn sample(&self, ticks: Ticks, calls: u64) {
        let (row, column) = bucket_of(ticks);
        self.rows[row].get_or_init(Box::default)[column].add(calls);
    }
}

/// By `Entry::number`.
pub(super) type Ledger = [OnceLock<Box<Account>>];

#[inline(always)]
pub(super) fn account<'a>(ledger: &'a Ledger, entry: &Entry) -> &'a Account {
    ledger[entry.number].get_or_init(Account::new)
}

/// One command's figures, from all ledgers.
#[derive(Clone, Default)]
pub(crate) struct Totals {
    pub(crate) calls: u64,
    pub(crate) rejected: u64,
    pub(crate) failed: u64,
    ticks: Ticks,
    /// Counts by the ceilings of their buckets.
    buckets: BTreeMap<Ticks, u64>,
}

impl Totals {
    fn add(&mut self, account: &Account) {
        self.calls += account.calls.get();
        self.rejected += account.rejected.get();
        self.failed += account.failed.get();
        self.ticks = self.ticks.wrapping_add(account.ticks.get());
        for (row, counts) in account.rows.iter().enumerate() {
            let counts = counts.get().into_iter().flat_map(|counts| counts.iter());
            for (column, count) in counts.map(Count::get).enumerate() {
                if count > 0 {
                    *self.buckets.entry(ceiling(row, column)).or_default() += count;
                }
            }
        }
    }

    fn subtract(&mut self, earlier: &Self) {
        self.calls -= earlier.calls;
        self.rejected -= earlier.rejected;
        self.failed -= earlier.failed;
        self.ticks = self.ticks.wrapping_sub(earlier.ticks);
        self.buckets.retain(|ceiling, count| {
            *count -= earlier.buckets.get(ceiling).unwrap_or(&0);
            *count > 0
        });
    }

    pub(crate) fn time(&self) -> Duration {
        clock::duration(self.ticks)
    }

    /// In nanoseconds. There is none if no call was made under `latency-tracking`.
    pub(crate) fn histogram(&self) -> Option<Histogram<u64>> {
        let mut histogram = Histogram::new(2).expect("two digits are a valid precision");
        let rate = clock::nanos_per_tick();
        for (ticks, count) in &self.buckets {
            (histogram.record_n((*ticks as f64 * rate) as u64, *count))
                .expect("the histogram grows as needed");
        }
        (!histogram.is_empty()).then_some(histogram)
    }
}

pub(crate) struct Ledgers {
    /// Each shard's executor's, and then its core's.
    ledgers: Box<[Box<Ledger>]>,
    /// It is never read.
    pub(super) discarded: Box<Ledger>,
    /// The totals at the last reset, by `Entry::number`.
    baseline: Mutex<BTreeMap<usize, Totals>>,
}

impl Ledgers {
    pub(super) fn new(shards: usize) -> Self {
        // Internal commands have the number 0, which is never reported.
        let numbers = 0..=registry().numbered().count();
        let ledger = |_| numbers.clone().map(|_| OnceLock::new()).collect();
        Self {
            ledgers: (0..2 * shards).map(ledger).collect(),
            discarded: ledger(0),
            baseline: Mutex::default(),
        }
    }

    #[inline]
    pub(super) fn of_executor(&self, number: usize) -> &Ledger {
        &self.ledgers[2 * number]
    }

    #[inline]
    pub(super) fn of_core(&self, number: usize) -> &Ledger {
        &self.ledgers[2 * number + 1]
    }

    fn since_start(&self) -> impl Iterator<Item = (&'static Entry, Totals)> {
        registry().numbered().map(|entry| {
            let mut totals = Totals::default();
            (self.ledgers.iter())
                .filter_map(|ledger| ledger[entry.number].get())
                .for_each(|account| totals.add(account));
            (entry, totals)
        })
    }

    /// The commands that have been called or rejected since the last reset.
    pub(crate) fn totals(&self) -> Vec<(&'static Entry, Totals)> {
        let baseline = self.baseline.lock();
        let since_reset = self.since_start().map(|(entry, mut totals)| {
            if let Some(earlier) = baseline.get(&entry.number) {
                totals.subtract(earlier);
            }
            (entry, totals)
        });
        since_reset.filter(|(_, totals)| is_used(totals)).collect()
    }

    pub(super) fn reset(&self) {
        let mut baseline = self.baseline.lock();
        let used = self.since_start().filter(|(_, totals)| is_used(totals));
        *baseline = used.map(|(entry, totals)| (entry.number, totals)).collect();
    }
}

fn is_used(totals: &Totals) -> bool {
    totals.calls + totals.rejected + totals.failed > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_overstates_a_time_by_at_most_a_thirty_second() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let ticks = (rng.u64(..=MAX_TICKS) >> rng.u32(..40)).max(32);
            let (row, column) = bucket_of(ticks);
            assert!((ticks..=ticks + ticks / 32).contains(&ceiling(row, column)));
        }
        assert_eq!(bucket_of(0), (0, 0));
        assert_eq!(bucket_of(Ticks::MAX), (ROWS - 1, COLUMNS - 1));
    }
}
