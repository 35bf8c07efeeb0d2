//! What one command has used, for those who count by key or by slot.

use tessera_shard::{Args, KeyFlags};

use super::clock::Ticks;
use crate::command::{Entry, slots};

/// A script is one command, and each command of a transaction is one. As in Redis, a command that
/// has waited is not reported.
pub(crate) struct Usage<'a> {
    pub(crate) entry: &'static Entry,
    /// They follow the name.
    pub(crate) args: Args<'a>,
    pub(crate) ticks: Ticks,
    pub(crate) output_bytes: usize,
}

impl<'a> Usage<'a> {
    /// The bytes of a line of RESP that gives a length or a count.
    pub(crate) fn header_len(number: usize) -> usize {
        number.checked_ilog10().unwrap_or(0) as usize + "*0\r\n".len()
    }

    /// The length of the request in RESP.
    pub(crate) fn input_bytes(&self) -> usize {
        let command = &self.entry.command;
        let lengths = (command.name.split('|').map(str::len)).chain(self.args.map(<[u8]>::len));
        let words: usize = lengths.map(|len| Self::header_len(len) + len + 2).sum();
        Self::header_len(command.words + self.args.len()) + words
    }

    /// The one slot of its keys or shard channels, if they have one.
    pub(crate) fn slot(&self) -> Option<u16> {
        slots::slot_of(self.entry, self.args).ok()?
    }

    /// A key that it names twice is given twice. Channels are not keys.
    pub(super) fn for_each_key(&self, mut found: impl FnMut(&'a [u8])) {
        (self.entry.command).find_keys(self.args, |index, flags| {
            if let Some(key) = self.args.get(index)
                && !flags.contains(KeyFlags::NOT_KEY)
            {
                found(key);
            }
        });
    }
}
