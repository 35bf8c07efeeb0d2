//! What cells, indexes and key tables show to defragmentation.

use super::{Cells, Index, Table};
use crate::defragmentation::{Defragment, Mover};

impl Defragment for Cells {
    fn defragment(&mut self, mover: &mut Mover) {
        mover.slab(&mut self.pages, |mover, page| mover.vec(&mut page.bytes));
        mover.vec(&mut self.classes);
        mover.each(self.classes.len(), |mover, at| {
            mover.vec(&mut self.classes[at].pages)
        });
    }
}

impl Defragment for Index {
    fn defragment(&mut self, mover: &mut Mover) {
        mover.vec(&mut self.directory);
        mover.vec(&mut self.segments);
        self.cells.defragment(mover);
    }
}

/// All but the spills, each of which is an owner itself.
impl Defragment for Table {
    fn defragment(&mut self, mover: &mut Mover) {
        (self.store.cells.iter_mut()).for_each(|cells| cells.defragment(mover));
        self.index.defragment(mover);
        self.store.spills.paged.defragment(mover);
    }
}

impl Table {
    /// Every spill's place is below this.
    pub(crate) fn spill_bound(&self) -> usize {
        self.store.spills.bound()
    }

    /// Tells whether there is a spill at this place.
    pub(crate) fn defragment_spill(&mut self, place: usize, mover: &mut Mover) -> bool {
        self.store.spills.defragment(place, mover)
    }
}
