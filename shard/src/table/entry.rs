//! The layout of a key's cell.
//!
//! ```text
//! | flags: 1 | key length: 1 | kind and value length: 2 | access: 4 | deadline: 0 or 8 | key | value |
//! ```
//!
//! A key or value that does not fit, and any value that is not plain bytes, is *spilled*: the cell
//! holds its 4-byte number in the table's spill list instead. A string that is stored whole and is
//! not large is *paged*: the cell holds its 8-byte place among the table's strings.

use std::ops::Range;

use super::sizes::SizeClass;
use super::spills::{Spill, Spills};
use super::strings::Place;
use crate::kinds::Kind;
use crate::value::{Object, Payload, Stored, Value, ValueType};
use crate::{CommandError, Millis};

const HEADER: usize = 8;
/// The value's length has these low bits of its two bytes, and the kind has the rest.
const LEN_BITS: u32 = u16::BITS - Kind::BITS;
const _: () = assert!(super::MAX_CELL - HEADER < 1 << LEN_BITS);
/// The size class of a value that is not spilled, which has fewer elements than bytes.
const SIZE_CLASS: u8 = 0x0f;
const _: () = assert!(super::MAX_CELL < 1 << SIZE_CLASS);
const VOLATILE: u8 = 0x10;
/// The value is spilled or paged, as the length of what stands for it tells.
const VALUE_OUTSIDE: u8 = 0x20;
const KEY_SPILLED: u8 = 0x40;
/// See `capture`.
const MARK: u8 = 0x80;
pub(super) const MAX_INLINE_KEY: usize = u8::MAX as usize;

/// A cell's header, less its access stamp.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    flags: u8,
    key_len: u8,
    kind: Kind,
    pub(super) value_len: usize,
}

impl Layout {
    pub(super) fn for_key(stored_len: usize, spilled: bool) -> Self {
        Self {
            flags: if spilled { KEY_SPILLED } else { 0 },
            key_len: stored_len as u8,
            kind: Kind::numbered(0),
            value_len: 0,
        }
    }

    #[inline(always)]
    pub(super) fn read(cell: &[u8]) -> Self {
        let header = &cell[..HEADER];
        let word = u16::from_le_bytes([header[2], header[3]]);
        Self {
            flags: header[0],
            key_len: header[1],
            kind: Kind::numbered((word >> LEN_BITS) as u8),
            value_len: (word % (1 << LEN_BITS)).into(),
        }
    }

    #[inline]
    pub(super) fn write(self, cell: &mut [u8]) {
        let word = u16::from(self.kind.number()) << LEN_BITS | self.value_len as u16;
        let [low, high] = word.to_le_bytes();
        cell[..4].copy_from_slice(&[self.flags, self.key_len, low, high]);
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
        (self.kind, self.value_len) = (kind, stored_len);
        self.with_flag(VALUE_OUTSIDE, is_outside)
    }

    #[inline]
    pub(super) fn with_size_class(mut self, class: SizeClass) -> Self {
        debug_assert!(class <= SIZE_CLASS);
        self.flags = self.flags & !SIZE_CLASS | class;
        self
    }

    /// Of a value that is not spilled.
    #[inline]
    pub(super) fn size_class(self) -> SizeClass {
        self.flags & SIZE_CLASS
    }

    #[inline]
    pub(super) fn kind(self) -> Kind {
        self.kind
    }

    #[inline]
    pub(super) fn is_volatile(self) -> bool {
        self.flags & VOLATILE != 0
    }

    #[inline]
    pub(super) fn key(self) -> Range<usize> {
        let start = HEADER + if self.is_volatile() { 8 } else { 0 };
        start..start + usize::from(self.key_len)
    }

    #[inline]
    pub(super) fn value(self) -> Range<usize> {
        self.key().end..self.len()
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        self.key().end + self.value_len
    }

    /// Whether a value of this length is kept in the cell. There is always room left for a deadline.
    #[inline]
    pub(super) fn fits(self, value_len: usize) -> bool {
        HEADER + 8 + usize::from(self.key_len) + value_len <= super::MAX_CELL
    }

    #[inline]
    pub(super) fn key_spill(self, cell: &[u8]) -> Option<u32> {
        (self.flags & KEY_SPILLED != 0).then(|| u32::from_le_bytes(field(cell, self.key().start)))
    }

    #[inline]
    pub(super) fn value_spill(self, cell: &[u8]) -> Option<u32> {
        (self.flags & VALUE_OUTSIDE != 0 && !self.is_paged())
            .then(|| u32::from_le_bytes(field(cell, self.key().end)))
    }

    #[inline]
    pub(super) fn is_paged(self) -> bool {
        self.flags & VALUE_OUTSIDE != 0 && self.value_len == Place::BYTES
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
    cell[4..HEADER].copy_from_slice(&access.to_le_bytes());
}

#[inline]
pub(super) fn write_deadline(cell: &mut [u8], deadline: Millis) {
    cell[HEADER..HEADER + 8].copy_from_slice(&deadline.to_le_bytes());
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
        (self.layout().is_volatile()).then(|| Millis::from_le_bytes(field(self.cell, HEADER)))
    }

    /// A key still exists at its deadline, and is gone a millisecond later.
    #[inline(always)]
    pub(crate) fn is_expired(self, now: Millis) -> bool {
        self.deadline().is_some_and(|deadline| deadline < now)
    }

    /// The stamp that the `access` module keeps for eviction.
    #[inline]
    pub(crate) fn access(self) -> u32 {
        u32::from_le_bytes(field(self.cell, 4))
    }

    /// The value, if it is a string or a packed collection.
    #[inline(always)]
    pub(crate) fn bytes(self) -> Option<&'a [u8]> {
        let layout = self.layout();
        if layout.flags & VALUE_OUTSIDE == 0 {
            return Some(&self.cell[layout.value()]);
        }
        match layout.place(self.cell) {
            Some(place) => Some(self.spills.strings.get(place)),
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

    /// The bytes that the value takes among the table's strings.
    #[inline]
    pub(crate) fn paged_memory(self) -> usize {
        self.layout().place(self.cell).map_or(0, Place::memory)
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
    fn a_header_holds_any_of_64_kinds_beside_the_longest_value() {
        let empty = Layout::for_key(0, false);
        let longest = (0..).take_while(|len| empty.fits(*len)).last().unwrap();
        for (number, len) in (0..64).flat_map(|number| [(number, 0), (number, longest)]) {
            let mut cell = [0; HEADER];
            (empty.with_value(Kind::numbered(number), len, false)).write(&mut cell);
            let read = Layout::read(&cell);
            assert_eq!((read.kind().number(), read.value_len), (number, len));
        }
    }
}
