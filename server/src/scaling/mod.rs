//! One trial of the scaling benchmark: RESP bytes through real cores on real threads, without sockets.
//!
//! Only a build with the `scaling` feature has this. `scripts/scaling` runs the trials, each in a
//! process of its own, and makes the tables.

mod clients;
mod counted;
mod distance;
mod tape;
mod timed;
mod workload;

use std::io;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use clap::{Parser, Subcommand, value_parser};
use tessera_shard::MAX_SHARDS;

use self::clients::Player;
use self::workload::Workload;
use crate::config::Config;
use crate::host::allocator;
use crate::order::Waker;
use crate::server::Server;
use crate::startup::assemble;

#[derive(Parser)]
#[command(name = "scaling")]
struct Options {
    #[arg(long, value_parser = value_parser!(u8).range(1..=MAX_SHARDS as i64))]
    shards: u8,
    /// With fewer threads than shards, each takes the turns of several cores
    #[arg(long)]
    threads: NonZeroUsize,
    #[arg(long)]
    workload: Workload,
    #[arg(long, value_parser = value_parser!(u32).range(1000..=1_000_000_000))]
    keys: u32,
    /// Connections on each core
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    connections: u16,
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    pipeline: u16,
    #[command(subcommand)]
    kind: Kind,
}

#[derive(Subcommand)]
enum Kind {
    /// Runs the threads flat out, each on a CPU of its own
    Timed(timed::Plan),
    /// Has the cores take their turns one after another, for valgrind to count what they do
    Counted(counted::Plan),
}

impl Options {
    fn shards(&self) -> usize {
        self.shards.into()
    }

    fn threads(&self) -> usize {
        self.threads.get().min(self.shards())
    }
}

/// Runs a trial, and prints its figures as JSON.
pub fn main() -> ExitCode {
    // The other threads would wait for one that has found a wrong reply.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(1);
    }));
    allocator::tune(true);
    let options: &Options = Box::leak(Box::new(Options::parse()));
    let outcome = match &options.kind {
        Kind::Timed(plan) => timed::run(options, plan),
        Kind::Counted(plan) => counted::run(options, plan),
    };
    match &outcome {
        Ok(figures) => println!("{figures}"),
        Err(error) => eprintln!("{error}"),
    }
    ExitCode::from(u8::from(outcome.is_err()))
}

fn server(options: &Options, wakers: Vec<Waker>, clock: fn() -> i64) -> &'static Server {
    let mut config = Config::default();
    options.workload.configure(&mut config);
    assemble(config, wakers, Box::new(|| {}), clock, 1)
}

/// Starts a thread for each of `works`, which is given that thread's cores with their clients.
fn spawn_players<W: FnOnce(Vec<Player>) + Send + 'static>(
    options: &'static Options,
    server: &'static Server,
    works: impl Iterator<Item = W>,
) -> io::Result<()> {
    let each = usize::from(options.connections) + options.workload.subscribers(options);
    let mut admitted = clients::admit(server, each);
    for (thread, work) in works.enumerate() {
        let cores: Vec<_> = (thread..options.shards())
            .step_by(options.threads())
            .map(|number| (number, std::mem::take(&mut admitted[number])))
            .collect();
        crate::host::process::spawn("core", move || {
            allocator::count_as_core(thread);
            let play = |(number, admitted)| Player::new(options, server, number, admitted);
            work(cores.into_iter().map(play).collect());
        })?;
    }
    Ok(())
}

/// A reply that is too short shows as a client that goes on waiting.
fn unanswered() -> io::Error {
    io::Error::other("a client did not get all that it expected")
}
