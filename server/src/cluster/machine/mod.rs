//! The control plane's decisions, as a state machine without I/O, threads or a clock.
//!
//! A step takes the time, the `NodeFacts` and one `MachineEvent`. It gives `MachineAction`s, whose
//! outcomes come back as events. It also leaves a `tenure_limit` and a `pause`, which are to be put
//! into force before the actions.

mod link;
mod peers;
mod primary;
mod replica;
mod requests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tessera_shard::CommandResult;

use self::link::{CallPurpose, EtcdLink};
use self::peers::Peers;
pub(super) use self::peers::{PeerAnswer, PeerQuestion};
use self::primary::PrimaryState;
use self::replica::ReplicaState;
use self::requests::PendingRequest;
use super::change::{Change, TopologyDraft};
use super::election::Vacancy;
use super::mirror::Mirror;
use super::node::{Address, Durability, Id, Node};
use super::pledge::Pledges;
use super::position::{DataPosition, Lineage};
use super::saved_state::SavedState;
use super::slot_set::SlotSet;
use super::status::{NodeNote, NodeStatus, SyncState};
use super::tenure::{Halt, Moment, TenureLimit};
use super::view::{Foregone, Nodes, View};
use super::wire::{EtcdCall, EtcdReport};
use crate::client::Extent;

/// How often it needs a step, and how often while it `is_hurried`.
pub(super) const TICK: Duration = Duration::from_millis(100);
pub(super) const HURRIED_TICK: Duration = Duration::from_millis(5);
/// How long a handover may take, and how long a replica waits for a better one to act.
const PATIENCE: Duration = Duration::from_secs(5);
/// The file follows changes of other shards, and the steps of key-by-key moves, this much later.
const SAVE_DELAY: Duration = Duration::from_millis(100);
/// A halt that is shorter than this is part of a change of role, and is not logged.
const BRIEF_HALT: Duration = Duration::from_millis(300);
/// The seconds of the longest lease.
const MAX_TERM: u64 = 86_400;

/// What a primary knows of a replica's link.
#[derive(Clone, Copy)]
pub(super) struct ReplicaAck {
    pub(super) acknowledged: u64,
    /// Since the replica last acknowledged.
    pub(super) silence: Duration,
}

/// The node's settings and data at the time of a step.
#[derive(Clone)]
pub(super) struct NodeFacts {
    pub(super) node_timeout: Duration,
    pub(super) declines: bool,
    pub(super) durability: Durability,
    /// Absent while it cannot be found.
    pub(super) address: Option<Address>,
    pub(super) is_loading: bool,
    pub(super) sync_state: SyncState,
    /// During a load, that of the data which is being loaded.
    pub(super) position: Option<DataPosition>,
    pub(super) offset: u64,
    /// The replicas that are online.
    pub(super) acks: BTreeMap<Id, ReplicaAck>,
    /// A move of keys is waiting for their acknowledgements.
    pub(super) awaits_replicas: bool,
}

impl NodeFacts {
    /// The seconds of the lease that it asks for.
    fn term(&self) -> u64 {
        (self.node_timeout.as_millis().div_ceil(1000)).clamp(1, MAX_TERM.into()) as u64
    }
}

pub(super) enum MachineEvent {
    Tick,
    /// From the session of this number.
    Etcd(u64, EtcdReport),
    Answer(PeerQuestion, PeerAnswer),
    /// The last `Enforce` is done.
    Enforced,
    /// The offset after all writes, which `Drain` has asked for under this number.
    Drained(u64, u64),
    /// Changes to make as one, and when they came. There is one request at a time.
    Request(Arc<[CommandResult<Change>]>, Moment),
    /// The process is about to end.
    Retire,
}

pub(super) enum MachineAction {
    /// Ends any session, and begins this one with the member that has this turn.
    Connect {
        session: u64,
        turn: usize,
    },
    Disconnect,
    Call(EtcdCall),
    Ask(PeerQuestion, Address),
    /// Saves the file, and then puts the serving state into force.
    Enforce(Option<SavedState>, Option<ServingState>),
    /// Saves the file while later actions go on.
    SaveLater(SavedState),
    /// Waits for the writes and migrations under way, and has the replicas acknowledge.
    Drain(u64),
    /// To the request.
    Reply(CommandResult<Vec<CommandResult<String>>>),
    Retired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NodeRole {
    Follow(Id),
    /// Its record is a primary's, but its data must stay as it is, and feeds nobody.
    Wait(Halt),
    Lead(Lineage),
}

#[derive(Clone, PartialEq)]
pub(super) struct ServingState {
    pub(super) view: Arc<View>,
    pub(super) role: NodeRole,
    pub(super) foregone: Foregone,
    /// Its slots that it does not serve, since it may have handed them off.
    pub(super) withheld: SlotSet,
}

/// The time and the facts of a step, and its actions.
struct StepContext<'a> {
    now: Moment,
    facts: &'a NodeFacts,
    actions: &'a mut Vec<MachineAction>,
}

pub(super) struct Machine {
    saved_state: SavedState,
    /// The saved records made consistent, this node's among them, and the others of its shard.
    topology: Nodes,
    myself: Arc<Node>,
    shard_peers: Vec<Arc<Node>>,
    /// The records that etcd lacks.
    lost: Vec<Arc<Node>>,
    /// As the last session left it.
    mirror: Mirror,
    /// It has read etcd since it started.
    is_confirmed: bool,
    /// And has written its key there, or been refused. No slot is handed off to its last process now.
    is_announced: bool,
    link: EtcdLink,
    peers: Peers,
    lead: PrimaryState,
    follow: ReplicaState,
    request: Option<PendingRequest>,
    pledges: Arc<Pledges>,
    /// What should be in force, what is on its way there, and what is.
    serving_state: ServingState,
    enforcing: Option<ServingState>,
    enforced: Option<ServingState>,
    is_view_stale: bool,
    /// When the file is saved, if it is behind.
    save_at: Option<Moment>,
    /// It must be saved before the serving state is put into force.
    must_save: bool,
    /// Since when it has not served, why, and whether that is logged.
    halted: Option<(Moment, Halt, bool)>,
    is_retiring: bool,
    rng: Rng,
}

impl Machine {
    /// `is_whole` tells that the disk has every write that this node acknowledged as a primary.
    pub(super) fn new(
        saved_state: SavedState,
        is_whole: bool,
        pledges: Arc<Pledges>,
        now: Moment,
        seed: u64,
    ) -> Self {
        let myself = saved_state.records[&saved_state.me].clone();
        let view = View {
            myself: myself.clone(),
            members: Nodes::new(),
            failed: BTreeSet::new(),
            syncing: BTreeSet::new(),
            behind: BTreeSet::new(),
            has_stale_imports: false,
            is_confirmed: false,
        };
        let mut machine = Self {
            saved_state,
            topology: Nodes::new(),
            myself,
            shard_peers: Vec::new(),
            lost: Vec::new(),
            mirror: Mirror::default(),
            is_confirmed: false,
            is_announced: false,
            link: EtcdLink::default(),
            peers: Peers::default(),
            lead: PrimaryState::default(),
            follow: ReplicaState::default(),
            request: None,
            pledges,
            serving_state: ServingState {
                view: Arc::new(view),
                role: NodeRole::Wait(Halt::Unconfirmed),
                foregone: Foregone::default(),
                withheld: SlotSet::default(),
            },
            enforcing: None,
            enforced: None,
            is_view_stale: true,
            save_at: None,
            must_save: false,
            halted: None,
            is_retiring: false,
            rng: Rng::with_seed(seed),
        };
        machine.read_saved_state();
        machine.lead.restart(is_whole);
        machine.pledges.offer_to(machine.myself.primary);
        // The process before this one may just have given one.
        (machine.myself.primary).inspect(|primary| _ = machine.pledges.give(*primary, now));
        machine.serving_state.view = Arc::new(machine.view());
        machine
    }

    pub(super) fn serving_state(&self) -> &ServingState {
        &self.serving_state
    }

    pub(super) fn saved_state(&self) -> &SavedState {
        &self.saved_state
    }

    /// Whether something may happen soon without an event.
    pub(super) fn is_hurried(&self) -> bool {
        self.follow.has_order() || self.lead.is_handing_over()
    }

    pub(super) fn pause(&self) -> Option<Extent> {
        self.lead.pause()
    }

    pub(super) fn tenure_limit(&self) -> TenureLimit {
        let leads = |serving_state: &Option<ServingState>| {
            (serving_state.as_ref()).is_some_and(|it| !matches!(it.role, NodeRole::Follow(_)))
        };
        match self.serving_state.role {
            _ if self.link.is_duplicate => TenureLimit::Until(Moment::default(), Halt::Duplicate),
            NodeRole::Follow(_) if !leads(&self.enforced) && !leads(&self.enforcing) => {
                TenureLimit::Replica
            }
            // The clients that wait in the pause get redirects.
            NodeRole::Follow(_) if self.pause() == Some(Extent::All) => TenureLimit::Replica,
            NodeRole::Follow(_) => TenureLimit::Until(Moment::default(), Halt::Replaced),
            NodeRole::Wait(halt) => TenureLimit::Until(Moment::default(), halt),
            NodeRole::Lead(_) => self.tenure(),
        }
    }

    pub(super) fn step(
        &mut self,
        now: Moment,
        facts: &NodeFacts,
        event: MachineEvent,
        actions: &mut Vec<MachineAction>,
    ) {
        let step = &mut StepContext {
            now,
            facts,
            actions,
        };
        match event {
            MachineEvent::Tick => {}
            MachineEvent::Etcd(session, report) => self.hear(step, session, report),
            MachineEvent::Answer(question, answer) => self.note_answer(step, question, answer),
            MachineEvent::Enforced => self.enforced = self.enforcing.take(),
            MachineEvent::Drained(number, offset) => self.lead.drained(number, offset),
            MachineEvent::Request(changes, since) => {
                self.request = Some(PendingRequest::new(changes, since))
            }
            MachineEvent::Retire => self.is_retiring = true,
        }
        self.keep_link(step);
        self.review_peers(step);
        match self.myself.primary {
            _ if self.link.is_duplicate => self.lead.awaited.clear(),
            Some(primary) => self.watch_primary(step, primary),
            None => self.review_lead(step),
        }
        self.review_serving_state(step);
        self.review_handover(step);
        self.review_request(step);
        if self.link.is_free() {
            self.choose_call(step);
        }
        self.enforce(step);
        self.log_halt(step);
    }

    /// Makes the most urgent call, if any is due.
    fn choose_call(&mut self, step: &mut StepContext) {
        _ = self.secure_lease(step)
            || self.write_status(step)
            || self.put_back(step)
            || (self.lost.is_empty()
                && (self.take_over(step)
                    || self.hand_over(step)
                    || self.register(step)
                    || self.submit_request(step)
                    || self.review_replicas(step)));
    }

    /// A call has ended, and the mirror has what it did.
    fn finish(&mut self, step: &mut StepContext, purpose: CallPurpose, outcome: link::CallOutcome) {
        match purpose {
            CallPurpose::Handover => self.lead.end_commit(outcome),
            CallPurpose::Request => self.end_request_call(step, outcome),
            CallPurpose::Status | CallPurpose::Takeover | CallPurpose::Upkeep => {}
        }
    }

    /// What this node's key should say.
    fn status(&self, step: &StepContext) -> (NodeStatus, NodeNote) {
        match self.myself.primary {
            Some(primary) => self.replica_status(step, primary),
            None => self.primary_status(step),
        }
    }

    fn position(&self, step: &StepContext) -> Option<DataPosition> {
        (step.facts.position).filter(|position| position.lineage.is_of(self.myself.shard))
    }

    /// The longest that a lease in this shard may run.
    fn longest_term(&self, step: &StepContext) -> Duration {
        let terms = self.shard_peers.iter().map(|node| node.term.min(MAX_TERM));
        Duration::from_secs(terms.fold(self.link.term().max(step.facts.term()), u64::max))
    }

    fn draft(&mut self, step: &StepContext) -> TopologyDraft<'_> {
        TopologyDraft {
            nodes: self.topology.clone(),
            me: self.myself.id,
            alive: &self.mirror.alive,
            position: (self.lead.lineage).map(|lineage| DataPosition {
                lineage,
                offset: step.facts.offset,
            }),
            rng: self.rng.fork(),
        }
    }

    /// Commits an edit, on condition that no record and no witness's key has changed.
    fn edit(
        &mut self,
        step: &mut StepContext,
        purpose: CallPurpose,
        witness: Option<Id>,
        edit: impl FnOnce(&mut TopologyDraft),
    ) {
        let (stored, mut draft) = (self.saved_state.records.clone(), self.draft(step));
        edit(&mut draft);
        let changed = draft.changed(&stored);
        self.store(step, purpose, &changed, witness);
    }

    /// Brings this node's own record up to date.
    fn register(&mut self, step: &mut StepContext) -> bool {
        let (facts, me) = (step.facts, &self.myself);
        let address = facts.address.as_ref().unwrap_or(&me.address).clone();
        let term = self.link.term().max(facts.term());
        let is_current =
            (&me.address, me.term, me.durability) == (&address, term, facts.durability);
        if is_current || !self.link.may_keep_up(step.now) {
            return false;
        }
        self.edit(step, CallPurpose::Upkeep, None, |draft| {
            let me = draft.edit(draft.me);
            (me.address, me.term, me.durability) = (address, term, facts.durability);
        });
        true
    }

    /// Takes in the mirror's records.
    fn learn(&mut self, step: &mut StepContext) {
        let (before, own, shard_peers) = (
            self.saved_state.records.clone(),
            self.myself.clone(),
            self.shard_peers.clone(),
        );
        let was_intact = self.lost.is_empty();
        self.lost = self.saved_state.learn(&self.mirror);
        if was_intact && self.lost.len() > 1 {
            tracing::warn!(
                "etcd lacks the latest records of {} nodes, which are put back",
                self.lost.len()
            );
        }
        if self.saved_state.records == before {
            return;
        }
        self.read_saved_state();
        let mut peers = shard_peers.iter().zip(&self.shard_peers);
        self.must_save |= !own.only_moves_to(&self.myself)
            || shard_peers.len() != self.shard_peers.len()
            || !peers.all(|(old, new)| old.only_moves_to(new));
        self.save_at.get_or_insert(step.now.after(SAVE_DELAY));
        if own.primary != self.myself.primary {
            self.change_role(step, own.primary);
        }
    }

    fn read_saved_state(&mut self) {
        self.topology = self.saved_state.topology();
        self.myself = self.topology[&self.saved_state.me].clone();
        let (me, nodes) = (&self.myself, self.topology.values());
        let is_shard_peer = |node: &&Arc<Node>| {
            node.id != me.id && (node.group, node.shard) == (me.group, me.shard)
        };
        self.shard_peers = nodes.filter(is_shard_peer).cloned().collect();
        self.is_view_stale = true;
        self.peers.is_stale = true;
    }

    fn change_role(&mut self, step: &StepContext, old_primary: Option<Id>) {
        self.pledges.offer_to(None);
        self.follow = ReplicaState::default();
        match (self.myself.primary, old_primary) {
            (Some(primary), None) => {
                tracing::warn!("This node is now a replica of {primary}");
                self.follow.has_handed_over = self.lead.end();
            }
            (None, Some(primary)) => {
                tracing::warn!("This node is now a primary, in the place of {primary}");
                self.begin_lead(step, primary);
            }
            _ => {}
        }
    }

    fn view(&self) -> View {
        let mut members = self.topology.clone();
        members.retain(|_, node| node.group == self.myself.group);
        let is_syncing = |node: &&Arc<Node>| {
            node.primary.is_some()
                && self
                    .mirror
                    .status(node.id)
                    .is_some_and(NodeStatus::is_syncing)
        };
        let is_behind = |node: &&Arc<Node>| node.is_behind && !self.lead.awaits(node.id);
        View {
            myself: self.myself.clone(),
            failed: self
                .peers
                .failed()
                .filter(|id| members.contains_key(id))
                .collect(),
            syncing: members
                .values()
                .filter(is_syncing)
                .map(|node| node.id)
                .collect(),
            behind: self
                .shard_peers
                .iter()
                .filter(is_behind)
                .map(|node| node.id)
                .collect(),
            has_stale_imports: self.lead.has_stale_imports,
            is_confirmed: self.is_announced || self.myself.primary.is_some(),
            members,
        }
    }

    fn review_serving_state(&mut self, step: &mut StepContext) {
        if !self.is_announced && (self.link.is_fenced || self.link.is_refused()) {
            (self.is_announced, self.is_view_stale) = (true, true);
        }
        self.review_withheld(step);
        if std::mem::take(&mut self.is_view_stale) {
            let view = self.view();
            for id in view.failed.difference(&self.serving_state.view.failed) {
                tracing::warn!("Node {id} is out of service");
            }
            if view != *self.serving_state.view {
                self.serving_state.view = Arc::new(view);
            }
        }
        self.serving_state.role = match self.myself.primary {
            Some(primary) => NodeRole::Follow(primary),
            None if self.link.is_duplicate => NodeRole::Wait(Halt::Duplicate),
            None => self.primary_role(step),
        };
    }

    /// Whether the serving state is in force, and the file has all that it must.
    pub(super) fn is_enforced(&self) -> bool {
        let is_current = |serving_state: &ServingState| {
            Arc::ptr_eq(&serving_state.view, &self.serving_state.view)
                && (serving_state.role, &serving_state.foregone)
                    == (self.serving_state.role, &self.serving_state.foregone)
                && serving_state.withheld == self.serving_state.withheld
        };
        !self.must_save
            && self.enforced.as_ref().is_some_and(is_current)
            && self.enforcing.as_ref().is_none_or(is_current)
    }

    fn enforce(&mut self, step: &mut StepContext) {
        if self.enforcing.is_some() {
            return;
        }
        let is_due = (self.save_at).take_if(|due| self.must_save || *due <= step.now);
        if is_due.is_some() && !self.must_save {
            (step.actions).push(MachineAction::SaveLater(self.saved_state.clone()));
        }
        if self.is_enforced() {
            return;
        }
        let saved_state = std::mem::take(&mut self.must_save).then(|| self.saved_state.clone());
        let serving_state = (!self.is_enforced()).then(|| self.serving_state.clone());
        self.enforcing = Some(self.serving_state.clone());
        step.actions
            .push(MachineAction::Enforce(saved_state, serving_state));
    }

    /// The replicas that a halt is due to.
    pub(super) fn awaited(&self) -> &[Id] {
        &self.lead.awaited
    }

    fn log_halt(&mut self, step: &StepContext) {
        let halt = match self.tenure_limit() {
            TenureLimit::Until(end, halt) if end <= step.now => halt,
            _ => {
                if self.halted.take().is_some_and(|(.., is_logged)| is_logged) {
                    tracing::warn!("Serving again");
                }
                return;
            }
        };
        let (since, logged_halt, is_logged) = self.halted.get_or_insert((step.now, halt, false));
        if step.now >= since.after(BRIEF_HALT) && (!*is_logged || *logged_halt != halt) {
            (*logged_halt, *is_logged) = (halt, true);
            let awaited = self.lead.awaited.iter().map(|id| format!(" ({id})"));
            let (reason, way_out) = (halt.reason(), halt.way_out());
            tracing::warn!(
                "Not serving, since {reason}{}. {way_out}",
                awaited.collect::<String>()
            );
        }
    }

    fn vacancy_of(&self, id: Id) -> Option<Vacancy> {
        Vacancy::of(self.mirror.status(id))
    }
}
