//! The commands that Redis has in its RedisTimeSeries module.
//!
//! Error texts and the table entries are the module's, however uneven. So is the way of finding
//! options: by their names, in any order, and with unknown words ignored.

mod add;
mod by_label;
pub(crate) mod cluster;
mod create;
mod filters;
mod info;
mod range;
mod replies;
pub(super) mod rules;
#[cfg(test)]
mod tests;

use tessera_protocol::parse_integer;

use self::by_label::{ByLabel, Findings, Latest, Names, Ranges};
use crate::db::Write;
use crate::types::time_series::Series;
use crate::{
    Args, Command, CommandError, CommandResult, Db, Flags as F, Handler, KeyFlags as K, KeySpec,
    PartnerUse, Rules,
};

const NO_KEY: CommandError = CommandError::Message("ERR TSDB: the key does not exist");
const WRONG_TYPE: CommandError =
    CommandError::Message("ERR WRONGTYPE Operation against a key holding the wrong kind of value");

const KEY_RW: &[KeySpec] = &[KeySpec::at(1, K::RW)];
const KEY_RW_INSERT: &[KeySpec] = &[KeySpec::at(1, K::RW_INSERT)];
const RULE_KEYS: &[KeySpec] = &[KeySpec::at(1, K::RO), KeySpec::at(2, K::RW)];

macro_rules! syntax {
    (series: $before:literal) => {
        concat!($before, " [RETENTION milliseconds] [ENCODING COMPRESSED|UNCOMPRESSED] [CHUNK_SIZE bytes] [DUPLICATE_POLICY policy] [IGNORE milliseconds difference] [LABELS label value [label value ...]]")
    };
    (range: $before:literal, $after:literal) => {
        concat!($before, "from to [LATEST] [FILTER_BY_TS timestamp [timestamp ...]] [FILTER_BY_VALUE min max] [COUNT count] [ALIGN alignment] [AGGREGATION aggregators duration [BUCKETTIMESTAMP position] [EMPTY]]", $after)
    };
}

const RANGE_SYNTAX: &str = syntax!(range: "key ", "");
const RANGES_SYNTAX: &str = syntax!(range: "", " [WITHLABELS | SELECTED_LABELS label [label ...]] FILTER filter [filter ...] [GROUPBY label REDUCE reducer]");

#[rustfmt::skip]
pub(crate) static COMMANDS: &[Command] = &[
    writer("ts.create", -2, create::create).keys(KEY_RW_INSERT).categories(&["fast"])
        .doc(syntax!(series: "key"), "Makes an empty time series."),
    writer("ts.alter", -2, create::alter)
        .doc(syntax!(series: "key"), "Changes the options that are given. The encoding stays."),
    writer("ts.add", -4, add::add).keys(KEY_RW_INSERT).partners(add::partners_of_add)
        .doc(syntax!(series: "key timestamp value [ON_DUPLICATE policy]"), "Adds a sample, and makes the series if need be."),
    writer("ts.madd", -4, add::madd).keys(&[KeySpec::range(1, -1, 3, K::RW_INSERT)]).partners(add::partners_of_madd)
        .grows_by(|args| args.len() / 3 * USUAL_GROWTH)
        .doc("key timestamp value [key timestamp value ...]", "Adds samples to series that exist."),
    writer("ts.incrby", -3, add::incrby).partners(add::partners_of_increment)
        .doc(syntax!(series: "key addend [TIMESTAMP timestamp]"), "Adds a sample that is so much above the last."),
    writer("ts.decrby", -3, add::decrby).partners(add::partners_of_increment)
        .doc(syntax!(series: "key subtrahend [TIMESTAMP timestamp]"), "Adds a sample that is so much below the last."),
    Command::data("ts.del", 4, add::del).flags(&[F::WRITE, F::MODULE]).keys(KEY_RW)
        .partners(|args, found| args.take(1).map(PartnerUse::Rewind).for_each(found))
        .doc("key from to", "Removes the samples of a range."),
    Command::data("ts.createrule", -5, rules::createrule).flags(&[F::WRITE, F::MODULE, F::FAST]).keys(RULE_KEYS)
        .reach(crate::Reach::All).partners(|_, found| found(PartnerUse::Pair))
        .doc("source destination AGGREGATION aggregator duration [alignment]", "Has one series compacted into another."),
    Command::data("ts.deleterule", 3, rules::deleterule).flags(&[F::WRITE, F::MODULE]).keys(RULE_KEYS).categories(&["fast"])
        .doc("source destination", "Ends a compaction."),
    reader("ts.get", -2, range::get).categories(&["fast"])
        .doc("key [LATEST]", "Gives the last sample."),
    reader("ts.range", -4, |db, args, reply| range::range(db, args, false, reply))
        .doc(RANGE_SYNTAX, "Gives the samples of a range, or their aggregates."),
    reader("ts.revrange", -4, |db, args, reply| range::range(db, args, true, reply))
        .doc(RANGE_SYNTAX, "TS.RANGE from the latest sample to the earliest."),
    reader("ts.info", -2, info::info).categories(&["fast"])
        .partners(|args, found| args.take(1).map(PartnerUse::Read).for_each(found))
        .doc("key [DEBUG]", "Describes a series."),
    by_label::<Names>("ts.queryindex", -2)
        .doc("filter [filter ...]", "Lists the series whose labels match."),
    by_label::<Latest>("ts.mget", -3)
        .doc("[LATEST] [WITHLABELS | SELECTED_LABELS label [label ...]] FILTER filter [filter ...]",
            "Gives the last sample of each series whose labels match."),
    by_label::<Ranges<false>>("ts.mrange", -4)
        .doc(RANGES_SYNTAX, "TS.RANGE of each series whose labels match, or of groups of them."),
    by_label::<Ranges<true>>("ts.mrevrange", -4)
        .doc(RANGES_SYNTAX, "TS.MRANGE from the latest sample to the earliest."),
];

/// Enough for a new series, or for a step in the growth of a chunk of the default size.
const USUAL_GROWTH: usize = 1024;

const fn writer(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::data(name, arity, handler)
        .flags(&[F::WRITE, F::DENYOOM, F::MODULE])
        .keys(KEY_RW)
        .grows_by(|_| USUAL_GROWTH)
}

const fn reader(name: &'static str, arity: i32, handler: Handler) -> Command {
    const KEY_RO: &[KeySpec] = &[KeySpec::at(1, K::RO)];
    Command::data(name, arity, handler)
        .flags(&[F::READONLY, F::MODULE])
        .keys(KEY_RO)
        .partners(|mut args, found| {
            let key = args.next().filter(|_| after(args, "LATEST").is_some());
            key.map(PartnerUse::Read).map(found);
        })
}

const fn by_label<R: ByLabel>(name: &'static str, arity: i32) -> Command {
    Command::gather::<Findings<R>>(name, arity)
        .flags(&[F::READONLY, F::MODULE])
        .rule(Rules::READS_BY_LABEL)
        .rule(Rules::SPANS_CLUSTER)
        .partners(partners_by_label)
}

/// With LATEST, a query by label may read the source of any series.
pub fn partners_by_label<'a>(args: Args<'a>, found: &mut dyn FnMut(PartnerUse<'a>)) {
    if after(args, "LATEST").is_some() {
        found(PartnerUse::ReadAny);
    }
}

/// What follows the first occurrence of a word.
#[inline]
fn after<'a>(mut args: Args<'a>, word: &str) -> Option<Args<'a>> {
    let found = args.any(|arg| arg.eq_ignore_ascii_case(word.as_bytes()));
    found.then_some(args)
}

fn parse_time(text: &[u8]) -> Option<u64> {
    parse_integer(text)?.try_into().ok()
}

fn ensure(is_right: bool, message: &'static str) -> CommandResult {
    is_right.then_some(()).ok_or(CommandError::Message(message))
}

/// The next argument as an integer, or else this error.
fn integer(args: &mut Args, message: &'static str) -> CommandResult<i64> {
    (args.next().and_then(parse_integer)).ok_or(CommandError::Message(message))
}

/// Reads a key for a reading command.
fn read<'d>(db: &'d mut Db, key: &[u8]) -> CommandResult<&'d Series> {
    Series::of(db.entry(key).ok_or(NO_KEY)?).ok_or(WRONG_TYPE)
}

/// Looks at a key to decide about a write.
fn probe<'d>(db: &'d mut Db, key: &[u8]) -> CommandResult<&'d Series> {
    Series::of(db.probe(key).ok_or(NO_KEY)?).ok_or(WRONG_TYPE)
}

#[inline]
fn open<'w>(db: &'w mut Db, key: &'w [u8]) -> CommandResult<Write<'w, Series>> {
    db.write(key).or(Err(WRONG_TYPE))?.ok_or(NO_KEY)
}

impl Write<'_, Series> {
    #[inline]
    fn series(&mut self) -> &mut Series {
        self.object().expect("a series is always an object")
    }
}
