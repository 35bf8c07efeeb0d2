//! The settings that a shard obeys. The server's configuration declares their names and ranges.

use tessera_search::settings::SearchSettings;

use crate::{Collation, EventClass, SeriesSettings};

/// `maxmemory-policy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// Only keys with a deadline may be evicted.
    pub volatile_only: bool,
    pub victim: Victim,
}

/// Which key a policy evicts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    None,
    LeastRecentlyUsed,
    LeastRecentlyModified,
    LeastFrequentlyUsed,
    Random,
    NearestDeadline,
}

/// Whose layout is written for the values that Redis and Valkey store differently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Redis,
    Valkey,
}

bitflags::bitflags! {
    /// What is counted for each hash slot.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SlotStats: u8 {
        const CPU = 1 << 0;
        const NETWORK = 1 << 1;
        const MEMORY = 1 << 2;
    }
}

/// When a collection stops being packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PackLimits {
    pub entries: usize,
    pub value: usize,
}

/// Each field is the redis.conf setting of the same name.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub databases: usize,
    pub cluster_enabled: bool,
    pub cluster_slot_stats_enabled: SlotStats,
    pub proto_max_bulk_len: usize,
    pub locale_collate: Collation,
    pub rdbcompression: bool,
    pub rdb_dialect: Dialect,
    pub maxmemory: usize,
    pub maxmemory_policy: Policy,
    pub maxmemory_samples: usize,
    pub lfu_log_factor: u32,
    pub lfu_decay_time: u32,
    pub notify_keyspace_events: EventClass,
    pub tracking_table_max_keys: usize,
    pub hash_max_listpack: PackLimits,
    pub set_max_listpack: PackLimits,
    pub set_max_intset_entries: usize,
    pub zset_max_listpack: PackLimits,
    pub list_max_listpack_size: i64,
    pub array_slice_size: u32,
    pub array_sparse_kmax: u32,
    pub hll_sparse_max_bytes: usize,
    pub stream_node_max_bytes: usize,
    pub stream_node_max_entries: usize,
    pub bf_error_rate: f64,
    pub bf_initial_size: usize,
    pub bf_expansion_factor: usize,
    pub cf_initial_size: usize,
    pub cf_bucket_size: usize,
    pub cf_max_iterations: usize,
    pub cf_expansion_factor: usize,
    pub cf_max_expansions: usize,
    pub stream_idmp_duration: u32,
    pub stream_idmp_maxsize: u32,
    pub time_series: SeriesSettings,
    pub search: SearchSettings,
}

impl Settings {
    pub(crate) fn in_dialect(&self, rdb_dialect: Dialect) -> Self {
        Self {
            rdb_dialect,
            ..self.clone()
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        let limits = |entries| PackLimits { entries, value: 64 };
        Self {
            databases: 16,
            cluster_enabled: false,
            cluster_slot_stats_enabled: SlotStats::empty(),
            proto_max_bulk_len: 512 << 20,
            locale_collate: Collation::default(),
            rdbcompression: true,
            rdb_dialect: Dialect::Redis,
            maxmemory: 0,
            maxmemory_policy: Policy {
                volatile_only: false,
                victim: Victim::None,
            },
            maxmemory_samples: 5,
            lfu_log_factor: 10,
            lfu_decay_time: 1,
            notify_keyspace_events: EventClass::empty(),
            tracking_table_max_keys: 1_000_000,
            hash_max_listpack: limits(512),
            set_max_listpack: limits(128),
            set_max_intset_entries: 512,
            zset_max_listpack: limits(128),
            list_max_listpack_size: -2,
            array_slice_size: 4096,
            array_sparse_kmax: 10,
            hll_sparse_max_bytes: 3000,
            stream_node_max_bytes: 4096,
            stream_node_max_entries: 100,
            bf_error_rate: 0.01,
            bf_initial_size: 100,
            bf_expansion_factor: 2,
            cf_initial_size: 1024,
            cf_bucket_size: 2,
            cf_max_iterations: 20,
            cf_expansion_factor: 1,
            cf_max_expansions: 32,
            stream_idmp_duration: 100,
            stream_idmp_maxsize: 100,
            time_series: SeriesSettings::default(),
            search: SearchSettings::default(),
        }
    }
}
