//! Puts a new topology into force, at one place in the order of commands.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tessera_shard::Routes;

use super::View;
use crate::order::{News, Notice};
use crate::server::Server;

/// It waits for the shards, which a slow script may hold for long.
pub(super) fn carry_out(server: &Server, view: Arc<View>, routes: &Arc<Routes>) {
    server.with_all_shards(|db| {
        let cluster = &server.cluster;
        // A client that is redirected and then asks for the slots must get the new ones.
        cluster.set_view(view);
        *cluster.routes.write() = routes.clone();
        for (word, bits) in cluster.open.iter().zip(routes.open) {
            word.store(bits, Relaxed);
        }
        for (client, channel) in db.set_routes(routes) {
            server.tell(client, News::Notice(client, Notice::ChannelMoved(channel)));
        }
    });
}
