//! The command line.

mod access;
pub(crate) mod objective;
mod plan;
mod settings;
pub(crate) mod units;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser};

pub(crate) use self::access::Access;
use self::objective::{Figure, Objective, share};
use self::plan::{Plan, Step};
use self::settings::MAX_COUNT;
pub(crate) use self::settings::{Distribution, MAX_RATE, Scenario, Settings, Speed};

pub(crate) const DEFAULT_MIX: &str = "get=9,set=1";
const DEFAULT_DURATION: Duration = Duration::from_secs(10);
/// Captured clients may have pipelined. One socket keeps their order, but several would not.
const REPLAY_PIPELINE: u32 = 64;
const COMPARED_ROUNDS: u32 = 5;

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
    pub(crate) plan: Plan,
    #[command(flatten)]
    pub(crate) gate: Gate,
    #[command(flatten)]
    pub(crate) outputs: Outputs,
}

#[derive(Args)]
#[command(next_help_heading = "What fails a run")]
pub(crate) struct Gate {
    /// Bounds such as 'p99<2ms', 'GET:max<50ms', 'throughput>100k', 'errors<0.1%', 'hits>90%' or 'outage<5s'
    #[arg(long, value_name = "BOUNDS", value_delimiter = ',', value_parser = Objective::parse)]
    pub(crate) objective: Vec<Objective>,
    /// Fail on a regression from this JSON report
    #[arg(long, value_name = "PATH", group = "comparison")]
    pub(crate) baseline: Option<PathBuf>,
    /// Fail on a regression from the target that has this label
    #[arg(long, value_name = "LABEL", group = "comparison")]
    pub(crate) baseline_target: Option<String>,
    /// How much worse than the baseline a figure may be
    #[arg(long, value_name = "PERCENT", default_value = "5%", requires = "comparison", value_parser = share)]
    pub(crate) tolerance: f64,
    /// Exit with 0 even after error replies
    #[arg(long)]
    pub(crate) allow_errors: bool,
    /// Exit with 0 even if the load fell behind its rate
    #[arg(long)]
    pub(crate) allow_missed_rate: bool,
}

impl Gate {
    /// An objective for errors takes the place of the rule that there may be none.
    pub(crate) fn allows_errors(&self) -> bool {
        let is_for_errors = |it: &Objective| it.metric == Figure::Errors.into();
        self.allow_errors || self.objective.iter().any(is_for_errors)
    }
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
    /// Write the latencies to this file, in HdrHistogram's log format
    #[arg(long, value_name = "PATH")]
    pub(crate) hdr_log: Option<PathBuf>,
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
        let is_given = |name| matches.value_source(name) == Some(ValueSource::CommandLine);
        if settings.requests.is_none() && (settings.replay.is_none() || self.plan.find_rate) {
            settings.duration.get_or_insert(DEFAULT_DURATION);
        }
        if settings.replay.is_some() && !settings.cluster && !is_given("pipeline") {
            settings.pipeline = REPLAY_PIPELINE;
        }
        settings.reconnect |= settings.check;
        if self.gate.baseline.is_some() || self.gate.baseline_target.is_some() {
            self.plan.repeat.get_or_insert(COMPARED_ROUNDS);
        }
        if !settings.weight.is_empty() {
            settings.weight = weight_of_each_command(&settings.weight, matches)?;
        }
        check_keys(settings)?;
        self.check_combination(is_given).map_err(String::from)
    }

    fn check_combination(
        &self,
        is_given: impl Fn(&'static str) -> bool,
    ) -> Result<(), &'static str> {
        let (settings, plan) = (&self.settings, &self.plan);
        let step = plan.sweep.as_ref().map(|sweep| sweep.0[0]);
        let is_paced = settings.rate.is_some() || settings.speed.is_some() || plan.find_rate;
        let has_speed = settings.speed.is_some() || matches!(step, Some(Step::Speed(_)));
        let is_for_replay =
            has_speed || settings.expand_scripts || !settings.allow_commands.is_empty();
        Err(match step {
            Some(Step::Rate(_) | Step::Speed(_)) if is_paced => {
                "this --sweep sets the pace, so it cannot go with --rate, --speed or --find-rate"
            }
            Some(Step::Connections(_)) if is_given("connections") => "--sweep sets --connections",
            Some(Step::Pipeline(_)) if is_given("pipeline") => "--sweep sets --pipeline",
            _ if is_for_replay && settings.replay.is_none() => {
                "a speed, --allow-commands and --expand-scripts need --replay"
            }
            _ if !plan.merge.is_empty() && (is_given("Settings") || is_given("Access")) => {
                "--merge sends no load, so it takes no option for a load or a target"
            }
            _ if settings.wait.is_some() && !settings.check => "--wait needs --check",
            _ if self.gate.baseline_target.is_some() && plan.rounds() == 1 => {
                "one round cannot tell a change from noise; raise --repeat"
            }
            _ => return Ok(()),
        })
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
