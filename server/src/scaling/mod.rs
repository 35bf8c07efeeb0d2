//! One trial of the scaling benchmark: RESP bytes through real cores on real threads, without sockets.
//!
//! Only a build with the `scaling` feature has this. `scripts/scaling` runs the trials, each in a
//! process of its own, and makes the tables.

mod clients;
mod tape;

use std::io;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::{Duration, Instant};

use clap::{Parser, value_parser};
use crossbeam_channel::{Receiver, Sender};
use crossbeam_utils::CachePadded;
use crossbeam_utils::sync::Parker;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use tessera_shard::MAX_SHARDS;

use self::clients::Clients;
use self::tape::{Tape, Workload};
use crate::config::Config;
use crate::core::{Core, Sockets};
use crate::host::{allocator, process};
use crate::order::probe::stopwatch;
use crate::order::{Mailbox, Waker};
use crate::server::Server;
use crate::startup::assemble;

/// A wrong reply that is too short shows as a client that waits for this long.
const PATIENCE: Duration = Duration::from_secs(120);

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
    #[arg(long, value_parser = value_parser!(u32).range(1000..))]
    keys: u32,
    /// Connections on each core
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    connections: u16,
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    pipeline: u16,
    /// The length of the warm-up, and then of the measurement
    #[arg(long)]
    millis: u32,
    /// Also time the publish lock, which costs two readings of the clock for each batch
    #[arg(long)]
    time_lock: bool,
}

const FILLING: u8 = 0;
const LOADING: u8 = 1;
const DRAINING: u8 = 2;

struct Trial {
    options: Options,
    server: &'static Server,
    phase: AtomicU8,
    /// The commands that each core's clients have had replies to.
    answered: Vec<CachePadded<AtomicU64>>,
    /// A thread sends here when its clients have nothing more to do in a phase.
    rested: Sender<()>,
}

/// Runs a trial, and prints its figures as JSON.
pub fn main() -> ExitCode {
    let outcome = measure(Options::parse());
    match &outcome {
        Ok(figures) => println!("{figures}"),
        Err(error) => eprintln!("{error}"),
    }
    ExitCode::from(u8::from(outcome.is_err()))
}

fn measure(options: Options) -> io::Result<String> {
    let (trial, rested) = start(options)?;
    let threads = trial.threads();
    let rest = || {
        (0..threads)
            .try_for_each(|_| rested.recv_timeout(PATIENCE))
            .map_err(|_| io::Error::other("a client did not get the replies that it expected"))
    };
    let answered = || -> u64 { trial.answered.iter().map(|count| count.load(Relaxed)).sum() };
    let span = Duration::from_millis(trial.options.millis.into());

    rest()?;
    trial.enter(LOADING);
    std::thread::sleep(span);
    stopwatch::set_running(trial.options.time_lock);
    let (began, before) = (Instant::now(), answered());
    std::thread::sleep(span);
    let (seconds, commands) = (began.elapsed().as_secs_f64(), answered() - before);
    stopwatch::set_running(false);
    trial.enter(DRAINING);
    rest()?;

    let holds = stopwatch::total();
    Ok(format!(
        r#"{{"commands": {commands}, "seconds": {seconds}, "holds": {}, "mean_ns": {}, "median_ns": {}, "p99_ns": {}}}"#,
        holds.len(),
        holds.mean(),
        holds.value_at_quantile(0.5),
        holds.value_at_quantile(0.99),
    ))
}

/// Starts the threads that a server's data commands depend on, placed as a server places them.
fn start(options: Options) -> io::Result<(&'static Trial, Receiver<()>)> {
    allocator::tune();
    let shards = usize::from(options.shards);
    let mut config = Config::default();
    config.shards = options.threads.get().min(shards);
    let cpus = process::place_shards(config.placement(), usize::MAX)?;
    let parkers: Vec<_> = cpus.iter().map(|_| Parker::new()).collect();
    let wakers = (parkers.iter().cycle().take(shards))
        .map(|parker| parker.unparker().clone())
        .map(|unparker| Box::new(move || unparker.unpark()) as Waker);
    let (rested, has_rested) = crossbeam_channel::unbounded();
    let trial: &Trial = Box::leak(Box::new(Trial {
        options,
        server: assemble(
            config,
            wakers.collect(),
            Box::new(|| {}),
            process::clock_micros,
            1,
        ),
        phase: AtomicU8::new(FILLING),
        answered: (0..shards).map(|_| CachePadded::default()).collect(),
        rested,
    }));
    std::thread::spawn(|| trial.server.reclaimer.run());
    std::thread::spawn(|| allocator::watch(|| 0));
    let mut admitted = clients::admit(trial.server, trial.options.connections.into());
    for (thread, (parker, cpu)) in parkers.into_iter().zip(cpus).enumerate() {
        let cores: Vec<_> = (thread..shards)
            .step_by(trial.threads())
            .map(|number| (number, std::mem::take(&mut admitted[number])))
            .collect();
        std::thread::spawn(move || {
            if let Some(cpu) = cpu {
                pin(cpu).expect("the CPU is one of the process's");
            }
            allocator::count_as_core(thread);
            let cores = cores.into_iter().map(|(number, admitted)| {
                let mut core = Core::new(trial.server.cores, number);
                let clients = Clients::connect(&mut core, admitted);
                (core, clients)
            });
            trial.drive(cores.collect(), &parker)
        });
    }
    Ok((trial, has_rested))
}

fn pin(cpu: usize) -> nix::Result<()> {
    let mut cpus = CpuSet::new();
    cpus.set(cpu)?;
    sched_setaffinity(Pid::from_raw(0), &cpus)
}

impl Trial {
    fn threads(&self) -> usize {
        self.options.threads.get().min(self.server.order.shards())
    }

    fn enter(&self, phase: u8) {
        self.phase.store(phase, Relaxed);
        self.server.order.mailboxes.iter().for_each(Mailbox::wake);
    }

    /// A thread goes on after its own clients have finished, since the others need its shards.
    fn drive(&self, mut cores: Vec<(Core, Clients)>, parker: &Parker) -> ! {
        let mut loads = Vec::new();
        for (core, clients) in &mut cores {
            clients.play(Tape::fill(&self.options, core.number()));
            loads.push(Tape::load(&self.options, core.number()));
        }
        let (mut phase, mut has_rested) = (FILLING, false);
        loop {
            let next = self.phase.load(Relaxed);
            if std::mem::replace(&mut phase, next) != next {
                has_rested = false;
                for (_, clients) in &mut cores {
                    let load = (phase == LOADING).then(|| loads.remove(0));
                    clients.play(load.unwrap_or_default());
                }
            }
            let mut may_sleep = true;
            for (core, clients) in &mut cores {
                core.begin_turn(process::clock_micros());
                clients.poll(core);
                core.end_turn(clients);
                self.answered[core.number()].store(clients.answered, Relaxed);
                // Only a core with a thread to itself may count as asleep while others work.
                may_sleep &= !clients.has_events()
                    && self.threads() == self.server.order.shards()
                    && core.try_sleep().is_some();
            }
            if !has_rested && cores.iter().all(|(_, clients)| clients.are_finished()) {
                has_rested = self.rested.send(()).is_ok();
            }
            if may_sleep {
                parker.park_timeout(Duration::from_millis(10));
            }
        }
    }
}
