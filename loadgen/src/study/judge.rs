//! Holds a study's runs to the objectives and the baseline.

use std::cmp::Reverse;

use anyhow::{Result, ensure};

use super::baseline::{Identity, Verdict, compare};
use super::findings::{self, Finding, Severity};
use super::series::{Series, line, show};
use super::{Attainment, Capacity, Study, saved};
use crate::options::objective::{Figure, Objective};
use crate::options::{Gate, Options};
use crate::run::Run;
use crate::text;

/// A percentile means little with fewer commands than this above it.
const MIN_TAIL: f64 = 10.0;

pub(crate) struct Judge<'a> {
    gate: &'a Gate,
    saved: Option<Vec<Run>>,
}

impl<'a> Judge<'a> {
    pub(crate) fn new(gate: &'a Gate) -> Result<Self> {
        let saved = gate.baseline.as_deref().map(saved::read).transpose()?;
        Ok(Self { gate, saved })
    }

    /// Finds out before any run whether its results could be judged. `names` are its commands.
    pub(crate) fn check(
        &self,
        options: &Options,
        labels: &[String],
        names: &[String],
    ) -> Result<()> {
        for command in (self.gate.objective.iter()).filter_map(|it| it.metric.command.as_ref()) {
            ensure!(
                names.contains(command),
                "--objective names {command}, which this load does not send"
            );
        }
        self.check_label(labels)?;
        let Some(saved) = &self.saved else {
            return Ok(());
        };
        for (step, settings) in options.plan.steps(&options.settings) {
            for target in labels {
                let identity = Identity {
                    target,
                    step: step.as_deref(),
                    is_capacity: options.plan.find_rate,
                    settings: &settings.record(),
                    rounds: options.plan.rounds() as usize,
                };
                identity.find_in(saved)?;
            }
        }
        Ok(())
    }

    pub(crate) fn check_label(&self, labels: &[impl AsRef<str>]) -> Result<()> {
        let is_among =
            |label: &String| labels.len() > 1 && labels.iter().any(|it| it.as_ref() == label);
        ensure!(
            self.gate.baseline_target.as_ref().is_none_or(is_among),
            "--baseline-target must be the label of one of several targets"
        );
        Ok(())
    }

    pub(crate) fn judge(&self, study: &mut Study) {
        let mut found = std::mem::take(&mut study.findings);
        found.extend(self.of_runs(study));
        let place =
            |it: &Capacity| (study.runs.iter()).position(|run| run.heading.subject() == it.subject);
        study.capacities.sort_by_cached_key(place);
        found.extend(study.capacities.iter().filter_map(of_capacity));
        let all = Series::all(&study.runs);
        for (series, objective) in
            (all.iter()).flat_map(|it| self.gate.objective.iter().map(move |own| (it, own)))
        {
            study.objectives.push(attain(series, objective, &mut found));
        }
        let mut pairs = Vec::new();
        for series in all.iter().filter(|series| !series.is_partial()) {
            match self.baseline_of(series, &all) {
                Ok(baseline) => pairs.extend(baseline.map(|baseline| (series, baseline))),
                Err(error) => found.push(Finding::new(Severity::Failure, series.subject(), error)),
            }
        }
        study.comparisons = compare(&pairs, self.gate.tolerance);
        for comparison in &study.comparisons {
            let (severity, text) = match (comparison.verdict, comparison.sentence()) {
                (Verdict::Regression, what) => (Severity::Miss, format!("regression: {what}")),
                (Verdict::Inconclusive, what) => (
                    Severity::Warning,
                    format!("{what}. That is too noisy to tell; make more or longer rounds"),
                ),
                _ => continue,
            };
            found.push(Finding::new(severity, &comparison.subject, text));
        }
        found.sort_by_key(|finding| Reverse(finding.severity));
        for finding in found {
            if !study.findings.contains(&finding) {
                study.findings.push(finding);
            }
        }
    }

    fn of_runs(&self, study: &Study) -> Vec<Finding> {
        let mut found = Vec::new();
        for run in &study.runs {
            // A search means to fail in some of its trials.
            let own = match run.heading.trial {
                Some(_) => findings::damage(run),
                None => findings::of_run(run, self.gate),
            };
            found.extend(own.into_iter().map(|(severity, text)| match severity {
                Severity::Warning => Finding::new(severity, run.heading.subject(), text),
                _ => Finding::new(severity, run.heading.name(), text),
            }));
        }
        let all = Series::all(&study.runs);
        found.extend(
            all.iter()
                .filter_map(|series| findings::missed_rate(&series.runs, self.gate)),
        );
        for target in study.targets() {
            let is_own = |run: &&Run| run.heading.target == target && run.heading.trial.is_none();
            found.extend(findings::limits(
                &study.runs.iter().filter(is_own).collect::<Vec<_>>(),
            ));
        }
        found
    }

    fn baseline_of<'b>(
        &'b self,
        series: &Series,
        all: &[Series<'b>],
    ) -> Result<Option<Series<'b>>> {
        if let Some(saved) = &self.saved {
            return Identity::of(series).find_in(saved).map(Some);
        }
        let label = self
            .gate
            .baseline_target
            .as_deref()
            .filter(|it| *it != series.target());
        let mut others = all
            .iter()
            .filter(|it| Some(it.target()) == label && !it.is_partial());
        let found = others.find(|it| it.step() == series.step());
        Ok(found.map(|it| Series {
            runs: it.runs.clone(),
        }))
    }
}

fn of_capacity(capacity: &Capacity) -> Option<Finding> {
    let (severity, text) = match (capacity.rate, capacity.fails_at, capacity.limit) {
        (None, fails_at, _) => {
            let (rate, cause) = (text::count(fails_at?), capacity.cause.as_ref()?);
            (
                Severity::Miss,
                format!("no rate holds: even at {rate} a second, {cause}"),
            )
        }
        (Some(_), None, _) => (
            Severity::Warning,
            "it holds at the most that --rate allows, so its capacity is higher".into(),
        ),
        (Some(_), Some(_), limit) => (
            Severity::Warning,
            format!("the server may take more, since {}", limit?.advice()),
        ),
    };
    Some(Finding::new(severity, &capacity.subject, text))
}

fn attain(series: &Series, objective: &Objective, found: &mut Vec<Finding>) -> Attainment {
    let (metric, goal) = (&objective.metric, &objective.text);
    let measured = series.estimate(metric);
    let held = measured.is_some_and(|it| objective.holds(it.value));
    let mut say = |severity, text| found.push(Finding::new(severity, series.subject(), text));
    let ends = measured.and_then(|it| it.interval);
    let is_close = ends.is_some_and(|(low, high)| objective.holds(low) != objective.holds(high));
    match measured.map(|it| show(metric.figure, it.value)) {
        None => say(
            Severity::Miss,
            format!("{goal} was missed: nothing was measured for it"),
        ),
        Some(value) if !held => {
            let doubt = if is_close {
                ", though within the noise"
            } else {
                ""
            };
            say(
                Severity::Miss,
                format!("{goal} was missed: it was {value}{doubt}"),
            );
        }
        // A search ends where its objectives only just hold.
        Some(value) if is_close && !series.is_capacity() => {
            say(
                Severity::Warning,
                format!("{goal} held at {value}, but within the noise"),
            );
        }
        Some(_) => {}
    }
    if let (Figure::Percentile(percentile), Some(line)) =
        (metric.figure, line(metric, series.runs[0]))
        && line.count as f64 * (100.0 - percentile) < MIN_TAIL * 100.0
    {
        say(
            Severity::Warning,
            format!(
                "{} commands are too few for {metric}",
                text::count(line.count)
            ),
        );
    }
    Attainment {
        subject: series.subject(),
        objective: goal.clone(),
        figure: metric.figure,
        measured,
        held,
    }
}
