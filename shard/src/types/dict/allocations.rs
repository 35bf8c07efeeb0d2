//! What a table of elements shows to defragmentation.

use super::Dict;
use crate::defragmentation::{Defragment, Mover};

impl Defragment for Dict {
    fn defragment(&mut self, mover: &mut Mover) {
        self.index.defragment(mover);
        self.records.cells.defragment(mover);
        mover.slab(&mut self.records.spills, Mover::bytes);
        self.timers.defragment(mover);
    }
}
