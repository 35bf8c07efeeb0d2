//! Counts over time, in the same memory however long the run is.

use serde::Serialize;

/// When a run outgrows this many intervals, they become twice as wide.
const MAX_INTERVALS: u64 = 200;
const FIRST_WIDTH: u64 = 1_000_000;

#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(crate) operations: u64,
    pub(crate) errors: u64,
}

pub(crate) struct Timeline {
    /// In nanoseconds.
    width: u64,
    intervals: Vec<Counts>,
}

/// The rates in the interval that ends at `seconds`.
#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Point {
    pub(crate) seconds: f64,
    pub(crate) operations_per_second: f64,
    pub(crate) errors_per_second: f64,
}

impl Timeline {
    pub(crate) fn new() -> Self {
        Self {
            width: FIRST_WIDTH,
            intervals: Vec::new(),
        }
    }

    pub(crate) fn count(&mut self, time: u64, counts: Counts) {
        while time / self.width >= MAX_INTERVALS {
            self.widen();
        }
        let index = (time / self.width) as usize;
        if index >= self.intervals.len() {
            self.intervals.resize(index + 1, Counts::default());
        }
        self.intervals[index].operations += counts.operations;
        self.intervals[index].errors += counts.errors;
    }

    fn widen(&mut self) {
        let intervals = std::mem::take(&mut self.intervals);
        let narrow = Self { intervals, ..*self };
        self.width *= 2;
        self.add(&narrow);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        while self.width < other.width {
            self.widen();
        }
        for (counts, index) in other.intervals.iter().zip(0..) {
            self.count(index * other.width, *counts);
        }
    }

    /// The last interval is left out, since the run ended within it.
    pub(crate) fn points(&self) -> Vec<Point> {
        let width = self.width as f64 / 1e9;
        let whole = &self.intervals[..self.intervals.len().saturating_sub(1)];
        (whole.iter().zip(1..))
            .map(|(counts, number)| Point {
                seconds: (self.width * number) as f64 / 1e9,
                operations_per_second: counts.operations as f64 / width,
                errors_per_second: counts.errors as f64 / width,
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_of_different_lengths_add_up() {
        let (operations, errors) = (2, 1);
        let steady = |millis: u64| {
            let mut timeline = Timeline::new();
            (0..millis)
                .for_each(|at| timeline.count(at * 1_000_000, Counts { operations, errors }));
            timeline
        };
        let mut sum = steady(80);
        sum.add(&steady(1000));
        let points = sum.points();
        let rates = |index: usize| {
            let point = &points[index];
            (
                point.seconds,
                point.operations_per_second,
                point.errors_per_second,
            )
        };
        assert_eq!(points.len(), 124);
        assert_eq!(rates(9), (0.08, 4000.0, 2000.0));
        assert_eq!(rates(123), (0.992, 2000.0, 1000.0));
    }
}
