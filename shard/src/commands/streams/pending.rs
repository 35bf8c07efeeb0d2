//! Acknowledging, releasing and listing pending entries.

use std::ops::RangeInclusive;

use tessera_protocol::{IntegerText, Reply};

use super::syntax::{self, option};
use super::{count_lookup, no_key_or_group, read_stream, write_all};
use crate::types::stream::{Delivery, Id, Pending, Recount, Stream};
use crate::{Args, CommandError, CommandResult, Db, Millis};

/// XACK key group id [id ...]
pub(super) fn xack(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, name) = (args.key()?, args.arg()?);
    count_lookup(db, key);
    let mut acknowledged = 0;
    if let Some(mut value) = db.write::<Stream>(key)? {
        if let Some(mut group) = value.stream().group_mut(name) {
            acknowledged = (syntax::ids(args)?.filter(|id| group.acknowledge(*id))).count();
        }
        if acknowledged > 0 {
            value.count_changes(acknowledged);
            value.commit_unseen();
        }
    }
    reply.count(acknowledged);
    Ok(())
}

/// XNACK key group <SILENT | FAIL | FATAL> IDS numids id [id ...] [RETRYCOUNT count] [FORCE]
pub(super) fn xnack(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    const MODES: &[(&str, Recount)] = &[
        ("SILENT", Recount::Add(-1)),
        ("FAIL", Recount::Add(0)),
        ("FATAL", Recount::Set(i64::MAX)),
    ];
    let (key, name, now) = (args.key()?, args.arg()?, db.now());
    let missing = || no_key_or_group(key, name, "");
    let mut value = db.write::<Stream>(key)?.ok_or_else(missing)?;
    let mut group = value.stream().group_mut(name).ok_or_else(missing)?;

    let mut recount = args.choice(MODES).ok_or(CommandError::Message(
        "ERR mode must be SILENT, FAIL, or FATAL",
    ))?;
    let (mut ids, mut force) = (None, false);
    while !args.is_empty() {
        if option(&mut args, "IDS", 1) {
            let count = args.at_least(1, "ERR numids must be a positive integer")?;
            ids = Some(args.split_off(count).ok_or(CommandError::Message(
                "ERR number of IDs doesn't match numids",
            ))?);
        } else if option(&mut args, "RETRYCOUNT", 1) {
            let message = "ERR Invalid RETRYCOUNT value, must be >= 0";
            recount = Recount::Set(syntax::non_negative(&mut args, message)? as i64);
        } else if args.keyword("FORCE") {
            force = true;
        } else {
            let before = "ERR Unrecognized XNACK option '";
            return Err(CommandError::echoing(before, args.arg()?, "'"));
        }
    }
    let ids = ids.ok_or(CommandError::Message(
        "ERR syntax error, expected IDS keyword",
    ))?;

    let released = (syntax::ids(ids)?.filter(|id| group.release(*id, recount, force, now))).count();
    drop(group);
    if released > 0 {
        value.count_changes(released);
        value.commit_unseen();
        db.wake_waiters(key);
    }
    reply.count(released);
    Ok(())
}

/// Which pending entries XPENDING lists.
struct Query<'a> {
    min_idle: Millis,
    ids: RangeInclusive<Id>,
    count: usize,
    consumer: Option<&'a [u8]>,
}

impl<'a> Query<'a> {
    fn parse(mut args: Args<'a>) -> CommandResult<Self> {
        if !(3..=6).contains(&args.len()) {
            return Err(CommandError::Syntax);
        }
        let min_idle = if args.keyword("IDLE") {
            args.integer()?
        } else {
            0
        };
        let (start, end, count) = (args.arg()?, args.arg()?, args.integer()?);
        Ok(Self {
            min_idle,
            ids: syntax::interval(start, end)?,
            count: count.max(0) as usize,
            consumer: args.next(),
        })
    }
}

/// XPENDING key group [[IDLE min-idle-time] start end count [consumer]]
pub(super) fn xpending(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, name, now) = (args.key()?, args.arg()?, db.now());
    let query = (!args.is_empty()).then(|| Query::parse(args)).transpose()?;
    let group = read_stream(db, key)?.and_then(|stream| stream.group(name));
    let pending = &group.ok_or_else(|| no_key_or_group(key, name, ""))?.pending;
    let Some(query) = query else {
        write_summary(reply, pending);
        return Ok(());
    };
    let mut list = |entries: &mut dyn Iterator<Item = (Id, Delivery)>| {
        let idle = entries.filter(|(_, delivery)| delivery.is_idle_for(query.min_idle, now));
        write_all(reply, idle.take(query.count), |reply, (id, delivery)| {
            reply.array(4);
            reply.bulk(id.text());
            reply.bulk(pending.owner_name(delivery));
            reply.integer(delivery.owner.map_or(-1, |_| (now - delivery.time).max(0)));
            reply.integer(delivery.count);
        })
    };
    match query.consumer.map(|name| pending.find_consumer(name)) {
        None => list(&mut pending.range(query.ids)),
        Some(Some(consumer)) => {
            list(&mut pending.owned_range(pending.consumer(consumer), query.ids))
        }
        Some(None) => list(&mut std::iter::empty()),
    };
    Ok(())
}

fn write_summary(reply: &mut Reply, pending: &Pending) {
    reply.array(4);
    reply.count(pending.len());
    for end in [
        pending.range(Id::ALL).next(),
        pending.range(Id::ALL).next_back(),
    ] {
        reply.bulk_or_null(end.map(|(id, _)| id.text()));
    }
    if pending.len() == 0 {
        return reply.null_array();
    }
    let owners = (pending.consumers()).filter(|consumer| consumer.pending_count() > 0);
    write_all(reply, owners, |reply, consumer| {
        reply.array(2);
        reply.bulk(&consumer.name);
        reply.bulk(IntegerText::new().format(consumer.pending_count()));
    });
}
