//! A list that is one run, in its key's value.
//!
//! ```text
//! short: | number of items: 1 | run |
//! long:  | 0 | number of items: 2 | the run's offset: 2 | its surplus: 2 | padding | run |
//! ```
//!
//! The surplus is how much more the items would take in Redis, whose listpack's size decides when a
//! list stops being packed. A short run is far from that.
//!
//! Padding lets a long run grow and shrink on the left without moving. It reaches no further than the
//! allocator's next size, so a queue moves its run once for many items and takes no more than Redis's.

use super::run::{Run, encode, encoded_len, surplus};
use super::{End, Limit, List};
use crate::allocated_size;
use crate::db::Write;
use crate::types::text::{EMPTY_WEIGHT, Item};

const SHORT: usize = 1;
const LONG: usize = 7;
/// A shorter run is quick to move, and may lie in a cell, which has no room to spare.
const LONG_FROM: usize = 1024;

#[derive(Clone, Copy)]
struct Header {
    len: usize,
    /// Where the run begins.
    start: usize,
    /// Zero in a short header.
    surplus: usize,
}

impl Header {
    #[inline]
    fn read(packed: &[u8]) -> Self {
        let number = |low: u8, high: u8| usize::from(u16::from_le_bytes([low, high]));
        let (len, start, surplus) = match *packed {
            [0, a, b, c, d, e, f, ..] => (number(a, b), number(c, d), number(e, f)),
            [len, ..] => (len.into(), SHORT, 0),
            [] => (0, 0, 0),
        };
        Self {
            len,
            start,
            surplus,
        }
    }

    #[inline]
    fn write(self, packed: &mut [u8]) {
        if self.start == SHORT {
            packed[0] = self.len as u8;
        } else {
            let numbers = [self.len, self.start, self.surplus].map(|it| (it as u16).to_le_bytes());
            packed[0] = 0;
            packed[1..LONG].copy_from_slice(numbers.as_flattened());
        }
    }

    #[inline]
    fn run(self, packed: &[u8]) -> Run<'_> {
        let (bytes, len) = (&packed[self.start..], self.len);
        Run { bytes, len }
    }
}

#[inline]
fn is_short(len: usize, bytes: usize) -> bool {
    len <= u8::MAX.into() && bytes < LONG_FROM
}

#[inline]
pub(super) fn packed_run(packed: &[u8]) -> Run<'_> {
    Header::read(packed).run(packed)
}

pub(super) fn pack(run: Run) -> Vec<u8> {
    let (start, surplus) = match run.len {
        0 => return Vec::new(),
        len if is_short(len, run.bytes.len()) => (SHORT, 0),
        len => (LONG, run.surplus(0, len)),
    };
    let (mut packed, len) = ([&[0; LONG][..start], run.bytes].concat(), run.len);
    Header {
        len,
        start,
        surplus,
    }
    .write(&mut packed);
    packed
}

#[cfg(test)]
pub(super) fn check(packed: &[u8]) {
    let (header, run) = (Header::read(packed), packed_run(packed));
    match header.start {
        ..=SHORT => assert!(is_short(run.len, run.bytes.len())),
        _ => assert_eq!(header.surplus, run.surplus(0, run.len)),
    }
}

/// The offset for a long run of so many bytes, with this much before it if that may be padding.
#[inline]
fn start_of(bytes: usize, room: usize) -> usize {
    match bytes >= LONG_FROM && (LONG..=bytes / 4).contains(&room) {
        true => room,
        false => LONG,
    }
}

/// Fills a gap with items, the last of them at `end`.
#[inline]
fn fill<'a>(mut gap: &mut [u8], end: End, items: impl Iterator<Item = Item<'a>>) {
    for item in items {
        let size = encoded_len(item);
        let room;
        match end {
            End::Left => (gap, room) = gap.split_at_mut(gap.len() - size),
            End::Right => (room, gap) = gap.split_at_mut(size),
        }
        encode(item, room);
    }
}

impl Write<'_, List> {
    #[inline]
    fn placed_run(&self) -> (Header, Run<'_>) {
        let packed = self.bytes();
        let header = Header::read(packed);
        (header, header.run(packed))
    }

    #[inline]
    pub(super) fn trim_packed(&mut self, end: End, count: usize) {
        let (mut header, run) = self.placed_run();
        let (index, start) = (end.part(count, run.len).start, header.start);
        if count == run.len {
            return self.set_bytes(&[]);
        }
        let span = run.span(index, count);
        let bytes = run.bytes.len() - span.len();
        header.len -= count;
        if header.surplus > 0 {
            header.surplus -= run.surplus(index, count);
        }
        let before = match end {
            End::Left => start + span.end,
            End::Right => {
                self.splice(start + span.start..start + span.end, &[]);
                start
            }
        };
        if start > SHORT {
            header.start = start_of(bytes, before);
        }
        match end == End::Left || header.start != before {
            true => header.write(self.resize_range(0..before, header.start)),
            false => header.write(self.bytes_mut()),
        }
    }

    /// Puts some items in the place of `removed` others, the last of them towards `end`, if Redis's
    /// listpack would take them. Redis decides before it removes anything, and counts the new items
    /// by the bytes of their `text`.
    #[inline]
    pub(super) fn splice_packed<'a>(
        &mut self,
        (index, removed): (usize, usize),
        end: End,
        items: impl ExactSizeIterator<Item = Item<'a>> + Clone,
        text: usize,
    ) -> bool {
        let (limit, (mut header, run)) = (Limit::of(self.settings()), self.placed_run());
        if !limit.holds(run.len + items.len(), text) {
            return false;
        }
        let size: usize = items.clone().map(encoded_len).sum();
        let (span, start, old_bytes) = (run.span(index, removed), header.start, run.bytes.len());
        let bytes = old_bytes - span.len() + size;
        header.len = run.len + items.len() - removed;
        if start <= SHORT && is_short(header.len, bytes) {
            let gap = self.resize_range(start + span.start..start + span.end, SHORT - start + size);
            fill(&mut gap[SHORT - start..], end, items);
            self.bytes_mut()[0] = header.len as u8;
            return true;
        }
        if start <= SHORT {
            header.surplus = run.surplus(0, run.len);
        }
        let fits = EMPTY_WEIGHT + old_bytes + header.surplus + text <= limit.bytes;
        header.surplus += items.clone().map(surplus).sum::<usize>();
        if removed > 0 {
            header.surplus -= run.surplus(index, removed);
        }
        // Many tiny items at once take Redis's listpack past its limit by any amount.
        if !fits || bytes + header.surplus > limit.bytes + limit.bytes / 2 {
            return false;
        }
        if span.end == 0 && start >= LONG + size {
            header.start -= size;
            fill(self.resize_range(header.start..start, size), end, items);
        } else if span.end == 0 {
            let room = usize::from(old_bytes > 0) * (allocated_size(LONG + bytes) - bytes);
            header.start = start_of(bytes, room);
            let gap = self.resize_range(0..start, header.start + size);
            fill(&mut gap[header.start..], end, items);
        } else {
            if start < LONG || start > LONG && start + bytes > allocated_size(start + old_bytes) {
                self.resize_range(0..start, LONG);
                header.start = LONG;
            }
            let place = header.start + span.start..header.start + span.end;
            fill(self.resize_range(place, size), end, items);
        }
        header.write(self.bytes_mut());
        true
    }
}
