//! INFO memory.

use std::sync::atomic::Ordering::Relaxed;

use nix::sys::sysinfo::sysinfo;

use super::{Report, percent};
use crate::order::BASE_MEMORY;
use crate::report::Memory;

pub(super) fn section(report: &mut Report) {
    let (server, config) = (report.server, report.config);
    let memory = Memory::read(server, report.shards);
    let dataset: usize = report.shards.iter().map(|shard| shard.usage.dataset).sum();
    let (used, scripts) = (memory.used(), memory.scripts);
    let ratio = |part: usize, whole: usize| part as f64 / whole.max(1) as f64;
    report.size("used_memory", used as u64);
    report.size("used_memory_peak", memory.peak as u64);
    report.field(
        "used_memory_peak_perc",
        format!("{:.2}%", 100.0 * ratio(used, memory.peak)),
    );
    report.field("used_memory_overhead", used.saturating_sub(dataset));
    report.field("used_memory_startup", BASE_MEMORY);
    report.field("used_memory_dataset", dataset);
    let share = percent(dataset as u64, used.saturating_sub(BASE_MEMORY) as u64);
    report.field("used_memory_dataset_perc", format!("{share}%"));
    report.field("allocator_allocated", memory.allocated);
    if let (Some(resident), Some(heap)) = (memory.resident, memory.anonymous) {
        report.size("used_memory_rss", resident as u64);
        // As in a Redis without jemalloc, every resident page of the heap counts as active.
        report.field("allocator_active", heap);
        report.field("allocator_resident", heap);
        report.zeros(&["allocator_muzzy"]);
        for (name, part, whole) in [
            ("allocator_frag", heap, memory.allocated),
            ("allocator_rss", heap, heap),
            ("rss_overhead", resident, heap),
            ("mem_fragmentation", resident, used),
        ] {
            report.field(
                &format!("{name}_ratio"),
                format!("{:.2}", ratio(part, whole)),
            );
            report.field(&format!("{name}_bytes"), part as i64 - whole as i64);
        }
    }
    if let Ok(system) = sysinfo() {
        report.size("total_system_memory", system.ram_total());
    }
    report.size("used_memory_lua", scripts.eval_states as u64);
    report.field("used_memory_vm_eval", scripts.eval_states);
    report.field("used_memory_vm_functions", scripts.function_state);
    report.size("used_memory_vm_total", scripts.states() as u64);
    report.size("used_memory_scripts", scripts.sources() as u64);
    report.field("used_memory_scripts_eval", scripts.script_sources);
    report.field("used_memory_functions", scripts.library_sources);
    report.field("number_of_cached_scripts", server.scripts.cache.len());
    let catalog = server.scripts.functions.catalog.lock();
    report.field("number_of_functions", catalog.function_count());
    report.field("number_of_libraries", catalog.libraries.len());
    report.size("maxmemory", config.keyspace.maxmemory as u64);
    report.field("maxmemory_policy", config.policy_name());
    report.field("mem_not_counted_for_evict", memory.not_counted());
    report.field("mem_replication_backlog", memory.backlog);
    report.field(
        "mem_total_replication_buffers",
        memory.backlog + memory.replicas,
    );
    report.field("mem_clients_slaves", memory.replicas);
    report.field("mem_clients_normal", memory.clients);
    report.field("mem_aof_buffer", memory.journal);
    let resharding = &server.cluster.resharding;
    for (buffer, bytes) in [
        ("output_buffer", &resharding.output_bytes),
        ("input_buffer", &resharding.input_bytes),
        ("input_buffer_peak", &resharding.peak_input_bytes),
    ] {
        report.field(
            &format!("mem_cluster_slot_migration_{buffer}"),
            bytes.load(Relaxed),
        );
    }
    report.zeros(&["mem_cluster_links", "mem_overhead_db_hashtable_rehashing"]);
    report.field("mem_allocator", "mimalloc");
    report.field(
        "active_defrag_running",
        u8::from(crate::host::allocator::is_fragmented()),
    );
    report.field("lazyfree_pending_objects", server.reclaimer.pending());
    report.field("lazyfreed_objects", server.reclaimer.freed());
    for (owner, bytes) in memory.owners() {
        report.field(&format!("tessera_mem_{owner}"), bytes);
    }
}
