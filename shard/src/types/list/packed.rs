//! A list that is one run, in its key's value.
//!
//! ```text
//! plain:  | number of items: 2 | run |
//! padded: | 0: 2 | number of items: 2 | the run's offset: 2 | padding | run |
//! ```
//!
//! Padding lets a long run grow and shrink on the left without moving. It takes only the room that the
//! allocator gives anyway, so a queue moves its run once for many items and costs no more memory.

use super::run::{Run, encode, encoded_len};
use super::{End, Limit, List};
use crate::allocated_size;
use crate::db::Write;
use crate::types::text::Item;

const PLAIN: usize = 2;
const PADDED: usize = 6;
/// A shorter run is quick to move, and may lie in a cell, which has no room to spare.
const PADDED_FROM: usize = 1024;

#[inline]
pub(super) fn packed_run(packed: &[u8]) -> Run<'_> {
    let number = |low: u8, high: u8| usize::from(u16::from_le_bytes([low, high]));
    let (len, start) = match *packed {
        [0, 0, a, b, c, d, ..] => (number(a, b), number(c, d)),
        [a, b, ..] => (number(a, b), PLAIN),
        _ => (0, 0),
    };
    let bytes = &packed[start..];
    Run { bytes, len }
}

pub(super) fn pack(run: Run) -> Vec<u8> {
    match run.len {
        0 => Vec::new(),
        len => [&(len as u16).to_le_bytes(), run.bytes].concat(),
    }
}

/// The offset for a run of so many bytes, with this much before it if that may be padding.
#[inline]
fn start_of(bytes: usize, room: usize) -> usize {
    match bytes >= PADDED_FROM && (PADDED..=bytes / 4).contains(&room) {
        true => room,
        false => PLAIN,
    }
}

#[inline]
fn write_header(packed: &mut [u8], start: usize, len: usize) {
    let [len, offset] = [len, start].map(|number| (number as u16).to_le_bytes());
    match start {
        PLAIN => packed[..PLAIN].copy_from_slice(&len),
        _ => packed[..PADDED].copy_from_slice([[0; 2], len, offset].as_flattened()),
    }
}

impl Write<'_, List> {
    /// The run, and its offset.
    #[inline]
    fn placed_run(&mut self) -> (Run<'_>, usize) {
        let packed = self.bytes();
        let run = packed_run(packed);
        (run, packed.len() - run.bytes.len())
    }

    #[inline]
    pub(super) fn trim_packed(&mut self, end: End, count: usize) {
        let (run, start) = self.placed_run();
        let span = run.span(end.part(count, run.len).start, count);
        let (len, bytes) = (run.len - count, run.bytes.len() - span.len());
        if len == 0 {
            return self.set_bytes(&[]);
        }
        let before = match end {
            End::Left => start + span.end,
            End::Right => {
                self.splice(start + span.start..start + span.end, &[]);
                start
            }
        };
        let new = start_of(bytes, before);
        match end == End::Left || new != before {
            true => write_header(self.resize_range(0..before, new), new, len),
            false => write_header(self.bytes_mut(), new, len),
        }
    }

    /// Puts `item` in the place of `removed` items, if the result is one run.
    #[inline]
    pub(super) fn splice_packed(&mut self, index: usize, removed: usize, item: Item) -> bool {
        let (limit, size) = (Limit::of(self.settings()), encoded_len(item));
        let (run, mut start) = self.placed_run();
        let (span, len) = (run.span(index, removed), run.len + 1 - removed);
        let (old_bytes, bytes) = (run.bytes.len(), run.bytes.len() - span.len() + size);
        if !limit.holds(len, bytes) {
            return false;
        }
        if span.end == 0 && start >= PADDED + size {
            encode(item, self.resize_range(start - size..start, size));
            start -= size;
        } else if span.end == 0 {
            let new = start_of(bytes, allocated_size(PLAIN + bytes) - bytes);
            encode(item, &mut self.resize_range(0..start, new + size)[new..]);
            start = new;
        } else {
            if start > PLAIN && start + bytes > allocated_size(start + old_bytes) {
                self.resize_range(0..start, PLAIN);
                start = PLAIN;
            }
            let gap = self.resize_range(start + span.start..start + span.end, size);
            encode(item, gap);
        }
        write_header(self.bytes_mut(), start, len);
        true
    }
}
