//! Puts a new topology into force, at one place in the order of commands.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tessera_shard::Routes;

use super::tenure::Footing;
use super::{View, moves, role};
use crate::server::Server;

/// `routes` are absent if they stay the same. It waits for the shards, which a slow script may hold
/// for long.
pub(super) fn carry_out(
    server: &Server,
    view: &Arc<View>,
    routes: Option<Arc<Routes>>,
    footing: Footing,
) {
    let cluster = &server.cluster;
    let set_routes = || match &routes {
        Some(routes) => set_routes(server, view.clone(), routes),
        None => cluster.set_view(view.clone()),
    };
    // A new node may have the address of a lost one, whose replicas still call there.
    let me = &view.myself;
    let has_part =
        me.primary.is_some() || !me.slots.is_empty() || view.replicas(me.id).next().is_some();
    let may_feed = has_part && !matches!(footing, Footing::Unknown);
    // Writes are let in last, and shut out first.
    if let Footing::Replica = footing {
        set_routes();
        role::assume(server, view);
        cluster.tenure.set_footing(footing);
    } else {
        cluster.tenure.set_footing(footing);
        role::assume(server, view);
        set_routes();
    }
    cluster.may_feed.store(may_feed, Relaxed);
}

fn set_routes(server: &Server, view: Arc<View>, routes: &Arc<Routes>) {
    server.with_all_shards(|db| {
        let cluster = &server.cluster;
        // A client that is redirected and then asks for the slots must get the new ones.
        cluster.set_view(view);
        moves::set_routes(server, db, routes);
    });
}
