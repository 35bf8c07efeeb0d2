//! Replication in Redis's protocol. docs/replication.md gives the design.
//!
//! The journal extends the `history`, whose `backlog` the cores send to `replicas`. One that is too
//! far behind first gets a `transfer` of a snapshot, through a `spool`. `waits` and `handover` depend on what replicas
//! acknowledge. In the `role` of a replica, a `link` has the primary's stream applied.
//!
//! Locks are taken in this order: the role, the journal, the state, a spool. Nothing that holds one of them
//! waits for a shard.

mod applier;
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
mod valkey;
mod waits;
mod wire;

use std::io;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use crossbeam_channel::Receiver;
use parking_lot::{Condvar, Mutex};
use tessera_shard::ClientId;

pub(crate) use self::backlog::{stream_memory, transfer_memory};
pub(crate) use self::handover::{Failover, abort_failover, abort_shutdown, drain, fail_over};
pub(crate) use self::history::History;
pub(crate) use self::link::{Phase, Status as LinkStatus};
pub(crate) use self::replicas::{Replica, Request, attach};
pub(crate) use self::role::{
    FailoverState, follow, keep_history, position, promote, set_id_prefix,
};
pub(crate) use self::waits::Demand;
use crate::client::{Clients, Gate};
use crate::config::replication::Settings;
use crate::config::{LiveConfig, OutputLimit};
use crate::core::{FeedProgress, ReplicaFeed};
use crate::diagnosis::Counters;
use crate::host::{Upcall, process};
use crate::order::{Addition, JournalMode, Order, ReplicationStream, Stored};
use crate::persistence::position::Position;
use crate::persistence::{Annotation, Persistence, StreamHistory};

/// What replication asks of a cluster.
pub(crate) trait Membership: Sync {
    /// In cluster mode, this node's id, and its primary's if it is a replica.
    fn ids(&self) -> Option<(Vec<u8>, Option<Vec<u8>>)>;
}

pub(crate) struct Replication {
    config: &'static LiveConfig,
    clients: &'static Clients,
    gate: &'static Gate,
    counters: &'static Counters,
    order: &'static Order,
    persistence: &'static Persistence,
    pub(crate) membership: Upcall<dyn Membership>,
    role: Mutex<role::Role>,
    state: Mutex<State>,
    /// These two go with `state`: for the clock, and for whoever waits for acknowledgements.
    alarm: Condvar,
    progress: Condvar,
    /// It goes with `state` too.
    overflow: Condvar,
    /// How many shutdowns have been aborted.
    aborted_shutdowns: AtomicU64,
}

/// What changes with the stream.
#[derive(Default)]
pub(crate) struct State {
    pub(crate) history: History,
    /// In the order of their arrival.
    pub(crate) replicas: Vec<Replica>,
    waits: waits::Waits,
    /// The last one that the append-only file has been given.
    annotation: Annotation,
    spool: std::sync::Weak<spool::Spool>,
    /// Why Valkey was last refused a full sync, and until when that stands.
    valkey_refusal: Option<(String, Instant)>,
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

impl ReplicationStream for Replication {
    fn extend(&'static self, addition: Addition) -> u64 {
        let state = &mut *self.state.lock();
        state.history.add(addition);
        state.spread(self);
        state.history.offset()
    }

    fn annotate(&self, is_first: bool) -> Vec<u8> {
        let state = &mut *self.state.lock();
        if is_first {
            state.annotation = Annotation::default();
        }
        match state.is_in_cluster && state.history.is_active {
            true => state.annotation.advance(state.history.rank()),
            false => Vec::new(),
        }
    }
}

impl StreamHistory for Replication {
    fn position(&self) -> Option<Position> {
        self.read(|state| match state.is_in_cluster {
            true => state.history.ranked_position(),
            false => state.history.position(),
        })
    }

    fn start_at(&'static self, position: Position) {
        role::start_at(self, position);
    }

    fn stored(&'static self, synced: Stored, is_whole: bool) {
        self.note_stored(synced, is_whole);
    }

    fn forget(&'static self) {
        role::forget_history(self);
    }
}

impl ReplicaFeed for Replication {
    fn pull(&'static self, client: ClientId, out: &mut Vec<u8>) -> FeedProgress {
        self.next_bytes(client, out)
    }

    fn disconnected(&'static self, client: ClientId) {
        if let Some(link) = &self.role.lock().link {
            link.hang_up_if(self, client);
        }
        (self.state.lock()).drop_replicas(self, |replica| {
            (replica.client.id == client).then_some("its connection is closed")
        });
    }
}

impl Replication {
    pub(crate) fn new(
        config: &'static LiveConfig,
        clients: &'static Clients,
        gate: &'static Gate,
        counters: &'static Counters,
        order: &'static Order,
        persistence: &'static Persistence,
    ) -> Self {
        Self {
            config,
            clients,
            gate,
            counters,
            order,
            persistence,
            membership: Upcall::default(),
            role: Mutex::default(),
            state: Mutex::default(),
            alarm: Condvar::new(),
            progress: Condvar::new(),
            overflow: Condvar::new(),
            aborted_shutdowns: AtomicU64::new(0),
        }
    }

    /// As `Order::note`.
    fn note<T: Send + 'static>(
        &'static self,
        note: impl FnOnce(&'static Self) -> T + Send + 'static,
    ) -> Receiver<T> {
        self.order.note(move || note(self))
    }

    /// As `Order::shift`.
    fn shift(
        &'static self,
        change: impl Fn(&mut JournalMode),
        note: impl FnOnce(&'static Self) + Send + 'static,
    ) {
        self.order.shift(change, move || note(self));
    }

    fn spawn(
        &'static self,
        name: &str,
        work: impl FnOnce(&'static Self) + Send + 'static,
    ) -> io::Result<()> {
        process::spawn(name, move || work(self))
    }

    /// The history and the replicas. They lag behind batches that have not reached the journal.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.state.lock())
    }

    /// Acts on a change of the settings.
    pub(crate) fn reconfigured(&'static self) {
        self.role.lock().review_gate(self);
        let (config, state) = (self.config.get(), &mut *self.state.lock());
        state.settings = config.replication.clone();
        state.has_memory_limit = config.keyspace.maxmemory > 0;
        state.is_in_cluster = config.keyspace.cluster_enabled;
        state.output_limit = config.client_output_buffer_limit.replica;
        state.spread(self);
        state.review_quorum(self);
        self.alarm.notify_one();
    }
}

/// Call it once the cores run and LOADING is on. A link to a primary waits for the load to end.
pub(crate) fn start(replication: &'static Replication) -> io::Result<()> {
    let config = replication.config.get();
    replication.reconfigured();
    replication.spawn("repl-clock", |replication| clock::run(replication))?;
    replication.spawn("repl-overflow", |replication| overflow::run(replication))?;
    match config.replication.replicaof.0.clone() {
        Some(primary) => follow(replication, primary, None),
        None => Ok(()),
    }
}
