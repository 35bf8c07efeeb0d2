//! Where a value is, by names and indexes. Unlike a trail, that outlasts changes around the value.

use std::cmp::{Ordering, Reverse};

use super::{Json, TooMuchWork, Trail, Work};

/// What keeping a step costs, besides its name.
const STEPS_TO_KEEP: usize = 32;

/// A name, or an index in digits: as in Redis, either serves as the other. They sort as Redis takes
/// them when it removes values: names upwards, and then numbers downwards.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Step {
    number: Option<Reverse<usize>>,
    name: Box<[u8]>,
}

impl Step {
    pub(crate) fn new(name: &[u8]) -> Self {
        let number = str::from_utf8(name).ok().and_then(|it| it.parse().ok());
        Self {
            number: number.map(Reverse),
            name: name.into(),
        }
    }

    /// The entry that it leads to from a value.
    pub(crate) fn find<'a>(&self, value: Json<'a>) -> Option<(usize, Json<'a>)> {
        let container = value.container()?;
        if container.is_object {
            return container.find(&self.name);
        }
        let Reverse(place) = self.number?;
        (place < container.len).then(|| (place, container.value(place)))
    }
}

pub(crate) struct Address(Vec<Step>);

impl Address {
    /// Of a trail that exists. This also pays for finding it again.
    pub(crate) fn of(root: Json, trail: &[u32], work: &mut Work) -> Result<Self, TooMuchWork> {
        let (mut steps, mut value) = (Vec::with_capacity(trail.len()), root);
        for &place in trail {
            let container = value.container().expect("the trail exists");
            let (name, inner) = container.entry(place as usize);
            work.spend(STEPS_TO_KEEP + 2 * value.steps() + name.len())?;
            steps.push(match container.is_object {
                true => Step::new(name),
                false => Step::new(itoa::Buffer::new().format(place).as_bytes()),
            });
            value = inner;
        }
        Ok(Self(steps))
    }

    pub(crate) fn find(&self, root: Json) -> Option<Trail> {
        let (mut trail, mut value) = (Trail::new(), root);
        for step in &self.0 {
            let place;
            (place, value) = step.find(value)?;
            trail.push(place as u32);
        }
        Some(trail)
    }

    /// By their steps, with a value's insides before it.
    pub(crate) fn compare(&self, other: &Self) -> Ordering {
        let mut orders = self
            .0
            .iter()
            .zip(&other.0)
            .map(|(own, other)| own.cmp(other));
        (orders.find(|order| order.is_ne())).unwrap_or(other.0.len().cmp(&self.0.len()))
    }
}
