//! The parts of a snapshot file.
//!
//! ```text
//! | REDIS0009 | fields | functions | sizes | chunk | chunk | ... | 255 | CRC-64: 8 |
//! a chunk: | 254 | database | key | key | ... |
//! a key:   | 252 and a deadline, if any | 248 and idle seconds, or 249 and a frequency | type | key | body |
//! ```
//!
//! Each chunk names its database, so chunks from all shards may follow one another in any order.

use std::any::Any;
use std::collections::BTreeMap;

use super::{Writer, stream, write_body};
use crate::rdb::{first_version, tag};
use crate::table::{Entry, Table};
use crate::{Millis, Settings, Victim, access};

const IDLE: u8 = 248;
const FREQUENCY: u8 = 249;
const FIELD: u8 = 250;
const SIZES: u8 = 251;
const DEADLINE: u8 = 252;
const DATABASE: u8 = 254;
const END: u8 = 255;
/// That of Redis 5 and 6, which is the first with all of the above.
const OLDEST_VERSION: u16 = 9;

/// Some keys of one database, as a snapshot holds them.
pub struct Chunk {
    pub bytes: Vec<u8>,
    pub keys: usize,
}

/// Gathers one database's keys into chunks.
pub(crate) struct Encoder {
    database: u16,
    settings: Settings,
    now: Millis,
    out: Writer,
    keys: usize,
}

impl Encoder {
    pub(crate) fn new(database: u16, settings: &Settings, now: Millis) -> Self {
        let out = Writer(Vec::new(), !settings.rdbcompression);
        Self {
            database,
            settings: settings.clone(),
            now,
            out,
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

    #[inline]
    pub(crate) fn add(&mut self, entry: Entry) {
        let out = &mut self.out;
        if self.keys == 0 {
            out.raw(&[DATABASE]).number(self.database.into());
        }
        self.keys += 1;
        if let Some(deadline) = entry.deadline() {
            out.raw(&[DEADLINE]).time(deadline);
        }
        match self.settings.maxmemory_policy.victim {
            Victim::LeastRecentlyUsed | Victim::LeastRecentlyModified => {
                // A key that was used after the snapshot began has a stamp from its future.
                let later = self.now + 24 * 3_600_000;
                let idle = self.now - access::last_use(entry.access(), later);
                out.raw(&[IDLE]).number(idle.max(0) as u64 / 1000);
            }
            Victim::LeastFrequentlyUsed => {
                out.raw(&[FREQUENCY, entry.access() as u8]);
            }
            _ => {}
        }
        let type_at = out.0.len();
        out.raw(&[0]).string(entry.key());
        out.0[type_at] = write_body(entry, &self.settings, out);
    }

    pub(crate) fn take(&mut self) -> Option<Chunk> {
        (self.keys > 0).then(|| Chunk {
            bytes: std::mem::take(&mut self.out.0),
            keys: std::mem::take(&mut self.keys),
        })
    }
}

/// The oldest version that holds a table's keys.
pub(crate) fn version_for(table: &Table, settings: &Settings) -> u16 {
    let (mut version, mut streams_with_deadlines) = (OLDEST_VERSION, 0);
    for object in table.streams() {
        let stream = (object as &dyn Any).downcast_ref().expect("it is a stream");
        version = version.max(first_version(stream::oldest_tag(stream, settings)));
        streams_with_deadlines += usize::from(object.next_deadline().is_some());
    }
    // The only other values with deadlines inside are hashes.
    if table.partly_volatile_len() > streams_with_deadlines {
        version = version.max(first_version(tag::HASH_TIMED));
    }
    version
}

/// What one shard, or several together, put into a snapshot.
#[derive(Clone, Default)]
pub struct Outline {
    pub(crate) version: u16,
    /// By database: how many keys, and how many of them have deadlines.
    pub(crate) sizes: BTreeMap<u16, [usize; 2]>,
    /// The shards' counts of changes at the snapshot's instant.
    pub changes: u64,
}

impl Outline {
    pub fn merge(&mut self, other: &Self) {
        self.version = self.version.max(other.version);
        self.changes += other.changes;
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
        out.raw(format!("REDIS{version:04}").as_bytes());
        for (name, value) in fields {
            out.raw(&[FIELD])
                .string(name.as_bytes())
                .string(value.as_bytes());
        }
        for source in libraries {
            out.raw(&[tag::FUNCTION]).string(source);
        }
        for (database, [keys, volatile]) in &self.sizes {
            out.raw(&[DATABASE]).number((*database).into());
            out.raw(&[SIZES]).count(*keys).count(*volatile);
        }
        out.0
    }
}
