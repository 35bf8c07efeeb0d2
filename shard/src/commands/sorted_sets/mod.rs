//! Sorted set commands.

mod algebra;
mod members;
mod pop;
mod ranges;

pub(super) use members::{AddOptions, add_all};
use tessera_protocol::Reply;

use super::pop::{bmpop, mpop};
use crate::db::Expiry;
use crate::effects::BATCH;
use crate::types::sorted_set::{Direction, Scored, ScoredText, SortedSet};
use crate::value::{Stored, Value};
use crate::{
    Command, CommandResult, Db, Event, EventClass, Flags as F, KeyFlags as K, KeySpec, PackLimits,
};

pub(crate) static COMMANDS: &[Command] = &[
    Command::data("zadd", -4, members::zadd)
.flags(&[F::WRITE, F::DENYOOM, F::FAST])
.keys(&[KeySpec::at(1, K::RW_UPDATE)])
.doc("key [NX | XX] [GT | LT] [CH] [INCR] score member [score member ...]", "Adds members, or changes their scores."),
    Command::data("zincrby", 4, members::zincrby)
.flags(&[F::WRITE, F::DENYOOM, F::FAST])
.keys(&[KeySpec::at(1, K::RW_ACCESS_UPDATE)])
.doc("key increment member", "Adds to a member's score."),
    Command::data("zrem", -3, members::zrem)
.flags(&[F::WRITE, F::FAST])
.keys(&[KeySpec::at(1, K::RW_DELETE)])
.doc("key member [member ...]", "Removes members."),
    Command::data("zcard", 2, members::zcard)
.flags(&[F::READONLY, F::FAST])
.keys(&[KeySpec::at(1, K::RO)])
.doc("key", "Counts the members."),
    Command::data("zscore", 3, members::zscore)
.flags(&[F::READONLY, F::FAST])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key member", "Gets a member's score."),
    Command::data("zmscore", -3, members::zmscore)
.flags(&[F::READONLY, F::FAST])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key member [member ...]", "Gets several members' scores."),
    Command::data("zrank", -3, members::zrank)
.flags(&[F::READONLY, F::FAST])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key member [WITHSCORE]", "Gets a member's position, from the lowest score."),
    Command::data("zrevrank", -3, members::zrevrank)
.flags(&[F::READONLY, F::FAST])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key member [WITHSCORE]", "Gets a member's position, from the highest score."),
    Command::data("zrandmember", -2, members::zrandmember)
.flags(&[F::READONLY])
.keys(&[KeySpec::at(1, K::RO_ACCESS)]).tips(&["nondeterministic_output"])
.doc("key [count [WITHSCORES]]", "Picks members at random."),
    Command::data("zscan", -3, members::zscan)
.flags(&[F::READONLY])
.keys(&[KeySpec::at(1, K::RO_ACCESS)]).tips(&["nondeterministic_output"])
.doc("key cursor [MATCH pattern] [COUNT count]", "Lists members and scores, a few at a time."),
    Command::data("zrange", -4, ranges::zrange)
.flags(&[F::READONLY])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key start stop [BYSCORE | BYLEX] [REV] [LIMIT offset count] [WITHSCORES]", "Gets a range of members by position, score or name."),
    Command::data("zrangestore", -5, ranges::zrangestore)
.flags(&[F::WRITE, F::DENYOOM])
.keys(&[KeySpec::at(1, K::OW_UPDATE), KeySpec::at(2, K::RO_ACCESS)])
.doc("dst src min max [BYSCORE | BYLEX] [REV] [LIMIT offset count]", "Copies a range of members to another key."),
    Command::data("zrevrange", -4, ranges::zrevrange)
.flags(&[F::READONLY])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key start stop [WITHSCORES]", "Gets members by position, from the highest score."),
    Command::data("zrangebyscore", -4, ranges::zrangebyscore)
.flags(&[F::READONLY])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key min max [WITHSCORES] [LIMIT offset count]", "Gets the members between two scores."),
    Command::data("zrevrangebyscore", -4, ranges::zrevrangebyscore)
.flags(&[F::READONLY])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key max min [WITHSCORES] [LIMIT offset count]", "Gets the members between two scores, highest first."),
    Command::data("zrangebylex", -4, ranges::zrangebylex)
.flags(&[F::READONLY])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key min max [LIMIT offset count]", "Gets the members between two names."),
    Command::data("zrevrangebylex", -4, ranges::zrevrangebylex)
.flags(&[F::READONLY])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key max min [LIMIT offset count]", "Gets the members between two names, last first."),
    Command::data("zcount", 4, ranges::zcount)
.flags(&[F::READONLY, F::FAST])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key min max", "Counts the members between two scores."),
    Command::data("zlexcount", 4, ranges::zlexcount)
.flags(&[F::READONLY, F::FAST])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key min max", "Counts the members between two names."),
    Command::data("zremrangebyrank", 4, ranges::zremrangebyrank)
.flags(&[F::WRITE])
.keys(&[KeySpec::at(1, K::RW_DELETE)])
.doc("key start stop", "Removes the members between two positions."),
    Command::data("zremrangebyscore", 4, ranges::zremrangebyscore)
.flags(&[F::WRITE])
.keys(&[KeySpec::at(1, K::RW_DELETE)])
.doc("key min max", "Removes the members between two scores."),
    Command::data("zremrangebylex", 4, ranges::zremrangebylex)
.flags(&[F::WRITE])
.keys(&[KeySpec::at(1, K::RW_DELETE)])
.doc("key min max", "Removes the members between two names."),
    Command::data("zpopmin", -2, pop::zpopmin)
.flags(&[F::WRITE, F::FAST])
.keys(&[KeySpec::at(1, K::RW_ACCESS_DELETE)])
.doc("key [count]", "Takes the members with the lowest scores."),
    Command::data("bzpopmin", -3, pop::bzpopmin)
.flags(&[F::WRITE, F::BLOCKING, F::FAST])
.keys(&[KeySpec::range(1, -2, 1, K::RW_ACCESS_DELETE)])
.doc("key [key ...] timeout", "Takes the lowest member of the first sorted set that has one, or waits."),
    Command::data("zpopmax", -2, pop::zpopmax)
.flags(&[F::WRITE, F::FAST])
.keys(&[KeySpec::at(1, K::RW_ACCESS_DELETE)])
.doc("key [count]", "Takes the members with the highest scores."),
    Command::data("bzpopmax", -3, pop::bzpopmax)
.flags(&[F::WRITE, F::BLOCKING, F::FAST])
.keys(&[KeySpec::range(1, -2, 1, K::RW_ACCESS_DELETE)])
.doc("key [key ...] timeout", "Takes the highest member of the first sorted set that has one, or waits."),
    Command::data("zmpop", -4, mpop::<Direction>)
.flags(&[F::WRITE])
.keys(&[KeySpec::counted(1, 1, K::RW_ACCESS_DELETE)])
.doc("numkeys key [key ...] <MIN | MAX> [COUNT count]", "Takes members from one end of the first sorted set that has any."),
    Command::data("bzmpop", -5, bmpop::<Direction>)
.flags(&[F::WRITE, F::BLOCKING])
.keys(&[KeySpec::counted(2, 1, K::RW_ACCESS_DELETE)])
.doc("timeout numkeys key [key ...] <MIN | MAX> [COUNT count]", "Takes members from one end of the first sorted set that has any, or waits."),
    Command::data("zunion", -3, algebra::zunion)
.flags(&[F::READONLY])
.keys(&[KeySpec::counted(1, 1, K::RO_ACCESS)])
.doc("numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX | COUNT>] [WITHSCORES]", "Gets the members that are in any of the sets."),
    Command::data("zunionstore", -4, algebra::zunionstore)
.flags(&[F::WRITE, F::DENYOOM])
.keys(&[KeySpec::at(1, K::OW_UPDATE), KeySpec::counted(2, 1, K::RO_ACCESS)])
.doc("destination numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX | COUNT>]", "Stores the members that are in any of the sets."),
    Command::data("zinter", -3, algebra::zinter)
.flags(&[F::READONLY])
.keys(&[KeySpec::counted(1, 1, K::RO_ACCESS)])
.doc("numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX | COUNT>] [WITHSCORES]", "Gets the members that are in all of the sets."),
    Command::data("zinterstore", -4, algebra::zinterstore)
.flags(&[F::WRITE, F::DENYOOM])
.keys(&[KeySpec::at(1, K::OW_UPDATE), KeySpec::counted(2, 1, K::RO_ACCESS)])
.doc("destination numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX | COUNT>]", "Stores the members that are in all of the sets."),
    Command::data("zdiff", -3, algebra::zdiff)
.flags(&[F::READONLY])
.keys(&[KeySpec::counted(1, 1, K::RO_ACCESS)])
.doc("numkeys key [key ...] [WITHSCORES]", "Gets the members of the first set that are in no other."),
    Command::data("zdiffstore", -4, algebra::zdiffstore)
.flags(&[F::WRITE, F::DENYOOM])
.keys(&[KeySpec::at(1, K::OW_UPDATE), KeySpec::counted(2, 1, K::RO_ACCESS)])
.doc("destination numkeys key [key ...]", "Stores the members of the first set that are in no other."),
    Command::data("zintercard", -3, algebra::zintercard)
.flags(&[F::READONLY])
.keys(&[KeySpec::counted(1, 1, K::RO_ACCESS)])
.doc("numkeys key [key ...] [LIMIT limit]", "Counts the members that are in all of the sets."),
];

/// Reads a sorted set. A missing key reads as an empty one.
pub(super) fn read<'a>(db: &'a mut Db, key: &[u8]) -> CommandResult<Stored<'a, SortedSet>> {
    Ok(db.read(key)?.unwrap_or(Stored::<SortedSet>::EMPTY))
}

/// Where a STORE form puts its result, which is built apart because the key may also be a source.
pub(super) struct Destination<'a> {
    pub(super) key: &'a [u8],
    event: &'static str,
    limits: PackLimits,
    seed: u64,
}

/// A result that no longer borrows from its sources.
pub(super) struct Built(usize, Value<'static>);

impl<'a> Destination<'a> {
    pub(super) fn new(db: &mut Db, key: &'a [u8], event: &'static str) -> Self {
        let (limits, seed) = (db.settings().zset_max_listpack, db.rng().u64(..));
        Self {
            key,
            event,
            limits,
            seed,
        }
    }

    pub(super) fn build(&self, entries: Vec<Scored>) -> Built {
        Built(
            entries.len(),
            SortedSet::value(entries, self.limits, self.seed),
        )
    }

    /// Stores the result, or deletes the key if it is empty, and replies with its size.
    pub(super) fn store(self, db: &mut Db, Built(len, value): Built, reply: &mut Reply) {
        if len == 0 {
            db.remove(self.key);
        } else {
            let event = Event::new(EventClass::SORTED_SET, self.event);
            db.store(self.key, value, Expiry::Never, event);
        }
        reply.count(len);
    }
}

/// Records the members that have been stored, for a command that Redis or Valkey lacks.
pub(super) fn record_stored(db: &mut Db, key: &[u8]) {
    if !db.is_recording() {
        return;
    }
    let set = db
        .peek(key)
        .and_then(|entry| entry.typed::<SortedSet>().ok());
    let entries: Vec<(f64, Box<[u8]>)> = (set.into_iter().flat_map(|set| set.entries()))
        .map(|entry| (entry.score, (*entry.member).into()))
        .collect();
    db.rewrite_if_changed(&[&"DEL", &key]);
    for batch in entries.chunks(BATCH) {
        db.rewrite_if_changed(&[&"ZADD", &key, &batch]);
    }
}

/// How a reply lists entries.
#[derive(Clone, Copy)]
enum Listing {
    Members,
    /// Members and scores in turn.
    Flat,
    /// An array for each member and its score.
    Pairs,
}

impl Listing {
    fn new(with_scores: bool, reply: &Reply) -> Self {
        match (with_scores, reply.is_resp3()) {
            (false, _) => Self::Members,
            (true, false) => Self::Flat,
            (true, true) => Self::Pairs,
        }
    }

    fn write<'a>(
        self,
        reply: &mut Reply,
        len: usize,
        entries: impl Iterator<Item = ScoredText<'a>>,
    ) {
        reply.array(if let Self::Flat = self { len * 2 } else { len });
        entries.for_each(|entry| self.write_entry(reply, entry));
    }

    #[inline]
    fn write_entry(self, reply: &mut Reply, entry: ScoredText) {
        if let Self::Pairs = self {
            reply.array(2);
        }
        reply.bulk(entry.member);
        if !matches!(self, Self::Members) {
            reply.double(entry.score);
        }
    }
}
