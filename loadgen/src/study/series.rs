//! The rounds of one step on one target, and the figures that objectives and comparisons read.

use super::estimate::Estimate;
use crate::options::objective::{Figure, Metric};
use crate::run::{Line, Run, Trial};
use crate::text;

/// In a search, it has the run that found each round's capacity.
pub(crate) struct Series<'a> {
    /// At least one.
    pub(crate) runs: Vec<&'a Run>,
}

impl<'a> Series<'a> {
    /// By target, and then by step, each in the order in which they first ran.
    pub(crate) fn all(runs: &'a [Run]) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        let counts = |run: &&Run| run.heading.trial.is_none_or(|it| it == Trial::Capacity);
        for run in runs.iter().filter(counts) {
            let place = (run.heading.target.as_str(), run.heading.step.as_deref());
            match all.iter_mut().find(|it| (it.target(), it.step()) == place) {
                Some(series) => series.runs.push(run),
                None => all.push(Self { runs: vec![run] }),
            }
        }
        for series in &mut all {
            // A run that ended early is no sample, but is better than nothing.
            if series.runs.iter().any(|run| run.heading.partial.is_none()) {
                series.runs.retain(|run| run.heading.partial.is_none());
            }
        }
        all.sort_by_cached_key(|it| {
            runs.iter()
                .position(|run| run.heading.target == it.target())
        });
        all
    }

    pub(crate) fn target(&self) -> &'a str {
        &self.runs[0].heading.target
    }

    pub(crate) fn step(&self) -> Option<&'a str> {
        self.runs[0].heading.step.as_deref()
    }

    pub(crate) fn subject(&self) -> String {
        self.runs[0].heading.subject()
    }

    pub(crate) fn is_capacity(&self) -> bool {
        self.runs[0].heading.trial.is_some()
    }

    pub(crate) fn is_partial(&self) -> bool {
        self.runs[0].heading.partial.is_some()
    }

    pub(crate) fn has_missed_rate(&self) -> bool {
        self.runs.iter().any(|run| run.rate_missed)
    }

    pub(crate) fn values(&self, metric: &Metric) -> Option<Vec<f64>> {
        self.runs.iter().map(|run| read(metric, run)).collect()
    }

    pub(crate) fn estimate(&self, metric: &Metric) -> Option<Estimate> {
        let values = self.values(metric)?;
        Some(match metric.figure {
            Figure::Errors | Figure::Hits => Estimate::mean(&values, 1.0),
            Figure::Outage => Estimate::mean(&values, f64::MAX),
            _ => Estimate::geometric_mean(&values),
        })
    }
}

pub(crate) fn line<'a>(metric: &Metric, run: &'a Run) -> Option<&'a Line> {
    match &metric.command {
        Some(name) => run.commands.iter().find(|line| line.name == *name),
        None if metric.figure.is_latency() => Some(run.main_line()),
        None => Some(&run.total),
    }
}

/// Nothing, if the run has no such command or no reads.
pub(crate) fn read(metric: &Metric, run: &Run) -> Option<f64> {
    let line = line(metric, run)?;
    let latency = line.latency_us;
    Some(match metric.figure {
        Figure::Throughput if metric.command.is_some() => line.per_second,
        Figure::Throughput if run.heading.trial == Some(Trial::Capacity) => {
            run.heading.offered_per_second?
        }
        Figure::Throughput => run.operations_per_second,
        Figure::Errors => line.errors as f64 / line.count.max(1) as f64,
        Figure::Hits => line.hit_ratio?,
        Figure::Outage => run.seconds_without_service(),
        Figure::Mean => latency?.mean,
        Figure::Max => latency?.max,
        Figure::Percentile(50.0) => latency?.p50,
        Figure::Percentile(90.0) => latency?.p90,
        Figure::Percentile(99.0) => latency?.p99,
        Figure::Percentile(99.9) => latency?.p99_9,
        Figure::Percentile(99.99) => latency?.p99_99,
        Figure::Percentile(percentile) => {
            latency?;
            (line.histogram.as_ref()?.decode().ok()?).micros_at(percentile / 100.0)
        }
    })
}

/// A value of the figure, with its unit.
pub(crate) fn show(figure: Figure, value: f64) -> String {
    match figure {
        Figure::Throughput => format!("{}/s", text::rate(value)),
        Figure::Errors => format!("{:.3}%", value * 100.0),
        Figure::Hits => text::percent(value),
        Figure::Outage => format!("{value:.2} s"),
        _ => format!("{} ms", text::millis(value)),
    }
}
