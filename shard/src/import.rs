//! The target's side of an atomic migration.
//!
//! Until the slots are this node's, their keys here are copies that change only as the source says.
//! So they neither expire nor are evicted, and whatever else removes one spoils the import.

use tessera_protocol::slot;

use crate::{
    Bar, CommandError, CommandResult, Db, Expiring, Routes, Shard, ShardSet, StagedKey,
    shard_of_slot,
};

/// Why a shard's copies are no longer the source's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spoilage {
    Flushed,
    /// They did not fit under `maxmemory`.
    Evicted,
}

/// A shard's part in the import that the routes name.
#[derive(Default)]
pub(crate) struct Import {
    spoilage: Option<Spoilage>,
    pub(crate) staged: Option<Box<StagedKey>>,
}

impl Routes {
    #[inline]
    pub(crate) fn imports(&self, key: &[u8]) -> bool {
        self.import.is_some() && self.bar(slot(key)) == Some(Bar::Import)
    }
}

impl Shard {
    #[inline]
    pub(crate) fn must_keep(&self, key: &[u8]) -> bool {
        self.routes.imports(key) && self.import.spoilage.is_none()
    }
}

impl Db<'_> {
    /// Of the held shards.
    pub fn spoilage(&self) -> Option<Spoilage> {
        self.shards.iter().find_map(|shard| shard.import.spoilage)
    }

    pub(crate) fn spoil_import(&mut self, spoilage: Spoilage) {
        for shard in (self.shards.iter_mut()).filter(|shard| shard.routes.import.is_some()) {
            shard.import.spoilage.get_or_insert(spoilage);
        }
    }

    /// Fails unless the import with this token is under way and sound.
    pub fn check_import(&self, token: u64) -> CommandResult {
        match self.routes().import == Some(token) && self.spoilage().is_none() {
            true => Ok(()),
            false => Err(CommandError::Message("ERR That import has ended")),
        }
    }

    /// Fails unless the key is of an imported slot, and of a held shard.
    #[inline]
    pub fn check_import_of(&self, key: &[u8]) -> CommandResult {
        let slot = slot(key);
        let is_held = (self.held).contains(ShardSet::only(shard_of_slot(slot, self.total)));
        match is_held && self.routes().bar(slot) == Some(Bar::Import) {
            true => Ok(()),
            false => Err(format!("ERR Slot {slot} is not being imported here").into()),
        }
    }

    /// Makes changes as a replica would. Their effects stand for the running command.
    pub fn ingest(
        &mut self,
        token: u64,
        changes: impl FnOnce(&mut Self) -> CommandResult,
    ) -> CommandResult {
        self.check_import(token)?;
        let expiring = std::mem::replace(&mut self.context.expiring, Expiring::Never);
        let outcome = changes(self);
        (self.context.expiring, self.context.is_rewritten) = (expiring, true);
        outcome
    }

    /// Leaves a key for `import_staged`. All shards must be held.
    pub fn stage(&mut self, token: u64, staged: StagedKey) -> CommandResult {
        self.check_import(token)?;
        let shard = self.home(&staged.key).0;
        shard.import.staged = Some(Box::new(staged));
        Ok(())
    }
}
