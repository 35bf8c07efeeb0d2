//! The commands that Redis has in its RedisBloom module.
//!
//! Error texts, the order of checks and the table entries are the module's, however uneven. Each
//! change is announced in the module event class under its command's name.

pub(crate) mod bloom;
pub(crate) mod count_min;
pub(crate) mod cuckoo;
pub(crate) mod t_digest;
pub(crate) mod top_k;

use std::ops::RangeInclusive;

use tessera_protocol::{Reply, parse_double, parse_integer};

use crate::db::{Expiry, Write};
use crate::types::sketch::{MAX_DEPTH, Sketch};
use crate::value::{Stored, Value};
use crate::{
    Args, Command, CommandError, CommandResult, Db, Event, EventClass, Flags as F, Handler,
    KeyFlags as K, KeySpec,
};

/// The most steps, of a few nanoseconds each, that a command's worst case may take.
const MAX_STEPS: usize = 1 << 30;

/// Of a Bloom or Cuckoo filter when it is made.
const MAX_CAPACITY: usize = 1 << 30;

const NOT_FOUND: CommandError = CommandError::Message("ERR not found");
const ITEM_EXISTS: CommandError = CommandError::Message("ERR item exists");

const KEY_RO: &[KeySpec] = &[KeySpec::at(1, K::RO)];
const KEY_RW: &[KeySpec] = &[KeySpec::at(1, K::RW)];
const KEY_RW_ACCESS_UPDATE: &[KeySpec] = &[KeySpec::at(1, K::RW_ACCESS_UPDATE)];

const fn reader(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::data(name, arity, handler)
        .flags(&[F::READONLY, F::MODULE])
        .keys(KEY_RO)
}

const fn writer(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::data(name, arity, handler)
        .flags(&[F::WRITE, F::DENYOOM, F::MODULE])
        .keys(KEY_RW)
}

fn object<T: Sketch>(stored: Stored<'_, T>) -> &T {
    match stored {
        Stored::Object(sketch) => sketch,
        Stored::Packed(_) => unreachable!("a sketch is always an object"),
    }
}

#[inline]
fn read<'d, T: Sketch>(db: &'d mut Db, key: &[u8]) -> CommandResult<Option<&'d T>> {
    Ok(db.read(key)?.map(object))
}

/// Looks at a key to decide about a write.
fn probe<'d, T: Sketch>(db: &'d mut Db, key: &[u8]) -> CommandResult<Option<&'d T>> {
    (db.probe(key).map(|entry| entry.typed().map(object))).transpose()
}

/// Reads the sources of a merge, which must all exist.
fn read_sources<'d, T: Sketch>(
    db: &'d mut Db,
    keys: Args,
    missing: CommandError,
) -> CommandResult<Vec<&'d T>> {
    let sources = db.read_all(keys)?.into_iter();
    (sources
        .map(|source| source.map(object))
        .collect::<Option<_>>())
    .ok_or(missing)
}

impl<T: Sketch> Write<'_, T> {
    #[inline]
    fn sketch(&mut self) -> &mut T {
        self.object().expect("a sketch is always an object")
    }
}

fn store(db: &mut Db, key: &[u8], sketch: impl Sketch, event: &'static str) {
    let event = Event::new(EventClass::MODULE, event);
    db.store(key, Value::object(sketch), Expiry::Never, event);
}

/// Refuses a command whose worst case takes too long: `count` times `steps`.
#[inline]
fn check_work(count: usize, steps: usize) -> CommandResult {
    ensure(
        count.saturating_mul(steps) <= MAX_STEPS,
        "ERR too much work for one command with these parameters: send fewer items or keys at a time",
    )
}

fn check_depth(depth: usize) -> CommandResult {
    if depth > MAX_DEPTH {
        return Err(format!("ERR depth is above the limit of {MAX_DEPTH}").into());
    }
    Ok(())
}

/// For a command whose table entry allows more arguments than it takes.
fn check_arity(is_right: bool) -> CommandResult {
    is_right.then_some(()).ok_or(CommandError::WrongArity)
}

#[inline]
fn ensure(holds: bool, error: &'static str) -> CommandResult {
    holds.then_some(()).ok_or(CommandError::Message(error))
}

#[inline]
fn integer(text: &[u8], error: &'static str) -> CommandResult<i64> {
    parse_integer(text).ok_or(CommandError::Message(error))
}

#[inline]
fn double(text: &[u8], error: &'static str) -> CommandResult<f64> {
    parse_double(text).ok_or(CommandError::Message(error))
}

#[inline]
fn within(value: i64, range: RangeInclusive<usize>, error: &'static str) -> CommandResult<usize> {
    (usize::try_from(value).ok())
        .filter(|value| range.contains(value))
        .ok_or(CommandError::Message(error))
}

/// An integer in a range, where both faults have the same error.
#[inline]
fn size(text: &[u8], range: RangeInclusive<usize>, error: &'static str) -> CommandResult<usize> {
    within(integer(text, error)?, range, error)
}

/// A number above 0 and below 1.
fn proportion(text: &[u8], error: &'static str) -> CommandResult<f64> {
    let value = double(text, error)?;
    ensure(value > 0.0 && value < 1.0, error).map(|()| value)
}

/// The arguments after the first occurrence of a word.
fn after<'a>(mut args: Args<'a>, word: &str) -> Option<Args<'a>> {
    args.find(|arg| arg.eq_ignore_ascii_case(word.as_bytes()))?;
    Some(args)
}

fn abbreviates(text: &[u8], word: &str) -> bool {
    let start = word.as_bytes().get(..text.len());
    !text.is_empty() && start.is_some_and(|start| start.eq_ignore_ascii_case(text))
}

/// Reads the options of an INSERT command, up to ITEMS and with at least one item left. `option`
/// gets each one's full word, and a way to read its value.
fn insert_options<'a>(
    args: &mut Args<'a>,
    words: &[&'static str],
    mut option: impl FnMut(&str, &mut dyn FnMut() -> CommandResult<&'a [u8]>) -> CommandResult,
) -> CommandResult {
    let mut next = || args.next().ok_or(CommandError::WrongArity);
    loop {
        let text = next()?;
        if abbreviates(text, "ITEMS") {
            return check_arity(args.get(0).is_some());
        }
        let word = words.iter().find(|word| abbreviates(text, word));
        option(
            word.ok_or(CommandError::Message("Unknown argument received"))?,
            &mut next,
        )?;
    }
}

/// An error as one element of an array.
fn element_error(reply: &mut Reply, error: &CommandError) {
    error.write("", reply, reply.bytes.len());
}

/// Fields of an INFO reply.
fn write_counts(reply: &mut Reply, fields: &[(&str, usize)]) {
    for &(name, count) in fields {
        reply.status(name);
        reply.count(count);
    }
}

/// SCANDUMP's cursor is 0 for the header, and after that one more than the offset in the data.
fn write_chunk(reply: &mut Reply, cursor: usize, chunk: &[u8]) {
    reply.array(2);
    reply.count(if cursor == 0 { 1 } else { cursor + chunk.len() });
    reply.bulk(chunk);
}

/// Where the chunk that SCANDUMP gave with this cursor belongs.
fn chunk_offset(cursor: i64, chunk: &[u8]) -> Option<usize> {
    usize::try_from(cursor).ok()?.checked_sub(chunk.len() + 1)
}
