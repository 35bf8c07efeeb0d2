//! One target's results, as a table and as JSON.

mod charts;
mod html;

use std::fmt;

use indicatif::HumanCount;
use serde::Serialize;

pub(crate) use self::html::page;
use crate::ledger::Totals;
use crate::options::Options;
use crate::stats::{Row, Setbacks, Stats};
use crate::target::Target;
use crate::timeline::Point;
use crate::workload::Workload;

/// The headings of a line's cells.
const TITLES: [&str; 8] = [
    "count",
    "per second",
    "errors",
    "misses",
    "p50 ms",
    "p99 ms",
    "p99.9 ms",
    "max ms",
];
/// The latency curve has this many points for each further nine of its percentile.
const POINTS_PER_NINE: f64 = 20.0;
const MAX_NINES: f64 = 6.0;
const MAX_LABEL_WIDTH: usize = 60;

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
    cluster: Option<Setbacks>,
    timeline: Vec<Point>,
    #[serde(skip)]
    curve: charts::Series,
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

    fn cells(&self) -> impl Iterator<Item = String> {
        let counts = [
            self.count,
            self.per_second.round() as u64,
            self.errors,
            self.misses,
        ];
        let latency = &self.latency_us;
        let times = [latency.p50, latency.p99, latency.p99_9, latency.max];
        (counts
            .map(|count| HumanCount(count).to_string())
            .into_iter())
        .chain(times.map(|micros| format!("{:.3}", micros / 1e3)))
    }
}

/// How many milliseconds one command in so many exceeded, as far as there are commands to tell.
fn curve(row: &Row) -> charts::Series {
    let nines = (row.latency.len() as f64).log10().min(MAX_NINES);
    (0..(nines * POINTS_PER_NINE + 1.0) as u32)
        .map(|step| 10f64.powf(f64::from(step) / POINTS_PER_NINE))
        .map(|one_in| {
            (
                one_in,
                row.latency.value_at_quantile(1.0 - 1.0 / one_in) as f64 / 1e6,
            )
        })
        .collect()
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
            cluster: settings.cluster.then_some(stats.setbacks),
            timeline: stats.timeline.points(),
            curve: curve(&total),
            messages: workload.ledger().map(|ledger| Messages {
                totals: ledger.totals(),
                end_to_end: Line::new("end to end", &stats.end_to_end, seconds),
            }),
        }
    }

    fn lines(&self) -> impl Iterator<Item = &Line> {
        let end_to_end = self.messages.as_ref().map(|messages| &messages.end_to_end);
        self.commands.iter().chain([&self.total]).chain(end_to_end)
    }

    /// What there is to say below the table.
    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(messages) = &self.messages {
            let Totals {
                sent,
                delivered,
                lost,
                repeated,
            } = messages.totals;
            notes.push(format!(
                "Messages: {sent} sent, {delivered} delivered, {lost} lost, {repeated} repeated"
            ));
        }
        if let Some(Setbacks {
            moved,
            ask,
            try_again,
            down,
            lost_links,
        }) = self.cluster
        {
            notes.push(format!(
                "Cluster: {moved} MOVED, {ask} ASK, {try_again} TRYAGAIN, {down} down, {lost_links} connections lost"
            ));
        }
        if self.refused > 0 {
            let refused = HumanCount(self.refused);
            notes.push(format!("Refused by the rate limiter: {refused}"));
        }
        if self.unsent > 0 {
            let unsent = HumanCount(self.unsent);
            notes.push(format!(
                "The rate was not met: {unsent} operations were due but never sent"
            ));
        }
        if let Some(error) = &self.first_error {
            notes.push(format!("First error: {error}"));
        }
        let seconds = self.cpu_seconds;
        let each = seconds / self.total.count.max(1) as f64 * 1e6;
        notes.push(format!(
            "Load generator CPU: {seconds:.2} s, {each:.2} µs a command"
        ));
        notes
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
        write_cells(out, "command", TITLES)?;
        for line in self.lines() {
            write_cells(out, &line.name, line.cells())?;
        }
        writeln!(out, "\n{}", self.notes().join("\n"))
    }
}

/// The totals of several targets, one under the other.
pub(crate) struct Comparison<'a>(pub(crate) &'a [Report<'a>]);

impl fmt::Display for Comparison<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let widths = self.0.iter().map(|report| report.target.chars().count());
        let width = widths.max().unwrap_or_default().min(MAX_LABEL_WIDTH);
        write_cells(out, format!("{:width$}", "target"), TITLES)?;
        for report in self.0 {
            write_cells(
                out,
                format!("{:width$}", report.target),
                report.total.cells(),
            )?;
        }
        Ok(())
    }
}

fn write_cells(
    out: &mut fmt::Formatter,
    name: impl fmt::Display,
    cells: impl IntoIterator<Item = impl fmt::Display>,
) -> fmt::Result {
    write!(out, "{name:16}")?;
    for cell in cells {
        write!(out, " {cell:>10}")?;
    }
    writeln!(out)
}
