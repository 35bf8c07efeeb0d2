//! Only the users' data counts against `maxmemory`, and the limit holds command by command.

use crate::support::client::Client;
use crate::support::eventually;
use crate::support::notation::show;
use crate::support::server::Server;

const OOM: &str = "(error) OOM command not allowed when used memory > 'maxmemory'.";
const MB: u64 = 1 << 20;

/// What is compared with the limit.
fn counted(client: &mut Client) -> u64 {
    let stats = client.run("INFO memory");
    let text = show(Some(&stats));
    let field = |name: &str| {
        let digits = text.split_once(&format!("{name}:")).unwrap().1;
        let end = digits.find(|it: char| !it.is_ascii_digit()).unwrap();
        digits[..end].parse::<u64>().unwrap()
    };
    field("used_memory") - field("mem_not_counted_for_evict")
}

fn limit_to(client: &mut Client, bytes: u64) {
    client.check(&format!("CONFIG SET maxmemory {bytes}"), "OK");
}

fn fill(client: &mut Client, keys: usize) {
    let script = "for i = 1, ARGV[1] do redis.call('set', string.format('key:%06d', i), 'x') end";
    client.check(&format!(r#"EVAL "{script}" 0 {keys}"#), "(nil)");
}

fn replies(client: &mut Client, lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let replies = client.pipeline(lines);
    replies.iter().map(|reply| show(Some(reply))).collect()
}

#[test]
fn saving_a_large_key_evicts_and_refuses_nothing() {
    for policy in ["allkeys-lru", "noeviction"] {
        let server = Server::tessera(4, &["--maxmemory-policy", policy, "--rdbcompression", "no"]);
        let mut client = server.connect();
        fill(&mut client, 2000);
        let element = "e".repeat(10_000);
        client.pipeline((0..2000).map(|_| format!("RPUSH list {element}")));
        let limit = counted(&mut client) + 1000;
        limit_to(&mut client, limit);
        for (start, ended) in [
            ("BGSAVE", "rdb_bgsave_in_progress"),
            ("BGREWRITEAOF", "aof_rewrite_in_progress"),
        ] {
            client.run(start);
            assert!(eventually(|| {
                client.check(&format!("LSET list 0 {element}"), "OK");
                client.check("SET key:000001 y", "OK");
                client.info(ended) == 0
            }));
        }
        client.check("DBSIZE", "2001");
    }
}

#[test]
fn a_lowered_limit_evicts_what_it_needs_whatever_that_announces_and_records() {
    for (shards, flags) in [
        (4, ["--notify-keyspace-events", "KEA"]),
        (16, ["--appendonly", "yes"]),
    ] {
        let server = Server::tessera(shards, &flags);
        let mut client = server.connect();
        client.check("CONFIG SET maxmemory-policy allkeys-lru", "OK");
        let empty = counted(&mut client);
        fill(&mut client, 80_000);
        let limit = empty + (counted(&mut client) - empty) / 4 * 3;
        limit_to(&mut client, limit);
        assert!(eventually(|| counted(&mut client) <= limit));
        client.check("DBSIZE", "60000");
    }
}

#[test]
fn a_pipeline_passes_the_limit_by_one_command() {
    let copies: [fn(usize) -> String; 4] = [
        |n| format!("BITOP NOT d{n} {{a}}"),
        |n| format!("COPY {{a}} {{a}}{n}"),
        |n| format!("SETRANGE d{n} 1000000 x"),
        |n| format!(r#"EVAL "redis.call('copy', KEYS[1], KEYS[2])" 2 {{a}} {{a}}{n}"#),
    ];
    for (copy, policy) in copies
        .into_iter()
        .flat_map(|it| [(it, "noeviction"), (it, "allkeys-lru")])
    {
        let server = Server::tessera(4, &["--maxmemory", "16mb", "--maxmemory-policy", policy]);
        let mut client = server.connect();
        client.check("SETRANGE {a} 1000000 x", "1000001");
        let replies = replies(&mut client, (0..60).map(copy));
        let refused = replies.iter().filter(|it| it.contains("OOM")).count();
        match policy {
            "noeviction" => assert_eq!(refused, 45, "{}", copy(0)),
            _ => assert_eq!(refused, 0, "{}", copy(0)),
        }
        assert!(client.info("used_memory_peak") < 18 * MB, "{}", copy(0));
    }
}

#[test]
fn room_that_a_pipeline_frees_serves_its_next_command() {
    for ending in [&["SET small 1"][..], &["MULTI", "SET small 1", "EXEC"]] {
        let server = Server::tessera(4, &[]);
        let mut client = server.connect();
        fill(&mut client, 200);
        let limit = counted(&mut client) - 1000;
        limit_to(&mut client, limit);
        client.check("SET small 1", OOM);
        let deletions = (1..=200).map(|key| format!("DEL key:{key:06}"));
        client.pipeline(deletions.chain(ending.iter().map(|line| line.to_string())));
        client.check("KEYS *", r#"["small"]"#);
    }
}

#[test]
fn a_transaction_is_refused_whole_when_the_command_before_it_fills_the_memory() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    let limit = counted(&mut client) + 10;
    limit_to(&mut client, limit);
    let lines = [
        "SET a 1",
        "MSET b 1 c 1 d 1",
        "MULTI",
        "DEL a",
        "SET e 1",
        "EXEC",
    ];
    let replies = replies(&mut client, lines.map(String::from));
    assert_eq!(replies[..2], ["OK", OOM]);
    assert!(replies[5].starts_with("(error) EXECABORT"), "{replies:?}");
    client.check("KEYS *", r#"["a"]"#);
}

#[test]
fn a_cache_of_one_megabyte_works_on_64_shards() {
    let server = Server::tessera(64, &["--maxmemory", "1mb"]);
    let mut client = server.connect();
    client.check("SET a b", "OK");
    client.check("CONFIG SET maxmemory-policy allkeys-lru", "OK");
    let value = "v".repeat(100);
    for round in 0..20 {
        let writes = (0..1000).map(|key| format!("SET {round}:{key} {value}"));
        assert!(replies(&mut client, writes).iter().all(|it| it == "OK"));
    }
    assert!((MB - MB / 50..=MB).contains(&counted(&mut client)));
    assert!(client.integer("DBSIZE") > 6500);
}

#[test]
fn a_value_that_cannot_fit_evicts_nothing() {
    let server = Server::tessera(
        4,
        &["--maxmemory", "2mb", "--maxmemory-policy", "allkeys-lru"],
    );
    let mut client = server.connect();
    fill(&mut client, 1000);
    let huge = "v".repeat(3_000_000);
    assert_eq!(show(Some(&client.call(&["SET", "huge", &huge]))), OOM);
    client.check("DBSIZE", "1000");
}

#[test]
fn a_transaction_that_cannot_fit_is_refused_whole() {
    for policy in ["noeviction", "allkeys-lru"] {
        let server = Server::tessera(4, &["--maxmemory", "1mb", "--maxmemory-policy", policy]);
        let mut client = server.connect();
        fill(&mut client, 1000);
        let value = "v".repeat(10_000);
        client.check("MULTI", "OK");
        client.pipeline((0..200).map(|key| format!("SET {key} {value}")));
        assert!(show(Some(&client.run("EXEC"))).starts_with("(error) EXECABORT"));
        client.check("DBSIZE", "1000");
    }
}

#[test]
fn a_script_whose_flags_need_memory_spoils_its_transaction() {
    let script = r##"EVAL "#!lua\nredis.call('set', KEYS[1], 1)" 1 b"##;
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    let limit = counted(&mut client) + 10;
    limit_to(&mut client, limit);
    // The memory runs out after the script is queued, and then before.
    for (first, queued) in [("SET a 1", "QUEUED"), ("PING", OOM)] {
        let lines = [first, "MULTI", "DEL a", script, "EXEC"];
        let replies = replies(&mut client, lines.map(String::from));
        assert!([queued, OOM].contains(&&*replies[3]), "{replies:?}");
        assert!(replies[4].starts_with("(error) EXECABORT"), "{replies:?}");
        client.check("KEYS *", r#"["a"]"#);
    }
}

#[test]
fn a_limit_that_a_transaction_raises_holds_for_the_rest_of_it() {
    for raised in ["100mb", "0"] {
        let server = Server::tessera(4, &["--maxmemory-policy", "allkeys-lru"]);
        let mut client = server.connect();
        fill(&mut client, 1000);
        let limit = counted(&mut client);
        limit_to(&mut client, limit);
        let raise = format!("CONFIG SET maxmemory {raised}");
        client.pipeline(["MULTI", &raise, "SETRANGE large 1000000 x", "EXEC"].map(String::from));
        client.check("DBSIZE", "1001");
    }
}

#[test]
fn a_shard_with_little_data_keeps_its_newest_keys() {
    let server = Server::tessera(
        4,
        &["--maxmemory", "16mb", "--maxmemory-policy", "allkeys-lru"],
    );
    let mut client = server.connect();
    let value = "v".repeat(1000);
    client.pipeline((0..400).map(|key| format!("SET {{b}}old{key} x")));
    assert!(eventually(
        || client.integer("OBJECT IDLETIME {b}old399") > 0
    ));
    for round in 0.. {
        client.pipeline((0..100).map(|key| format!("SET {{a}}{round}:{key} {value}")));
        if client.info("evicted_keys") > 0 {
            break;
        }
    }
    let keys: Vec<_> = (0..50).map(|key| format!("{{b}}new{key}")).collect();
    client.pipeline(keys.iter().map(|key| format!("SET {key} {value}")));
    // Sampling may take a new key now and then.
    assert!(client.integer(&format!("EXISTS {}", keys.join(" "))) >= 45);
}

#[test]
fn a_pipeline_of_scripts_evicts_the_old_keys_of_other_shards() {
    let server = Server::tessera(4, &["--maxmemory-policy", "allkeys-lru"]);
    let mut client = server.connect();
    client.pipeline((0..1000).map(|key| format!("SETRANGE {{a}}{key} 10000 x")));
    let limit = counted(&mut client) + 400_000;
    limit_to(&mut client, limit);
    let script = r#""redis.call('setrange', KEYS[1], 100000, 'x')""#;
    client.run(&format!("SCRIPT LOAD {script}"));
    std::thread::sleep(std::time::Duration::from_millis(20));
    client.pipeline((0..30).map(|key| format!("EVAL {script} 1 {{b}}{key}")));
    let keys: Vec<_> = (0..30).map(|key| format!("{{b}}{key}")).collect();
    client.check(&format!("EXISTS {}", keys.join(" ")), "30");
}
