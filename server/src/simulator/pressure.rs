//! Under `maxmemory`, nothing is evicted or refused while the users' data fits, and the limit is
//! passed by at most one command on each shard.

use std::rc::Rc;

use fastrand::Rng;
use tessera_protocol::Frame;
use tessera_shard::{EventClass, Policy, Victim};
use tessera_testkit::grammar::compare::Judge;
use tessera_testkit::grammar::{Audience, Grammars};

use super::machine::{Address, Event, Machine, START_MICROS};
use super::recorder::Recorder;
use super::{FrameKind, MEANWHILE, Scenario, TRACE, only, parallel, rounds, serial};
use crate::config::Config;

const WRITERS: usize = 6;
const VALUE_LEN: usize = 3000;
/// More than a key with such a value takes.
const ONE_KEY: usize = 3400;

fn config(limit: usize, victim: Victim) -> Config {
    let mut config = Config::default();
    config.keyspace.maxmemory = limit;
    config.keyspace.maxmemory_policy = Policy {
        victim,
        volatile_only: false,
    };
    config
}

/// Writers on a server that announces, journals and takes snapshots of all that they do.
struct Cache {
    machine: Rc<Machine>,
    recorder: Recorder,
    scenario: Scenario<'static>,
    rng: Rng,
    /// Each with the keys that it has made.
    writers: Vec<(Address, Vec<String>)>,
    next_key: usize,
    limit: usize,
}

impl Cache {
    /// The limit is exactly what the writers' keys take.
    fn full(seed: u64, victim: Victim, keys_each: usize) -> Self {
        let shards = [2, 3, 4, 8, 64, 1][seed as usize % 6];
        let mut config = config(0, victim);
        config.keyspace.notify_keyspace_events = EventClass::all();
        let machine = Rc::new(Machine::new(config, shards, seed));
        let mut cache = Self {
            recorder: Recorder::new(&machine),
            writers: (0..WRITERS)
                .map(|_| (machine.connect(), Vec::new()))
                .collect(),
            machine,
            scenario: Scenario {
                seed,
                shards,
                family: None,
                clock_moves: false,
                connections_move: false,
                is_recorded: true,
                room: None,
            },
            rng: Rng::with_seed(seed),
            next_key: 0,
            limit: usize::MAX,
        };
        cache.run(keys_each, |_, new, _| {
            format!("SETRANGE {new} {VALUE_LEN} x\r\n")
        });
        cache.limit = cache.info("used_memory");
        cache.ask(&format!("CONFIG SET maxmemory {}", cache.limit));
        cache
    }

    fn settle(&mut self) {
        (self.recorder).settle(|| self.machine.settle(START_MICROS));
    }

    fn ask(&mut self, line: &str) -> String {
        let address = self.writers[0].0;
        (self.machine).report(address, Event::Received(format!("{line}\r\n").into()));
        self.settle();
        String::from_utf8(self.machine.take_output(address)).unwrap()
    }

    fn info(&mut self, field: &str) -> usize {
        let info = self.ask("INFO memory stats");
        let value = |field| {
            let mut lines = info.lines().filter_map(|line| line.split_once(':'));
            let found = lines.find(|(name, _)| *name == field).unwrap();
            found.1.parse::<usize>().unwrap()
        };
        match field {
            "used_memory" => value(field) - value("mem_not_counted_for_evict"),
            _ => value(field),
        }
    }

    /// Each writer sends so many requests, made from its keys and a new one, in pieces and under a
    /// random schedule. Tells how many were refused.
    fn run(
        &mut self,
        count: usize,
        request: impl Fn(&mut Vec<String>, &str, &mut Rng) -> String,
    ) -> usize {
        let mut unsent = vec![Vec::new(); WRITERS];
        for ((_, keys), bytes) in self.writers.iter_mut().zip(&mut unsent) {
            for _ in 0..count {
                self.next_key += 1;
                let new = format!("{:06}", self.next_key);
                bytes.extend(request(keys, &new, &mut self.rng).bytes());
                keys.push(new);
            }
        }
        let (others, mut schedule) = (self.machine.clone(), self.rng.fork());
        let most = (self.limit).saturating_add(self.scenario.shards * ONE_KEY);
        let scenario = self.scenario;
        MEANWHILE.set(Some(Box::new(move || {
            assert!(others.server.order.budget.used() <= most, "{scenario:?}");
            if let Ok(mut thread) = schedule.choice(&others.threads).unwrap().try_borrow_mut() {
                thread.step(START_MICROS);
            }
        })));
        while unsent.iter().any(|bytes| !bytes.is_empty()) {
            self.recorder.act(&mut self.rng);
            let writer = self.rng.usize(..WRITERS);
            let len = self.rng.usize(..4 * VALUE_LEN).min(unsent[writer].len());
            let bytes = unsent[writer].drain(..len).collect();
            (self.machine).report(self.writers[writer].0, Event::Received(bytes));
            for _ in 0..self.rng.usize(..=self.scenario.shards * 2) {
                let thread = self.rng.choice(&self.machine.threads).unwrap();
                thread.borrow_mut().step(START_MICROS);
            }
        }
        self.settle();
        MEANWHILE.take();
        let outputs = (self.writers.iter()).map(|(address, _)| self.machine.take_output(*address));
        let replies = outputs.flat_map(|bytes| only(FrameKind::Reply, &bytes));
        replies.filter(|it| matches!(it, Frame::Error(_))).count()
    }

    fn check_journal(mut self) {
        self.recorder.begin_snapshot();
        self.settle();
        self.recorder.check_snapshots(self.scenario);
        TRACE.take();
    }
}

/// Makes a key in one of several ways.
fn creation(keys: &[String], new: &str, rng: &mut Rng) -> String {
    let value = "v".repeat(VALUE_LEN);
    match rng.u8(..6) {
        0 => format!("SETRANGE {new} {VALUE_LEN} x\r\n"),
        1 => format!("COPY {} {new}\r\n", keys[keys.len() - 1]),
        2 => format!("MULTI\r\nSET {new} {value}\r\nGET other\r\nEXEC\r\n"),
        3 => format!("EVAL \"redis.call('set', KEYS[1], ARGV[1])\" 1 {new} {value}\r\n"),
        4 => format!("MSET {new} 1 {new} {value}\r\n"),
        _ => format!("SET {new} {value}\r\n"),
    }
}

#[test]
fn room_that_a_command_frees_serves_the_next() {
    for seed in rounds(6) {
        for victim in [Victim::None, Victim::LeastRecentlyUsed] {
            let mut cache = Cache::full(seed, victim, 10);
            let refused = cache.run(60, |keys, new, rng| {
                let old = keys.swap_remove(rng.usize(..keys.len()));
                format!("DEL {old}\r\n{}", creation(keys, new, rng))
            });
            let scenario = cache.scenario;
            assert_eq!(
                (refused, cache.info("evicted_keys")),
                (0, 0),
                "{scenario:?}"
            );
            assert_eq!(cache.ask("DBSIZE"), format!(":{}\r\n", WRITERS * 10));
            cache.check_journal();
        }
    }
}

#[test]
fn without_eviction_one_command_passes_the_limit() {
    for seed in rounds(6) {
        let mut cache = Cache::full(seed, Victim::None, 10);
        let victims = cache.writers[0].1[..5].join(" ");
        cache.ask(&format!("DEL {victims}"));
        let refused = cache.run(20, |keys, new, rng| creation(&keys[..10], new, rng));
        assert!(refused > WRITERS * 15, "{:?}", cache.scenario);
        assert_eq!(cache.ask("DBSIZE"), format!(":{}\r\n", WRITERS * 10 + 1));
        cache.check_journal();
    }
}

#[test]
fn eviction_takes_what_it_needs() {
    for seed in rounds(6) {
        let victim = [Victim::LeastRecentlyUsed, Victim::Random][seed as usize % 2];
        let mut cache = Cache::full(seed, victim, 200);
        let refused = cache.run(150, |keys, new, rng| creation(keys, new, rng));
        let (scenario, used) = (cache.scenario, cache.info("used_memory"));
        assert_eq!(refused, 0, "{scenario:?}");
        let least = cache.limit - scenario.shards * ONE_KEY;
        assert!((least..=cache.limit).contains(&used), "{scenario:?}");
        cache.check_journal();
    }
}

/// Until one shard without a limit would hold more than the limit, all replies are the same as its.
#[test]
fn each_family_is_unaffected_while_its_data_fits() {
    // An index's terms take room on each shard that has them.
    let grammars = Grammars::load(Audience::Simulator).without("search");
    let mut compared = 0;
    let families: Vec<_> = grammars.families().map(Some).chain([None]).collect();
    for (at, family) in families.into_iter().enumerate() {
        for seed in rounds(1).map(|round| round + at as u64) {
            let scenario = Scenario {
                seed,
                shards: [2, 3, 4, 8, 64][seed as usize % 5],
                family,
                clock_moves: false,
                connections_move: false,
                is_recorded: true,
                room: None,
            };
            let victim = [Victim::None, Victim::LeastRecentlyUsed][seed as usize % 2];
            let empty = Machine::new(Config::default(), 1, 0)
                .server
                .order
                .budget
                .used();
            let limit = empty + [2_000, 10_000, 100_000][seed as usize % 3];
            let (stories, recorder) = parallel::run(&grammars, scenario, config(limit, victim));
            let trace = TRACE.take();
            recorder.unwrap().check_snapshots(scenario);
            let expected = serial::run_within(&stories, &trace, config(1 << 40, victim), limit);
            for (story, expected) in stories.iter().zip(expected) {
                let [expected, actual] =
                    [&expected, &story.received].map(|it| only(FrameKind::Reply, it));
                let replies = expected.iter().zip(&actual);
                let mut judge = Judge::default();
                for (request, (expected, actual)) in story.requests.iter().zip(replies) {
                    assert!(
                        judge.agree(request, expected, actual),
                        "{scenario:?}\n{request}\nno limit: {expected:?}\nlimit: {actual:?}"
                    );
                    compared += 1;
                }
            }
        }
    }
    assert!(compared > 10_000, "only {compared} replies were compared");
}
