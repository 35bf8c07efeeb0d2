//! Full and slow disks, and two servers in one directory.

use std::thread;

use super::*;
use crate::support::eventually;

const SAVE_REFUSAL: &str = "(error) MISCONF Redis is configured to save RDB snapshots...";
const AOF_REFUSAL: &str = "(error) MISCONF Errors writing to the AOF file: File too large...";

#[test]
fn a_failed_save_refuses_writes_until_one_succeeds_by_itself() {
    let folder = Folder::new();
    let (server, mut client) = folder.start(TESSERA, SAVING);
    client.pipeline(["SET a 1", "SAVE", "SET a 2"]);
    let good = folder.read("dump.rdb");
    // The log cannot be written either.
    server.limit_file_size(Some(20));
    client.check("SAVE", "(error) ERR");
    for command in ["SET a 3", "PING"] {
        client.check(command, SAVE_REFUSAL);
    }
    client.check(r#"EVAL "redis.call('del', 'a')" 0"#, "(error) MISCONF ...");
    client.check("GET a", r#""2""#);
    client.await_info("rdb_last_bgsave_status:err rdb_changes_since_last_save:1");
    for (setting, off, on) in [
        ("stop-writes-on-bgsave-error", "no", "yes"),
        ("save", "''", "'3600 1'"),
    ] {
        client.check(&format!("CONFIG SET {setting} {off}"), "OK");
        client.check("SET a 2", "OK");
        client.check(&format!("CONFIG SET {setting} {on}"), "OK");
        client.check("SET a 3", SAVE_REFUSAL);
    }
    assert_eq!(folder.read("dump.rdb"), good);

    server.limit_file_size(None);
    client.wait_for("SET b 1", "OK");
    client.await_info("rdb_last_bgsave_status:ok");
    drop(server);
    assert_eq!(folder.files().len(), 1);
    folder.start(TESSERA, &[]).1.check("GET a", r#""2""#);
}

#[test]
fn a_full_disk_refuses_writes_and_the_append_only_file_recovers() {
    for (policy, remedy) in [
        ("always", "PING"),
        ("everysec", "BGREWRITEAOF"),
        ("no", "PING"),
    ] {
        let folder = Folder::new();
        let flags = [APPEND_ONLY, &["--appendfsync", policy]].concat();
        let (server, mut client) = folder.start(TESSERA, &flags);
        fill(&mut client, 100, "");
        client.check("RPUSH jobs a b c", "3");
        let good = folder.read(FIRST_INCREMENT);
        server.limit_file_size(Some(good.len() as u64 + 10));
        let mut popper = server.connect();
        popper.send(&["LPOP", "jobs", "2"]);
        // Under `always` its reply would promise that it is on the disk.
        if policy != "always" {
            popper.expect(r#"["a", "b"]"#);
        }
        client.await_info("aof_last_write_status:err");
        client.check("SET refused 1", AOF_REFUSAL);
        client.check("LPOP jobs", AOF_REFUSAL);
        client.check("EXISTS key:0 refused", "1");
        assert!(eventually(|| folder.read(FIRST_INCREMENT) == good));

        // A rewrite makes room, since its files are each below the limit.
        client.run(remedy);
        if remedy == "PING" {
            server.limit_file_size(None);
        }
        client.wait_for("SET later 1", "OK");
        if policy == "always" {
            popper.expect(r#"["a", "b"]"#);
        }
        client.await_info("aof_last_write_status:ok aof_buffer_length:0");
        drop(server);
        let (_server, mut client) = folder.start(TESSERA, &flags);
        client.check("EXISTS key:99 later", "2");
        client.check("LRANGE jobs 0 -1", r#"["c"]"#);
        client.check("EXISTS refused", "0");
    }
}

#[test]
fn switching_a_failing_append_only_file_off_lets_writes_in() {
    let folder = Folder::new();
    let (server, mut client) = folder.start(TESSERA, APPEND_ONLY);
    server.limit_file_size(Some(0));
    client.check("SET a 1", "OK");
    client.check("SET a 1", AOF_REFUSAL);
    client.check("CONFIG SET appendonly no", "OK");
    client.wait_for("SET a 2", "OK");
}

#[test]
fn a_failed_rewrite_keeps_the_old_files_and_takes_writes() {
    let folder = Folder::new();
    let (server, mut client) = folder.start(TESSERA, APPEND_ONLY);
    fill(&mut client, 1000, "");
    server.limit_file_size(Some(50_000));
    for attempt in 1..=2 {
        client.run("BGREWRITEAOF");
        client.await_info(&format!("aof_rewrites_consecutive_failures:{attempt}"));
        await_rewrites(&mut client);
        client.check("INCR n", &attempt.to_string());
    }
    drop(server);
    assert!(!folder.path().join(BASE_DRAFT).exists());
    let (_server, mut client) = folder.start(TESSERA, APPEND_ONLY);
    client.check("DBSIZE", "1001");
    client.check("GET n", r#""2""#);
}

#[test]
fn a_disk_that_is_behind_a_snapshot_holds_writers_and_not_readers() {
    const KEYS: usize = 64;
    let folder = Folder::new();
    let (server, mut client) = folder.start(TESSERA, &["--rdbcompression", "no"]);
    let write_all = |mut writer: Client, mark: &str| {
        for key in 0..KEYS {
            let reply = writer.call(&["SET", &key.to_string(), &mark.repeat(1_000_001)]);
            assert_eq!(reply, tessera_protocol::Frame::Status("OK".into()));
        }
    };
    write_all(server.connect(), "a");
    let stall = Stall::at(&folder, DUMP_DRAFT);
    client.run("BGSAVE");
    let writer = server.connect();
    let bytes = thread::scope(|scope| {
        scope.spawn(|| write_all(writer, "b"));
        let changes = |client: &mut Client| client.info("rdb_changes_since_last_save") as usize;
        assert!(eventually(|| changes(&mut client) > KEYS));
        (0..200).for_each(|_| client.check("STRLEN 0", "1000001"));
        assert!(changes(&mut client) < KEYS + 40);
        stall.drain()
    });
    with_snapshot(&bytes, 2, |saved| {
        (0..KEYS).for_each(|key| saved.check(&format!("GETRANGE {key} -1 -1"), r#""a""#));
    });
}

#[test]
fn two_servers_cannot_write_the_same_files() {
    let folder = Folder::new();
    let (first, mut client) = folder.start(TESSERA, &[SAVING, APPEND_ONLY].concat());
    client.pipeline(["SET a 1", "SAVE"]);
    let files = folder.files();
    for flags in [SAVING, APPEND_ONLY] {
        assert!(folder.complaint(flags).contains("another server writes"));
    }
    let (reader, mut other) = folder.start(TESSERA, &[]);
    other.check("INCR a", "2");
    other.check("SAVE", "(error) ERR");
    other.check("CONFIG SET appendonly yes", "OK");
    other.await_info("aof_last_bgrewrite_status:err");
    assert!(reader.log().contains("another server writes"));
    drop(reader);
    assert_eq!(folder.files(), files);

    let own_names = ["--dbfilename", "other.rdb", "--appendfilename", "other.aof"];
    folder
        .start(TESSERA, &[SAVING, APPEND_ONLY, &own_names].concat())
        .1
        .check("SAVE", "OK");
    drop(first);
    folder
        .start(TESSERA, &[SAVING, APPEND_ONLY].concat())
        .1
        .check("GET a", r#""1""#);
}
