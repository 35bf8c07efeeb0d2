//! The control plane's machines under faults, with models of etcd, of the network and of the data.
//!
//! A run draws a cluster and its faults from a seed, with clients and resharding throughout, and then
//! lets the faults end. `checks` has the invariants.

mod checks;
mod data;
mod etcd;
mod faults;
mod handoff;
mod host;
mod operator;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

use self::checks::Observations;
use self::etcd::Etcd;
use self::faults::InjectedFault;
use self::host::Host;
use self::operator::Operator;
use super::machine::{MachineEvent, PeerQuestion};
use super::node::{Durability, Id, Node};
use super::saved_state::SavedState;
use super::view::Nodes;
use super::wire::EtcdCall;

/// Milliseconds of true time.
type Time = u64;

const SLOTS: u16 = 4;
const KEYS: usize = 8;
const FAULTS_END: Time = 24_000;
/// Service must have returned this long afterwards.
const RECOVERY: Time = 30_000;

/// A guard that is taken away, through the machine's surroundings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flaw {
    DiskHasNoPosition,
    StraysAreKept,
    MigrationsDoNotWait,
    EtcdOutranksNodes,
    PledgesNeedEtcd,
    LeasesAloneJudge,
    /// A node tells the position that its machine had at its last step.
    AnswersAreStale,
    /// A replica tells no position while it loads its primary's snapshot.
    SyncHasNoPosition,
    /// The target of an atomic migration does not wait for its replicas.
    HandoffsDoNotWait,
    /// It drops sealed copies without ruling the handoff out.
    TargetsGiveUpFreely,
    /// The source goes on serving the slots when it does not know the outcome.
    SourcesHaveNoDoubt,
}

#[derive(Clone, Copy, Debug)]
struct Scenario {
    seed: u64,
    shards: usize,
    replicas: usize,
    /// Nodes and the network between them are sound, but for quick restarts of replicas.
    is_only_etcd_faulty: bool,
    /// Replicas get writes between their machine's steps, their full syncs take time, and
    /// primaries often restart at once.
    has_tight_races: bool,
    moves_atomically: bool,
    flaw: Option<Flaw>,
}

impl Scenario {
    fn of(seed: u64) -> Self {
        let mut rng = Rng::with_seed(!seed);
        Self {
            seed,
            shards: *rng.choice(&[1, 2, 2, 2]).unwrap(),
            replicas: *rng.choice(&[0, 1, 1, 1, 1, 2, 2, 2]).unwrap(),
            is_only_etcd_faulty: seed.is_multiple_of(5),
            has_tight_races: seed % 4 == 3,
            moves_atomically: seed % 7 >= 5,
            flaw: None,
        }
    }
}

enum Happening {
    /// For this process of this host.
    Tick(usize, u64),
    Machine(usize, u64, MachineEvent),
    Enforce(usize, u64, Box<host::Enforcement>),
    /// With the number of the connection.
    Connect(usize),
    Call(usize, EtcdCall),
    Watch(usize),
    Break(usize),
    Question(usize, u64, PeerQuestion),
    Restore(data::Restore),
    Fault,
    /// Of this host, with no time between the crash and the start.
    Restart(usize),
    Begin(InjectedFault, Time),
    End(InjectedFault),
    /// etcd looks at its leases, and clients and the operator act.
    Beat,
}

struct World {
    scenario: Scenario,
    now: Time,
    rng: Rng,
    /// Times, with their order of arrival and places in `happenings`.
    queue: BinaryHeap<Reverse<(Time, u64, usize)>>,
    happenings: slab::Slab<Happening>,
    scheduled: u64,
    /// The seconds of the nodes' leases.
    term: u64,
    hosts: Vec<Host>,
    /// The pairs of hosts that cannot reach each other, once for each fault.
    cuts: Vec<[usize; 2]>,
    etcd: Etcd,
    operator: Operator,
    observed: Observations,
}

type RunResult = Result<(), String>;

impl World {
    fn new(scenario: Scenario, term: Option<u64>) -> Self {
        let mut rng = Rng::with_seed(scenario.seed);
        let (term, group) = (term.unwrap_or(rng.u64(2..=3)), Id::drawn(&mut rng));
        let kinds = [
            Durability::Nothing,
            Durability::Snapshots,
            Durability::Journal,
        ];
        let usual = rng.bool().then(|| rng.choice(kinds).unwrap());
        let mut nodes = Vec::<Node>::new();
        for number in 0..scenario.shards {
            let (shard, primary) = (Id::drawn(&mut rng), nodes.len());
            for rank in 0..=scenario.replicas {
                let mut node = Node::alone(Id::drawn(&mut rng), [group, shard]);
                (node.stamp, node.term, node.address.port) = (1, term, nodes.len() as u16);
                node.durability = usual.unwrap_or_else(|| rng.choice(kinds).unwrap());
                if rank == 0 {
                    node.epoch = number as u64 + 1;
                    let slots = number as u16..SLOTS.max(scenario.shards as u16);
                    node.slots = slots.step_by(scenario.shards).collect();
                } else {
                    (node.primary, node.is_enlisted) = (Some(nodes[primary].id), true);
                }
                nodes.push(node);
            }
        }
        let records: Nodes = (nodes.iter())
            .map(|node| (node.id, Arc::new(node.clone())))
            .collect();
        let hosts = nodes.iter().enumerate().map(|(at, node)| {
            let saved_state = SavedState {
                me: node.id,
                records: records.clone(),
                version: 0,
                runs: 0,
            };
            Host::new(node, at / (scenario.replicas + 1), saved_state, &mut rng)
        });
        let mut world = Self {
            hosts: hosts.collect(),
            etcd: Etcd::holding(&records),
            observed: Observations::new(scenario.shards),
            scenario,
            now: 0,
            rng,
            queue: BinaryHeap::new(),
            happenings: slab::Slab::new(),
            scheduled: 0,
            term,
            cuts: Vec::new(),
            operator: Operator::default(),
        };
        (0..nodes.len()).for_each(|host| world.start(host));
        world.after(1, Happening::Beat);
        world
    }

    fn has(&self, flaw: Flaw) -> bool {
        self.scenario.flaw == Some(flaw)
    }

    fn after(&mut self, delay: Time, happening: Happening) {
        self.scheduled += 1;
        let place = self.happenings.insert(happening);
        self.queue
            .push(Reverse((self.now + delay, self.scheduled, place)));
    }

    fn latency(&mut self) -> Time {
        self.rng.u64(1..8)
    }

    /// With `TESSERA_TRACE` set, a run tells its story.
    fn trace(&self, text: impl FnOnce() -> String) {
        static IS_ON: std::sync::LazyLock<bool> =
            std::sync::LazyLock::new(|| std::env::var_os("TESSERA_TRACE").is_some());
        if *IS_ON {
            println!("{:6} {}", self.now, text());
        }
    }

    fn run_until(&mut self, end: Time) -> RunResult {
        while let Some(&Reverse((time, _, place))) =
            self.queue.peek().filter(|next| next.0.0 <= end)
        {
            self.queue.pop();
            self.now = time;
            match self.happenings.remove(place) {
                Happening::Tick(host, process) => self.tick(host, process),
                Happening::Machine(host, process, event) => self.deliver(host, process, event),
                Happening::Enforce(host, process, work) => self.enforce(host, process, work),
                Happening::Connect(connection) => self.accept(connection),
                Happening::Call(connection, call) => self.serve(connection, call),
                Happening::Watch(connection) => self.deliver_changes(connection),
                Happening::Break(connection) => self.report_break(connection),
                Happening::Question(host, process, question) => {
                    self.answer(host, process, question)
                }
                Happening::Restore(restore) => self.restore(restore),
                Happening::Fault => self.begin_fault(),
                Happening::Restart(host) => self.restart_at_once(host),
                Happening::Begin(fault, duration) => self.begin_if_open(fault, duration),
                Happening::End(fault) => self.end_fault(fault),
                Happening::Beat => {
                    self.expire_leases();
                    self.use_data();
                    self.operate();
                    self.check_service();
                    self.after(50, Happening::Beat);
                }
            }
            if let Some(violation) = self.observed.violation.take() {
                return Err(format!(
                    "{:?} at {} ms: {violation}",
                    self.scenario, self.now
                ));
            }
        }
        self.now = end;
        Ok(())
    }

    /// Runs until all is in order.
    fn settle(&mut self, patience: Time) -> RunResult {
        let end = self.now + patience;
        loop {
            self.run_until(self.now + 250)?;
            match self.disorder() {
                None => return Ok(()),
                Some(cause) if self.now >= end => {
                    return Err(format!(
                        "{:?}: service does not return: {cause}",
                        self.scenario
                    ));
                }
                Some(_) => {}
            }
        }
    }

    fn run(&mut self) -> RunResult {
        self.settle(RECOVERY)?;
        (self.observed.is_watching, self.operator.is_active) = (true, true);
        self.after(0, Happening::Fault);
        self.run_until(FAULTS_END)?;
        self.operator.is_active = false;
        self.settle(RECOVERY)?;
        (0..KEYS).for_each(|key| self.read(key));
        self.run_until(self.now + 50)
    }
}

/// `TESSERA_SEED` chooses other seeds, and `TESSERA_ROUNDS` more of them.
fn seeds(usual: u64) -> Range<u64> {
    let number = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect(name));
    let first = number("TESSERA_SEED").unwrap_or(0);
    first..first + number("TESSERA_ROUNDS").unwrap_or(usual)
}

#[test]
fn the_invariants_hold_under_faults() {
    let (seeds, mut failures, mut totals) = (seeds(200), Vec::new(), [0; 5]);
    for seed in seeds.clone() {
        let mut world = World::new(Scenario::of(seed), None);
        failures.extend(world.run().err());
        let Observations {
            confirmations,
            takeovers,
            moves,
            handoffs,
            ..
        } = world.observed;
        let counts = [confirmations, takeovers, moves, handoffs, world.etcd.losses];
        (totals.iter_mut().zip(counts)).for_each(|(total, count)| *total += count);
    }
    println!(
        "confirmed writes, takeovers, slots moved key by key and whole, and losses in etcd: {totals:?}"
    );
    let first = &failures[..failures.len().min(10)];
    assert!(
        failures.is_empty(),
        "{} runs fail:\n{}",
        failures.len(),
        first.join("\n")
    );
    assert!(
        totals
            .iter()
            .all(|total| *total >= seeds.clone().count() / 4)
    );
}

#[test]
fn a_late_watch_neither_gives_a_tenure_nor_ends_one() {
    // The primary misses the deletion of its key, and a replica the return of its primary's.
    for seed in [9353, 39950] {
        assert_eq!(World::new(Scenario::of(seed), None).run(), Ok(()));
    }
}

#[test]
fn it_finds_the_fault_when_a_guard_is_taken_away() {
    for (flaw, symptom) in [
        (Flaw::DiskHasNoPosition, "with less data"),
        (Flaw::StraysAreKept, "is back"),
        (Flaw::MigrationsDoNotWait, "is back"),
        (Flaw::MigrationsDoNotWait, "is lost"),
        (Flaw::EtcdOutranksNodes, "epoch"),
        (Flaw::PledgesNeedEtcd, "though only etcd"),
        (Flaw::LeasesAloneJudge, "though only etcd"),
        (Flaw::AnswersAreStale, "is lost"),
        (Flaw::SyncHasNoPosition, "is lost"),
        (Flaw::HandoffsDoNotWait, "is lost"),
        (Flaw::TargetsGiveUpFreely, "is lost"),
        (Flaw::SourcesHaveNoDoubt, "both writable"),
    ] {
        let is_atomic = matches!(
            flaw,
            Flaw::HandoffsDoNotWait | Flaw::TargetsGiveUpFreely | Flaw::SourcesHaveNoDoubt
        );
        let is_race = matches!(flaw, Flaw::AnswersAreStale | Flaw::SyncHasNoPosition);
        let is_relevant = |scenario: &Scenario| {
            scenario.is_only_etcd_faulty == symptom.contains("etcd")
                && scenario.has_tight_races == is_race
                && scenario.moves_atomically == is_atomic
                && (scenario.shards > 1 || !is_atomic)
        };
        let shows_it = |sound: &Scenario| {
            let flaw = Some(flaw);
            let verdict = World::new(Scenario { flaw, ..*sound }, None).run();
            verdict.is_err_and(|it| it.contains(symptom))
        };
        let found = ((0..3000).map(Scenario::of).filter(is_relevant)).find(shows_it);
        let sound = found.unwrap_or_else(|| panic!("{flaw:?} is not found"));
        println!("{flaw:?} is found with seed {}", sound.seed);
        assert_eq!(World::new(sound, None).run(), Ok(()));
    }
}

/// Prints what `TESSERA_NODES` nodes with the default timeout ask of etcd.
#[test]
fn a_large_cluster_loads_etcd_lightly() {
    let nodes = std::env::var("TESSERA_NODES").map_or(60, |text| text.parse().unwrap());
    let scenario = Scenario {
        shards: nodes / 2,
        replicas: 1,
        ..Scenario::of(0)
    };
    let mut world = World::new(scenario, Some(15));
    let mut phase = |name: &str, most_commits: usize, act: &dyn Fn(&mut World)| {
        let began = world.now;
        act(&mut world);
        world.settle(60_000).unwrap();
        let load = std::mem::take(&mut world.etcd.load);
        println!("{name}, {} ms: {load:?}", world.now - began);
        assert!(load.commits <= most_commits, "{name}");
    };
    let wait = |world: &mut World, time| world.run_until(world.now + time).unwrap();
    phase("All start", 5 * nodes, &|_| {});
    phase("Nothing happens", 0, &|world| wait(world, 15_000));
    phase("A primary fails and returns", 12, &|world| {
        world.kill(0);
        wait(world, 17_000);
        world.start(0);
    });
    phase("etcd restarts", 2, &|world| {
        world.restart_etcd();
        wait(world, 5000);
    });
    phase("etcd is emptied", 3 * nodes, &|world| {
        world.replace_etcd(Default::default());
        wait(world, 5000);
    });
}
