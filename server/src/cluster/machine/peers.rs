//! What other nodes say when they are asked directly. A missing lease is only a suspicion, since it
//! may be etcd that is at fault.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Machine, MachineAction, StepContext};
use crate::cluster::election::{DataSummary, Voter};
use crate::cluster::node::{Id, Node};
use crate::cluster::pledge;
use crate::cluster::position::DataPosition;
use crate::cluster::status::SyncState;
use crate::cluster::tenure::Moment;

/// How often a replica is asked for its pledge, and any other node whether it serves.
const PLEDGE_INTERVAL: Duration = Duration::from_millis(100);
const PROBE_INTERVAL: Duration = Duration::from_millis(400);
/// A node whose port has refused connections for this long is not merely being restarted.
const DOWN_AFTER: Duration = Duration::from_secs(1);
/// The most nodes of other shards that are being asked at once, and how often more are.
const MAX_PROBES: usize = 8;
const PROBE_ROUND: Duration = Duration::from_millis(90);

#[derive(Clone, Copy, Debug)]
pub(in crate::cluster) struct PeerQuestion {
    pub(in crate::cluster) peer: Id,
    /// Whether it stands behind this node, or else only whether it serves.
    pub(in crate::cluster) is_for_pledge: bool,
    asked: Moment,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::cluster) enum PeerAnswer {
    /// With what it holds, unless it is of release 0.1.
    Yes(Option<(SyncState, Option<DataPosition>)>),
    No,
    /// Nothing listens at its address.
    Refused,
    Silent,
}

#[derive(Default)]
struct PeerState {
    is_asked: bool,
    ask_at: Moment,
    /// When it was asked for the last pledge that it gave.
    pledged: Option<Moment>,
    /// When the first and the last of a run of refused connections were tried.
    refusals: Option<[Moment; 2]>,
    /// What it last said that it holds, and when it was asked.
    data: Option<(DataSummary, Moment)>,
}

struct Suspect {
    since: Moment,
    has_failed: bool,
    probe_at: Moment,
    /// Its lease may only have been lost with etcd's history, or its time to return.
    is_excused: bool,
}

#[derive(Default)]
pub(super) struct Peers {
    known: BTreeMap<Id, PeerState>,
    /// The members that have no lease, or wait for their replicas.
    suspects: BTreeMap<Id, Suspect>,
    probe_at: Moment,
    /// The mirror or the topology has changed.
    pub(super) is_stale: bool,
}

impl Peers {
    pub(super) fn failed(&self) -> impl Iterator<Item = Id> {
        let failed = self
            .suspects
            .iter()
            .filter(|(_, suspect)| suspect.has_failed);
        failed.map(|(id, _)| *id)
    }

    pub(super) fn pledged(&self, id: Id) -> Option<Moment> {
        self.known.get(&id)?.pledged
    }

    pub(super) fn pledge_end(&self, id: Id) -> Moment {
        (self.pledged(id)).map_or(Moment::default(), |asked| asked.safely_after(pledge::TERM))
    }

    pub(super) fn forget_pledges(&mut self) {
        self.known.values_mut().for_each(|peer| peer.pledged = None);
    }

    pub(super) fn is_down(&self, id: Id, now: Moment) -> bool {
        let refusals = self.known.get(&id).and_then(|peer| peer.refusals);
        refusals.is_some_and(|[first, last]| {
            last >= first.after(DOWN_AFTER) && now < last.after(DOWN_AFTER)
        })
    }

    pub(super) fn ask(&mut self, step: &mut StepContext, node: &Node, is_for_pledge: bool) {
        let peer = self.known.entry(node.id).or_default();
        if peer.is_asked || step.now < peer.ask_at {
            return;
        }
        let interval = if is_for_pledge {
            PLEDGE_INTERVAL
        } else {
            PROBE_INTERVAL
        };
        (peer.is_asked, peer.ask_at) = (true, step.now.after(interval));
        let question = PeerQuestion {
            peer: node.id,
            is_for_pledge,
            asked: step.now,
        };
        step.actions
            .push(MachineAction::Ask(question, node.address.clone()));
    }
}

impl Machine {
    pub(super) fn note_answer(
        &mut self,
        _: &StepContext,
        question: PeerQuestion,
        answer: PeerAnswer,
    ) {
        let (peer, asked) = (
            self.peers.known.entry(question.peer).or_default(),
            question.asked,
        );
        let is_yes = matches!(answer, PeerAnswer::Yes(_));
        peer.is_asked = false;
        peer.refusals = matches!(answer, PeerAnswer::Refused)
            .then(|| [peer.refusals.map_or(asked, |[first, _]| first), asked]);
        if is_yes && question.is_for_pledge && self.lead.was_asked_by_it(asked) {
            peer.pledged = Some(asked);
        }
        peer.data = match answer {
            PeerAnswer::Yes(Some((sync_state, position))) => {
                let data = DataSummary {
                    sync_state,
                    position: Some(position.filter(|it| it.lineage.is_of(self.myself.shard))),
                    offset: 0,
                    is_loading: false,
                };
                Some((data, asked))
            }
            _ => None,
        };
        let suspect = self.peers.suspects.get_mut(&question.peer);
        if let Some(suspect) = suspect.filter(|it| asked >= it.since && (is_yes || !it.is_excused))
        {
            self.is_view_stale |= suspect.has_failed == is_yes;
            suspect.has_failed = !is_yes;
        }
    }

    pub(super) fn review_peers(&mut self, step: &mut StepContext) {
        let Some(watch) = self.link.watch else {
            return self.probe_suspects(step);
        };
        if std::mem::take(&mut self.peers.is_stale) {
            let mut known = std::mem::take(&mut self.peers.suspects);
            let is_suspect = |node: &Node| {
                node.group == self.myself.group
                    && node.id != self.myself.id
                    && self.vacancy_of(node.id).is_some()
            };
            let is_excused =
                watch.since == step.now && self.link.troubled_at.is_some() || !self.lost.is_empty();
            let suspects = self
                .topology
                .values()
                .filter(|node| is_suspect(node))
                .map(|node| {
                    let new = Suspect {
                        since: step.now,
                        has_failed: false,
                        probe_at: step.now,
                        is_excused,
                    };
                    (node.id, known.remove(&node.id).unwrap_or(new))
                });
            self.peers.suspects = suspects.collect();
            (self.peers.known).retain(|id, peer| peer.is_asked || self.topology.contains_key(id));
        }
        self.probe_suspects(step);
    }

    /// Asks the primaries, whose failure would stop something. For a replica the lease's word is enough.
    fn probe_suspects(&mut self, step: &mut StepContext) {
        if self.peers.suspects.is_empty() || step.now < self.peers.probe_at {
            return;
        }
        self.peers.probe_at = step.now.after(PROBE_ROUND);
        let (term, mut suspects) = (
            self.longest_term(step),
            std::mem::take(&mut self.peers.suspects),
        );
        let mut probes = self
            .peers
            .known
            .values()
            .filter(|peer| peer.is_asked)
            .count();
        // So that each gets its turn.
        let round = 2 * PROBE_ROUND * (suspects.len() / MAX_PROBES) as u32;
        for (id, suspect) in &mut suspects {
            let Some(node) = self.topology.get(id) else {
                continue;
            };
            suspect.is_excused &= step.now < suspect.since.after(term);
            if suspect.is_excused {
                continue;
            }
            if node.primary.is_some() {
                self.is_view_stale |= !std::mem::replace(&mut suspect.has_failed, true);
            } else if probes < MAX_PROBES && step.now >= suspect.probe_at {
                let before = step.actions.len();
                self.peers.ask(step, node, false);
                probes += step.actions.len() - before;
                suspect.probe_at = step.now.after(round);
            }
        }
        self.peers.suspects = suspects;
    }

    /// Asks the replicas that have not bid whether they are there.
    pub(super) fn call_voters(&mut self, step: &mut StepContext, voters: &[Voter]) {
        for voter in voters
            .iter()
            .filter(|it| it.bid.is_none() && it.id != self.myself.id)
        {
            self.peers.ask(step, &self.topology[&voter.id], false);
        }
    }

    /// A primary's replicas. What they have said directly counts if they were asked from `since`.
    pub(super) fn voters(&self, primary: Id, since: Moment, now: Moment) -> Vec<Voter> {
        // An answer to the key of this node's last process says nothing of what came since.
        let is_announced = self.link.is_fenced && self.vacancy_of(primary).is_some();
        let may_have_bid = primary != self.myself.id || is_announced;
        let (revision, shard) = (
            self.mirror.revision_of(primary),
            self.shard_peers.iter().chain([&self.myself]),
        );
        let replicas = shard
            .filter(|node| node.primary == Some(primary))
            .map(|node| {
                let alive = self.mirror.alive.get(&node.id);
                let bid = alive.and_then(|alive| {
                    alive
                        .status
                        .bid_for(primary, revision)
                        .filter(|_| may_have_bid)
                });
                let shown = (bid.zip(alive))
                    .map(|(bid, alive)| DataSummary::new(bid.sync_state, bid.offset, alive.note));
                let said = (self.peers.known.get(&node.id).and_then(|peer| peer.data))
                    .filter(|(_, asked)| *asked >= since);
                Voter {
                    id: node.id,
                    is_enlisted: node.is_enlisted,
                    is_behind: node.is_behind,
                    durability: node.durability,
                    is_alive: alive.is_some(),
                    is_down: self.peers.is_down(node.id, now),
                    bid,
                    data: shown.or(said.map(|(data, _)| data)),
                }
            });
        replicas.collect()
    }
}
