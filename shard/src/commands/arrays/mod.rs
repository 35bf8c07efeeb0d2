//! Array commands.

mod aggregate;
mod grep;
mod info;
mod read;
mod regex;
#[cfg(test)]
mod tests;
mod write;

use std::ops::Range;

use tessera_protocol::{IntegerText, Reply, parse_integer};

use crate::types::array::{Array, Element};
use crate::value::Stored;
use crate::{Args, Command, CommandError, CommandResult, Db, Flags as F, KeyFlags as K, KeySpec};

const READ: &[KeySpec] = &[KeySpec::at(1, K::RO_ACCESS)];
const UPDATED: &[KeySpec] = &[KeySpec::at(1, K::RW_UPDATE)];
const REDUCED: &[KeySpec] = &[KeySpec::at(1, K::RW_DELETE)];

pub(crate) static COMMANDS: &[Command] = &[
    Command::data("arset", -4, write::arset)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(UPDATED)
        .doc("key index value [value ...]", "Sets consecutive elements of an array."),
    Command::data("armset", -4, write::armset)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(UPDATED)
        .doc("key index value [index value ...]", "Sets the elements at some indexes."),
    Command::data("arinsert", -3, write::arinsert)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(UPDATED)
        .doc("key value [value ...]", "Sets elements at an array's cursor, and moves that on."),
    Command::data("arring", -4, write::arring)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(UPDATED)
        .doc("key size value [value ...]", "Inserts elements into a ring of so many indexes, over the oldest."),
    Command::data("arseek", 3, write::arseek)
        .flags(&[F::WRITE, F::FAST])
        .keys(UPDATED)
        .doc("key index", "Moves an array's cursor."),
    Command::data("ardel", -3, write::ardel)
        .flags(&[F::WRITE, F::FAST])
        .keys(REDUCED)
        .doc("key index [index ...]", "Removes the elements at some indexes."),
    Command::data("ardelrange", -4, write::ardelrange)
        .flags(&[F::WRITE])
        .keys(REDUCED)
        .doc("key start end [start end ...]", "Removes the elements in some ranges of indexes."),
    Command::data("arget", 3, read::arget)
        .flags(&[F::READONLY, F::FAST])
        .keys(READ)
        .doc("key index", "Gets the element at an index."),
    Command::data("armget", -3, read::armget)
        .flags(&[F::READONLY, F::FAST])
        .keys(READ)
        .doc("key index [index ...]", "Gets the elements at some indexes."),
    Command::data("argetrange", 4, read::argetrange)
        .flags(&[F::READONLY])
        .keys(READ)
        .doc("key start end", "Gets the element or a null for each index in a range."),
    Command::data("arscan", -4, read::arscan)
        .flags(&[F::READONLY])
        .keys(READ)
        .doc("key start end [LIMIT limit]", "Gets the elements in a range, with their indexes."),
    Command::data("arlastitems", -3, read::arlastitems)
        .flags(&[F::READONLY])
        .keys(READ)
        .doc("key count [REV]", "Gets the elements that were inserted last."),
    Command::data("arlen", 2, read::arlen)
        .flags(&[F::READONLY, F::FAST])
        .keys(READ)
        .doc("key", "Gets an array's highest index plus one."),
    Command::data("arcount", 2, read::arcount)
        .flags(&[F::READONLY, F::FAST])
        .keys(READ)
        .doc("key", "Counts an array's elements."),
    Command::data("arnext", 2, read::arnext)
        .flags(&[F::READONLY, F::FAST])
        .keys(READ)
        .doc("key", "Gets the index at which ARINSERT would put an element."),
    Command::data("arop", -5, aggregate::arop)
        .flags(&[F::READONLY])
        .keys(READ)
        .doc("key start end <SUM | MIN | MAX | AND | OR | XOR | MATCH value | USED>", "Aggregates the elements in a range."),
    Command::data("argrep", -6, grep::argrep)
        .flags(&[F::READONLY])
        .keys(READ)
        .doc(
            "key start end <EXACT string | MATCH string | GLOB pattern | RE pattern> \
             [EXACT string | MATCH string | GLOB pattern | RE pattern ...] [AND | OR] [LIMIT limit] [WITHVALUES] [NOCASE]",
            "Finds the elements in a range whose text matches.",
        ),
    Command::data("arinfo", -2, info::arinfo)
        .flags(&[F::READONLY])
        .keys(READ)
        .doc("key [FULL]", "Describes an array."),
];

const INVALID_INDEX: CommandError = CommandError::Message("ERR invalid array index");

/// Reads an index, or `u64::MAX`.
#[inline]
fn parse_cursor(text: &[u8]) -> CommandResult<u64> {
    match parse_integer(text) {
        Some(number) => u64::try_from(number).ok(),
        None => parse_loosely(text),
    }
    .ok_or(INVALID_INDEX)
}

/// Redis leaves what is no plain `i64` to C's `strtoull`, and records it for replicas as it came.
#[cold]
fn parse_loosely(text: &[u8]) -> Option<u64> {
    let text = str::from_utf8(text.split(|byte| *byte == 0).next()?).ok()?;
    let text = text.trim_start_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']);
    match text.strip_prefix('-') {
        Some(digits) if digits.starts_with('+') => None,
        Some(digits) => digits.parse().ok().map(u64::wrapping_neg),
        None => text.parse().ok(),
    }
}

#[inline]
fn parse_index(text: &[u8]) -> CommandResult<u64> {
    match parse_cursor(text)? {
        u64::MAX => Err(INVALID_INDEX),
        index => Ok(index),
    }
}

/// The indexes from one to another, both included, and whether they descend.
#[inline]
fn between(first: u64, last: u64) -> (Range<u64>, bool) {
    (first.min(last)..first.max(last) + 1, first > last)
}

#[inline]
fn parse_range(args: &mut Args) -> CommandResult<(Range<u64>, bool)> {
    Ok(between(
        parse_index(args.arg()?)?,
        parse_index(args.arg()?)?,
    ))
}

fn parse_limit(args: &mut Args) -> CommandResult<usize> {
    match args.integer()? {
        ..=0 => Err(CommandError::Message("ERR LIMIT must be positive")),
        limit => Ok(limit as usize),
    }
}

#[inline]
fn read_or_empty<'a>(db: &'a mut Db, key: &[u8]) -> CommandResult<Stored<'a, Array>> {
    Ok(db.read(key)?.unwrap_or(Stored::<Array>::EMPTY))
}

/// An index that RESP's integers cannot hold is a big number.
#[inline]
fn reply_index(reply: &mut Reply, index: u64) {
    match i64::try_from(index) {
        Ok(index) => reply.integer(index),
        Err(_) => reply.big_number(IntegerText::new().format(index).as_bytes()),
    }
}

#[inline(always)]
fn reply_element(reply: &mut Reply, element: Option<Element>) {
    match element {
        Some(element) => element.with_text(|text| reply.bulk(text)),
        None => reply.null(),
    }
}

#[inline]
fn reply_pair(reply: &mut Reply, index: u64, element: Element) {
    reply.array(2);
    reply_index(reply, index);
    reply_element(reply, Some(element));
}
