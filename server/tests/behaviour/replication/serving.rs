//! What a primary sends, to replicas that the tests play.

use std::io::Read;

use super::{Node, Peer, stream_of};
use crate::support::eventually;
use crate::support::folder::Folder;
use crate::support::server::Program;

#[test]
fn the_stream_has_effects_and_messages_and_the_file_only_effects() {
    let mut primary = Node::new(
        4,
        &["--appendonly", "yes", "--repl-ping-replica-period", "999"],
    );
    let mut peer = Peer::asking(&primary, "SYNC");
    assert!(peer.sized().starts_with(b"REDIS"));
    let script = "redis.set_repl(redis.REPL_AOF) redis.call('set', 'stored', 1) \
        redis.set_repl(redis.REPL_REPLICA) redis.call('set', 'sent', 1)";
    primary.pipeline(["PUBLISH news 1", "GET a", "SPUBLISH shard 2", "SELECT 1"]);
    primary.run(&format!(r#"EVAL "{script}" 0"#));
    primary.pipeline(["MULTI", "INCR n", "INCR n", "EXEC"]);
    let expected =
        "SELECT 0;PUBLISH news 1;SPUBLISH shard 2;SELECT 1;SET sent 1;MULTI;INCR n;INCR n;EXEC";
    for command in expected.split(';') {
        assert_eq!(peer.command(), command);
    }
    let file = primary
        .server
        .dir()
        .join("appendonlydir/appendonly.aof.1.incr.aof");
    let file = std::fs::read_to_string(file).unwrap();
    assert!(file.contains("stored") && !file.contains("sent") && !file.contains("PUBLISH"));
    primary.check("CONFIG SET repl-ping-replica-period 1", "OK");
    assert_eq!(peer.command(), "PING");

    // A reply would be taken for a command.
    peer.send("PING");
    primary.await_info("connected_slaves:0");
}

#[test]
fn a_transaction_over_all_shards_keeps_its_order_in_the_stream() {
    let mut primary = Node::new(4, &["--repl-ping-replica-period", "999"]);
    let mut peer = Peer::asking(&primary, "SYNC");
    assert!(peer.sized().starts_with(b"REDIS"));
    let commands = "MULTI;PUBLISH a 1;SET b 1;PUBLISH c 1;SET d 1;SET a 1;PUBLISH b 1;EXEC";
    primary.pipeline(commands.split(';'));
    assert_eq!(peer.command(), "SELECT 0");
    for command in commands.split(';') {
        assert_eq!(peer.command(), command);
    }
}

#[test]
fn a_backup_ends_with_its_mark_and_loads() {
    let mut primary = Node::new(3, &[]);
    primary.fill("key", 1000);
    let mut peer = Peer::asking(&primary, "REPLCONF capa eof rdb-only 1;SYNC");
    assert_eq!(peer.line(), "+OK");
    let (header, mut bytes) = (peer.line(), Vec::new());
    peer.0.read_to_end(&mut bytes).unwrap();
    let mark = header.strip_prefix("$EOF:").unwrap();
    let folder = Folder::new();
    folder.write("dump.rdb", bytes.strip_suffix(mark.as_bytes()).unwrap());
    let (_server, mut client) = folder.start(Program::Tessera { shards: 2 }, &[]);
    client.check("DBSIZE", "(integer) 1000");
}

fn await_full_window(primary: &mut Node) {
    assert!(eventually(|| {
        (2 << 20..3 << 20).contains(&primary.info("mem_total_replication_buffers"))
    }));
}

#[test]
fn a_primary_without_a_disk_feeds_its_replicas() {
    for (diskless, is_full) in [("yes", false), ("no", false), ("no", true)] {
        let mut primary = Node::new(2, &["--repl-diskless-sync", diskless]);
        primary.fill("key", 8000);
        match is_full {
            true => primary.server.limit_file_size(Some(3 << 20)),
            false => primary.remove_dir(),
        }
        let mut replica = Node::replica_of(&primary, 3, &[]);
        replica.check("DBSIZE", "(integer) 8000");
        // This one can only be told a length.
        let folder = Folder::new();
        folder.write("dump.rdb", Peer::asking(&primary, "SYNC").sized());
        let (_server, mut client) = folder.start(Program::Tessera { shards: 2 }, &[]);
        client.check("DBSIZE", "(integer) 8000");
        assert_eq!(primary.syncs(), [2, 0]);
    }
}

#[test]
fn without_diskless_sync_the_snapshot_is_stored_and_then_announced_by_its_length() {
    let mut primary = Node::new(2, &["--repl-diskless-sync", "no"]);
    primary.fill("key", 12_000);
    let mut peer = Peer::asking(&primary, "REPLCONF capa eof;SYNC");
    assert_eq!(peer.line(), "+OK");
    primary.wait_for("INFO replication", r#""...state=send_bulk...""#);
    assert_eq!(primary.server.nameless_files(), 1);
    assert!(primary.info("mem_total_replication_buffers") < 3 << 20);
    assert!(peer.sized().len() > 12_000 << 10);
}

#[test]
fn writers_do_not_wait_for_a_replica_that_reads_nothing() {
    for has_disk in [true, false] {
        let limit = ["--client-output-buffer-limit", "replica 8mb 0 0"];
        let mut primary = Node::new(2, &[&limit[..], &["--repl-timeout", "9999"]].concat());
        primary.fill("key", 50_000);
        if !has_disk {
            primary.remove_dir();
        }
        let _stalled = Peer::asking(&primary, "REPLCONF capa eof;PSYNC ? -1");
        await_full_window(&mut primary);
        // The snapshot has to keep far more for these than they add to the stream.
        primary.pipeline((0..50_000).map(|number| format!("SETRANGE key{number} 0 -")));
        assert_eq!(primary.server.nameless_files(), usize::from(has_disk));
        primary.await_info(match has_disk {
            true => "connected_slaves:1",
            false => "connected_slaves:0 client_output_buffer_limit_disconnections:1",
        });
        assert!(eventually(
            || primary.info("mem_total_replication_buffers") < 5 << 20
        ));
    }
}

#[test]
fn a_replica_that_reads_nothing_holds_up_nobody_and_is_dropped_at_its_limit() {
    let mut primary = Node::new(2, &["--client-output-buffer-limit", "replica 16mb 0 0"]);
    primary.fill("key", 12_000);
    let _stalled = Peer::asking(&primary, "REPLCONF capa eof;PSYNC ? -1");
    await_full_window(&mut primary);
    assert_eq!(primary.server.nameless_files(), 0);
    primary.wait_for("SAVE", "OK");
    primary.wait_for("INFO replication", r#""...state=send_bulk...""#);
    let mut healthy = Node::replica_of(&primary, 2, &[]);

    // What is kept for it must not bring eviction.
    let limit = primary.info("used_memory") + (6 << 20);
    primary.check(
        &format!("CONFIG SET maxmemory {limit} maxmemory-policy allkeys-lru"),
        "OK",
    );
    for _ in 0..18 {
        primary.fill("key", 1000);
        primary.check("WAIT 1 0", "(integer) 1");
    }
    primary.await_info("connected_slaves:1 client_output_buffer_limit_disconnections:1");
    assert_eq!(primary.info("evicted_keys"), 0);
    assert!(eventually(
        || primary.info("mem_total_replication_buffers") < 2 << 20
    ));
    healthy.check("DBSIZE", "(integer) 12000");
}

#[test]
fn a_silent_replica_stops_counting_and_then_times_out() {
    let mut primary = Node::new(
        2,
        &[
            "--min-replicas-to-write",
            "1",
            "--min-replicas-max-lag",
            "1",
        ],
    );
    let refusal = "(error) NOREPLICAS Not enough good replicas to write....";
    primary.check("SET a 1", refusal);
    primary.check(r#"EVAL "return redis.call('set', 'a', 1)" 0"#, refusal);
    let mut peer = Peer::asking(&primary, "PSYNC ? -1");
    assert!(peer.line().starts_with("+FULLRESYNC "));
    peer.sized();
    let mut is_let_in = || {
        peer.send("REPLCONF ACK 0");
        !matches!(primary.run("SET a 1"), tessera_protocol::Frame::Error(_))
    };
    assert!(eventually(&mut is_let_in));
    primary.wait_for("SET a 1", refusal);
    primary.check("CONFIG SET repl-timeout 1", "OK");
    primary.await_info("connected_slaves:0");
}

#[test]
fn under_maxmemory_the_stream_of_a_slow_replica_waits_on_the_disk() {
    const KEYS: usize = 600;
    let mut primary = Node::new(2, &["--maxmemory", "100mb"]);
    let mut peer = Peer::asking(&primary, "SYNC");
    peer.sized();
    let value = |number: usize| format!("{number:05}").repeat(10_000);
    for number in 0..KEYS {
        primary.call(&["SET", "key", &value(number)]);
    }
    assert!(eventually(
        || primary.info("mem_total_replication_buffers") < 6 << 20
    ));
    assert!(primary.server.nameless_files() > 0);
    let commands = std::iter::repeat_with(|| peer.command()).filter(|it| it.starts_with("SET "));
    for (number, command) in commands.take(KEYS).enumerate() {
        assert!(command == format!("SET key {}", value(number)), "{number}");
    }
    assert!(eventually(|| primary.server.nameless_files() == 0));
}

#[test]
fn a_replica_that_evicts_by_itself_goes_on_replicating() {
    let mut primary = Node::new(2, &[]);
    let limit = ["--maxmemory", "1mb", "--maxmemory-policy", "allkeys-lru"];
    let flags = [&limit[..], &["--replica-ignore-maxmemory", "no"]].concat();
    let mut replica = Node::replica_of(&primary, 2, &flags);
    let element = "e".repeat(5000);
    primary.pipeline((0..500).map(|key| format!("RPUSH {key} {element}")));
    assert!(eventually(|| replica.info("evicted_keys") > 100));
    primary.pipeline((0..500).map(|key| format!("LSET {key} 0 x")));
    primary.check("SET last 1", "OK");
    replica.wait_for("GET last", r#""1""#);
}

#[test]
fn without_a_disk_a_snapshot_takes_bounded_memory_whatever_the_output_limit() {
    let limits = [
        "--client-output-buffer-limit",
        "replica 0 0 0",
        "--rdbcompression",
        "no",
    ];
    let mut primary = Node::new(2, &limits);
    primary.pipeline((0..80).map(|key| format!("SETRANGE {key} 1000000 x")));
    primary.server.limit_file_size(Some(1 << 20));
    let _waiting = Peer::asking(&primary, "SYNC");
    assert!(eventually(|| primary
        .server
        .log()
        .contains("waits in memory")));
    assert!(eventually(
        || primary.info("mem_total_replication_buffers") < 5 << 20
    ));
}

#[test]
fn the_offset_in_info_and_role_covers_the_writes_before_it() {
    let mut primary = Node::new(3, &["--repl-ping-replica-period", "9999"]);
    let mut peer = Peer::asking(&primary, "SYNC");
    peer.sized();
    let mut offset = primary.info("master_repl_offset") as usize + stream_of("SELECT 0").len();
    for (question, answer) in [
        ("ROLE", r#"["master", @, *]"#),
        ("INFO replication", r#""...master_repl_offset:@\r\n...""#),
    ] {
        offset += stream_of("SET a 1").len();
        primary.write(&stream_of(&format!("SET a 1;{question}")));
        primary.expect("OK");
        primary.expect(&answer.replace('@', &offset.to_string()));
    }
}
