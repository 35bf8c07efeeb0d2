//! What a reader must know before the figures, and what decides the exit status.

use std::fmt;

use serde::Serialize;

use super::trial::INTERRUPTED;
use crate::options::Gate;
use crate::run::Run;
use crate::stats::outcomes::Reason;
use crate::text;

/// A thread that is this busy delays its own operations.
const FULLY_BUSY: f64 = 0.9;
/// A thread that waits for a processor for this share of its time does too.
const STARVED: f64 = 0.1;
/// The load is limited by its operations in flight if it needs this share of them at best.
const ALL_IN_FLIGHT: f64 = 0.7;

/// From the least grave to the most.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Severity {
    Warning,
    /// A rate or an objective was missed, or there is a regression.
    Miss,
    /// There were errors, or something was lost.
    Fault,
    /// A run has no results, or only partial ones.
    Failure,
}

impl Severity {
    pub(crate) fn status(self) -> u8 {
        match self {
            Self::Warning => 0,
            Self::Miss => 4,
            Self::Fault => 3,
            Self::Failure => 1,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Finding {
    pub(crate) severity: Severity,
    /// The target, and its step if there is a sweep.
    pub(crate) subject: Option<String>,
    pub(crate) text: String,
}

impl Finding {
    pub(crate) fn new(severity: Severity, subject: impl ToString, text: impl ToString) -> Self {
        Self {
            severity,
            subject: Some(subject.to_string()),
            text: text.to_string(),
        }
    }

    pub(crate) fn warning(text: &str) -> Self {
        Self {
            severity: Severity::Warning,
            subject: None,
            text: text.into(),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.subject {
            Some(subject) => write!(out, "{subject}: {}", self.text),
            None => self.text.fmt(out),
        }
    }
}

/// What held a run back, other than the server.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Limit {
    GeneratorCpu,
    GeneratorStarved,
    GeneratorLag,
    InFlight,
}

impl Limit {
    pub(crate) fn of(run: &Run) -> Option<Self> {
        let setting = |name| run.heading.settings.get(name)?.as_f64();
        let needs_all_in_flight = || {
            // An overloaded server has all of them in flight too, but waiting in its queue.
            run.heading.offered_per_second?;
            let needed = run.operations_per_second * run.fastest_us? / 1e6;
            Some(needed >= ALL_IN_FLIGHT * setting("connections")? * setting("pipeline")?)
        };
        let p99 = run.total.latency_us.map_or(f64::MAX, |latency| latency.p99);
        if run.generator.starved >= STARVED {
            Some(Self::GeneratorStarved)
        } else if run.generator.busy >= FULLY_BUSY {
            Some(Self::GeneratorCpu)
        } else if needs_all_in_flight() == Some(true) {
            Some(Self::InFlight)
        } else {
            (!run.rate_missed && 2.0 * run.generator.lag_p99_us > p99).then_some(Self::GeneratorLag)
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::InFlight => "operations in flight",
            _ => "load generator",
        }
    }

    pub(crate) fn advice(self) -> &'static str {
        match self {
            Self::GeneratorCpu => {
                "the load generator is itself the limit: a thread was fully busy. \
                 Give it more --threads, or more machines"
            }
            Self::GeneratorStarved => {
                "the load generator is itself a limit: it often waited for a processor. \
                 Give it processors of its own"
            }
            Self::GeneratorLag => {
                "the load generator is itself a limit: its own delay in sending was over half of \
                 the p99. Give it processors of its own"
            }
            Self::InFlight => {
                "the load is itself the limit: the rate needs more operations in flight. \
                 Raise --connections or --pipeline"
            }
        }
    }
}

/// What says that the run ended early, or that the server lost something.
pub(crate) fn damage(run: &Run) -> Vec<(Severity, String)> {
    let mut found = Vec::new();
    if let Some(cause) = &run.heading.partial {
        let text = format!(
            "{cause}. The results are partial, and end at {:.2} s",
            run.seconds
        );
        found.push((Severity::Failure, text));
    }
    // After a failure, nobody has waited for the messages that were on their way.
    let has_waited = (run.heading.partial.as_ref()).is_none_or(|cause| cause == INTERRUPTED);
    if let Some(messages) = run.messages.as_ref().filter(|_| has_waited) {
        let (lost, repeated) = (messages.deliveries.lost, messages.deliveries.repeated);
        if lost + repeated > 0 {
            let text = format!("{lost} messages lost and {repeated} repeated");
            found.push((Severity::Fault, text));
        }
    }
    if let Some(check) = &run.check {
        let (lost, all) = (text::count(check.lost), text::count(check.acknowledged));
        let faults = [
            (
                check.lost > 0,
                format!("{lost} of {all} acknowledged writes were lost"),
            ),
            (
                check.corrupt > 0,
                format!(
                    "{} reads gave what was never written",
                    text::count(check.corrupt)
                ),
            ),
            (
                check.acknowledged == 0,
                "no write was acknowledged, so nothing was checked".into(),
            ),
        ];
        found.extend(
            (faults.into_iter()).filter_map(|(is, text)| is.then_some((Severity::Fault, text))),
        );
    }
    found
}

pub(crate) fn errors(run: &Run) -> Option<String> {
    let first = run.first_error.as_ref()?;
    let count = text::count(run.total.errors);
    Some(format!("{count} errors, the first: {first}"))
}

fn unless(is_allowed: bool, severity: Severity) -> Severity {
    if is_allowed {
        Severity::Warning
    } else {
        severity
    }
}

/// Such as ` (in 2 of 5 rounds)`, unless there is only one.
fn how_often(count: usize, all: usize, what: &str) -> String {
    match all {
        1 => String::new(),
        _ => format!(" (in {count} of {all} {what})"),
    }
}

/// Of the rounds of one step, with the figures of the worst.
pub(super) fn missed_rate(rounds: &[&Run], gate: &Gate) -> Option<Finding> {
    let missed = || rounds.iter().filter(|run| run.rate_missed);
    let worst =
        missed().min_by(|a, b| a.operations_per_second.total_cmp(&b.operations_per_second))?;
    // A failover holds up the load, and a check is there to go through one.
    let is_expected = missed().all(|run| run.check.is_some() && !run.outages.is_empty());
    let mut text = format!(
        "the rate was missed{}: {} operations a second of the {} offered",
        how_often(missed().count(), rounds.len(), "rounds"),
        text::rate(worst.operations_per_second),
        text::or_absent(worst.heading.offered_per_second.map(text::rate)),
    );
    if worst.unsent > 0 {
        text += &format!(", with {} never sent", text::count(worst.unsent));
    }
    let severity = unless(gate.allow_missed_rate || is_expected, Severity::Miss);
    Some(Finding::new(severity, worst.heading.subject(), text))
}

/// Each limit that any of one target's runs met.
pub(super) fn limits(runs: &[&Run]) -> Vec<Finding> {
    let mut all: Vec<_> = runs.iter().filter_map(|run| Limit::of(run)).collect();
    all.sort_by_key(|limit| *limit as u8);
    let each = all.chunk_by(PartialEq::eq).map(|same| {
        let text = same[0].advice().to_owned() + &how_often(same.len(), runs.len(), "runs");
        Finding::new(Severity::Warning, &runs[0].heading.target, text)
    });
    each.collect()
}

/// What else there is to say of one run.
pub(super) fn of_run(run: &Run, gate: &Gate) -> Vec<(Severity, String)> {
    let mut found = damage(run);
    // A failover breaks connections.
    let is_expected = gate.allows_errors() || run.check.is_some();
    found.extend(errors(run).map(|text| (unless(is_expected, Severity::Fault), text)));
    if !run.outages.is_empty() {
        let text = format!("{:.2} s without service", run.seconds_without_service());
        found.push((Severity::Warning, text));
    }
    let skipped = run.replay.iter().flat_map(|replay| &replay.skipped);
    let dangerous: u64 = (skipped
        .filter(|it| it.reason == Reason::Dangerous)
        .map(|it| it.count))
    .sum();
    if dangerous > 0 {
        let (count, phrase) = (text::count(dangerous), Reason::Dangerous.phrase());
        found.push((
            Severity::Warning,
            format!("commands were skipped {phrase}: {count} in all"),
        ));
    }
    if run.replay.is_some()
        && (run.first_error.as_ref()).is_some_and(|it| it.starts_with("NOSCRIPT"))
    {
        let text = "the target lacks the capture's scripts. Load them, or use --expand-scripts";
        found.push((Severity::Warning, text.into()));
    }
    found
}
