//! BUSY for commands that were published before a script ahead of them turned out to be slow.
//!
//! A core withdraws each of its batches that no shard has begun, and answers for it. The parts stay
//! in their inboxes, and later run only their errands. A batch that has begun must finish, and one
//! that ends subscriptions has acted on that already, so their connections wait for the script.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::Core;
use super::batch::{Batch, Piece, Step};
use super::dispatch::abort_text;
use crate::commands::{Call, registry, shutdown_at_once};
use crate::diagnosis::Meter;
use crate::session::Session;

const OPEN: u8 = 0;
const BEGUN: u8 = 1;
const WITHDRAWN: u8 = 2;

/// Decides, once, whether a batch's commands run.
#[derive(Default)]
pub(super) struct Claim(AtomicU8);

impl Claim {
    /// Tells whether they do.
    #[inline]
    pub(super) fn begin(&self) -> bool {
        self.0.load(Relaxed) == BEGUN
            || self.0.compare_exchange(OPEN, BEGUN, Relaxed, Relaxed) != Err(WITHDRAWN)
    }

    fn withdraw(&self) -> bool {
        self.0
            .compare_exchange(OPEN, WITHDRAWN, Relaxed, Relaxed)
            .is_ok()
    }
}

impl Core<'_> {
    #[cold]
    pub(super) fn withdraw_batches(&mut self, error: &[u8]) {
        let keys: Vec<usize> = self.in_flight.iter().map(|(key, _)| key).collect();
        for key in keys {
            let batch = &self.in_flight[key];
            let mut waiting = batch.slices.iter().filter_map(|slice| slice.slot);
            if waiting.any(|slot| self.connections[slot].is_unsubscribing) {
                continue;
            }
            let Some(sessions) = batch.withdraw() else {
                continue;
            };
            for mut session in sessions {
                self.shut_down_if_asked(key, &mut session);
                self.session_returned(session);
            }
            for slice in 0..self.in_flight[key].slices.len() {
                let batch = &mut self.in_flight[key];
                if let Some(slot) = batch.slices[slice].slot.take() {
                    batch.refuse(slice, error, Meter::of_core(self.server, self.number));
                    self.deliver(key, slice, slot);
                }
            }
        }
    }

    /// SHUTDOWN NOSAVE needs no shard, and is the only way out of some scripts.
    fn shut_down_if_asked(&mut self, key: usize, session: &mut Session) {
        let batch = &mut self.in_flight[key];
        for step in &mut batch.steps {
            if let Step::Command { op, is_muted } = step
                && op.client == session.client.id
                && op.entry.command.name == "shutdown"
            {
                let mut call = Call {
                    server: self.server,
                    config: &self.config,
                    session,
                    entry: op.entry,
                    micros: self.micros,
                };
                *is_muted |=
                    shutdown_at_once(&mut call, batch.shared.args(op), &mut batch.local).is_ok();
            }
        }
    }
}

impl Batch {
    /// Sees to it that no command runs, unless one has. Returns the sessions that it carried.
    #[expect(clippy::vec_box, reason = "a connection holds its session boxed")]
    fn withdraw(&self) -> Option<Vec<Box<Session>>> {
        let withdraw = || self.shared.claim.withdraw();
        match &self.carrier {
            None => withdraw().then(Vec::new),
            Some(rendezvous) => rendezvous
                .with_part(|part| withdraw().then(|| std::mem::take(&mut part.sessions)))?,
        }
    }

    /// Plans a slice's replies anew, with the error for each command.
    fn refuse(&mut self, slice: usize, error: &[u8], meter: Meter) {
        let first = self.pieces.len();
        for step in &self.steps[self.slices[slice].steps.clone()] {
            let start = self.local.bytes.len();
            match step {
                Step::Reply(bytes) => self.pieces.push(Piece::Local(bytes.clone())),
                Step::Command {
                    is_muted: false, ..
                } => self.local.error(error),
                Step::Transaction {
                    is_muted: false, ..
                } => self.local.error(abort_text(error)),
                _ => {}
            }
            if let error @ [_, ..] = &self.local.bytes[start..] {
                let entry = match step {
                    Step::Command { op, .. } => Some(op.entry),
                    _ => registry().get(b"exec"),
                };
                meter.reject(entry, error);
            }
            self.pieces
                .push(Piece::Local(start..self.local.bytes.len()));
        }
        self.slices[slice].pieces = first..self.pieces.len();
    }
}
