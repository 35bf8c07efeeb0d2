//! A sorted list that takes insertions and removals anywhere.
//!
//! ```text
//! short: | item | item | ...                     up to two in place, or one allocation
//! long:  chunks: | items | items | ... |         none is empty
//!        lasts:  | item  | item  | ... |         the last of each, to search without visiting them
//! ```
//!
//! The caller gives the order with each call, as a test of whether an item precedes the one sought.

use smallvec::SmallVec;

const CHUNK: usize = 512;

pub(crate) enum SortedList<T> {
    Short(SmallVec<[T; 2]>),
    Long(Box<Chunks<T>>),
}

pub(crate) struct Chunks<T> {
    chunks: Vec<Vec<T>>,
    lasts: Vec<T>,
    len: usize,
    /// The sum of the chunks' capacities.
    capacity: usize,
}

/// A chunk, and a place in it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place(usize, usize);

impl<T> Default for SortedList<T> {
    fn default() -> Self {
        Self::Short(SmallVec::new())
    }
}

/// How much further room a full run of so many items gets.
fn growth(len: usize) -> usize {
    (len / 4 + 2).min(CHUNK - len)
}

impl<T: Copy> SortedList<T> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Short(items) => items.len(),
            Self::Long(list) => list.len,
        }
    }

    #[inline]
    pub(crate) fn memory(&self) -> usize {
        match self {
            Self::Short(items) if items.spilled() => items.capacity() * size_of::<T>(),
            Self::Short(_) => 0,
            Self::Long(list) => {
                size_of::<Chunks<T>>()
                    + (list.capacity + list.lasts.capacity()) * size_of::<T>()
                    + list.chunks.capacity() * size_of::<Vec<T>>()
            }
        }
    }

    /// Empty from the end on.
    #[inline]
    fn chunk(&self, number: usize) -> &[T] {
        match self {
            Self::Short(items) if number == 0 => items,
            Self::Short(_) => &[],
            Self::Long(list) => list.chunks.get(number).map_or(&[], Vec::as_slice),
        }
    }

    pub(crate) fn chunks(&self) -> impl Iterator<Item = &[T]> {
        (0..)
            .map(|at| self.chunk(at))
            .take_while(|it| !it.is_empty())
    }

    /// The place of the first item that does not precede.
    #[inline]
    pub(crate) fn place(&self, precedes: impl Fn(&T) -> bool) -> Place {
        let chunk = match self {
            Self::Short(_) => 0,
            Self::Long(list) => list.chunk_for(&precedes),
        };
        Place(chunk, self.chunk(chunk).partition_point(precedes))
    }

    pub(crate) fn between(&self, start: Place, end: Place) -> impl Iterator<Item = &[T]> {
        (start.0..=end.0)
            .filter(move |_| start < end)
            .map(move |at| {
                let chunk = self.chunk(at);
                let chunk = if at == end.0 { &chunk[..end.1] } else { chunk };
                if at == start.0 {
                    &chunk[start.1..]
                } else {
                    chunk
                }
            })
    }

    /// At least how many items lie between two places, and at most a few times that.
    pub(crate) fn estimate(start: Place, end: Place) -> usize {
        (end.0 * CHUNK + end.1).saturating_sub(start.0 * CHUNK + start.1)
    }

    pub(crate) fn insert(&mut self, item: T, precedes: impl Fn(&T) -> bool) {
        match self {
            Self::Short(items) if items.len() < CHUNK => {
                if items.len() == items.capacity() {
                    items.reserve_exact(growth(items.len()));
                }
                items.insert(point(items, precedes), item);
            }
            Self::Short(items) => {
                let chunk = std::mem::take(items).into_vec();
                *self = Self::Long(Box::new(Chunks {
                    lasts: vec![chunk[CHUNK - 1]],
                    len: CHUNK,
                    capacity: chunk.capacity(),
                    chunks: vec![chunk],
                }));
                self.insert(item, precedes);
            }
            Self::Long(list) => list.insert(item, precedes),
        }
    }

    /// Removes the first item that does not precede, which must exist.
    pub(crate) fn remove(&mut self, precedes: impl Fn(&T) -> bool) {
        let Place(chunk, at) = self.place(precedes);
        match self {
            Self::Short(items) => {
                items.remove(at);
                if items.len() < items.capacity() / 2 {
                    items.shrink_to_fit();
                }
            }
            Self::Long(list) => {
                list.remove(chunk, at);
                if let [only] = &mut list.chunks[..] {
                    *self = Self::Short(SmallVec::from_vec(std::mem::take(only)));
                }
            }
        }
    }

    pub(crate) fn cursor(&self) -> Cursor<'_, T> {
        Cursor {
            list: self,
            chunk: 0,
            rest: self.chunk(0),
        }
    }
}

/// As `partition_point`, but quick at the end, where most items are added.
#[inline]
fn point<T>(items: &[T], precedes: impl Fn(&T) -> bool) -> usize {
    match items.last().is_none_or(&precedes) {
        true => items.len(),
        false => items.partition_point(precedes),
    }
}

/// As `partition_point`, but quick near the start.
#[inline]
pub(crate) fn gallop<T>(items: &[T], precedes: impl Fn(&T) -> bool) -> usize {
    let (mut start, mut step) = (0, 1);
    while items.get(start + step - 1).is_some_and(&precedes) {
        (start, step) = (start + step, step * 2);
    }
    start + items[start..items.len().min(start + step - 1)].partition_point(precedes)
}

impl<T: Copy> Chunks<T> {
    #[inline]
    fn chunk_for(&self, precedes: impl Fn(&T) -> bool) -> usize {
        point(&self.lasts, precedes).min(self.lasts.len() - 1)
    }

    fn edit(&mut self, number: usize, change: impl FnOnce(&mut Vec<T>)) {
        let chunk = &mut self.chunks[number];
        self.capacity -= chunk.capacity();
        change(chunk);
        self.capacity += chunk.capacity();
        if let Some(last) = chunk.last() {
            self.lasts[number] = *last;
        }
    }

    fn add_chunk(&mut self, number: usize, chunk: Vec<T>) {
        self.capacity += chunk.capacity();
        self.lasts.insert(number, chunk[chunk.len() - 1]);
        self.chunks.insert(number, chunk);
    }

    fn take_chunk(&mut self, number: usize) -> Vec<T> {
        self.lasts.remove(number);
        self.capacity -= self.chunks[number].capacity();
        self.chunks.remove(number)
    }

    fn insert(&mut self, item: T, precedes: impl Fn(&T) -> bool) {
        let mut number = self.chunk_for(&precedes);
        let mut at = point(&self.chunks[number], precedes);
        self.len += 1;
        if at == CHUNK {
            return self.add_chunk(number + 1, vec![item]);
        } else if self.chunks[number].len() == CHUNK {
            self.add_chunk(number + 1, self.chunks[number][CHUNK / 2..].to_vec());
            self.edit(number, |chunk| *chunk = chunk[..CHUNK / 2].to_vec());
            if at > CHUNK / 2 {
                (number, at) = (number + 1, at - CHUNK / 2);
            }
        }
        self.edit(number, |chunk| {
            if chunk.len() == chunk.capacity() {
                chunk.reserve_exact(growth(chunk.len()));
            }
            chunk.insert(at, item);
        });
    }

    fn remove(&mut self, number: usize, at: usize) {
        self.len -= 1;
        self.edit(number, |chunk| {
            chunk.remove(at);
            if chunk.len() < chunk.capacity() / 2 {
                chunk.shrink_to_fit();
            }
        });
        let len = |number: usize| self.chunks.get(number).map_or(CHUNK, Vec::len);
        let pairs = [number.wrapping_sub(1), number];
        if len(number) == 0 {
            self.take_chunk(number);
        } else if let Some(first) =
            (pairs.into_iter()).find(|at| len(*at) + len(at.wrapping_add(1)) <= CHUNK / 2)
        {
            let second = self.take_chunk(first + 1);
            self.edit(first, |chunk| *chunk = [&chunk[..], &second].concat());
        }
    }
}

/// Finds items in ascending order.
pub(crate) struct Cursor<'a, T> {
    list: &'a SortedList<T>,
    chunk: usize,
    rest: &'a [T],
}

impl<T: Copy> Cursor<'_, T> {
    /// Goes on to the first item that does not precede.
    #[inline]
    pub(crate) fn seek(&mut self, precedes: impl Fn(&T) -> bool) -> Option<T> {
        if precedes(self.rest.last()?) {
            self.chunk += 1;
            if let SortedList::Long(list) = self.list {
                self.chunk += gallop(&list.lasts[self.chunk..], &precedes);
            }
            self.rest = self.list.chunk(self.chunk);
        }
        self.rest = &self.rest[gallop(self.rest, precedes)..];
        self.rest.first().copied()
    }

    /// Passes the item that `seek` has given, and gives the next.
    #[inline]
    pub(crate) fn advance(&mut self) -> Option<T> {
        self.rest = &self.rest[1..];
        if self.rest.is_empty() {
            self.chunk += 1;
            self.rest = self.list.chunk(self.chunk);
        }
        self.rest.first().copied()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_holds_what_a_set_holds() {
        let (mut rng, mut list) = (fastrand::Rng::with_seed(1), SortedList::default());
        let mut model = BTreeSet::new();
        for step in 0..60_000u32 {
            let is_growing = step / 10_000 % 2 == 0;
            let item = if step < 1500 { step } else { rng.u32(..6000) };
            if rng.u8(..10) < if is_growing { 9 } else { 1 } {
                if model.insert(item) {
                    list.insert(item, |it| *it < item);
                }
            } else if let Some(item) = model.range(item..).next().copied() {
                model.remove(&item);
                list.remove(|it| *it < item);
            }
            if step % 200 == 0 {
                assert!(list.chunks().flatten().eq(&model) && list.len() == model.len());
                let (low, high) = (item, item + rng.u32(..3000));
                let [start, end] = [low, high].map(|bound| list.place(|it| *it < bound));
                assert!(
                    list.between(start, end)
                        .flatten()
                        .eq(model.range(low..high))
                );
                let mut cursor = list.cursor();
                for sought in (0..6100).step_by(rng.usize(1..900)) {
                    assert_eq!(
                        cursor.seek(|it| *it < sought),
                        model.range(sought..).next().copied()
                    );
                }
                assert!(list.memory() <= 16 * model.len() + 1024);
            }
        }
    }
}
