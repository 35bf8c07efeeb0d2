//! XINFO: descriptions of streams, groups and consumers.

use tessera_protocol::Reply;

use super::syntax::option;
use super::{bad_subcommand_syntax, no_group, read_stream, write_all, write_entry};
use crate::types::stream::{Consumer, ConsumerGroup, Id, Log, Pending, Producers, Stream};
use crate::{Args, CommandError, CommandResult, Db};

/// How many entries of each list FULL shows without a COUNT.
const DEFAULT_COUNT: usize = 10;

/// Writes a map's key, for the caller to write its value.
fn field<'a>(reply: &'a mut Reply, name: &str) -> &'a mut Reply {
    reply.bulk(name);
    reply
}

/// XINFO STREAM key [FULL [COUNT count]]
pub(super) fn stream(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let stream = read_stream(db, args.key()?)?.ok_or(CommandError::NoSuchKey)?;
    let (log, is_full, mut count) = (stream.log(), args.keyword("FULL"), DEFAULT_COUNT);
    if is_full && args.len() == 2 && option(&mut args, "COUNT", 1) {
        count = match args.integer()? {
            ..0 => DEFAULT_COUNT,
            0 => usize::MAX,
            count => count as usize,
        };
    }
    if !args.is_empty() {
        return Err(bad_subcommand_syntax("XINFO", "STREAM"));
    }
    reply.map(COUNTERS + if is_full { 2 } else { 3 });
    write_counters(reply, stream);
    if is_full {
        write_all(
            field(reply, "entries"),
            log.range(Id::ALL).take(count),
            write_entry,
        );
        field(reply, "groups").array(stream.groups().len());
        for (name, group) in stream.groups() {
            write_full_group(reply, name, group, log, count);
        }
        return Ok(());
    }
    field(reply, "groups").count(stream.groups().len());
    let ends = [
        ("first-entry", log.range(Id::ALL).next()),
        ("last-entry", log.last()),
    ];
    for (name, entry) in ends {
        match entry {
            Some(entry) => write_entry(field(reply, name), entry),
            None => field(reply, name).null(),
        }
    }
    Ok(())
}

/// How many fields `write_counters` writes.
const COUNTERS: usize = 13;

fn write_counters(reply: &mut Reply, stream: &Stream) {
    let (log, window, none) = (stream.log(), stream.window(), Producers::default());
    let producers = stream.producers().unwrap_or(&none);
    field(reply, "length").count(log.len());
    field(reply, "radix-tree-keys").count(log.block_count());
    // There is no radix tree: these are the blocks and the index above them.
    field(reply, "radix-tree-nodes").count(log.block_count() + 1);
    field(reply, "last-generated-id").bulk(log.last_id().text());
    field(reply, "max-deleted-entry-id").bulk(log.max_deleted_id().text());
    field(reply, "entries-added").integer(log.entries_added() as i64);
    field(reply, "recorded-first-entry-id").bulk(log.first_id().text());
    field(reply, "idmp-duration").integer(window.seconds.into());
    field(reply, "idmp-maxsize").integer(window.size.into());
    field(reply, "pids-tracked").count(producers.len());
    field(reply, "iids-tracked").count(producers.tracked());
    field(reply, "iids-added").integer(producers.added() as i64);
    field(reply, "iids-duplicates").integer(producers.duplicates() as i64);
}

/// Writes three fields.
fn write_position(reply: &mut Reply, group: &ConsumerGroup, log: &Log) {
    field(reply, "last-delivered-id").bulk(group.last_delivered.text());
    for (name, count) in [
        ("entries-read", group.entries_read),
        ("lag", group.lag(log)),
    ] {
        match count {
            Some(count) => field(reply, name).integer(count as i64),
            None => field(reply, name).null(),
        }
    }
}

fn write_full_group(
    reply: &mut Reply,
    name: &[u8],
    group: &ConsumerGroup,
    log: &Log,
    count: usize,
) {
    let pending = &group.pending;
    reply.map(8);
    field(reply, "name").bulk(name);
    write_position(reply, group, log);
    field(reply, "pel-count").count(pending.len());
    field(reply, "nacked-count").count(pending.released_count());
    field(reply, "pending").array(pending.len().min(count));
    for (id, delivery) in pending.range(Id::ALL).take(count) {
        reply.array(4);
        reply.bulk(id.text());
        reply.bulk(pending.owner_name(delivery));
        reply.integer(delivery.time);
        reply.integer(delivery.count);
    }
    field(reply, "consumers").array(pending.consumers().len());
    for consumer in pending.consumers() {
        write_full_consumer(reply, consumer, pending, count);
    }
}

fn write_full_consumer(reply: &mut Reply, consumer: &Consumer, pending: &Pending, count: usize) {
    reply.map(5);
    field(reply, "name").bulk(&consumer.name);
    field(reply, "seen-time").integer(consumer.seen_at);
    field(reply, "active-time").integer(consumer.active_at.unwrap_or(-1));
    field(reply, "pel-count").count(consumer.pending_count());
    field(reply, "pending").array(consumer.pending_count().min(count));
    for (id, delivery) in pending.owned_range(consumer, Id::ALL).take(count) {
        reply.array(3);
        reply.bulk(id.text());
        reply.integer(delivery.time);
        reply.integer(delivery.count);
    }
}

/// XINFO GROUPS key
pub(super) fn groups(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let stream = read_stream(db, args.key()?)?.ok_or(CommandError::NoSuchKey)?;
    reply.array(stream.groups().len());
    for (name, group) in stream.groups() {
        reply.map(6);
        field(reply, "name").bulk(name);
        field(reply, "consumers").count(group.pending.consumers().len());
        field(reply, "pending").count(group.pending.len());
        write_position(reply, group, stream.log());
    }
    Ok(())
}

/// XINFO CONSUMERS key group
pub(super) fn consumers(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, name, now) = (args.key()?, args.arg()?, db.now());
    let stream = read_stream(db, key)?.ok_or(CommandError::NoSuchKey)?;
    let group = stream.group(name).ok_or_else(|| no_group(key, name))?;
    let since = |time: i64| (now - time).max(0);
    reply.array(group.pending.consumers().len());
    for consumer in group.pending.consumers() {
        reply.map(4);
        field(reply, "name").bulk(&consumer.name);
        field(reply, "pending").count(consumer.pending_count());
        field(reply, "idle").integer(since(consumer.seen_at));
        field(reply, "inactive").integer(consumer.active_at.map_or(-1, since));
    }
    Ok(())
}
