//! The latency monitor: recent spikes, by what caused them.

use std::collections::{BTreeMap, VecDeque};

const MAX_SAMPLES: usize = 160;

/// One event's spikes, in milliseconds.
#[derive(Clone, Default)]
pub(crate) struct Series {
    /// The worst of each second that had any, after that second's Unix time. Oldest first.
    pub(crate) samples: VecDeque<(i64, u64)>,
    /// Also of the samples that are no longer kept.
    pub(crate) worst: u64,
}

impl Series {
    pub(crate) fn latest(&self) -> (i64, u64) {
        self.samples.back().copied().unwrap_or_default()
    }
}

#[derive(Default)]
pub(crate) struct Events(BTreeMap<&'static str, Series>);

impl Events {
    pub(super) fn add(&mut self, event: &'static str, time: i64, millis: u64) {
        let series = self.0.entry(event).or_default();
        series.worst = series.worst.max(millis);
        match series.samples.back_mut() {
            Some((last, worst)) if *last == time => *worst = millis.max(*worst),
            _ => series.samples.push_back((time, millis)),
        }
        if series.samples.len() > MAX_SAMPLES {
            series.samples.pop_front();
        }
    }

    pub(crate) fn all(&self) -> impl ExactSizeIterator<Item = (&'static str, &Series)> {
        self.0.iter().map(|(event, series)| (*event, series))
    }

    pub(crate) fn get(&self, event: &[u8]) -> Option<&Series> {
        self.0.get(str::from_utf8(event).ok()?)
    }

    /// Forgets the chosen events, and tells how many there were.
    pub(crate) fn remove(&mut self, is_chosen: impl Fn(&str) -> bool) -> usize {
        self.0.extract_if(.., |event, _| is_chosen(event)).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_keeps_the_worst_of_each_recent_second() {
        let mut events = Events::default();
        events.add("command", 0, 900);
        for time in 1..=200 {
            for millis in [5, 7, 6] {
                events.add("command", time, millis);
            }
        }
        let series = events.get(b"command").unwrap();
        assert!(
            series
                .samples
                .iter()
                .copied()
                .eq((41..=200).map(|time| (time, 7)))
        );
        assert_eq!(series.worst, 900);
    }
}
