//! Keeps the first few of many items, in memory that grows only with how many those are.

use std::cmp::Ordering;

pub(super) struct Best<T, C> {
    items: Vec<T>,
    count: usize,
    /// The item at `count - 1` is the last of some `count` that have been seen.
    is_bounded: bool,
    compare: C,
}

impl<T, C: Fn(&T, &T) -> Ordering> Best<T, C> {
    pub(super) fn new(count: usize, compare: C) -> Self {
        Self {
            items: Vec::new(),
            count,
            is_bounded: false,
            compare,
        }
    }

    /// No item that comes after this one is kept.
    #[inline]
    pub(super) fn bound(&self) -> Option<&T> {
        self.is_bounded.then(|| &self.items[self.count - 1])
    }

    #[inline]
    pub(super) fn push(&mut self, item: T) {
        if self.count > 0
            && self
                .bound()
                .is_none_or(|bound| (self.compare)(&item, bound).is_lt())
        {
            self.items.push(item);
            if self.items.len() >= self.count.saturating_mul(2) {
                self.trim();
            }
        }
    }

    fn trim(&mut self) {
        self.items
            .select_nth_unstable_by(self.count - 1, &self.compare);
        self.items.truncate(self.count);
        self.is_bounded = true;
    }

    pub(super) fn sorted(mut self) -> Vec<T> {
        if self.items.len() > self.count {
            self.trim();
        }
        self.items.sort_unstable_by(&self.compare);
        self.items
    }
}

/// The order of numbers, with NaN last.
#[inline]
pub(super) fn ascending(a: f64, b: f64) -> Ordering {
    (a.partial_cmp(&b)).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

#[inline]
pub(super) fn descending(a: f64, b: f64) -> Ordering {
    ascending(-a, -b)
}
