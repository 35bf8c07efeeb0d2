//! What a hash shows to defragmentation.

use super::Hash;
use crate::defragmentation::{Defragment, Mover};

impl Defragment for Hash {
    fn defragment(&mut self, mover: &mut Mover) {
        self.0.defragment(mover);
    }
}
