//! The layout of a key's cell.
//!
//! ```text
//! | flags and padding: 1 | key length: 1 | access: 4 | form: 0 or 2 | deadline: 0 or 8 | key | value | padding |
//! ```
//!
//! The *form* has the value's kind and size class, and tells what is not in the cell. A string that
//! lies in the cell with its key needs none.
//!
//! A key or value that does not fit, and any value that is not plain bytes, is *spilled*: the cell
//! holds its 4-byte number in the table's spill list instead. A packed collection, or a string that
//! is stored whole, is *paged* unless it is large: the cell holds its 8-byte place among those.

use std::ops::Range;

use tessera_protocol::Shared;

use super::paged::Place;
use super::sizes::{SizeClass, class_of};
use super::spills::{Spill, Spills};
use crate::kinds::Kind;
use crate::value::{Object, Payload, Stored, Str, Value, ValueType};
use crate::{CommandError, Millis};

const ACCESS: Range<usize> = 2..6;
const FORM: Range<usize> = 6..8;
const DEADLINE_BYTES: usize = 8;
pub(super) const MAX_INLINE_KEY: usize = u8::MAX as usize;

// Twice each of these flags is the length of its field.
const HAS_FORM: u8 = 0x01;
const VOLATILE: u8 = 0x04;
/// See `capture`.
const MARK: u8 = 0x02;
/// The length of the padding has the rest of their byte.
const FLAG_BITS: u32 = 3;

/// The size class of a value that is not spilled, which has fewer elements than bytes.
const SIZE_CLASS: u16 = 0x0f;
const _: () = assert!(Shared::LEAST <= 1 << SIZE_CLASS);
/// The value is spilled or paged, as the length of what stands for it tells.
const VALUE_OUTSIDE: u16 = 0x10;
const KEY_SPILLED: u16 = 0x20;
/// The kind has the form's top bits.
const KIND_SHIFT: u32 = u16::BITS - Kind::BITS;
const _: () = assert!(KEY_SPILLED < 1 << KIND_SHIFT && Str::KIND.number() == 0);

/// A cell's header, less its access stamp.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    flags: u8,
    key_len: u8,
    /// Zero if the cell has none.
    form: u16,
    pub(super) value_len: usize,
}

impl Layout {
    /// It needs a value next.
    pub(super) fn for_key(stored_len: usize, spilled: bool) -> Self {
        Self {
            flags: 0,
            key_len: stored_len as u8,
            form: if spilled { KEY_SPILLED } else { 0 },
            value_len: 0,
        }
    }

    #[inline(always)]
    pub(super) fn read(cell: &[u8]) -> Self {
        let [first, key_len, .., low, high] = field::<{ FORM.end }>(cell, 0);
        let mut layout = Self {
            flags: first % (1 << FLAG_BITS),
            key_len,
            form: u16::from_le_bytes([low, high]) * u16::from(first & HAS_FORM),
            value_len: 0,
        };
        layout.value_len = cell.len() - usize::from(first >> FLAG_BITS) - layout.key().end;
        layout
    }

    #[inline]
    pub(super) fn write(self, cell: &mut [u8]) {
        let padding = cell.len() - self.len();
        debug_assert!(padding < 1 << (u8::BITS - FLAG_BITS));
        let header = &mut cell[..FORM.end];
        (header[0], header[1]) = (self.flags | (padding as u8) << FLAG_BITS, self.key_len);
        if self.has_form() {
            header[FORM].copy_from_slice(&self.form.to_le_bytes());
        }
    }

    #[inline]
    fn with_flag(mut self, flag: u8, on: bool) -> Self {
        self.flags = self.flags & !flag | if on { flag } else { 0 };
        self
    }

    #[inline]
    pub(super) fn with_volatile(self, volatile: bool) -> Self {
        self.with_flag(VOLATILE, volatile)
    }

    #[inline]
    pub(super) fn with_mark(self, mark: bool) -> Self {
        self.with_flag(MARK, mark)
    }

    #[inline]
    pub(super) fn mark(self) -> bool {
        self.flags & MARK != 0
    }

    #[inline]
    pub(super) fn with_value(mut self, kind: Kind, stored_len: usize, is_outside: bool) -> Self {
        let outside = if is_outside { VALUE_OUTSIDE } else { 0 };
        self.form = self.form & KEY_SPILLED | outside | u16::from(kind.number()) << KIND_SHIFT;
        self.value_len = stored_len;
        self.with_flag(HAS_FORM, self.form != 0)
    }

    #[inline]
    pub(super) fn has_form(self) -> bool {
        self.flags & HAS_FORM != 0
    }

    /// Without a form, the class must be that of the value's length.
    #[inline]
    pub(super) fn with_size_class(mut self, class: SizeClass) -> Self {
        if self.has_form() {
            self.form = self.form & !SIZE_CLASS | u16::from(class);
        }
        debug_assert_eq!(self.size_class(), class);
        self
    }

    /// Of a value that is not spilled.
    #[inline]
    pub(super) fn size_class(self) -> SizeClass {
        match self.has_form() {
            true => (self.form & SIZE_CLASS) as SizeClass,
            false => class_of(self.value_len),
        }
    }

    #[inline]
    pub(super) fn kind(self) -> Kind {
        Kind::numbered((self.form >> KIND_SHIFT) as u8)
    }

    #[inline]
    pub(super) fn is_volatile(self) -> bool {
        self.flags & VOLATILE != 0
    }

    /// It is empty if the key has none.
    #[inline]
    pub(super) fn deadline(self) -> Range<usize> {
        ACCESS.end + 2 * usize::from(self.flags & HAS_FORM)..self.key().start
    }

    #[inline]
    pub(super) fn key(self) -> Range<usize> {
        let start = ACCESS.end + 2 * usize::from(self.flags & (HAS_FORM | VOLATILE));
        start..start + usize::from(self.key_len)
    }

    #[inline]
    pub(super) fn value(self) -> Range<usize> {
        self.key().end..self.len()
    }

    #[inline]
    fn len(self) -> usize {
        self.key().end + self.value_len
    }

    /// The least that its cell must have, so that the place of a form can always be read.
    #[inline]
    pub(super) fn room(self) -> usize {
        self.len().max(FORM.end)
    }

    /// Whether a value of this length is kept in the cell. There is always room left for a deadline.
    #[inline]
    pub(super) fn fits(self, value_len: usize) -> bool {
        FORM.end + DEADLINE_BYTES + usize::from(self.key_len) + value_len <= super::MAX_CELL
    }

    #[inline]
    pub(super) fn key_spill(self, cell: &[u8]) -> Option<u32> {
        (self.form & KEY_SPILLED != 0).then(|| u32::from_le_bytes(field(cell, self.key().start)))
    }

    #[inline]
    pub(super) fn value_spill(self, cell: &[u8]) -> Option<u32> {
        (self.form & VALUE_OUTSIDE != 0 && !self.is_paged())
            .then(|| u32::from_le_bytes(field(cell, self.key().end)))
    }

    #[inline]
    pub(super) fn is_paged(self) -> bool {
        self.form & VALUE_OUTSIDE != 0 && self.value_len == Place::BYTES
    }

    #[inline]
    pub(super) fn place(self, cell: &[u8]) -> Option<Place> {
        (self.is_paged()).then(|| Place::from_bytes(field(cell, self.key().end)))
    }
}

#[inline]
fn field<const N: usize>(cell: &[u8], at: usize) -> [u8; N] {
    cell[at..at + N].try_into().expect("the slice has N bytes")
}

#[inline]
pub(super) fn write_access(cell: &mut [u8], access: u32) {
    cell[ACCESS].copy_from_slice(&access.to_le_bytes());
}

#[inline]
pub(super) fn write_deadline(cell: &mut [u8], deadline: Millis) {
    let start = Layout::read(cell).deadline().start;
    cell[start..start + DEADLINE_BYTES].copy_from_slice(&deadline.to_le_bytes());
}

/// A key with its value, of any type.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(super) cell: &'a [u8],
    pub(super) spills: &'a Spills,
}

impl<'a> Entry<'a> {
    #[inline]
    pub(super) fn layout(self) -> Layout {
        Layout::read(self.cell)
    }

    #[inline(always)]
    pub(crate) fn key(self) -> &'a [u8] {
        match self.layout().key_spill(self.cell) {
            None => &self.cell[self.layout().key()],
            Some(number) => self.spills.get(number).bytes().unwrap_or_default(),
        }
    }

    #[inline]
    pub(crate) fn kind(self) -> Kind {
        self.layout().kind()
    }

    #[inline]
    pub(crate) fn deadline(self) -> Option<Millis> {
        let layout = self.layout();
        (layout.is_volatile())
            .then(|| Millis::from_le_bytes(field(self.cell, layout.deadline().start)))
    }

    /// A key still exists at its deadline, and is gone a millisecond later.
    #[inline(always)]
    pub(crate) fn is_expired(self, now: Millis) -> bool {
        self.deadline().is_some_and(|deadline| deadline < now)
    }

    /// The stamp that the `access` module keeps for eviction.
    #[inline]
    pub(crate) fn access(self) -> u32 {
        u32::from_le_bytes(field(self.cell, ACCESS.start))
    }

    /// The value, if it is a string or a packed collection.
    #[inline(always)]
    pub(crate) fn bytes(self) -> Option<&'a [u8]> {
        let layout = self.layout();
        if layout.form & VALUE_OUTSIDE == 0 {
            return Some(&self.cell[layout.value()]);
        }
        match layout.place(self.cell) {
            Some(place) => Some(self.spills.paged.get(place)),
            None => self.spill()?.bytes(),
        }
    }

    /// The value, if it is not plain bytes.
    #[inline]
    pub(crate) fn object(self) -> Option<&'a dyn Object> {
        match self.spills.get(self.layout().value_spill(self.cell)?) {
            Spill::Object(object) => Some(&**object),
            _ => None,
        }
    }

    /// The value, if it is spilled.
    #[inline]
    pub(crate) fn spill(self) -> Option<&'a Spill> {
        Some(self.spills.get(self.layout().value_spill(self.cell)?))
    }

    /// The value as the given type.
    #[inline(always)]
    pub(crate) fn typed<T: ValueType>(self) -> Result<Stored<'a, T>, CommandError> {
        if self.kind() != T::KIND {
            return Err(CommandError::WrongType);
        }
        Ok(match self.bytes() {
            Some(bytes) => Stored::Packed(bytes),
            None => Stored::Object(
                (self
                    .object()
                    .and_then(|object| (object as &dyn std::any::Any).downcast_ref()))
                .expect("a kind has one object type"),
            ),
        })
    }

    /// A deep copy of the value.
    pub(crate) fn to_value(self) -> Value<'static> {
        let payload = match self.object() {
            Some(object) => Payload::Object(object.duplicate()),
            None => Payload::Bytes(self.bytes().unwrap_or_default().to_vec().into()),
        };
        let kind = self.kind();
        Value { kind, payload }
    }

    /// The bytes that the value takes among the table's paged values.
    #[inline]
    pub(crate) fn paged_memory(self) -> usize {
        (self.layout().place(self.cell)).map_or(0, |place| self.spills.paged.size(place))
    }

    /// The bytes that the key costs, with its share of the index.
    pub(crate) fn memory(self) -> usize {
        let layout = self.layout();
        let spills = [layout.key_spill(self.cell), layout.value_spill(self.cell)];
        let spilled = spills
            .into_iter()
            .flatten()
            .map(|n| self.spills.get(n).memory());
        super::INDEX_BYTES_PER_KEY
            + self.cell.len()
            + self.paged_memory()
            + spilled.sum::<usize>()
            + self
                .packed_deadline()
                .map_or(0, |_| super::BYTES_PER_PACKED_DEADLINE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_holds_any_of_64_kinds_beside_a_value_of_any_length() {
        let empty = Layout::for_key(0, false);
        let longest = (0..).take_while(|len| empty.fits(*len)).last().unwrap();
        for (number, len) in (0..64).flat_map(|number| (0..=longest).map(move |len| (number, len)))
        {
            let layout = empty.with_value(Kind::numbered(number), len, false);
            let mut cell = vec![0xff; super::super::cell_size(layout.room())];
            layout.write(&mut cell);
            let read = Layout::read(&cell);
            assert_eq!((read.kind().number(), read.value_len), (number, len));
        }
    }
}
