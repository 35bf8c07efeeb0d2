//! The limit on allocations whose size a client chooses.

use crate::{CommandError, CommandResult, Db};

/// The most that one command may allocate for sizes that the client chose.
pub(crate) const MAX_ALLOCATION: usize = 4 << 30;

/// What one command may still allocate. It does not borrow the keyspace, so it can be consulted
/// while a key is open for a change.
pub(crate) struct Allowance {
    taken: usize,
    headroom: Option<usize>,
}

impl Allowance {
    /// Refuses an allocation that cannot fit together with the command's earlier ones.
    pub(crate) fn take(&mut self, bytes: usize) -> CommandResult {
        let total = self.taken.saturating_add(bytes);
        if total > MAX_ALLOCATION {
            return Err(CommandError::Message(
                "ERR the requested size is above the limit of 4 GiB",
            ));
        }
        if self.headroom.is_some_and(|headroom| total > headroom) {
            return Err(CommandError::OutOfMemory);
        }
        self.taken = total;
        Ok(())
    }
}

impl Db<'_> {
    /// The length that a command may grow a string to.
    #[inline]
    pub(crate) fn max_string_len(&self) -> usize {
        let setting = self.settings().proto_max_bulk_len;
        if self.is_replaying() {
            setting.max(MAX_ALLOCATION)
        } else {
            setting
        }
    }

    #[inline]
    pub(crate) fn allowance(&self) -> Allowance {
        let headroom = self.context.headroom.filter(|_| !self.is_replaying());
        Allowance { taken: 0, headroom }
    }
}
