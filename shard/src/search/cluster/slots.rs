//! Sets of hash slots, and the proof that some nodes' answers cover each slot once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tessera_protocol::SLOTS;

use crate::{CommandError, Db, Route, Routes};

const WORDS: usize = SLOTS / 64;

pub(super) const UNCOVERED: CommandError = CommandError::Message(
    "TRYAGAIN The primaries have not answered for every slot once, since slots are changing hands",
);

/// A bit for each. Words that it lacks are zeros.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Slots(pub(super) Vec<u64>);

impl Slots {
    pub(super) fn owned(routes: &Routes) -> Self {
        let mut owned = Self::default();
        for slot in 0..SLOTS as u16 {
            if matches!(routes.of(slot), Route::Here | Route::Migrating { .. }) {
                owned.insert(slot);
            }
        }
        owned
    }

    fn word(&self, at: usize) -> u64 {
        self.0.get(at).copied().unwrap_or(0)
    }

    pub(super) fn has(&self, slot: u16) -> bool {
        self.word(usize::from(slot) / 64) >> (slot % 64) & 1 != 0
    }

    pub(super) fn insert(&mut self, slot: u16) {
        let at = usize::from(slot) / 64;
        self.0.resize(self.0.len().max(at + 1), 0);
        self.0[at] |= 1 << (slot % 64);
    }

    fn add(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        (self.0.iter_mut().zip(&other.0)).for_each(|(word, other)| *word |= other);
    }

    pub(super) fn cover_all<'a>(sets: impl Iterator<Item = &'a Self> + Clone) -> bool {
        (0..WORDS).all(|at| sets.clone().fold(0, |all, set| all | set.word(at)) == u64::MAX)
    }

    /// Whether each slot is in exactly one.
    fn partition<'a>(sets: impl Iterator<Item = &'a Self> + Clone) -> bool {
        let words = sets.clone().flat_map(|set| &set.0);
        Self::cover_all(sets) && words.map(|it| it.count_ones() as usize).sum::<usize>() == SLOTS
    }
}

/// Migrating slots, each with the keys that its source has answered for.
pub(crate) type Moves = BTreeMap<u16, Vec<Vec<u8>>>;

/// What a member's answer is about.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Coverage {
    /// It has answered for all keys of these.
    pub(super) whole: Slots,
    pub(crate) leaving: Moves,
    /// It has answered for none of their keys, unless it was told which of them the source has.
    pub(super) importing: Slots,
}

impl Coverage {
    /// That of the held shards. It does not yet list the keys that are leaving.
    pub(crate) fn of(db: &mut Db) -> Self {
        let mut coverage = Self {
            whole: Slots(db.routes().open.into()),
            ..Self::default()
        };
        for shard in db.shards.iter_mut() {
            (shard.unsettled_slots().iter()).for_each(|slot| coverage.note(*slot, &shard.routes));
        }
        coverage
    }

    /// Adds a slot, if it is on the move.
    pub(super) fn note(&mut self, slot: u16, routes: &Routes) {
        match routes.of(slot) {
            Route::Migrating { .. } => _ = self.leaving.insert(slot, Vec::new()),
            Route::Importing { .. } if !routes.is_barred(slot) => self.importing.insert(slot),
            _ => {}
        }
    }

    /// Adds that of other shards of the same node.
    pub(crate) fn add(&mut self, other: Self) {
        self.whole.add(&other.whole);
        self.importing.add(&other.importing);
        self.leaving.extend(other.leaving);
    }

    fn takes(&self, slot: u16) -> bool {
        self.whole.has(slot) || self.importing.has(slot)
    }
}

/// For each member that slots are moving to, those slots. `None` if they cannot be answered for.
///
/// A key is on its target before it leaves its source. So if the target is asked after the source has
/// answered, and leaves out the source's keys, no key is missed or counted twice.
pub(super) fn targets(all: &mut [Coverage]) -> Option<BTreeMap<usize, Moves>> {
    let (mut targets, mut sources) = (BTreeMap::<usize, Moves>::new(), Vec::new());
    for source in 0..all.len() {
        for (slot, keys) in std::mem::take(&mut all[source].leaving) {
            let target = all.iter().position(|it| it.takes(slot))?;
            let earlier = targets.entry(target).or_default().insert(slot, keys);
            earlier.is_none().then(|| sources.push(source))?;
        }
    }
    // A source that is asked again would no longer have answered before its own target.
    (sources.iter().all(|it| !targets.contains_key(it))).then_some(targets)
}

/// `all` has the second answers of the targets.
pub(super) fn are_complete(all: &mut [Coverage], targets: &BTreeMap<usize, Moves>) -> bool {
    for (target, moves) in targets {
        for slot in moves.keys() {
            if !all[*target].takes(*slot) {
                return false;
            }
            all[*target].whole.insert(*slot);
        }
    }
    all.iter().all(|it| it.leaving.is_empty()) && Slots::partition(all.iter().map(|it| &it.whole))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is what a member says of slot 7: whole, leaving, importing or nothing. The first has
    /// all other slots.
    fn answers(letters: &str) -> Vec<Coverage> {
        let mut all = Vec::from_iter(letters.chars().map(|letter| {
            let mut coverage = Coverage::default();
            match letter {
                'w' => coverage.whole.insert(7),
                'l' => _ = coverage.leaving.insert(7, Vec::new()),
                'i' => coverage.importing.insert(7),
                _ => {}
            }
            coverage
        }));
        ((0..SLOTS as u16).filter(|slot| *slot != 7)).for_each(|slot| all[0].whole.insert(slot));
        all
    }

    #[test]
    fn a_slot_counts_only_if_all_its_keys_are_answered_for_once() {
        for (first, second, expected) in [
            ("w-", "w-", true),
            ("wi", "wi", true),
            ("li", "-i", true),
            ("li", "-w", true),
            ("lw", "-w", true),
            ("-w", "-w", true),
            ("ww", "ww", false),
            ("-i", "-i", false),
            ("l-", "--", false),
            ("li", "--", false),
            ("li", "-l", false),
            ("lli", "--i", false),
            ("liw", "-iw", false),
        ] {
            let targets = targets(&mut answers(first));
            let is_complete = targets.is_some_and(|it| are_complete(&mut answers(second), &it));
            assert_eq!(is_complete, expected, "{first} {second}");
        }
    }
}
