//! One target's results, as a table and as JSON.

use std::fmt;

use indicatif::HumanCount;
use serde::Serialize;

use crate::ledger::Totals;
use crate::options::Options;
use crate::stats::{Row, Stats};
use crate::target::Target;
use crate::workload::Workload;

#[derive(Serialize)]
pub(crate) struct Report<'a> {
    target: String,
    settings: &'a Options,
    seconds: f64,
    /// The load generator's own processor time.
    cpu_seconds: f64,
    operations: u64,
    operations_per_second: f64,
    refused: u64,
    unsent: u64,
    first_error: Option<String>,
    total: Line,
    commands: Vec<Line>,
    messages: Option<Messages>,
}

#[derive(Serialize)]
struct Messages {
    #[serde(flatten)]
    totals: Totals,
    end_to_end: Line,
}

#[derive(Serialize)]
struct Line {
    name: String,
    count: u64,
    per_second: f64,
    errors: u64,
    misses: u64,
    latency_us: Latency,
}

#[derive(Serialize)]
struct Latency {
    mean: f64,
    p50: f64,
    p90: f64,
    p99: f64,
    p99_9: f64,
    p99_99: f64,
    max: f64,
}

impl Line {
    fn new(name: &str, row: &Row, seconds: f64) -> Self {
        let at = |quantile| row.latency.value_at_quantile(quantile) as f64 / 1e3;
        Self {
            name: name.into(),
            count: row.latency.len(),
            per_second: row.latency.len() as f64 / seconds,
            errors: row.errors,
            misses: row.misses,
            latency_us: Latency {
                mean: row.latency.mean() / 1e3,
                p50: at(0.5),
                p90: at(0.9),
                p99: at(0.99),
                p99_9: at(0.999),
                p99_99: at(0.9999),
                max: at(1.0),
            },
        }
    }
}

impl<'a> Report<'a> {
    pub(crate) fn new(
        settings: &'a Options,
        target: &Target,
        workload: &dyn Workload,
        stats: &Stats,
    ) -> Self {
        let seconds = stats.elapsed.max(1) as f64 / 1e9;
        let mut total = Row::new();
        stats.rows.iter().for_each(|row| total.add(row));
        let rows = workload.names().iter().zip(&stats.rows);
        let commands = rows.map(|(name, row)| Line::new(name, row, seconds));
        Self {
            target: target.to_string(),
            settings,
            seconds,
            cpu_seconds: stats.cpu as f64 / 1e9,
            operations: stats.operations,
            operations_per_second: stats.operations as f64 / seconds,
            refused: stats.refused,
            unsent: stats.unsent,
            first_error: stats.first_error.clone(),
            total: Line::new("total", &total, seconds),
            commands: commands.filter(|line| line.count > 0).collect(),
            messages: workload.ledger().map(|ledger| Messages {
                totals: ledger.totals(),
                end_to_end: Line::new("end to end", &stats.end_to_end, seconds),
            }),
        }
    }

    /// What went wrong in a run that finished.
    pub(crate) fn fault(&self, allow_errors: bool) -> Option<String> {
        if let Some(Totals { lost, repeated, .. }) =
            self.messages.as_ref().map(|messages| &messages.totals)
            && lost + repeated > 0
        {
            return Some(format!("{lost} messages lost and {repeated} repeated"));
        }
        let first = self.first_error.as_ref().filter(|_| !allow_errors)?;
        Some(format!(
            "{} error replies, the first: {first}",
            self.total.errors
        ))
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (operations, rate) = (
            HumanCount(self.operations),
            HumanCount(self.operations_per_second.round() as u64),
        );
        writeln!(
            out,
            "{}: {operations} operations in {:.2} s, {rate} a second\n",
            self.target, self.seconds
        )?;
        let titles = [
            "count",
            "per second",
            "errors",
            "misses",
            "p50 ms",
            "p99 ms",
            "p99.9 ms",
            "max ms",
        ];
        write_cells(out, "command", titles)?;
        let end_to_end = self.messages.as_ref().map(|messages| &messages.end_to_end);
        for line in self.commands.iter().chain([&self.total]).chain(end_to_end) {
            let counts = [
                line.count,
                line.per_second.round() as u64,
                line.errors,
                line.misses,
            ];
            let Latency {
                p50,
                p99,
                p99_9,
                max,
                ..
            } = line.latency_us;
            let times = [p50, p99, p99_9, max].map(|micros| format!("{:.3}", micros / 1e3));
            write_cells(
                out,
                &line.name,
                counts
                    .map(|count| HumanCount(count).to_string())
                    .into_iter()
                    .chain(times),
            )?;
        }
        writeln!(out)?;
        if let Some(messages) = &self.messages {
            let Totals {
                sent,
                delivered,
                lost,
                repeated,
            } = messages.totals;
            writeln!(
                out,
                "Messages: {sent} sent, {delivered} delivered, {lost} lost, {repeated} repeated"
            )?;
        }
        if self.refused > 0 {
            writeln!(
                out,
                "Refused by the rate limiter: {}",
                HumanCount(self.refused)
            )?;
        }
        if self.unsent > 0 {
            writeln!(
                out,
                "The rate was not met: {} operations were due but never sent",
                HumanCount(self.unsent)
            )?;
        }
        if let Some(error) = &self.first_error {
            writeln!(out, "First error: {error}")?;
        }
        let cpu = self.cpu_seconds / self.total.count.max(1) as f64 * 1e6;
        writeln!(
            out,
            "Load generator CPU: {:.2} s, {cpu:.2} µs a command",
            self.cpu_seconds
        )
    }
}

fn write_cells(
    out: &mut fmt::Formatter,
    name: &str,
    cells: impl IntoIterator<Item = impl fmt::Display>,
) -> fmt::Result {
    write!(out, "{name:16}")?;
    for cell in cells {
        write!(out, " {cell:>10}")?;
    }
    writeln!(out)
}
