//! Puts numbered items back in order. Inboxes, the journal and the notifier all give out numbers under
//! the publish lock, and get the items later, from any core.

use std::collections::BTreeMap;

pub(super) struct ReorderBuffer<T> {
    next: u64,
    /// Runs of numbers that have come early: by the first, the one after the last, and their item.
    early: BTreeMap<u64, (u64, T)>,
}

impl<T> Default for ReorderBuffer<T> {
    fn default() -> Self {
        Self {
            next: 0,
            early: BTreeMap::new(),
        }
    }
}

impl<T> ReorderBuffer<T> {
    /// The first number that has not been given out.
    #[inline]
    pub(super) fn next(&self) -> u64 {
        self.next
    }

    /// Gives the item back if it is due, and `pop` then gives those that waited for it.
    #[inline]
    pub(super) fn push(&mut self, number: u64, item: T) -> Option<T> {
        if number == self.next {
            self.next = number.wrapping_add(1);
            return Some(item);
        }
        self.early.insert(number, (number.wrapping_add(1), item));
        None
    }

    /// The same, but an early item is merged into the one just before it, so that many small ones take
    /// no room.
    pub(super) fn push_merging(&mut self, number: u64, item: T, merge: fn(&mut T, T)) -> Option<T> {
        match self.early.range_mut(..number).next_back() {
            Some((_, (end, run))) if *end == number => {
                merge(run, item);
                *end += 1;
                None
            }
            _ => self.push(number, item),
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<T> {
        let (end, item) = self.early.remove(&self.next)?;
        self.next = end;
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shuffled(first: u64) -> Vec<(u64, u64)> {
        let mut items = Vec::from_iter((0..100).map(|item| (first.wrapping_add(item), item)));
        fastrand::Rng::with_seed(1).shuffle(&mut items);
        items
    }

    #[test]
    fn items_leave_by_number_however_they_arrive_and_across_the_wrap() {
        let (mut buffer, mut left) = (ReorderBuffer::default(), Vec::new());
        buffer.next = u64::MAX - 50;
        for (number, item) in shuffled(buffer.next) {
            left.extend(buffer.push(number, item));
            left.extend(std::iter::from_fn(|| buffer.pop()));
        }
        assert!(left.into_iter().eq(0..100));
    }

    #[test]
    fn merged_items_keep_their_order() {
        let (mut buffer, mut left) = (ReorderBuffer::default(), Vec::new());
        for (number, item) in shuffled(0) {
            left.extend(buffer.push_merging(number, vec![item], Vec::extend));
            left.extend(std::iter::from_fn(|| buffer.pop()));
        }
        assert!(left.len() < 100);
        assert!(left.concat().into_iter().eq(0..100));
    }
}
