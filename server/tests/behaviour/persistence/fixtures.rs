//! Files that earlier versions wrote. Those of 0.1 are for the commands in the `commands.txt` beside them.

use std::path::Path;

use super::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/tessera-0.1");

#[rustfmt::skip]
const DATA: &[(&str, &str)] = &[
    ("DBSIZE", "22"),
    ("MGET text number lasting", r#"["line\r\n\x00\xff", "-299.5", "y"]"#),
    ("GETRANGE compressed 4998 -1", r#""\x00x""#),
    ("PEXPIRETIME lasting", "4000000000000"),
    ("LRANGE list 0 -1", r#"["1", "-70000", "", "b", "script"]"#),
    ("SORT integers", r#"["-2", "1", "70000"]"#),
    ("SORT moved ALPHA", r#"["3", "a", "b"]"#),
    ("ZRANGE zset 0 -1 WITHSCORES", r#"["b", "-inf", "a", "2.5", "7", "3"]"#),
    ("HGETALL hash", r#"(unordered pairs) ["a", "1", "b", "x", "c", "2"]"#),
    ("HMGET timed a b c", r#"["1", "2", "3"]"#),
    ("HPEXPIRETIME timed FIELDS 3 a b c", "[4000000000001, 4000000000002, -1]"),
    ("HLEN large-hash", "600"),
    ("HGET large-hash 600", r#""-600""#),
    ("SCARD large-set", "150"),
    ("ZRANK large-zset 1", "149"),
    ("PFCOUNT visitors", "4"),
    ("GEOHASH places Palermo", r#"["sqc8b49rny0"]"#),
    ("XRANGE stream 2 +", r#"[["2-1", ["a", "2"]], ["3-1", ["b", "3", "c", "4"]]]"#),
    ("XADD stream 4-* a 6", r#""4-2""#),
    ("XPENDING stream g - + 9", r#"[["1-1", "", *, 1], ["2-1", "c", *, 1], ["3-1", "d", *, 1]]"#),
    ("XRANGE produced - +", r#"[[*, ["a", "1"]]]"#),
    ("BF.MEXISTS bloom a c z", "[1, 1, 0]"),
    ("CF.COUNT cuckoo a", "3"),
    ("CMS.QUERY sketch a", "[7]"),
    ("TOPK.LIST top WITHCOUNT", r#"["a", 3, "b", 1]"#),
    ("TDIGEST.BYRANK digest 0 1 2", r#"["1", "2", "9"]"#),
    ("FCALL one 0", "1"),
    ("FCALL two 0", "2"),
    ("SELECT 15", "OK"),
    ("GET far", r#""away!""#),
];

fn assert_has_the_data(folder: &Folder, flags: &[&str]) {
    let (_server, mut client) = folder.start(Program::Tessera { shards: 3 }, flags);
    for (command, reply) in DATA {
        client.check(command, reply);
    }
}

#[test]
fn the_snapshot_of_version_0_1_opens() {
    assert_has_the_data(&Folder::copy_of(Path::new(FOLDER)), &[]);
}

#[test]
fn the_append_only_file_of_version_0_1_opens() {
    let folder = Folder::copy_of(Path::new(FOLDER));
    fs::remove_file(folder.path().join("dump.rdb")).unwrap();
    assert_has_the_data(&folder, APPEND_ONLY);
}

#[test]
fn a_cluster_nodes_annotated_file_opens() {
    let folder = Folder::copy_of(&Path::new(FOLDER).with_file_name("cluster-aof"));
    let (_server, mut client) = folder.start(Program::Tessera { shards: 3 }, APPEND_ONLY);
    client.check("MGET base first", r#"["1", "3"]"#);
    client.check("STRLEN lookalike", "56");
}

/// The `commands.txt` beside it made it.
#[test]
fn a_snapshot_with_arrays_opens() {
    let folder = Folder::copy_of(&Path::new(FOLDER).with_file_name("arrays"));
    let (_server, mut client) = folder.start(Program::Tessera { shards: 3 }, &[]);
    client.check(
        "ARGETRANGE forms 0 6",
        r#"["", "-7", "1.5", "1234567.125", "3.14", "9223372036854775807", "line\r\n\x00\xff."]"#,
    );
    client.check("PEXPIRETIME forms", "4000000000000");
    client.check("ARGET far 18446744073709551614", r#""last""#);
    client.check("ARNEXT far", "(nil)");
    client.check("ARLASTITEMS ring 3", r#"["b", "c", "d"]"#);
    client.check("AROP large 0 9999999 SUM", r#""180300""#);
    client.check("ARGREP large - + GLOB long*long", "[5000000]");
}

#[test]
fn files_with_time_series_open_and_their_rules_go_on() {
    for flags in [&[][..], APPEND_ONLY] {
        let folder = Folder::copy_of(&Path::new(FOLDER).with_file_name("time-series"));
        let (_server, mut client) = folder.start(Program::Tessera { shards: 3 }, flags);
        for (command, reply) in [
            (
                "TS.QUERYINDEX kind=(raw,summary)",
                r#"["area", "empty", "mean", "plain", "raw"]"#,
            ),
            (
                "TS.RANGE raw - + AGGREGATION countall,sum 9999",
                r#"[[0, (status) "9", (status) "47.2"]]"#,
            ),
            (
                "TS.REVRANGE plain - +",
                r#"[[900, (status) "-2.5"], [500, (status) "1"]]"#,
            ),
            ("TS.ADD plain 905 -2", "900"),
            ("TS.GET empty", "[]"),
            ("TS.MADD raw 280 8 raw 320 12", "[280, 320]"),
            ("TS.GET mean", r#"[200, (status) "5.333333333333333"]"#),
            ("TS.GET area", r#"[200, (status) "5"]"#),
            ("TS.GET load_MAX_1000 LATEST", r#"[1000, (status) "2"]"#),
        ] {
            client.check(command, reply);
        }
    }
}

/// The `commands.txt` beside it made it.
#[test]
fn a_snapshot_with_vector_sets_opens() {
    let folder = Folder::copy_of(&Path::new(FOLDER).with_file_name("vector-sets"));
    let (_server, mut client) = folder.start(Program::Tessera { shards: 3 }, &[]);
    for (command, reply) in [
        ("VSIM circle ELE 300 COUNT 1 EF 10", r#"["300"]"#),
        (
            "VSIM circle ELE 300 COUNT 2 FILTER .n%100==7",
            r#"["307", "207"]"#,
        ),
        ("VCARD circle", "599"),
        ("VEMB reduced a", r#"["5", "-1"]"#),
        ("VSIM reduced VALUES 4 4 -3 2 1", r#"["b", "a"]"#),
        ("VEMB bits a", r#"["1", "-1", "1"]"#),
        (
            "VEMB bytes a RAW",
            r#"[int8, "\x7f\xc0\x00", "142.2...", "0.893..."]"#,
        ),
        ("PEXPIRETIME bits", "4000000000000"),
    ] {
        client.check(command, reply);
    }
}

#[test]
fn a_snapshot_in_valkeys_dialect_opens() {
    let folder = Folder::copy_of(&Path::new(FOLDER).with_file_name("valkey-dialect"));
    let (_server, mut client) = folder.start(Program::Tessera { shards: 3 }, &[]);
    client.check("HPEXPIRETIME timed FIELDS 2 a b", "[-1, 4000000000001]");
    client.check("XRANGE stream - +", r#"[["1-1", ["f", "v"]]]"#);
}

#[test]
fn a_snapshot_of_json_documents_opens() {
    let folder = Folder::copy_of(&Path::new(FOLDER).with_file_name("json"));
    let (_server, mut client) = folder.start(Program::Tessera { shards: 3 }, &[]);
    for (command, reply) in [
        ("DBSIZE", "4"),
        (
            "JSON.GET small",
            r#""{\"s\":\"\xc3\xa9\\n\",\"n\":[-1,18446744073709551615,0.5,100000.5,0.1],\"o\":{\"t\":true,\"z\":null}}""#,
        ),
        ("PEXPIRETIME small", "4000000000000"),
        ("JSON.GET scalar", r#""-18""#),
        (
            "JSON.GET typed",
            r#""[[0.1,2.0],[0.1,2.0],[0.1,2.0],[0.1,2.0]]""#,
        ),
        (
            "JSON.GET typed $[*][0]",
            r#""[0.0999755859375,0.10009765625,0.10000000149011612,0.1]""#,
        ),
        ("JSON.ARRLEN large list", "5000"),
        ("JSON.OBJLEN large map", "5000"),
        ("JSON.GET large $.list[?(@.id>4998)].id", r#""[4999,5000]""#),
        ("JSON.GET large map.m4321", r#""4321""#),
    ] {
        client.check(command, reply);
    }
}
