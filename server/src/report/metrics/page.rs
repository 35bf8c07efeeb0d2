//! The metrics. Those that redis_exporter also has go by its names and labels, so that existing
//! dashboards can use them.

use std::collections::BTreeMap;

use tessera_shard::{Census, Millis, Reading};

use super::commands;
use super::fields::{Fields, SECTIONS};
use super::text::Page;
use crate::client::Conditions;
use crate::cluster::View;
use crate::config::Config;
use crate::diagnosis::ShardLoad;
use crate::host::HostMemory;
use crate::host::process::clock_micros;
use crate::report::info::{Report, keyspace};
use crate::report::{Memory, cluster, health};
use crate::server::Server;

/// So many databases are listed even if they are empty.
const LISTED_DATABASES: usize = 16;
/// No more databases than this have series, and no more replicas.
const MAX_LISTED: usize = 256;

/// A metric's name and description, and how to read it from a `T`.
pub(super) type Metric<T> = (&'static str, &'static str, fn(&T) -> f64);

#[rustfmt::skip]
const SHARDS: [Metric<ShardLoad>; 9] = [
    ("tessera_shard_keys", "Keys on a shard.", |load| load.contents.reading.as_ref().map_or(0, |it| it.keys()) as f64),
    ("tessera_shard_dataset_bytes", "Bytes of its keys and values.", |load| load.contents.reading.as_ref().map_or(0, |it| it.usage.dataset) as f64),
    ("tessera_shard_commands_total", "Commands, or their keys' pieces, that it has run.", |load| load.commands as f64),
    ("tessera_shard_busy_seconds_total", "Time spent running them.", |load| load.busy.as_secs_f64()),
    ("tessera_shard_queue_depth", "Batches that wait for it.", |load| load.queue_depth as f64),
    ("tessera_shard_rendezvous_total", "Rendezvous that it has joined.", |load| load.rendezvous as f64),
    ("tessera_shard_rendezvous_seconds_total", "Time spent in them, waiting included.", |load| load.in_rendezvous.as_secs_f64()),
    ("tessera_shard_report_age_seconds", "The age of its figures about keys.", |load| load.contents.age().as_secs_f64()),
    ("tessera_shard_stall_seconds", "Time since it last began any work, which grows while it is stuck.", |load| load.stall.as_secs_f64()),
];

#[rustfmt::skip]
const CLUSTER: [Metric<View>; 6] = [
    ("tessera_cluster_own_slots", "Slots that this node owns.", |view| view.myself.slots.len() as f64),
    ("tessera_cluster_migrating_slots", "Slots that SETSLOT has marked as leaving it.", |view| view.myself.migrating.len() as f64),
    ("tessera_cluster_importing_slots", "Slots that SETSLOT has marked as coming to it.", |view| view.myself.importing.len() as f64),
    ("tessera_cluster_failed_nodes", "Members that have failed.", |view| view.failed.len() as f64),
    ("tessera_cluster_syncing_nodes", "Replicas that have yet to get their primaries' data.", |view| view.syncing.len() as f64),
    ("tessera_cluster_own_replicas", "This node's replicas that are neither.", |view| {
        let is_fit = |id| !view.failed.contains(id) && !view.syncing.contains(id);
        view.replicas(view.myself.id).filter(|node| is_fit(&node.id)).count() as f64
    }),
];

pub(super) fn render(server: &Server) -> String {
    let (config, loads, micros) = (server.config.get(), server.order.loads(), clock_micros());
    let readings = loads.iter().map(|load| load.contents.reading.as_deref());
    let (shards, mut page) = (Vec::from_iter(readings.flatten()), Page::default());
    let info = Report::new(server, &config, micros, &shards).sections(|it| SECTIONS.contains(&it));
    state(&mut page, server);
    Fields::of(&info).export_info(&mut page);
    for (_, threads) in config.matching([&b"io-threads"[..]].into_iter()) {
        let help = "The io-threads setting, which has no effect.";
        page.single("redis_config_io_threads", help, threads.escape_ascii());
    }
    memory(&mut page, server, &shards);
    databases(&mut page, &config, &shards, micros / 1000);
    replicas(&mut page, server);
    if let (Ok(info), Ok(view)) = (cluster::info(server, &config), server.cluster.view()) {
        Fields::of(&info).export_cluster_info(&mut page);
        for (name, help, read) in CLUSTER {
            page.single(name, help, read(&view));
        }
    }
    commands::calls(&mut page, server.diagnosis, &config);
    commands::incidents(&mut page, server.diagnosis);
    for (name, help, read) in SHARDS {
        page.labelled(name, help, "shard", loads.iter().map(read).enumerate());
    }
    page.0
}

fn state(page: &mut Page, server: &Server) {
    let causes = health::CAUSES.map(|(name, explain)| (name, u8::from(explain(server).is_some())));
    let is_ready = causes.iter().all(|(_, holds)| *holds == 0);
    let is_behind = server.gate.conditions().intersects(Conditions::BEHIND);
    #[rustfmt::skip]
    let gauges = [
        ("redis_up", "Always 1.", 1),
        ("redis_start_time_seconds", "When the server started.", server.started_at / 1000),
        ("tessera_writers_waiting", "1 while writes wait for a snapshot, the journal or listeners.", is_behind.into()),
        ("tessera_ready", "1 while /healthz is 200.", is_ready.into()),
    ];
    for (name, help, value) in gauges {
        page.single(name, help, value);
    }
    page.labelled(
        "tessera_unready",
        "1 for each reason why it is not.",
        "cause",
        causes,
    );
}

fn memory(page: &mut Page, server: &Server, shards: &[&Reading]) {
    let owners = Memory::read(server, shards).owners();
    page.labelled("tessera_memory_bytes", "Memory by owner.", "owner", owners);
    let help = "The cgroup's limit, or else the machine's memory.";
    page.single(
        "tessera_memory_limit_bytes",
        help,
        HostMemory::read().bytes(),
    );
}

#[rustfmt::skip]
const DATABASES: [Metric<(Census, Millis)>; 3] = [
    ("redis_db_keys", "Keys in a database.", |(census, _)| census.keys as f64),
    ("redis_db_keys_expiring", "Those that have a deadline.", |(census, _)| census.with_deadline as f64),
    ("redis_db_avg_ttl_seconds", "Their mean time to live.", |(census, now)| keyspace::mean_ttl(census, *now) as f64 / 1000.0),
];

fn databases(page: &mut Page, config: &Config, shards: &[&Reading], now: Millis) {
    let mut databases = keyspace::databases(shards);
    for number in 0..config.keyspace.databases.min(LISTED_DATABASES) {
        databases.entry(number as u16).or_default();
    }
    for (name, help, read) in DATABASES {
        let values = (databases.iter().take(MAX_LISTED))
            .map(|(number, census)| (format!("db{number}"), read(&(*census, now))));
        page.labelled(name, help, "db", values);
    }
}

#[rustfmt::skip]
const REPLICAS: [(&str, &str); 3] = [
    ("redis_connected_slave_offset_bytes", "The offset that a replica has acknowledged."),
    ("redis_connected_slave_lag_seconds", "Time since it did."),
    ("tessera_connected_slave_lag_bytes", "How much of the stream an online replica has yet to acknowledge."),
];

fn replicas(page: &mut Page, server: &Server) {
    // Replicas choose their addresses, so two can have the same. The later one is shown.
    let replicas = server.replication.read(|state| {
        BTreeMap::from_iter(state.replicas.iter().take(MAX_LISTED).map(|replica| {
            let seconds = replica.acknowledged_at.elapsed().as_secs();
            let offset = replica.acknowledged.unwrap_or(0);
            let behind = (replica.acknowledged).map(|it| state.history.offset().saturating_sub(it));
            let figures = match replica.is_online() {
                true => [offset, seconds, behind.unwrap_or(0)],
                false => [offset, 0, 0],
            };
            ((replica.address(), replica.state()), figures)
        }))
    });
    for (at, (name, help)) in REPLICAS.into_iter().enumerate() {
        page.simple_family(name, help);
        for (((ip, port), state), figures) in &replicas {
            let port = port.to_string();
            let labels = [
                ("slave_ip", &**ip),
                ("slave_port", &port),
                ("slave_state", state),
            ];
            page.sample(name, &labels, figures[at]);
        }
    }
}
