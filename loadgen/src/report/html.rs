//! All targets' results as one page that needs no other file, no network and no script.

use anyhow::Result;
use indicatif::HumanCount;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

use super::charts::{self, Series};
use super::{Report, TITLES};
use crate::options::Options;
use crate::timeline::Point;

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

pub(crate) fn page(options: &Options, reports: &[Report]) -> Result<String> {
    let series = |rate: fn(&Point) -> f64| -> Vec<Series> {
        let points =
            |report: &Report| (report.timeline.iter().map(|at| (at.seconds, rate(at)))).collect();
        reports.iter().map(points).collect()
    };
    let latencies: Vec<_> = reports.iter().map(|report| report.curve.clone()).collect();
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
                (summary(reports))
                @for (title, svg) in &figures {
                    h2 { (title) }
                    div.legend { @for (index, report) in reports.iter().enumerate() { span { (name(index, report)) } " " } }
                    div role="img" aria-label=(title) { (PreEscaped(svg)) }
                }
                @for (index, report) in reports.iter().enumerate() { (details(index, report)) }
                h2 { "Settings" }
                (settings(&serde_json::to_value(options)?))
            }
        }
    };
    Ok(page.into_string())
}

fn name(index: usize, report: &Report) -> Markup {
    let plotters::style::RGBColor(red, green, blue) = charts::colour(index);
    html! { span.key style={ "background: rgb(" (red) "," (green) "," (blue) ")" } {} (report.target) }
}

fn summary(reports: &[Report]) -> Markup {
    html! {
        table {
            tr {
                th { "target" } th { "operations" } th { "seconds" } th { "per second" }
                @for title in &TITLES[2..] { th { (title) } }
            }
            @for (index, report) in reports.iter().enumerate() {
                tr {
                    td { (name(index, report)) }
                    td { (HumanCount(report.operations)) }
                    td { (format!("{:.2}", report.seconds)) }
                    td { (HumanCount(report.operations_per_second.round() as u64)) }
                    @for cell in report.total.cells().skip(2) { td { (cell) } }
                }
            }
        }
    }
}

fn details(index: usize, report: &Report) -> Markup {
    html! {
        h2 { (name(index, report)) }
        table {
            tr { th { "command" } @for title in TITLES { th { (title) } } }
            @for line in report.lines() {
                tr { td { (line.name) } @for cell in line.cells() { td { (cell) } } }
            }
        }
        p { @for note in report.notes() { (note) br; } }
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
