//! Compares results with a saved report's, or with those of one of the targets.

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Map, Value};

use super::estimate::{Estimate, RISK};
use super::series::{Series, show};
use crate::options::objective::{Figure, Metric};
use crate::run::Run;

/// An interval that reaches this far past the tolerance rules out nothing that matters.
const LARGE_LOSS: f64 = 0.5;
/// Settings that may differ between runs that are compared.
const INCIDENTAL: [&str; 10] = [
    "db",
    "duration",
    "key_prefix",
    "reconnect",
    "replay",
    "requests",
    "seed",
    "threads",
    "timeout",
    "warmup",
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    /// The whole interval is worse than the tolerance.
    Regression,
    /// The estimate is worse than the tolerance but may be noise, or noise could hide a large loss.
    Inconclusive,
    NoChangeShown,
    Improvement,
}

impl Verdict {
    fn new(ratio: Estimate, figure: Figure, tolerance: f64) -> Self {
        let loss = |ratio: f64| {
            if figure.is_latency() {
                ratio - 1.0
            } else {
                1.0 - ratio
            }
        };
        let ends = (ratio.interval).map(|(low, high)| [low, high].map(loss));
        if ends.is_some_and(|ends| ends.iter().all(|loss| *loss > tolerance)) {
            Self::Regression
        } else if ends.is_some_and(|ends| ends.iter().all(|loss| *loss < -tolerance)) {
            Self::Improvement
        } else if loss(ratio.value) > tolerance
            || ends.is_some_and(|ends| ends.iter().any(|loss| *loss > tolerance + LARGE_LOSS))
        {
            Self::Inconclusive
        } else {
            Self::NoChangeShown
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Regression => "regression",
            Self::Inconclusive => "inconclusive",
            Self::NoChangeShown => "no change shown",
            Self::Improvement => "improvement",
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Comparison {
    pub(crate) subject: String,
    pub(crate) metric: String,
    #[serde(skip)]
    pub(crate) figure: Figure,
    pub(crate) baseline: f64,
    pub(crate) value: f64,
    /// Of the value to the baseline.
    pub(crate) ratio: Estimate,
    pub(crate) verdict: Verdict,
}

impl Comparison {
    pub(crate) fn change(&self) -> String {
        let percent = |ratio: f64| match ratio {
            100.0.. => "any amount".into(),
            _ => format!("{:+.1}%", (ratio - 1.0) * 100.0),
        };
        let value = percent(self.ratio.value);
        match self.ratio.interval {
            Some((low, high)) => format!("{value} ({} to {})", percent(low), percent(high)),
            None => value,
        }
    }

    pub(super) fn sentence(&self) -> String {
        let (old, new) = (
            show(self.figure, self.baseline),
            show(self.figure, self.value),
        );
        format!(
            "{} went from {old} to {new}, {}",
            self.metric,
            self.change()
        )
    }
}

/// What a series is, or will be, so that a baseline can be checked before any run.
pub(super) struct Identity<'a> {
    pub(super) target: &'a str,
    pub(super) step: Option<&'a str>,
    pub(super) is_capacity: bool,
    pub(super) settings: &'a Map<String, Value>,
    pub(super) rounds: usize,
}

impl<'a> Identity<'a> {
    pub(super) fn of(series: &Series<'a>) -> Self {
        Self {
            target: series.target(),
            step: series.step(),
            is_capacity: series.is_capacity(),
            settings: &series.runs[0].heading.settings,
            rounds: series.runs.len(),
        }
    }

    /// The saved series of the same load. A baseline of one target stands for any.
    pub(super) fn find_in<'b>(&self, saved: &'b [Run]) -> Result<Series<'b>> {
        let is_single = saved
            .iter()
            .all(|run| run.heading.target == saved[0].heading.target);
        let is_match =
            |it: &Series| (is_single || it.target() == self.target) && it.step() == self.step;
        let found = Series::all(saved)
            .into_iter()
            .find(is_match)
            .with_context(|| {
                let step = self
                    .step
                    .map_or("without a sweep".into(), |step| format!("at {step}"));
                format!("the baseline has no result for {} {step}", self.target)
            })?;
        ensure!(!found.is_partial(), "the baseline's results are partial");
        ensure!(
            found.is_capacity() == self.is_capacity,
            "only one of the baseline and this run is made with --find-rate"
        );
        for (name, old) in &found.runs[0].heading.settings {
            let is_free = INCIDENTAL.contains(&&name[..]) || self.is_capacity && name == "rate";
            if let Some(new) = self
                .settings
                .get(name)
                .filter(|new| *new != old && !is_free)
            {
                let show = |it: &Value| {
                    if it.is_null() {
                        "not set".into()
                    } else {
                        it.to_string()
                    }
                };
                let (name, old, new) = (name.replace('_', "-"), show(old), show(new));
                bail!("the baseline had another load: --{name} was {old}, and is {new}");
            }
        }
        ensure!(
            found.runs.len().max(self.rounds) > 1,
            "one round on each side cannot tell a change from noise; use --repeat"
        );
        Ok(found)
    }
}

/// The intervals are widened so that all of them together hold with 95% confidence.
pub(super) fn compare(pairs: &[(&Series, Series)], tolerance: f64) -> Vec<Comparison> {
    let latencies = [Figure::Percentile(50.0), Figure::Percentile(99.0)];
    let mut wanted = Vec::new();
    for (new, old) in pairs {
        let is_paced = new.runs[0].heading.offered_per_second.is_some();
        let throughput = (new.is_capacity() || !is_paced).then_some(Figure::Throughput);
        let figures = throughput
            .into_iter()
            .chain(latencies.into_iter().filter(|_| !new.is_capacity()));
        wanted.extend(figures.map(|figure| (new, old, Metric::from(figure))));
    }
    let risk = RISK / wanted.len().max(1) as f64;
    let comparisons = wanted.into_iter().filter_map(|(new, old, metric)| {
        let ratio = Estimate::ratio(&new.values(&metric)?, &old.values(&metric)?, risk);
        Some(Comparison {
            subject: new.subject(),
            metric: metric.to_string(),
            figure: metric.figure,
            baseline: old.estimate(&metric)?.value,
            value: new.estimate(&metric)?.value,
            ratio,
            verdict: Verdict::new(ratio, metric.figure, tolerance),
        })
    });
    comparisons.collect()
}
