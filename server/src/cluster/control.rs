//! The control plane's thread: it follows etcd, makes the changes that clients ask for, and hands
//! each new topology to the shards.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tessera_shard::{CommandError, CommandResult, Routes};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::change::{Change, Draft};
use super::contact::announced_address;
use super::election::{Sign, Standing, Vacancy};
use super::etcd::{Error, Etcd, MAX_RECORDS_AT_ONCE, Mirror};
use super::failover::Failover;
use super::file::ConfigFile;
use super::node::{Id, Node};
use super::succession::Urgency;
use super::tenure::Footing;
use super::view::View;
use super::{Request, handover, role};
use crate::server::Server;

/// How often the settings are looked at, the file is saved if it is behind, and etcd is retried.
const TICK: Duration = Duration::from_millis(200);
/// How often a replica tells its offset while its primary holds writes for it.
const HURRIED_TICK: Duration = Duration::from_millis(20);

pub(super) struct Control {
    pub(super) server: &'static Server,
    pub(super) failover: Failover,
    file: ConfigFile,
    requests: mpsc::Receiver<Request>,
    /// Taken from the queue and not yet answered.
    current: Option<Request>,
    /// Whether etcd may have made the changes of that request.
    is_in_doubt: bool,
    /// The last that was handed to the shards.
    pub(super) view: Arc<View>,
    routes: Arc<Routes>,
    config_version: u64,
    is_saved: bool,
    /// Dropped when the first attempt to reach etcd has ended.
    starting: Option<crossbeam_utils::sync::WaitGroup>,
}

impl Control {
    pub(super) fn new(
        server: &'static Server,
        file: ConfigFile,
        requests: mpsc::Receiver<Request>,
        starting: crossbeam_utils::sync::WaitGroup,
    ) -> Self {
        let mut failover = Failover::default();
        failover.restart = Some(Standing::Unsynced);
        Self {
            server,
            failover,
            file,
            requests,
            current: None,
            is_in_doubt: false,
            view: server.cluster.view().expect("the file has been read"),
            routes: Arc::default(),
            config_version: server.config_version(),
            is_saved: true,
            starting: Some(starting),
        }
    }

    pub(super) async fn run(mut self) {
        self.install(self.view.clone()).await;
        let config = self.server.config();
        for url in config.cluster.etcd_urls().cycle() {
            let Err(error) = self.stay_connected(url).await else {
                continue;
            };
            let error = error.to_string();
            if self.server.cluster.follows_etcd.swap(false, Relaxed) || self.starting.is_some() {
                tracing::warn!(
                    "Cannot follow etcd at {url}, so the topology stands still: {error:?}"
                );
            }
            self.give_up_requests(&error);
            self.starting = None;
            self.install(self.view.clone()).await;
            self.go_on_without_etcd();
            self.save_if_behind();
            tokio::time::sleep(TICK).await;
        }
    }

    /// Returns without an error when a new lease is needed.
    async fn stay_connected(&mut self, url: &str) -> Result<(), Error> {
        let config = self.server.config();
        self.config_version = self.server.config_version();
        let (mut etcd, lease) = Etcd::connect(url, &config.cluster, self.view.myself.id).await?;
        let (tenure, asked, term) = (&self.server.cluster.tenure, lease.asked, lease.term);
        tenure.limit_lease(asked, term);
        // The lease says nothing of the time before it, in which a replica may have taken over.
        let counts = Cell::new(false);
        let renewed = |asked| {
            if counts.get() {
                tenure.note_lease(asked, term);
            }
        };
        let work = async {
            self.arrive(&mut etcd).await?;
            counts.set(true);
            renewed(asked);
            self.serve(&mut etcd, url, config.cluster.node_timeout)
                .await
        };
        tokio::select! {
            lapse = lease.keep(renewed) => lapse.map(|never: Infallible| match never {}),
            end = work => end,
        }
    }

    /// Shows that this node is alive, and puts into force all that happened before.
    async fn arrive(&mut self, etcd: &mut Etcd) -> Result<(), Error> {
        let me = Some(self.view.myself.id);
        let has_replicas = |mirror: &Mirror| mirror.nodes.values().any(|node| node.primary == me);
        let restart = self.failover.restart.filter(|_| has_replicas(&etcd.mirror));
        etcd.show(restart.map_or(Sign::Present, Sign::Restarted))
            .await?;
        self.failover
            .restart
            .take_if(|_| restart.is_none() && !has_replicas(&etcd.mirror));
        self.register(etcd).await?;
        if std::mem::take(&mut self.failover.is_in_doubt) {
            self.install(self.view.clone()).await;
        }
        Ok(())
    }

    async fn serve(&mut self, etcd: &mut Etcd, url: &str, node_timeout: u64) -> Result<(), Error> {
        let me = self.view.myself.id;
        tracing::info!("Node {me} follows etcd at {url}");
        self.server.cluster.follows_etcd.store(true, Relaxed);
        self.starting = None;
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while self.view.myself.id == me {
            if self.current.is_some() {
                self.answer(etcd).await?;
                continue;
            }
            let revision = etcd.mirror.revision;
            self.see_to_failover(etcd).await?;
            // What was heard meanwhile may call for the next step.
            if etcd.mirror.revision != revision {
                continue;
            }
            tokio::select! {
                () = tokio::time::sleep(HURRIED_TICK), if self.failover.is_hurried() => {}
                news = etcd.follow() => {
                    news?;
                    self.adopt(&etcd.mirror).await?;
                }
                request = self.requests.recv() => self.current = request,
                _ = ticks.tick() => {
                    self.save_if_behind();
                    if self.config_version != self.server.config_version() {
                        self.config_version = self.server.config_version();
                        if self.server.config().cluster.node_timeout != node_timeout {
                            break;
                        }
                        self.register(etcd).await?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn register(&mut self, etcd: &mut Etcd) -> Result<(), Error> {
        let remembered = Node {
            address: announced_address(&self.server.config())?,
            ..(*self.view.myself).clone()
        };
        let register = |draft: &mut Draft| {
            draft.register(&remembered);
            Ok(())
        };
        (self.edit(etcd, register).await?).or(Err("too many records would change"))?;
        self.adopt(&etcd.mirror).await
    }

    /// Makes an edit on the latest records, as one transaction.
    async fn edit<T>(
        &self,
        etcd: &mut Etcd,
        edit: impl Fn(&mut Draft) -> Result<T, Error>,
    ) -> Result<CommandResult<T>, Error> {
        loop {
            let mut draft = Draft::new(&etcd.mirror, self.view.myself.id);
            let outcome = edit(&mut draft)?;
            let changed = draft.changed(&etcd.mirror.nodes);
            if changed.len() > MAX_RECORDS_AT_ONCE {
                let text = format!("ERR One change can alter at most {MAX_RECORDS_AT_ONCE} nodes");
                return Ok(Err(text.into()));
            }
            if etcd.commit(&changed, &[]).await? {
                return Ok(Ok(outcome));
            }
        }
    }

    /// Makes the current request's changes. They are in force here before the client hears of them.
    async fn answer(&mut self, etcd: &mut Etcd) -> Result<(), Error> {
        self.serve_arriving_slots().await;
        self.is_in_doubt = true;
        let changes = &self.current.as_ref().expect("there is a request").changes;
        let apply_all = |draft: &mut Draft| {
            if !draft.nodes.contains_key(&draft.me) {
                return Err("this node's record is gone".into());
            }
            let apply = |change: &CommandResult<Change>| match change {
                Ok(change) => draft.apply(change),
                Err(error) => Err(error.clone()),
            };
            Ok(changes.iter().map(apply).collect::<Vec<_>>())
        };
        let mut outcomes = self.edit(etcd, apply_all).await?;
        self.adopt(&etcd.mirror).await?;
        self.is_in_doubt = false;
        let request = self.current.take().expect("there is a request");
        for (change, outcome) in request.changes.iter().zip(outcomes.iter_mut().flatten()) {
            match change {
                _ if outcome.is_err() => continue,
                Ok(Change::Failover(urgency @ (Urgency::Plain | Urgency::Force))) => {
                    let timeout = self.server.config().cluster.node_timeout;
                    self.failover
                        .order(*urgency == Urgency::Force, Duration::from_millis(timeout));
                    continue;
                }
                Ok(Change::Reset { is_hard, .. }) => {
                    let server = self.server;
                    _ = spawn_blocking(|| role::drop_copy(server)).await;
                    if !is_hard {
                        continue;
                    }
                    let address = self.view.myself.address.clone();
                    let view = View::remembered(vec![Node::alone(Id::random(), address)]);
                    // The identity is on disk before etcd hears of it, as at the first start.
                    self.view = Arc::new(view);
                    self.server.cluster.set_view(self.view.clone());
                }
                Ok(Change::Replicate { .. }) => {
                    if let Err(error) = role::retry(self.server) {
                        *outcome = Err(format!("ERR Cannot start to replicate: {error}").into());
                    }
                    continue;
                }
                Ok(Change::SaveConfig) => {}
                _ => continue,
            }
            if let Err(error) = self.save() {
                *outcome = Err(format!("ERR error saving the cluster node config: {error}").into());
            }
        }
        request.answer(self.server, outcomes);
        Ok(())
    }

    /// An importing node serves a slot from just before it claims it. The source may hear of the
    /// claim first, and the two would otherwise send clients to each other.
    async fn serve_arriving_slots(&mut self) {
        let changes = self.current.iter().flat_map(|request| &request.changes);
        let arriving: Vec<u16> = (changes.flatten())
            .filter_map(|change| match change {
                Change::Assign { slot, owner, .. } if **owner == *self.view.myself.id.as_ref() => {
                    Some(*slot)
                }
                _ => None,
            })
            .collect();
        if !arriving.is_empty() {
            self.hand_over(self.view.clone(), &arriving).await;
        }
    }

    /// Answers the requests that cannot wait for etcd any longer.
    fn give_up_requests(&mut self, error: &str) {
        let patience = Duration::from_millis(self.server.config().cluster.node_timeout);
        while let Some(request) = self
            .current
            .take()
            .or_else(|| self.requests.try_recv().ok())
        {
            let fate = match std::mem::take(&mut self.is_in_doubt) {
                true => "may or may not have been made",
                false if Instant::now() - request.since >= patience => "was not made",
                false => return self.current = Some(request),
            };
            let text = format!("ERR etcd cannot be reached, and the change {fate}: {error}");
            request.answer(self.server, Err(CommandError::from(text)));
        }
    }

    pub(super) async fn adopt(&mut self, mirror: &Mirror) -> Result<(), Error> {
        let myself = (mirror.nodes.get(&self.view.myself.id))
            .ok_or("this node's record is gone")?
            .clone();
        if !mirror.alive.contains_key(&myself.id) {
            (self.server.cluster.tenure).limit_lease(Default::default(), Duration::ZERO);
            return Err("this node's lease has lapsed".into());
        }
        if myself.primary != self.view.myself.primary {
            self.failover.forget_primary();
            self.server.cluster.pledges.offer_to(None);
        }
        self.failover.restart.take_if(|_| myself.primary.is_some());
        let mut members = mirror.nodes.clone();
        members.retain(|_, node| node.group == myself.group);
        let failed: BTreeSet<Id> = (members.keys().copied())
            .filter(|id| Vacancy::of(mirror.sign(*id)).is_some())
            .collect();
        for id in failed.difference(&self.view.failed) {
            tracing::warn!("Node {id} is out of service");
        }
        let syncing = (members.values())
            .filter(|node| node.primary.is_some())
            .map(|node| node.id)
            .filter(|id| mirror.sign(*id).is_some_and(Sign::is_syncing))
            .collect();
        self.is_saved &= members == self.view.members;
        let view = View {
            myself,
            members,
            failed,
            syncing,
            is_confirmed: true,
        };
        self.install(Arc::new(view)).await;
        Ok(())
    }

    async fn install(&mut self, view: Arc<View>) {
        self.server.cluster.relay.set_peers(self.server, &view);
        self.view = view.clone();
        self.hand_over(view, &[]).await;
    }

    async fn hand_over(&mut self, view: Arc<View>, arriving: &[u16]) {
        let server = self.server;
        let routes = view.routes(&server.config().cluster, arriving);
        let routes = (routes != *self.routes).then(|| {
            self.routes = Arc::new(routes);
            self.routes.clone()
        });
        let footing = match view.myself.primary {
            _ if !view.is_confirmed || self.failover.restart.is_some() => Footing::Unknown,
            Some(_) => Footing::Replica,
            None if self.failover.is_in_doubt => Footing::Unknown,
            None => Footing::Primary(view.rivals().map(|node| node.id).collect()),
        };
        // The lease is renewed meanwhile.
        _ = spawn_blocking(move || handover::carry_out(server, &view, routes, footing)).await;
    }

    fn save(&mut self) -> std::io::Result<()> {
        self.is_saved = true;
        (self.file).save([&*self.view.myself].into_iter().chain(self.view.others()))
    }

    fn save_if_behind(&mut self) {
        if !self.is_saved
            && let Err(error) = self.save()
        {
            tracing::warn!("Could not save cluster-config-file: {error}");
        }
    }
}
