//! The results of one run on one target, as JSON has them.
//!
//! The fields that have a default or are optional may be missing from an earlier version's file.

use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::engine::schedule::TOLERANCE;
use crate::stats::latencies::{Encoded, Latencies};
use crate::stats::outcomes::{Checked, Deliveries, Replayed};
use crate::stats::timeline::{Point, Timeline};
use crate::stats::{Row, Setbacks, Stats};

/// What was run, where and when.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct Heading {
    pub(crate) target: String,
    /// Its step of a sweep, such as `pipeline=16`.
    pub(crate) step: Option<String>,
    /// From 1, if there are several.
    pub(crate) round: Option<u32>,
    pub(crate) trial: Option<Trial>,
    /// How many load generators it is the sum of.
    #[serde(default = "one")]
    pub(crate) machines: u64,
    /// The server's name and version.
    pub(crate) server: Option<String>,
    #[serde(default, with = "timestamp")]
    pub(crate) started: Option<SystemTime>,
    /// Why the run ended early.
    pub(crate) partial: Option<String>,
    pub(crate) settings: Map<String, Value>,
    pub(crate) offered_per_second: Option<f64>,
}

fn one() -> u64 {
    1
}

/// What a run is to a search.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Trial {
    /// The closed loop that the search starts from.
    Probe,
    Held,
    Failed,
    /// The last that held at the rate that the search found.
    Capacity,
}

impl Heading {
    /// The target and the step.
    pub(crate) fn subject(&self) -> String {
        match &self.step {
            Some(step) => format!("{}, {step}", self.target),
            None => self.target.clone(),
        }
    }

    /// Those and the round.
    pub(crate) fn name(&self) -> String {
        match self.round {
            Some(round) => format!("{}, round {round}", self.subject()),
            None => self.subject(),
        }
    }

    /// Whether it is its target's only run.
    pub(crate) fn is_plain(&self) -> bool {
        self.step.is_none() && self.round.is_none() && self.trial.is_none()
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Run {
    #[serde(flatten)]
    pub(crate) heading: Heading,
    pub(crate) seconds: f64,
    /// The load generator's own processor time.
    pub(crate) cpu_seconds: f64,
    pub(crate) operations: u64,
    pub(crate) operations_per_second: f64,
    #[serde(default)]
    pub(crate) rate_missed: bool,
    pub(crate) refused: u64,
    pub(crate) unsent: u64,
    #[serde(default)]
    pub(crate) late: u64,
    #[serde(default)]
    pub(crate) unanswered: u64,
    pub(crate) fastest_us: Option<f64>,
    pub(crate) first_error: Option<String>,
    pub(crate) total: Line,
    pub(crate) commands: Vec<Line>,
    pub(crate) messages: Option<Messages>,
    pub(crate) check: Option<Checked>,
    pub(crate) replay: Option<Replayed>,
    pub(crate) cluster: Option<Setbacks>,
    #[serde(default)]
    pub(crate) outages: Vec<Outage>,
    #[serde(default)]
    pub(crate) generator: Generator,
    pub(crate) timeline: Vec<Point>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Messages {
    #[serde(flatten)]
    pub(crate) deliveries: Deliveries,
    pub(crate) end_to_end: Line,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) struct Outage {
    pub(crate) from_seconds: f64,
    pub(crate) seconds: f64,
}

/// See [`Effort`](crate::stats::Effort).
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct Generator {
    pub(crate) busy: f64,
    pub(crate) starved: f64,
    pub(crate) lag_p99_us: f64,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Line {
    pub(crate) name: String,
    pub(crate) count: u64,
    pub(crate) per_second: f64,
    pub(crate) errors: u64,
    pub(crate) misses: u64,
    #[serde(default)]
    pub(crate) lookups: u64,
    #[serde(default)]
    pub(crate) hits: u64,
    pub(crate) hit_ratio: Option<f64>,
    /// Null if the count is 0.
    pub(crate) latency_us: Option<Latency>,
    pub(crate) histogram: Option<Encoded>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) struct Latency {
    pub(crate) mean: f64,
    pub(crate) p50: f64,
    pub(crate) p90: f64,
    pub(crate) p99: f64,
    pub(crate) p99_9: f64,
    pub(crate) p99_99: f64,
    pub(crate) max: f64,
}

impl Latency {
    fn new(latencies: &Latencies) -> Self {
        Self {
            mean: latencies.mean_micros(),
            p50: latencies.micros_at(0.5),
            p90: latencies.micros_at(0.9),
            p99: latencies.micros_at(0.99),
            p99_9: latencies.micros_at(0.999),
            p99_99: latencies.micros_at(0.9999),
            max: latencies.micros_at(1.0),
        }
    }
}

impl Line {
    fn new(row: &Row, seconds: f64) -> Self {
        let count = row.latencies.count();
        Self {
            name: row.name.clone(),
            count,
            per_second: count as f64 / seconds,
            errors: row.errors,
            misses: row.misses,
            lookups: row.lookups,
            hits: row.hits,
            hit_ratio: (row.lookups > 0).then(|| row.hits as f64 / row.lookups as f64),
            latency_us: (count > 0).then(|| Latency::new(&row.latencies)),
            histogram: Some(row.latencies.encode()),
        }
    }

    fn row(&self) -> Result<Row> {
        let mut row = Row::new(&self.name);
        row.latencies = (self.histogram.as_ref().context("a histogram is missing")?).decode()?;
        (row.errors, row.misses) = (self.errors, self.misses);
        (row.lookups, row.hits) = (self.lookups, self.hits);
        Ok(row)
    }
}

impl Run {
    pub(crate) fn new(heading: Heading, stats: Stats) -> Self {
        let seconds = stats.elapsed.max(1) as f64 / 1e9;
        let mut total = Row::new("total");
        stats.rows.iter().for_each(|row| total.add(row));
        let commands = stats.rows.iter().map(|row| Line::new(row, seconds));
        let is_set = |name| heading.settings.get(name) == Some(&Value::Bool(true));
        // The few operations that are due just as a run is stopped are no backlog.
        let unsent = stats.unsent * u64::from(heading.partial.is_none());
        let is_behind = (stats.late + stats.unsent) * TOLERANCE > stats.operations + stats.unsent;
        let outages = stats.outages.0.iter().map(|outage| Outage {
            from_seconds: outage.start as f64 / 1e9,
            seconds: (outage.end - outage.start) as f64 / 1e9,
        });
        Self {
            seconds,
            cpu_seconds: stats.effort.cpu as f64 / 1e9,
            operations: stats.operations,
            operations_per_second: stats.operations as f64 / seconds,
            rate_missed: unsent > 0 || is_behind,
            refused: stats.refused,
            unsent: stats.unsent,
            late: stats.late,
            unanswered: stats.unanswered,
            fastest_us: (stats.fastest < u64::MAX).then(|| stats.fastest as f64 / 1e3),
            first_error: stats.first_error,
            total: Line::new(&total, seconds),
            commands: commands.filter(|line| line.count > 0).collect(),
            messages: stats.deliveries.map(|deliveries| Messages {
                deliveries,
                end_to_end: Line::new(&stats.end_to_end, seconds),
            }),
            check: stats.checked,
            replay: stats.replayed,
            cluster: (is_set("cluster") || is_set("reconnect")).then_some(stats.setbacks),
            outages: outages.collect(),
            generator: Generator {
                busy: stats.effort.busy,
                starved: stats.effort.starved,
                lag_p99_us: match stats.effort.lag.count() {
                    0 => 0.0,
                    _ => stats.effort.lag.micros_at(0.99),
                },
            },
            timeline: stats.timeline.into_points(stats.elapsed),
            heading,
        }
    }

    /// The counts that it was made from.
    pub(crate) fn stats(&self) -> Result<Stats> {
        let (mut stats, nanos) = (Stats::new(&[]), |seconds: f64| {
            (seconds * 1e9).round() as u64
        });
        stats.rows = self.commands.iter().map(Line::row).collect::<Result<_>>()?;
        if let Some(messages) = &self.messages {
            stats.end_to_end = messages.end_to_end.row()?;
            stats.deliveries = Some(messages.deliveries);
        }
        (stats.checked, stats.replayed) = (self.check.clone(), self.replay.clone());
        (stats.operations, stats.refused) = (self.operations, self.refused);
        (stats.unsent, stats.late, stats.unanswered) = (self.unsent, self.late, self.unanswered);
        stats.timeline = Timeline::from_points(&self.timeline)?;
        for Outage {
            from_seconds,
            seconds,
        } in &self.outages
        {
            (stats.outages).note(nanos(*from_seconds)..nanos(from_seconds + seconds));
        }
        stats.setbacks = self.cluster.unwrap_or_default();
        stats.fastest = self.fastest_us.map_or(u64::MAX, |it| nanos(it / 1e6));
        stats.first_error.clone_from(&self.first_error);
        stats.elapsed = nanos(self.seconds);
        stats.effort.cpu = nanos(self.cpu_seconds).min(u64::MAX >> 8);
        (stats.effort.busy, stats.effort.starved) = (self.generator.busy, self.generator.starved);
        (stats.effort.lag).record(nanos(self.generator.lag_p99_us / 1e6), 1);
        Ok(stats)
    }

    /// The line whose latency is the run's. A consumer's commands mostly wait for messages.
    pub(crate) fn main_line(&self) -> &Line {
        (self.messages.as_ref()).map_or(&self.total, |messages| &messages.end_to_end)
    }

    pub(crate) fn lines(&self) -> impl Iterator<Item = &Line> {
        let end_to_end = self.messages.as_ref().map(|messages| &messages.end_to_end);
        self.commands.iter().chain([&self.total]).chain(end_to_end)
    }

    pub(crate) fn seconds_without_service(&self) -> f64 {
        (self.outages.iter()).fold(0.0, |sum, outage| sum + outage.seconds)
    }
}

/// RFC 3339, in UTC.
mod timestamp {
    use std::time::SystemTime;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<S: Serializer>(
        time: &Option<SystemTime>,
        out: S,
    ) -> Result<S::Ok, S::Error> {
        let text = |time| humantime::format_rfc3339_micros(time).to_string();
        time.map(text).serialize(out)
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(
        input: D,
    ) -> Result<Option<SystemTime>, D::Error> {
        let text = Option::<String>::deserialize(input)?;
        let time = text.map(|text| humantime::parse_rfc3339_weak(&text));
        time.transpose()
            .map_err(|_| Error::custom("\"started\" must be in UTC, as in 2030-01-31T12:00:00Z"))
    }
}
