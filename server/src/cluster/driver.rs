//! The control plane's thread: it gives the machine its events and the time, and does what that asks.
//!
//! It never waits. Whatever may wait for the disk or the shards is done in order on another thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::sync::WaitGroup;
use parking_lot::Mutex;
use tessera_shard::CommandResult;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};

use super::change::Change;
use super::contact::announced_address;
use super::enforcer::Enforcer;
use super::file::Seal;
use super::machine::{HURRIED_TICK, Machine, MachineAction, MachineEvent, NodeRole, TICK};
use super::node::{Address, Id, Node};
use super::role::{self, FactSource, FirstLoad};
use super::saved_state::SavedState;
use super::session::{self, Credentials};
use super::tenure::Moment;
use super::wire::EtcdCall;
use super::{Cluster, ControlStatus, Outcomes, Request, questions};
use crate::client::{Extent, PauseReason};
use crate::net::peer::Peer;

/// A start waits this long at most for the node to be in etcd, so that MEET can find it.
const START_PATIENCE: Duration = Duration::from_secs(1);
/// How often an address that could not be found is looked for.
const ADDRESS_RETRY: Duration = Duration::from_secs(1);

pub(super) type Job = Box<dyn FnOnce(&mut Enforcer) + Send>;
pub(super) type Sequel = Box<dyn FnOnce() + Send>;

pub(super) enum Message {
    /// For the machine of this number.
    Event(u64, MachineEvent),
    Address(Option<Address>),
    /// The first load has ended, with no keys or with some.
    Loaded {
        is_empty: bool,
    },
    Retire(Sequel),
    /// A shutdown has failed or been aborted.
    Stay,
}

pub(super) struct Driver {
    cluster: &'static Cluster,
    machine: Machine,
    /// Counts the identities that this process has had.
    identity: u64,
    fact_source: FactSource,
    messages: mpsc::UnboundedSender<Message>,
    jobs: crossbeam_channel::Sender<Job>,
    session: Option<(JoinHandle<()>, mpsc::UnboundedSender<EtcdCall>)>,
    credentials: Credentials,
    /// The connections to other nodes that are not in use.
    peers: Arc<Mutex<BTreeMap<Id, Peer>>>,
    request: Option<Request>,
    sequels: Vec<Sequel>,
    pause: Option<Extent>,
    /// The last that the file was given.
    seal: Option<Option<Seal>>,
    /// The version of the settings that the address is from, and when it is looked for again.
    address_version: u64,
    address_due: Option<Moment>,
    starting: Option<(WaitGroup, Moment)>,
}

impl Driver {
    pub(super) fn new(
        cluster: &'static Cluster,
        machine: Machine,
        messages: mpsc::UnboundedSender<Message>,
        jobs: crossbeam_channel::Sender<Job>,
        starting: WaitGroup,
    ) -> Self {
        Self {
            cluster,
            machine,
            identity: 0,
            fact_source: FactSource::default(),
            messages,
            jobs,
            session: None,
            credentials: Credentials::default(),
            peers: Arc::default(),
            request: None,
            sequels: Vec::new(),
            pause: None,
            seal: None,
            address_version: cluster.config.version(),
            address_due: Some(Moment::default()),
            starting: Some((starting, Moment::now().after(START_PATIENCE))),
        }
    }

    pub(super) async fn run(
        mut self,
        mut messages: mpsc::UnboundedReceiver<Message>,
        mut requests: mpsc::Receiver<Request>,
    ) {
        let mut event = MachineEvent::Tick;
        loop {
            self.step(event);
            self.review_address();
            let is_hurried = self.machine.is_hurried();
            event = tokio::select! {
                Some(message) = messages.recv() => self.receive(message),
                Some(request) = requests.recv(), if self.request.is_none() => {
                    let request = self.request.insert(request);
                    MachineEvent::Request(request.changes.clone(), request.since)
                }
                () = tokio::time::sleep(if is_hurried { HURRIED_TICK } else { TICK }) => MachineEvent::Tick,
            };
        }
    }

    fn receive(&mut self, message: Message) -> MachineEvent {
        match message {
            Message::Event(identity, event) if identity == self.identity => return event,
            Message::Event(..) => {}
            Message::Address(None) => self.address_due = Some(Moment::now().after(ADDRESS_RETRY)),
            Message::Address(address) => self.fact_source.address = address,
            Message::Loaded { is_empty } => {
                *self.cluster.first_load.lock() = FirstLoad::Ended { is_empty };
            }
            Message::Retire(sequel) => {
                self.sequels.push(sequel);
                self.fact_source.is_stopping = true;
                return MachineEvent::Retire;
            }
            Message::Stay => self.fact_source.is_stopping = !self.sequels.is_empty(),
        }
        MachineEvent::Tick
    }

    /// Gives events to this machine, from any thread.
    fn sender(&self) -> impl Fn(MachineEvent) + Send + Sync + 'static {
        let (messages, identity) = (self.messages.clone(), self.identity);
        move |event| _ = messages.send(Message::Event(identity, event))
    }

    fn in_order(&self, job: impl FnOnce(&mut Enforcer) + Send + 'static) {
        self.jobs
            .send(Box::new(job))
            .expect("the thread never ends");
    }

    fn review_address(&mut self) {
        let version = self.cluster.config.version();
        let is_due = self
            .address_due
            .take_if(|due| *due <= Moment::now())
            .is_some();
        if std::mem::replace(&mut self.address_version, version) != version || is_due {
            let (config, messages) = (self.cluster.config.get(), self.messages.clone());
            spawn_blocking(move || {
                let address = announced_address(&config);
                if let Some(error) = address.as_ref().err().filter(|_| !is_due) {
                    tracing::warn!("Keeping this node's address: {error}");
                }
                _ = messages.send(Message::Address(address.ok()));
            });
        }
    }

    fn step(&mut self, event: MachineEvent) {
        let (cluster, mut actions) = (self.cluster, Vec::new());
        if self.fact_source.take_end_of_load(cluster) {
            let messages = self.messages.clone();
            spawn_blocking(move || {
                let is_empty = cluster.order.with_all_shards(|db| db.key_count() == 0);
                _ = messages.send(Message::Loaded { is_empty });
            });
        }
        let facts = self.fact_source.facts(cluster);
        let now = Moment::now();
        self.machine.step(now, &facts, event, &mut actions);
        self.apply_terms();
        *cluster.status.lock() = ControlStatus {
            follows_etcd: self.machine.follows_etcd(),
            trouble: self.machine.trouble().map(String::from),
            awaited: self.machine.awaited().to_vec(),
        };
        self.review_seal();
        let is_up = self.machine.follows_etcd()
            && self.machine.is_enforced()
            && self.machine.serving_state().view.myself.address.port > 0;
        let has_tried = is_up || self.machine.trouble().is_some();
        self.starting.take_if(|(_, end)| has_tried || now >= *end);
        actions.into_iter().for_each(|action| self.act(action));
    }

    /// The seal of the last process stands until the data changes. It goes before the serving state that
    /// lets that happen.
    fn review_seal(&mut self) {
        let seal = match self.machine.serving_state().role {
            NodeRole::Wait(_) => return,
            NodeRole::Follow(_) => None,
            NodeRole::Lead(_) => role::journal_seal(self.cluster, &self.cluster.config.get()),
        };
        if self.seal.replace(seal.clone()).as_ref() != Some(&seal) {
            self.in_order(move |enforcer| {
                if std::mem::replace(&mut enforcer.file.seal, seal) != enforcer.file.seal {
                    enforcer.save();
                }
            });
        }
    }

    /// Writes are shut out first, and let in last.
    fn apply_terms(&mut self) {
        let (cluster, pause) = (self.cluster, self.machine.pause());
        if let Some(extent) = pause.filter(|_| pause > self.pause) {
            cluster.gate.pause(PauseReason::Failover, extent, i64::MAX);
        }
        cluster.tenure.set(self.machine.tenure_limit());
        if pause < self.pause {
            cluster.gate.narrow_pause(PauseReason::Failover, pause);
        }
        self.pause = pause;
    }

    fn act(&mut self, action: MachineAction) {
        let (cluster, send) = (self.cluster, self.sender());
        match action {
            MachineAction::Connect { session, turn } => self.connect(session, turn),
            MachineAction::Disconnect => self.disconnect(),
            MachineAction::Call(call) => {
                _ = self.session.as_ref().map(|(_, calls)| calls.send(call))
            }
            MachineAction::Ask(question, address) => {
                let (peers, me) = (self.peers.clone(), self.machine.saved_state().me);
                spawn_blocking(move || {
                    let answer = questions::ask(cluster, &peers, me, question, address);
                    send(MachineEvent::Answer(question, answer));
                });
            }
            MachineAction::Enforce(saved_state, serving_state) => self.in_order(move |enforcer| {
                enforcer.enforce(saved_state, serving_state);
                send(MachineEvent::Enforced);
            }),
            MachineAction::SaveLater(saved_state) => {
                self.in_order(move |enforcer| enforcer.save_later(saved_state))
            }
            MachineAction::Drain(number) => {
                spawn_blocking(move || {
                    role::drain(cluster).map(|offset| send(MachineEvent::Drained(number, offset)))
                });
            }
            MachineAction::Reply(outcomes) => self.reply(outcomes),
            MachineAction::Retired => {
                for sequel in self.sequels.drain(..) {
                    spawn_blocking(sequel);
                }
            }
        }
    }

    fn connect(&mut self, number: u64, turn: usize) {
        self.disconnect();
        let (settings, send) = (self.cluster.config.get().cluster.clone(), self.sender());
        let url = (settings
            .etcd_urls()
            .nth(turn % settings.etcd_urls().count()))
        .expect("there is one");
        let ((calls, queue), report) = (mpsc::unbounded_channel(), move |report| {
            send(MachineEvent::Etcd(number, report))
        });
        let session = session::run(
            url.into(),
            settings.clone(),
            self.credentials.clone(),
            queue,
            report,
        );
        self.session = Some((tokio::spawn(session), calls));
    }

    fn disconnect(&mut self) {
        self.session.take().inspect(|(task, _)| task.abort());
    }

    fn reply(&mut self, mut outcomes: Outcomes) {
        let request = self.request.take().expect("there is a request");
        let is_hard_reset =
            |(change, outcome): (&CommandResult<Change>, &CommandResult<String>)| {
                matches!(change, Ok(Change::Reset { is_hard: true, .. })) && outcome.is_ok()
            };
        if (request.changes.iter().zip(outcomes.iter().flatten())).any(is_hard_reset) {
            self.take_new_identity();
        }
        let saved_state = self.machine.saved_state().clone();
        self.in_order(move |enforcer| {
            for (change, outcome) in request.changes.iter().zip(outcomes.iter_mut().flatten()) {
                if let (Ok(change), Ok(_)) = (change, &outcome)
                    && let Err(error) = enforcer.follow_up(change, &saved_state)
                {
                    *outcome = Err(error);
                }
            }
            (request.answer)(outcomes);
        });
    }

    fn take_new_identity(&mut self) {
        let mut node = Node::alone(Id::random(), [Id::random(), Id::random()]);
        node.address = self.machine.serving_state().view.myself.address.clone();
        self.disconnect();
        self.identity += 1;
        let (saved_state, pledges) = (SavedState::new(node), self.cluster.pledges.clone());
        self.machine = Machine::new(
            saved_state.clone(),
            false,
            pledges,
            Moment::now(),
            fastrand::u64(..),
        );
        let serving_state = self.machine.serving_state().clone();
        self.in_order(move |enforcer| enforcer.enforce(Some(saved_state), Some(serving_state)));
        if !self.sequels.is_empty() {
            self.sender()(MachineEvent::Retire);
        }
    }
}
