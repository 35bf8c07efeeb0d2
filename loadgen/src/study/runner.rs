//! Makes a plan's runs. The targets take turns, and each round has every step, so that a change
//! in the machine or the network touches all of them alike.

use anyhow::Result;

use super::findings::{self, Finding, Limit, Severity};
use super::search::Search;
use super::series::{read, show};
use super::{Capacity, Study};
use crate::interrupt;
use crate::options::objective::Figure;
use crate::options::{Gate, Options, Settings, Speed};
use crate::run::{Heading, Run, Trial};

/// What makes and shows single runs. Targets are known by their numbers.
pub(crate) trait Bench {
    /// `name` says which run it is.
    fn run(&mut self, target: usize, settings: &Settings, name: &str) -> Result<Run>;

    fn show(&mut self, run: &Run);
}

struct Contender {
    label: String,
    runs: u64,
    has_failed: bool,
}

/// Which round and step a run is of.
#[derive(Clone, Copy)]
struct Place<'a> {
    round: u32,
    step: &'a Option<String>,
    settings: &'a Settings,
}

struct Runner<'a> {
    options: &'a Options,
    bench: &'a mut dyn Bench,
    targets: Vec<Contender>,
    study: Study,
}

pub(crate) fn conduct(options: &Options, labels: &[String], bench: &mut dyn Bench) -> Study {
    let targets = labels.iter().map(|label| Contender {
        label: label.clone(),
        runs: 0,
        has_failed: false,
    });
    let mut runner = Runner {
        options,
        bench,
        targets: targets.collect(),
        study: Study::default(),
    };
    let steps = options.plan.steps(&options.settings);
    for round in 1..=options.plan.rounds() {
        let mut order: Vec<_> = (0..labels.len()).collect();
        order.rotate_left((round as usize - 1) % labels.len());
        for (step, settings) in &steps {
            let place = Place {
                round,
                step,
                settings,
            };
            match options.plan.find_rate {
                true => runner.search(place, &order),
                false => order
                    .iter()
                    .for_each(|target| _ = runner.run(*target, place, settings)),
            }
        }
    }
    runner.study
}

impl Runner<'_> {
    /// Gives the run if it is whole. A target that has failed gets no more.
    fn run(&mut self, target: usize, place: Place, settings: &Settings) -> Option<&Run> {
        let (contender, plan) = (&mut self.targets[target], &self.options.plan);
        if contender.has_failed || interrupt::has_come() {
            return None;
        }
        // The same keys again would all be hits.
        let settings = &Settings {
            seed: settings.seed.wrapping_add(contender.runs),
            ..settings.clone()
        };
        contender.runs += 1;
        let placed = |heading| Heading {
            target: contender.label.clone(),
            step: place.step.clone(),
            round: (plan.rounds() > 1).then_some(place.round),
            ..heading
        };
        let name = placed(Heading::default()).name();
        let mut run = match self.bench.run(target, settings, &name) {
            Ok(run) => run,
            Err(error) => {
                let failure = Finding::new(Severity::Failure, name, format!("{error:#}"));
                self.study.findings.push(failure);
                contender.has_failed = true;
                return None;
            }
        };
        run.heading = placed(run.heading);
        run.heading.trial = plan.find_rate.then(|| match settings.rate {
            None => Trial::Probe,
            Some(_) if shortfall(&run, &self.options.gate).is_none() => Trial::Held,
            Some(_) => Trial::Failed,
        });
        contender.has_failed = run.heading.partial.is_some();
        self.bench.show(&run);
        self.study.runs.push(run);
        self.study.runs.last().filter(|_| !contender.has_failed)
    }

    fn search(&mut self, place: Place, order: &[usize]) {
        let (first, ceiling) = (self.study.runs.len(), place.settings.rate);
        let closed_loop = &Settings {
            speed: place.settings.replay.as_ref().map(|_| Speed::Max),
            ..place.settings.clone()
        };
        let mut searches = Vec::new();
        for &target in order {
            let probe = || Some(self.run(target, place, closed_loop)?.operations_per_second as u64);
            searches.extend(
                ceiling
                    .or_else(probe)
                    .map(|top| (target, Search::new(top, ceiling))),
            );
        }
        while !searches.is_empty() {
            searches.retain_mut(|(target, search)| {
                let Some(rate) = search.next() else {
                    self.conclude(*target, first, search);
                    return false;
                };
                let settings = &Settings {
                    rate: Some(rate),
                    ..place.settings.clone()
                };
                let trial = self
                    .run(*target, place, settings)
                    .map(|run| run.heading.trial);
                trial
                    .map(|trial| search.note(rate, trial == Some(Trial::Held)))
                    .is_some()
            });
        }
    }

    /// The search's runs are among those from `first` on.
    fn conclude(&mut self, target: usize, first: usize, search: &Search) {
        let ((rate, fails_at), label) = (search.bracket(), &self.targets[target].label);
        let runs = &mut self.study.runs[first..];
        let last = |runs: &[Run], rate: Option<u64>, trial| {
            let wanted = (label, Some(rate? as f64), Some(trial));
            (runs.iter().map(|run| &run.heading))
                .rposition(|it| (&it.target, it.offered_per_second, it.trial) == wanted)
        };
        let (held, failed) = (
            last(runs, rate, Trial::Held),
            last(runs, fails_at, Trial::Failed),
        );
        if let Some(held) = held {
            runs[held].heading.trial = Some(Trial::Capacity);
        }
        let Some(heading) = held.or(failed).map(|at| &runs[at].heading) else {
            return;
        };
        let failed = failed.map(|at| &runs[at]);
        self.study.capacities.push(Capacity {
            subject: heading.subject(),
            round: heading.round,
            rate,
            fails_at,
            cause: failed.and_then(|run| shortfall(run, &self.options.gate)),
            limit: failed.and_then(Limit::of),
        });
    }
}

/// Why a trial does not hold. A bound on the throughput is for the search's answer.
fn shortfall(run: &Run, gate: &Gate) -> Option<String> {
    if run.heading.partial.is_some() {
        return Some("the run ended early".into());
    }
    if run.rate_missed {
        return Some("the rate was missed".into());
    }
    let mut objectives =
        (gate.objective.iter()).filter(|it| it.metric.figure != Figure::Throughput);
    let missed = objectives.find_map(|objective| {
        let metric = &objective.metric;
        match read(metric, run) {
            Some(value) if objective.holds(value) => None,
            Some(value) => Some(format!("{metric} was {}", show(metric.figure, value))),
            None => Some(format!("{metric} was not measured")),
        }
    });
    missed.or(findings::errors(run).filter(|_| !gate.allows_errors()))
}
