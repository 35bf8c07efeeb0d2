//! What comes back to a core: finished parts, whose replies it puts in request order, and news for
//! its clients.

use tessera_protocol::{Output, Reply, parse_integer};
use tessera_shard::{Flags, Readers};

use super::batch::{Batch, Piece};
use super::connection::Life;
use super::core::MAX_SPARE_BUFFER_BYTES;
use super::part::Part;
use super::record::Journaling;
use super::{Core, News, Slot};
use crate::session::Session;

/// What precedes the element in an array of one.
const ARRAY_OF_ONE: &[u8] = b"*1\r\n";

impl Core<'_> {
    pub(super) fn read_news(&mut self) {
        let server = self.server;
        for news in server.stations[self.number].news() {
            match news {
                News::Done(part) => self.part_returned(part),
                News::Journaled(batch) => {
                    self.in_flight[batch].journaling = Journaling::Done;
                    self.deliver_finished(batch);
                }
                News::Wakeup(client, wakeup) => self.wake_up(client, wakeup),
                News::Pushes(pushes) => self.receive_pushes(pushes),
                News::Notice(client, notice) => self.notify(client, notice),
                News::Errand(errand) => self.run_errand(errand),
                News::GateOpened => self.release_held_connections(),
                News::Fence(fence) => self.pass(fence),
                News::Apply(delivery) => self.stream.push_back(delivery.0),
                News::Collect(_done) => crate::allocator::collect(true),
                News::Replicate(client) => {
                    if let Some(&slot) = self.slots.get(&client) {
                        self.touch(slot);
                    }
                }
                News::Kill(client) => {
                    if let Some(&slot) = self.slots.get(&client) {
                        self.end(slot, Life::Dead);
                    }
                }
            }
        }
        while let Some(key) = self.unattended.pop() {
            if self.in_flight.contains(key) {
                self.deliver_finished(key);
            }
        }
    }

    fn release_held_connections(&mut self) {
        self.upkeep.is_held = false;
        let held = self
            .connections
            .iter()
            .filter(|(_, connection)| connection.is_held);
        for slot in held.map(|(slot, _)| slot).collect::<Vec<_>>() {
            let connection = &mut self.connections[slot];
            (connection.is_held, connection.activity.is_paused) = (false, false);
            self.resume(slot);
        }
    }

    fn part_returned(&mut self, mut part: Box<Part>) {
        for (client, deadline) in part.blocked.drain(..) {
            self.note_blocked(self.slots[&client], deadline);
        }
        for client in part.overflowed.drain(..) {
            if let Some(&slot) = self.slots.get(&client) {
                self.drop_for_output(slot);
            }
        }
        for session in part.sessions.drain(..).filter(|_| !part.terms.is_stream) {
            self.session_returned(session);
        }
        self.upkeep.part_returned(&part);
        let key = part.terms.batch;
        let batch = &mut self.in_flight[key];
        batch.returned.insert(part.number);
        batch.parts.put_back(part);
        self.deliver_finished(key);
    }

    pub(super) fn session_returned(&mut self, session: Box<Session>) {
        let slot = self.slots[&session.client.id];
        let connection = &mut self.connections[slot];
        if session.is_closing {
            connection.advance_to(Life::Closing);
        }
        let session = connection.session.insert(session);
        connection.is_awaiting = std::mem::take(&mut session.is_awaiting);
        connection.activity.is_paused = connection.is_awaiting
            && (session.last_command)
                .is_some_and(|last| last.command.flags.contains(Flags::BLOCKING));
        session.end_opting();
        self.batch.add_errands(session);
        self.batch.end_slice(None);
        self.review_login(slot, Life::Closing);
    }

    /// Delivers each slice of a batch whose parts are all back.
    fn deliver_finished(&mut self, key: usize) {
        let batch = &mut self.in_flight[key];
        let are_all_back = batch.returned == batch.sent;
        match batch.journaling {
            Journaling::Ticket(ticket, readers) if are_all_back => {
                self.submit_to_journal(key, ticket, readers)
            }
            Journaling::Ticket(_, readers) if readers.contains(Readers::FILE) => return,
            _ => {}
        }
        let batch = &mut self.in_flight[key];
        let is_held = batch.journaling == Journaling::Submitted;
        let (is_complete, available) = (are_all_back && !is_held, batch.returned);
        if is_complete {
            self.server.herald.collect(batch, self.server);
        } else if batch.ticket.is_some() && !is_held {
            // What a client does after its reply must be announced after what it did before.
            return;
        }
        for at in 0..batch.slices.len() {
            let slice = &mut self.in_flight[key].slices[at];
            let is_ready = available.contains(slice.needs) && !(is_held && slice.awaits_file);
            if let Some(slot) = slice.slot.take_if(|_| is_ready) {
                self.deliver(key, at, slot);
            }
        }
        if is_complete {
            let batch = self.in_flight.remove(key);
            self.retire(batch);
        }
    }

    #[inline]
    pub(super) fn deliver(&mut self, key: usize, slice: usize, slot: Slot) {
        if self.connections[slot].life < Life::Dead {
            let mut reply = Reply {
                bytes: std::mem::take(self.output(slot)),
                inserts: std::mem::take(&mut self.connections[slot].output.inserts),
                ..Reply::default()
            };
            self.in_flight[key].assemble(slice, &mut reply);
            let Reply { bytes, inserts, .. } = reply;
            self.connections[slot].output = Output { bytes, inserts };
        }
        let connection = &mut self.connections[slot];
        (connection.is_in_flight, connection.is_unsubscribing) = (false, false);
        connection.protocol = connection.session.as_ref().expect("it is back").protocol;
        if connection.wait.is_some() {
            self.review_wait(slot);
        }
        if !self.connections[slot].held.is_empty() {
            self.release_held(slot);
        }
        self.resume(slot);
    }
}

impl Batch {
    #[inline]
    fn assemble(&mut self, slice: usize, out: &mut Reply) {
        // Large replies that are all that a part holds are handed over, not copied.
        if let [Piece::Replies { part, ops }] = &self.pieces[self.slices[slice].pieces.clone()]
            && let part = self.parts.get_mut((*part).into())
            && part.reply.bytes.len() > MAX_SPARE_BUFFER_BYTES
            && ops.len() == part.ops.len()
            && out.bytes.is_empty()
        {
            std::mem::swap(&mut out.inserts, &mut part.reply.inserts);
            return std::mem::swap(&mut out.bytes, &mut part.reply.bytes);
        }
        let (mut sum, mut refusal) = (0, None);
        for piece in &self.pieces[self.slices[slice].pieces.clone()] {
            match *piece {
                Piece::Replies { part, ref ops } => {
                    let part = self.parts.get(part.into());
                    out.append(&part.reply, part.replies(ops.clone()));
                }
                Piece::Local(ref bytes) => out
                    .bytes
                    .extend_from_slice(&self.local.bytes[bytes.clone()]),
                Piece::Element { part, op } => {
                    let part = self.parts.get(part.into());
                    let array = part.replies(op..op + 1);
                    out.append(&part.reply, array.start + ARRAY_OF_ONE.len()..array.end);
                }
                Piece::Term { part, op } => {
                    let part = self.parts.get(part.into());
                    let reply = &part.reply.bytes[part.replies(op..op + 1)];
                    match reply
                        .trim_ascii_end()
                        .strip_prefix(b":")
                        .and_then(parse_integer)
                    {
                        Some(term) => sum += term,
                        // All shards refuse alike, so the sum stays zero.
                        None => refusal = Some(reply),
                    }
                }
                Piece::Sum => match refusal.take() {
                    Some(error) => out.bytes.extend_from_slice(error),
                    None => out.integer(std::mem::take(&mut sum)),
                },
                Piece::ArrayHeader(len) => out.array(len as usize),
                Piece::Ok => out.ok(),
            }
        }
    }
}
