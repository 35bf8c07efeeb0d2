use fastrand::Rng;
use tessera_protocol::Frame;
use tessera_testkit::damage::mutate;

use crate::Settings;
use crate::rdb::codec::{read_body, write_body};
use crate::rdb::write::Writer;
use crate::rdb::{Loading, Reader, tag};
use crate::testing::Keyspace;
use crate::types::time_series::aggregator::Aggregator;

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
