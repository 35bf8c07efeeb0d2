//! Puts the keys of an RDB file into a shard that no client sees yet.

use super::records::{Attributes, Format, KeyRecord};
use super::wire::COMPRESSED;
use super::{Error, Loading, Reader, Result, Supply, decode_string, ensure};
use super::{first_version, payload, read_body, tag};
use crate::topology::shard_of;
use crate::types::hash::{Hash, PackedHash};
use crate::value::{Payload, Value, ValueType};
use crate::{Millis, Shard, access};

/// How many keys' index buckets are loaded ahead.
const AHEAD: usize = 16;
/// A string with a longer encoding is decoded into the allocation that it keeps.
const MAX_COPIED: usize = 4096;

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
    /// Whether any bytes of its length are a sound value.
    #[inline]
    pub fn is_plain_string(&self) -> bool {
        self.record.tag == tag::STRING && self.body.first() != Some(&COMPRESSED)
    }

    #[inline]
    pub fn shard(&self, shards: usize) -> usize {
        if shards == 1 {
            return 0;
        }
        shard_of(self.name, shards)
    }

    pub fn name(&self) -> &[u8] {
        self.name
    }

    pub fn attributes(&self) -> Attributes {
        self.record.attributes
    }

    /// Its value for RESTORE, under the oldest version that has its encoding. Its whole record must
    /// have been found in a file of this format.
    pub fn payload(&self, format: Format) -> Vec<u8> {
        let version = match self.record.tag {
            tag @ ..tag::FIRST_UNSHARED => first_version(tag),
            _ => format.0,
        };
        payload::seal([&[self.record.tag], self.body].concat(), version)
    }
}

struct KeyHeader {
    offset: u64,
    /// Where its name starts, its body starts, and its body ends.
    bounds: [usize; 3],
    attributes: Attributes,
    database: u16,
    tag: u8,
}

/// Keys on their way to one shard, or a further piece of one long value.
#[derive(Default)]
pub struct EncodedKeys {
    heads: Vec<KeyHeader>,
    bytes: Vec<u8>,
    /// The last value goes on in the next block.
    pub is_continued: bool,
}

impl EncodedKeys {
    /// `offset` tells where the key's record is in the file.
    #[inline]
    pub fn push(&mut self, key: &EncodedKey, database: u16, offset: u64) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(key.name);
        self.bytes.extend_from_slice(key.body);
        self.heads.push(KeyHeader {
            offset,
            bounds: [start, start + key.name.len(), self.bytes.len()],
            attributes: key.record.attributes,
            database,
            tag: key.record.tag,
        });
    }

    /// The block must be empty.
    pub fn set_piece(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub fn piece(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len() + self.heads.len() * size_of::<KeyHeader>()
    }

    pub fn clear(&mut self) {
        self.heads.clear();
        self.bytes.clear();
        self.is_continued = false;
    }

    #[inline]
    fn name(&self, head: &KeyHeader) -> &[u8] {
        &self.bytes[head.bounds[0]..head.bounds[1]]
    }

    #[cold]
    fn rejection(&self, head: &KeyHeader, error: Error) -> Rejected {
        Rejected {
            offset: head.offset,
            key: self.name(head).to_vec(),
            error,
        }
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
pub struct KeyLoader<'a> {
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

impl<'a> KeyLoader<'a> {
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

    /// Decodes the values of a block that is not continued, and keeps none.
    pub fn check_all(&mut self, block: &EncodedKeys) -> std::result::Result<(), Rejected> {
        let mut scratch = Vec::new();
        block.heads.iter().try_for_each(|head| {
            (self.value(block, head, &mut scratch, None).map(drop))
                .map_err(|error| block.rejection(head, error))
        })
    }

    /// `supply` gives the rest of the last value, if the block is continued.
    pub fn insert_all(
        &mut self,
        block: &EncodedKeys,
        supply: Supply,
    ) -> std::result::Result<(), Rejected> {
        let (mut hashes, mut scratch) = ([0; AHEAD], Vec::new());
        let (mut supply, last) = (block.is_continued.then_some(supply), block.heads.last());
        for heads in block.heads.chunks(AHEAD) {
            for (head, hash) in heads.iter().zip(&mut hashes) {
                let table = self.shard.table(head.database);
                *hash = table.hash(block.name(head));
                table.prefetch_buckets(*hash);
            }
            for (head, hash) in heads.iter().zip(hashes) {
                let supply = supply.take_if(|_| last.is_some_and(|last| std::ptr::eq(head, last)));
                (self.insert(block, head, hash, &mut scratch, supply))
                    .map_err(|error| block.rejection(head, error))?;
            }
        }
        Ok(())
    }

    #[inline]
    fn insert(
        &mut self,
        block: &EncodedKeys,
        head: &KeyHeader,
        hash: u64,
        scratch: &mut Vec<u8>,
        supply: Option<Supply>,
    ) -> Result {
        let key = block.name(head);
        let Some(mut value) = self.value(block, head, scratch, supply)? else {
            self.empty += 1;
            return Ok(());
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
        let location = table.insert(hash, key, value, deadline.map(|time| time.max(0)));
        table.set_access(location, stamp);
        self.loaded += 1;
        Ok(())
    }

    /// `None` for a collection without elements.
    #[inline(always)]
    fn value<'b>(
        &mut self,
        block: &'b EncodedKeys,
        head: &KeyHeader,
        scratch: &'b mut Vec<u8>,
        supply: Option<Supply>,
    ) -> Result<Option<Value<'b>>> {
        let body = &block.bytes[head.bounds[1]..head.bounds[2]];
        if head.tag == tag::STRING && body.len() <= MAX_COPIED && supply.is_none() {
            return Ok(Some(Value::string(decode_string(body, scratch)?)));
        }
        self.decode(head.tag, body, supply)
    }

    fn decode(
        &mut self,
        tag: u8,
        body: &[u8],
        supply: Option<Supply>,
    ) -> Result<Option<Value<'static>>> {
        let mut loading = Loading {
            version: self.format.0,
            rng: self.shard.rng.fork(),
            settings: &self.shard.settings,
            now: self.now,
        };
        let mut reader = Reader::of_record(body, supply.map(|supply| supply as Supply));
        let value = match read_body(tag, &mut reader, &mut loading) {
            Err(Error::Empty) => None,
            value => Some(value?),
        };
        ensure(reader.has_ended()).map(|()| value)
    }

    /// Drops a value's expired parts, and tells whether that leaves nothing.
    #[inline]
    fn lapses(&self, value: &mut Value) -> bool {
        if let Payload::Bytes(bytes) = &mut value.payload
            && value.kind == Hash::KIND
            && (PackedHash::new(bytes).next_deadline()).is_some_and(|due| due < self.horizon)
        {
            *bytes = PackedHash::new(bytes)
                .without(|_, due| due < self.horizon)
                .0
                .into();
            return bytes.is_empty();
        }
        let Payload::Object(object) = &mut value.payload else {
            return false;
        };
        object.next_deadline().is_some_and(|due| due < self.horizon) && {
            object.expire_parts(self.horizon, usize::MAX);
            object.is_empty()
        }
    }
}
