//! What a stream shows to defragmentation: its entries, but not the insides of its groups.

use super::Stream;
use crate::defragmentation::{Defragment, Mover};

impl Defragment for Stream {
    fn defragment(&mut self, mover: &mut Mover) {
        if let Some(users) = &mut self.users {
            mover.boxed(users, Box::default);
            mover.small_map(&mut users.groups);
        }
        self.log.sealed.defragment(mover);
        if let Some(tail) = &mut self.log.tail {
            mover.vec(&mut tail.bytes);
        }
    }
}
