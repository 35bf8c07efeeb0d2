//! A cursor over one encoded value, which may arrive in pieces.

use std::borrow::Cow;

use super::wire::{self, Form, Source};
use super::{Error, Result, ensure, lzf};
use crate::CommandError;
use crate::db::Allowance;

/// What a file's value may expand to, besides a multiple of its size.
const RECORD_ROOM: usize = 4 << 30;
const ROOM_PER_BYTE: usize = 4 * lzf::MAX_EXPANSION;
/// A longer string is decoded in steps of about this many bytes.
const STEP: usize = 64 << 10;
/// Such a string's announced length is believed once one part in this many has appeared.
const BELIEVED_AFTER: usize = 64;
/// The steps of a string start at multiples of this.
const ALIGNMENT: usize = 8;

/// Appends a value's next piece, and tells whether there was one.
pub type Supply<'a> = &'a mut dyn FnMut(&mut Vec<u8>) -> bool;

/// How much a value may still grow beyond its encoding.
enum Room {
    Command(Allowance),
    Record(usize),
}

pub(crate) struct Reader<'a> {
    /// What has arrived, and how much of it is read.
    bytes: Cow<'a, [u8]>,
    at: usize,
    supply: Option<Supply<'a>>,
    room: Room,
}

impl Source for Reader<'_> {
    #[inline(always)]
    fn take(&mut self, len: usize) -> Result<&[u8]> {
        self.peek(len)?;
        self.at += len;
        Ok(&self.bytes[self.at - len..self.at])
    }
}

/// A string whose head has been read.
struct Unread {
    is_compressed: bool,
    /// How many of its bytes are still in the input.
    stored: usize,
    len: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8], allowance: Allowance) -> Self {
        Self {
            room: Room::Command(allowance),
            ..Self::of_record(bytes, None)
        }
    }

    /// For a file's value, which may be larger than any that one command makes.
    #[inline]
    pub(crate) fn of_record(start: &'a [u8], supply: Option<Supply<'a>>) -> Self {
        Self {
            bytes: start.into(),
            at: 0,
            supply,
            room: Room::Record(RECORD_ROOM + start.len() * ROOM_PER_BYTE),
        }
    }

    /// All that has arrived and is unread, which is at least `len` bytes.
    #[inline(always)]
    fn peek(&mut self, len: usize) -> Result<&[u8]> {
        if self.bytes.len() - self.at < len {
            self.refill(len)?;
        }
        Ok(&self.bytes[self.at..])
    }

    #[cold]
    fn refill(&mut self, len: usize) -> Result {
        let supply = self.supply.as_mut().ok_or(Error::Damaged)?;
        let bytes = self.bytes.to_mut();
        bytes.drain(..std::mem::take(&mut self.at));
        let kept = bytes.len();
        while bytes.len() < len {
            ensure(supply(bytes))?;
        }
        if let Room::Record(room) = &mut self.room {
            *room += (bytes.len() - kept) * ROOM_PER_BYTE;
        }
        Ok(())
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.peek(1).is_err()
    }

    /// Accounts for memory that the input does not spell out byte by byte.
    pub(crate) fn expand(&mut self, bytes: usize) -> Result {
        match &mut self.room {
            Room::Command(allowance) => allowance.take(bytes),
            Room::Record(room) => {
                (room.checked_sub(bytes).map(|left| *room = left)).ok_or(CommandError::OutOfMemory)
            }
        }
        .map_err(Error::TooLarge)
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        wire::array(self)
    }

    pub(crate) fn byte(&mut self) -> Result<u8> {
        wire::byte(self)
    }

    pub(crate) fn time(&mut self) -> Result<i64> {
        self.array().map(i64::from_le_bytes)
    }

    pub(crate) fn double(&mut self) -> Result<f64> {
        self.array().map(f64::from_le_bytes)
    }

    /// As a count it is unchecked, so it may bound a loop that reads, but no allocation.
    pub(crate) fn number(&mut self) -> Result<u64> {
        wire::number(self)
    }

    pub(crate) fn string(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.string_into(&mut bytes).map(|()| bytes)
    }

    /// Replaces the contents of a buffer with the next string.
    #[inline]
    pub(crate) fn string_into(&mut self, out: &mut Vec<u8>) -> Result {
        let mut string = self.open_string(out)?;
        if string.len <= STEP {
            out.reserve(string.len - out.len());
            self.decode(&mut string, out, STEP + 1)?;
            return ensure(string.stored == 0 && out.len() == string.len);
        }
        let make = |len| {
            if out.capacity() < len {
                // Growing it would hold the old allocation meanwhile.
                *out = Vec::new();
                (out.try_reserve_exact(len)).or(Err(Error::TooLarge(CommandError::OutOfMemory)))?;
            }
            Ok(out)
        };
        let write = |out: &mut &mut Vec<u8>, _, step: &[u8]| out.extend_from_slice(step);
        self.decode_in_steps(string, Vec::new(), make, write)
            .map(drop)
    }

    /// Reads a string into what `make` gives for its length. `write` is given each step with its
    /// offset, which is a multiple of eight.
    pub(crate) fn string_in_steps<T>(
        &mut self,
        make: impl FnOnce(usize) -> Result<T>,
        write: impl FnMut(&mut T, usize, &[u8]),
    ) -> Result<T> {
        let mut decoded = Vec::new();
        let string = self.open_string(&mut decoded)?;
        self.decode_in_steps(string, decoded, make, write)
    }

    /// Reads a string's head. `decoded` is left empty, unless the string is an integer.
    #[inline(always)]
    fn open_string(&mut self, decoded: &mut Vec<u8>) -> Result<Unread> {
        decoded.clear();
        let (is_compressed, stored, len) = match wire::string_head(self)? {
            (Form::Plain, stored) => (false, stored, stored),
            (Form::Integer, width) => {
                wire::push_integer(self.take(width)?, decoded)?;
                (false, 0, decoded.len())
            }
            (Form::Compressed { len }, stored) => {
                let len = lzf::checked_len(stored, len)?;
                self.expand(len)?;
                (true, stored, len)
            }
        };
        Ok(Unread {
            is_compressed,
            stored,
            len,
        })
    }

    /// Appends to `out` until that has about `until` bytes, or the string ends.
    #[inline(always)]
    fn decode(&mut self, string: &mut Unread, out: &mut Vec<u8>, until: usize) -> Result {
        while string.stored > 0 && out.len() < until {
            let arrived = self.peek(string.stored.min(lzf::MAX_INSTRUCTION))?;
            let data = &arrived[..arrived.len().min(string.stored)];
            let used = if string.is_compressed {
                lzf::decompress(data, data.len() == string.stored, out, until)?
            } else {
                let len = data.len().min(until - out.len());
                out.extend_from_slice(&data[..len]);
                len
            };
            self.at += used;
            string.stored -= used;
        }
        Ok(())
    }

    fn decode_in_steps<T>(
        &mut self,
        mut string: Unread,
        mut decoded: Vec<u8>,
        make: impl FnOnce(usize) -> Result<T>,
        mut write: impl FnMut(&mut T, usize, &[u8]),
    ) -> Result<T> {
        let (len, mut offset) = (string.len, 0);
        self.decode(&mut string, &mut decoded, len / BELIEVED_AFTER)?;
        ensure(decoded.len() >= len / BELIEVED_AFTER)?;
        let mut target = make(len)?;
        loop {
            self.decode(&mut string, &mut decoded, lzf::REACH + STEP)?;
            if string.stored == 0 {
                ensure(offset + decoded.len() == len)?;
                write(&mut target, offset, &decoded);
                return Ok(target);
            }
            ensure(offset + decoded.len() < len)?;
            let ready = (decoded.len() - lzf::REACH) / ALIGNMENT * ALIGNMENT;
            write(&mut target, offset, &decoded[..ready]);
            offset += ready;
            decoded.drain(..ready);
            decoded.shrink_to(4 * STEP);
        }
    }
}
