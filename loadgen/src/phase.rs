//! Runs a workload on its threads, and shows its progress.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use crate::connection::Service;
use crate::job::Context;
use crate::keys::Keys;
use crate::options::Options;
use crate::schedule::{Pace, Schedule};
use crate::stats::Stats;
use crate::worker::{Shared, Worker};
use crate::workload::Workload;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const REDRAW: Duration = Duration::from_millis(250);
/// The preload keeps about this many bytes of values in flight on each connection.
const PRELOAD_WINDOW: u32 = 64 << 10;

pub(crate) struct Phase<'a> {
    options: &'a Options,
    name: &'static str,
    pipeline: u32,
    rate: Option<u64>,
    warmup: Duration,
    requests: Option<u64>,
    duration: Option<Duration>,
}

impl<'a> Phase<'a> {
    pub(crate) fn preload(options: &'a Options) -> Self {
        Self {
            options,
            name: "preload",
            pipeline: (PRELOAD_WINDOW / options.value_size.max(1)).clamp(1, 64),
            rate: None,
            warmup: Duration::ZERO,
            requests: Some(options.keys),
            duration: None,
        }
    }

    pub(crate) fn measured(options: &'a Options) -> Self {
        Self {
            options,
            name: "run",
            pipeline: options.pipeline,
            rate: options.rate,
            warmup: options.warmup,
            requests: options.requests,
            duration: options
                .duration
                .or(options.requests.is_none().then_some(DEFAULT_DURATION)),
        }
    }

    pub(crate) fn run(&self, service: &dyn Service, workload: &dyn Workload) -> Result<Stats> {
        let threads = self.options.threads.min(self.options.connections) as usize;
        let mut groups: Vec<Vec<_>> = (0..threads).map(|_| Vec::new()).collect();
        for (index, job) in workload.jobs().into_iter().enumerate() {
            groups[index % threads].push(service.connect(job, index)?);
        }
        let epoch_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
        let contexts = (0..threads).map(|thread| {
            Ok(Context {
                keys: Keys::new(self.options, thread as u64)?,
                stats: Stats::new(workload.names().len()),
                now: 0,
                warm_at: nanos(self.warmup),
                epoch_ms,
            })
        });
        let contexts = contexts.collect::<Result<Vec<_>>>()?;
        let shared = &Shared {
            origin: Instant::now(),
            pipeline: self.pipeline,
            timeout: self.options.timeout,
            ledger: workload.ledger(),
            operations: 0.into(),
            driving: threads.into(),
            failed: false.into(),
        };
        let (sender, outcomes) = mpsc::channel();
        thread::scope(|scope| {
            for (thread, (group, context)) in groups.into_iter().zip(contexts).enumerate() {
                let (sender, schedule) =
                    (sender.clone(), self.schedule(thread as u64, threads as u64));
                scope.spawn(move || {
                    let outcome =
                        Worker::new(shared, group, context, schedule).and_then(Worker::run);
                    sender
                        .send(outcome)
                        .expect("the receiver outlives the threads");
                });
            }
            drop(sender);
            let bar = self.progress_bar();
            let mut total = Stats::new(workload.names().len());
            let outcome = loop {
                match outcomes.recv_timeout(REDRAW) {
                    Ok(Ok(stats)) => total.add(stats),
                    Ok(Err(error)) => break Err(error),
                    Err(RecvTimeoutError::Timeout) => self.draw(&bar, shared),
                    Err(RecvTimeoutError::Disconnected) => break Ok(total),
                }
            };
            shared.failed.store(outcome.is_err(), Ordering::Relaxed);
            bar.finish_and_clear();
            outcome
        })
    }

    /// A thread's share of the rate and of the requests is its share of the drivers.
    fn schedule(&self, thread: u64, threads: u64) -> Schedule {
        let drivers = u64::from(self.options.connections);
        let drivers_before =
            |thread: u64| drivers / threads * thread + thread.min(drivers % threads);
        let (first, end) = (drivers_before(thread), drivers_before(thread + 1));
        let pace = self.rate.map(|rate| Pace {
            interval: 1e9 * drivers as f64 / (rate * (end - first)) as f64,
            offset: 1e9 * thread as f64 / rate as f64,
        });
        let budget = self
            .requests
            .map(|all| all * end / drivers - all * first / drivers);
        Schedule::new(pace, nanos(self.warmup), self.duration.map(nanos), budget)
    }

    fn progress_bar(&self) -> ProgressBar {
        if self.options.quiet {
            return ProgressBar::hidden();
        }
        let style = ProgressStyle::with_template("{prefix:8} {bar:30} {percent:>3}% {msg}");
        ProgressBar::new(1000).with_style(style.expect("the template is valid"))
    }

    fn draw(&self, bar: &ProgressBar, shared: &Shared) {
        let elapsed = shared.origin.elapsed();
        let Some(measured) = elapsed.checked_sub(self.warmup) else {
            bar.set_prefix("warm-up");
            return bar.set_position((elapsed.div_duration_f64(self.warmup) * 1000.0) as u64);
        };
        let operations = shared.operations.load(Ordering::Relaxed);
        let by_count = self
            .requests
            .map_or(0.0, |all| operations as f64 / all as f64);
        let by_time = self
            .duration
            .map_or(0.0, |all| measured.div_duration_f64(all));
        let rate = HumanCount((operations as f64 / measured.as_secs_f64()) as u64);
        bar.set_prefix(self.name);
        bar.set_message(format!(
            "{} operations, {rate} a second",
            HumanCount(operations)
        ));
        bar.set_position((by_count.max(by_time) * 1000.0) as u64);
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}
