//! Takes back the slices that wait behind a slow script, so that they can be answered with BUSY.
//!
//! A slice can be withdrawn as long as it has changed nothing: it only reads, or no shard has come to
//! it. The batch's parts stay in their inboxes, and later skip all of it but its internal commands.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use tessera_shard::{Flags, Rules, ShardSet};

use super::abort_text;
use super::batch::{Batch, PartSet, Piece, RENDEZVOUS, Slice, Step};
use super::part::Op;
use crate::client::Session;
use crate::command::{Action, registry};
use crate::diagnosis::Meter;

/// The steps of a batch's withdrawn slices.
#[derive(Clone, Default)]
pub(super) struct Withdrawn(Vec<Range<usize>>);

impl Withdrawn {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn skips(&self, op: &Op) -> bool {
        !op.is_internal() && (self.0.iter()).any(|steps| steps.contains(&(op.unit as usize)))
    }
}

#[derive(Default)]
struct Withdrawal {
    withdrawn: Withdrawn,
    /// The parts that stand at a slow script, each with its step.
    stalls: Vec<(usize, usize)>,
}

/// Decides between a part that begins and a core that withdraws. Each sets its own flag and then reads
/// the other's, so at least one of them notices.
#[derive(Default)]
pub(super) struct StartLatch {
    begun_shards: AtomicU64,
    has_begun_rendezvous: AtomicBool,
    is_withdrawing: AtomicBool,
    withdrawal: Mutex<Withdrawal>,
}

impl StartLatch {
    #[inline]
    pub(super) fn begin(&self, part: usize) -> Withdrawn {
        match part {
            RENDEZVOUS => self.has_begun_rendezvous.store(true, SeqCst),
            shard => _ = self.begun_shards.fetch_or(ShardSet::only(shard).0, SeqCst),
        }
        match self.is_withdrawing.load(SeqCst) {
            true => self.withdrawal.lock().withdrawn.clone(),
            false => Withdrawn::default(),
        }
    }

    pub(super) fn is_withdrawing(&self) -> bool {
        self.is_withdrawing.load(SeqCst)
    }

    /// A part runs nothing after this step until it calls `resume`.
    pub(super) fn stall(&self, part: usize, step: u32) {
        self.withdrawal.lock().stalls.push((part, step as usize));
    }

    pub(super) fn resume(&self, part: usize) -> Withdrawn {
        let mut withdrawal = self.withdrawal.lock();
        withdrawal.stalls.retain(|(stalled, _)| *stalled != part);
        withdrawal.withdrawn.clone()
    }

    /// Whether no part has come to the slice. The caller holds the lock.
    fn is_untouched(&self, slice: &Slice, stalls: &[(usize, usize)]) -> bool {
        let begun = PartSet {
            shards: ShardSet(self.begun_shards.load(SeqCst)),
            rendezvous: self.has_begun_rendezvous.load(SeqCst),
        };
        let stands_before = |part| {
            (stalls.iter()).any(|&(stalled, step)| stalled == part && step < slice.steps.start)
        };
        let rendezvous = slice.needs.rendezvous.then_some(RENDEZVOUS);
        (slice.needs.shards.iter().chain(rendezvous)).all(|part| {
            let mut own = PartSet::default();
            own.insert(part);
            !begun.contains(own) || stands_before(part)
        })
    }
}

impl Op {
    /// Whether nothing would be lost by dropping its reply.
    pub(super) fn only_reads(&self) -> bool {
        let command = &self.entry.command;
        self.is_internal()
            || !(self.scope.has_session()
                || self.entry.may_write()
                || command.flags.contains(Flags::BLOCKING))
                && matches!(command.handler, Action::Data(_) | Action::Exec)
    }
}

impl Step {
    /// `queued` is its batch's.
    pub(super) fn ops<'a>(&'a self, queued: &'a [Op]) -> &'a [Op] {
        match self {
            Self::Reply(_) => &[],
            Self::Command { op, .. } => std::slice::from_ref(op),
            Self::Transaction { ops, .. } => &queued[ops.clone()],
        }
    }
}

impl Batch {
    fn ops_of(&self, slice: &Slice) -> impl Iterator<Item = &Op> {
        (self.steps[slice.steps.clone()].iter()).flat_map(|step| step.ops(&self.queued))
    }

    /// Whether a slice has a RESET that ends subscriptions, even if it is withdrawn.
    pub(crate) fn resets_subscriptions(&self, slice: usize) -> bool {
        (self.ops_of(&self.slices[slice]))
            .any(|op| op.entry.has(Rules::UNSUBSCRIBES) && op.is_internal())
    }

    /// Withdraws a slice if it can, and gives its session if that has come along.
    pub(crate) fn withdraw(&self, slice: usize) -> Option<Option<Box<Session>>> {
        let (latch, slice) = (&self.shared.latch, &self.slices[slice]);
        let withdraw = || {
            let mut withdrawal = latch.withdrawal.lock();
            latch.is_withdrawing.store(true, SeqCst);
            (self.ops_of(slice).all(Op::only_reads)
                || latch.is_untouched(slice, &withdrawal.stalls))
            .then(|| withdrawal.withdrawn.0.push(slice.steps.clone()))
        };
        match self.ops_of(slice).find(|op| op.scope.has_session()) {
            None => withdraw().map(|()| None),
            Some(op) => self.carrier.as_ref()?.with_part(|part| {
                withdraw()?;
                let at = (part.sessions.iter()).position(|session| session.client.id == op.client);
                Some(at.map(|at| part.sessions.swap_remove(at)))
            })?,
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
