//! Cluster mode. docs/cluster-design.md gives the design.
//!
//! A `machine` makes every decision, from its `saved_state`, its `mirror` of etcd and the answers to
//! its `questions`. The `driver` runs it, with a `session` to etcd. Each `change` is an edit of the
//! records. The `enforcer` puts a `view`'s routes into force on the shards, which redirect commands
//! by them. Messages reach the other nodes through the `relay`, and a `search` asks the `primaries`.
//!
//! A primary serves during its `tenure`, which rests on its lease or on each replica's `pledge`. An
//! `election` finds its heir by each node's `status` and `position`, `succession` edits the records, and
//! each node takes its `role`.
//!
//! Slots move whole by `resharding`, or key by key with `migration`. `moves` keeps each key in one place.

mod change;
mod contact;
mod driver;
mod election;
mod enforcer;
mod file;
mod machine;
pub(crate) mod migration;
mod mirror;
pub(crate) mod moves;
mod node;
mod pledge;
mod position;
mod primaries;
mod questions;
mod relay;
pub(crate) mod resharding;
mod role;
mod saved_state;
mod search;
mod session;
#[cfg(test)]
mod simulator;
mod slot_set;
mod status;
mod succession;
mod tenure;
mod view;
mod wire;

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_utils::sync::WaitGroup;
use parking_lot::{Condvar, Mutex, RwLock};
use tessera_protocol::{Reply, SLOTS};
use tessera_shard::{
    Args, CommandError, CommandResult, Presence, Purpose, Redirect, Routes, SlotAccess,
};
use tokio::sync::mpsc;

pub(crate) use self::change::Change;
use self::driver::{Driver, Job, Message};
use self::enforcer::Enforcer;
use self::file::{ConfigFile, Seal};
use self::machine::Machine;
pub(crate) use self::node::{Address, Id, Node};
pub(crate) use self::questions::answer;
use self::role::FirstLoad;
pub(crate) use self::role::known_offset;
pub(crate) use self::session::check as check_settings;
pub(crate) use self::slot_set::SlotSet;
pub(crate) use self::succession::FailoverMode;
use self::tenure::Moment;
pub(crate) use self::view::View;
use crate::client::{Clients, Gate};
use crate::command::Entry;
use crate::config::LiveConfig;
use crate::core::ClusterNode;
use crate::diagnosis::Diagnosis;
use crate::host::process;
use crate::order::{MessageRelay, Order, Promise};
use crate::persistence::Persistence;
use crate::replication::{Membership, Replication};

/// More changes than this are refused while they would have to wait for etcd.
const MAX_WAITING_REQUESTS: usize = 1024;

/// A process that is ending waits this long at most to note that in its file.
const SEAL_PATIENCE: Duration = Duration::from_secs(1);

/// The ways to the control plane's two threads.
struct Control {
    requests: mpsc::Sender<Request>,
    messages: mpsc::UnboundedSender<Message>,
    jobs: crossbeam_channel::Sender<Job>,
}

/// As of the machine's last step.
#[derive(Default)]
pub(crate) struct ControlStatus {
    pub(crate) follows_etcd: bool,
    /// What is wrong with etcd.
    pub(crate) trouble: Option<String>,
    /// The replicas whose word this primary lacks.
    pub(crate) awaited: Vec<Id>,
}

/// What all cores share. Outside cluster mode it stays empty.
pub(crate) struct Cluster {
    config: &'static LiveConfig,
    clients: &'static Clients,
    gate: &'static Gate,
    diagnosis: &'static Diagnosis,
    order: &'static Order,
    persistence: &'static Persistence,
    replication: &'static Replication,
    /// MIGRATE also works outside cluster mode.
    pub(crate) migrations: migration::Migrations,
    pub(crate) moves: moves::Moves,
    pub(crate) resharding: resharding::Resharding,
    view: RwLock<Option<Arc<View>>>,
    /// Tells of a new view.
    view_news: (Mutex<()>, Condvar),
    /// The shards' routes, for checks at dispatch.
    routes: RwLock<Arc<Routes>>,
    /// A copy of `Routes::open` that needs no lock.
    open: [AtomicU64; SLOTS / 64],
    control: OnceLock<Control>,
    pub(crate) status: Mutex<ControlStatus>,
    first_load: Mutex<FirstLoad>,
    /// This node's data may replace a replica's.
    may_feed: AtomicBool,
    /// Its keys came from a primary, and it has had no slot since.
    holds_copy: AtomicBool,
    pub(crate) tenure: tenure::Tenure,
    pledges: Arc<pledge::Pledges>,
    pub(crate) relay: relay::Relay,
    pub(crate) search: search::Search,
}

impl ClusterNode for Cluster {
    fn is_open(&self, slot: u16) -> bool {
        self.open[usize::from(slot) % SLOTS / 64].load(Relaxed) >> (slot % 64) & 1 != 0
    }

    fn check_route(&self, access: SlotAccess, purpose: Purpose) -> Result<(), Redirect> {
        let verdict = self.routes.read().check(access, purpose, Presence::default);
        match verdict {
            Err(Redirect::Moved(slot, _)) if self.resharding.holds_slot(slot) => Ok(()),
            verdict => verdict,
        }
    }

    fn tenure(&self) -> Option<u64> {
        self.tenure.current()
    }

    fn halt_reason(&self) -> &'static str {
        self.tenure.halt().reason()
    }

    fn needs_peers(&self, entry: &Entry) -> bool {
        // Replicas and primaries without slots have no part in a query, but they have the definitions.
        let has_others = || self.view().is_ok_and(|view| view.members.len() > 1);
        self.open.iter().any(|word| word.load(Relaxed) != u64::MAX)
            || self.tenure.current().is_none()
            || entry.may_write() && has_others()
            // A node that has all slots may have lost some by the time that the command runs.
            || self.resharding.is_active()
    }

    fn is_migrating(&self, entry: &Entry, args: Args) -> bool {
        self.migrations
            .holds(entry, args, self.control.get().is_some())
    }

    fn is_handing_off(&self, entry: &Entry, args: Args) -> bool {
        self.resharding.holds(entry, args)
    }
}

impl Membership for Cluster {
    fn ids(&self) -> Option<(Vec<u8>, Option<Vec<u8>>)> {
        let (view, bytes) = (self.view().ok()?, |id: Id| id.as_ref().to_vec());
        Some((bytes(view.myself.id), view.myself.primary.map(bytes)))
    }
}

impl MessageRelay for Cluster {
    fn relay(&self, messages: Vec<[Box<[u8]>; 2]>) {
        self.relay.send(messages.into_iter());
    }
}

impl Cluster {
    pub(crate) fn new(
        config: &'static LiveConfig,
        clients: &'static Clients,
        gate: &'static Gate,
        diagnosis: &'static Diagnosis,
        order: &'static Order,
        persistence: &'static Persistence,
        replication: &'static Replication,
    ) -> Self {
        Self {
            config,
            clients,
            gate,
            diagnosis,
            order,
            persistence,
            replication,
            migrations: Default::default(),
            moves: Default::default(),
            resharding: Default::default(),
            view: RwLock::default(),
            view_news: Default::default(),
            routes: RwLock::default(),
            open: std::array::from_fn(|_| AtomicU64::new(0)),
            control: OnceLock::new(),
            status: Mutex::default(),
            first_load: Mutex::new(FirstLoad::Running(None)),
            may_feed: AtomicBool::new(false),
            holds_copy: AtomicBool::new(false),
            tenure: tenure::Tenure::default(),
            pledges: Arc::default(),
            relay: relay::Relay::default(),
            search: search::Search::default(),
        }
    }

    pub(crate) fn view(&self) -> CommandResult<Arc<View>> {
        self.view.read().clone().ok_or(CommandError::Message(
            "ERR This instance has cluster support disabled",
        ))
    }

    pub(crate) fn may_feed(&self) -> bool {
        self.may_feed.load(Relaxed)
    }

    pub(crate) fn holds_copy(&self) -> bool {
        self.holds_copy.load(Relaxed)
    }

    fn set_view(&self, view: Arc<View>) {
        let old = self.view.write().replace(view.clone());
        let slots = &view.head().slots;
        if let Some(old) = old.filter(|old| old.head().slots != *slots) {
            let is_kept = |slot| slots.contains(&slot) && old.head().slots.contains(&slot);
            self.diagnosis.slots.reset(|slot| !is_kept(slot));
        }
        let _waiters = self.view_news.0.lock();
        self.view_news.1.notify_all();
    }

    /// Tells whether the view passes the test, at the latest after `timeout`.
    fn await_view(&self, timeout: Duration, test: impl Fn(&View) -> bool) -> bool {
        let fails = |_: &mut ()| !self.view().is_ok_and(|view| test(&view));
        let (lock, news) = &self.view_news;
        !(news.wait_while_for(&mut lock.lock(), fails, timeout)).timed_out()
    }

    /// Has the control plane make the changes as one, and keep the promise.
    pub(crate) fn submit(
        &self,
        changes: Vec<CommandResult<Change>>,
        is_transaction: bool,
        promise: Promise,
    ) {
        self.submit_with(changes.into(), move |outcomes| {
            promise.keep(|reply: &mut Reply| {
                let outcomes = outcomes?;
                if is_transaction {
                    reply.array(outcomes.len());
                }
                for outcome in outcomes {
                    match outcome {
                        Ok(text) => reply.status(text),
                        Err(error) => reply.error(error.text("")),
                    }
                }
                Ok(())
            })
        });
    }

    /// Makes a change for a thread that may wait, and gives the reply's text.
    fn change(&self, change: Change) -> CommandResult<String> {
        let (sender, outcomes) = crossbeam_channel::bounded(1);
        self.submit_with([Ok(change)].into(), move |it| _ = sender.send(it));
        outcomes
            .recv()
            .expect("every request is answered")?
            .remove(0)
    }

    fn submit_with(
        &self,
        changes: Arc<[CommandResult<Change>]>,
        answer: impl FnOnce(Outcomes) + Send + 'static,
    ) {
        let request = Request {
            changes,
            answer: Box::new(answer),
            since: Moment::now(),
        };
        let requests = &self.control.get().expect("cluster mode is on").requests;
        if let Err(refused) = requests.try_send(request) {
            let error = CommandError::Message("ERR Too many changes are waiting for etcd");
            (refused.into_inner().answer)(Err(error));
        }
    }
}

/// The text of each change's reply.
type Outcomes = CommandResult<Vec<CommandResult<String>>>;

/// One CLUSTER command, or a transaction of them.
struct Request {
    /// A command that was refused keeps its place.
    changes: Arc<[CommandResult<Change>]>,
    answer: Box<dyn FnOnce(Outcomes) + Send>,
    since: Moment,
}

/// Starts the control plane, and waits briefly for it to reach etcd. The cores must be running.
pub(crate) fn start(cluster: &'static Cluster) -> io::Result<()> {
    let config = cluster.config.get();
    let settings = &config.cluster;
    session::check(settings).map_err(io::Error::other)?;
    let file = ConfigFile::open(settings.config_file.as_ref()).map_err(|error| {
        io::Error::other(format!(
            "cluster-config-file {:?}: {error}",
            settings.config_file
        ))
    })?;
    let stored = role::stored_position(&config);
    *cluster.first_load.lock() = FirstLoad::Running(stored);
    let is_whole =
        (file.seal.as_ref()).is_some_and(|seal| seal.holds(stored, config.persistence.appendonly));
    let (saved_state, pledges) = (file.saved_state.clone(), cluster.pledges.clone());
    let machine = Machine::new(
        saved_state,
        is_whole,
        pledges,
        Moment::now(),
        fastrand::u64(..),
    );
    cluster.tenure.set(machine.tenure_limit());
    let mut enforcer = Enforcer::new(cluster, file)?;
    enforcer.enforce(None, Some(machine.serving_state().clone()));

    let ((requests, request_queue), (messages, message_queue)) = (
        mpsc::channel(MAX_WAITING_REQUESTS),
        mpsc::unbounded_channel(),
    );
    let ((jobs, job_queue), starting) = (crossbeam_channel::unbounded::<Job>(), WaitGroup::new());
    let driver = Driver::new(
        cluster,
        machine,
        messages.clone(),
        jobs.clone(),
        starting.clone(),
    );
    cluster.control.get_or_init(|| Control {
        requests,
        messages,
        jobs,
    });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    process::spawn("topology", move || {
        job_queue.iter().for_each(|job| job(&mut enforcer))
    })?;
    process::spawn("cluster", move || {
        runtime.block_on(driver.run(message_queue, request_queue))
    })?;
    starting.wait();
    search::start(cluster)?;
    resharding::start(cluster)?;
    moves::start(cluster)
}

/// Has a primary hand over to a replica that is in sync, if it can, and then calls `sequel`.
pub(crate) fn retire(cluster: &'static Cluster, sequel: impl FnOnce() + Send + 'static) {
    match cluster.control.get() {
        Some(control) => _ = control.messages.send(Message::Retire(Box::new(sequel))),
        None => sequel(),
    }
}

/// The process goes on after all.
pub(crate) fn stay(cluster: &'static Cluster) {
    if let Some(control) = cluster.control.get() {
        _ = control.messages.send(Message::Stay);
    }
}

/// Notes in the file how far a primary has come, so that its next start can tell whether the data
/// files have it all. Nothing may be acknowledged afterwards.
pub(crate) fn seal(cluster: &'static Cluster) {
    let (Some(control), Some(position)) = (cluster.control.get(), role::position(cluster)) else {
        return;
    };
    let (sender, done) = crossbeam_channel::bounded(1);
    _ = control.jobs.send(Box::new(move |enforcer| {
        if enforcer.has_led() && enforcer.file.seal != Some(Seal::Synced) {
            enforcer.file.seal = Some(Seal::Ended(position));
            enforcer.save();
        }
        _ = sender.send(());
    }));
    _ = done.recv_timeout(SEAL_PATIENCE);
}
