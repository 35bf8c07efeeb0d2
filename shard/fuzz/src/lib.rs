//! What the fuzz targets share. Besides not panicking, a shard must keep two promises: a replica that
//! replays its effects has the same data, and what it dumps can be restored.

pub mod search;

use std::path::Path;
use std::{env, fs};

use tessera_protocol::Frame;
use tessera_shard::{Checksum, Expiring, Outcome, Settings};
use tessera_testkit::grammar::{Audience, Grammars};
use tessera_testkit::node::{Node, Request, show, texts, words};

/// How many inputs a corpus starts with, and how many commands make each.
const SEEDS: usize = 200;
const COMMANDS_PER_SEED: usize = 12;

/// A value type with its commands.
pub struct Family {
    grammar: &'static str,
    /// Of its commands' names.
    prefix: &'static str,
    /// What TYPE answers.
    kind: &'static str,
    /// Commands that read and change all of a value, without their key.
    uses: &'static [&'static str],
}

pub const JSON: Family = Family {
    grammar: "json",
    prefix: "JSON.",
    kind: "ReJSON-RL",
    uses: &[
        "JSON.GET",
        "JSON.GET INDENT . $..*",
        "JSON.RESP",
        "JSON.NUMMULTBY $..* 0.5",
        "JSON.ARRINSERT $..* 0 1.5",
        "JSON.ARRPOP $..*",
        "JSON.DEL $..a",
    ],
};

pub const TIME_SERIES: Family = Family {
    grammar: "time_series",
    prefix: "TS.",
    kind: "TSDB-TYPE",
    uses: &[
        "TS.INFO DEBUG",
        "TS.GET LATEST",
        "TS.RANGE - +",
        "TS.REVRANGE - + AGGREGATION twa 10",
        "TS.ADD 50 1 ON_DUPLICATE SUM",
        "TS.INCRBY 1",
        "TS.DEL 20 80",
        "TS.RANGE - + AGGREGATION avg 7",
    ],
};

pub const ARRAYS: Family = Family {
    grammar: "arrays",
    prefix: "AR",
    kind: "array",
    uses: &[
        "ARINFO FULL",
        "ARSCAN 0 18446744073709551614",
        "AROP 0 18446744073709551614 SUM",
        "ARGREP - + MATCH a",
        "ARLASTITEMS 9",
        "ARINSERT a",
        "ARDELRANGE 3 300",
        "ARRING 5 b",
    ],
};

pub const VECTOR_SETS: Family = Family {
    grammar: "vector_sets",
    prefix: "V",
    kind: "vectorset",
    uses: &[
        "VINFO",
        "VRANGE - +",
        "VSIM ELE e1 WITHSCORES WITHATTRIBS FILTER .n>1",
        "VLINKS e2 WITHSCORES",
        "VEMB e3",
        "VREM e1",
        "VADD VALUES 3 1 2 3 e1",
        "VADD VALUES 3 1 2 3 e2 NOQUANT",
        "VSIM VALUES 3 1 2 3",
    ],
};

/// The requests of an input that has one on each line, with tabs between its words.
pub fn lines(input: &[u8]) -> impl Iterator<Item = Request> {
    let request = |line: &[u8]| line.split(|byte| *byte == b'\t').map(Vec::from).collect();
    input.split(|byte| *byte == b'\n').map(request)
}

fn node(expiring: Expiring) -> Node {
    let mut settings = Settings::default();
    settings.rdbcompression = false;
    Node::new(1, &settings, 0, expiring)
}

/// Runs some requests on an empty shard, checks its promises, and gives it.
pub fn run(requests: impl IntoIterator<Item = Request>) -> Node {
    let (mut primary, mut replica) = (node(Expiring::Delete), node(Expiring::Never));
    for request in requests {
        primary.call(&request);
        for (_, effect) in primary.take_effects() {
            let (outcome, _) = replica.call(&effect).expect("an effect is a command");
            assert!(outcome == Outcome::Replied, "{}", show(&effect));
        }
    }
    assert!(primary.data() == replica.data());
    for key in texts(primary.ask(&words("KEYS *"))) {
        let restore = restoring(&key, dump(&mut primary, &key));
        assert_eq!(replica.ask(&restore), Frame::Status("OK".into()));
    }
    primary
}

fn dump(node: &mut Node, key: &[u8]) -> Vec<u8> {
    match node.ask_of("DUMP", key) {
        Frame::Bulk(payload) => payload,
        other => panic!("{other:?} is no payload"),
    }
}

fn restoring(key: &[u8], payload: Vec<u8>) -> Request {
    let (name, option) = ("RESTORE".into(), "REPLACE".into());
    vec![name, key.into(), "0".into(), payload, option]
}

/// Writes inputs into the folder that `TESSERA_CORPUS` names, if it names one.
pub fn seed(inputs: impl IntoIterator<Item = Vec<u8>>) {
    if let Some(folder) = env::var_os("TESSERA_CORPUS") {
        for (number, input) in inputs.into_iter().take(SEEDS).enumerate() {
            fs::write(Path::new(&folder).join(format!("seed-{number}")), input).unwrap();
        }
    }
}

impl Family {
    fn has(&self, request: &Request) -> bool {
        let name = request[0].to_ascii_uppercase();
        name.starts_with(self.prefix.as_bytes()) || matches!(&name[..], b"DEL" | b"RENAME")
    }

    /// Random commands from its grammar.
    pub fn requests(&self) -> Vec<Request> {
        let grammars = Grammars::load(Audience::Simulator);
        let commands = grammars.generator(Some(self.grammar), 0).flatten();
        let requests = commands.map(|command| command.arguments);
        (requests
            .filter(|it| self.has(it))
            .take(SEEDS * COMMANDS_PER_SEED))
        .collect()
    }

    pub fn run_commands(&self, input: &[u8]) {
        run(lines(input).filter(|it| self.has(it)));
    }

    pub fn seed_commands(&self) {
        let lines = Vec::from_iter(self.requests().iter().map(|words| words.join(&b'\t')));
        seed(lines.chunks(COMMANDS_PER_SEED).map(|it| it.join(&b'\n')));
    }

    /// An input is a payload without its checksum.
    pub fn run_payload(&self, input: &[u8]) {
        let restore = restoring(b"k", [input, &Checksum::of(input).to_le_bytes()].concat());
        let mut node = node(Expiring::Delete);
        node.call(&restore);
        if node.ask_of("TYPE", b"k") == Frame::Status(self.kind.into()) {
            run([restore.clone()]);
            let with_key =
                |line: &&str| words(format!("{line} ").replacen(' ', " k ", 1).trim_end());
            run([restore].into_iter().chain(self.uses.iter().map(with_key)));
        }
    }

    pub fn seed_payloads(&self) {
        let mut payloads = Vec::new();
        for requests in self.requests().chunks(8 * COMMANDS_PER_SEED) {
            let node = &mut run(requests.to_vec());
            for key in texts(node.ask(&words("KEYS *"))) {
                let payload = dump(node, &key);
                payloads.push(payload[..payload.len() - size_of::<u64>()].to_vec());
            }
        }
        seed(payloads);
    }
}
