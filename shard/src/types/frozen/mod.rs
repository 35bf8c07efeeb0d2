//! Lets a snapshot read a large value as it was, a little at a time, while the value goes on changing.
//!
//! Freezing a value copies none of its data. From then on each change first sets aside what it is
//! about to destroy, unless the snapshot has read that already. The snapshot reads the value and what
//! was set aside together, once, and frees the latter as it goes.
//!
//! | Structure | Sets aside | Used for |
//! |---|---|---|
//! | [`Elements`] | single elements | sets, hashes, sorted sets |
//! | [`Originals`] | entries of an ordered map | a stream's blocks, pending entries, consumers and producers; an array's blocks |
//! | [`Pages`] | single words, or a page once that is smaller | strings and sketches |

mod elements;
mod originals;
mod pages;
mod queue;

pub(crate) use elements::{Elements, Found};
pub(crate) use originals::Originals;
pub(crate) use pages::{Paged, Pages};
pub(crate) use queue::Queue;

use crate::snapshot::MemoryGauge;

/// What a value is frozen with.
#[derive(Clone)]
pub(crate) struct Freeze {
    pub(crate) gauge: MemoryGauge,
    /// About how many bytes the snapshot reads at a time.
    pub(crate) step: usize,
}

/// What a value has only while it is frozen. A copy of the value is not frozen, and the value's
/// count of its memory leaves this out.
pub(crate) struct Frozen<T>(Option<Box<T>>);

impl<T> Default for Frozen<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Clone for Frozen<T> {
    fn clone(&self) -> Self {
        Self(None)
    }
}

impl<T> Frozen<T> {
    pub(crate) fn new(state: T) -> Self {
        Self(Some(Box::new(state)))
    }

    #[inline(always)]
    pub(crate) fn if_frozen(&mut self) -> Option<&mut T> {
        self.0.as_deref_mut()
    }

    #[inline]
    pub(crate) fn get(&self) -> &T {
        self.0.as_deref().expect("the value is frozen")
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.if_frozen().expect("the value is frozen")
    }

    /// Returns what was set aside, which may take long to free.
    pub(crate) fn thaw(&mut self) -> Self {
        std::mem::take(self)
    }
}
