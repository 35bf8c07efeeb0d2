//! Keys on their way from one node to another: records as a snapshot has them, with no header.

use std::ops::Range;

use fastrand::Rng;
use tessera_protocol::slot;

use super::records::{Attributes, Cursor, Format, KeyRecord, Record};
use super::wire::{self, Source};
use super::{
    Error, Loading, NEWEST_VERSION, Reader, Result, decode_string, ensure, first_version, payload,
    read_body, tag,
};
use crate::value::Value;
use crate::{CommandError, CommandResult, Db, Event, Millis, Settings, access};

const FORMAT: Format = Format(NEWEST_VERSION);

/// The bytes that are left, and how many there were.
struct Rest<'a>(&'a [u8], usize);

impl Source for Rest<'_> {
    #[inline(always)]
    fn take(&mut self, len: usize) -> Result<&[u8]> {
        wire::take(&mut self.0, len)
    }
}

impl Cursor for Rest<'_> {
    #[inline(always)]
    fn position(&self) -> usize {
        self.1 - self.0.len()
    }
}

fn refusal(error: Error) -> CommandError {
    match error {
        Error::TooLarge(error) => error,
        Error::Unsupported(kind) => format!("ERR The type '{kind}' is not supported").into(),
        _ => CommandError::Message("ERR The record of a key is damaged"),
    }
}

/// The next key's record, and its bytes. A cluster has one database, so records that name it are passed.
#[inline(always)]
fn next_key<'a>(bytes: &mut &'a [u8]) -> Result<Option<(KeyRecord, &'a [u8])>> {
    while !bytes.is_empty() {
        let mut rest = Rest(bytes, bytes.len());
        let (record, len) = (FORMAT.record(&mut rest)?, rest.position());
        match (record, wire::take(bytes, len)?) {
            (Record::Key(key), own) => return Ok(Some((key, own))),
            (Record::Select(0), _) => {}
            (Record::Unsupported { kind, .. }, _) => return Err(Error::Unsupported(kind)),
            _ => return Err(Error::Damaged),
        }
    }
    Ok(None)
}

/// Gives each key of some whole ones with its slot.
#[inline]
pub fn split_keys(mut bytes: &[u8], mut found: impl FnMut(u16, &[u8])) -> CommandResult {
    let mut scratch = Vec::new();
    while let Some((record, own)) = next_key(&mut bytes).map_err(refusal)? {
        let key = decode_string(&own[record.name], &mut scratch).map_err(refusal)?;
        found(slot(key), own);
    }
    Ok(())
}

fn decode(
    tag: u8,
    body: &[u8],
    settings: &Settings,
    now: Millis,
    rng: Rng,
) -> Result<Value<'static>> {
    let (mut reader, version) = (Reader::of_record(body, None), FORMAT.0);
    let mut loading = Loading {
        version,
        settings,
        now,
        rng,
    };
    let value = read_body(tag, &mut reader, &mut loading)?;
    ensure(reader.has_ended()).map(|()| value)
}

/// Makes a payload for RESTORE of a value that has been decoded, which is at `body` of its record.
fn payload_of(tag: u8, mut record: Vec<u8>, body: Range<usize>) -> Vec<u8> {
    record.truncate(body.end);
    record.splice(..body.start, [tag]);
    payload::seal(record, first_version(tag))
}

/// A large key that some thread has decoded, so that no shard has to.
pub struct StagedKey {
    pub(crate) key: Vec<u8>,
    value: Value<'static>,
    attributes: Attributes,
    payload: Vec<u8>,
}

impl StagedKey {
    /// The most bytes in its record. The RESTORE that replicas get must be a request of under 4 GiB.
    pub const MAX_BYTES: usize = u32::MAX as usize - 1024;

    pub fn decode(
        bytes: Vec<u8>,
        settings: &Settings,
        now: Millis,
        seed: u64,
    ) -> CommandResult<Self> {
        let read = || {
            let mut rest = &bytes[..];
            let (record, own) = next_key(&mut rest)?.ok_or(Error::Damaged)?;
            ensure(rest.is_empty())?;
            let key = decode_string(&own[record.name.clone()], &mut Vec::new())?.to_vec();
            let body = &own[record.name.end..];
            let value = decode(record.tag, body, settings, now, Rng::with_seed(seed))?;
            Ok((record, key, value, bytes.len() - body.len()..bytes.len()))
        };
        let (record, key, value, body) = read().map_err(refusal)?;
        Ok(Self {
            key,
            value,
            attributes: record.attributes,
            payload: payload_of(record.tag, bytes, body),
        })
    }
}

impl Db<'_> {
    /// Stores keys of slots that are being imported. Call it within `ingest`.
    pub fn import_keys(&mut self, mut bytes: &[u8]) -> CommandResult {
        let (mut name, mut text) = (Vec::new(), Vec::new());
        while let Some((record, own)) = next_key(&mut bytes).map_err(refusal)? {
            let (body, attributes) = (&own[record.name.end..], record.attributes);
            let key = decode_string(&own[record.name], &mut name).map_err(refusal)?;
            self.check_import_of(key)?;
            if record.tag == tag::STRING {
                let string = decode_string(body, &mut text).map_err(refusal)?;
                let deadline = self.import_key(key, Value::string(string), attributes, Event::SET);
                self.rewrite_if_changed(&[&"SET", &key, &string, &deadline.map(|it| ("PXAT", it))]);
                continue;
            }
            let rng = self.rng();
            let value =
                decode(record.tag, body, self.settings(), self.now(), rng).map_err(refusal)?;
            let payload = match self.is_recording() {
                true => payload_of(record.tag, body.to_vec(), 0..body.len()),
                false => Vec::new(),
            };
            self.import_value(key, value, attributes, &payload);
        }
        Ok(())
    }

    /// The same for the key that `stage` has left on a held shard.
    pub fn import_staged(&mut self) -> CommandResult {
        let staged = (self.shards.iter_mut()).find_map(|shard| shard.import.staged.take());
        let StagedKey {
            key,
            value,
            attributes,
            payload,
        } = *staged.ok_or(CommandError::Message("ERR No key has been staged"))?;
        self.check_import_of(&key)?;
        self.import_value(&key, value, attributes, &payload);
        (self.context.garbage).push(crate::Garbage::new(payload.len(), payload));
        Ok(())
    }

    fn import_value(&mut self, key: &[u8], value: Value, attributes: Attributes, payload: &[u8]) {
        let deadline = self.import_key(key, value, attributes, Event::generic("restore"));
        let deadline = deadline.unwrap_or(0);
        self.rewrite_if_changed(&[&"RESTORE", &key, &deadline, &payload, &"REPLACE", &"ABSTTL"]);
    }

    /// Gives the key's deadline.
    #[inline]
    fn import_key(
        &mut self,
        key: &[u8],
        value: Value,
        attributes: Attributes,
        event: Event,
    ) -> Option<Millis> {
        let idle_seconds = attributes.idle_seconds.map(u64::from);
        let stamp = access::restored(
            self.settings(),
            self.now(),
            idle_seconds,
            attributes.frequency,
        );
        // To SET and RESTORE, zero is no deadline.
        let deadline = attributes.deadline.map(|deadline| deadline.max(1));
        self.adopt_stamped(key, (value, deadline), stamp, |db| db.announce(key, event));
        deadline
    }
}

/// The slot of the key whose record these bytes begin with.
pub fn slot_of_key(mut bytes: &[u8]) -> CommandResult<u16> {
    let mut read = || loop {
        let mut rest = Rest(bytes, bytes.len());
        match FORMAT.head(&mut rest)? {
            Record::Key(key) => return Ok(slot(decode_string(&bytes[key.name], &mut Vec::new())?)),
            Record::Select(0) => bytes = rest.0,
            _ => return Err(Error::Damaged),
        }
    };
    read().map_err(refusal)
}
