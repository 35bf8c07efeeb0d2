//! Top-K commands.

use tessera_protocol::Reply;

use super::{
    abbreviates, check_arity, check_depth, check_work, double, ensure, read, reader, size, store,
    write_counts, writer,
};
use crate::command::growth::any_size;
use crate::types::sketch::Lookahead;
use crate::types::top_k::{MAX_K, TopK};
use crate::{Args, Command, CommandError, CommandResult, Db};

pub(crate) static COMMANDS: &[Command] = &[
    writer("topk.reserve", -3, reserve)
        .grows_by(any_size)
        .categories(&["fast"])
        .doc(
            "key topk [width depth decay]",
            "Makes an empty Top-K sketch.",
        ),
    writer("topk.add", -3, add).doc(
        "key item [item ...]",
        "Counts items once each, and reports those that they expel from the top.",
    ),
    writer("topk.incrby", -4, incrby).doc(
        "key item increment [item increment ...]",
        "Raises items' counts, and reports those that they expel from the top.",
    ),
    reader("topk.query", -3, query).doc(
        "key item [item ...]",
        "Tells for each item whether it is in the top.",
    ),
    reader("topk.count", -3, count).doc(
        "key item [item ...]",
        "Estimates items' counts in a Top-K sketch.",
    ),
    reader("topk.list", -2, list).doc(
        "key [WITHCOUNT]",
        "Lists the top items, most frequent first.",
    ),
    reader("topk.info", 2, info)
        .categories(&["fast"])
        .doc("key", "Describes a Top-K sketch."),
];

const MISSING: CommandError = CommandError::Message("TopK: key does not exist");
const BAD_DECAY: &str = "TopK: invalid decay value. must be '<= 1' & '> 0'";

const MAX_INCREMENT: usize = 100_000;
/// The module's text has this gap.
const BAD_INCREMENT: &str = concat!(
    "TopK: increment must be an integer greater or equal to 0",
    "                            ",
    "and smaller or equal to 100,000"
);

/// TOPK.RESERVE key topk [width depth decay]
fn reserve(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    check_arity(matches!(args.len(), 2 | 5))?;
    let key = args.key()?;
    ensure(db.probe(key).is_none(), "TopK: key already exists")?;
    let positive = |text, error| size(text, 1..=u32::MAX as usize, error);
    let k = positive(args.arg()?, "TopK: invalid k")?;
    let (mut width, mut depth, mut decay) = (8, 7, 0.9);
    if !args.is_empty() {
        width = positive(args.arg()?, "TopK: invalid width")?;
        depth = positive(args.arg()?, "TopK: invalid depth")?;
        decay = double(args.arg()?, BAD_DECAY)?;
        ensure(decay > 0.0 && decay <= 1.0, BAD_DECAY)?;
    }
    if k > MAX_K {
        return Err(format!("ERR k is above the limit of {MAX_K}").into());
    }
    check_depth(depth)?;
    db.check_allocation(TopK::bytes_for(k, width, depth))?;
    store(db, key, TopK::new(k, width, depth, decay), "topk.reserve");
    reply.ok();
    Ok(())
}

/// TOPK.ADD key item [item ...]
fn add(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    add_all(db, key, args.map(|item| (item, Some(1))), "topk.add", reply)
}

/// TOPK.INCRBY key item increment [item increment ...]
fn incrby(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, pairs) = (args.key()?, args.pairs().ok_or(CommandError::WrongArity)?);
    let pairs = pairs.map(|(item, text)| {
        let increment = size(text, 0..=MAX_INCREMENT, BAD_INCREMENT);
        (item, increment.ok().map(|increment| increment as u32))
    });
    add_all(db, key, pairs, "topk.incrby", reply)
}

/// An item without a valid increment gets an error in its place in the reply.
fn add_all<'a>(
    db: &mut Db,
    key: &[u8],
    pairs: impl ExactSizeIterator<Item = (&'a [u8], Option<u32>)> + Clone,
    event: &'static str,
    reply: &mut Reply,
) -> CommandResult {
    let mut guard = db.write::<TopK>(key)?.ok_or(MISSING)?;
    let sketch = guard.sketch();
    let steps = (pairs.clone()).map(|(item, by)| sketch.steps(item, by.unwrap_or(0)));
    check_work(1, steps.sum())?;
    reply.array(pairs.len());
    let (mut pairs, mut changed) = (Lookahead::new(pairs), false);
    while let Some((item, increment)) = pairs.next(|(item, by)| (sketch.grid().locate(item), by)) {
        match increment {
            Some(increment) => reply.bulk_or_null(sketch.add(item, increment)),
            None => reply.error(BAD_INCREMENT),
        }
        changed |= increment.is_some();
    }
    if changed {
        guard.commit(event);
    }
    Ok(())
}

/// TOPK.QUERY key item [item ...]
fn query(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let sketch: &TopK = read(db, args.key()?)?.ok_or(MISSING)?;
    reply.array(args.len());
    args.for_each(|item| reply.boolean(sketch.contains(item)));
    Ok(())
}

/// TOPK.COUNT key item [item ...]
fn count(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let sketch: &TopK = read(db, args.key()?)?.ok_or(MISSING)?;
    check_work(1, args.map(|item| sketch.grid().steps(item)).sum())?;
    reply.array(args.len());
    let mut items = Lookahead::new(args);
    while let Some(item) = items.next(|item| sketch.grid().locate(item)) {
        reply.integer(sketch.count(item).into());
    }
    Ok(())
}

/// TOPK.LIST key [WITHCOUNT]
fn list(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    check_arity(args.len() <= 2)?;
    let (key, option) = (args.key()?, args.next());
    let is_known = option.is_none_or(|text| abbreviates(text, "WITHCOUNT"));
    ensure(is_known, "WITHCOUNT keyword expected")?;
    let top = read::<TopK>(db, key)?.ok_or(MISSING)?.list();
    reply.array(top.len() * if option.is_some() { 2 } else { 1 });
    for (item, count) in top {
        reply.bulk(item);
        if option.is_some() {
            reply.integer(count.into());
        }
    }
    Ok(())
}

/// TOPK.INFO key
fn info(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let sketch: &TopK = read(db, args.key()?)?.ok_or(MISSING)?;
    let (width, depth) = (sketch.grid().width(), sketch.grid().depth());
    reply.map(4);
    write_counts(
        reply,
        &[("k", sketch.k()), ("width", width), ("depth", depth)],
    );
    reply.status("decay");
    reply.double(sketch.decay());
    Ok(())
}
