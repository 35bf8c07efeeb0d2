//! Commands for keys of any type, and for whole databases.

mod databases;
mod listing;
mod object;
#[cfg(test)]
mod tests;
mod transfer;

use tessera_protocol::Reply;

pub(super) use self::databases::COMMANDS as SERVER_COMMANDS;
use self::listing::{Keys, RandomKey, Scan};
use crate::{
    Args, Command, CommandResult, Db, Flags as F, Handler, KeyFlags as K, KeySpec, Merge, Reach,
    Rules,
};

const DELETED: &[KeySpec] = &[KeySpec::range(1, -1, 1, K::RM_DELETE)];
const LOOKED_UP: &[KeySpec] = &[KeySpec::range(1, -1, 1, K::RO)];
const RENAMED: KeySpec = KeySpec::at(1, K::RW_ACCESS_DELETE);

pub(super) static COMMANDS: &[Command] = &[
    counting("del", del, DELETED)
        .flags(&[F::WRITE])
        .doc("key [key ...]", "Deletes keys."),
    counting("unlink", del, DELETED)
        .flags(&[F::WRITE, F::FAST])
        .doc(
            "key [key ...]",
            "The same as DEL: both free large values in the background.",
        ),
    counting("exists", exists, LOOKED_UP)
        .flags(&[F::READONLY, F::FAST])
        .rule(Rules::BRIEF)
        .doc("key [key ...]", "Counts the keys that exist."),
    counting("touch", touch, LOOKED_UP)
        .flags(&[F::READONLY, F::FAST])
        .doc(
            "key [key ...]",
            "Marks keys as used, and counts those that exist.",
        ),
    Command::data("type", 2, type_of)
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, K::RO)])
        .doc("key", "Tells the type of a key's value."),
    Command::data("rename", 3, transfer::rename)
        .flags(&[F::WRITE])
        .keys(&[RENAMED, KeySpec::at(2, K::OW_UPDATE)])
        .partners(transfer::partners_of_rename)
        .doc(
            "key newkey",
            "Gives a key another name, replacing what had that name.",
        ),
    Command::data("renamenx", 3, transfer::renamenx)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[RENAMED, KeySpec::at(2, K::OW_INSERT)])
        .partners(transfer::partners_of_rename)
        .doc(
            "key newkey",
            "Gives a key another name, if that name is free.",
        ),
    Command::data("copy", -3, transfer::copy)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, K::RO_ACCESS), KeySpec::at(2, K::OW_UPDATE)])
        .doc(
            "source destination [DB destination-db] [REPLACE]",
            "Copies a key's value and deadline to another key.",
        ),
    Command::data("move", 3, transfer::move_key)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_ACCESS_UPDATE)])
        .doc(
            "key db",
            "Moves a key to another database, if its name is free there.",
        ),
    Command::gather::<Keys>("keys", 2)
        .flags(&[F::READONLY])
        .categories(&["dangerous"])
        .tips(&["request_policy:all_shards", "nondeterministic_output_order"])
        .doc("pattern", "Lists all keys that match a pattern."),
    Command::data("scan", -2, listing::scan)
        .flags(&[F::READONLY])
        .reach(Reach::gather::<Scan>())
        .tips(&[
            "nondeterministic_output",
            "request_policy:special",
            "response_policy:special",
        ])
        .doc(
            "cursor [MATCH pattern] [COUNT count] [TYPE type]",
            "Lists the keys a few at a time.",
        ),
    Command::gather::<RandomKey>("randomkey", 1)
        .flags(&[F::READONLY])
        .tips(&[
            "request_policy:all_shards",
            "response_policy:special",
            "nondeterministic_output",
        ])
        .doc("", "Picks a key at random."),
    describing("object|encoding", object::encoding).doc("key", "Tells how a value is stored."),
    describing("object|freq", object::freq).doc("key", "Tells a key's LFU counter."),
    describing("object|idletime", object::idletime)
        .doc("key", "Tells for how many seconds a key has not been used."),
    describing("object|refcount", object::refcount).doc(
        "key",
        "Tells how many keys share a value, which is always 1.",
    ),
];

/// A command that counts the keys that it acts on.
const fn counting(name: &'static str, handler: Handler, keys: &'static [KeySpec]) -> Command {
    Command::data(name, -2, handler)
        .keys(keys)
        .reach(Reach::EachKey(Merge::Sum))
        .tips(&["request_policy:multi_shard", "response_policy:agg_sum"])
}

const fn describing(name: &'static str, handler: Handler) -> Command {
    Command::data(name, 3, handler)
        .flags(&[F::READONLY])
        .keys(const { &[KeySpec::at(2, K::RO)] })
        .tips(&["nondeterministic_output"])
}

/// Deletes a key, with that as the command's effect. Tells whether it existed.
pub(super) fn delete(db: &mut Db, key: &[u8]) -> bool {
    let existed = db.remove(key);
    if existed {
        db.rewrite_if_changed(&[&"DEL", &key]);
    }
    existed
}

/// DEL key [key ...]
fn del(db: &mut Db, keys: Args, reply: &mut Reply) -> CommandResult {
    reply.count(keys.filter(|key| db.remove(key)).count());
    Ok(())
}

/// EXISTS key [key ...]
fn exists(db: &mut Db, keys: Args, reply: &mut Reply) -> CommandResult {
    reply.count(keys.filter(|key| db.inspect(key).is_some()).count());
    Ok(())
}

/// TOUCH key [key ...]
fn touch(db: &mut Db, keys: Args, reply: &mut Reply) -> CommandResult {
    db.context.no_touch = false;
    reply.count(keys.filter(|key| db.entry(key).is_some()).count());
    Ok(())
}

/// TYPE key
fn type_of(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.status((db.inspect(args.key()?)).map_or("none", |entry| entry.kind().name()));
    Ok(())
}
