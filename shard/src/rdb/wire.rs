//! RDB's lengths and strings. The first byte's two highest bits choose the form:
//!
//! ```text
//! 00 a 6-bit length    01 a 14-bit length    10 a 32- or 64-bit length follows, big-endian
//! 11 a string that is an integer of 1, 2 or 4 bytes, or is compressed with LZF
//! ```

use std::borrow::Cow;

use tessera_protocol::IntegerText;

use super::{Error, Result, ensure};
use crate::CommandError;
use crate::db::Allowance;

pub(super) const LENGTH_32: u8 = 0x80;
pub(super) const LENGTH_64: u8 = 0x81;
pub(super) const INTEGER_8: u8 = 0xc0;
const INTEGER_32: u8 = 0xc2;
pub(super) const COMPRESSED: u8 = 0xc3;

/// Three bytes of LZF stand for at most 264.
const MAX_EXPANSION: usize = 88;
/// Beyond this, a string's announced length is believed only as its bytes appear.
const MAX_RESERVED: usize = 1 << 20;
/// What a file's value may expand to, besides a multiple of its size.
const RECORD_ROOM: usize = 4 << 30;
/// Takes bytes from the front of a slice.
pub(super) fn take<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8]> {
    bytes.split_off(..len).ok_or(Error::Damaged)
}

pub(super) fn take_array<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N]> {
    take(bytes, N)?.try_into().map_err(|_| Error::Damaged)
}

/// Takes a little-endian signed integer of 1 to 8 bytes.
pub(super) fn take_integer(bytes: &mut &[u8], width: usize) -> Result<i64> {
    let mut word = [0; 8];
    word[8 - width..].copy_from_slice(take(bytes, width)?);
    Ok(i64::from_le_bytes(word) >> (64 - 8 * width))
}

/// Where encoded bytes come from.
pub trait Source {
    /// Exactly the next `len` bytes.
    fn take(&mut self, len: usize) -> Result<&[u8]>;

    /// How many bytes have been taken.
    fn position(&self) -> usize;
}

#[inline(always)]
pub(super) fn array<const N: usize>(source: &mut impl Source) -> Result<[u8; N]> {
    source.take(N)?.try_into().map_err(|_| Error::Damaged)
}

#[inline(always)]
pub(super) fn byte(source: &mut impl Source) -> Result<u8> {
    array(source).map(|[byte]| byte)
}

#[inline(always)]
fn number_after(first: u8, source: &mut impl Source) -> Result<u64> {
    Ok(match first {
        ..0x40 => first.into(),
        0x40..0x80 => u16::from_be_bytes([first & 0x3f, byte(source)?]).into(),
        LENGTH_32 => u32::from_be_bytes(array(source)?).into(),
        LENGTH_64 => u64::from_be_bytes(array(source)?),
        _ => return Err(Error::Damaged),
    })
}

#[inline]
pub(super) fn number(source: &mut impl Source) -> Result<u64> {
    number_after(byte(source)?, source)
}

/// How a string is stored.
enum Form {
    Plain,
    Integer,
    Compressed { len: u64 },
}

/// Reads what precedes a string's stored bytes, and tells how many those are.
#[inline(always)]
fn string_head(source: &mut impl Source) -> Result<(Form, usize)> {
    Ok(match byte(source)? {
        first @ INTEGER_8..=INTEGER_32 => (Form::Integer, 1 << (first - INTEGER_8)),
        COMPRESSED => {
            let (stored, len) = (number(source)?, number(source)?);
            (Form::Compressed { len }, stored as usize)
        }
        first => (Form::Plain, number_after(first, source)? as usize),
    })
}

#[inline(always)]
pub(super) fn skip_string(source: &mut impl Source) -> Result {
    let (_, stored) = string_head(source)?;
    source.take(stored).map(drop)
}

/// Appends the `len` bytes that LZF data stands for. The library would allocate for each string.
///
/// `| 000, 5 bits: count - 1 | bytes |`  or  `| 3 bits: count - 2, 5 bits | more count, if 7 | 8 bits |`,
/// where the 13 bits tell how far back the bytes to repeat start.
fn decompress(mut data: &[u8], len: usize, out: &mut Vec<u8>) -> Result {
    while let Some(&head) = data.split_off_first() {
        let (mut count, low) = (usize::from(head >> 5), usize::from(head & 31));
        if count == 0 {
            out.extend_from_slice(take(&mut data, low + 1)?);
        } else {
            let mut next = || take_array(&mut data).map(|[byte]| usize::from(byte));
            count += 2 + if count == 7 { next()? } else { 0 };
            let start = out.len().checked_sub((low << 8 | next()?) + 1);
            let start = start.ok_or(Error::Damaged)?;
            while count > 0 {
                let piece = count.min(out.len() - start);
                out.extend_from_within(start..start + piece);
                count -= piece;
            }
        }
        ensure(out.len() <= len)?;
    }
    ensure(out.len() == len)
}

/// How much a value may still grow beyond its encoding.
enum Room {
    Command(Allowance),
    Record(usize),
}

pub(super) struct Reader<'a> {
    rest: &'a [u8],
    len: usize,
    room: Room,
}

impl Source for Reader<'_> {
    #[inline(always)]
    fn take(&mut self, len: usize) -> Result<&[u8]> {
        self.raw(len)
    }

    fn position(&self) -> usize {
        self.len - self.rest.len()
    }
}

impl<'a> Reader<'a> {
    pub(super) fn new(rest: &'a [u8], allowance: Allowance) -> Self {
        let (len, room) = (rest.len(), Room::Command(allowance));
        Self { rest, len, room }
    }

    /// For a file's value, which may be larger than any that one command makes.
    #[inline]
    pub(super) fn of_record(rest: &'a [u8]) -> Self {
        let len = rest.len();
        let room = Room::Record(RECORD_ROOM + len * MAX_EXPANSION * 4);
        Self { rest, len, room }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// Accounts for memory that the input does not spell out byte by byte.
    pub(super) fn expand(&mut self, bytes: usize) -> Result {
        match &mut self.room {
            Room::Command(allowance) => allowance.take(bytes),
            Room::Record(room) => {
                (room.checked_sub(bytes).map(|left| *room = left)).ok_or(CommandError::OutOfMemory)
            }
        }
        .map_err(Error::TooLarge)
    }

    #[inline(always)]
    pub(super) fn raw(&mut self, len: usize) -> Result<&'a [u8]> {
        take(&mut self.rest, len)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        take_array(&mut self.rest)
    }

    pub(super) fn byte(&mut self) -> Result<u8> {
        self.array().map(|[byte]| byte)
    }

    pub(super) fn time(&mut self) -> Result<i64> {
        self.array().map(i64::from_le_bytes)
    }

    pub(super) fn double(&mut self) -> Result<f64> {
        self.array().map(f64::from_le_bytes)
    }

    pub(super) fn number(&mut self) -> Result<u64> {
        number(self)
    }

    /// How many things follow. Each takes at least a byte.
    pub(super) fn count(&mut self) -> Result<usize> {
        let count = self.number()?;
        ensure(count <= self.rest.len() as u64).map(|()| count as usize)
    }

    pub(super) fn string(&mut self) -> Result<Cow<'a, [u8]>> {
        let mut decoded = Vec::new();
        Ok(self
            .decode(&mut decoded)?
            .map_or(decoded.into(), Cow::Borrowed))
    }

    /// As `string`, but bytes that need decoding go to a buffer that can be reused.
    #[inline(always)]
    pub(super) fn string_in<'s>(&mut self, scratch: &'s mut Vec<u8>) -> Result<&'s [u8]>
    where
        'a: 's,
    {
        Ok(self.decode(scratch)?.unwrap_or(scratch))
    }

    /// Gives a plain string, and puts any other into `decoded`.
    #[inline(always)]
    fn decode(&mut self, decoded: &mut Vec<u8>) -> Result<Option<&'a [u8]>> {
        let (form, stored) = string_head(self)?;
        let mut data = self.raw(stored)?;
        decoded.clear();
        match form {
            Form::Plain => return Ok(Some(data)),
            Form::Integer => {
                let value = take_integer(&mut data, stored)?;
                decoded.extend_from_slice(IntegerText::new().format(value).as_bytes());
            }
            Form::Compressed { len } => {
                ensure(stored > 0 && len <= (stored * MAX_EXPANSION) as u64)?;
                self.expand(len as usize)?;
                decoded.reserve_exact((len as usize).min(MAX_RESERVED));
                decompress(data, len as usize, decoded)?;
                decoded.shrink_to(MAX_RESERVED);
            }
        }
        Ok(None)
    }
}

/// Decoded elements, in one allocation.
#[derive(Default)]
pub(super) struct Strings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Strings {
    pub(super) fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        self.ends.push(self.bytes.len());
    }

    pub(super) fn push_integer(&mut self, value: i64) {
        self.push(IntegerText::new().format(value).as_bytes());
    }

    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        (0..self.len()).map(|index| {
            let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
            &self.bytes[start..self.ends[index]]
        })
    }

    /// The elements `N` by `N`, if none is left over.
    pub(super) fn records<const N: usize>(&self) -> Result<impl Iterator<Item = [&[u8]; N]>> {
        ensure(self.len().is_multiple_of(N))?;
        let mut strings = self.iter();
        Ok((0..self.len() / N).map(move |_| [(); N].map(|()| strings.next().unwrap_or_default())))
    }
}
