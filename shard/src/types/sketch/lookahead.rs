//! Overlaps the cache misses of a batch of items.

use arrayvec::ArrayVec;

const GROUP: usize = 16;

/// Yields items that were prepared (hashed, and their memory prefetched) a group at a time.
///
/// It is not an iterator because the sketch that prepares the items changes between calls.
pub(crate) struct Lookahead<I, P> {
    items: I,
    prepared: ArrayVec<P, GROUP>,
    yielded: usize,
}

impl<I: Iterator, P: Copy> Lookahead<I, P> {
    #[inline]
    pub(crate) fn new(items: I) -> Self {
        Self {
            items,
            prepared: ArrayVec::new(),
            yielded: 0,
        }
    }

    #[inline]
    pub(crate) fn next(&mut self, prepare: impl FnMut(I::Item) -> P) -> Option<P> {
        if self.yielded == self.prepared.len() {
            self.yielded = 0;
            self.prepared.clear();
            (self.prepared).extend(self.items.by_ref().take(GROUP).map(prepare));
        }
        let next = *self.prepared.get(self.yielded)?;
        self.yielded += 1;
        Some(next)
    }
}
