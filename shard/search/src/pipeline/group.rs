//! GROUPBY.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::reducer::{Reducer, State};
use super::{Order, Row, Watch};
use crate::Result;
use crate::expression::Work;
use crate::value::Value;

/// The most groups that a row may join by combining the elements of several arrays.
pub const MAX_COMBINATIONS: usize = 1 << 16;

#[derive(Clone, Debug)]
pub(super) struct Grouping {
    pub(super) keys: Vec<usize>,
    pub(super) reducers: Vec<Reducer>,
    pub(super) seed: u64,
}

#[derive(Clone, Default)]
pub(super) struct Groups(IndexMap<Box<[Value]>, Group, foldhash::fast::RandomState>);

#[derive(Clone, Serialize, Deserialize)]
struct Group {
    /// The earliest row. Equal keys can print differently, so the group shows that row's.
    first: Order,
    shown: Box<[Value]>,
    states: Box<[State]>,
}

impl Serialize for Groups {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.values())
    }
}

impl<'de> Deserialize<'de> for Groups {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let groups = Vec::<Group>::deserialize(deserializer)?.into_iter();
        Ok(Self(groups.map(|it| (it.shown.clone(), it)).collect()))
    }
}

impl Groups {
    /// Whether this grouping could have made them.
    pub(super) fn fit(&self, by: &Grouping) -> bool {
        let starts = Vec::from_iter(by.reducers.iter().map(Reducer::start));
        self.0.values().all(|group| {
            (group.shown.len(), group.states.len()) == (by.keys.len(), starts.len())
                && (group.states.iter().zip(&starts)).all(|(state, start)| state.follows(start))
        })
    }

    /// A row joins a group for each element of an array. Nothing and an empty array count as null.
    pub(super) fn add(&mut self, by: &Grouping, order: Order, row: &[Option<Value>]) -> Result {
        let choices = |slot: &usize| match row[*slot].as_ref().map(Value::elements) {
            None | Some([]) => &[Value::Null],
            Some(elements) => elements,
        };
        let lengths = || by.keys.iter().map(|slot| choices(slot).len());
        let combinations = lengths().fold(1, usize::saturating_mul);
        if combinations > MAX_COMBINATIONS && Some(combinations) > lengths().max() {
            let text = format!("SEARCH_LIMIT_OVER A row is in more than {MAX_COMBINATIONS} groups");
            return Err(text.into());
        }
        for mut combination in 0..combinations {
            let key = by.keys.iter().map(choices).map(|choices| {
                let choice = &choices[combination % choices.len()];
                combination /= choices.len();
                choice.clone()
            });
            let group = self.group(by, &key.collect::<SmallVec<[_; 4]>>(), order);
            for (reducer, state) in by.reducers.iter().zip(&mut group.states) {
                reducer.add(state, order, row, by.seed);
            }
        }
        Ok(())
    }

    fn group(&mut self, by: &Grouping, key: &[Value], order: Order) -> &mut Group {
        let index = self.0.get_index_of(key).unwrap_or_else(|| {
            let group = Group {
                first: order,
                shown: key.into(),
                states: by.reducers.iter().map(Reducer::start).collect(),
            };
            self.0.insert_full(key.into(), group).0
        });
        let group = &mut self.0[index];
        if order < group.first {
            group.first = order;
            group.shown.clone_from_slice(key);
        }
        group
    }

    pub(super) fn merge(&mut self, by: &Grouping, other: Self, watch: &mut Watch) -> Result {
        for (key, other) in other.0 {
            watch.tick()?;
            if !self.0.contains_key(&key) {
                self.0.insert(key, other);
                continue;
            }
            let states = self.group(by, &other.shown, other.first).states.iter_mut();
            for ((reducer, state), other) in by.reducers.iter().zip(states).zip(other.states) {
                reducer.merge(state, other);
            }
        }
        Ok(())
    }

    /// A row of `width` slots for each group, in the order of their first rows: the keys, then
    /// the reducers' results.
    pub(super) fn finish(self, by: &Grouping, width: usize, watch: &mut Watch) -> Result<Vec<Row>> {
        let mut groups: Vec<_> = self.0.into_values().collect();
        groups.sort_unstable_by(|a, b| (a.first, &a.shown).cmp(&(b.first, &b.shown)));
        let row = |(order, group): (Order, Group)| {
            watch.spend(width * size_of::<Value>())?;
            let mut slots = Vec::with_capacity(width);
            slots.extend(group.shown.into_iter().map(Some));
            for (reducer, state) in by.reducers.iter().zip(group.states) {
                slots.push(Some(reducer.finish(state)?));
            }
            slots.resize(width, None);
            Ok(Row::new(order, slots))
        };
        (0..).zip(groups).map(row).collect()
    }
}

impl Grouping {
    /// The bytes that adding a row to all its groups reads and builds.
    pub(super) fn cost(&self, row: &[Option<Value>]) -> usize {
        let (mut combinations, mut each) = (1usize, self.reducers.len() * size_of::<State>());
        for slot in &self.keys {
            let key = row[*slot].as_ref().unwrap_or(&Value::Null);
            let choices = key.elements().len().max(1);
            combinations = combinations.saturating_mul(choices);
            each += Work::of(key) / choices;
        }
        let inputs = self.reducers.iter().filter_map(|it| row[it.slot?].as_ref());
        combinations.saturating_mul(each + inputs.map(Value::memory).sum::<usize>())
    }
}
