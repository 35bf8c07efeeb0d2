//! Moves long-lived blocks out of the allocator's emptier pages, so that those can be given back.
//!
//! A round looks at every page of the key tables, and at every string or packed collection outside
//! them. Handles and spill numbers stay the same, so nothing else notices a move.

use tessera_protocol::Shared;

use crate::{Millis, Shard};

/// A step looks at this many blocks, or moves this many times `BYTES_PER_LOOK`.
const STEP: usize = 512;
const BYTES_PER_LOOK: usize = 512;
/// After a round, so many of its looks earn a millisecond of rest.
const LOOKS_PER_REST: usize = 2000;
/// The same after a round that moved next to nothing, which rests at least `IDLE_REST`.
const LOOKS_PER_IDLE_REST: usize = 100;
const IDLE_REST: Millis = 300;

/// Whether these bytes of the heap lie in a page that is worth emptying.
pub(crate) type IsSparse = fn(&[u8]) -> bool;

/// An allocation that may be replaced by an equal one.
pub(crate) enum Allocation<'a> {
    Owned(&'a mut Vec<u8>),
    Shared(&'a mut Shared),
}

/// Returns how many bytes it moved. The capacity stays, and with it every count of memory.
fn relocate(bytes: &mut Vec<u8>, is_sparse: IsSparse) -> usize {
    if bytes.is_empty() || !is_sparse(bytes) {
        return 0;
    }
    *bytes = copy(bytes, bytes.capacity());
    bytes.len()
}

fn relocate_shared(shared: &mut Shared, is_sparse: IsSparse) -> usize {
    if !is_sparse(shared) {
        return 0;
    }
    *shared = Shared::new(copy(shared, shared.capacity()));
    shared.len()
}

fn copy(bytes: &[u8], capacity: usize) -> Vec<u8> {
    let mut copy = Vec::with_capacity(capacity);
    copy.extend_from_slice(bytes);
    copy
}

/// A shard's place in its round.
#[derive(Default)]
pub(crate) struct Round {
    database: usize,
    position: usize,
    looks: usize,
    moves: usize,
    /// When the last round ended, and how long to wait from then.
    rest: (Millis, Millis),
}

impl Shard {
    /// Takes a step, and tells whether the round has more.
    pub fn defragment(&mut self, now: Millis, is_sparse: IsSparse) -> bool {
        let round = &mut self.defragmentation;
        if now.abs_diff(round.rest.0) < round.rest.1 as u64 {
            return false;
        }
        let mut spent = 0;
        while let Some(database) = self.tables.first_from(round.database) {
            let table = &mut self.tables[database];
            if spent >= STEP {
                return true;
            }
            let (mut moved, is_of_a_key) = (0, table.is_spill_at(round.position));
            let is_there = table.visit_allocation(round.position, |allocation| {
                moved = match allocation {
                    Allocation::Owned(bytes) => relocate(bytes, is_sparse),
                    Allocation::Shared(shared) => relocate_shared(shared, is_sparse),
                };
                self.stats.defragmented[usize::from(moved > 0)] += 1;
                self.stats.defragmented_keys[usize::from(moved > 0)] += u64::from(is_of_a_key);
            });
            spent += moved / BYTES_PER_LOOK;
            round.moves += usize::from(moved > 0);
            (spent, round.looks) = (spent + 1, round.looks + 1);
            round.position += 1;
            if !is_there {
                (round.database, round.position) = (usize::from(database) + 1, 0);
            }
        }
        let rest = match round.moves * 1000 > round.looks {
            true => (round.looks / LOOKS_PER_REST) as Millis,
            false => ((round.looks / LOOKS_PER_IDLE_REST) as Millis).max(IDLE_REST),
        };
        *round = Round {
            rest: (now, rest),
            ..Round::default()
        };
        false
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::Settings;
    use crate::value::Value;

    /// Each key's value, and where that is.
    fn survey(shard: &mut Shard) -> BTreeMap<Vec<u8>, (Vec<u8>, usize)> {
        let table = shard.table(2);
        let found = table.entries().map(|entry| {
            let location = table.find(table.hash(entry.key()), entry.key()).unwrap();
            let value = table.entry(location).bytes().unwrap();
            (entry.key().into(), (value.into(), value.as_ptr().addr()))
        });
        found.collect()
    }

    #[test]
    fn a_round_moves_every_value_in_steps_and_changes_none() {
        let mut shard = Shard::new(0, 1, Settings::default(), 1);
        let table = shard.table(2);
        for number in 0..600_usize {
            let (key, len) = (number.to_string(), [10, 2000, 40_000][number % 3]);
            let (value, deadline) = (vec![number as u8; len], (number % 2 == 0).then_some(9));
            let hash = table.hash(key.as_bytes());
            let location = table.insert(hash, key.as_bytes(), Value::string(value), deadline);
            if number % 6 == 2 {
                assert!(table.share(location).is_some());
            }
        }
        let (before, memory) = (survey(&mut shard), shard.table(2).memory(true));
        while shard.defragment(0, |_| false) {}
        assert!(!shard.defragment(IDLE_REST - 1, |_| true));
        assert!(survey(&mut shard) == before);

        let steps = (0..).take_while(|_| shard.defragment(IDLE_REST, |_| true));
        assert!(steps.count() > 20);
        let after = survey(&mut shard);
        assert_eq!((after.len(), shard.table(2).memory(true)), (600, memory));
        for (old, new) in before.values().zip(after.values()) {
            assert!(old.0 == new.0 && old.1 != new.1);
        }
    }
}
