//! The commands that take items from a list's ends, and their blocking forms.

use tessera_protocol::Reply;

use super::push;
use crate::db::Write;
use crate::types::list::{End, List};
use crate::value::Kind;
use crate::waiters::Wait;
use crate::{Args, CommandError, CommandResult, Db};

/// Reads the optional count that ends LPOP, RPOP and SPOP.
pub(in crate::commands) fn pop_count(mut args: Args) -> CommandResult<Option<usize>> {
    (!args.is_empty())
        .then(|| args.at_least(0, "ERR value is out of range, must be positive"))
        .transpose()
}

fn end(args: &mut Args) -> CommandResult<End> {
    (args.choice(&[("LEFT", End::Left), ("RIGHT", End::Right)])).ok_or(CommandError::Syntax)
}

/// Drops items at one end, and commits.
#[inline]
fn discard(mut list: Write<List>, end: End, count: usize) {
    list.trim(end, count);
    list.commit(match end {
        End::Left => "lpop",
        End::Right => "rpop",
    });
}

/// Pops one item as a string, or with a count, up to that many as an array.
#[inline]
fn pop(list: Write<List>, end: End, count: Option<usize>, reply: &mut Reply) {
    let popped = count.unwrap_or(1).min(list.get().len());
    if count.is_some() {
        reply.array(popped);
    }
    (list.get().walk(end).take(popped)).for_each(|item| reply.bulk(item));
    if popped > 0 {
        discard(list, end, popped);
    }
}

fn pop_key(db: &mut Db, mut args: Args, reply: &mut Reply, end: End) -> CommandResult {
    let key = args.key()?;
    if args.len() > 1 {
        return Err(CommandError::WrongArity);
    }
    let count = pop_count(args)?;
    match db.write(key)? {
        Some(list) => pop(list, end, count, reply),
        None if count.is_some() => reply.null_array(),
        None => reply.null(),
    }
    Ok(())
}

/// LPOP key [count]
pub(super) fn lpop(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    pop_key(db, args, reply, End::Left)
}

/// RPOP key [count]
pub(super) fn rpop(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    pop_key(db, args, reply, End::Right)
}

/// A pop from the first of several lists that exists.
struct FirstOf<'a> {
    keys: Args<'a>,
    end: End,
    count: Option<usize>,
}

impl<'a> FirstOf<'a> {
    /// Reads `numkeys key [key ...] <LEFT | RIGHT> [COUNT count]`.
    fn parse(mut args: Args<'a>) -> CommandResult<Self> {
        let keys = args.at_least(1, "ERR numkeys should be greater than 0")?;
        let keys = args.split_off(keys).ok_or(CommandError::Syntax)?;
        let (end, mut count) = (end(&mut args)?, Some(1));
        if args.keyword("COUNT") {
            count = Some(args.at_least(1, "ERR count should be greater than 0")?);
        }
        args.finish()?;
        Ok(Self { keys, end, count })
    }

    /// Tells whether there was a list, and so a reply.
    fn pop(&self, db: &mut Db, reply: &mut Reply) -> CommandResult<bool> {
        for key in self.keys {
            if let Some(list) = db.write(key)? {
                reply.array(2);
                reply.bulk(key);
                pop(list, self.end, self.count, reply);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn pop_or_wait(&self, db: &mut Db, timeout: &[u8], reply: &mut Reply) -> CommandResult {
        let deadline = db.timeout_deadline(timeout)?;
        if !self.pop(db, reply)? && !db.wait(Wait::new(self.keys, Kind::List, deadline)) {
            reply.null_array();
        }
        Ok(())
    }
}

/// LMPOP numkeys key [key ...] <LEFT | RIGHT> [COUNT count]
pub(super) fn lmpop(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    if !FirstOf::parse(args)?.pop(db, reply)? {
        reply.null_array();
    }
    Ok(())
}

/// BLMPOP timeout numkeys key [key ...] <LEFT | RIGHT> [COUNT count]
pub(super) fn blmpop(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let timeout = args.arg()?;
    FirstOf::parse(args)?.pop_or_wait(db, timeout, reply)
}

fn blocking_pop(db: &mut Db, mut keys: Args, reply: &mut Reply, end: End) -> CommandResult {
    let (timeout, count) = (keys.next_back().ok_or(CommandError::WrongArity)?, None);
    FirstOf { keys, end, count }.pop_or_wait(db, timeout, reply)
}

/// BLPOP key [key ...] timeout
pub(super) fn blpop(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    blocking_pop(db, args, reply, End::Left)
}

/// BRPOP key [key ...] timeout
pub(super) fn brpop(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    blocking_pop(db, args, reply, End::Right)
}

/// Moves an item between the lists that `keys` begins with. With a timeout, it waits for one.
fn move_item(
    db: &mut Db,
    mut keys: Args,
    (from, to): (End, End),
    timeout: Option<&[u8]>,
    reply: &mut Reply,
) -> CommandResult {
    let deadline = timeout.map(|text| db.timeout_deadline(text)).transpose()?;
    let awaited = keys.split_off(1).ok_or(CommandError::WrongArity)?;
    let (source, destination) = (awaited.get(0).unwrap_or_default(), keys.key()?);
    let list = db
        .probe(source)
        .map(|entry| entry.typed::<List>())
        .transpose()?;
    let Some(item) = list.and_then(|list| list.walk(from).next()) else {
        if !deadline.is_some_and(|deadline| db.wait(Wait::new(awaited, Kind::List, deadline))) {
            reply.null();
        }
        return Ok(());
    };
    // The reply's copy of the item outlives the borrow of the source, which saves making another.
    reply.bulk(item);
    let end = reply.bytes.len() - b"\r\n".len();
    let item = &reply.bytes[end - item.len()..end];
    // Pushing first loses nothing to a destination of the wrong type, and never empties a list that
    // is both source and destination.
    push(db.write_or_create(destination)?, to, [item].into_iter());
    discard(db.write_or_create(source)?, from, 1);
    Ok(())
}

/// LMOVE source destination <LEFT | RIGHT> <LEFT | RIGHT>, and BLMOVE, which adds a timeout
pub(super) fn lmove(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let keys = args.split_off(2).ok_or(CommandError::WrongArity)?;
    let ends = (end(&mut args)?, end(&mut args)?);
    move_item(db, keys, ends, args.next(), reply)
}

/// RPOPLPUSH source destination, and BRPOPLPUSH, which adds a timeout
pub(super) fn rpoplpush(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    move_item(db, args, (End::Right, End::Left), args.get(2), reply)
}
