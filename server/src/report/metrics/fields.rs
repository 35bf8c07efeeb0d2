//! The metrics that are fields of INFO and CLUSTER INFO, under the names that redis_exporter gives them.

use std::collections::BTreeMap;

use super::text::Page;

/// The sections of INFO that have such fields.
#[rustfmt::skip]
pub(super) const SECTIONS: [&str; 9] =
    ["Server", "Clients", "Memory", "Persistence", "Stats", "Replication", "CPU", "Cluster", "Search"];

/// The metric is `redis_`, the field's name, and this ending.
const BY_ENDING: [(&str, &str); 3] = [
    (
        "",
        "uptime_in_seconds process_id io_threads_active connected_clients cluster_connections \
         blocked_clients tracking_clients pubsub_clients watching_clients clients_in_timeout_table \
         total_watched_keys total_blocking_keys total_blocking_keys_on_nokey allocator_frag_ratio \
         allocator_frag_bytes allocator_rss_ratio allocator_rss_bytes mem_fragmentation_ratio \
         mem_fragmentation_bytes mem_clients_slaves mem_clients_normal number_of_cached_scripts \
         number_of_functions number_of_libraries active_defrag_running lazyfree_pending_objects \
         lazyfreed_objects async_loading rdb_changes_since_last_save rdb_bgsave_in_progress \
         rdb_last_bgsave_status aof_enabled aof_rewrite_in_progress aof_rewrite_scheduled \
         aof_last_bgrewrite_status aof_last_write_status aof_pending_rewrite aof_buffer_length \
         aof_pending_bio_fsync aof_delayed_fsync module_fork_in_progress module_fork_last_cow_size \
         pubsub_channels pubsub_patterns pubsubshard_channels tracking_total_keys tracking_total_items \
         tracking_total_prefixes slave_expires_tracked_keys unexpected_error_replies total_error_replies \
         dump_payload_sanitizations total_reads_processed total_writes_processed \
         io_threaded_reads_processed io_threaded_writes_processed instantaneous_eventloop_cycles_per_sec \
         instantaneous_eventloop_duration_usec connected_slaves slave_priority master_repl_offset \
         second_repl_offset repl_backlog_first_byte_offset cluster_enabled search_number_of_indexes \
         search_number_of_active_indexes_indexing search_total_num_docs_in_indexes \
         search_global_total_user",
    ),
    (
        "_bytes",
        "client_recent_max_input_buffer client_recent_max_output_buffer allocator_allocated \
         allocator_active allocator_resident allocator_muzzy total_system_memory mem_replication_backlog \
         mem_total_replication_buffers mem_aof_buffer mem_cluster_links \
         mem_overhead_db_hashtable_rehashing rdb_last_cow_size aof_last_cow_size aof_current_size \
         aof_base_size search_used_memory_indexes",
    ),
    (
        "_total",
        "rdb_saves rejected_connections expired_keys expired_subkeys evicted_keys evicted_clients \
         evicted_scripts keyspace_hits keyspace_misses migrate_cached_sockets eventloop_cycles \
         client_query_buffer_limit_disconnections client_output_buffer_limit_disconnections \
         reply_buffer_shrinks reply_buffer_expands acl_access_denied_auth acl_access_denied_cmd \
         acl_access_denied_key acl_access_denied_channel",
    ),
];

/// Fields, and their metrics.
#[rustfmt::skip]
const RENAMED: &[(&str, &str)] = &[
    ("maxclients", "redis_max_clients"),
    ("maxclients", "redis_config_maxclients"),
    ("maxmemory", "redis_memory_max_bytes"),
    ("maxmemory", "redis_config_maxmemory"),
    ("used_memory", "redis_memory_used_bytes"),
    ("used_memory_rss", "redis_memory_used_rss_bytes"),
    ("used_memory_peak", "redis_memory_used_peak_bytes"),
    ("used_memory_overhead", "redis_memory_used_overhead_bytes"),
    ("used_memory_startup", "redis_memory_used_startup_bytes"),
    ("used_memory_dataset", "redis_memory_used_dataset_bytes"),
    ("used_memory_lua", "redis_memory_used_lua_bytes"),
    ("used_memory_scripts", "redis_memory_used_scripts_bytes"),
    ("used_memory_scripts_eval", "redis_memory_used_scripts_eval_bytes"),
    ("used_memory_functions", "redis_memory_used_functions_bytes"),
    ("used_memory_vm_eval", "redis_memory_used_vm_eval_bytes"),
    ("used_memory_vm_functions", "redis_memory_used_vm_functions_bytes"),
    ("used_memory_vm_total", "redis_memory_used_vm_total"),
    ("mem_not_counted_for_evict", "redis_mem_not_counted_for_eviction_bytes"),
    ("loading", "redis_loading_dump_file"),
    ("rdb_last_save_time", "redis_rdb_last_save_timestamp_seconds"),
    ("rdb_last_bgsave_time_sec", "redis_rdb_last_bgsave_duration_sec"),
    ("rdb_current_bgsave_time_sec", "redis_rdb_current_bgsave_duration_sec"),
    ("rdb_last_load_keys_expired", "redis_rdb_last_load_expired_keys"),
    ("rdb_last_load_keys_loaded", "redis_rdb_last_load_loaded_keys"),
    ("aof_last_rewrite_time_sec", "redis_aof_last_rewrite_duration_sec"),
    ("aof_current_rewrite_time_sec", "redis_aof_current_rewrite_duration_sec"),
    // There are no forks, so the unit does not matter.
    ("latest_fork_usec", "redis_latest_fork_seconds"),
    ("total_connections_received", "redis_connections_received_total"),
    ("total_net_input_bytes", "redis_net_input_bytes_total"),
    ("total_net_output_bytes", "redis_net_output_bytes_total"),
    ("total_net_repl_input_bytes", "redis_net_repl_input_bytes_total"),
    ("total_net_repl_output_bytes", "redis_net_repl_output_bytes_total"),
    ("expired_stale_perc", "redis_expired_stale_percentage"),
    ("expired_time_cap_reached_count", "redis_expired_time_cap_reached_total"),
    ("expire_cycle_cpu_milliseconds", "redis_expire_cycle_cpu_time_ms_total"),
    ("total_eviction_exceeded_time", "redis_eviction_exceeded_time_ms_total"),
    ("current_eviction_exceeded_time", "redis_current_eviction_exceeded_time_ms"),
    ("active_defrag_hits", "redis_defrag_hits"),
    ("active_defrag_misses", "redis_defrag_misses"),
    ("active_defrag_key_hits", "redis_defrag_key_hits"),
    ("active_defrag_key_misses", "redis_defrag_key_misses"),
    ("eventloop_duration_sum", "redis_eventloop_duration_sum_usec_total"),
    ("eventloop_duration_cmd_sum", "redis_eventloop_duration_cmd_sum_usec_total"),
    ("sync_full", "redis_replica_resyncs_full"),
    ("sync_partial_ok", "redis_replica_partial_resync_accepted"),
    ("sync_partial_err", "redis_replica_partial_resync_denied"),
    ("repl_backlog_size", "redis_replication_backlog_bytes"),
    ("repl_backlog_active", "redis_repl_backlog_is_active"),
    ("repl_backlog_histlen", "redis_repl_backlog_history_bytes"),
    ("used_cpu_sys", "redis_cpu_sys_seconds_total"),
    ("used_cpu_user", "redis_cpu_user_seconds_total"),
    ("used_cpu_sys_children", "redis_cpu_sys_children_seconds_total"),
    ("used_cpu_user_children", "redis_cpu_user_children_seconds_total"),
    ("slowlog_commands_count", "tessera_slow_commands_total"),
    ("master_link_down_since_seconds", "tessera_master_link_down_seconds"),
    ("tessera_shards", "tessera_shards"),
    ("tessera_active_cores", "tessera_active_cores"),
    ("tessera_moved_connections", "tessera_moved_connections_total"),
    ("tessera_scripts_on_declared_keys", "tessera_scripts_on_declared_keys_total"),
    ("tessera_scripts_on_all_shards", "tessera_scripts_on_all_shards_total"),
];

#[rustfmt::skip]
const INSTANCE_LABELS: [&str; 8] =
    ["role", "redis_version", "redis_mode", "os", "maxmemory_policy", "tcp_port", "run_id", "process_id"];

/// A report's fields by name.
pub(super) struct Fields<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Fields<'a> {
    pub(super) fn of(report: &'a str) -> Self {
        let lines = report.lines();
        Self(lines.filter_map(|line| line.split_once(':')).collect())
    }

    /// It is empty if the field is absent.
    fn text(&self, field: &str) -> &'a str {
        self.0.get(field).unwrap_or(&"")
    }

    /// A field that is absent, or is no figure, gives no metric.
    fn export(&self, page: &mut Page, field: &str, name: &str, labels: &[(&str, &str)]) {
        let value = match self.text(field) {
            "ok" | "up" => "1",
            "err" | "fail" | "down" => "0",
            number if number.parse::<f64>().is_ok() => number,
            _ => return,
        };
        page.with_labels(name, format_args!("The field {field}."), labels, value);
    }

    pub(super) fn export_info(&self, page: &mut Page) {
        let labels = INSTANCE_LABELS.map(|field| (field, self.text(field)));
        page.with_labels("redis_instance_info", "Always 1.", &labels, 1);
        let labels = [
            ("version", self.text("tessera_version")),
            ("io_driver", self.text("io_driver")),
        ];
        page.with_labels("tessera_build_info", "Always 1.", &labels, 1);
        for (ending, fields) in BY_ENDING {
            for field in fields.split(' ') {
                self.export(page, field, &format!("redis_{field}{ending}"), &[]);
            }
        }
        for (field, name) in RENAMED {
            self.export(page, field, name, &[]);
        }
        if self.text("role") == "slave" {
            self.export_link(page);
        }
    }

    fn export_link(&self, page: &mut Page) {
        let [host, port] = ["master_host", "master_port"].map(|field| (field, self.text(field)));
        let labels = [host, port, ("read_only", self.text("slave_read_only"))];
        page.with_labels("redis_slave_info", "1 on a replica.", &labels, 1);
        for (field, name) in [
            ("master_link_status", "redis_master_link_up"),
            ("master_sync_in_progress", "redis_master_sync_in_progress"),
            ("slave_repl_offset", "redis_slave_repl_offset"),
            (
                "master_last_io_seconds_ago",
                "redis_master_last_io_seconds_ago",
            ),
        ] {
            self.export(page, field, name, &[host, port]);
        }
    }

    pub(super) fn export_cluster_info(&self, page: &mut Page) {
        for field in self.0.keys() {
            let name = match *field {
                "cluster_stats_messages_sent" => "redis_cluster_messages_sent_total",
                "cluster_stats_messages_received" => "redis_cluster_messages_received_total",
                "cluster_etcd_link_status" => "tessera_etcd_link_up",
                // These are text, whatever they look like.
                "cluster_etcd_error" | "cluster_fail_reason" | "cluster_awaited_replicas" => {
                    continue;
                }
                _ => &format!("redis_{field}"),
            };
            self.export(page, field, name, &[]);
        }
        let has_error = u8::from(self.0.contains_key("cluster_etcd_error"));
        let help = "1 while CLUSTER INFO has cluster_etcd_error.";
        page.single("tessera_etcd_error", help, has_error);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generated_docs::assert_current;

    #[test]
    fn the_monitoring_page_is_current() {
        let quoted = |field| format!("`{field}`");
        let mut tables = "| Metric | For each of these fields |\n|---|---|\n".to_owned();
        for (ending, fields) in BY_ENDING {
            let fields = Vec::from_iter(fields.split(' ').map(quoted)).join(", ");
            tables += &format!("| `redis_FIELD{ending}` | {fields} |\n");
        }
        tables += "\n| Metric | Field |\n|---|---|\n";
        for (field, name) in RENAMED {
            tables += &format!("| `{name}` | `{field}` |\n");
        }
        assert_current("monitoring.md", "page_is_current", &tables);
    }
}
