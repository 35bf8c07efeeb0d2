//! The reducers of GROUPBY. A state's result depends only on the set of rows that it has seen,
//! however they were split and in whatever order they came.

use std::collections::{BTreeSet, BinaryHeap};
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::Order;
use super::sum::{ExactSum, deviation};
use crate::Result;
use crate::value::{Value, sort_order};
use crate::wire::MAX_COUNT;

/// The largest RANDOM_SAMPLE.
pub const MAX_SAMPLE: usize = 1000;
/// The most bytes in one sample's arrays. Samples of samples could otherwise grow exponentially.
pub const MAX_SAMPLE_BYTES: usize = 64 << 20;
/// COUNT_DISTINCTISH is exact below this count, and has a standard error of 3% above it.
pub const SKETCH: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(super) enum Function {
    Count,
    Sum,
    Average,
    Deviation,
    Min,
    Max,
    Quantile(f64),
    Distinct,
    Distinctish,
    List,
    /// With the slot to sort by, and whether it descends.
    First(Option<(usize, bool)>),
    Sample(usize),
}

#[derive(Clone, Debug)]
pub(super) struct Reducer {
    pub(super) function: Function,
    pub(super) slot: Option<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum State {
    Count(u64),
    Sum(u64, Box<ExactSum>),
    /// The sums of the values and of their squares.
    Deviation(u64, Box<[ExactSum; 2]>),
    Extreme(f64),
    Numbers(Vec<f64>),
    Distinct(HashSet<Value>),
    /// The smallest hashes.
    Sketch(BTreeSet<u64>),
    /// The earliest of each set of equal values, with its row and its position in the row.
    List(HashMap<Value, ((Order, usize), Value)>),
    First(Option<Box<Candidate>>),
    /// The values whose rows drew the smallest lots.
    Sample(BinaryHeap<(u64, Order, Value)>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Candidate {
    by: Option<Value>,
    order: Order,
    value: Value,
}

impl State {
    /// Whether rows could have brought a reducer from its start to this state.
    pub(super) fn follows(&self, start: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(start)
            && match self {
                Self::Count(count) | Self::Sum(count, _) | Self::Deviation(count, _) => {
                    *count <= MAX_COUNT as u64
                }
                _ => true,
            }
    }
}

impl Reducer {
    pub(super) fn start(&self) -> State {
        match self.function {
            Function::Count => State::Count(0),
            Function::Sum | Function::Average => State::Sum(0, Box::default()),
            Function::Deviation => State::Deviation(0, Box::default()),
            Function::Min => State::Extreme(f64::INFINITY),
            Function::Max => State::Extreme(f64::NEG_INFINITY),
            Function::Quantile(_) => State::Numbers(Vec::new()),
            Function::Distinct => State::Distinct(HashSet::default()),
            Function::Distinctish => State::Sketch(BTreeSet::new()),
            Function::List => State::List(HashMap::default()),
            Function::First(_) => State::First(None),
            Function::Sample(_) => State::Sample(BinaryHeap::new()),
        }
    }

    pub(super) fn add(&self, state: &mut State, order: Order, row: &[Option<Value>], seed: u64) {
        let value = self.slot.and_then(|slot| row[slot].as_ref());
        let present = value.filter(|value| **value != Value::Null);
        let number = || value?.to_number();
        let elements = value.map_or(&[][..], Value::elements);
        let numbers = elements.iter().filter_map(Value::to_number);
        match state {
            State::Count(count) => *count += 1,
            State::Sum(count, sum) => number().into_iter().for_each(|number| {
                *count += 1;
                sum.add(number);
            }),
            State::Deviation(count, sums) => numbers.for_each(|number| {
                *count += 1;
                sums[0].add(number);
                sums[1].add_product(number, number);
            }),
            State::Extreme(best) => *best = self.extreme(*best, number().unwrap_or(f64::NAN)),
            State::Numbers(all) => all.extend(numbers.filter(|number| !number.is_nan())),
            State::Distinct(seen) => seen.extend(present.filter(|it| !seen.contains(*it)).cloned()),
            State::Sketch(hashes) => {
                sketch(hashes, present.map(|it| FixedState::default().hash_one(it)));
            }
            State::List(list) => {
                for (position, element) in elements.iter().enumerate() {
                    enlist(list, (order, position), element);
                }
            }
            State::First(first) => {
                let by = self.sort_key().and_then(|(slot, _)| row[slot].as_ref());
                let by = by.filter(|by| **by != Value::Null);
                if self.precedes(by, order, first.as_deref()) {
                    let (by, value) = (by.cloned(), value.cloned().unwrap_or_default());
                    *first = Some(Box::new(Candidate { by, order, value }));
                }
            }
            State::Sample(sample) => {
                let lot = FixedState::default().hash_one((seed, order));
                self.draw(sample, value.map(|value| (lot, order, value.clone())));
            }
        }
    }

    pub(super) fn merge(&self, state: &mut State, other: State) {
        match (state, other) {
            (State::Count(count), State::Count(more)) => *count += more,
            (State::Sum(count, sum), State::Sum(more, other)) => {
                *count += more;
                sum.merge(&other);
            }
            (State::Deviation(count, sums), State::Deviation(more, others)) => {
                *count += more;
                sums[0].merge(&others[0]);
                sums[1].merge(&others[1]);
            }
            (State::Extreme(best), State::Extreme(other)) => *best = self.extreme(*best, other),
            (State::Numbers(all), State::Numbers(more)) => all.extend(more),
            (State::Distinct(seen), State::Distinct(more)) => seen.extend(more),
            (State::Sketch(hashes), State::Sketch(more)) => sketch(hashes, more),
            (State::List(list), State::List(more)) => {
                more.values()
                    .for_each(|(at, value)| enlist(list, *at, value));
            }
            (State::First(first), State::First(other)) => {
                let wins =
                    |it: &Candidate| self.precedes(it.by.as_ref(), it.order, first.as_deref());
                if other.as_deref().is_some_and(wins) {
                    *first = other;
                }
            }
            (State::Sample(sample), State::Sample(more)) => self.draw(sample, more),
            _ => unreachable!("both states come from this reducer"),
        }
    }

    pub(super) fn finish(&self, state: State) -> Result<Value> {
        Ok(match (state, self.function) {
            (State::Count(count), _) => (count as f64).into(),
            (State::Sum(0, _), _) => f64::NAN.into(),
            (State::Sum(count, sum), Function::Average) => (sum.value() / count as f64).into(),
            (State::Sum(_, sum), _) => sum.value().into(),
            (State::Deviation(count, sums), _) => {
                let [sum, squares] = *sums;
                deviation(count, sum, squares).into()
            }
            (State::Extreme(best), _) => best.into(),
            (State::Numbers(mut all), Function::Quantile(share)) if !all.is_empty() => {
                let rank = ((share * all.len() as f64).ceil() as usize).clamp(1, all.len());
                (*all.select_nth_unstable_by(rank - 1, f64::total_cmp).1).into()
            }
            (State::Numbers(_), _) => f64::NAN.into(),
            (State::Distinct(seen), _) => (seen.len() as f64).into(),
            (State::Sketch(hashes), _) => match hashes.last() {
                Some(last) if hashes.len() == SKETCH => ((SKETCH - 1) as f64 * u64::MAX as f64
                    / *last as f64)
                    .round()
                    .into(),
                _ => (hashes.len() as f64).into(),
            },
            (State::List(list), _) => in_order(list.into_values().collect()),
            (State::First(first), _) => first.map_or(Value::Null, |first| first.value),
            (State::Sample(sample), _) => {
                let arrays = sample.iter().filter(|it| matches!(it.2, Value::Array(_)));
                (arrays.map(|it| it.2.memory()))
                    .try_fold(MAX_SAMPLE_BYTES, usize::checked_sub)
                    .ok_or("SEARCH_LIMIT_OVER The sample's arrays are too large")?;
                in_order(sample.into_iter().map(|it| (it.1, it.2)).collect())
            }
        })
    }

    /// Ignores NaN, and always takes the same one of the two zeros.
    fn extreme(&self, best: f64, other: f64) -> f64 {
        match self.function {
            _ if other.is_nan() => best,
            Function::Min => std::cmp::min_by(best, other, f64::total_cmp),
            _ => std::cmp::max_by(best, other, f64::total_cmp),
        }
    }

    fn sort_key(&self) -> Option<(usize, bool)> {
        match self.function {
            Function::First(key) => key,
            _ => None,
        }
    }

    fn precedes(&self, by: Option<&Value>, order: Order, first: Option<&Candidate>) -> bool {
        let descending = self.sort_key().is_some_and(|key| key.1);
        first.is_none_or(|first| {
            (sort_order(by, first.by.as_ref(), descending).then(order.cmp(&first.order))).is_lt()
        })
    }

    fn draw<T: Ord>(&self, sample: &mut BinaryHeap<T>, lots: impl IntoIterator<Item = T>) {
        for lot in lots {
            sample.push(lot);
            if matches!(self.function, Function::Sample(size) if sample.len() > size) {
                sample.pop();
            }
        }
    }
}

fn sketch(hashes: &mut BTreeSet<u64>, more: impl IntoIterator<Item = u64>) {
    for hash in more {
        let is_small = hashes.len() < SKETCH || hashes.last() > Some(&hash);
        if is_small && hashes.insert(hash) && hashes.len() > SKETCH {
            hashes.pop_last();
        }
    }
}

fn enlist<At: Ord>(list: &mut HashMap<Value, (At, Value)>, at: At, value: &Value) {
    if list.get(value).is_none_or(|(earliest, _)| at < *earliest) {
        list.insert(value.clone(), (at, value.clone()));
    }
}

fn in_order<At: Ord + Copy>(mut values: Vec<(At, Value)>) -> Value {
    values.sort_unstable_by_key(|(at, _)| *at);
    Value::Array(values.into_iter().map(|(_, value)| value).collect())
}
