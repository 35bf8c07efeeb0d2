//! The commands of Redis's server group that work on the keyspace.

use tessera_protocol::Reply;

use crate::{
    Args, Command, CommandError, CommandResult, Db, Flags as F, Gather, Handler, KeyFlags as K,
    KeySpec, Reach,
};

pub(in crate::commands) static COMMANDS: &[Command] = &[
    Command::gather::<DbSize>("dbsize", 1)
        .flags(&[F::READONLY, F::FAST])
        .categories(&["keyspace"])
        .tips(&["request_policy:all_shards", "response_policy:agg_sum"])
        .doc("", "Counts the keys of the selected database."),
    flushing("flushdb", |db, args, reply| {
        flush(db, args, reply, Some(db.selected()))
    })
    .doc(
        "[ASYNC | SYNC]",
        "Deletes every key of the selected database.",
    ),
    flushing("flushall", |db, args, reply| flush(db, args, reply, None))
        .doc("[ASYNC | SYNC]", "Deletes every key of every database."),
    Command::data("swapdb", 3, swapdb)
        .flags(&[F::WRITE, F::FAST])
        .reach(Reach::All)
        .categories(&["keyspace", "dangerous"])
        .doc("index1 index2", "Exchanges the contents of two databases."),
    Command::data("memory|usage", -3, memory_usage)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(2, K::RO)])
        .doc(
            "key [SAMPLES count]",
            "Tells how many bytes a key and its value take.",
        ),
];

const fn flushing(name: &'static str, handler: Handler) -> Command {
    Command::data(name, -1, handler)
        .flags(&[F::WRITE])
        .reach(Reach::All)
        .categories(&["keyspace", "dangerous"])
        .tips(&["request_policy:all_shards", "response_policy:all_succeeded"])
}

/// DBSIZE
struct DbSize;

impl Gather for DbSize {
    type Partial = usize;

    fn collect(db: &mut Db, _: Args) -> CommandResult<usize> {
        Ok(db.shown_key_count())
    }

    fn merge(counts: impl Iterator<Item = usize>, reply: &mut Reply) {
        reply.count(counts.sum());
    }
}

/// FLUSHDB [ASYNC | SYNC], and FLUSHALL. In both modes the memory is freed in the background.
fn flush(db: &mut Db, mut args: Args, reply: &mut Reply, only: Option<u16>) -> CommandResult {
    args.choice(&[("ASYNC", ()), ("SYNC", ())]);
    args.finish()?;
    let changes = |db: &Db| db.shards.iter().map(|shard| shard.changes).sum::<u64>();
    let before = changes(db);
    db.flush(only);
    db.context.is_emptied |= only.is_none() && db.shards[0].number() == 0;
    // As in Redis, it goes on even if there was nothing: a writable replica may have keys of its own.
    if changes(db) == before {
        db.record(&[&only.map_or("FLUSHALL", |_| "FLUSHDB")]);
    }
    reply.ok();
    Ok(())
}

/// SWAPDB index1 index2
fn swapdb(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    db.settings().refuse_in_cluster("SWAPDB")?;
    let mut index = |complaint| {
        (args.integer().ok())
            .filter(|index| i32::try_from(*index).is_ok())
            .ok_or(CommandError::Message(complaint))
    };
    let first = index("ERR invalid first DB index")?;
    let second = index("ERR invalid second DB index")?;
    db.swap_databases(
        db.settings().database(first)?,
        db.settings().database(second)?,
    );
    reply.ok();
    Ok(())
}

/// MEMORY USAGE key [SAMPLES count]. Every value knows its size, so nothing needs sampling.
fn memory_usage(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    while !args.is_empty() {
        if !args.keyword("SAMPLES") || args.integer()? < 0 {
            return Err(CommandError::Syntax);
        }
    }
    match db.probe(key) {
        Some(entry) => reply.count(entry.memory()),
        None => reply.null(),
    }
    Ok(())
}
