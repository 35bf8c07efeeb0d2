//! Connections move between cores, and nothing is lost or reordered by that.

use std::thread;

use tessera_protocol::Frame;

use crate::support::client::{Client, request};
use crate::support::server::Server;

const CORES: usize = 4;
const MOVES: u64 = 300;

/// Repeats each step on a thread of its own, while the number of active cores keeps changing.
fn while_moving(server: &Server, steps: Vec<Box<dyn FnMut(usize) + Send>>) {
    thread::scope(|scope| {
        let mover = scope.spawn(|| {
            let mut admin = server.connect();
            for cores in (1..=CORES).cycle().take(100_000) {
                admin.check(&format!("CONFIG SET active-cores {cores}"), "OK");
                if admin.info("tessera_moved_connections") >= MOVES {
                    return;
                }
            }
            panic!("the connections do not move");
        });
        let is_moving = &|| !mover.is_finished();
        thread::scope(|scope| {
            for step in steps {
                scope.spawn(move || (1..).take_while(|_| is_moving()).for_each(step));
            }
        });
    });
}

fn integers(range: std::ops::RangeInclusive<usize>) -> Vec<Frame> {
    range.map(|number| Frame::Integer(number as i64)).collect()
}

#[test]
fn pipelines_transactions_and_requests_in_pieces_survive_moves() {
    let server = Server::tessera(CORES, &[]);
    let [mut deep, mut queuing, mut halting, mut large] = [(); 4].map(|()| server.connect());
    let value = vec![b'v'; 300_000];
    let steps: Vec<Box<dyn FnMut(usize) + Send>> = vec![
        Box::new(move |round| {
            let replies = deep.pipeline(std::iter::repeat_n("INCR deep", 3000));
            assert_eq!(replies, integers(round * 3000 - 2999..=round * 3000));
        }),
        Box::new(move |round| {
            queuing.check("WATCH a b", "OK");
            queuing.check("MULTI", "OK");
            queuing.check("INCR a", "QUEUED");
            queuing.check("INCR b", "QUEUED");
            queuing.check("EXEC", &format!("[{round}, {round}]"));
        }),
        Box::new(move |round| {
            (request(&["INCR", "halting"]).chunks(3)).for_each(|piece| halting.write(piece));
            assert_eq!(halting.read(), Frame::Integer(round as i64));
        }),
        Box::new(move |_| {
            large.call(&[&b"SET"[..], b"large", &value]);
            assert!(large.run("GET large") == Frame::Bulk(value.clone()));
        }),
    ];
    while_moving(&server, steps);
}

#[test]
fn waiters_subscribers_and_trackers_miss_nothing_in_moves() {
    let server = Server::tessera(CORES, &[]);
    let [
        mut pusher,
        mut waiter,
        mut publisher,
        mut writer,
        mut tracker,
    ] = [(); 5].map(|()| server.connect());
    let mut subscribers = [(); 3].map(|()| server.connect());
    (subscribers.iter_mut()).for_each(|it| _ = it.run("SUBSCRIBE news"));
    tracker.pipeline(["HELLO 3", "CLIENT TRACKING ON"]);
    let steps: Vec<Box<dyn FnMut(usize) + Send>> = vec![
        Box::new(move |round| {
            waiter.send(&["BLPOP", "a", "b", "0"]);
            pusher.run(&format!("LPUSH b x{round}"));
            waiter.expect(&format!(r#"["b", "x{round}"]"#));
        }),
        Box::new(move |_| {
            let replies = publisher.pipeline((0..50).map(|at| format!("PUBLISH news x{at}")));
            assert_eq!(replies, vec![Frame::Integer(3); 50]);
            for subscriber in &mut subscribers {
                (0..50)
                    .for_each(|at| subscriber.expect(&format!(r#"["message", "news", "x{at}"]"#)));
            }
        }),
        Box::new(move |round| {
            tracker.run("GET tracked");
            writer.check("INCR tracked", &format!("(integer) {round}"));
            assert!(matches!(tracker.run("PING"), Frame::Push(_)));
            tracker.expect("PONG");
        }),
    ];
    while_moving(&server, steps);
}

#[test]
fn a_replica_follows_its_primary_through_moves() {
    let primary = Server::tessera(CORES, &["--repl-diskless-sync-delay", "0"]);
    let replica = Server::tessera(
        2,
        &["--replicaof", &format!("127.0.0.1 {}", primary.port())],
    );
    let (mut writer, mut reader) = (primary.connect(), replica.connect());
    reader.await_info("master_link_status:up");
    let step = move |round| {
        writer.run("INCR count");
        writer.check("WAIT 1 0", "(integer) 1");
        assert_eq!(
            reader.run("GET count"),
            Frame::Bulk(format!("{round}").into())
        );
    };
    while_moving(&primary, vec![Box::new(step)]);
    let mut admin = primary.connect();
    assert_eq!(
        (admin.info("sync_full"), admin.info("sync_partial_ok")),
        (1, 0)
    );
}

fn core_of(client: &mut Client) -> String {
    let Frame::Bulk(line) = client.run("CLIENT INFO") else {
        panic!("CLIENT INFO gives no text");
    };
    let mut fields = std::str::from_utf8(&line).unwrap().split(' ');
    (fields
        .find_map(|field| field.strip_prefix("io-thread="))
        .unwrap())
    .into()
}

#[test]
fn connections_in_use_are_dealt_evenly_and_can_be_killed_where_they_are() {
    let server = Server::tessera(CORES, &["--active-cores", "1"]);
    let mut clients = [(); 2 * CORES].map(|()| server.connect());
    assert!(clients.iter_mut().all(|client| core_of(client) == "0"));
    clients[0].check("CONFIG SET active-cores 64", "OK");
    (clients.iter_mut()).for_each(|client| client.check("PING", "PONG"));
    let mut cores = clients.each_mut().map(core_of);
    cores.sort();
    assert_eq!(cores, ["0", "0", "1", "1", "2", "2", "3", "3"]);
    let [first, others @ ..] = &mut clients;
    first.check("CLIENT KILL TYPE normal", "(integer) 7");
    assert!(others.iter_mut().all(|it| it.try_read().unwrap().is_none()));
    first.check("CONFIG SET active-cores 0", "OK");
    first.await_info("tessera_active_cores:1");
}
