//! Values of the types that Redis has in modules. All share one type byte and this frame:
//!
//! ```text
//! | module id | field ... | 0 |      field: | 2 | number |  or  | 4 | double |  or  | 5 | string |
//! ```
//!
//! The id is the type's nine-character name, six bits each, and then ten bits of version. What the
//! fields mean is up to the type's [`ModuleCodec`].

use std::ops::RangeInclusive;

use super::codec::{Begun, Codec};
use super::wire::{self, Source};
use super::write::Writer;
use super::write::steps::{Body, Step};
use super::{Error, Loading, Reader, Result, ensure, tag};
use crate::kinds::Kind;
use crate::table::{Entry, Spill};
use crate::value::Value;

pub(super) const END: u64 = 0;
pub(super) const SIGNED: u64 = 1;
pub(super) const UNSIGNED: u64 = 2;
pub(super) const FLOAT: u64 = 3;
pub(super) const DOUBLE: u64 = 4;
pub(crate) const STRING: u64 = 5;

const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const VERSION_BITS: u32 = 10;

/// Reads and writes the fields of one type, between the id and the end.
pub(crate) struct ModuleCodec {
    /// The versions that it reads. It writes the last.
    pub(crate) versions: RangeInclusive<u16>,
    /// Is told which of those it reads.
    pub(crate) read: fn(u16, &mut Input, &mut Loading) -> Result<Value<'static>>,
    pub(crate) write: fn(Entry, &mut Output),
    /// Freezes an object, to write in steps what `write` would.
    pub(crate) begin: fn(&mut Spill, &mut Step) -> Box<dyn Body>,
}

pub(crate) struct Input<'r, 'a>(&'r mut Reader<'a>);

impl<'a> Input<'_, 'a> {
    fn field(&mut self, kind: u64) -> Result<&mut Reader<'a>> {
        ensure(self.0.number()? == kind).map(|()| &mut *self.0)
    }

    pub(crate) fn unsigned(&mut self) -> Result<u64> {
        self.field(UNSIGNED)?.number()
    }

    pub(crate) fn double(&mut self) -> Result<f64> {
        self.field(DOUBLE)?.double()
    }

    pub(crate) fn string(&mut self) -> Result<Vec<u8>> {
        self.field(STRING)?.string()
    }

    /// As [`Reader::expand`].
    pub(crate) fn expand(&mut self, bytes: usize) -> Result {
        self.0.expand(bytes)
    }

    /// As [`Reader::string_in_steps`].
    pub(crate) fn string_in_steps<T>(
        &mut self,
        make: impl FnOnce(usize) -> Result<T>,
        write: impl FnMut(&mut T, usize, &[u8]),
    ) -> Result<T> {
        self.field(STRING)?.string_in_steps(make, write)
    }
}

pub(crate) struct Output<'a>(pub(crate) &'a mut Writer);

impl Output<'_> {
    pub(crate) fn unsigned(&mut self, numbers: &[usize]) -> &mut Self {
        (numbers.iter()).for_each(|number| _ = self.0.number(UNSIGNED).count(*number));
        self
    }

    pub(crate) fn double(&mut self, value: f64) -> &mut Self {
        self.0.number(DOUBLE).raw(&value.to_le_bytes());
        self
    }

    pub(crate) fn string(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.number(STRING).string(bytes);
        self
    }
}

/// The letters that an id starts with.
pub(super) fn name(id: u64, letters: u32) -> String {
    let letter = |at| char::from(ALPHABET[(id >> (58 - 6 * at)) as usize & 63]);
    (0..letters).map(letter).collect()
}

pub(super) fn version(id: u64) -> u16 {
    (id % (1 << VERSION_BITS)) as u16
}

pub(super) fn id(name: &str, version: u16) -> u64 {
    let digits = (name.bytes()).filter_map(|letter| memchr::memchr(letter, ALPHABET));
    digits.fold(0, |id, digit| id << 6 | digit as u64) << VERSION_BITS | u64::from(version)
}

/// Passes any module's fields, and the 0 that ends them.
pub(super) fn skip_fields(source: &mut impl Source) -> Result {
    loop {
        match wire::number(source)? {
            END => return Ok(()),
            SIGNED | UNSIGNED => _ = wire::number(source)?,
            FLOAT => _ = source.take(4)?,
            DOUBLE => _ = source.take(8)?,
            STRING => wire::skip_string(source)?,
            _ => return Err(Error::Damaged),
        }
    }
}

/// The codec and version that an id stands for, if this server has its type in that version.
fn codec_of(id: u64) -> Result<(&'static ModuleCodec, u16)> {
    let (name, version) = (name(id, 9), version(id));
    let kind = Kind::all().find(|kind| kind.name() == name);
    match kind.map(|kind| kind.descriptor().codec) {
        Some(Codec::Module(codec)) if codec.versions.contains(&version) => Ok((codec, version)),
        Some(_) => Err(Error::Unsupported(format!("{name} version {version}"))),
        None => Err(Error::Unsupported(name)),
    }
}

/// Takes a value that this server can read, without decoding it.
pub(super) fn pass(source: &mut impl Source) -> Result {
    codec_of(wire::number(source)?)?;
    skip_fields(source)
}

pub(super) fn read(reader: &mut Reader, loading: &mut Loading) -> Result<Value<'static>> {
    let (codec, version) = codec_of(reader.number()?)?;
    let input = &mut Input(reader);
    let value = (codec.read)(version, input, loading)?;
    input.field(END).map(|_| value)
}

impl ModuleCodec {
    fn id(&self, kind: Kind) -> u64 {
        id(kind.name(), *self.versions.end())
    }

    pub(super) fn write_body(&self, entry: Entry, out: &mut Writer) -> u8 {
        (self.write)(entry, &mut Output(out.number(self.id(entry.kind()))));
        out.number(END);
        tag::MODULE
    }

    pub(super) fn begin_body(&self, kind: Kind, value: &mut Spill, step: &mut Step) -> Begun {
        step.out.number(self.id(kind));
        (tag::MODULE, Box::new(ModuleBody((self.begin)(value, step))))
    }
}

/// A type's fields, and then the end.
struct ModuleBody(Box<dyn Body>);

impl Body for ModuleBody {
    fn write(&mut self, value: &mut Spill, step: &mut Step) -> bool {
        let is_complete = self.0.write(value, step);
        if is_complete {
            step.out.number(END);
        }
        is_complete
    }

    fn thaw(&mut self, value: &mut Spill) -> Box<dyn Send> {
        self.0.thaw(value)
    }
}
