//! RDB's lengths and strings. The first byte's two highest bits choose the form:
//!
//! ```text
//! 00 a 6-bit length    01 a 14-bit length    10 a 32- or 64-bit length follows, big-endian
//! 11 a string that is an integer of 1, 2 or 4 bytes, or is compressed with LZF
//! ```

use std::borrow::Cow;

use tessera_protocol::parse_integer;

use super::{Error, Result, ensure};
use crate::db::Allowance;

const LENGTH_32: u8 = 0x80;
const LENGTH_64: u8 = 0x81;
const INTEGER_8: u8 = 0xc0;
const INTEGER_32: u8 = 0xc2;
const COMPRESSED: u8 = 0xc3;

/// Three bytes of LZF stand for at most 264.
const MAX_EXPANSION: usize = 88;
/// The LZF library counts in 31 bits.
const MAX_COMPRESSED: usize = i32::MAX as usize;
/// The compressor clears a large table for each string, which shorter ones do not repay.
const MIN_COMPRESSED: usize = 1024;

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

pub(super) struct Reader<'a> {
    rest: &'a [u8],
    allowance: Allowance,
}

impl<'a> Reader<'a> {
    pub(super) fn new(rest: &'a [u8], allowance: Allowance) -> Self {
        Self { rest, allowance }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// Accounts for memory that the input does not spell out byte by byte.
    pub(super) fn expand(&mut self, bytes: usize) -> Result {
        self.allowance.take(bytes).map_err(Error::TooLarge)
    }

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
        Ok(match self.byte()? {
            first @ ..0x40 => first.into(),
            first @ 0x40..0x80 => u16::from_be_bytes([first & 0x3f, self.byte()?]).into(),
            LENGTH_32 => u32::from_be_bytes(self.array()?).into(),
            LENGTH_64 => u64::from_be_bytes(self.array()?),
            _ => return Err(Error::Damaged),
        })
    }

    /// How many things follow. Each takes at least a byte.
    pub(super) fn count(&mut self) -> Result<usize> {
        let count = self.number()?;
        ensure(count <= self.rest.len() as u64).map(|()| count as usize)
    }

    pub(super) fn string(&mut self) -> Result<Cow<'a, [u8]>> {
        match self.rest.first() {
            Some(INTEGER_8..=INTEGER_32) => {
                let width = 1 << (self.byte()? - INTEGER_8);
                let value = take_integer(&mut self.rest, width)?;
                Ok(value.to_string().into_bytes().into())
            }
            Some(&COMPRESSED) => {
                self.byte()?;
                let (stored, len) = (self.count()?, self.number()?);
                ensure(len <= (stored * MAX_EXPANSION).min(MAX_COMPRESSED) as u64)?;
                let (data, len) = (self.raw(stored)?, len as usize);
                self.expand(len)?;
                let bytes = lzf::decompress(data, len).map_err(|_| Error::Damaged)?;
                ensure(bytes.len() == len).map(|()| bytes.into())
            }
            _ => {
                let len = self.count()?;
                self.raw(len).map(Cow::Borrowed)
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Writer(pub(super) Vec<u8>);

impl Writer {
    pub(super) fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub(super) fn time(&mut self, time: i64) -> &mut Self {
        self.raw(&time.to_le_bytes())
    }

    pub(super) fn number(&mut self, number: u64) -> &mut Self {
        match number {
            ..0x40 => self.raw(&[number as u8]),
            0x40..0x4000 => self.raw(&(number as u16 | 0x4000).to_be_bytes()),
            0x4000..0x1_0000_0000 => self.raw(&[LENGTH_32]).raw(&(number as u32).to_be_bytes()),
            _ => self.raw(&[LENGTH_64]).raw(&number.to_be_bytes()),
        }
    }

    pub(super) fn count(&mut self, count: usize) -> &mut Self {
        self.number(count as u64)
    }

    pub(super) fn string(&mut self, bytes: &[u8]) -> &mut Self {
        if let Some(value) = parse_integer(bytes).and_then(|value| i32::try_from(value).ok()) {
            let form =
                u8::from(i8::try_from(value).is_err()) + u8::from(i16::try_from(value).is_err());
            return self
                .raw(&[INTEGER_8 + form])
                .raw(&value.to_le_bytes()[..1 << form]);
        }
        if (MIN_COMPRESSED..MAX_COMPRESSED).contains(&bytes.len())
            && let Ok(data) = lzf::compress(bytes)
            && data.len() + 8 < bytes.len()
        {
            self.raw(&[COMPRESSED]).count(data.len());
            return self.count(bytes.len()).raw(&data);
        }
        self.count(bytes.len()).raw(bytes)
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
        self.push(
            tessera_protocol::IntegerText::new()
                .format(value)
                .as_bytes(),
        );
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
