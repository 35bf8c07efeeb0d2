//! Every option of RediSearch 8.8.

use std::str::FromStr;

use super::Kind::{self, Choice, Flag, Integer, Text};
use super::{Scorer, SearchOption, SearchSettings, UNLIMITED_RESULTS};

const U32: i64 = u32::MAX as i64;

const SCORERS: [&str; Scorer::NAMES.len()] = {
    let mut names = [""; Scorer::NAMES.len()];
    let mut at = 0;
    while at < names.len() {
        names[at] = Scorer::NAMES[at].0;
        at += 1;
    }
    names
};

const COLLECTOR: &str = "A search index has no garbage collector to tune";
const THREADS: &str = "Searches and indexing run on the cores that own the keys";
const PACING: &str = "Existing keys are indexed in short steps between commands";
const MEMORY: &str = "`maxmemory` alone limits the memory of search";
const LAYOUT: &str = "They tune structures of RediSearch's that Tessera does not have";
const FEATURE: &str = "They belong to features of RediSearch that Tessera does not have";
const COORDINATOR: &str = "They tune RediSearch's own links between the nodes of a cluster";

#[rustfmt::skip]
pub static OPTIONS: &[SearchOption] = &[
    option(&["DEFAULT_DIALECT"], "search-default-dialect", Integer(1, 4), "1",
        "The dialect of a query that names none.")
        .applied(|to, value| number(&mut to.dialect, value)),
    option(&["TIMEOUT"], "search-timeout", Integer(0, i64::MAX), "500",
        "Milliseconds that a query may take, or 0 for no limit.")
        .applied(|to, value| number(&mut to.timeout_ms, value)),
    option(&["MINPREFIX"], "search-min-prefix", Integer(1, i64::MAX), "2",
        "The fewest bytes in a prefix, a suffix or an infix.")
        .applied(|to, value| number(&mut to.min_prefix, value)),
    option(&["MAXEXPANSIONS", "MAXPREFIXEXPANSIONS"], "search-max-prefix-expansions", Integer(1, i64::MAX), "200",
        "The most terms that a prefix or another pattern stands for.")
        .applied(|to, value| number(&mut to.max_expansions, value)),
    option(&["MAXSEARCHRESULTS"], "search-max-search-results", Integer(0, UNLIMITED_RESULTS as i64), "1000000",
        "The most results of FT.SEARCH.")
        .applied(|to, value| number(&mut to.max_search_results, value)),
    option(&["MAXAGGREGATERESULTS"], "search-max-aggregate-results", Integer(0, UNLIMITED_RESULTS as i64), "2147483648",
        "The most rows of FT.AGGREGATE.")
        .applied(|to, value| number(&mut to.max_aggregate_results, value)),
    option(&["MINSTEMLEN"], "search-min-stem-len", Integer(2, U32), "4",
        "The fewest bytes in a word that is indexed under its stem.")
        .applied(|to, value| number(&mut to.min_stem_len, value)),
    option(&["DEFAULT_SCORER"], "search-default-scorer", Choice(&SCORERS), "BM25STD",
        "The scorer of a query that names none.")
        .applied(|to, value| to.scorer = Scorer::named(value.as_bytes()).unwrap_or(to.scorer)),
    option(&["BM25STD_TANH_FACTOR"], "search-bm25std-tanh-factor", Integer(1, 10_000), "4",
        "What BM25STD.TANH divides a score by.")
        .applied(|to, value| number(&mut to.tanh_factor, value)),
    option(&["CURSOR_MAX_IDLE"], "search-cursor-max-idle", Integer(1, i64::MAX), "300000",
        "Milliseconds that a cursor may stay unread.")
        .applied(|to, value| number(&mut to.cursor_max_idle_ms, value)),
    option(&["INDEX_CURSOR_LIMIT"], "search-index-cursor-limit", Integer(0, i64::MAX), "128",
        "The most cursors on one index.")
        .applied(|to, value| number(&mut to.cursors_per_index, value)),
    option(&["MULTI_TEXT_SLOP"], "search-multi-text-slop", Integer(1, U32), "100",
        "Positions between the values of one TEXT field.").immutable()
        .applied(|to, value| number(&mut to.multi_text_slop, value)),
    option(&["_PRINT_PROFILE_CLOCK"], "search-_print-profile-clock", Flag, "yes",
        "Whether FT.PROFILE reports times.")
        .applied(|to, value| to.profile_clock = value == "yes"),

    option(&["ON_TIMEOUT"], "search-on-timeout", Choice(&["return", "fail", "return-strict"]), "return",
        "A query that runs out of time always fails, since a partial reply looks like a whole one"),

    option(&["NOGC"], "search-no-gc", Flag, "no", COLLECTOR).immutable(),
    option(&["GC_POLICY"], "", Text, "fork", COLLECTOR).immutable(),
    option(&["GCSCANSIZE"], "search-gc-scan-size", Integer(1, i64::MAX), "100", COLLECTOR),
    option(&["FORKGC_SLEEP_BEFORE_EXIT"], "search-fork-gc-sleep-before-exit", Integer(0, i64::MAX), "0", COLLECTOR),
    option(&["FORK_GC_RUN_INTERVAL"], "search-fork-gc-run-interval", Integer(1, i64::MAX), "30", COLLECTOR),
    option(&["FORK_GC_CLEAN_THRESHOLD"], "search-fork-gc-clean-threshold", Integer(0, i64::MAX), "100", COLLECTOR),
    option(&["FORK_GC_RETRY_INTERVAL"], "search-fork-gc-retry-interval", Integer(1, i64::MAX), "5", COLLECTOR),
    option(&["FORK_GC_CLEAN_NUMERIC_EMPTY_NODES", "_FORK_GC_CLEAN_NUMERIC_EMPTY_NODES"], "", Flag, "yes", COLLECTOR),

    option(&["WORKERS"], "search-workers", Integer(0, 16), "0", THREADS),
    option(&["MIN_OPERATION_WORKERS"], "search-min-operation-workers", Integer(0, 16), "4", THREADS),
    option(&["WORKER_THREADS"], "", Integer(0, 16), "0", THREADS).immutable(),
    option(&["MT_MODE"], "", Text, "MT_MODE_OFF", THREADS).immutable(),
    option(&["PRIVILEGED_THREADS_NUM", "WORKERS_PRIORITY_BIAS_THRESHOLD"], "search-workers-priority-bias-threshold", Integer(0, i64::MAX), "1", THREADS).immutable(),
    option(&["TIERED_HNSW_BUFFER_LIMIT"], "search-tiered-hnsw-buffer-limit", Integer(0, i64::MAX), "1024", THREADS).immutable(),
    option(&["_FREE_RESOURCE_ON_THREAD"], "search-_free-resource-on-thread", Flag, "yes", THREADS),
    option(&[], "search-_fallback-to-main-thread-when-block-client-unavailable", Flag, "yes", THREADS),
    option(&["SEARCH_THREADS"], "search-threads", Integer(1, i64::MAX), "20", THREADS).immutable(),
    option(&["SEARCH_IO_THREADS"], "search-io-threads", Integer(1, 256), "1", THREADS).immutable(),

    option(&["BG_INDEX_SLEEP_GAP"], "search-bg-index-sleep-gap", Integer(1, U32), "100", PACING).immutable(),
    option(&["BG_INDEX_SLEEP_DURATION_US"], "search-bg-index-sleep-duration-us", Integer(1, 999_999), "1", PACING),
    option(&["INDEXER_YIELD_EVERY_OPS"], "search-indexer-yield-every-ops", Integer(1, U32), "1000", PACING),

    option(&["ON_OOM"], "search-on-oom", Choice(&["return", "fail", "ignore"]), "return", MEMORY),
    option(&["_BG_INDEX_MEM_PCT_THR"], "search-_bg-index-mem-pct-thr", Integer(0, 100), "100", MEMORY),
    option(&["_BG_INDEX_OOM_PAUSE_TIME"], "search-_bg-index-oom-pause-time", Integer(0, U32), "0", MEMORY),
    option(&["VSS_MAX_RESIZE"], "search-vss-max-resize", Integer(0, U32), "0", MEMORY),

    option(&["MAXDOCTABLESIZE"], "search-max-doctablesize", Integer(1, 100_000_000), "1000000", LAYOUT).immutable(),
    option(&["UNION_ITERATOR_HEAP"], "search-union-iterator-heap", Integer(1, i64::MAX), "20", LAYOUT),
    option(&["NO_MEM_POOLS"], "search-no-mem-pools", Flag, "no", LAYOUT).immutable(),
    option(&["PARTIAL_INDEXED_DOCS"], "search-partial-indexed-docs", Flag, "no", LAYOUT).immutable(),
    option(&["RAW_DOCID_ENCODING"], "search-raw-docid-encoding", Flag, "no", LAYOUT).immutable(),
    option(&["_NUMERIC_COMPRESS"], "search-_numeric-compress", Flag, "no", LAYOUT),
    option(&["_NUMERIC_RANGES_PARENTS"], "search-_numeric-ranges-parents", Integer(0, 2), "0", LAYOUT),
    option(&["_PRIORITIZE_INTERSECT_UNION_CHILDREN"], "search-_prioritize-intersect-union-children", Flag, "no", LAYOUT),
    option(&[], "search-monitor-expiration", Flag, "yes", LAYOUT),

    option(&["EXTLOAD"], "search-ext-load", Text, "", FEATURE).immutable(),
    option(&["FRISOINI"], "search-friso-ini", Text, "", FEATURE).immutable(),
    option(&["MIN_PHONETIC_TERM_LEN"], "search-min-phonetic-term-len", Integer(1, i64::MAX), "3", FEATURE),
    option(&["UPGRADE_INDEX"], "", Text, "", FEATURE).immutable(),
    option(&["ENABLE_UNSTABLE_FEATURES"], "search-enable-unstable-features", Flag, "no", FEATURE),
    option(&["_SIMULATE_IN_FLEX"], "search-_simulate-in-flex", Flag, "no", FEATURE).immutable(),
    option(&[], "search-disk-buffer-percentage", Integer(0, 100), "20", FEATURE),
    option(&[], "search-_info-on-zero-indexes", Flag, "no", "`INFO search` always has all its fields"),

    option(&["PARTITIONS"], "", Text, "AUTO", COORDINATOR).immutable(),
    option(&["CLUSTER_TIMEOUT"], "", Integer(0, i32::MAX as i64), "0", COORDINATOR),
    option(&["OSS_GLOBAL_PASSWORD"], "", Text, "", COORDINATOR).immutable(),
    option(&["CONN_PER_SHARD"], "search-conn-per-shard", Integer(0, U32), "0", COORDINATOR),
    option(&["CURSOR_REPLY_THRESHOLD"], "search-cursor-reply-threshold", Integer(1, i64::MAX), "1", COORDINATOR),
    option(&["TOPOLOGY_VALIDATION_TIMEOUT"], "search-topology-validation-timeout", Integer(0, i64::MAX), "30000", COORDINATOR),
    option(&["CONNECT_TIMEOUT"], "search-connect-timeout", Integer(0, i32::MAX as i64), "10000", COORDINATOR),
    option(&["_MIN_TRIM_DELAY_MS"], "search-_min-trim-delay-ms", Integer(1, U32), "2000", COORDINATOR),
    option(&["_MAX_TRIM_DELAY_MS"], "search-_max-trim-delay-ms", Integer(1, U32), "5000", COORDINATOR),
    option(&["_TRIMMING_STATE_CHECK_DELAY_MS"], "search-_trimming-state-check-delay-ms", Integer(1, U32), "100", COORDINATOR),
];

const fn option(
    names: &'static [&'static str],
    setting: &'static str,
    kind: Kind,
    default: &'static str,
    about: &'static str,
) -> SearchOption {
    SearchOption {
        names,
        setting: if setting.is_empty() {
            None
        } else {
            Some(setting)
        },
        kind,
        default,
        immutable: false,
        about,
        apply: None,
    }
}

impl SearchOption {
    const fn immutable(mut self) -> Self {
        self.immutable = true;
        self
    }

    const fn applied(mut self, apply: fn(&mut SearchSettings, &str)) -> Self {
        self.apply = Some(apply);
        self
    }
}

fn number<T: FromStr>(field: &mut T, value: &str) {
    if let Ok(value) = value.parse() {
        *field = value;
    }
}
