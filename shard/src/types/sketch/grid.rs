//! Rows of cells in one allocation. In row `r`, an item has column `murmur32(item, r) mod width`.

use std::array;

use super::murmur32;
use crate::memory::allocated_size;
use crate::table::prefetch;
use crate::types::frozen::{Frozen, Paged, Pages};

/// Above the 1,074 rows that the smallest probability asks for.
pub(crate) const MAX_DEPTH: usize = 2048;

/// How many rows one pass over an item hashes.
const LANES: usize = 8;

#[derive(Clone)]
pub(crate) struct Grid<T> {
    width: u32,
    depth: u32,
    /// Once the sketch is in the keyspace, they change only through `cell_mut`.
    pub(crate) cells: Box<[T]>,
    frozen: Frozen<Pages<T>>,
}

impl<T: Copy + Default + Send + 'static> Paged for Grid<T> {
    type Word = T;

    fn array(&self, number: usize) -> Option<&[T]> {
        (number == 0).then_some(&self.cells)
    }

    fn pages(&self) -> &Frozen<Pages<T>> {
        &self.frozen
    }

    fn pages_mut(&mut self) -> &mut Frozen<Pages<T>> {
        &mut self.frozen
    }
}

/// An item, and its columns in a grid's first rows.
#[derive(Clone, Copy)]
pub(crate) struct Located<'a> {
    pub(crate) item: &'a [u8],
    columns: [u32; LANES],
}

impl<T: Copy + Default> Grid<T> {
    /// What `new` allocates, unless that overflows.
    pub(crate) fn bytes_for(width: usize, depth: usize) -> Option<usize> {
        width.checked_mul(depth)?.checked_mul(size_of::<T>())
    }

    /// Both numbers are positive, and the size has passed the allocation limit.
    pub(crate) fn new(width: usize, depth: usize) -> Self {
        Self {
            width: width as u32,
            depth: depth as u32,
            cells: vec![T::default(); width * depth].into(),
            frozen: Frozen::default(),
        }
    }

    #[inline]
    pub(crate) fn cell_mut(&mut self, at: usize) -> &mut T {
        self.frozen.preserve(0, &self.cells, at);
        &mut self.cells[at]
    }

    pub(crate) fn width(&self) -> usize {
        self.width as usize
    }

    pub(crate) fn depth(&self) -> usize {
        self.depth as usize
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        allocated_size(size_of_val(&*self.cells))
    }

    /// About how many steps it takes to hash an item and visit its cells.
    pub(crate) fn steps(&self, item: &[u8]) -> usize {
        self.depth() + self.depth().div_ceil(LANES) * (item.len() / 4)
    }

    /// Hashes an item and starts to load its cells.
    #[inline]
    pub(crate) fn locate<'a>(&self, item: &'a [u8]) -> Located<'a> {
        let columns = columns(item, 0, self.width);
        for (row, &column) in columns.iter().enumerate().take(self.depth()) {
            prefetch(&self.cells[row * self.width() + column as usize]);
        }
        Located { item, columns }
    }

    /// The index of the item's cell in each row.
    #[inline]
    pub(crate) fn indices<'a>(
        &self,
        mut located: Located<'a>,
    ) -> impl Iterator<Item = usize> + use<'a, T> {
        let width = self.width;
        (0..self.depth()).map(move |row| {
            if row > 0 && row % LANES == 0 {
                located.columns = columns(located.item, row, width);
            }
            row * width as usize + located.columns[row % LANES] as usize
        })
    }
}

#[inline]
fn columns(item: &[u8], first_row: usize, width: u32) -> [u32; LANES] {
    murmur32(item, array::from_fn(|lane| (first_row + lane) as u32)).map(|hash| hash % width)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_is_hashed_with_its_own_number() {
        let grid = Grid::<u32>::new(1000, 20);
        let expected =
            (0..20).map(|row| (row * 1000 + murmur32(b"apple", [row])[0] % 1000) as usize);
        assert!(grid.indices(grid.locate(b"apple")).eq(expected));
    }
}
