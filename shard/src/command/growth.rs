//! How much memory a write is likely to take at most, as far as its request tells.
//!
//! A batch reserves this under `maxmemory`. Too much only costs parallelism near the limit, and a
//! command that takes more is noticed after it has run.

use tessera_protocol::parse_integer;

use super::{Args, Command, KeyFlags};
use crate::db::MAX_ALLOCATION;

/// What a key or a member costs beyond its bytes.
const PER_ARGUMENT: usize = 64;

/// For a command whose arguments give a size only to its handler.
pub(crate) fn any_size(_: Args) -> usize {
    MAX_ALLOCATION
}

/// The number in an argument, or zero.
pub(crate) fn size_in(argument: Option<&[u8]>) -> usize {
    let number = argument.and_then(parse_integer).unwrap_or(0);
    number.clamp(0, MAX_ALLOCATION as i64 * 8) as usize
}

impl<H: Copy> Command<H> {
    /// No key takes more than `largest_value`.
    #[inline]
    pub fn growth(&self, args: Args, largest_value: usize) -> usize {
        let mut bytes = 2 * args.size() + PER_ARGUMENT * (args.len() + 1);
        if let Some(further) = self.grows_by {
            bytes += further(args).min(MAX_ALLOCATION);
        }
        if self.keys.len() > 1 {
            bytes += (2 * self.sources(args) * largest_value).min(MAX_ALLOCATION);
        }
        bytes
    }

    /// How many keys it reads to make the value of another.
    #[inline(never)]
    fn sources(&self, args: Args) -> usize {
        let (mut read, mut is_stored) = (0, false);
        self.find_keys(args, |_, flags| match flags.contains(KeyFlags::RO) {
            true => read += 1,
            false => is_stored = true,
        });
        read * usize::from(is_stored)
    }
}
