//! The append-only file: what it records, its rewrites, and switching it on and off.

use tessera_protocol::Frame;

use super::*;
use crate::support::client::request;
use crate::support::eventually;

const STARTED: &str = r#"(status) "Background append only file rewriting started""#;

fn text(folder: &Folder, name: &str) -> String {
    String::from_utf8_lossy(&folder.read(name)).into_owned()
}

/// Asserts that these reads get the same replies after a kill and a restart.
#[track_caller]
fn assert_replays(flags: &[&str], act: impl FnOnce(&mut Client, &mut Client), reads: &str) {
    let folder = Folder::new();
    let (server, mut client) = folder.start(TESSERA, &[APPEND_ONLY, flags].concat());
    act(&mut client, &mut server.connect());
    let before = server.connect().pipeline(reads.split(';'));
    assert!(
        !before.iter().any(|reply| matches!(reply, Frame::Error(_))),
        "{before:?}"
    );
    drop(server);
    let (_server, mut client) = folder.start(Program::Tessera { shards: 3 }, APPEND_ONLY);
    assert_eq!(client.pipeline(reads.split(';')), before);
}

#[test]
fn chance_time_and_waiters_replay_to_the_same_data() {
    let writes = "SADD set 1 2 3 4 5 6 7 8 9;SPOP set 4;INCRBYFLOAT float 0.1;SET timed 1 EX 999;\
        HSET hash a 1 b 2;HEXPIRE hash 999 FIELDS 1 a;XADD stream * a 1;XADD stream * a 2;\
        XGROUP CREATE stream g 0;XREADGROUP GROUP g c COUNT 1 STREAMS stream >;\
        EVAL \"redis.call('set', 'clock', redis.call('time')[2])\" 0;RPUSH from a b;SET brief 5 PX 1";
    let act = |client: &mut Client, waiter: &mut Client| {
        waiter.send(&["BLMOVE", "from", "to", "LEFT", "LEFT", "0"]);
        assert!(eventually(|| client.info("blocked_clients") == 1));
        client.pipeline(writes.split(';'));
        waiter.expect(r#""a""#);
        client.wait_for("EXISTS brief", "0");
        client.check("INCR brief", "1");
    };
    let reads = "SORT set;MGET float clock brief;PEXPIRETIME timed;HPEXPIRETIME hash FIELDS 2 a b;\
        XRANGE stream - +;XPENDING stream g;XINFO GROUPS stream;LRANGE from 0 -1;LRANGE to 0 -1";
    assert_replays(&[], act, reads);
}

#[test]
fn evictions_replay() {
    let act = |client: &mut Client, _: &mut Client| {
        fill(client, 10_000, "");
        let limit = client.info("used_memory") - 300_000;
        client.check(&format!("CONFIG SET maxmemory {limit}"), "OK");
        assert!(eventually(|| client.info("evicted_keys") > 0));
        client.check("CONFIG SET maxmemory 0", "OK");
    };
    assert_replays(&["--maxmemory-policy", "allkeys-random"], act, "DBSIZE");
}

#[test]
fn changes_to_functions_replay() {
    let load = |client: &mut Client, name: &str, value: u8| {
        let source = format!(
            "#!lua name={name}\nredis.register_function('{name}', function() return {value} end)"
        );
        client.call(&["FUNCTION", "LOAD", "REPLACE", &source]);
    };
    let act = |client: &mut Client, _: &mut Client| {
        load(client, "restored", 1);
        let Frame::Bulk(payload) = client.run("FUNCTION DUMP") else {
            panic!("FUNCTION DUMP gives no string");
        };
        load(client, "flushed", 2);
        client.check("BGREWRITEAOF", STARTED);
        await_rewrites(client);
        client.check("FUNCTION FLUSH ASYNC", "OK");
        for (name, value) in [("replaced", 3), ("deleted", 4), ("replaced", 5)] {
            load(client, name, value);
        }
        client.pipeline([
            "MULTI",
            "FUNCTION DELETE deleted",
            "FUNCTION DELETE none",
            "SET a 1",
            "EXEC",
        ]);
        client.check("FUNCTION LOAD nonsense", "(error) ERR ...");
        for expected in ["OK", "(error) ERR ..."] {
            client.send(&[&b"FUNCTION"[..], b"RESTORE", &payload]);
            client.expect(expected);
        }
        client.check("FUNCTION LIST", "[*, *]");
    };
    let reads = "FUNCTION LIST WITHCODE;FCALL restored 0;FCALL replaced 0;GET a";
    assert_replays(&[], act, reads);
}

#[test]
fn a_pfadd_that_failed_midway_replays() {
    let act = |client: &mut Client, _: &mut Client| {
        // It has only the first half of its registers.
        let corrupt = [&b"HYLL\x01"[..], &[0; 11], b"\x5f\xff"].concat();
        for item in 0..20 {
            client.call(&[b"SET", format!("h{item}").as_bytes(), &corrupt]);
            let line = format!("PFADD h{item} {item} a b c d e f g h");
            client.check(&line, "(error) INVALIDOBJ ...");
        }
        assert!((0..20).any(|item| client.integer(&format!("STRLEN h{item}")) > 18));
    };
    let reads: Vec<_> = (0..20).map(|item| format!("GET h{item}")).collect();
    assert_replays(&[], act, &reads.join(";"));
}

#[test]
fn renamed_commands_load_under_either_name() {
    let folder = Folder::new();
    let flags = [APPEND_ONLY, &["--rename-command", "incr", "bump"]].concat();
    folder.start(TESSERA, &flags).1.check("BUMP n", "1");
    assert!(
        !text(&folder, FIRST_INCREMENT)
            .to_lowercase()
            .contains("bump")
    );
    let (as_by_redis, own) = (request(&["BUMP", "n"]), folder.read(FIRST_INCREMENT));
    let torn = [&request(&["MULTI"])[..], &as_by_redis].concat();
    folder.write(FIRST_INCREMENT, [own, as_by_redis, torn].concat());
    let log = folder.complaint(APPEND_ONLY);
    assert!(log.contains(&format!(
        "tessera-server: cannot load {FIRST_INCREMENT:?} at offset"
    )));
    folder.start(TESSERA, &flags).1.check("GET n", r#""2""#);
}

#[test]
fn a_rewrite_leaves_one_base_and_one_increment() {
    let folder = Folder::new();
    let flags = [APPEND_ONLY, &["--aof-timestamp-enabled", "yes"]].concat();
    let (server, mut client) = folder.start(TESSERA, &flags);
    client.pipeline(["INCR n"; 500]);
    assert!(text(&folder, FIRST_INCREMENT).starts_with("#TS:"));
    let (long, rewrites) = (client.info("aof_current_size"), client.info("aof_rewrites"));
    client.check("BGREWRITEAOF", STARTED);
    await_rewrites(&mut client);
    assert_eq!(client.info("aof_rewrites"), rewrites + 1);
    client.pipeline(["SELECT 3", "SET far 1"]);

    let [base, increment] = ["base.rdb", "incr.aof"].map(|kind| format!("appendonly.aof.2.{kind}"));
    let manifest = text(&folder, MANIFEST);
    assert_eq!(
        manifest,
        format!("file {base} seq 2 type b\nfile {increment} seq 2 type i\n")
    );
    let sizes: Vec<_> = (folder.files().values())
        .map(|bytes| bytes.len() as u64)
        .collect();
    assert!(sizes.len() == 3 && sizes[0] < long);
    assert_eq!(client.info("aof_base_size"), sizes[0]);
    assert_eq!(client.info("aof_current_size"), sizes[0] + sizes[1]);
    client.await_info("aof_enabled:1 aof_last_bgrewrite_status:ok aof_last_write_status:ok");
    drop(server);
    let (_server, mut client) = folder.start(TESSERA, APPEND_ONLY);
    assert_eq!(client.info("aof_current_size"), sizes[0] + sizes[1]);
    client.check("GET n", r#""500""#);
    client.check("SELECT 3", "OK");
    client.check("GET far", r#""1""#);
}

#[test]
fn growth_brings_a_rewrite() {
    let folder = Folder::new();
    let flags = [
        "--appendonly",
        "yes",
        "--auto-aof-rewrite-min-size",
        "50kb",
        "--auto-aof-rewrite-percentage",
        "0",
    ];
    let (server, mut client) = folder.start(TESSERA, &flags);
    let rewrites = client.info("aof_rewrites");
    fill(&mut client, 1000, "a");
    assert_eq!(client.info("aof_rewrites"), rewrites);
    client.check("CONFIG SET auto-aof-rewrite-percentage 100", "OK");
    client.await_info(&format!("aof_rewrites:{}", rewrites + 1));
    fill(&mut client, 1000, "b");
    client.await_info(&format!("aof_rewrites:{}", rewrites + 2));
    drop(server);
    let (_server, mut client) = folder.start(TESSERA, APPEND_ONLY);
    client.check("GET key:999", r#""...b""#);
}

#[test]
fn it_can_be_switched_on_and_off() {
    let folder = Folder::new();
    let flags = ["--appendfilename", "my log", "--appenddirname", "logs"];
    let (_server, mut client) = folder.start(TESSERA, &flags);
    let check_saved = |expected| {
        let copy = Folder::copy_of(folder.path());
        let (_server, mut saved) = copy.start(TESSERA, &[APPEND_ONLY, &flags].concat());
        saved.check("GET n", expected);
    };
    let [on, off] = ["CONFIG SET appendonly yes", "CONFIG SET appendonly no"];
    client.pipeline(["INCR n", on, "INCR n"]);
    await_rewrites(&mut client);
    client.check("INCR n", "3");
    check_saved(r#""3""#);

    // The save comes after the file is closed.
    client.pipeline([off, "SAVE", "INCR n"]);
    client.await_info("aof_enabled:0");
    check_saved(r#""3""#);
    client.check("BGREWRITEAOF", STARTED);
    await_rewrites(&mut client);
    client.check("INCR n", "5");
    check_saved(r#""4""#);

    client.pipeline([on, "INCR n", off, "INCR n", on, "INCR n", off, on, "SAVE"]);
    await_rewrites(&mut client);
    client.check("INCR n", "9");
    check_saved(r#""9""#);
}

#[test]
fn a_rewrite_under_way_refuses_or_puts_off_other_tasks() {
    let folder = Folder::new();
    let (_server, mut client) = folder.start(TESSERA, APPEND_ONLY);
    let stall = Stall::at(&folder, BASE_DRAFT);
    client.check("BGREWRITEAOF", STARTED);
    client.check(
        "BGREWRITEAOF",
        "(error) ERR Background append only file rewriting already in progress",
    );
    client.check("BGSAVE", "(error) ERR Another child process is active ...");
    client.check(
        "BGSAVE SCHEDULE",
        r#"(status) "Background saving scheduled""#,
    );
    client.await_info("aof_rewrite_in_progress:1 rdb_saves:0");
    stall.drain();
    client.await_info("rdb_saves:1 aof_last_bgrewrite_status:err");
}

#[test]
fn a_rewrite_lists_no_increment_without_what_came_before_it() {
    let folder = Folder::new();
    let (_server, mut client) = folder.start(TESSERA, APPEND_ONLY);
    fill(&mut client, 2000, "");
    fs::remove_file(folder.path().join(MANIFEST)).unwrap();
    let stall = Stall::at(&folder, BASE_DRAFT);
    client.check("BGREWRITEAOF", STARTED);
    let mut draft = stall.open();
    draft.read_exact(&mut [0]).unwrap();
    assert!(!folder.path().join(MANIFEST).exists());
    drop(draft);
    assert!(eventually(|| folder.path().join(MANIFEST).exists()));
    await_rewrites(&mut client);
    Folder::copy_of(folder.path())
        .start(TESSERA, APPEND_ONLY)
        .1
        .check("DBSIZE", "2000");
}
