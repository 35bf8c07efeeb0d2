//! Replication in Redis's protocol. docs/replication.md gives the design.
//!
//! The journal extends the `history`, whose `backlog` the cores send to `replicas`. One that is too
//! far behind first gets a `transfer` of a snapshot, through a `spool`. `waits` and `handover` depend on what replicas
//! acknowledge. In the `role` of a replica, a `link` has the primary's stream applied.
//!
//! Locks are taken in this order: the role, the journal, the state, a spool. Nothing that holds one of them
//! waits for a shard.

mod annotation;
mod backlog;
mod clock;
mod handover;
mod history;
mod link;
mod overflow;
mod replicas;
mod role;
mod spool;
mod transfer;
mod waits;
mod wire;

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use tessera_shard::ClientId;

pub(crate) use self::annotation::Annotation;
pub(crate) use self::backlog::{stream_memory, transfer_memory};
pub(crate) use self::handover::{Failover, abort_failover, abort_shutdown, drain, fail_over};
pub(crate) use self::history::{Addition, History, Position};
pub(crate) use self::link::{Phase, Status as LinkStatus};
pub(crate) use self::replicas::{Filter, Greeting, Progress, Replica, Request, attach};
pub(crate) use self::role::{
    FailoverState, follow, forget_history, keep_history, position, promote, restore, restore_rank,
    set_id_prefix,
};
pub(crate) use self::waits::{Demand, Stored};
use crate::config::OutputLimit;
use crate::config::replication::Settings;
use crate::process;
use crate::server::Server;

/// A host and a port.
pub(crate) type Address = (String, u16);

#[derive(Default)]
pub(crate) struct Replication {
    role: Mutex<role::Role>,
    state: Mutex<State>,
    /// These two go with `state`: for the clock, and for whoever waits for acknowledgements.
    alarm: Condvar,
    progress: Condvar,
    /// It goes with `state` too.
    overflow: Condvar,
    /// How many shutdowns have been aborted.
    aborted_shutdowns: AtomicU64,
    /// For the threads that commands start.
    server: OnceLock<&'static Server>,
}

/// What changes with the stream.
#[derive(Default)]
pub(crate) struct State {
    pub(crate) history: History,
    /// In the order of their arrival.
    pub(crate) replicas: Vec<Replica>,
    waits: waits::Waits,
    spool: std::sync::Weak<spool::Spool>,
    /// How many handovers need the stream to stand still.
    handovers: usize,
    shutdowns: usize,
    /// When the clock looks next, unless it is woken.
    next_alarm: Option<Instant>,
    /// Copies from the configuration.
    settings: Settings,
    output_limit: OutputLimit,
    has_memory_limit: bool,
    pub(crate) is_in_cluster: bool,
    /// `repl-backlog-ttl` does not end the history.
    is_history_kept: bool,
}

impl Replication {
    /// The history and the replicas. They lag behind batches that have not reached the journal.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.state.lock())
    }

    /// The journal calls this in its order. Returns the offset afterwards.
    pub(crate) fn extend(&self, server: &Server, addition: Addition) -> u64 {
        let state = &mut *self.state.lock();
        state.history.add(addition);
        state.spread(server);
        state.history.offset()
    }

    /// The line, if any, that follows `last` in the append-only file. The journal calls this in its order.
    pub(crate) fn annotate(&self, last: &mut Annotation) -> Vec<u8> {
        let state = self.state.lock();
        match state.is_in_cluster && state.history.is_active {
            true => last.advance(state.history.rank()),
            false => Vec::new(),
        }
    }

    /// Acts on a change of the settings.
    pub(crate) fn reconfigured(&self, server: &Server) {
        self.role.lock().review_gate(server);
        let (config, state) = (server.config(), &mut *self.state.lock());
        state.settings = config.replication.clone();
        state.has_memory_limit = config.keyspace.maxmemory > 0;
        state.is_in_cluster = config.keyspace.cluster_enabled;
        state.output_limit = config.client_output_buffer_limit.replica;
        state.spread(server);
        state.review_quorum(server);
        self.alarm.notify_one();
    }

    /// Takes note that a client is gone, which may be a replica or the link to the primary.
    pub(crate) fn disconnected(&self, server: &Server, client: ClientId) {
        if let Some(link) = &self.role.lock().link {
            link.hang_up_if(server, client);
        }
        (self.state.lock()).drop_replicas(server, |replica| {
            (replica.client.id == client).then_some("its connection is closed")
        });
    }

    fn spawn(&self, name: &str, work: impl FnOnce(&Server) + Send + 'static) -> io::Result<()> {
        let server = *self.server.get().ok_or(io::ErrorKind::NotConnected)?;
        process::spawn(name, move || work(server))
    }
}

/// Call it once the cores run and LOADING is on. A link to a primary waits for the load to end.
pub(crate) fn start(server: &'static Server) -> io::Result<()> {
    let (replication, config) = (&server.replication, server.config());
    replication.server.get_or_init(|| server);
    replication.reconfigured(server);
    replication.spawn("repl-clock", |server| clock::run(server))?;
    replication.spawn("repl-overflow", |server| overflow::run(server))?;
    match config.replication.replicaof.0.clone() {
        Some(_) if config.keyspace.cluster_enabled => Err(io::Error::other(
            "replicaof directive not allowed in cluster mode",
        )),
        Some(primary) => follow(server, primary, None),
        None => Ok(()),
    }
}
