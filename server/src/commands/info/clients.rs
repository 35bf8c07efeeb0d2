//! INFO clients.

use tessera_shard::Shard;

use super::Report;

pub(super) fn section(report: &mut Report) {
    let clients = report.call.server.clients.all();
    let mut replicas = 0;
    let (mut blocked, mut watching, mut tracking, mut subscribed) = (0, 0, 0, 0);
    for client in &clients {
        let activity = client.activity.lock();
        replicas += usize::from(activity.is_replica);
        blocked += usize::from(activity.is_blocked || activity.is_paused);
        tracking += usize::from(activity.tracking.is_some());
        subscribed += usize::from(activity.is_subscribed());
        watching += usize::from(activity.watched_keys > 0);
    }
    report.field("connected_clients", clients.len() - replicas);
    report.field("cluster_connections", 0);
    report.field("maxclients", report.call.config.maxclients);
    report.field("blocked_clients", blocked);
    report.field("tracking_clients", tracking);
    report.field("pubsub_clients", subscribed);
    report.field("watching_clients", watching);
    report.sum("total_watched_keys", Shard::watched_keys);
    report.sum("total_blocking_keys", Shard::blocking_keys);
    report.sum("total_blocking_keys_on_nokey", Shard::blocking_keys_on_loss);
}
