//! Valkey as a replica and as a reader of snapshots, and the commands that only Valkey has.

use tessera_protocol::Frame;

use crate::loading::drop_lag;
use crate::replicating::replica_of;
use crate::support::client::Client;
use crate::support::folder::Folder;
use crate::support::grammar::{Audience, Command, Grammars};
use crate::support::notation::show;
use crate::support::server::{Program, Server};
use crate::support::{eventually, keyspace, setting};

const TESSERA: Program = Program::Tessera { shards: 3 };
const FAMILIES: &str = "streams,hashes,bitmaps,sorted_sets,strings,keys,hyperloglog,scripts";

#[track_caller]
fn assert_same(expected: &Server, actual: &Server) {
    let [mut expected, mut actual] = [expected, actual].map(|it| keyspace::read(&mut it.connect()));
    (expected.values_mut().chain(actual.values_mut())).for_each(drop_lag);
    for (place, value) in &expected {
        assert_eq!(show(actual.get(place)), show(Some(value)), "{place:?}");
    }
    assert!(actual.len() == expected.len() && !actual.is_empty());
}

/// Whether it may end Valkey's link, after which a full sync would hide any fault.
fn may_end_the_link(command: &Command) -> bool {
    let is_odd_number = |word: &[u8]| {
        ["0x1p4", "2e-324", "1e400", " 1", "1\0x"]
            .iter()
            .any(|it| word.ends_with(it.as_bytes()))
    };
    let has =
        |word: &str| (command.arguments.iter()).any(|it| it.eq_ignore_ascii_case(word.as_bytes()));
    ["IDMP", "IDMPAUTO", "XIDMPRECORD", "XCFGSET", "XNACK"]
        .into_iter()
        .any(has)
        || command.arguments.iter().any(|it| is_odd_number(it))
        || command.arguments[0].to_ascii_uppercase().starts_with(b"AR")
        || has("VADD")
        || has("ACKED") && (has("XADD") || has("XTRIM"))
}

/// One that is written in steps, and a small one.
fn add_hashes_with_deadlines(client: &mut Client) {
    client.pipeline((0..3000).map(|n| format!("HSET large {n} {n:0>70}")));
    client.check("HPEXPIREAT large 4000000000001 FIELDS 2 7 8", "[1, 1]");
    client.check("HSET small a 1 b 2", "2");
    client.check("HPEXPIREAT small 4000000000002 FIELDS 1 b", "[1]");
}

fn check_deadlines(client: &mut Client) {
    client.check("HPEXPIRETIME large FIELDS 2 6 7", "[-1, 4000000000001]");
    client.check("HPEXPIRETIME small FIELDS 2 a b", "[-1, 4000000000002]");
}

#[test]
fn valkey_follows_tessera() {
    let (primary, grammars) = (
        Server::start(TESSERA, &[]),
        Grammars::load(Audience::Oracle),
    );
    let mut admin = primary.connect();
    add_hashes_with_deadlines(&mut admin);
    let (replica, mut reader) = replica_of(&primary, Program::Valkey);
    check_deadlines(&mut reader);
    assert_same(&primary, &replica);
    for family in setting("TESSERA_GRAMMAR")
        .unwrap_or(FAMILIES.to_owned())
        .split(',')
    {
        println!("{family}");
        admin.check("FLUSHALL", "OK");
        let generator = grammars.generator(Some(family), setting("TESSERA_SEED").unwrap_or(1));
        let mut client = primary.connect();
        for commands in generator.take(setting("TESSERA_COUNT").unwrap_or(1000)) {
            if !commands.iter().any(may_end_the_link) {
                commands
                    .iter()
                    .for_each(|it| _ = client.call(&it.arguments));
            }
        }
        admin.check("SET end 1", "OK");
        admin.check("WAIT 1 0", "1");
        assert_same(&primary, &replica);
        assert_eq!(
            reader.info("unexpected_error_replies"),
            0,
            "{}",
            replica.log()
        );
    }
    assert_eq!(admin.info("sync_full"), 1, "{}", primary.log());
}

#[test]
fn valkey_gets_in_other_words_what_it_lacks() {
    let primary = Server::start(TESSERA, &[]);
    let (replica, mut reader) = replica_of(&primary, Program::Valkey);
    let mut client = primary.connect();
    client.pipeline((1..=9).map(|id| format!("XADD s {id} f v")));
    client.pipeline([
        "XGROUP CREATE s g 0",
        "XREADGROUP GROUP g c STREAMS s >",
        "XACK s g 1 4 5",
    ]);
    client.check("XDELEX s DELREF IDS 1 2", "[1]");
    client.check("XTRIM s MINID 7 ACKED", "3");
    client.check("XACKDEL s g IDS 1 9", "[1]");
    client.check("XADD s DELREF MAXLEN 3 10 f v", r#""10-0""#);
    let redis = Server::start(Program::Redis, &[]);
    let mut source = redis.connect();
    add_hashes_with_deadlines(&mut source);
    source.check("SET text 1", "OK");
    for key in ["large", "small", "text"] {
        let Frame::Bulk(payload) = source.call(&["DUMP", key]) else {
            panic!("{key} is there");
        };
        client.send(&[b"RESTORE", key.as_bytes(), b"0", &payload]);
        client.expect("OK");
    }
    client.check("WAIT 1 0", "1");
    assert_same(&primary, &replica);
    check_deadlines(&mut reader);
    reader.check("XPENDING s g", r#"[2, "7-0", "8-0", *]"#);
    assert_eq!(client.info("sync_full"), 1);
}

#[test]
fn valkey_is_dropped_for_as_long_as_it_cannot_hold_the_data() {
    for (write, cause) in [
        ("XADD s IDMP p i * f v", "remembers messages for IDMP"),
        ("XNACK s g FAIL IDS 1 1-0", "XNACK has released"),
        ("BF.ADD filter a", "Bloom filter"),
        ("ARSET filter 0 a", "an array"),
    ] {
        let primary = Server::start(TESSERA, &[]);
        let (replica, _) = replica_of(&primary, Program::Valkey);
        let mut client = primary.connect();
        client.pipeline([
            "XADD s 1 f v",
            "XGROUP CREATE s g 0",
            "XREADGROUP GROUP g c STREAMS s >",
        ]);
        client.check("WAIT 1 0", "1");
        client.run(write);
        client.check("WAIT 1 200", "0");
        assert!(eventually(|| replica.log().contains(cause)));
        assert!(primary.log().contains("Valkey cannot apply") && primary.log().contains(cause));
        client.check("WAIT 1 1", "0");
        client.pipeline(["DEL filter", "XACK s g 1-0", "XCFGSET s IDMP-DURATION 7"]);
        client.check("WAIT 1 0", "1");
        assert_same(&primary, &replica);
    }
}

#[test]
fn valkey_loads_what_is_written_in_its_dialect() {
    let folder = Folder::new();
    let (server, mut client) = folder.start(TESSERA, &["--rdb-dialect", "valkey"]);
    add_hashes_with_deadlines(&mut client);
    client.pipeline(["XADD s 1 f v", "XCFGSET s IDMP-DURATION 7"]);
    client.check("SAVE", "OK");
    client.check("BF.ADD filter a", "1");
    client.check("SAVE", "(error) ERR");
    assert!(server.log().contains("Valkey cannot hold"));
    client.check("DEL filter", "1");
    let copy = Folder::copy_of(folder.path());
    let (valkey, mut reader) = copy.start(Program::Valkey, &[]);
    assert_same(&server, &valkey);
    check_deadlines(&mut reader);
    reader.check("FLUSHALL", "OK");
    let port = valkey.port();
    client.check(
        &format!(r#"MIGRATE 127.0.0.1 {port} "" 0 9000 KEYS large small s"#),
        "OK",
    );
    check_deadlines(&mut reader);
}

#[test]
fn polygons_hold_the_same_places_as_in_valkey() {
    let valkey = Server::start(Program::Valkey, &["--repl-diskless-sync-delay", "0"]);
    let (middle, mut tessera) = replica_of(&valkey, TESSERA);
    let (mut client, mut rng) = (valkey.connect(), fastrand::Rng::with_seed(3));
    for round in 0..60 {
        let size = 10f64.powf(rng.f64() * 4.5 - 3.0);
        let (east, north) = (rng.f64() * 290.0 - 145.0, rng.f64() * 100.0 - 50.0);
        let vertices = rng.usize(3..8);
        let mut point = || {
            let [x, y] = [east, north].map(|middle| middle + (rng.f64() * 2.0 - 1.0) * size);
            format!("{x} {y}")
        };
        let places: String = (0..50).map(|n| format!(" {} p{n}", point())).collect();
        let corners: String = (0..vertices).map(|_| format!(" {}", point())).collect();
        let search = format!("places{round} BYPOLYGON {vertices}{corners}");
        client.check(&format!("GEOADD places{round}{places}"), "50");
        client.run(&format!("GEOSEARCHSTORE any{round} {search} COUNT 3 ANY"));
        client.run(&format!("GEOSEARCHSTORE near{round} {search} STOREDIST"));
        client.check("WAIT 1 0", "1");
        for options in [
            "WITHDIST",
            "DESC COUNT 2",
            "FROMMEMBER p1",
            "BYBOX 1 1 m",
            "BYPOLYGON 2 0 0 1 1",
        ] {
            let request = format!("GEOSEARCH {search} {options}");
            assert_eq!(tessera.run(&request), client.run(&request), "{request}");
        }
    }
    client.check("HSETEX h NX FIELDS 1 f 1", "1");
    client.check("HSETEX h XX FIELDS 1 f 2", "1");
    client.check("WAIT 1 0", "1");
    assert_same(&valkey, &middle);
}
