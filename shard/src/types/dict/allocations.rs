//! What a table of elements shows to defragmentation.

use super::{Dict, Timer};
use crate::defragmentation::{Defragment, Mover};

impl Defragment for Dict {
    fn defragment(&mut self, mover: &mut Mover) {
        self.index.defragment(mover);
        self.records.cells.defragment(mover);
        mover.slab(&mut self.records.spills, Mover::bytes);
        mover.repeat(|mover, position| {
            let next = mover.set_from(&mut self.deadlines, Timer::numbered(position));
            next.map(Timer::number)
        });
    }
}
