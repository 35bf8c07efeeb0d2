//! What a hash shows to defragmentation.

use super::Hash;
use crate::defragmentation::{Defragment, Mover};
use crate::types::dict::Dict;

impl Defragment for Hash {
    fn defragment(&mut self, mover: &mut Mover) {
        match self {
            Self::Timed(timed) => mover.vec(&mut timed.records),
            Self::Table(dict) => {
                mover.boxed(dict, || Box::new(Dict::new(0)));
                dict.defragment(mover);
            }
        }
    }
}
