//! String commands.

use tessera_protocol::Reply;

use crate::db::Expiry;
use crate::value::{Kind, Str, Value};
use crate::{
    Args, Command, CommandError, CommandResult, Db, Event, Flags as F, KeyFlags as K, KeySpec,
    Merge, Reach,
};

pub(super) static COMMANDS: &[Command] = &[
    Command::data("get", 2, get)
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, K::RO_ACCESS)])
        .doc("key", "Gets a string."),
    Command::data("set", -3, set)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, K::RW_ACCESS_UPDATE.union(K::VARIABLE_FLAGS))])
        .doc("key value", "Sets a key to a string, whatever it held."),
    Command::data("append", 3, append)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_INSERT)])
        .doc("key value", "Adds to the end of a string."),
    Command::data("mget", -2, mget)
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::range(1, -1, 1, K::RO_ACCESS)])
        .reach(Reach::EachKey(Merge::Array))
        .tips(&["request_policy:multi_shard"])
        .doc("key [key ...]", "Gets several strings."),
    Command::data("mset", -3, mset)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::range(1, -1, 2, K::OW_UPDATE)])
        .reach(Reach::EachKey(Merge::Ok))
        .tips(&[
            "request_policy:multi_shard",
            "response_policy:all_succeeded",
        ])
        .doc("key value [key value ...]", "Sets several strings at once."),
];

/// GET key
fn get(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.bulk_or_null(db.string(args.key()?)?);
    Ok(())
}

/// SET key value
fn set(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, value) = (args.key()?, args.arg()?);
    args.finish()?;
    db.store(key, Value::string(value), Expiry::Never, Event::SET);
    reply.ok();
    Ok(())
}

/// APPEND key value
fn append(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, suffix) = (args.key()?, args.arg()?);
    let mut string = db.write_or_create::<Str>(key)?;
    let len = string.bytes().len();
    if len + suffix.len() > string.settings().proto_max_bulk_len {
        return Err(CommandError::Message(
            "ERR string exceeds maximum allowed size (proto-max-bulk-len)",
        ));
    }
    string.splice(len..len, suffix);
    string.commit("append");
    reply.count(len + suffix.len());
    Ok(())
}

/// MGET key [key ...]
fn mget(db: &mut Db, keys: Args, reply: &mut Reply) -> CommandResult {
    reply.array(keys.len());
    for key in keys {
        let string = db.entry(key).filter(|entry| entry.kind() == Kind::String);
        reply.bulk_or_null(string.and_then(|entry| entry.bytes()));
    }
    Ok(())
}

/// MSET key value [key value ...]
fn mset(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    for (key, value) in args.pairs().ok_or(CommandError::WrongArity)? {
        db.store(key, Value::string(value), Expiry::Never, Event::SET);
    }
    reply.ok();
    Ok(())
}
