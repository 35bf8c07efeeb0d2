//! The proof that N shards equal one.
//!
//! Seeded clients send random commands to production cores, which take their turns in a random
//! order, in pieces, and sleep whenever they say that they may. The sequencer's trace then gives a
//! serial order, in which a one-shard server is sent the same commands one at a time. Every client
//! must have received the same from both, and so must the journal and the snapshots.

mod clock;
mod congestion;
mod disk;
mod machine;
mod parallel;
mod pressure;
mod races;
mod recorder;
mod serial;

use std::cell::RefCell;
use std::ops::Range;

use tessera_protocol::Frame;
use tessera_shard::{ClientId, EventClass};
use tessera_testkit::grammar::compare::{Compare, Judge};
use tessera_testkit::grammar::{Audience, Command, Grammars};

use crate::command::{Entry, internal};
use crate::config::Config;
use crate::order::probe::MEANWHILE;
use crate::order::{Batch, RENDEZVOUS, Step};

#[derive(Clone, Copy)]
enum Cause {
    /// The client's next request.
    Request,
    /// A timeout or a disconnect ends its wait.
    Cancel,
    /// A disconnect ends its subscriptions.
    Departure,
}

/// A step of the serial order.
#[derive(Clone, Copy)]
struct Traced {
    client: ClientId,
    cause: Cause,
    micros: i64,
}

thread_local! {
    static TRACE: RefCell<Vec<Traced>> = const { RefCell::new(Vec::new()) };
}

/// Called as a batch is published.
fn trace(batch: &mut Batch, micros: i64) {
    let met: Vec<u32> = batch
        .parts
        .get_mut(RENDEZVOUS)
        .ops
        .iter()
        .map(|op| op.unit)
        .collect();
    let mut steps = Vec::new();
    for slice in &batch.slices {
        for step in &batch.steps[slice.steps.clone()] {
            let op = match step {
                Step::Reply(_) => continue,
                Step::Command { op, .. } => op,
                Step::Transaction { ops, .. } => &batch.queued[ops.start],
            };
            let is = |entry: &Entry| std::ptr::eq(op.entry, entry);
            let cause = match slice.connection {
                Some(_) => Cause::Request,
                None if is(&internal::CANCEL_WAIT) => Cause::Cancel,
                None if internal::UNSUBSCRIBE.iter().any(is) => Cause::Departure,
                None => continue,
            };
            steps.push((
                met.contains(&op.unit),
                Traced {
                    client: op.client,
                    cause,
                    micros,
                },
            ));
        }
    }
    steps.sort_by_key(|(is_in_rendezvous, _)| *is_in_rendezvous);
    TRACE.with_borrow_mut(|trace| trace.extend(steps.into_iter().map(|(_, step)| step)));
}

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
    /// The journal is on, and snapshots are taken.
    is_recorded: bool,
}

/// What a client has received, by kind.
#[derive(Default)]
struct Received {
    replies: Vec<Frame>,
    messages: Vec<Frame>,
    /// Sorted, since they have no order among themselves.
    invalidations: Vec<Frame>,
}

impl Received {
    fn sort(mut bytes: &[u8]) -> Self {
        let mut received = Self::default();
        while let Ok((frame, len)) = Frame::parse(bytes) {
            bytes = &bytes[len..];
            let label = match &frame {
                Frame::Array(items) | Frame::Push(items) => items.first(),
                _ => None,
            };
            match label {
                Some(Frame::Bulk(label)) if label.ends_with(b"message") => {
                    received.messages.push(frame)
                }
                Some(Frame::Bulk(label)) if label == b"invalidate" => {
                    received.invalidations.push(frame)
                }
                _ => received.replies.push(frame),
            }
        }
        received.invalidations.sort();
        received
    }
}

/// Returns how many replies it compared.
fn check(grammars: &Grammars, scenario: Scenario) -> usize {
    let mut config = Config::default();
    // Which of two expired keys goes first is not defined, so only a still clock gives one order.
    if !scenario.clock_moves && scenario.seed.is_multiple_of(4) {
        config.keyspace.notify_keyspace_events = EventClass::all();
    }
    let (mut stories, recorder) = parallel::run(grammars, scenario, config.clone());
    // Expired keys go at other moments with one shard, so only a still clock gives the same records.
    let instants = (recorder.as_ref().filter(|_| !scenario.clock_moves))
        .map(|recorder| &recorder.instants[..]);
    let (expected, serial_recorder) = serial::run(&stories, &TRACE.take(), config, instants);
    if let Some(recorder) = &recorder {
        recorder.check_snapshots(scenario);
        if let Some(serial) = &serial_recorder {
            recorder.check_against(serial, scenario);
        }
    }
    let mut compared = 0;
    for (story, expected) in stories.iter_mut().zip(expected) {
        let (actual, expected) = (Received::sort(&story.received), Received::sort(&expected));
        assert!(
            expected.messages.starts_with(&actual.messages),
            "{scenario:?}: messages differ, first {:?}",
            expected
                .messages
                .iter()
                .zip(&actual.messages)
                .find(|(expected, actual)| expected != actual)
        );
        if !story.left {
            assert_eq!(
                actual.messages.len(),
                expected.messages.len(),
                "{scenario:?}"
            );
            // A client that stops tracking misses the invalidations that are on their way.
            let resets = story
                .requests
                .iter()
                .any(|request| request.arguments[0].eq_ignore_ascii_case(b"reset"));
            assert!(
                scenario.clock_moves || resets || actual.invalidations == expected.invalidations,
                "{scenario:?}: invalidations differ"
            );
        }
        let (actual, expected) = (actual.replies, expected.replies);
        let mut judge = Judge::default();
        for ((request, expected), actual) in story.requests.iter_mut().zip(&expected).zip(&actual) {
            // These count expired keys until something removes them.
            if scenario.clock_moves && request.arguments[0].eq_ignore_ascii_case(b"dbsize") {
                request.compare = Compare::Shape;
            }
            assert!(
                judge.agree(request, expected, actual),
                "{scenario:?}\n{request}\none shard: {expected:?}\nseveral: {actual:?}"
            );
            compared += 1;
        }
        assert!(
            story.left_early || actual.len() == expected.len(),
            "{scenario:?}: replies are missing or extra"
        );
    }
    compared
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

fn check_families(select: impl Fn(Option<&str>) -> bool, seeds: Range<u64>) {
    let grammars = Grammars::load(Audience::Simulator);
    let mut compared = 0;
    for family in grammars
        .families()
        .map(Some)
        .chain([None])
        .filter(|family| select(*family))
    {
        for seed in seeds.clone() {
            let (shards, clock_moves) = ([2, 3, 4, 8, 64][seed as usize % 5], seed % 2 == 1);
            compared += check(
                &grammars,
                Scenario {
                    seed,
                    shards,
                    family,
                    clock_moves,
                    is_recorded: seed % 4 >= 2,
                },
            );
        }
    }
    assert!(
        compared > 1000 * seeds.count(),
        "only {compared} replies were compared"
    );
}

const CONCURRENT: [&str; 4] = ["blocking", "pubsub", "scripts", "transactions"];

#[test]
fn each_family_gives_the_serial_answers() {
    check_families(
        |family| family.is_none_or(|family| !CONCURRENT.contains(&family)),
        rounds(4),
    );
}

#[test]
fn waits_messages_and_transactions_give_the_serial_answers() {
    check_families(
        |family| family.is_some_and(|family| CONCURRENT.contains(&family)),
        rounds(10),
    );
}
