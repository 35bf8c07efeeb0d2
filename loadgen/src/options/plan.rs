//! The options that ask for more than one run.

use std::path::PathBuf;
use std::time::SystemTime;

use clap::{Args, value_parser};

use super::settings::{MAX_CONNECTIONS, MAX_PIPELINE, MAX_RATE, Settings, Speed};
use super::units::within;

const MAX_STEPS: usize = 1000;

#[derive(Args)]
#[command(next_help_heading = "Several runs")]
pub(crate) struct Plan {
    /// Find the highest rate that is met and holds each --objective; --rate is then the most to try
    #[arg(long, conflicts_with_all = ["speed", "check"])]
    pub(crate) find_rate: bool,
    /// Run at each rate, connections, pipeline or speed, as in pipeline=1,4,16 or rate=10k-50k/10k
    #[arg(long, value_name = "SETTING=VALUES", value_parser = Sweep::parse)]
    pub(crate) sweep: Option<Sweep>,
    /// Make all runs this many times, in turn, and give intervals [default: 1, or 5 with a baseline]
    #[arg(short = 'x', long, alias = "run-count", value_name = "ROUNDS", value_parser = value_parser!(u32).range(1..=1000))]
    pub(crate) repeat: Option<u32>,
    /// Begin at this time in UTC, such as 2030-01-31T12:00:00, together with other machines
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_rfc3339_weak)]
    pub(crate) start_at: Option<SystemTime>,
    /// Send no load, but report on these JSON reports of machines that ran together
    #[arg(long, value_name = "PATH", num_args = 1..=256)]
    #[arg(conflicts_with_all = ["find_rate", "sweep", "repeat", "start_at"])]
    pub(crate) merge: Vec<PathBuf>,
}

impl Plan {
    pub(crate) fn rounds(&self) -> u32 {
        self.repeat.unwrap_or(1)
    }

    /// Whether each target gets just one run.
    pub(crate) fn is_plain(&self) -> bool {
        !self.find_rate && self.sweep.is_none() && self.rounds() == 1
    }

    /// The name and the settings of each step. Without a sweep there is one, which has no name.
    pub(crate) fn steps(&self, settings: &Settings) -> Vec<(Option<String>, Settings)> {
        let Some(Sweep(steps)) = &self.sweep else {
            return vec![(None, settings.clone())];
        };
        let each = steps.iter().map(|step| {
            let mut settings = settings.clone();
            let name = match *step {
                Step::Rate(rate) => format!("rate={}", settings.rate.insert(rate)),
                Step::Speed(speed) => format!("speed={}", settings.speed.insert(speed)),
                Step::Connections(count) => {
                    settings.connections = count;
                    format!("connections={count}")
                }
                Step::Pipeline(depth) => {
                    settings.pipeline = depth;
                    format!("pipeline={depth}")
                }
            };
            (Some(name), settings)
        });
        each.collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    Rate(u64),
    Speed(Speed),
    Connections(u32),
    Pipeline(u32),
}

/// At least one step, all of one setting and all different.
#[derive(Clone)]
pub(crate) struct Sweep(pub(super) Vec<Step>);

impl Sweep {
    fn parse(text: &str) -> Result<Self, String> {
        let (setting, values) = text.split_once('=').unwrap_or_default();
        let mut steps = Vec::new();
        for value in values.split(',') {
            let mut whole = |most, step: fn(u64) -> Step| {
                numbers(value, most).map(|all| steps.extend(all.map(step)))
            };
            match setting {
                "rate" => whole(MAX_RATE, Step::Rate)?,
                "connections" => whole(MAX_CONNECTIONS, |count| Step::Connections(count as u32))?,
                "pipeline" => whole(MAX_PIPELINE, |depth| Step::Pipeline(depth as u32))?,
                "speed" => steps.push(Step::Speed(Speed::parse(value)?)),
                _ => {
                    return Err(
                        "it must start with rate=, connections=, pipeline= or speed=".into(),
                    );
                }
            }
            if steps.len() > MAX_STEPS {
                return Err(format!("the limit is {MAX_STEPS} steps"));
            }
        }
        match (1..steps.len()).any(|at| steps[..at].contains(&steps[at])) {
            true => Err("it has a value twice; use --repeat for that".into()),
            false => Ok(Self(steps)),
        }
    }
}

/// One number, or `FROM-TO/STEP`.
fn numbers(text: &str, most: u64) -> Result<impl Iterator<Item = u64>, String> {
    let read = within::<u64>(1..=most);
    let (from, to, step) = match text.split_once('-') {
        None => (read(text)?, read(text)?, 1),
        Some((from, rest)) => {
            let (to, step) =
                (rest.split_once('/')).ok_or("a range needs a step, as in 10k-50k/10k")?;
            (read(from)?, read(to)?, read(step)?)
        }
    };
    if from > to {
        return Err(format!("the range {text} must go upwards"));
    }
    Ok((from..=to).step_by(step as usize).take(MAX_STEPS + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_has_numbers_and_ranges() {
        let steps = Sweep::parse("rate=5,1k-2.2k/500").unwrap().0;
        assert_eq!(steps, [5, 1000, 1500, 2000].map(Step::Rate));
        for text in [
            "rate",
            "keys=1",
            "rate=",
            "rate=0",
            "rate=1-9",
            "rate=9-1/1",
            "rate=1-1g/1",
            "rate=1,1",
        ] {
            assert!(Sweep::parse(text).is_err(), "{text}");
        }
    }
}
