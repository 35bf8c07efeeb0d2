//! List commands.

mod pops;

use std::ops::Range;

use tessera_protocol::{Aggregate, Reply};

use super::pop::{bmpop, mpop};
use super::random::negatable;
use crate::db::Write;
use crate::types::list::{End, List};
use crate::types::text::Item;
use crate::{Args, Command, CommandError, CommandResult, Db, Flags as F, KeyFlags as K, KeySpec};

const SOURCE_AND_DESTINATION: &[KeySpec] = &[
    KeySpec::at(1, K::RW_ACCESS_DELETE),
    KeySpec::at(2, K::RW_INSERT),
];

pub(crate) static COMMANDS: &[Command] = &[
    Command::data("lpush", -3, lpush)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_INSERT)])
        .doc(
            "key element [element ...]",
            "Adds items at a list's left end.",
        ),
    Command::data("rpush", -3, rpush)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_INSERT)])
        .doc(
            "key element [element ...]",
            "Adds items at a list's right end.",
        ),
    Command::data("lpushx", -3, lpushx)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_INSERT)])
        .doc(
            "key element [element ...]",
            "Adds items at the left end of a list that exists.",
        ),
    Command::data("rpushx", -3, rpushx)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_INSERT)])
        .doc(
            "key element [element ...]",
            "Adds items at the right end of a list that exists.",
        ),
    Command::data("llen", 2, llen)
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, K::RO)])
        .doc("key", "Counts a list's items."),
    Command::data("lindex", 3, lindex)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, K::RO_ACCESS)])
        .doc("key index", "Gets the item at an index."),
    Command::data("lrange", 4, lrange)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, K::RO_ACCESS)])
        .doc(
            "key start stop",
            "Gets the items from one index to another.",
        ),
    Command::data("lset", 4, lset)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, K::RW_UPDATE)])
        .doc("key index element", "Replaces the item at an index."),
    Command::data("linsert", 5, linsert)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, K::RW_INSERT)])
        .doc(
            "key <BEFORE | AFTER> pivot element",
            "Adds an item next to the first that equals the pivot.",
        ),
    Command::data("ltrim", 4, ltrim)
        .flags(&[F::WRITE])
        .keys(&[KeySpec::at(1, K::RW_DELETE)])
        .doc(
            "key start stop",
            "Keeps only the items from one index to another.",
        ),
    Command::data("lrem", 4, lrem)
        .flags(&[F::WRITE])
        .keys(&[KeySpec::at(1, K::RW_DELETE)])
        .doc(
            "key count element",
            "Removes items that equal the given one.",
        ),
    Command::data("lpos", -3, lpos)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, K::RO_ACCESS)])
        .doc(
            "key element [RANK rank] [COUNT num-matches] [MAXLEN len]",
            "Finds the indexes of items that equal the given one.",
        ),
    Command::data("lpop", -2, pops::lpop)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_ACCESS_DELETE)])
        .doc("key [count]", "Takes items from a list's left end."),
    Command::data("rpop", -2, pops::rpop)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_ACCESS_DELETE)])
        .doc("key [count]", "Takes items from a list's right end."),
    Command::data("lmpop", -4, mpop::<End>)
        .flags(&[F::WRITE])
        .keys(&[KeySpec::counted(1, 1, K::RW_ACCESS_DELETE)])
        .doc(
            "numkeys key [key ...] <LEFT | RIGHT> [COUNT count]",
            "Takes items from the first of the lists that has any.",
        ),
    Command::data("lmove", 5, pops::lmove)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(SOURCE_AND_DESTINATION)
        .doc(
            "source destination <LEFT | RIGHT> <LEFT | RIGHT>",
            "Moves an item from an end of one list to an end of another.",
        ),
    Command::data("rpoplpush", 3, pops::rpoplpush)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(SOURCE_AND_DESTINATION)
        .doc(
            "source destination",
            "Moves one list's rightmost item to the left end of another.",
        ),
    Command::data("blpop", -3, pops::blpop)
        .flags(&[F::WRITE, F::BLOCKING])
        .keys(&[KeySpec::range(1, -2, 1, K::RW_ACCESS_DELETE)])
        .doc(
            "key [key ...] timeout",
            "Takes the leftmost item of the first list that has one, or waits for one.",
        ),
    Command::data("brpop", -3, pops::brpop)
        .flags(&[F::WRITE, F::BLOCKING])
        .keys(&[KeySpec::range(1, -2, 1, K::RW_ACCESS_DELETE)])
        .doc(
            "key [key ...] timeout",
            "Takes the rightmost item of the first list that has one, or waits for one.",
        ),
    Command::data("blmpop", -5, bmpop::<End>)
        .flags(&[F::WRITE, F::BLOCKING])
        .keys(&[KeySpec::counted(2, 1, K::RW_ACCESS_DELETE)])
        .doc(
            "timeout numkeys key [key ...] <LEFT | RIGHT> [COUNT count]",
            "Does what LMPOP does, or waits until it can.",
        ),
    Command::data("blmove", 6, pops::lmove)
        .flags(&[F::WRITE, F::DENYOOM, F::BLOCKING])
        .keys(SOURCE_AND_DESTINATION)
        .doc(
            "source destination <LEFT | RIGHT> <LEFT | RIGHT> timeout",
            "Does what LMOVE does, or waits until it can.",
        ),
    Command::data("brpoplpush", 4, pops::rpoplpush)
        .flags(&[F::WRITE, F::DENYOOM, F::BLOCKING])
        .keys(SOURCE_AND_DESTINATION)
        .doc(
            "source destination timeout",
            "Does what RPOPLPUSH does, or waits until it can.",
        ),
];

/// The place that an index names, counting from the right if it is negative.
fn position(index: i64, len: usize) -> Option<usize> {
    let index = if index < 0 { index + len as i64 } else { index };
    usize::try_from(index).ok().filter(|index| *index < len)
}

/// The places from one index to another, inclusive, that exist.
fn positions(start: i64, stop: i64, len: usize) -> Range<usize> {
    let len = len as i64;
    let [start, stop] = [start, stop].map(|index| if index < 0 { index + len } else { index });
    let (start, end) = (start.clamp(0, len), stop.saturating_add(1).clamp(0, len));
    start as usize..end.max(start) as usize
}

/// The end that a signed count starts from.
fn end_of(count: i64) -> End {
    if count < 0 { End::Right } else { End::Left }
}

/// Adds items and commits. Gives the new length.
#[inline]
fn push<'a>(
    mut list: Write<List>,
    end: End,
    items: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
) -> usize {
    list.count_changes(items.len());
    list.push_all(end, items);
    let len = list.get().len();
    list.commit(match end {
        End::Left => "lpush",
        End::Right => "rpush",
    });
    len
}

/// LPUSH key element [element ...]
fn lpush(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.count(push(db.write_or_create(args.key()?)?, End::Left, args));
    Ok(())
}

/// RPUSH key element [element ...]
fn rpush(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.count(push(db.write_or_create(args.key()?)?, End::Right, args));
    Ok(())
}

/// LPUSHX key element [element ...]
fn lpushx(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.count(
        db.write(args.key()?)?
            .map_or(0, |list| push(list, End::Left, args)),
    );
    Ok(())
}

/// RPUSHX key element [element ...]
fn rpushx(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.count(
        db.write(args.key()?)?
            .map_or(0, |list| push(list, End::Right, args)),
    );
    Ok(())
}

/// LLEN key
fn llen(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.count(db.read::<List>(args.key()?)?.map_or(0, |list| list.len()));
    Ok(())
}

/// LINDEX key index
fn lindex(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let item = match db.read::<List>(args.key()?)? {
        Some(list) => {
            position(args.integer()?, list.len()).and_then(|at| list.iter_from(at).next())
        }
        None => None,
    };
    reply.bulk_or_null(item.map(Item::text));
    Ok(())
}

/// LRANGE key start stop
fn lrange(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, start, stop) = (args.key()?, args.integer()?, args.integer()?);
    let Some(list) = db.read::<List>(key)? else {
        reply.array(0);
        return Ok(());
    };
    let range = positions(start, stop, list.len());
    reply.array(range.len());
    (list.iter_from(range.start).take(range.len())).for_each(|item| reply.bulk(item.text()));
    Ok(())
}

/// LSET key index element
fn lset(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let mut list = db
        .write::<List>(args.key()?)?
        .ok_or(CommandError::NoSuchKey)?;
    let index = position(args.integer()?, list.get().len())
        .ok_or(CommandError::Message("ERR index out of range"))?;
    list.replace(index, args.arg()?);
    list.commit("lset");
    reply.ok();
    Ok(())
}

/// LINSERT key <BEFORE | AFTER> pivot element
fn linsert(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let offset = args
        .choice(&[("BEFORE", 0), ("AFTER", 1)])
        .ok_or(CommandError::Syntax)?;
    let (pivot, item) = (Item::new(args.arg()?), args.arg()?);
    let Some(mut list) = db.write::<List>(key)? else {
        reply.count(0);
        return Ok(());
    };
    let Some(index) = list.get().iter().position(|found| found == pivot) else {
        reply.integer(-1);
        return Ok(());
    };
    list.insert(index + offset, item);
    reply.count(list.get().len());
    list.commit("linsert");
    Ok(())
}

/// LTRIM key start stop
fn ltrim(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, start, stop) = (args.key()?, args.integer()?, args.integer()?);
    if let Some(mut list) = db.write::<List>(key)? {
        let len = list.get().len();
        let kept = positions(start, stop, len);
        list.trim(End::Right, len - kept.end);
        list.trim(End::Left, kept.start);
        list.count_changes(len - kept.len());
        list.commit("ltrim");
    }
    reply.ok();
    Ok(())
}

/// LREM key count element
fn lrem(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, count, item) = (args.key()?, negatable(&mut args)?, args.arg()?);
    let mut removed = 0;
    if let Some(mut list) = db.write::<List>(key)? {
        removed = list.remove(
            item,
            end_of(count),
            all_if_zero(count.unsigned_abs() as usize),
        );
        if removed > 0 {
            list.count_changes(removed);
            list.commit("lrem");
        }
    }
    reply.count(removed);
    Ok(())
}

fn all_if_zero(count: usize) -> usize {
    if count == 0 { usize::MAX } else { count }
}

/// LPOS key element [RANK rank] [COUNT num-matches] [MAXLEN len]
fn lpos(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, wanted) = (args.key()?, Item::new(args.arg()?));
    let (mut rank, mut count, mut compared) = (1, None, 0);
    while !args.is_empty() {
        if args.keyword("RANK") {
            rank = negatable(&mut args)?;
            if rank == 0 {
                return Err(CommandError::Message(
                    "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use negative to start from the end of the list",
                ));
            }
        } else if args.keyword("COUNT") {
            count = Some(args.at_least(0, "ERR COUNT can't be negative")?);
        } else if args.keyword("MAXLEN") {
            compared = args.at_least(0, "ERR MAXLEN can't be negative")?;
        } else {
            return Err(CommandError::Syntax);
        }
    }
    let list = db.read::<List>(key)?.into_iter();
    let mut matches = list
        .flat_map(|list| {
            (list
                .walk(end_of(rank))
                .take(all_if_zero(compared))
                .enumerate())
            .filter(|(_, item)| *item == wanted)
            .map(move |(step, _)| {
                if rank < 0 {
                    list.len() - 1 - step
                } else {
                    step
                }
            })
        })
        .skip(rank.unsigned_abs() as usize - 1);
    match count {
        Some(count) => {
            let matches = matches.take(all_if_zero(count));
            reply.counted(Aggregate::Array, |reply| {
                matches.inspect(|index| reply.count(*index)).count()
            });
        }
        None => match matches.next() {
            Some(index) => reply.count(index),
            None => reply.null(),
        },
    }
    Ok(())
}
