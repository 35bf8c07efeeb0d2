//! One run on one target, from the preload to the clearing up.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;

use crate::engine::clock::SystemClock;
use crate::engine::cluster::Cluster;
use crate::engine::connection::Service;
use crate::engine::phase::Phase;
use crate::interrupt;
use crate::net::target::Target;
use crate::options::{Distribution, Settings};
use crate::run::{Heading, Run};
use crate::workload::Load;

pub(crate) const INTERRUPTED: &str = "interrupted";
/// The preload keeps about this many bytes of values in flight on each connection.
const PRELOAD_WINDOW: u64 = 64 << 10;

/// A target that has answered.
pub(crate) struct Server {
    pub(crate) target: Target,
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
        run.heading.target = self.target.to_string();
        run.heading.server.clone_from(&self.version);
        (run.heading.settings).insert("db".into(), self.target.db.into());
        Ok(run)
    }
}

fn preload(phase: Phase, load: &Load) -> Result<()> {
    let settings = &Settings {
        pipeline: (PRELOAD_WINDOW / phase.settings.value_size.most().max(1)).clamp(1, 64) as u32,
        rate: None,
        requests: Some(phase.settings.keys),
        duration: None,
        warmup: Duration::ZERO,
        reconnect_interval: None,
        distribution: Distribution::Sequential,
        ..phase.settings.clone()
    };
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

pub(crate) fn measure(phase: Phase, load: &Load) -> Result<Run> {
    let workload = load.workload(phase.settings)?;
    phase.service.call_all(&workload.set_up())?;
    let outcome = phase.run(&*workload)?;
    let mut stats = outcome.stats;
    stats.deliveries = workload.deliveries();
    let failure = (outcome.failure).or_else(|| phase.service.call_all(&workload.tear_down()).err());
    let partial = (failure.map(|error| format!("{error:#}")))
        .or(outcome.was_stopped.then(|| INTERRUPTED.into()));
    if let Some(cause) = &partial
        && stats.rows.iter().all(|row| row.latencies.count() == 0)
    {
        bail!("{cause}");
    }
    let Value::Object(settings) = serde_json::to_value(phase.settings)? else {
        unreachable!("the settings are a struct");
    };
    let heading = Heading {
        target: String::new(),
        server: None,
        started: Some(outcome.started),
        partial,
        settings,
        offered_per_second: outcome.offered,
    };
    Ok(Run::new(heading, stats))
}
