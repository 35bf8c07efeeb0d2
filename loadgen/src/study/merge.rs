//! Adds up the reports of machines that loaded one service together.
//!
//! Histograms are added, so the percentiles are those of all requests. Runs are placed by their
//! starting times, and a rate is over the time in which any of them ran.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::findings::{Finding, Severity};
use super::saved;
use crate::engine::extent::FOREVER;
use crate::run::{Heading, Run};
use crate::stats::Stats;
use crate::text;

/// Runs count as simultaneous if each takes this share of the whole time.
const TOGETHER: f64 = 0.9;
/// The settings of which the machines have the sum.
const ADDITIVE: [&str; 5] = ["connections", "consumers", "rate", "requests", "threads"];

/// Each file's first run goes with the others' first, and so on.
pub(super) fn merge(paths: &[PathBuf], findings: &mut Vec<Finding>) -> Result<Vec<Run>> {
    let mut files = paths
        .iter()
        .map(|path| saved::read(path))
        .collect::<Result<Vec<_>>>()?;
    if files.len() == 1 {
        return Ok(files.remove(0));
    }
    for (runs, path) in files.iter().zip(paths) {
        let (name, first) = (path.display(), paths[0].display());
        let steps = |runs: &[Run]| {
            runs.iter()
                .map(|run| run.heading.step.clone())
                .collect::<Vec<_>>()
        };
        ensure!(
            steps(runs) == steps(&files[0]),
            "{name} has other runs than {first}"
        );
        for run in runs {
            ensure!(
                run.heading.trial.is_none(),
                "{name} is of a search, which cannot be merged"
            );
            let has_all = run.heading.started.is_some() && run.total.histogram.is_some();
            ensure!(
                has_all,
                "{name} is of an earlier version, which saved no histograms"
            );
        }
        let is_same = |other: &&Vec<Run>| {
            let mark = |run: &Run| (run.heading.started, run.cpu_seconds, run.operations);
            mark(&other[0]) == mark(&runs[0])
        };
        ensure!(
            files.iter().filter(is_same).count() == 1,
            "{name} is there twice"
        );
    }
    let merged = (0..files[0].len()).map(|place| {
        let runs: Vec<_> = files.iter().map(|runs| &runs[place]).collect();
        let sum = add_up(&runs)?;
        let shortest = runs.iter().map(|run| run.seconds).fold(f64::MAX, f64::min);
        if shortest < TOGETHER * sum.seconds {
            let text = format!(
                "the machines did not run together: one ran for only {} of the time, so the rates \
                 are not the sums of theirs. Check their clocks, and use --start-at",
                text::percent(shortest / sum.seconds)
            );
            findings.push(Finding::new(Severity::Warning, sum.heading.subject(), text));
        }
        Ok(sum)
    });
    merged.collect()
}

fn add_up(runs: &[&Run]) -> Result<Run> {
    let start = |run: &Run| run.heading.started.unwrap_or(SystemTime::UNIX_EPOCH);
    let mut in_order = runs.to_vec();
    in_order.sort_by_key(|run| start(run));
    let (mut sum, mut shift, mut before) = (Stats::new(&[]), 0, start(in_order[0]));
    for run in &in_order {
        let later = start(run).duration_since(before).unwrap_or_default();
        // Time in which none ran is left out.
        shift = (u128::from(shift) + later.as_nanos()).min(sum.elapsed.into()) as u64;
        before = start(run);
        sum.add(run.stats().context("a report is damaged")?, shift);
        ensure!(sum.elapsed < FOREVER / 4, "the runs are too long");
    }
    let seconds = sum.elapsed.max(1) as f64 / 1e9;
    let due = runs
        .iter()
        .map(|run| Some(run.heading.offered_per_second? * run.seconds));
    let mut heading = Heading {
        target: each_once(runs.iter().map(|run| run.heading.target.clone())),
        started: in_order[0].heading.started,
        partial: runs.iter().find_map(|run| run.heading.partial.clone()),
        offered_per_second: due.sum::<Option<f64>>().map(|due| due / seconds),
        machines: runs.iter().map(|run| run.heading.machines).sum(),
        ..runs[0].heading.clone()
    };
    for (name, value) in &mut heading.settings {
        let all = || {
            runs.iter()
                .map(|run| run.heading.settings.get(name).unwrap_or(&Value::Null))
        };
        if ADDITIVE.contains(&&name[..]) {
            *value = all().map(Value::as_u64).sum::<Option<u64>>().into();
        } else if all().any(|other| other != value) {
            *value =
                each_once(all().map(|it| it.as_str().map_or(it.to_string(), String::from))).into();
        }
    }
    let mut run = Run::new(heading, sum);
    run.rate_missed = runs.iter().any(|run| run.rate_missed);
    Ok(run)
}

fn each_once(texts: impl Iterator<Item = String>) -> String {
    let mut distinct = Vec::new();
    for text in texts {
        if !distinct.contains(&text) {
            distinct.push(text);
        }
    }
    distinct.join(" + ")
}
