//! The figures of INFO that take some arranging, and the pages of SCAN.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use tessera_protocol::Frame;

use crate::support::client::request;
use crate::support::eventually;
use crate::support::server::Server;

#[test]
fn counts_include_the_commands_of_the_same_pipeline() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    let lines = ["GET a", "CONFIG RESETSTAT", "GET a", "PING", "INFO stats"];
    let requests = lines.map(|line| request(&Vec::from_iter(line.split(' '))));
    client.write(&requests.concat());
    for reply in ["(nil)", "OK", "(nil)", "PONG"] {
        client.expect(reply);
    }
    client.expect(r#""...total_commands_processed:3\r\n...""#);
}

#[test]
fn a_report_sees_the_commands_before_it_and_none_after() {
    let server = Server::tessera(4, &["--slowlog-log-slower-than", "0"]);
    let mut client = server.connect();
    let steps = [
        ("MSET a 1 b 2 c 3", "OK"),
        ("SLOWLOG LEN", "(integer) 1"),
        ("LPOP a", "(error) WRONGTYPE..."),
        ("INFO keyspace", r#""...db0:keys=3,...""#),
        ("LPOP b", "(error) WRONGTYPE..."),
        ("INFO errorstats", r#""...errorstat_WRONGTYPE:count=2\r\n""#),
        ("LPOP c", "(error) WRONGTYPE..."),
        ("INFO commandstats", r#""...cmdstat_info:calls=2,...""#),
        ("RENAME a d", "OK"),
        ("INFO keysizes", r#""...db0_distrib_strings_sizes:1=3\r\n""#),
        ("CLIENT REPLY SKIP", ""),
        ("INFO", ""),
        ("DEL d", "(integer) 1"),
        ("MULTI", "OK"),
        ("DEL b", "QUEUED"),
        ("INFO keyspace", "QUEUED"),
        ("DEL c", "QUEUED"),
        ("EXEC", r#"[1, "...db0:keys=1,...", 1]"#),
        ("MEMORY STATS", r#"[..., "keys.count", 0, ...]"#),
        ("SET a 1", "OK"),
    ];
    let requests = steps.map(|(line, _)| request(&Vec::from_iter(line.split(' '))));
    client.write(&requests.concat());
    for (_, reply) in steps.iter().filter(|(_, reply)| !reply.is_empty()) {
        client.expect(reply);
    }
}

#[test]
fn neither_info_nor_scan_sees_half_of_a_command() {
    let server = Server::tessera(4, &[]);
    let (mut reader, mut writer) = (server.connect(), server.connect());
    writer.check("SET lasting 1", "OK");
    thread::scope(|scope| {
        let writing = scope.spawn(move || {
            for _ in 0..300 {
                writer.pipeline(["MSET a 1 b 2 c 3 d 4", "DEL a b c d"].repeat(10));
                writer.check("MSET a 1 b 2 c 3 d 4", "OK");
            }
        });
        while !writing.is_finished() {
            let replies = reader.pipeline(["SCAN 0", "INFO keyspace"]);
            let [Frame::Array(page), Frame::Bulk(info)] = &replies[..] else {
                panic!("{replies:?}")
            };
            assert!(matches!(&page[1], Frame::Array(keys) if [1, 5].contains(&keys.len())));
            let info = str::from_utf8(info).unwrap();
            assert!(
                info.contains("keys=1,") || info.contains("keys=5,"),
                "{info}"
            );
        }
    });
}

#[test]
fn randomkey_is_fair_however_the_keys_are_spread() {
    let server = Server::tessera(4, &["--enable-debug-command", "yes"]);
    let mut client = server.connect();
    client.check("DEBUG SET-ACTIVE-EXPIRE 0", "OK");
    client.check("MSET {a}1 1 {a}2 1 {a}3 1 {a}4 1 b 1", "OK");
    client.pipeline((0..100).map(|at| format!("SET {{b}}{at} 1 PX 1")));
    thread::sleep(std::time::Duration::from_millis(5));
    let mut counts = BTreeMap::<_, usize>::new();
    for key in client.pipeline(["RANDOMKEY"; 5000]) {
        *counts.entry(format!("{key:?}")).or_default() += 1;
    }
    // The bounds are seven standard deviations from the mean.
    let is_fair = counts.values().all(|count| (800..1200).contains(count));
    assert!(counts.len() == 5 && is_fair, "{counts:?}");
}

#[test]
fn the_largest_buffers_are_remembered_after_their_client_has_gone() {
    const SIZE: usize = 16 << 20;
    let server = Server::tessera(2, &[]);
    let (mut client, mut greedy) = (server.connect(), server.connect());
    greedy.call(&["SET", "k", &"v".repeat(SIZE)]);
    greedy.write(&request(&["GET", "k"]).repeat(3));
    let is_large = |bytes| bytes >= SIZE as u64;
    assert!(eventually(|| is_large(
        client.info("client_recent_max_output_buffer")
    )));
    drop(greedy);
    client.await_info("connected_clients:1");
    assert!(is_large(client.info("client_recent_max_output_buffer")));
    assert!(is_large(client.info("client_recent_max_input_buffer")));
}

#[test]
fn stale_keys_and_time_over_the_limit_show() {
    let server = Server::tessera(2, &["--enable-debug-command", "yes"]);
    let mut client = server.connect();
    client.check("DEBUG SET-ACTIVE-EXPIRE 0", "OK");
    client.check("MSETEX 3 a 1 b 1 c 1 EX 1000", "1");
    client.check("SET d 1 PX 1", "OK");
    client.await_info("expired_stale_perc:25.00 total_eviction_exceeded_time:0");
    client.check("CONFIG SET maxmemory 1", "OK");
    assert!(eventually(
        || client.info("current_eviction_exceeded_time") > 0
    ));
    client.check("CONFIG SET maxmemory 0", "OK");
    client.await_info("current_eviction_exceeded_time:0");
    assert!(client.info("total_eviction_exceeded_time") > 0);
    assert!(client.info("eventloop_duration_sum") > 0);
}

#[test]
fn scans_fill_their_pages_and_have_small_cursors() {
    const LEN: usize = 1000;
    for shards in [1, 7, 16] {
        let server = Server::tessera(shards, &[]);
        let mut client = server.connect();
        let pairs: String = (0..LEN).map(|n| format!(" {n} {n}")).collect();
        for (fill, scan, width) in [
            ("MSET", "SCAN", 1),
            ("SADD k", "SSCAN k", 1),
            ("HSET k", "HSCAN k", 2),
            ("ZADD k", "ZSCAN k", 2),
        ] {
            client.check("FLUSHALL", "OK");
            client.run(&format!("{fill}{pairs}"));
            client.check(&format!("{scan} 0 COUNT {LEN}"), r#"["0", [*, ...]]"#);
            let (mut seen, mut cursor) = (BTreeSet::new(), 0);
            while seen.is_empty() || cursor != 0 {
                let reply = client.run(&format!("{scan} {cursor} COUNT 7"));
                let Frame::Array(reply) = reply else {
                    panic!("{reply:?}")
                };
                let [Frame::Bulk(next), Frame::Array(page)] = &reply[..] else {
                    panic!("{reply:?}")
                };
                cursor = str::from_utf8(next).unwrap().parse().unwrap();
                assert!(
                    cursor < 1024 && (page.len() >= 7 * width || cursor == 0),
                    "{scan}: {reply:?}"
                );
                assert!((page.iter().step_by(width)).all(|item| seen.insert(format!("{item:?}"))));
            }
            assert_eq!(seen.len(), LEN, "{scan}");
        }
    }
}
