//! The records of a full table, each in a cell.
//!
//! ```text
//! | record |
//! | 0 | number: its place in the spill list |
//! ```
//!
//! The second form stands for a record that is too long to be moved when another is freed.

use slab::Slab;

use super::Element;
use crate::table::{Cells, Handle, stays_in};
use crate::types::packed::{Gap, Reader, varint_len};
use crate::{Millis, allocated_size};

const SPILLED: u8 = 0;
/// Up to this, the copy when a record moves costs less than an allocation and a pointer for each.
pub(crate) const MAX_UNSPILLED: usize = 4096;

#[derive(Clone)]
pub(super) struct ElementStore {
    pub(super) cells: Cells,
    pub(super) spills: Slab<Box<[u8]>>,
    pub(super) spilled_bytes: usize,
}

impl ElementStore {
    #[inline]
    pub(super) fn spill_number(cell: &[u8]) -> Option<usize> {
        (cell[0] == SPILLED).then(|| Reader::new(&cell[1..]).varint() as usize)
    }

    #[inline]
    pub(super) fn get(&self, handle: Handle) -> Element<'_> {
        let cell = self.cells.get(handle);
        Element::read(Self::spill_number(cell).map_or(cell, |number| &self.spills[number]))
    }

    pub(super) fn add(&mut self, element: Element) -> Handle {
        let len = element.record_len();
        if len <= MAX_UNSPILLED {
            let handle = self.cells.allocate(len);
            element.write(self.cells.get_mut(handle));
            return handle;
        }
        let mut record = vec![0; len].into_boxed_slice();
        element.write(&mut record);
        self.spilled_bytes += allocated_size(len);
        if self.spills.len() == self.spills.capacity() {
            self.spills.reserve_exact(1 + self.spills.len() / 8);
        }
        let number = self.spills.insert(record) as u64;
        let handle = self.cells.allocate(1 + varint_len(number));
        Gap(self.cells.get_mut(handle))
            .raw(&[SPILLED])
            .varint(number);
        handle
    }

    /// Writes over a record if the new one suits its cell, or its allocation.
    pub(super) fn overwrite(&mut self, handle: Handle, element: Element) -> bool {
        let (cell, len) = (self.cells.get_mut(handle), element.record_len());
        let room = match Self::spill_number(cell) {
            None if stays_in(cell, len) => cell,
            Some(number) if self.spills[number].len() == len => &mut self.spills[number],
            _ => return false,
        };
        element.write(room);
        true
    }

    /// Leaves an empty record in its place.
    pub(super) fn take_spill(&mut self, number: usize) -> Vec<u8> {
        let record = std::mem::take(&mut self.spills[number]).into_vec();
        self.spilled_bytes -= allocated_size(record.len());
        record
    }

    /// Changes the end of a record, so that its value is not copied. Tells whether its cell suits that.
    pub(super) fn set_deadline(&mut self, handle: Handle, deadline: Option<Millis>) -> bool {
        let element = Element {
            deadline,
            ..self.get(handle)
        };
        let (header, len) = (element.header(), element.record_len());
        let record = match Self::spill_number(self.cells.get(handle)) {
            None if stays_in(self.cells.get(handle), len) => self.cells.get_mut(handle),
            None => return false,
            Some(number) => {
                let mut record = self.take_spill(number);
                record.reserve_exact(len.saturating_sub(record.len()));
                record.resize(len, 0);
                self.spilled_bytes += allocated_size(len);
                self.spills[number] = record.into();
                &mut self.spills[number]
            }
        };
        Gap(record).varint(header);
        if let Some(deadline) = deadline {
            Gap(&mut record[len - varint_len(deadline as u64)..]).varint(deadline as u64);
        }
        true
    }

    /// See [`Cells::free`].
    pub(super) fn free(&mut self, handle: Handle) -> Option<Handle> {
        if let Some(number) = Self::spill_number(self.cells.get(handle)) {
            self.spilled_bytes -= allocated_size(self.spills.remove(number).len());
        }
        self.cells.free(handle)
    }
}
