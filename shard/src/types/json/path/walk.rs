//! Follows a path's segments through a document.

use super::Segment;
use crate::types::json::{Container, Json, MAX_DEPTH, TooMuchWork, Trail, Work};

/// What keeping a selected value costs, besides its trail.
const STEPS_PER_MATCH: usize = 32;
/// A filter's path may start again at the root, so a walk can be deeper than its document.
const MAX_LEVELS: usize = 4 * MAX_DEPTH;

enum Stop {
    Satisfied,
    TooMuchWork,
}

impl From<TooMuchWork> for Stop {
    fn from(_: TooMuchWork) -> Self {
        Self::TooMuchWork
    }
}

type Flow = Result<(), Stop>;
type Found<'f, 'a> = &'f mut dyn FnMut(Json<'a>, &[u32], &mut Work) -> Flow;

pub(super) struct Walk<'a, 'w> {
    pub(super) root: Json<'a>,
    /// Where the innermost path with `@` has started.
    pub(super) outer: Json<'a>,
    pub(super) work: &'w mut Work,
    trail: Trail,
}

impl<'a, 'w> Walk<'a, 'w> {
    #[inline]
    pub(super) fn new(root: Json<'a>, work: &'w mut Work) -> Self {
        Self {
            root,
            outer: root,
            work,
            trail: Trail::new(),
        }
    }

    #[inline]
    pub(super) fn all(
        &mut self,
        segments: &[Segment],
        from: Json<'a>,
        mut found: impl FnMut(Json<'a>, &[u32]),
    ) -> Result<(), TooMuchWork> {
        // A path's first value is free, so that a filter's operands cost only their lookups.
        let mut steps = 0;
        let flow = self.follow(segments, from, &mut |value, trail, work| {
            work.spend(std::mem::replace(&mut steps, STEPS_PER_MATCH + trail.len()))?;
            found(value, trail);
            Ok(())
        });
        flow.or(Err(TooMuchWork))
    }

    #[inline]
    pub(super) fn first(
        &mut self,
        segments: &[Segment],
        from: Json<'a>,
    ) -> Result<Option<Json<'a>>, TooMuchWork> {
        let mut first = None;
        let flow = self.follow(segments, from, &mut |value, _, _| {
            first = Some(value);
            Err(Stop::Satisfied)
        });
        match flow {
            Err(Stop::TooMuchWork) => Err(TooMuchWork),
            _ => Ok(first),
        }
    }

    fn follow(&mut self, segments: &[Segment], value: Json<'a>, found: Found<'_, 'a>) -> Flow {
        let Some((segment, rest)) = segments.split_first() else {
            return found(value, &self.trail, self.work);
        };
        let Some(container) = value.container() else {
            return Ok(());
        };
        let mut member = |walk: &mut Self, name: &[u8]| {
            walk.work.spend(value.steps() + name.len() / 32)?;
            (container.find(name)).map_or(Ok(()), |entry| walk.enter(entry, rest, found))
        };
        match (segment, container.is_object) {
            (Segment::Name(name), true) => member(self, name),
            (Segment::Names(names), true) => names.iter().try_for_each(|name| member(self, name)),
            (Segment::Index(index), false) => self.element(value, *index, rest, found),
            (Segment::Indexes(indexes), false) => {
                (indexes.iter()).try_for_each(|index| self.element(value, *index, rest, found))
            }
            (&Segment::Slice { start, end, step }, false) => {
                let bound = |index| from_start(index, container).clamp(0, container.len as i64);
                let (start, end) = (bound(start) as usize, bound(end) as usize);
                self.work.spend(value.steps())?;
                if step > 1 {
                    let mut indexes = (start as i64..end as i64).step_by(step);
                    return indexes.try_for_each(|index| self.element(value, index, rest, found));
                }
                let mut entries = (start..end).zip(container.entries_from(start));
                entries.try_for_each(|(place, (_, value))| self.enter((place, value), rest, found))
            }
            (Segment::All, _) => entries(container).try_for_each(|it| self.enter(it, rest, found)),
            (Segment::Descend, _) => {
                self.follow(rest, value, found)?;
                entries(container).try_for_each(|entry| self.enter(entry, segments, found))
            }
            (Segment::Filter(filter), _) => entries(container).try_for_each(|entry| {
                match self.inside(entry, |walk| Ok(filter.holds(entry.1, walk)?))? {
                    true => self.enter(entry, rest, found),
                    false => Ok(()),
                }
            }),
            _ => Ok(()),
        }
    }

    fn element(
        &mut self,
        array: Json<'a>,
        index: i64,
        rest: &[Segment],
        found: Found<'_, 'a>,
    ) -> Flow {
        self.work.spend(array.steps())?;
        let array = array.container().expect("it is an array");
        match usize::try_from(from_start(index, array)) {
            Ok(place) if place < array.len => self.enter((place, array.value(place)), rest, found),
            Err(_) if array.len > 0 && self.work.meets_defect() => {
                self.enter((0, array.value(0)), rest, found)
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn enter(&mut self, entry: (usize, Json<'a>), rest: &[Segment], found: Found<'_, 'a>) -> Flow {
        self.inside(entry, |walk| walk.follow(rest, entry.1, found))
    }

    #[inline]
    fn inside<T>(
        &mut self,
        (place, value): (usize, Json),
        action: impl FnOnce(&mut Self) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        self.work.spend(value.steps())?;
        if self.trail.len() >= MAX_LEVELS {
            return Err(Stop::TooMuchWork);
        }
        self.trail.push(place as u32);
        let outcome = action(self);
        self.trail.pop();
        outcome
    }
}

fn entries(container: Container<'_>) -> impl Iterator<Item = (usize, Json<'_>)> {
    container.entries().map(|(_, value)| value).enumerate()
}

fn from_start(index: i64, array: Container) -> i64 {
    index + if index < 0 { array.len as i64 } else { 0 }
}
