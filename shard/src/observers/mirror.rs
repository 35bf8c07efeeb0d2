//! Holds the observers' promise: a copy of the keyspace, kept from what they hear, never differs.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use tessera_protocol::Frame;
use tessera_testkit::grammar::{Audience, Grammars};
use tessera_testkit::node::{command_for, show, words};

use super::{Before, Change, ChangeContext, DatabaseChange, Observer};
use crate::testing::{Data, Keyspace, contents, load_keyspace};
use crate::{Db, Expiring, Settings, Victim};

const STEPS: usize = 250;

/// What the grammars leave out, or seldom reach.
const RARE: &[&str] = &[
    "SADD s 1 2 3 a b c",
    "SPOP s 2",
    "SET n 1 PX 9",
    "HSETEX h PX 20 FIELDS 2 f 1 g 2",
    "HSET h i 1",
    "HDEL h i",
    "XADD x IDMP p i * f v",
    "XGROUP CREATE x g 0 MKSTREAM",
    "XREADGROUP GROUP g c STREAMS x >",
];

/// `KEY` stands for one that is likely to exist.
const TRANSFERS: &[&str] = &[
    "RENAME KEY h",
    "RENAME h KEY",
    "MOVE KEY 1",
    "COPY KEY n DB 1 REPLACE",
    "PEXPIRE KEY 7",
];

const SWEEPING: &[&str] = &["SWAPDB 0 1", "SWAPDB 2 0", "FLUSHDB", "FLUSHALL"];

/// Does nothing until a test gives it a copy to keep.
#[derive(Default)]
pub(crate) struct Mirror {
    copy: Option<Data>,
    /// The names of the variants that it has heard.
    heard: BTreeSet<String>,
}

fn variant(change: impl std::fmt::Debug) -> String {
    format!("{change:?}").split('(').next().unwrap().into()
}

impl Observer for Mirror {
    #[inline(always)]
    fn is_idle(&self, _: &Settings) -> bool {
        self.copy.is_none()
    }

    fn key_changed(
        &mut self,
        scope: &mut ChangeContext,
        database: u16,
        key: &[u8],
        change: Change,
    ) {
        let Some(copy) = &mut self.copy else { return };
        self.heard.insert(variant(change));
        let entry = scope.tables.entry(database, key).expect("the key is there");
        let (name, value) = (
            (database, key.to_vec()),
            (entry.deadline(), contents(entry)),
        );
        let old = match change {
            Change::Deleted | Change::Lost => copy.remove(&name),
            _ => copy.insert(name, value),
        };
        let is_new = change == Change::Written(Before::Nothing);
        assert!(
            old.is_none() == is_new || change == Change::Adopted,
            "{change:?}"
        );
    }

    fn databases_changed(&mut self, scope: &mut ChangeContext, change: DatabaseChange) {
        let Some(copy) = &mut self.copy else { return };
        self.heard.insert(variant(change));
        match change {
            DatabaseChange::Flushing(only) => {
                copy.retain(|(database, _), _| only.is_some_and(|only| only != *database));
            }
            DatabaseChange::Swapping(first, second) => {
                let swapped = |database| match database {
                    _ if database == first => second,
                    _ if database == second => first,
                    _ => database,
                };
                *copy = (std::mem::take(copy).into_iter())
                    .map(|((database, key), value)| ((swapped(database), key), value))
                    .collect();
            }
            DatabaseChange::Loaded => copy.extend(crate::testing::data_of(scope.tables)),
        }
    }
}

struct Trial {
    keyspace: Keyspace,
    rng: Rng,
}

impl Trial {
    fn new(seed: u64) -> Self {
        let (mut rng, mut settings) = (Rng::with_seed(seed), Settings::default());
        settings.maxmemory_policy.victim = Victim::Random;
        settings.hash_max_listpack.entries = rng.usize(1..9);
        // Every step compares every value, so they are kept small.
        settings.proto_max_bulk_len = 4096;
        let mut keyspace = Keyspace::new(rng.usize(1..4), &settings);
        keyspace.context.headroom = Some(16 << 10);
        for shard in &mut keyspace.shards {
            shard.observers.mirror.copy = Some(Data::new());
        }
        Self { keyspace, rng }
    }

    fn db(&mut self) -> Db<'_> {
        Db::new(&mut self.keyspace.shards, &mut self.keyspace.context)
    }

    fn check(&self, cause: &str) {
        let mirrors = (self.keyspace.shards.iter()).map(|shard| &shard.observers.mirror);
        let copy: Data = mirrors
            .flat_map(|mirror| mirror.copy.clone().unwrap())
            .collect();
        let data = self.keyspace.data();
        for shard in &self.keyspace.shards {
            for (_, table) in shard.tables.iter() {
                let mut counts = BTreeMap::new();
                for entry in table.entries() {
                    let least = entry.size().checked_ilog2().map_or(0, |power| 1 << power);
                    *counts.entry((entry.kind().number(), least)).or_default() += 1;
                }
                let kept =
                    (table.sizes()).map(|(kind, least, keys)| ((kind.number(), least), keys));
                assert!(kept.eq(counts), "the counts of sizes after {cause}");
            }
        }
        for name in copy.keys().chain(data.keys()) {
            let key = name.1.escape_ascii();
            assert!(copy.get(name) == data.get(name), "{key} after {cause}");
        }
    }

    fn send(&mut self, request: &[Vec<u8>]) -> Option<Frame> {
        let command = command_for(request)?;
        let args = request.get(command.words..)?.iter().collect();
        let reply = self.keyspace.call(command.name.as_bytes(), args);
        self.check(&show(request));
        Some(reply)
    }

    fn send_one_of(&mut self, lines: &[&str], key: &[u8]) -> Option<Frame> {
        let mut request = words(self.rng.choice(lines).unwrap());
        for word in request.iter_mut().filter(|word| *word == b"KEY") {
            *word = key.to_vec();
        }
        self.send(&request)
    }

    /// Something that comes between requests.
    fn interfere(&mut self, key: &[u8]) {
        let (
            rng,
            Keyspace {
                shards, context, ..
            },
        ) = (&mut self.rng, &mut self.keyspace);
        context.now += rng.i64(0..4);
        let (shard, choice) = (rng.usize(..shards.len()), rng.u8(..100));
        match choice {
            0 => context.now += rng.i64(0..200_000_000),
            1..3 => _ = Db::new(shards, context).evict(1),
            3..12 => _ = shards[shard].sweep(context, rng.usize(1..9)),
            12..14 => context.expiring = Expiring::Hide,
            14..24 => context.expiring = Expiring::Delete,
            24..26 => self.keyspace.database = u16::from(rng.u8(..4) == 0),
            26..46 => _ = self.send_one_of(RARE, key),
            46..54 => _ = self.send_one_of(TRANSFERS, key),
            54..57 => _ = self.send_one_of(SWEEPING, key),
            57 => self.db().remove_exported(vec![key]),
            58..60 => {
                if let Some(Frame::Bulk(payload)) = self.send_one_of(&["DUMP KEY"], key) {
                    let mut request = words("RESTORE n 0 REPLACE");
                    request.insert(3, payload);
                    self.send(&request);
                }
            }
            60 => {
                let count = shards.len();
                self.keyspace.begin(1 << 20);
                let loaded = load_keyspace(&self.keyspace.finish(), count);
                self.send(&words("SET unsaved 1"));
                self.db().replace_keys(loaded.shards);
            }
            _ => return,
        }
        self.check(&format!("interference {choice}"));
    }
}

#[test]
fn a_copy_kept_from_what_observers_hear_equals_the_keyspace() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (grammars, mut heard) = (Grammars::load(Audience::Simulator), BTreeSet::new());
    let families: Vec<_> = grammars.families().collect();
    let rounds = (0..setting("TESSERA_ROUNDS", 1)).flat_map(|_| &families);
    for (seed, family) in (setting("TESSERA_SEED", 0)..).zip(rounds) {
        println!("seed {seed}, {family}");
        let mut trial = Trial::new(seed);
        for command in grammars.generator(Some(family), seed).flatten().take(STEPS) {
            trial.send(&command.arguments);
            trial.interfere(command.arguments.get(1).map_or(b"", |key| key));
        }
        for shard in &mut trial.keyspace.shards {
            heard.append(&mut shard.observers.mirror.heard);
        }
    }
    let all =
        "Adopted Aged Deleted FieldsExpired Flushing Loaded Lost Noted Swapping Unseen Written";
    assert_eq!(Vec::from_iter(heard).join(" "), all);
}
