//! The control plane's thread: it follows etcd, makes the changes that clients ask for, and hands
//! each new topology to the shards.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tessera_shard::{CommandError, CommandResult, Routes};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::change::{Change, Draft};
use super::etcd::{Error, Etcd, MAX_RECORDS_AT_ONCE, Mirror};
use super::file::ConfigFile;
use super::node::{Id, Node};
use super::view::View;
use super::{Request, announced_address, handover};
use crate::server::Server;

/// How often the settings are looked at, the file is saved if it is behind, and etcd is retried.
const TICK: Duration = Duration::from_millis(200);

pub(super) struct Control {
    server: &'static Server,
    file: ConfigFile,
    requests: mpsc::Receiver<Request>,
    /// Taken from the queue and not yet answered.
    current: Option<Request>,
    /// Whether etcd may have made the changes of that request.
    is_in_doubt: bool,
    /// The last that was handed to the shards.
    view: Arc<View>,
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
        Self {
            server,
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
            tokio::time::sleep(TICK).await;
            self.install(self.view.clone()).await;
            self.save_if_behind();
        }
    }

    /// Returns without an error when a new lease is needed.
    async fn stay_connected(&mut self, url: &str) -> Result<(), Error> {
        let config = self.server.config();
        self.config_version = self.server.config_version();
        let (mut etcd, lease) = Etcd::connect(url, &config.cluster, self.view.myself.id).await?;
        tokio::select! {
            lapse = lease.keep() => lapse.map(|never: Infallible| match never {}),
            end = self.serve(&mut etcd, url) => end,
        }
    }

    async fn serve(&mut self, etcd: &mut Etcd, url: &str) -> Result<(), Error> {
        let (me, config) = (self.view.myself.id, self.server.config());
        self.register(etcd).await?;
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
            tokio::select! {
                news = etcd.follow() => {
                    news?;
                    self.adopt(&etcd.mirror).await?;
                }
                request = self.requests.recv() => self.current = request,
                _ = ticks.tick() => {
                    self.save_if_behind();
                    if self.config_version != self.server.config_version() {
                        self.config_version = self.server.config_version();
                        if self.server.config().cluster.node_timeout != config.cluster.node_timeout {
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
            let Mirror { nodes, alive, .. } = &etcd.mirror;
            let mut draft = Draft {
                nodes: nodes.clone(),
                me: self.view.myself.id,
                alive,
            };
            let outcome = edit(&mut draft)?;
            let changed: Vec<&Node> = (draft.nodes.values())
                .filter(|node| nodes.get(&node.id) != Some(node))
                .map(|node| &**node)
                .collect();
            if changed.len() > MAX_RECORDS_AT_ONCE {
                let text = format!("ERR One change can alter at most {MAX_RECORDS_AT_ONCE} nodes");
                return Ok(Err(text.into()));
            }
            if etcd.commit(&changed).await? {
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
                Ok(Change::Reset { is_hard: true }) => {
                    let address = self.view.myself.address.clone();
                    let view = View::remembered(vec![Node::alone(Id::random(), address)]);
                    // The identity is on disk before etcd hears of it, as at the first start.
                    self.view = Arc::new(view);
                    self.server.cluster.set_view(self.view.clone());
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

    async fn adopt(&mut self, mirror: &Mirror) -> Result<(), Error> {
        let myself = (mirror.nodes.get(&self.view.myself.id))
            .ok_or("this node's record is gone")?
            .clone();
        let mut members = mirror.nodes.clone();
        members.retain(|_, node| node.group == myself.group);
        let failed: BTreeSet<Id> = (members.keys().copied())
            .filter(|id| *id != myself.id && !mirror.alive.contains_key(id))
            .collect();
        for id in failed.difference(&self.view.failed) {
            tracing::warn!("The lease of node {id} has lapsed");
        }
        self.is_saved &= members == self.view.members;
        let view = View {
            myself,
            members,
            failed,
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
        let (server, routes) = (
            self.server,
            view.routes(&self.server.config().cluster, arriving),
        );
        if routes != *self.routes {
            self.routes = Arc::new(routes);
            let (view, routes) = (view.clone(), self.routes.clone());
            // The lease is renewed meanwhile.
            _ = spawn_blocking(move || handover::carry_out(server, view, &routes)).await;
        }
        server.cluster.set_view(view);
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
