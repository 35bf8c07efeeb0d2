//! A compaction rule, which its source keeps.
//!
//! The **open** bucket is that of the source's last sample. Its aggregate stays in the rule until a
//! later sample closes it. What a change means for the destination is given as [`Update`]s.
//!
//! A bucket whose samples change is computed anew from them. If the retention has taken some, that would
//! lose their share, so its value is **amended** by what the change does to the others.

use std::ops::RangeInclusive;

use super::Sample;
use super::aggregator::{Accumulator, Aggregator, Bucket, Buckets};
use super::query::View;

/// A change to a rule's destination.
pub(crate) enum Update {
    /// The open bucket has ended with this value.
    Close(Sample),
    /// A closed bucket has changed.
    Set(Sample),
    /// The same, if the destination has it.
    Correct(Sample),
    /// The values of what is left of a closed bucket, before a change and after it.
    Amend(Aggregator, f64, Sample),
    Remove(RangeInclusive<u64>),
}

#[derive(Clone)]
pub(crate) struct Rule {
    pub(crate) destination: Box<[u8]>,
    pub(crate) buckets: Buckets,
    /// Absent until a sample has come under the rule.
    pub(crate) open: Option<Bucket>,
    pub(crate) accumulator: Accumulator,
    /// From here to its end, a sample of the open bucket concerns no other bucket.
    pub(super) confined_from: u64,
}

impl Rule {
    pub(crate) fn new(destination: &[u8], aggregator: Aggregator, buckets: Buckets) -> Self {
        Self {
            destination: destination.into(),
            buckets,
            open: None,
            accumulator: Accumulator::new(aggregator),
            confined_from: 0,
        }
    }

    pub(crate) fn aggregator(&self) -> Aggregator {
        self.accumulator.aggregator
    }

    /// The open bucket's value so far.
    pub(crate) fn latest(&self) -> Option<Sample> {
        Some(Sample::new(self.open?.start, self.accumulator.value(None)))
    }

    /// Takes a sample that follows all others. Gives `None` if it lies before the open bucket.
    #[inline]
    pub(super) fn append(&mut self, sample: Sample, update: &mut impl FnMut(Update)) -> Option<()> {
        match self.open {
            Some(open) if sample.time < open.start => return None,
            Some(open) if sample.time < open.end => {}
            closed => {
                if let Some(closed) = closed.filter(|_| self.accumulator.is_used) {
                    let value = self.accumulator.value(Some(sample));
                    update(Update::Close(Sample::new(closed.start, value)));
                }
                let open = self.buckets.of(sample.time);
                let neighbour = closed.and(self.accumulator.last_number());
                self.accumulator =
                    Accumulator::between(self.aggregator(), [open.start, open.end], neighbour);
                self.open = Some(open);
                self.confine(|| Some(sample));
            }
        }
        self.accumulator.add(&[sample]);
        Some(())
    }

    /// The time-weighted average of the bucket before draws on the `first` sample of the open one.
    #[inline]
    fn confine(&mut self, first: impl FnOnce() -> Option<Sample>) {
        let Some(open) = self.open else { return };
        self.confined_from = match self.aggregator() {
            Aggregator::Twa => first().map_or(open.end, |first| first.time + 1),
            _ => open.start,
        };
    }

    /// Call it after the open bucket has been read from a file, or has had any change but an append.
    pub(super) fn review(&mut self, view: View) {
        let open = self.open;
        self.confine(|| view.find(open?.start..=open?.end - 1, false, |_| true));
    }

    /// What is left of the bucket of this time, if that begins before the horizon.
    pub(super) fn remains(&self, time: u64, view: View) -> Option<Accumulator> {
        let bucket = self.buckets.of(time);
        (bucket.start < view.horizon).then(|| self.accumulate(bucket, view))
    }

    /// Follows a change to the sample of this time. `remains` are from before it.
    pub(super) fn revise(
        &mut self,
        time: u64,
        (remains, view): (Option<Accumulator>, View),
        update: &mut impl FnMut(Update),
    ) {
        let bucket = self.buckets.of(time);
        let is_confined = self.open == Some(bucket) && time >= self.confined_from;
        self.revise_own(bucket, (remains, view), update);
        if !is_confined {
            self.correct_neighbours([bucket; 2], view.horizon, view, update);
            self.review(view);
        }
    }

    fn revise_own(
        &mut self,
        bucket: Bucket,
        (remains, view): (Option<Accumulator>, View),
        update: &mut impl FnMut(Update),
    ) {
        let open = (self.open).or_else(|| Some(self.buckets.of(view.last()?.time)));
        if Some(bucket) == open {
            let after = self.accumulate(bucket, view);
            match self.open.and(remains) {
                Some(before) => self.accumulator.amend(before, after),
                None => (self.open, self.accumulator) = (open, after),
            }
            return;
        }
        match (self.closed_value(bucket, view), remains) {
            (Some(after), None) => update(Update::Set(after)),
            (None, None) => update(Update::Remove(bucket.start..=bucket.start)),
            (Some(after), Some(before)) => {
                let before = before.value(self.next(bucket, view));
                update(Update::Amend(self.aggregator(), before, after));
            }
            (None, Some(_)) => {}
        }
    }

    /// Follows the deletion of these times from a series that had the times `held`.
    pub(super) fn follow_deletion(
        &mut self,
        times: RangeInclusive<u64>,
        held: RangeInclusive<u64>,
        view: View,
        update: &mut impl FnMut(Update),
    ) {
        let newest = (self.open).map_or(0, |open| open.start).max(*held.end());
        let [first, end, was_open] =
            [*times.start(), *times.end(), newest].map(|it| self.buckets.of(it));
        // A bucket that has lost samples to the retention cannot open again, so the emptied one stays open.
        let open = match view.last().map(|last| self.buckets.of(last.time)) {
            Some(open) if end != was_open || open.start < *held.start() => Some(was_open),
            open => open,
        };
        if first != was_open {
            update(Update::Remove(
                first.start..=end.start.min(was_open.start - 1),
            ));
        }
        let edges = [first, end].into_iter().take(1 + usize::from(first != end));
        for edge in edges.filter(|edge| Some(*edge) != open) {
            self.closed_value(edge, view)
                .map(Update::Set)
                .map(&mut *update);
        }
        if end == was_open || open.is_none() {
            if let Some(open) = open.filter(|open| open.start < first.start) {
                update(Update::Remove(open.start..=open.start));
            }
            let unused = Accumulator::new(self.aggregator());
            self.accumulator = open.map_or(unused, |open| self.accumulate(open, view));
            self.open = open;
        }
        self.correct_neighbours([first, end], *held.start(), view, update);
        self.review(view);
    }

    /// A time-weighted average draws on the buckets on either side. `horizon` is from before the change.
    fn correct_neighbours(
        &mut self,
        [first, last]: [Bucket; 2],
        horizon: u64,
        view: View,
        update: &mut impl FnMut(Update),
    ) {
        for sample in [self.previous(first, view), self.next(last, view)]
            .into_iter()
            .flatten()
        {
            match self.buckets.of(sample.time) {
                bucket if bucket.start < horizon => {}
                bucket if Some(bucket) == self.open => {
                    self.accumulator = self.accumulate(bucket, view)
                }
                bucket => {
                    _ = (self.closed_value(bucket, view)).map(|it| update(Update::Correct(it)))
                }
            }
        }
    }

    /// For a time-weighted average, the last number of the nearest earlier bucket that has samples.
    fn previous(&self, bucket: Bucket, view: View) -> Option<Sample> {
        let last =
            (self.aggregator() == Aggregator::Twa).then(|| view.beyond(bucket.start, true))??;
        let earlier = self.buckets.of(last.time).start..=last.time;
        (Some(last).filter(Sample::is_number))
            .or_else(|| view.find(earlier, true, Sample::is_number))
    }

    /// For a time-weighted average, the first sample after a bucket.
    fn next(&self, bucket: Bucket, view: View) -> Option<Sample> {
        (self.aggregator() == Aggregator::Twa).then(|| view.beyond(bucket.end - 1, false))?
    }

    fn accumulate(&self, bucket: Bucket, view: View) -> Accumulator {
        let (edges, neighbour) = ([bucket.start, bucket.end], self.previous(bucket, view));
        let mut accumulator = Accumulator::between(self.aggregator(), edges, neighbour);
        view.scan(bucket.start..=bucket.end - 1, false, &mut |run| {
            accumulator.add(run);
            true
        });
        accumulator
    }

    fn closed_value(&self, bucket: Bucket, view: View) -> Option<Sample> {
        let accumulator = Some(self.accumulate(bucket, view)).filter(|it| it.is_used)?;
        Some(Sample::new(
            bucket.start,
            accumulator.value(self.next(bucket, view)),
        ))
    }
}
