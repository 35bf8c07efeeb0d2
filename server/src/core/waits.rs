//! A core's side of blocking commands.
//!
//! A connection dispatches nothing after a command that may block, until the part says that it did
//! not, or a wakeup brings its reply. Timeouts and disconnects are sequenced like commands, so
//! exactly one wakeup ends each wait, and no element is lost or given twice.

use tessera_protocol::slot;
use tessera_shard::{Args, ClientId, Flags, Millis, OwnedArgs, Wakeup};

use super::Core;
use super::connection::Stall;
use crate::command::{Entry, internal};
use crate::order::{ConnectionId, Op};

pub(crate) struct Wait {
    op: Op,
    is_muted: bool,
    /// The command's arguments, whose keys route the internal commands that concern it.
    args: OwnedArgs,
    /// The hash slots that it has leased.
    links: Vec<u16>,
    pub(super) has_blocked: bool,
    pub(super) deadline: Option<Millis>,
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

impl Core {
    /// Readies a connection for a command in the current batch that may block.
    pub(super) fn prepare_wait(&mut self, id: ConnectionId, op: Op, is_muted: bool) {
        let (command, total) = (&op.entry.command, self.cores.order.shards());
        let (args, mut keys) = (self.origin.batch.input.args(&op), Vec::new());
        if total > 1 {
            command.find_keys(args, |index, _| keys.extend(args.get(index)));
        }
        let mut links: Vec<u16> = keys.iter().map(|key| slot(key)).collect();
        // A waiter that adds to a key can serve other waiters, even if all its own keys share a slot.
        if links.iter().all(|slot| *slot == links[0]) && !command.flags.contains(Flags::DENYOOM) {
            links.clear();
        }
        let args = args.collect();
        links.iter().for_each(|slot| self.origin.link(*slot));
        self.connections[id].stall = Stall::Wait(Box::new(Wait {
            op,
            is_muted,
            args,
            links,
            has_blocked: false,
            deadline: None,
            is_cancelled: false,
            reply: None,
        }));
    }

    pub(super) fn note_blocked(&mut self, id: ConnectionId, deadline: Option<Millis>) {
        let wait = self.connections[id].wait().expect("the wait was prepared");
        (wait.has_blocked, wait.deadline) = (true, deadline);
        self.timers.extend(deadline.map(|deadline| (deadline, id)));
    }

    pub(super) fn wake_up(&mut self, client: ClientId, wakeup: Wakeup) {
        let Some(&id) = self.by_client.get(&client) else {
            return;
        };
        let connection = &mut self.connections[id];
        let is_in_flight = connection.is_in_flight();
        match (wakeup, connection.wait()) {
            (Wakeup::Served(reply), Some(wait)) => {
                wait.reply = Some(reply);
                if !is_in_flight {
                    self.review_wait(id);
                    self.resume(id);
                }
            }
            (Wakeup::Retry, Some(_)) => self.send_for_wait(id, &internal::RETRY_WAIT, None),
            (_, None) => {}
        }
    }

    /// Ends the wait of a connection whose slice has been delivered, unless it is still blocked.
    pub(super) fn review_wait(&mut self, id: ConnectionId) {
        let (now, connection) = (self.now(), &mut self.connections[id]);
        let wait = match std::mem::replace(&mut connection.stall, Stall::None) {
            Stall::Wait(wait) if !wait.has_blocked || wait.reply.is_some() => wait,
            stall => return connection.stall = stall,
        };
        connection.activity.last_active = now;
        if let Some(deadline) = wait.deadline {
            self.timers.remove(&(deadline, id));
        }
        wait.links
            .iter()
            .for_each(|slot| self.origin.unlink(*slot, now));
        if let Some(reply) = wait.reply.filter(|_| !wait.is_muted) {
            self.output(id).extend_from_slice(&reply);
        }
    }

    pub(super) fn run_timers(&mut self) {
        while let Some(&(_, id)) = self
            .timers
            .first()
            .filter(|(deadline, _)| *deadline < self.now())
        {
            self.timers.pop_first();
            self.cancel_wait(id);
        }
    }

    pub(crate) fn cancel_wait(&mut self, id: ConnectionId) {
        self.end_wait(id, &internal::CANCEL_WAIT, None);
    }

    pub(super) fn refuse_wait(&mut self, id: ConnectionId, error: &[u8]) {
        self.end_wait(id, &internal::REFUSE_WAIT, Some(error));
    }

    fn end_wait(&mut self, id: ConnectionId, entry: &'static Entry, error: Option<&[u8]>) {
        let wait = self.connections[id]
            .wait()
            .expect("the connection is blocked");
        if !std::mem::replace(&mut wait.is_cancelled, true) {
            self.send_for_wait(id, entry, error);
        }
    }

    fn send_for_wait(&mut self, id: ConnectionId, entry: &'static Entry, error: Option<&[u8]>) {
        let wait = self.connections[id]
            .wait()
            .expect("the connection is blocked");
        let (args, mut keys) = (wait.args.args(), Vec::new());
        (wait.op.entry.command).find_keys(args, |index, _| keys.extend(args.get(index)));
        self.origin.batch.add_internal(
            Op {
                entry,
                is_tracking: false,
                ..wait.op
            },
            &keys.into_iter().chain(error).collect(),
        );
        self.origin.batch.end_slice(None);
    }
}
