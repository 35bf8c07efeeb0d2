//! Loads the keys of a part's ops a little before they run.
//!
//! A lookup misses the cache twice, in the index and in the key's cell. Each op starts the first
//! miss of an op some way ahead and the second miss of a nearer one, so both overlap with real work.
//! Starting them in bursts instead stalls on the processor's few page-table walkers.

use tessera_shard::Shard;

use super::part::{Input, Op};
use crate::commands::KeyRun;

/// How many keys ahead the index slots and the cells are loaded.
const SLOTS_AHEAD: usize = 16;
const CELLS_AHEAD: usize = 8;
/// Of a command with more keys, only these first ones are loaded.
const MAX_KEYS_PER_OP: usize = 128;

/// Where a script's first key is, if it has one.
const FIRST_SCRIPT_KEY: KeyRun = KeyRun {
    first: 2,
    step: 1,
    is_single: true,
};

#[derive(Clone, Copy)]
struct Key {
    hash: u64,
    op: u32,
    database: u16,
}

#[derive(Default)]
pub(super) struct Prefetcher {
    keys: Vec<Key>,
    /// How many ops have their keys in `keys`.
    scanned: usize,
    /// How many of the keys belong to ops up to the current one, and how many have their cells loaded.
    due: usize,
    loaded: usize,
}

impl Prefetcher {
    pub(super) fn restart(&mut self) {
        super::part::recycle(&mut self.keys);
        (self.scanned, self.due, self.loaded) = (0, 0, 0);
    }

    /// Call it before each op in turn.
    #[inline]
    pub(super) fn advance(&mut self, shard: &Shard, input: &Input, ops: &[Op], at: usize) {
        while self.scanned < ops.len()
            && (self.scanned <= at || self.keys.len() <= self.due + SLOTS_AHEAD)
        {
            self.scan(shard, input, &ops[self.scanned]);
        }
        while self
            .keys
            .get(self.due)
            .is_some_and(|key| key.op as usize <= at)
        {
            self.due += 1;
        }
        let end = self.keys.len().min(self.due + CELLS_AHEAD);
        for key in &self.keys[self.loaded..end] {
            shard.prefetch_entry(key.database, key.hash);
        }
        self.loaded = end;
    }

    #[inline]
    fn scan(&mut self, shard: &Shard, input: &Input, op: &Op) {
        let (number, database) = (self.scanned as u32, op.database);
        self.scanned += 1;
        let Some(run) = op
            .entry
            .key_run
            .or((op.script != 0).then_some(FIRST_SCRIPT_KEY))
        else {
            return;
        };
        let args = input.args(op);
        let count = if run.is_single { 1 } else { MAX_KEYS_PER_OP };
        for key in (0..count).map_while(|nth| args.get(run.first + nth * run.step)) {
            let hash = shard.prefetch_slots(database, key);
            self.keys.push(Key {
                hash,
                op: number,
                database,
            });
        }
    }
}
