//! Payloads through DUMP and RESTORE: recorded, random and damaged ones.

use fastrand::Rng;
use tessera_protocol::{Frame, Reply};

use super::payload::{seal, unseal};
use super::records::{Format, Record};
use super::wire::Reader;
use crate::{Caller, Context, Db, FAMILIES, OwnedArgs, Settings, Shard};

/// For each type, the commands that make a key, that change it, and that read it. `$` stands for a
/// random text, `#` for a small number and `@` for an id.
const TYPES: &[[&str; 3]] = &[
    ["set k $", "append k $;set k $", "get k"],
    ["rpush k $", "rpush k $ $;lpush k $;lpop k", "lrange k 0 -1"],
    ["sadd k #", "sadd k # -#;srem k #", "sort k"],
    ["sadd k $", "sadd k $ $", "sort k alpha"],
    [
        "zadd k -inf $",
        "zadd k #.# $ # $;zadd k inf $",
        "zrange k 0 -1 withscores",
    ],
    [
        "hset k a $",
        "hset k $ $ b $;hset k # $;hpexpireat k 400000000000# fields 2 # a",
        "hlen k;hmget k a b c 1 2 3;hpexpiretime k fields 5 a b c 1 2",
    ],
    [
        "xgroup|create k g 0 mkstream",
        "xadd k * a $;xadd k * $ $ b #;xadd k idmp p# m# * a $;xdel k @;\
         xreadgroup group g c# count 2 streams k >;xack k g @;xnack k g fail ids 1 @;\
         xgroup|createconsumer k g d#;xautoclaim k g e 0 0 count 1",
        "xrange k - +;xinfo|groups k;xpending k g",
    ],
    [
        "bf.reserve k 0.01 4",
        "bf.madd k $ $",
        "bf.debug k;bf.mexists k a b c 1 2 3",
    ],
    [
        "cf.reserve k 8 expansion 2",
        "cf.add k $;cf.add k #;cf.del k #",
        "cf.info k;cf.mexists k a b 1 2",
    ],
    [
        "cms.initbydim k 5 3",
        "cms.incrby k $ #",
        "cms.info k;cms.query k a b 1 2",
    ],
    [
        "topk.reserve k 4 3 2 0.9",
        "topk.add k $ # #",
        "topk.list k withcount;topk.count k a 1",
    ],
    [
        "tdigest.create k compression 10",
        "tdigest.add k # #.# -# ##",
        "tdigest.quantile k 0 0.1 0.5 0.77 1;tdigest.rank k 3",
    ],
];

struct Keyspace([Box<Shard>; 1], Context);

impl Keyspace {
    fn new() -> Self {
        let mut settings = Settings::default();
        (
            settings.list_max_listpack_size,
            settings.stream_node_max_entries,
        ) = (8, 5);
        (
            settings.hash_max_listpack.entries,
            settings.zset_max_listpack.entries,
        ) = (16, 16);
        let context = Context {
            now: 1000,
            ..Context::default()
        };
        Self([Shard::new(0, 1, settings, 1)], context)
    }

    fn call(&mut self, name: &[u8], args: OwnedArgs) -> Frame {
        let mut commands = FAMILIES.iter().flat_map(|(_, commands)| *commands);
        let command = commands
            .find(|command| command.name.as_bytes() == name)
            .unwrap();
        let (mut db, mut reply) = (Db::new(&mut self.0, &mut self.1), Reply::default());
        db.call(
            command,
            command.handler,
            Caller::default(),
            args.args(),
            &mut reply,
        );
        Frame::parse(&reply.bytes).unwrap().0
    }

    fn run(&mut self, line: &str, rng: &mut Rng) -> Frame {
        let mut words = line.split(' ').map(|word| fill(word, rng));
        self.call(&words.next().unwrap(), words.collect())
    }

    fn change(&mut self, lines: &str, steps: usize, seed: u64) -> Vec<Frame> {
        let (lines, mut rng): (Vec<_>, _) = (lines.split(';').collect(), Rng::with_seed(seed));
        (0..steps)
            .map(|_| self.run(lines[rng.usize(..lines.len())], &mut rng))
            .collect()
    }

    fn run_all(&mut self, lines: &str) -> Vec<Frame> {
        (lines
            .split(';')
            .map(|line| self.run(line, &mut Rng::with_seed(0))))
        .collect()
    }

    fn dump(&mut self) -> Option<Vec<u8>> {
        match self.call(b"dump", ["k"].into_iter().collect()) {
            Frame::Bulk(payload) => Some(payload),
            _ => None,
        }
    }

    fn restore(&mut self, payload: &[u8]) -> Result<(), String> {
        match self.call(
            b"restore",
            [b"k", b"0", payload, b"replace"].into_iter().collect(),
        ) {
            Frame::Error(text) => Err(String::from_utf8(text).unwrap()),
            _ => Ok(()),
        }
    }
}

fn fill(word: &str, rng: &mut Rng) -> Vec<u8> {
    match (word, rng.u8(..40)) {
        ("@", _) => format!("1000-{}", rng.u8(..12)).into(),
        ("$", 0) => {
            let letters = rng.u8(1..);
            (0..rng.usize(..5000)).map(|_| rng.u8(..=letters)).collect()
        }
        ("$", ..16) => (rng.i64(..) >> rng.u8(..64)).to_string().into(),
        ("$", _) => (0..rng.usize(..6)).map(|_| rng.u8(..)).collect(),
        _ => (word.bytes().map(|byte| {
            if byte == b'#' {
                rng.u8(b'1'..=b'9')
            } else {
                byte
            }
        }))
        .collect(),
    }
}

fn from_hex(text: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
    (0..text.len()).step_by(2).map(byte).collect()
}

/// Each recorded payload, with its origin, the commands that made it, and those that read it.
fn fixtures() -> impl Iterator<Item = (&'static str, Vec<u8>, [&'static str; 2])> {
    include_str!("fixtures.txt")
        .split("\n\n")
        .skip(1)
        .flat_map(|sample| {
            let mut lines = sample.lines();
            let commands = [(); 2].map(|()| lines.next().unwrap());
            lines.map(move |line| {
                let (origin, hex) = line.split_once(' ').unwrap();
                (origin, from_hex(hex), commands)
            })
        })
}

#[test]
fn recorded_payloads_give_what_their_commands_do() {
    assert!(fixtures().count() > 40);
    for (origin, payload, [writes, reads]) in fixtures() {
        let (mut built, mut restored) = (Keyspace::new(), Keyspace::new());
        let replies = built.run_all(writes);
        assert!(
            !replies.iter().any(|reply| matches!(reply, Frame::Error(_))),
            "{writes}"
        );
        assert_eq!(restored.restore(&payload), Ok(()), "{origin}: {writes}");
        assert_eq!(
            restored.run_all(reads),
            built.run_all(reads),
            "{origin}: {writes}"
        );
    }
}

#[test]
fn a_restored_value_reads_and_changes_as_the_original_does() {
    for [create, writes, reads] in TYPES {
        for seed in 0..30 {
            let (mut original, mut copy) = (Keyspace::new(), Keyspace::new());
            original.run_all(create);
            original.change(writes, seed as usize * 3, seed);
            let Some(payload) = original.dump() else {
                continue;
            };
            assert_eq!(copy.restore(&payload), Ok(()), "{create}, seed {seed}");
            let [actual, expected] = [copy, original].map(|mut keyspace| {
                [
                    keyspace.run_all(reads),
                    keyspace.change(writes, 20, !seed),
                    keyspace.run_all(reads),
                ]
            });
            assert_eq!(actual, expected, "{create}, seed {seed}");
        }
    }
}

#[test]
fn a_mutated_payload_is_refused_or_gives_a_sound_value() {
    let (mut rng, mut keyspace, mut outcomes) = (Rng::with_seed(1), Keyspace::new(), [0; 2]);
    for (_, payload, [_, reads]) in fixtures() {
        let (contents, version) = unseal(&payload).unwrap();
        for seed in 0..150 {
            let (mut bytes, at) = (contents.to_vec(), rng.usize(..contents.len()));
            match rng.u8(..6) {
                0 => bytes.truncate(at),
                1 => _ = bytes.remove(at),
                2 => {
                    _ = bytes.splice(
                        at..=at,
                        [0x81, rng.u8(..), 255, 255, 255, 255, 255, 255, 255],
                    )
                }
                3 => bytes[at] = rng.u8(..),
                _ => bytes[at] ^= 1 << rng.u8(..8),
            }
            keyspace.run_all("set k before");
            let is_accepted = keyspace.restore(&seal(bytes, version)).is_ok();
            outcomes[usize::from(is_accepted)] += 1;
            if !is_accepted {
                assert_eq!(keyspace.run_all("get k"), [Frame::Bulk(b"before".into())]);
                continue;
            }
            keyspace.run_all(reads);
            let first_read = reads.split(' ').next().unwrap();
            for [_, writes, _] in TYPES
                .iter()
                .filter(|[.., reads]| reads.starts_with(first_read))
            {
                keyspace.change(writes, 3, seed);
            }
            if let Some(again) = keyspace.dump() {
                assert_eq!(keyspace.restore(&again), Ok(()), "{reads}");
            }
        }
    }
    assert!(outcomes.iter().all(|count| *count > 500), "{outcomes:?}");
}

#[test]
fn values_that_break_a_rule_of_their_type_are_refused() {
    let cases = [
        ("an empty list", "0100"),
        ("an empty set", "0200"),
        ("an empty hash", "0400"),
        ("an empty sorted set", "0500"),
        ("a member twice", "02020131c001"),
        ("a field twice", "04020161016201610163"),
        ("a score that is NaN", "05010161000000000000f87f"),
        ("an unordered intset", "0b0c020000000200000002000100"),
        ("a count beyond the input", "0181ffffffffffffffff0161"),
        ("more than LZF can expand to", "00c302807fffffff0061"),
        ("bytes after the value", "00016100"),
    ];
    for (name, hex) in cases {
        let refusal = Keyspace::new().restore(&seal(from_hex(hex), 11));
        assert_eq!(refusal.unwrap_err(), "ERR Bad data format", "{name}");
    }
}

#[test]
fn a_missing_type_is_named() {
    let refusal = Keyspace::new().restore(&seal(from_hex("078145e25238df912c0300"), 11));
    assert!(refusal.unwrap_err().contains("'ReJSON-RL'"));
}

#[test]
fn the_version_is_the_oldest_that_holds_the_value() {
    let mut keyspace = Keyspace::new();
    for (writes, version) in [
        ("hset k a 1", 6),
        ("hexpire k 9 fields 1 a", 12),
        ("del k;zadd k 1 a", 8),
        ("del k;xadd k 1 a b;xadd k 2 a b", 9),
        ("xdel k 1", 10),
        ("xgroup|create k g 0;xgroup|createconsumer k g c", 11),
        ("xcfgset k idmp-maxsize 5", 13),
        ("xnack k g fail ids 1 2-0 force", 14),
    ] {
        keyspace.run_all(writes);
        assert_eq!(
            unseal(&keyspace.dump().unwrap()).unwrap().1,
            version,
            "{writes}"
        );
    }
}

#[test]
fn a_compressed_string_does_not_expand_beyond_maxmemory() {
    let mut keyspace = Keyspace::new();
    keyspace.run_all("setrange k 100000 x");
    let payload = keyspace.dump().unwrap();
    keyspace.1.headroom = Some(50_000);
    assert!(keyspace.restore(&payload).unwrap_err().starts_with("OOM"));
}

#[test]
fn a_file_reader_finds_the_end_of_every_encoding() {
    let recorded = fixtures().map(|(_, payload, _)| payload);
    let own = TYPES.iter().map(|[create, writes, _]| {
        let mut keyspace = Keyspace::new();
        keyspace.run_all(create);
        keyspace.change(writes, 60, 1);
        keyspace.dump().unwrap()
    });
    for payload in recorded.chain(own) {
        let (contents, version) = unseal(&payload).unwrap();
        let record = [&contents[..1], b"\x01k", &contents[1..]].concat();
        let mut reader = Reader::of_record(&record);
        assert!(matches!(
            Format(version).record(&mut reader),
            Ok(Record::Key(_))
        ));
        assert!(reader.is_empty(), "type {}", record[0]);
    }
}
