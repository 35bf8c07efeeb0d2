//! Intersections, unions and differences of sets.

use foldhash::HashSet;
use tessera_protocol::Reply;

use crate::db::Expiry;
use crate::types::set::{Member, Set, as_integers};
use crate::value::Stored;
use crate::{Args, CommandError, CommandResult, Db, Event, EventClass};

type Operand<'a> = Stored<'a, Set>;
/// Gives the distinct members of the result. There is at least one operand.
type Operation = for<'a> fn(Vec<Operand<'a>>) -> Vec<Member<'a>>;

fn operands<'a>(db: &'a mut Db, keys: Args) -> CommandResult<Vec<Operand<'a>>> {
    let sets = db.read_all::<Set>(keys)?.into_iter();
    Ok(sets.map(|set| set.unwrap_or(Operand::EMPTY)).collect())
}

fn common(mut sets: Vec<Operand<'_>>) -> impl Iterator<Item = Member<'_>> {
    sets.sort_by_cached_key(|set| set.len());
    (sets[0].iter()).filter(move |member| sets[1..].iter().all(|set| set.contains(member)))
}

fn intersection(sets: Vec<Operand>) -> Vec<Member> {
    common(sets).collect()
}

fn union(sets: Vec<Operand>) -> Vec<Member> {
    let mut seen = HashSet::default();
    (sets.into_iter().flat_map(Operand::iter))
        .filter(|member| seen.insert(*member))
        .collect()
}

fn difference(sets: Vec<Operand>) -> Vec<Member> {
    // Each other set costs the lesser of its own size and the first one's.
    let len = sets[0].len();
    let (large, small): (Vec<Operand>, Vec<_>) =
        sets[1..].iter().partition(|set| set.len() * 4 >= len);
    let excluded: HashSet<_> = small.into_iter().flat_map(Operand::iter).collect();
    (sets[0].iter())
        .filter(|member| {
            !excluded.contains(member) && !large.iter().any(|set| set.contains(member))
        })
        .collect()
}

fn combine(db: &mut Db, keys: Args, reply: &mut Reply, operation: Operation) -> CommandResult {
    let settings = db.settings().clone();
    let members = operation(operands(db, keys)?);
    reply.set(members.len());
    match as_integers(&members, &settings) {
        Some(ascending) => ascending
            .into_iter()
            .for_each(|value| reply.bulk(Member::from(value))),
        None => members.iter().for_each(|member| reply.bulk(member)),
    }
    Ok(())
}

fn store(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    operation: Operation,
    event: &'static str,
) -> CommandResult {
    let (destination, settings, rng) = (args.key()?, db.settings().clone(), db.rng());
    let members = operation(operands(db, args)?);
    reply.count(members.len());
    if members.is_empty() {
        db.remove(destination);
    } else {
        let value = Set::value_of(&members, &settings, rng);
        db.store(
            destination,
            value,
            Expiry::Never,
            Event::new(EventClass::SET, event),
        );
    }
    Ok(())
}

/// SINTER key [key ...]
pub(super) fn sinter(db: &mut Db, keys: Args, reply: &mut Reply) -> CommandResult {
    combine(db, keys, reply, intersection)
}

/// SUNION key [key ...]
pub(super) fn sunion(db: &mut Db, keys: Args, reply: &mut Reply) -> CommandResult {
    combine(db, keys, reply, union)
}

/// SDIFF key [key ...]
pub(super) fn sdiff(db: &mut Db, keys: Args, reply: &mut Reply) -> CommandResult {
    combine(db, keys, reply, difference)
}

/// SINTERSTORE destination key [key ...]
pub(super) fn sinterstore(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    store(db, args, reply, intersection, "sinterstore")
}

/// SUNIONSTORE destination key [key ...]
pub(super) fn sunionstore(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    store(db, args, reply, union, "sunionstore")
}

/// SDIFFSTORE destination key [key ...]
pub(super) fn sdiffstore(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    store(db, args, reply, difference, "sdiffstore")
}

/// SINTERCARD numkeys key [key ...] [LIMIT limit]
pub(super) fn sintercard(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let count = args.at_least(1, "ERR numkeys should be greater than 0")?;
    let keys = args.split_off(count).ok_or(CommandError::Message(
        "ERR Number of keys can't be greater than number of args",
    ))?;
    let mut limit = 0;
    while args.keyword("LIMIT") {
        limit = args.at_least(0, "ERR LIMIT can't be negative")?;
    }
    args.finish()?;
    let limit = if limit == 0 { usize::MAX } else { limit };
    reply.count(common(operands(db, keys)?).take(limit).count());
    Ok(())
}
