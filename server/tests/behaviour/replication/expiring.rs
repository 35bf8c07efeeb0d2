//! Deadlines that the clients of a writable replica set.

use super::Node;
use super::applying::Primary;

#[test]
fn a_replica_frees_what_its_own_clients_gave_a_deadline_and_nothing_else() {
    let flags = ["--replica-read-only", "no", "--enable-debug-command", "yes"];
    let mut replica = Node::new(3, &flags);
    let mut peer = Primary::of(&mut replica).sync();
    peer.send("SET theirs 1 PXAT 5;SET marked 1;HSET mixed theirs 1 marked 2 lasting 3");
    replica.wait_for("DBSIZE", "(integer) 4");
    replica.check("DEBUG SET-ACTIVE-EXPIRE 0", "OK");
    replica.pipeline([
        "MULTI",
        "SET own 1 PX 1",
        "PEXPIRE marked 1",
        "SET retaken 1 PX 1",
        "SET persisted 1 PX 1",
        "PERSIST persisted",
        "SET prolonged 1 PX 1",
        "EXPIRE prolonged 1000",
        "HPEXPIRE mixed 1 FIELDS 1 marked",
        "HSETEX draft PX 1 FIELDS 2 a 1 b 2",
        "RENAME draft fields",
        "SELECT 1",
        "SET swapped 1 PX 1",
        "SWAPDB 1 2",
        "SELECT 0",
        "EXEC",
    ]);
    peer.send("SET retaken 2 PXAT 5;HPEXPIREAT mixed 5 FIELDS 1 theirs;SET end 1");
    replica.wait_for("EXISTS end", "(integer) 1");
    replica.check("DEBUG SET-ACTIVE-EXPIRE 1", "OK");
    replica.await_info("expired_keys:3 expired_subkeys:3");
    replica.check("DBSIZE", "(integer) 7");

    peer.send("PERSIST theirs;PERSIST retaken;HPERSIST mixed FIELDS 1 theirs");
    replica.wait_for("HKEYS mixed", r#"(unordered) ["theirs", "lasting"]"#);
    replica.check(
        "MGET theirs retaken persisted prolonged",
        r#"["1", "2", "1", "1"]"#,
    );
}
