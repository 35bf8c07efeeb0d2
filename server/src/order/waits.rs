//! A core's side of blocking commands.
//!
//! A connection dispatches nothing after a command that may block, until the part says that it did
//! not, or a wakeup brings its reply. Timeouts and disconnects are sequenced like commands, so
//! exactly one wakeup ends each wait, and no element is lost or given twice.

use tessera_protocol::slot as hash_slot;
use tessera_shard::{Args, ClientId, Flags, Millis, OwnedArgs, ShardSet, Wakeup, shard_of_slot};

use super::part::Op;
use super::{Core, Slot};
use crate::commands::{Entry, internal};

pub(super) struct Wait {
    op: Op,
    is_muted: bool,
    /// The command's arguments, whose keys route its errands.
    args: OwnedArgs,
    /// The hash slots that it has leased.
    links: Vec<u16>,
    pub(super) has_blocked: bool,
    deadline: Option<Millis>,
    is_cancelled: bool,
    /// The wakeup can arrive before the part does.
    reply: Option<Vec<u8>>,
}

impl Wait {
    /// The command, unless its end is already under way.
    pub(super) fn pending_command(&self) -> Option<(&'static Entry, Args<'_>)> {
        (!self.is_cancelled && self.reply.is_none()).then(|| (self.op.entry, self.args.args()))
    }
}

impl Core<'_> {
    /// Readies a connection for a command in the current batch that may block.
    pub(super) fn prepare_wait(&mut self, slot: Slot, op: Op, is_muted: bool) {
        let (command, total) = (&op.entry.command, self.server.shards());
        let (args, mut keys) = (self.batch.input.args(&op), Vec::new());
        if total > 1 {
            command.find_keys(args, |index, _| keys.extend(args.get(index)));
        }
        let mut links: Vec<u16> = keys.iter().map(|key| hash_slot(key)).collect();
        let mut shards = ShardSet::EMPTY;
        links
            .iter()
            .for_each(|slot| shards |= ShardSet::only(shard_of_slot(*slot, total)));
        // A waiter that adds to a key can serve other waiters, even if all its own keys share a shard.
        if !shards.has_several() && !command.flags.contains(Flags::DENYOOM) {
            links.clear();
        }
        links
            .iter()
            .for_each(|slot| self.leases.acquire(&self.server.sequencer, *slot));
        self.connections[slot].wait = Some(Box::new(Wait {
            op,
            is_muted,
            args: args.collect(),
            links,
            has_blocked: false,
            deadline: None,
            is_cancelled: false,
            reply: None,
        }));
    }

    pub(super) fn note_blocked(&mut self, slot: Slot, deadline: Option<Millis>) {
        let wait = self.connections[slot]
            .wait
            .as_mut()
            .expect("the wait was prepared");
        (wait.has_blocked, wait.deadline) = (true, deadline);
        self.timers
            .extend(deadline.map(|deadline| (deadline, slot)));
    }

    pub(super) fn wake_up(&mut self, client: ClientId, wakeup: Wakeup) {
        let Some(&slot) = self.slots.get(&client) else {
            return;
        };
        let connection = &mut self.connections[slot];
        match (wakeup, &mut connection.wait) {
            (Wakeup::Served(reply), Some(wait)) => {
                wait.reply = Some(reply);
                if !connection.is_in_flight {
                    self.review_wait(slot);
                    self.resume(slot);
                }
            }
            (Wakeup::Retry, Some(_)) => self.send_wait_errand(slot, &internal::RETRY_WAIT, None),
            (_, None) => {}
        }
    }

    /// Ends the wait of a connection whose slice has been delivered, unless it is still blocked.
    pub(super) fn review_wait(&mut self, slot: Slot) {
        let (now, connection) = (self.now(), &mut self.connections[slot]);
        let ended = connection
            .wait
            .take_if(|wait| !wait.has_blocked || wait.reply.is_some());
        connection.activity.is_blocked = ended.is_none();
        let Some(wait) = ended else {
            return;
        };
        connection.activity.last_active = now;
        if let Some(deadline) = wait.deadline {
            self.timers.remove(&(deadline, slot));
        }
        wait.links
            .iter()
            .for_each(|slot| self.leases.release(*slot, now));
        if let Some(reply) = wait.reply.filter(|_| !wait.is_muted) {
            self.output(slot).extend_from_slice(&reply);
        }
    }

    pub(super) fn run_timers(&mut self) {
        while let Some(&(_, slot)) = self
            .timers
            .first()
            .filter(|(deadline, _)| *deadline < self.now())
        {
            self.timers.pop_first();
            self.cancel_wait(slot);
        }
    }

    pub(super) fn cancel_wait(&mut self, slot: Slot) {
        self.end_wait(slot, &internal::CANCEL_WAIT, None);
    }

    pub(super) fn refuse_wait(&mut self, slot: Slot, error: &[u8]) {
        self.end_wait(slot, &internal::REFUSE_WAIT, Some(error));
    }

    fn end_wait(&mut self, slot: Slot, entry: &'static Entry, error: Option<&[u8]>) {
        let wait = self.connections[slot]
            .wait
            .as_mut()
            .expect("the connection is blocked");
        if !std::mem::replace(&mut wait.is_cancelled, true) {
            self.send_wait_errand(slot, entry, error);
        }
    }

    fn send_wait_errand(&mut self, slot: Slot, entry: &'static Entry, error: Option<&[u8]>) {
        let wait = self.connections[slot]
            .wait
            .as_ref()
            .expect("the connection is blocked");
        let (args, mut keys) = (wait.args.args(), Vec::new());
        (wait.op.entry.command).find_keys(args, |index, _| keys.extend(args.get(index)));
        self.batch.add_errand(
            Op {
                entry,
                is_tracking: false,
                ..wait.op
            },
            &keys.into_iter().chain(error).collect(),
        );
        self.batch.end_slice(None);
    }
}
