//! A Count-Min Sketch, with RedisBloom's sizing and hashing.
//!
//! It is rows of 32-bit counters. An increment goes to one counter in each row, and the estimate is
//! the least of them, so collisions can only make it too high.

use crate::types::sketch::{Grid, Located, Sketch};

/// The width and depth at which an estimate is too high by more than `error` times the sum of all
/// increments with at most this `probability`. Both are between 0 and 1.
pub(crate) fn dimensions(error: f64, probability: f64) -> (usize, usize) {
    // Single precision, as in RedisBloom: sketches merge only if their dimensions agree.
    let depth = libm::log10(probability) as f32 / libm::log10f(0.5);
    ((2.0 / error).ceil() as usize, depth.ceil() as usize)
}

#[derive(Clone)]
pub(crate) struct CountMin {
    counters: Grid<u32>,
    /// The sum of all increments. Never negative.
    total: i64,
}

impl Sketch for CountMin {
    fn heap_bytes(&self) -> usize {
        self.counters.heap_bytes()
    }
}

impl CountMin {
    pub(crate) fn new(width: usize, depth: usize) -> Self {
        let counters = Grid::new(width, depth);
        Self { counters, total: 0 }
    }

    pub(crate) fn restored(counters: Grid<u32>, total: u64) -> Self {
        let total = total.try_into().unwrap_or(i64::MAX);
        Self { counters, total }
    }

    pub(crate) fn grid(&self) -> &Grid<u32> {
        &self.counters
    }

    pub(crate) fn grid_mut(&mut self) -> &mut Grid<u32> {
        &mut self.counters
    }

    pub(crate) fn total(&self) -> i64 {
        self.total
    }

    #[inline]
    pub(crate) fn estimate(&self, item: Located) -> u32 {
        (self.counters.indices(item)).fold(u32::MAX, |least, at| least.min(self.counters.cells[at]))
    }

    /// Returns the new estimate. Counters saturate.
    #[inline]
    pub(crate) fn increment(&mut self, item: Located, by: u64) -> u32 {
        self.total = self.total.saturating_add_unsigned(by);
        let by = u32::try_from(by).unwrap_or(u32::MAX);
        self.counters.indices(item).fold(u32::MAX, |least, at| {
            let counter = self.counters.cell_mut(at);
            *counter = counter.saturating_add(by);
            least.min(*counter)
        })
    }

    /// The weighted sum of sketches of equal dimensions, unless a counter would be out of range.
    pub(crate) fn merged(sources: &[(&Self, i64)]) -> Option<Self> {
        const BLOCK: usize = 512;
        let first = sources.first()?.0.grid();
        let total = sources.iter().try_fold(0i128, |sum, &(source, weight)| {
            sum.checked_add(i128::from(source.total) * i128::from(weight))
        })?;
        let mut merged = Self::new(first.width(), first.depth());
        merged.total = i64::try_from(total).ok().filter(|&total| total >= 0)?;
        for (block, counters) in merged.counters.cells.chunks_mut(BLOCK).enumerate() {
            // A product has 95 bits, and a request has fewer than 2^32 arguments.
            let mut sums = [0i128; BLOCK];
            for &(source, weight) in sources {
                for (sum, &counter) in sums.iter_mut().zip(&source.grid().cells[block * BLOCK..]) {
                    *sum += i128::from(counter) * i128::from(weight);
                }
            }
            for (counter, sum) in counters.iter_mut().zip(sums) {
                *counter = sum.try_into().ok()?;
            }
        }
        Some(merged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::sketch::streams::{item, zipf};

    fn counted(stream: &[usize], by: u64) -> CountMin {
        let (width, depth) = dimensions(0.001, 0.01);
        let mut sketch = CountMin::new(width, depth);
        for &number in stream {
            sketch.increment(sketch.grid().locate(&item(number)), by);
        }
        sketch
    }

    #[test]
    fn estimates_are_never_low_and_rarely_beyond_the_bound() {
        let (stream, counts) = zipf(1, 10_000, 50_000);
        let sketch = counted(&stream, 1);
        let beyond = counts.iter().enumerate().filter(|&(number, &count)| {
            let estimate = sketch.estimate(sketch.grid().locate(&item(number)));
            assert!(estimate >= count);
            estimate - count > 50
        });
        assert!(beyond.count() <= 100);
        assert!(sketch.heap_bytes() < 58_000);
    }

    #[test]
    fn a_merge_equals_counting_the_weighted_streams() {
        let (stream, _) = zipf(2, 1000, 4000);
        let (whole, front) = (counted(&stream, 1), counted(&stream[..1000], 1));
        let merged = CountMin::merged(&[(&whole, 3), (&front, -3)]).unwrap();
        assert_eq!(
            merged.grid().cells,
            counted(&stream[1000..], 3).grid().cells
        );
        assert_eq!(merged.total(), 9000);
        assert!(CountMin::merged(&[(&whole, -1), (&front, 5)]).is_none());
        assert!(CountMin::merged(&[(&whole, i64::MAX)]).is_none());
    }

    #[test]
    fn extreme_probabilities_give_a_usable_depth() {
        assert_eq!(dimensions(0.5, 1.0 - f64::EPSILON), (4, 1));
        assert!((1074..=1075).contains(&dimensions(0.5, 5e-324).1));
    }
}
