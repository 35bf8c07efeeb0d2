//! A value inside a document, whichever way it is laid out.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::branch::Branch;
use super::cbor::{self, Head};
use super::runs::Run;
use super::{MAX_PACKED, Number, Precision, TooMuchWork, Work};

/// Where a value is: the place of each entry that leads to it from the root.
pub(crate) type Trail = SmallVec<[u32; 8]>;

#[derive(Clone, Copy)]
pub(crate) enum Json<'a> {
    /// Exactly one item.
    Packed(&'a [u8]),
    Branch(&'a Branch),
    /// Of a typed array.
    Element(f64, Precision),
}

#[derive(Clone, Copy)]
pub(crate) enum View<'a> {
    Null,
    Bool(bool),
    Number(Number),
    /// It is UTF-8.
    String(&'a [u8]),
    Array(Container<'a>),
    Object(Container<'a>),
}

impl<'a> Json<'a> {
    pub(crate) const NULL: Self = Self::Packed(&[cbor::NULL]);

    #[inline]
    pub(crate) fn view(self) -> View<'a> {
        if let Some(container) = self.container() {
            return match container.is_object {
                true => View::Object(container),
                false => View::Array(container),
            };
        }
        match self {
            Self::Packed([cbor::NULL]) => View::Null,
            Self::Packed([cbor::FALSE]) => View::Bool(false),
            Self::Packed([cbor::TRUE]) => View::Bool(true),
            Self::Packed(item) => match Head::of(item) {
                head if head.major == cbor::TEXT => View::String(&item[head.len..]),
                head => View::Number(Number::of(head)),
            },
            Self::Element(value, _) => View::Number(Number::Float(value)),
            Self::Branch(_) => unreachable!("a branch is a container"),
        }
    }

    #[inline]
    pub(crate) fn container(self) -> Option<Container<'a>> {
        let item = match self {
            Self::Packed(item) => item,
            Self::Branch(branch) => return Some(Container::of_branch(branch)),
            Self::Element(..) => return None,
        };
        let head = Head::of(item);
        let (len, layout) = match head.major {
            cbor::ARRAY | cbor::MAP => (head.count(), Layout::Packed(&item[head.len..])),
            cbor::TAG => {
                let (precision, elements) = Precision::of_array(item);
                let len = elements.len() / precision.width();
                (len, Layout::Typed(precision, elements))
            }
            _ => return None,
        };
        Some(Container {
            len,
            is_object: head.major == cbor::MAP,
            layout,
        })
    }

    #[inline]
    pub(crate) fn array(self) -> Option<Container<'a>> {
        self.container().filter(|container| !container.is_object)
    }

    #[inline]
    pub(crate) fn object(self) -> Option<Container<'a>> {
        self.container().filter(|container| container.is_object)
    }

    pub(crate) fn string(self) -> Option<&'a [u8]> {
        match self.view() {
            View::String(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn is_number(self) -> bool {
        matches!(self.view(), View::Number(_))
    }

    /// The value at a trail that exists.
    pub(crate) fn at(self, trail: &[u32]) -> Self {
        trail.iter().fold(self, |value, place| {
            (value.container().expect("the trail exists")).value(*place as usize)
        })
    }

    /// The bytes that it has in the document's encoding, which do not depend on the layout.
    #[inline]
    pub(crate) fn size(self) -> usize {
        match self {
            Self::Packed(item) => item.len(),
            Self::Branch(branch) => branch.size(),
            Self::Element(_, precision) => precision.width(),
        }
    }

    pub(crate) fn memory(self) -> usize {
        match self {
            Self::Branch(branch) => branch.memory(),
            _ => self.size(),
        }
    }

    /// The steps that it takes to find one of its entries, or to pass it.
    #[inline]
    pub(crate) fn steps(self) -> usize {
        2 + self.size().min(MAX_PACKED) / 32
    }

    pub(crate) fn encoded(self) -> Cow<'a, [u8]> {
        let mut out = Vec::new();
        match self {
            Self::Packed(item) => return item.into(),
            Self::Branch(branch) => branch.encode(&mut out),
            Self::Element(value, _) => Number::Float(value).push(&mut out),
        }
        out.into()
    }

    /// The order of members does not count.
    pub(crate) fn equals(self, other: Json, work: &mut Work) -> Result<bool, TooMuchWork> {
        work.spend(1)?;
        Ok(match (self.view(), other.view()) {
            (View::Null, View::Null) => true,
            (View::Bool(one), View::Bool(other)) => one == other,
            (View::Number(one), View::Number(other)) => one == other,
            (View::String(one), View::String(other)) => {
                work.spend(one.len().min(other.len()) / 64)?;
                one == other
            }
            (View::Array(own), View::Array(others)) | (View::Object(own), View::Object(others))
                if own.len == others.len =>
            {
                for ((name, value), (other_name, mut other_value)) in
                    own.entries().zip(others.entries())
                {
                    work.spend(value.steps() + other_value.steps() + name.len() / 64)?;
                    if name != other_name {
                        work.spend(other.steps())?;
                        let Some((_, found)) = others.find(name) else {
                            return Ok(false);
                        };
                        other_value = found;
                    }
                    if !value.equals(other_value, work)? {
                        return Ok(false);
                    }
                }
                true
            }
            _ => false,
        })
    }
}

/// An array or an object.
#[derive(Clone, Copy)]
pub(crate) struct Container<'a> {
    pub(crate) len: usize,
    pub(crate) is_object: bool,
    layout: Layout<'a>,
}

#[derive(Clone, Copy)]
enum Layout<'a> {
    Packed(&'a [u8]),
    Typed(Precision, &'a [u8]),
    Branch(&'a Branch),
}

impl<'a> Container<'a> {
    #[inline]
    pub(super) fn of_branch(branch: &'a Branch) -> Self {
        Self {
            len: branch.len(),
            is_object: branch.is_object(),
            layout: Layout::Branch(branch),
        }
    }

    pub(super) fn precision(self) -> Option<Precision> {
        match self.layout {
            Layout::Typed(precision, _) => Some(precision),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn entries(self) -> Entries<'a> {
        self.entries_from(0)
    }

    /// `place` is at most the length.
    #[inline]
    pub(crate) fn entries_from(self, place: usize) -> Entries<'a> {
        let from = |entries: &'a [u8], place| {
            &entries[cbor::skip(entries, 0, cbor::items(place, self.is_object))..]
        };
        let (packed, runs) = match self.layout {
            Layout::Packed(entries) => (from(entries, place), &[][..]),
            Layout::Typed(precision, elements) => (&elements[place * precision.width()..], &[][..]),
            Layout::Branch(_) if place == self.len => (&[][..], &[][..]),
            Layout::Branch(branch) => match branch.runs_from(place) {
                [run, rest @ ..] if run.start() < place => {
                    (from(&run.bytes, place - run.start()), rest)
                }
                runs => (&[][..], runs),
            },
        };
        Entries {
            is_object: self.is_object,
            precision: self.precision(),
            packed,
            runs,
        }
    }

    #[inline]
    pub(crate) fn entry(self, place: usize) -> (&'a [u8], Json<'a>) {
        self.entries_from(place).next().expect("the place exists")
    }

    #[inline]
    pub(crate) fn value(self, place: usize) -> Json<'a> {
        self.entry(place).1
    }

    /// The place and value of an object's member.
    #[inline]
    pub(crate) fn find(self, name: &[u8]) -> Option<(usize, Json<'a>)> {
        let named = |place, (own, value): (&[u8], _)| (own == name).then_some((place, value));
        match self.layout {
            Layout::Branch(branch) => {
                (branch.candidates(name)).find_map(|place| named(place, self.entry(place)))
            }
            _ => (self.entries().enumerate()).find_map(|(place, entry)| named(place, entry)),
        }
    }
}

/// Names with their values. An element's name is empty.
pub(crate) struct Entries<'a> {
    is_object: bool,
    precision: Option<Precision>,
    packed: &'a [u8],
    runs: &'a [Run],
}

impl<'a> Iterator for Entries<'a> {
    type Item = (&'a [u8], Json<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let mut child = None;
        if self.packed.is_empty() {
            let run = self.runs.split_off_first()?;
            (self.packed, child) = (&run.bytes, run.child.as_deref());
        }
        let mut name = &[][..];
        if self.is_object {
            (name, self.packed) = cbor::split_string(self.packed);
        }
        let (value, len) = match (child, self.precision) {
            (Some(child), _) => (Json::Branch(child), 0),
            (_, Some(precision)) => {
                let value = Json::Element(precision.read(self.packed), precision);
                (value, precision.width())
            }
            _ => {
                let len = cbor::skip(self.packed, 0, 1);
                (Json::Packed(&self.packed[..len]), len)
            }
        };
        self.packed = &self.packed[len..];
        Some((name, value))
    }
}
