//! Settings of Redis and Valkey for machinery that this server does not have.

use super::setting::Syntax::{Checked, Choice, Flag, Integer, Memory, Text, Words};
use super::setting::{Setting, Syntax, parse_memory};
use super::table::{COUNT, INT, inert, only};

const CPUS: Syntax = Text("list of CPUs");
const DELAY: Syntax = Integer(i32::MIN as i64, i32::MAX as i64);
const SIZE_OR_NONE: Syntax = Checked("size, or -1", |_, text, _| match text {
    b"-1" => Ok("-1".into()),
    _ => Ok(parse_memory(text)
        .ok_or("argument must be a memory value")?
        .to_string()),
});
const LIMIT: Syntax = Integer(-1, i64::MAX);

const AFFINITY: &str =
    "Shards use the CPUs that the process is given, as by `taskset` or systemd's `CPUAffinity`";
const ACCEPTING: &str = "Connections are accepted on a thread of their own";
const CRASHES: &str =
    "An internal fault is logged in one message, without a report or a memory test";
const NO_COMMANDLOG: &str = "There is no log of large requests and replies";
const NO_MIGRATESLOTS: &str = "There is no CLUSTER MIGRATESLOTS, but there is CLUSTER MIGRATION";
const NO_RDMA: &str = "There is no RDMA transport";
const TESTING: &str = "They serve the tests and the debugging of Redis and Valkey themselves";
const NO_LUA_API: &str = "Scripts never have `getfenv`, `setfenv` or `newproxy`";
const OWN_IO: &str = "They tune Valkey's I/O threads";
const NO_GOSSIP: &str = "There is no gossip";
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
    inert("commandlog-request-larger-than", LIMIT, "1048576", NO_COMMANDLOG),
    inert("commandlog-reply-larger-than", LIMIT, "1048576", NO_COMMANDLOG),
    inert("commandlog-large-request-max-len", COUNT, "128", NO_COMMANDLOG),
    inert("commandlog-large-reply-max-len", COUNT, "128", NO_COMMANDLOG),
    inert("key-memory-histograms", Flag, "no", "There are no histograms of keys' memory"),
    inert("cluster-compatibility-sample-ratio", Integer(0, 100), "0", "A standalone server does not look for commands that a cluster would refuse"),
    inert("cluster-slot-migration-log-max-len", COUNT, "1000", NO_MIGRATESLOTS),
    inert("cluster-blacklist-ttl", LIMIT, "60", NO_GOSSIP),
    inert("cluster-ping-interval", COUNT, "0", NO_GOSSIP),
    inert("cluster-message-gossip-perc", Integer(1, 100), "10", NO_GOSSIP),
    inert("cluster-config-save-behavior", Choice(&["sync", "best-effort"]), "sync", "The topology is kept in etcd"),
    inert("cluster-manual-failover-timeout", Integer(1, i32::MAX as i64), "5000", "The time that CLUSTER FAILOVER may take is fixed"),
    inert("availability-zone", Text("name"), "", "INFO and HELLO name no zone"),
    inert("extended-redis-compatibility", Flag, "no", "The server always presents itself as Redis"),
    inert("rdb-version-check", Choice(&["strict", "relaxed"]), "strict", "A snapshot of an unknown version is always refused"),
    inert("dual-channel-replication-enabled", Flag, "no", "There is no second channel for replication"),
    inert("slot-migration-max-failover-repl-bytes", SIZE_OR_NONE, "0", NO_MIGRATESLOTS),
    inert("vset-force-single-threaded-execution", Flag, "no", "A command on a vector set always runs on its key's shard"),
    inert("lua-enable-deprecated-api", Flag, "no", NO_LUA_API).fixed(),
    inert("lua-enable-insecure-api", Flag, "no", NO_LUA_API),
    inert("lazyexpire-nested-arbitrary-keys", Flag, "yes", "No command shows an expired key, whenever it is deleted"),
    inert("loading-process-events-interval-bytes", Memory(1024, i32::MAX as u64), "524288", "Data is loaded on threads of its own"),
    inert("io-threads-always-active", Flag, "no", OWN_IO),
    inert("events-per-io-thread", INT, "2", OWN_IO),
    inert("min-io-threads-avoid-copy-reply", INT, "7", OWN_IO),
    inert("min-string-size-avoid-copy-reply", INT, "16384", OWN_IO),
    inert("min-string-size-avoid-copy-reply-threaded", INT, "65536", OWN_IO),
    inert("key-load-delay", DELAY, "0", TESTING),
    inert("rdb-key-save-delay", DELAY, "0", TESTING),
    inert("watchdog-period", INT, "0", TESTING),
    inert("use-exit-on-panic", Flag, "no", TESTING),
    inert("enable-debug-assert", Flag, "no", TESTING).fixed(),
    inert("debug-context", Text("text"), "", TESTING),
    inert("rdma-port", Integer(0, 65535), "0", NO_RDMA),
    inert("rdma-bind", Words("address ..."), "", NO_RDMA),
    inert("rdma-completion-vector", LIMIT, "-1", NO_RDMA).fixed(),
    inert("rdma-rx-size", Memory(0, u64::MAX), "1048576", NO_RDMA).fixed(),
    inert("list-max-ziplist-entries", COUNT, "512", RETIRED).fixed(),
    inert("list-max-ziplist-value", COUNT, "64", RETIRED).fixed(),
    inert("lua-replicate-commands", Flag, "yes", RETIRED).fixed(),

    only("aof-disable-auto-gc", Flag, "no", "A rewrite deletes the parts that it replaces"),
    only("gopher-enabled", Flag, "no", "There is no Gopher protocol"),
    only("hash-seed", Text("seed"), "", "The seed is random, so a SCAN cursor is good on one server only").fixed(),
    only("import-mode", Flag, "no", "Expiry and eviction cannot be suspended for an import"),
];
