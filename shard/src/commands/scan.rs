//! What SCAN, HSCAN, SSCAN and ZSCAN share: their options and the shape of their reply.

use tessera_protocol::{Aggregate, IntegerText, Reply};

use crate::{Args, CommandError, CommandResult, glob_matches};

/// Reads a cursor.
pub(super) fn cursor(args: &mut Args) -> CommandResult<u64> {
    let text = str::from_utf8(args.arg()?).unwrap_or("-");
    (text.parse().ok()).ok_or(CommandError::Message("ERR invalid cursor"))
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
                return Err(CommandError::Syntax);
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
