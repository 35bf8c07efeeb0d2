//! INFO clients.

use super::Report;

pub(super) fn section(report: &mut Report) {
    let clients = report.server.clients.all();
    let (diagnosis, now) = (report.server.diagnosis, report.now());
    let (mut input, mut output) = (
        diagnosis.largest_input.get(now),
        diagnosis.largest_output.get(now),
    );
    let (mut replicas, mut timed) = (0, 0);
    let (mut blocked, mut watching, mut tracking, mut subscribed) = (0, 0, 0, 0);
    for client in &clients {
        let activity = client.activity.lock();
        replicas += usize::from(activity.is_replica);
        blocked += usize::from(activity.is_blocked || activity.is_paused);
        timed += usize::from(activity.has_timeout);
        input = input.max(activity.input_memory);
        output = output.max(activity.output_bytes);
        tracking += usize::from(activity.tracking.is_some());
        subscribed += usize::from(activity.is_subscribed());
        watching += usize::from(activity.watched_keys > 0);
    }
    report.field("connected_clients", clients.len() - replicas);
    report.field("cluster_connections", 0);
    report.field("maxclients", report.config.maxclients);
    report.field("client_recent_max_input_buffer", input);
    report.field("client_recent_max_output_buffer", output);
    report.field("blocked_clients", blocked);
    report.field("tracking_clients", tracking);
    report.field("pubsub_clients", subscribed);
    report.field("watching_clients", watching);
    report.field("clients_in_timeout_table", timed);
    report.sum("total_watched_keys", |shard| shard.watched_keys);
    report.sum("total_blocking_keys", |shard| shard.blocking_keys);
    report.sum("total_blocking_keys_on_nokey", |shard| {
        shard.blocking_keys_on_loss
    });
}
