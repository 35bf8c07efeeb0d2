//! Payloads through DUMP and RESTORE: recorded, random and damaged ones.

use fastrand::Rng;
use tessera_protocol::{Frame, Reply};
use tessera_testkit::damage::mutate;

use super::payload::{seal, unseal};
use super::records::{Cursor, Format, Record};
use super::{Loading, Reader, Source, read_body};
use crate::{Caller, Context, Db, OwnedArgs, Settings, Shard, families};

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
        "arset k # $",
        "arinsert k $ # #.# $;armset k ##### $ ################### #.#25;ardel k #;arseek k ##",
        "arscan k 0 18446744073709551614;arnext k;arinfo k full;arop k 0 99 sum",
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
    [
        r#"json.set k . {"a":[#.5,0.#],"b":{"c":"é"}} fpha fp16"#,
        r#"json.arrappend k .a #.5;json.set k .m## [#,-###,0.#,{"x":null},true,"s##"];json.del k .m##"#,
        "json.get k;json.get k ..x;json.resp k",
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
        let mut commands = families().flat_map(|(_, commands)| commands);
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
            let bytes = mutate(contents, &mut rng);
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
        ("a string beyond the input", "0081000000ffffffffff61"),
        (
            "a long member twice",
            &format!("0202{0}{0}", format_args!("4064{:0200}", 0)),
        ),
        ("an empty array", "1c0000"),
        ("an index beyond the last", "1c010081ffffffffffffffff030161"),
        (
            "a cursor beyond the last",
            "1c010181ffffffffffffffff00030161",
        ),
        ("a short text that is long", "1c01000003086161616161616161"),
        ("an element of no form", "1c010000040161"),
        ("bytes after the value", "00016100"),
    ];
    for (name, hex) in cases {
        let refusal = Keyspace::new().restore(&seal(from_hex(hex), 11));
        assert_eq!(refusal.unwrap_err(), "ERR Bad data format", "{name}");
    }
}

#[test]
fn a_missing_type_is_named() {
    let refusal = Keyspace::new().restore(&seal(from_hex("078182b6a985d6ad680300"), 11));
    assert!(refusal.unwrap_err().contains("'graphdata'"));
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
        ("del k;arset k 0 a", 14),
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

/// The recorded payloads, and one of this server's for each type.
fn payloads() -> impl Iterator<Item = Vec<u8>> {
    let own = TYPES.iter().map(|[create, writes, _]| {
        let mut keyspace = Keyspace::new();
        keyspace.run_all(create);
        keyspace.change(writes, 60, 1);
        keyspace.dump().unwrap()
    });
    fixtures().map(|(_, payload, _)| payload).chain(own)
}

#[test]
fn a_file_reader_finds_the_end_of_every_encoding() {
    struct Counting<'a>(&'a [u8], usize);

    impl Source for Counting<'_> {
        fn take(&mut self, len: usize) -> super::Result<&[u8]> {
            self.1 += len;
            self.0.take(len)
        }
    }

    impl Cursor for Counting<'_> {
        fn position(&self) -> usize {
            self.1
        }
    }

    for payload in payloads() {
        let (contents, version) = unseal(&payload).unwrap();
        let record = [&contents[..1], b"\x01k", &contents[1..]].concat();
        let mut source = Counting(&record, 0);
        assert!(matches!(
            Format(version).record(&mut source),
            Ok(Record::Key(_))
        ));
        assert!(source.0.is_empty(), "type {}", record[0]);
    }
}

/// What DUMP gives for a payload's value once that has arrived in pieces of this size.
fn read_in_pieces(payload: &[u8], size: usize) -> Vec<u8> {
    let (contents, version) = unseal(payload).unwrap();
    let mut pieces = contents[1..].chunks(size);
    let mut supply = |bytes: &mut Vec<u8>| pieces.next().map(|piece| bytes.extend(piece)).is_some();
    let (mut reader, mut keyspace) = (Reader::of_record(&[], Some(&mut supply)), Keyspace::new());
    let mut loading = Loading {
        version,
        settings: &keyspace.0[0].settings,
        now: 1000,
        rng: Rng::with_seed(1),
    };
    let value = read_body(contents[0], &mut reader, &mut loading).unwrap();
    assert!(reader.has_ended());
    let table = keyspace.0[0].table(0);
    table.insert(table.hash(b"k"), b"k", value, None);
    keyspace.dump().unwrap()
}

#[test]
fn a_value_is_the_same_in_pieces_of_any_size() {
    for payload in payloads() {
        let whole = read_in_pieces(&payload, usize::MAX);
        for size in [1, 7, 100] {
            assert!(read_in_pieces(&payload, size) == whole, "type {}", whole[0]);
        }
    }
}

#[test]
fn long_strings_and_arrays_are_decoded_in_steps() {
    for (create, writes) in [
        ("set k $", "append k $"),
        ("setrange k 700001 x", "setrange k ###### $"),
        ("bf.reserve k 0.01 300001", "bf.madd k $ $"),
        ("cf.reserve k 400000", "cf.add k $"),
        ("cms.initbydim k 30011 3", "cms.incrby k $ #"),
        ("topk.reserve k 4000 10007 3 0.9", "topk.add k $ #"),
    ] {
        for rdbcompression in [false, true] {
            let mut keyspace = Keyspace::new();
            keyspace.run_all(create);
            keyspace.change(writes, 3000, 1);
            let expected = keyspace.dump().unwrap();
            keyspace.0[0].settings.rdbcompression = rdbcompression;
            let payload = keyspace.dump().unwrap();
            assert!(rdbcompression || payload.len() > 150_000, "{create}");
            for size in [31, 50_001, usize::MAX] {
                assert!(read_in_pieces(&payload, size) == expected, "{create}");
            }
        }
    }
}

/// Noise fills the compressor's output just as a repeat begins.
#[test]
fn a_string_that_barely_fails_to_compress_is_dumped() {
    let (mut keyspace, mut rng) = (Keyspace::new(), Rng::with_seed(1));
    let noise: Vec<_> = (0..1024).map(|_| rng.u8(..)).collect();
    for repeated in 0..64 {
        let value = [&noise[..], &noise[1..][..repeated]].concat();
        keyspace.call(b"set", [&b"k"[..], &value].into_iter().collect());
        let payload = keyspace.dump().unwrap();
        keyspace.restore(&payload).unwrap();
        assert_eq!(keyspace.run_all("get k"), [Frame::Bulk(value)]);
    }
}
