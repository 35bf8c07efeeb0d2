//! A table's part in a snapshot: every key as it was at one instant, while changes go on.
//!
//! Each cell has a mark that equals the table's, except from the snapshot's start until the key has
//! been captured. A key is captured just before its first change, or else by a walk through the
//! cells. The walk goes from the last cell of each size class to the first, since an unchanged cell
//! only ever moves towards the first.

use super::cells::Cursor;
use super::entry::Layout;
use super::{Handle, Table, VOLATILE};
use crate::rdb::write_file::Encoder;

/// What passing over a key costs, in bytes of a step's budget.
const COST_OF_A_VISIT: usize = 16;

pub(super) struct Capture {
    /// Absent once the snapshot is abandoned. The marks must be set all the same.
    encoder: Option<Encoder>,
    /// For keys without and with a deadline.
    cursors: [Cursor; 2],
    remaining: usize,
}

impl Table {
    pub(crate) fn begin_capture(&mut self, encoder: Encoder) {
        assert!(self.capture.is_none(), "there is one snapshot at a time");
        self.mark = !self.mark;
        self.capture = Some(Box::new(Capture {
            encoder: Some(encoder),
            cursors: [Cursor::END; 2],
            remaining: self.len(),
        }));
    }

    pub(crate) fn is_being_captured(&self) -> bool {
        self.capture.is_some()
    }

    pub(crate) fn encoder(&mut self) -> Option<&mut Encoder> {
        self.capture.as_mut()?.encoder.as_mut()
    }

    pub(crate) fn abandon_capture(&mut self) {
        if let Some(capture) = &mut self.capture {
            capture.encoder = None;
        }
    }

    /// Ends the capture if it has every key. Take the encoder's last chunk first.
    pub(crate) fn try_end_capture(&mut self) -> bool {
        self.capture
            .take_if(|capture| capture.remaining == 0)
            .is_some()
    }

    /// Every change to a key comes through here first.
    #[inline(always)]
    pub(super) fn preserve(&mut self, handle: Handle) {
        if self.capture.is_some() {
            self.capture_key(handle);
        }
    }

    /// Tells how many bytes that made.
    #[inline(never)]
    fn capture_key(&mut self, handle: Handle) -> usize {
        let entry = self.store.entry(handle);
        let layout: Layout = entry.layout();
        let Some(capture) = self.capture.as_mut().filter(|_| layout.mark() != self.mark) else {
            return 0;
        };
        capture.remaining -= 1;
        let bytes = capture.encoder.as_mut().map_or(0, |encoder| {
            let before = encoder.len();
            encoder.add(entry);
            encoder.len() - before
        });
        layout
            .with_mark(self.mark)
            .write(self.store.cell_mut(handle));
        bytes
    }

    /// Walks on for about `budget` bytes.
    pub(crate) fn continue_capture(&mut self, budget: usize) {
        let mut spent = 0;
        for (side, flag) in [0, VOLATILE].into_iter().enumerate() {
            while let Some(capture) = self
                .capture
                .as_mut()
                .filter(|capture| capture.remaining > 0)
            {
                let mut cursor = capture.cursors[side];
                let Some(handles) = self.store.cells[side].run_before(&mut cursor) else {
                    break;
                };
                for handle in handles {
                    spent += self.capture_key(handle | flag).max(COST_OF_A_VISIT);
                    cursor.step_back();
                    if spent >= budget {
                        break;
                    }
                }
                self.capture.as_mut().expect("it goes on").cursors[side] = cursor;
                if spent >= budget {
                    return;
                }
            }
        }
    }
}
