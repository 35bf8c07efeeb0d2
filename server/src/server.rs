//! What all cores share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tessera_shard::{ClientId, Db, Millis, Shard};

use crate::acl::Access;
use crate::clients::Clients;
use crate::cluster::Cluster;
use crate::cluster::moves::Moves;
use crate::commands::Rewriter;
use crate::config::Config;
use crate::config::replication::Primary;
use crate::diagnosis::Diagnosis;
use crate::gate::{Conditions, Gate};
use crate::migration::Migrations;
use crate::order::{Bell, Budget, ClientMemory, Feed, Herald, Journal, News, Sequencer, Station};
use crate::pause::Pauses;
use crate::persistence::Persistence;
use crate::reclaimer::Reclaimer;
use crate::replication::Replication;
use crate::script::Scripts;
use crate::stats::Stats;

/// The Redis release whose behaviour this server has.
pub(crate) const REDIS_VERSION: &str = "8.8.0";

pub(crate) struct Server {
    config: Mutex<Arc<Config>>,
    config_version: AtomicU64,
    pub(crate) started_at: Millis,
    /// Forty random hexadecimal digits.
    pub(crate) run_id: String,
    pub(crate) clients: Clients,
    pub(crate) client_memory: ClientMemory,
    pub(crate) access: Access,
    pub(crate) gate: Gate,
    pub(crate) pauses: Pauses,
    pub(crate) stats: Stats,
    pub(crate) diagnosis: Diagnosis,
    pub(crate) budget: Budget,
    pub(crate) reclaimer: Reclaimer,
    pub(crate) rewriter: Rewriter,
    pub(crate) scripts: Scripts,
    pub(crate) cluster: Cluster,
    pub(crate) migrations: Migrations,
    pub(crate) moves: Moves,
    pub(crate) herald: Herald,
    pub(crate) journal: Journal,
    pub(crate) feed: Feed,
    pub(crate) persistence: Persistence,
    pub(crate) replication: Replication,
    pub(crate) sequencer: Sequencer,
    /// One for each core and its shard.
    pub(crate) stations: Box<[Station]>,
    stop: Bell,
}

impl Server {
    /// A server with one shard for each of `bells`, which wake the cores. `stop` ends the process.
    pub(crate) fn new(
        mut config: Config,
        bells: Vec<Bell>,
        stop: Bell,
        now: Millis,
        seed: u64,
    ) -> Self {
        let (shards, mut rng) = (bells.len(), fastrand::Rng::with_seed(seed));
        config.shards = shards;
        let stations = (bells.into_iter().enumerate())
            .map(|(number, bell)| {
                Station::new(
                    Shard::new(number, shards, config.keyspace.clone(), rng.u64(..)),
                    bell,
                )
            })
            .collect();
        Self {
            access: Access::new(&config.requirepass),
            diagnosis: Diagnosis::new(shards, &config.diagnosis),
            config: Mutex::new(Arc::new(config)),
            config_version: AtomicU64::new(0),
            started_at: now,
            run_id: (0..40).map(|_| fastrand::digit(16)).collect(),
            clients: Clients::new(shards),
            client_memory: ClientMemory::default(),
            gate: Gate::default(),
            pauses: Pauses::default(),
            stats: Stats::new(shards),
            budget: Budget::new(shards),
            reclaimer: Reclaimer::new(),
            rewriter: Rewriter::new(),
            sequencer: Sequencer::new(shards),
            scripts: Scripts::new(),
            cluster: Cluster::default(),
            migrations: Migrations::default(),
            moves: Moves::default(),
            herald: Herald::default(),
            journal: Journal::default(),
            feed: Feed::default(),
            persistence: Persistence::default(),
            replication: Replication::default(),
            stations,
            stop,
        }
    }

    #[inline]
    pub(crate) fn shards(&self) -> usize {
        self.stations.len()
    }

    /// How many changes there have been since the start.
    pub(crate) fn changes(&self) -> u64 {
        self.stations.iter().map(Station::changes).sum()
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        self.config.lock().clone()
    }

    /// Changes whenever the configuration does, so that a core can keep its own copy.
    #[inline]
    pub(crate) fn config_version(&self) -> u64 {
        self.config_version.load(Ordering::Acquire)
    }

    /// Puts a configuration into force. `db` holds every shard.
    pub(crate) fn reconfigure(&self, db: &mut Db, mut config: Config) {
        for shard in db.shards() {
            shard.configure(&config.keyspace);
        }
        self.budget.update_all(db.shards());
        self.budget.limit_changed();
        self.diagnosis.configure(&config.diagnosis);
        if config.requirepass != self.config().requirepass {
            self.access.require_password(&config.requirepass);
        }
        let was_appending = self.config().persistence.appendonly;
        let mut current = self.config.lock();
        // The role can change on any thread.
        config.replication.replicaof = current.replication.replicaof.clone();
        *current = Arc::new(config);
        drop(current);
        self.config_version.fetch_add(1, Ordering::Release);
        self.persistence.reconfigured(self, was_appending);
        self.replication.reconfigured(self);
    }

    pub(crate) fn set_replicaof(&self, primary: Primary) {
        Arc::make_mut(&mut self.config.lock()).replication.replicaof = primary;
        self.config_version.fetch_add(1, Ordering::Release);
    }

    pub(crate) fn set_conditions(&self, conditions: Conditions, is_on: bool) {
        if self.gate.set(conditions, is_on).intersects(conditions) && !is_on {
            self.stations
                .iter()
                .for_each(|station| station.tell(News::GateOpened));
        }
    }

    /// Closes a client's connection without more replies, and tells whether there was one.
    pub(crate) fn kill(&self, client: ClientId) -> bool {
        let was_known = self.close(client);
        self.replication.disconnected(self, client);
        was_known
    }

    /// The same, for a replica that replication has already given up.
    pub(crate) fn close(&self, client: ClientId) -> bool {
        let was_known = self.clients.remove(client);
        self.tell(client, News::Kill(client));
        was_known
    }

    /// Sends news to the core that a client lives on.
    pub(crate) fn tell(&self, client: ClientId, news: News) {
        self.stations[self.clients.core_of(client)].tell(news);
    }

    pub(crate) fn shut_down(&self) {
        (self.stop)();
    }
}
