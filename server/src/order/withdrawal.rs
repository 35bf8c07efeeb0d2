//! Takes back a batch that no shard has begun. Its parts stay in their inboxes, and later run only
//! their internal commands.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::abort_text;
use super::batch::{Batch, Piece, Step};
use crate::client::Session;
use crate::command::registry;
use crate::diagnosis::Meter;

const OPEN: u8 = 0;
const BEGUN: u8 = 1;
const WITHDRAWN: u8 = 2;

/// Decides, once, whether a batch's commands run.
#[derive(Default)]
pub(super) struct StartLatch(AtomicU8);

impl StartLatch {
    /// Tells whether they do.
    #[inline]
    pub(crate) fn begin(&self) -> bool {
        self.0.load(Relaxed) == BEGUN
            || self.0.compare_exchange(OPEN, BEGUN, Relaxed, Relaxed) != Err(WITHDRAWN)
    }

    fn withdraw(&self) -> bool {
        self.0
            .compare_exchange(OPEN, WITHDRAWN, Relaxed, Relaxed)
            .is_ok()
    }
}

impl Batch {
    /// Sees to it that no command runs, unless one has. Returns the sessions that it carried.
    #[expect(clippy::vec_box, reason = "a connection holds its session boxed")]
    pub(crate) fn withdraw(&self) -> Option<Vec<Box<Session>>> {
        let withdraw = || self.shared.latch.withdraw();
        match &self.carrier {
            None => withdraw().then(Vec::new),
            Some(rendezvous) => rendezvous
                .with_part(|part| withdraw().then(|| std::mem::take(&mut part.sessions)))?,
        }
    }

    /// Plans a slice's replies anew, with the error for each command.
    pub(crate) fn refuse(&mut self, slice: usize, error: &[u8], meter: Meter) {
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
