//! Making a series, and changing its options.

use tessera_protocol::{Reply, parse_double};

use super::{ensure, integer, open, rules};
use crate::types::time_series::labels::Labels;
use crate::types::time_series::samples::Samples;
use crate::types::time_series::settings::{CHUNK_SIZE_RULE, is_chunk_size, meaning};
use crate::types::time_series::{DuplicatePolicy, Encoding, Series};
use crate::{Args, CommandError, CommandResult, Db, SeriesSettings};

/// Those that a command gives.
pub(super) struct Options {
    labels: Option<Labels>,
    retention: Option<u64>,
    chunk_size: Option<usize>,
    encoding: Encoding,
    duplicate_policy: Option<DuplicatePolicy>,
    ignore: Option<(u64, f64)>,
}

/// The value of an option, if that is given.
///
/// Clients also put options after the labels, as redis-py does with IGNORE. There a word is an option only
/// in the place of a label's name, and only if the option's arguments follow.
#[inline]
pub(super) fn option<'a, T>(
    mut args: Args<'a>,
    name: &str,
    parse: impl Fn(Args<'a>) -> CommandResult<T>,
) -> CommandResult<Option<T>> {
    while !args.is_empty() {
        if args.keyword(name) {
            return parse(args).map(Some);
        } else if args.keyword("LABELS") {
            break;
        }
        args.next();
    }
    while !args.is_empty() {
        let [mut own, mut other] = [args; 2];
        if own.keyword(name)
            && let Ok(value) = parse(own)
        {
            return Ok(Some(value));
        }
        let has_two = other.keyword("IGNORE") && ignore(other).is_ok();
        args.nth(1 + usize::from(has_two));
    }
    Ok(None)
}

fn labels(args: Args) -> CommandResult<Labels> {
    let pairs = args.step_by(2).zip(args.skip(1).step_by(2));
    let is_sound = |(name, value): (&[u8], &[u8])| {
        !name.is_empty() && !value.is_empty() && memchr::memchr3(b'(', b')', b',', value).is_none()
    };
    ensure(
        pairs.clone().all(is_sound),
        "ERR TSDB: Couldn't parse LABELS",
    )?;
    Ok(pairs.collect())
}

fn retention(mut args: Args) -> CommandResult<u64> {
    let time = integer(&mut args, "ERR TSDB: Couldn't parse RETENTION")?;
    (time.try_into()).or(Err(CommandError::Message("TSDB: Couldn't parse RETENTION")))
}

fn chunk_size(mut args: Args) -> CommandResult<usize> {
    match integer(&mut args, "ERR TSDB: Couldn't parse CHUNK_SIZE")? {
        size if is_chunk_size(size) => Ok(size as usize),
        _ => Err(format!("ERR {CHUNK_SIZE_RULE}").into()),
    }
}

fn encoding(mut args: Args) -> CommandResult<Encoding> {
    meaning(&Encoding::ALL, args.next().ok_or(CommandError::WrongArity)?).ok_or(
        CommandError::Message("ERR TSDB: unknown ENCODING parameter"),
    )
}

pub(super) fn duplicate_policy(mut args: Args) -> CommandResult<DuplicatePolicy> {
    ensure(
        !args.is_empty(),
        "ERR TSDB: Couldn't parse DUPLICATE_POLICY",
    )?;
    (args.choice(&DuplicatePolicy::ALL))
        .ok_or(CommandError::Message("ERR TSDB: Unknown DUPLICATE_POLICY"))
}

fn ignore(mut args: Args) -> CommandResult<(u64, f64)> {
    const UNREADABLE: &str = "ERR TSDB: Couldn't parse IGNORE";
    let time = integer(&mut args, UNREADABLE)?;
    let value = (args.next().and_then(parse_double)).ok_or(CommandError::Message(UNREADABLE))?;
    let is_sound = time >= 0 && value >= 0.0;
    ensure(is_sound, "ERR TSDB: IGNORE arguments cannot be negative")?;
    Ok((time as u64, value))
}

impl Options {
    pub(super) fn parse(args: Args) -> CommandResult<Self> {
        let bare = option(args, "UNCOMPRESSED", |_| Ok(Encoding::Uncompressed))?;
        Ok(Self {
            labels: option(args, "LABELS", labels)?,
            retention: option(args, "RETENTION", retention)?,
            chunk_size: option(args, "CHUNK_SIZE", chunk_size)?,
            encoding: (option(args, "ENCODING", encoding)?.or(bare))
                .unwrap_or(Encoding::Compressed),
            duplicate_policy: option(args, "DUPLICATE_POLICY", duplicate_policy)?,
            ignore: option(args, "IGNORE", ignore)?,
        })
    }

    fn apply(self, series: &mut Series) {
        if let Some(labels) = self.labels {
            series.labels = labels;
        }
        self.retention.inspect(|time| series.set_retention(*time));
        series.samples.chunk_size = self.chunk_size.unwrap_or(series.samples.chunk_size);
        series.duplicate_policy = self.duplicate_policy.or(series.duplicate_policy);
        series.ignore = self.ignore.unwrap_or(series.ignore);
    }

    fn series(self, defaults: &SeriesSettings) -> Series {
        let samples = Samples::new(defaults.chunk_size_bytes, self.encoding);
        let mut series = Series::new(samples, defaults.retention_policy);
        series.duplicate_policy = Some(defaults.duplicate_policy);
        series.ignore = (
            defaults.ignore_max_time_diff,
            defaults.ignore_max_val_diff.0,
        );
        self.apply(&mut series);
        series
    }
}

/// Stores a series under a free key.
pub(super) fn store(db: &mut Db, key: &[u8], series: Series, events: &'static [&'static str]) {
    let mut guard = db.write_or_create(key).expect("the key is free");
    guard.set_object(series);
    guard.commit_all(events);
    db.reindex(key);
}

/// Records a command that spells out all of a series' options. The reader's settings may differ, and
/// Redis looks among the labels for any option that is left out.
fn record(db: &mut Db, command: &str, key: &[u8]) {
    let recorded = db.is_recording().then(|| db.peek(key)).flatten();
    let Some(series) = recorded.and_then(Series::of) else {
        return;
    };
    let (samples, labels) = (&series.samples, series.labels.clone());
    let sizes = (
        ("RETENTION", series.retention()),
        ("CHUNK_SIZE", samples.chunk_size),
    );
    let encoding = ("ENCODING", samples.encoding.name());
    let policy = (series.duplicate_policy).map(|policy| ("DUPLICATE_POLICY", policy.name()));
    let (ignore, labels) = (
        ("IGNORE", series.ignore),
        ("LABELS", Vec::from_iter(labels.iter())),
    );
    db.rewrite_if_changed(&[&command, &key, &sizes, &encoding, &policy, &ignore, &labels]);
}

fn make(db: &mut Db, key: &[u8], options: Options, events: &'static [&'static str]) {
    let series = options.series(&db.settings().time_series);
    store(db, key, series, events);
    record(db, "TS.CREATE", key);
}

/// Makes a series for its first sample, whose effect the caller must record.
pub(super) fn make_for_sample(db: &mut Db, key: &[u8], options: Options) {
    make(db, key, options, &[]);
    rules::apply_policy(db, key);
}

/// TS.CREATE key [option ...]
pub(super) fn create(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, options) = (args.key()?, Options::parse(args)?);
    ensure(db.probe(key).is_none(), "ERR TSDB: key already exists")?;
    make(db, key, options, &["ts.create"]);
    reply.ok();
    Ok(())
}

/// TS.ALTER key [option ...]
pub(super) fn alter(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, options) = (args.key()?, Options::parse(args)?);
    let (mut guard, has_labels) = (open(db, key)?, options.labels.is_some());
    options.apply(guard.series());
    guard.commit("ts.alter");
    db.reindex(key);
    if has_labels {
        record(db, "TS.ALTER", key);
    }
    reply.ok();
    Ok(())
}
