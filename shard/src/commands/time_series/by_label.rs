//! The commands that find series by their labels. Each shard reads its own, and the client's core puts
//! them in the order of their names.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tessera_protocol::Reply;

use super::filters::{Shown, parse_filters, split_at, take_selected};
use super::range::{check_filled, parse_query, view};
use super::{after, ensure, replies};
use crate::types::time_series::Sample;
use crate::types::time_series::aggregator::{Accumulator, Aggregator};
use crate::types::time_series::labels::{Filter, Labels};
use crate::types::time_series::query::{Query, Rows, View};
use crate::{Args, CommandError, CommandResult, Db, Gather, OwnedArgs};

/// About what a number takes in a reply.
const NUMBER_BYTES: usize = 8;

/// A request of one of these commands.
pub(super) trait ByLabel: Sized + Send + 'static {
    /// What it reads of each series.
    type Contents: Serialize + DeserializeOwned + Send;

    fn parse(args: Args<'_>) -> CommandResult<(Self, Selection<'_>)>;

    /// `filled` is as for `Query::run`.
    fn read(&self, view: View, filled: &mut usize) -> Self::Contents;

    /// Whether `read` could have given this, which comes from another node.
    fn fits(&self, _: &Self::Contents) -> bool {
        true
    }

    fn reply_bytes(&self, found: &Found<Self::Contents>) -> usize;

    fn write(&self, all: &[Found<Self::Contents>], reply: &mut Reply);
}

pub(super) struct Selection<'a> {
    filters: Vec<Filter<'a>>,
    is_latest: bool,
    needs_labels: bool,
}

/// What has been read of one series.
pub(super) struct Found<T> {
    pub(super) key: Arc<[u8]>,
    /// Empty unless the reply needs them.
    pub(super) labels: Labels,
    pub(super) contents: T,
}

/// A request, with what some shards have for it.
pub(super) struct Findings<R: ByLabel> {
    pub(super) request: R,
    pub(super) all: Vec<Found<R::Contents>>,
    pub(super) filled: usize,
}

impl<R: ByLabel> Findings<R> {
    /// Of the series whose keys pass a test.
    pub(super) fn of(
        db: &Db,
        args: Args,
        mut is_wanted: impl FnMut(&[u8]) -> bool,
    ) -> CommandResult<Self> {
        let ((request, selection), mut filled) = (R::parse(args)?, 0);
        let mut matching = db.series_matching(db.selected(), &selection.filters);
        matching.retain(|(key, _)| is_wanted(key));
        let all = Vec::from_iter(matching.into_iter().map(|(key, series)| Found {
            labels: match selection.needs_labels {
                true => series.labels.clone(),
                false => Labels::default(),
            },
            contents: request.read(view(db, &key, series, selection.is_latest), &mut filled),
            key,
        }));
        Ok(Self {
            request,
            all,
            filled,
        })
    }

    pub(super) fn write(mut self, reply: &mut Reply) {
        self.all.sort_by(|one, other| one.key.cmp(&other.key));
        match check_filled(self.filled) {
            Ok(()) => self.request.write(&self.all, reply),
            Err(error) => reply.error(error.text("")),
        }
    }
}

impl<R: ByLabel> Gather for Findings<R> {
    type Partial = Self;

    fn collect(db: &mut Db, args: Args) -> CommandResult<Self> {
        let findings = Self::of(db, args, |_| true)?;
        db.require_all_slots().map(|()| findings)
    }

    /// There are none if the client has passed its output limit.
    fn merge(partials: impl Iterator<Item = Self>, reply: &mut Reply) {
        let add = |mut sum: Self, more: Self| {
            sum.filled = sum.filled.saturating_add(more.filled);
            sum.all.extend(more.all);
            sum
        };
        if let Some(sum) = partials.reduce(add) {
            sum.write(reply);
        }
    }

    fn reply_bytes(own: &Self) -> usize {
        own.all.iter().map(|it| own.request.reply_bytes(it)).sum()
    }
}

/// TS.QUERYINDEX filter [filter ...]
pub(super) struct Names;

impl ByLabel for Names {
    type Contents = ();

    fn parse(args: Args<'_>) -> CommandResult<(Self, Selection<'_>)> {
        let selection = Selection {
            filters: parse_filters(args)?,
            is_latest: false,
            needs_labels: false,
        };
        Ok((Self, selection))
    }

    fn read(&self, _: View, _: &mut usize) {}

    fn reply_bytes(&self, found: &Found<()>) -> usize {
        found.key.len()
    }

    fn write(&self, all: &[Found<()>], reply: &mut Reply) {
        reply.set(all.len());
        all.iter().for_each(|found| reply.bulk(&found.key));
    }
}

/// TS.MGET [LATEST] [WITHLABELS | SELECTED_LABELS label ...] FILTER filter ...
pub(super) struct Latest(Shown);

impl ByLabel for Latest {
    type Contents = Option<Sample>;

    fn parse(args: Args<'_>) -> CommandResult<(Self, Selection<'_>)> {
        let (options, filters) = split_at(args, "FILTER").ok_or(CommandError::WrongArity)?;
        let selected = take_selected(options).map(|(names, _)| names);
        let shown = Shown::parse(options, selected)?;
        let selection = Selection {
            filters: parse_filters(filters)?,
            is_latest: after(options, "LATEST").is_some(),
            needs_labels: !matches!(shown, Shown::None),
        };
        Ok((Self(shown), selection))
    }

    fn read(&self, view: View, _: &mut usize) -> Option<Sample> {
        view.last()
    }

    fn reply_bytes(&self, found: &Found<Option<Sample>>) -> usize {
        found.key.len() + 2 * NUMBER_BYTES
    }

    fn write(&self, all: &[Found<Option<Sample>>], reply: &mut Reply) {
        replies::entries(reply, all.len());
        for found in all {
            replies::entry(reply, &found.key, 2);
            self.0.write(&found.labels, reply);
            replies::sample(reply, found.contents);
        }
    }
}

/// TS.MRANGE and TS.MREVRANGE from to [option ...] FILTER filter ... [GROUPBY label REDUCE reducer]
pub(super) struct Ranges<const IS_REVERSE: bool> {
    query: Query,
    shown: Shown,
    grouping: Option<(Box<[u8]>, Aggregator)>,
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

impl<const IS_REVERSE: bool> ByLabel for Ranges<IS_REVERSE> {
    type Contents = Rows;

    fn parse(args: Args<'_>) -> CommandResult<(Self, Selection<'_>)> {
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
        let selection = Selection {
            filters,
            is_latest: after(options, "LATEST").is_some(),
            needs_labels: grouping.is_some() || !matches!(shown, Shown::None),
        };
        Ok((
            Self {
                query,
                shown,
                grouping,
            },
            selection,
        ))
    }

    fn read(&self, view: View, filled: &mut usize) -> Rows {
        self.query.run(view, filled)
    }

    fn fits(&self, rows: &Rows) -> bool {
        let width = (self.query.aggregation.as_ref()).map_or(1, |it| it.aggregators.len());
        rows.values.len() == rows.times.len() * width
    }

    /// Groups are smaller than their series by any amount.
    fn reply_bytes(&self, found: &Found<Rows>) -> usize {
        let numbers = found.contents.times.len() + found.contents.values.len();
        usize::from(self.grouping.is_none()) * (found.key.len() + numbers * NUMBER_BYTES)
    }

    fn write(&self, all: &[Found<Rows>], reply: &mut Reply) {
        match &self.grouping {
            None => self.write_each(all, reply),
            Some((label, reducer)) => self.write_groups(all, (label, *reducer), reply),
        }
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

impl<const IS_REVERSE: bool> Ranges<IS_REVERSE> {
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
