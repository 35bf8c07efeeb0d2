//! What the probabilistic types share: hashes, prefetching, rows of cells and chunked dumps.

pub(crate) mod chunks;
mod grid;
mod lookahead;
mod murmur;
#[cfg(test)]
pub(super) mod streams;

pub(crate) use grid::{Grid, Located, MAX_DEPTH};
pub(crate) use lookahead::Lookahead;
pub(crate) use murmur::{murmur32, murmur64};

use crate::defragmentation::{Defragment, Mover};
use crate::value::{Object, ValueType};

/// A value that is always an object, and whose key stays when it holds nothing.
pub(crate) trait Sketch: ValueType + Clone + Send {
    /// As [`Object::memory`].
    fn heap_bytes(&self) -> usize;
}

/// Its counters stay where they are.
impl<T: Sketch> Defragment for T {
    fn defragment(&mut self, _: &mut Mover) {}
}

impl<T: Sketch> Object for T {
    fn memory(&self) -> usize {
        self.heap_bytes()
    }

    fn is_empty(&self) -> bool {
        false
    }

    fn encoding(&self) -> &'static str {
        "raw"
    }

    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(self.clone())
    }
}
