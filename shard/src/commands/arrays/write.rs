//! The commands that change an array. Each checks all its arguments before it changes anything.

use std::ops::Range;

use tessera_protocol::{Reply, parse_integer};

use super::{between, parse_cursor, parse_index, reply_index};
use crate::types::array::Array;
use crate::{Args, CommandError, CommandResult, Db};

/// ARSET key index value [value ...]
pub(super) fn arset(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, start) = (args.key()?, parse_index(args.arg()?)?);
    if start.checked_add(args.len() as u64).is_none() {
        return Err(CommandError::Message("ERR array index overflow"));
    }
    let mut array = db.write_or_create::<Array>(key)?;
    reply.count(array.put_all(start, args));
    array.count_changes(args.len());
    array.commit("arset");
    Ok(())
}

/// ARMSET key index value [index value ...]
pub(super) fn armset(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, pairs) = (args.key()?, args.pairs().ok_or(CommandError::WrongArity)?);
    (pairs.clone()).try_for_each(|(index, _)| parse_index(index).map(drop))?;
    let (mut array, mut added) = (db.write_or_create::<Array>(key)?, 0);
    array.count_changes(pairs.len());
    (array.get()).prefetch(pairs.clone().flat_map(|(index, _)| parse_index(index)));
    for (index, value) in pairs {
        added += usize::from(array.put(parse_index(index)?, value));
    }
    reply.count(added);
    array.commit("armset");
    Ok(())
}

/// ARINSERT key value [value ...]
pub(super) fn arinsert(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let mut array = db.write_or_create::<Array>(args.key()?)?;
    let start = array.get().cursor();
    let end = (start.checked_add(args.len() as u64))
        .ok_or(CommandError::Message("ERR insert index overflow"))?;
    array.put_all(start, args);
    array.set_cursor(end);
    reply_index(reply, end - 1);
    array.count_changes(args.len());
    array.commit("arinsert");
    Ok(())
}

/// ARRING key size value [value ...]
pub(super) fn arring(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let size = match parse_integer(args.arg()?) {
        None => return Err(CommandError::Message("ERR invalid size")),
        Some(..=0) => return Err(CommandError::Message("ERR size must be positive")),
        Some(size) => size as u64,
    };
    let mut array = db.write_or_create::<Array>(key)?;
    array.fit_ring(size);
    let mut cursor = array.get().cursor();
    array.count_changes(args.len());
    while !args.is_empty() {
        let index = cursor % size;
        let count = args.len().min((size - index) as usize);
        array.put_all(index, args.take(count));
        args.nth(count - 1);
        cursor = index + count as u64;
    }
    array.set_cursor(cursor);
    reply_index(reply, cursor - 1);
    array.commit("arring");
    Ok(())
}

/// ARSEEK key index
pub(super) fn arseek(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, cursor) = (args.key()?, parse_cursor(args.arg()?)?);
    let found = db.write::<Array>(key)?;
    reply.count(found.is_some().into());
    if let Some(mut array) = found {
        array.set_cursor(cursor);
        array.commit("arseek");
    }
    Ok(())
}

/// ARDEL key index [index ...]
pub(super) fn ardel(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let ranges = args.map(|index| parse_index(index).map(|index| index..index + 1));
    remove(db, key, ranges, "ardel").map(|removed| reply.count(removed))
}

/// ARDELRANGE key start end [start end ...]
pub(super) fn ardelrange(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, pairs) = (args.key()?, args.pairs().ok_or(CommandError::WrongArity)?);
    let ranges = pairs.map(|(start, end)| Ok(between(parse_index(start)?, parse_index(end)?).0));
    remove(db, key, ranges, "ardelrange").map(|removed| reply.count(removed))
}

fn remove(
    db: &mut Db,
    key: &[u8],
    ranges: impl Iterator<Item = CommandResult<Range<u64>>> + Clone,
    event: &'static str,
) -> CommandResult<usize> {
    ranges.clone().try_for_each(|range| range.map(drop))?;
    let Some(mut array) = db.write::<Array>(key)? else {
        return Ok(0);
    };
    let removed = ranges.flatten().map(|range| array.remove(range)).sum();
    if removed > 0 {
        array.count_changes(removed);
        array.commit(event);
    }
    Ok(removed)
}
