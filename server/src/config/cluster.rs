//! The settings of cluster mode.

use std::net::IpAddr;

use tessera_shard::{Outage, SlotStats};

use super::Config;
use super::persistence::ShutdownOptions;
use super::setting::Syntax::{Checked, Choice, Choices, Flag, Integer, Memory, Text};
use super::setting::{Binding, Setting};
use super::table::{BYTES, COUNT, INT, PATH, field, inert};
use super::values::{Value, worded_value};

const NO_BUS: &str = "There is no cluster bus";
const VALKEY_ONLY: &str = "A cluster has only database 0, and a node has one address for clients and other nodes, so cluster mode refuses any value but the default";
const NO_REPLICA_MIGRATION: &str = "Replicas stay with the primary that they were given";

/// Each field is the setting of that name after `cluster-`. `cluster-enabled` is among the shards'.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) config_file: String,
    pub(crate) name: String,
    etcd: String,
    pub(crate) etcd_user: String,
    pub(crate) etcd_password: String,
    pub(crate) etcd_ca_cert_file: String,
    pub(crate) etcd_cert_file: String,
    pub(crate) etcd_key_file: String,
    pub(crate) node_timeout: u64,
    pub(crate) replica_no_failover: bool,
    pub(crate) replica_validity_factor: u32,
    pub(crate) announce_ip: String,
    pub(crate) announce_port: u16,
    pub(crate) announce_tls_port: u16,
    pub(crate) announce_hostname: String,
    preferred_endpoint_type: Endpoint,
    pub(crate) require_full_coverage: bool,
    allow_reads_when_down: bool,
    allow_pubsubshard_when_down: bool,
    pub(crate) migration: MigrationSettings,
}

/// Each field is the setting of that name after `cluster-slot-migration-`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MigrationSettings {
    pub(crate) handoff_max_lag_bytes: usize,
    pub(crate) write_pause_timeout: u64,
    pub(crate) sync_buffer_drain_timeout: u64,
    pub(crate) max_archived_tasks: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            config_file: "nodes.conf".into(),
            name: "default".into(),
            etcd: String::new(),
            etcd_user: String::new(),
            etcd_password: String::new(),
            etcd_ca_cert_file: String::new(),
            etcd_cert_file: String::new(),
            etcd_key_file: String::new(),
            node_timeout: 15_000,
            replica_no_failover: false,
            replica_validity_factor: 10,
            announce_ip: String::new(),
            announce_port: 0,
            announce_tls_port: 0,
            announce_hostname: String::new(),
            preferred_endpoint_type: Endpoint::Ip,
            require_full_coverage: true,
            allow_reads_when_down: false,
            allow_pubsubshard_when_down: true,
            migration: MigrationSettings {
                handoff_max_lag_bytes: 1 << 20,
                write_pause_timeout: 10_000,
                sync_buffer_drain_timeout: 60_000,
                max_archived_tasks: 32,
            },
        }
    }
}

impl Config {
    /// The name of a setting that a cluster's node would have to obey and cannot, with the cause.
    pub(super) fn check_for_cluster(&self) -> Result<(), (&'static str, &'static str)> {
        if !self.keyspace.cluster_enabled {
            return Ok(());
        }
        for setting in REFUSED_IN_A_CLUSTER {
            if matches!(setting.effect, Binding::Inert { default } if setting.get(self) != default.as_bytes())
            {
                return Err((setting.name, setting.about));
            }
        }
        for (name, options) in [
            ("shutdown-on-sigint", self.persistence.shutdown_on_sigint),
            ("shutdown-on-sigterm", self.persistence.shutdown_on_sigterm),
        ] {
            if options.contains(ShutdownOptions::SAFE) {
                return Err((
                    name,
                    "'safe' is not supported: a primary stops even if no replica takes over",
                ));
            }
        }
        Ok(())
    }

    /// Refuses what a running server cannot begin. `self` is the configuration in force.
    pub(super) fn check_slot_stats(
        &self,
        changed: &Self,
    ) -> Result<(), (&'static str, &'static str)> {
        let added =
            changed.keyspace.cluster_slot_stats_enabled - self.keyspace.cluster_slot_stats_enabled;
        match added.contains(SlotStats::MEMORY) {
            true => Err((
                "cluster-slot-stats-enabled",
                "memory tracking cannot be enabled at runtime",
            )),
            false => Ok(()),
        }
    }

    /// As INFO and HELLO name it.
    pub(crate) fn mode(&self) -> &'static str {
        match self.keyspace.cluster_enabled {
            true => "cluster",
            false => "standalone",
        }
    }
}

impl Settings {
    pub(crate) fn etcd_urls(&self) -> impl Iterator<Item = &str> + Clone {
        self.etcd.split(',').filter(|url| !url.is_empty())
    }

    pub(crate) fn outage(&self, reason: Option<&'static str>) -> Outage {
        Outage {
            reason,
            allows_reads: self.allow_reads_when_down,
            allows_channels: self.allow_pubsubshard_when_down,
        }
    }

    /// The host that clients are sent to. None tells them to keep the one that they are using.
    pub(crate) fn endpoint<'a>(&self, ip: &'a str, hostname: &'a str) -> Option<&'a str> {
        match self.preferred_endpoint_type {
            Endpoint::Ip => Some(ip),
            Endpoint::Hostname if hostname.is_empty() => Some("?"),
            Endpoint::Hostname => Some(hostname),
            Endpoint::Unknown => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Endpoint {
    Ip,
    Hostname,
    Unknown,
}

worded_value!(Endpoint, ENDPOINTS, [
    "ip" => Endpoint::Ip,
    "hostname" => Endpoint::Hostname,
    "unknown-endpoint" => Endpoint::Unknown,
]);

const SLOT_STATS_WORDS: &[&str] = &["no", "yes", "cpu", "net", "mem"];
const SLOT_STATS: [SlotStats; 5] = [
    SlotStats::empty(),
    SlotStats::all(),
    SlotStats::CPU,
    SlotStats::NETWORK,
    SlotStats::MEMORY,
];

impl Value for SlotStats {
    fn text(&self) -> Vec<u8> {
        let named = || SLOT_STATS_WORDS.iter().copied().zip(SLOT_STATS);
        let words = match named().find(|(_, kinds)| kinds == self) {
            Some((word, _)) => vec![word],
            None => Vec::from_iter(
                (named().skip(2)).filter_map(|(word, it)| self.contains(it).then_some(word)),
            ),
        };
        words.join(" ").into()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        let is_given = |word: &str| {
            text.split(|byte| *byte == b' ')
                .any(|it| it == word.as_bytes())
        };
        let named = SLOT_STATS_WORDS.iter().zip(SLOT_STATS);
        *self = (named.filter_map(|(word, kinds)| is_given(word).then_some(kinds))).collect();
        Ok(())
    }
}

impl Value for String {
    fn text(&self) -> Vec<u8> {
        self.clone().into_bytes()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        *self = str::from_utf8(text)
            .or(Err("argument must be UTF-8"))?
            .into();
        Ok(())
    }
}

/// A host name or a cluster's name, which records and etcd's keys hold as they are.
fn plain_name(_: &str, text: &[u8], _: &Config) -> Result<String, String> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._".contains(byte);
    (text.len() < 256 && text.iter().all(is_plain))
        .then(|| text.escape_ascii().to_string())
        .ok_or("argument must be under 256 letters, digits, hyphens, underscores and dots".into())
}

fn host(name: &str, text: &[u8], config: &Config) -> Result<String, String> {
    match text.escape_ascii().to_string().parse::<IpAddr>() {
        Ok(ip) => Ok(ip.to_string()),
        Err(_) => plain_name(name, text, config),
    }
}

#[rustfmt::skip]
pub(super) static SETTINGS: &[Setting] = &[
    field!("cluster-enabled", Flag, keyspace.cluster_enabled, "Run as a node of a [cluster](cluster.md). It needs `cluster-etcd`.").fixed(),
    field!("cluster-config-file", PATH, cluster.config_file, "Where the node keeps its identity and the last topology that it knew.").fixed(),
    field!("cluster-name", Checked("name", plain_name), cluster.name, "Only nodes with the same name can meet, so clusters can share an etcd.").fixed(),
    field!("cluster-etcd", Text("url[,url]"), cluster.etcd, "The client URLs of etcd's members.").fixed(),
    field!("cluster-etcd-user", Text("name"), cluster.etcd_user, "The user in etcd. Empty for none.").fixed(),
    field!("cluster-etcd-password", Text("password"), cluster.etcd_password, "That user's password.").fixed(),
    field!("cluster-etcd-ca-cert-file", PATH, cluster.etcd_ca_cert_file, "The authority that signs etcd's certificates. An `https` URL needs it.").fixed(),
    field!("cluster-etcd-cert-file", PATH, cluster.etcd_cert_file, "The certificate that the node shows to etcd. Empty for none.").fixed(),
    field!("cluster-etcd-key-file", PATH, cluster.etcd_key_file, "That certificate's key.").fixed(),
    field!("cluster-node-timeout", COUNT, cluster.node_timeout,
        "The milliseconds without a sign of life after which a node has failed. etcd rounds them up to seconds, and to at least 2."),
    field!("cluster-announce-ip", Checked("address", host), cluster.announce_ip,
        "The address that clients and other nodes use. Empty for the first in `bind`, or for a wildcard the one that leads to etcd."),
    field!("cluster-announce-port", Integer(0, 65535), cluster.announce_port, "The port that they use. 0 is `port`, or with `tls-cluster`, `tls-port`."),
    field!("cluster-announce-tls-port", Integer(0, 65535), cluster.announce_tls_port, "With `tls-cluster`, the port that they use instead, unless it is 0."),
    field!("cluster-announce-hostname", Checked("name", plain_name), cluster.announce_hostname, "The node's host name, for clients."),
    field!("cluster-preferred-endpoint-type", Choice(ENDPOINTS), cluster.preferred_endpoint_type, "How redirects and `CLUSTER SLOTS` name a node."),
    field!("cluster-require-full-coverage", Flag, cluster.require_full_coverage, "The cluster is down while a slot has no owner, or a failed one."),
    field!("cluster-allow-reads-when-down", Flag, cluster.allow_reads_when_down, "Serve reads while the cluster is down."),
    field!("cluster-allow-pubsubshard-when-down", Flag, cluster.allow_pubsubshard_when_down, "Serve shard channels while the cluster is down."),
    field!("cluster-replica-no-failover", Flag, cluster.replica_no_failover, "This replica takes over only by `CLUSTER FAILOVER`.")
        .aliases(&["cluster-slave-no-failover"]),
    field!("cluster-replica-validity-factor", INT, cluster.replica_validity_factor,
        "A replica does not take over if its link had been down for this many node timeouts when its primary failed. 0 is no limit.")
        .aliases(&["cluster-slave-validity-factor"]),
    field!("cluster-slot-stats-enabled", Choices(SLOT_STATS_WORDS), keyspace.cluster_slot_stats_enabled,
        "What `CLUSTER SLOT-STATS` shows besides counts of keys. `yes` is all three. A running server cannot begin to count `mem`."),
    field!("cluster-slot-migration-handoff-max-lag-bytes", BYTES, cluster.migration.handoff_max_lag_bytes,
        "The source of a [migration](cluster.md#move-slots) holds the slots' writes only once its target lacks at most this much of them."),
    field!("cluster-slot-migration-write-pause-timeout", COUNT, cluster.migration.write_pause_timeout,
        "The milliseconds for which it holds them at most, while it waits for the target."),
    field!("cluster-slot-migration-sync-buffer-drain-timeout", COUNT, cluster.migration.sync_buffer_drain_timeout,
        "The milliseconds in which the target must come that close, after it has stored the snapshot."),
    field!("cluster-slot-migration-max-archived-tasks", Integer(1, i32::MAX as i64), cluster.migration.max_archived_tasks,
        "How many ended tasks `CLUSTER MIGRATION STATUS` keeps."),
    inert("cluster-port", Integer(0, 65535), "0", NO_BUS).fixed(),
    inert("cluster-announce-bus-port", Integer(0, 65535), "0", NO_BUS),
    inert("cluster-link-sendbuf-limit", Memory(0, u64::MAX), "0", NO_BUS),
    inert("cluster-allow-replica-migration", Flag, "yes", NO_REPLICA_MIGRATION),
    inert("cluster-announce-human-nodename", Text("name"), "", "The log names nodes by their ids"),
    inert("cluster-migration-barrier", INT, "1", NO_REPLICA_MIGRATION),
];

#[rustfmt::skip]
pub(super) static REFUSED_IN_A_CLUSTER: &[Setting] = &[
    inert("cluster-databases", INT, "1", VALKEY_ONLY).fixed(),
    inert("cluster-announce-client-ipv4", Text("address"), "", VALKEY_ONLY),
    inert("cluster-announce-client-ipv6", Text("address"), "", VALKEY_ONLY),
    inert("cluster-announce-client-port", Integer(0, 65535), "0", VALKEY_ONLY),
    inert("cluster-announce-client-tls-port", Integer(0, 65535), "0", VALKEY_ONLY),
];
