//! Finds where the records of an RDB file end, without decoding their values.
//!
//! ```text
//! file: | magic and version: 9 | record ... | 0xff | CRC-64: 8 |
//! key:  | deadline? | idle time? | frequency? | metadata? | type | key | body |
//! ```

use std::ops::Range;

use super::wire::{self, Source};
use super::{Error, NEWEST_VERSION, Result, VALKEY_VERSION, codec, ensure, indexes, module, tag};
use crate::Millis;

/// The first bytes of records that are not keys, and of what precedes a key.
mod opcode {
    /// Redis's metadata of a key, or Valkey's unfinished import of slots.
    pub(super) const METADATA_OR_IMPORT: u8 = 243;
    pub(super) const SLOT_SIZES: u8 = 244;
    pub(super) const FUNCTION_EARLY: u8 = 246;
    pub(super) const MODULE_DATA: u8 = 247;
    pub(super) const IDLE: u8 = 248;
    pub(super) const FREQUENCY: u8 = 249;
    pub(super) const AUX: u8 = 250;
    pub(super) const DATABASE_SIZES: u8 = 251;
    pub(super) const DEADLINE: u8 = 252;
    pub(super) const DEADLINE_SECONDS: u8 = 253;
    pub(super) const SELECT: u8 = 254;
    pub(super) const END: u8 = 255;
}

/// A module's metadata with this flag may be dropped by a server that lacks the module.
const DISPENSABLE: u32 = 1;

/// An RDB file's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format(pub(super) u16);

/// What a file says about a key besides its name and value.
#[derive(Clone, Copy, Default)]
pub struct Attributes {
    pub deadline: Option<Millis>,
    pub idle_seconds: Option<u32>,
    pub frequency: Option<u8>,
}

/// A key's record. Its body runs from the end of its name to the end of the record.
pub struct KeyRecord {
    pub(super) attributes: Attributes,
    pub(super) tag: u8,
    pub(super) name: Range<usize>,
    /// A module has attached something to it that may be dropped.
    pub has_metadata: bool,
}

impl KeyRecord {
    /// What the record is if its body turns out to be of this type.
    pub fn unsupported(&self, kind: String) -> Record {
        let key = self.name.clone();
        Record::Unsupported { key, kind }
    }
}

/// Ranges count from the record's start, and hold strings for [`wire::decode_string`].
pub enum Record {
    Key(KeyRecord),
    /// A key of a type that this server lacks. Where it ends is not known.
    Unsupported {
        key: Range<usize>,
        kind: String,
    },
    Select(u64),
    Aux(Range<usize>, Range<usize>),
    Library(Range<usize>),
    /// The definitions of search indexes, or the dictionaries, for `Db::load_indexes`.
    Indexes,
    /// What the named module keeps apart from keys.
    ModuleData(String),
    SlotImport,
    /// Sizes for a reader that allocates ahead.
    Hint,
    End,
}

/// A source that began at a record's start.
pub trait Cursor: Source {
    /// How many bytes have been taken.
    fn position(&self) -> usize;
}

impl Format {
    pub const HEADER_LEN: usize = 9;

    /// Whether a file that starts so is meant to be an RDB file.
    pub fn is_announced_by(start: &[u8]) -> bool {
        start.starts_with(b"REDIS") || start.starts_with(b"VALKEY")
    }

    pub fn of_header(header: &[u8]) -> Result<Self> {
        let (digits, known) = match header.strip_prefix(b"VALKEY") {
            Some(digits) => (digits, VALKEY_VERSION..=VALKEY_VERSION),
            None => (
                header.strip_prefix(b"REDIS").ok_or(Error::Damaged)?,
                1..=NEWEST_VERSION,
            ),
        };
        ensure(header.len() == Self::HEADER_LEN && digits.iter().all(u8::is_ascii_digit))?;
        let version = (digits.iter()).fold(0, |sum, digit| sum * 10 + u16::from(digit - b'0'));
        (known.contains(&version).then_some(Self(version)))
            .ok_or_else(|| Error::Unsupported(header.escape_ascii().to_string()))
    }

    pub fn has_checksum(self) -> bool {
        self.0 >= 5
    }

    fn is_valkey(self) -> bool {
        self.0 == VALKEY_VERSION
    }

    /// Takes one record from a source that has given nothing yet, and not a byte more.
    #[inline]
    pub fn record(self, source: &mut impl Cursor) -> Result<Record> {
        match self.head(source)? {
            Record::Key(key) => match self.pass_body(&key, source) {
                Err(Error::Unsupported(kind)) => Ok(key.unsupported(kind)),
                outcome => outcome.map(|()| Record::Key(key)),
            },
            record => Ok(record),
        }
    }

    /// As `record`, but it stops before a key's body.
    #[inline(always)]
    pub fn head(self, source: &mut impl Cursor) -> Result<Record> {
        let first = wire::byte(source)?;
        Ok(match first {
            opcode::END => Record::End,
            opcode::SELECT => Record::Select(wire::number(source)?),
            opcode::AUX => Record::Aux(string(source)?, string(source)?),
            tag::FUNCTION => Record::Library(string(source)?),
            opcode::FUNCTION_EARLY => {
                return Err(Error::Unsupported("function of a Redis 7.0 preview".into()));
            }
            opcode::DATABASE_SIZES => wire::skip_numbers(source, 2).map(|()| Record::Hint)?,
            opcode::SLOT_SIZES => wire::skip_numbers(source, 3).map(|()| Record::Hint)?,
            opcode::MODULE_DATA => {
                let name = module::name(wire::number(source)?, 9);
                module::skip_fields(source)?;
                match [indexes::NAME, indexes::DICTIONARIES].contains(&&*name) {
                    true => Record::Indexes,
                    false => Record::ModuleData(name),
                }
            }
            opcode::METADATA_OR_IMPORT if self.is_valkey() => {
                string(source)?;
                repeat(source, |source| wire::skip_numbers(source, 2))
                    .map(|()| Record::SlotImport)?
            }
            _ => self.key(first, source)?,
        })
    }

    #[inline]
    fn key(self, mut tag: u8, source: &mut impl Cursor) -> Result<Record> {
        let (mut attributes, mut has_metadata, mut lacking) = (Attributes::default(), false, None);
        loop {
            match tag {
                opcode::DEADLINE => {
                    let time = i64::from_le_bytes(wire::array(source)?);
                    attributes.deadline = (time != -1).then_some(time);
                }
                opcode::DEADLINE_SECONDS => {
                    let seconds = i32::from_le_bytes(wire::array(source)?);
                    attributes.deadline = Some(Millis::from(seconds) * 1000);
                }
                opcode::IDLE => {
                    let seconds = wire::number(source)?;
                    attributes.idle_seconds = Some(seconds.try_into().unwrap_or(u32::MAX));
                }
                opcode::FREQUENCY => attributes.frequency = Some(wire::byte(source)?),
                opcode::METADATA_OR_IMPORT if !self.is_valkey() => {
                    (has_metadata, lacking) = (true, lacking.or(metadata(source)?));
                }
                opcode::METADATA_OR_IMPORT.. => return Err(Error::Damaged),
                _ => break,
            }
            tag = wire::byte(source)?;
        }
        let key = KeyRecord {
            attributes,
            tag,
            name: string(source)?,
            has_metadata,
        };
        Ok(match lacking {
            Some(kind) => key.unsupported(kind),
            None => Record::Key(key),
        })
    }

    /// Takes the rest of a key's record.
    #[inline(always)]
    pub fn pass_body(self, key: &KeyRecord, source: &mut impl Source) -> Result {
        codec::pass_body(key.tag, self.is_valkey(), source)
    }
}

/// Passes a key's metadata, and names the first class of it that may not be dropped.
///
/// `| classes | class: 4 | a module's fields | ...`, where a class is 24 bits of name, 5 of version
/// and 3 of flags.
#[cold]
fn metadata(source: &mut impl Source) -> Result<Option<String>> {
    let mut needed = None;
    repeat(source, |source| {
        let class = u32::from_le_bytes(wire::array(source)?);
        if class & DISPENSABLE == 0 {
            let name = module::name(u64::from(class) << 32, 4);
            needed.get_or_insert(format!("metadata {name}"));
        }
        module::skip_fields(source)
    })?;
    Ok(needed)
}

/// Passes a count and that many things.
fn repeat<S: Source>(source: &mut S, mut pass: impl FnMut(&mut S) -> Result) -> Result {
    (0..wire::number(source)?).try_for_each(|_| pass(source))
}

#[inline(always)]
fn string(source: &mut impl Cursor) -> Result<Range<usize>> {
    let start = source.position();
    wire::skip_string(source).map(|()| start..source.position())
}
