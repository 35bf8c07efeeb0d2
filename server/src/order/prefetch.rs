//! Tells a shard which keys a part's next ops will look up, so that they load while others run.

use tessera_shard::Shard;

use super::part::{Input, Op};
use crate::command::KeyRun;

/// A group ends with the op that gives it this many keys. A core cannot have many more loads under way.
const GROUP: usize = 8;
/// Of an op with very many keys, only the first are loaded.
const MAX_KEYS: usize = 128;
/// Where a script's first key is, if it has one.
const FIRST_SCRIPT_KEY: KeyRun = KeyRun {
    first: 2,
    step: 1,
    is_single: true,
};

/// Keeps two groups of ops ahead of the one that runs, as far as they share its database.
pub(super) struct Lookahead<'a> {
    input: &'a Input,
    ops: &'a [Op],
    /// Where those groups end.
    ends: [usize; 2],
    keys: [&'a [u8]; MAX_KEYS],
}

impl<'a> Lookahead<'a> {
    #[inline]
    pub(crate) fn new(input: &'a Input, ops: &'a [Op]) -> Self {
        Self {
            input,
            ops,
            ends: [0; 2],
            keys: [&[]; MAX_KEYS],
        }
    }

    /// Tells where the group that starts with op `at` ends. Its keys are loaded by then.
    #[inline]
    pub(crate) fn step(&mut self, shard: &mut Shard, at: usize) -> usize {
        let database = self.ops[at].database;
        if self.ends[1] <= at {
            // One lookup has nothing to overlap with.
            if matches!(self.ops, [op] if op.entry.key_run.is_none_or(|run| run.is_single)) {
                return 1;
            }
            let first = self.load_group(shard, database, at);
            self.ends = [first, self.load_group(shard, database, first)];
        }
        let [ready, last] = self.ends;
        self.ends = [last, self.load_group(shard, database, last)];
        ready
    }

    /// Starts to load the keys of the group that starts with op `end`, and tells where it ends.
    #[inline(never)]
    fn load_group(&mut self, shard: &mut Shard, database: u16, mut end: usize) -> usize {
        let (input, keys, mut len) = (self.input, &mut self.keys, 0);
        for op in &self.ops[end..] {
            if len >= GROUP || op.database != database {
                break;
            }
            end += 1;
            match (op.entry.key_run).or((op.script != 0).then_some(FIRST_SCRIPT_KEY)) {
                Some(run) if run.is_single => {
                    if let Some(key) = input.args(op).get(run.first) {
                        keys[len] = key;
                        len += 1;
                    }
                }
                Some(run) => {
                    let (args, mut index) = (input.args(op), run.first);
                    while let (Some(place), Some(key)) = (keys.get_mut(len), args.get(index)) {
                        (*place, len, index) = (key, len + 1, index + run.step);
                    }
                }
                None => {}
            }
        }
        shard.prefetch(database, &keys[..len]);
        end
    }
}
