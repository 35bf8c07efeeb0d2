//! Promotion, demotion, FAILOVER and SHUTDOWN.

use std::thread;

use tessera_protocol::Frame;

use super::{Node, READONLY};
use crate::support::client::Client;
use crate::support::eventually;

#[test]
fn after_a_promotion_the_others_go_on_from_the_backlog() {
    let mut old = Node::new(2, &["--repl-ping-replica-period", "999"]);
    let [mut new, mut other] = [3, 4].map(|shards| Node::replica_of(&old, shards, &[]));
    old.pipeline(["SELECT 1", "INCR n", "WAIT 2 0"]);
    let offset = old.info("master_repl_offset");
    new.wait_for(
        "ROLE",
        &format!(r#"["slave", "127.0.0.1", *, "connected", {offset}]"#),
    );
    new.check("HELLO", r#"[..., "role", "replica", ...]"#);
    new.check("REPLICAOF NO ONE", "OK");
    new.check("INCR n", "(integer) 1");
    other.follow(&new);
    old.follow(&new);
    new.check("WAIT 2 0", "(integer) 2");
    new.check(
        "ROLE",
        r#"["master", *, [["127.0.0.1", *, *], ["127.0.0.1", *, *]]]"#,
    );
    assert_eq!(new.syncs(), [0, 2]);
    assert!(new.data().len() == 2 && new.data() == old.data() && new.data() == other.data());
}

/// Writes until it is refused, and tells how many increments of `n` were acknowledged.
fn write_until_refused(mut client: Client) -> i64 {
    let round = [
        "INCR n",
        "MSET a 1 b 2 c 3",
        "WATCH idle",
        "MULTI",
        "INCR n",
        "SET d 1",
        "EXEC",
    ];
    let mut count = 0;
    loop {
        let replies = client.pipeline(round.repeat(8));
        for reply in &replies {
            count += i64::from(matches!(reply, Frame::Integer(_) | Frame::Array(_)));
        }
        if matches!(replies.last(), Some(Frame::Error(_))) {
            client.check("CLIENT INFO", r#""...multi=-1 watch=0 ...""#);
            return count;
        }
    }
}

#[test]
fn no_write_follows_a_demotion() {
    let (mut node, mut acknowledged) = (Node::new(4, &[]), 0);
    for _ in 0..20 {
        let clients = [(); 4].map(|()| node.server.connect());
        let writers = clients.map(|client| thread::spawn(|| write_until_refused(client)));
        while node.run("GET n") == node.run("GET n") {}
        let replies = node.pipeline(["MULTI", "REPLICAOF 127.0.0.1 0", "EXEC", "GET n"]);
        acknowledged += writers
            .map(|writer| writer.join().unwrap())
            .iter()
            .sum::<i64>();
        assert_eq!(replies[3], Frame::Bulk(acknowledged.to_string().into()));
        assert_eq!(replies[3], node.run("GET n"));
        node.check("REPLICAOF NO ONE", "OK");
    }
}

#[test]
fn a_demotion_releases_blocked_clients() {
    let mut node = Node::new(3, &[]);
    let waiters = ["BLPOP a b c 0", "XREAD BLOCK 0 STREAMS s $", "WAIT 1 0"].map(|line| {
        let mut client = node.server.connect();
        client.send(&line.split(' ').collect::<Vec<_>>());
        client
    });
    node.await_info("blocked_clients:3");
    node.aim_at(0);
    for mut waiter in waiters {
        waiter.expect("(error) UNBLOCKED force unblock from blocking operation, ...");
        waiter.expect("(closed)");
    }
    node.check(
        r#"EVAL "return redis.call('set', 'a', 1)" 0"#,
        "(error) READONLY ...",
    );
    node.check(r##"EVAL "#!lua\nreturn 1" 0"##, READONLY);
    node.check("CONFIG SET replica-read-only no", "OK");
    node.check("SET a 1", "OK");
}

#[test]
fn failover_changes_places_and_loses_no_write() {
    let mut old = Node::new(3, &[]);
    let mut new = Node::replica_of(&old, 2, &[]);
    let client = old.server.connect();
    let writer = thread::spawn(|| write_until_refused(client));
    new.wait_for("EXISTS n", "(integer) 1");
    old.check("FAILOVER", "OK");
    let acknowledged = writer.join().unwrap();
    old.await_info("master_link_status:up master_failover_state:no-failover");
    new.check("INCR n", &format!("(integer) {}", acknowledged + 1));
    assert_eq!(new.syncs(), [0, 1]);
}

#[test]
fn a_failover_or_shutdown_that_waits_can_time_out_or_be_aborted() {
    let mut primary = Node::new(2, &["--shutdown-timeout", "1000"]);
    let mut replica = Node::replica_of(&primary, 2, &[]);
    replica.server.signal(libc::SIGSTOP);
    primary.fill("key", 10);
    primary.check(
        "FAILOVER TO 127.0.0.1 1",
        "(error) ERR FAILOVER target HOST and PORT is not a replica.",
    );
    primary.check("FAILOVER TIMEOUT 50", "OK");
    primary.check("INCR n", "(integer) 1");

    let mut other = primary.server.connect();
    primary.check("FAILOVER", "OK");
    other.send(&["INCR", "n"]);
    primary.await_info("master_failover_state:waiting-for-sync blocked_clients:1");
    primary.check(
        "REPLICAOF NO ONE",
        "(error) ERR REPLICAOF not allowed while failing over.",
    );
    primary.check("FAILOVER ABORT", "OK");
    other.expect("(integer) 2");

    other.send(&["SHUTDOWN"]);
    primary.wait_for("SHUTDOWN ABORT", "OK");
    other.expect("(error) ERR Errors trying to SHUTDOWN. Check logs.");
    other.check("INCR n", "(integer) 3");
    other.send(&["SHUTDOWN"]);
    replica.server.signal(libc::SIGCONT);
    assert!(primary.server.wait_for_exit().success());
    replica.check("GET n", r#""3""#);
}

#[test]
fn a_replica_that_waits_to_shut_down_takes_no_more_of_the_stream() {
    let mut primary = Node::new(2, &[]);
    let mut middle = Node::replica_of(&primary, 2, &["--shutdown-timeout", "1000"]);
    let mut last = Node::replica_of(&middle, 2, &[]);
    last.server.signal(libc::SIGSTOP);
    primary.pipeline(["INCR n", "WAIT 1 0"]);
    let mut other = middle.server.connect();
    other.send(&["SHUTDOWN"]);
    assert!(eventually(|| {
        primary.run("INCR n");
        primary.integer("WAIT 1 200") == 0
    }));
    middle.wait_for("SHUTDOWN ABORT", "OK");
    primary.check("WAIT 1 0", "(integer) 1");

    // Its own replica can catch up, although the writes never cease.
    middle.send(&["SHUTDOWN"]);
    last.server.signal(libc::SIGCONT);
    assert!(eventually(|| {
        primary.run("INCR n");
        primary.info("connected_slaves") == 0
    }));
    assert!(middle.server.wait_for_exit().success());
}
