//! Figures from several rounds, with Student's intervals.
//!
//! A round is one sample, however many requests it has, since those share its luck. Latencies and
//! throughputs vary in proportion to their size, so they are averaged as logarithms.

use distrs::StudentsT;
use serde::Serialize;

/// The chance that an interval misses the true value.
pub(super) const RISK: f64 = 0.05;

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Estimate {
    pub(crate) value: f64,
    /// One round gives none.
    pub(crate) interval: Option<(f64, f64)>,
}

struct Sample {
    count: f64,
    mean: f64,
    variance: Option<f64>,
}

impl Sample {
    fn new(values: impl ExactSizeIterator<Item = f64> + Clone) -> Self {
        let count = values.len() as f64;
        let mean = values.clone().sum::<f64>() / count;
        let squares: f64 = values.map(|value| (value - mean).powi(2)).sum();
        Self {
            count,
            mean,
            variance: (count > 1.0).then(|| squares / (count - 1.0)),
        }
    }

    fn of_logarithms(values: &[f64]) -> Self {
        Self::new(values.iter().map(|value| value.max(1e-3).ln()))
    }

    fn estimate(&self) -> Estimate {
        let spread = self.variance.map(|it| (it / self.count, self.count - 1.0));
        Estimate::around(self.mean, spread, RISK)
    }
}

impl Estimate {
    /// `spread` is the estimate's variance, and the degrees of freedom of that.
    fn around(value: f64, spread: Option<(f64, f64)>, risk: f64) -> Self {
        let interval = spread.map(|(variance, freedom)| {
            // Whole degrees are the ones that the quantile is exact for, and fewer are safe.
            let quantile = StudentsT::ppf(1.0 - risk / 2.0, (freedom + 1e-9).floor().max(1.0));
            let margin = quantile * variance.sqrt();
            (value - margin, value + margin)
        });
        Self { value, interval }
    }

    fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self {
            value: change(self.value),
            interval: self.interval.map(|(low, high)| (change(low), change(high))),
        }
    }

    /// Of figures that are from 0 to `most`.
    pub(super) fn mean(values: &[f64], most: f64) -> Self {
        (Sample::new(values.iter().copied()).estimate()).map(|value| value.clamp(0.0, most))
    }

    pub(super) fn geometric_mean(values: &[f64]) -> Self {
        let mut estimate = Sample::of_logarithms(values).estimate().map(f64::exp);
        // A figure that is just at a bound must not cross it by rounding.
        if values.iter().all(|value| *value == values[0]) {
            estimate = estimate.map(|_| values[0]);
        }
        estimate
    }

    /// The ratio of two geometric means, by Welch's method. A side that has one round is taken to
    /// vary as much as the other.
    pub(super) fn ratio(new: &[f64], old: &[f64], risk: f64) -> Self {
        let (new, old) = (Sample::of_logarithms(new), Sample::of_logarithms(old));
        let spread = match (new.variance, old.variance) {
            (Some(of_new), Some(of_old)) => {
                let (of_new, of_old) = (of_new / new.count, of_old / old.count);
                let parts = of_new.powi(2) / (new.count - 1.0) + of_old.powi(2) / (old.count - 1.0);
                Some((
                    of_new + of_old,
                    (of_new + of_old).powi(2) / parts.max(f64::MIN_POSITIVE),
                ))
            }
            (of_new, of_old) => of_new.or(of_old).map(|variance| {
                (
                    variance / new.count + variance / old.count,
                    new.count + old.count - 2.0,
                )
            }),
        };
        Self::around(new.mean - old.mean, spread, risk).map(f64::exp)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};
    use rand_distr::LogNormal;

    use super::*;

    #[test]
    fn the_interval_is_students() {
        // The standard error is the root of a half, and t for four degrees is 2.7764.
        let (low, high) = Estimate::mean(&[1.0, 2.0, 3.0, 4.0, 5.0], 9.0)
            .interval
            .unwrap();
        assert!((low - 1.0368).abs() < 1e-3 && (high - 4.9632).abs() < 1e-3);
        assert!(Estimate::geometric_mean(&[7.0]).interval.is_none());
        assert_eq!(
            Estimate::ratio(&[2.0, 2.0], &[2.0, 2.0], RISK).interval,
            Some((1.0, 1.0))
        );
    }

    #[test]
    fn nineteen_intervals_in_twenty_hold_the_truth() {
        let mut random = SmallRng::seed_from_u64(1);
        let mut draw = |count, median: f64, noise| -> Vec<f64> {
            let shape = LogNormal::new(median.ln(), noise).unwrap();
            (0..count).map(|_| random.sample(shape)).collect()
        };
        let holds =
            |it: Estimate, truth| it.interval.is_some_and(|it| (it.0..it.1).contains(&truth));
        for (new, old, old_noise) in [(3, 3, 0.3), (5, 5, 0.05), (5, 1, 0.3), (10, 4, 0.6)] {
            let (mut means, mut ratios) = (0, 0);
            for _ in 0..2000 {
                let (new, old) = (draw(new, 300.0, 0.3), draw(old, 100.0, old_noise));
                means += u32::from(holds(Estimate::geometric_mean(&new), 300.0));
                ratios += u32::from(holds(Estimate::ratio(&new, &old, RISK), 3.0));
            }
            assert!(
                (1870..1930).contains(&means) && (1870..1970).contains(&ratios),
                "{means} {ratios}"
            );
        }
    }
}
