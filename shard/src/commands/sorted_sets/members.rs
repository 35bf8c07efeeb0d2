//! Sorted set commands about single members.

use tessera_protocol::{DoubleText, Reply};

use super::{Listing, read};
use crate::commands::random::Count;
use crate::commands::scan::{self, ScanOptions};
use crate::types::sorted_set::{Direction, Scored, SortedSet};
use crate::{Args, CommandError, CommandResult, Db};

bitflags::bitflags! {
    /// The options of ZADD.
    #[derive(Clone, Copy)]
    pub(in crate::commands) struct AddOptions: u8 {
        const NX = 1 << 0;
        const XX = 1 << 1;
        const GT = 1 << 2;
        const LT = 1 << 3;
        const CH = 1 << 4;
        const INCR = 1 << 5;
    }
}

impl AddOptions {
    const WORDS: [(&str, Self); 6] = [
        ("NX", Self::NX),
        ("XX", Self::XX),
        ("GT", Self::GT),
        ("LT", Self::LT),
        ("CH", Self::CH),
        ("INCR", Self::INCR),
    ];

    fn check(self, pairs: usize) -> CommandResult {
        let message = if self.contains(Self::NX | Self::XX) {
            "ERR XX and NX options at the same time are not compatible"
        } else if (self & (Self::NX | Self::GT | Self::LT))
            .bits()
            .count_ones()
            > 1
        {
            "ERR GT, LT, and/or NX options at the same time are not compatible"
        } else if self.contains(Self::INCR) && pairs > 1 {
            "ERR INCR option supports a single increment-element pair"
        } else {
            return Ok(());
        };
        Err(CommandError::Message(message))
    }

    /// The score that a member ends with, unless an option rules the change out. It may be NaN.
    #[inline]
    fn score(self, old: Option<f64>, given: f64) -> Option<f64> {
        let Some(old) = old else {
            return (!self.contains(Self::XX)).then_some(given);
        };
        let new = if self.contains(Self::INCR) {
            old + given
        } else {
            given
        };
        let is_refused = self.contains(Self::NX)
            || (self.contains(Self::GT) && new <= old)
            || (self.contains(Self::LT) && new >= old);
        (!is_refused).then_some(new)
    }
}

/// ZADD key [NX | XX] [GT | LT] [CH] [INCR] score member [score member ...]
pub(super) fn zadd(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    add(db, args, AddOptions::empty(), reply)
}

/// ZINCRBY key increment member
pub(super) fn zincrby(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    add(db, args, AddOptions::INCR, reply)
}

fn add(db: &mut Db, mut args: Args, mut options: AddOptions, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    options.extend(std::iter::from_fn(|| args.choice(&AddOptions::WORDS)));
    if args.is_empty() || !args.len().is_multiple_of(2) {
        return Err(CommandError::Syntax);
    }
    options.check(args.len() / 2)?;
    add_all(db, key, options, args, 2, reply, |args| {
        let score = args.double()?;
        Ok(Scored::new(args.arg()?, score))
    })
}

/// Adds or updates the entries in `args`, which are one or more groups of `width` arguments.
#[inline]
pub(in crate::commands) fn add_all<'a>(
    db: &mut Db,
    key: &[u8],
    options: AddOptions,
    mut args: Args<'a>,
    width: usize,
    reply: &mut Reply,
    parse: impl Fn(&mut Args<'a>) -> CommandResult<Scored<'a>>,
) -> CommandResult {
    let (count, first) = (args.len() / width, parse(&mut args)?);
    let rest: Vec<Scored> = (1..count)
        .map(|_| parse(&mut args))
        .collect::<Result<_, _>>()?;
    let mut set = db.write_or_create::<SortedSet>(key)?;
    set.expect_members(count);
    let (mut added, mut updated, mut outcome) = (0, 0, None);
    for entry in std::iter::once(first).chain(rest) {
        set.update(entry.member, |old| {
            outcome = options.score(old, entry.score);
            let new = outcome.filter(|new| !new.is_nan() && Some(*new) != old)?;
            *(if old.is_some() {
                &mut updated
            } else {
                &mut added
            }) += 1;
            Some(new)
        });
    }
    // Only INCR can make NaN, and it has a single entry, so nothing has changed.
    if outcome.is_some_and(f64::is_nan) {
        return Err(CommandError::Message(
            "ERR resulting score is not a number (NaN)",
        ));
    }
    let increments = options.contains(AddOptions::INCR);
    if added + updated > 0 {
        set.count_changes(added + updated);
        set.commit(if increments { "zincr" } else { "zadd" });
    }
    match (increments, options.contains(AddOptions::CH)) {
        (true, _) => write_score(reply, outcome),
        (false, true) => reply.count(added + updated),
        (false, false) => reply.count(added),
    }
    Ok(())
}

fn write_score(reply: &mut Reply, score: Option<f64>) {
    match score {
        Some(score) => reply.double(score),
        None => reply.null(),
    }
}

/// ZREM key member [member ...]
pub(super) fn zrem(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let mut removed = 0;
    if let Some(mut set) = db.write::<SortedSet>(args.key()?)? {
        removed = args.filter(|member| set.remove(member)).count();
        if removed > 0 {
            set.count_changes(removed);
            set.commit("zrem");
        }
    }
    reply.count(removed);
    Ok(())
}

/// ZCARD key
pub(super) fn zcard(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.count(read(db, args.key()?)?.len());
    Ok(())
}

/// ZSCORE key member
pub(super) fn zscore(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    write_score(reply, read(db, args.key()?)?.score(args.arg()?));
    Ok(())
}

/// ZMSCORE key member [member ...]
pub(super) fn zmscore(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let set = read(db, args.key()?)?;
    reply.array(args.len());
    args.for_each(|member| write_score(reply, set.score(member)));
    Ok(())
}

/// ZRANK key member [WITHSCORE]
pub(super) fn zrank(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    rank(db, args, Direction::Up, reply)
}

/// ZREVRANK key member [WITHSCORE]
pub(super) fn zrevrank(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    rank(db, args, Direction::Down, reply)
}

fn rank(db: &mut Db, mut args: Args, direction: Direction, reply: &mut Reply) -> CommandResult {
    let (key, member) = (args.key()?, args.arg()?);
    if args.len() > 1 {
        return Err(CommandError::WrongArity);
    }
    let with_score = args.keyword("WITHSCORE");
    args.finish()?;
    let set = read(db, key)?;
    let found = set.rank(member).map(|(rank, score)| match direction {
        Direction::Up => (rank, score),
        Direction::Down => (set.len() - 1 - rank, score),
    });
    match (found, with_score) {
        (None, false) => reply.null(),
        (None, true) => reply.null_array(),
        (Some((rank, _)), false) => reply.count(rank),
        (Some((rank, score)), true) => {
            reply.array(2);
            reply.count(rank);
            reply.double(score);
        }
    }
    Ok(())
}

/// ZRANDMEMBER key [count [WITHSCORES]]
pub(super) fn zrandmember(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, mut rng) = (args.key()?, db.rng());
    let count = (!args.is_empty()).then(|| Count::parse_paired(args, "WITHSCORES"));
    let (count, set) = (count.transpose()?, read(db, key)?);
    let at = |rank| set.range(rank..rank + 1, Direction::Up).next();
    let Some(count) = count else {
        let entry = rng.choice(0..set.len()).and_then(at);
        reply.bulk_or_null(entry.map(|entry| entry.member));
        return Ok(());
    };
    // A packed set is unpacked once, rather than walked for each pick.
    let unpacked: Vec<_> = if set.is_packed() {
        set.entries().collect()
    } else {
        Vec::new()
    };
    let listing = if count.paired {
        Listing::Flat
    } else {
        Listing::Members
    };
    let set_len = set.len();
    count.reply(reply, set_len, rng, |reply, position| {
        // As in Redis, a count that covers the set gives the highest score first.
        let rank = set_len - 1 - position;
        let entry = unpacked.get(rank).copied().or_else(|| at(rank));
        listing.write_entry(reply, entry.expect("the rank exists"));
    })
}

/// ZSCAN key cursor [MATCH pattern] [COUNT count]
pub(super) fn zscan(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, cursor) = (args.key()?, scan::cursor(&mut args)?);
    let Some(set) = db.read::<SortedSet>(key)? else {
        scan::reply_with(reply, 0, |_| 0);
        return Ok(());
    };
    let options = ScanOptions::parse(args, |args| match args.keyword("NOVALUES") {
        true => Err(CommandError::Message(
            "ERR NOVALUES option can only be used in HSCAN",
        )),
        false => Ok(false),
    })?;
    let (mut found, next) = set.scan(cursor, options.count);
    found.retain(|entry| options.matches(&entry.member));
    scan::reply_with(reply, next, |reply| {
        for entry in &found {
            reply.bulk(entry.member);
            match set.is_listpack() {
                true => reply.bulk(DoubleText::new(entry.score).as_bytes()),
                false => reply.bulk(seventeen_digits(entry.score)),
            }
        }
        found.len() * 2
    });
    Ok(())
}

/// C's `%.17g`, which is how Redis's ZSCAN prints the scores of a large set.
fn seventeen_digits(score: f64) -> String {
    let scientific = format!("{score:.16e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else {
        return scientific;
    };
    let trimmed = |text: &str| text.trim_end_matches('0').trim_end_matches('.').to_owned();
    match exponent.parse::<i32>().expect("an exponent is a number") {
        16 => format!("{score:.0}"),
        exponent @ -4..16 => trimmed(&format!("{score:.*}", (16 - exponent) as usize)),
        exponent => format!("{}e{exponent:+03}", trimmed(mantissa)),
    }
}
