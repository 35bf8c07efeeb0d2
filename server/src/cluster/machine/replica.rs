//! A replica stands behind its primary, until that has lapsed or restarted with less data.

use std::time::Duration;

use super::link::CallPurpose;
use super::{Machine, PATIENCE, StepContext};
use crate::cluster::election::{self, DataSummary, Vacancy, Voter};
use crate::cluster::node::Id;
use crate::cluster::position::DataPosition;
use crate::cluster::status::{Bid, BidKind, NodeNote, NodeStatus, SyncState};
use crate::cluster::tenure::Moment;

/// A primary that has lapsed but asks for pledges gets time to take a new lease: a term, `PATIENCE`,
/// and this for each node, since logins to etcd come one after another.
const RETURN_TIME: Duration = Duration::from_millis(200);

/// A replica's answer to a vacancy.
struct Candidacy {
    /// That of the primary's key.
    revision: i64,
    /// It means to take over, and will give no pledges once its key says so.
    will_stand: bool,
    /// Present once it has bid: since when, and with what.
    placed_bid: Option<(Moment, u64, Option<DataPosition>)>,
}

#[derive(Default)]
pub(super) struct ReplicaState {
    /// What CLUSTER FAILOVER has asked for, and until when.
    order: Option<(BidKind, Moment)>,
    candidacy: Option<Candidacy>,
    /// Since when the primary has had no key.
    lapsed_at: Option<Moment>,
    pub(super) has_handed_over: bool,
}

impl ReplicaState {
    pub(super) fn has_order(&self) -> bool {
        self.order.is_some()
    }
}

impl Machine {
    /// CLUSTER FAILOVER. A primary that has just died keeps its lease for up to a term.
    pub(super) fn order_failover(&mut self, step: &StepContext, is_forced: bool) {
        self.follow.order = Some(match is_forced {
            true => (
                BidKind::Insists,
                step.now.after(PATIENCE + self.longest_term(step)),
            ),
            false => (BidKind::Asks, step.now.after(PATIENCE)),
        });
    }

    /// The primary's vacancy, once it can be believed.
    fn vacancy(&self, step: &StepContext, primary: Id) -> Option<Vacancy> {
        let is_sound = self.lost.is_empty() && !self.link.is_refused();
        let watch =
            (self.link.watch).filter(|_| is_sound && self.topology.contains_key(&primary))?;
        let (vacancy, term) = (self.vacancy_of(primary)?, self.longest_term(step));
        let is_settled = step.now >= watch.since.after(term + term / 100);
        let is_believed = match vacancy {
            Vacancy::Restarted(_) => {
                is_settled || self.mirror.revision_of(primary) > watch.revision
            }
            Vacancy::Lapsed => {
                let return_time = term + PATIENCE + RETURN_TIME * self.topology.len() as u32;
                let since = self
                    .follow
                    .lapsed_at
                    .max(self.link.troubled_at)
                    .unwrap_or(step.now);
                let may_return = self.follow.candidacy.is_none()
                    && step.now < self.pledges.end()
                    && step.now < since.after(return_time);
                is_settled && !may_return
            }
        };
        is_believed.then_some(vacancy)
    }

    /// What a restarted primary holds.
    fn primary_data(&self, primary: Id) -> Option<DataSummary> {
        let alive = self.mirror.alive.get(&primary)?;
        match alive.status {
            NodeStatus::Restarted(sync_state) => Some(DataSummary::new(sync_state, 0, alive.note)),
            _ => None,
        }
    }

    fn bid(&self, step: &StepContext, primary: Id, offset: u64) -> Bid {
        let kind = match self.follow.order {
            _ if step.facts.is_loading => BidKind::Declines,
            Some((kind, _)) => kind,
            None if step.facts.declines => BidKind::Declines,
            None => BidKind::Stands,
        };
        Bid {
            primary,
            revision: self.mirror.revision_of(primary),
            kind,
            sync_state: step.facts.sync_state,
            offset,
        }
    }

    fn would_stand(&self, step: &StepContext, primary: Id) -> bool {
        let (bid, me) = (self.bid(step, primary, step.facts.offset), &self.myself);
        let note = NodeNote {
            position: self.position(step),
            ..NodeNote::default()
        };
        let myself = Voter {
            id: me.id,
            is_enlisted: me.is_enlisted,
            is_behind: me.is_behind,
            durability: me.durability,
            is_alive: true,
            is_down: false,
            bid: Some(bid),
            data: Some(DataSummary::new(bid.sync_state, bid.offset, Some(note))),
        };
        myself.stands(self.primary_data(primary))
    }

    pub(super) fn watch_primary(&mut self, step: &mut StepContext, primary: Id) {
        if self.link.is_fenced {
            self.lead.forget_restart();
        }
        if (self.follow.order.take_if(|(_, end)| *end <= step.now)).is_some() {
            tracing::warn!("Manual failover timed out");
        }
        let has_lapsed = self.vacancy_of(primary) == Some(Vacancy::Lapsed);
        self.follow.lapsed_at = has_lapsed.then(|| self.follow.lapsed_at.unwrap_or(step.now));
        let Some(vacancy) = self.vacancy(step, primary) else {
            self.follow.candidacy = None;
            return self.pledges.offer_to(Some(primary));
        };
        let (revision, will_stand) = (
            self.mirror.revision_of(primary),
            self.would_stand(step, primary),
        );
        let has_told_it_stands = (self
            .mirror
            .alive
            .get(&self.myself.id)
            .and_then(|alive| alive.note))
        .is_some_and(|note| note.will_stand);
        let position = self.position(step);
        // A restarted primary waits for a higher position, which a load that fails takes away.
        let has_lost_data =
            |it: &Candidacy| it.placed_bid.is_some_and(|(.., shown)| position < shown);
        (self.follow.candidacy).take_if(|it| {
            (it.revision, it.will_stand) != (revision, will_stand) || has_lost_data(it)
        });
        let candidacy = self.follow.candidacy.get_or_insert(Candidacy {
            revision,
            will_stand,
            placed_bid: None,
        });
        // Only its own write shows that etcd works, and that the vacancy is not a late watch's.
        let withholds = will_stand && (has_told_it_stands || candidacy.placed_bid.is_some());
        self.pledges.offer_to(Some(primary).filter(|_| !withholds));
        // After its pledge the primary acknowledges nothing, so the positions can be compared.
        let is_final = !will_stand || withholds && step.now >= self.pledges.end();
        if is_final && candidacy.placed_bid.is_none() {
            candidacy.placed_bid = Some((step.now, step.facts.offset, position));
            let cause = match vacancy {
                Vacancy::Lapsed => "has lost its lease",
                Vacancy::Restarted(_) => "has restarted",
            };
            let stance = if will_stand {
                "stands"
            } else {
                "does not stand"
            };
            let sync_state = step.facts.sync_state.description();
            tracing::warn!(
                "Primary {primary} {cause}. This replica {sync_state}, and {stance} for election."
            );
        }
        if let Some((since, ..)) = candidacy.placed_bid.filter(|_| will_stand) {
            let voters = self.voters(primary, since, step.now);
            self.call_voters(step, &voters);
        }
    }

    pub(super) fn replica_status(&self, step: &StepContext, primary: Id) -> (NodeStatus, NodeNote) {
        let (facts, candidacy) = (step.facts, self.follow.candidacy.as_ref());
        let mut note = NodeNote {
            follows: Some(primary),
            declines: facts.declines,
            will_stand: candidacy.is_some_and(|it| it.will_stand),
            has_handed_over: self.follow.has_handed_over,
            ..NodeNote::default()
        };
        let vacancy = self.vacancy_of(primary);
        let status = match candidacy.and_then(|it| it.placed_bid) {
            Some((_, offset, position)) => {
                note.position = position;
                NodeStatus::Bid(self.bid(step, primary, offset))
            }
            None if vacancy.is_none() && self.follow.has_order() => {
                NodeStatus::Bid(self.bid(step, primary, facts.offset))
            }
            None if facts.sync_state >= SyncState::Stale => NodeStatus::Present,
            None => NodeStatus::Syncing,
        };
        if let (Some(Vacancy::Restarted(_)), None, Some(watch)) =
            (vacancy, candidacy, self.link.watch)
        {
            note.heeds_after = watch.revision;
        }
        (status, note)
    }

    /// One attempt, which fails if a record or either node's key has changed since the decision.
    pub(super) fn take_over(&mut self, step: &mut StepContext) -> bool {
        let placed_bid =
            (self.follow.candidacy.as_ref()).and_then(|it| it.placed_bid.filter(|_| it.will_stand));
        let Some(((since, ..), primary)) = placed_bid.zip(self.myself.primary) else {
            return false;
        };
        let (me, voters) = (self.myself.id, self.voters(primary, since, step.now));
        let is_impatient = step.now >= since.after(PATIENCE);
        let wins = self.is_status_written(step)
            && election::wins(me, self.primary_data(primary), &voters, is_impatient);
        if wins {
            self.edit(step, CallPurpose::Takeover, Some(primary), |draft| {
                draft.promote(me)
            });
        }
        wins
    }
}
