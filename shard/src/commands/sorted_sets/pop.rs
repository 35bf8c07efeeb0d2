//! Sorted set commands that take members from either end.

use tessera_protocol::Reply;

use super::Listing;
use crate::commands::pop::{Side, bpop, pop_count};
use crate::db::Write;
use crate::types::sorted_set::{Direction, ScoredMembers, SortedSet};
use crate::{Args, CommandError, CommandResult, Db};

/// Shows up to `count` entries to `write`, with their number, and removes them.
fn take(
    mut set: Write<SortedSet>,
    direction: Direction,
    count: usize,
    write: impl FnOnce(usize, ScoredMembers),
) {
    let ranks = direction.limit(0..set.get().len(), 0, count);
    write(ranks.len(), set.get().range(ranks.clone(), direction));
    if !ranks.is_empty() {
        set.count_changes(ranks.len());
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
    if args.len() > 1 {
        return Err(CommandError::Syntax);
    }
    let (count, listing) = match pop_count(args)? {
        Some(count) => (count, Listing::new(true, reply)),
        None => (1, Listing::Flat),
    };
    match db.write(key)? {
        Some(set) => take(set, direction, count, |len, entries| {
            listing.write(reply, len, entries)
        }),
        None => reply.array(0),
    }
    Ok(())
}

impl Side for Direction {
    type Collection = SortedSet;

    const WORDS: &[(&str, Self)] = &[("MIN", Self::Up), ("MAX", Self::Down)];

    fn command(self) -> &'static str {
        match self {
            Self::Up => "ZPOPMIN",
            Self::Down => "ZPOPMAX",
        }
    }

    fn pop_named(self, key: &[u8], set: Write<SortedSet>, count: Option<usize>, reply: &mut Reply) {
        reply.array(if count.is_some() { 2 } else { 3 });
        reply.bulk(key);
        take(set, self, count.unwrap_or(1), |len, entries| match count {
            Some(_) => Listing::Pairs.write(reply, len, entries),
            None => entries.for_each(|entry| Listing::Flat.write_entry(reply, entry)),
        });
    }
}

/// BZPOPMIN key [key ...] timeout
pub(super) fn bzpopmin(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    bpop(db, args, reply, Direction::Up)
}

/// BZPOPMAX key [key ...] timeout
pub(super) fn bzpopmax(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    bpop(db, args, reply, Direction::Down)
}
