//! What a set shows to defragmentation.

use super::Set;
use crate::defragmentation::{Defragment, Mover};

impl Defragment for Set {
    fn defragment(&mut self, mover: &mut Mover) {
        self.0.defragment(mover);
    }
}
