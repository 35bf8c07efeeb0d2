//! The most frequent items of a stream, by HeavyKeeper, with RedisBloom's hashing and heap order.
//!
//! Rows of cells each count for one fingerprint. An item that finds another's cell wears its count
//! down with probability `decay^count`, so rare items lose their cells and frequent ones keep them. A
//! min-heap holds the `k` items with the highest counts.
//!
//! Random numbers are hashes of a counter that is part of the value, and all arithmetic on them is
//! the same on every platform. So the same commands always lead from the same value to the same value.

mod leaders;
#[cfg(test)]
mod tests;

pub(crate) use leaders::{Leader, Leaders};

use crate::types::sketch::{Grid, Located, Sketch, murmur32, murmur64};

pub(crate) const MAX_K: usize = 10_000_000;

/// A fingerprint and its count. An array, because those are allocated zeroed without being touched.
type Counter = [u32; 2];

#[derive(Clone)]
pub(crate) struct TopK {
    cells: Grid<Counter>,
    leaders: Leaders,
    decay: Decay,
}

impl Sketch for TopK {
    fn heap_bytes(&self) -> usize {
        self.cells.heap_bytes() + self.leaders.heap_bytes()
    }
}

impl TopK {
    /// What a sketch needs besides its items' bytes. It saturates.
    pub(crate) fn bytes_for(k: usize, width: usize, depth: usize) -> usize {
        (Grid::<Counter>::bytes_for(width, depth).unwrap_or(usize::MAX))
            .saturating_add(k.saturating_mul(leaders::BYTES_PER_ENTRY))
    }

    pub(crate) fn new(k: usize, width: usize, depth: usize, decay: f64) -> Self {
        Self::restored(Grid::new(width, depth), k, decay, 0)
    }

    /// A sketch with these cells and this random state, whose heap entries are all unused.
    pub(crate) fn restored(cells: Grid<Counter>, k: usize, decay: f64, draws: u64) -> Self {
        Self {
            cells,
            leaders: Leaders::new(k),
            decay: Decay { base: decay, draws },
        }
    }

    pub(crate) fn k(&self) -> usize {
        self.leaders.len()
    }

    pub(crate) fn decay(&self) -> f64 {
        self.decay.base
    }

    pub(crate) fn grid(&self) -> &Grid<Counter> {
        &self.cells
    }

    pub(crate) fn grid_mut(&mut self) -> &mut Grid<Counter> {
        &mut self.cells
    }

    pub(crate) fn leaders_mut(&mut self) -> &mut Leaders {
        &mut self.leaders
    }

    /// The whole random state.
    pub(crate) fn draws(&self) -> u64 {
        self.decay.draws
    }

    pub(crate) fn heap(&self) -> impl Iterator<Item = Leader<'_>> {
        self.leaders.entries()
    }

    /// Fills an unused heap entry, unless another has the item. Tells whether it did.
    pub(crate) fn restore_leader(&mut self, position: usize, item: &[u8], count: u32) -> bool {
        let is_new = !self.contains(item);
        if is_new {
            self.leaders.fill(position, item, fingerprint(item), count);
        }
        is_new
    }

    /// About the most steps that `add` takes. A count above `40 / (1 - decay)` is as good as safe
    /// from decay, and a lower one can fall no further than to zero.
    pub(crate) fn steps(&self, item: &[u8], increment: u32) -> usize {
        const STEPS_PER_FALL: usize = 8;
        let falls = increment.min((40.0 / (1.0 - self.decay.base)) as u32);
        self.cells.steps(item) + self.cells.depth() * falls as usize * STEPS_PER_FALL
    }

    /// Returns the item that this one expels from the top.
    pub(crate) fn add(&mut self, located: Located, increment: u32) -> Option<Box<[u8]>> {
        let fingerprint = fingerprint(located.item);
        let mut highest = 0;
        for at in self.cells.indices(located) {
            let [owner, count] = self.cells.cell_mut(at);
            if *count == 0 || *owner == fingerprint {
                (*owner, *count) = (fingerprint, count.saturating_add(increment));
            } else if let Some(left) = self.decay.wear_down(count, increment) {
                (*owner, *count) = (fingerprint, left);
            } else {
                continue;
            }
            highest = highest.max(*count);
        }
        self.leaders.offer(located.item, fingerprint, highest)
    }

    pub(crate) fn contains(&self, item: &[u8]) -> bool {
        self.leaders.find(item, fingerprint(item)).is_some()
    }

    pub(crate) fn count(&self, located: Located) -> u32 {
        let fingerprint = fingerprint(located.item);
        let floor =
            (self.leaders.find(located.item, fingerprint)).map_or(0, |_| self.leaders.lowest());
        (self.cells.indices(located).map(|at| self.cells.cells[at]))
            .filter(|&[owner, count]| owner == fingerprint && count >= floor)
            .fold(0, |highest, [_, count]| highest.max(count))
    }

    /// The top items with their counts, highest first.
    pub(crate) fn list(&self) -> Vec<(&[u8], u32)> {
        let mut list: Vec<_> = self.leaders.iter().filter(|entry| entry.1 > 0).collect();
        list.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        list
    }
}

fn fingerprint(item: &[u8]) -> u32 {
    murmur32(item, [1919])[0]
}

#[derive(Clone)]
struct Decay {
    base: f64,
    /// The whole random state. Any value is valid.
    draws: u64,
}

impl Decay {
    /// Runs trials that each lower a positive count with probability `base^count`. If it reaches
    /// zero, the result is the number of trials left, with the one that did it.
    #[inline]
    fn wear_down(&mut self, count: &mut u32, mut trials: u32) -> Option<u32> {
        while trials > 0 {
            trials = trials
                .checked_sub(self.failures(*count, trials))?
                .checked_sub(1)?;
            *count -= 1;
            if *count == 0 {
                return Some(trials + 1);
            }
        }
        None
    }

    /// How many of the trials fail before one succeeds, from one draw; `trials` or more if all do.
    #[inline]
    fn failures(&mut self, count: u32, trials: u32) -> u32 {
        self.draws = self.draws.wrapping_add(1);
        let draw = (murmur64(&self.draws.to_le_bytes(), 0) >> 11) as f64 / (1u64 << 53) as f64;
        let chance = power(self.base, count);
        if draw < chance {
            0
        } else if draw >= chance * f64::from(trials) {
            trials
        } else {
            (libm::log1p(-draw) / libm::log1p(-chance)) as u32
        }
    }
}

/// `f64::powi` may round differently from one platform to another.
#[inline]
fn power(mut base: f64, mut exponent: u32) -> f64 {
    let mut result = 1.0;
    while exponent > 0 {
        result *= if exponent & 1 == 1 { base } else { 1.0 };
        (base, exponent) = (base * base, exponent >> 1);
    }
    result
}
