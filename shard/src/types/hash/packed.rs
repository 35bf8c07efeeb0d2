//! A packed hash: [`records`] in order of arrival.
//!
//! ```text
//! plain: | directory | name | value | ...
//! timed: | 0x81 0x00 | bound + 1: 6 bytes | directory | name | value | delay | ...
//! ```
//!
//! Only a hash of many fields has a [`Directory`], so one that has outgrown a listpack has none.
//!
//! No item begins like the timed form. No deadline is before the bound, which is −1 only if there are
//! none. A delay is the integer 0, or one more than the time from the bound to the field's deadline.
//! The key table lists hashes by their bounds, so a bound changes only with the whole value.

use std::ops::Range;

use super::directory::{self, Directory, MAX_WALKED};
use super::{Field, FieldText};
use crate::types::outgrown::{self, MARK};
use crate::types::packed::Gap;
use crate::types::records::{self, Items};
use crate::types::text::Item;
use crate::{Millis, PackLimits};

const TIMED: [u8; 2] = [0x81, 0];
const HEADER: usize = 8;
pub(super) const NO_BOUND: Millis = -1;
/// As in Redis, whatever the settings. It keeps a directory's offsets within 32 bits.
pub(super) const MAX_BYTES: usize = 1 << 30;

#[derive(Clone, Copy)]
pub(super) enum Form {
    Plain,
    Timed { bound: Millis },
}

#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    pub(super) name: Item<'a>,
    value: Item<'a>,
    pub(super) deadline: Option<Millis>,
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

    /// Where the directory or the records begin.
    #[inline]
    pub(super) fn start(self) -> usize {
        match self {
            Self::Plain => 0,
            Self::Timed { .. } => HEADER,
        }
    }

    /// The items in a record.
    #[inline]
    pub(super) fn width(self) -> usize {
        match self {
            Self::Plain => 2,
            Self::Timed { .. } => 3,
        }
    }

    #[inline]
    pub(super) fn delay(self, deadline: Option<Millis>) -> Item<'static> {
        Item::Integer(match (self, deadline) {
            (Self::Timed { bound }, Some(deadline)) => deadline - bound + 1,
            _ => 0,
        })
    }

    #[inline]
    pub(super) fn len_of(self, record: Record) -> usize {
        records::len_of(&[record.name, record.value, self.delay(record.deadline)][..self.width()])
    }

    #[inline]
    pub(super) fn write(self, record: Record, gap: &mut Gap) {
        let items = [record.name, record.value, self.delay(record.deadline)];
        records::write(&items[..self.width()], gap);
    }

    #[inline]
    pub(super) fn read(self, records: &[u8]) -> impl Iterator<Item = Record<'_>> + Clone {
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
    pub(super) fn encode<'a>(
        self,
        mark: &[u8],
        records: impl Iterator<Item = Record<'a>> + Clone,
    ) -> Vec<u8> {
        let (count, len) = (records.clone()).fold((0, mark.len()), |(count, len), record| {
            (count + 1, len + self.len_of(record))
        });
        let start = self.start() + usize::from(count > MAX_WALKED) * directory::size(count);
        let mut bytes = vec![0; start + len];
        let (head, body) = bytes.split_at_mut(start);
        if let Self::Timed { bound } = self {
            Gap(head).raw(&header(bound));
        }
        let mut gap = Gap(body);
        gap.raw(mark);
        records.for_each(|record| self.write(record, &mut gap));
        if count > MAX_WALKED {
            Directory(&mut head[self.start()..]).fill(body, self.width());
        }
        bytes
    }

    /// What precedes the records of these distinct fields, unless they need a table.
    #[inline]
    pub(super) fn mark_for<'a>(
        self,
        fields: impl ExactSizeIterator<Item = Field<'a>> + Clone,
        limits: PackLimits,
    ) -> Option<&'static [u8]> {
        let add = |bytes: usize, field: Field| {
            is_short(field, limits).then_some(bytes + field.key.len() + field.value.len())
        };
        if fields.len() <= limits.entries
            && (fields.clone().try_fold(0, add)).is_some_and(|bytes| bytes <= MAX_BYTES)
        {
            return Some(&[]);
        }
        outgrown::suits(fields.map(|field| self.len_of(field.into())), limits).then_some(MARK)
    }
}

fn header(bound: Millis) -> [u8; HEADER] {
    let mut header = (bound + 1).to_be_bytes();
    header[..TIMED.len()].copy_from_slice(&TIMED);
    header
}

#[inline]
pub(super) fn is_short(field: Field, limits: PackLimits) -> bool {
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
    pub(super) form: Form,
    /// The directory and the records.
    body: &'a [u8],
}

impl<'a> PackedHash<'a> {
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        match bytes.split_first_chunk::<HEADER>() {
            Some((header, body)) if header.starts_with(&TIMED) => {
                let bound = (Millis::from_be_bytes(*header) & ((1 << 48) - 1)) - 1;
                let form = Form::Timed { bound };
                Self { form, body }
            }
            _ => Self {
                form: Form::Plain,
                body: bytes,
            },
        }
    }

    #[inline]
    pub(super) fn directory(self) -> Option<Directory<&'a [u8]>> {
        Directory::split_off(self.body).0
    }

    #[inline]
    pub(super) fn records(self) -> &'a [u8] {
        Directory::split_off(self.body).1
    }

    /// Where the records begin.
    #[inline]
    pub(super) fn start(self) -> usize {
        self.form.start() + self.body.len() - self.records().len()
    }

    /// Its name for OBJECT ENCODING.
    pub(crate) fn encoding(self) -> &'static str {
        match self.form {
            _ if outgrown::is_marked(self.body) => "hashtable",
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
        match self.directory() {
            Some(directory) => directory.len(),
            None => Items::new(self.body).places(self.form.width()).count(),
        }
    }

    pub(super) fn iter(self) -> impl Iterator<Item = FieldText<'a>> {
        self.form.read(self.records()).map(FieldText::from)
    }

    /// As `records::find`.
    #[inline]
    pub(super) fn find(self, name: Item) -> Result<Range<usize>, usize> {
        match (Directory::split_off(self.body), self.form) {
            ((None, records), Form::Plain) => records::find(records, 2, name),
            ((None, records), Form::Timed { .. }) => records::find(records, 3, name),
            ((Some(directory), records), form) => {
                let found = directory.find(records, form.width(), name);
                found.map(|(_, place)| place).ok_or(directory.len())
            }
        }
    }

    #[inline]
    pub(super) fn at(self, place: Range<usize>) -> Record<'a> {
        let mut records = self.form.read(&self.records()[place]);
        records.next().expect("the place is a record's")
    }

    /// Whether the record in this place has a deadline.
    #[inline]
    pub(super) fn is_timed(self, place: Range<usize>) -> bool {
        self.next_deadline().is_some() && self.at(place).deadline.is_some()
    }

    /// The field at a position below `len()`. It walks all that precede it unless there is a directory.
    pub(super) fn nth(self, position: usize) -> FieldText<'a> {
        let (offset, skipped) = self
            .directory()
            .map_or((0, position), |it| it.near(position));
        let record = self.form.read(&self.records()[offset..]).nth(skipped);
        record.expect("the position is below len()").into()
    }

    /// Its bytes under another bound.
    pub(super) fn with_bound(self, bound: Millis) -> Vec<u8> {
        match self.form {
            // No field has a delay.
            Form::Timed { bound: old } if old.min(bound) == NO_BOUND => {
                [&header(bound), self.body].concat()
            }
            form => Form::Timed { bound }
                .encode(outgrown::mark_of(self.body), form.read(self.records())),
        }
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
        let (mut gone, kept): (Vec<_>, Vec<_>) = (self.form.read(self.records()))
            .partition(|record| (record.deadline).is_some_and(|time| goes(record.name, time)));
        gone.sort_by_key(|record| record.deadline);
        let names = gone.iter().map(|record| (*record.name.text()).into());
        if kept.is_empty() {
            return (Vec::new(), names.collect());
        }
        let form = Form::timed(kept.iter().filter_map(|record| record.deadline));
        let bytes = form.encode(outgrown::mark_of(self.body), kept.iter().copied());
        (bytes, names.collect())
    }
}
