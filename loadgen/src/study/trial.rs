//! One run on one target, from the preload to the clearing up.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::engine::clock::SystemClock;
use crate::engine::cluster::{Cluster, PATIENCE};
use crate::engine::connection::Service;
use crate::engine::job::Workload;
use crate::engine::phase::Phase;
use crate::interrupt;
use crate::net::target::Target;
use crate::options::{Distribution, Settings};
use crate::run::{Heading, Run};
use crate::workload::Load;

pub(crate) const INTERRUPTED: &str = "interrupted";
/// The preload keeps about this many bytes of values in flight on each connection.
const PRELOAD_WINDOW: u64 = 64 << 10;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// A target that has answered.
pub(crate) struct Server {
    target: Target,
    version: Option<String>,
}

impl Server {
    pub(crate) fn greet(target: Target) -> Result<Self> {
        let version = target.version(&mut target.open(&[])?);
        Ok(Self { target, version })
    }

    /// An error means that nothing was measured. `name` is for the progress bar.
    pub(crate) fn run(&self, load: &Load, settings: &Settings, name: Option<&str>) -> Result<Run> {
        let cluster = (settings.cluster || settings.reconnect)
            .then(|| Cluster::discover(&self.target, settings))
            .transpose()?;
        let service: &dyn Service = match &cluster {
            Some(cluster) => &**cluster,
            None => &self.target,
        };
        let phase = Phase {
            name,
            settings,
            service,
            clock: &SystemClock,
            is_stopped: interrupt::has_come,
        };
        if settings.preload {
            preload(phase, load)?;
        }
        let mut run = measure(phase, load)?;
        run.heading.server.clone_from(&self.version);
        (run.heading.settings).insert("db".into(), self.target.db.into());
        Ok(run)
    }
}

/// The settings for so many operations as fast as they go.
fn flat_out(settings: &Settings, requests: u64) -> Settings {
    Settings {
        pipeline: (PRELOAD_WINDOW / settings.value_size.most().max(1)).clamp(1, 64) as u32,
        rate: None,
        requests: Some(requests),
        duration: None,
        warmup: Duration::ZERO,
        reconnect_interval: None,
        distribution: Distribution::Sequential,
        ..settings.clone()
    }
}

fn preload(phase: Phase, load: &Load) -> Result<()> {
    let settings = &flat_out(phase.settings, phase.settings.keys);
    let name = phase.name.and(Some("preload"));
    let outcome = Phase {
        name,
        settings,
        ..phase
    }
    .run(&*load.loader(settings)?)?;
    let failure = outcome.failure.map(|error| format!("{error:#}"));
    match failure.or(outcome.stats.first_error) {
        Some(cause) => bail!("the preload failed: {cause}"),
        None if outcome.was_stopped => bail!("{INTERRUPTED} during the preload"),
        None => Ok(()),
    }
}

/// Runs the epilogue, even after a signal, and again for as long as it fails but gets further.
fn finish(phase: Phase, workload: &dyn Workload) -> Result<()> {
    let (mut left, mut since) = (u64::MAX, Instant::now());
    while let Some((epilogue, count)) = workload.epilogue() {
        if count < std::mem::replace(&mut left, count) {
            since = Instant::now();
        }
        let phase = Phase {
            name: phase.name.and(Some("reading back")),
            settings: &flat_out(phase.settings, count),
            is_stopped: || false,
            ..phase
        };
        match phase
            .run(&*epilogue)
            .map_or_else(Some, |outcome| outcome.failure)
        {
            Some(error) if since.elapsed() > PATIENCE => return Err(error.context("reading back")),
            Some(_) => std::thread::sleep(RETRY_PAUSE),
            None => break,
        }
    }
    phase.service.call_all(&workload.tear_down())
}

pub(crate) fn measure(phase: Phase, load: &Load) -> Result<Run> {
    let workload = load.workload(phase.settings)?;
    phase.service.call_all(&workload.set_up())?;
    let outcome = phase.run(&*workload)?;
    let failure = outcome.failure.or_else(|| finish(phase, &*workload).err());
    let mut stats = outcome.stats;
    workload.account(&mut stats);
    let partial = (failure.map(|error| format!("{error:#}")))
        .or(outcome.was_stopped.then(|| INTERRUPTED.into()));
    if let Some(cause) = &partial
        && stats.rows.iter().all(|row| row.latencies.count() == 0)
    {
        bail!("{cause}");
    }
    let heading = Heading {
        machines: 1,
        started: Some(outcome.started),
        partial,
        settings: phase.settings.record(),
        offered_per_second: outcome.offered,
        ..Heading::default()
    };
    Ok(Run::new(heading, stats))
}
