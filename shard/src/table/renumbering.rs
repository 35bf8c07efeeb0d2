//! Gives back the room of a spill list that is mostly vacant.
//!
//! A list cannot shrink while a cell holds one of its high numbers. So new spills go to a second list,
//! and a walk through the cells moves the others there. The first is freed when it is empty.

use super::{Handle, Table, VOLATILE};

/// A step looks at this many cells.
const STEP: usize = 512;
/// A walk must free this much, and so much for each key.
const LEAST_GAIN: usize = 256 * 1024;
const LEAST_GAIN_PER_KEY: usize = 4;

impl Table {
    /// A snapshot knows frozen values by their numbers, so it waits for that.
    pub(crate) fn should_renumber(&self) -> bool {
        let (spills, least) = (
            &self.store.spills,
            LEAST_GAIN.max(self.len() * LEAST_GAIN_PER_KEY),
        );
        self.capture.is_none() && (spills.is_renumbering() || spills.excess() >= least)
    }

    /// Takes a step through the keys before a position, and gives the next position unless the walk has
    /// ended. Keys that move meanwhile may be left to another walk.
    pub(crate) fn renumber(&mut self, before: usize) -> Option<usize> {
        if !self.should_renumber() {
            return None;
        }
        self.store.spills.begin_renumbering();
        let end = before.min(self.len());
        let start = end.saturating_sub(STEP);
        for position in start..end {
            self.renumber_key(match position.checked_sub(self.volatile_len()) {
                None => self.store.cells[1].nth(position) | VOLATILE,
                Some(position) => self.store.cells[0].nth(position),
            });
        }
        (start > 0).then_some(start)
    }

    fn renumber_key(&mut self, handle: Handle) {
        let entry = self.store.entry(handle);
        let layout = entry.layout();
        let fields = [
            (layout.key_spill(entry.cell), layout.key()),
            (layout.value_spill(entry.cell), layout.value()),
        ];
        for (number, field) in fields {
            if let Some(number) = number {
                let hash = self.location(handle).hash;
                let number = self.store.spills.renumber(number, hash);
                self.store.cell_mut(handle)[field].copy_from_slice(&number.to_le_bytes());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::Settings;
    use crate::testing::Keyspace;

    #[test]
    fn a_vacant_list_is_freed_after_a_snapshot_and_parts_still_expire() {
        let mut settings = Settings::default();
        // Only an object's deadlines are listed by its number.
        settings.hash_max_listpack.entries = 0;
        let (mut keyspace, mut rng) = (Keyspace::new(1, &settings), fastrand::Rng::with_seed(1));
        let (name, value) = ("n".repeat(300), "v".repeat(1100));
        for number in 0..6000 {
            keyspace.run(&format!("hset {name}{number} a {value} b c"), &mut rng);
        }
        for number in 0..6000 {
            let line = match number % 10 {
                0 => format!("hpexpire {name}{number} 5 fields 2 a b"),
                _ => format!("del {name}{number}"),
            };
            keyspace.run(&line, &mut rng);
        }
        let (saved, usage) = (keyspace.saved_whole(), keyspace.shards[0].usage());
        keyspace.begin(100);
        assert!(!keyspace.shards[0].shrink_spill_lists(1 << 20));
        assert_eq!(keyspace.shards[0].usage().slack, usage.slack);
        keyspace.finish();

        assert!(keyspace.shards[0].shrink_spill_lists(2 << 20));
        assert!(keyspace.data() == saved);
        while keyspace.shards[0].shrink_spill_lists(2 << 20) {}
        let after = keyspace.shards[0].usage();
        assert!(after.dataset == usage.dataset && after.slack < usage.slack / 4);
        assert!(keyspace.saved_whole() == saved);

        keyspace.context.now += 10;
        while keyspace.shards[0].sweep(&mut keyspace.context, 1000) {}
        assert_eq!(keyspace.shards[0].table(0).len(), 0);
    }
}
