//! An element's bytes, which a packed collection keeps as an integer if they spell one.

use std::hash::{Hash, Hasher};
use std::ops::Deref;

use tessera_protocol::{IntegerText, parse_integer};

use super::packed::varint_len;

/// The header and the end mark of a Redis listpack.
pub(super) const EMPTY_WEIGHT: usize = 7;

/// An element as it is packed. Equal bytes give equal items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Item<'a> {
    Bytes(&'a [u8]),
    Integer(i64),
}

impl<'a> Item<'a> {
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        parse_integer(bytes).map_or(Self::Bytes(bytes), Self::Integer)
    }

    #[inline]
    pub(crate) fn text(self) -> Text<'a> {
        match self {
            Self::Bytes(bytes) => Text::Borrowed(bytes),
            Self::Integer(value) => value.into(),
        }
    }

    /// Its size in a Redis listpack, which decides some things that clients see.
    #[inline]
    pub(super) fn weight(self) -> usize {
        let (head, len) = match self {
            Self::Integer(0..0x80) => return 2,
            Self::Integer(-0x1000..0x1000) => return 3,
            Self::Integer(-0x8000..0x8000) => return 4,
            Self::Integer(-0x80_0000..0x80_0000) => return 5,
            Self::Integer(-0x8000_0000..0x8000_0000) => return 6,
            Self::Integer(_) => return 10,
            Self::Bytes(bytes) => match bytes.len() {
                len @ ..64 => (1, len),
                len @ 64..4096 => (2, len),
                len => (5, len),
            },
        };
        head + len + varint_len((head + len) as u64)
    }
}

/// Gives integers near zero small numbers, whatever their signs.
#[inline]
pub(super) fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

#[inline]
pub(super) fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

/// An element as it is read. An integer has no bytes to borrow, so they are held here.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Text<'a> {
    Borrowed(&'a [u8]),
    Digits([u8; 20], u8),
}

impl From<i64> for Text<'_> {
    #[inline]
    fn from(value: i64) -> Self {
        let (mut buffer, mut digits) = (IntegerText::new(), [0; 20]);
        let text = buffer.format(value).as_bytes();
        digits[..text.len()].copy_from_slice(text);
        Self::Digits(digits, text.len() as u8)
    }
}

impl Deref for Text<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Digits(digits, len) => &digits[..usize::from(*len)],
        }
    }
}

impl AsRef<[u8]> for Text<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Text<'_> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Text<'_> {}

impl Hash for Text<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}
