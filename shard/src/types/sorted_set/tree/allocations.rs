//! What the order tree shows to defragmentation. A position is a rank.

use super::{Branch, Leaf, Link, Subtree, Tree};
use crate::defragmentation::{Defragment, Mover};

impl Defragment for Tree {
    fn defragment(&mut self, mover: &mut Mover) {
        mover.repeat(|mover, rank| {
            let rank = Some(rank as usize).filter(|rank| *rank < self.root.len)?;
            Some(self.root.defragment_path(rank, mover) as u128)
        });
    }
}

impl Subtree {
    /// Shows the nodes that begin at a rank, and gives the rank at which its leaf ends.
    fn defragment_path(&mut self, rank: usize, mover: &mut Mover) -> usize {
        match &mut self.link {
            Link::None => {}
            Link::Leaf(leaf) => mover.boxed(leaf, Leaf::new),
            Link::Branch(branch) => {
                if rank == 0 {
                    mover.boxed(branch, Branch::new);
                }
                let mut start = 0;
                for child in branch.children_mut() {
                    if rank < start + child.len {
                        return start + child.defragment_path(rank - start, mover);
                    }
                    start += child.len;
                }
            }
        }
        self.len
    }
}
