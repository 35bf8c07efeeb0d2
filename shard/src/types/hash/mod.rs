//! Hashes, in three forms. A hash only ever moves down this list.
//!
//! ```text
//! packed: | field | value | ...             as packed items, in order of arrival
//! timed:  | field | value | deadline | ...  the same, with a third item of 6 bytes or none
//! table:  a `Dict`
//! ```
//!
//! The keyspace expires fields through [`Object`], so a small hash leaves its key's cell for the
//! timed form when a field first gets a deadline.

mod allocations;
#[cfg(test)]
mod tests;
mod timed;
mod visible;

use std::ops::Range;

use timed::Timed;
pub(crate) use visible::Visible;

use super::dict::Dict;
pub(crate) use super::dict::Element as Field;
use super::packed::{self, Gap, Reader, item_len};
use crate::db::Write;
use crate::value::{Object, Stored, Value};
use crate::{Millis, PackLimits};

/// The latest deadline that a field can have, as in Redis.
pub(crate) const MAX_DEADLINE: Millis = (1 << 46) - 1;

#[derive(Clone)]
pub(crate) enum Hash {
    Timed(Timed),
    Table(Box<Dict>),
}

impl Hash {
    /// Tells whether the field was there.
    pub(crate) fn remove(&mut self, name: &[u8]) -> bool {
        match self {
            Self::Table(dict) => dict.remove(name),
            Self::Timed(timed) => timed.remove(name),
        }
    }

    /// The value that holds these fields, whose names are distinct.
    pub(crate) fn value(fields: &[Field], limits: PackLimits, seed: u64) -> Value<'static> {
        let is_long = |field: &Field| field.key.len().max(field.value.len()) > limits.value;
        if fields.len() > limits.entries || fields.iter().any(is_long) {
            let mut dict = Box::new(Dict::new(seed));
            fields.iter().for_each(|field| _ = dict.insert(*field));
            return Value::object(Self::Table(dict));
        }
        if fields.iter().any(|field| field.deadline.is_some()) {
            return Value::object(Self::Timed(Timed::of(fields.iter().copied())));
        }
        let mut bytes = Vec::new();
        for item in fields.iter().flat_map(|field| [field.key, field.value]) {
            packed::push_item(&mut bytes, item);
        }
        Value::packed::<Self>(bytes)
    }
}

impl Object for Hash {
    fn memory(&self) -> usize {
        match self {
            Self::Timed(timed) => timed.memory(),
            Self::Table(dict) => size_of::<Dict>() + dict.memory(),
        }
    }

    fn is_empty(&self) -> bool {
        Stored::Object(self).len() == 0
    }

    fn encoding(&self) -> &'static str {
        match self {
            Self::Timed(_) => "listpackex",
            Self::Table(_) => "hashtable",
        }
    }

    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(self.clone())
    }

    fn next_deadline(&self) -> Option<Millis> {
        match self {
            Self::Timed(timed) => timed.next_deadline(),
            Self::Table(dict) => dict.next_deadline(),
        }
    }

    fn expired_parts(&self, now: Millis, limit: usize) -> Vec<Box<[u8]>> {
        let is_due = |field: &Field| field.deadline.is_some_and(|deadline| deadline < now);
        let mut fields: Vec<_> = match self {
            Self::Timed(timed) => timed.iter().filter(is_due).take(limit).collect(),
            Self::Table(dict) => dict.by_deadline().take_while(is_due).take(limit).collect(),
        };
        fields.sort_by_key(|field| field.deadline);
        fields.iter().map(|field| field.key.into()).collect()
    }

    fn expire_parts(&mut self, now: Millis, limit: usize) -> usize {
        match self {
            Self::Timed(timed) => timed.expire(now, limit),
            Self::Table(dict) => dict.expire(now, limit),
        }
    }
}

#[inline]
fn packed_fields(bytes: &[u8]) -> impl Iterator<Item = Field<'_>> {
    let mut reader = Reader::new(bytes);
    std::iter::from_fn(move || Some(Field::new(reader.next()?, reader.item())))
}

impl<'a> Stored<'a, Hash> {
    /// What a missing key stands for.
    pub(crate) const EMPTY: Self = Self::Packed(&[]);

    pub(crate) fn len(self) -> usize {
        match self {
            Self::Packed(bytes) => packed_fields(bytes).count(),
            Self::Object(Hash::Timed(timed)) => timed.len(),
            Self::Object(Hash::Table(dict)) => dict.len(),
        }
    }

    #[inline]
    pub(crate) fn field(self, name: &[u8]) -> Option<Field<'a>> {
        match self {
            Self::Packed(bytes) => packed_fields(&bytes[packed::find(bytes, 2, name).ok()?]).next(),
            Self::Object(Hash::Timed(timed)) => timed.get(name),
            Self::Object(Hash::Table(dict)) => dict.get(name),
        }
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Field<'a>> {
        let (packed, timed, dict) = match self {
            Self::Packed(bytes) => (bytes, None, None),
            Self::Object(Hash::Timed(timed)) => (&[][..], Some(timed), None),
            Self::Object(Hash::Table(dict)) => (&[][..], None, Some(&**dict)),
        };
        packed_fields(packed)
            .chain(timed.into_iter().flat_map(Timed::iter))
            .chain(dict.into_iter().flat_map(Dict::iter))
    }

    /// Gives the field at a position below `len()` in constant time.
    pub(crate) fn by_position(self) -> impl Fn(usize) -> Field<'a> {
        let listed: Vec<_> = match self {
            Self::Object(Hash::Table(_)) => Vec::new(),
            _ => self.iter().collect(),
        };
        move |position| match self {
            Self::Object(Hash::Table(dict)) => dict.nth(position),
            _ => listed[position],
        }
    }

    /// One step of a scan, and the next cursor. A small hash takes one step.
    pub(crate) fn scan(self, cursor: u64, count: usize) -> (Vec<Field<'a>>, u64) {
        match self {
            Self::Object(Hash::Table(dict)) => dict.scan(cursor, count),
            _ => (self.iter().collect(), 0),
        }
    }
}

impl Write<'_, Hash> {
    /// Sets a field's value and deadline. Tells whether the field is new.
    pub(crate) fn insert(&mut self, field: Field) -> bool {
        let entries = self.settings().hash_max_listpack.entries;
        let is_small = self.is_small(field.key, field.value);
        if let Some(deadline) = field.deadline {
            self.note_deadline(field.key, deadline, |hash| hash.field(field.key)?.deadline);
            if is_small {
                self.allow_deadlines();
            }
        }
        let inserted = match self.object() {
            Some(Hash::Table(dict)) => return dict.insert(field),
            _ if !is_small => None,
            Some(Hash::Timed(timed)) => timed.insert(field, entries),
            None => place_for(self.bytes(), 2, field.key, entries).map(|(range, others)| {
                let (is_new, len) = (
                    range.is_empty(),
                    item_len(field.key) + item_len(field.value),
                );
                Gap(self.resize_record(range, len, others))
                    .item(field.key)
                    .item(field.value);
                is_new
            }),
        };
        inserted.unwrap_or_else(|| {
            let mut dict = Box::new(Dict::new(self.rng().u64(..)));
            self.get().iter().for_each(|field| _ = dict.insert(field));
            let is_new = dict.insert(field);
            self.set_object(Hash::Table(dict));
            is_new
        })
    }

    /// Sets fields, without deadlines. Tells how many are new.
    pub(crate) fn insert_all<'p>(
        &mut self,
        pairs: impl ExactSizeIterator<Item = (&'p [u8], &'p [u8])> + Clone,
    ) -> usize {
        // A new record is written at once, so that its cell does not move for each field.
        let is_plain = |(before, (name, value))| {
            self.is_small(name, value)
                && (pairs.clone().take(before)).all(|(earlier, _)| earlier != name)
        };
        if matches!(self.get(), Stored::Packed([]))
            && pairs.len() <= self.settings().hash_max_listpack.entries
            && pairs.clone().enumerate().all(is_plain)
        {
            let len = (pairs
                .clone()
                .map(|(name, value)| item_len(name) + item_len(value)))
            .sum();
            let mut gap = Gap(self.resize_record(0..0, len, pairs.len().checked_sub(1)));
            pairs
                .clone()
                .for_each(|(name, value)| _ = gap.item(name).item(value));
            return pairs.len();
        }
        pairs
            .filter(|(name, value)| self.insert(Field::new(name, value)))
            .count()
    }

    /// Sets or clears the deadline of a field, if it exists.
    pub(crate) fn set_deadline(&mut self, name: &[u8], deadline: Option<Millis>) {
        if let Some(deadline) = deadline {
            self.note_deadline(name, deadline, |hash| hash.field(name)?.deadline);
            self.allow_deadlines();
        }
        match self.object() {
            Some(Hash::Table(dict)) => dict.set_deadline(name, deadline),
            Some(Hash::Timed(timed)) => timed.set_deadline(name, deadline),
            None => {}
        }
    }

    /// Tells whether the field was there.
    pub(crate) fn remove(&mut self, name: &[u8]) -> bool {
        match self.object() {
            Some(hash) => hash.remove(name),
            None => {
                (packed::find(self.bytes(), 2, name).map(|range| self.splice(range, &[]))).is_ok()
            }
        }
    }

    fn is_small(&self, name: &[u8], value: &[u8]) -> bool {
        name.len().max(value.len()) <= self.settings().hash_max_listpack.value
    }

    fn allow_deadlines(&mut self) {
        if let Stored::Packed(bytes) = self.get() {
            self.set_object(Hash::Timed(Timed::of(packed_fields(bytes))));
        }
    }
}

/// The bytes of a field's record. For a new one, if there are fewer than `most`, an empty range and
/// how many there are.
#[inline]
fn place_for(
    records: &[u8],
    width: usize,
    name: &[u8],
    most: usize,
) -> Option<(Range<usize>, Option<usize>)> {
    match packed::find(records, width, name) {
        Ok(range) => Some((range, None)),
        Err(len) => (len < most).then_some((records.len()..records.len(), Some(len))),
    }
}
