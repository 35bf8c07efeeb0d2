//! A table's part in a snapshot: every key as it was at one instant, while changes go on.
//!
//! Each cell has a mark that equals the table's, except from the snapshot's start until the key has
//! been captured. A key is captured just before its first change, or else by a walk through the
//! cells. The walk goes from the last cell of each size class to the first, since an unchanged cell
//! only ever moves towards the first.

use super::cells::Cursor;
use super::entry::Layout;
use super::{Handle, Table, VOLATILE};
use crate::rdb::write::file::Encoder;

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

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use fastrand::Rng;

    use super::*;
    use crate::value::Value;
    use crate::{Millis, Settings};

    type Model = BTreeMap<Vec<u8>, (Vec<u8>, Option<Millis>)>;

    /// Reads a chunk of strings that are too short for a second byte of length.
    fn read(mut bytes: &[u8], into: &mut Model) {
        let mut take = |len: usize| bytes.split_off(..len).map(<[u8]>::to_vec);
        take(2);
        while let Some(first) = take(1) {
            let deadline = (first[0] != 0)
                .then(|| Millis::from_le_bytes(take(9).unwrap()[..8].try_into().unwrap()));
            let [key, value] =
                [(); 2].map(|()| take(1).and_then(|len| take(len[0].into())).unwrap());
            assert!(
                into.insert(key, (value, deadline)).is_none(),
                "a key is there twice"
            );
        }
    }

    fn change(table: &mut Table, model: &mut Model, rng: &mut Rng) {
        let key = format!("key{}", rng.u16(..6000)).into_bytes();
        let value = vec![rng.u8(b'a'..=b'z'); rng.choice([9, 17, 60]).unwrap()];
        let (hash, deadline) = (table.hash(&key), rng.bool().then(|| rng.i64(1..)));
        let Some(mut place) = table.find(hash, &key) else {
            table.insert(hash, &key, Value::string(&value[..]), deadline);
            model.insert(key, (value, deadline));
            return;
        };
        let known = model.get_mut(&key).unwrap();
        match rng.u8(..5) {
            0 => {
                table.remove(place);
                model.remove(&key);
            }
            1 => {
                table.overwrite(&mut place, Value::string(&value[..]), deadline);
                *known = (value, deadline);
            }
            2 => {
                table.set_deadline(&mut place, deadline);
                known.1 = deadline;
            }
            3 if known.0.len() > 1 => {
                table.resize_range(&mut place, 0..1, 0);
                known.0.remove(0);
            }
            _ => (table.bytes_mut(place).unwrap()[0], known.0[0]) = (b'!', b'!'),
        }
    }

    #[test]
    fn a_capture_has_every_key_once_as_it_was() {
        let (mut table, mut model, mut rng) = (Table::new(1), Model::new(), Rng::with_seed(1));
        (0..8000).for_each(|_| change(&mut table, &mut model, &mut rng));
        for round in 0..6 {
            let (expected, mut captured, is_abandoned) = (model.clone(), Model::new(), round == 2);
            table.begin_capture(Encoder::new(0, &Settings::default(), 0));
            while !table.try_end_capture() {
                (0..rng.usize(..=round * 20))
                    .for_each(|_| change(&mut table, &mut model, &mut rng));
                table.continue_capture(rng.usize(1..2000));
                if let Some(chunk) = table.encoder().and_then(Encoder::take) {
                    read(&chunk.bytes, &mut captured);
                }
                if is_abandoned {
                    table.abandon_capture();
                }
            }
            assert_eq!(captured == expected, !is_abandoned, "round {round}");
        }
    }
}
