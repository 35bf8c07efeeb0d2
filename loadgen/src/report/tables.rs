//! The tables and notes of a report. The terminal and the page show the same ones.

use std::fmt;

use crate::run::{Latency, Line, Run};
use crate::stats::{Deliveries, Setbacks};
use crate::text::{count, millis, or_absent, percent, rate};

const MAX_NAME_WIDTH: usize = 60;
/// The notes list this many outages.
const MAX_OUTAGES: usize = 5;
/// The latencies that tables show.
const LATENCIES: [(&str, Pick); 4] = [
    ("p50 ms", |all| all.p50),
    ("p99 ms", |all| all.p99),
    ("p99.9 ms", |all| all.p99_9),
    ("max ms", |all| all.max),
];

type Pick = fn(Latency) -> f64;

/// The first cell of a row names it.
#[derive(Default)]
pub(super) struct Table {
    pub(super) titles: Vec<String>,
    pub(super) rows: Vec<Vec<String>>,
}

impl Table {
    /// Adds a column, unless no item has anything for it.
    pub(super) fn column<T>(
        &mut self,
        title: &str,
        items: &[T],
        cell: impl FnMut(&T) -> Option<String>,
    ) {
        let cells: Vec<_> = items.iter().map(cell).collect();
        if cells.iter().any(Option::is_some) {
            self.titles.push(title.into());
            self.rows.resize(items.len(), Vec::new());
            (self.rows.iter_mut().zip(cells)).for_each(|(row, cell)| row.push(or_absent(cell)));
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let lines = || [&self.titles].into_iter().chain(&self.rows);
        let width = |column: usize| lines().map(|line| line[column].chars().count()).max();
        let widths: Vec<_> = (0..self.titles.len()).filter_map(width).collect();
        for line in lines() {
            for (column, (cell, &width)) in line.iter().zip(&widths).enumerate() {
                match column {
                    0 => write!(out, "{cell:0$}", width.clamp(16, MAX_NAME_WIDTH))?,
                    _ => write!(out, "  {cell:>0$}", width.clamp(9, MAX_NAME_WIDTH))?,
                }
            }
            writeln!(out)?;
        }
        Ok(())
    }
}

/// A line for each command of a run.
pub(super) fn commands(run: &Run) -> Table {
    let (mut table, lines): (_, Vec<&Line>) = (Table::default(), run.lines().collect());
    table.column("command", &lines, |line| Some(line.name.clone()));
    table.column("count", &lines, |line| Some(count(line.count)));
    table.column("per second", &lines, |line| Some(rate(line.per_second)));
    table.column("errors", &lines, |line| Some(count(line.errors)));
    table.column("misses", &lines, |line| Some(count(line.misses)));
    for (title, pick) in LATENCIES {
        table.column(title, &lines, |line| line.latency_us.map(pick).map(millis));
    }
    table
}

/// A line for each run.
pub(super) fn summary(runs: &[Run]) -> Table {
    let mut table = Table::default();
    table.column("target", runs, |run| Some(run.heading.target.clone()));
    table.column("offered/s", runs, |run| {
        run.heading.offered_per_second.map(rate)
    });
    table.column("operations/s", runs, |run| {
        Some(rate(run.operations_per_second))
    });
    table.column("errors", runs, |run| Some(count(run.total.errors)));
    for (title, pick) in LATENCIES {
        table.column(title, runs, |run| {
            run.total.latency_us.map(pick).map(millis)
        });
    }
    table
}

/// What a run did, in a sentence.
pub(super) fn headline(run: &Run) -> String {
    let offered = (run.heading.offered_per_second).map(|it| format!(" of {} offered", rate(it)));
    let partial = run.heading.partial.as_ref().map(|_| " (partial)");
    format!(
        "{} operations in {:.2} s, {} a second{}{}",
        count(run.operations),
        run.seconds,
        rate(run.operations_per_second),
        offered.unwrap_or_default(),
        partial.unwrap_or_default(),
    )
}

/// What there is to say below a run's table.
pub(super) fn notes(run: &Run) -> Vec<String> {
    let mut notes = Vec::new();
    notes.extend((run.heading.server.as_ref()).map(|server| format!("Server: {server}")));
    if let Some(ratio) = run.total.hit_ratio {
        let lookups = count(run.total.lookups);
        notes.push(format!(
            "Hit ratio: {} of {lookups} lookups",
            percent(ratio)
        ));
    }
    if let Some(messages) = &run.messages {
        let Deliveries {
            sent,
            delivered,
            lost,
            repeated,
        } = messages.deliveries;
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
    }) = run.cluster
    {
        let tail = format!("{down} down, {lost_links} connections lost");
        notes.push(
            match run.heading.settings.get("cluster") == Some(&true.into()) {
                true => format!("Cluster: {moved} MOVED, {ask} ASK, {try_again} TRYAGAIN, {tail}"),
                false => format!("Reconnecting: {tail}"),
            },
        );
    }
    notes.extend(outages(run));
    for (what, number) in [
        ("Refused by the rate limiter", run.refused),
        ("Due but never sent", run.unsent),
        ("In flight when the run failed", run.unanswered),
    ] {
        notes.extend((number > 0).then(|| format!("{what}: {}", count(number))));
    }
    notes.extend((run.first_error.as_ref()).map(|error| format!("First error: {error}")));
    let (seconds, busy) = (run.cpu_seconds, run.generator.busy * 100.0);
    let each = seconds / run.total.count.max(1) as f64 * 1e6;
    notes.push(format!(
        "Load generator CPU: {seconds:.2} s, {each:.2} µs a command, {busy:.0}% busy"
    ));
    notes
}

fn outages(run: &Run) -> Option<String> {
    let mut longest = run.outages.clone();
    longest.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let each = (longest.iter().take(MAX_OUTAGES))
        .map(|outage| format!("{:.2} s from {:.2} s", outage.seconds, outage.from_seconds));
    let each = each.collect::<Vec<_>>().join(", ");
    let all = run.seconds_without_service();
    match longest.len() {
        0 => None,
        1 => Some(format!("Without service: {each}")),
        outages => Some(format!(
            "Without service: {all:.2} s in {outages} outages, the longest {each}"
        )),
    }
}
