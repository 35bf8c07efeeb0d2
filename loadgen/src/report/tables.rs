//! The tables of a report. The terminal and the page show the same ones.

use std::fmt;

use super::notes;
use crate::options::objective::Figure;
use crate::run::{Latency, Line, Run};
use crate::study::Study;
use crate::study::estimate::Estimate;
use crate::study::series::{Series, show};
use crate::text::{count, millis, or_absent, percent, rate};

const MAX_NAME_WIDTH: usize = 60;
/// The figures that sum up a series, each with its title and its name in JSON.
pub(super) const FIGURES: [(&str, &str, Figure); 6] = [
    ("operations/s", "operations_per_second", Figure::Throughput),
    ("p50 ms", "p50_us", Figure::Percentile(50.0)),
    ("p99 ms", "p99_us", Figure::Percentile(99.0)),
    ("p99.9 ms", "p99_9_us", Figure::Percentile(99.9)),
    ("max ms", "max_us", Figure::Max),
    ("hits", "hit_ratio", Figure::Hits),
];
/// The latencies that a single run's tables show.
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

/// A figure, and after it how far its interval reaches on either side.
fn with_margin(estimate: Estimate, show: impl Fn(f64) -> String) -> String {
    let value = show(estimate.value);
    match estimate.interval {
        Some((_, high)) if high <= estimate.value * 1.2 && high > 0.0 => {
            format!(
                "{value} ±{:.0}%",
                ((high / estimate.value - 1.0) * 100.0 - 1e-9).ceil().abs()
            )
        }
        // A geometric mean's interval reaches as many times below it as above.
        Some((low, high))
            if low > 0.0 && (low * high / estimate.value.powi(2) - 1.0).abs() < 1e-6 =>
        {
            format!(
                "{value} ×/÷{:.1}",
                (high / estimate.value * 10.0).ceil() / 10.0
            )
        }
        Some((low, high)) if low < high => format!("{value} ({} to {})", show(low), show(high)),
        _ => value,
    }
}

/// A line for each target and step, over all rounds.
pub(super) fn summary(study: &Study) -> Table {
    let (mut table, all) = (Table::default(), &Series::all(&study.runs));
    let is_search = all.iter().any(Series::is_capacity);
    let cell = |series: &Series, figure: Figure, show: fn(f64) -> String| {
        Some(with_margin(series.estimate(&figure.into())?, show))
    };
    table.column("target", all, |series| Some(series.subject()));
    table.column("offered/s", all, |series| {
        series.runs[0]
            .heading
            .offered_per_second
            .filter(|_| !is_search)
            .map(rate)
    });
    let title = if is_search {
        "capacity/s"
    } else {
        "operations/s"
    };
    table.column(title, all, |series| cell(series, Figure::Throughput, rate));
    for (title, _, figure) in FIGURES.into_iter().filter(|it| it.2.is_latency()) {
        table.column(title, all, |series| cell(series, figure, millis));
    }
    table.column("errors", all, |series| {
        Some(count(series.runs.iter().map(|run| run.total.errors).sum()))
    });
    table.column("hits", all, |series| {
        Some(percent(series.estimate(&Figure::Hits.into())?.value))
    });
    table.column("note", all, |series| match series.is_partial() {
        true => Some("partial".into()),
        false => series.has_missed_rate().then(|| "rate missed".into()),
    });
    table
}

/// A line for each run.
pub(super) fn runs(runs: &[Run]) -> Table {
    let mut table = Table::default();
    table.column("run", runs, |run| Some(run.heading.name()));
    table.column("offered/s", runs, |run| {
        run.heading.offered_per_second.map(rate)
    });
    table.column("operations/s", runs, |run| {
        Some(rate(run.operations_per_second))
    });
    for (title, pick) in LATENCIES {
        table.column(title, runs, |run| {
            run.main_line().latency_us.map(pick).map(millis)
        });
    }
    table.column("errors", runs, |run| Some(count(run.total.errors)));
    table.column("generator busy", runs, |run| {
        Some(percent(run.generator.busy))
    });
    table.column("note", runs, |run| notes::outcome(run).map(String::from));
    table
}

/// The searches, the objectives and the comparisons, with their headings. Any may have no rows.
pub(super) fn judgements(study: &Study) -> [(&'static str, Table); 3] {
    let [mut searches, mut objectives, mut changes] = <[Table; 3]>::default();

    let all = &study.capacities;
    searches.column("target", all, |it| Some(it.subject.clone()));
    searches.column("round", all, |it| it.round.map(|round| round.to_string()));
    searches.column("holds at/s", all, |it| {
        Some(it.rate.map_or("none".into(), count))
    });
    searches.column("fails at/s", all, |it| it.fails_at.map(count));
    searches.column("because", all, |it| it.cause.clone());
    searches.column("limit", all, |it| Some(it.limit?.name().into()));

    let all = &study.objectives;
    objectives.column("target", all, |it| Some(it.subject.clone()));
    objectives.column("objective", all, |it| Some(it.objective.clone()));
    objectives.column("measured", all, |it| {
        Some(with_margin(it.measured?, |value| show(it.figure, value)))
    });
    objectives.column("verdict", all, |it| {
        Some(if it.held { "held" } else { "missed" }.into())
    });

    let all = &study.comparisons;
    changes.column("target", all, |it| Some(it.subject.clone()));
    changes.column("figure", all, |it| Some(it.metric.clone()));
    changes.column("baseline", all, |it| Some(show(it.figure, it.baseline)));
    changes.column("now", all, |it| Some(show(it.figure, it.value)));
    changes.column("change", all, |it| Some(it.change()));
    changes.column("verdict", all, |it| Some(it.verdict.name().into()));

    [
        ("Where the rate stops holding", searches),
        ("Objectives", objectives),
        ("Against the baseline", changes),
    ]
}
