//! What a sorted set shows to defragmentation.

use super::{Large, SortedSet};
use crate::defragmentation::{Defragment, Mover};

impl Defragment for SortedSet {
    fn defragment(&mut self, mover: &mut Mover) {
        match self {
            Self::Medium(set) => set.0.defragment(mover),
            Self::Large(set) => {
                mover.boxed(set, || Box::new(Large::empty(0)));
                set.defragment(mover);
            }
        }
    }
}

impl Defragment for Large {
    fn defragment(&mut self, mover: &mut Mover) {
        (self.members.cells.iter_mut()).for_each(|cells| cells.defragment(mover));
        mover.slab(&mut self.members.boxes, Mover::bytes);
        self.index.defragment(mover);
        self.tree.defragment(mover);
    }
}
