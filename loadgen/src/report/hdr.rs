//! The latencies in HdrHistogram's interval log format, in nanoseconds.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use crate::options::Options;
use crate::stats::latencies::Encoded;
use crate::study::Study;

/// A run has a histogram for each interval, and a tagged one of its whole length for each command.
/// With several runs, each tag starts with the run's number and name.
pub(super) fn log(study: &Study, _: &Options) -> Result<Vec<u8>> {
    let first = study
        .runs
        .iter()
        .filter_map(|run| run.heading.started)
        .min();
    let first = first.context("the report is of an earlier version, which saved no histograms")?;
    let (mut bytes, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("[Histogram log format version 1.3]")
        .with_start_time(first.max(SystemTime::UNIX_EPOCH))
        .with_base_time(first.max(SystemTime::UNIX_EPOCH))
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut bytes, &mut serializer)?;
    for (run, number) in study.runs.iter().zip(1..) {
        let started = run.heading.started.unwrap_or(first).duration_since(first)?;
        let own = (study.runs.len() > 1).then(|| format!("{number}/{}", run.heading.name()));
        let mut write = |name: Option<&str>, histogram: &Encoded, from: f64, to: f64| {
            let parts: Vec<_> = own.as_deref().into_iter().chain(name).collect();
            let tag = (parts.join("/").replace(", ", "/")).replace([',', ' ', '\r', '\n'], "_");
            let time = |seconds: f64| Duration::from_secs_f64(seconds.max(0.0));
            let tag = Tag::new(&tag).filter(|tag| !tag.is_empty());
            log.write_histogram(
                histogram.decode()?.histogram(),
                started + time(from),
                time(to - from),
                tag,
            )
            .map_err(|error| anyhow!("{error:?}"))
        };
        for line in run.lines() {
            if let Some(histogram) = &line.histogram {
                write(Some(&line.name), histogram, 0.0, run.seconds)?;
            }
        }
        let mut from = 0.0;
        for (point, number) in run.timeline.iter().zip(1..) {
            let to = if number == run.timeline.len() {
                run.seconds
            } else {
                point.seconds
            };
            if let Some(histogram) = &point.histogram {
                write(None, histogram, from, to)?;
            }
            from = to;
        }
    }
    Ok(bytes)
}
