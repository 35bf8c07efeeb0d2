//! The keys that take the most time or traffic, for HOTKEYS. Each thread that runs commands counts its
//! own, and a reader adds them up.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use parking_lot::Mutex;
use tessera_shard::Millis;
use thread_local::ThreadLocal;

use super::Usage;
use super::clock::{self, Ticks};
use super::top_keys::TopKeys;
use crate::host::cpus::ProcessUse;

/// What HOTKEYS START asks for.
pub(crate) struct Plan {
    pub(crate) by_time: bool,
    pub(crate) by_bytes: bool,
    pub(crate) count: usize,
    pub(crate) seconds: Option<i64>,
    /// One command in so many is sampled.
    pub(crate) ratio: u32,
    /// If it is empty, all slots are selected.
    pub(crate) slots: BTreeSet<u16>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Amount {
    ticks: Ticks,
    pub(crate) bytes: u64,
}

impl Amount {
    fn add(&mut self, other: Self) {
        self.ticks += other.ticks;
        self.bytes += other.bytes;
    }

    pub(crate) fn micros(self) -> u64 {
        clock::duration(self.ticks).as_micros() as u64
    }
}

/// Of the commands that have keys.
#[derive(Default)]
pub(crate) struct Sums {
    pub(crate) all: Amount,
    /// Those in the selected slots, those of them that were sampled, and what their keys were given.
    pub(crate) selected: Amount,
    pub(crate) sampled: Amount,
    pub(crate) shared: Amount,
}

/// One thread's counts.
#[derive(Default)]
struct Counts {
    /// Present while it counts.
    plan: Option<Arc<Plan>>,
    sums: Sums,
    by_time: TopKeys,
    by_bytes: TopKeys,
    /// The time that counting has taken.
    cost: Ticks,
}

#[derive(Clone, Copy)]
struct Moment {
    at: Millis,
    cpu: ProcessUse,
}

impl Moment {
    fn new(at: Millis) -> Self {
        let cpu = ProcessUse::read();
        Self { at, cpu }
    }
}

struct Tracking {
    plan: Arc<Plan>,
    start: Moment,
    end: Option<Moment>,
}

/// What has been counted so far.
pub(crate) struct Findings {
    pub(crate) plan: Arc<Plan>,
    pub(crate) is_active: bool,
    pub(crate) started_at: Millis,
    pub(crate) millis: Millis,
    pub(crate) cpu: ProcessUse,
    pub(crate) sums: Sums,
    /// Keys with their microseconds and with their bytes, from the most.
    pub(crate) by_time: Vec<(Vec<u8>, u64)>,
    pub(crate) by_bytes: Vec<(Vec<u8>, u64)>,
}

/// `tracking` is locked before any thread's counts.
#[derive(Default)]
pub(crate) struct HotKeys {
    is_active: CachePadded<AtomicBool>,
    tracking: Mutex<Option<Tracking>>,
    threads: ThreadLocal<CachePadded<Mutex<Counts>>>,
}

impl HotKeys {
    #[inline]
    pub(crate) fn is_active(&self) -> bool {
        self.is_active.load(Relaxed)
    }

    /// Forgets what has been counted, and begins again if there is a plan.
    pub(crate) fn replace(&self, plan: Option<Plan>, now: Millis) {
        let mut tracking = self.tracking.lock();
        (self.threads.iter()).for_each(|counts| *counts.lock() = Counts::default());
        self.is_active.store(plan.is_some(), Relaxed);
        *tracking = plan.map(|plan| Tracking {
            plan: Arc::new(plan),
            start: Moment::new(now),
            end: None,
        });
    }

    /// Tells whether it was active.
    pub(crate) fn stop(&self, now: Millis) -> bool {
        self.stop_if(now, |_| true)
    }

    pub(crate) fn end_if_due(&self, now: Millis) {
        self.stop_if(now, |tracking| {
            (tracking.plan.seconds).is_some_and(|it| now - tracking.start.at >= it * 1000)
        });
    }

    fn stop_if(&self, now: Millis, is_due: impl FnOnce(&Tracking) -> bool) -> bool {
        let mut tracking = self.tracking.lock();
        let Some(tracking) = (tracking.as_mut()).filter(|it| it.end.is_none() && is_due(it)) else {
            return false;
        };
        tracking.end = Some(Moment::new(now));
        self.is_active.store(false, Relaxed);
        (self.threads.iter()).for_each(|counts| counts.lock().plan = None);
        true
    }

    pub(super) fn record(&self, usage: &Usage) {
        let (began, mut keys) = (clock::now(), 0);
        usage.for_each_key(|_| keys += 1);
        if keys == 0 || !self.is_active() {
            return;
        }
        let own = self.threads.get_or_default();
        let mut counts = own.lock();
        if counts.plan.is_none() {
            drop(counts);
            let tracking = self.tracking.lock();
            counts = own.lock();
            let active = tracking.as_ref().filter(|it| it.end.is_none());
            counts.plan = active.map(|it| it.plan.clone());
        }
        counts.add(usage, keys);
        counts.cost += clock::since(began);
    }

    /// Unless there are no findings: whether it is active, and the time that counting has taken.
    pub(crate) fn state(&self) -> Option<(bool, Duration)> {
        let is_active = self.tracking.lock().as_ref()?.end.is_none();
        let cost = self.threads.iter().map(|counts| counts.lock().cost).sum();
        Some((is_active, clock::duration(cost)))
    }

    pub(crate) fn findings(&self, now: Millis) -> Option<Findings> {
        let tracking = self.tracking.lock();
        let Tracking { plan, start, end } = tracking.as_ref()?;
        let mut sums = Sums::default();
        for counts in &self.threads {
            let own = &counts.lock().sums;
            sums.all.add(own.all);
            sums.selected.add(own.selected);
            sums.sampled.add(own.sampled);
            sums.shared.add(own.shared);
        }
        let mut by_time = self.heaviest(plan.count, |counts| &counts.by_time);
        for (_, weight) in &mut by_time {
            *weight = (clock::duration(*weight).as_nanos() as u64).div_ceil(1000);
        }
        let last = end.unwrap_or_else(|| Moment::new(now));
        Some(Findings {
            plan: plan.clone(),
            is_active: end.is_none(),
            started_at: start.at,
            millis: (last.at - start.at).max(0),
            cpu: last.cpu.since(start.cpu),
            sums,
            by_time,
            by_bytes: self.heaviest(plan.count, |counts| &counts.by_bytes),
        })
    }

    fn heaviest(&self, count: usize, table: fn(&Counts) -> &TopKeys) -> Vec<(Vec<u8>, u64)> {
        let mut weights = HashMap::<Vec<u8>, u64>::default();
        for counts in &self.threads {
            for (key, weight) in table(&counts.lock()).weights() {
                *weights.entry(key.into()).or_default() += weight;
            }
        }
        let mut keys = Vec::from_iter(weights);
        keys.sort_unstable_by(|one, other| (other.1, &one.0).cmp(&(one.1, &other.0)));
        keys.truncate(count);
        keys
    }
}

impl Counts {
    /// As in Redis, a command's keys share its time and its bytes evenly.
    fn add(&mut self, usage: &Usage, keys: u64) {
        let Some(plan) = &self.plan else {
            return;
        };
        let (ticks, bytes) = (
            usage.ticks,
            (usage.input_bytes() + usage.output_bytes) as u64,
        );
        self.sums.all.add(Amount { ticks, bytes });
        if !plan.slots.is_empty() && !usage.slot().is_some_and(|it| plan.slots.contains(&it)) {
            return;
        }
        self.sums.selected.add(Amount { ticks, bytes });
        if fastrand::u32(..plan.ratio) > 0 {
            return;
        }
        self.sums.sampled.add(Amount { ticks, bytes });
        let (ticks, bytes) = (ticks / keys, bytes / keys);
        usage.for_each_key(|key| {
            self.sums.shared.add(Amount { ticks, bytes });
            if plan.by_time {
                self.by_time.add(key, ticks);
            }
            if plan.by_bytes {
                self.by_bytes.add(key, bytes);
            }
        });
    }
}
