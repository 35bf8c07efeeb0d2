//! What the data takes of resident memory, and how that comes back.

use tessera_protocol::Frame;

use crate::support::client::{Client, request};
use crate::support::eventually;
use crate::support::server::Server;

const COUNT: usize = 12_000;
const SIZE: usize = 6000;
/// The waste at which two shards start to defragment.
const CONSTANT: u64 = 32 << 20;

/// Sends a command for each number. In it, `#` is the number, `$` a long text that holds the number,
/// and `&` the same for every tenth number and otherwise for 1.
fn send_each(client: &mut Client, template: &str, numbers: impl Iterator<Item = usize>) {
    let padding = "x".repeat(SIZE - 8);
    let command = |number: &usize| {
        let words = template.split(' ').map(|word| match word {
            "&" if !is_kept(number) => format!("{:8}{padding}", 1),
            "$" | "&" => format!("{number:8}{padding}"),
            _ => word.replace('#', &number.to_string()),
        });
        request(&Vec::from_iter(words))
    };
    for numbers in Vec::from_iter(numbers).chunks(20) {
        client.write(&Vec::from_iter(numbers.iter().map(command)).concat());
        for _ in numbers {
            assert!(!matches!(client.read(), Frame::Error(_)), "{template}");
        }
    }
}

fn is_kept(number: &usize) -> bool {
    number.is_multiple_of(10)
}

fn nine_tenths() -> impl Iterator<Item = usize> {
    (1..=COUNT).filter(|number| !is_kept(number))
}

#[track_caller]
fn await_return(server: &Server) {
    let mut client = server.connect();
    let mut sizes = || (server.process_size("RssAnon"), client.info("used_memory"));
    let is_back = |(resident, used)| resident < used * 13 / 10 + CONSTANT;
    assert!(eventually(|| is_back(sizes())), "{:?}", sizes());
    assert!(sizes().1 < (COUNT * SIZE / 4) as u64);
}

fn check_collection(add: &str, remove: &str, removed: impl Iterator<Item = usize>, count: &str) {
    let server = Server::tessera(2, &[]);
    let mut client = server.connect();
    send_each(&mut client, add, 1..=COUNT);
    send_each(&mut client, remove, removed);
    await_return(&server);
    client.check(count, &(COUNT / 10).to_string());
}

#[test]
fn memory_comes_back_from_a_hash() {
    check_collection("HSET key # $", "HDEL key #", nine_tenths(), "HLEN key");
}

#[test]
fn memory_comes_back_from_a_set() {
    check_collection("SADD key $", "SREM key $", nine_tenths(), "SCARD key");
}

#[test]
fn memory_comes_back_from_a_sorted_set() {
    check_collection("ZADD key # $", "ZREM key $", nine_tenths(), "ZCARD key");
}

#[test]
fn memory_comes_back_from_a_list() {
    check_collection("RPUSH key &", "LREM key 0 $", 1..2, "LLEN key");
}

#[test]
fn memory_comes_back_from_a_stream() {
    check_collection(
        "XADD key #-1 f $",
        "XDEL key #-1",
        nine_tenths(),
        "XLEN key",
    );
}

#[test]
fn memory_comes_back_from_many_small_collections() {
    check_collection("RPUSH # $", "DEL #", nine_tenths(), "DBSIZE");
}

#[test]
fn memory_comes_back_from_what_was_loaded() {
    for appendonly in ["no", "yes"] {
        let flags = [
            "--appendonly",
            appendonly,
            "--appendfsync",
            "no",
            "--rdbcompression",
            "no",
        ];
        let mut first = Server::tessera(2, &flags);
        let mut client = first.connect();
        client.check("CONFIG SET auto-aof-rewrite-percentage 0", "OK");
        send_each(&mut client, "SET # $", (1..=COUNT).filter(|n| n % 20 < 5));
        send_each(
            &mut client,
            "RPUSH # $",
            (1..=COUNT).filter(|n| n % 20 >= 5),
        );
        client.send(&[
            "SHUTDOWN",
            if appendonly == "no" { "SAVE" } else { "NOSAVE" },
        ]);
        assert!(first.wait_for_exit().success());

        let dir = ["--dir", first.dir().to_str().unwrap()];
        let second = Server::tessera(2, &[&flags[..], &dir].concat());
        let mut client = second.connect();
        client.wait_for("DBSIZE", &COUNT.to_string());
        send_each(&mut client, "DEL #", nine_tenths());
        await_return(&second);
    }
}

#[test]
fn a_purge_returns_the_free_pages_of_every_core_before_it_answers() {
    const SHARDS: usize = 4;
    // Without ticks or much waste, nothing else returns them soon.
    let server = Server::tessera(SHARDS, &["--hz", "1"]);
    let mut clients = Vec::from_iter((0..SHARDS).map(|_| server.connect()));
    (clients.iter_mut()).for_each(|client| client.check("MEMORY PURGE", "OK"));
    let before = server.process_size("RssAnon");
    for (client, start) in clients.iter_mut().zip((0..).step_by(700)) {
        send_each(client, "SET # $", start..start + 700);
    }
    send_each(&mut clients[0], "DEL #", 0..700 * SHARDS);
    clients[0].check("MEMORY PURGE", "OK");
    let kept = server.process_size("RssAnon").saturating_sub(before);
    assert!(kept < 5 << 20, "{kept}");
    let replies = clients[0].pipeline(["MULTI", "MEMORY PURGE", "EXEC"]);
    assert_eq!(replies[2], Frame::Array(vec![replies[0].clone()]));
}

#[test]
fn a_string_takes_less_than_on_the_leaner_of_redis_and_valkey() {
    // Their bytes for each key, at sizes that nearly fill jemalloc's classes.
    for (size, peer) in [(1000, 1109), (2000, 2168), (4000, 4286), (20_000, 20_699)] {
        let server = Server::tessera(1, &[]);
        let mut client = server.connect();
        let (template, count) = (format!("SET key:# {}", "x".repeat(size)), 20_000_000 / size);
        let [before, after] = [1, 2].map(|half| {
            let start = half * 100_000_000_000;
            send_each(&mut client, &template, start..start + count);
            client.check("MEMORY PURGE", "OK");
            server.process_size("RssAnon") as usize
        });
        let each = (after - before) / count;
        assert!((size..=peer).contains(&each), "{each} for {size}");
    }
}
