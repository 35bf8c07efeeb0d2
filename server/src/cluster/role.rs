//! Has replication follow this node's role, and reads from it and from the disk what the machine needs.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tessera_shard::OwnedArgs;

use super::file::Seal;
use super::machine::{Facts, Feed, Posture, Role};
use super::node::Keeps;
use super::position::Position;
use super::sign::Standing;
use super::{Address, Node};
use crate::commands::registry;
use crate::config::Config;
use crate::config::persistence::Fsync;
use crate::gate::Conditions;
use crate::order::News;
use crate::persistence;
use crate::replication::{self, Phase};
use crate::server::Server;
use crate::session::Errand;

/// A handover waits this long at most for a MIGRATE under way.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);

/// `before` is the role that was last assumed.
pub(super) fn assume(server: &Server, Posture { view, role, .. }: &Posture, before: Option<Role>) {
    let (cluster, me) = (&server.cluster, &view.myself);
    match *role {
        Role::Wait(_) => {}
        Role::Lead(lineage) => {
            if before != Some(*role) {
                replication::set_id_prefix(server, &lineage.to_string());
                replication::promote(server);
            }
            // Its data must have a position even while no replica is connected.
            let is_compared = view.replicas(me.id).next().is_some() || !me.importing.is_empty();
            replication::keep_history(server, is_compared);
            if !me.slots.is_empty() || !me.importing.is_empty() {
                cluster.holds_copy.store(false, Relaxed);
            }
        }
        Role::Follow(id) => {
            let Some(Address { ip, port, .. }) = view.members.get(&id).map(|it| it.address.clone())
            else {
                return;
            };
            let followed = server.replication.primary().map(|(address, _)| address);
            // A new link would not know that this node was in sync, which an election asks.
            let has_moved =
                followed.as_ref() != Some(&(ip.clone(), port)) && !view.failed.contains(&id);
            if before != Some(*role) || followed.is_none() || has_moved {
                cluster.holds_copy.store(true, Relaxed);
                if let Err(error) = replication::follow(server, (ip, port), None) {
                    tracing::warn!("Cannot start to replicate node {id}: {error}");
                }
            }
        }
    }
}

/// Starts over, if the link has stopped at something that it could not apply.
pub(super) fn retry(server: &Server) -> std::io::Result<()> {
    match server.replication.primary() {
        Some((address, link)) if link.fault.is_some() => replication::follow(server, address, None),
        _ => Ok(()),
    }
}

fn offset(server: &Server) -> u64 {
    server.replication.read(|state| state.history.offset())
}

/// An offset that the node has reached. Only a primary and its replica know each other's.
pub(crate) fn known_offset(server: &Server, me: &Node, node: &Node) -> u64 {
    let has_synced =
        || (server.replication.primary()).is_some_and(|(_, link)| link.changed_at.is_some());
    if node.id == me.id || (me.primary == Some(node.id) && has_synced()) {
        return offset(server);
    }
    server.replication.read(|state| {
        let links = (state.replicas.iter()).filter(|replica| replica.node() == Some(node.id));
        links
            .filter_map(|link| link.acknowledged)
            .max()
            .unwrap_or(0)
    })
}

/// Waits for every command that has been let in, and gives the offset after their writes.
fn final_offset(server: &Server) -> u64 {
    let (sender, passed) = crossbeam_channel::bounded(1);
    server.fence(move |_| _ = sender.send(()));
    passed.recv().expect("every fence is passed");
    server.replication.ask_for_acknowledgements(server)
}

/// The same, once no MIGRATE has keys left to remove. Writes must be paused.
pub(super) fn drain(server: &Server) -> Option<u64> {
    let began = Instant::now();
    // An heir must show that it is still there.
    server.replication.forget_last_request();
    final_offset(server);
    while !server.migrations.is_idle() {
        (began.elapsed() < DRAIN_PATIENCE).then_some(())?;
        std::thread::sleep(Duration::from_millis(2));
    }
    Some(final_offset(server))
}

/// Deletes the keys of a node that has been a replica and is none now.
pub(super) fn drop_copy(server: &Server) {
    if server.cluster.holds_copy.swap(false, Relaxed) {
        server.stations[0].tell(News::Errand(Errand {
            entry: registry().get(b"flushall").expect("it is in the table"),
            database: 0,
            args: OwnedArgs::default(),
        }));
        final_offset(server);
    }
}

fn keeps(config: &Config) -> Keeps {
    match &config.persistence {
        settings if settings.appendonly => Keeps::Journal,
        settings if settings.save.points.is_empty() => Keeps::Nothing,
        _ => Keeps::Snapshots,
    }
}

fn in_stream(place: Option<(String, u64)>) -> Option<Position> {
    place.and_then(|(id, offset)| Position::in_stream(&id, offset))
}

pub(super) fn stored_position(config: &Config) -> Option<Position> {
    in_stream(persistence::stored_position(config))
}

pub(super) fn position(server: &Server) -> Option<Position> {
    in_stream(replication::position(server))
}

/// What makes it sure that the append-only file has every write that was acknowledged.
pub(super) fn journal_seal(server: &Server, config: &Config) -> Option<Seal> {
    let settings = &config.persistence;
    let is_sound = !server.gate.conditions().contains(Conditions::AOF_FAILED);
    (settings.appendonly && is_sound && server.persistence.status.lock().is_aof_whole)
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
    Running(Option<Position>),
    Ended {
        is_empty: bool,
    },
}

/// How good the data is at this moment. A restarted primary replaces this node's data on that word,
/// so it is never taken from a copy: the node may have acknowledged writes since any earlier moment.
pub(super) fn assess_data(server: &Server) -> (Standing, Option<Position>) {
    let first_load = *server.cluster.first_load.lock();
    // It is read first, so that a standing never vouches for a position from before a sync.
    let standing = link_standing(server, &server.config(), offset(server));
    let position = match first_load {
        FirstLoad::Running(stored) => position(server).or(stored),
        FirstLoad::Ended { .. } => position(server),
    };
    let unsynced = match (first_load, position) {
        (FirstLoad::Ended { is_empty: true }, None) => Standing::Empty,
        _ => Standing::Unsynced,
    };
    (standing.unwrap_or(unsynced), position)
}

/// Gathers the machine's facts.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) address: Option<Address>,
    /// Such a replica declines to take over, so that a shard that is stopped whole keeps its primary.
    pub(super) is_stopping: bool,
    has_seen_load_end: bool,
}

impl Survey {
    /// Tells once that the keys can be counted.
    pub(super) fn take_end_of_load(&mut self, server: &Server) -> bool {
        let has_ended =
            !self.has_seen_load_end && !server.gate.conditions().contains(Conditions::LOADING);
        self.has_seen_load_end |= has_ended;
        has_ended
    }

    pub(super) fn facts(&self, server: &Server) -> Facts {
        let (config, (standing, position)) = (server.config(), assess_data(server));
        let is_first_load = matches!(*server.cluster.first_load.lock(), FirstLoad::Running(_));
        let (offset, feeds) = server.replication.read(|state| {
            let online = state.replicas.iter().filter(|replica| replica.is_online());
            let feeds = online.filter_map(|replica| {
                let (acknowledged, silence) =
                    (replica.acknowledged?, replica.acknowledged_at.elapsed());
                Some((
                    replica.node()?,
                    Feed {
                        acknowledged,
                        silence,
                    },
                ))
            });
            (state.history.offset(), feeds.collect())
        });
        Facts {
            node_timeout: Duration::from_millis(config.cluster.node_timeout),
            declines: config.cluster.replica_no_failover || self.is_stopping,
            keeps: keeps(&config),
            address: self.address.clone(),
            is_loading: is_first_load || server.gate.conditions().contains(Conditions::LOADING),
            standing,
            position,
            offset,
            feeds,
            awaits_replicas: server.moves.awaits_heirs(),
        }
    }
}

/// Present for a replica that has caught up through its link.
fn link_standing(server: &Server, config: &Config, offset: u64) -> Option<Standing> {
    let (_, link) = (server.replication.primary())
        .filter(|(_, link)| link.fault.is_none() && offset >= link.catch_up_offset)?;
    let (settings, since) = (&config.cluster, link.changed_at?);
    let factor = u64::from(settings.replica_validity_factor);
    // A lease outlasts its holder by a timeout, or by about two seconds if that is more.
    let limit = Duration::from_millis(settings.node_timeout.max(2000).saturating_mul(factor + 1));
    Some(
        match link.phase == Phase::Connected || factor == 0 || since.elapsed() <= limit {
            true => Standing::Synced,
            false => Standing::Stale,
        },
    )
}
