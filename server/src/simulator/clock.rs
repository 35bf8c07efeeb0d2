//! A wall clock that is set back, or that runs on while commands wait.

use super::frames;
use super::machine::{Event, Machine, START_MICROS, WALL_CLOCK};
use super::talk::{output, send};
use crate::config::Config;
use crate::diagnosis::Counter;

const SECOND: i64 = 1_000_000;

#[test]
fn keys_expire_and_waits_end_after_the_clock_is_set_back() {
    let machine = Machine::new(Config::default(), 3, 1);
    let client = machine.connect();
    let run = |micros, requests: &str| {
        machine.report(client, Event::Received(requests.into()));
        machine.settle(micros);
        String::from_utf8(machine.take_output(client)).unwrap()
    };
    assert_eq!(run(START_MICROS, "SET old 1 EX 10\r\n"), "+OK\r\n");

    let earlier = START_MICROS - 3600 * SECOND;
    assert_eq!(
        run(earlier, "SET new 1 EX 1\r\nBLPOP list 1\r\n"),
        "+OK\r\n"
    );
    assert_eq!(
        run(earlier + 2 * SECOND, "EXISTS new\r\nTTL old\r\n"),
        "*-1\r\n:0\r\n:3608\r\n"
    );
}

#[test]
fn time_does_not_go_back_on_a_core_whose_turn_began_earlier() {
    let machine = Machine::new(Config::default(), 2, 1);
    let clients = [(); 2].map(|()| machine.connect());
    let client = *clients.iter().find(|client| client.core == 1).unwrap();
    let step = |core: usize, micros| machine.threads[core].borrow_mut().step(micros);
    step(0, START_MICROS);
    // The requests make two slices, and the connection moves between them.
    send(&machine, client, &["TIME"; 1500].join("; "));
    machine.server.clients.active.deal_among(1);
    while step(1, START_MICROS + SECOND / 10) {}
    machine.settle(START_MICROS + SECOND / 10);
    let replies = machine.take_output(client);
    let moves = (machine.server.diagnosis.counters).total(Counter::MovedConnections);
    let times = Vec::from_iter(frames(&replies).map(|(_, time)| time));
    assert_eq!((moves, times.len()), (1, 1500));
    assert!(times.iter().all(|time| *time == times[0]));
}

#[test]
fn a_small_step_back_does_not_show() {
    let machine = Machine::new(Config::default(), 3, 1);
    let client = machine.connect();
    for (micros, request) in [
        (START_MICROS, "SET k 1 PX 100\r\n"),
        (START_MICROS - SECOND / 2, "PTTL k\r\n"),
    ] {
        machine.report(client, Event::Received(request.into()));
        machine.settle(micros);
    }
    assert_eq!(machine.take_output(client), b"+OK\r\n:100\r\n");
}

#[test]
fn a_lock_that_has_waited_for_its_shard_lasts_its_time() {
    // The transaction's keys are on different shards.
    let machine = Machine::new(Config::default(), 2, 1);
    let client = machine.connect();
    let transaction = "MULTI; SET b 1 PX 5000; SET c 1 PX 5000; EXEC";
    send(
        &machine,
        client,
        &format!("SET a 1 NX PX 1000; {transaction}; PEXPIRETIME a; PEXPIRETIME b; PEXPIRETIME c"),
    );
    machine.threads[client.core].borrow_mut().step(START_MICROS);
    // Whether a batch has waited is told by the processor's own clock.
    std::thread::sleep(std::time::Duration::from_millis(30));
    WALL_CLOCK.set(START_MICROS + 3 * SECOND / 2);
    let [lock, together] = [1500 - 20 + 1000, 5000].map(|after| START_MICROS / 1000 + after);
    let replies = output(&machine, client);
    assert!(
        replies.ends_with(&format!(":{lock} :{together} :{together}")),
        "{replies}"
    );
}
