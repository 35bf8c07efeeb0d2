//! RDB's lengths and strings. The first byte's two highest bits choose the form:
//!
//! ```text
//! 00 a 6-bit length    01 a 14-bit length    10 a 32- or 64-bit length follows, big-endian
//! 11 a string that is an integer of 1, 2 or 4 bytes, or is compressed with LZF
//! ```

use tessera_protocol::IntegerText;

use super::{Error, Result, ensure, lzf};

pub(super) const LENGTH_32: u8 = 0x80;
pub(super) const LENGTH_64: u8 = 0x81;
pub(super) const INTEGER_8: u8 = 0xc0;
const INTEGER_32: u8 = 0xc2;
pub(super) const COMPRESSED: u8 = 0xc3;

/// Beyond this, a string's announced length is believed only as its bytes appear.
const MAX_RESERVED: usize = 1 << 20;

/// Takes bytes from the front of a slice.
#[inline]
pub(super) fn take<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8]> {
    bytes.split_off(..len).ok_or(Error::Damaged)
}

#[inline]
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

    /// Passes `len` bytes, which need not be held all at once.
    #[inline(always)]
    fn skip(&mut self, len: usize) -> Result {
        self.take(len).map(drop)
    }
}

impl Source for &[u8] {
    #[inline(always)]
    fn take(&mut self, len: usize) -> Result<&[u8]> {
        take(self, len)
    }
}

impl Source for &mut dyn Source {
    fn take(&mut self, len: usize) -> Result<&[u8]> {
        (**self).take(len)
    }

    fn skip(&mut self, len: usize) -> Result {
        (**self).skip(len)
    }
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
pub(super) enum Form {
    Plain,
    Integer,
    Compressed { len: u64 },
}

/// Reads what precedes a string's stored bytes, and tells how many those are.
#[inline(always)]
pub(super) fn string_head(source: &mut impl Source) -> Result<(Form, usize)> {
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
    source.skip(stored)
}

pub(super) fn skip_numbers(source: &mut impl Source, count: usize) -> Result {
    (0..count).try_for_each(|_| number(source).map(drop))
}

/// Appends the text of an integer in its stored form.
#[inline]
pub(super) fn push_integer(mut stored: &[u8], out: &mut Vec<u8>) -> Result {
    let width = stored.len();
    let value = take_integer(&mut stored, width)?;
    out.extend_from_slice(IntegerText::new().format(value).as_bytes());
    Ok(())
}

/// The bytes that the string at the start of `encoded` stands for. `scratch` holds them if `encoded`
/// does not.
#[inline(always)]
pub fn decode_string<'a>(mut encoded: &'a [u8], scratch: &'a mut Vec<u8>) -> Result<&'a [u8]> {
    let (form, stored) = string_head(&mut encoded)?;
    let data = take(&mut encoded, stored)?;
    scratch.clear();
    match form {
        Form::Plain => return Ok(data),
        Form::Integer => push_integer(data, scratch)?,
        Form::Compressed { len } => {
            let len = lzf::checked_len(stored, len)?;
            scratch.reserve_exact(len.min(MAX_RESERVED));
            lzf::decompress(data, true, scratch, len + 1)?;
            ensure(scratch.len() == len)?;
            scratch.shrink_to(MAX_RESERVED);
        }
    }
    Ok(scratch)
}

/// Decoded elements, in one allocation.
pub(super) struct Strings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

/// It has room for a typical small collection, which would otherwise grow it several times.
impl Default for Strings {
    fn default() -> Self {
        Self {
            bytes: Vec::with_capacity(512),
            ends: Vec::with_capacity(32),
        }
    }
}

impl Strings {
    pub(super) fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        self.ends.push(self.bytes.len());
    }

    pub(super) fn push_integer(&mut self, value: i64) {
        self.push(IntegerText::new().format(value).as_bytes());
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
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
