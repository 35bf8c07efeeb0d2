//! A node's machine, clock, disk and process: what the driver does, on models.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::data::{HostData, HostMoves};
use super::{Flaw, Happening, Time, World};
use crate::client::Extent;
use crate::cluster::machine::{
    Machine, MachineAction, MachineEvent, NodeFacts, NodeRole, PeerAnswer, PeerQuestion,
    ReplicaAck, ServingState,
};
use crate::cluster::node::{Durability, Id, Node};
use crate::cluster::pledge::Pledges;
use crate::cluster::position::DataPosition;
use crate::cluster::saved_state::SavedState;
use crate::cluster::status::SyncState;
use crate::cluster::tenure::{Moment, TenureLimit};
use crate::cluster::wire::EtcdReport;

pub(super) struct Enforcement(Option<SavedState>, Option<ServingState>);

/// What a crash takes.
pub(super) struct Process {
    pub(super) machine: Machine,
    pledges: Arc<Pledges>,
    facts: NodeFacts,
    pub(super) serving_state: Option<ServingState>,
    tenure_limit: TenureLimit,
    pub(super) pause: Option<Extent>,
    pub(super) store: HostData,
    pub(super) loaded_at: Time,
    /// The last load is that of a full sync.
    pub(super) is_load_a_sync: bool,
    /// The host that replication follows, and when its data last came from there.
    pub(super) following: Option<usize>,
    pub(super) synced_at: Option<Time>,
    /// What each replica has acknowledged, and when.
    pub(super) acknowledged: BTreeMap<usize, (u64, Time)>,
    pub(super) drain: Option<u64>,
    pub(super) moves: HostMoves,
    pub(super) has_request: bool,
    has_read_etcd: bool,
    /// What has come while it is stopped.
    backlog: Vec<Happening>,
}

impl Process {
    fn sync_state(&self, now: Time) -> SyncState {
        match self.synced_at {
            Some(_) => SyncState::Synced,
            None if now >= self.loaded_at && self.store.is_empty() => SyncState::Empty,
            None => SyncState::Unsynced,
        }
    }
}

pub(super) struct Host {
    pub(super) id: Id,
    pub(super) shard: usize,
    pub(super) durability: Durability,
    /// Its clock's start, and the nanoseconds that it counts in a millisecond.
    clock: (u64, u64),
    pub(super) file: SavedState,
    /// The file says that the disk has every write.
    pub(super) is_sealed: bool,
    pub(super) disk: HostData,
    /// What a loss of power leaves of it.
    pub(super) synced_disk: HostData,
    /// Counts the starts.
    pub(super) process: u64,
    pub(super) running: Option<Box<Process>>,
    pub(super) connection: Option<usize>,
    /// How many faults have it stopped, and cut off from etcd.
    pub(super) stops: u32,
    pub(super) etcd_cuts: u32,
    /// A script holds its shards until then.
    pub(super) busy_until: Time,
    /// No fault touches it until then.
    pub(super) spared_until: Time,
}

impl Host {
    pub(super) fn new(node: &Node, shard: usize, file: SavedState, rng: &mut Rng) -> Self {
        Self {
            id: node.id,
            shard,
            durability: node.durability,
            clock: (rng.u64(1..1 << 50), rng.u64(996_000..=1_004_000)),
            file,
            is_sealed: false,
            disk: HostData::default(),
            synced_disk: HostData::default(),
            process: 0,
            running: None,
            connection: None,
            stops: 0,
            etcd_cuts: 0,
            busy_until: 0,
            spared_until: 0,
        }
    }

    pub(super) fn time(&self, now: Time) -> Moment {
        Moment::default().after(Duration::from_nanos(self.clock.0 + now * self.clock.1))
    }

    /// Its process and serving state, if its cores would run a write.
    pub(super) fn serving(&self, now: Time) -> Option<(&Process, &ServingState)> {
        let process = self.running.as_deref()?;
        let serving_state = process.serving_state.as_ref()?;
        let is_primary = matches!(serving_state.role, NodeRole::Lead(_));
        let is_open =
            self.time(now) < process.tenure_limit.end() && process.pause != Some(Extent::All);
        (is_primary && is_open && now >= process.loaded_at).then_some((process, serving_state))
    }
}

impl World {
    pub(super) fn host_of(&self, id: Id) -> usize {
        self.hosts[0].file.records[&id].address.port.into()
    }

    pub(super) fn process(&mut self, host: usize) -> &mut Process {
        self.hosts[host].running.as_mut().expect("it runs")
    }

    pub(super) fn is_awake(&self, host: usize) -> bool {
        self.hosts[host].running.is_some() && self.hosts[host].stops == 0
    }

    pub(super) fn reaches(&self, from: usize, to: usize) -> bool {
        self.is_awake(to) && !self.cuts.contains(&[from.min(to), from.max(to)])
    }

    pub(super) fn start(&mut self, at: usize) {
        self.trace(|| format!("host {at} ({}) starts", self.hosts[at].id));
        let load_time = if self.rng.u8(..4) == 0 {
            self.rng.u64(..4000)
        } else {
            0
        };
        let has_positions = !self.has(Flaw::DiskHasNoPosition);
        let (host, pledges) = (&mut self.hosts[at], Arc::<Pledges>::default());
        let (file, now) = (host.file.clone(), host.time(self.now));
        let mut store = host.disk.clone();
        store.position = store.position.filter(|_| has_positions);
        host.process += 1;
        host.running = Some(Box::new(Process {
            machine: Machine::new(
                file,
                host.is_sealed && has_positions,
                pledges.clone(),
                now,
                self.rng.u64(..),
            ),
            pledges,
            facts: NodeFacts {
                node_timeout: Duration::from_secs(self.term),
                declines: false,
                durability: host.durability,
                address: None,
                is_loading: true,
                sync_state: SyncState::Unsynced,
                position: None,
                offset: 0,
                acks: BTreeMap::new(),
                awaits_replicas: false,
            },
            serving_state: None,
            tenure_limit: TenureLimit::Replica,
            pause: None,
            store,
            loaded_at: self.now + load_time,
            is_load_a_sync: false,
            following: None,
            synced_at: None,
            acknowledged: BTreeMap::new(),
            drain: None,
            moves: HostMoves::default(),
            has_request: false,
            has_read_etcd: false,
            backlog: Vec::new(),
        }));
        let process = host.process;
        self.after(0, Happening::Tick(at, process));
    }

    pub(super) fn kill(&mut self, host: usize) {
        self.trace(|| format!("host {host} ends"));
        self.disconnect(host);
        (self.hosts[host].running, self.hosts[host].busy_until) = (None, 0);
        self.operator.lose(host);
        self.note_crash(host);
    }

    /// Gives back what is for a process that is running and awake.
    fn admit(&mut self, host: usize, process: u64, happening: Happening) -> Option<Happening> {
        let host = &mut self.hosts[host];
        let running = host.running.as_mut().filter(|_| host.process == process)?;
        if host.stops == 0 {
            return Some(happening);
        }
        running.backlog.push(happening);
        None
    }

    pub(super) fn wake(&mut self, host: usize) {
        let backlog = self.hosts[host]
            .running
            .as_mut()
            .map(|it| std::mem::take(&mut it.backlog));
        (backlog.into_iter().flatten()).for_each(|happening| self.after(0, happening));
    }

    pub(super) fn tick(&mut self, host: usize, process: u64) {
        if self
            .admit(host, process, Happening::Tick(host, process))
            .is_some()
        {
            self.replicate(host);
            self.move_keys(host);
            self.step(host, MachineEvent::Tick);
            let is_hurried =
                (self.hosts[host].running.as_ref()).is_some_and(|it| it.machine.is_hurried());
            self.after(
                if is_hurried { 25 } else { 100 },
                Happening::Tick(host, process),
            );
        }
    }

    pub(super) fn deliver(&mut self, host: usize, process: u64, event: MachineEvent) {
        let happening = Happening::Machine(host, process, event);
        if let Some(Happening::Machine(_, _, event)) = self.admit(host, process, happening) {
            self.step(host, event);
        }
    }

    fn told_position(&self, at: usize) -> Option<DataPosition> {
        let process = self.hosts[at].running.as_ref()?;
        let is_syncing = process.is_load_a_sync && self.now < process.loaded_at;
        (process.store.position).filter(|_| !(is_syncing && self.has(Flaw::SyncHasNoPosition)))
    }

    fn update_facts(&mut self, at: usize) {
        let mut acks = std::mem::take(&mut self.process(at).facts.acks);
        let (now, process) = (self.now, self.hosts[at].running.as_ref().expect("it runs"));
        acks.retain(|id, _| process.acknowledged.contains_key(&self.host_of(*id)));
        for (replica, (acknowledged, time)) in &process.acknowledged {
            let (acknowledged, silence) = (*acknowledged, Duration::from_millis(now - time));
            acks.insert(
                self.hosts[*replica].id,
                ReplicaAck {
                    acknowledged,
                    silence,
                },
            );
        }
        let (sync_state, position) = (process.sync_state(now), self.told_position(at));
        let process = self.process(at);
        let (facts, store) = (&mut process.facts, &process.store);
        facts.is_loading = now < process.loaded_at;
        facts.sync_state = sync_state;
        (facts.position, facts.offset, facts.acks) = (position, store.offset(), acks);
    }

    pub(super) fn step(&mut self, host: usize, event: MachineEvent) {
        self.update_facts(host);
        let (now, number) = (self.hosts[host].time(self.now), self.hosts[host].process);
        let (process, mut actions) = (self.process(host), Vec::new());
        process.has_read_etcd |= matches!(event, MachineEvent::Etcd(_, EtcdReport::Listing { .. }));
        process
            .machine
            .step(now, &process.facts, event, &mut actions);
        let terms = (process.machine.tenure_limit(), process.machine.pause());
        let has_changed = terms != (process.tenure_limit, process.pause);
        (process.tenure_limit, process.pause) = terms;
        if has_changed {
            self.trace(|| format!("host {host}: {:?}, pause {}", terms.0, terms.1.is_some()));
            self.check_writers(host);
        }
        for action in actions {
            match action {
                MachineAction::Connect { session, .. } => self.connect(host, session),
                MachineAction::Disconnect => self.disconnect(host),
                MachineAction::Call(call) => self.send_call(host, call),
                MachineAction::Ask(question, _) => {
                    let delay = self.latency();
                    self.after(delay, Happening::Question(host, number, question));
                }
                MachineAction::Enforce(saved_state, serving_state) => {
                    let delay = self.latency();
                    let work = Box::new(Enforcement(saved_state, serving_state));
                    self.after(delay, Happening::Enforce(host, number, work));
                }
                MachineAction::SaveLater(saved_state) => self.hosts[host].file = saved_state,
                MachineAction::Drain(number) => self.process(host).drain = Some(number),
                MachineAction::Reply(outcomes) => {
                    self.process(host).has_request = false;
                    let text = outcomes.and_then(|mut all| all.remove(0)).ok();
                    self.operator.hear(host, text.is_some());
                    self.hear_of_migration(host, text);
                }
                MachineAction::Retired => return self.retire(host),
            }
        }
    }

    pub(super) fn enforce(&mut self, at: usize, number: u64, work: Box<Enforcement>) {
        let Some(Happening::Enforce(_, _, mut work)) =
            self.admit(at, number, Happening::Enforce(at, number, work))
        else {
            return;
        };
        if let Some(saved_state) = work.0.take() {
            let host = &mut self.hosts[at];
            if !host
                .running
                .as_ref()
                .is_some_and(|it| it.machine.is_returning())
            {
                host.is_sealed = host.durability == Durability::Journal
                    && saved_state.records[&host.id].primary.is_none();
            }
            host.file = saved_state;
        }
        let busy_until = self.hosts[at].busy_until;
        if work.1.is_some() && self.now < busy_until {
            return self.after(busy_until - self.now, Happening::Enforce(at, number, work));
        }
        if let Some(serving_state) = work.1 {
            self.trace(|| {
                format!(
                    "host {at}: {:?}, failed {:?}",
                    serving_state.role, serving_state.view.failed
                )
            });
            self.check_view(at, &serving_state.view);
            self.assume(at, serving_state);
            self.check_writers(at);
        }
        self.step(at, MachineEvent::Enforced);
    }

    fn assume(&mut self, at: usize, serving_state: ServingState) {
        let followed = match serving_state.role {
            NodeRole::Follow(primary) => Some(self.host_of(primary)),
            NodeRole::Wait(_) => self.process(at).following,
            NodeRole::Lead(_) => None,
        };
        let process = self.process(at);
        if std::mem::replace(&mut process.following, followed) != followed {
            process.synced_at = None;
        }
        let before = process
            .serving_state
            .replace(serving_state.clone())
            .map(|it| it.role);
        if before != Some(serving_state.role) {
            process.acknowledged.clear();
            process.moves = HostMoves::default();
            if let NodeRole::Lead(lineage) = serving_state.role {
                process.store.begin(lineage);
                self.doubt_moves(at);
            }
        }
        self.drop_strays(at);
    }

    pub(super) fn answer(&mut self, host: usize, process: u64, question: PeerQuestion) {
        let peer = self.host_of(question.peer);
        let is_cut = self.cuts.contains(&[host.min(peer), host.max(peer)]);
        let (answer, delay) = match &self.hosts[peer].running {
            None if !is_cut && self.hosts[peer].stops == 0 => (PeerAnswer::Refused, 1),
            Some(other) if self.reaches(host, peer) => {
                let now = self.hosts[peer].time(self.now);
                let is_yes = match question.is_for_pledge {
                    true if self.has(Flaw::PledgesNeedEtcd) && !other.has_read_etcd => false,
                    true => other.pledges.give(self.hosts[host].id, now),
                    false => now < other.tenure_limit.end() && !self.has(Flaw::LeasesAloneJudge),
                };
                let holding = match self.has(Flaw::AnswersAreStale) {
                    true => (other.facts.sync_state, other.facts.position),
                    false => (other.sync_state(self.now), self.told_position(peer)),
                };
                (
                    if is_yes {
                        PeerAnswer::Yes(Some(holding))
                    } else {
                        PeerAnswer::No
                    },
                    self.latency(),
                )
            }
            _ => (PeerAnswer::Silent, 1000),
        };
        self.after(
            delay,
            Happening::Machine(host, process, MachineEvent::Answer(question, answer)),
        );
    }
}
