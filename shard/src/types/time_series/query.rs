//! Reads a range of a series: filtered, aggregated, and with its empty buckets filled in.

use std::ops::RangeInclusive;

use arrayvec::ArrayVec;

use super::Sample;
use super::aggregator::{Accumulator, Aggregator, Bucket, Buckets, interpolate};
use super::samples::Samples;

pub(crate) const MAX_AGGREGATORS: usize = 16;
/// The most values that one command makes up for empty buckets, of which two samples can span 2^63.
pub(crate) const MAX_FILLED: usize = 10_000_000;

/// The samples that a reader sees.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(super) samples: &'a Samples,
    /// Earlier ones are past the retention.
    pub(super) horizon: u64,
    /// One more, after all the others.
    pub(super) latest: Option<Sample>,
}

impl View<'_> {
    /// With the open bucket of the series' rule, unless the series has a sample that late.
    pub(crate) fn with_latest(mut self, latest: Option<Sample>) -> Self {
        self.latest = latest.filter(|it| self.last().is_none_or(|last| last.time < it.time));
        self
    }

    pub(crate) fn last(self) -> Option<Sample> {
        self.latest.or(self.samples.last())
    }

    pub(crate) fn first(self) -> Option<Sample> {
        self.find(0..=u64::MAX, false, |_| true)
    }

    /// Shows runs of the samples of these times while `visit` says so.
    pub(super) fn scan(
        self,
        times: RangeInclusive<u64>,
        is_reverse: bool,
        visit: &mut dyn FnMut(&[Sample]) -> bool,
    ) {
        let latest = self.latest.filter(|latest| times.contains(&latest.time));
        let times = self.horizon.max(*times.start())..=*times.end();
        _ = (latest.is_none_or(|latest| !is_reverse || visit(&[latest])))
            && self.samples.scan(times, is_reverse, visit)
            && latest.is_some_and(|latest| !is_reverse && visit(&[latest]));
    }

    pub(super) fn find(
        self,
        times: RangeInclusive<u64>,
        is_reverse: bool,
        test: fn(&Sample) -> bool,
    ) -> Option<Sample> {
        let mut found = None;
        self.scan(times, is_reverse, &mut |run| {
            found = run.iter().copied().find(test);
            found.is_none()
        });
        found
    }

    fn find_beyond(self, time: u64, is_reverse: bool, test: fn(&Sample) -> bool) -> Option<Sample> {
        match is_reverse {
            true => self.find(0..=time.checked_sub(1)?, true, test),
            false => self.find(time.checked_add(1)?..=u64::MAX, false, test),
        }
    }

    /// The nearest sample after a time, or in reverse before it.
    pub(super) fn beyond(self, time: u64, is_reverse: bool) -> Option<Sample> {
        self.find_beyond(time, is_reverse, |_| true)
    }
}

#[derive(Clone)]
pub(crate) struct Aggregation {
    pub(crate) aggregators: ArrayVec<Aggregator, MAX_AGGREGATORS>,
    pub(crate) buckets: Buckets,
    /// From a bucket's start to the time that it is reported with.
    pub(crate) offset: u64,
    pub(crate) reports_empty: bool,
}

#[derive(Clone)]
pub(crate) struct Query {
    /// Both are included, and neither is above `MAX_TIME`.
    pub(crate) from: u64,
    pub(crate) to: u64,
    pub(crate) is_reverse: bool,
    /// The most rows.
    pub(crate) count: usize,
    /// The only times, in order.
    pub(crate) times: Option<Vec<u64>>,
    pub(crate) values: Option<RangeInclusive<f64>>,
    pub(crate) aggregation: Option<Aggregation>,
}

/// For each time one value, or one of each aggregator.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Rows {
    pub(crate) times: Vec<u64>,
    pub(crate) values: Vec<f64>,
}

impl Rows {
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (u64, &[f64])> {
        let width = self.values.len().checked_div(self.times.len()).unwrap_or(1);
        (self.times.iter().copied()).zip(self.values.chunks(width))
    }

    fn truncate(&mut self, len: usize, width: usize) {
        self.times.truncate(len);
        self.values.truncate(self.times.len() * width);
    }
}

/// A bucket that has samples.
#[derive(Clone, Copy)]
struct Held {
    bucket: Bucket,
    /// Its first and last sample that is not NaN, in the order of reading.
    numbers: Option<[Sample; 2]>,
}

impl Query {
    /// Adds the values that it makes up to `filled`, and gives no rows once that is over the limit.
    pub(crate) fn run(&self, view: View, filled: &mut usize) -> Rows {
        let mut rows = Rows::default();
        match &self.aggregation {
            _ if self.from > self.to => {}
            None => self.scan(view, |run| {
                let run = &run[..run.len().min(self.count - rows.times.len())];
                rows.times.extend(run.iter().map(|sample| sample.time));
                rows.values.extend(run.iter().map(|sample| sample.value));
                rows.times.len() < self.count
            }),
            Some(aggregation) => {
                let held = self.aggregate(aggregation, view, &mut rows);
                if aggregation.reports_empty {
                    rows = self.fill(aggregation, view, (&held, &rows), filled);
                }
                rows.truncate(self.count, aggregation.aggregators.len());
            }
        }
        rows
    }

    fn scan(&self, view: View, mut visit: impl FnMut(&[Sample]) -> bool) {
        let (mut from, mut to, mut passed) = (self.from, self.to, Vec::new());
        if let Some([first, .., last] | [first @ last]) = self.times.as_deref() {
            (from, to) = (from.max(*first), to.min(*last));
        }
        let passes = |sample: &&Sample| {
            (self.times.as_ref()).is_none_or(|times| times.binary_search(&sample.time).is_ok())
                && (self.values.as_ref()).is_none_or(|values| values.contains(&sample.value))
        };
        view.scan(from..=to, self.is_reverse, &mut |run| {
            if self.times.is_none() && self.values.is_none() {
                return visit(run);
            }
            passed.clear();
            passed.extend(run.iter().filter(passes));
            visit(&passed)
        });
    }

    /// Two things that are given in the order of time, in the order of reading, or the other way round.
    fn directed<T>(&self, [earlier, later]: [T; 2]) -> [T; 2] {
        match self.is_reverse {
            false => [earlier, later],
            true => [later, earlier],
        }
    }

    /// Those of the part of a bucket that is in the range.
    fn edges(&self, bucket: Bucket) -> [u64; 2] {
        self.directed([bucket.start.max(self.from), bucket.end.min(self.to)])
    }

    /// The nearest numbers on either side of the range.
    fn outside(&self, view: View) -> [Option<Sample>; 2] {
        let before = view.find_beyond(self.from, true, Sample::is_number);
        self.directed([before, view.find_beyond(self.to, false, Sample::is_number)])
    }

    /// Makes a row of each bucket that has samples. If empty ones are reported, it lists those buckets.
    fn aggregate(&self, aggregation: &Aggregation, view: View, rows: &mut Rows) -> Vec<Held> {
        let [mut previous, following] = match aggregation.aggregators.contains(&Aggregator::Twa) {
            true => self.outside(view),
            false => [None; 2],
        };
        let begin = |aggregator, bucket, previous| {
            let aggregator = match aggregator {
                Aggregator::First if self.is_reverse => Aggregator::Last,
                Aggregator::Last if self.is_reverse => Aggregator::First,
                other => other,
            };
            Accumulator::between(aggregator, self.edges(bucket), previous)
        };
        let mut held = Vec::new();
        // Tells whether more rows are needed. What fills a gap can depend on the number after it.
        let mut close = |open: Held, accumulators: &[Accumulator], next| {
            if aggregation.reports_empty || accumulators.iter().any(|it| it.is_used) {
                rows.times.push(open.bucket.start + aggregation.offset);
                (rows.values).extend(accumulators.iter().map(|it| it.value(next)));
            }
            held.extend(aggregation.reports_empty.then_some(open));
            rows.times.len() < self.count || aggregation.reports_empty && open.numbers.is_none()
        };
        let (mut open, mut accumulators) = (None::<Held>, ArrayVec::<_, MAX_AGGREGATORS>::new());
        self.scan(view, |mut run| {
            while let Some(&first) = run.first() {
                if let Some(ended) = open.take_if(|open| !open.bucket.contains(first.time)) {
                    previous = ended.numbers.map(|[_, last]| last);
                    if !close(ended, &accumulators, Some(first)) {
                        return false;
                    }
                }
                let open = open.get_or_insert_with(|| {
                    let (bucket, numbers) = (aggregation.buckets.of(first.time), None);
                    accumulators.clear();
                    let each = aggregation.aggregators.iter();
                    accumulators.extend(each.map(|it| begin(*it, bucket, previous)));
                    Held { bucket, numbers }
                });
                let len = run.iter().position(|it| !open.bucket.contains(it.time));
                let (own, rest) = run.split_at(len.unwrap_or(run.len()));
                accumulators.iter_mut().for_each(|it| it.add(own));
                let mut numbers = own.iter().copied().filter(Sample::is_number);
                if let Some(first) = numbers.next() {
                    let last = numbers.next_back().unwrap_or(first);
                    open.numbers = Some([open.numbers.map_or(first, |[first, _]| first), last]);
                }
                run = rest;
            }
            true
        });
        open.map(|open| close(open, &accumulators, following));
        held
    }

    /// Gives the rows of those buckets with the rows of the gaps between them. A time-weighted average
    /// also has a value beyond them, wherever there are samples on both sides.
    fn fill(
        &self,
        aggregation: &Aggregation,
        view: View,
        (held, held_rows): (&[Held], &Rows),
        filled: &mut usize,
    ) -> Rows {
        let (aggregators, buckets) = (&aggregation.aggregators, aggregation.buckets);
        let [mut previous, following] = self.outside(view);
        let reaches_out = aggregators.contains(&Aggregator::Twa)
            && (!held.is_empty() || previous.and(following).is_some());
        let [entry, exit] = self.directed([self.from, self.to]);
        let end = |outside: Option<Sample>, time, held: Option<&Held>| {
            let outer = (outside.filter(|_| reaches_out)).map(|_| buckets.of(time));
            Some(outer.or(held.map(|held| held.bucket))?.end)
        };
        let ends = end(previous, entry, held.first()).zip(end(following, exit, held.last()));
        let mut rows = Rows::default();
        let Some((first, last)) = ends else {
            return rows;
        };
        let len = ((first.abs_diff(last) / buckets.duration) as usize + 1).min(self.count);
        let made_up = len.saturating_sub(held.len());
        *filled = filled.saturating_add(made_up.saturating_mul(aggregators.len()));
        if *filled > MAX_FILLED {
            return rows;
        }
        let mut numbered = (0..)
            .zip(held)
            .filter_map(|(at, it)| Some((at, it.numbers?)))
            .peekable();
        let mut unread = (0..).zip(held.iter().zip(held_rows.iter())).peekable();
        for step in (0..len as u64).map(|number| number * buckets.duration) {
            let bucket = buckets.ending_at(if self.is_reverse {
                first - step
            } else {
                first + step
            });
            rows.times.push(bucket.start + aggregation.offset);
            let own = unread.next_if(|(_, (held, _))| held.bucket == bucket);
            if let Some((at, (_, (_, values)))) = own
                && let Some((_, [_, last])) = numbered.next_if(|(place, _)| *place == at)
            {
                rows.values.extend(values);
                previous = Some(last);
                continue;
            }
            let next = numbered.peek().map(|(_, [first, _])| *first).or(following);
            let [earlier, _] = self.directed([previous, next]);
            let value = |(column, aggregator): (usize, &Aggregator)| match aggregator {
                Aggregator::Last => earlier.map_or(f64::NAN, |sample| sample.value),
                Aggregator::Twa => previous.zip(next).map_or(f64::NAN, |(previous, next)| {
                    let [one, other] =
                        (self.edges(bucket)).map(|it| interpolate(previous, next, it));
                    (one.value + other.value) / 2.0
                }),
                _ => match own {
                    Some((_, (_, (_, values)))) => values[column],
                    None => Accumulator::new(*aggregator).value(None),
                },
            };
            rows.values
                .extend(aggregators.iter().enumerate().map(value));
        }
        rows
    }
}
