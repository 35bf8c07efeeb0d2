//! What a list shows to defragmentation.

use super::List;
use crate::defragmentation::{Defragment, Mover};

impl Defragment for List {
    fn defragment(&mut self, mover: &mut Mover) {
        mover.deque(&mut self.blocks);
        mover.each(self.blocks.len(), |mover, at| {
            mover.bytes(&mut self.blocks[at].buffer)
        });
    }
}
