//! Snapshots of keys that take many steps, while those keys change.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use tessera_protocol::Frame;

use super::*;
use crate::support::eventually;

const MB: usize = 1 << 20;

/// Each key, the command that makes it with `i` from 1 to 3,000, and one that shows all of it.
const KEYS: [[&str; 3]; 6] = [
    ["string", "'append', key, text", "GET string"],
    ["list", "'rpush', key, text", "LRANGE list 0 -1"],
    ["set", "'sadd', key, text", "SORT set ALPHA"],
    [
        "zset",
        "'zadd', key, i % 97, text",
        "ZRANGE zset 0 -1 WITHSCORES",
    ],
    [
        "hash",
        "'hsetex', key, 'ex', 9999 + i, 'fields', 1, i, text",
        "HGETALL hash",
    ],
    [
        "stream",
        "'xadd', key, i, 'f', text",
        "XINFO STREAM stream FULL COUNT 0",
    ],
];

const CHANGES: [&str; 14] = [
    "SETRANGE string 300000 changed",
    "SETBIT string 9 0",
    "LPOP list 500",
    "LSET list -700 changed",
    "SPOP set 500",
    "SADD set new",
    "ZREMRANGEBYSCORE zset 10 30",
    "ZADD zset 5 new",
    "HDEL hash 1 2 3000",
    "HSET hash 1500 changed",
    "XTRIM stream MAXLEN 2000",
    "XACK stream g 1 2 999",
    "XAUTOCLAIM stream g other 0 0",
    "XREADGROUP GROUP g c STREAMS stream >",
];

fn make_keys(client: &mut Client) {
    for [key, command, _] in KEYS {
        let script = format!(
            "local key = KEYS[1] for i = 1, 3000 do \
             local text = string.rep(redis.sha1hex(i), 4) redis.call({command}) end"
        );
        client.check(&format!(r#"EVAL "{script}" 1 {key}"#), "(nil)");
    }
    client.check("XGROUP CREATE stream g 0", "OK");
    client.run("XREADGROUP GROUP g c COUNT 2000 STREAMS stream >");
}

fn contents(client: &mut Client) -> Vec<Frame> {
    let mut replies = client.pipeline(KEYS.map(|[.., show]| show));
    // A hash's order is not kept, nor the counts of a stream's nodes.
    if let [.., Frame::Array(hash), Frame::Array(stream)] = &mut replies[..] {
        hash.sort();
        stream.drain(2..6);
    }
    replies.push(client.run("HPEXPIRETIME hash FIELDS 3 1 1500 3000"));
    replies
}

fn check_file(bytes: &[u8], expected: &[Frame]) {
    with_snapshot(bytes, 3, |saved| {
        saved.check("DBSIZE", "6");
        assert!(contents(saved) == expected);
    });
}

fn change_all(client: &mut Client) {
    for (line, reply) in CHANGES.iter().zip(client.pipeline(CHANGES)) {
        assert!(!matches!(reply, Frame::Error(_)), "{line}");
    }
}

#[test]
fn large_keys_are_saved_as_they_were_whatever_becomes_of_them() {
    for fate in [
        "PING",
        "DEL string list set;SET zset 1;PEXPIRE hash 1;UNLINK stream",
        "RENAME string a;RENAME list b;RENAME set c;MOVE zset 1;RENAME hash d;RENAME stream a",
        "COPY list set REPLACE;SWAPDB 0 1;SELECT 1;LPOP list;FLUSHALL",
    ] {
        let folder = Folder::new();
        let (_server, mut client) = folder.start(TESSERA, &[]);
        make_keys(&mut client);
        let (expected, stall) = (contents(&mut client), Stall::at(&folder, DUMP_DRAFT));
        client.run("BGSAVE");
        change_all(&mut client);
        client.pipeline(fate.split(';'));
        check_file(&stall.drain(), &expected);
    }
}

#[test]
fn a_rewrite_and_the_save_at_a_shutdown_hold_large_keys() {
    let folder = Folder::new();
    let (server, mut client) = folder.start(TESSERA, APPEND_ONLY);
    make_keys(&mut client);
    let (expected, stall) = (contents(&mut client), Stall::at(&folder, BASE_DRAFT));
    client.run("BGREWRITEAOF");
    // The rewrite's instant is past once it has written something.
    let (mut file, mut bytes) = (stall.open(), vec![0]);
    file.read_exact(&mut bytes).unwrap();
    change_all(&mut client);
    file.read_to_end(&mut bytes).unwrap();
    check_file(&bytes, &expected);

    await_rewrites(&mut client);
    let expected = contents(&mut client);
    client.send(&["SHUTDOWN", "SAVE"]);
    client.expect("(closed)");
    drop(server);
    check_file(&folder.read("dump.rdb"), &expected);
}

#[test]
fn a_failed_save_of_large_keys_leaves_the_next_one_whole() {
    let folder = Folder::new();
    let (_server, mut client) = folder.start(TESSERA, &["--rdbcompression", "no"]);
    make_keys(&mut client);
    let stall = Stall::at(&folder, DUMP_DRAFT);
    client.run("BGSAVE");
    let mut file = stall.open();
    file.read_exact(&mut [0; 1000]).unwrap();
    change_all(&mut client);
    drop(file);
    client.await_info("rdb_bgsave_in_progress:0 rdb_last_bgsave_status:err");
    change_all(&mut client);
    client.check("SAVE", "OK");
    check_file(&folder.read("dump.rdb"), &contents(&mut client));
}

#[test]
fn saves_end_while_large_keys_keep_moving_between_shards() {
    let (folder, is_done) = (Folder::new(), &AtomicBool::new(false));
    let (server, mut client) = folder.start(TESSERA, &[]);
    make_keys(&mut client);
    let (expected, mut mover) = (contents(&mut client), server.connect());
    let snapshots: Vec<_> = thread::scope(|scope| {
        scope.spawn(move || {
            let mut rng = fastrand::Rng::with_seed(1);
            let mut names = KEYS.map(|[key, ..]| key.to_owned());
            while !is_done.load(Relaxed) {
                let nth = rng.usize(..KEYS.len());
                let name = format!("{}:{}", KEYS[nth][0], rng.u32(..));
                mover.check(&format!("RENAME {} {name}", names[nth]), "OK");
                names[nth] = name;
            }
        });
        let snapshots = (0..4).map(|_| {
            client.run("SAVE");
            fs::read(folder.path().join("dump.rdb"))
        });
        let snapshots = snapshots.collect();
        is_done.store(true, Relaxed);
        snapshots
    });
    let restore_names = "for _, key in ipairs(redis.call('keys', '*')) do \
        redis.call('rename', key, key:match('%a+')) end";
    for bytes in snapshots {
        with_snapshot(&bytes.unwrap(), 1, |saved| {
            saved.check(&format!(r#"EVAL "{restore_names}" 0"#), "(nil)");
            assert!(contents(saved) == expected);
        });
    }
}

#[test]
fn writers_wait_only_once_they_have_refilled_what_a_snapshot_keeps() {
    const ITEMS: usize = 24;
    let folder = Folder::new();
    let (server, mut client) = folder.start(TESSERA, &["--rdbcompression", "no"]);
    let push_all = |mut writer: Client, mark: &str| {
        for _ in 0..ITEMS {
            writer.call(&["RPUSH", "list", &mark.repeat(MB)]);
        }
    };
    push_all(server.connect(), "a");
    let stall = Stall::at(&folder, DUMP_DRAFT);
    client.run("BGSAVE");
    client.check("DEL list", "1");
    client.check("SET small 1", "OK");
    let writer = server.connect();
    let bytes = thread::scope(|scope| {
        scope.spawn(|| push_all(writer, "b"));
        assert!(eventually(|| client.integer("LLEN list") >= 10));
        (0..200).for_each(|_| assert!(client.integer("LLEN list") < 15));
        stall.drain()
    });
    client.check("LLEN list", &ITEMS.to_string());
    with_snapshot(&bytes, 2, |saved| {
        saved.check("LLEN list", &ITEMS.to_string());
        assert!(saved.run("LINDEX list -1") == Frame::Bulk(vec![b'a'; MB]));
    });
}
