//! t-digest commands.

use tessera_protocol::Reply;

use super::{
    check_arity, check_work, double, ensure, integer, probe, read, read_sources, reader, store,
    within, write_counts, writer,
};
use crate::command::growth::any_size;
use crate::types::t_digest::{Curve, MAX_COMPRESSION, Overflow, TDigest, capacity};
use crate::{Args, Command, CommandError, CommandResult, Db, Handler, KeyFlags as K, KeySpec};

const fn estimator(name: &'static str, arity: i32, handler: Handler) -> Command {
    reader(name, arity, handler).categories(&["fast"])
}

pub(crate) static COMMANDS: &[Command] = &[
    writer("tdigest.create", -2, create)
        .grows_by(any_size)
        .categories(&["fast"])
        .doc("key [COMPRESSION compression]", "Makes an empty t-digest."),
    writer("tdigest.reset", 2, reset)
        .categories(&["fast"])
        .doc("key", "Empties a t-digest."),
    writer("tdigest.add", -3, add).doc("key value [value ...]", "Adds observations to a t-digest."),
    writer("tdigest.merge", -4, merge)
        .keys(&[KeySpec::at(1, K::RW), KeySpec::counted(2, 1, K::RO)])
        .doc(
            "destination numkeys source [source ...] [COMPRESSION compression] [OVERRIDE]",
            "Adds to a t-digest the observations of others.",
        ),
    estimator("tdigest.min", 2, |db, args, reply| {
        extreme(db, args, reply, |(min, _)| min)
    })
    .doc("key", "Gets the least observation."),
    estimator("tdigest.max", 2, |db, args, reply| {
        extreme(db, args, reply, |(_, max)| max)
    })
    .doc("key", "Gets the greatest observation."),
    estimator("tdigest.quantile", -3, quantile).doc(
        "key quantile [quantile ...]",
        "Estimates the values below which given fractions of the observations lie.",
    ),
    estimator("tdigest.cdf", -3, cdf).doc(
        "key value [value ...]",
        "Estimates the fractions of the observations that lie below given values.",
    ),
    estimator("tdigest.rank", -3, rank::<false>).doc(
        "key value [value ...]",
        "Estimates values' ranks, from the least observation.",
    ),
    estimator("tdigest.revrank", -3, rank::<true>).doc(
        "key value [value ...]",
        "Estimates values' ranks, from the greatest observation.",
    ),
    estimator("tdigest.byrank", -3, byrank::<false>).doc(
        "key rank [rank ...]",
        "Estimates the values at ranks, from the least observation.",
    ),
    estimator("tdigest.byrevrank", -3, byrank::<true>).doc(
        "key rank [rank ...]",
        "Estimates the values at ranks, from the greatest observation.",
    ),
    reader("tdigest.trimmed_mean", 4, trimmed_mean).doc(
        "key low_cut_quantile high_cut_quantile",
        "Estimates the mean of the observations between two quantiles.",
    ),
    estimator("tdigest.info", 2, info).doc("key", "Describes a t-digest."),
];

const MISSING: CommandError = CommandError::Message("ERR T-Digest: key does not exist");
const WRONG_KEYWORD: &str = "ERR T-Digest: wrong keyword";
const DEFAULT_COMPRESSION: usize = 100;

impl From<Overflow> for CommandError {
    fn from(_: Overflow) -> Self {
        Self::Message("ERR T-Digest: overflow detected")
    }
}

fn compression(text: &[u8]) -> CommandResult<usize> {
    let compression = within(
        integer(text, "ERR T-Digest: error parsing compression parameter")?,
        1..=usize::MAX,
        "ERR T-Digest: compression parameter needs to be a positive integer",
    )?;
    if compression > MAX_COMPRESSION {
        return Err(
            format!("ERR T-Digest: compression is above the limit of {MAX_COMPRESSION}").into(),
        );
    }
    Ok(compression)
}

/// TDIGEST.CREATE key [COMPRESSION compression]
fn create(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    check_arity(matches!(args.len(), 1 | 3))?;
    let key = args.key()?;
    let is_free = probe::<TDigest>(db, key)?.is_none();
    ensure(is_free, "ERR T-Digest: key already exists")?;
    ensure(
        args.is_empty() || args.keyword("COMPRESSION"),
        WRONG_KEYWORD,
    )?;
    let compression = args.next().map_or(Ok(DEFAULT_COMPRESSION), compression)?;
    db.check_allocation(TDigest::bytes_for(compression))?;
    store(db, key, TDigest::new(compression), "tdigest.create");
    reply.ok();
    Ok(())
}

/// TDIGEST.RESET key
fn reset(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let mut digest = db.write::<TDigest>(args.key()?)?.ok_or(MISSING)?;
    let compression = digest.sketch().compression();
    digest.set_object(TDigest::new(compression));
    digest.commit("tdigest.reset");
    reply.ok();
    Ok(())
}

/// TDIGEST.ADD key value [value ...]
fn add(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let mut digest = db.write::<TDigest>(args.key()?)?.ok_or(MISSING)?;
    let observation = |text| {
        let value = double(text, "ERR T-Digest: error parsing val parameter")?;
        ensure(
            value.is_finite(),
            "ERR T-Digest: val parameter needs to be a finite number",
        )
        .map(|()| value)
    };
    // The usual single value needs no allocation.
    let values: &[f64] = match args.len() {
        1 => &[observation(args.arg()?)?],
        _ => &args.map(observation).collect::<CommandResult<Vec<_>>>()?,
    };
    digest.sketch().add(values)?;
    digest.commit("tdigest.add");
    reply.ok();
    Ok(())
}

/// TDIGEST.MERGE destination numkeys source [source ...] [COMPRESSION compression] [OVERRIDE]
fn merge(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    /// Sorting and joining costs about this much for each unit of compression.
    const STEPS_PER_NODE: usize = 8;
    let key = args.key()?;
    let count = within(
        integer(args.arg()?, "ERR T-Digest: error parsing numkeys")?,
        1..=usize::MAX,
        "ERR T-Digest: numkeys needs to be a positive integer",
    )?;
    let keys = args.split_off(count).ok_or(CommandError::WrongArity)?;
    let (mut chosen, mut overrides) = (None, false);
    while !args.is_empty() {
        if args.keyword("COMPRESSION") {
            chosen = Some(compression(args.next().ok_or(CommandError::WrongArity)?)?);
        } else {
            ensure(args.keyword("OVERRIDE"), WRONG_KEYWORD)?;
            overrides = true;
        }
    }
    let mut allowance = db.allowance();
    let kept = probe::<TDigest>(db, key)?.filter(|_| !overrides).cloned();
    let sources = read_sources::<TDigest>(db, keys, MISSING)?;
    let highest = (sources.iter()).fold(0, |highest, source| source.compression().max(highest));
    let compression = (chosen.or(kept.as_ref().map(TDigest::compression))).unwrap_or(highest);
    check_work(count, compression.max(highest) * STEPS_PER_NODE)?;
    allowance.take(TDigest::bytes_for(compression))?;
    let mut merged = TDigest::new(compression);
    for source in kept.iter().chain(sources) {
        merged.merge(source)?;
    }
    store(db, key, merged, "tdigest.merge");
    reply.ok();
    Ok(())
}

/// TDIGEST.MIN key, and TDIGEST.MAX
fn extreme(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    end: fn((f64, f64)) -> f64,
) -> CommandResult {
    let digest: &TDigest = read(db, args.key()?)?.ok_or(MISSING)?;
    reply.double(digest.range().map_or(f64::NAN, end));
    Ok(())
}

/// Answers each argument after the key from the digest's curve, which an empty digest lacks.
fn estimate_each(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    answer: impl Fn(Option<&Curve>, &[u8], &mut Reply) -> CommandResult,
) -> CommandResult {
    let curve = read::<TDigest>(db, args.key()?)?.ok_or(MISSING)?.curve();
    reply.array(args.len());
    args.try_for_each(|text| answer(curve, text, reply))
}

/// TDIGEST.QUANTILE key quantile [quantile ...]
fn quantile(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    estimate_each(db, args, reply, |curve, text, reply| {
        let fraction = double(text, "ERR T-Digest: error parsing quantile")?;
        ensure(
            (0.0..=1.0).contains(&fraction),
            "ERR T-Digest: quantile should be in [0,1]",
        )?;
        reply.double(curve.map_or(f64::NAN, |curve| curve.quantile(fraction)));
        Ok(())
    })
}

/// TDIGEST.CDF key value [value ...]
fn cdf(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    estimate_each(db, args, reply, |curve, text, reply| {
        let value = double(text, "ERR T-Digest: error parsing cdf")?;
        reply.double(curve.map_or(f64::NAN, |curve| curve.cdf(value)));
        Ok(())
    })
}

/// TDIGEST.RANK key value [value ...], and TDIGEST.REVRANK
fn rank<const REVERSED: bool>(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    estimate_each(db, args, reply, |curve, text, reply| {
        let value = double(text, "ERR T-Digest: error parsing value")?;
        reply.integer(curve.map_or(-2, |curve| curve.rank(value, REVERSED)));
        Ok(())
    })
}

/// TDIGEST.BYRANK key rank [rank ...], and TDIGEST.BYREVRANK
fn byrank<const REVERSED: bool>(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    estimate_each(db, args, reply, |curve, text, reply| {
        let rank = integer(text, "ERR T-Digest: error parsing rank")?;
        ensure(rank >= 0, "ERR T-Digest: rank needs to be non negative")?;
        reply.double(curve.map_or(f64::NAN, |curve| curve.by_rank(rank as u64, REVERSED)));
        Ok(())
    })
}

/// TDIGEST.TRIMMED_MEAN key low_cut_quantile high_cut_quantile
fn trimmed_mean(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let digest: &TDigest = read(db, args.key()?)?.ok_or(MISSING)?;
    let low = double(
        args.arg()?,
        "ERR T-Digest: error parsing low_cut_percentile",
    )?;
    let high = double(
        args.arg()?,
        "ERR T-Digest: error parsing high_cut_percentile",
    )?;
    ensure(
        [low, high].iter().all(|cut| (0.0..=1.0).contains(cut)),
        "ERR T-Digest: low_cut_percentile and high_cut_percentile should be in [0,1]",
    )?;
    ensure(
        low < high,
        "ERR T-Digest: low_cut_percentile should be lower than high_cut_percentile",
    )?;
    reply.double((digest.curve()).map_or(f64::NAN, |curve| curve.trimmed_mean(low, high)));
    Ok(())
}

/// TDIGEST.INFO key
fn info(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let digest: &TDigest = read(db, args.key()?)?.ok_or(MISSING)?;
    let (tally, capacity) = (digest.tally(), capacity(digest.compression()));
    let fields = [
        ("Compression", digest.compression()),
        ("Capacity", capacity),
        ("Merged nodes", tally.merged_nodes),
        ("Unmerged nodes", digest.nodes() - tally.merged_nodes),
        ("Merged weight", tally.merged_weight as usize),
        (
            "Unmerged weight",
            (tally.weight - tally.merged_weight) as usize,
        ),
        ("Observations", tally.weight as usize),
        ("Total compressions", tally.compressions),
        // RedisBloom's figure, so that it compares across servers. MEMORY USAGE has the cost here.
        ("Memory usage", 80 + 16 * capacity),
    ];
    reply.map(fields.len());
    write_counts(reply, &fields);
    Ok(())
}
