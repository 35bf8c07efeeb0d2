//! Sorted set commands about ranges of ranks, scores or names.

use std::ops::Range;

use tessera_protocol::{Reply, parse_double_leniently, parse_integer};

use super::{Destination, Listing, read};
use crate::types::sorted_set::{Cut, Direction, SortedSet};
use crate::value::Stored;
use crate::{Args, CommandError, CommandResult, Db};

#[derive(Clone, Copy, PartialEq, Eq)]
enum By {
    Rank,
    Score,
    Lex,
}

/// The two ends of a range.
#[derive(Clone, Copy)]
enum Ends<'a> {
    /// Both are included. They count in the direction of the walk, or if negative, against it.
    Ranks(i64, i64),
    Cuts(Cut<'a>, Cut<'a>),
}

impl<'a> Ends<'a> {
    fn parse(by: By, low: &'a [u8], high: &'a [u8]) -> CommandResult<Self> {
        let (cut, message): (fn(&'a [u8], bool) -> _, _) = match by {
            By::Rank => {
                let ranks = parse_integer(low).zip(parse_integer(high));
                let (start, stop) = ranks.ok_or(CommandError::NotAnInteger)?;
                return Ok(Self::Ranks(start, stop));
            }
            By::Score => (score_cut, "ERR min or max is not a float"),
            By::Lex => (member_cut, "ERR min or max not valid string range item"),
        };
        let cuts = cut(low, true).zip(cut(high, false));
        let (low, high) = cuts.ok_or(CommandError::Message(message))?;
        Ok(Self::Cuts(low, high))
    }

    fn ranks(self, set: Stored<SortedSet>, direction: Direction) -> Range<usize> {
        match self {
            Self::Cuts(low, high) => set.ranks_between(low, high),
            Self::Ranks(start, stop) => {
                let len = set.len() as i64;
                let absolute = |rank: i64| if rank < 0 { rank + len } else { rank };
                let start = absolute(start).clamp(0, len);
                let count = (absolute(stop).clamp(-1, len) + 1 - start).max(0);
                direction.limit(0..len as usize, start as usize, count as usize)
            }
        }
    }
}

fn score_cut(text: &[u8], is_low: bool) -> Option<Cut<'_>> {
    let open = text.strip_prefix(b"(");
    let score = parse_double_leniently(open.unwrap_or(text))?;
    Some(match open.is_some() == is_low {
        true => Cut::AfterScore(score),
        false => Cut::BeforeScore(score),
    })
}

fn member_cut(text: &[u8], is_low: bool) -> Option<Cut<'_>> {
    match (text.split_first()?, is_low) {
        ((b'-', []), _) => Some(Cut::Start),
        ((b'+', []), _) => Some(Cut::End),
        ((b'[', name), true) | ((b'(', name), false) => Some(Cut::BeforeMember(name)),
        ((b'(', name), true) | ((b'[', name), false) => Some(Cut::AfterMember(name)),
        _ => None,
    }
}

/// What ZRANGE and its older forms ask for.
struct Query<'a> {
    ends: Ends<'a>,
    direction: Direction,
    offset: usize,
    count: usize,
    with_scores: bool,
}

impl<'a> Query<'a> {
    /// Reads the ends and the options. The command's name may have fixed the kind and direction.
    fn parse(
        mut args: Args<'a>,
        fixed: Option<(By, Direction)>,
        stores: bool,
    ) -> CommandResult<Self> {
        let (first, second) = (args.arg()?, args.arg()?);
        let (mut by, mut direction) = fixed.unzip();
        let (mut offset, mut count, mut with_scores) = (0, -1, false);
        while !args.is_empty() {
            if !stores && args.keyword("WITHSCORES") {
                with_scores = true;
            } else if args.len() > 2 && args.keyword("LIMIT") {
                (offset, count) = (args.integer()?, args.integer()?);
            } else if direction.is_none() && args.keyword("REV") {
                direction = Some(Direction::Down);
            } else {
                let chosen = args.choice(&[("BYSCORE", By::Score), ("BYLEX", By::Lex)]);
                by = Some(
                    chosen
                        .filter(|_| by.is_none())
                        .ok_or(CommandError::Syntax)?,
                );
            }
        }
        let (by, direction) = (by.unwrap_or(By::Rank), direction.unwrap_or(Direction::Up));
        if by == By::Rank && count != -1 {
            return Err(CommandError::Message(
                "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
            ));
        }
        if by == By::Lex && with_scores {
            return Err(CommandError::Message(
                "ERR syntax error, WITHSCORES not supported in combination with BYLEX",
            ));
        }
        let (ends, offset) = match (by, direction) {
            (By::Rank, _) => (Ends::parse(by, first, second)?, 0),
            (_, Direction::Up) => (Ends::parse(by, first, second)?, offset),
            (_, Direction::Down) => (Ends::parse(by, second, first)?, offset),
        };
        // A negative offset skips everything, and a negative count takes everything.
        let [offset, count] = [offset, count].map(|n| usize::try_from(n).unwrap_or(usize::MAX));
        Ok(Self {
            ends,
            direction,
            offset,
            count,
            with_scores,
        })
    }

    fn ranks(&self, set: Stored<SortedSet>) -> Range<usize> {
        (self.direction).limit(
            self.ends.ranks(set, self.direction),
            self.offset,
            self.count,
        )
    }
}

fn list(
    db: &mut Db,
    mut args: Args,
    fixed: Option<(By, Direction)>,
    reply: &mut Reply,
) -> CommandResult {
    let (key, query) = (args.key()?, Query::parse(args, fixed, false)?);
    let set = read(db, key)?;
    let (ranks, listing) = (query.ranks(set), Listing::new(query.with_scores, reply));
    listing.write(reply, ranks.len(), set.range(ranks, query.direction));
    Ok(())
}

/// ZRANGE key start stop [BYSCORE | BYLEX] [REV] [LIMIT offset count] [WITHSCORES]
pub(super) fn zrange(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    list(db, args, None, reply)
}

/// ZREVRANGE key start stop [WITHSCORES]
pub(super) fn zrevrange(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    list(db, args, Some((By::Rank, Direction::Down)), reply)
}

/// ZRANGEBYSCORE key min max [WITHSCORES] [LIMIT offset count]
pub(super) fn zrangebyscore(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    list(db, args, Some((By::Score, Direction::Up)), reply)
}

/// ZREVRANGEBYSCORE key max min [WITHSCORES] [LIMIT offset count]
pub(super) fn zrevrangebyscore(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    list(db, args, Some((By::Score, Direction::Down)), reply)
}

/// ZRANGEBYLEX key min max [LIMIT offset count]
pub(super) fn zrangebylex(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    list(db, args, Some((By::Lex, Direction::Up)), reply)
}

/// ZREVRANGEBYLEX key max min [LIMIT offset count]
pub(super) fn zrevrangebylex(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    list(db, args, Some((By::Lex, Direction::Down)), reply)
}

/// ZRANGESTORE dst src min max [BYSCORE | BYLEX] [REV] [LIMIT offset count]
pub(super) fn zrangestore(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let destination = Destination::new(db, args.key()?, "zrangestore");
    let (key, query) = (args.key()?, Query::parse(args, None, true)?);
    let set = read(db, key)?;
    let mut entries: Vec<_> = set.range(query.ranks(set), query.direction).collect();
    // Redis puts the entries into a listpack until one does not fit, and a listpack has no negative zero.
    let limits = destination.limits;
    if entries.len() <= limits.entries || matches!(query.ends, Ends::Cuts(..)) {
        let packed = (entries.iter_mut().take(limits.entries))
            .take_while(|entry| entry.member.len() <= limits.value);
        packed.for_each(|entry| entry.score += 0.0);
    }
    let built = destination.build(entries.iter().map(|entry| entry.scored()).collect());
    destination.store(db, built, reply);
    Ok(())
}

/// ZCOUNT key min max
pub(super) fn zcount(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    count(db, args, By::Score, reply)
}

/// ZLEXCOUNT key min max
pub(super) fn zlexcount(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    count(db, args, By::Lex, reply)
}

fn count(db: &mut Db, mut args: Args, by: By, reply: &mut Reply) -> CommandResult {
    let (key, ends) = (args.key()?, Ends::parse(by, args.arg()?, args.arg()?)?);
    reply.count(ends.ranks(read(db, key)?, Direction::Up).len());
    Ok(())
}

/// ZREMRANGEBYRANK key start stop
pub(super) fn zremrangebyrank(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    remove(db, args, By::Rank, "zremrangebyrank", reply)
}

/// ZREMRANGEBYSCORE key min max
pub(super) fn zremrangebyscore(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    remove(db, args, By::Score, "zremrangebyscore", reply)
}

/// ZREMRANGEBYLEX key min max
pub(super) fn zremrangebylex(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    remove(db, args, By::Lex, "zremrangebylex", reply)
}

fn remove(
    db: &mut Db,
    mut args: Args,
    by: By,
    event: &'static str,
    reply: &mut Reply,
) -> CommandResult {
    let (key, ends) = (args.key()?, Ends::parse(by, args.arg()?, args.arg()?)?);
    let Some(mut set) = db.write::<SortedSet>(key)? else {
        reply.count(0);
        return Ok(());
    };
    let ranks = ends.ranks(set.get(), Direction::Up);
    reply.count(ranks.len());
    if !ranks.is_empty() {
        set.count_changes(ranks.len());
        set.remove_ranks(ranks);
        set.commit(event);
    }
    Ok(())
}
