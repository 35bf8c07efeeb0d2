//! How a value type is read from RDB and written to it, and which type a type byte stands for.

use std::sync::LazyLock;

use super::module::{self, ModuleCodec};
use super::wire::{self, Source};
use super::write::Writer;
use super::write::steps::{Body, Step};
use super::{Error, FIRST_DUMP_VERSION, Loading, Reader, Result, tag};
use crate::Settings;
use crate::kinds::Kind;
use crate::table::{Entry, Spill};
use crate::value::{Object, Value};

pub(crate) enum Codec {
    Native(NativeCodec),
    Module(ModuleCodec),
}

/// A value's type byte, and what writes the rest of it in steps.
pub(crate) type Begun = (u8, Box<dyn Body>);

/// Tells the type byte that an object would be written with.
pub(crate) type TagOf = fn(&dyn Object, &Settings) -> u8;

/// For a type that has type bytes of its own.
pub(crate) struct NativeCodec {
    pub(crate) encodings: &'static [Encoding],
    /// Reads the value that follows one of those type bytes.
    pub(crate) read: fn(u8, &mut Reader, &mut Loading) -> Result<Value<'static>>,
    /// Appends a value in the oldest encoding that holds it, and tells that encoding's type byte.
    pub(crate) write: fn(Entry, &Settings, &mut Writer) -> u8,
    /// Whether `begin` takes the value.
    pub(crate) is_divisible: fn(Entry) -> bool,
    /// Freezes a value, to write in steps what `write` would.
    pub(crate) begin: fn(&mut Spill, &Settings, &mut Step) -> Begun,
    /// For a type whose values may need a newer RDB version than 9. A snapshot names its version
    /// first, so it asks every object of such a type at its start. Packed values are not asked.
    pub(crate) tag_of: Option<TagOf>,
}

/// One of the ways in which a native type is stored.
pub(crate) struct Encoding {
    tag: u8,
    tokens: &'static [Token],
    /// The oldest RDB version that has it.
    since: u16,
    in_redis: bool,
    in_valkey: bool,
}

impl Encoding {
    pub(crate) const fn new(tag: u8, tokens: &'static [Token]) -> Self {
        Self {
            tag,
            tokens,
            since: FIRST_DUMP_VERSION,
            in_redis: true,
            in_valkey: tag < tag::FIRST_UNSHARED,
        }
    }

    pub(crate) const fn since(self, since: u16) -> Self {
        Self { since, ..self }
    }

    /// What the type byte means in Valkey's files alone.
    pub(crate) const fn of_valkey(mut self) -> Self {
        (self.in_redis, self.in_valkey) = (false, true);
        self
    }
}

/// A part of an encoding. The parts tell where a value ends, without decoding it.
pub(crate) enum Token {
    Numbers(usize),
    String,
    Bytes(usize),
    /// A count, and then these tokens that many times.
    Counted(&'static [Token]),
    /// What this function passes.
    Other(fn(&mut dyn Source) -> Result),
}

#[inline(always)]
fn pass(tokens: &[Token], source: &mut impl Source) -> Result {
    for token in tokens {
        match *token {
            Token::String => wire::skip_string(source)?,
            Token::Numbers(count) => wire::skip_numbers(source, count)?,
            Token::Bytes(len) => source.skip(len)?,
            Token::Counted(element) => pass_counted(element, source)?,
            Token::Other(pass) => pass(source)?,
        }
    }
    Ok(())
}

fn pass_counted(element: &[Token], source: &mut impl Source) -> Result {
    let mut count = 0..wire::number(source)?;
    // Lists, sets and hashes are most of what is counted, and this is quicker.
    if element.iter().all(|token| matches!(token, Token::String)) {
        return count.try_for_each(|_| element.iter().try_for_each(|_| wire::skip_string(source)));
    }
    count.try_for_each(|_| pass(element, source))
}

type ByTag = [Option<(&'static NativeCodec, &'static Encoding)>; 256];

/// What a type byte stands for, in Redis's files or in Valkey's.
#[inline]
fn native(tag: u8, is_valkey: bool) -> Option<(&'static NativeCodec, &'static Encoding)> {
    static TABLES: LazyLock<[ByTag; 2]> = LazyLock::new(|| {
        let mut tables = [[None; 256]; 2];
        for kind in Kind::all() {
            let Codec::Native(codec) = kind.descriptor().codec else {
                continue;
            };
            for encoding in codec.encodings {
                let users = tables
                    .iter_mut()
                    .zip([encoding.in_redis, encoding.in_valkey]);
                for (table, _) in users.filter(|(_, has_it)| *has_it) {
                    let other = table[usize::from(encoding.tag)].replace((codec, encoding));
                    assert!(other.is_none(), "a type byte has one meaning");
                }
            }
        }
        tables
    });
    TABLES[usize::from(is_valkey)][usize::from(tag)]
}

/// The oldest RDB version that has a type byte which this server writes.
pub(super) fn first_version(tag: u8) -> u16 {
    match tag {
        tag::MODULE => 8,
        tag::FUNCTION => 10,
        _ => native(tag, false).expect("a codec has written it").1.since,
    }
}

/// Takes the value that follows a type byte, without decoding it.
#[inline(always)]
pub(super) fn pass_body(tag: u8, is_valkey: bool, source: &mut impl Source) -> Result {
    // Most keys are strings, and one thread passes them all.
    if tag == tag::STRING {
        return wire::skip_string(source);
    }
    match (native(tag, is_valkey), tag) {
        (Some((_, encoding)), _) => pass(encoding.tokens, source),
        (None, tag::MODULE) => module::pass(source),
        (None, tag::MODULE_EARLY) => {
            Err(Error::Unsupported(module::name(wire::number(source)?, 9)))
        }
        (None, _) => Err(Error::Unsupported(format!("number {tag}"))),
    }
}

/// Reads the value that follows a type byte.
pub(super) fn read_body(
    tag: u8,
    reader: &mut Reader,
    loading: &mut Loading,
) -> Result<Value<'static>> {
    match (native(tag, false), tag) {
        (Some((codec, _)), _) => (codec.read)(tag, reader, loading),
        (None, tag::MODULE) => module::read(reader, loading),
        (None, _) => Err(Error::Damaged),
    }
}

/// Appends a value in the oldest encoding that holds it, and tells that encoding's type byte.
#[inline]
pub(crate) fn write_body(entry: Entry, settings: &Settings, out: &mut Writer) -> u8 {
    match entry.kind().descriptor().codec {
        Codec::Native(codec) => (codec.write)(entry, settings, out),
        Codec::Module(codec) => codec.write_body(entry, out),
    }
}

/// Whether `begin_body` takes the value. The packed forms of collections are kept small by settings,
/// since every change may have to move all of one.
pub(super) fn is_divisible(entry: Entry) -> bool {
    match entry.kind().descriptor().codec {
        Codec::Native(codec) => (codec.is_divisible)(entry),
        Codec::Module(_) => entry.object().is_some(),
    }
}

/// As `write_body`, in steps.
pub(super) fn begin_body(
    kind: Kind,
    value: &mut Spill,
    settings: &Settings,
    step: &mut Step,
) -> Begun {
    match kind.descriptor().codec {
        Codec::Native(codec) => (codec.begin)(value, settings, step),
        Codec::Module(codec) => codec.begin_body(kind, value, step),
    }
}

impl Codec {
    /// As `NativeCodec::tag_of`. A snapshot for Valkey must know at its start of any module's value.
    pub(crate) fn tag_of(&self) -> Option<TagOf> {
        match self {
            Self::Native(codec) => codec.tag_of,
            Self::Module(_) => Some(|_, _| tag::MODULE),
        }
    }
}
