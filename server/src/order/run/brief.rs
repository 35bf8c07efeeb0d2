//! Runs repeats of a brief command, and times them together.
//!
//! For a `GET`, the clock and the checks around it would cost as much as the command. A brief command
//! on a quiet shard takes long only for a large reply, and that ends the run. So whatever a run has
//! taken beyond the usual is its last command's.

use tessera_shard::Flags;

use super::Run;
use crate::command::Action;
use crate::order::part::Op;

const MAX_REPLY_BYTES: usize = 16 * 1024;

impl Run<'_> {
    /// Runs a brief op and those of its repeats that follow it before `end`, and tells where it stopped.
    /// That may be where it began.
    #[inline(never)]
    pub(super) fn brief_ops(&mut self, ops: &[Op], first: usize, end: usize) -> usize {
        let entry = ops[first].entry;
        let Action::Data(handler) = entry.command.handler else {
            return first;
        };
        let is_write = entry.command.flags.contains(Flags::WRITE);
        if self.may_skip
            || is_write && self.spending.is_checked
            || self.db.context().ticket.is_some()
            || self.part.context.lapse.is_some()
            || !self.accounts.times_runs()
            || !self.db.is_quiet(ops[first].database)
        {
            return first;
        }
        let mut client = first.checked_sub(1).map(|before| ops[before].client);
        if client == Some(ops[first].client) && self.part.reply.is_over_limit() {
            return first;
        }
        let (most_bytes, mut at) = (self.part.reply.bytes.len() + MAX_REPLY_BYTES, first);
        for op in &ops[first..end] {
            if !(op.is_brief && std::ptr::eq(op.entry, entry))
                || op.claim.slot().is_some_and(|slot| !self.db.is_open(slot))
            {
                break;
            }
            if client.replace(op.client) != Some(op.client) {
                self.begin_client();
            }
            if self.part.has_travelled {
                self.part.continue_away(self.input, ops, at);
            }
            let effects = &mut self.db.context().effects;
            (effects.unit, effects.argument) = (op.effects_unit(), op.first_span);
            self.part.reply.protocol = op.protocol;
            self.data_op(op, handler, op.caller());
            let len = self.part.reply.bytes.len();
            self.part.ends.push(len);
            at += 1;
            if self.part.reply.is_over_limit() {
                self.part.overflowed.push(op.client);
                break;
            } else if len > most_bytes || is_write && self.spending.growth(&mut self.db) > 0 {
                break;
            }
        }
        if let [others @ .., last] = &ops[first..at] {
            self.db.context().pushes.cause = last.cause();
            self.accounts.end_run(last, others.len());
        }
        at
    }
}
