//! Commands that read all shards in several rounds, such as a search.
//!
//! An inquiry's op takes its place on every shard, as a gather's does, and each shard keeps a view of
//! that instant. The further rounds need no place. Whichever shard ends one round summons the shards
//! for the next, and the last tells the batch's core. Only the inquiry's own slice waits for that.

use std::ops::Range;
use std::sync::Arc;

use tessera_shard::{Context, Inquiry, ShardSet};

use super::Order;
use super::batch::Batch;
use super::mailbox::{CoreMessage, Job, ShardMessage};
use super::part::{Input, Op};
use crate::diagnosis::{Meter, clock};

/// One of a batch's inquiries.
pub(crate) struct Asked {
    pub(super) op: Op,
    pub(super) inquiry: Arc<Inquiry>,
}

impl Input {
    pub(super) fn inquiry(&self, op: &Op) -> Option<&Arc<Inquiry>> {
        let at = (self.inquiries).binary_search_by_key(&op.unit, |asked| asked.op.unit);
        Some(&self.inquiries[at.ok()?].inquiry)
    }
}

impl Order {
    /// Sends on the inquiries whose rounds have ended, and returns the shards that now have work.
    #[inline(never)]
    pub(super) fn summon(&self, context: &mut Context) -> ShardSet {
        let mut due = ShardSet::EMPTY;
        for summons in context.summonses.drain(..) {
            if summons.shards.is_empty() {
                let asker = summons.inquiry.asker();
                self.mailboxes[asker.core].tell(CoreMessage::Answered(asker));
            }
            for mailbox in summons.shards.iter().map(|shard| &self.mailboxes[shard]) {
                mailbox.assign(ShardMessage::Job(Job::Round(summons.inquiry.clone())));
                if summons.is_heavy {
                    mailbox.wake();
                }
            }
            due |= summons.shards;
        }
        due
    }
}

impl Batch {
    /// Writes the reply of an inquiry that has ended, and counts the command.
    pub(crate) fn answer(&mut self, number: usize, meter: Meter) {
        let Asked { op, inquiry } = &self.shared.inquiries[number];
        let (began, start) = (clock::now(), self.local.bytes.len());
        self.local.protocol = op.protocol;
        if let Err(error) = inquiry.reply(&mut self.local) {
            error.write(op.entry.command.name, &mut self.local, start);
            meter.fail(op.entry, &self.local.bytes[start..]);
        }
        let ticks = inquiry.ticks() + clock::now().saturating_sub(began);
        meter.record(op.entry, ticks, || self.shared.request(op));
        self.settle(number, start..self.local.bytes.len());
    }

    /// Call it when all parts are back. An inquiry that some shard has skipped was withdrawn.
    #[cold]
    pub(super) fn abandon_skipped_inquiries(&mut self) {
        for number in 0..self.answers.len() {
            if self.shared.inquiries[number].inquiry.abandon_if_skipped() {
                self.settle(number, 0..0);
            }
        }
    }

    fn settle(&mut self, number: usize, reply: Range<usize>) {
        let step = self.shared.inquiries[number].op.unit as usize;
        let slice = (self.slices).partition_point(|slice| slice.steps.end <= step);
        self.answers[number] = reply;
        self.slices[slice].unanswered -= 1;
        self.unanswered -= 1;
    }
}
