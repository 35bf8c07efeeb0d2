//! The commands that take items from a list's ends, and their blocking forms.

use tessera_protocol::Reply;

use super::push;
use crate::commands::pop::{Side, bpop, pop_count};
use crate::db::Write;
use crate::types::list::{End, List};
use crate::value::ValueType;
use crate::waiters::Wait;
use crate::{Args, CommandError, CommandResult, Db};

/// Drops items at one end, and commits.
#[inline]
fn discard(mut list: Write<List>, end: End, count: usize) {
    list.count_changes(count.min(list.get().len()));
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
    (list.get().walk(end).take(popped)).for_each(|item| reply.bulk(item.text()));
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

impl Side for End {
    type Collection = List;

    const WORDS: &[(&str, Self)] = &[("LEFT", Self::Left), ("RIGHT", Self::Right)];

    fn command(self) -> &'static str {
        match self {
            Self::Left => "LPOP",
            Self::Right => "RPOP",
        }
    }

    fn pop_named(self, key: &[u8], list: Write<List>, count: Option<usize>, reply: &mut Reply) {
        reply.array(2);
        reply.bulk(key);
        pop(list, self, count, reply);
    }
}

/// BLPOP key [key ...] timeout
pub(super) fn blpop(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    bpop(db, args, reply, End::Left)
}

/// BRPOP key [key ...] timeout
pub(super) fn brpop(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    bpop(db, args, reply, End::Right)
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
        if !deadline.is_some_and(|deadline| db.wait(Wait::new(awaited, List::KIND, deadline))) {
            reply.null();
        }
        return Ok(());
    };
    // The reply's copy of the item outlives the borrow of the source, which saves making another.
    let item = &*reply.bulk_to_reuse(&item.text());
    // Pushing first loses nothing to a destination of the wrong type, and never empties a list that
    // is both source and destination.
    push(db.write_or_create(destination)?, to, [item].into_iter());
    discard(db.write_or_create(source)?, from, 1);
    db.recount_change(source, 0);
    if timeout.is_some() {
        let [from, to] = [from, to].map(|end| {
            if matches!(end, End::Left) {
                "LEFT"
            } else {
                "RIGHT"
            }
        });
        db.rewrite_if_changed(&[&"LMOVE", &source, &destination, &from, &to]);
    }
    Ok(())
}

/// LMOVE source destination <LEFT | RIGHT> <LEFT | RIGHT>, and BLMOVE, which adds a timeout
pub(super) fn lmove(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let keys = args.split_off(2).ok_or(CommandError::WrongArity)?;
    let ends = (End::parse(&mut args)?, End::parse(&mut args)?);
    move_item(db, keys, ends, args.next(), reply)
}

/// RPOPLPUSH source destination, and BRPOPLPUSH, which adds a timeout
pub(super) fn rpoplpush(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    move_item(db, args, (End::Right, End::Left), args.get(2), reply)
}
