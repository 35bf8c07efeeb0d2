//! Stream commands, with those of consumer groups.

mod add;
mod claim;
mod delete;
mod effects;
mod groups;
mod info;
mod pending;
mod read;
mod syntax;

use tessera_protocol::{Aggregate, IntegerText, Reply};

use crate::types::stream::{Stream, StreamEntry, Text};
use crate::value::Stored;
use crate::{
    Begin, Command, CommandError, CommandResult, Db, Event, EventClass, Find, Flags as F,
    KeyFlags as K, KeySpec,
};

const NONDETERMINISTIC: &[&str] = &["nondeterministic_output"];

/// The first half of what follows STREAMS, which is looked for from this position.
const fn after_streams(from: isize) -> KeySpec {
    let (word, last, step, limit) = ("STREAMS", -1, 1, 2);
    KeySpec {
        flags: K::RO_ACCESS,
        begin: Begin::Keyword { word, from },
        find: Find::Range { last, step, limit },
    }
}

pub(crate) static COMMANDS: &[Command] = &[
    Command::data("xadd", -5, add::xadd)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_UPDATE)])
        .tips(NONDETERMINISTIC)
        .doc(
            "key [NOMKSTREAM] [KEEPREF | DELREF | ACKED] [IDMPAUTO pid | IDMP pid iid] \
             [<MAXLEN | MINID> [= | ~] threshold [LIMIT count]] <* | id> field value \
             [field value ...]",
            "Adds an entry to the end of a stream, and may trim its start.",
        ),
    Command::data("xcfgset", -2, add::xcfgset)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_UPDATE)])
        .doc(
            "key [IDMP-DURATION seconds] [IDMP-MAXSIZE count]",
            "Sets how long, and how many of, its producers' messages a stream remembers.",
        ),
    Command::data("xidmprecord", 5, add::xidmprecord)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_UPDATE)])
        .doc(
            "key pid iid id",
            "Records an existing entry as a message of an idempotent producer.",
        ),
    Command::data("xsetid", -3, add::xsetid)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_UPDATE)])
        .doc(
            "key last-id [ENTRIESADDED entries-added] [MAXDELETEDID max-deleted-id]",
            "Sets a stream's last id and counters.",
        ),
    Command::data("xdel", -3, delete::xdel)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_DELETE)])
        .doc("key id [id ...]", "Deletes entries."),
    Command::data("xdelex", -5, delete::xdelex)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_DELETE)])
        .doc(
            "key [KEEPREF | DELREF | ACKED] IDS numids id [id ...]",
            "Deletes entries, with a choice about the groups that refer to them.",
        ),
    Command::data("xackdel", -6, delete::xackdel)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_UPDATE.union(K::DELETE))])
        .doc(
            "key group [KEEPREF | DELREF | ACKED] IDS numids id [id ...]",
            "Acknowledges entries and deletes them.",
        ),
    Command::data("xtrim", -4, delete::xtrim)
        .flags(&[F::WRITE])
        .keys(&[KeySpec::at(1, K::RW_DELETE)])
        .tips(NONDETERMINISTIC)
        .doc(
            "key <MAXLEN | MINID> [= | ~] threshold [LIMIT count] [KEEPREF | DELREF | ACKED]",
            "Removes a stream's oldest entries.",
        ),
    Command::data("xlen", 2, read::xlen)
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, K::RO)])
        .doc("key", "Counts a stream's entries."),
    Command::data("xrange", -4, read::xrange)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, K::RO_ACCESS)])
        .doc(
            "key start end [COUNT count]",
            "Gets the entries between two ids, oldest first.",
        ),
    Command::data("xrevrange", -4, read::xrevrange)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, K::RO_ACCESS)])
        .doc(
            "key end start [COUNT count]",
            "Gets the entries between two ids, newest first.",
        ),
    Command::data("xread", -4, read::xread)
        .flags(&[F::READONLY, F::BLOCKING])
        .keys(&[after_streams(1)])
        .key_finder(read::find_keys)
        .blocks_if(read::has_block)
        .doc(
            "[COUNT count] [BLOCK milliseconds] STREAMS key [key ...] id [id ...]",
            "Gets the entries after an id from each of several streams, and may wait for some.",
        ),
    Command::data("xreadgroup", -7, read::xreadgroup)
        .flags(&[F::WRITE, F::BLOCKING])
        .keys(&[after_streams(4)])
        .key_finder(read::find_keys)
        .blocks_if(read::has_block)
        .doc(
            "GROUP group consumer [COUNT count] [BLOCK milliseconds] [CLAIM min-idle-time] [NOACK] \
             STREAMS key [key ...] id [id ...]",
            "Delivers new, idle or its own pending entries to a consumer, and may wait for some.",
        ),
    Command::data("xack", -4, pending::xack)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_UPDATE)])
        .doc("key group id [id ...]", "Marks pending entries as done."),
    Command::data("xnack", -7, pending::xnack)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_UPDATE)])
        .doc(
            "key group <SILENT | FAIL | FATAL> IDS numids id [id ...] [RETRYCOUNT count] [FORCE]",
            "Gives pending entries back, for any consumer to claim at once.",
        ),
    Command::data("xpending", -3, pending::xpending)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, K::RO_ACCESS)])
        .tips(NONDETERMINISTIC)
        .doc(
            "key group [[IDLE min-idle-time] start end count [consumer]]",
            "Sums up or lists a group's pending entries.",
        ),
    Command::data("xclaim", -6, claim::xclaim)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_UPDATE)])
        .tips(NONDETERMINISTIC)
        .doc(
            "key group consumer min-idle-time id [id ...] [IDLE ms] [TIME unix-time-milliseconds] \
             [RETRYCOUNT count] [FORCE] [JUSTID] [LASTID lastid]",
            "Hands the named pending entries to a consumer, if they are idle.",
        ),
    Command::data("xautoclaim", -6, claim::xautoclaim)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_DELETE)])
        .tips(NONDETERMINISTIC)
        .doc(
            "key group consumer min-idle-time start [COUNT count] [JUSTID]",
            "Scans a group's pending entries, and hands the idle ones to a consumer.",
        ),
    Command::data("xgroup|create", -5, groups::create)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(2, K::RW_INSERT)])
        .doc(
            "key group <id | $> [MKSTREAM] [ENTRIESREAD entries-read]",
            "Adds a group that reads on from an id.",
        ),
    Command::data("xgroup|setid", -5, groups::setid)
        .flags(&[F::WRITE])
        .keys(&[KeySpec::at(2, K::RW_UPDATE)])
        .doc(
            "key group <id | $> [ENTRIESREAD entries-read]",
            "Makes a group read on from an id.",
        ),
    Command::data("xgroup|destroy", 4, groups::destroy)
        .flags(&[F::WRITE])
        .keys(&[KeySpec::at(2, K::RW_DELETE)])
        .doc(
            "key group",
            "Deletes a group, and fails its blocked readers.",
        ),
    Command::data("xgroup|createconsumer", 5, groups::createconsumer)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(2, K::RW_INSERT)])
        .doc("key group consumer", "Adds a consumer to a group."),
    Command::data("xgroup|delconsumer", 5, groups::delconsumer)
        .flags(&[F::WRITE])
        .keys(&[KeySpec::at(2, K::RW_DELETE)])
        .doc(
            "key group consumer",
            "Deletes a consumer, and forgets its pending entries.",
        ),
    Command::data("xinfo|stream", -3, info::stream)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(2, K::RO_ACCESS)])
        .doc("key [FULL [COUNT count]]", "Describes a stream."),
    Command::data("xinfo|groups", 3, info::groups)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(2, K::RO_ACCESS)])
        .doc("key", "Describes a stream's groups."),
    Command::data("xinfo|consumers", 4, info::consumers)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(2, K::RO_ACCESS)])
        .tips(NONDETERMINISTIC)
        .doc("key group", "Describes a group's consumers."),
];

const CONSUMER_CREATED: Event = event("xgroup-createconsumer");

const fn event(name: &'static str) -> Event {
    Event::new(EventClass::STREAM, name)
}

#[inline]
fn read_stream<'a>(db: &'a mut Db, key: &[u8]) -> CommandResult<Option<&'a Stream>> {
    Ok(db.read::<Stream>(key)?.map(Stored::stream))
}

/// Counts a hit or miss, as Redis does for several commands that go on to change the stream.
#[inline]
fn count_lookup(db: &mut Db, key: &[u8]) {
    db.inspect(key);
}

/// The error for a missing key or group, with `context` after it.
fn no_key_or_group(key: &[u8], group: &[u8], context: &str) -> CommandError {
    let (before, between) = ("NOGROUP No such key '", "' or consumer group '");
    echoing_both(before, key, between, group, &format!("'{context}"))
}

fn no_group(key: &[u8], group: &[u8]) -> CommandError {
    let (before, between) = ("NOGROUP No such consumer group '", "' for key name '");
    echoing_both(before, group, between, key, "'")
}

fn echoing_both(
    before: &str,
    one: &[u8],
    between: &str,
    other: &[u8],
    after: &str,
) -> CommandError {
    let halves = [(before, one, between), ("", other, after)]
        .map(|(before, text, after)| CommandError::echoing(before, text, after).text(""));
    CommandError::Composed(halves.concat().into())
}

fn bad_subcommand_syntax(container: &str, subcommand: &str) -> CommandError {
    let problem = "ERR unknown subcommand or wrong number of arguments";
    format!("{problem} for '{subcommand}'. Try {container} HELP.").into()
}

/// Writes an entry as its id and its fields.
#[inline]
fn write_entry(reply: &mut Reply, entry: StreamEntry) {
    reply.array(2);
    write_id_and_fields(reply, entry);
}

#[inline]
fn write_id_and_fields(reply: &mut Reply, entry: StreamEntry) {
    reply.bulk(entry.id.text());
    reply.array(2 * entry.field_count());
    for field in entry.fields() {
        for text in field {
            match text {
                Text::Bytes(bytes) => reply.bulk(bytes),
                Text::Number(number) => reply.bulk(IntegerText::new().format(number)),
            }
        }
    }
}

/// Writes an array of the items, and tells how many there were.
#[inline]
fn write_all<T>(
    reply: &mut Reply,
    items: impl Iterator<Item = T>,
    mut write: impl FnMut(&mut Reply, T),
) -> usize {
    reply.counted(Aggregate::Array, |reply| {
        items.map(|item| write(reply, item)).count()
    })
}
