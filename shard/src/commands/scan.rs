//! What SCAN, HSCAN, SSCAN and ZSCAN share: their options and the shape of their reply.

use tessera_protocol::{Aggregate, IntegerText, Reply, parse_integer};

use crate::{Args, CommandError, CommandResult, glob_matches};

/// Reads a cursor. Redis refuses a canonical negative number, and reads the rest as `strtoull` does.
pub(super) fn cursor(args: &mut Args) -> CommandResult<u64> {
    let text = args.arg()?;
    let text = &text[..memchr::memchr(0, text).unwrap_or(text.len())];
    let cursor = match parse_integer(text) {
        Some(number) => u64::try_from(number).ok(),
        None => str::from_utf8(text).ok().and_then(parse_like_strtoull),
    };
    cursor.ok_or(CommandError::Message("ERR invalid cursor"))
}

fn parse_like_strtoull(text: &str) -> Option<u64> {
    let text = text.trim_start_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']);
    match text.strip_prefix('-') {
        Some(digits) if !digits.starts_with('+') => digits.parse().ok().map(u64::wrapping_neg),
        _ => text.parse().ok(),
    }
}

pub(super) struct ScanOptions<'a> {
    pub(super) count: usize,
    pattern: Option<&'a [u8]>,
}

impl<'a> ScanOptions<'a> {
    /// Reads MATCH and COUNT. `other` reads one of the command's own options, if that is next.
    pub(super) fn parse(
        mut args: Args<'a>,
        mut other: impl FnMut(&mut Args<'a>) -> CommandResult<bool>,
    ) -> CommandResult<Self> {
        let (mut count, mut pattern) = (10, None);
        while !args.is_empty() {
            if args.keyword("COUNT") {
                count = usize::try_from(args.integer()?).unwrap_or(0);
                if count == 0 {
                    return Err(CommandError::Syntax);
                }
            } else if args.keyword("MATCH") {
                pattern = Some(args.arg()?).filter(|pattern| *pattern != b"*");
            } else if !other(&mut args)? {
                return Err(match args.keyword("NOVALUES") {
                    true => CommandError::Message("ERR NOVALUES option can only be used in HSCAN"),
                    false => CommandError::Syntax,
                });
            }
        }
        Ok(Self { count, pattern })
    }

    pub(super) fn matches(&self, name: &[u8]) -> bool {
        self.pattern
            .is_none_or(|pattern| glob_matches(pattern, name))
    }
}

/// Writes the next cursor and the items; `items` returns how many replies it wrote.
pub(super) fn reply_with(reply: &mut Reply, next: u64, items: impl FnOnce(&mut Reply) -> usize) {
    reply.array(2);
    reply.bulk(IntegerText::new().format(next));
    reply.counted(Aggregate::Array, items);
}
