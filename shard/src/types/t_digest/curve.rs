//! What estimates are read from: a curve from cumulative weight to value.
//!
//! A centroid of weight 1 is an exact observation, so the curve is flat across it. A heavier one is
//! a point at its middle. Straight lines join these to each other and to the minimum and maximum.

use super::{Centroid, between};
use crate::memory::allocated_size;

#[derive(Clone, Copy)]
struct Point {
    centroid: Centroid,
    /// The weight of the centroids before it.
    below: u64,
}

/// A cumulative weight and the value there.
type Corner = (f64, f64);

impl Point {
    fn above(&self) -> u64 {
        self.below + self.centroid.weight
    }

    /// Where the curve reaches the centroid's mean, and where it leaves it.
    fn corners(&self) -> [Corner; 2] {
        let Centroid { mean, weight } = self.centroid;
        let offsets = match weight {
            1 => [0.0, 1.0],
            _ => [weight as f64 / 2.0; 2],
        };
        offsets.map(|offset| (self.below as f64 + offset, mean))
    }
}

#[derive(Clone)]
pub(crate) struct Curve {
    /// Ascending, and never empty.
    points: Box<[Point]>,
    weight: u64,
    min: f64,
    max: f64,
}

impl Curve {
    pub(super) fn bytes_for(points: usize) -> usize {
        allocated_size(points * size_of::<Point>())
    }

    pub(super) fn new(centroids: &[Centroid], min: f64, max: f64) -> Self {
        let mut weight = 0;
        let points = (centroids.iter())
            .map(|&centroid| {
                let below = weight;
                weight += centroid.weight;
                Point { centroid, below }
            })
            .collect();
        Self {
            points,
            weight,
            min,
            max,
        }
    }

    pub(super) fn centroids(&self) -> impl Iterator<Item = Centroid> {
        self.points.iter().map(|point| point.centroid)
    }

    /// The ends of the line that leads up to a point, or from the last point to the maximum.
    fn line_before(&self, point: usize) -> [Corner; 2] {
        let (before, after) = self.points.split_at(point);
        [
            before.last().map_or((0.0, self.min), |p| p.corners()[1]),
            (after.first()).map_or((self.weight as f64, self.max), |p| p.corners()[0]),
        ]
    }

    fn value_at(&self, position: f64) -> f64 {
        if position >= self.weight as f64 {
            return self.max;
        }
        let next = (self.points).partition_point(|point| point.corners()[0].0 <= position);
        let [(start, low), (end, high)] = self.line_before(next);
        if position <= start {
            return low;
        }
        between(low, high, position - start, end - start)
    }

    /// The weight below a value from the minimum to the maximum, with half of the weight at it.
    fn position_of(&self, value: f64) -> f64 {
        let first = self.points.partition_point(|p| p.centroid.mean < value);
        let past = self.points.partition_point(|p| p.centroid.mean <= value);
        if first < past {
            return (self.points[first].below + self.points[past - 1].above()) as f64 / 2.0;
        }
        let [(start, low), (end, high)] = self.line_before(first);
        let scale = if (high - low).is_finite() { 1.0 } else { 0.5 };
        start + (end - start) * ((value * scale - low * scale) / (high * scale - low * scale))
    }

    pub(crate) fn quantile(&self, fraction: f64) -> f64 {
        self.value_at(fraction * self.weight as f64)
    }

    pub(crate) fn cdf(&self, value: f64) -> f64 {
        if value < self.min {
            0.0
        } else if value > self.max {
            1.0
        } else {
            self.position_of(value) / self.weight as f64
        }
    }

    /// From the lowest value up, or if `reversed` from the highest down. A value before the first
    /// has rank -1.
    pub(crate) fn rank(&self, value: f64, reversed: bool) -> i64 {
        let count = self.weight as i64;
        if value < self.min || value > self.max {
            let is_before = (value < self.min) != reversed;
            return if is_before { -1 } else { count };
        }
        let position = self.position_of(value);
        if reversed {
            count - (position.round() as i64).min(count)
        } else {
            ((position - 0.5).ceil() as i64).min(count)
        }
    }

    /// A rank past the last gives an infinity.
    pub(crate) fn by_rank(&self, rank: u64, reversed: bool) -> f64 {
        match (rank < self.weight, reversed) {
            (true, false) => self.value_at(rank as f64),
            (true, true) => self.value_at((self.weight - rank - 1) as f64),
            (false, false) => f64::INFINITY,
            (false, true) => f64::NEG_INFINITY,
        }
    }

    /// The mean of the observations between two fractions, where `low < high`.
    pub(crate) fn trimmed_mean(&self, low: f64, high: f64) -> f64 {
        let total = self.weight as f64;
        let start = ((low * total) as u64).min(self.weight - 1);
        let end = ((high * total).ceil() as u64).clamp(start + 1, self.weight);
        let sum_over = |divisor: f64| -> f64 {
            let terms = self.points.iter().map(|point| {
                let inside = point
                    .above()
                    .min(end)
                    .saturating_sub(point.below.max(start));
                point.centroid.mean * (inside as f64 / divisor)
            });
            terms.fold(0.0, |sum, term| sum + term)
        };
        // Dividing last is exact for small integers, and dividing first cannot overflow.
        let count = (end - start) as f64;
        let mean = Some(sum_over(1.0) / count).filter(|mean| mean.is_finite());
        (mean.unwrap_or_else(|| sum_over(count))).clamp(self.min, self.max)
    }
}
