//! The keys whose last change the append-only file has yet to store. A read of any other key need
//! not wait for the disk.
//!
//! Changes queue in the order of their batches' tickets. They are indexed only once a read asks, so
//! writes alone cost a push and a pop. Keys are known by their hashes, whatever their database.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::{Change, ChangeContext, DatabaseChange, Observer};
use crate::table::KeyedHash;
use crate::{Args, Command, Context, Db, Flags, Reach, Settings, Shard};

/// An empty queue keeps room for this many changes.
const KEPT: usize = 4096;

pub(crate) struct Unstored {
    hasher: KeyedHash,
    /// Tickets and hashes.
    changes: VecDeque<(u64, u64)>,
    /// By hash, the last ticket among the first `indexed` changes.
    index: HashMap<u64, u64>,
    indexed: usize,
    /// The ticket of the last change to whole databases.
    sweeping: Option<u64>,
}

impl Default for Unstored {
    fn default() -> Self {
        Self::new(0)
    }
}

impl Unstored {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            hasher: KeyedHash::new(seed),
            changes: VecDeque::new(),
            index: HashMap::default(),
            indexed: 0,
            sweeping: None,
        }
    }

    #[inline]
    fn add(&mut self, context: &Context, key: &[u8]) {
        if let Some(ticket) = context.ticket {
            self.push(ticket, key);
        }
    }

    #[inline(never)]
    fn push(&mut self, ticket: u64, key: &[u8]) {
        let change = (ticket, self.hasher.of(key));
        if self.changes.back() != Some(&change) {
            self.changes.push_back(change);
        }
    }

    fn add_all(&mut self, context: &Context) {
        self.sweeping = context.ticket.or(self.sweeping);
    }

    #[inline]
    fn contains(&mut self, key: &[u8]) -> bool {
        if self.changes.is_empty() || self.sweeping.is_some() {
            return self.sweeping.is_some();
        }
        let new = self.changes.range(self.indexed..);
        (self.index).extend(new.map(|(ticket, hash)| (*hash, *ticket)));
        self.indexed = self.changes.len();
        self.index.contains_key(&self.hasher.of(key))
    }

    fn forget_before(&mut self, first: u64) {
        self.sweeping.take_if(|ticket| *ticket < first);
        let stored = self.changes.partition_point(|(ticket, _)| *ticket < first);
        let were_indexed = stored.min(self.indexed);
        self.indexed -= were_indexed;
        for (ticket, hash) in self.changes.drain(..stored).take(were_indexed) {
            if self.index.get(&hash) == Some(&ticket) {
                self.index.remove(&hash);
            }
        }
        if self.changes.is_empty() && self.changes.capacity() > KEPT {
            (self.changes, self.index) = Default::default();
        }
    }
}

impl Observer for Unstored {
    #[inline(always)]
    fn is_idle(&self, _: &Settings) -> bool {
        true
    }

    #[inline(always)]
    fn key_changed(&mut self, scope: &mut ChangeContext, _: u16, key: &[u8], change: Change) {
        if change.is_recorded() {
            self.add(scope.context, key);
        }
    }

    /// What is loaded has no effects to store.
    fn databases_changed(&mut self, scope: &mut ChangeContext, change: DatabaseChange) {
        if change != DatabaseChange::Loaded && !scope.databases(change).is_empty() {
            self.add_all(scope.context);
        }
    }
}

impl Shard {
    /// The changes of all batches before this ticket are stored.
    pub fn forget_changes_before(&mut self, ticket: u64) {
        self.observers.unstored.forget_before(ticket);
    }
}

impl Db<'_> {
    /// Whether a crash could undo a change to the key.
    #[inline]
    pub fn is_unstored(&mut self, key: &[u8]) -> bool {
        self.home(key).0.observers.unstored.contains(key)
    }

    /// Whether a command that has just run may have made, or seen, a change that is not stored.
    #[inline]
    pub fn may_show_unstored<H: Copy>(&mut self, command: &Command<H>, args: Args) -> bool {
        let reads_only_its_keys = match command.reach {
            Reach::Keys | Reach::EachKey(_) => true,
            Reach::Partners => {
                let mut uses_none = true;
                (command.partners).inspect(|find| find(args, &mut |_| uses_none = false));
                uses_none
            }
            Reach::AllIf(needs_all) => !needs_all(args),
            Reach::All | Reach::Gather(_) | Reach::Named(_) => false,
        };
        if !reads_only_its_keys
            || !command.flags.contains(Flags::READONLY)
            || command.may_block(args)
        {
            return true;
        }
        let mut is_unstored = false;
        let look = |index, _| is_unstored |= self.is_unstored(args.get(index).unwrap_or_default());
        command.find_keys(args, look).is_none() || is_unstored
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    #[test]
    fn a_key_is_there_until_its_last_change_is_stored() {
        let (mut unstored, mut rng) = (Unstored::new(1), Rng::with_seed(1));
        let (mut context, mut stored, mut last) = (Context::default(), 1, [0; 16]);
        for ticket in (3..30_000).map(|step| step / 3) {
            let key = rng.u8(..16);
            context.ticket = Some(ticket);
            match rng.u16(..1000) {
                0 => {
                    unstored.add_all(&context);
                    last = [ticket; 16];
                }
                1..100 => {
                    stored = rng.u64(stored..=ticket);
                    unstored.forget_before(stored);
                }
                100..500 => {
                    unstored.add(&context, &[key]);
                    last[usize::from(key)] = ticket;
                }
                _ => assert_eq!(unstored.contains(&[key]), last[usize::from(key)] >= stored),
            }
        }
    }
}
