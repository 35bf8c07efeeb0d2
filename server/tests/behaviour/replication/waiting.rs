//! WAIT and WAITAOF.

use super::{Node, Peer};

#[test]
fn wait_covers_the_writes_on_every_shard() {
    let mut primary = Node::new(4, &[]);
    let mut replica = Node::replica_of(&primary, 3, &[]);
    for round in 0..100 {
        primary.pipeline([
            &format!("MSET a {round} b {round} c {round}"),
            "INCR d",
            "WAIT 1 0",
        ]);
        let next = round + 1;
        replica.check(
            "MGET a b c d",
            &format!(r#"["{round}", "{round}", "{round}", "{next}"]"#),
        );
    }
    primary.check(r#"EVAL "return redis.call('wait', 1, 0)" 0"#, "(integer) 1");
    replica.check(
        "WAIT 0 0",
        "(error) ERR WAIT cannot be used with replica instances....",
    );
}

#[test]
fn wait_counts_only_what_is_acknowledged() {
    let mut primary = Node::new(3, &[]);
    let mut peer = Peer::asking(&primary, "PSYNC ? -1");
    peer.line();
    peer.sized();
    peer.send("REPLCONF ACK 0");
    primary.check("WAIT 1 0", "(integer) 1");
    let replies = primary.pipeline(["SET a 1", "MULTI", "WAIT 1 0", "EXEC"]);
    assert_eq!(crate::support::notation::show(replies.last()), "[0]");
    primary.check("WAIT 1 20", "(integer) 0");

    let mut waiter = primary.server.connect();
    waiter.send(&["WAIT", "1", "0"]);
    primary.await_info("blocked_clients:1");
    let offset = primary.info("master_repl_offset");
    peer.send(&format!("REPLCONF ACK {offset} FACK 1"));
    waiter.expect("(integer) 1");
    waiter.check("WAITAOF 0 1 20", "[0, 0]");
    peer.send(&format!("REPLCONF ACK {offset} FACK {offset}"));
    waiter.check("WAITAOF 0 1 0", "[0, 1]");

    waiter.send(&["WAIT", "2", "0"]);
    primary.await_info("blocked_clients:1");
    drop(waiter);
    primary.await_info("blocked_clients:0 connected_clients:1");
}

#[test]
fn waitaof_waits_for_the_sync() {
    let mut node = Node::new(3, &["--appendonly", "yes", "--appendfsync", "no"]);
    node.check("SET a 1", "OK");
    node.check("WAITAOF 1 0 20", "[0, 0]");
    node.check("CONFIG SET appendfsync everysec", "OK");
    node.check("WAITAOF 1 0 0", "[1, 0]");
    node.pipeline([
        "CONFIG SET appendfsync always appendonly no",
        "SAVE",
        "SET a 2",
    ]);
    node.check("CONFIG SET appendonly yes", "OK");
    node.check("WAITAOF 1 0 0", "[1, 0]");
    let manifest = node
        .server
        .dir()
        .join("appendonlydir/appendonly.aof.manifest");
    assert!(
        std::fs::read_to_string(manifest)
            .unwrap()
            .contains("2.base.rdb")
    );
}
