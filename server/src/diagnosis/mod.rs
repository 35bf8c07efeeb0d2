//! What an operator can learn of a running server: counts and times by command, errors, the slow
//! log, latency events, MONITOR, hot keys, and the load on each shard.
//!
//! Whoever runs a command reports it to a [`Meter`]. Nothing here waits for a shard, so the metrics
//! can read all of it while one is stuck.

pub(crate) mod clock;
mod counters;
mod denials;
mod errors;
pub(crate) mod hot_keys;
mod latency;
mod ledger;
mod memory_marks;
mod meter;
mod monitor;
mod recent;
mod request;
mod shards;
mod slots;
mod slowlog;
mod top_keys;
mod usage;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use dashmap::DashMap;
use parking_lot::Mutex;
use tessera_shard::{ClientId, Millis};

pub(crate) use self::counters::{Counter, Counters, Tally};
pub(crate) use self::denials::DenialContext;
pub(crate) use self::latency::Series;
pub(crate) use self::ledger::Totals;
pub(crate) use self::meter::Meter;
pub(crate) use self::monitor::{Source, write_line};
pub(crate) use self::request::Request;
pub(crate) use self::shards::{Gauges, ShardLoad};
pub(crate) use self::usage::Usage;
use crate::client::{Activity, Clients, Monitors};
use crate::config::{Config, LiveConfig};
use crate::host::allocator;
use crate::host::process::clock_micros;

pub(crate) struct Diagnosis {
    config: &'static LiveConfig,
    clients: &'static Clients,
    thresholds: CachePadded<Thresholds>,
    pub(crate) counters: Counters,
    pub(crate) denials: Mutex<denials::DenialLog>,
    pub(crate) commands: ledger::Ledgers,
    pub(crate) errors: errors::Errors,
    pub(crate) slowlog: Mutex<slowlog::SlowLog>,
    pub(crate) latency: Mutex<latency::Events>,
    pub(crate) memory: memory_marks::MemoryMarks,
    /// Of any client's buffers.
    pub(crate) largest_input: recent::RecentMax,
    pub(crate) largest_output: recent::RecentMax,
    pub(crate) over_limit: recent::Spells,
    pub(crate) fragmented: recent::Spells,
    pub(crate) monitors: Monitors,
    pub(crate) hot_keys: hot_keys::HotKeys,
    pub(crate) slots: slots::SlotUsage,
    /// Only then does anyone read the shards' contents from their gauges.
    pub(crate) has_metrics_port: bool,
    pub(crate) shards: Box<[CachePadded<Gauges>]>,
    /// Commands that have blocked. They count when their wait ends, perhaps on another shard.
    blocked: DashMap<ClientId, meter::Unfinished>,
    /// DEBUG SET-ACTIVE-EXPIRE.
    pub(crate) expires_actively: AtomicBool,
}

/// The settings that are consulted for every command.
#[derive(Default)]
struct Thresholds {
    /// A command of fewer ticks is below both the slow log's and the latency monitor's threshold.
    notable_from: AtomicU64,
    tracks_latency: AtomicBool,
    latency_threshold: AtomicU64,
}

impl Diagnosis {
    pub(crate) fn new(
        shards: usize,
        config: &'static LiveConfig,
        clients: &'static Clients,
    ) -> Self {
        let diagnosis = Self {
            config,
            clients,
            counters: Counters::new(shards),
            denials: Mutex::default(),
            thresholds: CachePadded::default(),
            commands: ledger::Ledgers::new(shards),
            errors: errors::Errors::default(),
            slowlog: Mutex::default(),
            latency: Mutex::default(),
            memory: memory_marks::MemoryMarks::default(),
            largest_input: Default::default(),
            largest_output: Default::default(),
            over_limit: Default::default(),
            fragmented: Default::default(),
            monitors: Monitors::default(),
            hot_keys: Default::default(),
            slots: Default::default(),
            has_metrics_port: config.get().diagnosis.metrics_port != 0,
            shards: (0..shards).map(|_| CachePadded::default()).collect(),
            blocked: DashMap::new(),
            expires_actively: AtomicBool::new(true),
        };
        diagnosis.configure(&config.get());
        diagnosis
    }

    pub(crate) fn configure(&self, config: &Config) {
        self.slots.configure(&config.keyspace);
        let settings = &config.diagnosis;
        let (thresholds, millis) = (&self.thresholds, settings.latency_monitor_threshold);
        let limits = [
            u64::try_from(settings.slowlog_log_slower_than).ok(),
            (millis > 0).then(|| millis.saturating_mul(1000)),
        ];
        let lowest = limits.into_iter().flatten().min();
        (thresholds.notable_from).store(lowest.map_or(u64::MAX, clock::fewest_ticks_in), Relaxed);
        (thresholds.tracks_latency).store(settings.latency_tracking, Relaxed);
        thresholds.latency_threshold.store(millis, Relaxed);
    }

    /// Whether anything needs the time of a single command.
    #[inline]
    pub(crate) fn times_each_command(&self) -> bool {
        self.thresholds.tracks_latency.load(Relaxed)
            || self.thresholds.notable_from.load(Relaxed) < u64::MAX
    }

    /// Whether anything wants each command's `Usage`.
    #[inline]
    pub(crate) fn measures_usage(&self) -> bool {
        self.hot_keys.is_active() || self.slots.is_active()
    }

    /// Whether a run of brief commands stays far below what is logged.
    #[inline]
    pub(crate) fn may_time_runs(&self) -> bool {
        self.thresholds.notable_from.load(Relaxed) >= clock::fewest_ticks_in(1000)
    }

    /// Adds a sample to an event of LATENCY, if it reaches `latency-monitor-threshold`.
    pub(crate) fn report_latency(&self, event: &'static str, duration: Duration) {
        let (threshold, millis) = (
            self.thresholds.latency_threshold.load(Relaxed),
            duration.as_millis() as u64,
        );
        if threshold > 0 && millis >= threshold {
            (self.latency.lock()).add(event, clock_micros() / 1_000_000, millis);
        }
    }

    /// Does some work, and reports how long it took as a latency event.
    #[inline]
    pub(crate) fn timed<T>(&self, event: &'static str, work: impl FnOnce() -> T) -> T {
        let start = clock::now();
        let result = work();
        self.report_latency(event, clock::duration(clock::since(start)));
        result
    }

    #[inline]
    pub(crate) fn note_buffers(&self, activity: &Activity, now: Millis) {
        self.largest_input.note(activity.input_memory, now);
        self.largest_output.note(activity.output_bytes, now);
    }

    /// One core calls this on every tick of `hz`.
    pub(crate) fn sample(&self, is_over_limit: bool, now: Millis) {
        self.counters.sample(now);
        self.hot_keys.end_if_due(now);
        self.over_limit.sample(is_over_limit, now);
        self.fragmented.sample(allocator::is_fragmented(), now);
    }

    /// Counts an error reply, given with or without its leading `-`.
    #[cold]
    pub(crate) fn count_error(&self, error: &[u8]) {
        self.errors.count(error);
    }

    /// CONFIG RESETSTAT, which holds every shard.
    pub(crate) fn reset(&self) {
        self.commands.reset();
        self.over_limit.reset();
        self.fragmented.reset();
        self.errors.reset();
        self.slots.reset(|_| true);
        self.slowlog.lock().reset_sums();
        self.shards.iter().for_each(|gauges| gauges.reset());
    }
}
