//! Sets, in three forms. A set only ever moves down this list.
//!
//! ```text
//! integers: | width: 1 to 8 | the members in ascending order, `width` bytes each |
//! items:    | 9 + their number, or 255 for many | the members in order of arrival, as `records` of one item |
//! object:   a `Hashtable` without values
//! ```
//!
//! The first two are packed, and last as long as Redis's intset and listpack do, because programs
//! come to rely on the orders of those. A few items also stay after they have [`outgrown`] a listpack.
//! An empty set is no bytes.

mod allocations;
mod integers;
#[cfg(test)]
mod tests;

use std::ops::Range;

use fastrand::Rng;
use integers::{Integers, width_of};
use tessera_protocol::parse_integer;

use super::dict::Element;
use super::hashtable::Hashtable;
use super::outgrown::{self, Arrival, MARK, Need};
use super::packed::Gap;
use super::records::{self, Items};
use super::text::{Item, Text};
use crate::Settings;
use crate::db::Write;
use crate::value::{Object, Stored, Value};

/// The lowest first byte of the form that holds items, and the one that does not tell their number.
const ITEMS: u8 = 9;
const MANY_ITEMS: u8 = u8::MAX;

#[inline]
fn items_header(len: usize) -> u8 {
    u8::try_from(len + usize::from(ITEMS)).unwrap_or(MANY_ITEMS)
}

#[derive(Clone)]
pub(crate) struct Set(pub(crate) Hashtable);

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
    /// Tells whether the member is new.
    pub(crate) fn insert(&mut self, member: &[u8]) -> bool {
        self.0.insert(Element::new(member, b""))
    }

    fn of<'a>(
        members: impl Iterator<Item = Member<'a>>,
        len: usize,
        settings: &Settings,
        mut rng: Rng,
    ) -> Self {
        let mut set = Self(Hashtable::new(len, settings.set_max_listpack, rng.u64(..)));
        members.for_each(|member| _ = set.insert(&member));
        set
    }

    /// The set of some distinct members, in the smallest form that holds them.
    pub(crate) fn value_of(members: &[Member], settings: &Settings, rng: Rng) -> Value<'static> {
        if let Some(ascending) = as_integers(members, settings) {
            Value::packed::<Self>(integers::encode(&ascending))
        } else if let Some(bytes) = as_items(|| members.iter().copied(), settings) {
            Value::packed::<Self>(bytes)
        } else {
            Value::object(Self::of(
                members.iter().copied(),
                members.len(),
                settings,
                rng,
            ))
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

/// The members in the form that holds items, unless they need a table.
fn as_items<'a, I: Iterator<Item = Member<'a>>>(
    members: impl Fn() -> I,
    settings: &Settings,
) -> Option<Vec<u8>> {
    let (limits, mut bytes) = (settings.set_max_listpack, vec![ITEMS]);
    let is_beyond =
        |(before, member): (usize, Member)| before >= limits.entries || member.len() > limits.value;
    if members().enumerate().any(is_beyond) {
        outgrown::suits(
            members().map(|member| records::len_of(&[Item::new(&member)])),
            limits,
        )
        .then(|| bytes.extend_from_slice(MARK))?;
    }
    let appended = members().inspect(|member| records::append(&[Item::new(member)], &mut bytes));
    let len = appended.count();
    bytes[0] = items_header(len);
    Some(bytes)
}

/// The name of a packed set's form, for OBJECT ENCODING.
pub(crate) fn packed_encoding(bytes: &[u8]) -> &'static str {
    match Stored::<Set>::Packed(bytes).form() {
        Form::Integers(_) => "intset",
        Form::Items(items) if outgrown::is_marked(items) => "hashtable",
        _ => "listpack",
    }
}

pub(crate) type Member<'a> = Text<'a>;

enum Form<'a> {
    Integers(Integers<'a>),
    Items(&'a [u8]),
    Table(&'a Hashtable),
}

impl<'a> Stored<'a, Set> {
    /// What a missing key stands for.
    pub(crate) const EMPTY: Self = Self::Packed(&[]);

    #[inline]
    fn form(self) -> Form<'a> {
        match self {
            Self::Object(set) => Form::Table(&set.0),
            Self::Packed([ITEMS..=MANY_ITEMS, items @ ..]) => Form::Items(items),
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

    #[inline]
    pub(crate) fn len(self) -> usize {
        if let Self::Packed([header, ..]) = self
            && (ITEMS..MANY_ITEMS).contains(header)
        {
            return usize::from(header - ITEMS);
        }
        match self.form() {
            Form::Integers(integers) => integers.len(),
            Form::Items(items) => Items::new(items).places(1).count(),
            Form::Table(table) => table.len(),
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
            Form::Items(items) => records::find(items, 1, Item::new(member)).ok(),
            Form::Table(_) => None,
        }
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Member<'a>> {
        let (integers, items, table) = match self.form() {
            Form::Integers(integers) => (Some(integers), Items::default(), None),
            Form::Items(items) => (None, Items::new(items), None),
            Form::Table(table) => (None, Items::default(), Some(table)),
        };
        let keys = table
            .into_iter()
            .flat_map(Hashtable::iter)
            .map(|element| element.key);
        (integers
            .into_iter()
            .flat_map(Integers::iter)
            .map(Member::from))
        .chain(items.map(Item::text))
        .chain(keys.map(Member::Borrowed))
    }

    /// The member at `position < len()`, in an order that any change may alter.
    pub(crate) fn nth(self, position: usize) -> Member<'a> {
        match self.form() {
            Form::Integers(integers) => integers.get(position).into(),
            Form::Items(items) => (Items::new(items).nth(position))
                .expect("the position is below len()")
                .text(),
            Form::Table(table) => Member::Borrowed(table.nth(position).key),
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
        let (items, item) = (&self.bytes()[1..], Item::new(member));
        let found @ Err(others) = records::find(items, 1, item) else {
            return Some(false);
        };
        let arrival = Arrival {
            found: &found,
            width: 1,
            len: records::len_of(&[item]),
            is_short: member.len() <= limits.value,
        };
        match arrival.need(items, limits) {
            Need::Nothing => {
                let room = self.resize_record(end..end, arrival.len, Some(others));
                records::write(&[item], &mut Gap(room));
                self.bytes_mut()[0] = items_header(others + 1);
                Some(true)
            }
            Need::Mark => {
                self.splice(1..1, MARK);
                self.insert_item(member)
            }
            Need::Table => None,
        }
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
        // A mark is never lost, even if the members that called for it have gone.
        let is_marked =
            matches!(self.get().form(), Form::Items(items) if outgrown::is_marked(items));
        match (!is_marked)
            .then(|| as_items(members, self.settings()))
            .flatten()
        {
            Some(bytes) => self.set_bytes(&bytes),
            None => {
                let set = Set::of(members(), self.get().len() + 1, self.settings(), rng);
                self.set_object(set);
            }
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
        let range = match self.get().form() {
            Form::Items(items) => {
                let range = outgrown::extent_of_removal(items, range);
                self.bytes_mut()[0] = items_header(self.get().len() - 1);
                range
            }
            _ => range,
        };
        let is_last = range.len() + 1 == self.bytes().len();
        let start = if is_last { 0 } else { range.start + 1 };
        self.splice(start..range.end + 1, &[]);
    }
}
