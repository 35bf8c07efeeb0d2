//! Settings of Redis and Valkey for machinery that this server does not have.

use super::setting::Kind::{Choice, Flag, Integer, Memory, Text, Words};
use super::setting::{Kind, Setting};
use super::table::{BYTES, COUNT, INT, inert, only};

const CPUS: Kind = Text("list of CPUs");
const LIMIT: Kind = Integer(-1, i64::MAX);

const AFFINITY: &str =
    "Shards use the CPUs that the process is given, as by `taskset` or systemd's `CPUAffinity`";
const ACCEPTING: &str = "Connections are accepted on a thread of their own";
const CRASHES: &str =
    "An internal fault is logged in one message, without a report or a memory test";
const LOG_FORMAT: &str = "The log has one format, with times in ISO 8601";
const NO_COMMANDLOG: &str = "There is no log of large requests and replies";
const NO_SLOT_STATS: &str = "No statistics are kept about slots";
const KEY_BY_KEY: &str = "Slots move key by key, with MIGRATE";
const ONE_ADDRESS: &str = "A node announces the same address to clients and to other nodes";
const NO_RDMA: &str = "There is no RDMA transport";
const RETIRED: &str = "Redis ignores these too";

#[rustfmt::skip]
pub(super) static SETTINGS: &[Setting] = &[
    inert("active-defrag-cycle-us", Integer(0, 100_000), "500", "Defragmentation sets its own pace"),
    inert("server-cpulist", CPUS, "", AFFINITY).aliases(&["server_cpulist"]).fixed(),
    inert("bio-cpulist", CPUS, "", AFFINITY).aliases(&["bio_cpulist"]).fixed(),
    inert("bgsave-cpulist", CPUS, "", AFFINITY).aliases(&["bgsave_cpulist"]).fixed(),
    inert("aof-rewrite-cpulist", CPUS, "", AFFINITY).aliases(&["aof_rewrite_cpulist"]).fixed(),
    inert("max-new-connections-per-cycle", Integer(1, 1000), "10", ACCEPTING),
    inert("max-new-tls-connections-per-cycle", Integer(1, 1000), "1", ACCEPTING),
    inert("prefetch-batch-max-size", Integer(0, 128), "16", "Keys are always prefetched"),
    inert("mptcp", Flag, "no", "Multipath clients fall back to plain TCP").fixed(),
    inert("crash-log-enabled", Flag, "yes", CRASHES),
    inert("crash-memcheck-enabled", Flag, "yes", CRASHES),
    inert("ignore-warnings", Words("name ..."), "", "There are no checks of the kernel to turn off"),
    inert("hide-user-data-from-log", Flag, "no", "Clients' commands are not written to the log"),
    inert("log-format", Choice(&["legacy", "logfmt", "json"]), "legacy", LOG_FORMAT),
    inert("log-timestamp-format", Choice(&["legacy", "iso8601", "milliseconds"]), "legacy", LOG_FORMAT),
    inert("commandlog-request-larger-than", LIMIT, "1048576", NO_COMMANDLOG),
    inert("commandlog-reply-larger-than", LIMIT, "1048576", NO_COMMANDLOG),
    inert("commandlog-large-request-max-len", COUNT, "128", NO_COMMANDLOG),
    inert("commandlog-large-reply-max-len", COUNT, "128", NO_COMMANDLOG),
    inert("key-memory-histograms", Flag, "no", "There are no histograms of keys' memory"),
    inert("cluster-compatibility-sample-ratio", Integer(0, 100), "0", NO_SLOT_STATS),
    inert("cluster-slot-stats-enabled", Choice(&["no", "yes", "cpu", "net", "mem"]), "no", NO_SLOT_STATS),
    inert("cluster-slot-migration-handoff-max-lag-bytes", BYTES, "1048576", KEY_BY_KEY),
    inert("cluster-slot-migration-write-pause-timeout", COUNT, "10000", KEY_BY_KEY),
    inert("cluster-slot-migration-log-max-len", COUNT, "1000", KEY_BY_KEY),
    inert("cluster-blacklist-ttl", COUNT, "60", "There is no gossip that could bring a forgotten node back"),
    inert("cluster-config-save-behavior", Choice(&["sync", "best-effort"]), "sync", "The topology is kept in etcd"),
    inert("cluster-manual-failover-timeout", Integer(1, i32::MAX as i64), "5000", "The time that CLUSTER FAILOVER may take is fixed"),
    inert("availability-zone", Text("name"), "", "INFO and HELLO name no zone"),
    inert("extended-redis-compatibility", Flag, "no", "The server always presents itself as Redis"),
    inert("rdb-version-check", Choice(&["strict", "relaxed"]), "strict", "A snapshot of an unknown version is always refused"),
    inert("dual-channel-replication-enabled", Flag, "no", "There is no second channel for replication"),
    inert("slot-migration-max-failover-repl-bytes", LIMIT, "0", "There is no CLUSTER MIGRATESLOTS"),
    inert("vset-force-single-threaded-execution", Flag, "no", "There are no vector sets"),
    inert("rdma-bind", Words("address ..."), "", NO_RDMA),
    inert("rdma-completion-vector", LIMIT, "-1", NO_RDMA).fixed(),
    inert("rdma-rx-size", Memory(0, u64::MAX), "1048576", NO_RDMA).fixed(),
    inert("list-max-ziplist-entries", COUNT, "512", RETIRED).fixed(),
    inert("list-max-ziplist-value", COUNT, "64", RETIRED).fixed(),
    inert("lua-replicate-commands", Flag, "yes", RETIRED).fixed(),

    only("rdma-port", Integer(0, 65535), "0", NO_RDMA),
    only("cluster-databases", INT, "1", "A cluster has only database 0").fixed(),
    only("cluster-announce-client-ipv4", Text("address"), "", ONE_ADDRESS),
    only("cluster-announce-client-ipv6", Text("address"), "", ONE_ADDRESS),
    only("cluster-announce-client-port", Integer(0, 65535), "0", ONE_ADDRESS),
    only("cluster-announce-client-tls-port", Integer(0, 65535), "0", ONE_ADDRESS),
    only("gopher-enabled", Flag, "no", "There is no Gopher protocol"),
    only("socket-mark-id", Integer(0, u32::MAX as i64), "0", "Sockets are not marked, so rules that match a mark would miss them").fixed(),
    only("unixsocketgroup", Text("group"), "", "The socket has the server's group, or that of a set-group-ID directory").fixed(),
    only("tls-auto-reload-interval", INT, "0", "Certificates are read again only by CONFIG SET"),
    only("hash-seed", Text("seed"), "", "The seed is random, so a SCAN cursor is good on one server only").fixed(),
    only("import-mode", Flag, "no", "Expiry and eviction cannot be suspended for an import"),
];
