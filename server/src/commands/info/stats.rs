//! INFO stats.

use tessera_shard::{Topic, subscribed_names};

use super::Report;
use crate::diagnosis::Counter;

pub(super) fn section(report: &mut Report) {
    let rate = |counter| report.call.server.diagnosis.counters.rate(counter);
    let kilobytes = |counter| format!("{:.2}", rate(counter) / 1024.0);
    let ops = rate(Counter::Commands) as u64;
    let [input, output] = [Counter::NetInputBytes, Counter::NetOutputBytes].map(kilobytes);
    report.total("total_connections_received", Counter::ConnectionsReceived);
    report.total("total_commands_processed", Counter::Commands);
    report.field("instantaneous_ops_per_sec", ops);
    report.total("total_net_input_bytes", Counter::NetInputBytes);
    report.total("total_net_output_bytes", Counter::NetOutputBytes);
    report.total("total_net_repl_input_bytes", Counter::ReplicationInputBytes);
    report.total(
        "total_net_repl_output_bytes",
        Counter::ReplicationOutputBytes,
    );
    report.field("instantaneous_input_kbps", input);
    report.field("instantaneous_output_kbps", output);
    report.total("rejected_connections", Counter::RejectedConnections);
    report.total("sync_full", Counter::FullSyncs);
    report.total("sync_partial_ok", Counter::PartialSyncs);
    report.total("sync_partial_err", Counter::RefusedPartialSyncs);
    report.sum("expired_subkeys", |shard| shard.stats.expired_subkeys);
    report.sum("expired_subkeys_active", |shard| {
        shard.stats.expired_subkeys_active
    });
    report.sum("expired_keys", |shard| shard.stats.expired_keys);
    report.sum("expired_keys_active", |shard| {
        shard.stats.expired_keys_active
    });
    report.sum("evicted_keys", |shard| shard.stats.evicted_keys);
    report.total("evicted_clients", Counter::EvictedClients);
    report.total("evicted_scripts", Counter::EvictedScripts);
    report.sum("keyspace_hits", |shard| shard.stats.keyspace_hits);
    report.sum("keyspace_misses", |shard| shard.stats.keyspace_misses);
    for (field, topic) in ["pubsub_channels", "pubsub_patterns", "pubsubshard_channels"]
        .into_iter()
        .zip(Topic::ALL)
    {
        report.field(field, subscribed_names(report.shards, topic).len());
    }
    report.sum("tracking_total_keys", |shard| shard.tracking_census().keys);
    report.sum("tracking_total_items", |shard| {
        shard.tracking_census().items
    });
    report.field(
        "tracking_total_prefixes",
        report.shards[0].tracking_census().prefixes,
    );
    report.field("total_forks", 0);
    super::diagnosis::totals(report);
    report.total("total_reads_processed", Counter::Reads);
    report.total("total_writes_processed", Counter::Writes);
    report.total(
        "client_query_buffer_limit_disconnections",
        Counter::QueryBufferDisconnections,
    );
    report.total(
        "client_output_buffer_limit_disconnections",
        Counter::OutputBufferDisconnections,
    );
    report.total("eventloop_cycles", Counter::Turns);
    report.total("acl_access_denied_auth", Counter::DeniedLogins);
    report.total("acl_access_denied_cmd", Counter::DeniedCommands);
    report.total("acl_access_denied_key", Counter::DeniedKeys);
    report.total("acl_access_denied_channel", Counter::DeniedChannels);
    report.total("acl_access_denied_tls_cert", Counter::DeniedCertificates);
    report.total("tessera_scripts_on_declared_keys", Counter::ConfinedScripts);
    report.total("tessera_scripts_on_all_shards", Counter::UnconfinedScripts);
}
