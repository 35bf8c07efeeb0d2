//! Servers that are killed while clients write.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use tessera_protocol::{Frame, parse_integer};

use super::*;
use crate::support::{eventually, setting};

/// Their slots fall on every shard.
const KEYS: &str = "a b c d e f g h";

/// Three ways to add 1 to every key at once, each with its number of replies.
fn increments() -> [(String, usize); 3] {
    let each: String = KEYS
        .split(' ')
        .map(|key| format!("INCR {key}\r\n"))
        .collect();
    let script = "for _, key in ipairs(KEYS) do n = redis.call('incr', key) end return {n}";
    [
        (format!("MULTI\r\n{each}EXEC\r\n"), 10),
        (
            format!("MULTI\r\n{each}RENAME a spare\r\nRENAME spare a\r\nEXEC\r\n"),
            12,
        ),
        (format!("EVAL \"local n {script}\" 8 {KEYS}\r\n"), 1),
    ]
}

/// Repeats requests until the server is gone, and notes the highest count that a reply shows.
fn repeat(mut client: Client, requests: &str, replies: usize, shown: &AtomicI64) -> Option<()> {
    loop {
        client.try_write(requests.as_bytes()).ok()?;
        for _ in 0..replies {
            if let Frame::Array(items) = client.try_read().ok()?? {
                shown.fetch_max(count(&items[0]), SeqCst);
            }
        }
    }
}

fn count(reply: &Frame) -> i64 {
    match reply {
        Frame::Integer(count) => *count,
        Frame::Bulk(text) => parse_integer(text).unwrap(),
        Frame::NullBulk => 0,
        other => panic!("{other:?} is no count"),
    }
}

/// The count that all keys share.
#[track_caller]
fn common_count(client: &mut Client) -> i64 {
    let replies = client.pipeline(KEYS.split(' ').map(|key| format!("GET {key}")));
    assert!(
        replies.iter().all(|reply| *reply == replies[0]),
        "{replies:?}"
    );
    count(&replies[0])
}

fn survives_kills(policy: &str, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(setting("TESSERA_SEED").unwrap_or(0) + seed);
    let (folder, shown) = (Folder::new(), &AtomicI64::new(0));
    let flags = [APPEND_ONLY, &["--appendfsync", policy]].concat();
    fill(&mut folder.start(TESSERA, &flags).1, 2000, "");
    for _ in 0..setting("TESSERA_ROUNDS").unwrap_or(8) {
        let shards = rng.usize(1..=5);
        let (server, mut client) = folder.start(Program::Tessera { shards }, &flags);
        assert!(common_count(&mut client) >= shown.load(SeqCst));
        client.check("DBSIZE", "(integer) 2000..2008");
        let task = rng
            .choice(["BGREWRITEAOF", "BGREWRITEAOF", "SAVE", "PING"])
            .unwrap();
        let others = [format!("MGET {KEYS}\r\n"), format!("{task}\r\n")].map(|line| (line, 1));
        let goal = shown.load(SeqCst) + rng.i64(1..150);
        thread::scope(|scope| {
            for (requests, replies) in increments().into_iter().chain(others) {
                let client = server.connect();
                scope.spawn(move || repeat(client, &requests, replies, shown));
            }
            let has_advanced = eventually(|| shown.load(SeqCst) >= goal);
            drop(server);
            assert!(has_advanced);
        });
    }
    assert!(common_count(&mut folder.start(TESSERA, &flags).1) >= shown.load(SeqCst));
    assert!(common_count(&mut folder.start(TESSERA, &[]).1) <= shown.load(SeqCst) + 3);
}

#[test]
fn a_kill_loses_nothing_that_was_shown_under_always() {
    survives_kills("always", 1);
}

#[test]
fn a_kill_loses_nothing_that_was_shown_under_everysec() {
    survives_kills("everysec", 2);
}

#[test]
fn a_kill_loses_nothing_that_was_shown_under_no() {
    survives_kills("no", 3);
}

#[test]
fn a_kill_in_the_middle_of_a_rewrite_loses_nothing() {
    let folder = Folder::new();
    let (server, mut client) = folder.start(TESSERA, APPEND_ONLY);
    fill(&mut client, 2000, "");
    let stall = Stall::at(&folder, BASE_DRAFT);
    client.run("BGREWRITEAOF");
    let mut draft = stall.open();
    draft.read_exact(&mut [0]).unwrap();
    client.check("SET late 1", "OK");
    drop(server);
    folder.start(TESSERA, APPEND_ONLY).1.check("DBSIZE", "2001");
    assert!(!folder.path().join(BASE_DRAFT).exists());
}

#[test]
fn writes_after_a_torn_transaction_outlast_the_next_restart() {
    let folder = Folder::new();
    let (server, mut client) = folder.start(TESSERA, APPEND_ONLY);
    client.pipeline([
        "SELECT 2",
        "SET first 1",
        "MULTI",
        "SET a 1",
        "SELECT 3",
        "SET b 1",
        "EXEC",
    ]);
    drop(server);
    let whole = folder.read(FIRST_INCREMENT);
    // Inside EXEC, right before it, and inside the command before that.
    for missing in [1, 14, 20] {
        folder.write(FIRST_INCREMENT, &whole[..whole.len() - missing]);
        let (server, mut client) = folder.start(TESSERA, APPEND_ONLY);
        assert!(server.log().contains("ended in an unfinished transaction"));
        client.check("SET later 1", "OK");
        drop(server);
        let (server, mut client) = folder.start(TESSERA, APPEND_ONLY);
        assert!(!server.log().contains("unfinished"));
        for (database, keys) in [
            (0, r#"["later"]"#),
            (2, r#"["first"]"#),
            (3, "(empty array)"),
        ] {
            client.check(&format!("SELECT {database}"), "OK");
            client.check("KEYS *", keys);
        }
    }
}
