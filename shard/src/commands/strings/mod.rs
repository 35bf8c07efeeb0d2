//! String commands. A string is always plain bytes; a counter is its decimal text.

mod comparison;
mod counters;
mod lcs;
mod set;

use std::ops::Range;

use tessera_protocol::Reply;

use self::comparison::{Comparison, Test, digest_of};
use super::expire::TimeForm;
use super::keys::delete;
use crate::command::growth::size_in;
use crate::db::Write;
use crate::table::Entry;
use crate::value::{Str, ValueType};
use crate::{
    Args, Command, CommandError, CommandResult, Db, Flags as F, Handler, KeyFlags as K, KeySpec,
    Merge, Reach, Rules,
};

const READS: &[KeySpec] = &[KeySpec::at(1, K::RO_ACCESS)];
const UPDATES: &[KeySpec] = &[KeySpec::at(1, K::RW_ACCESS_UPDATE)];
const OVERWRITES: &[KeySpec] = &[KeySpec::at(1, K::OW_UPDATE)];
const SETS_ON_MANY_SHARDS: &[&str] = &[
    "request_policy:multi_shard",
    "response_policy:all_succeeded",
];

pub(crate) static COMMANDS: &[Command] = &[
    Command::data("get", 2, get)
        .flags(&[F::READONLY, F::FAST])
        .keys(READS)
        .rule(Rules::BRIEF)
        .doc("key", "Gets a string."),
    Command::data("mget", -2, mget)
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::range(1, -1, 1, K::RO_ACCESS)])
        .reach(Reach::EachKey(Merge::Array(mget_element)))
        .tips(&["request_policy:multi_shard"])
        .doc("key [key ...]", "Gets several strings."),
    Command::data("getdel", 2, getdel)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_ACCESS_DELETE)])
        .doc("key", "Gets a string and deletes its key."),
    Command::data("getex", -2, set::getex)
        .flags(&[F::WRITE, F::FAST])
        .keys(UPDATES)
        .doc(
            "key [EX seconds | PX milliseconds | EXAT unix-time-seconds | \
             PXAT unix-time-milliseconds | PERSIST]",
            "Gets a string and changes its deadline.",
        ),
    Command::data("getrange", 4, getrange)
        .flags(&[F::READONLY])
        .keys(READS)
        .doc("key start end", "Gets a part of a string."),
    Command::data("substr", 4, getrange)
        .flags(&[F::READONLY])
        .keys(READS)
        .doc("key start end", "An older name for GETRANGE."),
    Command::data("strlen", 2, strlen)
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, K::RO)])
        .rule(Rules::BRIEF)
        .doc("key", "Tells how many bytes a string has."),
    Command::data("digest", 2, digest)
        .flags(&[F::READONLY, F::FAST])
        .keys(READS)
        .doc("key", "Gets a string's XXH3 hash, for IFDEQ and IFDNE."),
    Command::data("lcs", -3, lcs::lcs)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::range(1, 1, 1, K::RO_ACCESS)])
        .doc(
            "key1 key2 [LEN] [IDX] [MINMATCHLEN min-match-len] [WITHMATCHLEN]",
            "Finds the longest subsequence that two strings share.",
        ),
    Command::data("set", -3, set::set)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, K::RW_ACCESS_UPDATE.union(K::VARIABLE_FLAGS))])
        .rule(Rules::BRIEF)
        .key_finder(set::set_key)
        .doc(
            "key value [NX | XX | IFEQ value | IFNE value | IFDEQ digest | IFDNE digest] [GET] \
             [EX seconds | PX milliseconds | EXAT unix-time-seconds | \
             PXAT unix-time-milliseconds | KEEPTTL]",
            "Sets a key to a string, whatever it held.",
        ),
    Command::data("setnx", 3, set::msetnx)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, K::OW_INSERT)])
        .doc("key value", "Sets a key that does not exist yet."),
    Command::data("setex", 4, |db, args, reply| {
        set::setex(db, args, reply, TimeForm::Ex)
    })
    .flags(&[F::WRITE, F::DENYOOM])
    .keys(OVERWRITES)
    .rule(Rules::BRIEF)
    .doc(
        "key seconds value",
        "Sets a string that lasts for some seconds.",
    ),
    Command::data("psetex", 4, |db, args, reply| {
        set::setex(db, args, reply, TimeForm::Px)
    })
    .flags(&[F::WRITE, F::DENYOOM])
    .keys(OVERWRITES)
    .rule(Rules::BRIEF)
    .doc(
        "key milliseconds value",
        "Sets a string that lasts for some milliseconds.",
    ),
    updater("getset", 3, set::getset).doc("key value", "Sets a string and gets the old one."),
    Command::data("mset", -3, set::mset)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::range(1, -1, 2, K::OW_UPDATE)])
        .reach(Reach::EachKey(Merge::Ok))
        .tips(SETS_ON_MANY_SHARDS)
        .doc("key value [key value ...]", "Sets several strings at once."),
    Command::data("msetnx", -3, set::msetnx)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::range(1, -1, 2, K::OW_INSERT)])
        .doc(
            "key value [key value ...]",
            "Sets several strings if none of the keys exists.",
        ),
    Command::data("msetex", -4, set::msetex)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::counted(1, 2, K::OW_UPDATE)])
        .tips(SETS_ON_MANY_SHARDS)
        .doc(
            "numkeys key value [key value ...] [NX | XX] [EX seconds | PX milliseconds | \
             EXAT unix-time-seconds | PXAT unix-time-milliseconds | KEEPTTL]",
            "Sets several strings with one condition and one deadline.",
        ),
    Command::data("delex", -2, delex)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_DELETE.union(K::VARIABLE_FLAGS))])
        .key_finder(delex_key)
        .doc(
            "key [IFEQ value | IFNE value | IFDEQ digest | IFDNE digest]",
            "Deletes a key if its string passes a comparison.",
        ),
    Command::data("append", 3, append)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_INSERT)])
        .doc("key value", "Adds to the end of a string."),
    Command::data("setrange", 4, setrange)
        .grows_by(|args| size_in(args.get(1)))
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, K::RW_UPDATE)])
        .doc(
            "key offset value",
            "Overwrites a part of a string, padding it with zeros.",
        ),
    updater("incr", 2, counters::incr)
        .rule(Rules::BRIEF)
        .doc("key", "Adds one to a counter."),
    updater("decr", 2, counters::decr)
        .rule(Rules::BRIEF)
        .doc("key", "Takes one from a counter."),
    updater("incrby", 3, counters::incrby)
        .rule(Rules::BRIEF)
        .doc("key increment", "Adds to a counter."),
    updater("decrby", 3, counters::decrby)
        .rule(Rules::BRIEF)
        .doc("key decrement", "Takes from a counter."),
    updater("incrbyfloat", 3, counters::incrbyfloat)
        .doc("key increment", "Adds to a floating-point counter."),
    updater("increx", -2, counters::increx).doc(
        "key [BYFLOAT float | BYINT integer] [SATURATE] [LBOUND lowerbound] [UBOUND upperbound] \
         [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT unix-time-milliseconds | \
         PERSIST] [ENX]",
        "Adds to a counter within bounds, and changes its deadline.",
    ),
];

const fn updater(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::data(name, arity, handler)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(UPDATES)
}

const TOO_LONG: CommandError =
    CommandError::Message("ERR string exceeds maximum allowed size (proto-max-bulk-len)");

/// Growth up to this may pass `maxmemory`, as any ordinary write may.
const ORDINARY_GROWTH: usize = 1024 * 1024;

/// The length of a string that is about to be written, if it exists.
fn present_len(db: &mut Db, key: &[u8]) -> CommandResult<Option<usize>> {
    let string = db.probe(key).map(Entry::typed::<Str>).transpose()?;
    Ok(string.map(|string| string.bytes().len()))
}

/// Opens a string and pads it with zeros to a length that the client chose. Also tells whether it
/// grew, in which case the guard must be committed.
#[inline]
pub(super) fn write_padded<'w>(
    db: &'w mut Db,
    key: &'w [u8],
    len: usize,
) -> CommandResult<(Write<'w, Str>, bool)> {
    if db.check_allocation(len).is_err() {
        let growth = len.saturating_sub(present_len(db, key)?.unwrap_or(0));
        if growth > ORDINARY_GROWTH {
            db.check_allocation(growth)?;
        }
    }
    let mut string = db.write_or_create::<Str>(key)?;
    let grows = len > string.bytes().len();
    string.grow_to(len);
    Ok((string, grows))
}

/// The positions from `start` to `end` inclusive among `len`. A negative one counts from the end,
/// and one before the beginning stands for the beginning.
pub(super) fn clamped(start: i64, end: i64, len: usize) -> Range<usize> {
    let position = |index: i64| match index {
        0.. => index as usize,
        _ => len.saturating_sub(index.unsigned_abs() as usize),
    };
    let end = (position(end) + 1).min(len);
    position(start).min(end)..end
}

/// As `clamped`, but two negative positions in the wrong order always select nothing.
pub(super) fn clamped_in_order(start: i64, end: i64, len: usize) -> Range<usize> {
    if end < start && start < 0 {
        return 0..0;
    }
    clamped(start, end, len)
}

/// GET key
fn get(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    match db.string(key)? {
        Some(value) if reply.would_share(value.len()) => db.share(key, reply),
        value => reply.bulk_or_null(value),
    }
    Ok(())
}

/// MGET key [key ...]
fn mget(db: &mut Db, keys: Args, reply: &mut Reply) -> CommandResult {
    reply.array(keys.len());
    keys.for_each(|key| mget_element(db, key, reply));
    Ok(())
}

#[inline(always)]
fn mget_element(db: &mut Db, key: &[u8], reply: &mut Reply) {
    let string = db.entry(key).filter(|entry| entry.kind() == Str::KIND);
    match string.and_then(|entry| entry.bytes()) {
        Some(value) if reply.would_share(value.len()) => db.share(key, reply),
        value => reply.bulk_or_null(value),
    }
}

/// GETDEL key
fn getdel(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    reply.bulk_or_null(db.string(key)?);
    delete(db, key);
    Ok(())
}

/// GETRANGE key start end
fn getrange(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, start, end) = (args.key()?, args.integer()?, args.integer()?);
    let string = db.string(key)?.unwrap_or_default();
    reply.bulk(&string[clamped_in_order(start, end, string.len())]);
    Ok(())
}

/// STRLEN key
fn strlen(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.count(db.string(args.key()?)?.unwrap_or_default().len());
    Ok(())
}

/// DIGEST key
fn digest(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.bulk_or_null(db.string(args.key()?)?.map(digest_of));
    Ok(())
}

/// DELEX key [IFEQ value | IFNE value | IFDEQ digest | IFDNE digest]
fn delex(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let is_wanted = match args.len() {
        0 => true,
        2 => match db.string(key) {
            Ok(None) => false,
            Ok(Some(string)) => {
                let test = args.choice(Test::WORDS).ok_or(CommandError::Message(
                    "ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE",
                ))?;
                let operand = args.arg()?;
                Comparison { test, operand }.holds(string)?
            }
            Err(_) => {
                return Err(CommandError::Message(
                    "ERR Key should be of string type if conditions are specified",
                ));
            }
        },
        _ => return Err(CommandError::WrongArity),
    };
    reply.integer((is_wanted && delete(db, key)).into());
    Ok(())
}

fn delex_key(args: Args, found: &mut dyn FnMut(usize, K)) -> Option<()> {
    let compares = args.skip(1).any(Test::is_named);
    found(0, if compares { K::RW_DELETE } else { K::RM_DELETE });
    Some(())
}

/// APPEND key value
fn append(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, suffix, max_len) = (args.key()?, args.arg()?, db.max_string_len());
    let mut string = db.write_or_create::<Str>(key)?;
    let len = string.bytes().len();
    if len + suffix.len() > max_len {
        return Err(TOO_LONG);
    }
    string.splice(len..len, suffix);
    string.commit("append");
    reply.count(len + suffix.len());
    Ok(())
}

/// SETRANGE key offset value
fn setrange(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, offset, patch) = (args.key()?, args.integer()?, args.arg()?);
    let offset =
        usize::try_from(offset).map_err(|_| CommandError::Message("ERR offset is out of range"))?;
    let end = offset + patch.len();
    if patch.is_empty() {
        reply.count(present_len(db, key)?.unwrap_or(0));
        return Ok(());
    }
    if end > db.max_string_len() {
        return present_len(db, key).and(Err(TOO_LONG));
    }
    let (mut string, _) = write_padded(db, key, end)?;
    string.range_mut(offset..end).copy_from_slice(patch);
    reply.count(string.bytes().len());
    string.commit("setrange");
    Ok(())
}
