//! The subsystems, each built from those below it, and connected to those above.

use std::sync::atomic::AtomicBool;

use tessera_shard::{Db, Millis, Shard};

use crate::acl::Access;
use crate::client::{Clients, Gate};
use crate::cluster::Cluster;
use crate::config::{Config, LiveConfig};
use crate::core::{ClientMemory, Cores};
use crate::diagnosis::Diagnosis;
use crate::host::{FileJobs, Reclaimer, Upcall};
use crate::order::{CoreMessage, Dependencies, Mailbox, Order, Waker};
use crate::persistence::Persistence;
use crate::replication::Replication;
use crate::script::Scripts;

/// Only the handlers, the reports and start-up see all of it.
pub(crate) struct Server {
    pub(crate) started_at: Millis,
    /// Forty random hexadecimal digits.
    pub(crate) run_id: String,
    /// A shutdown has begun, and has neither failed nor been aborted.
    pub(crate) is_stopping: AtomicBool,
    pub(crate) file_jobs: FileJobs,
    pub(crate) reclaimer: &'static Reclaimer,
    pub(crate) config: &'static LiveConfig,
    pub(crate) access: &'static Access,
    pub(crate) clients: &'static Clients,
    pub(crate) gate: &'static Gate,
    pub(crate) diagnosis: &'static Diagnosis,
    pub(crate) scripts: &'static Scripts,
    pub(crate) order: &'static Order,
    pub(crate) cores: &'static Cores,
    pub(crate) persistence: &'static Persistence,
    pub(crate) replication: &'static Replication,
    pub(crate) cluster: &'static Cluster,
}

/// A subsystem lives as long as the process, so any thread may keep a plain reference to it.
fn keep<T>(subsystem: T) -> &'static T {
    Box::leak(Box::new(subsystem))
}

impl Server {
    /// A server with one shard for each of `wakers`, which wake the cores. `stop` ends the process.
    /// The caller connects `cores.handlers`.
    pub(crate) fn new(
        mut config: Config,
        wakers: Vec<Waker>,
        stop: Waker,
        clock: fn() -> i64,
        seed: u64,
    ) -> &'static Self {
        let (shards, mut rng) = (wakers.len(), fastrand::Rng::with_seed(seed));
        config.shards = shards;
        let mailboxes = wakers.into_iter().enumerate().map(|(number, waker)| {
            let shard = Shard::new(number, shards, config.keyspace.clone(), rng.u64(..));
            Mailbox::new(shard, waker)
        });
        let mailboxes = &*Vec::from_iter(mailboxes).leak();
        let (reclaimer, access) = (
            keep(Reclaimer::new()),
            keep(Access::new(&config.requirepass)),
        );
        let (config, clients) = (keep(LiveConfig::new(config)), keep(Clients::new(shards)));
        let gate = keep(Gate::new(|| {
            (mailboxes.iter()).for_each(|mailbox| mailbox.tell(CoreMessage::GateOpened));
        }));
        let handlers = keep(Upcall::default());
        let diagnosis = keep(Diagnosis::new(shards, config, clients));
        let scripts = keep(Scripts::new(config, gate, diagnosis, handlers));
        let below = Dependencies {
            clock,
            config,
            reclaimer,
            access,
            clients,
            gate,
            handlers,
            diagnosis,
            scripts,
        };
        let order = keep(Order::new(mailboxes, below));
        let persistence = keep(Persistence::new(
            config, gate, diagnosis, scripts, order, stop,
        ));
        let counters = &diagnosis.counters;
        let replication = keep(Replication::new(
            config,
            clients,
            gate,
            counters,
            order,
            persistence,
        ));
        let cluster = keep(Cluster::new(
            config,
            clients,
            gate,
            diagnosis,
            order,
            persistence,
            replication,
        ));
        order.flush_listener.connect(persistence);
        order.replication.connect(replication);
        order.relay.connect(cluster);
        persistence.history.connect(replication);
        replication.membership.connect(cluster);
        let cores = keep(Cores {
            config,
            access,
            clients,
            gate,
            handlers,
            diagnosis,
            scripts,
            order,
            replicas: replication,
            cluster,
            client_memory: ClientMemory::default(),
        });
        keep(Self {
            started_at: clock() / 1000,
            run_id: (0..40).map(|_| fastrand::digit(16)).collect(),
            is_stopping: AtomicBool::new(false),
            file_jobs: FileJobs::new(),
            reclaimer,
            config,
            access,
            clients,
            gate,
            diagnosis,
            scripts,
            order,
            cores,
            persistence,
            replication,
            cluster,
        })
    }

    /// Puts a configuration into force. `db` holds every shard.
    pub(crate) fn reconfigure(&self, db: &mut Db, config: Config) {
        for shard in db.shards() {
            shard.configure(&config.keyspace);
        }
        self.order.budget.update_all(db.shards());
        self.order.budget.limit_changed();
        self.diagnosis.configure(&config);
        let old = self.config.get();
        if config.requirepass != old.requirepass {
            self.access.require_password(&config.requirepass);
        }
        if let Some(cores) = config.fixed_active_cores()
            && cores != self.clients.active.count()
        {
            self.clients.active.deal_among(cores);
        }
        self.config.replace(config);
        self.persistence.reconfigured(old.persistence.appendonly);
        self.replication.reconfigured();
    }
}
