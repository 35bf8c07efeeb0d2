//! INFO. It has those of Redis's fields that mean something here, under Redis's names.

use std::fmt::{Display, Write};
use std::{env, fs};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::sysinfo::sysinfo;
use nix::sys::time::TimeVal;
use nix::sys::utsname::uname;
use tessera_protocol::Reply;
use tessera_shard::{
    Args, Census, Command, CommandResult, Db, Flags as F, Reach, Shard, Topic, subscribed_names,
};

use super::{Action, Call};
use crate::server::REDIS_VERSION;
use crate::stats::Counter;

pub(super) static COMMANDS: &[Command<Action>] =
    &[Command::new("info", -1, Action::Sequenced(info))
        .flags(&[F::LOADING, F::STALE])
        .reach(Reach::All)
        .categories(&["dangerous"])
        .tips(&[
            "nondeterministic_output",
            "request_policy:all_shards",
            "response_policy:special",
        ])
        .doc(
            "[section [section ...]]",
            "Reports the server's state and counters.",
        )];

type Section = fn(&mut Report);

const SECTIONS: [(&str, Section); 10] = [
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory),
    ("Persistence", persistence),
    ("Stats", stats),
    ("Replication", replication),
    ("CPU", cpu),
    // The section lists loaded modules, and there are none.
    ("Modules", |_| {}),
    ("Cluster", |report| report.field("cluster_enabled", 0)),
    ("Keyspace", keyspace),
];

/// INFO [section ...]
fn info(call: &mut Call, db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    let is_named = |name: &str| { args }.any(|arg| arg.eq_ignore_ascii_case(name.as_bytes()));
    let wants_all = args.is_empty() || ["default", "all", "everything"].into_iter().any(is_named);
    for shard in db.shards() {
        call.server.budget.update(shard, None);
    }
    let mut report = Report {
        call,
        shards: db.shards(),
        text: String::new(),
    };
    for (title, section) in SECTIONS {
        if wants_all || is_named(title) {
            let gap = if report.text.is_empty() { "" } else { "\r\n" };
            report.text += &format!("{gap}# {title}\r\n");
            section(&mut report);
        }
    }
    reply.verbatim(report.text);
    Ok(())
}

struct Report<'a> {
    call: &'a Call<'a>,
    shards: &'a [Box<Shard>],
    text: String,
}

impl Report<'_> {
    fn field(&mut self, name: &str, value: impl Display) {
        // A line break, in a path for example, would forge a field.
        let value = value.to_string().replace(['\r', '\n'], " ");
        write!(self.text, "{name}:{value}\r\n").expect("a string takes any text");
    }

    /// A number of bytes, and the same for people.
    fn size(&mut self, name: &str, bytes: u64) {
        self.field(name, bytes);
        self.field(&format!("{name}_human"), human(bytes));
    }

    fn sum<T: Display + std::iter::Sum>(&mut self, name: &str, of: fn(&Shard) -> T) {
        self.field(name, self.shards.iter().map(|shard| of(shard)).sum::<T>());
    }

    fn total(&mut self, name: &str, counter: Counter) {
        self.field(name, self.call.server.stats.total(counter));
    }
}

fn human(bytes: u64) -> String {
    match bytes.checked_ilog2().unwrap_or(0) as usize / 10 {
        power @ 1..=5 => {
            let unit = ["K", "M", "G", "T", "P"][power - 1];
            format!("{:.2}{unit}", bytes as f64 / (1u64 << (10 * power)) as f64)
        }
        _ => format!("{bytes}B"),
    }
}

fn server(report: &mut Report) {
    let Call { server, config, .. } = *report.call;
    report.field("redis_version", REDIS_VERSION);
    report.field("tessera_version", env!("CARGO_PKG_VERSION"));
    report.field("redis_mode", "standalone");
    if let Ok(system) = uname() {
        let parts = [system.sysname(), system.release(), system.machine()];
        report.field("os", parts.map(|part| part.to_string_lossy()).join(" "));
    }
    report.field("arch_bits", usize::BITS);
    report.field("multiplexing_api", "io_uring");
    report.field("process_id", std::process::id());
    report.field("process_supervised", "no");
    report.field("run_id", &server.run_id);
    report.field("tcp_port", config.port);
    report.field("server_time_usec", report.call.micros);
    let uptime = (report.call.now() - server.started_at).max(0) / 1000;
    report.field("uptime_in_seconds", uptime);
    report.field("uptime_in_days", uptime / (24 * 3600));
    report.field("hz", config.hz);
    report.field("configured_hz", config.hz);
    report.field(
        "executable",
        env::current_exe().unwrap_or_default().display(),
    );
    report.field(
        "config_file",
        config.file.clone().unwrap_or_default().display(),
    );
    report.field("tessera_shards", server.shards());
}

fn clients(report: &mut Report) {
    let clients = report.call.server.clients.all();
    let (mut blocked, mut watching, mut tracking, mut subscribed) = (0, 0, 0, 0);
    for client in &clients {
        let activity = client.activity.lock();
        blocked += usize::from(activity.is_blocked);
        tracking += usize::from(activity.tracking.is_some());
        subscribed += usize::from(activity.is_subscribed());
        watching += usize::from(activity.watched_keys > 0);
    }
    report.field("connected_clients", clients.len());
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

fn resident_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let (_, rest) = status.split_once("VmRSS:")?;
    Some(rest.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

fn memory(report: &mut Report) {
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
    report.field("mem_allocator", "mimalloc");
    report.field("active_defrag_running", 0);
    report.field("lazyfree_pending_objects", server.reclaimer.pending());
    report.field("lazyfreed_objects", server.reclaimer.freed());
}

/// Nothing is ever saved or loaded.
fn persistence(report: &mut Report) {
    report.field("loading", 0);
    report.field("async_loading", 0);
    report.sum("rdb_changes_since_last_save", |shard| shard.changes);
    report.field("rdb_bgsave_in_progress", 0);
    report.field("rdb_saves", 0);
    report.field("aof_enabled", 0);
    report.field("aof_rewrite_in_progress", 0);
    report.field("aof_rewrite_scheduled", 0);
}

fn stats(report: &mut Report) {
    let rate = |counter| report.call.server.stats.rate(counter);
    let kilobytes = |counter| format!("{:.2}", rate(counter) / 1024.0);
    let ops = rate(Counter::Commands) as u64;
    let [input, output] = [Counter::NetInputBytes, Counter::NetOutputBytes].map(kilobytes);
    report.total("total_connections_received", Counter::ConnectionsReceived);
    report.total("total_commands_processed", Counter::Commands);
    report.field("instantaneous_ops_per_sec", ops);
    report.total("total_net_input_bytes", Counter::NetInputBytes);
    report.total("total_net_output_bytes", Counter::NetOutputBytes);
    report.field("instantaneous_input_kbps", input);
    report.field("instantaneous_output_kbps", output);
    report.total("rejected_connections", Counter::RejectedConnections);
    report.sum("expired_subkeys", |shard| shard.stats.expired_subkeys);
    report.sum("expired_subkeys_active", |shard| {
        shard.stats.expired_subkeys_active
    });
    report.sum("expired_keys", |shard| shard.stats.expired_keys);
    report.sum("expired_keys_active", |shard| {
        shard.stats.expired_keys_active
    });
    report.sum("evicted_keys", |shard| shard.stats.evicted_keys);
    report.field("evicted_clients", 0);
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
    report.total("total_error_replies", Counter::ErrorReplies);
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
    report.total("tessera_scripts_on_declared_keys", Counter::ConfinedScripts);
    report.total("tessera_scripts_on_all_shards", Counter::UnconfinedScripts);
}

/// The server is a master that has never had a replica.
fn replication(report: &mut Report) {
    report.field("role", "master");
    report.field("connected_slaves", 0);
    report.field("master_failover_state", "no-failover");
    report.field("master_repl_offset", 0);
    report.field("repl_backlog_active", 0);
}

fn cpu(report: &mut Report) {
    let seconds = |time: TimeVal| format!("{}.{:06}", time.tv_sec(), time.tv_usec());
    for (suffix, who) in [
        ("", UsageWho::RUSAGE_SELF),
        ("_children", UsageWho::RUSAGE_CHILDREN),
    ] {
        if let Ok(usage) = getrusage(who) {
            report.field(
                &format!("used_cpu_sys{suffix}"),
                seconds(usage.system_time()),
            );
            report.field(
                &format!("used_cpu_user{suffix}"),
                seconds(usage.user_time()),
            );
        }
    }
}

fn keyspace(report: &mut Report) {
    let mut databases: Vec<Census> = Vec::new();
    for (number, census) in report
        .shards
        .iter()
        .flat_map(|shard| shard.census().enumerate())
    {
        databases.resize(databases.len().max(number + 1), Census::default());
        let total = &mut databases[number];
        total.keys += census.keys;
        total.with_deadline += census.with_deadline;
        total.with_inner_deadlines += census.with_inner_deadlines;
        total.deadline_sum += census.deadline_sum;
    }
    for (number, census) in databases
        .iter()
        .enumerate()
        .filter(|(_, census)| census.keys > 0)
    {
        let (keys, expires, inner) = (
            census.keys,
            census.with_deadline,
            census.with_inner_deadlines,
        );
        let mean_deadline = census.deadline_sum / expires.max(1) as i128;
        let mean_ttl = (mean_deadline - i128::from(report.call.now())).max(0);
        let line = format!("keys={keys},expires={expires},avg_ttl={mean_ttl},subexpiry={inner}");
        report.field(&format!("db{number}"), line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_in_redis() {
        let sizes = [0, 1023, 1_023_808, 13_230_080, 25_273_532_416, 1 << 60].map(human);
        let expected = [
            "0B",
            "1023B",
            "999.81K",
            "12.62M",
            "23.54G",
            "1152921504606846976B",
        ];
        assert_eq!(sizes, expected);
    }
}
