//! Sends the same random commands to Tessera and to real Redis, and compares what comes back.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use crate::support::client::{Client, request};
use crate::support::grammar::compare::Judge;
use crate::support::grammar::{Audience, Command, Grammars};
use crate::support::notation::show;
use crate::support::server::{Program, Server};
use crate::support::{keyspace, selected, setting};

/// The name that selects every family at once.
pub(crate) const ALL: &str = "all";
/// Commands between comparisons of the whole keyspace.
const KEYSPACE_INTERVAL: usize = 250;
/// How many earlier commands a report shows.
const RECENT: usize = 25;

#[test]
fn four_shards_resp2() {
    compare_grammars(4, 2);
}

#[test]
fn four_shards_resp3() {
    compare_grammars(4, 3);
}

#[test]
fn one_shard_resp2() {
    compare_grammars(1, 2);
}

#[test]
fn one_shard_resp3() {
    compare_grammars(1, 3);
}

fn compare_grammars(shards: usize, protocol: u8) {
    let grammars = Grammars::load(Audience::Oracle);
    let names: Vec<_> = (grammars.families().chain([ALL]))
        .filter(|name| selected("TESSERA_GRAMMAR", name))
        .collect();
    assert!(!names.is_empty(), "TESSERA_GRAMMAR selects no grammar");
    let seed = setting("TESSERA_SEED").unwrap_or(shards as u64 * 10 + u64::from(protocol));
    let subject = match setting::<u8>("TESSERA_SELF_CHECK") {
        Some(1..) => Program::Redis,
        _ => Program::Tessera { shards },
    };
    let fails = |name: &&str| {
        println!("TESSERA_GRAMMAR={name} TESSERA_SEED={seed}: {subject:?}, RESP{protocol}");
        catch_unwind(AssertUnwindSafe(|| {
            Run::new(subject, protocol).compare(&grammars, name, seed)
        }))
        .is_err()
    };
    let failed: Vec<_> = names.into_iter().filter(fails).collect();
    assert!(
        failed.is_empty(),
        "with TESSERA_SEED={seed}, these differ from Redis: {failed:?}"
    );
}

/// A server, with one connection for the commands and one that their state cannot disturb.
struct Side {
    client: Client,
    inspector: Client,
    _server: Server,
}

impl Side {
    fn new(program: Program, protocol: u8) -> Self {
        let server = Server::start(program, &[]);
        let mut client = server.connect();
        if protocol == 3 {
            client.check("HELLO 3", r#"{"proto" => 3, ...}"#);
        }
        Self {
            client,
            inspector: server.connect(),
            _server: server,
        }
    }
}

struct Run {
    redis: Side,
    subject: Side,
    judge: Judge,
    /// Each command so far, with the reply that both servers gave.
    history: Vec<(Command, String)>,
}

impl Run {
    fn new(subject: Program, protocol: u8) -> Self {
        Self {
            redis: Side::new(Program::Redis, protocol),
            subject: Side::new(subject, protocol),
            judge: Judge::default(),
            history: Vec::new(),
        }
    }

    fn compare(&mut self, grammars: &Grammars, name: &str, seed: u64) {
        let count = setting("TESSERA_COUNT").unwrap_or(4000);
        let mut generator = grammars.generator((name != ALL).then_some(name), seed);
        generator.mix_percent = setting("TESSERA_MIX").unwrap_or(generator.mix_percent);
        let mut rng = Rng::with_seed(!seed);
        while self.history.len() < count {
            let stop = count.min(self.history.len() + KEYSPACE_INTERVAL);
            while self.history.len() < stop {
                let deepest = 1 << rng.u32(..7);
                let depth = rng.usize(1..=deepest);
                self.compare_replies(generator.by_ref().take(depth).flatten().collect());
            }
            self.compare_keyspaces();
        }
    }

    fn compare_replies(&mut self, pipeline: Vec<Command>) {
        let bytes: Vec<_> = pipeline
            .iter()
            .flat_map(|command| request(&command.arguments))
            .collect();
        self.redis.client.write(&bytes);
        self.subject.client.write(&bytes);
        for (index, command) in pipeline.iter().enumerate() {
            let [expected, actual] =
                [&mut self.redis, &mut self.subject].map(|side| side.client.try_read());
            match (&expected, &actual) {
                (Ok(Some(expected)), Ok(Some(actual)))
                    if self.judge.agree(command, expected, actual) =>
                {
                    self.history.push((command.clone(), show(Some(expected))));
                }
                _ => {
                    // A crash takes the replies to earlier commands with it.
                    if !matches!(actual, Ok(Some(_))) {
                        println!("unanswered:");
                        pipeline[index..]
                            .iter()
                            .for_each(|command| println!("> {command}"));
                    }
                    let [expected, actual] = [expected, actual].map(|reply| {
                        reply.map_or_else(|error| error.to_string(), |reply| show(reply.as_ref()))
                    });
                    let subject = format!(
                        "command {} ({:?})\n> {command}",
                        self.history.len() + 1,
                        command.compare
                    );
                    self.fail(&subject, &command.arguments[1..], &expected, &actual);
                }
            }
        }
    }

    fn compare_keyspaces(&mut self) {
        let expected = keyspace::read(&mut self.redis.inspector);
        let actual = keyspace::read(&mut self.subject.inspector);
        let mut places = expected.keys().chain(actual.keys());
        if let Some(place @ (database, key)) =
            places.find(|place| expected.get(place) != actual.get(place))
        {
            let [expected, actual] = [&expected, &actual].map(|keyspace| {
                keyspace
                    .get(place)
                    .map_or("no such key".into(), |value| show(Some(value)))
            });
            let subject = format!("key \"{}\" in database {database}", key.escape_ascii());
            self.fail(&subject, std::slice::from_ref(key), &expected, &actual);
        }
    }

    /// Reports a difference, after the recent commands on any of `words` that some command had first.
    fn fail(&self, subject: &str, words: &[Vec<u8>], expected: &str, actual: &str) -> ! {
        let commands = || self.history.iter().map(|(command, _)| command);
        let keys: Vec<_> = (words.iter())
            .filter(|word| commands().any(|command| command.arguments.get(1) == Some(word)))
            .collect();
        let related = |command: &Command| {
            let name = command.arguments[0].to_ascii_uppercase();
            matches!(
                &name[..],
                b"SELECT" | b"SWAPDB" | b"FLUSHDB" | b"FLUSHALL" | b"MULTI" | b"EXEC"
            ) || keys.is_empty()
                || keys.iter().any(|key| command.arguments.contains(key))
        };
        let mut recent: Vec<_> = (self.history.iter().rev())
            .filter(|(command, _)| related(command))
            .take(RECENT)
            .map(|(command, reply)| format!("> {command}\n{reply}\n"))
            .collect();
        recent.reverse();
        panic!(
            "recent commands:\n{}\ndifference at {subject}\n  Redis: {expected}\nTessera: {actual}\n",
            recent.concat()
        );
    }
}
