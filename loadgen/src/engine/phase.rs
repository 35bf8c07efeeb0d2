//! Runs a workload on its threads, and shows its progress.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Error, Result};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use super::clock::Clock;
use super::connection::Service;
use super::extent::{Extent, Share};
use super::job::{Context, Workload};
use super::keys::Keys;
use super::schedule::Window;
use super::worker::{Shared, Worker};
use crate::options::Settings;
use crate::stats::Stats;

const REDRAW: Duration = Duration::from_millis(250);

/// A stretch of load on fresh connections.
#[derive(Clone, Copy)]
pub(crate) struct Phase<'a> {
    /// What the progress bar calls it. Without a name it has none.
    pub(crate) name: Option<&'a str>,
    pub(crate) settings: &'a Settings,
    pub(crate) service: &'a dyn Service,
    pub(crate) clock: &'a dyn Clock,
    /// Tells whether to start no more operations.
    pub(crate) is_stopped: fn() -> bool,
}

pub(crate) struct Outcome {
    pub(crate) stats: Stats,
    /// The end of the warm-up.
    pub(crate) started: SystemTime,
    /// Operations a second, unless the load was a closed loop.
    pub(crate) offered: Option<f64>,
    /// Why it ended early. The counts then go as far as it came.
    pub(crate) failure: Option<Error>,
    pub(crate) was_stopped: bool,
}

impl Phase<'_> {
    /// An error means that no load was sent.
    pub(crate) fn run(&self, workload: &dyn Workload) -> Result<Outcome> {
        let settings = self.settings;
        let drivers = settings.connections as usize;
        let threads = drivers.min(settings.threads as usize);
        let mut groups: Vec<Vec<_>> = (0..threads).map(|_| Vec::new()).collect();
        for (index, job) in workload.jobs().into_iter().enumerate() {
            groups[index % threads].push(self.service.connect(job, index)?);
        }
        let extent = workload.extent(settings);
        let mut workers = Vec::new();
        for (thread, group) in groups.into_iter().enumerate() {
            let keys = Keys::new(settings, thread as u64)?;
            let context = Context::new(keys, Stats::new(workload.names()), extent.window);
            let schedule = workload.schedule(
                extent,
                Share {
                    drivers,
                    thread,
                    threads,
                },
            )?;
            workers.push(Worker::new(settings, group, context, schedule)?);
        }
        let began = SystemTime::now();
        let shared = &Shared {
            clock: self.clock,
            origin: self.clock.now(),
            epoch_ms: began.duration_since(SystemTime::UNIX_EPOCH)?.as_millis() as u64,
            workload,
            is_stopped: self.is_stopped,
            operations: 0.into(),
            driving: threads.into(),
            has_failed: false.into(),
            was_stopped: false.into(),
        };
        let (mut stats, mut failure) = (Stats::new(workload.names()), None);
        let (sender, outcomes) = mpsc::channel();
        thread::scope(|scope| {
            for worker in workers {
                let sender = sender.clone();
                scope.spawn(move || _ = sender.send(worker.run(shared)));
            }
            drop(sender);
            let bar = self.progress_bar();
            loop {
                match outcomes.recv_timeout(REDRAW) {
                    Ok((own, error)) => {
                        stats.add(own, 0);
                        failure = failure.take().or(error);
                    }
                    Err(RecvTimeoutError::Timeout) => draw(&bar, shared, extent),
                    Err(RecvTimeoutError::Disconnected) => break bar.finish_and_clear(),
                }
            }
        });
        let due = stats.operations + stats.unsent + stats.unanswered;
        let length = stats.elapsed.min(extent.window.end - extent.window.start);
        let recorded = (extent.window.is_paced).then(|| due as f64 * 1e9 / length.max(1) as f64);
        Ok(Outcome {
            stats,
            started: began + settings.warmup,
            offered: settings.rate.map(|rate| rate as f64).or(recorded),
            failure,
            was_stopped: shared.was_stopped.load(Ordering::Relaxed),
        })
    }

    fn progress_bar(&self) -> ProgressBar {
        let Some(name) = self.name else {
            return ProgressBar::hidden();
        };
        let style = ProgressStyle::with_template("{prefix} {bar:30} {percent:>3}% {msg}");
        let bar = ProgressBar::new(1000).with_style(style.expect("the template is valid"));
        bar.with_prefix(name.to_owned())
    }
}

fn draw(bar: &ProgressBar, shared: &Shared, extent: Extent) {
    if bar.is_hidden() {
        return;
    }
    let (now, Window { start, end, .. }) = (shared.now(), extent.window);
    if now <= start {
        bar.set_message("warm-up");
        return bar.set_position((now as f64 / start as f64 * 1000.0) as u64);
    }
    let operations = shared.operations.load(Ordering::Relaxed);
    let by_count = (extent.count).map_or(0.0, |all| operations as f64 / all as f64);
    let by_time = (now - start) as f64 / (end - start) as f64;
    let rate = HumanCount((operations as f64 * 1e9 / (now - start) as f64) as u64);
    bar.set_message(format!(
        "{} operations, {rate} a second",
        HumanCount(operations)
    ));
    bar.set_position((by_count.max(by_time) * 1000.0) as u64);
}
