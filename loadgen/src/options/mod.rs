//! The command line.

mod access;
mod settings;
pub(crate) mod units;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser};

pub(crate) use self::access::Access;
use self::settings::MAX_COUNT;
pub(crate) use self::settings::{Distribution, Scenario, Settings};

pub(crate) const DEFAULT_MIX: &str = "get=9,set=1";
const DEFAULT_DURATION: Duration = Duration::from_secs(10);

/// Sends load to a RESP server and reports throughput and latency.
///
/// It writes to the server's keys: do not aim it at data that you need.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Options {
    #[command(flatten)]
    pub(crate) access: Access,
    #[command(flatten)]
    pub(crate) settings: Settings,
    #[command(flatten)]
    pub(crate) gate: Gate,
    #[command(flatten)]
    pub(crate) outputs: Outputs,
}

#[derive(Args)]
#[command(next_help_heading = "What fails a run")]
pub(crate) struct Gate {
    /// Exit with 0 even after error replies
    #[arg(long)]
    pub(crate) allow_errors: bool,
    /// Exit with 0 even if the load fell behind its rate
    #[arg(long)]
    pub(crate) allow_missed_rate: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct Outputs {
    /// Write the report as JSON to this file, or with - in place of the table
    #[arg(long, alias = "json-out-file", value_name = "PATH")]
    pub(crate) json: Option<PathBuf>,
    /// Write a self-contained HTML report with charts to this file
    #[arg(long, value_name = "PATH")]
    pub(crate) html: Option<PathBuf>,
    /// Show no progress
    #[arg(short, long)]
    pub(crate) quiet: bool,
}

impl Options {
    /// Also fills in the defaults that depend on other options.
    pub(crate) fn read(
        words: impl IntoIterator<Item = impl Into<OsString> + Clone>,
    ) -> Result<Self, clap::Error> {
        let mut command = Self::command();
        let matches = command.try_get_matches_from_mut(words)?;
        let mut options = Self::from_arg_matches(&matches)?;
        (options.complete(&matches))
            .map_err(|cause| command.error(ErrorKind::ValueValidation, cause))?;
        Ok(options)
    }

    fn complete(&mut self, matches: &ArgMatches) -> Result<(), String> {
        let settings = &mut self.settings;
        if settings.requests.is_none() {
            settings.duration.get_or_insert(DEFAULT_DURATION);
        }
        if !settings.weight.is_empty() {
            settings.weight = weight_of_each_command(&settings.weight, matches)?;
        }
        check_keys(settings)
    }
}

/// A weight belongs to the command before it, and a command without one has the weight 1.
fn weight_of_each_command(given: &[u32], matches: &ArgMatches) -> Result<Vec<u32>, String> {
    let places = |name| matches.indices_of(name).into_iter().flatten();
    let commands: Vec<_> = places("command").collect();
    let mut weights = vec![None; commands.len()];
    for (place, weight) in places("weight").zip(given) {
        let command = commands.partition_point(|at| *at < place).checked_sub(1);
        if command.is_none_or(|command| weights[command].replace(*weight).is_some()) {
            return Err("each --weight must follow a --command of its own".into());
        }
    }
    Ok(weights.iter().map(|weight| weight.unwrap_or(1)).collect())
}

fn check_keys(settings: &Settings) -> Result<(), String> {
    let keys = settings.key_minimum..settings.key_minimum + settings.keys;
    let is_shaped = settings.key_median.is_some() || settings.key_stddev.is_some();
    let cause = if keys.end > MAX_COUNT {
        "--key-minimum and --keys give numbers of more than twelve digits"
    } else if !(0.0..=10.0).contains(&settings.zipf_exponent) {
        "--zipf-exponent must be between 0 and 10"
    } else if is_shaped && settings.distribution != Distribution::Gaussian {
        "--key-median and --key-stddev need --distribution gaussian"
    } else if settings.key_median.is_some_and(|key| !keys.contains(&key)) {
        "--key-median must be the number of one of the keys"
    } else if settings.key_stddev > Some(settings.keys) {
        "--key-stddev may be at most --keys"
    } else {
        return Ok(());
    };
    Err(cause.into())
}

#[cfg(test)]
impl Options {
    pub(crate) fn of(line: &str) -> Self {
        Self::read(
            ["tessera-loadgen"]
                .into_iter()
                .chain(line.split_whitespace()),
        )
        .unwrap()
    }
}
