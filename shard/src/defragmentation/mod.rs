//! Moves long-lived blocks out of the allocator's emptier pages, so that those can be given back.
//!
//! A round looks at every page of the key tables, at every value outside them, and at the insides of
//! collections. Handles and spill numbers stay the same, so nothing else notices a move.

mod mover;

pub(crate) use mover::{Defragment, Mover, Rebox};
use mover::{IsSparse, Progress};

use crate::{Millis, Shard};

/// After a round, so many of its looks earn a millisecond of rest.
const LOOKS_PER_REST: usize = 2000;
/// The same after a round that moved next to nothing, which rests at least `IDLE_REST`.
const LOOKS_PER_IDLE_REST: usize = 100;
const IDLE_REST: Millis = 300;

/// A shard's place in its round.
#[derive(Default)]
pub(crate) struct Round {
    database: usize,
    /// `None` while it is at the table's own pages.
    spill: Option<usize>,
    progress: Progress,
    looks: usize,
    moves: usize,
    /// When the last round ended, and how long to wait from then.
    rest: (Millis, Millis),
}

/// A shard's place in shrinking its tables' spill lists.
#[derive(Default)]
pub(crate) struct Shrinking {
    /// The database, and the position in its table.
    walk: Option<(u16, usize)>,
    /// When it last looked for a table.
    looked_at: Millis,
}

impl Round {
    fn after(&self, now: Millis) -> Self {
        let rest = match self.moves * 1000 > self.looks {
            true => (self.looks / LOOKS_PER_REST) as Millis,
            false => ((self.looks / LOOKS_PER_IDLE_REST) as Millis).max(IDLE_REST),
        };
        Self {
            rest: (now, rest),
            ..Self::default()
        }
    }
}

impl Shard {
    /// Takes a step, and tells whether there is more. The lists' room is allocated, so this is due
    /// however little the heap is fragmented.
    pub fn shrink_spill_lists(&mut self, now: Millis) -> bool {
        let Shrinking { walk, looked_at } = &mut self.shrinking;
        if walk.is_none() && now.abs_diff(*looked_at) >= IDLE_REST as u64 {
            let due = self
                .tables
                .iter()
                .find(|(_, table)| table.should_renumber());
            (*walk, *looked_at) = (due.map(|(database, _)| (database, usize::MAX)), now);
        }
        *walk = walk.and_then(|(database, position)| {
            Some((database, self.tables.get_mut(database)?.renumber(position)?))
        });
        walk.is_some()
    }

    /// Takes a step, and tells whether the round has more.
    pub fn defragment(&mut self, now: Millis, is_sparse: IsSparse) -> bool {
        let round = &mut self.defragmentation;
        if now.abs_diff(round.rest.0) < round.rest.1 as u64 {
            return false;
        }
        let mut mover = Mover::new(is_sparse, round.progress);
        while let Some(database) = self.tables.first_from(round.database)
            && !mover.is_over()
        {
            let (table, moves) = (&mut self.tables[database], mover.blocks[1]);
            let mut is_a_key = false;
            let is_finished = mover.finishes(|mover| match round.spill {
                None => table.defragment(mover),
                Some(place) => is_a_key = table.defragment_spill(place, mover),
            });
            if is_finished {
                let has_moved = mover.blocks[1] > moves;
                self.stats.defragmented_keys[usize::from(has_moved)] += u64::from(is_a_key);
                let next = round.spill.map_or(0, |place| place + 1);
                round.spill = Some(next).filter(|next| *next < table.spill_bound());
                round.database = usize::from(database) + usize::from(round.spill.is_none());
            }
        }
        let [left, moved] = mover.blocks;
        self.stats.defragmented[0] += left;
        self.stats.defragmented[1] += moved;
        round.looks += mover.looks;
        round.moves += moved as usize;
        round.progress = mover.progress;
        let has_more = self.tables.first_from(round.database).is_some();
        if !has_more {
            *round = round.after(now);
        }
        has_more
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::Settings;
    use crate::testing::Keyspace;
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

    thread_local! {
        static SHOWN: RefCell<BTreeSet<usize>> = RefCell::default();
    }

    /// The addresses that a round shows, without moving any.
    fn addresses(shard: &mut Shard, now: Millis) -> BTreeSet<usize> {
        let note = |address: *const ()| {
            SHOWN.with_borrow_mut(|shown| shown.insert(address.addr()));
            false
        };
        while shard.defragment(now, note) {}
        SHOWN.take()
    }

    #[test]
    fn a_round_moves_the_insides_of_collections_in_steps_and_changes_none() {
        let (mut rng, long) = (fastrand::Rng::with_seed(1), "x".repeat(600));
        for lines in [
            "ts.madd key 1{}1 #.# key 1{}2 ##;ts.add key 1{}3 #.## chunk_size 48 uncompressed",
            "hset key {} &",
            "hset key {} &;hpexpire key 9## fields 1 {}",
            "sadd key &",
            "zadd key ### &",
            "rpush key &",
            "arinsert key &",
            "xadd key * field &",
            &format!(r#"json.set key . {{"a":[0]}} nx;json.arrappend key a "{long}""#),
        ] {
            let mut keyspace = Keyspace::new(1, &Settings::default());
            for number in 0..1500 {
                for line in lines.replace("{}", &number.to_string()).split(';') {
                    keyspace.run(line, &mut rng);
                }
            }
            let saved = keyspace.saved_whole();
            let shard = &mut keyspace.shards[0];
            let before = addresses(shard, 0);
            let steps = (0..).take_while(|_| shard.defragment(1 << 20, |_| true));
            let (steps, [_, moved]) = (steps.count(), shard.stats.defragmented);
            assert!(steps > 2 && moved > 20, "{lines}: {moved} in {steps}");
            assert_ne!(addresses(shard, 2 << 20), before, "{lines}");
            assert!(keyspace.saved_whole() == saved, "{lines}");
        }
    }
}
