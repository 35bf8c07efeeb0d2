//! Tells a shard which keys a part's next ops will look up, so that their cache misses overlap.

use tessera_shard::Shard;

use super::part::{Input, Op};
use crate::commands::KeyRun;

/// A group ends with the op that gives it this many keys.
const GROUP: usize = 32;
/// Of an op with very many keys, only the first are loaded.
const MAX_KEYS: usize = 128;
/// Where a script's first key is, if it has one.
const FIRST_SCRIPT_KEY: KeyRun = KeyRun {
    first: 2,
    step: 1,
    is_single: true,
};

/// Loads the keys of some leading ops, and tells how many ops those are: at least one.
#[inline(never)]
pub(super) fn load_group(shard: &mut Shard, input: &Input, ops: &[Op]) -> usize {
    let (mut keys, mut len) = ([&[][..]; MAX_KEYS], 0);
    let (database, mut covered) = (ops[0].database, 0);
    for op in ops {
        if len >= GROUP || op.database != database {
            break;
        }
        covered += 1;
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
    if len > 1 {
        shard.foresee(database, &keys[..len]);
    }
    covered
}
