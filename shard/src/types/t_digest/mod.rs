//! A merging t-digest, with RedisBloom's buffer size and scale function.
//!
//! One array holds the centroids in ascending order, and after them the observations since the last
//! compression. When it fills, all are sorted and neighbours are joined as far as the scale function
//! allows, which keeps centroids small near both ends.
//!
//! Estimates read a compressed copy, which is kept until the next change. So the digest depends only
//! on the writes that it has seen, and a replay of those gives the same answers.

mod curve;
mod frozen;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;
use std::f64::consts::TAU;

pub(crate) use curve::Curve;
use frozen::Reading;

use crate::memory::allocated_size;
use crate::types::frozen::Frozen;
use crate::types::sketch::Sketch;

pub(crate) const MAX_COMPRESSION: usize = 100_000;

/// Compression leaves fewer centroids than its parameter, apart from this many in the tails.
const EXTRA_CENTROIDS: usize = 32;

#[derive(Clone, Copy)]
struct Centroid {
    mean: f64,
    weight: u64,
}

/// The total weight would not fit a reply's integer.
#[derive(Debug)]
pub(crate) struct Overflow;

/// The figures of TDIGEST.INFO.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) merged_nodes: usize,
    pub(crate) merged_weight: u64,
    pub(crate) weight: u64,
    pub(crate) compressions: usize,
}

#[derive(Clone)]
pub(crate) struct TDigest {
    compression: usize,
    nodes: Vec<Centroid>,
    tally: Tally,
    min: f64,
    max: f64,
    curve: OnceCell<Curve>,
    frozen: Frozen<Reading>,
}

impl Sketch for TDigest {
    /// A read cannot report new memory, so the curve is always counted, at the size it stays under.
    fn heap_bytes(&self) -> usize {
        let points = self.nodes.len().min(self.compression + EXTRA_CENTROIDS);
        allocated_size(self.nodes.capacity() * size_of::<Centroid>()) + Curve::bytes_for(points)
    }
}

/// How many nodes a digest has room for.
pub(crate) fn capacity(compression: usize) -> usize {
    6 * compression + 10
}

impl TDigest {
    /// What a digest grows to.
    pub(crate) fn bytes_for(compression: usize) -> usize {
        capacity(compression) * size_of::<Centroid>() + Curve::bytes_for(compression)
    }

    pub(crate) fn new(compression: usize) -> Self {
        Self {
            compression,
            nodes: Vec::new(),
            tally: Tally::default(),
            min: f64::MAX,
            max: f64::MIN,
            curve: OnceCell::new(),
            frozen: Frozen::default(),
        }
    }

    /// A digest of these means and positive weights, unless none could have them.
    pub(crate) fn restored(
        compression: usize,
        nodes: &[(f64, u64)],
        (min, max): (f64, f64),
        compressions: u64,
        is_compressed: bool,
    ) -> Option<Self> {
        let mut digest = Self::new(compression);
        digest.tally.compressions = i64::try_from(compressions).ok()? as usize;
        let (Some(first), Some(last)) = (nodes.first(), nodes.last()) else {
            return Some(digest);
        };
        let is_possible = [min, max, first.0, last.0]
            .iter()
            .all(|value| value.is_finite())
            && nodes.is_sorted_by(|a, b| a.0 <= b.0);
        let weight = (nodes.iter()).try_fold(0i64, |sum, node| sum.checked_add_unsigned(node.1));
        digest.tally.weight = weight.filter(|_| is_possible)? as u64;
        // Another server's rounding can leave a mean just outside the range.
        (digest.min, digest.max) = (min.min(first.0), max.max(last.0));
        digest.nodes = nodes
            .iter()
            .map(|&(mean, weight)| Centroid { mean, weight })
            .collect();
        if is_compressed && nodes.len() <= compression + EXTRA_CENTROIDS {
            (digest.tally.merged_nodes, digest.tally.merged_weight) =
                (nodes.len(), digest.tally.weight);
        }
        Some(digest)
    }

    /// The mean and weight of each centroid and buffered observation, in ascending order.
    pub(crate) fn sorted_nodes(&self) -> Vec<(f64, u64)> {
        let mut nodes: Vec<_> = self
            .nodes
            .iter()
            .map(|node| (node.mean, node.weight))
            .collect();
        nodes.sort_by(|a, b| a.0.total_cmp(&b.0));
        nodes
    }

    pub(crate) fn compression(&self) -> usize {
        self.compression
    }

    pub(crate) fn nodes(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn tally(&self) -> Tally {
        self.tally
    }

    /// The least and greatest observations.
    pub(crate) fn range(&self) -> Option<(f64, f64)> {
        (!self.nodes.is_empty()).then_some((self.min, self.max))
    }

    /// `None` if there is no observation.
    pub(crate) fn curve(&self) -> Option<&Curve> {
        let (min, max) = self.range()?;
        Some(self.curve.get_or_init(|| {
            let mut nodes = self.nodes.clone();
            if self.has_buffered() {
                compress(&mut nodes, self.compression, self.tally.weight);
            }
            Curve::new(&nodes, min, max)
        }))
    }

    /// Adds all of the finite values, or none.
    pub(crate) fn add(&mut self, values: &[f64]) -> Result<(), Overflow> {
        self.begin_change(values.len() as u64)?;
        for &mean in values {
            self.push(Centroid { mean, weight: 1 });
        }
        Ok(())
    }

    pub(crate) fn merge(&mut self, other: &Self) -> Result<(), Overflow> {
        self.begin_change(other.tally.weight)?;
        self.flush();
        for centroid in other.curve().into_iter().flat_map(Curve::centroids) {
            self.push(centroid);
        }
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        Ok(())
    }

    fn begin_change(&mut self, added_weight: u64) -> Result<(), Overflow> {
        self.curve.take();
        (self.tally.weight + added_weight <= i64::MAX as u64)
            .then_some(())
            .ok_or(Overflow)
    }

    #[inline]
    fn push(&mut self, node: Centroid) {
        let limit = capacity(self.compression) - 1;
        if self.nodes.len() >= limit {
            self.flush();
        }
        let len = self.nodes.len();
        if len == self.nodes.capacity() {
            (self.nodes).reserve_exact(len.max(8).min(limit.saturating_sub(len)));
        }
        self.nodes.push(node);
        self.tally.weight += node.weight;
        (self.min, self.max) = (self.min.min(node.mean), self.max.max(node.mean));
    }

    fn has_buffered(&self) -> bool {
        self.nodes.len() > self.tally.merged_nodes
    }

    fn flush(&mut self) {
        if self.has_buffered() {
            if let Some(reading) = self.frozen.if_frozen() {
                reading.preserve(&self.nodes);
            }
            compress(&mut self.nodes, self.compression, self.tally.weight);
            self.tally.merged_nodes = self.nodes.len();
            self.tally.merged_weight = self.tally.weight;
            self.tally.compressions += 1;
        }
    }
}

/// Sorts the nodes, and lets each absorb those after it while its weight stays in proportion to
/// `q (1 - q)` at both of its ends.
fn compress(nodes: &mut Vec<Centroid>, compression: usize, total: u64) {
    nodes.sort_by(|a, b| a.mean.total_cmp(&b.mean));
    let total = total as f64;
    let scale = compression as f64 / (TAU * total * libm::log(total));
    let room = |below: u64| {
        let q = below as f64 / total;
        q * (1.0 - q)
    };
    let mut below = 0;
    nodes.dedup_by(|next, current| {
        let weight = current.weight + next.weight;
        let fits = weight as f64 * scale <= room(below).min(room(below + weight));
        if fits {
            let mean = between(current.mean, next.mean, next.weight as f64, weight as f64);
            *current = Centroid { mean, weight };
        } else {
            below += current.weight;
        }
        fits
    });
}

/// The value `part / whole` of the way from `low` up to `high`, even if their distance overflows.
fn between(low: f64, high: f64, part: f64, whole: f64) -> f64 {
    let mut value = low + (high - low) * part / whole;
    if !value.is_finite() {
        value = low * (1.0 - part / whole) + high * (part / whole);
    }
    value.max(low).min(high)
}
