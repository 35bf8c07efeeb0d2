//! `tessera-move`: moves a running cluster's data to another, and compares two. It is only a client and
//! a replica, so either end may be Tessera, Redis or Valkey. docs/moving.md is the manual.

mod check;
mod client;
mod compare;
mod fence;
mod follow;
mod libraries;
mod options;
mod restore;
mod scratch;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use clap::Parser;
use tessera_shard::Millis;

use crate::client::Survey;
use crate::options::{Options, Task};

/// The exit status.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Done = 0,
    /// There are obstacles or differences, or the cutover was given up.
    Refused = 1,
    Failed = 2,
    /// No key is known to differ, but some changed too often to be compared.
    Unsure = 3,
}

fn main() -> ExitCode {
    let outcome = run(Options::parse().task).unwrap_or_else(|error| {
        _ = writeln!(io::stderr(), "tessera-move: {error:#}");
        Outcome::Failed
    });
    ExitCode::from(outcome as u8)
}

fn run(task: Task) -> Result<Outcome> {
    match task {
        Task::Check { ends, replace } => {
            let (source, target) = ends.open(client::NAME)?;
            check::run(&source, &target, replace, check::Depth::Sizes)
        }
        Task::Follow {
            ends,
            replace,
            place,
            interval,
        } => {
            let (source, target) = ends.open(&client::follower_name())?;
            place.enter()?;
            match check::run(&source, &target, replace, check::Depth::Types)? {
                Outcome::Done => follow::run(source, target, interval),
                refused => Ok(refused),
            }
        }
        Task::Cutover { place, timeout } => {
            place.enter()?;
            follow::request_cutover(timeout)
        }
        Task::Compare {
            ends,
            patience,
            limit,
        } => {
            let (source, target) = ends.open(client::NAME)?;
            compare::run([&source, &target], patience, limit)
        }
        Task::Reopen { from } => {
            let source = from.open(client::NAME)?;
            let layout = Survey::new(&source).settled()?;
            let count = fence::open(&source, &layout)?;
            say(format_args!("Reopened {count} nodes."));
            for node in &layout.silent {
                say(format_args!("{} does not answer.", node.address));
            }
            Ok(match layout.silent.is_empty() {
                true => Outcome::Done,
                false => Outcome::Refused,
            })
        }
    }
}

/// A move goes on when nobody reads its output any more.
fn say(line: impl Display) {
    _ = writeln!(io::stdout(), "{line}");
}

fn now() -> Millis {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.map_or(0, |since| since.as_millis() as Millis)
}

/// The start of a user's text, in quotes and on one line.
fn quoted(text: &[u8]) -> String {
    const SHOWN: usize = 200;
    let (start, more) = match text.split_at_checked(SHOWN) {
        Some((start, [_, ..])) => (start, "..."),
        _ => (text, ""),
    };
    match str::from_utf8(start) {
        Ok(start) => format!("{start:?}{more}"),
        Err(_) => format!("\"{}\"{more}", start.escape_ascii()),
    }
}
