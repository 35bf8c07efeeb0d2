//! Has replication follow this node's role, and reads from it and from the disk what the machine needs.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tessera_shard::OwnedArgs;

use super::file::Seal;
use super::machine::{NodeFacts, NodeRole, ReplicaAck, ServingState};
use super::node::Durability;
use super::position::DataPosition;
use super::status::SyncState;
use super::{Address, Cluster, Id, Node};
use crate::client::{Conditions, InternalCommand};
use crate::command::registry;
use crate::config::Config;
use crate::config::persistence::Fsync;
use crate::persistence;
use crate::replication::{self, Phase};

/// A handover waits this long at most for a MIGRATE under way.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);

/// `before` is the role that was last assumed.
pub(super) fn assume(
    cluster: &'static Cluster,
    ServingState { view, role, .. }: &ServingState,
    before: Option<NodeRole>,
) {
    let me = &view.myself;
    match *role {
        NodeRole::Wait(_) => {}
        NodeRole::Lead(lineage) => {
            if before != Some(*role) {
                replication::set_id_prefix(cluster.replication, &lineage.to_string());
                replication::promote(cluster.replication);
            }
            // Its data must have a position even while no replica is connected.
            let is_compared = view.replicas(me.id).next().is_some() || !me.importing.is_empty();
            replication::keep_history(cluster.replication, is_compared);
            if !me.slots.is_empty() || !me.importing.is_empty() {
                cluster.holds_copy.store(false, Relaxed);
            }
        }
        NodeRole::Follow(id) => {
            let Some(Address { ip, port, .. }) = view.members.get(&id).map(|it| it.address.clone())
            else {
                return;
            };
            let followed = cluster.replication.primary().map(|(address, _)| address);
            // A new link would not know that this node was in sync, which an election asks.
            let has_moved =
                followed.as_ref() != Some(&(ip.clone(), port)) && !view.failed.contains(&id);
            if before != Some(*role) || followed.is_none() || has_moved {
                cluster.holds_copy.store(true, Relaxed);
                if let Err(error) = replication::follow(cluster.replication, (ip, port), None) {
                    tracing::warn!("Cannot start to replicate node {id}: {error}");
                }
            }
        }
    }
}

/// Starts over, if the link has stopped at something that it could not apply.
pub(super) fn retry(cluster: &'static Cluster) -> std::io::Result<()> {
    match cluster.replication.primary() {
        Some((address, link)) if link.fault.is_some() => {
            replication::follow(cluster.replication, address, None)
        }
        _ => Ok(()),
    }
}

fn offset(cluster: &'static Cluster) -> u64 {
    cluster.replication.read(|state| state.history.offset())
}

/// An offset that the node has reached. Only a primary and its replica know each other's.
pub(crate) fn known_offset(cluster: &'static Cluster, me: &Node, node: &Node) -> u64 {
    let has_synced =
        || (cluster.replication.primary()).is_some_and(|(_, link)| link.changed_at.is_some());
    if node.id == me.id || (me.primary == Some(node.id) && has_synced()) {
        return offset(cluster);
    }
    cluster.replication.read(|state| {
        let links = (state.replicas.iter())
            .filter(|replica| replica.node().and_then(Id::parse) == Some(node.id));
        links
            .filter_map(|link| link.acknowledged)
            .max()
            .unwrap_or(0)
    })
}

/// Waits for every command that has been let in, and gives the offset after their writes.
fn final_offset(cluster: &'static Cluster) -> u64 {
    let (sender, passed) = crossbeam_channel::bounded(1);
    cluster.order.fence(move || _ = sender.send(()));
    passed.recv().expect("every fence is passed");
    cluster.replication.ask_for_acknowledgements()
}

/// The same, once no MIGRATE has keys left to remove. Writes must be paused.
pub(super) fn drain(cluster: &'static Cluster) -> Option<u64> {
    let began = Instant::now();
    // An heir must show that it is still there.
    cluster.replication.forget_last_request();
    final_offset(cluster);
    while !cluster.migrations.is_idle() {
        (began.elapsed() < DRAIN_PATIENCE).then_some(())?;
        std::thread::sleep(Duration::from_millis(2));
    }
    Some(final_offset(cluster))
}

/// Deletes the keys of a node that has been a replica and is none now.
pub(super) fn drop_copy(cluster: &'static Cluster) {
    if cluster.holds_copy.swap(false, Relaxed) {
        cluster.order.run_internal(InternalCommand {
            entry: registry().get(b"flushall").expect("it is in the table"),
            database: 0,
            args: OwnedArgs::default(),
        });
        final_offset(cluster);
    }
}

fn durability(config: &Config) -> Durability {
    match &config.persistence {
        settings if settings.appendonly => Durability::Journal,
        settings if settings.save.points.is_empty() => Durability::Nothing,
        _ => Durability::Snapshots,
    }
}

fn in_stream(place: Option<(String, u64)>) -> Option<DataPosition> {
    place.and_then(|(id, offset)| DataPosition::in_stream(&id, offset))
}

pub(super) fn stored_position(config: &Config) -> Option<DataPosition> {
    in_stream(persistence::stored_position(config))
}

pub(super) fn position(cluster: &'static Cluster) -> Option<DataPosition> {
    in_stream(replication::position(cluster.replication))
}

/// What makes it sure that the append-only file has every write that was acknowledged.
pub(super) fn journal_seal(cluster: &'static Cluster, config: &Config) -> Option<Seal> {
    let settings = &config.persistence;
    let is_sound = !cluster.gate.conditions().contains(Conditions::AOF_FAILED);
    (settings.appendonly && is_sound && cluster.persistence.status.lock().is_aof_whole)
        .then_some(())?;
    match settings.appendfsync == Fsync::Always && !settings.no_appendfsync_on_rewrite {
        true => Some(Seal::Synced),
        false => Seal::of_this_boot(),
    }
}

/// The load of the node's own files at its start.
#[derive(Clone, Copy)]
pub(super) enum FirstLoad {
    /// With the position of the files. It lasts until the keys have been counted.
    Running(Option<DataPosition>),
    Ended {
        is_empty: bool,
    },
}

/// How good the data is at this moment. A restarted primary replaces this node's data on that word,
/// so it is never taken from a copy: the node may have acknowledged writes since any earlier moment.
pub(super) fn assess_data(cluster: &'static Cluster) -> (SyncState, Option<DataPosition>) {
    let first_load = *cluster.first_load.lock();
    // It is read first, so that a sync state never vouches for a position from before a sync.
    let sync_state = link_sync_state(cluster, &cluster.config.get(), offset(cluster));
    let position = match first_load {
        FirstLoad::Running(stored) => position(cluster).or(stored),
        FirstLoad::Ended { .. } => position(cluster),
    };
    let unsynced = match (first_load, position) {
        (FirstLoad::Ended { is_empty: true }, None) => SyncState::Empty,
        _ => SyncState::Unsynced,
    };
    (sync_state.unwrap_or(unsynced), position)
}

/// Gathers the machine's facts.
#[derive(Default)]
pub(super) struct FactSource {
    pub(super) address: Option<Address>,
    /// Such a replica declines to take over, so that a shard that is stopped whole keeps its primary.
    pub(super) is_stopping: bool,
    has_seen_load_end: bool,
}

impl FactSource {
    /// Tells once that the keys can be counted.
    pub(super) fn take_end_of_load(&mut self, cluster: &'static Cluster) -> bool {
        let has_ended =
            !self.has_seen_load_end && !cluster.gate.conditions().contains(Conditions::LOADING);
        self.has_seen_load_end |= has_ended;
        has_ended
    }

    pub(super) fn facts(&self, cluster: &'static Cluster) -> NodeFacts {
        let (config, (sync_state, position)) = (cluster.config.get(), assess_data(cluster));
        let is_first_load = matches!(*cluster.first_load.lock(), FirstLoad::Running(_));
        let (offset, acks) = cluster.replication.read(|state| {
            let online = state.replicas.iter().filter(|replica| replica.is_online());
            let acks = online.filter_map(|replica| {
                let (acknowledged, silence) =
                    (replica.acknowledged?, replica.acknowledged_at.elapsed());
                Some((
                    replica.node().and_then(Id::parse)?,
                    ReplicaAck {
                        acknowledged,
                        silence,
                    },
                ))
            });
            (state.history.offset(), acks.collect())
        });
        NodeFacts {
            node_timeout: Duration::from_millis(config.cluster.node_timeout),
            declines: config.cluster.replica_no_failover || self.is_stopping,
            durability: durability(&config),
            address: self.address.clone(),
            is_loading: is_first_load || cluster.gate.conditions().contains(Conditions::LOADING),
            sync_state,
            position,
            offset,
            acks,
            awaits_replicas: cluster.moves.awaits_heirs(),
        }
    }
}

/// Present for a replica that has caught up through its link.
fn link_sync_state(cluster: &'static Cluster, config: &Config, offset: u64) -> Option<SyncState> {
    let (_, link) = (cluster.replication.primary())
        .filter(|(_, link)| link.fault.is_none() && offset >= link.catch_up_offset)?;
    let (settings, since) = (&config.cluster, link.changed_at?);
    let factor = u64::from(settings.replica_validity_factor);
    // A lease outlasts its holder by a timeout, or by about two seconds if that is more.
    let limit = Duration::from_millis(settings.node_timeout.max(2000).saturating_mul(factor + 1));
    Some(
        match link.phase == Phase::Connected || factor == 0 || since.elapsed() <= limit {
            true => SyncState::Synced,
            false => SyncState::Stale,
        },
    )
}
