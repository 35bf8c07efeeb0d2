//! The reference: one shard, sent one request at a time in the traced order.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::LazyLock;

use tessera_protocol::encode_request;
use tessera_shard::{ClientId, Group, Handler, Stage};

use super::machine::{Address, Event, Machine, START_MICROS};
use super::recorder::Recorder;
use super::trace::{Evictions, Traced, Trigger};
use super::{Story, TRACE};
use crate::client::InternalCommand;
use crate::command::{Action, Entry};
use crate::config::Config;

/// A request or a transaction whose arguments have fewer bytes is never refused for its own size.
const LARGE_REQUEST: usize = 24 * 1024;
/// Of the grammars, in requests.
const LONGEST_TRANSACTION: usize = 12;
/// A larger value may be a table. The key of its hash decides how its index splits, so on another
/// machine the same elements take up to a third more.
const SMALLEST_TABLE: usize = 4096;

struct Client<'a> {
    address: Address,
    unsent: std::slice::Iter<'a, super::Command>,
    /// Steps that its last request made beyond those that the trace has called for.
    steps_ahead: usize,
    has_left: bool,
    sent_everything: bool,
}

impl Client<'_> {
    /// Sends the next request, if there is one, and tells how many sequenced steps it made.
    fn send_next(&mut self, machine: &Reference, micros: i64) -> Option<usize> {
        let mut bytes = Vec::new();
        let mut words = self.unsent.next()?.arguments.clone();
        if let [_, _, _, option, target, ..] = &mut words[..]
            && option == b"REDIRECT"
        {
            let id: ClientId = str::from_utf8(target).unwrap().parse().unwrap();
            *target = machine.ids[&id].to_string().into();
        }
        encode_request(&mut bytes, &words);
        machine.report(self.address, Event::Received(bytes));
        machine.settle(micros);
        Some(TRACE.take().len())
    }

    fn take_step(&mut self, machine: &Reference, micros: i64) {
        while self.steps_ahead == 0 {
            self.steps_ahead = self
                .send_next(machine, micros)
                .expect("the client can take this step");
        }
        self.steps_ahead -= 1;
    }

    fn cancel_wait(&self, machine: &Reference, micros: i64) {
        let was_waiting = (machine.threads[0].borrow_mut().core).time_out(self.address.connection);
        if was_waiting {
            machine.report(self.address, Event::Received(Vec::new()));
            machine.settle(micros);
            TRACE.take();
        }
    }

    fn leave(&mut self, machine: &Reference, micros: i64) {
        if !std::mem::replace(&mut self.has_left, true) {
            self.finish(machine, micros);
            machine.report(self.address, Event::InputEnded);
            machine.settle(micros);
            TRACE.take();
        }
    }

    /// Sends the last requests, which wait behind a blocked one and so are not in the trace.
    fn finish(&mut self, machine: &Reference, micros: i64) {
        while self.sent_everything
            && let Some(steps) = self.send_next(machine, micros)
        {
            assert_eq!(steps, 0, "a request was never sequenced");
        }
    }
}

struct Reference {
    machine: Machine,
    /// Its id for each of the stories' clients.
    ids: HashMap<ClientId, ClientId>,
    recorder: RefCell<Option<Recorder>>,
}

impl Deref for Reference {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl Reference {
    fn settle(&self, micros: i64) {
        let mut thread = self.threads[0].borrow_mut();
        let mut settle = || {
            while thread.step(micros) {
                // Only the trace ends waits.
                thread.core.forget_timeouts();
            }
        };
        match &mut *self.recorder.borrow_mut() {
            Some(recorder) => recorder.settle(settle),
            None => settle(),
        }
    }

    fn evict(&self, evictions: Evictions, micros: i64) {
        static EVICT: LazyLock<Entry> = LazyLock::new(|| {
            let evict: Handler = |db, mut args, _| {
                db.context().pushes.cause.stage = Stage::Eviction;
                while !args.is_empty() {
                    db.evict_key(args.integer()? as u16, args.arg()?);
                }
                Ok(())
            };
            let command = tessera_shard::Command::new("", -3, Action::Data(evict));
            Entry::new(command, Group::Connection)
        });
        for words in evictions.into_values() {
            self.server.order.run_internal(InternalCommand {
                entry: &EVICT,
                database: 0,
                args: words.iter().map(Vec::as_slice).collect(),
            });
            self.settle(micros);
        }
    }

    /// Takes the snapshots whose instants follow this many steps of the trace.
    fn take_snapshots(&self, instants: Option<&[usize]>, steps: usize, micros: i64) {
        for _ in instants
            .into_iter()
            .flatten()
            .filter(|instant| **instant == steps)
        {
            self.recorder
                .borrow_mut()
                .as_mut()
                .unwrap()
                .begin_snapshot();
            self.settle(micros);
        }
    }
}

/// The reference with the stories' clients connected.
struct Replay<'a> {
    machine: Reference,
    addresses: Vec<Address>,
    clients: HashMap<ClientId, Client<'a>>,
}

impl<'a> Replay<'a> {
    fn new(stories: &'a [Story], config: Config, is_recorded: bool) -> Self {
        let machine = Machine::new(config, 1, 0);
        let recorder = RefCell::new(is_recorded.then(|| Recorder::new(&machine)));
        let addresses: Vec<_> = stories.iter().map(|_| machine.connect()).collect();
        let clients = stories.iter().zip(&addresses).map(|(story, address)| {
            let client = Client {
                address: *address,
                unsent: story.requests.iter(),
                steps_ahead: 0,
                has_left: false,
                sent_everything: !story.left_early,
            };
            (story.id, client)
        });
        let ids = (stories.iter().zip(&addresses))
            .map(|(story, address)| (story.id, address.id))
            .collect();
        Self {
            clients: clients.collect(),
            machine: Reference {
                machine,
                ids,
                recorder,
            },
            addresses,
        }
    }

    fn take(&mut self, step: &Traced) {
        let client = self.clients.get_mut(&step.client).unwrap();
        match step.cause {
            Trigger::Request => client.take_step(&self.machine, step.micros),
            Trigger::Cancel => client.cancel_wait(&self.machine, step.micros),
            Trigger::Departure => client.leave(&self.machine, step.micros),
        }
    }

    fn outputs(&self) -> Vec<Vec<u8>> {
        let output = |address: &Address| self.machine.take_output(*address);
        self.addresses.iter().map(output).collect()
    }
}

/// What each of the stories' clients receives. With `instants`, it is recorded too.
pub(super) fn run(
    stories: &[Story],
    (trace, mut evictions): (&[Traced], Evictions),
    config: Config,
    instants: Option<&[usize]>,
) -> (Vec<Vec<u8>>, Option<Recorder>) {
    let mut replay = Replay::new(stories, config, instants.is_some());
    let mut micros = START_MICROS;
    for (at, step) in trace.iter().enumerate() {
        replay.machine.take_snapshots(instants, at, micros);
        micros = step.micros;
        if let Some(turn) = step.turn {
            let later = evictions.split_off(&turn);
            replay
                .machine
                .evict(std::mem::replace(&mut evictions, later), micros);
        }
        replay.take(step);
    }
    replay.machine.evict(evictions, micros);
    (replay.machine).take_snapshots(instants, trace.len(), micros);
    (replay.clients.values_mut()).for_each(|client| client.finish(&replay.machine, micros));
    (replay.outputs(), replay.machine.recorder.take())
}

/// What they receive before the step that may take the memory past `limit`, or be refused for its own
/// size even if it stores nothing.
pub(super) fn run_within(
    stories: &[Story],
    trace: &[Traced],
    config: Config,
    limit: usize,
) -> Vec<Vec<u8>> {
    let mut replay = Replay::new(stories, config, false);
    let (mut received, empty) = (replay.outputs(), replay.machine.server.order.budget.used());
    for step in trace {
        replay.take(step);
        let budget = &replay.machine.server.order.budget;
        let used = match budget.largest_value() {
            ..=SMALLEST_TABLE => budget.used(),
            _ => budget.used() + (budget.used() - empty) / 3,
        };
        let story = stories.iter().find(|it| it.id == step.client).unwrap();
        let sent = story.requests.len() - replay.clients[&step.client].unsent.len();
        let recent = story.requests[..sent]
            .iter()
            .rev()
            .take(LONGEST_TRANSACTION);
        let size: usize = recent.flat_map(|it| &it.arguments).map(Vec::len).sum();
        if used > limit || size > LARGE_REQUEST.max(limit - used) {
            break;
        }
        (received.iter_mut().zip(replay.outputs())).for_each(|(all, new)| all.extend(new));
    }
    received
}
