//! The parts of a snapshot file.
//!
//! ```text
//! | REDIS0009 | fields | functions | indexes | sizes | chunk | chunk | ... | 255 | CRC-64: 8 |
//! a chunk: | 254 | database | key | key | ... | 254 | database | ... |
//! a key:   | 252 and a deadline, if any | 248 and idle seconds, or 249 and a frequency | type | key | body |
//! ```
//!
//! Each chunk names its database, so chunks from all shards may follow one another in any order.
//! A large key is a chunk of its own, which is made in pieces.

use std::collections::BTreeMap;

use super::steps::Step;
use super::{LargeKey, Writer};
use crate::kinds::Kind;
use crate::rdb::codec::{Codec, begin_body, first_version, is_divisible, write_body};
use crate::rdb::{LAST_SHARED_VERSION, VALKEY_VERSION, tag};
use crate::table::{Entry, Spill, Table};
use crate::types::array::Array;
use crate::types::frozen::Freeze;
use crate::value::ValueType;
use crate::{Dialect, Millis, Settings, Victim, access};

const IDLE: u8 = 248;
const FREQUENCY: u8 = 249;
const FIELD: u8 = 250;
const SIZES: u8 = 251;
const DEADLINE: u8 = 252;
const DATABASE: u8 = 254;
const END: u8 = 255;
/// That of Redis 5 and 6, which is the first with all of the above.
const OLDEST_VERSION: u16 = 9;

/// A large key up to its value.
pub(crate) struct Head {
    out: Writer,
    key: Box<[u8]>,
    kind: Kind,
    type_at: usize,
}

/// Gathers small keys into chunks, and begins large ones.
pub(crate) struct Encoder {
    settings: Settings,
    now: Millis,
    out: Writer,
    /// That of the last key in `out`.
    database: Option<u16>,
    keys: usize,
}

impl Encoder {
    pub(crate) fn new(settings: &Settings, now: Millis) -> Self {
        Self {
            settings: settings.clone(),
            now,
            out: Writer(Vec::new(), !settings.rdbcompression),
            database: None,
            keys: 0,
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.out.0.len()
    }

    pub(crate) fn reserve(&mut self, bytes: usize) {
        self.out.0.reserve(bytes);
    }

    /// Adds a key, unless its value is larger than `most` and can be written in steps. Tells what
    /// that cost, in bytes of a step.
    #[inline]
    pub(crate) fn add(&mut self, database: u16, entry: Entry, most: usize) -> Option<usize> {
        let size = entry.spill().map_or(0, Spill::memory);
        if size > most && is_divisible(entry) {
            return None;
        }
        let before = self.len();
        if self.database.replace(database) != Some(database) {
            self.out.raw(&[DATABASE]).number(database.into());
        }
        self.keys += 1;
        let type_at = write_head(entry, &self.settings, self.now, &mut self.out);
        self.out.0[type_at] = write_body(entry, &self.settings, &mut self.out);
        Some((self.len() - before).max(self.out.cost(size + entry.paged_memory())))
    }

    pub(crate) fn head_of(&self, database: u16, entry: Entry) -> Head {
        let (mut out, kind) = (Writer(Vec::new(), self.out.1), entry.kind());
        out.raw(&[DATABASE]).number(database.into());
        let type_at = write_head(entry, &self.settings, self.now, &mut out);
        let key = entry.key().into();
        Head {
            out,
            key,
            kind,
            type_at,
        }
    }

    pub(crate) fn freeze(&self, head: Head, value: &mut Spill, freeze: Freeze) -> LargeKey {
        let mut step = Step::new(head.out, head.key, freeze);
        let (tag, body) = begin_body(head.kind, value, &self.settings, &mut step);
        step.out.0[head.type_at] = tag;
        LargeKey { body, step }
    }

    /// The keys so far, and how many they are.
    pub(crate) fn take(&mut self) -> Option<(Vec<u8>, usize)> {
        self.database.take()?;
        Some((
            std::mem::take(&mut self.out.0),
            std::mem::take(&mut self.keys),
        ))
    }
}

/// Writes a key up to its value, and tells where the type is to be put.
#[inline]
fn write_head(entry: Entry, settings: &Settings, now: Millis, out: &mut Writer) -> usize {
    if let Some(deadline) = entry.deadline() {
        out.raw(&[DEADLINE]).time(deadline);
    }
    match settings.maxmemory_policy.victim {
        Victim::LeastRecentlyUsed | Victim::LeastRecentlyModified => {
            // A key that was used after the snapshot began has a stamp from its future.
            let later = now + 24 * 3_600_000;
            let idle = now - access::last_use(entry.access(), later);
            out.raw(&[IDLE]).number(idle.max(0) as u64 / 1000);
        }
        Victim::LeastFrequentlyUsed => {
            out.raw(&[FREQUENCY, entry.access() as u8]);
        }
        _ => {}
    }
    let type_at = out.0.len();
    out.raw(&[0]).string(entry.key());
    type_at
}

/// What one shard, or several together, put into a snapshot.
#[derive(Clone, Default)]
pub struct Outline {
    /// The oldest of Redis's versions that holds the keys.
    version: u16,
    dialect: Dialect,
    /// Some data that Valkey cannot hold.
    beyond_valkey: Option<&'static str>,
    /// By database: how many keys, and how many of them have deadlines.
    sizes: BTreeMap<u16, [usize; 2]>,
    /// The record of the search indexes, which the first shard gives.
    indexes: Vec<u8>,
    /// The shards' counts of changes at the snapshot's instant.
    pub changes: u64,
}

impl Outline {
    pub(crate) fn new(changes: u64, dialect: Dialect) -> Self {
        Self {
            changes,
            dialect,
            ..Self::default()
        }
    }

    pub(crate) fn include(&mut self, database: u16, table: &Table, settings: &Settings) {
        (self.sizes).insert(database, [table.len(), table.volatile_len()]);
        let mut asked_with_deadlines = 0;
        for (kind, object) in table.versioned() {
            let tag_of = kind.descriptor().codec.tag_of();
            self.include_tag(tag_of.expect("that is why it is listed")(object, settings));
            asked_with_deadlines += usize::from(object.next_deadline().is_some());
        }
        if table.sizes().any(|(kind, ..)| kind == Array::KIND) {
            self.include_tag(tag::ARRAY);
        }
        // A module's value may be packed, and then it is not among those.
        let is_module = |kind: Kind| matches!(kind.descriptor().codec, Codec::Module(_));
        if table.sizes().any(|(kind, ..)| is_module(kind)) {
            self.include_tag(tag::MODULE);
        }
        // The only other values with deadlines inside are hashes.
        if table.partly_volatile_len() > asked_with_deadlines {
            self.include_tag(tag::HASH_TIMED);
        }
    }

    pub(crate) fn include_indexes(&mut self, record: Vec<u8>) {
        self.beyond_valkey = self
            .beyond_valkey
            .or((!record.is_empty()).then_some("a search index"));
        self.indexes = record;
    }

    fn include_tag(&mut self, tag: u8) {
        self.version = self.version.max(first_version(tag));
        self.beyond_valkey = self.beyond_valkey.or(match tag {
            tag::STREAM_PRODUCERS => Some("a stream that remembers messages for IDMP"),
            tag::STREAM_RELEASED => Some("a stream with entries that XNACK has released"),
            tag::ARRAY => Some("an array"),
            tag::MODULE => Some("a value of one of Redis's modules, such as a Bloom filter"),
            _ => None,
        });
    }

    /// Fails with the reason if the dialect's server could not load the snapshot.
    pub fn check(&self) -> Result<(), String> {
        match (self.dialect, self.beyond_valkey) {
            (Dialect::Valkey, Some(data)) => Err(format!("Valkey cannot hold {data}")),
            _ => Ok(()),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.dialect = other.dialect;
        self.beyond_valkey = self.beyond_valkey.or(other.beyond_valkey);
        self.version = self.version.max(other.version);
        self.changes += other.changes;
        self.indexes.extend(&other.indexes);
        for (database, sizes) in &other.sizes {
            let sum = self.sizes.entry(*database).or_default();
            *sum = [sum[0] + sizes[0], sum[1] + sizes[1]];
        }
    }

    pub fn keys(&self) -> usize {
        self.sizes.values().map(|[keys, _]| keys).sum()
    }

    /// What follows the last chunk, before the checksum.
    pub const END: [u8; 1] = [END];

    /// What precedes the first chunk.
    pub fn header(&self, fields: &[(&str, String)], libraries: &[Box<[u8]>]) -> Vec<u8> {
        let mut version = self.version.max(OLDEST_VERSION);
        if !libraries.is_empty() {
            version = version.max(first_version(tag::FUNCTION));
        }
        let mut out = Writer::default();
        let magic = match self.dialect {
            Dialect::Valkey if version > LAST_SHARED_VERSION => {
                format!("VALKEY{VALKEY_VERSION:03}")
            }
            _ => format!("REDIS{version:04}"),
        };
        out.raw(magic.as_bytes());
        for (name, value) in fields {
            out.raw(&[FIELD])
                .string(name.as_bytes())
                .string(value.as_bytes());
        }
        for source in libraries {
            out.raw(&[tag::FUNCTION]).string(source);
        }
        out.raw(&self.indexes);
        for (database, [keys, volatile]) in &self.sizes {
            out.raw(&[DATABASE]).number((*database).into());
            out.raw(&[SIZES]).count(*keys).count(*volatile);
        }
        out.0
    }
}
