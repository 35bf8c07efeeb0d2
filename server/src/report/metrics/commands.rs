//! The metrics about commands: calls, times, errors and slow ones.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;

use super::page::Metric;
use super::text::Page;
use crate::config::Config;
use crate::diagnosis::{Counter, Diagnosis, Series, Totals};

/// The upper bounds of the latency histogram's buckets, in microseconds. Those from 100 to 50,000
/// include the round numbers that objectives are set at.
#[rustfmt::skip]
const BOUNDS: [u64; 20] = [
    1, 4, 16, 100, 128, 200, 250, 500, 1000, 1024, 2000, 2500, 5000, 8192, 10_000, 20_000, 25_000, 50_000,
    65_536, 1_048_576,
];
/// Each is a series for every command.
const MAX_PERCENTILES: usize = 10;

#[rustfmt::skip]
const TOTALS: [Metric<Totals>; 4] = [
    ("redis_commands_total", "Calls of a command.", |totals| totals.calls as f64),
    ("redis_commands_duration_seconds_total", "Time spent running it.", |totals| totals.time().as_secs_f64()),
    ("redis_commands_rejected_calls_total", "Requests refused before they ran.", |totals| totals.rejected as f64),
    ("redis_commands_failed_calls_total", "Calls that ended in an error.", |totals| totals.failed as f64),
];

/// The times of a command's calls.
struct Times {
    command: &'static str,
    total_micros: u128,
    nanos: Histogram<u64>,
}

impl Times {
    /// The calls that took at most so many microseconds, for bounds that ascend.
    fn cumulated(&self, bounds: impl Iterator<Item = u64>) -> impl Iterator<Item = (u64, u64)> {
        let (mut recorded, mut calls) = (self.nanos.iter_recorded().peekable(), 0);
        bounds.map(move |bound| {
            while let Some(step) = recorded.next_if(|it| it.value_iterated_to() <= bound * 1000) {
                calls += step.count_at_value();
            }
            (bound, calls)
        })
    }

    fn write_histogram(
        &self,
        page: &mut Page,
        name: &str,
        buckets: impl Iterator<Item = (u64, u64)>,
    ) {
        let (series, command) = (format!("{name}_bucket"), ("cmd", self.command));
        for (bound, calls) in buckets {
            page.sample(&series, &[command, ("le", &bound.to_string())], calls);
        }
        page.sample(&series, &[command, ("le", "+Inf")], self.nanos.len());
        self.write_totals(page, name);
    }

    fn write_totals(&self, page: &mut Page, name: &str) {
        let labels = [("cmd", self.command)];
        page.sample(&format!("{name}_sum"), &labels, self.total_micros);
        page.sample(&format!("{name}_count"), &labels, self.nanos.len());
    }
}

pub(super) fn calls(page: &mut Page, diagnosis: &Diagnosis, config: &Config) {
    let all = diagnosis.counters.total(Counter::Commands);
    page.single("redis_commands_processed_total", "Commands run.", all);
    let commands = diagnosis.commands.totals();
    for (name, help, read) in TOTALS {
        let values = (commands.iter()).map(|(entry, totals)| (entry.command.name, read(totals)));
        page.labelled(name, help, "cmd", values);
    }
    let times = Vec::from_iter(commands.iter().filter_map(|(entry, totals)| {
        Some(Times {
            command: entry.command.name,
            total_micros: totals.time().as_micros(),
            nanos: totals.histogram()?,
        })
    }));
    histograms(page, &times);
    percentiles(page, &times, config);
}

fn histograms(page: &mut Page, commands: &[Times]) {
    let name = "tessera_command_duration_usec";
    let help = "Microseconds that a command's calls took.";
    page.family(name, "histogram", help);
    for times in commands {
        times.write_histogram(page, name, times.cumulated(BOUNDS.into_iter()));
    }
    let name = "redis_commands_latencies_usec";
    page.family(
        name,
        "histogram",
        "The same, in the powers of two that have calls.",
    );
    for times in commands {
        let mut before = 0;
        let buckets = (times.cumulated((0..32).map(|power| 1 << power)))
            .filter(|(_, calls)| std::mem::replace(&mut before, *calls) < *calls);
        times.write_histogram(page, name, buckets);
    }
}

fn percentiles(page: &mut Page, commands: &[Times], config: &Config) {
    let wanted = (config.diagnosis.latency_tracking_info_percentiles.iter()).take(MAX_PERCENTILES);
    let wanted = BTreeMap::from_iter(wanted.map(|it| (it.to_string(), it.0)));
    let name = "redis_latency_percentiles_usec";
    page.family(name, "summary", "Percentiles of all of a command's calls.");
    for times in commands {
        for (text, percentile) in &wanted {
            let micros = times.nanos.value_at_percentile(*percentile) as f64 / 1000.0;
            page.sample(name, &[("cmd", times.command), ("quantile", text)], micros);
        }
        times.write_totals(page, name);
    }
}

#[rustfmt::skip]
const SPIKES: [Metric<Series>; 2] = [
    ("redis_latency_spike_duration_seconds", "An event's latest spike.", |series| series.latest().1 as f64 / 1000.0),
    ("redis_latency_spike_last", "When that was.", |series| series.latest().0 as f64),
];

pub(super) fn incidents(page: &mut Page, diagnosis: &Diagnosis) {
    let errors = diagnosis.errors.by_code();
    page.labelled(
        "redis_errors_total",
        "Error replies by code.",
        "err",
        errors,
    );
    let (length, (id, micros)) = {
        let records = &diagnosis.slowlog.lock().records;
        let latest = records.front().map(|(id, record)| (*id, record.micros));
        (records.len(), latest.unwrap_or_default())
    };
    page.single("redis_slowlog_length", "Entries in the slow log.", length);
    page.single("redis_slowlog_last_id", "The id of the latest.", id);
    let name = "redis_last_slow_execution_duration_seconds";
    page.single(name, "How long that took.", micros as f64 / 1e6);
    let events = diagnosis.latency.lock();
    for (name, help, read) in SPIKES {
        let values = events.all().map(|(event, series)| (event, read(series)));
        page.labelled(name, help, "event_name", values);
    }
}
