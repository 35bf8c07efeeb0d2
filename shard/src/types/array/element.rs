//! An array's element, which a block keeps as a tag and some bytes.
//!
//! | Tag | Element | Bytes |
//! |---|---|---|
//! | 0 to 118 | Text | That many |
//! | 119 | Longer text | As many as the block's list of lengths says |
//! | 120 to 127 | An integer | 1 to 8 |
//! | 128 to 191 | An integer of 62 bits, six of them in the tag | 7 |
//! | 192 to 255 | A double without its two lowest bits, six of the others in the tag | 7 |
//!
//! So whatever Redis keeps inside a pointer takes at most eight bytes here too, with its tag.

use arrayvec::ArrayVec;
use tessera_protocol::{Decimal, DoubleText, IntegerText, parse_integer};

use crate::types::text::{unzigzag, zigzag};

pub(super) const LONG: u8 = 119;
const WIDE_INTEGER: u8 = 128;
const FLOAT: u8 = 192;
pub(super) const WIDE_BYTES: usize = 7;
/// The bits of a double that Redis drops.
const DROPPED: u64 = 0b11;
/// No double is spelt in more bytes.
const MAX_FLOAT_TEXT: usize = 34;

/// Equal bytes give equal elements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Element<'a> {
    Text(&'a [u8]),
    Integer(i64),
    /// Only one whose text would take more room.
    Float(f64),
}

/// How Redis spells an array's double.
pub(crate) fn float_text(value: f64) -> ArrayVec<u8, MAX_FLOAT_TEXT> {
    let digits = DoubleText::new(f64::from_bits(value.to_bits() & !DROPPED));
    let mut text = ArrayVec::try_from(digits.as_bytes()).expect("no double is longer");
    if text.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9')) {
        text.extend(*b".0");
    }
    text
}

/// The double that Redis keeps in place of this text, if it does.
#[inline]
pub(super) fn float_of(text: &[u8]) -> Option<f64> {
    match Decimal::parse(text) {
        Some(decimal) => float_of_decimal(text, decimal),
        None => float_by_printing(text),
    }
}

/// As `float_of`, given what the text reads as.
#[inline]
pub(crate) fn float_of_decimal(text: &[u8], decimal: Decimal) -> Option<f64> {
    let Decimal {
        is_negative,
        digits,
        divisor,
    } = decimal;
    if digits >= 10u64.pow(15) {
        return float_by_printing(text);
    }
    // Both are exact, so the division rounds correctly.
    let magnitude = digits as f64 / divisor as f64;
    let value = if is_negative { -magnitude } else { magnitude };
    if value.to_bits() & DROPPED != 0 {
        return None;
    }
    if divisor > 1000 {
        return (*float_text(value) == *text).then_some(value);
    }
    // So few digits and places are always printed as the shortest text.
    let is_shortest = match text[usize::from(is_negative)..] {
        [b'.', ..] | [.., b'.'] | [b'0', b'0'..=b'9', ..] => false,
        [.., b'0'] => divisor == 10,
        _ => true,
    };
    is_shortest.then_some(value)
}

#[inline]
pub(super) fn float_by_printing(text: &[u8]) -> Option<f64> {
    let is_plain = |byte: &u8| matches!(byte, b'-' | b'.' | b'0'..=b'9');
    if text.len() > MAX_FLOAT_TEXT || !text.iter().all(is_plain) {
        return None;
    }
    let value: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    (value.to_bits() & DROPPED == 0 && *float_text(value) == *text).then_some(value)
}

/// How many bytes go with a tag other than `LONG`, for which it is 0.
#[inline(always)]
pub(super) fn short_len(tag: u8) -> u8 {
    match tag {
        ..LONG => tag,
        LONG..WIDE_INTEGER => tag - LONG,
        _ => WIDE_BYTES as u8,
    }
}

impl<'a> Element<'a> {
    #[inline]
    pub(crate) fn new(text: &'a [u8]) -> Self {
        if let Some(value) = parse_integer(text) {
            return Self::Integer(value);
        }
        let float = (text.len() > WIDE_BYTES).then(|| float_of(text)).flatten();
        float.map_or(Self::Text(text), Self::Float)
    }

    #[inline(always)]
    pub(crate) fn with_text<R>(self, read: impl FnOnce(&[u8]) -> R) -> R {
        match self {
            Self::Text(text) => read(text),
            Self::Integer(value) => read(IntegerText::new().format(value).as_bytes()),
            Self::Float(value) => read(&float_text(value)),
        }
    }

    /// Whether `as_in_redis` may differ from this text.
    #[inline]
    pub(crate) fn may_hide_float(text: &[u8]) -> bool {
        text.len() <= WIDE_BYTES
    }

    /// The element as Redis holds it, which is as a double also if the text is short. Sums and
    /// saved files show the difference.
    #[inline]
    pub(crate) fn as_in_redis(self) -> Self {
        match self {
            Self::Text(text) if Self::may_hide_float(text) => {
                float_of(text).map_or(self, Self::Float)
            }
            _ => self,
        }
    }

    /// Its tag and bytes. `room` holds those of a number.
    #[inline]
    pub(super) fn encode<'b>(self, room: &'b mut [u8; 8]) -> (u8, &'b [u8])
    where
        'a: 'b,
    {
        let wide = |first: u8, bits: u64| (first | (bits >> 56) as u8, WIDE_BYTES, bits);
        let (tag, len, bits) = match self {
            Self::Text(text) => return (text.len().min(LONG.into()) as u8, text),
            Self::Float(value) => wide(FLOAT, value.to_bits() >> 2),
            Self::Integer(value) => match (zigzag(value), (zigzag(value) | 1).ilog2()) {
                (bits, 56..62) => wide(WIDE_INTEGER, bits),
                (bits, highest) => (LONG + 1 + highest as u8 / 8, 1 + highest as usize / 8, bits),
            },
        };
        *room = bits.to_le_bytes();
        (tag, &room[..len])
    }

    /// The element in the first `len` bytes. Those of a number must have others after them, up to
    /// eight in all.
    #[inline(always)]
    pub(super) fn decode(tag: u8, bytes: &'a [u8], len: usize) -> Self {
        if tag <= LONG {
            return Self::Text(&bytes[..len]);
        }
        let word = u64::from_le_bytes(*bytes.first_chunk().expect("the columns follow"));
        let wide = |first: u8| u64::from(tag - first) << 56 | word & u64::MAX >> 8;
        match tag {
            ..WIDE_INTEGER => Self::Integer(unzigzag(word & u64::MAX >> (64 - 8 * len))),
            WIDE_INTEGER..FLOAT => Self::Integer(unzigzag(wide(WIDE_INTEGER))),
            FLOAT.. => Self::Float(f64::from_bits(wide(FLOAT) << 2)),
        }
    }
}
