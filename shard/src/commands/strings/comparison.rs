//! The conditions on a string's present value that SET and DELEX take.

use xxhash_rust::xxh3::xxh3_64;

use crate::{CommandError, CommandResult};

/// What DIGEST replies.
pub(super) fn digest_of(string: &[u8]) -> String {
    format!("{:016x}", xxh3_64(string))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Test {
    Equal,
    Unequal,
    DigestEqual,
    DigestUnequal,
}

impl Test {
    pub(super) const WORDS: &[(&str, Self)] = &[
        ("IFEQ", Self::Equal),
        ("IFNE", Self::Unequal),
        ("IFDEQ", Self::DigestEqual),
        ("IFDNE", Self::DigestUnequal),
    ];

    pub(super) fn is_named(arg: &[u8]) -> bool {
        (Self::WORDS.iter()).any(|(word, _)| arg.eq_ignore_ascii_case(word.as_bytes()))
    }

    /// Whether it asks for a difference. A missing key differs from everything.
    pub(super) fn is_negated(self) -> bool {
        matches!(self, Self::Unequal | Self::DigestUnequal)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Comparison<'a> {
    pub(super) test: Test,
    pub(super) operand: &'a [u8],
}

impl Comparison<'_> {
    pub(super) fn holds(self, string: &[u8]) -> CommandResult<bool> {
        let is_equal = match self.test {
            Test::Equal | Test::Unequal => string == self.operand,
            _ if self.operand.len() != 16 => {
                return Err(CommandError::Message(
                    "ERR must be exactly 16 hexadecimal characters",
                ));
            }
            _ => (self.operand).eq_ignore_ascii_case(digest_of(string).as_bytes()),
        };
        Ok(is_equal != self.test.is_negated())
    }
}
