//! Counts and latencies over time, in the same memory however long the run is.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::latencies::{Encoded, Latencies, MAX_SAVED};

/// When a run outgrows this many intervals, they become twice as wide.
const MAX_INTERVALS: u64 = 200;
const FIRST_WIDTH: u64 = 1_000_000;

#[derive(Clone)]
pub(crate) struct Interval {
    pub(crate) operations: u64,
    pub(crate) errors: u64,
    pub(crate) lookups: u64,
    pub(crate) hits: u64,
    /// Of the commands that were answered in it.
    pub(crate) latencies: Latencies,
}

impl Interval {
    fn new() -> Self {
        Self {
            operations: 0,
            errors: 0,
            lookups: 0,
            hits: 0,
            latencies: Latencies::coarse(),
        }
    }

    fn add(&mut self, other: &Self) {
        self.operations += other.operations;
        self.errors += other.errors;
        self.lookups += other.lookups;
        self.hits += other.hits;
        self.latencies.add(&other.latencies);
    }
}

pub(crate) struct Timeline {
    /// In nanoseconds.
    width: u64,
    intervals: Vec<Interval>,
}

/// The interval that ends at `seconds`. Its latencies are null if nothing was answered in it.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Point {
    pub(crate) seconds: f64,
    pub(crate) operations_per_second: f64,
    pub(crate) errors_per_second: f64,
    #[serde(default)]
    pub(crate) lookups: u64,
    #[serde(default)]
    pub(crate) hits: u64,
    pub(crate) p50_us: Option<f64>,
    pub(crate) p99_us: Option<f64>,
    pub(crate) max_us: Option<f64>,
    pub(crate) histogram: Option<Encoded>,
}

impl Timeline {
    pub(crate) fn new() -> Self {
        Self {
            width: FIRST_WIDTH,
            intervals: Vec::new(),
        }
    }

    pub(crate) fn from_points(points: &[Point]) -> Result<Self> {
        let millis = points
            .first()
            .map_or(1, |it| (it.seconds * 1e3).round() as u64);
        ensure!(
            millis.is_power_of_two() && points.len() as u64 <= MAX_INTERVALS,
            "its timeline has other intervals"
        );
        let count = |per_second: f64| {
            (per_second * millis as f64 / 1e3)
                .round()
                .min(MAX_SAVED as f64) as u64
        };
        let intervals = points.iter().map(|point| {
            let latencies = point.histogram.as_ref().map(Encoded::decode).transpose()?;
            Ok(Interval {
                operations: count(point.operations_per_second),
                errors: count(point.errors_per_second),
                lookups: point.lookups,
                hits: point.hits,
                latencies: latencies.unwrap_or_else(Latencies::coarse),
            })
        });
        Ok(Self {
            width: millis * FIRST_WIDTH,
            intervals: intervals.collect::<Result<_>>()?,
        })
    }

    #[inline]
    pub(crate) fn at(&mut self, time: u64) -> &mut Interval {
        let count = self.intervals.len();
        let end = self.width * count as u64;
        if time < end && time >= end - self.width {
            return &mut self.intervals[count - 1];
        }
        self.find(time)
    }

    fn find(&mut self, time: u64) -> &mut Interval {
        while time / self.width >= MAX_INTERVALS {
            self.widen();
        }
        let index = (time / self.width) as usize;
        if index >= self.intervals.len() {
            self.intervals.resize(index + 1, Interval::new());
        }
        &mut self.intervals[index]
    }

    fn widen(&mut self) {
        let mut narrow = std::mem::take(&mut self.intervals).into_iter();
        while let Some(mut wide) = narrow.next() {
            narrow.next().inspect(|second| wide.add(second));
            self.intervals.push(wide);
        }
        self.width *= 2;
    }

    /// `other` began `shift` later. Its intervals move to the nearest of these.
    pub(crate) fn add(&mut self, other: &Self, shift: u64) {
        while self.width < other.width {
            self.widen();
        }
        for (interval, index) in other.intervals.iter().zip(0..) {
            (self.at(shift + index * other.width + other.width / 2)).add(interval);
        }
    }

    /// The interval in which the run ended has no rates, so its latencies join the one before.
    pub(crate) fn into_points(mut self, end: u64) -> Vec<Point> {
        self.at(end);
        let rest = self.intervals.split_off((end / self.width) as usize);
        if let Some(last) = self.intervals.last_mut() {
            (rest.iter()).for_each(|interval| last.latencies.add(&interval.latencies));
        }
        let width = self.width as f64 / 1e9;
        let points = self.intervals.iter().zip(1..).map(|(interval, number)| {
            let latencies = Some(&interval.latencies).filter(|all| all.count() > 0);
            let at = |quantile| latencies.map(|all| all.micros_at(quantile));
            Point {
                seconds: (self.width * number) as f64 / 1e9,
                operations_per_second: interval.operations as f64 / width,
                errors_per_second: interval.errors as f64 / width,
                lookups: interval.lookups,
                hits: interval.hits,
                p50_us: at(0.5),
                p99_us: at(0.99),
                max_us: at(1.0),
                histogram: latencies.map(Latencies::encode),
            }
        });
        points.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_of_different_lengths_add_up() {
        let steady = |millis: u64| {
            let mut timeline = Timeline::new();
            for at in 0..millis {
                let interval = timeline.at(at * 1_000_000);
                interval.operations += 2;
                interval.errors += 1;
            }
            timeline
        };
        let mut sum = steady(80);
        sum.add(&steady(1000), 0);
        let points = sum.into_points(1_100_000_000);
        let rates = |index: usize| {
            let point = &points[index];
            (
                point.seconds,
                point.operations_per_second,
                point.errors_per_second,
            )
        };
        assert_eq!(points.len(), 137);
        assert_eq!(rates(9), (0.08, 4000.0, 2000.0));
        assert_eq!(rates(123), (0.992, 2000.0, 1000.0));
        assert_eq!(rates(136), (1.096, 0.0, 0.0));
    }
}
