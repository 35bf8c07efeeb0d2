//! Cluster mode's part in dispatch and execution. `cluster::redirect` has the rules.

use tessera_protocol::{Aggregate, Reply};
use tessera_shard::{Args, CommandResult, Db, Outage, Purpose, Redirect, Route, Topic};

use super::batch::{PartSet, Step};
use super::connection::Life;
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
        self.claim = redirect::admit(self.server, self.session, entry, args)?;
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

/// `lapse` is present if the node's tenure had run out when the op was published.
#[cold]
pub(super) fn judge(
    db: &Db,
    input: &Input,
    op: &Op,
    following: &[Op],
    slot: u16,
    lapse: Option<Outage>,
) -> Verdict {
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
            let commands = queued.map(|op| (op.entry, input.args(op)));
            redirect::check_together(db, claim, commands.clone()).and_then(|()| {
                commands
                    .map(|(entry, _)| entry)
                    .try_for_each(|entry| check_lapse(lapse, entry))
            })
        }
        (_, Scope::Alone | Scope::Session) if !op.is_errand() => {
            redirect::check(db, claim, op.entry, args).and_then(|()| check_lapse(lapse, op.entry))
        }
        _ => Ok(()),
    };
    outcome.map_or_else(Verdict::Redirected, |()| Verdict::Runs)
}

fn check_lapse(lapse: Option<Outage>, entry: &Entry) -> Result<(), Redirect> {
    match (lapse, redirect::purpose(entry)) {
        (None, _) => Ok(()),
        (Some(outage), Purpose::Channel) if outage.allows_channels => Ok(()),
        (Some(outage), Purpose::Read) if outage.allows_reads => Ok(()),
        (Some(outage), _) if outage.allows_reads => Err(Redirect::DownForWrites(outage.reason)),
        (Some(outage), _) => Err(Redirect::Down(outage.reason)),
    }
}

impl Core<'_> {
    /// Reads the clock, and tells what is still served if the node's tenure has run out. A core does
    /// this before it publishes a batch, and again before it sends replies.
    #[inline]
    pub(super) fn review_tenure(&mut self) -> Option<Outage> {
        if !self.config.keyspace.cluster_enabled {
            return None;
        }
        let tenure = self.server.cluster.tenure.current();
        if std::mem::replace(&mut self.tenure, tenure).is_some_and(|last| tenure != Some(last)) {
            self.disown_replies();
        } else if tenure.is_none() {
            self.disown_unchecked();
        }
        let reason = || self.server.cluster.tenure.halt().reason();
        tenure
            .is_none()
            .then(|| self.config.cluster.outage(Some(reason())))
    }

    /// Closes each connection that may be owed a reply from the tenure that has ended. Its commands
    /// may have run, so no error would be true.
    #[cold]
    fn disown_replies(&mut self) {
        let published = (self.in_flight.iter().flat_map(|(_, batch)| &batch.slices))
            .filter(|slice| slice.needs != PartSet::default());
        let answered = (self.connections.iter())
            .filter(|(_, connection)| {
                !connection.output.is_empty() || connection.activity.is_blocked
            })
            .map(|(slot, _)| slot);
        let owed: Vec<Slot> = (published.filter_map(|slice| slice.slot))
            .chain(answered)
            .collect();
        owed.into_iter().for_each(|slot| self.end(slot, Life::Dead));
        self.disown_unchecked();
    }

    /// The same for what was dispatched in a tenure and has no slot, so that no shard refuses it. That
    /// tenure may have begun and ended since this core last looked.
    #[cold]
    fn disown_unchecked(&mut self) {
        let is_unchecked = |op: &Op| op.claim.slot().is_none() && redirect::needs_tenure(op.entry);
        let dispatched = self.batch.slices.iter().filter(|slice| {
            self.batch.steps[slice.steps.clone()]
                .iter()
                .any(|step| match step {
                    Step::Reply(_) => false,
                    Step::Command { op, .. } => is_unchecked(op),
                    Step::Transaction { ops, .. } => {
                        self.batch.queued[ops.clone()].iter().any(is_unchecked)
                    }
                })
        });
        let owed: Vec<Slot> = dispatched.filter_map(|slice| slice.slot).collect();
        owed.into_iter().for_each(|slot| self.end(slot, Life::Dead));
    }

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
