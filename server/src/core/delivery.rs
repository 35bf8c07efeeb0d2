//! What comes back to a core: finished parts, whose replies it puts in request order, and messages for
//! its clients.

use std::ops::Range;

use tessera_protocol::{Output, Reply};
use tessera_shard::Flags;

use super::connection::{Flight, Life, Stall};
use super::{Core, Sockets};
use crate::client::Session;
use crate::diagnosis::Meter;
use crate::order::{ConnectionId, CoreMessage, Part};

impl Core {
    pub(super) fn read_messages(&mut self, sockets: &mut impl Sockets) {
        for message in self.cores.order.mailboxes[self.number].messages() {
            self.read_message(message, sockets);
        }
        while let Some(key) = self.origin.next_unattended() {
            self.deliver_finished(key);
        }
    }

    pub(super) fn read_message(&mut self, message: CoreMessage, sockets: &mut impl Sockets) {
        match message {
            CoreMessage::Done(part) => self.part_returned(part),
            CoreMessage::Answered(asker) => {
                let meter = Meter::of_core(self.cores.diagnosis, self.number);
                self.origin.answered(asker, meter);
            }
            CoreMessage::Journaled(batch) => {
                self.origin.journaled(batch);
                self.deliver_finished(batch);
            }
            CoreMessage::Wakeup(client, wakeup) => self.wake_up(client, wakeup),
            CoreMessage::Unstored(batch) => {
                self.origin.unstored(batch);
                self.deliver_finished(batch);
            }
            CoreMessage::Parcel(parcel) => self.open_parcel(parcel),
            CoreMessage::Notice(client, notice) => self.notify(client, notice),
            CoreMessage::Internal(command) => self.run_internal(command),
            CoreMessage::GateOpened => self.release_held_connections(),
            CoreMessage::Fence(fence) => self.pass(fence),
            CoreMessage::Apply(batch) => self.origin.replicated.push_back(batch),
            CoreMessage::Collect(fence) => {
                crate::host::allocator::collect(true);
                fence.pass();
            }
            CoreMessage::Arrival(connection) => self.take_in(connection, sockets),
            CoreMessage::Replicate(client) => {
                if let Some(&id) = self.by_client.get(&client) {
                    self.touch(id);
                }
            }
            CoreMessage::Kill(client) => {
                if let Some(&id) = self.by_client.get(&client) {
                    self.end(id, Life::Dead);
                }
            }
        }
    }

    fn release_held_connections(&mut self) {
        self.origin.gate_opened();
        let held = self
            .connections
            .iter()
            .filter(|(_, connection)| matches!(connection.stall, Stall::Gate { .. }));
        for id in held.map(|(id, _)| id).collect::<Vec<_>>() {
            self.connections[id].stall = Stall::None;
            self.resume(id);
        }
    }

    fn part_returned(&mut self, mut part: Box<Part>) {
        for (client, deadline) in part.blocked.drain(..) {
            self.note_blocked(self.by_client[&client], deadline);
        }
        for findings in part.findings.drain(..) {
            if let Some(&id) = self.by_client.get(&findings.client)
                && let Some(session) = &mut self.connections[id].session
            {
                session.survey.add(findings);
            }
        }
        for client in part.overflowed.drain(..) {
            if let Some(&id) = self.by_client.get(&client) {
                self.drop_for_output(id);
            }
        }
        for session in part
            .sessions
            .drain(..)
            .filter(|_| !part.context.is_replicated)
        {
            self.session_returned(session);
        }
        self.origin.part_returned(part);
    }

    pub(super) fn session_returned(&mut self, session: Box<Session>) {
        let id = self.by_client[&session.client.id];
        let connection = &mut self.connections[id];
        if session.is_closing {
            connection.advance_to(Life::Closing);
        }
        let session = connection.session.insert(session);
        if std::mem::take(&mut session.has_promised) {
            let is_blocking = (session.last_command)
                .is_some_and(|last| last.command.flags.contains(Flags::BLOCKING));
            connection.stall = Stall::Promise { is_blocking };
        }
        session.end_opting();
        self.origin.batch.add_internal_commands(session);
        self.origin.batch.end_slice(None);
        self.review_login(id, Life::Closing);
    }

    /// Delivers each slice of a batch whose parts are all back.
    pub(super) fn deliver_finished(&mut self, key: usize) {
        let Some(progress) = self.origin.advance(key) else {
            return;
        };
        for slice in 0..self.origin.in_flight[key].slices.len() {
            if let Some(id) = self.origin.take_finished(key, slice, progress) {
                self.deliver(key, slice, id);
            }
        }
        if progress.is_complete {
            self.origin.retire(key);
        }
    }

    #[inline(always)]
    pub(super) fn write_replies(&mut self, key: usize, pieces: Range<usize>, id: ConnectionId) {
        if self.connections[id].life < Life::Dead && !pieces.is_empty() {
            let mut reply = Reply {
                bytes: std::mem::take(self.output(id)),
                inserts: std::mem::take(&mut self.connections[id].output.inserts),
                ..Reply::default()
            };
            self.origin.in_flight[key].assemble(pieces, &mut reply);
            let Reply { bytes, inserts, .. } = reply;
            self.connections[id].output = Output { bytes, inserts };
        }
    }

    /// Writes what is left of a slice's replies, and lets its connection go on.
    #[inline]
    pub(super) fn deliver(&mut self, key: usize, slice: usize, id: ConnectionId) {
        let pieces = self.origin.in_flight[key].take_pieces(slice);
        self.write_replies(key, pieces, id);
        self.connections[id].flight = Flight::Home;
        self.review_reception(id);
        if !self.connections[id].held.is_empty() {
            self.release_held(id);
        }
        if self.connections[id].wait().is_some() {
            self.review_wait(id);
        }
        self.resume(id);
    }
}
