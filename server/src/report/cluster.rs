//! This node's account of its cluster, for CLUSTER INFO, the metrics and readiness.

use tessera_shard::CommandResult;

use crate::cluster::{Id, View};
use crate::config::Config;
use crate::server::Server;

/// Why this node, as a primary, has no tenure.
fn halt(server: &Server) -> Option<&'static str> {
    let tenure = &server.cluster.tenure;
    tenure.current().is_none().then(|| tenure.halt().reason())
}

/// Why the node answers CLUSTERDOWN, if it does.
pub(super) fn fail_reason(server: &Server, config: &Config, view: &View) -> Option<&'static str> {
    halt(server).or((view.is_down(&config.cluster)).then_some("some slots are not served"))
}

/// The text of CLUSTER INFO.
pub(crate) fn info(server: &Server, config: &Config) -> CommandResult<String> {
    let view = server.cluster.view()?;
    let (assigned, failed) = view.coverage();
    let owners = view.members.values().filter(|node| !node.slots.is_empty());
    let status = server.cluster.status.lock();
    let reason = fail_reason(server, config, &view);
    let state = if reason.is_some() { "fail" } else { "ok" };
    let etcd = if status.follows_etcd { "up" } else { "down" };
    let is_migrating = server.cluster.resharding.is_active();
    let trims = server.cluster.moves.trims();
    #[rustfmt::skip]
    let fields: [(&str, &dyn ToString); 19] = [
        ("state", &state),
        ("slots_assigned", &assigned),
        ("slots_ok", &(assigned - failed)),
        ("slots_pfail", &0),
        ("slots_fail", &failed),
        ("known_nodes", &view.members.len()),
        ("size", &owners.count()),
        ("current_epoch", &view.current_epoch()),
        ("my_epoch", &view.epoch_of(&view.myself)),
        ("stats_messages_sent", &0),
        ("stats_messages_received", &0),
        ("slot_migration_active_tasks", &u8::from(is_migrating)),
        ("slot_migration_active_trim_running", &u8::from(trims.is_running)),
        ("slot_migration_active_trim_current_job_keys", &trims.keys),
        ("slot_migration_active_trim_current_job_trimmed", &trims.removed),
        ("slot_migration_stats_active_trim_started", &trims.started),
        ("slot_migration_stats_active_trim_completed", &trims.completed),
        ("slot_migration_stats_active_trim_cancelled", &trims.cancelled),
        ("etcd_link_status", &etcd),
    ];
    let lines = fields.map(|(name, value)| format!("cluster_{name}:{}\r\n", value.to_string()));
    let awaited = status
        .awaited
        .iter()
        .map(Id::to_string)
        .collect::<Vec<_>>()
        .join(",");
    let explanations = [
        ("etcd_error", status.trouble.as_deref()),
        ("fail_reason", reason),
        (
            "awaited_replicas",
            halt(server)
                .and(Some(&*awaited))
                .filter(|it| !it.is_empty()),
        ),
    ];
    // Clients split these lines at blanks and colons.
    let explanations = explanations.into_iter().filter_map(|(name, text)| {
        let words = text?.split(|it: char| it == ':' || it.is_whitespace() || it.is_control());
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        Some(format!("cluster_{name}:{}\r\n", words.join("-")))
    });
    Ok(lines.into_iter().chain(explanations).collect())
}
