//! The proof that N shards equal one.
//!
//! Seeded clients send random commands to production cores, which take their turns in a random
//! order, in pieces, and sleep whenever they say that they may. The sequencer's trace then gives a
//! serial order, in which a one-shard server is sent the same commands one at a time. Every client
//! must have received the same stream of replies and pushes from both, and so must the journal and
//! the snapshots. Which keys are evicted is not defined, so the one shard is told that by the trace.

mod clock;
mod conflicts;
mod congestion;
mod disk;
mod machine;
mod one_order;
mod parallel;
mod partners;
mod pressure;
mod races;
mod recorder;
mod search;
mod serial;
mod talk;
mod trace;

use std::ops::Range;

use tessera_protocol::Frame;
use tessera_shard::{ClientId, EventClass, Victim};
use tessera_testkit::grammar::compare::{Compare, Judge};
use tessera_testkit::grammar::{Audience, Command, Grammars};

use self::trace::{EVICTIONS, OVERTAKERS, TRACE};
use crate::config::Config;
use crate::order::probe::MEANWHILE;

/// One connection's life.
#[derive(Default)]
struct Story {
    id: ClientId,
    requests: Vec<Command>,
    received: Vec<u8>,
    /// It hung up without waiting for the rest of its replies.
    left_early: bool,
    /// It hung up, and so may have missed later pushes.
    left: bool,
}

#[derive(Clone, Copy, Debug)]
struct Scenario<'a> {
    seed: u64,
    shards: usize,
    /// The grammar that most commands come from.
    family: Option<&'a str>,
    /// With a moving clock keys expire and waits time out; with a still one no tick can hide a
    /// lost wake-up.
    clock_moves: bool,
    /// The number of active cores keeps changing.
    connections_move: bool,
    /// The journal is on, and snapshots are taken.
    is_recorded: bool,
    /// The data may take so many bytes. The clock must stand still.
    room: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FrameKind {
    Reply,
    Message,
    Invalidation,
}

/// All that a client has received.
fn frames(mut bytes: &[u8]) -> impl Iterator<Item = (FrameKind, Frame)> {
    std::iter::from_fn(move || {
        let (frame, len) = Frame::parse(bytes).ok()?;
        bytes = &bytes[len..];
        let kind = match &frame {
            Frame::Array(items) | Frame::Push(items) => match &items[..] {
                [Frame::Bulk(label), ..] if label == b"invalidate" => FrameKind::Invalidation,
                [_, Frame::Bulk(channel), _] if channel == b"__redis__:invalidate" => {
                    FrameKind::Invalidation
                }
                [Frame::Bulk(label), ..] if label.ends_with(b"message") => FrameKind::Message,
                _ => FrameKind::Reply,
            },
            _ => FrameKind::Reply,
        };
        Some((kind, frame))
    })
}

fn only(kind: FrameKind, bytes: &[u8]) -> Vec<Frame> {
    let wanted = frames(bytes).filter(|(own, _)| *own == kind);
    wanted.map(|(_, frame)| frame).collect()
}

fn in_words(frame: &Frame) -> String {
    match frame {
        Frame::Bulk(bytes) => bytes.escape_ascii().to_string(),
        Frame::Array(items) | Frame::Push(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(in_words)).join(" "))
        }
        other => format!("{other:?}"),
    }
}

/// How much has been compared.
#[derive(Debug, Default)]
struct Coverage {
    /// By `FrameKind`.
    frames: [usize; 3],
    evictions: usize,
}

fn check(grammars: &Grammars, scenario: Scenario, coverage: &mut Coverage) {
    let mut config = Config::default();
    // Which of two expired keys goes first is not defined, so only a still clock gives one order.
    if !scenario.clock_moves {
        config.keyspace.notify_keyspace_events = EventClass::all();
    }
    let mut limited = config.clone();
    if let Some(room) = scenario.room {
        limited.keyspace.maxmemory = crate::startup::idle_server(1).order.budget.used() + room;
        limited.keyspace.maxmemory_policy.victim = Victim::Random;
        limited.keyspace.maxmemory_policy.volatile_only = false;
    }
    let (mut stories, recorder) = parallel::run(grammars, scenario, limited);
    let (trace, evictions) = (TRACE.take(), EVICTIONS.take());
    coverage.evictions += evictions.len();
    // Expired keys go at other moments with one shard, so only a still clock gives the same records.
    let instants = (recorder
        .as_ref()
        .filter(|_| !scenario.clock_moves && evictions.is_empty()))
    .map(|recorder| &recorder.instants[..]);
    let (expected, serial_recorder) = serial::run(&stories, (&trace, evictions), config, instants);
    EVICTIONS.take();
    if let Some(recorder) = &recorder {
        recorder.check_snapshots(scenario);
        if let Some(serial) = &serial_recorder {
            recorder.check_against(serial, scenario);
        }
    }
    for (story, expected) in stories.iter_mut().zip(expected) {
        compare(story, &expected, scenario, coverage);
    }
}

/// Compares a connection's whole stream with the one shard's, frame by frame.
fn compare(story: &mut Story, expected: &[u8], scenario: Scenario, coverage: &mut Coverage) {
    // With a moving clock, expiry invalidates keys at moments that are not defined.
    let is_defined =
        |(kind, _): &(FrameKind, Frame)| !scenario.clock_moves || *kind != FrameKind::Invalidation;
    let around = |bytes, at: usize| {
        let near = frames(bytes)
            .filter(is_defined)
            .skip(at.saturating_sub(4))
            .take(9);
        Vec::from_iter(near.map(|(_, frame)| in_words(&frame))).join("\n")
    };
    let (all_expected, mut expected) = (expected, frames(expected).filter(is_defined));
    let (mut requests, mut judge) = (story.requests.iter_mut(), Judge::default());
    for (at, (kind, actual)) in frames(&story.received).filter(is_defined).enumerate() {
        let (id, wanted) = (story.id, expected.next());
        let request =
            (kind == FrameKind::Reply).then(|| requests.next().expect("a reply is extra"));
        let agrees = match (&wanted, request) {
            (Some((FrameKind::Reply, wanted)), Some(request)) => {
                // These count expired keys until something removes them.
                if scenario.clock_moves && request.arguments[0].eq_ignore_ascii_case(b"dbsize") {
                    request.compare = Compare::Shape;
                }
                (judge.agree(request, wanted, &actual).then_some(())).ok_or(request.to_string())
            }
            (Some((_, wanted)), None) if *wanted == actual => Ok(()),
            (_, request) => Err(request.map_or("a push".into(), |request| request.to_string())),
        };
        if let Err(subject) = agrees {
            panic!(
                "{scenario:?}, client {id}, frame {at}\n{subject}\none shard:\n{}\nseveral:\n{}",
                around(all_expected, at),
                around(&story.received, at)
            );
        }
        coverage.frames[kind as usize] += 1;
    }
    let missing =
        expected.find(|(kind, _)| !story.left || *kind == FrameKind::Reply && !story.left_early);
    assert!(
        missing.is_none(),
        "{scenario:?}, client {}: {missing:?} is missing",
        story.id
    );
}

/// `TESSERA_SEED` chooses other seeds, and `TESSERA_ROUNDS` more of them.
fn rounds(usual: u64) -> Range<u64> {
    let number = |name| {
        std::env::var(name)
            .ok()
            .map(|text| text.parse::<u64>().expect(name))
    };
    let first = number("TESSERA_SEED").unwrap_or(0);
    first..first + number("TESSERA_ROUNDS").unwrap_or(usual)
}

fn check_families(
    select: impl Fn(Option<&str>) -> bool,
    seeds: Range<u64>,
    room: Option<usize>,
) -> Coverage {
    let grammars = Grammars::load(Audience::Simulator);
    let mut coverage = Coverage::default();
    for family in grammars
        .families()
        .map(Some)
        .chain([None])
        .filter(|family| select(*family))
    {
        for seed in seeds.clone() {
            let (shards, clock_moves) = (
                [2, 3, 4, 8, 64][seed as usize % 5],
                seed % 2 == 1 && room.is_none(),
            );
            check(
                &grammars,
                Scenario {
                    seed,
                    shards,
                    family,
                    clock_moves,
                    connections_move: seed % 3 != 2,
                    is_recorded: seed % 4 >= 2,
                    room,
                },
                &mut coverage,
            );
        }
    }
    let compared = coverage.frames[FrameKind::Reply as usize];
    assert!(
        compared > 1000 * seeds.count(),
        "only {compared} replies were compared"
    );
    coverage
}

const CONCURRENT: [&str; 4] = ["blocking", "pubsub", "scripts", "transactions"];

#[test]
fn each_family_gives_the_serial_answers() {
    check_families(
        |family| family.is_none_or(|family| !CONCURRENT.contains(&family)),
        rounds(4),
        None,
    );
    assert!(OVERTAKERS.get() > 1000, "{}", OVERTAKERS.get());
}

#[test]
fn waits_messages_and_transactions_give_the_serial_answers() {
    check_families(
        |family| family.is_some_and(|family| CONCURRENT.contains(&family)),
        rounds(10),
        None,
    );
}

#[test]
fn pushes_and_replies_keep_one_order_while_keys_are_evicted() {
    let is_concurrent =
        |family: Option<&str>| family.is_some_and(|family| CONCURRENT.contains(&family));
    let coverage = check_families(is_concurrent, rounds(4), Some(150));
    assert!(
        coverage.evictions > 100 && coverage.frames.iter().all(|count| *count > 1000),
        "{coverage:?}"
    );
}
