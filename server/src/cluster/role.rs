//! Has replication follow this node's record, and reads from it what an election needs.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tessera_shard::OwnedArgs;

use super::election::Standing;
use super::{Node, View};
use crate::commands::registry;
use crate::gate::Conditions;
use crate::order::News;
use crate::replication::{self, Phase};
use crate::server::Server;
use crate::session::Errand;

pub(super) fn assume(server: &Server, view: &View) {
    let (cluster, me) = (&server.cluster, &view.myself);
    let mut followed = cluster.followed.lock();
    let Some(id) = me.primary else {
        if followed.take().is_some() {
            replication::promote(server);
        }
        if !me.slots.is_empty() || !me.importing.is_empty() {
            cluster.holds_copy.store(false, Relaxed);
        }
        return;
    };
    let Some(primary) = view.members.get(&id).filter(|_| view.is_confirmed) else {
        return;
    };
    let address = (primary.address.ip.clone(), primary.address.port);
    let has_moved = (server.replication.primary()).is_none_or(|(known, _)| known != address);
    // A new link would not know that this node was in sync, which an election asks.
    if *followed != Some(id) || (has_moved && !view.failed.contains(&id)) {
        cluster.holds_copy.store(true, Relaxed);
        match replication::follow(server, address, None) {
            Ok(()) => *followed = Some(id),
            Err(error) => tracing::warn!("Cannot start to replicate node {id}: {error}"),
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

pub(super) fn offset(server: &Server) -> u64 {
    server.replication.read(|state| state.history.offset())
}

/// An offset that the node has reached. Only a primary and its replica know each other's.
pub(crate) fn known_offset(server: &Server, me: &Node, node: &Node) -> u64 {
    if node.id == me.id || (me.primary == Some(node.id) && has_synced(server)) {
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

/// Whether the link to the primary has ever been up.
pub(super) fn has_synced(server: &Server) -> bool {
    (server.replication.primary()).is_some_and(|(_, link)| link.changed_at.is_some())
}

/// Waits for every command that has been let in, and gives the offset after them.
pub(super) fn final_offset(server: &Server) -> u64 {
    let (sender, answer) = crossbeam_channel::bounded(1);
    server.fence(move |server| _ = server.note(move |server| sender.send(offset(server))));
    answer
        .recv()
        .expect("every fence is passed and every note runs")
}

pub(super) fn is_loading(server: &Server) -> bool {
    server.gate.conditions().contains(Conditions::LOADING)
}

/// It may wait for the shards.
pub(super) fn standing(server: &Server) -> Standing {
    let (settings, link) = (&server.config().cluster, server.replication.primary());
    let link = link
        .map(|(_, link)| link)
        .filter(|link| link.fault.is_none());
    let Some((phase, since)) = link.and_then(|link| Some((link.phase, link.changed_at?))) else {
        let is_empty = !is_loading(server) && server.with_all_shards(|db| db.key_count() == 0);
        return if is_empty {
            Standing::Empty
        } else {
            Standing::Unsynced
        };
    };
    let factor = u64::from(settings.replica_validity_factor);
    // A lease outlasts its holder by a timeout, or by about two seconds if that is more.
    let limit = Duration::from_millis(settings.node_timeout.max(2000).saturating_mul(factor + 1));
    match phase == Phase::Connected || factor == 0 || since.elapsed() <= limit {
        true => Standing::Synced,
        false => Standing::Stale,
    }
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
