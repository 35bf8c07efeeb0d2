//! The settings of replication.

use super::Config;
use super::setting::Setting;
use super::setting::Syntax::{self, Checked, Choice, Flag, Integer, Memory, Text, Words};
use super::table::{BYTES, COUNT, INT, field, inert};
use super::values::Value;

/// A host and a port.
pub(crate) type HostPort = (String, u16);

const SECONDS: Syntax = Integer(1, i32::MAX as i64);
const LOAD_MODES: &str = "disabled, on-empty-db, swapdb, flushdb";
const DISKLESS_LOAD: Syntax = Checked(LOAD_MODES, |_, text, _| {
    DisklessLoad::named(text).map(|mode| mode.name().into())
});
const NO_DELAY: &str =
    "A snapshot starts at once, and replicas that ask before it is sent share it";
const ONE_CHANNEL: &str = "The snapshot and the stream share one connection";

/// Each field is the setting of that name, after any `repl-` or `replica-`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) replicaof: Primary,
    pub(crate) masterauth: Vec<u8>,
    pub(crate) masteruser: Vec<u8>,
    pub(crate) read_only: bool,
    pub(crate) serve_stale_data: bool,
    pub(crate) priority: u32,
    pub(crate) announced: bool,
    pub(crate) announce_ip: Vec<u8>,
    pub(crate) announce_port: u16,
    pub(crate) ignore_maxmemory: bool,
    pub(crate) ignore_disk_write_errors: bool,
    pub(crate) backlog_size: BacklogSize,
    pub(crate) backlog_ttl: u64,
    pub(crate) diskless_sync: bool,
    pub(crate) diskless_load: DisklessLoad,
    pub(crate) ping_replica_period: u64,
    pub(crate) timeout: u64,
    pub(crate) min_replicas_to_write: usize,
    pub(crate) min_replicas_max_lag: u64,
    pub(crate) shutdown_timeout: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            replicaof: Primary(None),
            masterauth: Vec::new(),
            masteruser: Vec::new(),
            read_only: true,
            serve_stale_data: true,
            priority: 100,
            announced: true,
            announce_ip: Vec::new(),
            announce_port: 0,
            ignore_maxmemory: true,
            ignore_disk_write_errors: false,
            backlog_size: BacklogSize(1 << 20),
            backlog_ttl: 3600,
            diskless_sync: true,
            diskless_load: DisklessLoad::Disabled,
            ping_replica_period: 10,
            timeout: 60,
            min_replicas_to_write: 0,
            min_replicas_max_lag: 10,
            shutdown_timeout: 10,
        }
    }
}

impl Config {
    /// The `maxmemory` that applies in the present role.
    #[inline]
    pub(crate) fn memory_limit(&self, is_replica: bool) -> usize {
        match is_replica && self.replication.ignore_maxmemory {
            true => 0,
            false => self.keyspace.maxmemory,
        }
    }
}

#[rustfmt::skip]
pub(super) static SETTINGS: &[Setting] = &[
    field!("replicaof", Words("host port"), replication.replicaof, "The primary to follow from the start. REPLICAOF changes it.")
        .aliases(&["slaveof"]).fixed(),
    field!("masterauth", Text("password"), replication.masterauth, "The password with which a replica logs in to its primary.").aliases(&["primaryauth"]),
    field!("masteruser", Text("name"), replication.masteruser, "The user that it logs in as. Empty for the default user.").aliases(&["primaryuser"]),
    field!("replica-read-only", Flag, replication.read_only, "A replica refuses its own clients' writes.").aliases(&["slave-read-only"]),
    field!("replica-serve-stale-data", Flag, replication.serve_stale_data, "A replica answers from its old data while its link is down.")
        .aliases(&["slave-serve-stale-data"]),
    field!("replica-priority", INT, replication.priority, "Sentinel promotes the replica with the lowest. 0 is never.").aliases(&["slave-priority"]),
    field!("replica-announced", Flag, replication.announced, "Sentinel tells its clients of this replica."),
    field!("replica-announce-ip", Text("address"), replication.announce_ip, "The address that the primary lists for this replica. Empty for the connection's.")
        .aliases(&["slave-announce-ip"]),
    field!("replica-announce-port", Integer(0, 65535), replication.announce_port, "The same for the port. 0 is the one that it listens on.")
        .aliases(&["slave-announce-port"]),
    field!("replica-ignore-maxmemory", Flag, replication.ignore_maxmemory, "A replica leaves eviction to its primary.").aliases(&["slave-ignore-maxmemory"]),
    field!("replica-ignore-disk-write-errors", Flag, replication.ignore_disk_write_errors,
        "A replica goes on applying the stream while its append-only file fails. Otherwise it waits."),
    field!("repl-backlog-size", Memory(1, i64::MAX as u64), replication.backlog_size, "How much of the stream is kept for replicas that reconnect. At least 16 KiB is."),
    field!("repl-backlog-ttl", COUNT, replication.backlog_ttl, "A primary stops recording the stream after this many seconds without replicas. 0 is never. A cluster node that has replicas or imports slots does not stop, since its data must have an offset."),
    field!("repl-diskless-sync", Flag, replication.diskless_sync, "Send a snapshot from memory as it is made, to replicas that can take that. Otherwise it is first written to a file."),
    field!("repl-diskless-load", DISKLESS_LOAD, replication.diskless_load,
        "Whether a replica loads a snapshot straight from the socket, and what becomes of its old data. See [Syncs](replication.md#syncs)."),
    field!("repl-ping-replica-period", SECONDS, replication.ping_replica_period, "A primary pings its replicas after this many seconds.")
        .aliases(&["repl-ping-slave-period"]),
    field!("repl-timeout", SECONDS, replication.timeout, "Either side ends a link after this many seconds of silence."),
    field!("min-replicas-to-write", INT, replication.min_replicas_to_write, "A primary refuses writes while it has fewer replicas than this that are not lagging.")
        .aliases(&["min-slaves-to-write"]),
    field!("min-replicas-max-lag", INT, replication.min_replicas_max_lag, "A replica lags when it has not acknowledged for more than this many seconds. 0 turns the check off.")
        .aliases(&["min-slaves-max-lag"]),
    field!("shutdown-timeout", INT, replication.shutdown_timeout, "How many seconds a shutdown waits for replicas to catch up."),

    inert("replica-lazy-flush", Flag, "no", "The old data is always freed off the shards, while clients get `LOADING`").aliases(&["slave-lazy-flush"]),
    inert("repl-diskless-sync-delay", INT, "5", NO_DELAY),
    inert("repl-diskless-sync-max-replicas", INT, "0", NO_DELAY),
    inert("repl-disable-tcp-nodelay", Flag, "no", "The stream is already sent in batches"),
    inert("repl-mptcp", Flag, "no", "The link uses plain TCP").fixed(),
    inert("repl-rdb-channel", Flag, "yes", ONE_CHANNEL),
    inert("replica-full-sync-buffer-limit", BYTES, "0", ONE_CHANNEL),
    inert("propagation-error-behavior", Choice(&["ignore", "panic", "panic-on-replicas"]), "ignore",
        "A command that fails always stops replication, or the load of an append-only file"),
];

/// `repl-diskless-load`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DisklessLoad {
    Disabled,
    OnEmptyDb,
    SwapDb,
    FlushDb,
    /// Valkey's name for the last, which Redis's error does not list.
    FlushBeforeLoad,
}

impl DisklessLoad {
    /// In the order of the variants.
    const NAMES: [(&str, Self); 5] = [
        ("disabled", Self::Disabled),
        ("on-empty-db", Self::OnEmptyDb),
        ("swapdb", Self::SwapDb),
        ("flushdb", Self::FlushDb),
        ("flush-before-load", Self::FlushBeforeLoad),
    ];

    fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    fn named(text: &[u8]) -> Result<Self, String> {
        let mut names = Self::NAMES.into_iter();
        let found = names.find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(text));
        (found.map(|(_, mode)| mode))
            .ok_or_else(|| format!("argument(s) must be one of the following: {LOAD_MODES}"))
    }
}

impl Value for DisklessLoad {
    fn text(&self) -> Vec<u8> {
        self.name().into()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        Self::named(text).map(|mode| *self = mode)
    }
}

/// `replicaof`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Primary(pub(crate) Option<HostPort>);

impl Value for Primary {
    fn text(&self) -> Vec<u8> {
        (self.0.as_ref()).map_or(Vec::new(), |(host, port)| format!("{host} {port}").into())
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        let text = String::from_utf8_lossy(text);
        self.0 = match text.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            [] => None,
            _ if text.eq_ignore_ascii_case("no one") => None,
            [host, port] => Some((host.into(), port.parse().or(Err("Invalid master port"))?)),
            _ => return Err("wrong number of arguments".into()),
        };
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BacklogSize(pub(crate) usize);

impl Value for BacklogSize {
    fn text(&self) -> Vec<u8> {
        self.0.text()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        self.0.assign(text)?;
        self.0 = self.0.max(16 * 1024);
        Ok(())
    }
}
