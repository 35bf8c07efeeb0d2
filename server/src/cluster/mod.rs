//! Cluster mode. docs/cluster-design.md gives the design.
//!
//! The `control` thread keeps a `view` of the records in `etcd`, and makes each `change` there. A
//! `handover` puts the view's routes into force on the shards, which `redirect` commands by them.
//! Messages reach the other nodes through the `relay`.
//!
//! A primary serves during its `tenure`, which rests on its lease or on each replica's `pledge`. In a
//! `failover`, an `election` finds the heir, `succession` edits the records, and each node takes its `role`.

mod change;
mod contact;
mod control;
mod election;
mod etcd;
mod failover;
mod file;
mod handover;
pub(crate) mod moves;
mod node;
mod pledge;
pub(crate) mod redirect;
mod relay;
mod role;
mod session;
mod succession;
mod tenure;
mod view;
mod wire;

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::{Mutex, RwLock};
use tessera_protocol::{Reply, SLOTS};
use tessera_shard::{CommandError, CommandResult, Routes};
use tokio::sync::mpsc;

pub(crate) use self::change::Change;
use self::control::Control;
use self::file::ConfigFile;
pub(crate) use self::node::{Address, Id, Node};
pub(crate) use self::role::known_offset;
pub(crate) use self::succession::Urgency;
pub(crate) use self::view::View;
use crate::commands::Promise;
use crate::config::Config;
use crate::process;
use crate::server::Server;

/// More changes than this are refused while they would have to wait for etcd.
const MAX_WAITING_REQUESTS: usize = 1024;

/// What all cores share. Outside cluster mode it stays empty.
pub(crate) struct Cluster {
    view: RwLock<Option<Arc<View>>>,
    /// The shards' routes, for checks at dispatch.
    routes: RwLock<Arc<Routes>>,
    /// A copy of `Routes::open` that needs no lock.
    open: [AtomicU64; SLOTS / 64],
    requests: OnceLock<mpsc::Sender<Request>>,
    follows_etcd: AtomicBool,
    /// This node's data may replace a replica's.
    may_feed: AtomicBool,
    /// The primary that replication has been told to follow.
    followed: Mutex<Option<Id>>,
    /// Its keys came from a primary, and it has had no slot since.
    holds_copy: AtomicBool,
    pub(crate) tenure: tenure::Tenure,
    pub(crate) pledges: pledge::Pledges,
    pub(crate) relay: relay::Relay,
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            view: RwLock::default(),
            routes: RwLock::default(),
            open: std::array::from_fn(|_| AtomicU64::new(0)),
            requests: OnceLock::new(),
            follows_etcd: AtomicBool::new(false),
            may_feed: AtomicBool::new(false),
            followed: Mutex::default(),
            holds_copy: AtomicBool::new(false),
            tenure: tenure::Tenure::default(),
            pledges: pledge::Pledges::default(),
            relay: relay::Relay::default(),
        }
    }
}

impl Cluster {
    pub(crate) fn view(&self) -> CommandResult<Arc<View>> {
        self.view.read().clone().ok_or(CommandError::Message(
            "ERR This instance has cluster support disabled",
        ))
    }

    pub(crate) fn follows_etcd(&self) -> bool {
        self.follows_etcd.load(Relaxed)
    }

    pub(crate) fn may_feed(&self) -> bool {
        self.may_feed.load(Relaxed)
    }

    pub(crate) fn holds_copy(&self) -> bool {
        self.holds_copy.load(Relaxed)
    }

    fn set_view(&self, view: Arc<View>) {
        *self.view.write() = Some(view);
    }

    #[inline]
    fn is_open(&self, slot: u16) -> bool {
        self.open[usize::from(slot) % SLOTS / 64].load(Relaxed) >> (slot % 64) & 1 != 0
    }

    /// Has the control plane make the changes as one, and keep the promise.
    pub(crate) fn submit(
        &self,
        server: &Server,
        changes: Vec<CommandResult<Change>>,
        is_transaction: bool,
        promise: Promise,
    ) {
        let request = Request {
            changes,
            is_transaction,
            promise,
            since: Instant::now(),
        };
        let requests = self.requests.get().expect("cluster mode is on");
        if let Err(refused) = requests.try_send(request) {
            let error = CommandError::Message("ERR Too many changes are waiting for etcd");
            refused.into_inner().answer(server, Err(error));
        }
    }
}

/// One CLUSTER command, or a transaction of them.
struct Request {
    /// A command that was refused keeps its place.
    changes: Vec<CommandResult<Change>>,
    is_transaction: bool,
    promise: Promise,
    since: Instant,
}

impl Request {
    fn answer(self, server: &Server, outcomes: CommandResult<Vec<CommandResult<String>>>) {
        self.promise.keep(server, |reply: &mut Reply| {
            let outcomes = outcomes?;
            if self.is_transaction {
                reply.array(outcomes.len());
            }
            for outcome in outcomes {
                match outcome {
                    Ok(text) => reply.status(text),
                    Err(error) => reply.error(error.text("")),
                }
            }
            Ok(())
        });
    }
}

/// Starts the control plane, and waits for its first attempt to reach etcd. The cores must be running.
pub(crate) fn start(server: &'static Server) -> io::Result<()> {
    let config = server.config();
    let settings = &config.cluster;
    check_settings(&config).map_err(|error| io::Error::other(error.to_string()))?;
    let about_file = |error: io::Error| {
        io::Error::other(format!(
            "cluster-config-file {:?}: {error}",
            settings.config_file
        ))
    };
    let (file, mut nodes) = ConfigFile::open(settings.config_file.as_ref()).map_err(about_file)?;
    if nodes.is_empty() {
        nodes.push(Node::alone(Id::random(), Address::default()));
        file.save(nodes.iter()).map_err(about_file)?;
    } else {
        server.cluster.pledges.assume_one();
    }
    server.cluster.set_view(Arc::new(View::remembered(nodes)));

    let (requests, queue) = mpsc::channel(MAX_WAITING_REQUESTS);
    server.cluster.requests.get_or_init(|| requests);
    let starting = crossbeam_utils::sync::WaitGroup::new();
    let control = Control::new(server, file, queue, starting.clone());
    // With one thread for them, handovers keep their order even if one is not waited for.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(1)
        .enable_all()
        .build()?;
    process::spawn("cluster", move || runtime.block_on(control.run()))?;
    process::spawn("pledges", || pledge::collect(server))?;
    starting.wait();
    Ok(())
}

fn check_settings(config: &Config) -> Result<(), etcd::Error> {
    let settings = &config.cluster;
    if settings.etcd_urls().next().is_none() {
        return Err("cluster-enabled needs cluster-etcd, such as http://127.0.0.1:2379".into());
    }
    let scheme = match settings.etcd_ca_cert_file.is_empty() {
        true => "http://",
        false => "https://",
    };
    if let Some(url) = settings.etcd_urls().find(|url| !url.starts_with(scheme)) {
        return Err(format!(
            "cluster-etcd: {url:?} must begin with {scheme}; https goes with cluster-etcd-ca-cert-file"
        )
        .into());
    }
    etcd::options(settings).map(drop)
}
