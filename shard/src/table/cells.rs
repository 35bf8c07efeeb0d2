//! Storage for many small records, without an allocation or a free list for each.
//!
//! Cells of one size class lie side by side in 56 KiB pages, with no holes: freeing a cell moves the
//! class's last cell into its place. So memory is returned at once and never fragments, the n-th
//! cell is found by arithmetic (which makes random sampling exact), and classes can be finer than
//! the allocator's. The price is that the owner must re-index the moved cell.
//!
//! A collection has too few cells to make up for a partly used page in each class. So its cells are
//! *snug*: a class begins with small pages, and its last page grows in steps.
//!
//! ```text
//! handle: | page number | place in the page: 11 bits | which of its owner's two stores: 1 bit |
//! ```

use std::ops::Range;

use slab::Slab;

use super::{CacheLines, Handle};
use crate::memory::allocated_size;

/// Records should be no larger, because freeing one copies another.
pub(crate) const MAX_CELL: usize = 1024;
/// Nine of these fill one of the allocator's 512 KiB pages; only seven of 64 KiB would fit.
const PAGE: usize = 56 * 1024;
/// No page has more cells.
pub(super) const PLACES: usize = 1 << 11;
/// The bit of a handle that `Cells` leave to an owner that has two of them.
pub(crate) const SECOND: Handle = 1;
/// A record that shrinks by no more than this need not move.
const MAX_SLACK: usize = 7;
/// How many pages of a snug class are small.
const SMALL_PAGES: usize = 64;
/// A snug class's last page grows by at least this fraction of the class.
const SNUG_STEPS: usize = 128;

/// The size of the cell that holds a record: steps of 2 bytes to 64, then 16 to each doubling.
#[inline]
pub(crate) fn cell_size(len: usize) -> usize {
    let last = len.saturating_sub(1);
    (last | ((1 << ((last | 32).ilog2() - 4)) - 1)) + 1
}

/// Whether a record that changes may stay in its cell.
#[inline]
pub(crate) fn stays_in(cell: &[u8], len: usize) -> bool {
    (cell.len().checked_sub(len))
        .is_some_and(|slack| slack <= MAX_SLACK || cell_size(len) == cell.len())
}

#[inline]
pub(crate) fn store_of(handle: Handle) -> usize {
    (handle & SECOND) as usize
}

#[inline]
pub(crate) fn page_of(handle: Handle) -> usize {
    handle as usize / 2 / PLACES
}

#[inline]
pub(super) fn place_of(handle: Handle) -> usize {
    handle as usize / 2 % PLACES
}

#[inline]
pub(super) fn handle_at(page: usize, place: usize) -> Handle {
    ((page * PLACES + place) * 2) as Handle
}

/// The bytes of a whole page. Each of its halvings also fills the allocator's pages well.
#[inline]
fn page_size(cell_size: usize) -> usize {
    let mut size = PAGE;
    while size > cell_size * PLACES {
        size /= 2;
    }
    size
}

#[derive(Clone, Default)]
pub(super) struct Page {
    pub(super) bytes: Vec<u8>,
    cell_size: u32,
    /// How many cells it has.
    len: u32,
}

impl Page {
    #[inline(always)]
    fn cell(&self, handle: Handle) -> Range<usize> {
        let (place, size) = (place_of(handle), self.cell_size as usize);
        place * size..place * size + size
    }
}

#[derive(Clone)]
pub(super) struct Class {
    cell_size: usize,
    /// All but the last are full.
    pub(super) pages: Vec<u32>,
    len: usize,
    /// How many cells each of the first `SMALL_PAGES` pages holds.
    per_small_page: usize,
}

impl Class {
    fn new(cell_size: usize, is_snug: bool) -> Self {
        let per_small_page = match is_snug {
            true => cheapest_small_page(cell_size),
            false => (page_size(cell_size) / cell_size).max(1),
        };
        Self {
            cell_size,
            pages: Vec::new(),
            len: 0,
            per_small_page,
        }
    }

    /// The bytes that its last page may have.
    #[inline]
    fn page_limit(&self) -> usize {
        match self.pages.len() {
            ..=SMALL_PAGES => self.per_small_page * self.cell_size,
            _ => page_size(self.cell_size),
        }
    }

    /// The page of the cell at a position, and how many cells precede it there.
    fn locate(&self, position: usize) -> (usize, usize) {
        let (skipped, per_page, position) =
            match position.checked_sub(SMALL_PAGES * self.per_small_page) {
                None => (0, self.per_small_page, position),
                Some(later) => {
                    let per_page = page_size(self.cell_size) / self.cell_size;
                    (SMALL_PAGES, per_page.max(1), later)
                }
            };
        (
            self.pages[skipped + position / per_page] as usize,
            position % per_page,
        )
    }
}

/// The number of cells, in a few KiB, that leaves the least of an allocation unused.
fn cheapest_small_page(cell_size: usize) -> usize {
    let cost =
        |cells: &usize| ((allocated_size(cells * cell_size) + size_of::<Page>()) << 8) / cells;
    let sizes = [2560, 3072, 3584, 4096, 5120, 6144, 7168, 12_288, 14_336].into_iter();
    (sizes.filter(|size| *size <= 4096.max(12 * cell_size)))
        .map(|size| (size / cell_size).max(1))
        .min_by_key(cost)
        .unwrap_or(1)
}

/// A place in a walk from the last cell of the largest size class to the first of the smallest.
#[derive(Clone, Copy)]
pub(super) struct CellCursor {
    cell_size: usize,
    position: usize,
}

impl CellCursor {
    pub(super) const END: Self = Self {
        cell_size: usize::MAX,
        position: 0,
    };

    #[inline]
    pub(super) fn step_back(&mut self) {
        self.position -= 1;
    }
}

/// See the module's description.
#[derive(Default)]
pub(crate) struct Cells {
    pub(super) pages: Slab<Page>,
    /// Those that have cells, by size.
    pub(super) classes: Vec<Class>,
    len: usize,
    used: usize,
    reserved: usize,
    is_snug: bool,
}

impl Clone for Cells {
    fn clone(&self) -> Self {
        let pages = self.pages.clone();
        Self {
            reserved: pages.iter().map(|(_, page)| page.bytes.capacity()).sum(),
            pages,
            classes: self.classes.clone(),
            ..*self
        }
    }
}

impl Cells {
    pub(crate) fn snug() -> Self {
        Self {
            is_snug: true,
            ..Self::default()
        }
    }

    /// No cells, of the same sort.
    pub(super) fn emptied(&self) -> Self {
        Self {
            is_snug: self.is_snug,
            ..Self::default()
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Bytes in live cells.
    pub(crate) fn used(&self) -> usize {
        self.used
    }

    /// Heap bytes, with the unused ends of pages, in constant time.
    pub(crate) fn memory(&self) -> usize {
        self.reserved
            + self.pages.capacity() * size_of::<Page>()
            + self.classes.capacity() * (size_of::<Class>() + size_of::<[u32; 4]>())
    }

    /// The whole cell, which may be longer than its record.
    #[inline]
    pub(crate) fn get(&self, handle: Handle) -> &[u8] {
        let page = &self.pages[page_of(handle)];
        &page.bytes[page.cell(handle)]
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, handle: Handle) -> &mut [u8] {
        let page = &mut self.pages[page_of(handle)];
        let cell = page.cell(handle);
        &mut page.bytes[cell]
    }

    /// The cell that now has this handle, if any. Any number may be asked for.
    #[inline(always)]
    pub(super) fn try_get_mut(&mut self, handle: Handle) -> Option<&mut [u8]> {
        let page = self.pages.get_mut(page_of(handle))?;
        let cell = page.cell(handle);
        page.bytes.get_mut(cell)
    }

    /// That cell, or the first two cache lines of a larger one.
    #[inline(always)]
    pub(crate) fn locate(&self, handle: Handle) -> CacheLines {
        let page = self.pages.get(page_of(handle));
        page.map_or(CacheLines::none(), |page| {
            let Range { start, end } = page.cell(handle);
            let ends = [start, (end - 1).min(start + 64)];
            CacheLines::new(ends.map(|at| page.bytes.as_ptr().wrapping_add(at)))
        })
    }

    /// The bytes of a page, and where a cell begins in them.
    #[inline(always)]
    pub(super) fn in_page(&self, handle: Handle) -> (&[u8], usize) {
        let page = &self.pages[page_of(handle)];
        (&page.bytes, page.cell(handle).start)
    }

    #[inline]
    fn class_number(&self, cell_size: usize) -> Result<usize, usize> {
        self.classes
            .binary_search_by_key(&cell_size, |class| class.cell_size)
    }

    /// A zeroed cell for a record.
    pub(crate) fn allocate(&mut self, len: usize) -> Handle {
        let cell_size = cell_size(len);
        let number = self.class_number(cell_size).unwrap_or_else(|number| {
            self.classes.reserve_exact(1);
            self.classes
                .insert(number, Class::new(cell_size, self.is_snug));
            number
        });
        let class = &mut self.classes[number];
        let has_room =
            |page: &u32| self.pages[*page as usize].bytes.len() + cell_size <= class.page_limit();
        if !class.pages.last().is_some_and(has_room) {
            if self.is_snug && self.pages.len() == self.pages.capacity() {
                self.pages.reserve_exact(1 + self.pages.len() / 4);
            }
            let bytes = Vec::new();
            class.pages.push(self.pages.insert(Page {
                bytes,
                cell_size: cell_size as u32,
                len: 0,
            }) as u32);
        }
        let page = class.pages[class.pages.len() - 1] as usize;
        let Page { bytes, len, .. } = &mut self.pages[page];
        let (offset, place) = (bytes.len(), std::mem::replace(len, *len + 1));
        if offset + cell_size > bytes.capacity() {
            // A class's first page always grows in steps, which keeps small owners small.
            let wanted = match class.pages.len() {
                _ if self.is_snug => {
                    let step = (class.len / SNUG_STEPS).max(1) * cell_size;
                    allocated_size((offset + step).min(class.page_limit()))
                }
                1 => allocated_size(offset + offset / 8 + cell_size).min(page_size(cell_size)),
                _ => page_size(cell_size),
            }
            .max(cell_size);
            self.reserved += wanted - bytes.capacity();
            bytes.reserve_exact(wanted - offset);
        }
        bytes.resize(offset + cell_size, 0);
        class.len += 1;
        self.len += 1;
        self.used += cell_size;
        handle_at(page, place as usize)
    }

    /// Frees a cell. If another record has moved into it, returns the handle that the record had.
    #[must_use = "the moved record must be re-indexed"]
    pub(crate) fn free(&mut self, handle: Handle) -> Option<Handle> {
        let page = page_of(handle);
        let size = self.pages[page].cell_size as usize;
        let offset = place_of(handle) * size;
        let number = self.class_number(size).expect("the cell is live");
        let class = &mut self.classes[number];
        let last_page = class.pages[class.pages.len() - 1] as usize;
        let last_offset = self.pages[last_page].bytes.len() - size;
        if page == last_page {
            self.pages[page].bytes.copy_within(last_offset.., offset);
        } else {
            let (to, from) = self.pages.get2_mut(page, last_page).expect("both are live");
            to.bytes[offset..][..size].copy_from_slice(&from.bytes[last_offset..]);
        }
        let Page { bytes, len, .. } = &mut self.pages[last_page];
        *len -= 1;
        let last = handle_at(last_page, *len as usize) | handle & SECOND;
        bytes.truncate(last_offset);
        self.reserved -= bytes.capacity();
        if bytes.is_empty() {
            self.pages.remove(last_page);
            class.pages.pop();
            // Shrinking takes a walk of the pages, so it is tried once for each halving.
            let len = self.pages.len();
            if self.is_snug && len.is_power_of_two() && len < self.pages.capacity() / 2 {
                self.pages.shrink_to_fit();
            }
        } else {
            if class.pages.len() == 1 && bytes.len() < bytes.capacity() / 4 {
                bytes.shrink_to(allocated_size(bytes.len() * 2));
            }
            self.reserved += bytes.capacity();
        }
        class.len -= 1;
        if class.len == 0 {
            self.classes.remove(number);
        }
        self.len -= 1;
        self.used -= size;
        (last != handle).then_some(last)
    }

    /// The cell that `free` would move into this one's place, or this one.
    pub(crate) fn last_of_class(&self, handle: Handle) -> Handle {
        let size = self.pages[page_of(handle)].cell_size as usize;
        let class = &self.classes[self.class_number(size).expect("the cell is live")];
        let page = class.pages[class.pages.len() - 1] as usize;
        handle_at(page, self.pages[page].len as usize - 1) | handle & SECOND
    }

    /// The cell at `position < len()` in an order that any `allocate` or `free` may change.
    pub(crate) fn nth(&self, mut position: usize) -> Handle {
        for class in &self.classes {
            if position < class.len {
                let (page, before) = class.locate(position);
                return handle_at(page, before);
            }
            position -= class.len;
        }
        unreachable!("the position is below len()")
    }

    /// How many cells a page has, if it exists.
    pub(super) fn page_len(&self, number: usize) -> usize {
        self.pages.get(number).map_or(0, |page| page.len as usize)
    }

    /// The cells of one page, if it exists.
    pub(crate) fn page(&self, number: usize) -> impl DoubleEndedIterator<Item = Handle> + use<> {
        (0..self.page_len(number)).map(move |place| handle_at(number, place))
    }

    /// The cells of the aligned run of `len` places that has this cell, and the handle of its first place.
    /// `len` is a power of two.
    #[inline]
    pub(crate) fn run_around(
        &self,
        handle: Handle,
        len: usize,
    ) -> (Handle, impl Iterator<Item = Handle> + use<>) {
        let (page, first) = (page_of(handle), place_of(handle) & !(len - 1));
        let places = first..(first + len).min(self.page_len(page));
        (
            handle_at(page, first),
            places.map(move |place| handle_at(page, place)),
        )
    }

    /// Moves the cursor past what is gone, and gives the cells of one page that precede it, last first.
    pub(super) fn run_before(
        &self,
        cursor: &mut CellCursor,
    ) -> Option<impl Iterator<Item = Handle> + use<>> {
        let class = self.classes.iter().rfind(|class| {
            class.cell_size < cursor.cell_size
                || (class.cell_size == cursor.cell_size && cursor.position > 0)
        })?;
        let cell_size = class.cell_size;
        let position = if cell_size == cursor.cell_size {
            cursor.position.min(class.len)
        } else {
            class.len
        };
        *cursor = CellCursor {
            cell_size,
            position,
        };
        let (page, before) = class.locate(position - 1);
        Some((0..before + 1).rev().map(move |at| handle_at(page, at)))
    }

    /// Every page's number is below this.
    pub(super) fn page_bound(&self) -> usize {
        self.pages.capacity()
    }

    /// Every cell, in memory order.
    pub(crate) fn handles(&self) -> impl Iterator<Item = Handle> {
        self.pages.iter().flat_map(|(number, _)| self.page(number))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_cell_wastes_at_most_a_sixteenth() {
        for len in 1..100_000 {
            assert!((len..=len + (len / 16).max(1)).contains(&cell_size(len)));
        }
    }

    #[test]
    fn records_survive_moves_and_memory_returns() {
        check_against_a_map(Cells::default());
        check_against_a_map(Cells::snug());
    }

    #[test]
    fn the_smallest_cells_fill_many_pages() {
        for (mut cells, len) in [
            (Cells::default(), 1),
            (Cells::default(), 27),
            (Cells::snug(), 2),
        ] {
            let handles: Vec<_> = (0..140_000).map(|_| cells.allocate(len)).collect();
            assert!(handles.is_sorted_by(|one, next| one < next));
            assert!((0..cells.len()).map(|at| cells.nth(at)).eq(handles));
        }
    }

    fn check_against_a_map(mut cells: Cells) {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut model = BTreeMap::new();
        for step in 0..12_000 {
            if cells.len() == 0 || rng.u8(..10) < if step < 6000 { 8 } else { 1 } {
                let record = vec![rng.u8(..); *rng.choice(&[1, 56, 300, 1000, 1024]).unwrap()];
                let handle = cells.allocate(record.len());
                cells.get_mut(handle)[..record.len()].copy_from_slice(&record);
                assert!(model.insert(handle, record).is_none());
            } else {
                let handle = cells.nth(rng.usize(..cells.len()));
                assert!(
                    cells
                        .get(handle)
                        .starts_with(&model.remove(&handle).unwrap())
                );
                if let Some(moved) = cells.free(handle) {
                    let record = model.remove(&moved).unwrap();
                    model.insert(handle, record);
                }
            }
        }
        assert!(cells.handles().eq(model.keys().copied()));
        while cells.len() > 0 {
            let _ = cells.free(cells.nth(0));
        }
        assert_eq!((cells.used, cells.reserved), (0, 0));
    }
}
