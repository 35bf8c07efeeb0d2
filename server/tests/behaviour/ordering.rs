//! No client can tell that there is more than one core, however clients race.

use std::iter::repeat_n;
use std::thread;

use tessera_protocol::{Frame, parse_integer};

use crate::support::client::Client;
use crate::support::server::Server;

/// Eight keys whose slots fall in every quarter of the range, and in every class modulo four.
const KEYS: &str = "a b c d e f g h";
const ROUNDS: usize = 150;
const READERS: usize = 3;

/// Runs `write` for `ROUNDS` on each of `writers` connections, with a number that no other call
/// gets, and `read` on other connections until the writers end. Gives one more connection.
fn race(
    server: &Server,
    writers: usize,
    write: impl Fn(&mut Client, usize) + Sync,
    read: impl Fn(&mut Client) + Sync,
) -> Client {
    let write_all = |writer| {
        let mut client = server.connect();
        (0..ROUNDS).for_each(|round| write(&mut client, 1 + round * writers + writer));
    };
    thread::scope(|scope| {
        let writing: Vec<_> = (0..writers)
            .map(|writer| scope.spawn(move || write_all(writer)))
            .collect();
        let read_all = || {
            let mut client = server.connect();
            while !writing.iter().all(|writer| writer.is_finished()) {
                read(&mut client);
            }
            read(&mut client);
        };
        thread::scope(|scope| (0..READERS).for_each(|_| drop(scope.spawn(read_all))));
    });
    server.connect()
}

/// The numbers in replies, with a missing key as zero.
fn numbers(replies: &[Frame]) -> Vec<i64> {
    let read = |reply: &Frame| match reply {
        Frame::Array(items) => numbers(items),
        Frame::Bulk(text) => vec![parse_integer(text).unwrap()],
        Frame::Integer(value) => vec![*value],
        Frame::NullBulk => vec![0],
        other => panic!("expected numbers, not {other:?}"),
    };
    replies.iter().flat_map(read).collect()
}

/// Each key, followed by `value`.
fn assignments(value: usize) -> impl Iterator<Item = String> {
    KEYS.split(' ').map(move |key| format!("{key} {value}"))
}

fn mset(value: usize) -> String {
    format!("MSET {}", assignments(value).collect::<Vec<_>>().join(" "))
}

fn assert_untorn(client: &mut Client) {
    for reply in client.pipeline(repeat_n(format!("MGET {KEYS}"), 4)) {
        let values = numbers(&[reply]);
        assert_eq!(values, [values[0]; 8]);
    }
}

#[test]
fn mset_and_mget_are_never_torn() {
    let server = Server::tessera(4, &[]);
    let write = |client: &mut Client, number| {
        client.pipeline([mset(number), mset(number + 100_000), mset(number + 200_000)]);
    };
    race(&server, 3, write, assert_untorn).check("DBSIZE", "(integer) 8");
}

#[test]
fn deletes_flushes_and_counts_are_never_torn() {
    let server = Server::tessera(4, &[]);
    let write = |client: &mut Client, number| {
        let replies = client.pipeline([
            mset(number),
            format!("DEL {KEYS}"),
            mset(number),
            "FLUSHALL".into(),
        ]);
        assert!(matches!(replies[1], Frame::Integer(0 | 8)), "{replies:?}");
    };
    race(&server, 2, write, |client| {
        assert_untorn(client);
        let counts = numbers(&client.pipeline([&format!("EXISTS {KEYS}"), "DBSIZE"]));
        assert!(
            counts.iter().all(|count| [0, 8].contains(count)),
            "{counts:?}"
        );
    });
}

#[test]
fn a_pipelines_writes_are_seen_in_order_across_keys() {
    let server = Server::tessera(4, &[]);
    let write = |client: &mut Client, number: usize| {
        let sets = (number * 4..number * 4 + 4).flat_map(assignments);
        client.pipeline(sets.map(|assignment| format!("SET {assignment}")));
    };
    let read = |client: &mut Client| {
        // At any instant, the writer is somewhere in one pass over the keys.
        let at_once = numbers(&[client.run(&format!("MGET {KEYS}"))]);
        assert!(at_once.iter().rev().is_sorted(), "{at_once:?}");
        let backwards = numbers(&client.pipeline(KEYS.rsplit(' ').map(|key| format!("GET {key}"))));
        assert!(backwards.is_sorted(), "{backwards:?}");
    };
    race(&server, 1, write, read).check("GET h", &format!("\"{}\"", ROUNDS * 4 + 3));
}

#[test]
fn a_renamed_key_is_always_in_exactly_one_place() {
    let server = Server::tessera(4, &[]);
    server.connect().check("SET a 1", "OK");
    let write = |client: &mut Client, _| {
        let next = KEYS.split(' ').cycle().skip(1);
        let renames = KEYS
            .split(' ')
            .zip(next)
            .map(|(from, to)| format!("RENAME {from} {to}"));
        client.pipeline(renames);
    };
    race(&server, 3, write, |client| {
        for reply in client.pipeline([&format!("MGET {KEYS}"), &format!("EXISTS {KEYS}"), "DBSIZE"])
        {
            assert_eq!(numbers(&[reply]).iter().sum::<i64>(), 1);
        }
    });
}

#[test]
fn one_of_several_racing_msetnx_wins() {
    let server = Server::tessera(4, &[]);
    let write = |client: &mut Client, number: usize| {
        let keys = KEYS
            .split(' ')
            .map(|key| format!("{key}{} {number}", (number - 1) / 4));
        let won = client.integer(&format!("MSETNX {}", keys.collect::<Vec<_>>().join(" ")));
        client.integer(&format!("INCRBY {{wins}} {won}"));
    };
    let read = |client: &mut Client| assert!(client.integer("DBSIZE") % 8 <= 1);
    race(&server, 4, write, read).check("GET {wins}", &format!("\"{ROUNDS}\""));
}

#[test]
fn an_answered_write_is_seen_on_every_connection() {
    let server = Server::tessera(4, &[]);
    let mut clients: Vec<_> = (0..5).map(|_| server.connect()).collect();
    for (turn, key) in KEYS.split(' ').cycle().take(8 * ROUNDS).enumerate() {
        clients[turn % 5].check(&format!("SET {key} {turn}"), "OK");
        clients[(turn + 1) % 5].check(&format!("GET {key}"), &format!("\"{turn}\""));
    }
}

#[test]
fn a_gathering_command_holds_no_shard_and_fails_once() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    let meetings = |client: &mut Client| {
        let Frame::Bulk(info) = client.run("INFO shards") else {
            panic!("INFO gives a string");
        };
        let info = String::from_utf8(info).unwrap();
        let count = info.split_once(",rendezvous=").unwrap().1;
        count.split(',').next().unwrap().parse::<u64>().unwrap()
    };
    client.check("MSET a 1 b 2 c 3 d 4", "OK");
    let before = meetings(&mut client);
    client.check("DBSIZE", "(integer) 4");
    client.check("KEYS c", r#"["c"]"#);
    client.check("PUBSUB NUMSUB x", r#"["x", (integer) 0]"#);
    client.check("PUBSUB CHANNELS a b", "(error) ERR unknown subcommand...");
    assert_eq!(meetings(&mut client), before);
    assert_eq!(client.info("total_error_replies"), 1);
}
