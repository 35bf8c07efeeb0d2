//! Reading entries, alone or as a group's consumer.

use std::ops::RangeInclusive;

use tessera_protocol::{Aggregate, Reply};

use super::effects::Visit;
use super::syntax::{self, integer_or, option};
use super::{
    CONSUMER_CREATED, count_lookup, no_key_or_group, read_stream, write_all, write_entry,
    write_id_and_fields,
};
use crate::types::stream::{Claimant, GroupMut, Id, Stream, StreamEntry};
use crate::value::ValueType;
use crate::waiters::Wait;
use crate::{Args, CommandError, CommandResult, Db, KeyFlags, Millis, OwnedArgs};

/// XLEN key
pub(super) fn xlen(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.count(read_stream(db, args.key()?)?.map_or(0, |stream| stream.log().len()));
    Ok(())
}

/// XRANGE key start end [COUNT count]
pub(super) fn xrange(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, start, end) = (args.key()?, args.arg()?, args.arg()?);
    range(db, key, syntax::interval(start, end)?, false, args, reply)
}

/// XREVRANGE key end start [COUNT count]
pub(super) fn xrevrange(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, end, start) = (args.key()?, args.arg()?, args.arg()?);
    range(db, key, syntax::interval(start, end)?, true, args, reply)
}

fn range(
    db: &mut Db,
    key: &[u8],
    ids: RangeInclusive<Id>,
    is_reversed: bool,
    mut args: Args,
    reply: &mut Reply,
) -> CommandResult {
    let mut count = usize::MAX;
    while option(&mut args, "COUNT", 1) {
        count = args.integer()?.max(0) as usize;
    }
    args.finish()?;
    match read_stream(db, key)?.map(Stream::log) {
        None => reply.array(0),
        Some(_) if count == 0 => reply.null_array(),
        Some(log) if is_reversed => {
            write_all(reply, log.reverse_range(ids).take(count), write_entry);
        }
        Some(log) => {
            write_all(reply, log.range(ids).take(count), write_entry);
        }
    }
    Ok(())
}

/// Steps over the options of XREAD or XREADGROUP. Gives what follows STREAMS, and whether BLOCK
/// came before it. A group or consumer may itself be named STREAMS or BLOCK.
#[inline]
fn skip_options(mut args: Args) -> Option<(Args, bool)> {
    let mut has_block = false;
    while !args.keyword("STREAMS") {
        if args.keyword("GROUP") {
            args.nth(1)?;
        } else if args.keyword("BLOCK") {
            has_block = args.next().is_some();
        } else if args.keyword("COUNT") || args.keyword("CLAIM") {
            args.next()?;
        } else if !args.keyword("NOACK") {
            return None;
        }
    }
    (!args.is_empty() && args.len().is_multiple_of(2)).then_some((args, has_block))
}

pub(super) fn find_keys(args: Args, found: &mut dyn FnMut(usize, KeyFlags)) -> Option<()> {
    let (streams, _) = skip_options(args)?;
    let first = args.len() - streams.len();
    (first..first + streams.len() / 2).for_each(|index| found(index, KeyFlags::RO_ACCESS));
    Some(())
}

pub(super) fn has_block(args: Args) -> bool {
    skip_options(args).is_some_and(|(_, has_block)| has_block)
}

/// The arguments of XREAD or XREADGROUP.
struct Read<'a> {
    count: usize,
    /// With BLOCK, the deadline if there is one.
    block: Option<Option<Millis>>,
    /// The names of the group and the consumer.
    member: Option<(&'a [u8], &'a [u8])>,
    claim: Option<Millis>,
    no_ack: bool,
    keys: Args<'a>,
    ids: Args<'a>,
}

impl<'a> Read<'a> {
    #[inline]
    fn parse(mut args: Args<'a>, is_group: bool, db: &Db) -> CommandResult<Self> {
        let group_only = |word| match is_group {
            true => Ok(()),
            false => Err(format!(
                "ERR The {word} option is only supported by XREADGROUP. You called XREAD instead."
            )),
        };
        let (mut count, mut block, mut member, mut claim, mut no_ack) =
            (0, None, None, None, false);
        while !option(&mut args, "STREAMS", 1) {
            if option(&mut args, "GROUP", 2) {
                group_only("GROUP")?;
                member = Some((args.arg()?, args.arg()?));
            } else if option(&mut args, "COUNT", 1) {
                count = args.integer()?;
            } else if option(&mut args, "BLOCK", 1) {
                block = Some(db.millis_deadline(args.arg()?)?);
            } else if option(&mut args, "CLAIM", 1) {
                group_only("CLAIM")?;
                claim = Some(min_idle(&mut args)?);
            } else if args.keyword("NOACK") {
                group_only("NOACK")?;
                no_ack = true;
            } else {
                return Err(CommandError::Syntax);
            }
        }
        let keys = (args.split_off(args.len() / 2))
            .filter(|keys| keys.len() == args.len())
            .ok_or_else(|| unbalanced(is_group))?;
        Ok(Self {
            count: if count > 0 {
                count as usize
            } else {
                usize::MAX
            },
            block,
            member,
            claim,
            no_ack,
            keys,
            ids: args,
        })
    }

    fn streams(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        self.keys.zip(self.ids)
    }

    /// Writes each stream's entries under its key, and tells whether any stream had an answer. If
    /// none had, nothing is written. `serve` writes an array, and tells whether it is an answer.
    #[inline]
    fn answer(
        &self,
        reply: &mut Reply,
        mut serve: impl FnMut(&[u8], &[u8], &mut Reply) -> CommandResult<bool>,
    ) -> CommandResult<bool> {
        let header = |reply: &mut Reply, len| match reply.is_resp3() {
            true => reply.map(len),
            false => reply.array(len),
        };
        // Usually every stream answers or none does, so the header seldom needs correcting.
        let (start, mut answered) = (reply.bytes.len(), 0);
        header(reply, self.keys.len());
        let guessed = start..reply.bytes.len();
        for (key, id) in self.streams() {
            let before = reply.bytes.len();
            if !reply.is_resp3() {
                reply.array(2);
            }
            reply.bulk(key);
            match serve(key, id, reply)? {
                true => answered += 1,
                false => reply.bytes.truncate(before),
            }
        }
        if answered == 0 {
            reply.bytes.truncate(start);
        } else if answered < self.keys.len() {
            let end = reply.bytes.len();
            header(reply, answered);
            let len = reply.bytes.len() - end;
            reply.bytes.copy_within(end.., start);
            reply.bytes.truncate(end);
            reply.bytes.drain(start + len..guessed.end);
        }
        Ok(answered > 0)
    }
}

fn unbalanced(is_group: bool) -> CommandError {
    let (name, id) = match is_group {
        true => ("xreadgroup", "ID or '>'"),
        false => ("xread", "ID, '+', or '$'"),
    };
    let problem = format!("ERR Unbalanced '{name}' list of streams");
    format!("{problem}: for each stream key an {id} must be specified.").into()
}

fn min_idle(args: &mut Args) -> CommandResult<Millis> {
    match integer_or(args, "ERR min-idle-time is not an integer or out of range")? {
        ..0 => Err(CommandError::Message(
            "ERR min-idle-time must be a positive integer",
        )),
        min_idle => Ok(min_idle),
    }
}

/// XREAD [COUNT count] [BLOCK milliseconds] STREAMS key [key ...] id [id ...]
pub(super) fn xread(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    let read = Read::parse(args, false, db)?;
    for (key, id) in read.streams() {
        read_stream(db, key)?;
        if id == b">" {
            return Err(CommandError::Message(
                "ERR The > ID can be specified only when calling XREADGROUP using the GROUP \
                 <group> <consumer> option.",
            ));
        }
        if !matches!(id, b"$" | b"+") {
            syntax::id(id)?;
        }
    }
    let has_answered = read.answer(reply, |key, id, reply| {
        let written = match (read_stream(db, key)?.map(Stream::log), id) {
            (None, _) | (_, b"$") => 0,
            (Some(log), b"+") => write_all(reply, log.last().into_iter(), write_entry),
            (Some(log), _) => {
                let entries = log.range(syntax::id(id)?.onward());
                write_all(reply, entries.take(read.count), write_entry)
            }
        };
        Ok(written > 0)
    })?;
    let is_waiting = !has_answered
        && read.block.is_some_and(|deadline| {
            let mut wait = Wait::new(read.keys, Stream::KIND, deadline);
            wait.retry_with = pin_last_ids(db, args, &read);
            db.wait(wait)
        });
    if !has_answered && !is_waiting {
        reply.null_array();
    }
    Ok(())
}

/// The arguments with each `$` replaced by the id that it stands for now, if there is any.
fn pin_last_ids(db: &Db, args: Args, read: &Read) -> Option<OwnedArgs> {
    read.streams().find(|(_, id)| *id == b"$")?;
    let last_id = |key| {
        let stream = db.peek(key).and_then(|entry| entry.typed::<Stream>().ok());
        stream.map_or(Id::ZERO, |stream| stream.stream().log().last_id())
    };
    let last_ids: Vec<_> = read.keys.map(|key| last_id(key).text()).collect();
    let ids =
        (read.ids.zip(&last_ids)).map(|(id, last)| if id == b"$" { last.as_ref() } else { id });
    Some(args.take(args.len() - read.ids.len()).chain(ids).collect())
}

/// XREADGROUP GROUP group consumer [COUNT count] [BLOCK milliseconds] [CLAIM min-idle-time] [NOACK]
/// STREAMS key [key ...] id [id ...]
pub(super) fn xreadgroup(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    let (now, is_recording) = (db.now(), db.is_recording());
    let read = Read::parse(args, true, db)?;
    let (name, consumer) = (read.member).ok_or(CommandError::Message(
        "ERR Missing GROUP option for XREADGROUP",
    ))?;
    let missing = |key: &[u8]| no_key_or_group(key, name, " in XREADGROUP with GROUP option");
    for (key, id) in read.streams() {
        let group = read_stream(db, key)?.and_then(|stream| stream.group(name));
        group.ok_or_else(|| missing(key))?;
        history_start(id)?;
    }
    let has_answered = read.answer(reply, |key, id, reply| {
        let history = history_start(id)?;
        count_lookup(db, key);
        let mut value = db.write::<Stream>(key)?.ok_or_else(|| missing(key))?;
        let mut group = value.stream().group_mut(name).ok_or_else(|| missing(key))?;
        let (claimant, is_new) = group.visit(consumer, now);
        let mut visit = Visit::begin(&group, is_new, is_recording);
        let delivered = reply.counted(Aggregate::Array, |reply| match history {
            Some(after) => group.read_history(claimant, after, read.count, |id, entry| {
                if entry.is_some() {
                    visit.touch(id);
                }
                write_pending_entry(reply, id, entry);
            }),
            None => deliver(&mut group, claimant, &read, &mut visit, reply),
        });
        let has_changed = visit.end(group);
        value.commit_visit(has_changed);
        visit.record(db, key, name, consumer);
        if is_new {
            db.announce(key, CONSUMER_CREATED);
        }
        Ok(delivered > 0 || history.is_some())
    })?;
    if !has_answered && !wait_as_member(db, name, &read)? {
        reply.null_array();
    }
    Ok(())
}

/// The id after which a consumer asks for its pending entries, or `None` if it asks for new ones.
#[inline]
fn history_start(id: &[u8]) -> CommandResult<Option<Id>> {
    match id {
        b">" => Ok(None),
        [symbol @ (b'$' | b'+')] => Err(format!(
            "ERR The {0} ID is meaningless in the context of XREADGROUP: you want to read the \
             history of this consumer by specifying a proper ID, or use the > ID to get new \
             messages. The {0} ID would just return an empty result set.",
            char::from(*symbol)
        )
        .into()),
        // Redis takes the highest id for `>`.
        _ => Ok(Some(syntax::id(id)?).filter(|id| *id != Id::MAX)),
    }
}

fn write_pending_entry(reply: &mut Reply, id: Id, entry: Option<StreamEntry>) {
    if let Some(entry) = entry {
        return write_entry(reply, entry);
    }
    reply.array(2);
    reply.bulk(id.text());
    reply.null_array();
}

/// Writes the entries for `>`, and tells how many. With CLAIM, idle entries come first, and each
/// entry also has its idle time and its number of earlier deliveries.
#[inline]
fn deliver(
    group: &mut GroupMut,
    claimant: Claimant,
    read: &Read,
    visit: &mut Visit,
    reply: &mut Reply,
) -> usize {
    let owner = (!read.no_ack).then_some(claimant);
    let Some(min_idle) = read.claim else {
        return group.read_new(owner, read.count, |entry| {
            if !read.no_ack {
                visit.touch(entry.id);
            }
            write_entry(reply, entry);
        });
    };
    let mut write = |entry: StreamEntry, idle, deliveries| {
        reply.array(4);
        write_id_and_fields(reply, entry);
        reply.integer(idle);
        reply.integer(deliveries);
    };
    let claimed = group.read_idle(claimant, min_idle, read.count, |entry, delivery| {
        visit.touch(entry.id);
        write(entry, (claimant.now - delivery.time).max(0), delivery.count);
    });
    claimed
        + group.read_new(owner, read.count - claimed, |entry| {
            if !read.no_ack {
                visit.touch(entry.id);
            }
            write(entry, 0, 0);
        })
}

/// Blocks a group's reader if it asked for that and may, and tells whether it did.
fn wait_as_member(db: &mut Db, group: &[u8], read: &Read) -> CommandResult<bool> {
    let Some(deadline) = read.block else {
        return Ok(false);
    };
    let mut wait = Wait::new(read.keys, Stream::KIND, deadline);
    wait.also_on_loss = true;
    if !db.wait(wait) {
        return Ok(false);
    }
    if let Some(min_idle) = read.claim {
        let now = db.now();
        for key in read.keys {
            let Some(mut value) = db.write::<Stream>(key)? else {
                continue;
            };
            if let Some(mut group) = value.stream().group_mut(group) {
                group.wake_when_idle(min_idle, now);
            }
            value.commit_note();
        }
    }
    Ok(true)
}
