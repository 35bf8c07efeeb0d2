//! All targets' results as one page that needs no other file, no network and no script.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

use super::charts::{self, Series};
use super::tables::{self, Table};
use crate::run::Run;
use crate::stats::timeline::Point;

const STYLE: &str = "\
body { font: 14px/1.5 system-ui, sans-serif; color: #222; max-width: 960px; margin: 2em auto; padding: 0 1em }
h2 { margin: 1.6em 0 .3em; font-size: 1.2em }
svg { max-width: 100%; height: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .25em .5em; border-bottom: 1px solid #ddd; text-align: right; white-space: nowrap }
tr > :first-child { text-align: left; white-space: normal; overflow-wrap: anywhere }
.key { display: inline-block; width: 1.4em; height: .3em; margin-right: .5em; vertical-align: middle }
.legend > span { margin-right: 1.5em }
.settings { columns: 3; padding: 0; list-style: none; overflow-wrap: anywhere }";

pub(super) fn page(reports: &[Run]) -> Result<String> {
    let series = |rate: fn(&Point) -> f64| -> Vec<Series> {
        let points =
            |report: &Run| (report.timeline.iter().map(|at| (at.seconds, rate(at)))).collect();
        reports.iter().map(points).collect()
    };
    let latencies: Vec<_> = reports.iter().map(curve).collect();
    let mut figures = vec![
        (
            "Throughput over time",
            charts::over_time(
                &series(|at| at.operations_per_second),
                "operations a second",
            )?,
        ),
        ("Latency by percentile", charts::by_percentile(&latencies)?),
    ];
    if reports.iter().any(|report| report.total.errors > 0) {
        let errors = charts::over_time(&series(|at| at.errors_per_second), "errors a second")?;
        figures.push(("Errors over time", errors));
    }
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Load report" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { "Load report" }
                (table(&tables::summary(reports)))
                @for (title, svg) in &figures {
                    h2 { (title) }
                    div.legend { @for (index, report) in reports.iter().enumerate() { span { (name(index, report)) } " " } }
                    div role="img" aria-label=(title) { (PreEscaped(svg)) }
                }
                @for (index, report) in reports.iter().enumerate() { (details(index, report)) }
                h2 { "Settings" }
                (settings(&reports[0].heading.settings.clone().into()))
            }
        }
    };
    Ok(page.into_string())
}

fn name(index: usize, report: &Run) -> Markup {
    let plotters::style::RGBColor(red, green, blue) = charts::colour(index);
    html! { span.key style={ "background: rgb(" (red) "," (green) "," (blue) ")" } {} (report.heading.target) }
}

/// How many milliseconds one command in so many exceeded, as far as there are commands to tell.
fn curve(run: &Run) -> Series {
    let latencies = (run.total.histogram.as_ref()).and_then(|it| it.decode().ok());
    let nines = (run.total.count as f64).log10().min(6.0);
    (0..(nines * 20.0 + 1.0) as u32)
        .map(|step| 10f64.powf(f64::from(step) / 20.0))
        .filter_map(|one_in| {
            Some((
                one_in,
                latencies.as_ref()?.micros_at(1.0 - 1.0 / one_in) / 1e3,
            ))
        })
        .collect()
}

fn table(table: &Table) -> Markup {
    html! {
        table {
            tr { @for title in &table.titles { th { (title) } } }
            @for row in &table.rows { tr { @for cell in row { td { (cell) } } } }
        }
    }
}

fn details(index: usize, run: &Run) -> Markup {
    html! {
        h2 { (name(index, run)) }
        p { (tables::headline(run)) }
        (table(&tables::commands(run)))
        p { @for note in tables::notes(run) { (note) br; } }
    }
}

/// The settings of the JSON report, which leave out secrets.
fn settings(settings: &Value) -> Markup {
    let given = (settings.as_object().into_iter().flatten()).filter(|(_, value)| {
        let is_unset = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        !is_unset
    });
    html! {
        ul.settings {
            @for (name, value) in given {
                li { (name.replace('_', "-")) ": " b { (value.as_str().map_or(value.to_string(), String::from)) } }
            }
        }
    }
}
