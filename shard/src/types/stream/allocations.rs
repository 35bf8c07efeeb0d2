//! What a stream shows to defragmentation: its entries, but not its groups.

use super::{Id, Stream};
use crate::defragmentation::{Defragment, Mover};

impl Defragment for Stream {
    fn defragment(&mut self, mover: &mut Mover) {
        let log = &mut self.log;
        mover.repeat(|mover, position| {
            let from = Id::new((position >> u64::BITS) as u64, position as u64);
            let mut blocks = log.sealed.range_mut(from..);
            if let Some((_, block)) = blocks.next() {
                mover.vec(&mut block.bytes);
            }
            let next = blocks
                .next()
                .map(|(base, _)| u128::from(base.ms) << u64::BITS | u128::from(base.seq));
            if next.is_none() {
                mover.small_map(&mut log.sealed);
            }
            next
        });
        if let Some(tail) = &mut log.tail {
            mover.vec(&mut tail.bytes);
        }
    }
}
