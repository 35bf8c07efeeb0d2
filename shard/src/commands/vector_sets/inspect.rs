//! The commands that read a vector set without a search.

use std::ops::{Bound, RangeBounds};

use tessera_protocol::{Aggregate, Reply};
use tessera_vectors::{Node, Projection, Quantisation};
use xxhash_rust::xxh3::xxh3_64;

use super::read;
use crate::commands::random::Count;
use crate::types::vector_set::VectorSet;
use crate::{Args, CommandError, CommandResult, Db};

/// The element that the next two arguments name.
fn find<'d>(db: &'d mut Db, mut args: Args) -> CommandResult<Option<(&'d VectorSet, Node)>> {
    let (set, name) = (read(db, args.key()?)?, args.arg()?);
    Ok(set.and_then(|set| Some((set, set.find(name)?))))
}

fn name_of(quantisation: Quantisation) -> &'static str {
    match quantisation {
        Quantisation::None => "f32",
        Quantisation::Q8 => "int8",
        Quantisation::Binary => "bin",
    }
}

/// VCARD key
pub(super) fn vcard(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.count(read(db, args.key()?)?.map_or(0, VectorSet::len));
    Ok(())
}

/// VDIM key
pub(super) fn vdim(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let set = read(db, args.key()?)?.ok_or(CommandError::Message("ERR key does not exist"))?;
    reply.count(set.dimension());
    Ok(())
}

/// VISMEMBER key element
pub(super) fn vismember(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    reply.boolean(find(db, args)?.is_some());
    Ok(())
}

/// VGETATTR key element
pub(super) fn vgetattr(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    reply.bulk_or_null(
        find(db, args)?.and_then(|(set, node)| set.element(node).attributes.as_ref()),
    );
    Ok(())
}

/// VEMB key element [RAW]
pub(super) fn vemb(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    if !args.skip(2).all(|word| word.eq_ignore_ascii_case(b"RAW")) {
        return Err(CommandError::Message("ERR invalid option"));
    }
    match find(db, args)? {
        None => reply.null(),
        Some((set, node)) if args.len() == 2 => {
            reply.array(set.dimension());
            (set.numbers(node).into_iter()).for_each(|number| reply.double(number.into()));
        }
        Some((set, node)) => {
            let (reader, has_scale) = (set.graph().read(), set.quantisation == Quantisation::Q8);
            let vector = reader.vector(node).expect("an element has a node");
            reply.array(3 + usize::from(has_scale));
            reply.status(name_of(set.quantisation));
            reply.bulk(&vector.bytes);
            reply.double(set.element(node).norm.into());
            if has_scale {
                reply.double(vector.scale.into());
            }
        }
    }
    Ok(())
}

/// VLINKS key element [WITHSCORES]
pub(super) fn vlinks(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let names = args.split_off(2).ok_or(CommandError::WrongArity)?;
    let with_scores = args.keyword("WITHSCORES");
    args.finish().or(Err(CommandError::WrongArity))?;
    let Some((set, node)) = find(db, names)? else {
        reply.null();
        return Ok(());
    };
    let reader = set.graph().read();
    let (vector, level) =
        (reader.vector(node).zip(reader.level(node))).expect("an element has a node");
    reply.array(level + 1);
    for links in (0..=level).rev().map(|layer| reader.links(node, layer)) {
        match with_scores {
            true => reply.map(links.len()),
            false => reply.array(links.len()),
        }
        for other in links {
            reply.bulk(&set.element(other).name);
            if with_scores {
                let distance = reader
                    .distance(&vector, other)
                    .expect("links lead to elements");
                reply.double(((1.0 - distance / 2.0) as f32).into());
            }
        }
    }
    Ok(())
}

/// VINFO key
pub(super) fn vinfo(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let Some(set) = read(db, key)? else {
        reply.null_array();
        return Ok(());
    };
    let numbers = [
        ("hnsw-m", set.graph().m()),
        ("vector-dim", set.dimension()),
        (
            "projection-input-dim",
            set.projection
                .as_ref()
                .map_or(0, Projection::input_dimension),
        ),
        ("size", set.len()),
        ("max-level", set.graph().read().top_level()),
        ("attributes-count", set.with_attributes()),
        // A count of the sets made so far would depend on how they are spread over shards.
        ("vset-uid", (xxh3_64(key) >> 33) as usize),
        ("hnsw-max-node-uid", set.insertions as usize),
    ];
    reply.map(1 + numbers.len());
    reply.status("quant-type");
    reply.status(name_of(set.quantisation));
    for (name, number) in numbers {
        reply.status(name);
        reply.count(number);
    }
    Ok(())
}

/// VRANDMEMBER key [count]
pub(super) fn vrandmember(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, mut rng) = (args.key()?, db.rng());
    if args.is_empty() {
        let set = read(db, key)?;
        reply.bulk_or_null(set.map(|set| &set.element(rng.u32(..set.len() as Node)).name));
        return Ok(());
    }
    if args.len() > 1 {
        return Err(CommandError::WrongArity);
    }
    let wanted = { args }.integer().or(Err(CommandError::Message(
        "ERR COUNT value is not an integer",
    )))?;
    match if wanted == 0 { None } else { read(db, key)? } {
        Some(set) => Count::parse(&mut args)?.reply(reply, set.len(), rng, |reply, position| {
            reply.bulk(&set.element(position as Node).name)
        })?,
        None => reply.array(0),
    }
    Ok(())
}

/// One end of a range, whose sign for no limit is `unlimited`. The other sign gives nothing.
fn bound<'a>(
    text: &'a [u8],
    unlimited: u8,
    error: &'static str,
) -> CommandResult<Option<Bound<&'a [u8]>>> {
    match text {
        [sign @ (b'-' | b'+')] => Ok((*sign == unlimited).then_some(Bound::Unbounded)),
        [b'[', _, ..] => Ok(Some(Bound::Included(&text[1..]))),
        [b'(', _, ..] => Ok(Some(Bound::Excluded(&text[1..]))),
        _ => Err(CommandError::Message(error)),
    }
}

/// VRANGE key start end [count]
pub(super) fn vrange(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, start, end) = (args.key()?, args.arg()?, args.arg()?);
    let count = match args.len() {
        0 => -1,
        1 => args
            .integer()
            .or(Err(CommandError::Message("ERR invalid COUNT value")))?,
        _ => return Err(CommandError::WrongArity),
    };
    let start = bound(start, b'-', "ERR invalid start range format")?;
    let end = bound(end, b'+', "ERR invalid end range format")?;
    let (start, end) = start.zip(end).ok_or(CommandError::Message(
        "ERR '-' can only be used as first argument, '+' only as second",
    ))?;
    let names = read(db, key)?
        .into_iter()
        .flat_map(|set| set.names_from(start));
    let is_in_range = |name: &&[u8]| RangeBounds::<[u8]>::contains(&(Bound::Unbounded, end), *name);
    let names = names
        .take_while(is_in_range)
        .take(count.try_into().unwrap_or(usize::MAX));
    reply.counted(Aggregate::Array, |reply| {
        names.inspect(|name| reply.bulk(name)).count()
    });
    Ok(())
}
