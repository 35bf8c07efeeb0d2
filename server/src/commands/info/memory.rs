//! INFO memory.

use nix::sys::sysinfo::sysinfo;

use super::{Call, Report};
use crate::process::resident_bytes;
use crate::replication::{stream_memory, transfer_memory};

pub(super) fn section(report: &mut Report) {
    let Call { server, config, .. } = *report.call;
    let used = server.budget.used() as u64;
    let peak = used.max(server.budget.peak() as u64);
    let dataset: u64 = report
        .shards
        .iter()
        .map(|shard| shard.usage().dataset as u64)
        .sum();
    let ratio = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
    report.size("used_memory", used);
    report.size("used_memory_peak", peak);
    report.field(
        "used_memory_peak_perc",
        format!("{:.2}%", 100.0 * ratio(used, peak)),
    );
    report.field("used_memory_overhead", used.saturating_sub(dataset));
    report.field("used_memory_dataset", dataset);
    if let Some(resident) = resident_bytes() {
        report.size("used_memory_rss", resident);
        report.field(
            "mem_fragmentation_ratio",
            format!("{:.2}", ratio(resident, used)),
        );
        report.field("mem_fragmentation_bytes", resident as i64 - used as i64);
    }
    if let Ok(system) = sysinfo() {
        report.size("total_system_memory", system.ram_total());
    }
    report.field("number_of_cached_scripts", server.scripts.cache.len());
    let catalog = server.scripts.functions.catalog.lock();
    report.field("number_of_functions", catalog.function_count());
    report.field("number_of_libraries", catalog.libraries.len());
    report.size("maxmemory", config.keyspace.maxmemory as u64);
    report.field("maxmemory_policy", config.policy_name());
    report.field("mem_not_counted_for_evict", 0);
    let backlog = stream_memory();
    let kept = backlog.min(config.replication.backlog_size.0);
    let buffers = backlog + transfer_memory();
    report.field("mem_replication_backlog", kept);
    report.field("mem_total_replication_buffers", buffers);
    report.field("mem_clients_slaves", buffers - kept);
    report.field("mem_allocator", "mimalloc");
    report.field(
        "active_defrag_running",
        u8::from(crate::allocator::is_fragmented()),
    );
    report.field("lazyfree_pending_objects", server.reclaimer.pending());
    report.field("lazyfreed_objects", server.reclaimer.freed());
}
