//! Walks over the keys that were there before an index, or before its latest change.
//!
//! Each index has a walk of its own, which a query can help with. When many wait, the background takes
//! them all through one **joint** walk, so that the cost is not that of all keys for each.

use std::collections::BTreeSet;

use super::content::key_type;
use super::index::Keys;
use super::{DATABASE, IndexId, Indexes};
use crate::table::{Entry, scan_page};

/// The work of one step, in the units of `Partition::update`. Commands wait for it.
pub(super) const STEP: usize = 1200;
/// How many keys a walk asks its table for at once.
const PAGE: usize = 32;
/// Fewer indexes are built one after the other, so that the first are ready early.
const MANY: usize = 64;

#[derive(Default)]
pub(super) struct Backfill {
    /// As SCAN's.
    cursor: u64,
    has_wrapped: bool,
    /// Found, and yet to be indexed.
    pub(super) keys: Vec<Box<[u8]>>,
}

#[derive(Default)]
pub(super) struct JointBackfill {
    walk: Backfill,
    /// Those that have been waiting since its start.
    pub(super) members: BTreeSet<IndexId>,
}

impl Backfill {
    /// Finds further keys, and tells what that cost. Gives `None` at the end.
    pub(super) fn scan(&mut self, keys: Keys, is_wanted: impl Fn(Entry) -> bool) -> Option<usize> {
        let table = keys.tables.get(DATABASE).filter(|_| !self.has_wrapped)?;
        let (page, next) = scan_page(self.cursor, PAGE, table.len(), |it| table.scan(it));
        let wanted = page.iter().filter(|it| is_wanted(**it));
        self.keys.extend(wanted.map(|it| it.key().into()));
        (self.cursor, self.has_wrapped) = (next, next == 0);
        Some(1 + page.len() / 2)
    }

    /// The share of its shard's keys that it has passed.
    pub(super) fn progress(&self) -> f64 {
        match self.has_wrapped {
            true => 0.99,
            false => (self.cursor.reverse_bits() as f64 / u64::MAX as f64).min(0.99),
        }
    }
}

impl Indexes {
    /// A backfill of a few keys ends here.
    pub(super) fn begin_backfill(&mut self, id: IndexId, keys: Keys) {
        self.joint.members.remove(&id);
        self.edit(id, |index| index.begin_backfill());
        if self.building.len() < MANY {
            self.edit(id, |index| index.build(keys));
        }
    }

    /// That of an index's backfill, if one is under way.
    pub(super) fn progress(&self, id: IndexId) -> Option<f64> {
        let own = self.all[id].progress()?;
        Some(match self.joint.members.contains(&id) {
            true => own.max(self.joint.walk.progress()),
            false => own,
        })
    }

    /// Takes one step for the indexes that are being built.
    pub(super) fn build(&mut self, keys: Keys) {
        if self.joint.members.is_empty() && self.building.len() >= MANY {
            (self.joint.walk, self.joint.members) = (Backfill::default(), self.building.clone());
        }
        if !self.joint.members.is_empty() {
            self.build_jointly(keys);
        } else if let Some(&id) = self.building.first() {
            self.edit(id, |index| index.build(keys));
        }
    }

    fn build_jointly(&mut self, keys: Keys) {
        let mut spent = 0;
        while spent < STEP {
            if let Some(key) = self.joint.walk.keys.pop() {
                spent += 1;
                for id in self.covering(&key) {
                    if self.joint.members.contains(&id) {
                        spent += self.edit(id, |index| index.add_existing(keys, &key));
                    }
                }
            } else if let Some(cost) = self.joint.walk.scan(keys, |it| key_type(it).is_some()) {
                spent += cost;
            } else {
                for id in std::mem::take(&mut self.joint.members) {
                    self.edit(id, |index| index.end_backfill());
                }
                return;
            }
        }
    }
}
