//! How FT.HYBRID makes one ranking out of two.

use std::collections::BTreeMap;

use super::{Input, Order};
use crate::value::Value;

/// A match of one of the two queries. `key` is whatever the caller needs to find it again.
#[derive(Clone, Debug)]
pub struct Hit<K> {
    pub key: K,
    pub order: Order,
    /// The score of a text match, or the distance of a vector match.
    pub value: f64,
}

/// A document that either query found.
#[derive(Clone, Debug)]
pub struct Fused<K> {
    pub key: K,
    pub order: Order,
    score: f64,
    /// The text score and the vector similarity.
    yields: [Option<f64>; 2],
}

impl<K> Fused<K> {
    /// The value of `Input::Score` or `Input::Yield`. `None` for every other input.
    pub fn input(&self, input: &Input) -> Option<Value> {
        match input {
            Input::Score => Some(self.score.into()),
            Input::Yield(side) => self.yields.get(*side)?.map(Value::from),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Fusion {
    /// Reciprocal rank fusion, with its constant.
    Ranks(f64),
    /// The weights of the text score and of the vector similarity.
    Linear([f64; 2]),
}

/// The first `count` hits. Ties go to the document that was indexed first.
pub(super) fn best<K>(mut hits: Vec<Hit<K>>, count: usize, descending: bool) -> Vec<Hit<K>> {
    let rank = |hit: &Hit<K>| {
        (
            Value::from(if descending { -hit.value } else { hit.value }),
            hit.order,
        )
    };
    hits.sort_unstable_by_key(rank);
    hits.truncate(count);
    hits
}

impl Fusion {
    /// Each list is in the order of its ranks, and holds scores that rise with quality.
    pub(super) fn fuse<K>(self, lists: [Vec<Hit<K>>; 2]) -> Vec<Fused<K>> {
        let mut all = BTreeMap::new();
        for (side, hits) in lists.into_iter().enumerate() {
            for (rank, Hit { key, order, value }) in (1u32..).zip(hits) {
                let fused = all.entry(order).or_insert(Fused {
                    key,
                    order,
                    score: 0.0,
                    yields: [None; 2],
                });
                fused.yields[side] = Some(value);
                fused.score += match self {
                    Self::Ranks(constant) => 1.0 / (constant + f64::from(rank)),
                    Self::Linear(weights) => weights[side] * value,
                };
            }
        }
        all.into_values().collect()
    }
}
