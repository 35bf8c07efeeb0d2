//! Sorted set commands that take members from either end.

use tessera_protocol::Reply;

use super::Listing;
use crate::db::Write;
use crate::types::sorted_set::{Direction, Entries, SortedSet};
use crate::value::Kind;
use crate::waiters::Wait;
use crate::{Args, CommandError, CommandResult, Db};

/// Shows up to `count` entries to `write`, with their number, and removes them.
fn take(
    mut set: Write<SortedSet>,
    direction: Direction,
    count: usize,
    write: impl FnOnce(usize, Entries),
) {
    let ranks = direction.limit(0..set.get().len(), 0, count);
    write(ranks.len(), set.get().range(ranks.clone(), direction));
    if !ranks.is_empty() {
        set.remove_ranks(ranks);
        set.commit(match direction {
            Direction::Up => "zpopmin",
            Direction::Down => "zpopmax",
        });
    }
}

/// ZPOPMIN key [count]
pub(super) fn zpopmin(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    pop(db, args, Direction::Up, reply)
}

/// ZPOPMAX key [count]
pub(super) fn zpopmax(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    pop(db, args, Direction::Down, reply)
}

fn pop(db: &mut Db, mut args: Args, direction: Direction, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let (count, listing) = match args.len() {
        0 => (1, Listing::Flat),
        1 => (
            args.at_least(0, "ERR value is out of range, must be positive")?,
            Listing::new(true, reply),
        ),
        _ => return Err(CommandError::Syntax),
    };
    match db.write(key)? {
        Some(set) => take(set, direction, count, |len, entries| {
            listing.write(reply, len, entries)
        }),
        None => reply.array(0),
    }
    Ok(())
}

/// A pop from the first of several keys that exists.
struct MultiPop<'a> {
    keys: Args<'a>,
    direction: Direction,
    /// Without one, a single entry follows the key in a flat reply.
    count: Option<usize>,
}

impl<'a> MultiPop<'a> {
    /// Reads `numkeys key [key ...] MIN | MAX [COUNT count]`.
    fn parse(mut args: Args<'a>) -> CommandResult<Self> {
        let keys = args.at_least(1, "ERR numkeys should be greater than 0")?;
        let keys = args.split_off(keys).ok_or(CommandError::Syntax)?;
        let direction = (args.choice(&[("MIN", Direction::Up), ("MAX", Direction::Down)]))
            .ok_or(CommandError::Syntax)?;
        let count = Some(match args.keyword("COUNT") {
            true => args.at_least(1, "ERR count should be greater than 0")?,
            false => 1,
        });
        args.finish()?;
        Ok(Self {
            keys,
            direction,
            count,
        })
    }

    /// Tells whether there was anything to pop.
    fn run(&self, db: &mut Db, reply: &mut Reply) -> CommandResult<bool> {
        for key in self.keys {
            let Some(set) = db.write(key)? else { continue };
            reply.array(if self.count.is_some() { 2 } else { 3 });
            reply.bulk(key);
            take(
                set,
                self.direction,
                self.count.unwrap_or(1),
                |len, entries| match self.count {
                    Some(_) => Listing::Pairs.write(reply, len, entries),
                    None => entries.for_each(|entry| Listing::Flat.write_entry(reply, entry)),
                },
            );
            return Ok(true);
        }
        Ok(false)
    }

    fn run_or_wait(&self, db: &mut Db, timeout: &[u8], reply: &mut Reply) -> CommandResult {
        let deadline = db.timeout_deadline(timeout)?;
        if !self.run(db, reply)? && !db.wait(Wait::new(self.keys, Kind::SortedSet, deadline)) {
            reply.null_array();
        }
        Ok(())
    }
}

/// ZMPOP numkeys key [key ...] MIN | MAX [COUNT count]
pub(super) fn zmpop(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    if !MultiPop::parse(args)?.run(db, reply)? {
        reply.null_array();
    }
    Ok(())
}

/// BZMPOP timeout numkeys key [key ...] MIN | MAX [COUNT count]
pub(super) fn bzmpop(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let timeout = args.arg()?;
    MultiPop::parse(args)?.run_or_wait(db, timeout, reply)
}

/// BZPOPMIN key [key ...] timeout
pub(super) fn bzpopmin(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    pop_or_wait(db, args, Direction::Up, reply)
}

/// BZPOPMAX key [key ...] timeout
pub(super) fn bzpopmax(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    pop_or_wait(db, args, Direction::Down, reply)
}

fn pop_or_wait(
    db: &mut Db,
    mut keys: Args,
    direction: Direction,
    reply: &mut Reply,
) -> CommandResult {
    let (timeout, count) = (keys.next_back().ok_or(CommandError::Syntax)?, None);
    MultiPop {
        keys,
        direction,
        count,
    }
    .run_or_wait(db, timeout, reply)
}
