//! The commands that find series by their labels. Each shard reads its own, and the client's core puts
//! them in the order of their names.

use std::collections::BTreeMap;
use std::sync::Arc;

use tessera_protocol::{Reply, parse_double};

use super::range::{check_filled, parse_query, view};
use super::{after, ensure, replies};
use crate::types::time_series::Sample;
use crate::types::time_series::aggregator::{Accumulator, Aggregator};
use crate::types::time_series::labels::{Filter, Labels};
use crate::types::time_series::query::{Query, Rows, View};
use crate::{Args, CommandError, CommandResult, Db, Gather, OwnedArgs};

const MAX_SELECTED: usize = 50;
/// About what a number takes in a reply.
const NUMBER_BYTES: usize = 8;

/// `label=value`, `label=(value,...)` or `label=`, or one of those with `!=`.
fn parse_filter(text: &[u8]) -> Option<Filter<'_>> {
    let is_negated = memchr::memmem::find(text, b"!=").is_some();
    let is_mark = |byte: &u8| *byte == b'=' || is_negated && *byte == b'!';
    let trimmed = |text: &[u8]| text.iter().take_while(|byte| is_mark(byte)).count();
    text.contains(&b'=').then_some(())?;
    let text = &text[trimmed(text)..];
    let name = text.split(is_mark).next().filter(|name| !name.is_empty())?;
    let values = match &text[name.len() + trimmed(&text[name.len()..])..] {
        [] => None,
        b"()" => Some(Vec::new()),
        [b'(', list @ ..] => {
            let mut values = Vec::from_iter(list.strip_suffix(b")")?.split(|byte| *byte == b','));
            values.sort_unstable();
            values.dedup();
            Some((!values[0].is_empty()).then_some(values)?)
        }
        value => Some(value.split(is_mark).take(1).collect()),
    };
    Some(Filter {
        name,
        is_required: values.is_some() != is_negated,
        values,
    })
}

fn parse_filters(args: Args) -> CommandResult<Vec<Filter>> {
    let filters: Option<Vec<_>> = args.map(parse_filter).collect();
    let filters = filters.ok_or(CommandError::Message("ERR TSDB: failed parsing labels"))?;
    let has_matcher = filters.iter().any(|it| it.required_values().is_some());
    ensure(has_matcher, "ERR TSDB: please provide at least one matcher").map(|()| filters)
}

/// The arguments before and after the first occurrence of a word.
fn split_at<'a>(mut args: Args<'a>, word: &str) -> Option<(Args<'a>, Args<'a>)> {
    let rest = after(args, word)?;
    Some((args.split_off(args.len() - rest.len() - 1)?, rest))
}

impl Db<'_> {
    /// The keys that any of these commands would read, given its arguments.
    pub fn keys_by_label(&self, database: u16, args: Args) -> Vec<Arc<[u8]>> {
        let rest = after(args, "FILTER").unwrap_or(args);
        let filters = split_at(rest, "GROUPBY").map_or(rest, |(filters, _)| filters);
        let found = self.series_matching(database, &parse_filters(filters).unwrap_or_default());
        found.into_iter().map(|(key, _)| key).collect()
    }
}

/// The labels that a reply shows.
enum Shown {
    None,
    All,
    Selected(OwnedArgs),
}

/// Whether a list of labels ends here. A word that lacks its option's arguments is a label.
fn begins_option(mut args: Args) -> bool {
    let is_number = |text: Option<&[u8]>| text.and_then(parse_double).is_some();
    let mut is_any = |words: &[&str]| words.iter().any(|word| args.keyword(word));
    if is_any(&["COUNT", "FILTER_BY_TS", "FILTER_BY_VALUE"]) {
        is_number(args.next())
    } else if is_any(&["ALIGN"]) {
        is_any(&["start", "end", "-", "+"]) || is_number(args.next())
    } else if is_any(&["AGGREGATION"]) {
        is_number(args.get(1))
    } else if is_any(&["GROUPBY"]) {
        args.next().is_some() && args.keyword("REDUCE")
    } else {
        is_any(&["LATEST", "WITHLABELS"])
    }
}

/// The names of SELECTED_LABELS, and the options without them.
fn take_selected(options: Args) -> Option<(Args, OwnedArgs)> {
    let mut rest = after(options, "SELECTED_LABELS")?;
    let (before, mut list) = (options.take(options.len() - rest.len()), rest);
    while !rest.is_empty() && !begins_option(rest) {
        rest.next();
    }
    let names = list.split_off(list.len() - rest.len())?;
    Some((names, before.chain(rest).collect()))
}

impl Shown {
    fn parse(options: Args, selected: Option<Args>) -> CommandResult<Self> {
        let shows_all = after(options, "WITHLABELS").is_some();
        let Some(names) = selected else {
            return Ok(if shows_all { Self::All } else { Self::None });
        };
        ensure(
            !shows_all,
            "ERR TSDB: cannot accept WITHLABELS and SELECT_LABELS together",
        )?;
        ensure(
            !names.is_empty(),
            "ERR TSDB: SELECT_LABELS should have at least 1 parameter",
        )?;
        ensure(
            names.len() <= MAX_SELECTED,
            "ERR TSDB: reached max size for SELECT_LABELS",
        )?;
        Ok(Self::Selected(names.collect()))
    }

    fn write(&self, labels: &Labels, reply: &mut Reply) {
        match self {
            Self::None => replies::entries(reply, 0),
            Self::All => {
                let all = labels.iter().map(|(name, value)| (name, Some(value)));
                replies::labels(reply, labels.len(), all)
            }
            Self::Selected(names) => {
                let selected = names.args().map(|name| (name, labels.get(name)));
                replies::labels(reply, names.args().len(), selected)
            }
        }
    }
}

/// What has been read of one series.
pub(super) struct Found<T> {
    key: Arc<[u8]>,
    /// Empty unless the reply needs them.
    labels: Labels,
    contents: T,
}

fn find<T>(
    db: &Db,
    (options, filters): (Args, &[Filter]),
    needs_labels: bool,
    mut read: impl FnMut(View) -> T,
) -> Vec<Found<T>> {
    let is_latest = after(options, "LATEST").is_some();
    let found = db.series_matching(db.selected(), filters).into_iter();
    Vec::from_iter(found.map(|(key, series)| Found {
        labels: match needs_labels {
            true => series.labels.clone(),
            false => Labels::default(),
        },
        contents: read(view(db, &key, series, is_latest)),
        key,
    }))
}

/// Every shard has parsed the same request. None is left if the client has passed its output limit.
fn joined<R, T>(
    mut partials: impl Iterator<Item = (R, Vec<Found<T>>)>,
) -> Option<(R, Vec<Found<T>>)> {
    let (request, mut all) = partials.next()?;
    partials.for_each(|(_, found)| all.extend(found));
    all.sort_by(|one, other| one.key.cmp(&other.key));
    Some((request, all))
}

/// TS.QUERYINDEX filter [filter ...]
pub(super) struct Names;

impl Gather for Names {
    type Partial = Vec<Arc<[u8]>>;

    fn collect(db: &mut Db, args: Args) -> CommandResult<Self::Partial> {
        let found = db.series_matching(db.selected(), &parse_filters(args)?);
        Ok(found.into_iter().map(|(key, _)| key).collect())
    }

    fn merge(partials: impl Iterator<Item = Self::Partial>, reply: &mut Reply) {
        let mut keys = Vec::from_iter(partials.flatten());
        keys.sort();
        reply.set(keys.len());
        keys.iter().for_each(|key| reply.bulk(key));
    }

    fn reply_bytes(keys: &Self::Partial) -> usize {
        keys.iter().map(|key| key.len()).sum()
    }
}

/// TS.MGET [LATEST] [WITHLABELS | SELECTED_LABELS label ...] FILTER filter ...
pub(super) struct Latest;

pub(super) struct LatestRequest(Shown);

impl Gather for Latest {
    type Partial = (LatestRequest, Vec<Found<Option<Sample>>>);

    fn collect(db: &mut Db, args: Args) -> CommandResult<Self::Partial> {
        let (options, filters) = split_at(args, "FILTER").ok_or(CommandError::WrongArity)?;
        let selected = take_selected(options).map(|(names, _)| names);
        let (shown, filters) = (Shown::parse(options, selected)?, parse_filters(filters)?);
        let needs_labels = !matches!(shown, Shown::None);
        let found = find(db, (options, &filters), needs_labels, |view| view.last());
        Ok((LatestRequest(shown), found))
    }

    fn merge(partials: impl Iterator<Item = Self::Partial>, reply: &mut Reply) {
        let Some((LatestRequest(shown), all)) = joined(partials) else {
            return;
        };
        replies::entries(reply, all.len());
        for found in all {
            replies::entry(reply, &found.key, 2);
            shown.write(&found.labels, reply);
            replies::sample(reply, found.contents);
        }
    }

    fn reply_bytes((_, all): &Self::Partial) -> usize {
        all.iter()
            .map(|found| found.key.len() + 2 * NUMBER_BYTES)
            .sum()
    }
}

/// TS.MRANGE and TS.MREVRANGE from to [option ...] FILTER filter ... [GROUPBY label REDUCE reducer]
pub(super) struct Ranges<const IS_REVERSE: bool>;

pub(super) struct RangesRequest {
    query: Query,
    shown: Shown,
    grouping: Option<(Box<[u8]>, Aggregator)>,
    /// As for `Query::run`, on one shard.
    filled: usize,
}

fn parse_grouping(mut args: Args, query: &Query) -> CommandResult<(Box<[u8]>, Aggregator)> {
    let label = args
        .next()
        .filter(|_| args.keyword("REDUCE") && args.len() == 1);
    let label = label.ok_or(CommandError::WrongArity)?;
    let needs_order = [Aggregator::First, Aggregator::Last, Aggregator::Twa];
    let reducer = (args
        .choice(&Aggregator::ALL)
        .filter(|it| !needs_order.contains(it)))
    .ok_or(CommandError::Message("ERR TSDB: Invalid reducer type"))?;
    ensure(
        (query.aggregation.as_ref()).is_none_or(|it| it.aggregators.len() == 1),
        "ERR TSDB: GROUPBY is not allowed when multiple aggregators are specified",
    )?;
    Ok((label.into(), reducer))
}

impl<const IS_REVERSE: bool> Gather for Ranges<IS_REVERSE> {
    type Partial = (RangesRequest, Vec<Found<Rows>>);

    fn collect(db: &mut Db, args: Args) -> CommandResult<Self::Partial> {
        let parts = split_at(args, "FILTER");
        let options = parts.map_or(args, |(options, _)| options);
        let (selected, others) = take_selected(options).unzip();
        let options = others.as_ref().map_or(options, OwnedArgs::args);
        let is_in_order = parts.is_none() || after(options, "GROUPBY").is_none();
        ensure(
            is_in_order,
            "ERR TSDB: GROUPBY should always come after filter",
        )?;
        let query = parse_query(options, IS_REVERSE)?;
        let (_, rest) = parts.ok_or(CommandError::Message("ERR TSDB: missing FILTER argument"))?;
        let (shown, parts) = (Shown::parse(options, selected)?, split_at(rest, "GROUPBY"));
        let filters = parts.map_or(rest, |(filters, _)| filters);
        ensure(
            !filters.is_empty(),
            "ERR TSDB: missing labels for filter argument",
        )?;
        let filters = parse_filters(filters)?;
        let grouping = (parts.map(|(_, rest)| parse_grouping(rest, &query))).transpose()?;
        let (needs_labels, mut filled) = (grouping.is_some() || !matches!(shown, Shown::None), 0);
        let read = |view: View| query.run(view, &mut filled);
        let found = find(db, (options, &filters), needs_labels, read);
        let request = RangesRequest {
            query,
            shown,
            grouping,
            filled,
        };
        Ok((request, found))
    }

    fn merge(partials: impl Iterator<Item = Self::Partial>, reply: &mut Reply) {
        let mut filled = 0usize;
        let counted =
            partials.inspect(|(request, _)| filled = filled.saturating_add(request.filled));
        let Some((request, all)) = joined(counted) else {
            return;
        };
        match (check_filled(filled), &request.grouping) {
            (Err(error), _) => reply.error(error.text("")),
            (_, None) => request.write_each(&all, reply),
            (_, Some((label, reducer))) => request.write_groups(&all, (label, *reducer), reply),
        }
    }

    /// Groups are smaller than their series by any amount.
    fn reply_bytes((request, all): &Self::Partial) -> usize {
        let numbers = |rows: &Rows| rows.times.len() + rows.values.len();
        let each = all.iter().filter(|_| request.grouping.is_none());
        (each.map(|found| found.key.len() + numbers(&found.contents) * NUMBER_BYTES)).sum()
    }
}

/// A map of one list, which only RESP3 has.
fn write_list<T: AsRef<[u8]>>(reply: &mut Reply, name: &str, items: &[T]) {
    if reply.is_resp3() {
        reply.map(1);
        reply.bulk(name);
        reply.array(items.len());
        items.iter().for_each(|item| reply.bulk(item));
    }
}

impl RangesRequest {
    fn write_each(&self, all: &[Found<Rows>], reply: &mut Reply) {
        let aggregators = self.query.aggregation.iter().flat_map(|it| &it.aggregators);
        let names = Vec::from_iter(aggregators.map(|it| it.name()));
        replies::entries(reply, all.len());
        for found in all {
            replies::entry(reply, &found.key, 2 + usize::from(reply.is_resp3()));
            self.shown.write(&found.labels, reply);
            write_list(reply, "aggregators", &names);
            replies::rows(reply, &found.contents);
        }
    }

    fn write_groups(
        &self,
        all: &[Found<Rows>],
        (label, reducer): (&[u8], Aggregator),
        reply: &mut Reply,
    ) {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (value, found) in all
            .iter()
            .filter_map(|it| Some((it.labels.get(label)?, it)))
        {
            groups.entry(value).or_default().push(found);
        }
        replies::entries(reply, groups.len());
        for (value, members) in groups {
            let keys = Vec::from_iter(members.iter().map(|found| &*found.key));
            let sources = keys.join(&b',');
            let labels = [
                (label, value),
                (b"__reducer__", reducer.name().as_bytes()),
                (b"__source__", &sources),
            ];
            let (items, shown) = if reply.is_resp3() { (4, 1) } else { (2, 3) };
            replies::entry(reply, &[label, b"=", value].concat(), items);
            (self.shown).write(&labels.into_iter().take(shown).collect(), reply);
            write_list(reply, "reducers", &[reducer.name()]);
            write_list(reply, "sources", &keys);
            replies::rows(reply, &self.reduce(&members, reducer));
        }
    }

    fn reduce(&self, members: &[&Found<Rows>], reducer: Aggregator) -> Rows {
        let rows = members.iter().flat_map(|found| found.contents.iter());
        let mut samples = Vec::from_iter(rows.map(|(time, values)| Sample::new(time, values[0])));
        // It is stable, so the values of one time stay in the order of their series' names.
        samples.sort_by_key(|it| {
            if self.query.is_reverse {
                !it.time
            } else {
                it.time
            }
        });
        let mut rows = Rows::default();
        for run in (samples.chunk_by(|one, next| one.time == next.time)).take(self.query.count) {
            let mut accumulator = Accumulator::new(reducer);
            accumulator.add(run);
            let has_value = accumulator.is_used || reducer.counts();
            rows.times.push(run[0].time);
            (rows.values).push(if has_value {
                accumulator.value(None)
            } else {
                f64::NAN
            });
        }
        rows
    }
}
