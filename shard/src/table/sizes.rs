//! How many keys of each type have values of each size, for INFO keysizes.
//!
//! Each value carries the class under which it is counted, in its cell's header or beside its spill.
//! So a change measures only the new value, and a removal measures nothing.

use super::{Entry, Location, Table};
use crate::kinds::Kind;

/// The number of bits in a size: class 0 has size 0, and class `n` has those from `2^(n-1)` up.
pub(crate) type SizeClass = u8;

#[inline(always)]
pub(super) fn class_of(size: usize) -> SizeClass {
    (usize::BITS - size.leading_zeros()) as SizeClass
}

/// By kind, and then by class. Both go only as far as has been needed, since tables can be many.
#[derive(Default)]
pub(super) struct Histogram(Vec<Vec<usize>>);

impl Histogram {
    #[inline(always)]
    pub(super) fn add(&mut self, kind: Kind, class: SizeClass) {
        let (kind, class) = (usize::from(kind.number()), usize::from(class));
        match self
            .0
            .get_mut(kind)
            .and_then(|counts| counts.get_mut(class))
        {
            Some(count) => *count += 1,
            None => *extended(extended(&mut self.0, kind), class) = 1,
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, kind: Kind, class: SizeClass) {
        self.0[usize::from(kind.number())][usize::from(class)] -= 1;
    }
}

#[cold]
fn extended<T: Default>(items: &mut Vec<T>, position: usize) -> &mut T {
    if position >= items.len() {
        items.reserve_exact(position + 1 - items.len());
        items.resize_with(position + 1, T::default);
    }
    &mut items[position]
}

impl Entry<'_> {
    /// A string's bytes, or a collection's elements. It walks a packed collection. Types that INFO
    /// keysizes leaves out have size 0.
    #[inline]
    pub(crate) fn size(self) -> usize {
        (self.kind().descriptor().sizes.as_ref()).map_or(0, |sizes| (sizes.of)(self))
    }

    #[inline(always)]
    pub(super) fn size_class(self) -> SizeClass {
        let layout = self.layout();
        match layout.value_spill(self.cell) {
            None => layout.size_class(),
            Some(number) => self.spills.size_class(number),
        }
    }
}

impl Table {
    /// Call it after a change in place that may have altered the value's size.
    #[inline]
    pub(crate) fn note_size(&mut self, location: Location, size: usize) {
        debug_assert_eq!(size, self.entry(location).size());
        self.set_size_class(location, class_of(size));
    }

    #[inline]
    pub(super) fn set_size_class(&mut self, location: Location, new: SizeClass) {
        let entry = self.entry(location);
        let (layout, old) = (entry.layout(), entry.size_class());
        if old == new {
            return;
        }
        self.sizes.remove(layout.kind(), old);
        self.sizes.add(layout.kind(), new);
        let cell = self.store.cell_mut(location.handle);
        match layout.value_spill(cell) {
            None => layout.with_size_class(new).write(cell),
            Some(number) => self.store.spills.set_size_class(number, new),
        }
    }

    /// For each class that has keys: their kind, the least size in it, and how many they are.
    pub(crate) fn sizes(&self) -> impl Iterator<Item = (Kind, u64, usize)> {
        Kind::all().zip(&self.sizes.0).flat_map(|(kind, counts)| {
            let leasts = [0]
                .into_iter()
                .chain((0..u64::BITS).map(|power| 1 << power));
            (leasts.zip(counts))
                .filter(|(_, count)| **count > 0)
                .map(move |(least, count)| (kind, least, *count))
        })
    }
}
