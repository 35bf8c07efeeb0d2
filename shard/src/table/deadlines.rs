//! Finds expired keys without an index entry for each.
//!
//! Keys with deadlines have pages of their own, and each page has a lower bound on its deadlines. A
//! sweep reads only the pages whose bound has passed.

use crate::Millis;

pub(super) struct PageDeadlines {
    /// By page number.
    bounds: Vec<Millis>,
    /// A lower bound over all pages.
    earliest: Millis,
    /// The page that the sweep looks at next, and a lower bound over the pages before it.
    cursor: usize,
    swept_earliest: Millis,
    /// The sum of all deadlines, for their average.
    pub(super) sum: i128,
}

impl Default for PageDeadlines {
    fn default() -> Self {
        Self {
            bounds: Vec::new(),
            earliest: Millis::MAX,
            cursor: 0,
            swept_earliest: Millis::MAX,
            sum: 0,
        }
    }
}

impl PageDeadlines {
    /// Records that a key with this deadline is now in the page.
    #[inline]
    pub(super) fn note(&mut self, page: usize, deadline: Millis) {
        if self.bounds.len() <= page {
            self.bounds.resize(page + 1, Millis::MAX);
        }
        self.bounds[page] = self.bounds[page].min(deadline);
        self.earliest = self.earliest.min(deadline);
        self.swept_earliest = self.swept_earliest.min(deadline);
    }

    #[cfg(test)]
    pub(super) fn earliest(&self) -> Millis {
        self.earliest
    }

    /// The next page that may hold expired keys, or `None` at the end of a round. The page's bound
    /// is forgotten: the caller notes what remains in it.
    pub(super) fn next_due_page(&mut self, now: Millis) -> Option<usize> {
        if self.earliest >= now {
            return None;
        }
        while let Some(bound) = self.bounds.get_mut(self.cursor) {
            self.cursor += 1;
            if *bound < now {
                *bound = Millis::MAX;
                return Some(self.cursor - 1);
            }
            self.swept_earliest = self.swept_earliest.min(*bound);
        }
        self.earliest = std::mem::replace(&mut self.swept_earliest, Millis::MAX);
        self.cursor = 0;
        None
    }
}
