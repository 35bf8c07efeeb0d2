//! A replica stands behind its primary, until that has lapsed or restarted with less data.

use std::time::Duration;

use super::link::Errand;
use super::{Machine, PATIENCE, Step};
use crate::cluster::election::{self, Holding, Vacancy, Voter};
use crate::cluster::node::Id;
use crate::cluster::position::Position;
use crate::cluster::sign::{Bid, Note, Sign, Standing, Wish};
use crate::cluster::tenure::Moment;

/// A primary that has lapsed but asks for pledges gets time to take a new lease: a term, `PATIENCE`,
/// and this for each node, since logins to etcd come one after another.
const RETURN_TIME: Duration = Duration::from_millis(200);

/// A replica's answer to a vacancy.
struct Candidacy {
    /// That of the primary's key.
    revision: i64,
    /// It means to take over, and will give no pledges once its key says so.
    is_wary: bool,
    /// Present once it has bid: since when, and with what.
    entry: Option<(Moment, u64, Option<Position>)>,
}

#[derive(Default)]
pub(super) struct Follow {
    /// What CLUSTER FAILOVER has asked for, and until when.
    order: Option<(Wish, Moment)>,
    candidacy: Option<Candidacy>,
    /// Since when the primary has had no key.
    lapsed_at: Option<Moment>,
    pub(super) has_ceded: bool,
}

impl Follow {
    pub(super) fn has_order(&self) -> bool {
        self.order.is_some()
    }
}

impl Machine {
    /// CLUSTER FAILOVER. A primary that has just died keeps its lease for up to a term.
    pub(super) fn order_failover(&mut self, step: &Step, is_forced: bool) {
        self.follow.order = Some(match is_forced {
            true => (
                Wish::Insists,
                step.now.after(PATIENCE + self.longest_term(step)),
            ),
            false => (Wish::Asks, step.now.after(PATIENCE)),
        });
    }

    /// The primary's vacancy, once it can be believed.
    fn vacancy(&self, step: &Step, primary: Id) -> Option<Vacancy> {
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
    fn primary_holding(&self, primary: Id) -> Option<Holding> {
        let life = self.mirror.alive.get(&primary)?;
        match life.sign {
            Sign::Restarted(standing) => Some(Holding::new(standing, 0, life.note)),
            _ => None,
        }
    }

    fn bid(&self, step: &Step, primary: Id, offset: u64) -> Bid {
        let wish = match self.follow.order {
            _ if step.facts.is_loading => Wish::Declines,
            Some((wish, _)) => wish,
            None if step.facts.declines => Wish::Declines,
            None => Wish::Stands,
        };
        Bid {
            primary,
            revision: self.mirror.revision_of(primary),
            wish,
            standing: step.facts.standing,
            offset,
        }
    }

    fn would_stand(&self, step: &Step, primary: Id) -> bool {
        let (bid, me) = (self.bid(step, primary, step.facts.offset), &self.myself);
        let note = Note {
            position: self.position(step),
            ..Note::default()
        };
        let myself = Voter {
            id: me.id,
            is_enlisted: me.is_enlisted,
            is_behind: me.is_behind,
            keeps: me.keeps,
            is_alive: true,
            is_down: false,
            bid: Some(bid),
            holding: Some(Holding::new(bid.standing, bid.offset, Some(note))),
        };
        myself.stands(self.primary_holding(primary))
    }

    pub(super) fn watch_primary(&mut self, step: &mut Step, primary: Id) {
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
        let (revision, is_wary) = (
            self.mirror.revision_of(primary),
            self.would_stand(step, primary),
        );
        let is_shown_wary = (self
            .mirror
            .alive
            .get(&self.myself.id)
            .and_then(|life| life.note))
        .is_some_and(|note| note.is_wary);
        let position = self.position(step);
        // A restarted primary waits for a higher position, which a load that fails takes away.
        let has_lost_data = |it: &Candidacy| it.entry.is_some_and(|(.., shown)| position < shown);
        (self.follow.candidacy)
            .take_if(|it| (it.revision, it.is_wary) != (revision, is_wary) || has_lost_data(it));
        let candidacy = self.follow.candidacy.get_or_insert(Candidacy {
            revision,
            is_wary,
            entry: None,
        });
        // Only its own write shows that etcd works, and that the vacancy is not a late watch's.
        let withholds = is_wary && (is_shown_wary || candidacy.entry.is_some());
        self.pledges.offer_to(Some(primary).filter(|_| !withholds));
        // After its pledge the primary acknowledges nothing, so the positions can be compared.
        let is_final = !is_wary || withholds && step.now >= self.pledges.end();
        if is_final && candidacy.entry.is_none() {
            candidacy.entry = Some((step.now, step.facts.offset, position));
            let cause = match vacancy {
                Vacancy::Lapsed => "has lost its lease",
                Vacancy::Restarted(_) => "has restarted",
            };
            let stance = if is_wary { "stands" } else { "does not stand" };
            let standing = step.facts.standing.description();
            tracing::warn!(
                "Primary {primary} {cause}. This replica {standing}, and {stance} for election."
            );
        }
        if let Some((since, ..)) = candidacy.entry.filter(|_| is_wary) {
            let voters = self.voters(primary, since, step.now);
            self.call_voters(step, &voters);
        }
    }

    pub(super) fn replica_sign(&self, step: &Step, primary: Id) -> (Sign, Note) {
        let (facts, candidacy) = (step.facts, self.follow.candidacy.as_ref());
        let mut note = Note {
            follows: Some(primary),
            declines: facts.declines,
            is_wary: candidacy.is_some_and(|it| it.is_wary),
            has_ceded: self.follow.has_ceded,
            ..Note::default()
        };
        let vacancy = self.vacancy_of(primary);
        let sign = match candidacy.and_then(|it| it.entry) {
            Some((_, offset, position)) => {
                note.position = position;
                Sign::Bid(self.bid(step, primary, offset))
            }
            None if vacancy.is_none() && self.follow.has_order() => {
                Sign::Bid(self.bid(step, primary, facts.offset))
            }
            None if facts.standing >= Standing::Stale => Sign::Present,
            None => Sign::Syncing,
        };
        if let (Some(Vacancy::Restarted(_)), None, Some(watch)) =
            (vacancy, candidacy, self.link.watch)
        {
            note.heeds_after = watch.revision;
        }
        (sign, note)
    }

    /// One attempt, which fails if a record or either node's key has changed since the decision.
    pub(super) fn take_over(&mut self, step: &mut Step) -> bool {
        let entry = (self.follow.candidacy.as_ref()).and_then(|it| it.entry.filter(|_| it.is_wary));
        let Some(((since, ..), primary)) = entry.zip(self.myself.primary) else {
            return false;
        };
        let (me, voters) = (self.myself.id, self.voters(primary, since, step.now));
        let is_impatient = step.now >= since.after(PATIENCE);
        let wins = self.is_shown(step)
            && election::wins(me, self.primary_holding(primary), &voters, is_impatient);
        if wins {
            self.edit(step, Errand::Takeover, Some(primary), |draft| {
                draft.promote(me)
            });
        }
        wins
    }
}
