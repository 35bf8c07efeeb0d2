//! Loads the keys of a part's ops a little before they run.
//!
//! A lookup misses the cache twice, in the index and in the key's cell. Keys are taken in groups, so
//! that their misses overlap: as one group comes up, its cells are loaded, and the next group's
//! index slots.

use tessera_shard::Shard;

use super::part::{Input, Op};
use crate::commands::KeyRun;

const GROUP: usize = 16;
/// Of a command with more keys, only these first ones are loaded.
const MAX_KEYS_PER_OP: usize = 128;

/// Where a script's first key is, if it has one.
const FIRST_SCRIPT_KEY: KeyRun = KeyRun {
    first: 2,
    step: 1,
    is_single: true,
};

#[derive(Default)]
pub(super) struct Prefetcher {
    /// The databases and hashes of the next group's keys.
    keys: Vec<(u16, u64)>,
    /// The ops at which the current group and the next end.
    current_end: usize,
    next_end: usize,
}

impl Prefetcher {
    /// Call it before each op in turn.
    #[inline]
    pub(super) fn advance(&mut self, shard: &Shard, input: &Input, ops: &[Op], at: usize) {
        if at == 0 {
            (self.current_end, self.next_end) = (0, 0);
            self.load_slots(shard, input, ops);
        }
        if at == self.current_end {
            for (database, hash) in self.keys.drain(..) {
                shard.prefetch_entry(database, hash);
            }
            self.current_end = self.next_end;
            self.load_slots(shard, input, ops);
        }
    }

    fn load_slots(&mut self, shard: &Shard, input: &Input, ops: &[Op]) {
        while let Some(op) = ops.get(self.next_end).filter(|_| self.keys.len() < GROUP) {
            self.next_end += 1;
            let Some(run) = op
                .entry
                .key_run
                .or((op.script != 0).then_some(FIRST_SCRIPT_KEY))
            else {
                continue;
            };
            let (args, count) = (
                input.args(op),
                if run.is_single { 1 } else { MAX_KEYS_PER_OP },
            );
            for key in (0..count).map_while(|nth| args.get(run.first + nth * run.step)) {
                self.keys
                    .push((op.database, shard.prefetch_slots(op.database, key)));
            }
        }
    }
}
