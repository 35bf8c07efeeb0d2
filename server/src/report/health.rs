//! Whether the server can serve, and whether a restart would help. Nothing here shows a key or a value.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::cluster;
use crate::client::Conditions;
use crate::server::Server;

/// The default of `busy-reply-threshold`.
const BUSY_AFTER: Duration = Duration::from_secs(5);

/// A cause's name, and a function that explains it while it holds.
type Cause = (&'static str, fn(&Server) -> Option<&'static str>);

/// Each reason why the server may not be ready.
#[rustfmt::skip]
pub(super) const CAUSES: [Cause; 10] = [
    ("loading", |server| holds(server, Conditions::LOADING).then_some("the data is being loaded")),
    ("stopping", |server| is_stopping(server).then_some("a shutdown is under way")),
    ("unsynced", unsynced),
    ("replication-stopped", replication_stopped),
    ("stale", |server| holds(server, Conditions::STALE)
        .then_some("the link to the primary is down, and replica-serve-stale-data is off")),
    ("disk", disk),
    ("replicas", |server| holds(server, Conditions::LACKS_REPLICAS)
        .then_some("writes are refused, since there are fewer replicas than min-replicas-to-write")),
    ("cluster", cluster_down),
    ("paused", |server| holds(server, Conditions::ALL_PAUSED).then_some("CLIENT PAUSE holds all commands")),
    ("busy", busy),
];

/// A line for each cause that holds.
pub(super) fn why_unready(server: &Server) -> String {
    let line = |(name, explain): &Cause| Some(format!("{name}: {}\n", explain(server)?));
    CAUSES.iter().filter_map(line).collect()
}

/// A line if a restart would help.
pub(super) fn why_dead(server: &Server) -> Option<String> {
    let timeout = server.config.get().diagnosis.liveness_timeout;
    let (shard, stall) = longest_stall(server)?;
    (1..=stall.as_secs()).contains(&timeout).then(|| {
        let seconds = stall.as_secs();
        format!("stuck: shard {shard} has begun no work for {seconds} s\n")
    })
}

fn holds(server: &Server, conditions: Conditions) -> bool {
    server.gate.conditions().contains(conditions)
}

fn is_stopping(server: &Server) -> bool {
    server.is_stopping.load(Relaxed) || server.persistence.is_stopping()
}

/// A load and a shutdown's save hold the shards for as long as they need, and a restart would undo them.
fn longest_stall(server: &Server) -> Option<(usize, Duration)> {
    let stalls = (server.diagnosis.shards.iter()).map(|gauges| gauges.stall());
    let longest = stalls.enumerate().max_by_key(|(_, stall)| *stall);
    longest.filter(|_| !holds(server, Conditions::LOADING) && !is_stopping(server))
}

fn unsynced(server: &Server) -> Option<&'static str> {
    let (_, link) = server.replication.primary()?;
    if link.changed_at.is_none() {
        return Some("this replica has yet to get its primary's data");
    }
    let offset = server.replication.read(|state| state.history.offset());
    (offset < link.catch_up_offset).then_some("this replica has yet to catch up with its primary")
}

fn replication_stopped(server: &Server) -> Option<&'static str> {
    let (_, link) = server.replication.primary()?;
    (link.fault.is_some() || holds(server, Conditions::DIVERGED))
        .then_some("this replica cannot apply what its primary sent; see INFO replication")
}

fn disk(server: &Server) -> Option<&'static str> {
    if holds(server, Conditions::AOF_FAILED) {
        return Some("writes get MISCONF, since the append-only file cannot be written");
    }
    holds(server, Conditions::SAVE_FAILED)
        .then_some("writes get MISCONF, since the last snapshot failed")
}

fn cluster_down(server: &Server) -> Option<&'static str> {
    let view = server.cluster.view().ok()?;
    let reason = cluster::fail_reason(server, &server.config.get(), &view)?;
    match view.members.len() == 1 && view.myself.slots.is_empty() {
        true => Some("this node has no slots, and has yet to join a cluster"),
        false => Some(reason),
    }
}

fn busy(server: &Server) -> Option<&'static str> {
    if server.scripts.busy.kind().is_some() {
        return Some("a script has run past busy-reply-threshold");
    }
    (longest_stall(server)?.1 >= BUSY_AFTER).then_some("a shard is stuck in a command")
}
