//! Messages, keyspace events and invalidations keep their order, however clients race.

use std::collections::{BTreeSet, HashMap};
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use tessera_protocol::{Frame, parse_integer};

use crate::support::client::{Client, request};
use crate::support::server::Server;

/// They are on four different shards.
const NAMES: [&str; 4] = ["a", "b", "c", "d"];

fn items(frame: Frame) -> Vec<Frame> {
    match frame {
        Frame::Array(items) | Frame::Push(items) => items,
        other => panic!("expected items, not {other:?}"),
    }
}

fn number(frame: &Frame) -> i64 {
    match frame {
        Frame::Bulk(text) => parse_integer(text).unwrap(),
        other => panic!("expected a number in a string, not {other:?}"),
    }
}

fn payload(message: Frame) -> Frame {
    items(message).pop().unwrap()
}

fn listener(server: &Server, pattern: &str) -> Client {
    let mut client = server.connect();
    client.check(&format!("PSUBSCRIBE {pattern}"), r#"["psubscribe", *, 1]"#);
    client
}

/// Runs `work` on four connections at once, while `noise` repeats on another.
fn amid(server: &Server, noise: impl Fn(&mut Client) + Sync, work: impl Fn(&mut Client) + Sync) {
    thread::scope(|scope| {
        let workers = [(); 4].map(|()| scope.spawn(|| work(&mut server.connect())));
        let mut client = server.connect();
        while !workers.iter().all(|worker| worker.is_finished()) {
            noise(&mut client);
        }
    });
}

#[test]
fn all_subscribers_see_one_order_which_keeps_each_publishers_own() {
    const EACH: i64 = 400;
    let server = Server::tessera(4, &[]);
    let listeners = [(); 4].map(|()| listener(&server, "*"));
    thread::scope(|scope| {
        for publisher in 0..3 {
            let mut client = server.connect();
            let numbers: Vec<_> = (publisher * EACH..(publisher + 1) * EACH).collect();
            let publish =
                |number: &i64| format!("PUBLISH {} {number}", NAMES[*number as usize % 4]);
            scope.spawn(move || {
                for some in numbers.chunks(7) {
                    let counts = client.pipeline(some.iter().map(publish));
                    assert!(counts.iter().all(|count| *count == Frame::Integer(4)));
                }
            });
        }
    });
    let heard = listeners.map(|mut client| -> Vec<_> {
        (0..3 * EACH)
            .map(|_| number(&payload(client.read())))
            .collect()
    });
    assert!(heard.iter().all(|order| *order == heard[0]));
    let mut by_publisher = heard[0].clone();
    by_publisher.sort_by_key(|number| number / EACH);
    assert!(by_publisher.into_iter().eq(0..3 * EACH));
}

#[test]
fn a_message_never_overtakes_the_write_before_it() {
    let server = Server::tessera(4, &[]);
    let (mut ear, mut reader) = (listener(&server, "*"), server.connect());
    let mut writer = server.connect();
    thread::scope(|scope| {
        scope.spawn(move || {
            for round in 0..400 {
                let key = NAMES[round % 4];
                writer.pipeline([
                    format!("SET {key} {round}"),
                    format!("PUBLISH news {round}"),
                ]);
            }
        });
        for _ in 0..400 {
            let round = number(&payload(ear.read()));
            assert!(number(&reader.call(&["GET", NAMES[round as usize % 4]])) >= round);
        }
    });
}

#[test]
fn messages_come_only_between_the_replies_to_subscribe_and_unsubscribe() {
    let server = Server::tessera(4, &[]);
    let publish = |client: &mut Client| drop(client.pipeline(["PUBLISH news x"; 4]));
    amid(&server, publish, |client| {
        for _ in 0..60 {
            client.check("SUBSCRIBE news", r#"["subscribe", "news", 1]"#);
            client.expect(r#"["message", "news", "x"]"#);
            client.send(&["UNSUBSCRIBE"]);
            while payload(client.read()) != Frame::Integer(0) {}
            client.check("PING", "PONG");
        }
    });
}

#[test]
fn a_subscriber_that_does_not_read_is_dropped_and_others_hear_everything() {
    let server = Server::tessera(4, &[]);
    let mut publisher = server.connect();
    publisher.check(
        "CONFIG SET client-output-buffer-limit \"pubsub 1mb 0 0\"",
        "OK",
    );
    let (_deaf, mut ear) = (listener(&server, "*"), listener(&server, "*"));
    let text = vec![b'x'; 100_000];
    let is_dropped = (0..1000).any(|_| {
        let count = publisher.call(&[b"PUBLISH", &b"news"[..], &text]);
        assert!(payload(ear.read()) == Frame::Bulk(text.clone()));
        count == Frame::Integer(1)
    });
    assert!(is_dropped);
    assert_eq!(
        publisher.info("client_output_buffer_limit_disconnections"),
        1
    );
}

#[test]
fn an_expiry_is_announced_once_whoever_finds_it() {
    let server = Server::tessera(4, &["--notify-keyspace-events", "Exl"]);
    let (mut ear, mut client) = (listener(&server, "__keyevent@0__:*"), server.connect());
    client.pipeline((0..400).map(|key| format!("SET {key} x PX {}", 20 + key / 2)));
    let read_half = |client: &mut Client| {
        while client.integer("DBSIZE") > 0 {
            client.pipeline((0..200).map(|key| format!("GET {}", key * 2)));
        }
    };
    thread::scope(|scope| {
        (0..3).for_each(|_| drop(scope.spawn(|| read_half(&mut server.connect()))))
    });
    let keys: BTreeSet<_> = (0..400).map(|_| number(&payload(ear.read()))).collect();
    assert!(keys.into_iter().eq(0..400));
    client.run("RPUSH end x");
    ear.expect(r#"["pmessage", *, "__keyevent@0__:rpush", "end"]"#);
}

/// A client-side cache that is filled by replies and emptied by invalidations, in their order.
struct Cache {
    client: Client,
    values: HashMap<Vec<u8>, i64>,
}

impl Cache {
    fn reply(&mut self) -> Frame {
        loop {
            match self.client.read() {
                push @ Frame::Push(_) => {
                    for key in items(payload(push)) {
                        let Frame::Bulk(key) = key else {
                            panic!("a key is a string");
                        };
                        let cached = self.values.remove(&key);
                        assert!(cached.is_some(), "an invalidation overtook its reply");
                    }
                }
                reply => return reply,
            }
        }
    }

    /// Takes in every invalidation so far.
    fn catch_up(&mut self) {
        self.client.send(&["PING"]);
        self.reply();
    }

    fn fill(&mut self) {
        let is_missing = |key: &&str| !self.values.contains_key(key.as_bytes());
        let missing: Vec<_> = NAMES.into_iter().filter(is_missing).collect();
        let requests = missing.iter().flat_map(|key| request(&["GET", key]));
        self.client.write(&requests.collect::<Vec<_>>());
        for key in missing {
            let value = number(&self.reply());
            self.values.insert(key.into(), value);
        }
    }
}

#[test]
fn a_cache_is_never_stale_at_rest() {
    let server = Server::tessera(4, &[]);
    let mut writer = server.connect();
    writer.check("MSET a 0 b 0 c 0 d 0", "OK");
    let mut caches = [(); 4].map(|()| {
        let (mut client, values) = (server.connect(), HashMap::new());
        client.pipeline(["HELLO 3", "CLIENT TRACKING ON"]);
        Cache { client, values }
    });
    for round in 1..=60 {
        let is_written = AtomicBool::new(false);
        thread::scope(|scope| {
            for cache in &mut caches {
                scope.spawn(|| {
                    while !is_written.load(Ordering::Relaxed) {
                        cache.fill();
                        cache.catch_up();
                    }
                });
            }
            (0..3).for_each(|_| drop(writer.pipeline(NAMES.map(|key| format!("INCR {key}")))));
            is_written.store(true, Ordering::Relaxed);
        });
        for cache in &mut caches {
            cache.catch_up();
            cache.fill();
            assert!(cache.values.values().all(|value| *value == round * 3));
        }
    }
}

#[test]
fn a_client_learns_that_its_redirect_is_broken_while_the_target_is_still_closing() {
    let server = Server::tessera(4, &[]);
    let (mut cache, mut target) = (server.connect(), server.connect());
    let id = target.integer("CLIENT ID");
    cache.pipeline([
        "HELLO 3",
        &format!("CLIENT TRACKING ON REDIRECT {id}"),
        "GET a",
    ]);
    cache.run("SETRANGE large 30000000 x");
    // The unread reply keeps the connection from closing.
    target.write(b"GET large\r\nSET quitting 1\r\nQUIT\r\n");
    let mut writer = server.connect();
    writer.wait_for("EXISTS quitting", "(integer) 1");
    writer.check("SET a 1", "OK");
    cache.expect(&format!(r#"(push) ["tracking-redir-broken", {id}]"#));
}

#[test]
fn watched_transfers_across_shards_lose_no_update() {
    let server = Server::tessera(4, &[]);
    server.connect().check("MSET a 0 b 0", "OK");
    let audit = |client: &mut Client| {
        let balances = items(client.run("MGET a b"));
        assert_eq!(balances.iter().map(number).sum::<i64>(), 0);
    };
    amid(&server, audit, |client| {
        let mut done = 0;
        while done < 40 {
            let next = number(&client.pipeline(["WATCH a", "GET a"])[1]) + 1;
            let replies = client.pipeline(["MULTI", &format!("SET a {next}"), "DECR b", "EXEC"]);
            done += usize::from(replies[3] != Frame::NullArray);
        }
    });
    server.connect().check("MGET a b", r#"["160", "-160"]"#);
}

#[test]
fn a_waiter_that_is_killed_or_seen_to_be_gone_takes_no_job() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    for round in 0..40 {
        let mut worker = server.connect();
        let id = worker.integer("CLIENT ID");
        worker.send(&["BLPOP", "a", "b", "0"]);
        client.wait_for("INFO clients", r#""...total_blocking_keys:2\r\n...""#);
        if round % 2 == 0 {
            client.pipeline([&format!("CLIENT KILL ID {id}"), "RPUSH b job"]);
        } else {
            worker.stream().shutdown(Shutdown::Write).unwrap();
            worker.expect("(closed)");
            client.run("RPUSH b job");
        }
        client.check("LPOP b", r#""job""#);
    }
}

#[test]
fn queues_with_timeouts_and_disconnects_lose_and_repeat_nothing() {
    const JOBS: i64 = 400;
    let server = Server::tessera(4, &[]);
    let is_over = AtomicBool::new(false);
    let work = || {
        let (mut client, mut jobs) = (server.connect(), Vec::new());
        while !is_over.load(Ordering::Relaxed) {
            match client.run("BRPOP a b c 0.001") {
                Frame::NullArray => {}
                reply => jobs.push(number(&payload(reply))),
            }
        }
        jobs
    };
    let mut client = server.connect();
    let mut jobs: Vec<_> = thread::scope(|scope| {
        let workers = [(); 3].map(|()| scope.spawn(work));
        for job in 0..JOBS {
            // Whether or not it gets a job before it goes, the job is in one of the lists.
            let queue = NAMES[job as usize % 3];
            let mut quitter = server.connect();
            quitter.send(&["BLMOVE", queue, "d", "LEFT", "LEFT", "0"]);
            let _stays = (job % 2 == 0).then_some(quitter);
            client.run(&format!("LPUSH {queue} {job}"));
        }
        is_over.store(true, Ordering::Relaxed);
        workers.map(|worker| worker.join().unwrap()).concat()
    });
    client.wait_for(
        "INFO clients",
        r#""...connected_clients:1\r\n...total_blocking_keys:0\r\n...""#,
    );
    let left = client.pipeline([
        "MULTI",
        "LRANGE a 0 -1",
        "LRANGE b 0 -1",
        "LRANGE c 0 -1",
        "LRANGE d 0 -1",
        "EXEC",
    ]);
    jobs.extend(
        items(left[5].clone())
            .into_iter()
            .flat_map(items)
            .map(|job| number(&job)),
    );
    jobs.sort_unstable();
    assert!(jobs.into_iter().eq(0..JOBS));
}
