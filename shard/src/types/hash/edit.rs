//! Changes to a packed hash, in its key's value.

use std::ops::Range;

use super::directory::{self, Directory, GROUP_BYTES, MAX_WALKED};
use super::packed::{Form, MAX_BYTES, NO_BOUND, PackedHash, Record, is_short};
use super::{Field, Hash};
use crate::Millis;
use crate::db::Write;
use crate::types::outgrown::{self, Arrival, MARK, Need};
use crate::types::packed::Gap;
use crate::types::records;
use crate::types::text::Item;

impl Write<'_, Hash> {
    #[inline]
    fn packed(&self) -> PackedHash<'_> {
        PackedHash::new(self.bytes())
    }

    /// The directory, which ends at `start`, and the records.
    #[inline]
    fn directory_mut(&mut self, form: Form, start: usize) -> (Directory<&mut [u8]>, &[u8]) {
        let (head, records) = self.bytes_mut().split_at_mut(start);
        (Directory(&mut head[form.start()..]), records)
    }

    /// Gives a hash of `len` records, which has no directory, one if it needs one.
    #[inline]
    fn add_directory(&mut self, form: Form, len: usize) {
        if len > MAX_WALKED {
            let (at, size) = (form.start(), directory::size(len));
            self.resize_record(at..at, size, None);
            let (directory, records) = self.directory_mut(form, at + size);
            directory.fill(records, form.width());
        }
    }

    /// Makes room for `len` bytes in the place of some of one record's. The records begin at `start`.
    #[inline]
    fn resize_within(
        &mut self,
        form: Form,
        start: usize,
        old: Range<usize>,
        len: usize,
    ) -> Gap<'_> {
        if len != old.len() && start > form.start() {
            self.directory_mut(form, start).0.resize(old.clone(), len);
        }
        Gap(self.resize_record(start + old.start..start + old.end, len, None))
    }

    /// Writes the first fields at once, so that the cell does not move for each. Tells whether they
    /// are distinct and can be packed.
    #[inline]
    pub(super) fn pack_all<'f>(
        &mut self,
        fields: impl ExactSizeIterator<Item = Field<'f>> + Clone,
    ) -> bool {
        let (form, limits) = (Form::Plain, self.settings().hash_max_listpack);
        // Comparing each name with all others is slower than a directory.
        if fields.len() > MAX_WALKED {
            return false;
        }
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
        let (form, start, found) = (hash.form, hash.start(), hash.find(record.name));
        let (limits, len) = (self.settings().hash_max_listpack, form.len_of(record));
        let arrival = Arrival {
            found: &found,
            width: form.width(),
            len,
            is_short: is_short(field, limits),
        };
        let end = hash.records().len();
        match arrival.need(hash.records(), limits) {
            Need::Nothing if end + len <= MAX_BYTES => {}
            Need::Mark => {
                self.splice(form.start()..start, MARK);
                return self.insert_packed(field);
            }
            _ => return None,
        }
        match found {
            Ok(place) => {
                let loses_deadline = field.deadline.is_none() && hash.is_timed(place.clone());
                form.write(record, &mut self.resize_within(form, start, place, len));
                if loses_deadline {
                    self.drop_unused_bound();
                }
                Some(false)
            }
            Err(others) => {
                let room = self.resize_record(start + end..start + end, len, Some(others));
                form.write(record, &mut Gap(room));
                match start > form.start() {
                    true => self.list_last(form, others, record.name, end),
                    false => self.add_directory(form, others + 1),
                }
                Some(true)
            }
        }
    }

    /// Adds a record to the directory, which has so many others.
    fn list_last(&mut self, form: Form, others: usize, name: Item, offset: usize) {
        if let Some(at) = directory::seam_after(others).map(|seam| form.start() + seam) {
            self.resize_record(at..at, GROUP_BYTES, None);
        }
        let start = form.start() + directory::size(others + 1);
        self.directory_mut(form, start).0.push(name, offset);
    }

    /// The field must exist.
    pub(super) fn set_packed_deadline(&mut self, name: &[u8], deadline: Option<Millis>) {
        self.lower_bound_to(deadline);
        let hash = self.packed();
        if let (form @ Form::Timed { .. }, Ok(place)) = (hash.form, hash.find(Item::new(name))) {
            let old = hash.at(place.clone()).deadline;
            let loses_deadline = old.is_some() && deadline.is_none();
            let [old, new] = [old, deadline].map(|deadline| [form.delay(deadline)]);
            let stored = place.end - records::len_of(&old)..place.end;
            let mut gap = self.resize_within(form, hash.start(), stored, records::len_of(&new));
            records::write(&new, &mut gap);
            if loses_deadline {
                self.drop_unused_bound();
            }
        }
    }

    /// Tells whether the field was there.
    pub(super) fn remove_packed(&mut self, name: &[u8]) -> bool {
        let (hash, name) = (self.packed(), Item::new(name));
        let (form, start, records) = (hash.form, hash.start(), hash.records());
        let was_timed;
        if let Some(directory) = hash.directory() {
            let Some((position, place)) = directory.find(records, form.width(), name) else {
                return false;
            };
            was_timed = hash.is_timed(place.clone());
            self.remove_listed(form, directory.len() - 1, position, place);
        } else {
            let Ok(place) = hash.find(name) else {
                return false;
            };
            was_timed = hash.is_timed(place.clone());
            let place = outgrown::extent_of_removal(records, place);
            match place.len() == records.len() {
                true => self.set_bytes(&[]),
                false => self.splice(start + place.start..start + place.end, &[]),
            }
        }
        if was_timed {
            self.drop_unused_bound();
        }
        true
    }

    /// Removes a record from a hash with a directory, which has so many others.
    fn remove_listed(&mut self, form: Form, others: usize, position: usize, place: Range<usize>) {
        let start = form.start() + directory::size(others + 1);
        self.splice(start + place.start..start + place.end, &[]);
        if others <= MAX_WALKED / 2 {
            return self.splice(form.start()..start, &[]);
        }
        let (directory, records) = self.directory_mut(form, start);
        directory.remove(position, place.len(), records, form.width());
        if let Some(at) = directory::seam_after(others).map(|seam| form.start() + seam) {
            self.splice(at..at + GROUP_BYTES, &[]);
        }
    }

    /// Call it when a command has tried to change deadlines. Redis's listpack gets room for them even
    /// if none is set, and OBJECT ENCODING shows that.
    pub(crate) fn expect_deadlines(&mut self) {
        if let Some(bytes @ [_, ..]) = self.entry().bytes()
            && matches!(PackedHash::new(bytes).form, Form::Plain)
            && !outgrown::is_marked(bytes)
        {
            self.set_bound(NO_BOUND);
        }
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

    /// Call it after a field has lost its deadline.
    #[inline]
    fn drop_unused_bound(&mut self) {
        let hash = self.packed();
        if hash.next_deadline().is_some()
            && (hash.form.read(hash.records())).all(|record| record.deadline.is_none())
        {
            self.set_bound(NO_BOUND);
        }
    }

    fn set_bound(&mut self, bound: Millis) {
        let bytes = self.packed().with_bound(bound);
        self.set_bytes(&bytes);
    }
}
