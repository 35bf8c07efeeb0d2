//! What clients see while the disk is slow, or fails.

use std::time::Duration;

use fastrand::Rng;
use tessera_protocol::Frame;

use super::machine::{Machine, START_MICROS};
use super::recorder::Recorder;
use super::talk::{announcing, output, run, send};
use super::{FrameKind, TRACE, only, rounds};
use crate::client::Conditions;
use crate::config::Config;
use crate::order::WriteOutcome;

#[test]
fn nobody_learns_of_a_write_before_it_is_stored() {
    let machine = Machine::new(Config::default(), 3, 0);
    let mut recorder = Recorder::new(&machine);
    let lines = [
        "BLPOP jobs 0",
        "SUBSCRIBE news",
        "RPUSH jobs a b; PUBLISH news done",
        "LLEN jobs",
    ];
    let clients = lines.map(|_| machine.connect());
    let early = (clients.iter().zip(lines)).map(|(client, line)| run(&machine, *client, line));
    assert_eq!(
        early.collect::<Vec<_>>(),
        ["", "*3 $9 subscribe $4 news :1", "", ""]
    );
    recorder.settle(|| machine.settle(START_MICROS));
    assert_eq!(
        clients.map(|client| output(&machine, client)),
        [
            "*2 $4 jobs $1 a",
            "*3 $7 message $4 news $4 done",
            ":2 :1",
            ":1"
        ]
    );
}

#[test]
fn a_read_waits_only_for_the_writes_that_it_could_see() {
    let cases = [
        ("SET a 2", "GET a", "GET b"),
        ("DEL a", "MGET b a", "MGET b c; PING; EXISTS c"),
        ("SET new 1", "DBSIZE", "MULTI; GET a; STRLEN b; EXEC"),
        ("MOVE a 1", "SELECT 1; TYPE a", "SELECT 1; GET b"),
        ("XACK s g 1-1", "XPENDING s g", "INFO persistence"),
        (r#"EVAL "redis.call('incr', 'a')" 0"#, "GET a", "TTL b"),
        (
            "INCR a",
            r#"EVAL "return redis.call('get', 'a')" 0"#,
            r#"EVAL "return redis.call('get', 'b')" 0"#,
        ),
        (
            "INCR a",
            "WATCH a; MULTI; EXEC",
            "WATCH b; MULTI; SORT_RO b; EXEC",
        ),
        ("RPUSH from x", "LLEN to", "LLEN other"),
        ("FLUSHALL", "GET b", "PING"),
        ("SWAPDB 0 1", "GET b", "PING"),
    ];
    for (at, (write, seeing, unrelated)) in cases.into_iter().enumerate() {
        let config = [Config::default(), announcing()][at % 2].clone();
        let machine = Machine::new(config, [1, 3, 4][at % 3], 0);
        let [writer, mover, late, early] = [(); 4].map(|()| machine.connect());
        let stream = "XADD s 1-1 f v; XGROUP CREATE s g 0; XREADGROUP GROUP g c STREAMS s >";
        run(&machine, writer, &format!("MSET a 1 b 1; {stream}"));
        run(&machine, mover, "BLMOVE from to LEFT LEFT 0");
        let mut recorder = Recorder::new(&machine);
        // They may share a batch.
        send(&machine, writer, write);
        send(&machine, early, unrelated);
        assert_ne!(output(&machine, early), "", "{write}");
        assert_ne!(run(&machine, early, unrelated), "", "{write}");
        assert_eq!(run(&machine, late, seeing), "", "{write}");
        assert_eq!(output(&machine, writer), "", "{write}");
        recorder.settle(|| machine.settle(START_MICROS));
        assert_ne!(output(&machine, late), "", "{write}");
        assert_ne!(run(&machine, late, seeing), "", "{write}");
    }
}

#[test]
fn no_read_shows_more_than_the_file_holds() {
    const KEYS: [&str; 5] = ["a", "b", "c", "d", "e"];
    for seed in rounds(8) {
        let machine = Machine::new(Config::default(), [2, 3, 8, 1][seed as usize % 4], seed);
        let (mut recorder, mut rng) = (Recorder::new(&machine), Rng::with_seed(seed));
        let [readers, writers] = [(); 2].map(|()| KEYS.map(|_| machine.connect()));
        let mut highest = 0;
        for _ in 0..3000 {
            let at = rng.usize(..KEYS.len());
            match rng.u8(..8) {
                0 => send(&machine, writers[at], &format!("INCR {}", KEYS[at])),
                1 | 2 => send(&machine, readers[at], &format!("GET {}", KEYS[at])),
                3 => recorder.write(),
                _ => {
                    _ = rng
                        .choice(&machine.threads)
                        .unwrap()
                        .borrow_mut()
                        .step(START_MICROS)
                }
            }
            for reply in only(FrameKind::Reply, &machine.take_output(readers[at])) {
                if let Frame::Bulk(seen) = reply {
                    let seen: usize = str::from_utf8(&seen).unwrap().parse().unwrap();
                    assert!(seen <= recorder.stored_changes_of(KEYS[at]), "seed {seed}");
                    highest = seen.max(highest);
                }
            }
        }
        assert!(highest > 20, "seed {seed}: {highest}");
        TRACE.take();
    }
}

#[test]
fn a_write_that_cannot_be_stored_gets_its_true_reply_or_none() {
    for outcome in [WriteOutcome::Failed, WriteOutcome::FailedUnderAlways] {
        let machine = Machine::new(Config::default(), 3, 0);
        let [popper, reader] = [(); 2].map(|()| machine.connect());
        run(&machine, popper, "RPUSH jobs a b");
        let (_recorder, server) = (Recorder::new(&machine), machine.server);
        let write = |outcome| {
            server.order.journal.take(Duration::ZERO, server.order);
            server.order.journal.written(outcome, server.order);
            output(&machine, popper)
        };
        assert_eq!(run(&machine, popper, "LPOP jobs"), "");
        let replies = [
            write(outcome),
            run(&machine, reader, "LLEN jobs"),
            write(WriteOutcome::Stored),
        ];
        match outcome {
            WriteOutcome::Failed => assert_eq!(replies, ["$1 a", ":1", ""]),
            _ => assert_eq!(replies, ["", ":1", "$1 a"]),
        }
    }
}

#[test]
fn the_end_of_a_failure_acknowledges_only_what_has_been_written() {
    let machine = Machine::new(Config::default(), 3, 0);
    let (client, server) = (machine.connect(), machine.server);
    let _recorder = Recorder::new(&machine);
    server.order.journal.take(Duration::ZERO, server.order);
    server
        .order
        .journal
        .written(WriteOutcome::FailedUnderAlways, server.order);
    // The gate opens while the writer is still busy with its retry.
    server.order.journal.take(Duration::ZERO, server.order);
    assert_eq!(run(&machine, client, "SET a 1"), "");
    server
        .order
        .journal
        .written(WriteOutcome::Stored, server.order);
    assert_eq!(output(&machine, client), "");
    server.order.journal.take(Duration::ZERO, server.order);
    server
        .order
        .journal
        .written(WriteOutcome::Stored, server.order);
    assert_eq!(output(&machine, client), "+OK");
}

#[test]
fn a_write_waits_although_an_internal_command_of_its_client_is_in_the_same_batch() {
    let machine = Machine::new(Config::default(), 2, 0);
    let [waiter, writer] = [(); 2].map(|()| machine.connect());
    let groups = "XGROUP CREATE {a} g $ MKSTREAM; XGROUP CREATE {b} g $ MKSTREAM";
    run(
        &machine,
        writer,
        &format!("{groups}; SET {{a}}1 x; PEXPIRE {{a}} 1"),
    );
    let read = "XREADGROUP GROUP g c BLOCK 0 STREAMS {b} {a} > >";
    run(&machine, waiter, &format!("{read}; RENAME {{a}}1 {{b}}1"));
    let mut recorder = Recorder::new(&machine);
    // One shard alone cannot end the wait, and asks for a retry. That waits for the disk.
    machine.settle(START_MICROS + 1_000_000);
    run(&machine, writer, "XADD {b} 1-1 f v");
    recorder.flush();
    let served = output(&machine, waiter);
    assert!(!served.is_empty() && !served.ends_with("+OK"), "{served}");
    recorder.settle(|| machine.settle(START_MICROS));
    assert_eq!(output(&machine, waiter), "+OK");
}

#[test]
fn a_stalled_disk_bounds_the_journal_and_what_readers_leave_behind() {
    let machine = Machine::new(announcing(), 2, 0);
    let mut recorder = Recorder::new(&machine);
    let request = format!("*3; $3; SET; $1; k; $1000000; {}", "v".repeat(1_000_000));
    let writers: Vec<_> = (0..40).map(|_| machine.connect()).collect();
    for writer in &writers {
        assert_eq!(run(&machine, *writer, &request), "");
    }
    assert!((8..10).contains(&(machine.server.order.journal.memory() >> 20)));
    let reader = machine.connect();
    (0..100).for_each(|_| assert_eq!(run(&machine, reader, "GET other"), "$-1"));
    let in_flight = |at: usize| machine.threads[at].borrow().core.batches_in_flight();
    assert!(in_flight(0) + in_flight(1) < 20);

    recorder.settle(|| machine.settle(START_MICROS));
    assert!((writers.iter()).all(|writer| output(&machine, *writer) == "+OK"));
    assert_eq!(machine.server.order.journal.memory(), 0);
}

#[test]
fn events_that_a_core_is_slow_to_deliver_hold_writers_back() {
    let machine = Machine::new(announcing(), 2, 0);
    let [client, subscriber] = [(); 2].map(|()| machine.connect());
    run(&machine, subscriber, "PSUBSCRIBE __key*");
    // The subscriber's core never gets a turn.
    let busy = &machine.threads[client.core];
    let tag = ["{b}", "{a}"][client.core];
    for _ in 0..200 {
        send(
            &machine,
            client,
            &format!("INCR {tag}{}", "k".repeat(60_000)),
        );
        (0..4).for_each(|_| _ = busy.borrow_mut().step(START_MICROS));
    }
    let server = machine.server;
    assert!(server.gate.conditions().contains(Conditions::EVENTS_BEHIND));
    assert!((8..10).contains(&(server.order.notifier.memory() >> 20)));
    assert!(output(&machine, client).ends_with(":199 :200"));
    assert_eq!(server.order.notifier.memory(), 0);
}
