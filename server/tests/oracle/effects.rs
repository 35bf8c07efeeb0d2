//! Runs the same random commands on Tessera and on real Redis, and compares what other clients
//! notice: keyspace events, invalidations and failed watches.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use tessera_protocol::Frame;

use crate::differential::ALL;
use crate::support::client::{Client, request};
use crate::support::grammar::{Audience, Command, Grammars};
use crate::support::notation::show;
use crate::support::server::{Program, Server};
use crate::support::{selected, setting};

/// No grammar has this key. A miss on it marks the end of a template's events.
const MARK: &str = "end-of-events";

#[test]
fn keyspace_events() {
    compare::<Listener>();
}

#[test]
fn invalidations_and_watches() {
    compare::<Cacher>();
}

/// Clients that look on while another runs commands.
trait Observer {
    fn new(server: &Server) -> Self;
    /// `key` is an argument of the coming commands.
    fn prepare(&mut self, _key: &[u8]) {}
    /// What it has noticed since the last call.
    fn report(&mut self) -> Vec<String>;
}

struct Listener {
    subscriber: Client,
    marker: Client,
}

impl Observer for Listener {
    fn new(server: &Server) -> Self {
        let (mut subscriber, mut marker) = (server.connect(), server.connect());
        marker.check("CONFIG SET notify-keyspace-events KESTIVAmnoc", "OK");
        subscriber.check("PSUBSCRIBE __*key*", r#"["psubscribe", *, 1]"#);
        Self { subscriber, marker }
    }

    fn report(&mut self) -> Vec<String> {
        self.marker.call(&["GET", MARK]);
        let mut events = Vec::new();
        loop {
            let Frame::Array(message) = self.subscriber.read() else {
                panic!("a message is an array");
            };
            if message[3] == Frame::Bulk(MARK.into()) {
                events.pop();
                return events;
            }
            events.push([2, 3].map(|at| show(message.get(at))).join(" "));
        }
    }
}

struct Cacher {
    tracker: Client,
    watcher: Client,
}

impl Observer for Cacher {
    fn new(server: &Server) -> Self {
        let (mut tracker, watcher) = (server.connect(), server.connect());
        tracker.run("HELLO 3");
        tracker.check("CLIENT TRACKING ON BCAST", "OK");
        Self { tracker, watcher }
    }

    fn prepare(&mut self, key: &[u8]) {
        let watch_in = |database| [request(&["SELECT", database]), request(&[b"WATCH", key])];
        let requests = ["0", "1"].map(watch_in).concat();
        self.watcher.write(&requests.concat());
        requests.iter().for_each(|_| self.watcher.expect("OK"));
    }

    fn report(&mut self) -> Vec<String> {
        let outcome = self.watcher.pipeline(["MULTI", "EXEC"]);
        let mut noticed = BTreeSet::from([format!("EXEC {}", show(outcome.last()))]);
        self.tracker.send(&["PING"]);
        while let Frame::Push(push) = self.tracker.read() {
            match &push[1] {
                Frame::Array(keys) => noticed.extend(keys.iter().map(|key| show(Some(key)))),
                _ => _ = noticed.insert("all keys".into()),
            }
        }
        noticed.into_iter().collect()
    }
}

struct Side<T> {
    client: Client,
    observer: T,
    _server: Server,
}

impl<T: Observer> Side<T> {
    fn new(program: Program) -> Self {
        let server = Server::start(program, &[]);
        Self {
            client: server.connect(),
            observer: T::new(&server),
            _server: server,
        }
    }

    /// Gives the replies, and what the observer noticed.
    fn run(&mut self, commands: &[Command], key: &[u8]) -> (Vec<Frame>, Vec<String>) {
        self.observer.prepare(key);
        let requests: Vec<_> = (commands.iter())
            .map(|command| request(&command.arguments))
            .collect();
        self.client.write(&requests.concat());
        let replies = commands.iter().map(|_| self.client.read()).collect();
        let mut noticed = self.observer.report();
        // SORT looks its weights up in the unspecified order of a set's table.
        if command_names(commands).contains("SORT") {
            noticed.sort();
        }
        (replies, noticed)
    }
}

fn compare<T: Observer>() {
    let grammars = Grammars::load(Audience::Oracle);
    let names: Vec<_> = (grammars.families().chain([ALL]))
        .filter(|name| selected("TESSERA_GRAMMAR", name))
        .collect();
    assert!(!names.is_empty(), "TESSERA_GRAMMAR selects no grammar");
    let seed = setting("TESSERA_SEED").unwrap_or(1);
    let mut rng = Rng::with_seed(!seed);
    // The shortest example for each sequence of command names.
    let mut differences = BTreeMap::<String, String>::new();
    for name in names {
        let mut sides = [Program::Redis, Program::Tessera { shards: 4 }].map(Side::<T>::new);
        let generator = grammars.generator((name != ALL).then_some(name), seed);
        for commands in generator.take(setting("TESSERA_COUNT").unwrap_or(2000)) {
            let key = some_argument(&commands, &mut rng);
            let [(replies, expected), (_, actual)] =
                sides.each_mut().map(|side| side.run(&commands, key));
            if expected != actual && !commands.iter().any(may_grow_unnoticed) {
                let steps = commands.iter().zip(&replies);
                let steps: String = steps
                    .map(|(command, reply)| format!("> {command}\n{}\n", show(Some(reply))))
                    .collect();
                let [expected, actual] = [expected, actual].map(|noticed| noticed.join(", "));
                let key = key.escape_ascii();
                let example =
                    format!("{steps}watched: {key}\n  Redis: {expected}\nTessera: {actual}\n");
                let kept = differences.entry(command_names(&commands)).or_default();
                if kept.is_empty() || example.len() < kept.len() {
                    *kept = example;
                }
            }
        }
    }
    let examples: Vec<_> = differences.into_values().collect();
    assert!(
        examples.is_empty(),
        "with TESSERA_SEED={seed}:\n{}",
        examples.join("\n")
    );
}

/// Redis tells nobody when a BITFIELD pads its string and then refuses every write.
fn may_grow_unnoticed(command: &Command) -> bool {
    let has =
        |word: &[u8]| (command.arguments.iter()).any(|given| given.eq_ignore_ascii_case(word));
    has(b"BITFIELD") && has(b"FAIL")
}

/// One of the commands' arguments, most often an early one, where keys are.
fn some_argument<'a>(commands: &'a [Command], rng: &mut Rng) -> &'a [u8] {
    let reach = [1, 1, 2, 4][rng.usize(..4)];
    let early = |command: &'a Command| command.arguments.iter().skip(1).take(reach);
    let arguments: Vec<_> = commands.iter().flat_map(early).collect();
    rng.choice(arguments).map_or(MARK.as_bytes(), Vec::as_slice)
}

fn command_names(commands: &[Command]) -> String {
    let name = |command: &Command| format!("{} ", command.arguments[0].escape_ascii());
    commands.iter().map(name).collect::<String>().to_uppercase()
}
