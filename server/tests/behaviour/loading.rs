//! Starting from files that Redis and Valkey wrote, whole, torn and damaged.

use std::fs;
use std::path::Path;

use tessera_protocol::Frame;

use crate::support::client::{Client, request};
use crate::support::folder::Folder;
use crate::support::server::{Program, Server};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/peers");
const TESSERA: Program = Program::Tessera { shards: 3 };
const APPEND_ONLY: &[&str] = &["--appendonly", "yes"];
const MANIFEST: &str = "appendonlydir/appendonly.aof.manifest";
const BASE: &str = "appendonlydir/appendonly.aof.2.base.rdb";
const INCREMENT: &str = "appendonlydir/appendonly.aof.2.incr.aof";

const READS: &str = "DBSIZE;MGET text 7 70000 aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa lasting;\
    PEXPIRETIME lasting;LRANGE list 0 -1;SORT integers;SORT moved ALPHA;SORT large-set;\
    ZRANGE zset 0 -1 WITHSCORES;ZRANGE large-zset 0 -1 WITHSCORES;HGETALL hash;\
    HMGET large-hash a b c d e;HMGET timed a b c;HPEXPIRETIME timed FIELDS 3 a b c;\
    HPEXPIRETIME large-timed FIELDS 2 a e;PFCOUNT visitors;XRANGE stream - +;XPENDING stream g;\
    XGROUP CREATECONSUMER stream g idle;XREADGROUP GROUP g e STREAMS stream >;XLEN empty;\
    XLEN produced;FUNCTION LIST WITHCODE;FCALL two 0;SELECT 15;GET far;SELECT 0";

fn written_by(peer: &str) -> Folder {
    Folder::copy_of(&Path::new(FIXTURES).join(peer))
}

fn contents(client: &mut Client) -> Vec<(&'static str, Frame)> {
    READS
        .split(';')
        .zip(client.pipeline(READS.split(';')))
        .collect()
}

/// The contents after the commands that the peer ran.
fn expected_of(peer: &str) -> Vec<(&'static str, Frame)> {
    let server = Server::tessera(1, &[]);
    let mut client = server.connect();
    let lines = fs::read_to_string(Path::new(FIXTURES).join("commands.txt")).unwrap();
    for line in lines
        .lines()
        .filter(|line| !line.starts_with('#') && *line != "BGREWRITEAOF")
    {
        let (peers, command) = line.split_once(": ").unwrap_or((peer, line));
        if peers.split(' ').any(|start| peer.starts_with(start)) {
            assert!(!matches!(client.run(command), Frame::Error(_)), "{command}");
        }
    }
    contents(&mut client)
}

#[test]
fn the_files_of_each_peer_load() {
    for peer in ["redis-6.2", "redis-7.4", "redis-8.8", "valkey-9.1"] {
        let (folder, expected) = (written_by(peer), expected_of(peer));
        assert_eq!(
            contents(&mut folder.start(TESSERA, &[]).1),
            expected,
            "{peer}"
        );
        fs::remove_file(folder.path().join("dump.rdb")).unwrap();
        assert_eq!(
            contents(&mut folder.start(TESSERA, APPEND_ONLY).1),
            expected,
            "{peer}"
        );
    }
}

#[test]
fn the_append_only_file_wins_and_the_snapshot_stands_in_for_it() {
    let folder = written_by("redis-8.8");
    folder.write(INCREMENT, request(&["SET", "newer", "1"]));
    folder.start(TESSERA, &[]).1.check("GET newer", "(nil)");
    folder
        .start(TESSERA, APPEND_ONLY)
        .1
        .check("GET newer", r#""1""#);
    fs::remove_dir_all(folder.path().join("appendonlydir")).unwrap();
    let (server, mut client) = folder.start(TESSERA, APPEND_ONLY);
    client.check("GET lasting", r#""y""#);
    assert!(server.log().contains("There is no append-only file"));
}

#[test]
fn a_single_file_is_upgraded_even_after_an_interruption() {
    for is_interrupted in [false, true] {
        let folder = written_by("redis-6.2");
        let single = folder.read("appendonly.aof");
        if is_interrupted {
            folder.write(MANIFEST, "file appendonly.aof seq 1 type b\n");
        }
        folder
            .start(TESSERA, APPEND_ONLY)
            .1
            .check("SET later 1", "OK");
        assert!(!folder.path().join("appendonly.aof").exists());
        assert_eq!(folder.read("appendonlydir/appendonly.aof"), single);
        let (_server, mut client) = folder.start(TESSERA, APPEND_ONLY);
        client.check("MGET lasting later", r#"["y", "1"]"#);
    }
}

fn torn_transaction() -> Vec<u8> {
    let commands = [request(&["MULTI"]), request(&["SET", "half", "1"])];
    [&commands.concat()[..], b"*2\r\n$3\r\nDE"].concat()
}

#[test]
fn a_torn_transaction_is_cut_off_and_later_writes_last() {
    let folder = written_by("redis-8.8");
    let whole = folder.read(INCREMENT);
    folder.write(INCREMENT, [whole.clone(), torn_transaction()].concat());
    let (server, mut client) = folder.start(TESSERA, APPEND_ONLY);
    assert!(server.log().contains("ended in an unfinished transaction"));
    assert_eq!(folder.read(INCREMENT), whole);
    client.check("SET later 1", "OK");
    drop(server);
    let (_server, mut client) = folder.start(TESSERA, APPEND_ONLY);
    client.check("MGET lasting half later", r#"["y", (nil), "1"]"#);
}

/// Asserts that the server names the file and the cause, and changes none of the files.
#[track_caller]
fn assert_refused(folder: &Folder, flags: &[&str], name: &str, cause: &str) {
    let before = folder.files();
    let log = folder.complaint(flags);
    assert!(log.contains(&format!("{name:?}{cause}")), "{log}");
    for (name, bytes) in before {
        assert_eq!(folder.read(name), bytes);
    }
}

#[test]
fn a_tear_is_refused_on_request_and_before_the_last_part() {
    let folder = written_by("redis-8.8");
    folder.write(INCREMENT, torn_transaction());
    let cause = " at offset 0: it ends in an unfinished transaction";
    let strict = [APPEND_ONLY, &["--aof-load-truncated", "no"]].concat();
    assert_refused(&folder, &strict, INCREMENT, cause);
    folder.write(
        MANIFEST,
        [&folder.read(MANIFEST)[..], b"file next seq 3 type i\n"].concat(),
    );
    assert_refused(&folder, APPEND_ONLY, "appendonlydir/next", ": No such file");
    folder.write("appendonlydir/next", "");
    assert_refused(&folder, APPEND_ONLY, INCREMENT, cause);
}

#[test]
fn a_malformed_end_is_cut_off_if_it_is_shorter_than_the_setting() {
    let with_limit = |bytes| [APPEND_ONLY, &["--aof-load-corrupt-tail-max-size", bytes]].concat();
    let whole = request(&["SET", "whole", "1"]);
    let open = [request(&["MULTI"]), request(&["SET", "half", "1"])].concat();
    for (before, tail) in [
        (&[][..], &[0; 30][..]),
        (&[], b"?\r\n*3\r\n$3\r\nSET\r\n$1\r\nh\r\n$1\r\n1\r\n"),
        (
            &open,
            b"*2\r\n$3\r\nDE\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0",
        ),
    ] {
        let folder = written_by("redis-8.8");
        folder.write(INCREMENT, [&whole, before, tail].concat());
        assert_refused(&folder, &with_limit("30"), INCREMENT, " at offset ");
        let (server, mut client) = folder.start(TESSERA, &with_limit("31"));
        assert!(server.log().contains("ended in malformed bytes"));
        assert_eq!(folder.read(INCREMENT), whole);
        client.check("SET later 1", "OK");
        drop(server);
        let (_server, mut client) = folder.start(TESSERA, APPEND_ONLY);
        client.check("MGET whole half h later", r#"["1", (nil), (nil), "1"]"#);
    }

    let folder = written_by("redis-8.8");
    folder.write(INCREMENT, request(&["UNKNOWN"]));
    assert_refused(&folder, &with_limit("100"), INCREMENT, " at offset 0");
    folder.write(INCREMENT, "?");
    folder.write("appendonlydir/next", "");
    folder.write(
        MANIFEST,
        [&folder.read(MANIFEST)[..], b"file next seq 3 type i\n"].concat(),
    );
    assert_refused(&folder, &with_limit("100"), INCREMENT, " at offset 0");
}

#[test]
fn a_transfers_mark_or_zeros_may_follow_a_snapshot_but_no_data() {
    let folder = written_by("redis-8.8");
    let snapshot = folder.read("dump.rdb");
    for filler in [&[b'a'; 40][..], &[0; 512]] {
        folder.write("dump.rdb", [&snapshot, filler].concat());
        folder.start(TESSERA, &[]).1.check("GET lasting", r#""y""#);
    }
    for data in [&request(&["SET", "a", "1"])[..], &[0; 512]] {
        folder.write("dump.rdb", [&snapshot, data, b"x"].concat());
        assert_refused(&folder, &[], "dump.rdb", " at offset ");
    }
}

#[test]
fn an_empty_dbfilename_loads_nothing_and_cannot_be_saved() {
    let folder = written_by("redis-8.8");
    let before = folder.files();
    let (server, mut client) = folder.start(TESSERA, &["--dbfilename", "", "--save", "900 1"]);
    client.check("DBSIZE", "0");
    client.check("SET a 1", "OK");
    client.check("SAVE", "(error) ERR...");
    assert!(server.log().contains("not saved: dbfilename is empty"));
    assert_eq!(folder.files(), before);
}

#[test]
fn damage_stops_the_server_and_leaves_the_files() {
    for (peer, name, flags) in [
        ("valkey-9.1", "dump.rdb", &[][..]),
        ("valkey-9.1", BASE, APPEND_ONLY),
        ("valkey-9.1", INCREMENT, APPEND_ONLY),
        ("valkey-9.1", MANIFEST, APPEND_ONLY),
        ("redis-6.2", "appendonly.aof", APPEND_ONLY),
    ] {
        let folder = written_by(peer);
        let mut bytes = folder.read(name);
        *bytes.last_mut().unwrap() ^= 1;
        folder.write(name, bytes);
        assert_refused(&folder, flags, name, " at offset ");
    }
}

#[test]
fn a_database_beyond_the_setting_stops_the_server() {
    let log = written_by("redis-7.4").complaint(&["--databases", "15"]);
    assert!(
        log.contains("database 15, but the setting 'databases' is 15"),
        "{log}"
    );
}

#[test]
fn a_large_key_of_any_type_loads_in_little_more_than_its_own_memory() {
    let grown = |call| {
        let script = format!("for i = 1, 64000 do redis.call({call}) end");
        format!(r#"EVAL "local text = ('x'):rep(990) {script}" 1 k"#)
    };
    for (commands, compression) in [
        (grown("'rpush', 'k', text"), "no"),
        (grown("'sadd', 'k', text .. i"), "no"),
        (grown("'zadd', 'k', i, text .. i"), "no"),
        (grown("'hset', 'k', i, text"), "no"),
        (grown("'xadd', 'k', '*', 'f', text"), "no"),
        ("SETRANGE k 64000000 x".into(), "no"),
        ("SETRANGE k 64000000 x".into(), "yes"),
        ("BF.RESERVE k 0.01 46000000".into(), "no"),
        ("CF.RESERVE k 64000000".into(), "no"),
        ("CMS.INITBYDIM k 4000000 4".into(), "no"),
        ("TOPK.RESERVE k 10 2000000 4 0.9".into(), "no"),
    ] {
        let folder = Folder::new();
        let (server, mut client) = folder.start(TESSERA, &["--rdbcompression", compression]);
        let empty = server.process_size("VmHWM");
        client.run(&commands);
        client.check("SAVE", "OK");
        drop(server);
        let (server, mut client) = folder.start(TESSERA, &[]);
        let data = client.integer("MEMORY USAGE k") as u64;
        let peak = server.process_size("VmHWM") - empty;
        assert!(data > 60_000_000, "{commands}: {data}");
        assert!(peak < data + data / 3, "{commands}: {peak} for {data}");
    }
}

#[test]
fn a_reload_of_a_damaged_snapshot_leaves_the_data() {
    let folder = written_by("redis-8.8");
    let (_server, mut client) = folder.start(TESSERA, &["--enable-debug-command", "yes"]);
    let (before, mut bytes) = (contents(&mut client).remove(0), folder.read("dump.rdb"));
    *bytes.last_mut().unwrap() ^= 1;
    folder.write("dump.rdb", bytes);
    client.check(
        "DEBUG RELOAD NOSAVE",
        "(error) ERR ...checksum does not match",
    );
    assert_eq!(client.run(before.0), before.1);
}
