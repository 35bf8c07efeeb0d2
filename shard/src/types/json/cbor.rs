//! The part of CBOR (RFC 8949) in which documents are held.
//!
//! ```text
//! item: | major type: 3 bits, argument or its width: 5 bits | argument: 0, 1, 2, 4 or 8 | contents |
//! ```
//!
//! Lengths are definite, arguments and floats are as short as they can be, and an object has no name
//! twice. A typed array is a tag around a byte string of little-endian floats, and is never empty.
//! Only `decode` reads bytes from outside: anywhere else a malformed item is a bug, and panics.

pub(super) const UNSIGNED: u8 = 0;
pub(super) const NEGATIVE: u8 = 1;
pub(super) const BYTES: u8 = 2;
pub(super) const TEXT: u8 = 3;
pub(super) const ARRAY: u8 = 4;
pub(super) const MAP: u8 = 5;
pub(super) const TAG: u8 = 6;
/// The floats, and these three items.
pub(super) const SIMPLE: u8 = 7;
pub(super) const FALSE: u8 = 0xf4;
pub(super) const TRUE: u8 = 0xf5;
pub(super) const NULL: u8 = 0xf6;

/// The start of an item.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub(super) major: u8,
    /// A number, a length, a tag, or a float's bits.
    pub(super) argument: u64,
    pub(super) len: usize,
}

impl Head {
    #[inline(always)]
    pub(super) fn read(bytes: &[u8]) -> Option<Self> {
        let (&first, rest) = bytes.split_first()?;
        let (argument, len) = match first & 31 {
            short @ ..24 => (short.into(), 1),
            24 => ((*rest.first()?).into(), 2),
            25 => (u16::from_be_bytes(*rest.first_chunk()?).into(), 3),
            26 => (u32::from_be_bytes(*rest.first_chunk()?).into(), 5),
            27 => (u64::from_be_bytes(*rest.first_chunk()?), 9),
            _ => return None,
        };
        Some(Self {
            major: first >> 5,
            argument,
            len,
        })
    }

    #[inline(always)]
    pub(super) fn of(item: &[u8]) -> Self {
        Self::read(item).expect("the item is well formed")
    }

    #[inline(always)]
    pub(super) fn count(self) -> usize {
        self.argument as usize
    }
}

#[inline]
pub(super) fn head_len(argument: usize) -> usize {
    match argument {
        ..24 => 1,
        24..0x100 => 2,
        0x100..0x1_0000 => 3,
        0x1_0000..0x1_0000_0000 => 5,
        _ => 9,
    }
}

#[inline(always)]
pub(super) fn push_head(out: &mut Vec<u8>, major: u8, argument: u64) {
    let (first, bytes) = (major << 5, argument.to_be_bytes());
    match argument {
        ..24 => out.push(first | bytes[7]),
        24..0x100 => out.extend_from_slice(&[first | 24, bytes[7]]),
        0x100..0x1_0000 => out.extend_from_slice(&[first | 25, bytes[6], bytes[7]]),
        0x1_0000..0x1_0000_0000 => {
            out.push(first | 26);
            out.extend_from_slice(&bytes[4..]);
        }
        _ => {
            out.push(first | 27);
            out.extend_from_slice(&bytes);
        }
    }
}

pub(super) fn push_container_head(out: &mut Vec<u8>, is_object: bool, len: usize) {
    push_head(out, if is_object { MAP } else { ARRAY }, len as u64);
}

#[inline(always)]
pub(super) fn push_text(out: &mut Vec<u8>, text: &[u8]) {
    push_head(out, TEXT, text.len() as u64);
    out.extend_from_slice(text);
}

/// The contents of the string that `bytes` start with, and what follows it.
#[inline(always)]
pub(super) fn split_string(bytes: &[u8]) -> (&[u8], &[u8]) {
    let head = Head::of(bytes);
    bytes[head.len..].split_at(head.count())
}

/// How many items so many entries are.
#[inline(always)]
pub(super) fn items(entries: usize, is_object: bool) -> usize {
    entries << u8::from(is_object)
}

/// Where so many items end that start at `at`.
#[inline(always)]
pub(super) fn skip(bytes: &[u8], at: usize, items: usize) -> usize {
    skip_until(bytes, at, items, usize::MAX)
}

/// As `skip`, but gives up at the first position beyond `limit`.
#[inline(always)]
pub(super) fn skip_until(bytes: &[u8], mut at: usize, mut items: usize, limit: usize) -> usize {
    while items > 0 && at <= limit {
        let head = Head::of(&bytes[at..]);
        (at, items) = (at + head.len, items - 1);
        match head.major {
            BYTES | TEXT => at += head.count(),
            ARRAY => items += head.count(),
            MAP => items += 2 * head.count(),
            TAG => items += 1,
            _ => {}
        }
    }
    at
}
