//! Sets, in three forms. A set only ever moves down this list.
//!
//! ```text
//! integers: | width: 1 to 8 | the members in ascending order, `width` bytes each |
//! items:    | 0 | the members in order of arrival, as packed items |
//! object:   a `Dict` without values
//! ```
//!
//! The first two are packed, and last as long as Redis's intset and listpack do, because programs
//! come to rely on the orders of those. An empty set is no bytes.

mod allocations;
mod integers;
#[cfg(test)]
mod tests;

use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};

use fastrand::Rng;
use integers::{Integers, width_of};
use tessera_protocol::{IntegerText, parse_integer};

use super::dict::{Dict, Element};
use super::packed::{self, Gap, Reader, item_len};
use crate::Settings;
use crate::db::Write;
use crate::value::{Object, Stored, Value};

/// The first byte of the form that holds items.
const ITEMS: u8 = 0;

#[derive(Clone)]
pub(crate) struct Set(Dict);

impl Object for Set {
    fn memory(&self) -> usize {
        self.0.memory()
    }

    fn is_empty(&self) -> bool {
        self.0.len() == 0
    }

    fn encoding(&self) -> &'static str {
        "hashtable"
    }

    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(self.clone())
    }
}

impl Set {
    pub(crate) fn empty(seed: u64) -> Self {
        Self(Dict::new(seed))
    }

    /// Tells whether the member is new.
    pub(crate) fn insert(&mut self, member: &[u8]) -> bool {
        self.0.insert(Element::new(member, b""))
    }

    pub(crate) fn dict(&mut self) -> &mut Dict {
        &mut self.0
    }

    fn of<'a>(members: impl Iterator<Item = Member<'a>>, mut rng: Rng) -> Self {
        let mut dict = Dict::new(rng.u64(..));
        for member in members {
            dict.insert(Element::new(&member, b""));
        }
        Self(dict)
    }

    /// The set of some distinct members, in the smallest form that holds them.
    pub(crate) fn value_of(members: &[Member], settings: &Settings, rng: Rng) -> Value<'static> {
        if let Some(ascending) = as_integers(members, settings) {
            Value::packed::<Self>(integers::encode(&ascending))
        } else if let Some(bytes) = as_items(members.iter().copied(), settings) {
            Value::packed::<Self>(bytes)
        } else {
            Value::object(Self::of(members.iter().copied(), rng))
        }
    }
}

/// The members in ascending order, if a set of them has the integer form.
pub(crate) fn as_integers(members: &[Member], settings: &Settings) -> Option<Vec<i64>> {
    if members.len() > settings.set_max_intset_entries {
        return None;
    }
    let mut values: Vec<i64> =
        (members.iter().map(|member| parse_integer(member))).collect::<Option<_>>()?;
    values.sort_unstable();
    Some(values)
}

/// The members in the form that holds items, if they are within its limits.
fn as_items<'a>(members: impl Iterator<Item = Member<'a>>, settings: &Settings) -> Option<Vec<u8>> {
    let (limits, mut bytes) = (settings.set_max_listpack, vec![ITEMS]);
    for (before, member) in members.enumerate() {
        if before >= limits.entries || member.len() > limits.value {
            return None;
        }
        packed::push_item(&mut bytes, &member);
    }
    Some(bytes)
}

/// The name of a packed set's form, for OBJECT ENCODING.
pub(crate) fn packed_encoding(bytes: &[u8]) -> &'static str {
    match Stored::<Set>::Packed(bytes).form() {
        Form::Integers(_) => "intset",
        _ => "listpack",
    }
}

/// A member's bytes. The integer form stores none to borrow, so they may be held here.
#[derive(Clone, Copy)]
pub(crate) enum Member<'a> {
    Borrowed(&'a [u8]),
    Digits([u8; 20], u8),
}

impl From<i64> for Member<'_> {
    fn from(value: i64) -> Self {
        let (mut buffer, mut digits) = (IntegerText::new(), [0; 20]);
        let text = buffer.format(value).as_bytes();
        digits[..text.len()].copy_from_slice(text);
        Self::Digits(digits, text.len() as u8)
    }
}

impl Deref for Member<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Digits(digits, len) => &digits[..usize::from(*len)],
        }
    }
}

impl AsRef<[u8]> for Member<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Member<'_> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Member<'_> {}

impl Hash for Member<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

enum Form<'a> {
    Integers(Integers<'a>),
    Items(&'a [u8]),
    Table(&'a Dict),
}

impl<'a> Stored<'a, Set> {
    /// What a missing key stands for.
    pub(crate) const EMPTY: Self = Self::Packed(&[]);

    #[inline]
    fn form(self) -> Form<'a> {
        match self {
            Self::Object(set) => Form::Table(&set.0),
            Self::Packed([ITEMS, items @ ..]) => Form::Items(items),
            Self::Packed([width, bytes @ ..]) => Form::Integers(Integers {
                width: usize::from(*width),
                bytes,
            }),
            Self::Packed([]) => Form::Integers(Integers {
                width: 1,
                bytes: &[],
            }),
        }
    }

    pub(crate) fn len(self) -> usize {
        match self.form() {
            Form::Integers(integers) => integers.len(),
            Form::Items(items) => Reader::new(items).count(),
            Form::Table(dict) => dict.len(),
        }
    }

    #[inline]
    pub(crate) fn contains(self, member: &[u8]) -> bool {
        match self {
            Self::Object(set) => set.0.get(member).is_some(),
            Self::Packed(_) => self.locate(member).is_some(),
        }
    }

    /// Where a member is in a packed set, not counting the set's first byte.
    fn locate(self, member: &[u8]) -> Option<Range<usize>> {
        match self.form() {
            Form::Integers(integers) => {
                let start = integers.search(parse_integer(member)?).ok()? * integers.width;
                Some(start..start + integers.width)
            }
            Form::Items(items) => packed::find(items, 1, member).ok(),
            Form::Table(_) => None,
        }
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Member<'a>> {
        let (integers, items, dict) = match self.form() {
            Form::Integers(integers) => (Some(integers), Reader::default(), None),
            Form::Items(items) => (None, Reader::new(items), None),
            Form::Table(dict) => (None, Reader::default(), Some(dict)),
        };
        let keys = dict
            .into_iter()
            .flat_map(Dict::iter)
            .map(|element| element.key);
        (integers
            .into_iter()
            .flat_map(Integers::iter)
            .map(Member::from))
        .chain(items.chain(keys).map(Member::Borrowed))
    }

    /// The member at `position < len()`, in an order that any change may alter.
    pub(crate) fn nth(self, position: usize) -> Member<'a> {
        match self.form() {
            Form::Integers(integers) => integers.get(position).into(),
            Form::Items(items) => Member::Borrowed(
                Reader::new(items)
                    .nth(position)
                    .expect("the position is below len()"),
            ),
            Form::Table(dict) => Member::Borrowed(dict.nth(position).key),
        }
    }

    /// `nth` in constant time, for many calls.
    pub(crate) fn by_position(self) -> impl Fn(usize) -> Member<'a> {
        let listed: Vec<_> = match self.form() {
            Form::Items(_) => self.iter().collect(),
            _ => Vec::new(),
        };
        move |position| (listed.get(position).copied()).unwrap_or_else(|| self.nth(position))
    }

    /// One step of a scan, and the next cursor. A packed set takes one step.
    pub(crate) fn scan(self, cursor: u64, count: usize) -> (Vec<Member<'a>>, u64) {
        let Self::Object(set) = self else {
            return (self.iter().collect(), 0);
        };
        let (found, next) = set.0.scan(cursor, count);
        (
            found
                .iter()
                .map(|element| Member::Borrowed(element.key))
                .collect(),
            next,
        )
    }
}

impl Write<'_, Set> {
    /// Tells whether the member is new.
    pub(crate) fn insert(&mut self, member: &[u8]) -> bool {
        if let Some(set) = self.object() {
            return set.0.insert(Element::new(member, b""));
        }
        let inserted = match self.get().form() {
            Form::Items(_) => self.insert_item(member),
            _ => parse_integer(member).and_then(|value| self.insert_integer(value)),
        };
        inserted.unwrap_or_else(|| {
            self.convert_with(member);
            true
        })
    }

    /// `None` means that the member is new and that the form cannot take it.
    fn insert_item(&mut self, member: &[u8]) -> Option<bool> {
        let (limits, end) = (self.settings().set_max_listpack, self.bytes().len());
        let Err(len) = packed::find(&self.bytes()[1..], 1, member) else {
            return Some(false);
        };
        (len < limits.entries && member.len() <= limits.value).then(|| {
            Gap(self.resize_record(end..end, item_len(member), Some(len))).item(member);
            true
        })
    }

    /// `None` means that the value is new and that the form cannot take it.
    fn insert_integer(&mut self, value: i64) -> Option<bool> {
        let Form::Integers(integers) = self.get().form() else {
            return None;
        };
        let (Err(position), width) = (integers.search(value), integers.width) else {
            return Some(false);
        };
        if integers.len() >= self.settings().set_max_intset_entries {
            return None;
        }
        if integers.len() == 0 || width_of(value) > width {
            let mut values: Vec<i64> = integers.iter().collect();
            values.insert(position, value);
            self.set_bytes(&integers::encode(&values));
        } else {
            let at = 1 + position * width;
            self.splice(at..at, &value.to_le_bytes()[..width]);
        }
        Some(true)
    }

    /// Moves to the next form that holds the members and a new one.
    fn convert_with(&mut self, member: &[u8]) {
        let rng = self.rng();
        let members = || self.get().iter().chain([Member::Borrowed(member)]);
        match as_items(members(), self.settings()) {
            Some(bytes) => self.set_bytes(&bytes),
            None => _ = self.set_object(Set::of(members(), rng)),
        }
    }

    /// Tells whether the member was there.
    pub(crate) fn remove(&mut self, member: &[u8]) -> bool {
        match self.object() {
            Some(set) => set.0.remove(member),
            None => (self.get().locate(member).map(|range| self.cut(range))).is_some(),
        }
    }

    /// Removes the member that `nth` gives.
    pub(crate) fn remove_nth(&mut self, position: usize) {
        if let Some(set) = self.object() {
            return set.0.remove_nth(position);
        }
        let range = self.get().locate(&self.get().nth(position));
        self.cut(range.expect("it is a member"));
    }

    fn cut(&mut self, range: Range<usize>) {
        let is_last = range.len() + 1 == self.bytes().len();
        let start = if is_last { 0 } else { range.start + 1 };
        self.splice(start..range.end + 1, &[]);
    }
}
