//! SAVE, BGSAVE, save points, and what a snapshot holds.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use tessera_protocol::Frame;

use super::*;
use crate::support::eventually;
use crate::support::notation::show;

#[test]
fn a_save_is_counted_and_found_at_the_next_start() {
    let folder = Folder::new();
    let flags = ["--dbfilename", "my data.rdb"];
    let (server, mut client) = folder.start(TESSERA, &flags);
    let started = client.integer("LASTSAVE");
    client.pipeline(["MSET a 1 b 2 c 3", "SET brief 1 PX 3600000", "SET old 1"]);
    client.await_info("rdb_changes_since_last_save:5 rdb_saves:0");
    client.await_info("rdb_last_bgsave_time_sec:-1 aof_enabled:0");
    client.check("SAVE", "OK");
    client.await_info("rdb_changes_since_last_save:0 rdb_saves:1");
    assert!(eventually(|| {
        client.check("SAVE", "OK");
        client.integer("LASTSAVE") > started
    }));
    assert_eq!(
        client.info("rdb_last_save_time") as i64,
        client.integer("LASTSAVE")
    );

    let replies = client.pipeline(["DEL old", "BGSAVE", "SET late 1"]);
    assert_eq!(
        replies[1],
        Frame::Status("Background saving started".into())
    );
    client.await_info("rdb_bgsave_in_progress:0");
    client.await_info("rdb_last_bgsave_status:ok rdb_changes_since_last_save:1");
    drop(server);
    assert!(folder.files().keys().eq(["my data.rdb"]));

    let (_server, mut client) = folder.start(TESSERA, &flags);
    client.check("MGET a c old late", r#"["1", "3", (nil), (nil)]"#);
    client.check("TTL brief", "(integer) 3000..3600");
    client.await_info("loading:0 rdb_last_load_keys_loaded:4 rdb_changes_since_last_save:0");
}

#[test]
fn a_save_point_needs_both_its_time_and_its_changes() {
    let folder = Folder::new();
    let (_server, mut client) = folder.start(TESSERA, &["--save", "3600 1 1 3"]);
    client.check("MSET a 1 b 2", "OK");
    assert!(eventually(|| client.info("uptime_in_seconds") >= 2));
    assert_eq!(client.info("rdb_saves"), 0);
    client.check("SET c 3", "OK");
    client.await_info("rdb_saves:1 rdb_changes_since_last_save:0");
    with_snapshot(&folder.read("dump.rdb"), 1, |saved| {
        saved.check("DBSIZE", "3")
    });
}

#[test]
fn flushall_brings_a_snapshot_only_under_save_points() {
    let folder = Folder::new();
    let (_server, mut client) = folder.start(TESSERA, &[]);
    client.pipeline(["FLUSHALL", "SET a 1", "SAVE", "CONFIG SET save '3600 1'"]);
    client.pipeline(["SELECT 1", "FLUSHDB", "SAVE"]);
    assert_eq!(client.info("rdb_saves"), 2);
    client.check("FLUSHALL", "OK");
    client.await_info("rdb_saves:3");
    with_snapshot(&folder.read("dump.rdb"), 1, |saved| {
        saved.check("DBSIZE", "0")
    });

    // That save is no reason to refuse or put off the client's own.
    for (command, answer) in [("SAVE", "OK"), ("BGSAVE", "Background saving started")] {
        let replies = client.pipeline(["FLUSHALL", command]);
        assert_eq!(replies[1], Frame::Status(answer.into()));
    }
}

#[test]
fn a_save_holds_up_only_its_caller_and_other_saves() {
    let folder = Folder::new();
    let (server, mut client) = folder.start(TESSERA, &[]);
    let (stall, mut saver) = (Stall::at(&folder, DUMP_DRAFT), server.connect());
    saver.send(&["SAVE"]);
    client.await_info("rdb_bgsave_in_progress:1");
    client.check("SET a 1", "OK");
    for command in ["SAVE", "BGSAVE", "BGSAVE SCHEDULE"] {
        client.check(command, "(error) ERR Background save already in progress");
    }
    client.check("BGSAVE NOW", "(error) ERR syntax error");
    client.check(
        "BGREWRITEAOF",
        r#"(status) "Background append only file rewriting scheduled""#,
    );
    client.await_info("aof_rewrite_scheduled:1");
    stall.drain();
    saver.expect("(error) ERR");
    client.await_info("aof_rewrites:1 rdb_last_bgsave_status:err");
}

#[test]
fn a_snapshot_keeps_its_instant_and_loads_under_any_shard_count() {
    let folder = Folder::new();
    let (_server, mut client) = folder.start(TESSERA, &[]);
    fill(&mut client, 20_000, "old");
    client.pipeline(["RPUSH list a b", "SELECT 1", "SET far 1", "SELECT 0"]);
    let stall = Stall::at(&folder, DUMP_DRAFT);
    client.run("BGSAVE");
    fill(&mut client, 5000, "new");
    client.pipeline([
        "LPOP list",
        "RENAME key:19999 moved",
        "DEL key:19998",
        "SWAPDB 0 1",
    ]);
    client.pipeline(["DEL far", "SELECT 1", "PEXPIRE key:19997 1", "FLUSHALL"]);
    client.run(r##"FUNCTION LOAD "#!lua name=l\nredis.register_function('f', function() end)""##);
    fill(&mut client, 100, "newer");
    let bytes = stall.drain();

    let count_old = "local n = 0 for _, key in ipairs(redis.call('keys', 'key:*')) do \
        if redis.call('getrange', key, -3, -1) == 'old' then n = n + 1 end end return n";
    for shards in [1, 4, 7] {
        with_snapshot(&bytes, shards, |saved| {
            saved.check("DBSIZE", "20001");
            saved.check(&format!(r#"EVAL "{count_old}" 0"#), "20000");
            saved.check("LRANGE list 0 -1", r#"["a", "b"]"#);
            saved.check("FUNCTION LIST", "(empty array)");
            saved.check("SELECT 1", "OK");
            saved.check("KEYS *", r#"["far"]"#);
        });
    }
}

const KEYS: &str = "a b c d e f g h";

/// After each step, all keys of database 0 have one number and those of database 1 its negative, or
/// there are none.
fn change_until(is_done: &AtomicBool, mut client: Client, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let set_all = |value: i32| {
        let pairs = KEYS.split(' ').map(|key| format!(" {key} {value}"));
        format!("MSET{}", pairs.collect::<String>())
    };
    while !is_done.load(Relaxed) {
        let value = rng.i32(1..);
        let (first, second) = (set_all(value), set_all(-value));
        let last = rng
            .choice(["FLUSHALL", "SWAPDB 0 1", "SWAPDB 1 0", "PING"])
            .unwrap();
        client.pipeline([
            "MULTI", "SELECT 0", &first, "SELECT 1", &second, "EXEC", last,
        ]);
    }
}

#[test]
fn no_snapshot_has_part_of_a_transaction_a_flush_or_a_swap() {
    let (folder, is_done) = (Folder::new(), &AtomicBool::new(false));
    let (server, mut client) = folder.start(TESSERA, &[]);
    let snapshots: Vec<_> = thread::scope(|scope| {
        for (seed, client) in [1, 2, 3].map(|seed| (seed, server.connect())) {
            scope.spawn(move || change_until(is_done, client, seed));
        }
        let snapshots = (0..12).map(|_| {
            client.run("SAVE");
            fs::read(folder.path().join("dump.rdb"))
        });
        let snapshots = snapshots.collect();
        is_done.store(true, Relaxed);
        snapshots
    });
    let read_all = format!("MGET {KEYS}");
    for bytes in snapshots {
        with_snapshot(&bytes.unwrap(), 3, |saved| {
            let replies = saved.pipeline([&read_all, "SELECT 1", &read_all]);
            let [first, second] = [0, 2].map(|at| show(Some(&replies[at])));
            assert_eq!(first.replace('-', ""), second.replace('-', ""));
            assert!(first != second || first.contains("nil"), "{first}");
            for reply in [&replies[0], &replies[2]] {
                let is_uniform = |values: &[Frame]| values.iter().all(|it| *it == values[0]);
                assert!(
                    matches!(reply, Frame::Array(values) if is_uniform(values)),
                    "{first} {second}"
                );
            }
        });
    }
}

#[test]
fn the_oldest_version_that_holds_the_data_is_written() {
    let folder = Folder::new();
    let (_server, mut client) = folder.start(TESSERA, &[]);
    let library = r##"FUNCTION LOAD "#!lua name=l\nredis.register_function('f', function() end)""##;
    for (version, lines) in [
        (
            9,
            "SET a 1 EX 999;RPUSH l a;SADD s a;ZADD z 1 a;HSET h f 1;XADD x 1 f v;XADD x 2 f v",
        ),
        (10, library),
        (9, "FUNCTION FLUSH"),
        (10, "XDEL x 1"),
        (11, "XGROUP CREATE x g 0;XGROUP CREATECONSUMER x g idle"),
        (12, "HEXPIRE h 999 FIELDS 1 f"),
        (11, "HPERSIST h FIELDS 1 f"),
        (13, "XADD x IDMP p m * f v"),
        (
            14,
            "XREADGROUP GROUP g c STREAMS x >;XNACK x g FAIL IDS 1 2-0",
        ),
        (9, "DEL x"),
    ] {
        client.pipeline(lines.split(';'));
        client.check("SAVE", "OK");
        let header = String::from_utf8_lossy(&folder.read("dump.rdb")[..9]).into_owned();
        assert_eq!(header, format!("REDIS{version:04}"), "{lines}");
    }
}

#[test]
fn compression_and_the_checksum_can_be_switched_off() {
    let [usual, plain] = ["yes", "no"].map(|word| {
        let folder = Folder::new();
        let flags = ["--rdbcompression", word, "--rdbchecksum", word];
        let (_server, mut client) = folder.start(TESSERA, &flags);
        client.pipeline(["SETRANGE zeros 99999 x", "SAVE"]);
        folder.read("dump.rdb")
    });
    assert!(usual.len() < 10_000 && !usual.ends_with(&[0; 8]));
    assert!(plain.len() > 100_000 && plain.ends_with(&[0; 8]));
    for bytes in [usual, plain] {
        with_snapshot(&bytes, 2, |saved| saved.check("STRLEN zeros", "100000"));
    }
}

#[test]
fn a_long_step_shows_as_a_latency_event() {
    let folder = Folder::new();
    let (_server, mut client) = folder.start(TESSERA, &["--latency-monitor-threshold", "1"]);
    client.check("CONFIG SET rdbcompression no appendonly yes", "OK");
    await_rewrites(&mut client);
    // A packed value is saved in one step.
    client.check("CONFIG SET hash-max-listpack-value 100000000", "OK");
    client.call(&[&b"HSET"[..], b"huge", b"f", &vec![b'x'; 32 << 20]]);
    client.check("BGSAVE", r#"(status) "Background saving started""#);
    for event in ["aof-write", "snapshot-step"] {
        client.wait_for(&format!("LATENCY HISTORY {event}"), "[[*, *], ...]");
    }
}
