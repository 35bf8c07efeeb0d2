//! Paths: JSONPath in Redis's dialect, and the legacy form that lacks the `$`.
//!
//! A [`Path`] owns all that it needs, so it can be compiled once and then select from any number
//! of documents.

mod filter;
mod pattern;
mod syntax;
mod walk;

use smallvec::SmallVec;

use self::filter::Filter;
pub(super) use self::pattern::Patterns;
pub(crate) use self::syntax::PathError;
use self::walk::Walk;
use super::{Json, TooMuchWork, Trail, Work};

/// What a path selects, in order. A union may give a value twice.
pub(crate) type Values<'a> = SmallVec<[Json<'a>; 2]>;

type Name = SmallVec<[u8; 24]>;
type Segments = SmallVec<[Segment; 3]>;

enum Segment {
    Name(Name),
    Names(Vec<Name>),
    /// A negative one counts from the end.
    Index(i64),
    Indexes(Vec<i64>),
    Slice {
        start: i64,
        end: i64,
        step: usize,
    },
    All,
    /// The next segment applies to the value and to all inside it.
    Descend,
    Filter(Box<Filter>),
}

pub(crate) struct Path {
    segments: Segments,
    is_legacy: bool,
}

/// The end of a path that can lead to only one value.
pub(crate) enum Last<'a> {
    Name(&'a [u8]),
    Index,
}

impl Path {
    #[inline]
    pub(crate) fn parse(text: &str, work: &mut Work) -> Result<Self, PathError> {
        let is_legacy = Self::is_legacy_text(text.as_bytes());
        let mut segments = Segments::new();
        if !matches!(text, "$" | ".") {
            syntax::parse(text, is_legacy, &mut segments, work)?;
        }
        Ok(Self {
            segments,
            is_legacy,
        })
    }

    #[inline]
    pub(crate) fn is_legacy_text(text: &[u8]) -> bool {
        !matches!(text, [b'$'] | [b'$', b'.' | b'[', ..])
    }

    /// It selects the same values, but commands answer for only one of them.
    #[inline]
    pub(crate) fn is_legacy(&self) -> bool {
        self.is_legacy
    }

    #[inline]
    /// Whether the order of what it selects is defined, as it is not among an object's members.
    pub(crate) fn is_ordered(&self) -> bool {
        let is_open =
            |it: &Segment| matches!(it, Segment::All | Segment::Descend | Segment::Filter(_));
        !self.segments.iter().any(is_open)
    }

    pub(crate) fn is_root(&self) -> bool {
        self.segments.is_empty()
    }

    /// `None` for the root, and for a path that is more than single names and indexes.
    pub(crate) fn last(&self) -> Option<Last<'_>> {
        let is_single = |segment| matches!(segment, &Segment::Name(_) | &Segment::Index(_));
        match (self.segments.last()).filter(|_| self.segments.iter().all(is_single))? {
            Segment::Name(name) => Some(Last::Name(name)),
            _ => Some(Last::Index),
        }
    }

    #[inline]
    pub(crate) fn select<'a>(
        &self,
        root: Json<'a>,
        work: &mut Work,
    ) -> Result<Values<'a>, TooMuchWork> {
        let mut values = Values::new();
        self.visit(root, work, |value, _| values.push(value))?;
        Ok(values)
    }

    #[inline]
    pub(crate) fn first<'a>(
        &self,
        root: Json<'a>,
        work: &mut Work,
    ) -> Result<Option<Json<'a>>, TooMuchWork> {
        Walk::new(root, work).first(&self.segments, root)
    }

    /// Shows each selected value with its trail.
    #[inline]
    pub(crate) fn visit<'a>(
        &self,
        root: Json<'a>,
        work: &mut Work,
        found: impl FnMut(Json<'a>, &[u32]),
    ) -> Result<(), TooMuchWork> {
        Walk::new(root, work).all(&self.segments, root, found)
    }

    /// The value in which the path's last segment would be looked for, if there is one.
    pub(crate) fn parent(&self, root: Json, work: &mut Work) -> Result<Option<Trail>, TooMuchWork> {
        let (before, mut parent) = (self.segments.len().saturating_sub(1), None);
        Walk::new(root, work).all(&self.segments[..before], root, |_, trail| {
            parent = Some(Trail::from_slice(trail));
        })?;
        Ok(parent)
    }
}
