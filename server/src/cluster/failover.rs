//! The control thread's part in failover: what it does after each piece of news from etcd.

use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;

use super::change::Draft;
use super::control::Control;
use super::election::{self, Bid, Sign, Standing, Vacancy, Voter, Wish};
use super::etcd::{Error, Etcd, Mirror};
use super::{Id, role};
use crate::pause::{Extent, Purpose};

/// How long CLUSTER FAILOVER may take, and how long a replica waits for a better one to act.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_TIMEOUT: Duration = Duration::from_secs(86_400);

#[derive(Default)]
pub(super) struct Failover {
    /// This process has yet to learn whether a replica has better data than it started with.
    pub(super) restart: Option<Standing>,
    /// etcd may yet make a takeover that this node sent.
    pub(super) is_in_doubt: bool,
    /// What CLUSTER FAILOVER asked of this replica, and until when.
    order: Option<(Wish, Instant)>,
    /// When this replica bid for the current vacancy, and with which offset.
    candidacy: Option<(Instant, u64)>,
    /// When this primary paused writes for a replica that asks, and at which offset.
    ceding: Option<(Instant, u64)>,
    has_warned: bool,
}

impl Failover {
    /// Whether something may happen without news from etcd.
    pub(super) fn is_hurried(&self) -> bool {
        self.order.is_some()
    }

    /// A primary that has just died keeps its lease for up to `node_timeout`.
    pub(super) fn order(&mut self, is_forced: bool, node_timeout: Duration) {
        self.order = Some(match is_forced {
            true => (
                Wish::Insists,
                Instant::now() + PATIENCE + node_timeout.min(MAX_TIMEOUT),
            ),
            false => (Wish::Asks, Instant::now() + PATIENCE),
        });
    }

    /// What was under way concerned another primary.
    pub(super) fn forget_primary(&mut self) {
        (self.order, self.candidacy) = (None, None);
    }
}

impl Control {
    pub(super) async fn see_to_failover(&mut self, etcd: &mut Etcd) -> Result<(), Error> {
        if self.view.myself.primary.is_some() {
            self.stop_ceding();
        }
        match (self.view.myself.primary, self.failover.restart) {
            (Some(primary), _) => self.watch_primary(etcd, primary).await,
            (None, Some(_)) => self.come_back(etcd).await,
            (None, None) if etcd.mirror.sign(self.view.myself.id) != Some(Sign::Present) => {
                self.show(etcd, Sign::Present).await.map(drop)
            }
            (None, None) => {
                self.enlist_replicas(etcd).await?;
                self.cede_if_asked(etcd).await
            }
        }
    }

    /// The footing must already take account of any takeover that is in doubt.
    pub(super) fn go_on_without_etcd(&mut self) {
        self.stop_ceding();
        self.failover.candidacy = None;
        let is_certain = self.view.is_confirmed && !self.failover.is_in_doubt;
        (self.server.cluster.pledges).offer_to(self.view.myself.primary.filter(|_| is_certain));
    }

    fn voters(&self, mirror: &Mirror, primary: Id) -> Vec<Voter> {
        let revision = mirror.revision_of(primary);
        (self.view.replicas(primary))
            .map(|replica| Voter::new(replica, mirror.sign(replica.id), revision))
            .collect()
    }

    /// Tells whether the sign was new. Other news may have come with it.
    async fn show(&mut self, etcd: &mut Etcd, sign: Sign) -> Result<bool, Error> {
        let is_new = etcd.mirror.sign(self.view.myself.id) != Some(sign);
        if is_new {
            etcd.show(sign).await?;
            self.adopt(&etcd.mirror).await?;
        }
        Ok(is_new)
    }

    async fn watch_primary(&mut self, etcd: &mut Etcd, primary: Id) -> Result<(), Error> {
        let (server, me) = (self.server, self.view.myself.id);
        if (self
            .failover
            .order
            .take_if(|(_, end)| *end <= Instant::now()))
        .is_some()
        {
            tracing::warn!("Manual failover timed out");
        }
        let is_known = self.view.members.contains_key(&primary);
        let Some(vacancy) = Vacancy::of(etcd.mirror.sign(primary)).filter(|_| is_known) else {
            self.failover.candidacy = None;
            server.cluster.pledges.offer_to(Some(primary));
            let sign = match self.failover.order {
                Some(_) => Sign::Bid(
                    self.bid(&etcd.mirror, primary, role::offset(server))
                        .await?,
                ),
                None if role::has_synced(server) => Sign::Present,
                None => Sign::Syncing,
            };
            return self.show(etcd, sign).await.map(drop);
        };
        // After this the primary acknowledges nothing, so the offsets can be compared.
        if !server.cluster.pledges.withhold() {
            return Ok(());
        }
        let (since, offset) = *(self.failover.candidacy)
            .get_or_insert_with(|| (Instant::now(), role::offset(server)));
        let bid = self.bid(&etcd.mirror, primary, offset).await?;
        if self.show(etcd, Sign::Bid(bid)).await? {
            tracing::warn!(
                "Primary {primary} is out of service ({vacancy:?}): {}",
                Sign::Bid(bid)
            );
            return Ok(());
        }
        let voters = self.voters(&etcd.mirror, primary);
        if election::wins(me, vacancy, &voters, since.elapsed() >= PATIENCE) {
            self.replace(etcd, primary, me).await?;
        }
        Ok(())
    }

    async fn bid(&self, mirror: &Mirror, primary: Id, offset: u64) -> Result<Bid, Error> {
        let server = self.server;
        let wish = match self.failover.order {
            _ if role::is_loading(server) => Wish::Declines,
            Some((wish, _)) => wish,
            None if server.config().cluster.replica_no_failover => Wish::Declines,
            None => Wish::Stands,
        };
        let standing = spawn_blocking(|| role::standing(server)).await?;
        Ok(Bid {
            primary,
            revision: mirror.revision_of(primary),
            wish,
            standing,
            offset,
        })
    }

    /// One attempt, which fails if a record or either node's sign has changed since the decision.
    async fn replace(&mut self, etcd: &mut Etcd, primary: Id, heir: Id) -> Result<(), Error> {
        let mut draft = Draft::new(&etcd.mirror, self.view.myself.id);
        draft.promote(heir);
        let changed = draft.changed(&etcd.mirror.nodes);
        self.failover.is_in_doubt = true;
        if etcd.commit(&changed, &[primary, heir]).await? {
            tracing::warn!("Node {heir} has taken over from {primary}");
        }
        self.failover.is_in_doubt = false;
        let adopted = self.adopt(&etcd.mirror).await;
        self.failover.is_in_doubt = adopted.is_err();
        adopted
    }

    async fn come_back(&mut self, etcd: &mut Etcd) -> Result<(), Error> {
        let (server, voters) = (self.server, self.voters(&etcd.mirror, self.view.myself.id));
        let is_loaded = !role::is_loading(server);
        let standing = spawn_blocking(|| role::standing(server)).await?;
        if voters.is_empty() || (is_loaded && election::resumes(standing, &voters)) {
            // A takeover that etcd has not made by now fails, and one that it has made is seen.
            etcd.show(Sign::Present).await?;
            self.failover.restart = None;
            return self.adopt(&etcd.mirror).await;
        }
        if !std::mem::replace(&mut self.failover.has_warned, true) {
            tracing::warn!(
                "Waiting for the replicas, which may have better data. CLUSTER FORGET any that is gone for good."
            );
        }
        self.failover.restart = Some(standing);
        self.show(etcd, Sign::Restarted(standing)).await.map(drop)
    }

    /// Lets replicas take over. The tenure depends on them since the view that shows them alive.
    async fn enlist_replicas(&mut self, etcd: &mut Etcd) -> Result<(), Error> {
        let me = self.view.myself.id;
        let Some(recruit) = self.view.rivals().find(|node| !node.is_enlisted) else {
            return Ok(());
        };
        let mut recruit = recruit.clone();
        recruit.is_enlisted = true;
        etcd.commit(&[recruit.into()], &[me]).await?;
        self.adopt(&etcd.mirror).await
    }

    /// The primary's side of CLUSTER FAILOVER.
    async fn cede_if_asked(&mut self, etcd: &mut Etcd) -> Result<(), Error> {
        let (server, me) = (self.server, self.view.myself.id);
        let mut bids = (self.voters(&etcd.mirror, me).into_iter())
            .filter_map(|voter| Some((voter.id, voter.bid?)));
        let Some((heir, bid)) = bids.find(|(_, bid)| bid.wish >= Wish::Asks) else {
            self.stop_ceding();
            return Ok(());
        };
        let (since, offset) = match self.failover.ceding {
            Some(ceding) if ceding.1 != u64::MAX || ceding.0.elapsed() >= PATIENCE => ceding,
            _ => {
                // If the wait is cut short, the pause is still ended.
                let (since, _) = *(self.failover.ceding).get_or_insert((Instant::now(), u64::MAX));
                server.pause(Purpose::Failover, Extent::Writes, i64::MAX);
                // A MIGRATE that was let in has yet to remove its keys.
                let offset = spawn_blocking(|| {
                    role::final_offset(server);
                    (server.migrations.is_idle()).then(|| role::final_offset(server))
                });
                *(self.failover.ceding).insert((since, offset.await?.unwrap_or(u64::MAX)))
            }
        };
        if since.elapsed() >= PATIENCE {
            server.unpause(Purpose::Failover);
        } else if bid.wish == Wish::Insists
            || (bid.standing == Standing::Synced && bid.offset >= offset)
        {
            // The heir may serve before this node hears that it does.
            server.pause(Purpose::Failover, Extent::All, i64::MAX);
            self.replace(etcd, me, heir).await?;
        }
        Ok(())
    }

    fn stop_ceding(&mut self) {
        if self.failover.ceding.take().is_some() {
            self.server.unpause(Purpose::Failover);
        }
    }
}
