//! The reference: one shard, sent one request at a time in the traced order.

use std::collections::HashMap;

use tessera_protocol::encode_request;

use super::machine::{Address, Event, Machine, START_MICROS};
use super::{Cause, Story, TRACE, Traced};
use crate::config::Config;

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
    fn send_next(&mut self, machine: &Machine, micros: i64) -> Option<usize> {
        let mut bytes = Vec::new();
        encode_request(&mut bytes, &self.unsent.next()?.arguments);
        machine.report(self.address, Event::Received(bytes));
        settle(machine, micros);
        Some(TRACE.take().len())
    }

    fn take_step(&mut self, machine: &Machine, micros: i64) {
        while self.steps_ahead == 0 {
            self.steps_ahead = self
                .send_next(machine, micros)
                .expect("the client can take this step");
        }
        self.steps_ahead -= 1;
    }

    fn cancel_wait(&self, machine: &Machine, micros: i64) {
        let slot = self.address.slot;
        if machine.threads[0].borrow().core.connections[slot]
            .wait
            .is_some()
        {
            machine.threads[0].borrow_mut().core.cancel_wait(slot);
            machine.report(self.address, Event::Received(Vec::new()));
            settle(machine, micros);
            TRACE.take();
        }
    }

    fn leave(&mut self, machine: &Machine, micros: i64) {
        if !std::mem::replace(&mut self.has_left, true) {
            self.finish(machine, micros);
            machine.report(self.address, Event::InputEnded);
            settle(machine, micros);
            TRACE.take();
        }
    }

    /// Sends the last requests, which need no shard and so are not in the trace.
    fn finish(&mut self, machine: &Machine, micros: i64) {
        while self.sent_everything
            && let Some(steps) = self.send_next(machine, micros)
        {
            assert_eq!(steps, 0, "a request was never sequenced");
        }
    }
}

/// Only the trace ends waits, so the core's own timers are dropped.
fn settle(machine: &Machine, micros: i64) {
    let mut thread = machine.threads[0].borrow_mut();
    while thread.step(micros) {
        thread.core.timers.clear();
    }
}

/// What each of the stories' clients receives.
pub(super) fn run(stories: &[Story], trace: &[Traced], config: Config) -> Vec<Vec<u8>> {
    let machine = Machine::new(config, 1, 0);
    let connect = |story: &'_ Story| (story.id, machine.connect());
    let addresses: Vec<_> = stories.iter().map(connect).collect();
    let mut clients: HashMap<_, _> = (stories.iter().zip(&addresses))
        .map(|(story, (id, address))| {
            (
                *id,
                Client {
                    address: *address,
                    unsent: story.requests.iter(),
                    steps_ahead: 0,
                    has_left: false,
                    sent_everything: !story.left_early,
                },
            )
        })
        .collect();
    let mut micros = START_MICROS;
    for step in trace {
        let client = clients.get_mut(&step.client).unwrap();
        micros = step.micros;
        match step.cause {
            Cause::Request => client.take_step(&machine, micros),
            Cause::Cancel => client.cancel_wait(&machine, micros),
            Cause::Departure => client.leave(&machine, micros),
        }
    }
    clients
        .values_mut()
        .for_each(|client| client.finish(&machine, micros));
    addresses
        .into_iter()
        .map(|(_, address)| machine.take_output(address))
        .collect()
}
