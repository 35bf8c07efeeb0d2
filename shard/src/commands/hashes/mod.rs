//! Hash commands.

mod expiry;
mod options;

use tessera_protocol::{Extended, IntegerText, Reply, parse_integer};

use super::expire::TimeForm::{Ex, ExAt, Px, PxAt};
use super::random::Count;
use super::scan::{self, ScanOptions};
use crate::db::Write;
use crate::types::hash::{Field, FieldText, Hash, Visible};
use crate::value::Stored;
use crate::{Args, Command, CommandError, CommandResult, Db, Flags as F, KeyFlags as K, KeySpec};

pub(crate) static COMMANDS: &[Command] = &[
Command::data("hset", -4, hset).flags(&[F::WRITE, F::DENYOOM, F::FAST]).keys(&[KeySpec::at(1, K::RW_UPDATE)]).doc("key field value [field value ...]", "Sets fields of a hash."),
Command::data("hmset", -4, hmset).flags(&[F::WRITE, F::DENYOOM, F::FAST]).keys(&[KeySpec::at(1, K::RW_UPDATE)]).doc("key field value [field value ...]", "Does what HSET does, and replies OK."),
Command::data("hsetnx", 4, hsetnx).flags(&[F::WRITE, F::DENYOOM, F::FAST]).keys(&[KeySpec::at(1, K::RW_INSERT)]).doc("key field value", "Sets a field unless it exists."),
Command::data("hincrby", 4, hincrby).flags(&[F::WRITE, F::DENYOOM, F::FAST]).keys(&[KeySpec::at(1, K::RW_ACCESS_UPDATE)]).doc("key field increment", "Adds to the integer in a field."),
Command::data("hincrbyfloat", 4, hincrbyfloat).flags(&[F::WRITE, F::DENYOOM, F::FAST]).keys(&[KeySpec::at(1, K::RW_ACCESS_UPDATE)]).doc("key field increment", "Adds to the decimal number in a field."),
Command::data("hdel", -3, hdel).flags(&[F::WRITE, F::FAST]).keys(&[KeySpec::at(1, K::RW_DELETE)]).doc("key field [field ...]", "Removes fields from a hash."),
Command::data("hget", 3, hget).flags(&[F::READONLY, F::FAST]).keys(&[KeySpec::at(1, K::RO_ACCESS)]).doc("key field", "Gets a field's value."),
Command::data("hmget", -3, hmget).flags(&[F::READONLY, F::FAST]).keys(&[KeySpec::at(1, K::RO_ACCESS)]).doc("key field [field ...]", "Gets the values of several fields."),
Command::data("hexists", 3, hexists).flags(&[F::READONLY, F::FAST]).keys(&[KeySpec::at(1, K::RO)]).doc("key field", "Tells whether a hash has a field."),
Command::data("hstrlen", 3, hstrlen).flags(&[F::READONLY, F::FAST]).keys(&[KeySpec::at(1, K::RO)]).doc("key field", "Tells the length of a field's value."),
Command::data("hlen", 2, hlen).flags(&[F::READONLY, F::FAST]).keys(&[KeySpec::at(1, K::RO)]).doc("key", "Counts a hash's fields."),
Command::data("hgetall", 2, hgetall).flags(&[F::READONLY]).keys(&[KeySpec::at(1, K::RO_ACCESS)]).tips(&["nondeterministic_output_order"]).doc("key", "Lists a hash's fields with their values."),
Command::data("hkeys", 2, hkeys).flags(&[F::READONLY]).keys(&[KeySpec::at(1, K::RO_ACCESS)]).tips(&["nondeterministic_output_order"]).doc("key", "Lists a hash's fields."),
Command::data("hvals", 2, hvals).flags(&[F::READONLY]).keys(&[KeySpec::at(1, K::RO_ACCESS)]).tips(&["nondeterministic_output_order"]).doc("key", "Lists a hash's values."),
Command::data("hrandfield", -2, hrandfield).flags(&[F::READONLY]).keys(&[KeySpec::at(1, K::RO_ACCESS)]).tips(&["nondeterministic_output"]).doc("key [count [WITHVALUES]]", "Picks random fields, with repeats if the count is negative."),
Command::data("hscan", -3, hscan).flags(&[F::READONLY]).keys(&[KeySpec::at(1, K::RO_ACCESS)]).tips(&["nondeterministic_output"]).doc("key cursor [MATCH pattern] [COUNT count] [NOVALUES]", "Lists a hash's fields a few at a time."),
Command::data("hexpire", -6, |db, args, reply| expiry::hexpire(db, args, reply, Ex)).flags(&[F::WRITE, F::FAST]).keys(&[KeySpec::at(1, K::RW_UPDATE)]).doc("key seconds [NX | XX | GT | LT] FIELDS numfields field [field ...]", "Makes fields expire after some seconds."),
Command::data("hpexpire", -6, |db, args, reply| expiry::hexpire(db, args, reply, Px)).flags(&[F::WRITE, F::FAST]).keys(&[KeySpec::at(1, K::RW_UPDATE)]).doc("key milliseconds [NX | XX | GT | LT] FIELDS numfields field [field ...]", "Makes fields expire after some milliseconds."),
Command::data("hexpireat", -6, |db, args, reply| expiry::hexpire(db, args, reply, ExAt)).flags(&[F::WRITE, F::FAST]).keys(&[KeySpec::at(1, K::RW_UPDATE)]).doc("key unix-time-seconds [NX | XX | GT | LT] FIELDS numfields field [field ...]", "Makes fields expire at a time given in seconds."),
Command::data("hpexpireat", -6, |db, args, reply| expiry::hexpire(db, args, reply, PxAt)).flags(&[F::WRITE, F::FAST]).keys(&[KeySpec::at(1, K::RW_UPDATE)]).doc("key unix-time-milliseconds [NX | XX | GT | LT] FIELDS numfields field [field ...]", "Makes fields expire at a time given in milliseconds."),
Command::data("httl", -5, |db, args, reply| expiry::httl(db, args, reply, Ex)).flags(&[F::READONLY, F::FAST]).keys(&[KeySpec::at(1, K::RO_ACCESS)]).tips(&["nondeterministic_output"]).doc("key FIELDS numfields field [field ...]", "Tells how many seconds fields have left."),
Command::data("hpttl", -5, |db, args, reply| expiry::httl(db, args, reply, Px)).flags(&[F::READONLY, F::FAST]).keys(&[KeySpec::at(1, K::RO_ACCESS)]).tips(&["nondeterministic_output"]).doc("key FIELDS numfields field [field ...]", "Tells how many milliseconds fields have left."),
Command::data("hexpiretime", -5, |db, args, reply| expiry::httl(db, args, reply, ExAt)).flags(&[F::READONLY, F::FAST]).keys(&[KeySpec::at(1, K::RO_ACCESS)]).doc("key FIELDS numfields field [field ...]", "Tells fields' deadlines in seconds."),
Command::data("hpexpiretime", -5, |db, args, reply| expiry::httl(db, args, reply, PxAt)).flags(&[F::READONLY, F::FAST]).keys(&[KeySpec::at(1, K::RO_ACCESS)]).doc("key FIELDS numfields field [field ...]", "Tells fields' deadlines in milliseconds."),
Command::data("hpersist", -5, expiry::hpersist).flags(&[F::WRITE, F::FAST]).keys(&[KeySpec::at(1, K::RW_UPDATE)]).doc("key FIELDS numfields field [field ...]", "Removes fields' deadlines."),
Command::data("hgetdel", -5, expiry::hgetdel).flags(&[F::WRITE, F::FAST]).keys(&[KeySpec::at(1, K::RW_ACCESS_DELETE)]).doc("key FIELDS numfields field [field ...]", "Gets fields' values and removes the fields."),
Command::data("hgetex", -5, expiry::hgetex).flags(&[F::WRITE, F::FAST]).keys(&[KeySpec::at(1, K::RW_ACCESS_UPDATE)]).doc("key [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT unix-time-milliseconds | PERSIST] FIELDS numfields field [field ...]", "Gets fields' values and changes their deadlines."),
Command::data("hsetex", -6, expiry::hsetex).flags(&[F::WRITE, F::DENYOOM, F::FAST]).keys(&[KeySpec::at(1, K::RW_UPDATE)]).doc("key [FNX | FXX] [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT unix-time-milliseconds | KEEPTTL] FIELDS numfields field value [field value ...]", "Sets fields together with their deadline."),
];

/// Reads a hash. A missing key is an empty one.
#[inline]
fn read<'a>(db: &'a mut Db, key: &[u8]) -> CommandResult<Visible<'a>> {
    let horizon = db.horizon();
    Ok(read_whole(db, key)?.visible(horizon))
}

/// With the fields that a replica hides, which HLEN and HRANDFIELD see in Redis too.
#[inline]
fn read_whole<'a>(db: &'a mut Db, key: &[u8]) -> CommandResult<Stored<'a, Hash>> {
    Ok(db.read(key)?.unwrap_or(Stored::<Hash>::EMPTY))
}

/// Tells how many of the fields are new.
fn set_fields(db: &mut Db, mut args: Args) -> CommandResult<usize> {
    let (key, pairs) = (args.key()?, args.pairs().ok_or(CommandError::WrongArity)?);
    let mut hash = db.write_or_create::<Hash>(key)?;
    hash.mention(pairs.clone().map(|(name, _)| name));
    hash.count_changes(pairs.len());
    let added = hash.insert_all(pairs);
    hash.commit("hset");
    Ok(added)
}

/// HSET key field value [field value ...]
fn hset(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    reply.count(set_fields(db, args)?);
    Ok(())
}

/// HMSET key field value [field value ...]
fn hmset(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    set_fields(db, args)?;
    reply.ok();
    Ok(())
}

/// HSETNX key field value
fn hsetnx(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, name, value) = (args.key()?, args.arg()?, args.arg()?);
    let mut hash = db.write_or_create::<Hash>(key)?;
    let is_new = hash.get().field(name).is_none();
    if is_new {
        hash.insert(Field::new(name, value));
        hash.mention([name]);
        hash.commit("hset");
    }
    reply.count(is_new.into());
    Ok(())
}

/// HINCRBY key field increment
fn hincrby(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, name, increment) = (args.key()?, args.arg()?, args.integer()?);
    let mut hash = db.write_or_create::<Hash>(key)?;
    let FieldText {
        value, deadline, ..
    } = counter(&hash, name);
    let sum = parse_integer(&value)
        .ok_or(CommandError::Message("ERR hash value is not an integer"))?
        .checked_add(increment)
        .ok_or(CommandError::Message(
            "ERR increment or decrement would overflow",
        ))?;
    let mut digits = IntegerText::new();
    let field = Field {
        deadline,
        ..Field::new(name, digits.format(sum).as_bytes())
    };
    hash.insert(field);
    hash.mention([name]);
    hash.commit("hincrby");
    // While it loads a file, Redis takes a field whose deadline has passed for a missing one.
    if deadline.is_some() {
        record_field(db, key, field);
    }
    reply.integer(sum);
    Ok(())
}

/// HINCRBYFLOAT key field increment
fn hincrbyfloat(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, name) = (args.key()?, args.arg()?);
    let increment = Extended::parse(args.arg()?).ok_or(CommandError::NotAFloat)?;
    if !increment.is_finite() {
        return Err(CommandError::Message("ERR value is NaN or Infinity"));
    }
    let mut hash = db.write_or_create::<Hash>(key)?;
    let FieldText {
        value, deadline, ..
    } = counter(&hash, name);
    let sum = Extended::parse(&value)
        .ok_or(CommandError::Message("ERR hash value is not a float"))?
        .checked_add(increment)
        .ok_or(CommandError::Message(
            "ERR increment would produce NaN or Infinity",
        ))?
        .to_string();
    let field = Field {
        deadline,
        ..Field::new(name, sum.as_bytes())
    };
    hash.insert(field);
    hash.mention([name]);
    hash.commit("hincrbyfloat");
    record_field(db, key, field);
    reply.bulk(sum);
    Ok(())
}

/// Records that a field has this value and deadline.
fn record_field(db: &mut Db, key: &[u8], field: Field) {
    db.rewrite_if_changed(&[&"HSET", &key, &field.key, &field.value]);
    if let Some(deadline) = field.deadline {
        expiry::Change::Expire(deadline).record(db, key, &[field.key]);
    }
}

/// A field to add to. A missing one starts at zero.
fn counter<'a>(hash: &'a Write<Hash>, name: &'a [u8]) -> FieldText<'a> {
    hash.get()
        .field(name)
        .unwrap_or(Field::new(name, b"0").into())
}

/// HDEL key field [field ...]
fn hdel(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let mut removed = 0;
    if let Some(mut hash) = db.write::<Hash>(args.key()?)? {
        for name in args {
            if hash.remove(name) {
                hash.mention([name]);
                removed += 1;
            }
        }
        if removed > 0 {
            hash.count_changes(removed);
            hash.commit("hdel");
        }
    }
    reply.count(removed);
    Ok(())
}

/// HGET key field
fn hget(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.bulk_or_null(read(db, args.key()?)?.get(args.arg()?));
    Ok(())
}

/// HMGET key field [field ...]
fn hmget(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let hash = read(db, args.key()?)?;
    reply.array(args.len());
    args.for_each(|name| reply.bulk_or_null(hash.get(name)));
    Ok(())
}

/// HEXISTS key field
fn hexists(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.count(read(db, args.key()?)?.get(args.arg()?).is_some().into());
    Ok(())
}

/// HSTRLEN key field
fn hstrlen(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.count(
        read(db, args.key()?)?
            .get(args.arg()?)
            .map_or(0, |value| value.len()),
    );
    Ok(())
}

/// HLEN key
fn hlen(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.count(read_whole(db, args.key()?)?.len());
    Ok(())
}

/// HGETALL key
fn hgetall(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let hash = read(db, args.key()?)?;
    reply.map(hash.len());
    hash.iter()
        .for_each(|field| reply_field(reply, field, true));
    Ok(())
}

/// HKEYS key
fn hkeys(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let hash = read(db, args.key()?)?;
    reply.array(hash.len());
    hash.iter().for_each(|field| reply.bulk(field.key));
    Ok(())
}

/// HVALS key
fn hvals(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let hash = read(db, args.key()?)?;
    reply.array(hash.len());
    hash.iter().for_each(|field| reply.bulk(field.value));
    Ok(())
}

#[inline]
fn reply_field(reply: &mut Reply, field: FieldText, with_value: bool) {
    reply.bulk(field.key);
    if with_value {
        reply.bulk(field.value);
    }
}

/// HRANDFIELD key [count [WITHVALUES]]
fn hrandfield(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, mut rng) = (args.key()?, db.rng());
    if args.is_empty() {
        let field = db
            .read::<Hash>(key)?
            .map(|hash| hash.by_position()(rng.usize(..hash.len())));
        reply.bulk_or_null(field.map(|field| field.key));
        return Ok(());
    }
    let (count, hash) = (
        Count::parse_paired(args, "WITHVALUES")?,
        read_whole(db, key)?,
    );
    let field = hash.by_position();
    count.reply(reply, hash.len(), rng, |reply, position| {
        reply_field(reply, field(position), count.paired)
    })
}

/// HSCAN key cursor [MATCH pattern] [COUNT count] [NOVALUES]
fn hscan(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, cursor, horizon) = (args.key()?, scan::cursor(&mut args)?, db.horizon());
    let Some(hash) = db.read::<Hash>(key)? else {
        scan::reply_with(reply, 0, |_| 0);
        return Ok(());
    };
    let mut with_values = true;
    let options = ScanOptions::parse(args, |args| {
        let found = args.keyword("NOVALUES");
        with_values &= !found;
        Ok(found)
    })?;
    let (mut fields, next) = hash.scan(cursor, options.count);
    fields.retain(|field| hash.visible(horizon).shows(field) && options.matches(&field.key));
    scan::reply_with(reply, next, |reply| {
        fields
            .iter()
            .for_each(|field| reply_field(reply, *field, with_values));
        fields.len() * if with_values { 2 } else { 1 }
    });
    Ok(())
}
