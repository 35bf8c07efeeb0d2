//! Expiry, `maxmemory` and eviction.

use std::thread::sleep;
use std::time::Duration;

use tessera_protocol::Frame;

use crate::support::client::Client;
use crate::support::eventually;
use crate::support::notation::show;
use crate::support::server::Server;

const VALUE_SIZE: u64 = 4000;
/// How many keys there are of each kind. Their values take about `GROUP_SIZE`.
const GROUP: u64 = 500;
const GROUP_SIZE: u64 = GROUP * VALUE_SIZE;
const OOM: &str = "(error) OOM command not allowed when used memory > 'maxmemory'.";
/// Two ticks of a clock that counts seconds, so that one use is surely older than another.
const AGE: Duration = Duration::from_millis(2100);

fn start(policy: &str) -> (Server, Client) {
    let server = Server::tessera(4, &["--maxmemory-policy", policy]);
    let client = server.connect();
    (server, client)
}

/// Sets `maxmemory` at a distance from the present use.
fn set_limit(client: &mut Client, room: i64) -> u64 {
    let limit = client.info("used_memory").strict_add_signed(room);
    client.check(&format!("CONFIG SET maxmemory {limit}"), "OK");
    limit
}

fn set(client: &mut Client, key: &str, options: &[&str]) -> Frame {
    client.call(&[&["SET", key, &"v".repeat(VALUE_SIZE as usize)], options].concat())
}

/// Writes the keys `{group}0` and up.
fn write(client: &mut Client, group: &str, count: u64, options: &[&str]) {
    for index in 0..count {
        assert_eq!(
            show(Some(&set(client, &format!("{group}{index}"), options))),
            "OK"
        );
    }
}

fn read(client: &mut Client, group: &str) {
    client.pipeline((0..GROUP).map(|index| format!("GETRANGE {group}{index} 0 0")));
}

fn count(client: &mut Client, group: &str) -> u64 {
    match client.run(&format!("KEYS {group}*")) {
        Frame::Array(keys) => keys.len() as u64,
        other => panic!("KEYS gave {other:?}"),
    }
}

/// Writes until the server refuses, and tells how many bytes of values it took.
fn fill(client: &mut Client, group: &str) -> u64 {
    for index in 0..20 * GROUP {
        let reply = show(Some(&set(client, &format!("{group}{index}"), &[])));
        if reply != "OK" {
            assert_eq!(reply, OOM);
            return index * VALUE_SIZE;
        }
    }
    panic!("the server takes writes far past its limit");
}

/// Stores a hot group and a cold one, lets `warm` tell them apart, and takes away the room for half
/// a group. Gives how many keys each lost.
fn losses(policy: &str, warm: fn(&mut Client)) -> [u64; 2] {
    let (_server, mut client) = start(policy);
    let volatile = policy.starts_with("volatile");
    let options: &[_] = if volatile { &["EX", "100000"] } else { &[] };
    let lasting = if volatile { GROUP } else { 0 };
    write(&mut client, "lasting", lasting, &[]);
    write(&mut client, "hot", GROUP, options);
    write(&mut client, "cold", GROUP, options);
    warm(&mut client);

    let limit = set_limit(&mut client, -(GROUP_SIZE as i64) / 2);
    assert!(eventually(
        || client.info("used_memory") < limit + GROUP_SIZE / 10
    ));
    client.check("CONFIG SET maxmemory 0", "OK");
    let [hot, cold] = ["hot", "cold"].map(|group| GROUP - count(&mut client, group));
    assert!(
        (GROUP / 4..GROUP).contains(&(hot + cold)),
        "{policy} evicts {hot} and {cold}"
    );
    assert_eq!(client.info("evicted_keys"), hot + cold);
    assert_eq!(count(&mut client, "lasting"), lasting);
    [hot, cold]
}

fn assert_cold_keys_go(policies: &[&str], warm: fn(&mut Client)) {
    for policy in policies {
        let [hot, cold] = losses(policy, warm);
        assert!(
            hot * 4 < cold,
            "{policy} evicts {hot} hot keys and {cold} cold ones"
        );
    }
}

#[test]
fn lru_keeps_what_was_read_last() {
    assert_cold_keys_go(&["allkeys-lru", "volatile-lru"], |client| {
        sleep(AGE);
        read(client, "hot");
    });
}

#[test]
fn lrm_keeps_what_was_written_last() {
    assert_cold_keys_go(&["allkeys-lrm", "volatile-lrm"], |client| {
        sleep(AGE);
        write(client, "hot", GROUP, &["KEEPTTL"]);
        read(client, "cold");
    });
}

#[test]
fn lfu_keeps_what_is_read_most() {
    assert_cold_keys_go(&["allkeys-lfu", "volatile-lfu"], |client| {
        client.check("CONFIG SET lfu-log-factor 0", "OK");
        (0..8).for_each(|_| read(client, "hot"));
        read(client, "cold");
    });
}

#[test]
fn volatile_ttl_keeps_what_expires_last() {
    assert_cold_keys_go(&["volatile-ttl"], |client| {
        write(client, "hot", GROUP, &["EX", "200000"])
    });
}

#[test]
fn random_policies_favour_nothing() {
    for policy in ["allkeys-random", "volatile-random"] {
        let [hot, cold] = losses(policy, |client| read(client, "hot"));
        assert!(
            hot < cold * 3 && cold < hot * 3,
            "{policy} evicts {hot} and {cold}"
        );
    }
}

#[test]
fn writes_go_on_within_the_limit() {
    for victim in ["lru", "lrm", "lfu", "random"] {
        let (_server, mut client) = start(&format!("allkeys-{victim}"));
        let limit = set_limit(&mut client, GROUP_SIZE as i64);
        write(&mut client, "key", 4 * GROUP, &[]);
        assert!(eventually(
            || client.info("used_memory") < limit + GROUP_SIZE / 10
        ));
        let kept = count(&mut client, "key");
        assert!(
            (GROUP / 2..GROUP * 6 / 5).contains(&kept),
            "{victim} keeps {kept}"
        );
    }
}

#[test]
fn with_nothing_to_evict_writes_fail_and_reads_go_on() {
    for policy in [
        "noeviction",
        "volatile-lru",
        "volatile-random",
        "volatile-ttl",
    ] {
        let (_server, mut client) = start(policy);
        set_limit(&mut client, GROUP_SIZE as i64);
        let stored = fill(&mut client, "key") / VALUE_SIZE;
        // Well over the limit, whatever the connection's buffers do next.
        set_limit(&mut client, -(GROUP_SIZE as i64) / 4);
        for write in [
            "SET new 1",
            "APPEND key0 x",
            "INCR n",
            "MSET a 1 b 2 c 3 d 4",
            "COPY key0 b",
        ] {
            client.check(write, OOM);
        }
        client.check(
            "MGET key0 a b c d",
            r#"["v...v", (nil), (nil), (nil), (nil)]"#,
        );
        client.check("DBSIZE", &stored.to_string());
        assert_eq!(client.info("evicted_keys"), 0);

        client.pipeline((0..stored).map(|index| format!("DEL key{index}")));
        client.wait_for("SET new 1", "OK");
    }
}

#[test]
fn a_string_may_grow_past_the_limit_only_by_a_small_step() {
    let (_server, mut client) = start("noeviction");
    set_limit(&mut client, 500_000);
    client.check("SETRANGE leap 2000000 x", OOM);
    client.check("SETRANGE step 1000000 x", "1000001");
    client.wait_for("SET next x", OOM);
}

#[test]
fn one_hash_tag_can_use_the_whole_budget() {
    let (_server, mut client) = start("noeviction");
    let budget = 4 * GROUP_SIZE;
    set_limit(&mut client, budget as i64);
    let stored = fill(&mut client, "{tag}");
    assert!(
        (budget * 7 / 10..budget * 11 / 10).contains(&stored),
        "stored {stored} of {budget}"
    );
}

#[test]
fn one_hash_tag_evicts_from_other_shards() {
    for policy in ["allkeys-lru", "allkeys-lfu", "allkeys-random"] {
        let (_server, mut client) = start(policy);
        set_limit(&mut client, 2 * GROUP_SIZE as i64);
        write(&mut client, "spread", 2 * GROUP, &[]);
        write(&mut client, "{tag}", 10 * GROUP, &[]);
        let [spread, tagged] = ["spread", "{tag}"].map(|group| count(&mut client, group));
        assert!(
            spread < GROUP * 2 / 3 && tagged > GROUP,
            "{policy} keeps {spread} and {tagged}"
        );
    }
}

#[test]
fn keys_expire_without_being_touched() {
    let (_server, mut client) = start("noeviction");
    for database in [0, 15] {
        client.check(&format!("SELECT {database}"), "OK");
        client.pipeline((0..2000).map(|index| format!("SET key{index} v PX {}", 1 + index % 200)));
        client.check("SET lasting v", "OK");
        client.check("SET late v EX 100000", "OK");
    }
    assert!(eventually(|| client.info("expired_keys") == 4000));
    client.check("DBSIZE", "(integer) 2");
}

#[test]
fn an_expired_key_is_gone_before_the_sweep_reaches_it() {
    let server = Server::tessera(4, &["--hz", "1"]);
    let mut client = server.connect();
    for (command, reply) in [
        ("GET k", "(nil)"),
        ("EXISTS k", "(integer) 0"),
        ("TTL k", "(integer) -2"),
        ("KEYS *", "(empty array)"),
        ("RANDOMKEY", "(nil)"),
        ("RENAME k other", "(error) ERR no such key"),
        ("INCR k", "(integer) 1"),
    ] {
        client.check("SET k 5 PX 1", "OK");
        sleep(Duration::from_millis(5));
        client.check(command, reply);
    }
}

#[test]
fn background_freeing_hides_keys_at_once_and_returns_their_memory() {
    let (_server, mut client) = start("noeviction");
    let empty = client.info("allocator_allocated");
    let freed = |client: &mut Client| {
        eventually(|| client.info("allocator_allocated") < empty + GROUP_SIZE / 2)
    };
    for flush in ["FLUSHALL ASYNC", "FLUSHDB ASYNC", "FLUSHALL SYNC"] {
        write(&mut client, "key", 2 * GROUP, &[]);
        assert!(client.info("allocator_allocated") > empty + GROUP_SIZE);
        client.write(format!("{flush}\r\nDBSIZE\r\nSET after 1\r\n").as_bytes());
        ["OK", "(integer) 0", "OK"]
            .into_iter()
            .for_each(|reply| client.expect(reply));
        assert!(freed(&mut client), "{flush}");
        client.check("KEYS *", r#"["after"]"#);
    }
    client.check("SETRANGE big 20000000 x", "(integer) 20000001");
    client.check("UNLINK big", "(integer) 1");
    client.check("EXISTS big", "(integer) 0");
    assert!(freed(&mut client));
}
