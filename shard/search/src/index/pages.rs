//! An array by number that grows without moving its items, and a table that finds such numbers.

use std::ops::{Index, IndexMut};

use hashbrown::HashTable;

const PAGE: usize = 1024;

/// Every item is its default until it is set.
#[derive(Default)]
pub(crate) struct Pages<T> {
    pages: Vec<Vec<T>>,
    capacity: usize,
}

impl<T: Default> Pages<T> {
    #[inline]
    pub(crate) fn get(&self, number: u32) -> Option<&T> {
        (self.pages.get(number as usize / PAGE)?).get(number as usize % PAGE)
    }

    pub(crate) fn take(&mut self, number: u32) -> T {
        match self.get(number) {
            Some(_) => std::mem::take(&mut self[number]),
            None => T::default(),
        }
    }

    pub(crate) fn memory(&self) -> usize {
        self.capacity * size_of::<T>() + self.pages.capacity() * size_of::<Vec<T>>()
    }
}

impl<T> Index<u32> for Pages<T> {
    type Output = T;

    #[inline]
    fn index(&self, number: u32) -> &T {
        &self.pages[number as usize / PAGE][number as usize % PAGE]
    }
}

impl<T: Default> IndexMut<u32> for Pages<T> {
    #[inline]
    fn index_mut(&mut self, number: u32) -> &mut T {
        let (page, at) = (number as usize / PAGE, number as usize % PAGE);
        if page >= self.pages.len() {
            self.pages.resize_with(page + 1, Vec::new);
        }
        let page = &mut self.pages[page];
        if at >= page.len() {
            self.capacity -= page.capacity();
            page.reserve_exact((at + 1).next_power_of_two() - page.len());
            page.resize_with((at + 1).next_power_of_two(), T::default);
            self.capacity += page.capacity();
        }
        &mut page[at]
    }
}

/// Gives out numbers from 0, and those that have come back first.
#[derive(Default)]
pub(crate) struct Numbers {
    end: u32,
    free: Vec<u32>,
}

impl Numbers {
    pub(crate) fn take(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.end = self
                .end
                .checked_add(1)
                .expect("each takes far more than its number");
            self.end - 1
        })
    }

    pub(crate) fn give_back(&mut self, number: u32) {
        self.free.push(number);
    }

    /// No number in use is this large.
    pub(crate) fn end(&self) -> u32 {
        self.end
    }

    pub(crate) fn in_use(&self) -> usize {
        self.end as usize - self.free.len()
    }

    pub(crate) fn memory(&self) -> usize {
        self.free.capacity() * size_of::<u32>()
    }
}

/// Numbers by the hashes of what they stand for. It keeps the hashes, so growth looks at nothing else.
#[derive(Default)]
pub(crate) struct Lookup(HashTable<(u32, u32)>);

#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Lookup {
    #[inline]
    pub(crate) fn find(&self, hash: u32, is_it: impl Fn(u32) -> bool) -> Option<u32> {
        let found = self.0.find(spread(hash), |it| it.0 == hash && is_it(it.1));
        found.map(|it| it.1)
    }

    pub(crate) fn insert(&mut self, hash: u32, number: u32) {
        (self.0).insert_unique(spread(hash), (hash, number), |it| spread(it.0));
    }

    pub(crate) fn remove(&mut self, hash: u32, number: u32) {
        if let Ok(entry) = self.0.find_entry(spread(hash), |it| it.1 == number) {
            entry.remove();
        }
        if self.0.len() < self.0.capacity() / 8 {
            self.0.shrink_to(self.0.len() * 2, |it| spread(it.0));
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn memory(&self) -> usize {
        self.0.allocation_size()
    }
}
