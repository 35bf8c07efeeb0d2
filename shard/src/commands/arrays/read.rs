//! The commands that read an array by its indexes.

use std::ops::Range;

use tessera_protocol::{Aggregate, Reply, parse_integer};

use super::{
    parse_index, parse_limit, parse_range, read_or_empty, reply_element, reply_index, reply_pair,
};
use crate::types::array::Array;
use crate::value::Stored;
use crate::{Args, CommandError, CommandResult, Db};

/// Redis's limit on ARGETRANGE, whose reply grows with the range and not with the array.
const MAX_RANGE: u64 = 1_000_000;

/// ARGET key index
pub(super) fn arget(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let array = read_or_empty(db, args.key()?)?;
    reply_element(reply, array.get(parse_index(args.arg()?)?));
    Ok(())
}

/// ARMGET key index [index ...]
pub(super) fn armget(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let array = read_or_empty(db, args.key()?)?;
    array.prefetch(args.flat_map(parse_index));
    reply.array(args.len());
    for index in args {
        reply_element(reply, array.get(parse_index(index)?));
    }
    Ok(())
}

/// ARGETRANGE key start end
pub(super) fn argetrange(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, (range, is_descending)) = (args.key()?, parse_range(&mut args)?);
    let (array, len) = (read_or_empty(db, key)?, range.end - range.start);
    if len > MAX_RANGE {
        return Err(format!("ERR range exceeds maximum of {MAX_RANGE} items").into());
    }
    reply.array(len as usize);
    reply_each_index(reply, array, range, is_descending);
    Ok(())
}

/// Writes an element or a null for each index of a range.
fn reply_each_index(
    reply: &mut Reply,
    array: Stored<Array>,
    range: Range<u64>,
    is_descending: bool,
) {
    let mut written = 0;
    array.walk(range.clone(), is_descending, |index, element| {
        let place = match is_descending {
            true => range.end - 1 - index,
            false => index - range.start,
        };
        (written..place).for_each(|_| reply.null());
        reply_element(reply, Some(element));
        written = place + 1;
        true
    });
    (written..range.end - range.start).for_each(|_| reply.null());
}

/// ARSCAN key start end [LIMIT limit]
pub(super) fn arscan(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, (range, is_descending)) = (args.key()?, parse_range(&mut args)?);
    let limit = match args.len() {
        0 => usize::MAX,
        2 if args.keyword("LIMIT") => parse_limit(&mut args)?,
        2 => return Err(CommandError::Syntax),
        _ => return Err(CommandError::WrongArity),
    };
    let array = read_or_empty(db, key)?;
    reply.counted(Aggregate::Array, |reply| {
        let mut count = 0;
        array.walk(range, is_descending, |index, element| {
            reply_pair(reply, index, element);
            count += 1;
            count < limit
        });
        count
    });
    Ok(())
}

/// ARLASTITEMS key count [REV]
pub(super) fn arlastitems(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, count) = (args.key()?, parse_integer(args.arg()?));
    let count = count.ok_or(CommandError::Message("ERR invalid COUNT"))?;
    if count <= 0 {
        reply.array(0);
        return Ok(());
    }
    if args.len() > 1 {
        return Err(CommandError::WrongArity);
    }
    let is_newest_first = args.keyword("REV");
    args.finish()?;
    let array = read_or_empty(db, key)?;
    let count = array.count().min(count as usize);
    let end = match array.cursor() {
        0 => array.len(),
        cursor => cursor,
    };
    let mut ranges = array.ranges_before(end, count as u64);
    if is_newest_first {
        ranges.reverse();
    }
    reply.array(count);
    for range in ranges.into_iter().filter(|range| !range.is_empty()) {
        reply_each_index(reply, array, range, is_newest_first);
    }
    Ok(())
}

/// ARLEN key
pub(super) fn arlen(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply_index(reply, read_or_empty(db, args.key()?)?.len());
    Ok(())
}

/// ARCOUNT key
pub(super) fn arcount(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.count(read_or_empty(db, args.key()?)?.count());
    Ok(())
}

/// ARNEXT key
pub(super) fn arnext(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    match read_or_empty(db, args.key()?)?.cursor() {
        u64::MAX => reply.null(),
        cursor => reply_index(reply, cursor),
    }
    Ok(())
}
