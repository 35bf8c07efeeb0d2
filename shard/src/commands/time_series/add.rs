//! Adding and deleting samples.

use tessera_protocol::{Reply, parse_double, parse_integer};

use super::create::{Options, duplicate_policy, make_for_sample, option};
use super::range::parse_bounds;
use super::rules::Partners;
use super::{NO_KEY, ensure, open, parse_time, probe};
use crate::types::time_series::{Addition, DuplicatePolicy, Sample, Series};
use crate::{Args, CommandError, CommandResult, Db, Event, EventClass, PartnerUse};

const ADDED: Event = Event::new(EventClass::MODULE, "ts.add");
const NOT_A_SERIES: CommandError = CommandError::Message("ERR TSDB: the key is not a TSDB key");
const BAD_TIME: CommandError = CommandError::Message("ERR TSDB: invalid timestamp");
const NOW: &[u8] = b"*";

/// A number as JSON has them, or NaN.
#[inline]
fn parse_value(text: &[u8]) -> Option<f64> {
    if let Some(integer) = parse_integer(text) {
        return Some(integer as f64);
    }
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let digits = unsigned.iter().take_while(|it| it.is_ascii_digit()).count();
    match (&unsigned[..digits], &unsigned[digits..]) {
        ([], _) => {
            let word = text.strip_prefix(b"+").unwrap_or(unsigned);
            word.eq_ignore_ascii_case(b"nan").then_some(f64::NAN)
        }
        ([b'0', _, ..], _) => None,
        (_, [b'.', rest @ ..]) if !rest.first().is_some_and(u8::is_ascii_digit) => None,
        _ => (str::from_utf8(text).ok()?.parse().ok()).filter(|it: &f64| it.is_finite()),
    }
}

/// The router must know what `*` will be, so it is the batch's time however long that has waited.
fn now(db: &Db) -> u64 {
    db.context.published.unwrap_or(db.now()).max(0) as u64
}

#[inline]
fn parse_sample(db: &Db, time: &[u8], value: &[u8]) -> CommandResult<Sample> {
    let value = parse_value(value).ok_or(CommandError::Message("ERR TSDB: invalid value"))?;
    let time = match parse_integer(time) {
        None if time == NOW => now(db),
        None => return Err(BAD_TIME),
        Some(time) => time.try_into().or(Err(CommandError::Message(
            "ERR TSDB: invalid timestamp, must be a nonnegative integer",
        )))?,
    };
    Ok(Sample { time, value })
}

/// A command with any other time is refused.
fn sample_use<'a>(key: &'a [u8], time: &[u8], may_create: bool) -> Option<PartnerUse<'a>> {
    let time = match time {
        NOW => None,
        time => Some(parse_time(time)?),
    };
    Some(PartnerUse::Sample {
        key,
        time,
        may_create,
    })
}

fn triples<'a>(mut args: Args<'a>) -> impl Iterator<Item = [&'a [u8]; 3]> {
    std::iter::from_fn(move || Some([args.next()?, args.next()?, args.next()?]))
}

pub(super) fn partners_of_add<'a>(args: Args<'a>, found: &mut dyn FnMut(PartnerUse<'a>)) {
    let sample = triples(args).next();
    (sample.and_then(|[key, time, _]| sample_use(key, time, true))).map(found);
}

pub(super) fn partners_of_madd<'a>(args: Args<'a>, found: &mut dyn FnMut(PartnerUse<'a>)) {
    (triples(args).filter_map(|[key, time, _]| sample_use(key, time, false))).for_each(found);
}

pub(super) fn partners_of_increment<'a>(mut args: Args<'a>, found: &mut dyn FnMut(PartnerUse<'a>)) {
    let key = args.next().unwrap_or_default();
    args.next();
    _ = time_of_increment(args).map(|time| sample_use(key, time, true).map(found));
}

/// What has become of a sample.
#[derive(Clone, Copy)]
struct Outcome {
    addition: Addition,
    /// The duplicate policy, if the setting has chosen it.
    default: Option<DuplicatePolicy>,
}

impl Outcome {
    #[inline]
    fn time(self, sample: Sample) -> CommandResult<i64> {
        match self.addition {
            Addition::Stored => Ok(sample.time as i64),
            Addition::Ignored(last) => Ok(last as i64),
            Addition::PastRetention => Err(CommandError::Message(
                "ERR TSDB: Timestamp is older than retention",
            )),
            Addition::Duplicate => Err(CommandError::Message(
                "ERR TSDB: Error at upsert, update is not supported when DUPLICATE_POLICY is set to BLOCK \
                 mode, or either current or new value is NaN and DUPLICATE_POLICY is MAX/MIN/SUM",
            )),
        }
    }
}

/// Offers a sample to a series that exists. The caller announces the event.
#[inline]
fn offer(
    db: &mut Db,
    key: &[u8],
    sample: Sample,
    chosen: Option<DuplicatePolicy>,
) -> CommandResult<Outcome> {
    let mut guard = open(db, key)?;
    let setting = guard.settings().time_series.duplicate_policy;
    let series = guard.series();
    let chosen = chosen.or(series.duplicate_policy);
    let (policy, default) = (
        chosen.unwrap_or(setting),
        chosen.is_none().then_some(setting),
    );
    if !series.confined_times().contains(&sample.time) {
        let mut partners = Partners::named_by(series);
        drop(guard);
        let addition = offer_with_partners(db, (key, &mut partners), sample, policy)?;
        return Ok(Outcome { addition, default });
    }
    let addition = (series.ignores(sample, policy)).unwrap_or_else(|| {
        series.add(sample, policy, |_, _| {
            debug_assert!(false, "it is confined")
        })
    });
    if addition == Addition::Stored {
        guard.commit_all(&[]);
    }
    Ok(Outcome { addition, default })
}

#[inline(never)]
fn offer_with_partners(
    db: &mut Db,
    (key, partners): (&[u8], &mut Partners),
    sample: Sample,
    policy: DuplicatePolicy,
) -> CommandResult<Addition> {
    partners.check(db, key);
    let mut guard = open(db, key)?;
    let series = guard.series();
    let ignored = (series.ignores(sample, policy)).filter(|_| partners.source.is_none());
    let addition = ignored.unwrap_or_else(|| series.add(sample, policy, partners.updates()));
    if addition == Addition::Stored {
        partners.drop_stale(series);
        guard.commit_all(&[]);
        partners.finish(db, key);
    }
    Ok(addition)
}

/// TS.ADD key timestamp value [ON_DUPLICATE policy] [option ...]
pub(super) fn add(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, time, value) = (args.key()?, args.arg()?, args.arg()?);
    let sample = parse_sample(db, time, value)?;
    let chosen = match option(args, "ON_DUPLICATE", duplicate_policy) {
        // Redis takes any word if it makes the series, and passes that on.
        Err(_) if db.is_replaying() => None,
        chosen => chosen?,
    };
    let outcome = match offer(db, key, sample, chosen) {
        Err(error) if error == NO_KEY => {
            make_for_sample(db, key, Options::parse(args)?);
            offer(db, key, sample, chosen)?
        }
        outcome => outcome.or(Err(NOT_A_SERIES))?,
    };
    db.announce(key, ADDED);
    let policy = chosen
        .or(outcome.default)
        .map(|it| ("ON_DUPLICATE", it.name()));
    db.rewrite_if_changed(&[&"TS.ADD", &key, &sample.time, &value, &policy]);
    reply.integer(outcome.time(sample)?);
    Ok(())
}

/// TS.MADD key timestamp value [key timestamp value ...]
pub(super) fn madd(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    if !args.len().is_multiple_of(3) {
        return Err(CommandError::WrongArity);
    }
    let (mut stored, mut default) = (Vec::new(), None);
    reply.array(args.len() / 3);
    for [key, time, value] in triples(args) {
        let added = parse_sample(db, time, value).and_then(|sample| {
            let outcome = offer(db, key, sample, None).or(Err(NOT_A_SERIES))?;
            db.announce(key, ADDED);
            if outcome.addition == Addition::Stored && db.is_recording() {
                stored.push(((key, (sample.time, value)), outcome.default));
                default = default.or(outcome.default);
            }
            outcome.time(sample)
        });
        match added {
            Ok(time) => reply.integer(time),
            Err(error) => reply.error(error.text("ts.madd")),
        }
    }
    if default.is_none() {
        let samples = Vec::from_iter(stored.into_iter().map(|(sample, _)| sample));
        db.rewrite_if_changed(&[&"TS.MADD", &samples]);
        return Ok(());
    }
    for (sample, policy) in stored {
        let policy = policy.map(|it| ("ON_DUPLICATE", it.name()));
        db.rewrite_if_changed(&[&"TS.ADD", &sample, &policy]);
    }
    Ok(())
}

fn time_of_increment<'a>(options: Args<'a>) -> CommandResult<&'a [u8]> {
    let is_time = |text: &&[u8]| *text == NOW || parse_time(text).is_some();
    let time = option(options, "TIMESTAMP", |rest| {
        rest.get(0).filter(is_time).ok_or(BAD_TIME)
    })?;
    Ok(time.unwrap_or(NOW))
}

fn increment(
    db: &mut Db,
    mut args: Args,
    (name, sign): (&'static str, f64),
    reply: &mut Reply,
) -> CommandResult {
    let (key, text) = (args.key()?, args.arg()?);
    let last = match probe(db, key) {
        Err(error) if error == NO_KEY => None,
        series => Some(series?.samples.last().unwrap_or_default()),
    };
    let amount = (parse_double(text).filter(|amount| amount.is_finite())).ok_or(
        CommandError::Message("ERR TSDB: invalid increase/decrease value"),
    )?;
    let Sample { time: least, value } = last.unwrap_or_default();
    let time = match time_of_increment(args)? {
        // Redis leaves the time to its replicas, whose clocks may be behind.
        NOW if db.is_replaying() => now(db).max(least),
        NOW => now(db),
        time => parse_time(time).ok_or(BAD_TIME)?,
    };
    ensure(
        time >= least,
        "TSDB: timestamp must be equal to or higher than the maximum existing timestamp",
    )?;
    ensure(
        !value.is_nan(),
        "ERR TSDB: cannot increment/decrement NaN value",
    )?;
    if last.is_none() {
        make_for_sample(db, key, Options::parse(args)?);
    }
    let sample = Sample::new(time, value + sign * amount);
    let outcome = offer(db, key, sample, Some(DuplicatePolicy::Last))?;
    db.announce(key, Event::generic(name));
    db.rewrite_if_changed(&[&name, &key, &text, &"TIMESTAMP", &time]);
    reply.integer(outcome.time(sample)?);
    Ok(())
}

/// TS.INCRBY key addend [TIMESTAMP timestamp] [option ...]
pub(super) fn incrby(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    increment(db, args, ("ts.incrby", 1.0), reply)
}

/// TS.DECRBY key subtrahend [TIMESTAMP timestamp] [option ...]
pub(super) fn decrby(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    increment(db, args, ("ts.decrby", -1.0), reply)
}

/// TS.DEL key from to
pub(super) fn del(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, (from, to)) = (args.key()?, parse_bounds(&mut args)?);
    let mut partners = Partners::find(db, key, key)?;
    let mut guard = open(db, key)?;
    let series: &mut Series = guard.series();
    ensure(
        (partners.live_rules(series)).all(|rule| rule.buckets.of(from).start >= series.horizon()),
        "ERR TSDB: When a series has compactions, deleting samples or compaction buckets beyond the \
         series retention period is not possible",
    )?;
    let removed = series.delete(from..=to, partners.updates());
    partners.drop_stale(series);
    guard.count_changes(removed);
    guard.commit_all(&[]);
    partners.finish(db, key);
    db.announce(key, Event::new(EventClass::MODULE, "ts.del"));
    reply.count(removed);
    Ok(())
}
