//! Count-Min Sketch commands.

use tessera_protocol::{Reply, parse_integer};

use super::{
    after, check_depth, check_work, ensure, integer, probe, proportion, read, read_sources, reader,
    size, store, within, write_counts, writer,
};
use crate::command::growth::any_size;
use crate::types::count_min::{CountMin, dimensions};
use crate::types::sketch::{Grid, Lookahead};
use crate::{Args, Command, CommandError, CommandResult, Db, KeyFlags as K};

pub(crate) static COMMANDS: &[Command] = &[
    writer("cms.initbydim", 4, initbydim)
        .grows_by(any_size)
        .categories(&["fast"])
        .doc(
            "key width depth",
            "Makes a Count-Min Sketch of a given size.",
        ),
    writer("cms.initbyprob", 4, initbyprob)
        .grows_by(any_size)
        .categories(&["fast"])
        .doc(
            "key error probability",
            "Makes a Count-Min Sketch of a given accuracy.",
        ),
    writer("cms.incrby", -4, incrby).doc(
        "key item increment [item increment ...]",
        "Raises items' counts in a Count-Min Sketch.",
    ),
    reader("cms.query", -3, query).doc(
        "key item [item ...]",
        "Estimates items' counts, never too low.",
    ),
    writer("cms.merge", -4, merge).key_finder(merge_keys).doc(
        "destination numkeys source [source ...] [WEIGHTS weight [weight ...]]",
        "Sets a Count-Min Sketch to the weighted sum of others.",
    ),
    reader("cms.info", 2, info)
        .categories(&["fast"])
        .doc("key", "Describes a Count-Min Sketch."),
];

const MISSING: CommandError = CommandError::Message("CMS: key does not exist");
const EXISTS: &str = "CMS: key already exists";

/// CMS.INITBYDIM key width depth
fn initbydim(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    ensure(db.probe(key).is_none(), EXISTS)?;
    let width = size(args.arg()?, 1..=usize::MAX, "CMS: invalid width")?;
    let depth = size(args.arg()?, 1..=usize::MAX, "CMS: invalid depth")?;
    store(db, key, build(db, width, depth)?, "cms.initbydim");
    reply.ok();
    Ok(())
}

/// CMS.INITBYPROB key error probability
fn initbyprob(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    ensure(db.probe(key).is_none(), EXISTS)?;
    let error = proportion(args.arg()?, "CMS: invalid overestimation value")?;
    let probability = proportion(args.arg()?, "CMS: invalid prob value")?;
    let (width, depth) = dimensions(error, probability);
    store(db, key, build(db, width, depth)?, "cms.initbyprob");
    reply.ok();
    Ok(())
}

fn build(db: &Db, width: usize, depth: usize) -> CommandResult<CountMin> {
    let bytes = Grid::<u32>::bytes_for(width, depth);
    db.check_allocation(bytes.ok_or(CommandError::Message("CMS: invalid init arguments"))?)?;
    check_depth(depth)?;
    Ok(CountMin::new(width, depth))
}

/// CMS.INCRBY key item increment [item increment ...]
fn incrby(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, pairs) = (args.key()?, args.pairs().ok_or(CommandError::WrongArity)?);
    let mut guard = db.write::<CountMin>(key)?.ok_or(MISSING)?;
    let sketch = guard.sketch();
    let increment = |text| {
        let value = integer(text, "CMS: Cannot parse number")?;
        u64::try_from(value).map_err(|_| CommandError::Message("CMS: Number cannot be negative"))
    };
    let mut steps = 0;
    for (item, text) in pairs.clone() {
        increment(text)?;
        steps += sketch.grid().steps(item);
    }
    check_work(1, steps)?;
    reply.array(pairs.len());
    let mut pairs = Lookahead::new(pairs);
    while let Some((item, text)) = pairs.next(|(item, text)| (sketch.grid().locate(item), text)) {
        match sketch.increment(item, increment(text)?) {
            u32::MAX => reply.error("CMS: INCRBY overflow"),
            estimate => reply.integer(estimate.into()),
        }
    }
    guard.commit("cms.incrby");
    Ok(())
}

/// CMS.QUERY key item [item ...]
fn query(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let sketch: &CountMin = read(db, args.key()?)?.ok_or(MISSING)?;
    check_work(1, args.map(|item| sketch.grid().steps(item)).sum())?;
    reply.array(args.len());
    let mut items = Lookahead::new(args);
    while let Some(item) = items.next(|item| sketch.grid().locate(item)) {
        reply.integer(sketch.estimate(item).into());
    }
    Ok(())
}

/// The module declares only the destination, but routing and access checks need the sources too.
fn merge_keys(args: Args, found: &mut dyn FnMut(usize, K)) -> Option<()> {
    found(0, K::RW);
    let count = args.get(1).and_then(parse_integer).unwrap_or(0);
    let sources = (2..args.len()).take(count.try_into().unwrap_or(0));
    sources.for_each(|index| found(index, K::RO));
    Some(())
}

/// CMS.MERGE destination numkeys source [source ...] [WEIGHTS weight [weight ...]]
fn merge(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let grid = probe::<CountMin>(db, key)?.ok_or(MISSING)?.grid();
    let (width, depth, bytes) = (grid.width(), grid.depth(), size_of_val(&*grid.cells));
    let (keys, weights) = merge_sources(args)?;
    // Adding up counters in order is about four times as quick as the usual step.
    check_work(keys.len(), width * depth / 4)?;
    db.check_allocation(bytes)?;
    let sources = read_sources::<CountMin>(db, keys, MISSING)?;
    let fits =
        |source: &&CountMin| (source.grid().width(), source.grid().depth()) == (width, depth);
    ensure(sources.iter().all(fits), "CMS: width/depth is not equal")?;
    let weighted: Vec<_> = sources.into_iter().zip(weights).collect();
    let merged = CountMin::merged(&weighted).ok_or(CommandError::Message("CMS: MERGE overflow"))?;
    let mut destination = db.write(key)?.ok_or(MISSING)?;
    destination.set_object(merged);
    destination.commit("cms.merge");
    reply.ok();
    Ok(())
}

/// numkeys source [source ...] [WEIGHTS weight [weight ...]]
fn merge_sources(mut args: Args) -> CommandResult<(Args, Vec<i64>)> {
    let count = integer(args.arg()?, "CMS: invalid numkeys")?;
    let count = within(
        count,
        1..=usize::MAX,
        "CMS: Number of keys must be positive",
    )?;
    let miscounted = CommandError::Message(match after(args, "WEIGHTS") {
        Some(_) => "CMS: wrong number of keys/weights",
        None => "CMS: wrong number of keys",
    });
    let Some(keys) = args.split_off(count) else {
        return Err(miscounted);
    };
    if args.is_empty() {
        return Ok((keys, vec![1; count]));
    }
    if !args.keyword("WEIGHTS") || args.len() != count {
        return Err(miscounted);
    }
    let weights = args.map(|text| integer(text, "CMS: invalid weight value"));
    Ok((keys, weights.collect::<CommandResult<_>>()?))
}

/// CMS.INFO key
fn info(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let sketch: &CountMin = read(db, args.key()?)?.ok_or(MISSING)?;
    let fields = [
        ("width", sketch.grid().width()),
        ("depth", sketch.grid().depth()),
        ("count", sketch.total() as usize),
    ];
    reply.map(fields.len());
    write_counts(reply, &fields);
    Ok(())
}
