//! Draws key numbers and other random choices.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use rand::rngs::SmallRng;
use rand::{Rng, RngExt, SeedableRng};
use rand_distr::{Normal, Zipf};

use crate::options::units::Choices;
use crate::options::{Distribution, Settings};

enum Shape {
    Uniform,
    Zipf(Zipf<f64>),
    Gaussian(Normal<f64>),
    Sequential,
}

/// How far one user of sequential keys has come. The threads share it, so no key is left out.
#[derive(Default)]
pub(crate) struct Turn(AtomicU64);

pub(crate) struct Keys {
    random: SmallRng,
    first: u64,
    count: u64,
    shape: Shape,
}

impl Keys {
    /// Each `stream` is a sequence of its own, which the seed determines.
    pub(crate) fn new(settings: &Settings, stream: u64) -> Result<Self> {
        let (first, count) = (settings.key_minimum, settings.keys as f64);
        Ok(Self {
            random: SmallRng::seed_from_u64(settings.seed ^ stream.rotate_right(16)),
            first,
            count: settings.keys,
            shape: match settings.distribution {
                Distribution::Uniform => Shape::Uniform,
                Distribution::Zipf => Shape::Zipf(Zipf::new(count, settings.zipf_exponent)?),
                Distribution::Gaussian => Shape::Gaussian(Normal::new(
                    (settings.key_median).map_or(count / 2.0, |key| (key - first) as f64 + 0.5),
                    (settings.key_stddev).map_or(count / 6.0, |keys| keys as f64),
                )?),
                Distribution::Sequential => Shape::Sequential,
            },
        })
    }

    #[inline]
    pub(crate) fn draw(&mut self, turn: &Turn) -> u64 {
        let offset = match self.shape {
            Shape::Uniform => self.below(self.count),
            Shape::Zipf(zipf) => (self.random.sample(zipf) as u64).clamp(1, self.count) - 1,
            // The limits on the median and the deviation put a third of the draws in range.
            Shape::Gaussian(normal) => loop {
                let offset = self.random.sample(normal);
                if (0.0..self.count as f64).contains(&offset) {
                    break offset as u64;
                }
            },
            Shape::Sequential => turn.0.fetch_add(1, Ordering::Relaxed) % self.count,
        };
        self.first + offset
    }

    pub(crate) fn below(&mut self, bound: u64) -> u64 {
        self.random.random_range(0..bound)
    }

    pub(crate) fn choose(&mut self, choices: &Choices) -> u64 {
        let ranges = &choices.ranges;
        let ticket = self.below(ranges[ranges.len() - 1].1);
        let (range, _) = &ranges[ranges.partition_point(|(_, sum)| *sum <= ticket)];
        self.random.random_range(range.clone())
    }

    pub(crate) fn fill(&mut self, bytes: &mut [u8]) {
        self.random.fill_bytes(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::Options;

    fn draws(options: &str, count: usize) -> Vec<u64> {
        let mut keys = Keys::new(&Options::of(options).settings, 0).unwrap();
        let turn = Turn::default();
        (0..count).map(|_| keys.draw(&turn)).collect()
    }

    #[test]
    fn sequential_keys_wrap_round() {
        let keys = draws("-k 3 --key-minimum 7 --distribution sequential", 5);
        assert_eq!(keys, [7, 8, 9, 7, 8]);
    }

    #[test]
    fn gaussian_keys_have_their_median_and_deviation() {
        for (shape, within_one_deviation) in [
            ("", 3000..4000),
            ("--key-median 2500 --key-stddev 100", 2400..2600),
        ] {
            let options = format!("-k 3k --key-minimum 2k --distribution gaussian {shape}");
            let keys = draws(&options, 10_000);
            let near = keys
                .iter()
                .filter(|key| within_one_deviation.contains(*key));
            assert!((6650..7000).contains(&near.count()));
            assert!(keys.iter().all(|key| (2000..5000).contains(key)));
        }
    }
}
