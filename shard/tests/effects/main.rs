//! Holds effects to their promise: replayed elsewhere and later, they lead to the same data.

mod forms;
mod json;

use std::fmt;

use fastrand::Rng;
use tessera_protocol::Frame;
use tessera_shard::{
    CompactionPolicy, Db, DuplicatePolicy, Expiring, Flags, Outcome, PackLimits, Settings, Victim,
};
use tessera_testkit::grammar::{Audience, Grammars};
use tessera_testkit::node::{Node, Request, command_for, show, words};

const STEPS: usize = 400;
const STEPS_PER_COMPARISON: usize = 25;

/// What the grammars leave out because its outcome is random or depends on the clock.
const UNREPEATABLE: &[&str] = &[
    "SADD s 1 2 3 4 5 6 a b c d e f",
    "SPOP s",
    "SPOP s 3",
    "SORT s BY missing:* ALPHA STORE sorted",
    "SET n 1 PX 9",
    "MSETEX 2 n 1 m 2 PX 9",
    "GETEX n PX 5",
    "INCREX n BYFLOAT 0.1 PX 9 ENX",
    "HSETEX h PX 30 FIELDS 2 f 1 g 2",
    "HSETEX h KEEPTTL FIELDS 2 f 3 i 4",
    "HGETEX h PX 9 FIELDS 2 g z",
    "HINCRBYFLOAT h f 0.1",
    "XADD x MAXLEN ~ 4 * f v",
    "XADD x IDMP p i ACKED MAXLEN 3 * f v",
    "XGROUP CREATE x g 0 MKSTREAM",
    "XREADGROUP GROUP g c BLOCK 0 STREAMS x >",
    "XAUTOCLAIM x g d 5 0",
    "TS.INCRBY t 1",
    "TS.MADD t_AVG_30 5 1 t_AVG_30 5 2 t * 3",
];

/// The requests and effects since the last comparison, each with its label.
#[derive(Default)]
struct Story(Vec<(&'static str, Request)>);

impl fmt::Display for Story {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        (self.0.iter()).try_for_each(|(label, request)| write!(out, "\n{label}{}", show(request)))
    }
}

struct Pair {
    primary: Node,
    replica: Node,
    rng: Rng,
    story: Story,
    replayed: usize,
}

impl Pair {
    /// They differ in seed, number of shards, and the settings that shape a value. Sorted sets keep
    /// theirs, because, as in Redis, only a large one keeps the sign of a zero.
    fn new(seed: u64) -> Self {
        let (mut rng, mut settings) = (Rng::with_seed(seed), Settings::default());
        settings.maxmemory_policy.victim = Victim::Random;
        settings.stream_node_max_entries = 3;
        settings.stream_idmp_maxsize = 100 - rng.u32(..2);
        settings.cf_initial_size = 4;
        settings.time_series.retention_policy = 350;
        settings.time_series.duplicate_policy = DuplicatePolicy::Max;
        settings.time_series.compaction_policy = CompactionPolicy::parse(b"avg:30m:1s").unwrap();
        let primary = Node::new(
            rng.usize(1..4),
            &settings,
            rng.u64(..1 << 32),
            Expiring::Delete,
        );
        let limits = PackLimits {
            entries: 2,
            value: 8,
        };
        let settings = Settings {
            hash_max_listpack: limits,
            set_max_listpack: limits,
            set_max_intset_entries: 2,
            proto_max_bulk_len: 8,
            bf_error_rate: 0.2,
            bf_initial_size: 7,
            bf_expansion_factor: 3,
            cf_bucket_size: 3,
            cf_max_iterations: 2,
            cf_expansion_factor: 2,
            cf_max_expansions: 1,
            ..Settings::default()
        };
        let replica = Node::new(
            rng.usize(4..7),
            &settings,
            rng.u64(..1 << 32),
            Expiring::Never,
        );
        Self {
            primary,
            replica,
            rng,
            story: Story::default(),
            replayed: 0,
        }
    }

    /// Replays what `action` does to the primary.
    fn step(&mut self, action: impl FnOnce(&mut Node)) {
        let before = self.primary.changes();
        self.primary.context.effects.unit += 1;
        action(&mut self.primary);
        let effects = self.primary.take_effects();
        assert_eq!(
            self.primary.changes() > before,
            !effects.is_empty(),
            "{}",
            self.story
        );
        self.replica.context.now = self.primary.context.now + self.rng.i64(-50..1_000_000);
        for (database, effect) in effects {
            self.replica.caller.database = database;
            let (outcome, _) = self.replica.call(&effect).expect("an effect is a command");
            let is_pfadd = effect[0] == b"pfadd";
            self.story.0.push(("  effect: ", effect));
            // PFADD can change a damaged value before it notices.
            assert!(outcome == Outcome::Replied || is_pfadd, "{}", self.story);
            self.replayed += 1;
        }
    }

    /// What a read-only replica takes from its clients changes nothing there.
    fn read_replica(&mut self, request: &Request) {
        if command_for(request).is_some_and(|command| !command.flags.contains(Flags::WRITE)) {
            let (before, replica) = (self.replica.changes(), &mut self.replica);
            (replica.context.expiring, replica.caller.can_block) = (Expiring::Hide, false);
            replica.call(request);
            replica.context.expiring = Expiring::Never;
            assert_eq!(replica.changes(), before, "{}", self.story);
        }
    }

    fn send(&mut self, request: &Request) {
        self.story.0.push(("", request.clone()));
        self.read_replica(request);
        self.primary.caller.client += 1;
        self.primary.caller.can_block = self.rng.u8(..4) > 0;
        self.step(|primary| _ = primary.call(request));
    }

    /// Something that comes between requests. `key` is likely to exist.
    fn interfere(&mut self, key: &[u8]) {
        let (shard, amount) = (
            self.rng.usize(..self.primary.shards.len()),
            self.rng.usize(1..30),
        );
        self.primary.context.now += self.rng.i64(0..4);
        match self.rng.u8(..100) {
            0 => self.primary.context.now += self.rng.i64(0..200_000_000),
            1 => self.step(|node| {
                _ = Db::new(&mut node.shards[shard..=shard], &mut node.context).evict(1)
            }),
            2..8 => self.step(|node| _ = node.shards[shard].sweep(&mut node.context, amount)),
            8..11 => self.step(|node| _ = node.ask_of(&format!("PEXPIRE {amount}"), key)),
            11..13 => self.step(|node| {
                if let Frame::Bulk(payload) = node.ask_of("DUMP", key) {
                    let mut request = words(&format!("RESTORE restored {} REPLACE", amount - 1));
                    request.insert(3, payload);
                    node.ask(&request);
                }
            }),
            13..15 => self.primary.caller.database = (amount % 5 / 4) as u16,
            15..35 => {
                let text = self.rng.choice(UNREPEATABLE).unwrap();
                self.send(&words(text));
            }
            _ => {}
        }
    }

    fn compare(&mut self) {
        let (expected, found) = (self.primary.data(), self.replica.data());
        for key in expected.keys().chain(found.keys()) {
            let (name, story) = (key.1.escape_ascii(), &self.story);
            assert_eq!(found.get(key), expected.get(key), "{name} after {story}");
        }
        self.story.0.clear();
    }
}

#[test]
fn effects_replay_to_the_same_data() {
    let grammars = Grammars::load(Audience::Simulator);
    for (seed, family) in (0..).zip(grammars.families()) {
        let mut pair = Pair::new(seed);
        let commands = grammars.generator(Some(family), seed).flatten();
        for (step, command) in (1..=STEPS).zip(commands) {
            pair.send(&command.arguments);
            pair.interfere(command.arguments.get(1).map_or(b"", |key| key));
            if step % STEPS_PER_COMPARISON == 0 {
                pair.compare();
            }
        }
        assert!(pair.replayed > STEPS / 10, "{family} had few effects");
    }
}
