//! The metrics, in Prometheus's text format. Those that redis_exporter also has go by its names and
//! labels, so that existing dashboards can use them.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use tessera_shard::Stats;

use crate::client::Conditions;
use crate::diagnosis::{Counter, ShardLoad, Totals};
use crate::host::process::clock_millis;
use crate::persistence::Task;
use crate::report::Memory;
use crate::server::Server;

/// The upper bounds of the latency histogram's buckets, in microseconds.
const BOUNDS: [u64; 8] = [1, 4, 16, 128, 1024, 8192, 65_536, 1_048_576];

/// A metric's name and description, and how to read it from a `T`.
type Metric<T> = (&'static str, &'static str, fn(&T) -> f64);

#[rustfmt::skip]
const COUNTERS: [(&str, &str, Counter); 5] = [
    ("redis_connections_received_total", "Connections accepted.", Counter::ConnectionsReceived),
    ("redis_rejected_connections_total", "Connections refused.", Counter::RejectedConnections),
    ("redis_commands_processed_total", "Commands run.", Counter::Commands),
    ("redis_net_input_bytes_total", "Bytes read from clients.", Counter::NetInputBytes),
    ("redis_net_output_bytes_total", "Bytes sent to clients.", Counter::NetOutputBytes),
];

#[rustfmt::skip]
const KEYSPACE: [Metric<Stats>; 4] = [
    ("redis_keyspace_hits_total", "Reads that found their key.", |stats| stats.keyspace_hits as f64),
    ("redis_keyspace_misses_total", "Reads that did not.", |stats| stats.keyspace_misses as f64),
    ("redis_expired_keys_total", "Keys removed at their deadline.", |stats| stats.expired_keys as f64),
    ("redis_evicted_keys_total", "Keys removed for maxmemory.", |stats| stats.evicted_keys as f64),
];

#[rustfmt::skip]
const COMMANDS: [Metric<Totals>; 4] = [
    ("redis_commands_total", "Calls of a command.", |totals| totals.calls as f64),
    ("redis_commands_duration_seconds_total", "Time spent running it.", |totals| totals.time().as_secs_f64()),
    ("redis_commands_rejected_calls_total", "Requests refused before they ran.", |totals| totals.rejected as f64),
    ("redis_commands_failed_calls_total", "Calls that ended in an error.", |totals| totals.failed as f64),
];

#[rustfmt::skip]
const SHARDS: [Metric<ShardLoad>; 8] = [
    ("tessera_shard_keys", "Keys on a shard.", |load| load.contents.keys() as f64),
    ("tessera_shard_dataset_bytes", "Bytes of its keys and values.", |load| load.contents.dataset as f64),
    ("tessera_shard_commands_total", "Commands, or their keys' pieces, that it has run.", |load| load.commands as f64),
    ("tessera_shard_busy_seconds_total", "Time spent running them.", |load| load.busy.as_secs_f64()),
    ("tessera_shard_queue_depth", "Batches that wait for it.", |load| load.queue_depth as f64),
    ("tessera_shard_rendezvous_total", "Rendezvous that it has joined.", |load| load.rendezvous as f64),
    ("tessera_shard_rendezvous_seconds_total", "Time spent in them, waiting included.", |load| load.in_rendezvous.as_secs_f64()),
    ("tessera_shard_report_age_seconds", "Time since its last background step, which grows while it is stuck.", |load| load.contents.age().as_secs_f64()),
];

pub(super) fn render(server: &Server) -> String {
    let (mut page, loads) = (Page::default(), server.order.loads());
    process(&mut page, server);
    memory(&mut page, server);
    keyspace(&mut page, &loads);
    persistence(&mut page, server);
    commands(&mut page, server);
    incidents(&mut page, server);
    for (name, help, read) in SHARDS {
        page.labelled(name, help, "shard", loads.iter().map(read).enumerate());
    }
    page.0
}

fn process(page: &mut Page, server: &Server) {
    let (config, clients) = (server.config.get(), server.clients.all());
    let blocked = (clients.iter()).filter(|client| client.activity.lock().is_blocked);
    let uptime = (clock_millis() - server.started_at).max(0) / 1000;
    let is_loading = server.gate.conditions().contains(Conditions::LOADING);
    #[rustfmt::skip]
    let gauges = [
        ("redis_up", "Always 1.", 1),
        ("redis_uptime_in_seconds", "Time since the start.", uptime as usize),
        ("redis_loading_dump_file", "1 while data is being loaded.", is_loading.into()),
        ("redis_connected_clients", "Open connections.", clients.len()),
        ("redis_blocked_clients", "Clients in a blocking command.", blocked.count()),
        ("redis_config_maxclients", "The maxclients setting.", config.maxclients),
    ];
    for (name, help, value) in gauges {
        page.single(name, help, value);
    }
    for (name, help, counter) in COUNTERS {
        page.single(name, help, server.diagnosis.counters.total(counter));
    }
}

fn memory(page: &mut Page, server: &Server) {
    let memory = Memory::read(server);
    #[rustfmt::skip]
    let gauges = [
        ("redis_memory_used_bytes", "The data, and the buffers in use.", memory.used()),
        ("redis_memory_used_peak_bytes", "The most that it has been.", memory.peak),
        ("redis_mem_not_counted_for_eviction_bytes", "The part of it that maxmemory does not limit.", memory.not_counted()),
        ("redis_memory_max_bytes", "The maxmemory setting.", server.config.get().keyspace.maxmemory),
        ("redis_allocator_allocated_bytes", "All that the process has allocated.", memory.allocated),
    ];
    for (name, help, value) in gauges {
        page.single(name, help, value);
    }
    if let Some(bytes) = memory.resident {
        page.single("redis_memory_used_rss_bytes", "Resident memory.", bytes);
    }
    page.labelled(
        "tessera_memory_bytes",
        "Memory by owner.",
        "owner",
        memory.owners(),
    );
}

fn keyspace(page: &mut Page, loads: &[ShardLoad]) {
    let contents = || loads.iter().map(|load| &load.contents);
    for (name, help, read) in KEYSPACE {
        page.single(
            name,
            help,
            contents().map(|held| read(&held.stats)).sum::<f64>(),
        );
    }
    let mut databases = BTreeMap::from([(0, [0, 0])]);
    for (number, census) in contents().flat_map(|held| &held.databases) {
        let [keys, expiring] = databases.entry(*number).or_default();
        *keys += census.keys;
        *expiring += census.with_deadline;
    }
    let metrics = [
        ("redis_db_keys", "Keys in a database."),
        ("redis_db_keys_expiring", "Those that have a deadline."),
    ];
    for (at, (name, help)) in metrics.into_iter().enumerate() {
        let counts = (databases.iter()).map(|(number, counts)| (format!("db{number}"), counts[at]));
        page.labelled(name, help, "db", counts);
    }
}

fn persistence(page: &mut Page, server: &Server) {
    let status = server.persistence.status.lock().clone();
    let is_under_way = |task| {
        server
            .persistence
            .tasks(|agenda| agenda.position(task) == Some(0))
    };
    let is_appending = server.config.get().persistence.appendonly;
    let is_failing = server.gate.conditions().contains(Conditions::AOF_FAILED);
    #[rustfmt::skip]
    let gauges = [
        ("redis_rdb_changes_since_last_save", "Changes that the last snapshot lacks.", server.order.changes().saturating_sub(status.changes_saved)),
        ("redis_rdb_last_save_timestamp_seconds", "When it was saved.", status.saved_at as u64 / 1000),
        ("redis_rdb_bgsave_in_progress", "1 during a save.", is_under_way(Task::Save).into()),
        ("redis_rdb_last_bgsave_status", "0 if the last save failed.", (status.saves.failures == 0).into()),
        ("redis_aof_enabled", "The appendonly setting.", is_appending.into()),
        ("redis_aof_rewrite_in_progress", "1 during a rewrite.", is_under_way(Task::Rewrite).into()),
        ("redis_aof_last_bgrewrite_status", "0 if the last rewrite failed.", (status.rewrites.failures == 0).into()),
        ("redis_aof_last_write_status", "0 while the append-only file cannot be written.", (!is_failing).into()),
    ];
    for (name, help, value) in gauges {
        page.single(name, help, value);
    }
    if is_appending {
        page.single(
            "redis_aof_current_size_bytes",
            "The size of all its parts.",
            status.aof_size,
        );
        page.single(
            "redis_aof_base_size_bytes",
            "What that was after the last rewrite.",
            status.aof_base_size,
        );
    }
}

fn commands(page: &mut Page, server: &Server) {
    let commands = server.diagnosis.commands.totals();
    for (name, help, read) in COMMANDS {
        let values = (commands.iter()).map(|(entry, totals)| (entry.command.name, read(totals)));
        page.labelled(name, help, "cmd", values);
    }
    let name = "tessera_command_duration_usec";
    page.family(
        name,
        "histogram",
        "Microseconds that a command's calls took.",
    );
    let [bucket, sum, count] = ["bucket", "sum", "count"].map(|part| format!("{name}_{part}"));
    for (entry, totals) in &commands {
        let Some(histogram) = totals.histogram() else {
            continue;
        };
        let command = ("cmd", entry.command.name);
        for bound in BOUNDS {
            let calls = histogram.count_between(0, bound * 1000);
            page.sample(&bucket, &[command, ("le", &bound.to_string())], calls);
        }
        page.sample(&bucket, &[command, ("le", "+Inf")], histogram.len());
        page.sample(&sum, &[command], totals.time().as_micros());
        page.sample(&count, &[command], histogram.len());
    }
}

fn incidents(page: &mut Page, server: &Server) {
    let diagnosis = server.diagnosis;
    let errors = diagnosis.errors.by_code();
    page.labelled(
        "redis_errors_total",
        "Error replies by code.",
        "err",
        errors,
    );
    let (length, logged) = {
        let slowlog = diagnosis.slowlog.lock();
        (slowlog.records.len(), slowlog.sums.count)
    };
    page.single("redis_slowlog_length", "Entries in the slow log.", length);
    page.single(
        "tessera_slow_commands_total",
        "Commands that were slow enough for it.",
        logged,
    );
    let events = diagnosis.latency.lock();
    let spikes = (events.all()).map(|(event, series)| (event, series.latest().1 as f64 / 1000.0));
    let name = "redis_latency_spike_duration_seconds";
    page.labelled(name, "An event's latest spike.", "event_name", spikes);
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.0 += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
    }

    /// By convention, a counter's name tells that it is one.
    fn simple_family(&mut self, name: &str, help: &str) {
        let is_counter = name.ends_with("_total");
        self.family(name, if is_counter { "counter" } else { "gauge" }, help);
    }

    fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: impl Display) {
        self.0 += name;
        for (at, (label, text)) in labels.iter().enumerate() {
            let text = (text.replace('\\', "\\\\").replace('"', "\\\"")).replace('\n', "\\n");
            self.0 += &format!("{}{label}=\"{text}\"", if at == 0 { '{' } else { ',' });
        }
        let end = if labels.is_empty() { "" } else { "}" };
        writeln!(self.0, "{end} {value}").expect("a string takes any text");
    }

    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.simple_family(name, help);
        self.sample(name, &[], value);
    }

    fn labelled(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        self.simple_family(name, help);
        for (text, value) in values {
            self.sample(name, &[(label, &text.to_string())], value);
        }
    }
}
