//! The kinds of load.

mod messaging;
mod recipes;
mod scripted;

use anyhow::{Result, bail};

use self::messaging::{Medium, Messaging};
use self::recipes::Recipe;
use self::scripted::Scripted;
use crate::job::Job;
use crate::ledger::Ledger;
use crate::options::{Options, Scenario};

pub(crate) trait Workload {
    /// The name of each row of commands in the report.
    fn names(&self) -> &[String];

    /// A job for each connection, the drivers first.
    fn jobs(&self) -> Vec<Box<dyn Job + '_>>;

    fn set_up(&self) -> Vec<String> {
        Vec::new()
    }

    fn tear_down(&self) -> Vec<String> {
        Vec::new()
    }

    fn ledger(&self) -> Option<&Ledger> {
        None
    }
}

enum Kind {
    Scripted(Recipe),
    Messaging(Medium),
}

fn kind(options: &Options) -> Result<Kind> {
    Ok(Kind::Scripted(match options.scenario {
        Some(Scenario::Queue) => return Ok(Kind::Messaging(Medium::Queue)),
        Some(Scenario::ConsumerGroup) => return Ok(Kind::Messaging(Medium::Stream)),
        Some(Scenario::Pubsub) => return Ok(Kind::Messaging(Medium::Channel)),
        Some(Scenario::CacheAside) => recipes::cache_aside(),
        Some(Scenario::Sessions) => recipes::sessions(),
        Some(Scenario::RateLimitCounter) => recipes::rate_limit_counter(),
        Some(Scenario::RateLimitWindow) => recipes::rate_limit_window(),
        Some(Scenario::Leaderboard) => recipes::leaderboard(),
        Some(Scenario::LatestList) => recipes::latest_list(),
        Some(Scenario::Bitmap) => recipes::bitmap(),
        Some(Scenario::Documents) => recipes::documents(),
        Some(Scenario::Metrics) => recipes::metrics(),
        None if options.command.is_empty() => {
            recipes::mix(options.mix.as_deref().unwrap_or("get=9,set=1"))?
        }
        None => recipes::custom(&options.command),
    }))
}

/// The workload that the options ask for.
pub(crate) fn choose(options: &Options) -> Result<Box<dyn Workload>> {
    Ok(match kind(options)? {
        Kind::Scripted(recipe) => Box::new(Scripted::new(options, &recipe.steps)?),
        Kind::Messaging(medium) => Box::new(Messaging::new(options, medium)?),
    })
}

/// The workload that writes each key of the chosen one once.
pub(crate) fn loader(options: &Options) -> Result<Box<dyn Workload>> {
    match kind(options)? {
        Kind::Scripted(recipe) if !recipe.preload.is_empty() => {
            Ok(Box::new(Scripted::each_key(options, &recipe.preload)?))
        }
        _ => bail!("this workload has nothing to --preload"),
    }
}
