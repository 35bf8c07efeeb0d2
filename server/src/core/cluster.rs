//! A core's part in cluster mode: the check of slots at dispatch, and the end of a tenure.

use tessera_shard::{Args, Outage, Purpose, Redirect, Rules, SlotAccess};

use super::connection::Life;
use super::dispatch::Dispatcher;
use super::{Core, Cores};
use crate::client::Session;
use crate::command::slots::{self, PackedAccess};
use crate::command::{Action, Entry};
use crate::order::{ConnectionId, Op, Step};

/// What a core asks of its node of a cluster.
pub(crate) trait ClusterNode: Sync {
    /// Whether a slot is simply this node's, with no move under way.
    fn is_open(&self, slot: u16) -> bool;
    /// Refuses what is plainly another node's, whichever keys exist.
    fn check_route(&self, claim: SlotAccess, purpose: Purpose) -> Result<(), Redirect>;
    /// The number of the node's tenure, while it has one. This reads the clock.
    fn tenure(&self) -> Option<u64>;
    /// Why it has none.
    fn halt_reason(&self) -> &'static str;
    /// Whether a command that has `Rules::SPANS_CLUSTER` concerns more than this node.
    fn needs_peers(&self, entry: &Entry) -> bool;
    /// Whether a command must wait for the keys that MIGRATE has on their way.
    fn is_migrating(&self, entry: &Entry, args: Args) -> bool;
    /// Whether it must wait for the slots that are changing hands.
    fn is_handing_off(&self, entry: &Entry, args: Args) -> bool;
}

impl Cores {
    /// Finds the slot that a command's op will claim, unless the command is another node's. For EXEC
    /// it covers the transaction.
    #[inline]
    pub(super) fn locate(
        &self,
        session: &Session,
        entry: &Entry,
        args: Args,
    ) -> Result<PackedAccess, Redirect> {
        let slot = match entry.command.handler {
            Action::Exec => transaction_slot(session)?,
            _ => slots::slot_of(entry, args)?,
        };
        let claim = session.claim(slot);
        match slot {
            Some(slot) if self.cluster.is_open(slot) => {}
            Some(slot) => self.check_route(session, (entry, args), claim.on(slot, entry))?,
            None => {
                let is_guarded = match (entry.command.handler, &session.transaction) {
                    (Action::Exec, Some(queue)) => {
                        !queue.is_doomed
                            && queue
                                .requests()
                                .any(|(entry, _)| slots::needs_tenure(entry))
                    }
                    _ => slots::needs_tenure(entry),
                };
                if is_guarded && self.cluster.tenure().is_none() {
                    return Err(Redirect::Down(Some(self.cluster.halt_reason())));
                }
            }
        }
        Ok(claim)
    }

    #[cold]
    fn check_route(
        &self,
        session: &Session,
        (entry, args): (&Entry, Args),
        claim: SlotAccess,
    ) -> Result<(), Redirect> {
        // At dispatch, a script counts as a read if it has the flag `no-writes`.
        let purpose = |entry: &Entry, args: Args| match self.scripts.declares_no_writes(entry, args)
        {
            true => Purpose::Read,
            false => slots::purpose(entry),
        };
        let purpose = match (entry.command.handler, &session.transaction) {
            (Action::Exec, Some(transaction)) => {
                slots::joint_purpose(transaction.requests(), purpose)
            }
            _ => purpose(entry, args),
        };
        self.cluster.check_route(claim, purpose)
    }
}

fn transaction_slot(session: &Session) -> Result<Option<u16>, Redirect> {
    let Some(transaction) = session
        .transaction
        .as_ref()
        .filter(|queue| !queue.is_doomed)
    else {
        return Ok(None);
    };
    let mut first = None;
    for (entry, args) in transaction.requests() {
        if let Some(slot) = slots::slot_of(entry, args)?
            && *first.get_or_insert(slot) != slot
        {
            return Err(Redirect::CrossSlot);
        }
    }
    Ok(first)
}

impl Dispatcher<'_> {
    /// Sets the claim for one op of a transaction, whose EXEC has been admitted.
    #[inline]
    pub(super) fn locate_queued(&mut self, entry: &Entry, args: Args) {
        if self.config.keyspace.cluster_enabled {
            self.claim = self
                .session
                .claim(slots::slot_of(entry, args).unwrap_or(None));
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
                    && queue
                        .commands
                        .iter()
                        .all(|queued| queued.entry.has(Rules::CHANGES_TOPOLOGY))
                    && !self.denies_any(queue)
            })
    }
}

impl Core {
    /// Reads the clock, and tells what is still served if the node's tenure has run out. A core does
    /// this before it publishes a batch, and again before it sends replies.
    #[inline]
    pub(super) fn review_tenure(&mut self) -> Option<Outage> {
        if !self.config.keyspace.cluster_enabled {
            return None;
        }
        let tenure = self.cores.cluster.tenure();
        if std::mem::replace(&mut self.tenure, tenure).is_some_and(|last| tenure != Some(last)) {
            self.disown_replies();
        } else if tenure.is_none() {
            self.disown_unchecked();
        }
        let reason = || self.cores.cluster.halt_reason();
        tenure
            .is_none()
            .then(|| self.config.cluster.outage(Some(reason())))
    }

    /// Closes each connection that may be owed a reply from the tenure that has ended. Its commands
    /// may have run, so no error would be true.
    #[cold]
    fn disown_replies(&mut self) {
        let published = (self
            .origin
            .in_flight
            .iter()
            .flat_map(|(_, batch)| &batch.slices))
        .filter(|slice| slice.needs_shards());
        let answered = (self.connections.iter())
            .filter(|(_, connection)| !connection.output.is_empty() || connection.is_blocked())
            .map(|(id, _)| id);
        let owed: Vec<ConnectionId> = (published.filter_map(|slice| slice.connection))
            .chain(answered)
            .collect();
        owed.into_iter().for_each(|id| self.end(id, Life::Dead));
        self.disown_unchecked();
    }

    /// The same for what was dispatched in a tenure and has no slot, so that no shard refuses it. That
    /// tenure may have begun and ended since this core last looked.
    #[cold]
    fn disown_unchecked(&mut self) {
        let is_unchecked = |op: &Op| op.claim.slot().is_none() && slots::needs_tenure(op.entry);
        let dispatched = self.origin.batch.slices.iter().filter(|slice| {
            self.origin.batch.steps[slice.steps.clone()]
                .iter()
                .any(|step| match step {
                    Step::Reply(_) => false,
                    Step::Command { op, .. } => is_unchecked(op),
                    Step::Transaction { ops, .. } => self.origin.batch.queued[ops.clone()]
                        .iter()
                        .any(is_unchecked),
                })
        });
        let owed: Vec<ConnectionId> = dispatched.filter_map(|slice| slice.connection).collect();
        owed.into_iter().for_each(|id| self.end(id, Life::Dead));
    }
}
