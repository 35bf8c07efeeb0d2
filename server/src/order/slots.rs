//! Cluster mode's part in dispatch and execution. `cluster::redirect` has the rules.

use tessera_protocol::{Aggregate, Reply};
use tessera_shard::{Args, CommandResult, Db, Redirect, Route, Topic};

use super::dispatch::Dispatcher;
use super::part::{Input, Op, Scope};
use super::{Core, Slot};
use crate::acl::Login;
use crate::cluster::redirect::{self, Claim};
use crate::commands::{Action, Entry, is_change};
use crate::session::{Errand, Session};

impl Dispatcher<'_> {
    /// Finds the slot that the command's op will claim, unless the command is another node's.
    #[inline]
    pub(super) fn locate(&mut self, entry: &Entry, args: Args) -> CommandResult {
        self.claim = self.server.cluster.admit(self.session, entry, args)?;
        Ok(())
    }

    /// Sets the claim for one op of a transaction, whose EXEC has been admitted.
    #[inline]
    pub(super) fn locate_queued(&mut self, entry: &Entry, args: Args) {
        if self.config.keyspace.cluster_enabled {
            self.claim = Claim::new(redirect::slot_of(entry, args).unwrap_or(None), self.session);
        }
    }

    /// Whether the transaction is changes of the topology and nothing else.
    #[inline]
    pub(super) fn changes_topology(&self) -> bool {
        self.config.keyspace.cluster_enabled
            && self.session.watched.is_empty()
            && self.session.transaction.as_ref().is_some_and(|queue| {
                !queue.is_doomed
                    && !queue.commands.is_empty()
                    && queue.commands.iter().all(|queued| is_change(queued.entry))
                    && !self.denies_any(queue)
            })
    }
}

/// What becomes of an op whose slot is not simply this node's.
pub(super) enum Verdict {
    Runs,
    Redirected(Redirect),
    /// It checks a watched key that may have been changed on another node.
    AbortsTransaction,
}

#[cold]
pub(super) fn judge(db: &Db, input: &Input, op: &Op, following: &[Op], slot: u16) -> Verdict {
    let (claim, args) = (op.claim.on(slot, op.entry), input.args(op));
    let outcome = match (op.entry.command.handler, op.scope) {
        (Action::CheckWatch, _) => {
            return match db.routes().of(slot) {
                Route::Migrating { .. } if db.has_key(args.get(0).unwrap_or_default()) => {
                    Verdict::Runs
                }
                Route::Here | Route::Importing { .. } | Route::Replicated { .. } => Verdict::Runs,
                _ => Verdict::AbortsTransaction,
            };
        }
        (Action::Exec, _) => {
            let queued = following.iter().take_while(|next| next.unit == op.unit);
            redirect::check_together(db, claim, queued.map(|op| (op.entry, input.args(op))))
        }
        (_, Scope::Alone | Scope::Session) if !op.is_errand() => {
            redirect::check(db, claim, op.entry, args)
        }
        _ => Ok(()),
    };
    outcome.map_or_else(Verdict::Redirected, |()| Verdict::Runs)
}

impl Core<'_> {
    /// Sequences an internal command for a thread that is no core.
    #[cold]
    pub(super) fn run_errand(&mut self, errand: Errand) {
        let mut session = Session::new(self.server.scripts.client.clone(), Login::EXEMPT);
        session.errands.push(errand);
        self.batch.add_errands(&mut session);
        self.batch.end_slice(None);
    }

    /// Ends a subscription whose shard channel has left this node, and tells the client.
    pub(super) fn end_subscription(&mut self, slot: Slot, channel: &[u8]) {
        let session = (self.connections[slot].session.as_mut()).expect("nothing is in flight");
        let channels = &mut session.subscriptions[Topic::ShardChannel as usize];
        if channels.remove(channel) {
            let mut push = Reply::new(session.protocol);
            push.aggregate(Aggregate::Push, 3);
            push.bulk("sunsubscribe");
            push.bulk(channel);
            push.count(channels.len());
            self.write_push(slot, &push.bytes);
        }
    }
}
