//! Indexes in snapshots and append-only files.

use std::fs;
use std::path::Path;

use super::*;
use crate::support::folder::Folder;
use crate::support::server::Program;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/search");
const APPEND_ONLY: &[&str] = &["--appendonly", "yes"];

/// What holds after the fixture's `commands.txt`.
#[rustfmt::skip]
const ANSWERS: &[(&str, &str)] = &[
    ("FT._LIST", "[books, points]"),
    ("DBSIZE", "6"),
    ("FT.DICTDUMP names", r#"["Ada", "bo"]"#),
    ("FT.SUGGET hints ka WITHSCORES WITHPAYLOADS", r#"["Katze", "2", "7", "kahn!", "0.5", (nil)]"#),
    ("FT.SEARCH library katze NOCONTENT", r#"[1, "book:1"]"#),
    ("FT.SEARCH old *", "(error) SEARCH_INDEX_NOT_FOUND ..."),
    ("FT.SEARCH books kahn NOCONTENT WITHSCORES SCORER DOCSCORE", r#"[1, "tome:2", "0.5"]"#),
    (r#"FT.SEARCH books "@kind:{Tier} @place:[10 50 1 km] *unde" NOCONTENT"#, r#"[1, "book:1"]"#),
    ("FT.SEARCH books @kind:{tier}", "[0]"),
    (r#"FT.SEARCH books '@kind:{""} -ismissing(@year)' NOCONTENT DIALECT 2"#, r#"[1, "tome:2"]"#),
    ("FT.INFO books", r#"[*, *, index_options, [NOHL], ..., stopwords_list, ["und"], ...]"#),
    ("FT.INFO points", "[..., attributes, [[..., FLAT, ...], [..., M, 5, ...], [..., LVQ4, ...]], ...]"),
    (r#"FT.SEARCH points "*=>[KNN 1 @flat $v]" PARAMS 2 v "\x08\x08" NOCONTENT DIALECT 2"#, r#"[1, "point:2"]"#),
    (r#"FT.SEARCH points "*=>[KNN 1 @graph $v]" PARAMS 2 v "\x08\x08" NOCONTENT DIALECT 2"#, r#"[1, "point:2"]"#),
    (r#"FT.SEARCH points "*=>[KNN 1 @vamana $v]" PARAMS 2 v "\x00\x00\x00\x00" NOCONTENT DIALECT 2"#, r#"[1, "point:1"]"#),
];

fn start_in(folder: &Folder, shards: usize, flags: &[&str]) -> (Server, Client) {
    folder.start(
        Program::Tessera { shards },
        &[flags, &["--search-timeout", "0"]].concat(),
    )
}

#[track_caller]
fn assert_answers(folder: &Folder, flags: &[&str]) {
    let (_server, mut client) = start_in(folder, 3, flags);
    for (command, reply) in ANSWERS {
        client.check(command, reply);
    }
}

#[test]
fn the_files_of_an_earlier_version_open() {
    for flags in [&[][..], APPEND_ONLY] {
        assert_answers(&Folder::copy_of(Path::new(FIXTURE)), flags);
    }
}

#[test]
fn indexes_survive_a_restart_with_other_shards() {
    let commands = fs::read_to_string(format!("{FIXTURE}/commands.txt")).unwrap();
    for (flags, last) in [
        (&[][..], "SAVE"),
        (APPEND_ONLY, "PING"),
        (APPEND_ONLY, "BGREWRITEAOF"),
    ] {
        let folder = Folder::new();
        let (server, mut client) = start_in(&folder, 4, flags);
        client.pipeline(commands.lines().chain([last]));
        client.await_info("aof_rewrite_scheduled:0 aof_rewrite_in_progress:0");
        drop(server);
        assert_answers(&folder, flags);
    }
}

fn recorded_by_redis(lines: &[&str]) -> Folder {
    let folder = Folder::new();
    folder.write(
        "appendonly.aof",
        Vec::from_iter(lines.iter().flat_map(|line| encoded(line))),
    );
    folder
}

#[test]
fn an_index_of_redis_keeps_the_features_that_tessera_lacks() {
    let folder = recorded_by_redis(&[
        "_FT._CREATEIFNX people SCHEMA name TEXT PHONETIC dm:en job TEXT",
        "_FT._ALTERIFNX people SCHEMA ADD plot GEOSHAPE FLAT age NUMERIC",
        "_FT._CREATEIFNX poems LANGUAGE chinese SCHEMA job TEXT age NUMERIC",
        "HSET jon name Jon job baker age 40 plot \"POINT(1 1)\"",
    ]);
    let found = r#"[1, "jon"]"#;
    for flags in [APPEND_ONLY, &[], &[]] {
        let (server, mut client) = start_in(&folder, 2, flags);
        for (request, reply) in [
            (r#"people "@job:baker @age:[40 40]""#, found),
            (r#"people "@name:jon=>{$phonetic:false}""#, found),
            (
                "people @name:john",
                "(error) SEARCH_TYPE_UNSUP PHONETIC ...",
            ),
            (
                r#"people "@plot:[WITHIN $area]""#,
                "(error) SEARCH_TYPE_UNSUP GEOSHAPE ...",
            ),
            (r#"poems "@age:[40 40]""#, found),
            ("poems baker", "(error) SEARCH_TYPE_UNSUP Chinese ..."),
        ] {
            client.check(&format!("FT.SEARCH {request} NOCONTENT DIALECT 2"), reply);
        }
        let log = server.log();
        for warning in [
            "\"people\" uses GEOSHAPE",
            "PHONETIC",
            "\"poems\" uses Chinese",
        ] {
            assert!(log.contains(warning), "{warning}");
        }
        client.check("SAVE", "OK");
    }
}

#[test]
fn keys_load_without_the_indexes_that_cannot_be_read() {
    let folder = Folder::copy_of(Path::new(FIXTURE));
    let mut file = folder.read("dump.rdb");
    let at = file.windows(5).position(|it| it == b"JSON\0").unwrap();
    file[at..at + 4].copy_from_slice(b"YAML");
    // A checksum of zero is not checked.
    let end = file.len() - 8;
    file[end..].fill(0);
    folder.write("dump.rdb", file);
    let (server, mut client) = start_in(&folder, 2, &[]);
    client.check("FT._LIST", "[books]");
    client.check("DBSIZE", "6");
    assert!(server.log().contains("Dropped the search index \"points\""));
}
