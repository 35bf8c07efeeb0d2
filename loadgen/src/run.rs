//! The results of one run on one target, as JSON has them.
//!
//! The fields that have a default or are optional may be missing from an earlier version's file.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::engine::schedule::TOLERANCE;
use crate::stats::latencies::{Encoded, Latencies};
use crate::stats::timeline::Point;
use crate::stats::{Deliveries, Row, Setbacks, Stats};

/// What was run, where and when.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Heading {
    pub(crate) target: String,
    /// The server's name and version.
    pub(crate) server: Option<String>,
    #[serde(default, with = "timestamp")]
    pub(crate) started: Option<SystemTime>,
    /// Why the run ended early.
    pub(crate) partial: Option<String>,
    pub(crate) settings: Map<String, Value>,
    pub(crate) offered_per_second: Option<f64>,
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
        time.transpose().map_err(Error::custom)
    }
}
