//! What a command may do to the partners of its keys: the other ends of their compaction rules.
//!
//! No request names those, and they may be on any shard. So a command declares what its arguments
//! show, the shards note which keys have partners, and the router puts the two together.

use std::ops::Range;
use std::sync::Arc;

use super::Args;

pub type PartnerFinder = for<'a> fn(Args<'a>, &mut dyn FnMut(PartnerUse<'a>));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartnerUse<'a> {
    /// It adds a sample, with the batch's time if it has none.
    Sample {
        key: &'a [u8],
        time: Option<u64>,
        may_create: bool,
    },
    /// It reads the partners of a key.
    Read(&'a [u8]),
    ReadAny,
    /// It changes the partners of a key, and may open earlier buckets.
    Rewind(&'a [u8]),
    /// It may take a series to or from this name.
    Rename(&'a [u8]),
    /// It may make partners of any keys. It holds all shards.
    Pair,
    /// It sets `ts-compaction-policy`. It holds all shards.
    SetPolicy,
}

/// What a key's partners have come to.
pub struct PartnerNote {
    pub database: u16,
    pub key: Arc<[u8]>,
    /// The times of the samples that need no other hash slot. Absent if it has no partners.
    pub confined_times: Option<Range<u64>>,
}

impl PartnerNote {
    /// The confined times of a key whose partners are all in its own slot.
    pub const ALWAYS: Range<u64> = 0..u64::MAX;
}
