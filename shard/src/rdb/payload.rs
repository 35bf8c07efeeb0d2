//! The payloads of DUMP and FUNCTION DUMP, which end with a version and a checksum.

use super::checksum::Checksum;
use super::codec::write_body;
use super::reader::Reader;
use super::write::Writer;
use super::write::collections::{HashLayout, write_fields};
use super::{
    Error, LAST_SHARED_VERSION, Loading, NEWEST_VERSION, VALKEY_VERSION, ensure, first_version,
    read_body, tag, time_series,
};
use crate::table::Entry;
use crate::value::Value;
use crate::{CommandError, CommandResult, Db, Dialect, Settings};

pub(crate) fn seal(mut bytes: Vec<u8>, version: u16) -> Vec<u8> {
    bytes.extend(version.to_le_bytes());
    bytes.extend(Checksum::of(&bytes).to_le_bytes());
    bytes
}

/// The contents and their version.
pub(super) fn unseal(payload: &[u8]) -> CommandResult<(&[u8], u16)> {
    let checked = || {
        let (covered, checksum) = payload.split_last_chunk()?;
        let (contents, version) = covered.split_last_chunk()?;
        let version = u16::from_le_bytes(*version);
        let is_known = version <= NEWEST_VERSION || version == VALKEY_VERSION;
        (is_known && Checksum::of(covered) == u64::from_le_bytes(*checksum))
            .then_some((contents, version))
    };
    checked().ok_or(CommandError::Message(
        "ERR DUMP payload version or checksum are wrong",
    ))
}

impl Error {
    fn reply(self, if_damaged: &'static str) -> CommandError {
        match self {
            Self::Damaged | Self::Empty | Self::Duplicate => CommandError::Message(if_damaged),
            Self::Unsupported(name) => {
                format!("ERR Bad data format: the type '{name}' is not supported").into()
            }
            Self::TooLarge(error) => error,
        }
    }
}

pub(crate) fn dump_value(entry: Entry, settings: &Settings) -> Vec<u8> {
    dump(entry, settings, false)
}

pub(crate) fn dump(entry: Entry, settings: &Settings, has_partners: bool) -> Vec<u8> {
    let mut out = Writer(vec![0], !settings.rdbcompression);
    let alone = (!has_partners).then(|| time_series::dump(entry, &mut out));
    let tag = (alone.flatten()).unwrap_or_else(|| write_body(entry, settings, &mut out));
    out.0[0] = tag;
    let version = match tag {
        tag::HASH_TIMED_EARLY => VALKEY_VERSION,
        _ => first_version(tag),
    };
    seal(out.0, version)
}

/// As `dump_value` in Redis's dialect, but without the deadlines of a hash's fields, which have no
/// layout that Valkey reads too.
pub(crate) fn dump_portably(entry: Entry, settings: &Settings) -> Vec<u8> {
    let Ok(hash) = entry.typed() else {
        return dump_value(entry, &settings.in_dialect(Dialect::Redis));
    };
    let mut out = Writer(vec![tag::HASH], !settings.rdbcompression);
    write_fields(hash, HashLayout::Plain, &mut out);
    seal(out.0, first_version(tag::HASH))
}

/// The version that a payload names.
fn version_of(payload: &[u8]) -> Option<u16> {
    let (covered, _) = payload.split_last_chunk::<8>()?;
    Some(u16::from_le_bytes(*covered.last_chunk()?))
}

/// Whether both Redis and Valkey take the payload's version.
pub fn is_shared(payload: &[u8]) -> bool {
    version_of(payload).is_some_and(|version| version <= LAST_SHARED_VERSION)
}

/// Whether the payload is of a hash whose fields may have deadlines.
pub fn has_timed_fields(payload: &[u8]) -> bool {
    matches!(
        payload.first(),
        Some(tag::HASH_TIMED_EARLY..=tag::HASH_TIMED_LISTPACK)
    )
}

/// Whether Valkey takes a payload that some server has taken.
pub fn valkey_reads(payload: &[u8]) -> bool {
    (is_shared(payload) || version_of(payload) == Some(VALKEY_VERSION)) && payload[0] != tag::MODULE
}

pub(crate) fn parse_value(db: &mut Db, payload: &[u8]) -> CommandResult<Value<'static>> {
    let (contents, version) = unseal(payload)?;
    let mut reader = Reader::new(contents, db.allowance());
    let mut loading = Loading {
        version,
        rng: db.rng(),
        now: db.now(),
        settings: db.settings(),
    };
    (reader.byte())
        .and_then(|tag| read_body(tag, &mut reader, &mut loading))
        .and_then(|value| ensure(reader.has_ended()).map(|()| value))
        .map(|value| time_series::restored(value, db.settings()))
        .map_err(|error| error.reply("ERR Bad data format"))
}

/// The payload of FUNCTION DUMP for libraries with these sources.
pub fn dump_libraries<'a>(sources: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut out = Writer::default();
    for source in sources {
        out.raw(&[tag::FUNCTION]).string(source);
    }
    seal(out.0, first_version(tag::FUNCTION))
}

/// The sources in a payload of FUNCTION DUMP.
pub fn parse_libraries(db: &Db, payload: &[u8]) -> CommandResult<Vec<Vec<u8>>> {
    let mut reader = Reader::new(unseal(payload)?.0, db.allowance());
    let mut sources = Vec::new();
    while let Ok(tag) = reader.byte() {
        if tag != tag::FUNCTION {
            return Err(CommandError::Message("ERR given type is not a function"));
        }
        let source = (reader.string()).map_err(|e| e.reply("ERR Failed loading library payload"));
        sources.push(source?);
    }
    Ok(sources)
}
