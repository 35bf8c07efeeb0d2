//! INFO stats.

use super::{Report, percent};
use crate::diagnosis::{Counter, clock};

pub(super) fn section(report: &mut Report) {
    let rate = |counter| report.server.diagnosis.counters.rate(counter);
    let kilobytes = |counter| format!("{:.2}", rate(counter) / 1024.0);
    let ops = rate(Counter::Commands) as u64;
    let rates = [
        ("input", Counter::NetInputBytes),
        ("output", Counter::NetOutputBytes),
        ("input_repl", Counter::ReplicationInputBytes),
        ("output_repl", Counter::ReplicationOutputBytes),
    ]
    .map(|(name, counter)| (name, kilobytes(counter)));
    // As in Redis, this INFO is not among them yet.
    let commands = (report.server.diagnosis.counters.total(Counter::Commands)).saturating_sub(1);
    report.total("total_connections_received", Counter::ConnectionsReceived);
    report.field("total_commands_processed", commands);
    report.field("instantaneous_ops_per_sec", ops);
    report.total("total_net_input_bytes", Counter::NetInputBytes);
    report.total("total_net_output_bytes", Counter::NetOutputBytes);
    report.total("total_net_repl_input_bytes", Counter::ReplicationInputBytes);
    report.total(
        "total_net_repl_output_bytes",
        Counter::ReplicationOutputBytes,
    );
    for (name, rate) in rates {
        report.field(&format!("instantaneous_{name}_kbps"), rate);
    }
    report.total("rejected_connections", Counter::RejectedConnections);
    report.total("sync_full", Counter::FullSyncs);
    report.total("sync_partial_ok", Counter::PartialSyncs);
    report.total("sync_partial_err", Counter::RefusedPartialSyncs);
    expiry(report);
    report.sum("evicted_keys", |shard| shard.stats.evicted_keys);
    report.total("evicted_clients", Counter::EvictedClients);
    report.total("evicted_scripts", Counter::EvictedScripts);
    let over_limit = report.server.diagnosis.over_limit.get();
    report.field("total_eviction_exceeded_time", over_limit.total);
    report.field("current_eviction_exceeded_time", over_limit.current);
    report.sum("keyspace_hits", |shard| shard.stats.keyspace_hits);
    report.sum("keyspace_misses", |shard| shard.stats.keyspace_misses);
    report.sum("pubsub_channels", |shard| shard.subscribed_names[0]);
    report.sum("pubsub_patterns", |shard| shard.subscribed_names[1]);
    report.sum("pubsubshard_channels", |shard| shard.subscribed_names[2]);
    report.sum("tracking_total_keys", |shard| shard.tracking.keys);
    report.sum("tracking_total_items", |shard| shard.tracking.items);
    report.field(
        "tracking_total_prefixes",
        report
            .shards
            .first()
            .map_or(0, |shard| shard.tracking.prefixes),
    );
    report.zeros(&["latest_fork_usec", "total_forks", "migrate_cached_sockets"]);
    report.sum("slave_expires_tracked_keys", |shard| shard.local_deadlines);
    defragmentation(report);
    report.total("unexpected_error_replies", Counter::UnexpectedErrors);
    report.sum("dump_payload_sanitizations", |shard| {
        shard.stats.checked_payloads
    });
    super::diagnosis::totals(report);
    report.total("total_reads_processed", Counter::Reads);
    report.total("total_writes_processed", Counter::Writes);
    for (name, counter) in [("reads", Counter::Reads), ("writes", Counter::Writes)] {
        let total = report.server.diagnosis.counters.total(counter);
        let threaded = if report.shards.len() > 1 { total } else { 0 };
        report.field(&format!("io_threaded_{name}_processed"), threaded);
    }
    report.total(
        "client_query_buffer_limit_disconnections",
        Counter::QueryBufferDisconnections,
    );
    report.total(
        "client_output_buffer_limit_disconnections",
        Counter::OutputBufferDisconnections,
    );
    report.zeros(&["reply_buffer_shrinks", "reply_buffer_expands"]);
    turns(report);
    report.total("acl_access_denied_auth", Counter::DeniedLogins);
    report.total("acl_access_denied_cmd", Counter::DeniedCommands);
    report.total("acl_access_denied_key", Counter::DeniedKeys);
    report.total("acl_access_denied_channel", Counter::DeniedChannels);
    report.total("acl_access_denied_tls_cert", Counter::DeniedCertificates);
    report.total("tessera_scripts_on_declared_keys", Counter::ConfinedScripts);
    report.total("tessera_scripts_on_all_shards", Counter::UnconfinedScripts);
    report.field("tessera_active_cores", report.server.clients.active.count());
    report.total("tessera_spreads", Counter::Spreads);
    report.total("tessera_gathers", Counter::Gathers);
    report.total("tessera_moved_connections", Counter::MovedConnections);
}

fn expiry(report: &mut Report) {
    report.sum("expired_subkeys", |shard| shard.stats.expired_subkeys);
    report.sum("expired_subkeys_active", |shard| {
        shard.stats.expired_subkeys_active
    });
    report.sum("expired_keys", |shard| shard.stats.expired_keys);
    report.sum("expired_keys_active", |shard| {
        shard.stats.expired_keys_active
    });
    let shards = report.shards;
    let stale: usize = shards.iter().map(|shard| shard.stale_keys).sum();
    let censuses = shards.iter().flat_map(|shard| &shard.databases);
    let volatile: usize = censuses.map(|(_, census)| census.with_deadline).sum();
    report.field("expired_stale_perc", percent(stale as u64, volatile as u64));
    report.sum("expired_time_cap_reached_count", |shard| {
        shard.stats.unfinished_sweeps
    });
    let ticks = report.server.diagnosis.counters.total(Counter::ExpiryTicks);
    report.field(
        "expire_cycle_cpu_milliseconds",
        clock::duration(ticks).as_millis(),
    );
}

fn defragmentation(report: &mut Report) {
    report.sum("active_defrag_hits", |shard| shard.stats.defragmented[1]);
    report.sum("active_defrag_misses", |shard| shard.stats.defragmented[0]);
    report.sum("active_defrag_key_hits", |shard| {
        shard.stats.defragmented_keys[1]
    });
    report.sum("active_defrag_key_misses", |shard| {
        shard.stats.defragmented_keys[0]
    });
    let fragmented = report.server.diagnosis.fragmented.get();
    report.field("total_active_defrag_time", fragmented.total);
    report.field("current_active_defrag_time", fragmented.current);
}

/// Redis's event loop is the turns of all cores together.
fn turns(report: &mut Report) {
    let diagnosis = report.server.diagnosis;
    let (counters, micros) = (&diagnosis.counters, |ticks| {
        clock::duration(ticks).as_micros()
    });
    let busy = diagnosis.shards.iter().map(|gauges| gauges.busy());
    let (turns, ticks) = (
        counters.rate(Counter::Turns),
        counters.rate(Counter::TurnTicks),
    );
    report.total("eventloop_cycles", Counter::Turns);
    report.field(
        "eventloop_duration_sum",
        micros(counters.total(Counter::TurnTicks)),
    );
    report.field("eventloop_duration_cmd_sum", micros(busy.sum()));
    report.field("instantaneous_eventloop_cycles_per_sec", turns as u64);
    report.field(
        "instantaneous_eventloop_duration_usec",
        micros((ticks / turns.max(1.0)) as u64),
    );
}
