//! A packed hash: [`records`] in order of arrival.
//!
//! ```text
//! plain: | name | value | ...
//! timed: | 0x81 0x00 | bound + 1: 6 bytes | name | value | delay | ...
//! ```
//!
//! No item begins like the timed form. No deadline is before the bound, which is −1 only if there are
//! none. A delay is the integer 0, or one more than the time from the bound to the field's deadline.
//! The key table lists hashes by their bounds, so a bound changes only with the whole value.

use std::ops::Range;

use super::{Field, FieldText, Hash};
use crate::db::Write;
use crate::types::outgrown::{self, Arrival, MARK, Need};
use crate::types::packed::Gap;
use crate::types::records::{self, Items};
use crate::types::text::Item;
use crate::{Millis, PackLimits};

const TIMED: [u8; 2] = [0x81, 0];
const HEADER: usize = 8;
const NO_BOUND: Millis = -1;

#[derive(Clone, Copy)]
enum Form {
    Plain,
    Timed { bound: Millis },
}

#[derive(Clone, Copy)]
struct Record<'a> {
    name: Item<'a>,
    value: Item<'a>,
    deadline: Option<Millis>,
}

impl<'a> From<Field<'a>> for Record<'a> {
    #[inline]
    fn from(field: Field<'a>) -> Self {
        Self {
            name: Item::new(field.key),
            value: Item::new(field.value),
            deadline: field.deadline,
        }
    }
}

impl<'a> From<Record<'a>> for FieldText<'a> {
    #[inline]
    fn from(record: Record<'a>) -> Self {
        Self {
            key: record.name.text(),
            value: record.value.text(),
            deadline: record.deadline,
        }
    }
}

impl Form {
    /// The timed form with the highest bound for some deadlines.
    fn timed(deadlines: impl Iterator<Item = Millis>) -> Self {
        let bound = deadlines.min().unwrap_or(NO_BOUND);
        Self::Timed { bound }
    }

    /// Where the records begin.
    #[inline]
    fn start(self) -> usize {
        match self {
            Self::Plain => 0,
            Self::Timed { .. } => HEADER,
        }
    }

    /// The items in a record.
    #[inline]
    fn width(self) -> usize {
        match self {
            Self::Plain => 2,
            Self::Timed { .. } => 3,
        }
    }

    #[inline]
    fn delay(self, deadline: Option<Millis>) -> Item<'static> {
        Item::Integer(match (self, deadline) {
            (Self::Timed { bound }, Some(deadline)) => deadline - bound + 1,
            _ => 0,
        })
    }

    #[inline]
    fn len_of(self, record: Record) -> usize {
        records::len_of(&[record.name, record.value, self.delay(record.deadline)][..self.width()])
    }

    #[inline]
    fn write(self, record: Record, gap: &mut Gap) {
        let items = [record.name, record.value, self.delay(record.deadline)];
        records::write(&items[..self.width()], gap);
    }

    #[inline]
    fn read(self, records: &[u8]) -> impl Iterator<Item = Record<'_>> + Clone {
        let mut items = Items::new(records);
        std::iter::from_fn(move || {
            let (name, value) = (items.next()?, items.item());
            let deadline = match self {
                Self::Plain => None,
                Self::Timed { bound } => match items.item() {
                    Item::Integer(delay @ 1..) => Some(bound + delay - 1),
                    _ => None,
                },
            };
            Some(Record {
                name,
                value,
                deadline,
            })
        })
    }

    /// A whole value.
    fn encode<'a>(self, mark: &[u8], records: impl Iterator<Item = Record<'a>> + Clone) -> Vec<u8> {
        let len: usize = records.clone().map(|record| self.len_of(record)).sum();
        let mut bytes = vec![0; self.start() + mark.len() + len];
        let mut gap = Gap(&mut bytes);
        if let Self::Timed { bound } = self {
            gap.raw(&TIMED)
                .raw(&(bound + 1).to_be_bytes()[TIMED.len()..]);
        }
        gap.raw(mark);
        records.for_each(|record| self.write(record, &mut gap));
        bytes
    }

    /// What precedes the records of these distinct fields, unless they need a table.
    #[inline]
    fn mark_for<'a>(
        self,
        fields: impl ExactSizeIterator<Item = Field<'a>> + Clone,
        limits: PackLimits,
    ) -> Option<&'static [u8]> {
        if fields.len() <= limits.entries && fields.clone().all(|field| is_short(field, limits)) {
            return Some(&[]);
        }
        outgrown::suits(fields.map(|field| self.len_of(field.into())), limits).then_some(MARK)
    }
}

#[inline]
fn is_short(field: Field, limits: PackLimits) -> bool {
    field.key.len().max(field.value.len()) <= limits.value
}

/// The bytes of a hash of these distinct fields, unless they need a table.
pub(super) fn encode(fields: &[Field], limits: PackLimits) -> Option<Vec<u8>> {
    let form = match fields.iter().filter_map(|field| field.deadline).min() {
        Some(bound) => Form::Timed { bound },
        None => Form::Plain,
    };
    let mark = form.mark_for(fields.iter().copied(), limits)?;
    Some(form.encode(mark, fields.iter().map(|field| (*field).into())))
}

/// See the module's description.
#[derive(Clone, Copy)]
pub(crate) struct PackedHash<'a> {
    form: Form,
    records: &'a [u8],
}

impl<'a> PackedHash<'a> {
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        match bytes.split_first_chunk::<HEADER>() {
            Some((header, records)) if header.starts_with(&TIMED) => {
                let bound = (Millis::from_be_bytes(*header) & ((1 << 48) - 1)) - 1;
                let form = Form::Timed { bound };
                Self { form, records }
            }
            _ => Self {
                form: Form::Plain,
                records: bytes,
            },
        }
    }

    /// Its name for OBJECT ENCODING.
    pub(crate) fn encoding(self) -> &'static str {
        match self.form {
            _ if outgrown::is_marked(self.records) => "hashtable",
            Form::Plain => "listpack",
            Form::Timed { .. } => "listpackex",
        }
    }

    /// A time before which no field expires, if any has a deadline.
    #[inline]
    pub(crate) fn next_deadline(self) -> Option<Millis> {
        match self.form {
            Form::Timed { bound: bound @ 0.. } => Some(bound),
            _ => None,
        }
    }

    pub(super) fn len(self) -> usize {
        Items::new(self.records).places(self.form.width()).count()
    }

    pub(super) fn iter(self) -> impl Iterator<Item = FieldText<'a>> {
        self.form.read(self.records).map(FieldText::from)
    }

    #[inline]
    fn find(self, name: Item) -> Result<Range<usize>, usize> {
        match self.form {
            Form::Plain => records::find(self.records, 2, name),
            Form::Timed { .. } => records::find(self.records, 3, name),
        }
    }

    #[inline]
    fn at(self, place: Range<usize>) -> Record<'a> {
        let mut records = self.form.read(&self.records[place]);
        records.next().expect("the place is a record's")
    }

    #[inline]
    pub(super) fn field(self, name: &[u8]) -> Option<FieldText<'a>> {
        Some(self.at(self.find(Item::new(name)).ok()?).into())
    }

    /// The bytes of a timed hash without some fields, and their names, earliest first. `goes` is
    /// shown each name and deadline.
    pub(crate) fn without(
        self,
        mut goes: impl FnMut(Item, Millis) -> bool,
    ) -> (Vec<u8>, Vec<Box<[u8]>>) {
        let (mut gone, kept): (Vec<_>, Vec<_>) = (self.form.read(self.records))
            .partition(|record| (record.deadline).is_some_and(|time| goes(record.name, time)));
        gone.sort_by_key(|record| record.deadline);
        let names = gone.iter().map(|record| (*record.name.text()).into());
        if kept.is_empty() {
            return (Vec::new(), names.collect());
        }
        let form = Form::timed(kept.iter().filter_map(|record| record.deadline));
        let bytes = form.encode(outgrown::mark_of(self.records), kept.iter().copied());
        (bytes, names.collect())
    }
}

impl Write<'_, Hash> {
    #[inline]
    fn packed(&self) -> PackedHash<'_> {
        PackedHash::new(self.bytes())
    }

    /// Writes the first fields at once, so that the cell does not move for each. Tells whether they
    /// are distinct and can be packed.
    #[inline]
    pub(super) fn pack_all<'f>(
        &mut self,
        fields: impl ExactSizeIterator<Item = Field<'f>> + Clone,
    ) -> bool {
        let (form, limits) = (Form::Plain, self.settings().hash_max_listpack);
        let is_first = |(before, field): (usize, Field)| {
            (fields.clone().take(before)).all(|earlier| earlier.key != field.key)
        };
        let Some(mark) = (form.mark_for(fields.clone(), limits))
            .filter(|_| fields.clone().enumerate().all(is_first))
        else {
            return false;
        };
        let len: usize = fields.clone().map(|field| form.len_of(field.into())).sum();
        let mut gap = Gap(self.resize_record(0..0, mark.len() + len, fields.len().checked_sub(1)));
        gap.raw(mark);
        fields.for_each(|field| form.write(field.into(), &mut gap));
        true
    }

    /// Tells whether the field is new. `None` means that it needs a table.
    #[inline]
    pub(super) fn insert_packed(&mut self, field: Field) -> Option<bool> {
        self.lower_bound_to(field.deadline);
        let (hash, record) = (self.packed(), Record::from(field));
        let (form, found) = (hash.form, hash.find(record.name));
        let limits = self.settings().hash_max_listpack;
        let arrival = Arrival {
            found: &found,
            width: form.width(),
            len: form.len_of(record),
            is_short: is_short(field, limits),
        };
        match arrival.need(hash.records, limits) {
            Need::Nothing => {}
            Need::Mark => {
                self.splice(form.start()..form.start(), MARK);
                return self.insert_packed(field);
            }
            Need::Table => return None,
        }
        let (len, end) = (arrival.len, hash.records.len());
        let (place, others) = match found {
            Ok(place) => (place, None),
            Err(others) => (end..end, Some(others)),
        };
        let place = form.start() + place.start..form.start() + place.end;
        form.write(record, &mut Gap(self.resize_record(place, len, others)));
        if field.deadline.is_none() && others.is_none() {
            self.drop_unused_bound();
        }
        Some(others.is_some())
    }

    /// The field must exist.
    pub(super) fn set_packed_deadline(&mut self, name: &[u8], deadline: Option<Millis>) {
        self.lower_bound_to(deadline);
        let hash = self.packed();
        if let (Form::Timed { .. }, Ok(place)) = (hash.form, hash.find(Item::new(name))) {
            let old = hash.at(place.clone()).deadline;
            let [old, new] = [old, deadline].map(|deadline| [hash.form.delay(deadline)]);
            let stored = HEADER + place.end - records::len_of(&old)..HEADER + place.end;
            let room = self.resize_record(stored, records::len_of(&new), None);
            records::write(&new, &mut Gap(room));
            if deadline.is_none() {
                self.drop_unused_bound();
            }
        }
    }

    /// Tells whether the field was there.
    pub(super) fn remove_packed(&mut self, name: &[u8]) -> bool {
        let hash = self.packed();
        let Ok(place) = hash.find(Item::new(name)) else {
            return false;
        };
        let (start, place) = (
            hash.form.start(),
            outgrown::extent_of_removal(hash.records, place),
        );
        if place.len() == hash.records.len() {
            self.set_bytes(&[]);
        } else {
            self.splice(start + place.start..start + place.end, &[]);
            self.drop_unused_bound();
        }
        true
    }

    /// Call it before a field gets a deadline.
    #[inline]
    fn lower_bound_to(&mut self, deadline: Option<Millis>) {
        if let Some(deadline) = deadline
            && (self.packed().next_deadline()).is_none_or(|bound| deadline < bound)
        {
            self.set_bound(deadline);
        }
    }

    /// Call it after a field may have lost its deadline.
    #[inline]
    fn drop_unused_bound(&mut self) {
        let hash = self.packed();
        if hash.next_deadline().is_some()
            && (hash.form.read(hash.records)).all(|record| record.deadline.is_none())
        {
            self.set_bound(NO_BOUND);
        }
    }

    fn set_bound(&mut self, bound: Millis) {
        let PackedHash { form, records } = self.packed();
        let bytes = Form::Timed { bound }.encode(outgrown::mark_of(records), form.read(records));
        self.set_bytes(&bytes);
    }
}
