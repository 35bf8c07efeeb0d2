//! The kinds of load.

mod check;
mod ledger;
mod messaging;
mod recipes;
mod replay;
mod scripted;
mod typos;

use anyhow::{Result, bail, ensure};

use self::check::Check;
use self::messaging::{Medium, Messaging};
use self::recipes::{Recipe, Step};
use self::replay::{Capture, Replay};
use self::scripted::Scripted;
use crate::engine::job::Workload;
use crate::options::{Scenario, Settings};

/// What the options ask to send. A workload keeps counts, so each run makes its own from this.
pub(crate) struct Load {
    kind: Kind,
    /// What looks like a slip, but may be meant.
    pub(crate) warnings: Vec<String>,
}

enum Kind {
    Scripted(Recipe),
    Messaging(Medium),
    Replay(Capture),
    Check,
}

impl Kind {
    fn new(settings: &Settings) -> Result<Self> {
        if let Some(path) = &settings.replay {
            return Ok(Self::Replay(Capture::check(path, settings)?));
        }
        Ok(Self::Scripted(match settings.scenario {
            None if settings.check => return Ok(Self::Check),
            Some(Scenario::Queue) => return Ok(Self::Messaging(Medium::Queue)),
            Some(Scenario::ConsumerGroup) => return Ok(Self::Messaging(Medium::Stream)),
            Some(Scenario::Pubsub) => return Ok(Self::Messaging(Medium::Channel)),
            Some(Scenario::CacheAside) => recipes::cache_aside(settings),
            Some(Scenario::Sessions) => recipes::sessions(settings),
            Some(Scenario::RateLimitCounter) => recipes::rate_limit_counter(),
            Some(Scenario::RateLimitWindow) => recipes::rate_limit_window(),
            Some(Scenario::Leaderboard) => recipes::leaderboard(),
            Some(Scenario::LatestList) => recipes::latest_list(),
            Some(Scenario::Bitmap) => recipes::bitmap(),
            Some(Scenario::Documents) => recipes::documents(),
            Some(Scenario::Metrics) => recipes::metrics(),
            None if settings.command.is_empty() => recipes::mix(settings)?,
            None => recipes::custom(settings)?,
        }))
    }

    /// Whether a command that will be sent has this placeholder.
    fn uses(&self, placeholder: &str, settings: &Settings) -> bool {
        let Self::Scripted(recipe) = self else {
            return false;
        };
        let steps = (recipe.steps.iter()).flat_map(|step| step.commands.iter().chain(&step.then));
        let preload = recipe.preload.iter().filter(|_| settings.preload);
        steps.chain(preload).any(|it| it.contains(placeholder))
    }
}

impl Load {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let kind = Kind::new(settings)?;
        ensure!(
            settings.ttl.is_none() || kind.uses("{ttl}", settings),
            "nothing in this load takes a --ttl; in a --command, write {{ttl}}"
        );
        ensure!(
            settings.key_prefix.is_none()
                || settings.command.is_empty()
                || kind.uses("__key__", settings),
            "no --command takes the --key-prefix; write __key__ for the key"
        );
        let mut warnings = match &kind {
            Kind::Replay(capture) => capture.warnings(settings),
            _ => Vec::new(),
        };
        for command in &settings.command {
            warnings.extend(typos::review(command, &settings.hash_tag)?);
        }
        let load = Self { kind, warnings };
        if settings.preload {
            load.loader(settings)?;
        }
        Ok(load)
    }

    pub(crate) fn forecast(&self, settings: &Settings) -> Option<String> {
        match &self.kind {
            Kind::Replay(capture) => capture.forecast(settings),
            _ => None,
        }
    }

    pub(crate) fn workload<'a>(&'a self, settings: &'a Settings) -> Result<Box<dyn Workload + 'a>> {
        Ok(match &self.kind {
            Kind::Scripted(recipe) => Box::new(Scripted::new(settings, &recipe.steps)?),
            Kind::Messaging(medium) => Box::new(Messaging::new(settings, *medium)?),
            Kind::Replay(capture) => Box::new(Replay::new(capture, settings)?),
            Kind::Check => Box::new(Check::new(settings)?),
        })
    }

    /// The workload whose operations each write one key.
    pub(crate) fn loader(&self, settings: &Settings) -> Result<Box<dyn Workload>> {
        match &self.kind {
            Kind::Scripted(recipe) if !recipe.preload.is_empty() => {
                let step = Step::new(1, &recipe.preload);
                Ok(Box::new(Scripted::new(settings, &[step])?))
            }
            _ => bail!("this workload has nothing to --preload"),
        }
    }
}
