//! A compaction rule, which its source keeps.
//!
//! The **open** bucket is that of the source's last sample. Its aggregate stays in the rule until a
//! later sample closes it. What a change means for the destination is given as [`Update`]s.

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
    Remove(RangeInclusive<u64>),
    /// The bucket that starts at this time is open again.
    Reopen(u64),
}

#[derive(Clone)]
pub(crate) struct Rule {
    pub(crate) destination: Box<[u8]>,
    pub(crate) buckets: Buckets,
    /// Absent until a sample has come under the rule.
    pub(crate) open: Option<Bucket>,
    pub(crate) accumulator: Accumulator,
}

impl Rule {
    pub(crate) fn new(destination: &[u8], aggregator: Aggregator, buckets: Buckets) -> Self {
        Self {
            destination: destination.into(),
            buckets,
            open: None,
            accumulator: Accumulator::new(aggregator),
        }
    }

    pub(crate) fn aggregator(&self) -> Aggregator {
        self.accumulator.aggregator
    }

    /// The open bucket's value so far.
    pub(crate) fn latest(&self) -> Option<Sample> {
        Some(Sample::new(self.open?.start, self.accumulator.value(None)))
    }

    /// Takes a sample that follows all others, of which `previous` is the last. Gives `None` if it
    /// lies before the open bucket.
    #[inline]
    pub(super) fn append(
        &mut self,
        sample: Sample,
        previous: Option<Sample>,
        update: &mut impl FnMut(Update),
    ) -> Option<()> {
        match self.open {
            Some(open) if sample.time < open.start => return None,
            Some(open) if sample.time < open.end => {}
            closed => {
                if let Some(closed) = closed.filter(|_| self.accumulator.is_used) {
                    let value = self.accumulator.value(Some(sample));
                    update(Update::Close(Sample::new(closed.start, value)));
                }
                let (open, neighbour) = (self.buckets.of(sample.time), closed.and(previous));
                self.accumulator =
                    Accumulator::between(self.aggregator(), [open.start, open.end], neighbour);
                self.open = Some(open);
            }
        }
        self.accumulator.add(&[sample]);
        Some(())
    }

    /// Follows a change to the sample of this time.
    pub(super) fn revise(&mut self, time: u64, view: View, update: &mut impl FnMut(Update)) {
        let bucket = self.buckets.of(time);
        let open = (self.open).or_else(|| Some(self.buckets.of(view.last()?.time)));
        if Some(bucket) == open {
            (self.open, self.accumulator) = (open, self.accumulate(bucket, view));
        } else {
            let none = Update::Remove(bucket.start..=bucket.start);
            update(self.closed_value(bucket, view).map_or(none, Update::Set));
        }
    }

    /// Follows the deletion of these times, which end no later than the sample that was `last`.
    pub(super) fn follow_deletion(
        &mut self,
        times: RangeInclusive<u64>,
        last: u64,
        view: View,
        update: &mut impl FnMut(Update),
    ) {
        let [first, end, was_open] =
            [*times.start(), *times.end(), last].map(|it| self.buckets.of(it));
        let open = view.last().map(|last| self.buckets.of(last.time));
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
        if end == was_open {
            if let Some(open) = open.filter(|open| open.start < first.start) {
                update(Update::Reopen(open.start));
            }
            let unused = Accumulator::new(self.aggregator());
            self.accumulator = open.map_or(unused, |open| self.accumulate(open, view));
            self.open = open;
        }
    }

    fn accumulate(&self, bucket: Bucket, view: View) -> Accumulator {
        let aggregator = self.aggregator();
        let neighbour = (aggregator == Aggregator::Twa).then(|| view.beyond(bucket.start, true));
        let edges = [bucket.start, bucket.end];
        let mut accumulator = Accumulator::between(aggregator, edges, neighbour.flatten());
        view.scan(bucket.start..=bucket.end - 1, false, &mut |run| {
            accumulator.add(run);
            true
        });
        accumulator
    }

    fn closed_value(&self, bucket: Bucket, view: View) -> Option<Sample> {
        let accumulator = Some(self.accumulate(bucket, view)).filter(|it| it.is_used)?;
        let next =
            (self.aggregator() == Aggregator::Twa).then(|| view.beyond(bucket.end - 1, false));
        Some(Sample::new(bucket.start, accumulator.value(next.flatten())))
    }
}
