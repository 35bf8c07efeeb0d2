//! What becomes of a replica's data during a full sync, under each `repl-diskless-load`.

use super::Node;
use super::applying::Primary;
use crate::support::eventually;

const LOADING: &str = "(error) LOADING Redis is loading the dataset in memory";

fn with_mode(mode: &str) -> (Node, Primary) {
    let mut replica = Node::new(3, &["--repl-diskless-load", mode]);
    let primary = Primary::of(&mut replica);
    (replica, primary)
}

/// Ends the link's next attempt with a whole snapshot.
fn finish(replica: &mut Node, primary: &Primary) {
    let _peer = primary.sync();
    replica.check("KEYS *", r#"["base"]"#);
    replica.await_info("loading:0 async_loading:0 master_link_status:up");
}

#[test]
fn the_old_data_is_served_while_the_snapshot_goes_to_the_disk() {
    for mode in ["disabled", "on-empty-db"] {
        let (mut replica, primary) = with_mode(mode);
        let peer = primary.send_most();
        assert!(eventually(|| replica.server.nameless_files() == 1));
        replica.await_info("loading:0 async_loading:0");
        replica.check("GET own", r#""1""#);
        replica.check("SAVE", "OK");
        drop(peer);
        finish(&mut replica, &primary);
        assert_eq!(replica.server.nameless_files(), 0);
    }
}

#[test]
fn a_damaged_snapshot_leaves_the_old_data() {
    for mode in ["disabled", "swapdb"] {
        for (records, checksum, cause) in [
            (&b"\0\x01k\x01v"[..], 1, "the checksum does not match"),
            (b"\x10\x01h\x03bad", 0, "has a damaged value"),
            (b"\xfe\x10", 0, "it uses database 16"),
            (b"\xf5\x03bad", 0, "cannot load a function library"),
        ] {
            let (mut replica, primary) = with_mode(mode);
            let bytes = [b"REDIS0011", records, b"\xff", &[checksum; 8]].concat();
            let mut peer = primary.begin_sync();
            peer.write([format!("${}\r\n", bytes.len()).as_bytes(), &bytes].concat());
            replica.wait_for(
                "INFO replication",
                &format!(r#""...stopped:...{cause}...""#),
            );
            replica.check("KEYS *", r#"["own"]"#);
        }
    }
}

#[test]
fn a_fault_that_only_the_load_finds_stops_reads() {
    let (mut replica, primary) = with_mode("disabled");
    let bytes = b"REDIS0011\0\x01k\x01v\0\x01k\x01v\xff\0\0\0\0\0\0\0\0";
    let mut peer = primary.begin_sync();
    peer.write([format!("${}\r\n", bytes.len()).as_bytes(), bytes].concat());
    replica.wait_for("INFO replication", r#""...stopped:...comes twice...""#);
    replica.check("GET own", "(error) MASTERDOWN ...");
    replica.aim_at(primary.port());
    finish(&mut replica, &primary);
}

#[test]
fn flushdb_frees_the_old_data_first_as_an_empty_replica_does_on_request() {
    for mode in ["flushdb", "on-empty-db"] {
        let (mut replica, primary) = with_mode(mode);
        if mode == "on-empty-db" {
            replica.pipeline(["CONFIG SET replica-read-only no", "DEL own"]);
        }
        let mut queued = replica.server.connect();
        queued.pipeline(["MULTI", "GET own"]);
        let peer = primary.send_most();
        replica.await_info("loading:1 async_loading:0");
        replica.check("GET own", LOADING);
        replica.check("BGSAVE", LOADING);
        queued.check("EXEC", "(error) EXECABORT ...LOADING...");
        assert_eq!(replica.server.nameless_files(), 0);
        drop(peer);
        replica.wait_for("DBSIZE", "(integer) 0");
        finish(&mut replica, &primary);
    }
}

#[test]
fn swapdb_keeps_the_old_data_and_serves_it_if_the_history_is_the_same() {
    let (mut replica, primary) = with_mode("swapdb");
    let peer = primary.send_most();
    replica.await_info("loading:1 async_loading:0");
    replica.check("GET own", LOADING);
    drop(peer);
    replica.wait_for("GET own", r#""1""#);
    finish(&mut replica, &primary);

    let _peer = primary.send_most();
    replica.await_info("async_loading:1 loading:0");
    replica.check("GET base", r#""1""#);
    replica.check("BGSAVE", LOADING);
    assert_eq!(replica.server.nameless_files(), 0);
    replica.send(&["SHUTDOWN"]);
    assert!(replica.server.wait_for_exit().success());
}

#[test]
fn a_replica_without_a_disk_loads_beside_its_data() {
    let mut primary = Node::new(2, &[]);
    primary.fill("key", 1000);
    let [mut full, mut gone] = [(); 2].map(|()| Node::new(2, &[]));
    full.server.limit_file_size(Some(100_000));
    gone.remove_dir();
    for replica in [&mut full, &mut gone] {
        replica.follow(&primary);
        replica.check("DBSIZE", "(integer) 1000");
    }
}

#[test]
fn a_resync_does_not_hold_two_copies() {
    let flags = ["--rdbcompression", "no", "--enable-debug-command", "yes"];
    let [mut primary, mut replica] = [(); 2].map(|()| Node::new(2, &flags));
    let fill = "for i = 1, 10000 do redis.call('set', i, ARGV[1]:rep(5000)) \
        redis.call('rpush', 'list', ARGV[1]:rep(5000)) end";
    replica.check(&format!(r#"EVAL "{fill}" 0 a"#), "(nil)");
    primary.check(&format!(r#"EVAL "{fill}" 0 b"#), "(nil)");
    let (before, data) = (
        replica.server.process_size("VmHWM"),
        replica.info("used_memory"),
    );
    // The first replaces what the cores have allocated, and the second what loaders have.
    for _ in 0..2 {
        replica.follow(&primary);
        replica.check("GETRANGE 7 0 0", r#""b""#);
        replica.pipeline(["REPLICAOF NO ONE", "SET own 1"]);
    }
    assert_eq!(primary.syncs(), [2, 0]);
    primary.check("SAVE", "OK");
    let [from, to] = [&primary, &replica].map(|node| node.server.dir().join("dump.rdb"));
    std::fs::rename(from, to).unwrap();
    replica.check("DEBUG RELOAD NOSAVE", "OK");
    let growth = replica.server.process_size("VmHWM") - before;
    assert!(growth < data / 3, "{growth} more bytes for {data}");
}
