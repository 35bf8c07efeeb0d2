//! A load generator for any RESP server.
//!
//! A `workload` gives each connection a `job`, which decides what to send. `phase` spreads the
//! connections over `worker` threads, whose `stats` add up to a `report`.

mod connection;
mod job;
mod keys;
mod ledger;
mod options;
mod phase;
mod reply;
mod report;
mod schedule;
mod stats;
mod target;
mod template;
mod worker;
mod workload;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Parser;

use crate::options::Options;
use crate::phase::Phase;
use crate::report::Report;
use crate::target::Target;
use crate::workload::Workload;

/// The run finished, but with error replies or with lost or repeated messages.
const FAULTY_RUN: u8 = 3;

fn main() -> ExitCode {
    run(&Options::parse()).unwrap_or_else(|error| {
        eprintln!("tessera-loadgen: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(options: &Options) -> Result<ExitCode> {
    let workload = workload::choose(options)?;
    // The file opens first, so that a bad path does not waste a run.
    let json = options.json.as_deref().map(open_output).transpose()?;
    let target = Target::new(options);
    let report = measure(options, &target, &*workload).with_context(|| target.to_string())?;

    if options.json.as_deref() != Some(Path::new("-")) {
        write!(io::stdout(), "{report}")?;
    }
    if let Some(mut json) = json {
        writeln!(json, "{}", serde_json::to_string_pretty(&report)?)?;
    }
    Ok(match report.fault(options.allow_errors) {
        Some(fault) => {
            eprintln!("tessera-loadgen: {target}: {fault}");
            ExitCode::from(FAULTY_RUN)
        }
        None => ExitCode::SUCCESS,
    })
}

fn open_output(path: &Path) -> Result<Box<dyn Write>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdout()));
    }
    let file = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(Box::new(file))
}

fn measure<'a>(
    options: &'a Options,
    target: &Target,
    workload: &dyn Workload,
) -> Result<Report<'a>> {
    if options.preload {
        let loader = workload::loader(options)?;
        let stats = Phase::preload(options).run(target, &*loader)?;
        if let Some(error) = stats.first_error {
            bail!("the preload failed: {error}");
        }
    }
    target.call_all(&workload.set_up())?;
    let stats = Phase::measured(options).run(target, workload)?;
    target.call_all(&workload.tear_down())?;
    Ok(Report::new(options, target, workload, &stats))
}
