//! The members of a large sorted set, each with its score, under 40-bit handles.
//!
//! ```text
//! flush:  | score | member                       |   the member ends where its cell does
//! padded: | score | member | zeros | padding size |
//! boxed:  | score | number of its box | BOXED     |   a member too long to be moved
//! ```
//!
//! Flush records are in [`Cells`] of their own, which a bit of the handle selects. So no record
//! spends a byte on its length that rounding would not have wasted, and a 16-byte member takes 24
//! bytes rather than 26.

use slab::Slab;

use super::Scored;
use crate::memory::allocated_size;
use crate::table::{Cells, Handle, SECOND, cell_size, store_of};
use crate::types::dict::MAX_UNSPILLED;

const SCORE: usize = size_of::<f64>();
const BOX_NUMBER: usize = 7;
const BOXED: u8 = u8::MAX;
const FLUSH: Handle = SECOND;

#[derive(Clone)]
pub(super) struct Members {
    /// Padded and boxed records, then flush ones.
    pub(super) cells: [Cells; 2],
    pub(super) boxes: Slab<Box<[u8]>>,
    boxed_bytes: usize,
}

/// The box of a record that is not flush, if it has one.
#[inline]
fn box_number(cell: &[u8]) -> Option<usize> {
    let number = cell[SCORE..].strip_suffix(&[BOXED])?;
    Some((number.iter().rev()).fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
}

impl Members {
    pub(super) fn new() -> Self {
        Self {
            cells: [Cells::snug(), Cells::snug()],
            boxes: Slab::new(),
            boxed_bytes: 0,
        }
    }

    pub(super) fn memory(&self) -> usize {
        let cells: usize = self.cells.iter().map(Cells::memory).sum();
        cells + self.boxed_bytes + self.boxes.capacity() * size_of::<Box<[u8]>>()
    }

    #[inline]
    pub(super) fn get(&self, handle: Handle) -> Scored<'_> {
        let cell = self.cells[store_of(handle)].get(handle);
        let (score, rest) = cell.split_first_chunk().expect("a record has a score");
        let member = if handle & FLUSH != 0 {
            rest
        } else if let Some(number) = box_number(cell) {
            &self.boxes[number]
        } else {
            &rest[..rest.len() - usize::from(rest[rest.len() - 1])]
        };
        Scored::new(member, f64::from_ne_bytes(*score))
    }

    pub(super) fn stores(&self) -> &[Cells] {
        &self.cells
    }

    /// The member that `remove` would give this one's handle to, or this one.
    pub(super) fn last_of_class(&self, handle: Handle) -> Handle {
        self.cells[store_of(handle)].last_of_class(handle)
    }

    #[inline]
    pub(super) fn prefetch(&self, handle: Handle) {
        self.cells[store_of(handle)].locate(handle).prefetch();
    }

    pub(super) fn set_score(&mut self, handle: Handle, score: f64) {
        self.cells[store_of(handle)].get_mut(handle)[..SCORE].copy_from_slice(&score.to_ne_bytes());
    }

    pub(super) fn add(&mut self, Scored { member, score }: Scored) -> Handle {
        let mut reference = [BOXED; BOX_NUMBER + 1];
        let is_boxed = SCORE + member.len() > MAX_UNSPILLED;
        if is_boxed {
            self.boxed_bytes += allocated_size(member.len());
            if self.boxes.len() == self.boxes.capacity() {
                self.boxes.reserve_exact(1 + self.boxes.len() / 8);
            }
            let number = self.boxes.insert(member.into()) as u64;
            reference[..BOX_NUMBER].copy_from_slice(&number.to_le_bytes()[..BOX_NUMBER]);
        }
        let body = if is_boxed { &reference } else { member };
        let len = SCORE + body.len();
        let padding = cell_size(len) - len;
        let is_flush = padding == 0 && !is_boxed;
        let cells = &mut self.cells[usize::from(is_flush)];
        let place = cells.allocate(len);
        let cell = cells.get_mut(place);
        cell[len + padding - 1] = padding as u8;
        cell[..SCORE].copy_from_slice(&score.to_ne_bytes());
        cell[SCORE..len].copy_from_slice(body);
        place | if is_flush { FLUSH } else { 0 }
    }

    /// Drops a member. If another has taken over its handle, returns the one that it had.
    #[must_use = "the moved member must be re-indexed"]
    pub(super) fn remove(&mut self, handle: Handle) -> Option<Handle> {
        if handle & FLUSH == 0
            && let Some(number) = box_number(self.cells[store_of(handle)].get(handle))
        {
            self.boxed_bytes -= allocated_size(self.boxes.remove(number).len());
        }
        self.cells[store_of(handle)].free(handle)
    }
}
