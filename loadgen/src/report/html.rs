//! A whole study as one page that needs no other file, no network and no script.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

use super::figures::{self, Plot};
use super::tables::{self, Table};
use super::{charts, notes};
use crate::options::objective::Figure;
use crate::options::{DEFAULT_MIX, Options};
use crate::run::{Heading, Run};
use crate::study::Study;
use crate::study::findings::{Finding, Severity};
use crate::study::series::Series;
use crate::text::{count, millis, percent, rate};

/// A box folds further findings away, so that the figures stay in sight.
const MAX_FINDINGS: usize = 6;

pub(super) fn page(study: &Study, options: &Options) -> Result<Vec<u8>> {
    let (first, objectives) = (&study.runs[0].heading, &options.gate.objective);
    let featured = figures::featured(study);
    let overview = figures::against_throughput(study, objectives);
    let has_rounds = first.round.is_some();
    let summary = tables::summary(study);
    let date = first
        .started
        .map(|time| humantime::format_rfc3339_seconds(time).to_string());
    let date = date.map(|date| date.replace('T', " ").replace('Z', " UTC"));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Load report: " (study.targets().join(", ")) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "Load report" }
                p { (description(study)) }
                p.quiet { @if let Some(date) = date { (date) " · " } "tessera-loadgen " (env!("CARGO_PKG_VERSION")) }
                (verdict(study))
                div.cards { @for (number, run) in &featured { (card(study, *number, run)) } }
                @if let Some(plot) = &overview { (figure(plot, &featured)?) }
                @if !summary.rows.is_empty() {
                    h2 { "Summary" }
                    @if has_rounds { p.quiet { "Geometric means of the rounds, with their 95% intervals. ×/÷2 is from half to double." } }
                    (table(&summary))
                }
                @for (title, rows) in tables::judgements(study).iter().filter(|it| !it.1.rows.is_empty()) {
                    h2 { (title) } (table(rows))
                }
                @if !study.is_plain() {
                    h2 { "One run of each target" }
                    p.quiet { "The charts and tables below are of these runs." }
                    @for (number, run) in &featured { p { (key(*number)) (run.heading.name()) ": " (notes::in_brief(run)) } }
                }
                @for plot in figures::of_runs(&featured, objectives) { (figure(&plot, &featured)?) }
                h2 { "Commands" }
                @for (number, run) in &featured {
                    h3 { (key(*number)) (run.heading.name()) }
                    p.quiet { (notes::headline(run)) }
                    (table(&tables::commands(run)))
                    ul.notes { @for note in notes::of_run(run) { li { (note) } } }
                }
                @if !study.is_plain() {
                    details { summary { "All " (study.runs.len()) " runs, in order" } (table(&tables::runs(&study.runs))) }
                }
                h2 { "Settings" }
                (settings(first, options))
            }
        }
    };
    Ok((page.into_string() + "\n").into())
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join("\n"),
        Value::Bool(true) => "yes".into(),
        Value::Number(number) => number.as_u64().map_or(number.to_string(), count),
        Value::Bool(false) | Value::Null | Value::Object(_) => String::new(),
    }
}

/// The setting, unless it is not set or changes from run to run.
fn setting(heading: &Heading, name: &str) -> Option<String> {
    let is_swept = heading
        .step
        .as_ref()
        .is_some_and(|step| step.starts_with(&format!("{name}=")));
    let is_sought = heading.trial.is_some() && matches!(name, "rate" | "speed");
    (heading.settings.get(name).map(plain))
        .filter(|text| !text.is_empty() && !is_swept && !is_sought)
}

/// The load in a line.
fn description(study: &Study) -> String {
    let first = &study.runs[0].heading;
    let part =
        |name, before: &str, after: &str| Some(format!("{before}{}{after}", setting(first, name)?));
    let what = (part("scenario", "Scenario ", "").or(part("replay", "Replay of ", "")))
        .or(setting(first, "check").map(|_| "Checked reads and writes".into()))
        .or(setting(first, "command").map(|all| all.replace('\n', "; ")))
        .or(part("mix", "Mix ", ""));
    let is_generated = setting(first, "replay").is_none();
    let rounds = study.runs.iter().filter_map(|run| run.heading.round).max();
    let parts = [
        Some(what.unwrap_or(format!("Mix {DEFAULT_MIX}"))),
        part("keys", "", " keys").filter(|_| is_generated),
        part("value_size", "values of ", " bytes").filter(|_| is_generated),
        part("connections", "", " connections"),
        part("pipeline", "pipeline ", ""),
        part("rate", "", " a second").or(part("speed", "speed ", "")),
        part(
            "duration",
            "",
            if study.runs.len() > 1 { " a run" } else { "" },
        ),
        rounds.map(|rounds| format!("{rounds} rounds")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

fn list(findings: &[&Finding]) -> Markup {
    let items = |all: &[&Finding]| {
        html! {
            ul { @for finding in all { li {
                @if let Some(subject) = &finding.subject { b { (subject) ": " } }
                (finding.text) "."
            } } }
        }
    };
    let (first, rest) = findings.split_at(findings.len().min(MAX_FINDINGS));
    html! {
        (items(first))
        @if !rest.is_empty() { details { summary { (rest.len()) " more" } (items(rest)) } }
    }
}

fn verdict(study: &Study) -> Markup {
    let is_warning = |finding: &&Finding| finding.severity == Severity::Warning;
    let (warnings, failures): (Vec<_>, Vec<_>) = study.findings.iter().partition(is_warning);
    let is_paced =
        |run: &&Run| run.heading.offered_per_second.is_some() && run.heading.trial.is_none();
    let mut paced = study.runs.iter().filter(is_paced).peekable();
    let claims = [
        (
            paced.peek().is_some() && paced.all(|run| !run.rate_missed),
            " The rate was met.",
        ),
        (!study.objectives.is_empty(), " Every objective held."),
        (!study.comparisons.is_empty(), " No regression was shown."),
        (
            study.runs.iter().all(|run| run.check.is_some()),
            " No acknowledged write was lost.",
        ),
        (
            study.runs.iter().all(|run| run.total.errors == 0),
            " There were no errors.",
        ),
    ];
    html! {
        @if failures.is_empty() {
            div.verdict.good { b { "Passed." } @for (_, claim) in claims.iter().filter(|it| it.0) { (claim) } }
        } @else {
            div.verdict.bad {
                b { @if study.severity() == Severity::Failure { "Incomplete" } @else { "Failed" } }
                (list(&failures))
            }
        }
        @if !warnings.is_empty() { div.verdict.doubtful { b { "Take care" } (list(&warnings)) } }
    }
}

fn key(target: usize) -> Markup {
    let plotters::style::RGBColor(red, green, blue) = charts::colour(target);
    html! { span.key style={ "background: rgb(" (red) "," (green) "," (blue) ")" } {} }
}

/// A target's main figures, over all rounds of the step that `run` is of.
fn card(study: &Study, number: usize, run: &Run) -> Markup {
    let subject = run.heading.subject();
    let series = Series::all(&study.runs)
        .into_iter()
        .find(|it| it.subject() == subject);
    let value = |figure: Figure| Some(series.as_ref()?.estimate(&figure.into())?.value);
    let latencies = [50.0, 99.0, 99.9]
        .map(|it| Some(format!("p{it} {}", millis(value(Figure::Percentile(it))?))));
    let latencies: Vec<_> = latencies.into_iter().flatten().collect();
    let mut searches = study.capacities.iter().filter(|it| it.subject == subject);
    let is_at_least = searches.any(|it| it.fails_at.is_none() || it.limit.is_some());
    let outage = format!("{:.2} s", run.seconds_without_service());
    html! {
        div.card {
            (key(number)) b { (subject) }
            @if let Some(server) = &run.heading.server { span.quiet { " · " (server) } }
            @if let Some(check) = &run.check {
                div.big { (count(check.lost)) " lost" }
                p.quiet { "of " (count(check.acknowledged)) " acknowledged writes" }
            } @else if let Some(throughput) = value(Figure::Throughput) {
                div.big { @if is_at_least { "At least " } (rate(throughput)) }
                p.quiet {
                    @match (run.heading.trial, run.heading.offered_per_second) {
                        (Some(_), _) => "operations a second: the highest rate that held",
                        (None, Some(offered)) => { "operations a second, of " (rate(offered)) " offered" }
                        (None, None) => "operations a second, in a closed loop",
                    }
                }
                p { (latencies.join(" · ")) " ms" }
                @if let Some(hits) = value(Figure::Hits) { p { "Hit ratio " (percent(hits)) } }
            } @else {
                div.big { "No rate found" }
            }
            @if run.check.is_some() || !run.outages.is_empty() {
                div.big { (outage) }
                p.quiet { "without service" }
            }
        }
    }
}

fn figure(plot: &Plot, runs: &[(usize, &Run)]) -> Result<Markup> {
    Ok(html! {
        figure {
            h2 { (plot.title) }
            figcaption { (plot.caption) }
            @if runs.len() > 1 {
                div.legend { @for (number, run) in runs { span { (key(*number)) (run.heading.target) } " " } }
            }
            div role="img" aria-label=(plot.title) { (PreEscaped(plot.chart.svg()?)) }
        }
    })
}

fn table(table: &Table) -> Markup {
    html! {
        div.wide { table {
            tr { @for title in &table.titles { th { (title) } } }
            @for row in &table.rows {
                tr { td { (row[0]) } @for text in &row[1..] { (cell(text)) } }
            }
        } }
    }
}

/// A verdict gets its colour, and an interval a line of its own.
fn cell(text: &str) -> Markup {
    let class = match text {
        "held" | "capacity" | "improvement" => Some("good"),
        "inconclusive" | "partial" | "load generator" | "operations in flight" => Some("doubtful"),
        "missed" | "rate missed" | "regression" | "fails" | "none" => Some("bad"),
        _ => None,
    };
    let margin = [" ±", " ×/÷", " ("]
        .iter()
        .find_map(|start| text.find(start));
    let (value, interval) = text.split_at(margin.unwrap_or(text.len()));
    html! { td class=[class] { (value) @if !interval.is_empty() { small { (interval) } } } }
}

/// The settings of the JSON report, which leave out secrets, and those that judged it.
fn settings(first: &Heading, options: &Options) -> Markup {
    let is_idle = |name: &str| match name {
        "zipf_exponent" => setting(first, "distribution").as_deref() != Some("zipf"),
        "queues" => setting(first, "scenario").as_deref() != Some("queue"),
        "keys" | "key_minimum" | "distribution" | "value_size" | "seed" => {
            setting(first, "replay").is_some()
        }
        _ => false,
    };
    let names = first.settings.keys().filter(|name| !is_idle(name));
    let mut all: Vec<_> = names
        .filter_map(|name| Some((name.replace('_', "-"), setting(first, name)?)))
        .collect();
    let gate = &options.gate;
    let baseline = (gate.baseline.as_ref().map(|it| it.display().to_string()))
        .or(gate.baseline_target.clone());
    if let Some(baseline) = baseline {
        all.extend([
            ("baseline".into(), baseline),
            ("tolerance".into(), percent(gate.tolerance)),
        ]);
    }
    all.extend(
        gate.objective
            .iter()
            .map(|it| ("objective".into(), it.text.clone())),
    );
    html! { dl { @for (name, value) in all { div { dt { (name) } dd { (value) } } } } }
}
