//! A primary's tenure, its return after a restart, its replicas' records, and its handover.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::link::{CallOutcome, CallPurpose};
use super::{Machine, MachineAction, NodeRole, PATIENCE, ReplicaAck, StepContext};
use crate::client::Extent;
use crate::cluster::election::{DataSummary, RestartedPrimary};
use crate::cluster::node::{Id, Node};
use crate::cluster::position::Lineage;
use crate::cluster::status::{BidKind, NodeNote, NodeStatus, SyncState};
use crate::cluster::tenure::{Halt, Moment, TenureLimit};

/// A replica acknowledges every second. One that has not for this long holds up no move of keys.
const MAX_SILENCE: Duration = Duration::from_millis(2500);

/// Its data may be less than a replica's.
struct Restart {
    is_whole: bool,
    /// It has found that it is not, and goes on once its key says so.
    is_over: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum HandoverStage {
    Draining,
    Drained,
    /// The heir may serve before this node hears that it does.
    Committed,
    /// Writes go on, and no new attempt begins while the same replica asks.
    Abandoned,
}

struct Handover {
    number: u64,
    since: Moment,
    stage: HandoverStage,
    /// After all writes, once they are drained.
    offset: u64,
}

#[derive(Default)]
pub(super) struct PrimaryState {
    restart: Option<Restart>,
    pub(super) lineage: Option<Lineage>,
    pub(super) has_stale_imports: bool,
    /// When it became a primary or began its watch, and etcd's revision then.
    since: Moment,
    revision: i64,
    predecessor: Option<Id>,
    /// No replica can be serving by a history that etcd has lost, so the lease counts.
    is_vouched: bool,
    lease_end: Moment,
    /// When the lease is half over.
    overdue_at: Moment,
    handover: Option<Handover>,
    attempts: u64,
    /// Since when each replica has had no link, while slots move.
    absent: BTreeMap<Id, Moment>,
    /// The replicas that are marked as behind and are waited for again, each with the offset that
    /// will clear the mark.
    returning: BTreeMap<Id, Option<u64>>,
    pub(super) awaited: Vec<Id>,
}

impl PrimaryState {
    pub(super) fn restart(&mut self, is_whole: bool) {
        let is_over = false;
        self.restart = Some(Restart { is_whole, is_over });
    }

    pub(super) fn forget_restart(&mut self) {
        self.restart = None;
    }

    /// A new watch begins. While the lease still runs, nobody has taken over in any history.
    pub(super) fn doubt_history(&mut self, now: Moment, revision: i64) {
        self.is_vouched &= now < self.lease_end;
        (self.since, self.revision) = (now, revision);
    }

    pub(super) fn limit_lease(&mut self, end: Moment) {
        (self.lease_end, self.overdue_at) = (self.lease_end.min(end), self.overdue_at.min(end));
    }

    /// It is a primary no more. Tells whether it has handed over in good order.
    pub(super) fn end(&mut self) -> bool {
        let handover = self
            .handover
            .take()
            .filter(|it| it.stage == HandoverStage::Committed);
        let has_handed_over = handover.is_some() && self.is_vouched;
        *self = Self {
            handover,
            attempts: self.attempts,
            ..Self::default()
        };
        has_handed_over
    }

    /// Whether a question was this primary's, and not of an earlier time in that role.
    pub(super) fn was_asked_by_it(&self, asked: Moment) -> bool {
        self.lineage.is_some() && asked >= self.since || self.restart.is_some()
    }

    pub(super) fn awaits(&self, replica: Id) -> bool {
        self.returning.contains_key(&replica)
    }

    pub(super) fn is_handing_over(&self) -> bool {
        self.pause().is_some()
    }

    pub(super) fn pause(&self) -> Option<Extent> {
        match self.handover.as_ref()?.stage {
            HandoverStage::Draining | HandoverStage::Drained => Some(Extent::Writes),
            HandoverStage::Committed => Some(Extent::All),
            HandoverStage::Abandoned => None,
        }
    }

    pub(super) fn drained(&mut self, number: u64, offset: u64) {
        if let Some(handover) = (self.handover.as_mut())
            .filter(|it| (it.number, it.stage) == (number, HandoverStage::Draining))
        {
            (handover.stage, handover.offset) = (HandoverStage::Drained, offset);
        }
    }

    pub(super) fn end_commit(&mut self, outcome: CallOutcome) {
        match (
            outcome,
            self.handover.as_mut().filter(|_| self.lineage.is_some()),
        ) {
            (CallOutcome::Overtaken, Some(handover)) => handover.stage = HandoverStage::Drained,
            (CallOutcome::Refused(_), Some(handover)) => handover.stage = HandoverStage::Abandoned,
            _ => {}
        }
    }
}

impl Machine {
    /// Its record has just become a primary's.
    pub(super) fn begin_lead(&mut self, step: &StepContext, predecessor: Id) {
        let is_overruling = self.is_overruling();
        let is_own_doing = is_overruling || self.link.purpose() == Some(CallPurpose::Takeover);
        let had_restarted = self.lead.restart.is_some() || step.facts.sync_state < SyncState::Stale;
        self.lead = PrimaryState {
            since: self.link.watch.map_or(step.now, |watch| watch.since),
            revision: self.mirror.version,
            predecessor: Some(predecessor),
            is_vouched: is_overruling,
            attempts: self.lead.attempts,
            ..PrimaryState::default()
        };
        self.peers.forget_pledges();
        if is_overruling {
            self.pledges.revoke();
        }
        if had_restarted && !is_own_doing {
            self.lead.restart(false);
        }
    }

    /// The replicas that may take over, or are about to be allowed to.
    fn rivals(&self) -> impl Iterator<Item = &Arc<Node>> {
        (self.shard_peers.iter())
            .filter(|node| node.is_enlisted || self.mirror.alive.contains_key(&node.id))
    }

    pub(super) fn tenure(&self) -> TenureLimit {
        let pledges = self.rivals().map(|node| self.peers.pledge_end(node.id));
        let end = pledges
            .min()
            .unwrap_or(Moment::NEVER)
            .max(self.lead.lease_end);
        let is_unvouched = !self.lead.is_vouched && self.renewal().is_some();
        TenureLimit::Until(
            end,
            if is_unvouched {
                Halt::Unvouched
            } else {
                Halt::Lapsed
            },
        )
    }

    pub(super) fn review_lead(&mut self, step: &mut StepContext) {
        self.lead.awaited.clear();
        if self.lead.lineage.is_none() {
            let is_stale = self.position(step) < self.myself.imports_since;
            self.is_view_stale |=
                std::mem::replace(&mut self.lead.has_stale_imports, is_stale) != is_stale;
        }
        if !self.is_confirmed {
            return;
        }
        if self.lead.restart.is_some() {
            return self.come_back(step);
        }
        // A primary that has been replaced says so once it has stopped.
        let note_of = |id: Id| {
            self.mirror
                .alive
                .get(&id)
                .filter(|it| it.revision > self.lead.revision)?
                .note
        };
        let follows_me =
            |id: &Id| note_of(*id).is_some_and(|note| note.follows == Some(self.myself.id));
        self.pledges.redeem(|primary| follows_me(&primary));
        let is_handed = (self.lead.predecessor.filter(follows_me).and_then(note_of))
            .is_some_and(|note| note.has_handed_over);
        self.lead.predecessor.take_if(|_| is_handed);
        self.lead.is_vouched |= is_handed;
        self.count_lease(step);
        if step.now >= self.lead.overdue_at {
            for rival in self.rivals().cloned().collect::<Vec<_>>() {
                self.peers.ask(step, &rival, true);
                if step.now >= self.peers.pledge_end(rival.id) {
                    self.lead.awaited.push(rival.id);
                }
            }
        }
    }

    fn count_lease(&mut self, step: &StepContext) {
        let is_claimed =
            (self.mirror.alive.get(&self.myself.id)).is_some_and(|alive| alive.claims_lead());
        let is_sure = is_claimed
            && self.lost.is_empty()
            && self.link.purpose() != Some(CallPurpose::Handover);
        let Some((asked, term)) = self.renewal().filter(|_| is_sure) else {
            return;
        };
        if !self.lead.is_vouched {
            let is_vouched = self.rivals().all(|rival| self.is_harmless(step, rival.id));
            self.lead.is_vouched = is_vouched;
        }
        // After a lapse, the routes must first have all that happened meanwhile.
        let may_go_on = step.now < self.tenure().end() || self.is_enforced();
        if self.lead.is_vouched && may_go_on {
            self.lead.lease_end = self.lead.lease_end.max(asked.safely_after(term));
            self.lead.overdue_at = self.lead.overdue_at.max(asked.after(term / 2));
        }
    }

    /// Whether a replica is known not to be serving as the primary of a history that etcd has lost.
    /// One that begins to later must first write its key, and then sees this node's record.
    fn is_harmless(&self, step: &StepContext, rival: Id) -> bool {
        let (Some(watch), alive) = (self.link.watch, self.mirror.alive.get(&rival)) else {
            return false;
        };
        let term = self.longest_term(step);
        let has_no_older_lease = step.now >= watch.since.after(term + term / 100)
            || alive.is_some_and(|alive| alive.revision > watch.revision)
            || self.peers.is_down(rival, step.now);
        self.peers
            .pledged(rival)
            .is_some_and(|asked| asked >= watch.since)
            || (has_no_older_lease && !alive.is_some_and(|alive| alive.claims_lead()))
    }

    fn restarted_primary(&self, step: &StepContext, is_whole: bool) -> RestartedPrimary {
        let note = NodeNote {
            position: self.position(step),
            is_loading: step.facts.is_loading,
            ..NodeNote::default()
        };
        // To release 0.1, which compares only this, a whole disk is as good as any replica.
        let sync_state = if is_whole {
            SyncState::Synced
        } else {
            step.facts.sync_state.min(SyncState::Unsynced)
        };
        RestartedPrimary {
            data: DataSummary::new(sync_state, 0, Some(note)),
            durability: step.facts.durability,
            is_whole,
        }
    }

    /// Goes on as the primary once no replica may have more data.
    fn come_back(&mut self, step: &mut StepContext) {
        let restart = self.lead.restart.as_ref().expect("it has restarted");
        let (me, is_refused) = (self.myself.id, self.link.is_refused());
        // A takeover that etcd has not made by now fails, and one that it has made is seen.
        if restart.is_over && self.lost.is_empty() && self.is_status_written(step) {
            return self.lead.forget_restart();
        }
        let (restarted_primary, voters) = (
            self.restarted_primary(step, restart.is_whole),
            self.voters(me, self.lead.since, step.now),
        );
        let awaited = voters
            .iter()
            .filter(|voter| restarted_primary.awaits(voter));
        self.lead.awaited = awaited.map(|voter| voter.id).collect();
        let is_over = voters.is_empty() || (!step.facts.is_loading && self.lead.awaited.is_empty());
        self.call_voters(step, &voters);
        // Without writes nobody takes over, and it serves on pledges.
        if is_over && is_refused {
            self.lead.forget_restart();
        } else if let Some(restart) = &mut self.lead.restart {
            restart.is_over |= is_over && self.link.watch.is_some();
        }
    }

    pub(super) fn primary_status(&self, step: &StepContext) -> (NodeStatus, NodeNote) {
        match self
            .lead
            .restart
            .as_ref()
            .filter(|restart| !restart.is_over)
        {
            Some(restart) => {
                let DataSummary {
                    sync_state,
                    position,
                    is_loading,
                    ..
                } = self.restarted_primary(step, restart.is_whole).data;
                let note = NodeNote {
                    position: position.flatten(),
                    is_loading,
                    ..NodeNote::default()
                };
                (NodeStatus::Restarted(sync_state), note)
            }
            None => (NodeStatus::Present, NodeNote::default()),
        }
    }

    /// A replica that has just connected cannot tell this node's `restarted` from a restored one.
    pub(super) fn is_asked_to_rewrite_status(&self) -> bool {
        let revision = self.mirror.revision_of(self.myself.id);
        let notes =
            (self.shard_peers.iter()).filter_map(|node| self.mirror.alive.get(&node.id)?.note);
        self.lead.restart.is_some() && self.myself.primary.is_none() && { notes }
            .any(|note| (revision..=self.mirror.revision).contains(&note.heeds_after))
    }

    /// Whether the data is as it was at the start.
    #[cfg(test)]
    pub(in crate::cluster) fn is_returning(&self) -> bool {
        self.lead.restart.is_some() && self.myself.primary.is_none()
    }

    pub(super) fn primary_role(&mut self, step: &StepContext) -> NodeRole {
        match self
            .lead
            .lineage
            .filter(|lineage| lineage.is_of(self.myself.shard))
        {
            Some(lineage) => NodeRole::Lead(lineage),
            None if !self.is_confirmed => NodeRole::Wait(Halt::Unconfirmed),
            None if self.lead.restart.is_some() => {
                NodeRole::Wait(match self.shard_peers.is_empty() {
                    true => Halt::Starting,
                    false => Halt::Restarted,
                })
            }
            None if step.now < self.pledges.end() => NodeRole::Wait(Halt::Pledged),
            None => {
                let on_disk = self
                    .position(step)
                    .map_or(0, |position| position.lineage.run);
                self.saved_state.runs = self.saved_state.runs.max(on_disk) + 1;
                self.must_save = true;
                let lineage =
                    Lineage::new(self.myself.shard, self.myself.epoch, self.saved_state.runs);
                NodeRole::Lead(*self.lead.lineage.insert(lineage))
            }
        }
    }

    /// Lets live replicas take over, and stops those that a move of keys cannot wait for.
    pub(super) fn review_replicas(&mut self, step: &mut StepContext) -> bool {
        let is_ready = self.lead.lineage.is_some() && self.is_enforced();
        if !is_ready || !self.link.is_fenced || !self.link.may_keep_up(step.now) {
            return false;
        }
        for node in self.shard_peers.clone() {
            let (id, is_behind) = (node.id, self.is_behind(step, &node));
            let is_enlisted = node.is_enlisted || self.mirror.alive.contains_key(&id);
            if (is_enlisted, is_behind) != (node.is_enlisted, node.is_behind) {
                self.edit(step, CallPurpose::Upkeep, Some(id), |draft| {
                    let node = draft.edit(id);
                    (node.is_enlisted, node.is_behind) = (is_enlisted, is_behind);
                });
                return true;
            }
        }
        false
    }

    /// What a replica's record should say. No commit is under way or in doubt, and the view is in force.
    fn is_behind(&mut self, step: &StepContext, node: &Node) -> bool {
        let ack = step
            .facts
            .acks
            .get(&node.id)
            .filter(|ack| ack.silence < MAX_SILENCE);
        let (lead, is_moving) = (
            &mut self.lead,
            self.myself.has_moves() || step.facts.awaits_replicas,
        );
        if ack.is_some() || !is_moving {
            lead.absent.remove(&node.id);
        }
        let Some(ack) = ack.filter(|_| node.is_behind) else {
            self.is_view_stale |= lead.returning.remove(&node.id).is_some();
            let is_absent = ack.is_none()
                && is_moving
                && step.now
                    >= lead
                        .absent
                        .entry(node.id)
                        .or_insert(step.now)
                        .after(MAX_SILENCE / 4);
            return node.is_behind || is_absent;
        };
        match lead.returning.get_mut(&node.id) {
            Some(offset) => ack.acknowledged < *offset.get_or_insert(step.facts.offset),
            None => {
                lead.returning.insert(node.id, None);
                self.is_view_stale = true;
                true
            }
        }
    }

    /// The replica that is to take over from this node. With `offset`, it must have come that far.
    fn heir(&self, step: &StepContext, offset: Option<u64>) -> Option<Id> {
        let revision = self.mirror.revision_of(self.myself.id);
        // A replica that has just died may have acknowledged that offset before.
        let handover = (self.lead.handover.as_ref()).filter(|_| offset.is_some());
        let is_fresh =
            |ack: &ReplicaAck| handover.is_none_or(|it| it.since.after(ack.silence) <= step.now);
        let is_fit = |node: &&Arc<Node>| {
            let Some(alive) = self.mirror.alive.get(&node.id) else {
                return false;
            };
            match alive.status.bid_for(self.myself.id, revision) {
                Some(bid) if bid.kind == BidKind::Insists => true,
                Some(bid) if bid.kind == BidKind::Asks => offset.is_none_or(|offset| {
                    bid.sync_state == SyncState::Synced && bid.offset >= offset
                }),
                _ => {
                    let ack = step
                        .facts
                        .acks
                        .get(&node.id)
                        .filter(|it| it.silence < MAX_SILENCE);
                    self.is_retiring
                        && !self.myself.slots.is_empty()
                        && matches!(alive.status, NodeStatus::Present | NodeStatus::Syncing)
                        && !alive.note.is_some_and(|note| note.declines)
                        && ack.is_some_and(|ack| Some(ack.acknowledged) >= offset && is_fresh(ack))
                }
            }
        };
        self.shard_peers.iter().find(is_fit).map(|node| node.id)
    }

    /// Holds writes while a replica is to take over, and lets them go when that has ended.
    pub(super) fn review_handover(&mut self, step: &mut StepContext) {
        let can_commit =
            self.link.watch.is_some() && !self.link.is_refused() && self.lead.lineage.is_some();
        let is_wanted = can_commit && self.heir(step, None).is_some();
        let (is_enforced, is_committing) = (
            self.is_enforced(),
            self.link.purpose() == Some(CallPurpose::Handover),
        );
        let is_settled = self.link.is_fenced && self.link.watch.is_some() && !is_committing;
        let is_replica = self.myself.primary.is_some();
        let Some(handover) = &mut self.lead.handover else {
            if is_wanted {
                self.lead.attempts += 1;
                let (number, since, stage) =
                    (self.lead.attempts, step.now, HandoverStage::Draining);
                self.lead.handover = Some(Handover {
                    number,
                    since,
                    stage,
                    offset: 0,
                });
                step.actions.push(MachineAction::Drain(number));
            } else if self.is_retiring && !self.owes_word(step) {
                self.is_retiring = false;
                step.actions.push(MachineAction::Retired);
            }
            return;
        };
        let is_late = step.now >= handover.since.after(PATIENCE);
        match handover.stage {
            HandoverStage::Committed if is_replica && is_enforced => self.lead.handover = None,
            HandoverStage::Committed if is_replica => {}
            HandoverStage::Committed if is_settled => handover.stage = HandoverStage::Abandoned,
            // The heir serves only after its pledges, so this node may go on with those.
            HandoverStage::Committed if is_late && !is_committing => {
                handover.stage = HandoverStage::Abandoned;
                self.lead.limit_lease(Moment::default());
            }
            HandoverStage::Committed => {}
            _ if !is_wanted => self.lead.handover = None,
            HandoverStage::Abandoned if self.is_retiring => {
                self.is_retiring = false;
                step.actions.push(MachineAction::Retired);
            }
            _ if is_late => handover.stage = HandoverStage::Abandoned,
            _ => {}
        }
    }

    /// The heir may be waiting to read that this node has stopped.
    fn owes_word(&self, step: &StepContext) -> bool {
        let can_write = self.link.watch.is_some() && !self.link.is_refused();
        self.follow.has_handed_over && can_write && !self.is_status_written(step)
    }

    pub(super) fn hand_over(&mut self, step: &mut StepContext) -> bool {
        let Some(Handover {
            stage: HandoverStage::Drained,
            offset,
            ..
        }) = self.lead.handover
        else {
            return false;
        };
        let Some(heir) = self
            .heir(step, Some(offset))
            .filter(|_| self.link.is_fenced)
        else {
            return false;
        };
        tracing::warn!("Handing over to node {heir}");
        self.lead.handover.as_mut().expect("it is there").stage = HandoverStage::Committed;
        self.edit(step, CallPurpose::Handover, Some(heir), |draft| {
            draft.promote(heir)
        });
        true
    }
}
