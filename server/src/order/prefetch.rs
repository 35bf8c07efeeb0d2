//! Tells the shards which keys a part's next ops will look up, so that they load while others run.

use arrayvec::ArrayVec;
use tessera_shard::{Db, Shard};

use super::part::{Input, Op};
use crate::command::KeyRun;

/// A group ends with the op that gives it this many keys. A core cannot have many more loads under way.
const GROUP: usize = 8;
/// At a rendezvous a group's keys are shared among the shards, and nothing is loaded beyond it.
const RENDEZVOUS_GROUP: usize = 32;
/// Of an op with very many keys, only the first are loaded.
const MAX_KEYS: usize = 128;
/// Where a script's first key is, if it has one.
const FIRST_SCRIPT_KEY: KeyRun = KeyRun {
    first: 2,
    step: 1,
    is_single: true,
};

type Keys<'a> = ArrayVec<&'a [u8], MAX_KEYS>;

/// Keeps two groups of ops ahead of the one that runs, as far as they share its database.
pub(super) struct Lookahead<'a> {
    input: &'a Input,
    ops: &'a [Op],
    /// Where those groups end.
    ends: [usize; 2],
}

impl<'a> Lookahead<'a> {
    #[inline]
    pub(crate) fn new(input: &'a Input, ops: &'a [Op]) -> Self {
        let ends = [0; 2];
        Self { input, ops, ends }
    }

    /// Tells where the group that starts with op `at` ends. Its keys are loaded by then.
    #[inline]
    pub(crate) fn step(&mut self, db: &mut Db, at: usize) -> usize {
        // One lookup has nothing to overlap with.
        if matches!(self.ops, [op] if op.entry.key_run.is_none_or(|run| run.is_single)) {
            return 1;
        }
        let database = self.ops[at].database;
        let [shard] = db.shards() else {
            return self.load_on_several(db, database, at);
        };
        if self.ends[1] <= at {
            let first = self.load_group(shard, database, at);
            self.ends = [first, self.load_group(shard, database, first)];
        }
        let [ready, last] = self.ends;
        self.ends = [last, self.load_group(shard, database, last)];
        ready
    }

    /// Starts to load the keys of the group that starts with op `at`, and tells where it ends.
    #[inline(never)]
    fn load_group(&self, shard: &mut Shard, database: u16, at: usize) -> usize {
        let mut keys = Keys::new();
        let end = self.find_group(database, at, GROUP, &mut keys);
        shard.prefetch(database, &keys);
        end
    }

    #[inline(never)]
    fn load_on_several(&self, db: &mut Db, database: u16, at: usize) -> usize {
        let mut keys = Keys::new();
        let end = self.find_group(database, at, RENDEZVOUS_GROUP, &mut keys);
        db.prefetch(database, &keys);
        end
    }

    #[inline(always)]
    fn find_group(&self, database: u16, at: usize, size: usize, keys: &mut Keys<'a>) -> usize {
        let mut end = at;
        for op in &self.ops[at..] {
            if keys.len() >= size || op.database != database {
                break;
            }
            end += 1;
            if op.is_brief {
                keys.push(self.input.brief_key(op));
                continue;
            }
            let args = self.input.args(op);
            let mut add = |index| {
                args.get(index)
                    .is_some_and(|key| keys.try_push(key).is_ok())
            };
            match (op.entry.key_run).or((op.script != 0).then_some(FIRST_SCRIPT_KEY)) {
                Some(run) if run.is_single => _ = add(run.first),
                Some(_) if op.elements != 0 => _ = op.element_keys().all(add),
                Some(run) => _ = (run.first..).step_by(run.step).all(add),
                None if op.entry.is_ordinary => {
                    op.entry.command.find_keys(args, |index, _| _ = add(index));
                }
                None => {}
            }
        }
        end
    }
}
