//! Every setting, declared once: the general ones here, and the others by area.

use tessera_shard::MAX_SHARDS;

use super::arrays::SLICE_SIZE;
use super::probabilistic::{CUCKOO_CAPACITY, ERROR_RATE, count};
use super::setting::Syntax::{self, Choice, Clamped, Flag, Integer, Memory, Text, Words};
use super::setting::{Binding, Setting};
use super::values::{LOG_LEVELS, POLICIES};
use super::{
    access, cluster, diagnosis, foreign, persistence, replication, search, service, time_series,
    transport,
};

pub(super) const INT: Syntax = Integer(0, i32::MAX as i64);
pub(super) const COUNT: Syntax = Integer(0, i64::MAX);
pub(super) const BYTES: Syntax = Memory(0, i64::MAX as u64);
const BUFFER: Syntax = Memory(1 << 20, i64::MAX as u64);
pub(super) const PATH: Syntax = Text("path");

/// A setting that is a field of the configuration.
macro_rules! field {
    ($name:literal, $kind:expr, $($path:ident).+, $about:literal) => {{
        let effect = $crate::config::setting::Binding::Field(|config| &config.$($path).+, |config| &mut config.$($path).+);
        Setting::new($name, $kind, effect, $about)
    }};
}
pub(super) use field;

pub(super) const fn inert(
    name: &'static str,
    kind: Syntax,
    default: &'static str,
    why: &'static str,
) -> Setting {
    Setting::new(name, kind, Binding::Inert { default }, why)
}

pub(super) const fn only(
    name: &'static str,
    kind: Syntax,
    value: &'static str,
    why: &'static str,
) -> Setting {
    Setting::new(name, kind, Binding::Only(value), why)
}

/// The settings that `--help` and the manual show together.
pub(super) struct Subject {
    pub(super) name: &'static str,
    pub(super) about: &'static str,
    pub(super) settings: &'static [Setting],
}

#[rustfmt::skip]
pub(super) fn subjects() -> impl Iterator<Item = Subject> {
    [
        ("general", "The port, the password, the directory and the shards", GENERAL),
        ("clients", "Limits and timeouts of connections, and keyspace events", CLIENTS),
        ("memory", "The memory budget and eviction", MEMORY),
        ("types", "When collections are packed, and the defaults of streams and filters", TYPES),
        ("timeseries", "The defaults of time series", time_series::SETTINGS),
        ("search", "Indexes and queries", &search::SETTINGS),
        ("network", "The socket driver, the Unix socket and TLS", transport::SETTINGS),
        ("access", "Users, protected commands, and the memory of all clients", access::SETTINGS),
        ("process", "The log, the pidfile and systemd", service::SETTINGS),
        ("monitoring", "Metrics, probes, the slow log and latency", diagnosis::SETTINGS),
        ("persistence", "Snapshots and the append-only file", persistence::SETTINGS),
        ("replication", "Primaries and replicas", replication::SETTINGS),
        ("cluster", "Cluster mode and etcd", cluster::SETTINGS),
    ]
    .into_iter()
    .map(|(name, about, settings)| Subject { name, about, settings })
}

pub(super) fn settings() -> impl Iterator<Item = &'static Setting> {
    let others = [cluster::REFUSED_IN_A_CLUSTER, INERT, foreign::SETTINGS];
    (subjects().map(|subject| subject.settings).chain(others)).flatten()
}

/// The setting with this name or alias in any letter case, and that name in lower case.
pub(super) fn find(name: &[u8]) -> Option<(&'static Setting, &'static str)> {
    (settings().flat_map(|setting| setting.names().map(move |known| (setting, known))))
        .find(|(_, known)| known.as_bytes().eq_ignore_ascii_case(name))
}

#[rustfmt::skip]
static GENERAL: &[Setting] = &[
    field!("port", Integer(0, 65535), port, "The TCP port to listen on. 0 is none."),
    field!("bind", Words("address ..."), bind,
        "The addresses to listen on. `*` and `::*` are all IPv4 and all IPv6 addresses; a leading `-` makes one optional."),
    field!("protected-mode", Flag, protected_mode, "Serve only local clients while the default user has no password."),
    field!("requirepass", Text("password"), requirepass, "The default user's password. Empty for none."),
    field!("shards", Integer(0, MAX_SHARDS as i64), shards,
        "How many threads share the keys. 0 is one for each CPU that the process may use, and at most one for each 32 MiB of a cgroup's memory limit.").fixed(),
    field!("pin-shards", Flag, pin_shards, "Pin each shard to a CPU, when each can have its own. This is for CPUs that nothing else uses.").fixed(),
    field!("active-cores", Integer(0, MAX_SHARDS as i64), active_cores,
        "How many of the shards' threads serve connections. 0 is as many as the load needs."),
    field!("databases", Integer(1, 65536), keyspace.databases, "How many databases SELECT can choose from.").fixed(),
    field!("dir", PATH, dir, "The working directory. By default, the one that the server starts in.").protected(),
    field!("loglevel", Choice(LOG_LEVELS), loglevel, "How much the server logs."),
    field!("hz", Clamped(1, 500), hz, "How many times a second background work, such as expiry, runs."),
    field!("locale-collate", Text("locale"), keyspace.locale_collate,
        "The locale by which SORT ALPHA and scripts order text. `C` is the order of bytes. Empty is the environment's, or `C` if that is not installed."),
    field!("busy-reply-threshold", COUNT, busy_reply_threshold,
        "After a script has run for this many milliseconds, other clients get BUSY and can kill it. 0 is never.").aliases(&["lua-time-limit"]),
];

#[rustfmt::skip]
static CLIENTS: &[Setting] = &[
    field!("maxclients", Integer(1, u32::MAX as i64), maxclients, "How many clients may be connected at once."),
    field!("timeout", INT, timeout, "Close a client that has been idle for this many seconds. 0 is never."),
    field!("tcp-backlog", INT, tcp_backlog, "How many connections may wait to be accepted.").fixed(),
    field!("tcp-keepalive", INT, tcp_keepalive, "Probe a silent peer after this many seconds. 0 is never."),
    field!("proto-max-bulk-len", BUFFER, keyspace.proto_max_bulk_len, "The longest argument, and the longest string value."),
    field!("client-query-buffer-limit", BUFFER, client_query_buffer_limit, "Close a client whose unprocessed input passes this size."),
    field!("client-output-buffer-limit", Words("class hard soft seconds ..."), client_output_buffer_limit,
        "Close a client whose unread replies pass the hard size, or stay above the soft size for that long. The classes are `normal`, `replica` and `pubsub`; 0 is no limit."),
    field!("notify-keyspace-events", Text("letters"), keyspace.notify_keyspace_events,
        "Which keyspace events are published: any of `KESTIVAg$lshzxetdamnoc`."),
    field!("tracking-table-max-keys", COUNT, keyspace.tracking_table_max_keys,
        "The most keys that CLIENT TRACKING remembers, shared evenly among the shards. 0 is no limit."),
];

#[rustfmt::skip]
static MEMORY: &[Setting] = &[
    field!("maxmemory", Text("size, percentage, auto"), maxmemory,
        "The memory for the data of all shards together: a size, or a share of the cgroup's limit or else the machine's memory, such as `75%`. `auto` is what fits inside a cgroup's limit, and no limit without one. 0 is no limit.")
        .shown_as(|config| &config.keyspace.maxmemory),
    field!("maxmemory-policy", Choice(POLICIES), keyspace.maxmemory_policy, "Which keys are evicted when the budget is spent."),
    field!("maxmemory-samples", Integer(1, 64), keyspace.maxmemory_samples, "How many keys are compared to choose one to evict."),
    field!("lfu-log-factor", INT, keyspace.lfu_log_factor, "The higher, the more slowly a key's frequency counter rises."),
    field!("lfu-decay-time", INT, keyspace.lfu_decay_time, "A key's frequency counter falls by one in this many idle minutes. 0 is never."),
];

#[rustfmt::skip]
static TYPES: &[Setting] = &[
    field!("hash-max-listpack-entries", COUNT, keyspace.hash_max_listpack.entries, "The most fields in a packed hash.")
        .aliases(&["hash-max-ziplist-entries"]),
    field!("hash-max-listpack-value", BYTES, keyspace.hash_max_listpack.value, "The longest field or value in a packed hash.")
        .aliases(&["hash-max-ziplist-value"]),
    field!("list-max-listpack-size", Integer(i32::MIN as i64, i32::MAX as i64), keyspace.list_max_listpack_size,
        "The most elements in a packed list or a list's node; -1 to -5 mean 4 to 64 KB instead.")
        .aliases(&["list-max-ziplist-size"]),
    field!("set-max-intset-entries", COUNT, keyspace.set_max_intset_entries, "The most members in a packed set of integers."),
    field!("set-max-listpack-entries", COUNT, keyspace.set_max_listpack.entries, "The most members in any other packed set."),
    field!("set-max-listpack-value", COUNT, keyspace.set_max_listpack.value, "The longest member in a packed set, in bytes."),
    field!("zset-max-listpack-entries", COUNT, keyspace.zset_max_listpack.entries, "The most members in a packed sorted set.")
        .aliases(&["zset-max-ziplist-entries"]),
    field!("zset-max-listpack-value", BYTES, keyspace.zset_max_listpack.value, "The longest member in a packed sorted set.")
        .aliases(&["zset-max-ziplist-value"]),
    field!("array-slice-size", SLICE_SIZE, keyspace.array_slice_size, "How many indexes ARINFO counts as a slice. It does not change how an array is stored."),
    field!("array-sparse-kmax", Integer(0, 256), keyspace.array_sparse_kmax, "The most elements in a slice that ARINFO counts as sparse."),
    field!("hll-sparse-max-bytes", BYTES, keyspace.hll_sparse_max_bytes, "The size at which a sparse HyperLogLog becomes dense."),
    field!("stream-node-max-bytes", BYTES, keyspace.stream_node_max_bytes, "The largest node of a stream. 0 is no limit."),
    field!("stream-node-max-entries", COUNT, keyspace.stream_node_max_entries, "The most entries in a node of a stream. 0 is no limit."),
    field!("stream-idmp-duration", Integer(1, 86_400), keyspace.stream_idmp_duration, "For how many seconds a new stream remembers its producers' messages."),
    field!("stream-idmp-maxsize", Integer(1, 10_000), keyspace.stream_idmp_maxsize, "How many messages of each producer a new stream remembers."),

    field!("bf-error-rate", ERROR_RATE, keyspace.bf_error_rate, "The error rate of a Bloom filter that is made without one."),
    field!("bf-initial-size", count!(1, 1073741824), keyspace.bf_initial_size, "The capacity of a Bloom filter that is made without one."),
    field!("bf-expansion-factor", count!(0, 32768), keyspace.bf_expansion_factor,
        "By default, how many times larger each layer of a Bloom filter is than the last. 0 is no growth."),
    field!("cf-initial-size", CUCKOO_CAPACITY, keyspace.cf_initial_size, "The capacity of a Cuckoo filter that is made without one."),
    field!("cf-bucket-size", count!(1, 255), keyspace.cf_bucket_size, "By default, how many items a Cuckoo filter's bucket holds."),
    field!("cf-max-iterations", count!(1, 65535), keyspace.cf_max_iterations,
        "By default, how many items a Cuckoo filter moves aside before it grows or is full."),
    field!("cf-expansion-factor", count!(0, 32768), keyspace.cf_expansion_factor,
        "By default, how many times larger each table of a Cuckoo filter is than the last. 0 is no growth."),
    field!("cf-max-expansions", count!(1, 65536), keyspace.cf_max_expansions, "A Cuckoo filter with this many tables takes no more items."),
];

const LAZY_FREE: &str = "Large values are always freed in the background";
const OWN_IO: &str = "Each shard does its own I/O; see `shards`";
const NO_DEFRAG: &str = "Defragmentation is always on, and sets its own pace";

#[rustfmt::skip]
static INERT: &[Setting] = &[
    inert("lazyfree-lazy-eviction", Flag, "no", LAZY_FREE),
    inert("lazyfree-lazy-expire", Flag, "no", LAZY_FREE),
    inert("lazyfree-lazy-server-del", Flag, "no", LAZY_FREE),
    inert("lazyfree-lazy-user-del", Flag, "no", LAZY_FREE),
    inert("lazyfree-lazy-user-flush", Flag, "no", LAZY_FREE),
    inert("io-threads", Integer(1, 256), "1", OWN_IO).fixed(),
    inert("io-threads-do-reads", Flag, "no", OWN_IO).fixed(),
    inert("lookahead", Integer(1, i32::MAX as i64), "16", "All commands that have arrived are parsed together"),
    inert("activerehashing", Flag, "yes", "Tables grow and shrink in small steps, so none is ever left half rehashed"),
    inert("dynamic-hz", Flag, "yes", "Background work does not speed up with the number of clients"),
    inert("active-expire-effort", Integer(1, 10), "1", "Expiry goes on in small steps for as long as keys are due"),
    inert("maxmemory-eviction-tenacity", Integer(0, 100), "10", "Eviction has no time limit to tune"),
    inert("list-compress-depth", INT, "0", "Lists are not compressed"),
    inert("sanitize-dump-payload", Choice(&["no", "yes", "clients"]), "no", "No input is trusted without being checked"),
    inert("activedefrag", Flag, "no", NO_DEFRAG),
    inert("active-defrag-cycle-min", Integer(1, 99), "1", NO_DEFRAG),
    inert("active-defrag-cycle-max", Integer(1, 99), "25", NO_DEFRAG),
    inert("active-defrag-ignore-bytes", Memory(1, i64::MAX as u64), "104857600", NO_DEFRAG),
    inert("active-defrag-max-scan-fields", Integer(1, i64::MAX), "1000", NO_DEFRAG),
    inert("active-defrag-threshold-lower", Integer(0, 1000), "10", NO_DEFRAG),
    inert("active-defrag-threshold-upper", Integer(0, 1000), "100", NO_DEFRAG),
    inert("jemalloc-bg-thread", Flag, "yes", "The allocator is mimalloc"),
    inert("array-sparse-kmin", Integer(0, 256), "5", "Arrays have no dense slices to turn into sparse ones"),
];
