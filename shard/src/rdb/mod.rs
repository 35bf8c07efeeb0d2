//! Values in Redis's RDB encodings, to and from bytes.
//!
//! ```text
//! in a DUMP payload: | type | body | version: 2 | CRC-64: 8 |
//! in a snapshot:     | type | key | body |
//! ```
//!
//! So `write_body` tells the type instead of writing it, and `read_body` is told it and stops at
//! the body's end. Reading needs no keyspace, and trusts nothing: a value is rebuilt from its
//! elements, in the form that this server's settings call for. Each type has a
//! [`codec::Codec`] for that.

pub(crate) mod array;
pub(crate) mod checksum;
pub(crate) mod codec;
mod collections;
pub(crate) mod import;
pub(crate) mod indexes;
pub(crate) mod json;
mod listpack;
pub(crate) mod loader;
mod lzf;
pub(crate) mod module;
pub(crate) mod native;
pub(crate) mod payload;
mod reader;
pub(crate) mod records;
pub(crate) mod sketches;
mod stream;
pub(crate) mod suggestions;
#[cfg(test)]
mod tests;
pub(crate) mod time_series;
pub(crate) mod vector_set;
mod wire;
pub(crate) mod write;
mod ziplist;

use codec::{first_version, read_body};
use fastrand::Rng;
pub(crate) use reader::Reader;
pub use reader::Supply;
pub use wire::{Source, decode_string};

use crate::{CommandError, Millis, Settings};

/// The bytes that name encodings.
mod tag {
    pub(super) const STRING: u8 = 0;
    pub(super) const LIST: u8 = 1;
    pub(super) const SET: u8 = 2;
    pub(super) const ZSET_TEXT: u8 = 3;
    pub(super) const HASH: u8 = 4;
    pub(super) const ZSET: u8 = 5;
    pub(super) const MODULE_EARLY: u8 = 6;
    pub(super) const MODULE: u8 = 7;
    pub(super) const HASH_ZIPMAP: u8 = 9;
    pub(super) const LIST_ZIPLIST: u8 = 10;
    pub(super) const SET_INTSET: u8 = 11;
    pub(super) const ZSET_ZIPLIST: u8 = 12;
    pub(super) const HASH_ZIPLIST: u8 = 13;
    pub(super) const LIST_ZIPLISTS: u8 = 14;
    pub(super) const STREAM: u8 = 15;
    pub(super) const HASH_LISTPACK: u8 = 16;
    pub(super) const ZSET_LISTPACK: u8 = 17;
    pub(super) const LIST_LISTPACKS: u8 = 18;
    pub(super) const STREAM_COUNTERS: u8 = 19;
    pub(super) const SET_LISTPACK: u8 = 20;
    pub(super) const STREAM_ACTIVITY: u8 = 21;
    /// From here on, Valkey numbers its encodings in its own way.
    pub(super) const FIRST_UNSHARED: u8 = 22;
    /// Valkey and the release candidates of Redis 7.4 each have a layout under this number.
    pub(super) const HASH_TIMED_EARLY: u8 = 22;
    pub(super) const HASH_TIMED_LISTPACK_EARLY: u8 = 23;
    pub(super) const HASH_TIMED: u8 = 24;
    pub(super) const HASH_TIMED_LISTPACK: u8 = 25;
    pub(super) const STREAM_PRODUCERS: u8 = 26;
    pub(super) const STREAM_RELEASED: u8 = 27;
    pub(super) const ARRAY: u8 = 28;
    pub(super) const FUNCTION: u8 = 245;
}

/// The oldest RDB version that a DUMP payload can have.
const FIRST_DUMP_VERSION: u16 = 6;
/// Redis and Valkey number their later versions in their own ways.
const LAST_SHARED_VERSION: u16 = 11;
/// The RDB version of Redis 8.8.
const NEWEST_VERSION: u16 = 14;
/// The RDB version of Valkey 9.
const VALKEY_VERSION: u16 = 80;

/// Why bytes give no value.
#[derive(Debug, PartialEq, Eq)]
pub enum Error {
    Damaged,
    /// It is a collection without elements.
    Empty,
    /// Its key has a value already.
    Duplicate,
    /// It names a type that this server lacks.
    Unsupported(String),
    /// It expands to more than is allowed.
    TooLarge(CommandError),
}

type Result<T = ()> = std::result::Result<T, Error>;

fn ensure(is_sound: bool) -> Result {
    is_sound.then_some(()).ok_or(Error::Damaged)
}

/// What a value depends on besides its bytes.
pub(crate) struct Loading<'a> {
    pub(crate) version: u16,
    pub(crate) settings: &'a Settings,
    pub(crate) now: Millis,
    pub(crate) rng: Rng,
}
