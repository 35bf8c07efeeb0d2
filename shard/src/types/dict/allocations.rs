//! What a table of elements shows to defragmentation.

use super::Dict;
use crate::Millis;
use crate::defragmentation::{Defragment, Mover};
use crate::table::Handle;

impl Defragment for Dict {
    fn defragment(&mut self, mover: &mut Mover) {
        self.index.defragment(mover);
        self.records.cells.defragment(mover);
        mover.slab(&mut self.records.spills, Mover::bytes);
        mover.repeat(|mover, position| {
            let from = ((position >> Handle::BITS) as Millis, position as Handle);
            let (deadline, handle) = mover.set_from(&mut self.deadlines, from)?;
            Some((deadline as u128) << Handle::BITS | u128::from(handle))
        });
    }
}
