//! Entry ids, and their text.

use std::ops::RangeInclusive;

use tessera_protocol::{IntegerText, parse_integer};

/// Redis reads no longer text as an id, however many of its digits are leading zeros.
const MAX_TEXT: usize = 127;

/// An entry's id: a time in milliseconds, and a sequence number within it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id {
    pub(crate) ms: u64,
    pub(crate) seq: u64,
}

impl Id {
    /// No entry has this id.
    pub(crate) const ZERO: Self = Self::new(0, 0);
    pub(crate) const MAX: Self = Self::new(u64::MAX, u64::MAX);
    pub(crate) const ALL: RangeInclusive<Self> = Self::ZERO..=Self::MAX;

    pub(crate) const fn new(ms: u64, seq: u64) -> Self {
        Self { ms, seq }
    }

    #[inline]
    pub(crate) fn next(self) -> Option<Self> {
        match self.seq.checked_add(1) {
            Some(seq) => Some(Self::new(self.ms, seq)),
            None => Some(Self::new(self.ms.checked_add(1)?, 0)),
        }
    }

    pub(crate) fn previous(self) -> Option<Self> {
        match self.seq.checked_sub(1) {
            Some(seq) => Some(Self::new(self.ms, seq)),
            None => Some(Self::new(self.ms.checked_sub(1)?, u64::MAX)),
        }
    }

    /// The ids above this one, which may be none.
    #[inline]
    pub(crate) fn onward(self) -> RangeInclusive<Self> {
        (self.next()).map_or(Self::MAX..=Self::ZERO, |next| next..=Self::MAX)
    }

    /// Reads `ms-seq`, or `ms` alone with the given sequence number.
    #[inline]
    pub(crate) fn parse(text: &[u8], missing_seq: u64) -> Option<Self> {
        let (ms, seq) = Self::split(text)?;
        Some(Self::new(ms, seq.map_or(Some(missing_seq), number)?))
    }

    /// Reads the time, and gives the text after the dash if there is one.
    #[inline]
    pub(crate) fn split(text: &[u8]) -> Option<(u64, Option<&[u8]>)> {
        if text.len() > MAX_TEXT {
            return None;
        }
        match text.iter().position(|byte| *byte == b'-') {
            Some(dash) => Some((number(&text[..dash])?, Some(&text[dash + 1..]))),
            None => Some((number(text)?, None)),
        }
    }

    #[inline]
    pub(crate) fn text(self) -> IdText {
        let (mut bytes, mut digits) = ([b'-'; 41], IntegerText::new());
        let ms = digits.format(self.ms).as_bytes();
        bytes[..ms.len()].copy_from_slice(ms);
        let start = ms.len() + 1;
        let seq = digits.format(self.seq).as_bytes();
        let len = start + seq.len();
        bytes[start..len].copy_from_slice(seq);
        IdText { bytes, len }
    }
}

/// Half of an id. Redis refuses a canonical negative number, and otherwise takes what C's `strtoull`
/// does: leading spaces and zeros, and a sign.
#[inline]
fn number(text: &[u8]) -> Option<u64> {
    if let Some(canonical) = parse_integer(text) {
        return canonical.try_into().ok();
    }
    let text = str::from_utf8(text).ok()?;
    let text = text.trim_start_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']);
    match text.strip_prefix('-') {
        Some(digits) if !digits.starts_with('+') => digits.parse().ok().map(u64::wrapping_neg),
        _ => text.parse().ok(),
    }
}

/// An id as `ms-seq`, without an allocation.
pub(crate) struct IdText {
    bytes: [u8; 41],
    len: usize,
}

impl AsRef<[u8]> for IdText {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}
