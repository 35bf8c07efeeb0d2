//! A trial for counts that do not depend on the machine: the cores take their turns one after
//! another, none ever sleeps, and the clock moves only between rounds.
//!
//! On one thread, callgrind counts its instructions. With a thread for each core, and so with a stack
//! and a heap for each, `scripts/benchmarks/lines.c` counts the cache lines that change threads.

use std::io;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::{Receiver, Sender};
use serde_json::{Value, json};

use super::clients::{Phase, Player};
use super::workload::Workload;
use super::{Options, unanswered};
use crate::order::{Mailbox, Waker};
use crate::server::Server;

/// About what a turn takes when it runs by the clock.
const ROUND_MICROS: i64 = 200;
/// So many rounds without a reply mean that none will come.
const PATIENCE: usize = 1000;

static MICROS: AtomicI64 = AtomicI64::new(1_800_000_000_000_000);

#[derive(clap::Args)]
pub(super) struct Plan {
    /// How many turns each core takes to warm up, and then to be counted
    #[arg(long)]
    rounds: u32,
}

/// A thread's state after its cores have had a turn.
struct Report {
    answered: u64,
    is_finished: bool,
}

struct Conductor {
    server: &'static Server,
    /// A thread is sent the phase to enter, if any, before its turns.
    threads: Vec<(Sender<Option<Phase>>, Receiver<Report>)>,
    /// Those that one core has sent to another, if each has a thread.
    messages: usize,
}

/// Both tools take their counts when this is called.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn tessera_count_boundary() {
    std::hint::black_box(&MICROS);
}

fn clock() -> i64 {
    MICROS.load(Relaxed)
}

pub(super) fn run(options: &'static Options, plan: &Plan) -> io::Result<Value> {
    if options.workload == Workload::AppendedSet {
        return Err(io::Error::other("a file's writer cannot keep in step"));
    }
    let wakers = (0..options.shards).map(|_| Box::new(|| {}) as Waker);
    let server = super::server(options, wakers.collect(), clock);
    let mut threads = Vec::new();
    let works = (0..options.threads()).map(|_| {
        let (phases, reports) = (crossbeam_channel::bounded(1), crossbeam_channel::bounded(1));
        threads.push((phases.0, reports.1));
        move |players| drive(players, &phases.1, &reports.0)
    });
    super::spawn_players(options, server, works)?;
    let mut conductor = Conductor {
        server,
        threads,
        messages: 0,
    };
    conductor.finish(None)?;
    conductor.finish(Some(Phase::Preparing))?;
    conductor.round(Some(Phase::Loading));
    let before = conductor.rounds(plan.rounds);
    conductor.messages = 0;
    tessera_count_boundary();
    let commands = conductor.rounds(plan.rounds) - before;
    tessera_count_boundary();
    let messages = conductor.messages;
    conductor.finish(Some(Phase::Draining))?;
    Ok(json!({"commands": commands, "messages": messages}))
}

fn drive(mut players: Vec<Player>, phases: &Receiver<Option<Phase>>, reports: &Sender<Report>) {
    for phase in phases {
        for player in &mut players {
            phase.inspect(|phase| player.enter(*phase));
            player.take_turn(clock());
        }
        _ = reports.send(Report {
            answered: players
                .iter()
                .map(|player| player.progress().answered)
                .sum(),
            is_finished: players.iter().all(Player::is_finished),
        });
    }
}

impl Conductor {
    fn round(&mut self, phase: Option<Phase>) -> Report {
        MICROS.fetch_add(ROUND_MICROS, Relaxed);
        let mailboxes = self.server.order.mailboxes;
        let waiting_beside = |core: usize| match self.threads.len() == mailboxes.len() {
            true => {
                mailboxes.iter().map(Mailbox::waiting).sum::<usize>() - mailboxes[core].waiting()
            }
            false => 0,
        };
        let (mut answered, mut is_finished) = (0, true);
        for (thread, (phases, reports)) in self.threads.iter().enumerate() {
            let before = waiting_beside(thread);
            phases.send(phase).expect("the thread goes on");
            let report = reports.recv().expect("the thread goes on");
            self.messages += waiting_beside(thread).saturating_sub(before);
            answered += report.answered;
            is_finished &= report.is_finished;
        }
        Report {
            answered,
            is_finished,
        }
    }

    /// Returns how many commands have been answered by then.
    fn rounds(&mut self, count: u32) -> u64 {
        (0..count).fold(0, |_, _| self.round(None).answered)
    }

    fn finish(&mut self, phase: Option<Phase>) -> io::Result<()> {
        let (mut last, mut patience) = (self.round(phase), PATIENCE);
        while !last.is_finished {
            let report = self.round(None);
            patience = match report.answered == last.answered {
                true => patience.checked_sub(1).ok_or_else(unanswered)?,
                false => PATIENCE,
            };
            last = report;
        }
        Ok(())
    }
}
