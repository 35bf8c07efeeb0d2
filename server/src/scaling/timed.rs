//! A trial by the clock: short spans of load, with a probe of the cores' distance around each.

use std::io;
use std::sync::Barrier;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use crossbeam_utils::CachePadded;
use crossbeam_utils::sync::{Parker, Unparker};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::signal::{Signal, raise};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::clients::{Phase, Player};
use super::distance::{Distance, Probe};
use super::workload::Workload;
use super::{Options, unanswered};
use crate::host::{allocator, process};
use crate::order::Waker;
use crate::order::probe::stopwatch;
use crate::persistence;
use crate::server::Server;

const PATIENCE: Duration = Duration::from_secs(120);
/// The warm-up lasts as long as this many spans.
const WARM_UP_SPANS: u32 = 4;

#[derive(clap::Args)]
pub(super) struct Plan {
    #[arg(long)]
    spans: u16,
    /// The length of each span
    #[arg(long)]
    millis: u16,
    /// Also time the publish lock, which costs two readings of the clock for each batch
    #[arg(long)]
    time_lock: bool,
    /// Stop the process before each span, so that another trial can take its turn
    #[arg(long)]
    alternate: bool,
}

#[derive(Clone, Copy)]
enum Task {
    /// The thread reports when its clients have finished, or have begun to load.
    Enter(Phase),
    /// The first thread reports its distance from each of the others.
    Probe,
}

#[derive(Default)]
struct Counts {
    answered: AtomicU64,
    delivered: AtomicU64,
}

/// What the threads share.
struct Trial {
    options: &'static Options,
    /// By core.
    counts: Vec<CachePadded<Counts>>,
    /// One for each thread but the first.
    probes: Vec<Probe>,
    probed: Barrier,
    rested: Sender<()>,
    distances: Sender<Distance>,
}

/// The main thread's end of a trial.
struct Conductor {
    trial: &'static Trial,
    threads: Vec<(Sender<Task>, Unparker)>,
    rested: Receiver<()>,
    distances: Receiver<Distance>,
}

pub(super) fn run(options: &'static Options, plan: &Plan) -> io::Result<Value> {
    let (server, conductor) = start(options)?;
    let (workload, span) = (options.workload, Duration::from_millis(plan.millis.into()));
    let answered = || conductor.total(|counts| &counts.answered);
    conductor.wait()?;
    if workload == Workload::AppendedSet {
        let (is_ready, readiness) = crossbeam_channel::bounded(1);
        persistence::start(server.persistence, move || _ = is_ready.send(()))?;
        (readiness.recv_timeout(PATIENCE))
            .map_err(|_| io::Error::other("the append-only file could not be written"))?;
    }
    conductor.enter(Phase::Preparing)?;
    conductor.enter(Phase::Loading)?;
    std::thread::sleep(span * WARM_UP_SPANS);

    let effect_before = workload.side_effect(server);
    stopwatch::set_running(plan.time_lock);
    let first_answered = answered();
    let mut spans = Vec::new();
    for _ in 0..plan.spans {
        if plan.alternate {
            raise(Signal::SIGSTOP)?;
            // The other trial has had the caches.
            std::thread::sleep(span);
        }
        let first_distance = conductor.probe()?;
        let (began, before) = (Instant::now(), answered());
        std::thread::sleep(span);
        if !soon(|| answered() > before) {
            return Err(unanswered());
        }
        let (seconds, commands) = (began.elapsed().as_secs_f64(), answered() - before);
        let distances = [first_distance, conductor.probe()?];
        spans.push(json!({"commands": commands, "seconds": seconds, "distances": distances}));
    }
    stopwatch::set_running(false);
    let (holds, commands) = (stopwatch::total(), answered() - first_answered);
    conductor.enter(Phase::Draining)?;

    if let Some((name, _)) = effect_before
        && workload.side_effect(server) == effect_before
    {
        return Err(io::Error::other(format!("the load made no {name}")));
    }
    let sent = if workload == Workload::Publish {
        answered()
    } else {
        0
    };
    if !soon(|| conductor.total(|counts| &counts.delivered) == sent) {
        return Err(io::Error::other("a message was lost or repeated"));
    }
    if !soon(|| server.order.journal.memory() == 0) {
        return Err(io::Error::other("the journal was not drained"));
    }
    Ok(json!({
        "spans": spans,
        "lock": {
            "commands": commands,
            "holds": holds.len(),
            "mean_ns": holds.mean(),
            "median_ns": holds.value_at_quantile(0.5),
            "p99_ns": holds.value_at_quantile(0.99),
        },
    }))
}

/// Waits for the condition, and tells whether it has come about.
fn soon(condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while !condition() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    condition()
}

/// Starts the threads that a server's data commands depend on.
fn start(options: &'static Options) -> io::Result<(&'static Server, Conductor)> {
    let allowed = sched_getaffinity(Pid::from_raw(0))?;
    let cpus = (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu) == Ok(true));
    let cpus: Vec<_> = cpus.take(options.threads()).collect();
    if cpus.len() < options.threads() {
        return Err(io::Error::other("each thread needs a CPU of its own"));
    }
    let parkers: Vec<_> = cpus.iter().map(|_| Parker::new()).collect();
    let wakers = (parkers.iter().cycle().take(options.shards()))
        .map(|parker| parker.unparker().clone())
        .map(|unparker| Box::new(move || unparker.unpark()) as Waker);
    let server = super::server(options, wakers.collect(), process::clock_micros);
    process::spawn("reclaimer", || server.reclaimer.run())?;
    process::spawn("heap", || {
        allocator::watch(|| server.config.get().keyspace.maxmemory)
    })?;
    let (rested, distances) = (
        crossbeam_channel::unbounded(),
        crossbeam_channel::unbounded(),
    );
    let trial: &Trial = Box::leak(Box::new(Trial {
        options,
        counts: (0..options.shards)
            .map(|_| CachePadded::default())
            .collect(),
        probes: (1..cpus.len()).map(|_| Probe::new()).collect(),
        probed: Barrier::new(cpus.len()),
        rested: rested.0,
        distances: distances.0,
    }));
    let mut threads = Vec::new();
    let works = (parkers.into_iter().zip(cpus).enumerate()).map(|(thread, (parker, cpu))| {
        let (assign, tasks) = crossbeam_channel::unbounded();
        threads.push((assign, parker.unparker().clone()));
        move |players| {
            pin(cpu).expect("the CPU is one of the process's");
            trial.drive(thread, players, &tasks, &parker);
        }
    });
    super::spawn_players(options, server, works)?;
    let conductor = Conductor {
        trial,
        threads,
        rested: rested.1,
        distances: distances.1,
    };
    Ok((server, conductor))
}

fn pin(cpu: usize) -> nix::Result<()> {
    let mut cpus = CpuSet::new();
    cpus.set(cpu)?;
    sched_setaffinity(Pid::from_raw(0), &cpus)
}

impl Conductor {
    fn assign(&self, task: Task) {
        for (tasks, unparker) in &self.threads {
            tasks.send(task).expect("the thread goes on");
            unparker.unpark();
        }
    }

    fn wait(&self) -> io::Result<()> {
        (self.threads.iter())
            .try_for_each(|_| self.rested.recv_timeout(PATIENCE))
            .map_err(|_| unanswered())
    }

    fn enter(&self, phase: Phase) -> io::Result<()> {
        self.assign(Task::Enter(phase));
        self.wait()
    }

    /// The mean distance of the first thread from the others, if there are any.
    fn probe(&self) -> io::Result<Value> {
        let others = self.trial.probes.len();
        if others == 0 {
            return Ok(Value::Null);
        }
        self.assign(Task::Probe);
        let mut mean = Distance::default();
        for _ in 0..others {
            let distance = self
                .distances
                .recv_timeout(PATIENCE)
                .map_err(io::Error::other)?;
            mean.line_nanos += distance.line_nanos / others as f64;
            mean.streamed_nanos += distance.streamed_nanos / others as f64;
        }
        Ok(json!({"line_ns": mean.line_nanos, "streamed_ns": mean.streamed_nanos}))
    }

    fn total(&self, count: impl Fn(&Counts) -> &AtomicU64) -> u64 {
        (self
            .trial
            .counts
            .iter()
            .map(|counts| count(counts).load(Relaxed)))
        .sum()
    }
}

impl Trial {
    /// A thread goes on after its own clients have finished, since the others need its shards.
    fn drive(
        &self,
        thread: usize,
        mut players: Vec<Player>,
        tasks: &Receiver<Task>,
        parker: &Parker,
    ) {
        // Only a core with a thread to itself may count as asleep while others work.
        let has_one_core = self.options.threads() == self.options.shards();
        let mut unreported = Some(Phase::Filling);
        loop {
            match tasks.try_recv() {
                Ok(Task::Enter(phase)) => {
                    players.iter_mut().for_each(|player| player.enter(phase));
                    unreported = Some(phase);
                }
                Ok(Task::Probe) => self.probe(thread),
                Err(_) => {}
            }
            for player in &mut players {
                player.take_turn(process::clock_micros());
                let (counts, progress) = (&self.counts[player.number()], player.progress());
                counts.answered.store(progress.answered, Relaxed);
                counts.delivered.store(progress.delivered, Relaxed);
            }
            let is_due = |phase: &mut Phase| {
                *phase == Phase::Loading || players.iter().all(Player::is_finished)
            };
            if unreported.take_if(is_due).is_some() {
                _ = self.rested.send(());
            }
            if has_one_core && players[0].try_sleep() {
                parker.park_timeout(Duration::from_millis(10));
            }
        }
    }

    /// The conductor hears of it only afterwards, so that no span includes it.
    fn probe(&self, thread: usize) {
        let mut distances = Vec::new();
        match thread.checked_sub(1) {
            Some(other) => self.probes[other].echo(),
            None => distances.extend(self.probes.iter().map(Probe::measure)),
        }
        self.probed.wait();
        (distances.into_iter()).for_each(|distance| _ = self.distances.send(distance));
    }
}
