//! One shard of the keyspace, and the commands that work on it.
//!
//! There is no I/O, thread or clock here: time comes in through [`Context`], and randomness from the
//! seed that a [`Shard`] is made with.

mod access;
mod collation;
mod command;
mod commands;
mod db;
mod defragmentation;
mod effects;
mod event;
mod eviction;
mod expiry;
mod glob;
mod import;
mod key_map;
mod kinds;
mod memory;
mod migration;
mod observers;
mod pushes;
mod rdb;
mod reading;
mod routes;
mod search;
mod settings;
mod shard;
mod slot_mask;
mod snapshot;
mod subscriptions;
mod table;
mod tables;
#[cfg(test)]
mod testing;
mod topology;
mod types;
mod value;
mod waiters;

pub use collation::{Collation, Locale};
pub use command::{
    Args, Begin, Command, CommandError, CommandResult, FamilyId, Find, Flags, Gather, Group,
    Handler, KeyFinder, KeyFlags, KeySpec, Merge, Merger, OwnedArgs, Partial, PartnerFinder,
    PartnerNote, PartnerUse, Reach, Rules, acl_categories, gather,
};
pub use commands::families;
pub use commands::search::{IndexAccess, index_warning};
pub use commands::time_series::cluster::{KeyCheck, SeriesShare};
pub use commands::time_series::partners_by_label;
pub use db::{Caller, Context, Db, Outcome};
pub use effects::{Effect, Effects, Readers, Words};
use event::Event;
pub use event::EventClass;
pub use expiry::Expiring;
pub use glob::glob_matches;
pub use import::Spoilage;
pub use memory::allocated_size;
pub use observers::{Tracker, TrackingCensus};
pub use pushes::{Cause, Invalidation, Push, Pushes, Recipients, Stage};
pub use rdb::checksum::Checksum;
pub use rdb::import::{StagedKey, slot_of_key, split_keys};
pub use rdb::indexes::Definitions;
pub use rdb::loader::{EncodedKey, EncodedKeys, KeyLoader, Rejected};
pub use rdb::payload::{
    dump_libraries, has_timed_fields, is_shared, parse_libraries, valkey_reads,
};
pub use rdb::records::{Attributes, Cursor, Format, KeyRecord, Record};
pub use rdb::write::file::Outline;
pub use rdb::{Error as RdbError, Source, Supply, decode_string};
pub use reading::{Detail, Findings, Reading};
pub use routes::{Bar, Outage, Presence, Purpose, Redirect, Route, Routes, SlotAccess};
pub use search::cluster::{
    ClusterCommand, Primaries, Request as PeerRequest, answer_about_indexes, answer_query,
    needs_all_shards, reconcile, take_definition,
};
pub use search::{Asker, IndexCensus, Inquiry, Summons};
pub use settings::{Dialect, PackLimits, Policy, Settings, SlotStats, Victim};
pub use shard::{Census, Garbage, Shard, SizeCount, Stats, Usage};
pub use slot_mask::SlotMask;
pub use snapshot::{Arrival, Chunk, Collator, KeyId, MemoryGauge};
pub use subscriptions::{Topic, subscribed_names};
pub use table::prefetch;
pub use topology::{MAX_SHARDS, ShardSet, shard_of_slot};
pub use types::time_series::settings::{
    CHUNK_SIZE_RULE, CompactionPolicy, DuplicatePolicy, Encoding, SeriesSettings, Tolerance,
    is_chunk_size, meaning,
};
pub use waiters::Wakeup;

/// Milliseconds since the Unix epoch, or a difference of two such times.
pub type Millis = i64;

/// The number that CLIENT ID gives.
pub type ClientId = u64;
