//! `maxmemory`: one budget for the process.
//!
//! Before a core publishes a batch it compares the memory in use with the limit. It refuses the
//! batch's writes if eviction cannot make up the excess, and otherwise has the shard with the least
//! valuable keys evict, whichever shard the writes go to.
//!
//! Evicting a small key takes more memory than it frees, until its notification, invalidation and
//! record in the journal have gone out. So memory outside the keys causes eviction only if it lasts.

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use fastrand::Rng;
use tessera_shard::{Millis, Shard};

use crate::allocator;

/// What one batch evicts beyond the growth since the last, so that a lowered limit is approached in
/// steps that do not hold up clients.
const CATCH_UP_STEP: usize = 64 * 1024;
/// For how long the memory outside the keys must stay up before keys make room for it.
const LASTING: Millis = 100;

/// What a shard last reported.
#[derive(Default)]
struct Gauge {
    dataset: AtomicUsize,
    evictable: AtomicUsize,
    slack: AtomicUsize,
    victim_worth: AtomicI64,
}

/// The state of the budget, as one batch sees it.
#[derive(Clone, Copy, Default)]
pub(super) struct Pressure {
    pub(super) is_out_of_memory: bool,
    /// What the limit leaves after evicting everything that may be, if there is a limit.
    pub(super) headroom: Option<usize>,
    excess: usize,
    /// The memory in use outside the keys.
    overhead: usize,
}

/// The least overhead of late. Cores may race on it, which only misplaces a period's end.
struct Floor {
    /// Since the start of the last period, and of this one.
    settled: AtomicUsize,
    running: AtomicUsize,
    period_start: AtomicI64,
}

pub(super) struct Eviction {
    pub(super) shard: usize,
    pub(super) bytes: usize,
    /// More must follow.
    pub(super) is_partial: bool,
}

pub(crate) struct Budget {
    gauges: Box<[CachePadded<Gauge>]>,
    /// Bytes whose eviction is ordered and not yet done.
    ordered: AtomicUsize,
    /// The excess that the last order left.
    backlog: AtomicUsize,
    peak: AtomicUsize,
    floor: CachePadded<Floor>,
}

impl Budget {
    pub(crate) fn new(shards: usize) -> Self {
        Self {
            gauges: (0..shards).map(|_| CachePadded::default()).collect(),
            ordered: AtomicUsize::new(0),
            backlog: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            floor: CachePadded::new(Floor {
                settled: AtomicUsize::new(usize::MAX),
                running: AtomicUsize::new(usize::MAX),
                period_start: AtomicI64::new(0),
            }),
        }
    }

    /// The bytes that count against `maxmemory`, as of each shard's last `update`.
    pub(crate) fn used(&self) -> usize {
        let slack = self.gauges.iter().map(|gauge| gauge.slack.load(Relaxed));
        allocator::allocated().saturating_sub(slack.sum())
    }

    /// Takes note of the memory in use, and returns the most that has been noted.
    pub(crate) fn peak(&self) -> usize {
        let used = self.used();
        self.peak.fetch_max(used, Relaxed).max(used)
    }

    /// Reads a shard's memory, and if given the time, also what its next victims are worth.
    pub(crate) fn update(&self, shard: &mut Shard, now: Option<Millis>) {
        let (gauge, usage) = (&self.gauges[shard.number()], shard.usage());
        gauge.dataset.store(usage.dataset, Relaxed);
        gauge.evictable.store(usage.evictable, Relaxed);
        gauge.slack.store(usage.slack, Relaxed);
        if let Some(now) = now {
            gauge.victim_worth.store(shard.victim_worth(now), Relaxed);
        }
    }

    /// An excess that a new limit causes is no growth that must be matched at once.
    pub(crate) fn limit_changed(&self) {
        self.backlog.store(usize::MAX, Relaxed);
        self.floor.settled.store(usize::MAX, Relaxed);
        self.floor.running.store(usize::MAX, Relaxed);
    }

    #[inline]
    pub(super) fn pressure(&self, maxmemory: usize) -> Pressure {
        if maxmemory == 0 {
            return Pressure::default();
        }
        let used = self.used();
        let evictable = self
            .gauges
            .iter()
            .map(|gauge| gauge.evictable.load(Relaxed));
        let reach = maxmemory.saturating_add(evictable.sum());
        let excess = used.saturating_sub(maxmemory);
        if excess == 0 && self.backlog.load(Relaxed) > 0 {
            self.backlog.store(0, Relaxed);
        }
        let dataset = self.gauges.iter().map(|gauge| gauge.dataset.load(Relaxed));
        Pressure {
            overhead: used.saturating_sub(dataset.sum()),
            is_out_of_memory: used > reach,
            headroom: Some(reach.saturating_sub(used)),
            excess,
        }
    }

    /// Takes note of the overhead, and tells how much of it has not lasted yet.
    fn passing(&self, overhead: usize, now: Millis) -> usize {
        let floor = &self.floor;
        for least in [&floor.settled, &floor.running] {
            if overhead < least.load(Relaxed) {
                least.store(overhead, Relaxed);
            }
        }
        if now.abs_diff(floor.period_start.load(Relaxed)) >= LASTING as u64 {
            floor.period_start.store(now, Relaxed);
            let least = floor.running.swap(overhead, Relaxed);
            let rise = least.saturating_sub(floor.settled.swap(least, Relaxed));
            // It is made up in steps, which leave little of their own in flight.
            let backlog = self.backlog.load(Relaxed).saturating_add(rise);
            self.backlog.store(backlog, Relaxed);
        }
        overhead.saturating_sub(floor.settled.load(Relaxed))
    }

    /// Chooses what a batch evicts. The shard reports back through `evicted`.
    #[inline]
    pub(super) fn order_eviction(
        &self,
        pressure: Pressure,
        now: Millis,
        rng: &mut Rng,
    ) -> Option<Eviction> {
        pressure.headroom?;
        let excess = (pressure.excess)
            .checked_sub(self.passing(pressure.overhead, now))
            .filter(|excess| *excess > 0)?
            .checked_sub(self.ordered.load(Relaxed))
            .filter(|excess| *excess > 0)?;
        let (shard, evictable) = self.choose_shard(rng)?;
        let growth = excess.saturating_sub(self.backlog.load(Relaxed));
        let bytes = excess.min(growth + CATCH_UP_STEP).min(evictable);
        self.backlog.store(excess - bytes, Relaxed);
        self.ordered.fetch_add(bytes, Relaxed);
        Some(Eviction {
            shard,
            bytes,
            is_partial: bytes < excess,
        })
    }

    pub(super) fn evicted(&self, bytes: usize) {
        if bytes > 0 {
            self.ordered.fetch_sub(bytes, Relaxed);
        }
    }

    /// The shard with the least valuable victims; among equals, each in proportion to its bytes.
    fn choose_shard(&self, rng: &mut Rng) -> Option<(usize, usize)> {
        let (mut chosen, mut lowest, mut tied_bytes) = (None, i64::MAX, 0);
        for (shard, gauge) in self.gauges.iter().enumerate() {
            let (evictable, worth) = (
                gauge.evictable.load(Relaxed),
                gauge.victim_worth.load(Relaxed),
            );
            if evictable == 0 || worth > lowest {
                continue;
            }
            tied_bytes = evictable + if worth == lowest { tied_bytes } else { 0 };
            lowest = worth;
            if rng.usize(..tied_bytes) < evictable {
                chosen = Some((shard, evictable));
            }
        }
        chosen
    }
}
