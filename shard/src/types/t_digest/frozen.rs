//! Gives a frozen digest's nodes in ascending order, by a merge sort in steps.
//!
//! Nodes are only appended until the next compression, so only that needs a copy of them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Centroid, TDigest};
use crate::snapshot::Charge;
use crate::types::frozen::{Freeze, Frozen};

pub(super) struct Reading {
    len: usize,
    copy: Option<Vec<Centroid>>,
    run_len: usize,
    /// For each run of nodes that has been sorted, their places in it in ascending order.
    order: Vec<u16>,
    /// The rank of each run's next mean, and where that is in `order`.
    merge: BinaryHeap<Reverse<(i64, usize)>>,
    charge: Charge,
}

/// Orders numbers as `f64::total_cmp` does.
fn rank(mean: f64) -> i64 {
    let bits = mean.to_bits() as i64;
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

impl Reading {
    pub(super) fn preserve(&mut self, nodes: &[Centroid]) {
        self.copy.get_or_insert_with(|| {
            self.charge.add(self.len * size_of::<Centroid>());
            nodes[..self.len].to_vec()
        });
    }
}

impl TDigest {
    pub(crate) fn freeze(&mut self, freeze: &Freeze) {
        let len = self.nodes.len();
        self.frozen = Frozen::new(Reading {
            len,
            copy: None,
            run_len: (freeze.step / size_of::<Centroid>()).clamp(1, 1 << 16),
            order: Vec::with_capacity(len),
            merge: BinaryHeap::new(),
            charge: freeze.gauge.charge(len * size_of::<u16>()),
        });
    }

    /// Sorts one more run, and tells whether there was one.
    pub(crate) fn sort_frozen(&mut self) -> bool {
        let reading = self.frozen.get_mut();
        let start = reading.order.len();
        let nodes = reading.copy.as_ref().unwrap_or(&self.nodes);
        let run = &nodes[start..reading.len.min(start + reading.run_len)];
        reading.order.extend((0..run.len()).map(|at| at as u16));
        reading.order[start..].sort_by_key(|at| rank(run[usize::from(*at)].mean));
        !run.is_empty()
    }

    /// The next node's mean and weight, once all runs are sorted. After the last comes the first.
    pub(crate) fn next_frozen(&mut self) -> Option<(f64, u64)> {
        let reading = self.frozen.get_mut();
        let (len, run_len) = (reading.len, reading.run_len);
        let nodes = reading.copy.as_ref().unwrap_or(&self.nodes);
        let node = |at: usize| nodes[at - at % run_len + usize::from(reading.order[at])];
        let head = |at| Reverse((rank(node(at).mean), at));
        if reading.merge.is_empty() {
            reading.merge.extend((0..len).step_by(run_len).map(head));
        }
        let Reverse((_, at)) = reading.merge.pop()?;
        if at + 1 < len && (at + 1) % run_len != 0 {
            reading.merge.push(head(at + 1));
        }
        Some((node(at).mean, node(at).weight))
    }

    pub(crate) fn thaw(&mut self) -> impl Send + use<> {
        self.frozen.thaw()
    }
}
