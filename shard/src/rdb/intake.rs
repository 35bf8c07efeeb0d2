//! Puts the keys of an RDB file into a shard that no client sees yet.

use super::records::{Attributes, Format, KeyRecord, decode_string};
use super::wire::Reader;
use super::{Error, Loading, Result, ensure, read_body, tag};
use crate::topology::shard_of;
use crate::value::{Payload, Value};
use crate::{Millis, Shard, access};

/// How many keys' index slots are loaded ahead.
const AHEAD: usize = 16;

/// A key whose value is still encoded.
pub struct EncodedKey<'a> {
    record: &'a KeyRecord,
    name: &'a [u8],
    body: &'a [u8],
}

impl KeyRecord {
    /// `bytes` are those that this record was found in.
    #[inline]
    pub fn open<'a>(&'a self, bytes: &'a [u8], scratch: &'a mut Vec<u8>) -> Result<EncodedKey<'a>> {
        Ok(EncodedKey {
            record: self,
            name: decode_string(&bytes[self.name.clone()], scratch)?,
            body: &bytes[self.name.end..],
        })
    }
}

impl EncodedKey<'_> {
    #[inline]
    pub fn shard(&self, shards: usize) -> usize {
        if shards == 1 {
            return 0;
        }
        shard_of(self.name, shards)
    }
}

struct Head {
    offset: u64,
    /// Where its name starts, its body starts, and its body ends.
    bounds: [usize; 3],
    attributes: Attributes,
    database: u16,
    tag: u8,
}

/// Keys on their way to one shard.
#[derive(Default)]
pub struct Block {
    heads: Vec<Head>,
    bytes: Vec<u8>,
}

impl Block {
    /// `offset` tells where the key's record is in the file.
    #[inline]
    pub fn push(&mut self, key: &EncodedKey, database: u16, offset: u64) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(key.name);
        self.bytes.extend_from_slice(key.body);
        self.heads.push(Head {
            offset,
            bounds: [start, start + key.name.len(), self.bytes.len()],
            attributes: key.record.attributes,
            database,
            tag: key.record.tag,
        });
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len() + self.heads.len() * size_of::<Head>()
    }

    pub fn clear(&mut self) {
        self.heads.clear();
        self.bytes.clear();
    }

    #[inline]
    fn name(&self, head: &Head) -> &[u8] {
        &self.bytes[head.bounds[0]..head.bounds[1]]
    }
}

/// A key that could not be loaded.
#[derive(Debug)]
pub struct Rejected {
    pub offset: u64,
    pub key: Vec<u8>,
    pub error: Error,
}

/// Fills one shard, and counts what becomes of the keys.
pub struct Intake<'a> {
    shard: &'a mut Shard,
    format: Format,
    now: Millis,
    /// Keys and fields with earlier deadlines are dropped.
    horizon: Millis,
    pub loaded: u64,
    pub expired: u64,
    /// Collections without elements, which faults in old versions of Redis left behind.
    pub empty: u64,
}

impl<'a> Intake<'a> {
    pub fn new(shard: &'a mut Shard, format: Format, now: Millis, drop_expired: bool) -> Self {
        Self {
            shard,
            format,
            now,
            horizon: if drop_expired { now } else { Millis::MIN },
            loaded: 0,
            expired: 0,
            empty: 0,
        }
    }

    pub fn insert_all(&mut self, block: &Block) -> std::result::Result<(), Rejected> {
        let (mut hashes, mut scratch) = ([0; AHEAD], Vec::new());
        for heads in block.heads.chunks(AHEAD) {
            for (head, hash) in heads.iter().zip(&mut hashes) {
                let table = self.shard.table(head.database);
                *hash = table.hash(block.name(head));
                table.prefetch_slots(*hash);
            }
            for (head, hash) in heads.iter().zip(hashes) {
                (self.insert(block, head, hash, &mut scratch)).map_err(|error| Rejected {
                    offset: head.offset,
                    key: block.name(head).to_vec(),
                    error,
                })?;
            }
        }
        Ok(())
    }

    #[inline]
    fn insert(&mut self, block: &Block, head: &Head, hash: u64, scratch: &mut Vec<u8>) -> Result {
        let (key, body) = (
            block.name(head),
            &block.bytes[head.bounds[1]..head.bounds[2]],
        );
        let mut value = match head.tag {
            tag::STRING => Value::string(decode_string(body, scratch)?),
            tag => match self.decode(tag, body) {
                Err(Error::Empty) => {
                    self.empty += 1;
                    return Ok(());
                }
                value => value?,
            },
        };
        let Attributes {
            deadline,
            idle_seconds,
            frequency,
        } = head.attributes;
        if deadline.is_some_and(|time| time < self.horizon) || self.lapses(&mut value) {
            self.expired += 1;
            return Ok(());
        }
        let idle_seconds = idle_seconds.map(u64::from);
        let stamp = access::restored(&self.shard.settings, self.now, idle_seconds, frequency);
        let table = self.shard.table(head.database);
        if table.find_by(hash, |entry| entry.key() == key).is_some() {
            return Err(Error::Duplicate);
        }
        // Commands subtract times from deadlines, so none may lie before the epoch.
        let place = table.insert(hash, key, value, deadline.map(|time| time.max(0)));
        table.set_access(place, stamp);
        self.loaded += 1;
        Ok(())
    }

    fn decode(&mut self, tag: u8, body: &[u8]) -> Result<Value<'static>> {
        let mut loading = Loading {
            version: self.format.0,
            rng: self.shard.rng.fork(),
            settings: &self.shard.settings,
            now: self.now,
        };
        let mut reader = Reader::of_record(body);
        let value = read_body(tag, &mut reader, &mut loading)?;
        ensure(reader.is_empty()).map(|()| value)
    }

    /// Drops a value's expired parts, and tells whether that leaves nothing.
    #[inline]
    fn lapses(&self, value: &mut Value) -> bool {
        let Payload::Object(object) = &mut value.payload else {
            return false;
        };
        object.next_deadline().is_some_and(|due| due < self.horizon) && {
            object.expire_parts(self.horizon, usize::MAX);
            object.is_empty()
        }
    }
}
