use fastrand::Rng;
use tessera_protocol::Frame;
use tessera_testkit::damage::mutate;

use crate::Settings;
use crate::rdb::codec::{read_body, write_body};
use crate::rdb::module::Output;
use crate::rdb::write::Writer;
use crate::rdb::{Loading, Reader, tag};
use crate::testing::Keyspace;
use crate::types::time_series::aggregator::Aggregator;
use crate::types::time_series::settings::meaning;

fn body(keyspace: &Keyspace) -> Vec<u8> {
    let (shard, mut out) = (&keyspace.shards[0], Writer::default());
    write_body(
        shard.tables.entry(0, b"s").unwrap(),
        &shard.settings,
        &mut out,
    );
    out.0
}

/// Puts the value in the place of `s`, and tells whether it could be read.
fn load(keyspace: &mut Keyspace, body: &[u8]) -> bool {
    let mut loading = Loading {
        version: 9,
        settings: &Settings::default(),
        now: 0,
        rng: Rng::with_seed(0),
    };
    let Ok(value) = read_body(
        tag::MODULE,
        &mut Reader::of_record(body, None),
        &mut loading,
    ) else {
        return false;
    };
    crate::Db::new(&mut keyspace.shards, &mut keyspace.context).adopt(b"s", (value, None), |_| {});
    true
}

/// A series `s` with several chunks, and an open bucket of each aggregator.
fn sample(encoding: &str, rng: &mut Rng) -> Keyspace {
    let mut keyspace = Keyspace::new(1, &Settings::default());
    let options = "retention 9999 chunk_size 64 duplicate_policy last ignore 1 0.5 labels a b";
    keyspace.run(&format!("ts.create s encoding {encoding} {options}"), rng);
    for (name, _) in Aggregator::ALL {
        keyspace.run(&format!("ts.create {name}_"), rng);
        keyspace.run(
            &format!("ts.createrule s {name}_ aggregation {name} 2## #"),
            rng,
        );
    }
    for _ in 0..15 {
        keyspace.run("ts.madd s ### #.# s ### ## s ### nan", rng);
    }
    keyspace
}

#[test]
fn a_series_is_read_as_it_was_written() {
    for encoding in ["compressed", "uncompressed"] {
        let mut keyspace = sample(encoding, &mut Rng::with_seed(1));
        let written = body(&keyspace);
        assert!(load(&mut keyspace, &written) && body(&keyspace) == written);
    }
}

#[test]
fn a_damaged_series_is_refused_or_works() {
    let (rng, mut outcomes) = (&mut Rng::with_seed(1), [0; 2]);
    for encoding in ["compressed", "uncompressed"].repeat(10) {
        let mut keyspace = sample(encoding, rng);
        let sound = body(&keyspace);
        for _ in 0..150 {
            let is_read = load(&mut keyspace, &mutate(&sound, rng));
            outcomes[usize::from(is_read)] += 1;
            let uses = "ts.add s ### 1;ts.add s #### 2;ts.del s ### ####;ts.info s debug;\
                ts.revrange s - + count 99 aggregation twa,last ## empty;ts.get twa_ latest";
            for line in uses.split(';').filter(|_| is_read) {
                keyspace.run(line, rng);
            }
            let saved = body(&keyspace);
            assert!(load(&mut keyspace, &saved));
        }
    }
    assert!(outcomes.iter().all(|count| *count > 500), "{outcomes:?}");
}

#[test]
fn a_payload_has_no_partners() {
    let rng = &mut Rng::with_seed(1);
    let mut keyspace = sample("compressed", rng);
    let with_rules = [&[tag::MODULE][..], &body(&keyspace)].concat();
    let with_rules = crate::rdb::payload::seal(with_rules, 9);
    let dumped = keyspace.run("dump s", rng);
    let args = [&b"s"[..], b"0", &with_rules, b"replace"];
    keyspace.call(b"restore", args.into_iter().collect());
    let restored = [&[tag::MODULE][..], &body(&keyspace)].concat();
    assert!(matches!(dumped, Frame::Bulk(payload) if payload.starts_with(&restored)));
    assert!(restored.len() < with_rules.len() - 300);
}

/// The series `s` in the layout of a version, with these samples. Five rules have the open bucket 20,
/// whose samples are 4 and 6.
fn in_version(version: usize, samples: &[(u64, f64)], keyspace: &Keyspace) -> Vec<u8> {
    let mut bytes = Writer(body(keyspace)[..9].to_vec(), false);
    bytes.0[8] = version as u8;
    let since = |first: usize, number: usize| Vec::from_iter((version >= first).then_some(number));
    let out = &mut Output(&mut bytes);
    out.string(b"s").unsigned(&[0, 100, 1, 25]).double(6.0);
    out.unsigned(&[samples.len()])
        .unsigned(&since(3, 2))
        .unsigned(&[0]);
    if version >= 8 {
        out.unsigned(&[0]).double(0.0);
    }
    out.unsigned(&[1]).string(b"a").string(b"b").unsigned(&[5]);
    for name in ["max", "sum", "avg", "first", "var.p"] {
        let aggregator = meaning(&Aggregator::ALL, name.as_bytes()).unwrap();
        out.string(format!("{name}_").as_bytes())
            .unsigned(&[10])
            .unsigned(&since(6, 0));
        out.unsigned(&[aggregator as usize, 20])
            .unsigned(&since(9, 1));
        match (name, version) {
            ("max", ..6) => out.double(6.0).double(4.0).string(&[0]),
            ("max", _) => out.double(6.0).double(4.0),
            ("sum", 3..7) => out.double(10.0).unsigned(&[0]),
            ("sum", _) => out.double(10.0),
            ("avg", _) => out.double(10.0).double(2.0).unsigned(&since(4, 0)),
            ("first", _) => out.double(4.0).unsigned(&since(3, 0)),
            _ => out.double(10.0).double(52.0).unsigned(&[2]),
        };
    }
    let words = samples
        .iter()
        .flat_map(|(time, value)| [*time, value.to_bits()]);
    let records = Vec::from_iter(words.flat_map(u64::to_le_bytes));
    out.unsigned(&[1, samples[0].0 as usize, samples.len(), records.len()])
        .string(&records);
    bytes.number(0);
    bytes.0
}

fn text(keyspace: &mut Keyspace, line: &str) -> String {
    fn words(frame: &Frame) -> String {
        match frame {
            Frame::Array(items) => Vec::from_iter(items.iter().map(words)).join(" "),
            Frame::Integer(number) => number.to_string(),
            Frame::Status(text) | Frame::Bulk(text) => text.escape_ascii().to_string(),
            other => panic!("{other:?}"),
        }
    }
    words(&keyspace.run(line, &mut Rng::with_seed(1)))
}

#[test]
fn every_layout_with_chunks_is_read() {
    for version in 2..=9 {
        let mut keyspace = sample("compressed", &mut Rng::with_seed(1));
        let old = in_version(version, &[(21, 4.0), (25, 6.0)], &keyspace);
        assert!(load(&mut keyspace, &old), "version {version}");
        assert_eq!(
            text(&mut keyspace, "ts.mrange - + filter a=b"),
            "s  21 4 25 6"
        );
        keyspace.run("ts.add s 30 1", &mut Rng::with_seed(1));
        for (name, value) in [
            ("max", 6),
            ("sum", 10),
            ("avg", 5),
            ("first", 4),
            ("var.p", 1),
        ] {
            let found = text(&mut keyspace, &format!("ts.range {name}_ 20 20"));
            assert_eq!(found, format!("20 {value}"), "{name} in version {version}");
        }
    }
}

#[test]
fn samples_that_are_out_of_order_are_put_in_their_places() {
    let mut keyspace = sample("compressed", &mut Rng::with_seed(1));
    let samples = [
        (5, 1.0),
        (21, 2.0),
        (7, 3.0),
        (1, 4.0),
        (21, 5.0),
        (25, 6.0),
    ];
    let saved = in_version(9, &samples, &keyspace);
    assert!(load(&mut keyspace, &saved));
    assert_eq!(
        text(&mut keyspace, "ts.range s - +"),
        "1 4 5 1 7 3 21 5 25 6"
    );
}
