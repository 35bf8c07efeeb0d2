//! The conditions of `[?(...)]`.

use std::cmp::Ordering;

use super::walk::Walk;
use super::{Segments, Values, pattern};
use crate::types::json::{Json, TooMuchWork, View, Work};

type Result<T> = std::result::Result<T, TooMuchWork>;

pub(super) enum Filter {
    Any(Vec<Filter>),
    All(Vec<Filter>),
    /// It holds if the path selects anything.
    Exists(Operand),
    /// It holds if it does for any pair of the two sides' values.
    Compare(Box<[Operand; 2]>, Comparison),
    /// For `!=`, which holds where a side has no value.
    Not(Box<Filter>),
}

pub(super) enum Operand {
    /// A packed value.
    Literal(Vec<u8>),
    FromCurrent(Segments),
    FromRoot(Segments),
    /// From where the innermost path with `@` has started, which Redis takes for the root there.
    FromOuter(Segments),
}

#[derive(Clone, Copy)]
pub(super) enum Comparison {
    Equal,
    Order(fn(Ordering) -> bool),
    Matches,
}

impl Filter {
    pub(super) fn constant(holds: bool) -> Self {
        match holds {
            true => Self::All(Vec::new()),
            false => Self::Any(Vec::new()),
        }
    }

    pub(super) fn holds<'a>(&self, current: Json<'a>, walk: &mut Walk<'a, '_>) -> Result<bool> {
        walk.work.spend(1)?;
        match self {
            Self::Any(filters) => any(filters, |filter| filter.holds(current, walk)),
            Self::All(filters) => Ok(!any(filters, |filter| Ok(!filter.holds(current, walk)?))?),
            Self::Not(filter) => Ok(!filter.holds(current, walk)?),
            Self::Exists(operand) => operand.follow(current, walk, |walk, path, from| {
                Ok(walk.first(path, from)?.is_some())
            }),
            Self::Compare(sides, comparison) => {
                let lefts = sides[0].values(current, walk)?;
                let rights = sides[1].values(current, walk)?;
                any(&lefts, |left| {
                    any(&rights, |right| comparison.holds(*left, *right, walk.work))
                })
            }
        }
    }
}

fn any<T>(items: &[T], mut test: impl FnMut(&T) -> Result<bool>) -> Result<bool> {
    for item in items {
        if test(item)? {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Operand {
    fn values<'v, 'a: 'v>(
        &'v self,
        current: Json<'a>,
        walk: &mut Walk<'a, '_>,
    ) -> Result<Values<'v>> {
        let mut values = Values::new();
        if let Self::Literal(item) = self {
            values.push(Json::Packed(item));
        } else {
            self.follow(current, walk, |walk, path, from| {
                walk.all(path, from, |value, _| values.push(value))
            })?;
        }
        Ok(values)
    }

    /// Gives `action` the segments of a path, and the value that they start at.
    #[inline]
    fn follow<'a, T>(
        &self,
        current: Json<'a>,
        walk: &mut Walk<'a, '_>,
        action: impl FnOnce(&mut Walk<'a, '_>, &Segments, Json<'a>) -> T,
    ) -> T {
        match self {
            Self::FromCurrent(path) => {
                let outer = std::mem::replace(&mut walk.outer, current);
                let outcome = action(walk, path, current);
                walk.outer = outer;
                outcome
            }
            Self::FromRoot(path) => action(walk, path, walk.root),
            Self::FromOuter(path) => action(walk, path, walk.outer),
            Self::Literal(_) => unreachable!("it is a path"),
        }
    }
}

impl Comparison {
    fn holds(self, left: Json, right: Json, work: &mut Work) -> Result<bool> {
        work.spend(1)?;
        let order = match (self, left.view(), right.view()) {
            (Self::Matches, View::String(text), View::String(source)) => {
                return pattern::is_match(source, text, work);
            }
            (Self::Matches, ..) => None,
            (_, View::Null, View::Null) => Some(Ordering::Equal),
            (_, View::Bool(left), View::Bool(right)) => Some(left.cmp(&right)),
            (_, View::Number(left), View::Number(right)) => left.compare(right),
            (Self::Equal, ..) => return left.equals(right, work),
            (_, View::String(left), View::String(right)) => {
                work.spend(left.len().min(right.len()) / 64)?;
                Some(left.cmp(right))
            }
            _ => None,
        };
        Ok(order.is_some_and(match self {
            Self::Order(test) => test,
            _ => Ordering::is_eq,
        }))
    }
}
