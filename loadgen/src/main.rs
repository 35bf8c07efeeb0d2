//! A load generator for any RESP server.
//!
//! A `workload` gives each connection a `job`, which decides what to send. `phase` spreads the
//! connections over `worker` threads, whose `stats` add up to a `report`.

mod address;
mod cluster;
mod connection;
mod job;
mod keys;
mod ledger;
mod link;
mod options;
mod phase;
mod reply;
mod report;
mod schedule;
mod stats;
mod target;
mod template;
mod timeline;
mod tls;
mod worker;
mod workload;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Parser;

use crate::cluster::Cluster;
use crate::connection::Service;
use crate::options::Options;
use crate::phase::Phase;
use crate::report::{Comparison, Report};
use crate::target::Target;
use crate::workload::Workload;

const FAILED_RUN: u8 = 1;
/// The run finished, but with error replies or with lost or repeated messages.
const FAULTY_RUN: u8 = 3;

fn main() -> ExitCode {
    run(&Options::parse()).unwrap_or_else(|error| {
        eprintln!("tessera-loadgen: {error:#}");
        FAILED_RUN.into()
    })
}

fn run(options: &Options) -> Result<ExitCode> {
    let targets = Target::all(options)?;
    // A workload counts its messages, so each target has its own.
    let workloads = targets.iter().map(|_| workload::choose(options));
    let workloads = workloads.collect::<Result<Vec<_>>>()?;
    // Files open and servers answer first, so that a slip does not waste a run.
    let json = options.json.as_deref().map(open_output).transpose()?;
    let html = options.html.as_deref().map(open_output).transpose()?;
    for target in &targets[1..] {
        target.open(&[]).with_context(|| target.to_string())?;
    }

    let shows_table = ![&options.json, &options.html].contains(&&Some("-".into()));
    let (mut reports, mut status) = (Vec::new(), 0);
    for (target, workload) in targets.iter().zip(workloads) {
        match measure(options, target, &*workload) {
            Ok(report) => {
                if shows_table {
                    let gap = if reports.is_empty() { "" } else { "\n" };
                    write!(io::stdout(), "{gap}{report}")?;
                }
                if let Some(fault) = report.fault(options.allow_errors) {
                    eprintln!("tessera-loadgen: {target}: {fault}");
                    status = if status == 0 { FAULTY_RUN } else { status };
                }
                reports.push(report);
            }
            Err(error) => {
                eprintln!("tessera-loadgen: {target}: {error:#}");
                status = FAILED_RUN;
            }
        }
    }

    if shows_table && reports.len() > 1 {
        write!(io::stdout(), "\n{}", Comparison(&reports))?;
    }
    if let Some(mut json) = json.filter(|_| !reports.is_empty()) {
        let text = match targets.len() {
            1 => serde_json::to_string_pretty(&reports[0])?,
            _ => serde_json::to_string_pretty(&reports)?,
        };
        writeln!(json, "{text}")?;
    }
    if let Some(mut html) = html.filter(|_| !reports.is_empty()) {
        writeln!(html, "{}", report::page(options, &reports)?)?;
    }
    Ok(status.into())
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
    let cluster = options
        .cluster
        .then(|| Cluster::discover(target))
        .transpose()?;
    let service = (cluster.as_deref()).map_or(target as &dyn Service, |cluster| cluster);
    if options.preload {
        let loader = workload::loader(options)?;
        let stats = Phase::preload(options).run(service, &*loader)?;
        if let Some(error) = stats.first_error {
            bail!("the preload failed: {error}");
        }
    }
    service.call_all(&workload.set_up())?;
    let stats = Phase::measured(options).run(service, workload)?;
    service.call_all(&workload.tear_down())?;
    Ok(Report::new(options, target, workload, &stats))
}
