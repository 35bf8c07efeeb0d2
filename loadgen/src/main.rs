//! A load generator for any RESP server.
//!
//! The `engine` sends a `workload` over the `net`, and its `stats` add up to a `run`. A `study`
//! makes and judges the runs, for a `report`.

mod engine;
mod interrupt;
mod net;
mod options;
mod report;
mod run;
#[cfg(test)]
mod simulator;
mod stats;
mod study;
mod text;
mod workload;

use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use crate::net::target::Target;
use crate::options::{Options, Settings};
use crate::report::Reporter;
use crate::run::Run;
use crate::study::findings::{Finding, Severity};
use crate::study::runner::{Bench, conduct};
use crate::study::trial::{INTERRUPTED, Server};
use crate::study::{Judge, Study};
use crate::workload::Load;

fn main() -> ExitCode {
    let options = Options::read(std::env::args_os()).unwrap_or_else(|error| error.exit());
    let severity = run(&options).unwrap_or_else(|error| {
        report::complain(format_args!("{error:#}"));
        Severity::Failure
    });
    interrupt::status().unwrap_or(severity.status()).into()
}

fn run(options: &Options) -> Result<Severity> {
    let reporter = Reporter::prepare(options)?;
    let judge = Judge::new(&options.gate)?;
    let (mut study, warnings) = match options.plan.merge.is_empty() {
        true => load(options, &judge, &reporter)?,
        false => (merge(options, &judge, &reporter)?, Vec::new()),
    };
    judge.judge(&mut study);
    reporter.show_end(&study);
    study.findings.extend(warnings);
    reporter.save(&study)?;
    Ok(study.severity())
}

fn merge(options: &Options, judge: &Judge, reporter: &Reporter) -> Result<Study> {
    let study = Study::merged(options)?;
    judge.check_label(&study.targets())?;
    study.runs.iter().for_each(|run| reporter.show_run(run));
    Ok(study)
}

/// Also gives the warnings that it has shown before the runs.
fn load(options: &Options, judge: &Judge, reporter: &Reporter) -> Result<(Study, Vec<Finding>)> {
    // All that can be checked is checked first, so that a slip does not waste a run.
    let targets = Target::all(&options.access, &options.settings)?;
    ensure!(
        options.settings.replay.is_none() || targets.iter().all(|target| target.db == 0),
        "a capture names its own databases, so a target may name none"
    );
    let labels: Vec<_> = targets.iter().map(Target::to_string).collect();
    let steps = options.plan.steps(&options.settings);
    let load = Load::new(&steps[0].1)?;
    for (_, settings) in &steps {
        load.workload(settings)?;
    }
    judge.check(options, &labels, load.workload(&steps[0].1)?.names())?;
    let greet = |target: Target| Server::greet(target.clone()).with_context(|| target.to_string());
    let servers = targets.into_iter().map(greet).collect::<Result<_>>()?;
    let warnings: Vec<_> = load
        .warnings
        .iter()
        .map(|it| Finding::warning(it))
        .collect();
    warnings.iter().for_each(report::complain);
    load.forecast(&steps[0].1)
        .inspect(|text| report::complain(text));
    if let Some(time) = options.plan.start_at {
        let wait = time.duration_since(SystemTime::now());
        std::thread::sleep(
            wait.ok()
                .context("the time of --start-at, in UTC, has passed")?,
        );
    }
    interrupt::listen()?;

    let mut bench = Servers {
        servers,
        load: &load,
        reporter,
        is_quiet: options.outputs.quiet,
    };
    let mut study = conduct(options, &labels, &mut bench);
    if interrupt::has_come() && !options.plan.is_plain() {
        study.findings.push(Finding {
            severity: Severity::Failure,
            ..Finding::warning(&format!("{INTERRUPTED}, so not all runs were made"))
        });
    }
    Ok((study, warnings))
}

struct Servers<'a> {
    servers: Vec<Server>,
    load: &'a Load,
    reporter: &'a Reporter<'a>,
    is_quiet: bool,
}

impl Bench for Servers<'_> {
    fn run(&mut self, target: usize, settings: &Settings, name: &str) -> Result<Run> {
        self.servers[target].run(self.load, settings, (!self.is_quiet).then_some(name))
    }

    fn show(&mut self, run: &Run) {
        self.reporter.show_run(run);
    }
}
