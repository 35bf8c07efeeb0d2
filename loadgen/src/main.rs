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

use anyhow::{Context, Result};

use crate::net::target::Target;
use crate::options::Options;
use crate::report::Reporter;
use crate::study::findings::{self, Finding, Severity};
use crate::study::trial::Server;
use crate::workload::Load;

fn main() -> ExitCode {
    let options = Options::read(std::env::args_os()).unwrap_or_else(|error| error.exit());
    let severity = run(&options).unwrap_or_else(|error| {
        eprintln!("tessera-loadgen: {error:#}");
        Severity::Failure
    });
    interrupt::status().unwrap_or(severity.status()).into()
}

fn run(options: &Options) -> Result<Severity> {
    // All that can be checked is checked first, so that a slip does not waste a run.
    let targets = Target::all(&options.access, &options.settings)?;
    let load = Load::new(&options.settings)?;
    let reporter = Reporter::prepare(&options.outputs)?;
    let greet = |target: Target| Server::greet(target.clone()).with_context(|| target.to_string());
    let servers = targets.into_iter().map(greet).collect::<Result<Vec<_>>>()?;
    for warning in &load.warnings {
        eprintln!("tessera-loadgen: {}", Finding::warning(warning));
    }
    interrupt::listen()?;

    let (mut runs, mut gravest) = (Vec::new(), Severity::Warning);
    for server in servers.iter().take_while(|_| !interrupt::has_come()) {
        let name = (!options.outputs.quiet).then_some("run");
        let found = match server.run(&load, &options.settings, name) {
            Ok(run) => {
                reporter.show_run(&run);
                let found = findings::of_run(&run, &options.gate);
                runs.push(run);
                found
            }
            Err(error) => vec![(Severity::Failure, format!("{error:#}"))],
        };
        for (severity, text) in found {
            eprintln!(
                "tessera-loadgen: {}",
                Finding::new(severity, &server.target, text)
            );
            gravest = gravest.max(severity);
        }
    }
    reporter.finish(&runs, servers.len())?;
    Ok(gravest)
}
