//! Draws key numbers and other random choices.

use anyhow::{Result, ensure};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

use crate::options::{Distribution, Options};

pub(crate) struct Keys {
    random: SmallRng,
    count: u64,
    zipf: Option<Zipf<f64>>,
}

impl Keys {
    /// Each `stream` is a sequence of its own, which the seed determines.
    pub(crate) fn new(options: &Options, stream: u64) -> Result<Self> {
        let exponent = options.zipf_exponent;
        ensure!(
            (0.0..=10.0).contains(&exponent),
            "--zipf-exponent must be between 0 and 10"
        );
        Ok(Self {
            random: SmallRng::seed_from_u64(options.seed ^ stream.rotate_right(16)),
            count: options.keys,
            zipf: match options.distribution {
                Distribution::Uniform => None,
                Distribution::Zipf => Some(Zipf::new(options.keys as f64, exponent)?),
            },
        })
    }

    pub(crate) fn draw(&mut self) -> u64 {
        match self.zipf {
            Some(zipf) => (self.random.sample(zipf) as u64).clamp(1, self.count) - 1,
            None => self.below(self.count),
        }
    }

    pub(crate) fn below(&mut self, bound: u64) -> u64 {
        self.random.random_range(0..bound)
    }
}
