//! A small hash whose fields may have deadlines.

use std::ops::Range;

use super::{Field, place_for};
use crate::types::packed::{self, Gap, Reader, item_len};
use crate::{Millis, allocated_size};

/// The items in a field's record.
const WIDTH: usize = 3;
const DEADLINE_BYTES: usize = 6;

#[derive(Clone, Default)]
pub(crate) struct Timed {
    pub(super) records: Vec<u8>,
    len: usize,
    next_deadline: Option<Millis>,
}

fn fields(records: &[u8]) -> impl Iterator<Item = Field<'_>> {
    let mut reader = Reader::new(records);
    std::iter::from_fn(move || {
        let (key, value) = (reader.next()?, reader.item());
        let bytes = reader.item().iter().map(|byte| Millis::from(*byte));
        let deadline = bytes.reduce(|deadline, byte| deadline << 8 | byte);
        Some(Field {
            key,
            value,
            deadline,
        })
    })
}

fn deadline_len(deadline: Option<Millis>) -> usize {
    1 + deadline.map_or(0, |_| DEADLINE_BYTES)
}

fn write_deadline(gap: &mut Gap, deadline: Option<Millis>) {
    match deadline {
        Some(deadline) => gap.item(&deadline.to_be_bytes()[8 - DEADLINE_BYTES..]),
        None => gap.item(&[]),
    };
}

impl Timed {
    /// The fields have distinct names.
    pub(super) fn of<'a>(fields: impl Iterator<Item = Field<'a>>) -> Self {
        let mut timed = Self::default();
        for field in fields {
            timed.write(timed.records.len()..timed.records.len(), field);
        }
        timed
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn memory(&self) -> usize {
        allocated_size(self.records.capacity())
    }

    pub(super) fn next_deadline(&self) -> Option<Millis> {
        self.next_deadline
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Field<'_>> {
        fields(&self.records)
    }

    pub(super) fn get(&self, name: &[u8]) -> Option<Field<'_>> {
        self.at(packed::find(&self.records, WIDTH, name).ok()?)
    }

    /// Tells whether the field is new. `None` means that it would be one more than `most`.
    pub(super) fn insert(&mut self, field: Field, most: usize) -> Option<bool> {
        let (range, _) = place_for(&self.records, WIDTH, field.key, most)?;
        self.write(range.clone(), field);
        Some(range.is_empty())
    }

    pub(super) fn set_deadline(&mut self, name: &[u8], deadline: Option<Millis>) {
        if let Ok(range) = packed::find(&self.records, WIDTH, name) {
            let old = self.deadline_at(range.clone());
            let stored = range.end - deadline_len(old)..range.end;
            write_deadline(&mut self.resize(stored, deadline_len(deadline)), deadline);
            self.deadline_changed(old, deadline);
        }
    }

    pub(super) fn remove(&mut self, name: &[u8]) -> bool {
        let Ok(range) = packed::find(&self.records, WIDTH, name) else {
            return false;
        };
        let old = self.deadline_at(range.clone());
        self.resize(range, 0);
        self.len -= 1;
        self.deadline_changed(old, None);
        true
    }

    /// Removes up to `limit` fields whose deadlines are before `now`, and tells how many.
    pub(super) fn expire(&mut self, now: Millis, limit: usize) -> usize {
        let mut removed = 0;
        *self = Self::of(self.iter().filter(|field| {
            let goes = removed < limit && field.deadline.is_some_and(|deadline| deadline < now);
            removed += usize::from(goes);
            !goes
        }));
        removed
    }

    fn at(&self, range: Range<usize>) -> Option<Field<'_>> {
        fields(&self.records[range]).next()
    }

    fn deadline_at(&self, range: Range<usize>) -> Option<Millis> {
        self.at(range)?.deadline
    }

    /// Puts a field in the place of a record, or of an empty range.
    fn write(&mut self, range: Range<usize>, field: Field) {
        let old = self.deadline_at(range.clone());
        self.len += usize::from(range.is_empty());
        let len = item_len(field.key) + item_len(field.value) + deadline_len(field.deadline);
        write_deadline(
            self.resize(range, len).item(field.key).item(field.value),
            field.deadline,
        );
        self.deadline_changed(old, field.deadline);
    }

    fn resize(&mut self, range: Range<usize>, len: usize) -> Gap<'_> {
        let (start, total) = (range.start, self.records.len() - range.len() + len);
        (self.records).reserve_exact(allocated_size(total).saturating_sub(self.records.len()));
        self.records.splice(range, std::iter::repeat_n(0, len));
        if total < self.records.capacity() / 2 {
            self.records.shrink_to(allocated_size(total));
        }
        Gap(&mut self.records[start..][..len])
    }

    fn deadline_changed(&mut self, old: Option<Millis>, new: Option<Millis>) {
        self.next_deadline = if old.is_some() && old != new && old == self.next_deadline {
            self.iter().filter_map(|field| field.deadline).min()
        } else {
            self.next_deadline.into_iter().chain(new).min()
        };
    }
}
