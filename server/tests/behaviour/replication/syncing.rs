//! Full and partial syncs between servers.

use std::thread;

use super::Node;
use crate::support::folder::Folder;
use crate::support::grammar::{Audience, Grammars};
use crate::support::server::{Program, Server};

fn write_at_random(server: &Server, grammars: &Grammars, seed: u64) {
    for family in [
        "keys",
        "transactions",
        "strings",
        "hashes",
        "lists",
        "sets",
        "streams",
    ] {
        let (mut client, mut generator) =
            (server.connect(), grammars.generator(Some(family), seed));
        generator.mix_percent = 0;
        let mut commands: Vec<_> = generator.take(300).flatten().collect();
        // Another writer may take the item that keeps a blocking pop from waiting.
        commands.retain(|command| !matches!(command.arguments[0][..], [b'B', b'L' | b'R', ..]));
        for group in commands.chunks(20) {
            group
                .iter()
                .for_each(|command| client.send(&command.arguments));
            group.iter().for_each(|_| drop(client.read()));
        }
    }
}

#[test]
fn a_chain_with_different_shard_counts_ends_with_the_same_data() {
    let mut primary = Node::new(4, &[]);
    let [mut middle, mut last] = [3, 1].map(|shards| Node::new(shards, &[]));
    primary.fill("early", 500);
    thread::scope(|scope| {
        for seed in 1..=2 {
            let server = &primary.server;
            scope.spawn(move || write_at_random(server, &Grammars::load(Audience::Oracle), seed));
        }
        middle.follow(&primary);
        last.follow(&middle);
        middle.check("CLIENT KILL TYPE master", "(integer) 1");
    });
    primary.check("SET end 1", "OK");
    last.wait_for("GET end", r#""1""#);
    let data = primary.data();
    assert!(data.len() > 10);
    assert!(data == middle.data() && data == last.data());
}

#[test]
fn a_dropped_link_goes_on_from_the_backlog_unless_the_gap_is_too_long() {
    let mut primary = Node::new(
        2,
        &["--repl-backlog-size", "16kb", "--repl-diskless-sync", "no"],
    );
    let mut replica = Node::replica_of(&primary, 3, &[]);
    primary.pipeline(["SELECT 5", "INCR n", "WAIT 1 0"]);
    primary.check("CLIENT KILL TYPE replica", "(integer) 1");
    primary.pipeline(["INCR n", "WAIT 1 0"]);
    replica.check("SELECT 5", "OK");
    replica.check("GET n", r#""2""#);
    assert_eq!(primary.syncs(), [1, 1]);

    replica.aim_at(0);
    primary.fill("gap", 100);
    replica.follow(&primary);
    replica.check("DBSIZE", "(integer) 101");
    assert_eq!(primary.syncs(), [2, 1]);
    assert_eq!(primary.info("sync_partial_err"), 1);
}

#[test]
fn a_replica_that_joins_a_chain_learns_the_selected_database() {
    let mut primary = Node::new(2, &[]);
    let middle = Node::replica_of(&primary, 2, &[]);
    primary.pipeline(["SELECT 3", "INCR n", "WAIT 1 0"]);
    let mut last = Node::replica_of(&middle, 2, &[]);
    primary.check("INCR n", "(integer) 2");
    last.check("SELECT 3", "OK");
    last.wait_for("GET n", r#""2""#);
}

#[test]
fn either_side_restarts_from_its_snapshot_without_a_full_sync() {
    let (folder, program) = (Folder::new(), Program::Tessera { shards: 2 });
    let start = |flags: &[&str]| {
        let (server, client) = folder.start(program, flags);
        Node { server, client }
    };
    let mut other = Node::new(3, &[]);
    let port = other.server.port().to_string();
    let mut node = start(&["--replicaof", "127.0.0.1", &port]);
    other.pipeline(["SET brief 1 PX 100000", "INCR n", "WAIT 1 0"]);
    node.send(&["SHUTDOWN", "SAVE"]);
    assert!(node.server.wait_for_exit().success());
    other.check("INCR n", "(integer) 2");
    node = start(&["--replicaof", "127.0.0.1", &port]);
    node.wait_for("GET n", r#""2""#);
    assert_eq!(other.syncs(), [1, 1]);

    node.check("REPLICAOF NO ONE", "OK");
    other.follow(&node);
    node.pipeline(["DEBUG SET-ACTIVE-EXPIRE 0", "PEXPIRE brief 1", "INCR n"]);
    node.send(&["SHUTDOWN", "SAVE"]);
    assert!(node.server.wait_for_exit().success());
    node = start(&[]);
    other.follow(&node);
    other.wait_for("DBSIZE", "(integer) 1");
    other.check("GET n", r#""3""#);
    assert_eq!(node.syncs(), [0, 1]);
}

#[test]
fn a_replica_logs_in_and_appends_what_it_gets() {
    let mut primary = Node::new(2, &["--rename-command", "set", "put"]);
    primary.check("PUT old 1", "OK");
    primary.run(r##"FUNCTION LOAD "#!lua name=a\nredis.register_function('one', function() return 1 end)""##);
    primary.check("ACL SETUSER copy on >secret +psync +replconf +ping", "OK");
    primary.check("CONFIG SET requirepass other", "OK");
    let (folder, program) = (Folder::new(), Program::Tessera { shards: 3 });
    let flags = [
        "--appendonly",
        "yes",
        "--appendfsync",
        "always",
        "--masteruser",
        "copy",
    ];
    let (server, client) = folder.start(program, &flags);
    let mut replica = Node { server, client };
    replica.check("CONFIG SET masterauth wrong", "OK");
    replica.aim_at(primary.server.port());
    assert!(crate::support::eventually(|| replica
        .server
        .log()
        .contains("WRONGPASS")));
    replica.check("CONFIG SET masterauth secret", "OK");
    replica.await_info("master_link_status:up");
    primary.run(r##"FUNCTION LOAD "#!lua name=b\nredis.register_function('two', function() return 2 end)""##);
    primary.check("PUT new 2", "OK");
    primary.check("WAITAOF 0 1 0", "[0, 1]");
    drop(replica);
    let (_server, mut client) = folder.start(program, &flags);
    client.check("MGET old new", r#"["1", "2"]"#);
    client.check("FCALL one 0", "(integer) 1");
    client.check("FCALL two 0", "(integer) 2");
}

#[test]
fn the_backlog_ends_after_its_ttl() {
    let mut primary = Node::new(2, &["--repl-backlog-ttl", "1"]);
    let mut replica = Node::replica_of(&primary, 1, &[]);
    replica.aim_at(0);
    primary.await_info("repl_backlog_active:0");
    primary.check("SET unrecorded 1", "OK");
    replica.follow(&primary);
    replica.check("GET unrecorded", r#""1""#);
}

#[test]
fn a_replica_with_save_points_keeps_its_full_sync_through_a_crash() {
    let mut primary = Node::new(2, &[]);
    primary.check("SET a 1", "OK");
    let (folder, program) = (Folder::new(), Program::Tessera { shards: 2 });
    let (server, client) = folder.start(program, &["--save", "3600 1"]);
    let mut replica = Node { server, client };
    replica.follow(&primary);
    assert!(crate::support::eventually(|| folder
        .path()
        .join("dump.rdb")
        .exists()));
    drop(replica);
    folder.start(program, &[]).1.check("GET a", r#""1""#);
}
