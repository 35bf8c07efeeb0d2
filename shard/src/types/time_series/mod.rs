//! A time series: samples in the order of their times, with labels and compaction rules.
//!
//! Samples that are past the retention are hidden at once, and freed with their chunk.
//!
//! The two ends of a rule are **partners**. Each has the other's name, and the rule holds only while
//! both names are right. So removing one end touches no other key: the name that is left is stale for
//! good, and is dropped when a write next looks at it.

pub(crate) mod aggregator;
pub(crate) mod chunk;
pub(crate) mod labels;
pub(crate) mod query;
pub(crate) mod rule;
pub(crate) mod samples;
pub(crate) mod settings;
#[cfg(test)]
mod tests;

use std::ops::{Range, RangeInclusive};

use smallvec::SmallVec;

use self::labels::Labels;
use self::query::View;
use self::rule::{Rule, Update};
use self::samples::Samples;
pub(crate) use self::settings::{DuplicatePolicy, Encoding};
use crate::defragmentation::{Defragment, Mover};
use crate::memory::allocated_size;
use crate::table::Entry;
use crate::value::{Object, Stored};

pub(crate) const MAX_TIME: u64 = i64::MAX as u64;

/// About what the shard's index keeps for a series that has labels or partners, and for each label.
const INDEXED_SERIES: usize = 144;
const INDEXED_LABEL: usize = 48;

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Sample {
    pub(crate) time: u64,
    pub(crate) value: f64,
}

impl Sample {
    /// There is only one NaN, whichever a processor has computed.
    #[inline]
    pub(crate) fn new(time: u64, value: f64) -> Self {
        let value = if value.is_nan() { f64::NAN } else { value };
        Self { time, value }
    }

    #[inline]
    pub(crate) fn is_number(&self) -> bool {
        !self.value.is_nan()
    }
}

/// What has become of a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Addition {
    Stored,
    /// It is too like the last one, which has this time.
    Ignored(u64),
    PastRetention,
    Duplicate,
}

pub(crate) struct Series {
    pub(crate) samples: Samples,
    /// Zero is for ever.
    retention: u64,
    /// Absent if it follows the setting.
    pub(crate) duplicate_policy: Option<DuplicatePolicy>,
    /// How near in time and value to the last sample one is ignored.
    pub(crate) ignore: (u64, f64),
    pub(crate) labels: Labels,
    pub(crate) source: Option<Box<[u8]>>,
    pub(crate) rules: Vec<Rule>,
}

impl Series {
    pub(crate) fn new(samples: Samples, retention: u64) -> Self {
        Self {
            samples,
            retention,
            duplicate_policy: None,
            ignore: (0, 0.0),
            labels: Labels::default(),
            source: None,
            rules: Vec::new(),
        }
    }

    /// A key's value, if it is a series.
    #[inline]
    pub(crate) fn of(entry: Entry<'_>) -> Option<&Self> {
        match entry.typed() {
            Ok(Stored::Object(series)) => Some(series),
            _ => None,
        }
    }

    pub(crate) fn retention(&self) -> u64 {
        self.retention
    }

    pub(crate) fn set_retention(&mut self, retention: u64) {
        if retention != self.retention {
            self.drop_hidden();
            self.retention = retention;
            self.samples.drop_chunks_before(self.horizon());
        }
    }

    /// The earliest time that is kept.
    #[inline]
    pub(crate) fn horizon(&self) -> u64 {
        match (self.retention, self.samples.last()) {
            (1.., Some(last)) => last.time.saturating_sub(self.retention),
            _ => 0,
        }
    }

    /// Call it before the horizon may go back.
    fn drop_hidden(&mut self) {
        if let Some(last_hidden) = self.horizon().checked_sub(1) {
            self.samples.remove(0..=last_hidden);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.samples.len() - self.samples.count_before(self.horizon())
    }

    #[inline]
    pub(crate) fn view(&self) -> View<'_> {
        View {
            samples: &self.samples,
            horizon: self.horizon(),
            latest: None,
        }
    }

    #[inline]
    fn rules_and_view(&mut self) -> (&mut [Rule], View<'_>) {
        let view = View {
            horizon: self.horizon(),
            samples: &self.samples,
            latest: None,
        };
        (&mut self.rules, view)
    }

    /// Call it once its rules and samples have been read from a file.
    pub(crate) fn review_rules(&mut self) {
        let (rules, view) = self.rules_and_view();
        rules.iter_mut().for_each(|rule| rule.review(view));
    }

    pub(crate) fn partners(&self) -> impl Iterator<Item = &[u8]> {
        let destinations = self.rules.iter().map(|rule| &*rule.destination);
        self.source.as_deref().into_iter().chain(destinations)
    }

    pub(crate) fn rule_into(&self, destination: &[u8]) -> Option<&Rule> {
        (self.rules.iter()).find(|rule| *rule.destination == *destination)
    }

    pub(crate) fn forget_partners(&mut self) {
        (self.source, self.rules) = (None, Vec::new());
    }

    /// The times of the samples that concern no partner: those in the open buckets of all rules.
    #[inline]
    pub(crate) fn confined_times(&self) -> Range<u64> {
        let all = 0..if self.source.is_some() { 0 } else { u64::MAX };
        self.rules.iter().fold(all, |times, rule| match rule.open {
            Some(open) => times.start.max(rule.confined_from)..times.end.min(open.end),
            None => 0..0,
        })
    }

    /// Whether a sample is too like the last one. That never applies to a rule's destination.
    #[inline]
    pub(crate) fn ignores(&self, sample: Sample, policy: DuplicatePolicy) -> Option<Addition> {
        let last = (self.samples.last()).filter(|_| policy == DuplicatePolicy::Last)?;
        let is_near = sample.time.checked_sub(last.time)? <= self.ignore.0
            && (sample.value - last.value).abs() <= self.ignore.1;
        is_near.then_some(Addition::Ignored(last.time))
    }

    /// `update` is told the position of each rule whose destination has to change.
    #[inline]
    pub(crate) fn add(
        &mut self,
        sample: Sample,
        policy: DuplicatePolicy,
        mut update: impl FnMut(usize, Update),
    ) -> Addition {
        if (self.samples.last()).is_some_and(|last| sample.time <= last.time) {
            return self.add_late(sample, policy, &mut update);
        }
        self.samples.push(sample);
        let (rules, view) = self.rules_and_view();
        for (at, rule) in rules.iter_mut().enumerate() {
            let update = &mut |change| update(at, change);
            if rule.append(sample, update).is_none() {
                rule.revise(sample.time, (None, view), update);
            }
        }
        if self.retention > 0 {
            self.samples.drop_chunks_before(self.horizon());
        }
        Addition::Stored
    }

    #[inline(never)]
    fn add_late(
        &mut self,
        sample: Sample,
        policy: DuplicatePolicy,
        update: &mut dyn FnMut(usize, Update),
    ) -> Addition {
        if sample.time < self.horizon() {
            return Addition::PastRetention;
        }
        let remains = (self.rules.iter()).map(|rule| rule.remains(sample.time, self.view()));
        let remains = SmallVec::<[_; 2]>::from_iter(remains);
        let merge = |old| Some(Sample::new(sample.time, policy.merge(old, sample.value)?));
        if !self.samples.merge(sample, merge) {
            return Addition::Duplicate;
        }
        let (rules, view) = self.rules_and_view();
        for (at, (rule, remains)) in rules.iter_mut().zip(remains).enumerate() {
            rule.revise(sample.time, (remains, view), &mut |it| update(at, it));
        }
        Addition::Stored
    }

    /// Removes the samples of these times, and tells how many they were. `update` is as for `add`.
    pub(crate) fn delete(
        &mut self,
        times: RangeInclusive<u64>,
        mut update: impl FnMut(usize, Update),
    ) -> usize {
        let Some(last) = self.samples.last() else {
            return 0;
        };
        let held = self.horizon()..=last.time;
        let times = *held.start().max(times.start())..=*held.end().min(times.end());
        if times.contains(&last.time) {
            self.drop_hidden();
        }
        let removed = self.samples.remove(times.clone());
        let (rules, view) = self.rules_and_view();
        for (at, rule) in rules.iter_mut().enumerate().filter(|_| removed > 0) {
            rule.follow_deletion(times.clone(), held.clone(), view, &mut |it| update(at, it));
        }
        removed
    }

    /// Takes a change from its source's rule, and tells whether that has changed anything.
    pub(crate) fn apply(&mut self, update: &Update) -> bool {
        let times = match update {
            Update::Close(sample) | Update::Set(sample) if sample.time >= self.horizon() => {
                self.samples.set(*sample);
                self.samples.drop_chunks_before(self.horizon());
                return true;
            }
            Update::Correct(sample) if self.samples.get(sample.time).is_some() => {
                return self.apply(&Update::Set(*sample));
            }
            &Update::Amend(aggregator, before, after) => {
                let amend = |whole| aggregator.amend(whole, [before, after.value]);
                let value = self.samples.get(after.time).map_or(after.value, amend);
                return self.apply(&Update::Set(Sample::new(after.time, value)));
            }
            Update::Remove(times) => times.clone(),
            _ => return false,
        };
        // Only a file can give a destination rules of its own, and rules do not chain.
        let rules = std::mem::take(&mut self.rules);
        let removed = self.delete(times, |_, _| {});
        self.rules = rules;
        removed > 0
    }
}

impl Defragment for Series {
    fn defragment(&mut self, mover: &mut Mover) {
        self.labels.defragment(mover);
        self.source.iter_mut().for_each(|name| mover.bytes(name));
        mover.vec(&mut self.rules);
        mover.each(self.rules.len(), |mover, at| {
            mover.bytes(&mut self.rules[at].destination)
        });
        self.samples.defragment(mover);
    }
}

impl Object for Series {
    /// Every write goes through the rules anyway.
    fn memory(&self) -> usize {
        let names: usize = self.partners().map(|name| allocated_size(name.len())).sum();
        let index = match self.labels.len() {
            0 if self.source.is_none() && self.rules.is_empty() => 0,
            labels => INDEXED_SERIES + labels * INDEXED_LABEL,
        };
        let rules = allocated_size(self.rules.capacity() * size_of::<Rule>());
        self.samples.memory() + self.labels.memory() + rules + names + index
    }

    fn is_empty(&self) -> bool {
        false
    }

    fn encoding(&self) -> &'static str {
        "raw"
    }

    /// A copy has no partners.
    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(Self {
            duplicate_policy: self.duplicate_policy,
            ignore: self.ignore,
            labels: self.labels.clone(),
            ..Self::new(self.samples.clone(), self.retention)
        })
    }
}
