//! Changes to the key table. Each keeps the index, the deadline bounds and the memory totals right.

use std::ops::Range;

use tessera_protocol::Shared;

use super::cells::page_of;
use super::entry::{Layout, MAX_INLINE_KEY, write_access, write_deadline};
use super::packed_deadlines::bound_of;
use super::paged::{PagedValues, Place};
use super::sizes::class_of;
use super::{Handle, Location, Spill, Table, VOLATILE, stays_in};
use crate::Millis;
use crate::kinds::Kind;
use crate::memory::allocated_size;
use crate::value::{Object, Payload, Str, Value, ValueType};

/// Whether a string that is being stored is likely to keep its length.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sizing {
    Exact,
    Growing,
}

/// A paged collection that shrinks below this goes back to its cell, which has room beside any key.
const MIN_PAGED: usize = 750;

impl Table {
    /// Adds a key that is not there yet.
    pub(crate) fn insert(
        &mut self,
        hash: u64,
        key: &[u8],
        value: Value,
        deadline: Option<Millis>,
    ) -> Location {
        if let Some(by_slot) = &mut self.by_slot {
            by_slot.note(key, hash, true);
            if self.weights.is_some() {
                self.weigh_before_insertion(key);
            }
        }
        let (kind, volatile) = (value.kind, deadline.is_some());
        let key_spill = (key.len() > MAX_INLINE_KEY).then(|| {
            let number = self
                .store
                .spills
                .insert(Spill::Bytes(key.to_vec()), hash, volatile);
            number.to_le_bytes()
        });
        let key = key_spill.as_ref().map_or(key, |number| number);
        let layout = Layout::for_key(key.len(), key_spill.is_some())
            .with_volatile(volatile)
            .with_mark(self.mark);
        let handle = self.with_stored(
            hash,
            layout,
            value,
            Sizing::Exact,
            |table, layout, value| {
                let handle = table.allocate(layout);
                let cell = table.store.cell_mut(handle);
                layout.write(cell);
                cell[layout.key()].copy_from_slice(key);
                cell[layout.value()].copy_from_slice(value);
                handle
            },
        );
        self.add_deadline(handle, deadline);
        let hash_of = |handle| self.hasher.of(self.store.entry(handle).key());
        self.index.insert(hash, handle, hash_of);
        let location = Location { hash, handle };
        self.measure(location, kind);
        location
    }

    /// Gives a key another value and deadline. Returns the old value if it is left to free.
    #[inline]
    pub(crate) fn overwrite(
        &mut self,
        location: &mut Location,
        value: Value,
        deadline: Option<Millis>,
    ) -> Option<Spill> {
        let kind = value.kind;
        let old_spill = self.overwrite_unmeasured(location, value, deadline, Sizing::Exact);
        self.measure(*location, kind);
        old_spill
    }

    /// Does what `overwrite` would, if one string can take the place of another in their cell. Tells
    /// whether it did.
    #[inline(always)]
    pub(crate) fn overwrite_in_cell(
        &mut self,
        location: Location,
        string: &[u8],
        deadline: Option<Millis>,
    ) -> bool {
        let cell = self.store.cell_mut(location.handle);
        let old = Layout::read(cell);
        let mut new = old;
        new.value_len = string.len();
        if old.has_form()
            || self.capture.is_some()
            || deadline.is_some() != old.is_volatile()
            || !(old.fits(string.len()) && stays_in(cell, new.room()))
        {
            return false;
        }
        if new.value_len != old.value_len {
            new.write(cell);
            self.sizes.remove(Str::KIND, old.size_class());
            self.sizes.add(Str::KIND, new.size_class());
        }
        cell[new.value()].copy_from_slice(string);
        if deadline.is_some() {
            self.deadlines.sum -= i128::from(self.entry(location).deadline().unwrap_or(0));
            self.add_deadline(location.handle, deadline);
        }
        true
    }

    /// Gives a value that has just been stored its size class. A string has it already.
    #[inline(always)]
    fn measure(&mut self, location: Location, kind: Kind) {
        if kind != Str::KIND {
            self.note_size(location, self.entry(location).size());
        }
    }

    /// As `overwrite`, with bytes that need not be well formed yet.
    #[inline(always)]
    fn overwrite_unmeasured(
        &mut self,
        location: &mut Location,
        value: Value,
        deadline: Option<Millis>,
        sizing: Sizing,
    ) -> Option<Spill> {
        let (old, old_spill) = self.detach(*location);
        let layout = old.with_volatile(deadline.is_some());
        self.with_stored(
            location.hash,
            layout,
            value,
            sizing,
            |table, layout, value| {
                table.reshape(location, old, layout)[layout.value()].copy_from_slice(value);
            },
        );
        self.add_deadline(location.handle, deadline);
        if old.is_paged() {
            self.close_hole();
        }
        if old.is_volatile() != layout.is_volatile() {
            self.recount(*location);
        }
        old_spill
    }

    /// Removes a key. Returns its value if that is left to free.
    pub(crate) fn remove(&mut self, location: Location) -> Option<Spill> {
        let (layout, value) = self.detach(location);
        if layout.is_paged() {
            self.close_hole();
        }
        if let Some(by_slot) = &mut self.by_slot {
            by_slot.note(
                self.store.entry(location.handle).key(),
                location.hash,
                false,
            );
        }
        if let Some(number) = layout.key_spill(self.entry(location).cell) {
            self.store.spills.remove(number, location.hash);
        }
        self.index.remove(location.hash, location.handle);
        self.free(location.handle);
        value
    }

    /// Removes a key and returns its value. Call `hand_over_saving` first.
    pub(crate) fn take(&mut self, location: Location) -> Value<'static> {
        let entry = self.entry(location);
        let unspilled = entry.bytes().filter(|_| entry.spill().is_none());
        let (kind, stored) = (entry.kind(), unspilled.unwrap_or_default().to_vec());
        let payload = match self.remove(location) {
            None => Payload::Bytes(stored.into()),
            Some(Spill::Bytes(bytes)) => Payload::Bytes(bytes.into()),
            Some(Spill::Shared(bytes)) => Payload::Shared(bytes),
            Some(Spill::Object(object)) => Payload::Object(object),
        };
        Value { kind, payload }
    }

    pub(crate) fn set_deadline(&mut self, location: &mut Location, deadline: Option<Millis>) {
        self.preserve(location.handle);
        let entry = self.entry(*location);
        let (old, is_listed) = (entry.layout(), entry.packed_deadline().is_some());
        self.deadlines.sum -= i128::from(entry.deadline().unwrap_or(0));
        if let Some(place) = old.place(self.store.entry(location.handle).cell)
            && old.is_volatile() != deadline.is_some()
        {
            self.store.spills.paged.recount(place, deadline.is_some());
        }
        if is_listed {
            (self.packed_deadlines).recount(old.is_volatile(), deadline.is_some());
        }
        self.reshape(location, old, old.with_volatile(deadline.is_some()));
        self.add_deadline(location.handle, deadline);
        self.recount(*location);
    }

    #[inline]
    pub(crate) fn set_access(&mut self, location: Location, access: u32) {
        write_access(self.store.cell_mut(location.handle), access);
    }

    /// The value if it is plain bytes. None but those in `changing` may be changed.
    #[inline]
    pub(crate) fn bytes_mut(
        &mut self,
        location: Location,
        changing: Range<usize>,
    ) -> Option<&mut [u8]> {
        self.preserve(location.handle);
        let entry = self.entry(location);
        let layout = entry.layout();
        if let Some(place) = layout.place(entry.cell) {
            return Some(self.store.spills.paged.get_mut(place));
        }
        match layout.value_spill(entry.cell) {
            None => Some(&mut self.store.cell_mut(location.handle)[layout.value()]),
            Some(number) => {
                self.preserve_range(number, changing);
                Some(self.store.spills.get_mut(number).bytes_mut()?)
            }
        }
    }

    /// The value if it is plain bytes outside its cell. Their length must suit `Shared`.
    pub(crate) fn share(&mut self, location: Location) -> Option<Shared> {
        let entry = self.entry(location);
        let number = entry.layout().value_spill(entry.cell)?;
        self.store.spills.get_mut(number).share()
    }

    /// The value if it is not plain bytes. Call `recount` and `note_size` after a change.
    #[inline]
    pub(crate) fn object_mut(&mut self, location: Location) -> Option<&mut dyn Object> {
        self.preserve(location.handle);
        let entry = self.entry(location);
        match self
            .store
            .spills
            .get_mut(entry.layout().value_spill(entry.cell)?)
        {
            Spill::Object(object) => Some(&mut **object),
            _ => None,
        }
    }

    /// Replaces `range` of a plain value with `len` bytes of any content. Call `recount` and
    /// `note_size` afterwards.
    pub(crate) fn resize_range(
        &mut self,
        location: &mut Location,
        range: Range<usize>,
        len: usize,
    ) {
        self.preserve(location.handle);
        let entry = self.entry(*location);
        let old = entry.layout();
        if let Some(number) = old.value_spill(entry.cell) {
            self.preserve_range(number, range.start..usize::MAX);
            let Some(bytes) = self.store.spills.get_mut(number).bytes_mut() else {
                unreachable!("the value is plain bytes");
            };
            return resize_vec_range(bytes, range, len);
        }
        let (mut new, stored) = (old, entry.bytes().unwrap_or_default());
        new.value_len = stored.len() - range.len() + len;
        if let Some(place) = old.place(entry.cell)
            && old.kind() != Str::KIND
            && (MIN_PAGED..Shared::LEAST).contains(&new.value_len)
        {
            let owner = (location.hash, old.is_volatile());
            let place = (self.store.spills.paged).resize_range(place, (range, len), owner);
            self.store.cell_mut(location.handle)[old.value()].copy_from_slice(&place.to_bytes());
            return self.close_hole();
        }
        let (tail, new_tail) = (range.end..old.value_len, range.start + len);
        if len != range.len() && (old.is_paged() || !old.fits(new.value_len)) {
            let (mut bytes, deadline) = (stored.to_vec(), entry.deadline());
            resize_vec_range(&mut bytes, range, len);
            let (kind, payload) = (old.kind(), Payload::Bytes(bytes.into()));
            self.overwrite_unmeasured(location, Value { kind, payload }, deadline, Sizing::Growing);
            if kind != Str::KIND {
                self.set_size_class(*location, old.size_class());
            }
            return;
        }
        if !old.has_form() && len != range.len() {
            self.sizes.remove(Str::KIND, old.size_class());
            self.sizes.add(Str::KIND, new.size_class());
        }
        if len > range.len() {
            self.reshape(location, old, new)[new.value()].copy_within(tail, new_tail);
        } else if len < range.len() {
            self.store.cell_mut(location.handle)[old.value()].copy_within(tail, new_tail);
            self.reshape(location, old, new);
        }
    }

    /// Brings the memory totals and inner deadlines up to date with the key's spills.
    #[inline]
    pub(crate) fn recount(&mut self, location: Location) {
        let entry = self.entry(location);
        let layout = entry.layout();
        let spills = [layout.key_spill(entry.cell), layout.value_spill(entry.cell)];
        for number in spills.into_iter().flatten() {
            self.store
                .spills
                .recount(number, location.hash, layout.is_volatile());
        }
    }

    /// Calls `write` with the layout and bytes that stand for `value` in a cell. It counts a string
    /// by its size, and any other value as empty.
    #[inline]
    fn with_stored<R>(
        &mut self,
        hash: u64,
        layout: Layout,
        Value { kind, payload }: Value,
        sizing: Sizing,
        write: impl FnOnce(&mut Self, Layout, &[u8]) -> R,
    ) -> R {
        let class = match &payload {
            Payload::Bytes(bytes) if kind == Str::KIND => class_of(bytes.len()),
            Payload::Shared(bytes) if kind == Str::KIND => class_of(bytes.len()),
            _ => 0,
        };
        self.sizes.add(kind, class);
        if let Payload::Bytes(bytes) = &payload
            && let Some(bound) = bound_of(kind, bytes)
        {
            (self.packed_deadlines).insert(bound, hash, layout.is_volatile());
        }
        let spill = match payload {
            Payload::Bytes(bytes) if layout.fits(bytes.len()) => {
                let layout = layout.with_value(kind, bytes.len(), false);
                return write(self, layout.with_size_class(class), &bytes);
            }
            Payload::Bytes(bytes)
                if (kind != Str::KIND || sizing == Sizing::Exact)
                    && PagedValues::suits(bytes.len()) =>
            {
                let place = (self.store.spills.paged).insert(&bytes, hash, layout.is_volatile());
                let layout = layout.with_value(kind, Place::BYTES, true);
                return write(self, layout.with_size_class(class), &place.to_bytes());
            }
            Payload::Bytes(bytes) => Spill::Bytes(bytes.into_owned()),
            Payload::Shared(bytes) => Spill::Shared(bytes),
            Payload::Object(object) => Spill::Object(object),
        };
        let number = self
            .store
            .spills
            .insert_value(kind, spill, hash, layout.is_volatile());
        self.store.spills.set_size_class(number, class);
        write(
            self,
            layout.with_value(kind, 4, true),
            &number.to_le_bytes(),
        )
    }

    /// Takes a key's deadline, size and spilled value out of the totals. If its value is paged, call
    /// `close_hole` afterwards.
    #[inline]
    fn detach(&mut self, location: Location) -> (Layout, Option<Spill>) {
        self.preserve(location.handle);
        let entry = self.store.entry(location.handle);
        let (layout, number) = (entry.layout(), entry.layout().value_spill(entry.cell));
        self.sizes.remove(layout.kind(), entry.size_class());
        if let Some(bound) = entry.packed_deadline() {
            (self.packed_deadlines).remove(bound, location.hash, layout.is_volatile());
        }
        if let Some(deadline) = entry.deadline() {
            self.deadlines.sum -= i128::from(deadline);
        }
        if let Some(place) = layout.place(entry.cell) {
            self.store.spills.paged.remove(place, layout.is_volatile());
        }
        let value = number.and_then(|number| {
            let value = self.store.spills.remove(number, location.hash);
            self.unless_frozen(number, value)
        });
        (layout, value)
    }

    /// Fills the hole that a paged value has left, and tells the key whose value moves there.
    fn close_hole(&mut self) {
        let Some(moved) = self.store.spills.paged.close_hole() else {
            return;
        };
        let hash_of = |handle| self.location(handle).hash;
        let owner = (self.index.scan(moved.hashes.clone(), hash_of)).find_map(|handle| {
            let entry = self.store.entry(handle);
            let place = moved.follow(entry.layout().place(entry.cell)?)?;
            Some((handle, entry.layout().value(), place))
        });
        let (handle, value, place) = owner.expect("each value has a key");
        self.store.cell_mut(handle)[value].copy_from_slice(&place.to_bytes());
    }

    #[inline]
    fn add_deadline(&mut self, handle: Handle, deadline: Option<Millis>) {
        if let Some(deadline) = deadline {
            write_deadline(self.store.cell_mut(handle), deadline);
            self.deadlines.sum += i128::from(deadline);
            self.note_deadline(handle);
        }
    }

    fn note_deadline(&mut self, handle: Handle) {
        if let Some(deadline) = self.store.entry(handle).deadline() {
            self.deadlines.note(page_of(handle), deadline);
        }
    }

    /// Gives a key a cell for the new layout, keeping as much of its contents as applies. A form comes
    /// or goes only with the value.
    #[inline(always)]
    fn reshape(&mut self, location: &mut Location, old: Layout, new: Layout) -> &mut [u8] {
        let stays = stays_in(self.entry(*location).cell, new.room());
        if !stays || old.is_volatile() != new.is_volatile() {
            self.relocate(location, old, new);
            return self.store.cell_mut(location.handle);
        }
        let cell = self.store.cell_mut(location.handle);
        if old.has_form() != new.has_form() {
            cell.copy_within(old.deadline().start..old.key().end, new.deadline().start);
        }
        new.write(cell);
        cell
    }

    fn relocate(&mut self, location: &mut Location, old: Layout, new: Layout) {
        let entry = self.store.entry(location.handle);
        let (access, kept) = (entry.access(), old.value_len.min(new.value_len));
        let deadline = old.deadline().len().min(new.deadline().len());
        self.scratch.clear();
        (self.scratch)
            .extend_from_slice(&entry.cell[old.key().start - deadline..old.key().end + kept]);
        let handle = self.allocate(new);
        let cell = self.store.cell_mut(handle);
        cell[new.key().start - deadline..new.key().end + kept].copy_from_slice(&self.scratch);
        write_access(cell, access);
        new.write(cell);
        if old.is_volatile() {
            self.note_deadline(handle);
        }
        self.index.rename(location.hash, location.handle, handle);
        self.free(std::mem::replace(&mut location.handle, handle));
    }

    #[inline]
    fn allocate(&mut self, layout: Layout) -> Handle {
        let flag = if layout.is_volatile() { VOLATILE } else { 0 };
        self.store.cells_mut(flag).allocate(layout.room()) | flag
    }

    fn free(&mut self, handle: Handle) {
        if let Some(moved) = self.store.cells_mut(handle).free(handle) {
            let hash = self.location(handle).hash;
            self.index.rename(hash, moved, handle);
            self.note_deadline(handle);
        }
    }
}

/// Small appends get proportional headroom, so they take amortised constant time; a leap gets none.
/// Up to 512 KiB, the allocator's size classes are that headroom.
fn resize_vec_range(bytes: &mut Vec<u8>, range: Range<usize>, len: usize) {
    let (old_len, new_len) = (bytes.len(), bytes.len() - range.len() + len);
    if new_len > bytes.capacity() {
        let headroom = if new_len <= 512 << 10 {
            0
        } else {
            new_len / 16
        };
        let headroom = if new_len - old_len <= headroom {
            headroom
        } else {
            0
        };
        bytes.reserve_exact(allocated_size(new_len + headroom) - old_len);
    }
    bytes.resize(old_len.max(new_len), 0);
    bytes.copy_within(range.end..old_len, range.start + len);
    bytes.truncate(new_len);
    if new_len < bytes.capacity() / 2 {
        bytes.shrink_to(allocated_size(new_len + new_len / 8));
    }
}
