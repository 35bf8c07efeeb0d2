//! Set commands.

mod algebra;

use tessera_protocol::Reply;

use super::pop::pop_count;
use super::random::Count;
use super::scan::{self, ScanOptions};
use crate::db::Write;
use crate::effects::BATCH;
use crate::types::set::Set;
use crate::value::Stored;
use crate::{Args, Command, CommandResult, Db, Flags as F, KeyFlags as K, KeySpec};

const SOURCES: &[KeySpec] = &[KeySpec::range(1, -1, 1, K::RO_ACCESS)];
const DESTINATION_AND_SOURCES: &[KeySpec] = &[
    KeySpec::at(1, K::OW_UPDATE),
    KeySpec::range(2, -1, 1, K::RO_ACCESS),
];

pub(crate) static COMMANDS: &[Command] = &[
    Command::data("sadd", -3, sadd)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_INSERT)])
        .doc("key member [member ...]", "Adds members to a set."),
    Command::data("srem", -3, srem)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_DELETE)])
        .doc("key member [member ...]", "Removes members from a set."),
    Command::data("smove", 4, smove)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[
            KeySpec::at(1, K::RW_ACCESS_DELETE),
            KeySpec::at(2, K::RW_INSERT),
        ])
        .doc(
            "source destination member",
            "Takes a member out of one set and puts it in another.",
        ),
    Command::data("scard", 2, scard)
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, K::RO)])
        .doc("key", "Counts a set's members."),
    Command::data("sismember", 3, sismember)
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, K::RO)])
        .doc("key member", "Tells whether a set has a member."),
    Command::data("smismember", -3, smismember)
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, K::RO_ACCESS)])
        .doc(
            "key member [member ...]",
            "Tells which of several members a set has.",
        ),
    Command::data("smembers", 2, smembers)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, K::RO_ACCESS)])
        .tips(&["nondeterministic_output_order"])
        .doc("key", "Lists a set's members."),
    Command::data("spop", -2, spop)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_ACCESS_DELETE)])
        .tips(&["nondeterministic_output"])
        .doc("key [count]", "Takes random members out of a set."),
    Command::data("srandmember", -2, srandmember)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, K::RO_ACCESS)])
        .tips(&["nondeterministic_output"])
        .doc(
            "key [count]",
            "Picks random members of a set, with repeats if the count is negative.",
        ),
    Command::data("sscan", -3, sscan)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, K::RO_ACCESS)])
        .tips(&["nondeterministic_output"])
        .doc(
            "key cursor [MATCH pattern] [COUNT count]",
            "Lists a set's members a few at a time.",
        ),
    Command::data("sinter", -2, algebra::sinter)
        .flags(&[F::READONLY])
        .keys(SOURCES)
        .tips(&["nondeterministic_output_order"])
        .doc(
            "key [key ...]",
            "Lists the members that are in all of the sets.",
        ),
    Command::data("sunion", -2, algebra::sunion)
        .flags(&[F::READONLY])
        .keys(SOURCES)
        .tips(&["nondeterministic_output_order"])
        .doc(
            "key [key ...]",
            "Lists the members that are in any of the sets.",
        ),
    Command::data("sdiff", -2, algebra::sdiff)
        .flags(&[F::READONLY])
        .keys(SOURCES)
        .tips(&["nondeterministic_output_order"])
        .doc(
            "key [key ...]",
            "Lists the members that only the first of the sets has.",
        ),
    Command::data("sinterstore", -3, algebra::sinterstore)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(DESTINATION_AND_SOURCES)
        .doc(
            "destination key [key ...]",
            "Stores the members that are in all of the sets.",
        ),
    Command::data("sunionstore", -3, algebra::sunionstore)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(DESTINATION_AND_SOURCES)
        .doc(
            "destination key [key ...]",
            "Stores the members that are in any of the sets.",
        ),
    Command::data("sdiffstore", -3, algebra::sdiffstore)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(DESTINATION_AND_SOURCES)
        .doc(
            "destination key [key ...]",
            "Stores the members that only the first of the sets has.",
        ),
    Command::data("sintercard", -3, algebra::sintercard)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::counted(1, 1, K::RO_ACCESS)])
        .doc(
            "numkeys key [key ...] [LIMIT limit]",
            "Counts the members that are in all of the sets.",
        ),
];

/// Reads a set. A missing key is an empty one.
fn read<'a>(db: &'a mut Db, key: &[u8]) -> CommandResult<Stored<'a, Set>> {
    Ok(db.read(key)?.unwrap_or(Stored::<Set>::EMPTY))
}

/// SADD key member [member ...]
fn sadd(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let mut set = db.write_or_create::<Set>(args.key()?)?;
    let added = args.filter(|member| set.insert(member)).count();
    if added > 0 {
        set.count_changes(added);
        set.commit("sadd");
    }
    reply.count(added);
    Ok(())
}

/// SREM key member [member ...]
fn srem(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let removed = db.write(args.key()?)?.map_or(0, |set| remove(set, args));
    reply.count(removed);
    Ok(())
}

fn remove<'a>(mut set: Write<Set>, members: impl Iterator<Item = &'a [u8]>) -> usize {
    let removed = members.filter(|member| set.remove(member)).count();
    if removed > 0 {
        set.count_changes(removed);
        set.commit("srem");
    }
    removed
}

/// SMOVE source destination member
fn smove(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (source, destination, member) = (args.key()?, args.key()?, args.arg()?);
    let Some(is_member) = db
        .write::<Set>(source)?
        .map(|set| set.get().contains(member))
    else {
        reply.count(0);
        return Ok(());
    };
    db.probe(destination)
        .map(|entry| entry.typed::<Set>())
        .transpose()?;
    if is_member && source != destination {
        remove(db.write_or_create(source)?, [member].into_iter());
        let mut set = db.write_or_create::<Set>(destination)?;
        if set.insert(member) {
            set.commit("sadd");
        }
    } else if source != destination {
        db.note_use(destination);
    }
    reply.count(is_member.into());
    Ok(())
}

/// SCARD key
fn scard(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.count(read(db, args.key()?)?.len());
    Ok(())
}

/// SISMEMBER key member
fn sismember(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.count(read(db, args.key()?)?.contains(args.arg()?).into());
    Ok(())
}

/// SMISMEMBER key member [member ...]
fn smismember(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let set = read(db, args.key()?)?;
    reply.array(args.len());
    args.for_each(|member| reply.count(set.contains(member).into()));
    Ok(())
}

/// SMEMBERS key
fn smembers(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply_members(reply, read(db, args.key()?)?);
    Ok(())
}

fn reply_members(reply: &mut Reply, set: Stored<Set>) {
    reply.set(set.len());
    set.iter().for_each(|member| reply.bulk(member));
}

/// SPOP key [count]
fn spop(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    if args.len() > 1 {
        return args.finish();
    }
    let count = pop_count(args)?;
    let Some(mut set) = db.write::<Set>(key)?.filter(|_| count != Some(0)) else {
        match count {
            Some(_) => reply.set(0),
            None => reply.null(),
        }
        return Ok(());
    };
    let (len, mut rng) = (set.get().len(), set.rng());
    if count.is_some_and(|count| count >= len) {
        reply_members(reply, set.get());
        set.set_bytes(&[]);
        set.count_changes(len);
        set.commit("spop");
        db.rewrite_if_changed(&[&"DEL", &key]);
        return Ok(());
    }
    if let Some(count) = count {
        reply.set(count);
    }
    let mut members: Vec<Box<[u8]>> = Vec::new();
    for popped in 0..count.unwrap_or(1) {
        let position = rng.usize(..len - popped);
        let member = set.get().nth(position);
        reply.bulk(member);
        members.extend(set.is_recording().then(|| Box::from(&*member)));
        set.remove_nth(position);
    }
    set.count_changes(count.unwrap_or(1));
    set.commit("spop");
    for batch in members.chunks(BATCH) {
        db.rewrite_if_changed(&[&"SREM", &key, &batch]);
    }
    Ok(())
}

/// SRANDMEMBER key [count]
fn srandmember(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, mut rng) = (args.key()?, db.rng());
    match args.len() {
        0 => reply.bulk_or_null(
            db.read::<Set>(key)?
                .map(|set| set.nth(rng.usize(..set.len()))),
        ),
        1 => {
            let (count, set) = (Count::parse(&mut args)?, read(db, key)?);
            let member = set.by_position();
            count.reply(reply, set.len(), rng, |reply, position| {
                reply.bulk(member(position))
            })?;
        }
        _ => args.finish()?,
    }
    Ok(())
}

/// SSCAN key cursor [MATCH pattern] [COUNT count]
fn sscan(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, cursor) = (args.key()?, scan::cursor(&mut args)?);
    let Some(set) = db.read::<Set>(key)? else {
        scan::reply_with(reply, 0, |_| 0);
        return Ok(());
    };
    let options = ScanOptions::parse(args, |_| Ok(false))?;
    let (mut members, next) = set.scan(cursor, options.count);
    members.retain(|member| options.matches(member));
    scan::reply_with(reply, next, |reply| {
        members.iter().for_each(|member| reply.bulk(member));
        members.len()
    });
    Ok(())
}
