//! A core sends off its batch, and sees to it that the shards run.

use tessera_shard::ShardSet;

use super::connection::Life;
use super::{Core, Sockets};
use crate::acl::Login;
use crate::client::{InternalCommand, Session};
use crate::order::{Fence, recycle};

impl Core {
    #[inline]
    pub(super) fn publish_if_full(&mut self) {
        if self.origin.is_full() {
            self.publish();
        }
    }

    pub(crate) fn publish(&mut self) {
        if self.origin.has_work() {
            // INFO and CONFIG RESETSTAT may be in the batch, and must find what came before them.
            (self.cores.diagnosis.counters).add_tally(self.number, &mut self.tally);
            let lapse = self.review_tenure();
            self.origin.publish(&self.config, self.micros, lapse);
            recycle(&mut self.spans);
        }
    }

    /// Sequences an internal command for a thread that is no core.
    #[cold]
    pub(crate) fn run_internal(&mut self, command: InternalCommand) {
        let mut session = Session::new(self.cores.scripts.client.clone(), Login::EXEMPT);
        session.internal_commands.push(command);
        self.origin.batch.add_internal_commands(&mut session);
        self.origin.batch.end_slice(None);
    }

    #[cold]
    pub(super) fn pass(&mut self, fence: Fence) {
        // The internal command that ends a wait must not share a batch with the command that begins it.
        self.publish();
        for id in Vec::from_iter(self.connections.iter().map(|(id, _)| id)) {
            self.review_login(id, Life::Dead);
        }
        self.publish();
        // The turn may be past the point at which it runs the shards.
        (self.origin.due.iter()).for_each(|shard| self.cores.order.mailboxes[shard].wake());
        fence.pass();
    }

    /// Runs a batch that has become full, while it is still in the cache, and keeps a rendezvous from
    /// waiting for the core's shard. The driver calls this after `received`.
    #[inline]
    pub(crate) fn run_due(&mut self, sockets: &mut impl Sockets) {
        if self.origin.awaits_rendezvous() && self.cores.order.mailboxes[self.number].has_jobs() {
            self.origin.due |= ShardSet::only(self.number);
        }
        if !self.origin.due.is_empty() {
            self.run_shards(sockets);
        }
    }

    /// Runs those of the due shards that no other core will notice.
    pub(super) fn run_shards(&mut self, sockets: &mut impl Sockets) {
        self.run_shards_with(ShardSet::EMPTY, sockets);
    }

    /// A core that has nothing to do but wait runs the shards that it waits for, unless their own cores
    /// are at it. Those may be busy with their sockets, or have lost their CPUs.
    pub(super) fn help_out(&mut self, sockets: &mut impl Sockets) {
        let awaited = self.origin.awaited_shards();
        self.origin.due |= awaited;
        self.run_shards_with(awaited, sockets);
        self.read_messages(sockets);
    }

    fn run_shards_with(&mut self, taken_over: ShardSet, sockets: &mut impl Sockets) {
        let order = self.cores.order;
        // A few runs for each shard finish this core's own batch; the bound keeps the turn short.
        let mut runs = if self.is_in_script {
            0
        } else {
            order.shards() * 5
        };
        while let Some(shard) = self.origin.due.pop_from(self.number) {
            let mailbox = &order.mailboxes[shard];
            let is_ours = shard == self.number
                || shard >= self.deal.cores()
                || taken_over.contains(ShardSet::only(shard));
            if runs > 0 && (is_ours || mailbox.is_asleep()) {
                let due = mailbox.run(order, self.number, &mut || {
                    self.take_turn_in_script(sockets)
                });
                self.origin.due |= due;
                runs -= 1;
            } else {
                mailbox.wake();
            }
        }
    }

    #[cold]
    fn take_turn_in_script(&mut self, sockets: &mut impl Sockets) {
        self.is_in_script = true;
        sockets.poll(self);
        self.end_turn(sockets);
        self.is_in_script = false;
    }
}
