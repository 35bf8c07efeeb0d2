//! Compaction rules across shards. A debug build asserts that a command holds every shard that it uses.

use std::cell::Cell;
use std::rc::Rc;

use super::machine::{Machine, START_MICROS, WALL_CLOCK};
use super::talk::{check_against_one_shard, output, run, send};
use super::{MEANWHILE, check_families, rounds};
use crate::config::Config;
use crate::order::RENDEZVOUS;
use crate::order::probe::ON_PUBLISH;

/// With two shards, `a` and `b` are on different ones.
const RULE: &str = "TS.CREATE a; TS.CREATE b; TS.CREATERULE a b AGGREGATION sum 10";

thread_local! {
    static MEETINGS: Cell<usize> = const { Cell::new(0) };
}

#[test]
fn only_what_may_concern_a_partner_holds_several_shards() {
    let machine = Machine::new(Config::default(), 2, 0);
    let client = machine.connect();
    ON_PUBLISH.set(Some(|batch, _, _| {
        let meets = !batch.parts.get_mut(RENDEZVOUS).ops.is_empty();
        MEETINGS.set(MEETINGS.get() + usize::from(meets));
    }));
    let script = r#"EVAL "return redis.call('ts.add', KEYS[1], ARGV[1], 1)" 1"#;
    let near = RULE.replace(" a", " {n}a").replace(" b", " {n}b");
    for (lines, meets) in [
        (
            "TS.ADD a 1 1; TS.ADD b 1 1; TS.INFO a; TS.MGET LATEST FILTER l=v; DEL a b",
            false,
        ),
        (
            &format!("{RULE}; {near}; TS.ADD a 11 1; {script} c 1"),
            true,
        ),
        (
            "TS.ADD a 15 1; TS.INCRBY a 1 TIMESTAMP 19; TS.MADD a 10 1 a 12 1; TS.GET b",
            false,
        ),
        (
            "TS.ADD {n}a 1 1; TS.ADD {n}a 99 1; TS.GET {n}b LATEST; TS.MGET FILTER l=v",
            false,
        ),
        (
            &format!("{script} c 2; TS.ADD c 99 1; RENAME c {{c}}2"),
            false,
        ),
        ("TS.ADD a 20 1", true),
        ("TS.ADD a 29 1", false),
        ("TS.ADD a 19 5 ON_DUPLICATE SUM", true),
        ("TS.GET b LATEST", true),
        (&format!("{script} a 21"), true),
        ("DEL b; TS.ADD a 22 1", false),
        ("TS.ADD a 30 1", true),
        ("TS.ADD a 40 1; TS.INFO a", false),
    ] {
        let replies = run(&machine, client, lines);
        assert!(!replies.contains("-ERR"), "{replies}");
        assert_eq!(MEETINGS.take() > 0, meets, "{lines}");
    }
}

#[test]
fn a_sample_follows_whatever_is_published_just_before_it() {
    let by_script = r#"EVAL "redis.call('ts.createrule', 'a', 'b', 'AGGREGATION', 'sum', 10)" 0"#;
    let policy = "CONFIG SET ts-compaction-policy sum:10m:0m;max:10m:0m";
    for (before, rival, reading, outcomes) in [
        (
            RULE.to_owned() + "; TS.ADD a 1 1",
            "TS.ADD a 31 8",
            "TS.GET b",
            ["10 +4"; 2],
        ),
        (
            RULE.to_owned() + "; TS.MADD a 1 1 a 11 8",
            "TS.DEL a 11 11",
            "TS.GET b LATEST",
            ["10 +4"; 2],
        ),
        (
            "TS.CREATE a; TS.CREATE b".into(),
            by_script,
            "TS.GET b",
            ["*0", "0 +2"],
        ),
        (
            RULE.replace(" a", " {b}a"),
            "RENAME {b}a a",
            "TS.GET b",
            ["*0", "0 +2"],
        ),
        ("PING".into(), policy, "DBSIZE", [":1", ":3"]),
    ] {
        // The rival takes its place at each point of the writer's turns, until the points run out.
        let mut seen = Vec::new();
        for point in 0.. {
            let machine = Rc::new(Machine::new(Config::default(), 2, 0));
            let (other, writer) = (machine.connect(), machine.connect());
            run(&machine, other, &before);
            send(&machine, writer, "TS.ADD a 5 2; TS.ADD a 12 4");
            let (same, mut points) = (machine.clone(), 0..);
            MEANWHILE.set(Some(Box::new(move || {
                if points.next() == Some(point) {
                    send(&same, other, rival);
                    while same.threads[other.core].borrow_mut().step(START_MICROS) {}
                }
            })));
            while machine.threads[writer.core].borrow_mut().step(START_MICROS) {}
            MEANWHILE.take();
            if output(&machine, other).is_empty() {
                break;
            }
            let reply = run(&machine, other, reading);
            let outcome = outcomes.iter().find(|outcome| reply.ends_with(*outcome));
            seen.push(*outcome.unwrap_or_else(|| panic!("{rival}: {reply}")));
        }
        assert!(
            outcomes.iter().all(|it| seen.contains(it)),
            "{rival}: {seen:?}"
        );
    }
}

#[test]
fn a_sample_without_a_time_keeps_to_the_bucket_that_it_was_routed_for() {
    let machine = Machine::new(Config::default(), 2, 0);
    let client = machine.connect();
    run(&machine, client, &format!("{RULE}; TS.ADD a * 1"));
    send(
        &machine,
        client,
        "TS.INCRBY a 1; SET c 1 PX 5000; PEXPIRETIME c",
    );
    machine.threads[client.core].borrow_mut().step(START_MICROS);
    // Whether a batch has waited is told by the processor's own clock.
    std::thread::sleep(std::time::Duration::from_millis(30));
    WALL_CLOCK.set(START_MICROS + 1_000_000);
    let (published, ran) = (START_MICROS / 1000, START_MICROS / 1000 + 980);
    let expected = format!(":{published} +OK :{}", ran + 5000);
    assert_eq!(output(&machine, client), expected);
}

#[test]
fn rules_give_the_serial_answers_while_keys_are_evicted() {
    let is_ours = |family: Option<&str>| family == Some("time_series");
    assert!(check_families(is_ours, rounds(4), Some(6000)).evictions > 10);
}

/// Time moves on slowly, so most samples are confined.
fn command(rng: &mut fastrand::Rng, now: u64) -> String {
    let [a, b] = [(); 2].map(|()| format!("{{{}}}{}", rng.u8(..4), rng.u8(..2)));
    match rng.u8(..60) {
        0..3 => format!("TS.CREATERULE {a} {b} AGGREGATION sum {}", rng.u8(20..99)),
        3 => format!("TS.DELETERULE {a} {b}"),
        4 => format!("RENAME {a} {b}"),
        5 => format!("DEL {a}"),
        6 => format!("TS.DEL {a} {} +", now - rng.u64(..30)),
        7 => format!("MULTI; TS.ADD {a} {now} 1; TS.GET {b}; EXEC"),
        8 => format!("COPY {a} {b} REPLACE"),
        9..12 => format!("TS.GET {a} LATEST"),
        12..22 => format!("TS.RANGE {a} - +"),
        _ => format!("TS.ADD {a} {} 1 ON_DUPLICATE SUM", now - rng.u64(..9)),
    }
}

#[test]
fn replies_and_events_are_those_of_one_shard() {
    for seed in rounds(3) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let pipeline =
            |now| Vec::from_iter((0..rng.usize(1..8)).map(|_| command(rng, now))).join("; ");
        let events = check_against_one_shard(seed, &Vec::from_iter((30..330).map(pipeline)));
        assert!(events.iter().any(|events| events.contains("ts.add:dest")));
    }
}
