//! Reading one series, and the options of a range.

use std::ops::RangeInclusive;

use arrayvec::ArrayVec;
use tessera_protocol::{Reply, parse_double};

use super::{after, ensure, integer, parse_time, read, replies, rules};
use crate::types::time_series::aggregator::{Aggregator, Buckets};
use crate::types::time_series::query::{Aggregation, MAX_AGGREGATORS, MAX_FILLED, Query, View};
use crate::types::time_series::settings::meaning;
use crate::types::time_series::{MAX_TIME, Series};
use crate::{Args, CommandError, CommandResult, Db};

/// Further times of FILTER_BY_TS are ignored.
const MAX_TIMES: usize = 128;

pub(super) fn parse_bounds(args: &mut Args) -> CommandResult<(u64, u64)> {
    let mut bound = |(word, extreme), message| match args.keyword(word) {
        true => Ok(extreme),
        false => (args.next().and_then(parse_time)).ok_or(CommandError::Message(message)),
    };
    Ok((
        bound(("-", 0), "ERR TSDB: wrong fromTimestamp")?,
        bound(("+", MAX_TIME), "ERR TSDB: wrong toTimestamp")?,
    ))
}

/// What follows AGGREGATION: the aggregators and the duration of a bucket.
pub(super) fn parse_aggregation(
    args: &mut Args,
) -> CommandResult<(ArrayVec<Aggregator, MAX_AGGREGATORS>, u64)> {
    let (names, mut aggregators) = (args.next().unwrap_or_default(), ArrayVec::new());
    let duration = integer(args, "ERR TSDB: Couldn't parse AGGREGATION")?;
    for name in names.split(|byte| *byte == b',') {
        ensure(!name.is_empty(), "ERR TSDB: Empty aggregation type in list")?;
        ensure(
            !aggregators.is_full(),
            "ERR TSDB: Too many aggregation types",
        )?;
        let unknown = CommandError::Message("ERR TSDB: Unknown aggregation type");
        aggregators.push(meaning(&Aggregator::ALL, name).ok_or(unknown)?);
    }
    ensure(
        duration > 0,
        "ERR TSDB: bucketDuration must be greater than zero",
    )?;
    Ok((aggregators, duration as u64))
}

/// The aggregator of that name is no option.
fn parse_count(mut options: Args) -> CommandResult<usize> {
    while !options.keyword("COUNT") {
        options.keyword("AGGREGATION");
        if options.next().is_none() {
            return Ok(usize::MAX);
        }
    }
    ensure(!options.is_empty(), "ERR TSDB: COUNT argument is missing")?;
    let count = integer(&mut options, "ERR TSDB: Couldn't parse COUNT")?;
    ensure(count > 0, "ERR TSDB: Invalid COUNT value").map(|()| count as usize)
}

fn parse_times(args: Args) -> CommandResult<Vec<u64>> {
    let mut times = Vec::from_iter(args.map_while(parse_time).take(MAX_TIMES));
    times.sort_unstable();
    let missing = "ERR TSDB: FILTER_BY_TS one or more arguments are missing";
    ensure(!times.is_empty(), missing).map(|()| times)
}

fn parse_values(mut args: Args) -> CommandResult<RangeInclusive<f64>> {
    let missing = "ERR TSDB: FILTER_BY_VALUE one or more arguments are missing";
    ensure(args.len() >= 2, missing)?;
    let mut end =
        |message| (args.next().and_then(parse_double)).ok_or(CommandError::Message(message));
    Ok(end("ERR TSDB: Couldn't parse MIN")?..=end("ERR TSDB: Couldn't parse MAX")?)
}

/// `bounds` are the two arguments that give the range.
fn parse_alignment(mut args: Args, bounds: Args) -> CommandResult<u64> {
    let (bound, message) = match args.choice(&[("start", 0), ("-", 0), ("end", 1), ("+", 1)]) {
        Some(0) => (
            bounds.get(0),
            "ERR TSDB: start alignment can only be used with explicit start timestamp",
        ),
        Some(_) => (
            bounds.get(1),
            "ERR TSDB: end alignment can only be used with explicit end timestamp",
        ),
        None if args.is_empty() => return Err(CommandError::WrongArity),
        None => (args.next(), "ERR TSDB: unknown ALIGN parameter"),
    };
    (bound.and_then(parse_time)).ok_or(CommandError::Message(message))
}

/// `args` follow AGGREGATION, which is among `options`.
fn parse_buckets(mut args: Args, options: Args) -> CommandResult<Aggregation> {
    let left = args.len();
    let (aggregators, duration) = parse_aggregation(&mut args)?;
    let flag = |name, places: [usize; 2], message| {
        let rest = after(options, name);
        let is_placed = rest.is_none_or(|rest| places.iter().any(|at| rest.len() + at == left));
        ensure(is_placed, message).map(|()| rest)
    };
    let misplaced = "ERR TSDB: EMPTY flag should be the 3rd or 5th flag after AGGREGATION flag";
    let reports_empty = flag("EMPTY", [3, 5], misplaced)?.is_some();
    let misplaced =
        "ERR TSDB: BUCKETTIMESTAMP flag should be the 3rd or 4th flag after AGGREGATION flag";
    let offsets = [
        ("-", 0),
        ("start", 0),
        ("~", duration / 2),
        ("mid", duration / 2),
        ("+", duration),
        ("end", duration),
    ];
    let offset = match flag("BUCKETTIMESTAMP", [3, 4], misplaced)? {
        None => 0,
        Some(rest) if rest.is_empty() => return Err(CommandError::WrongArity),
        Some(mut rest) => (rest.choice(&offsets)).ok_or(CommandError::Message(
            "ERR TSDB: unknown BUCKETTIMESTAMP parameter",
        ))?,
    };
    let alignment = 0;
    Ok(Aggregation {
        aggregators,
        buckets: Buckets {
            duration,
            alignment,
        },
        offset,
        reports_empty,
    })
}

/// `from to [option ...]`
pub(super) fn parse_query(mut args: Args, is_reverse: bool) -> CommandResult<Query> {
    let (bounds, (from, to)) = (args, parse_bounds(&mut args)?);
    let count = parse_count(args)?;
    let aggregation = after(args, "AGGREGATION").map(|rest| parse_buckets(rest, args));
    let mut aggregation = aggregation.transpose()?;
    if let Some(rest) = after(args, "ALIGN") {
        let alone =
            CommandError::Message("ERR TSDB: ALIGN parameter can only be used with AGGREGATION");
        aggregation.as_mut().ok_or(alone)?.buckets.alignment = parse_alignment(rest, bounds)?;
    }
    Ok(Query {
        from,
        to,
        is_reverse,
        count,
        values: (after(args, "FILTER_BY_VALUE").map(parse_values)).transpose()?,
        times: (after(args, "FILTER_BY_TS").map(parse_times)).transpose()?,
        aggregation,
    })
}

pub(super) fn check_filled(filled: usize) -> CommandResult {
    match filled {
        0..=MAX_FILLED => Ok(()),
        _ => Err(format!("ERR TSDB: EMPTY would fill in more than {MAX_FILLED} values").into()),
    }
}

pub(super) fn view<'a>(db: &Db, key: &[u8], series: &'a Series, is_latest: bool) -> View<'a> {
    let latest = is_latest.then(|| rules::latest(db, key, series));
    series.view().with_latest(latest.flatten())
}

fn read_view<'d>(db: &'d mut Db, key: &[u8], is_latest: bool) -> CommandResult<View<'d>> {
    if !is_latest {
        return Ok(read(db, key)?.view());
    }
    read(db, key)?;
    let series = (db.peek(key).and_then(Series::of)).expect("it was just found");
    Ok(view(db, key, series, true))
}

/// TS.GET key [LATEST]
pub(super) fn get(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    if args.len() > 2 {
        return Err(CommandError::WrongArity);
    }
    let (key, is_latest) = (args.key()?, args.keyword("LATEST"));
    let last = read_view(db, key, is_latest)?.last();
    ensure(args.is_empty(), "ERR TSDB: wrong 3rd argument")?;
    replies::sample(reply, last);
    Ok(())
}

/// TS.RANGE and TS.REVRANGE key from to [option ...]
pub(super) fn range(
    db: &mut Db,
    mut args: Args,
    is_reverse: bool,
    reply: &mut Reply,
) -> CommandResult {
    let key = args.key()?;
    let view = read_view(db, key, after(args, "LATEST").is_some())?;
    let mut filled = 0;
    let rows = parse_query(args, is_reverse)?.run(view, &mut filled);
    check_filled(filled)?;
    replies::rows(reply, &rows);
    Ok(())
}
