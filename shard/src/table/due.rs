//! The cells of a frozen collection that a snapshot has yet to read.
//!
//! It starts as a bound for each page, and gives a page a bitmap only when a cell other than its last
//! one leaves.

use super::cells::{PAGE, handle_at, offset_of, page_of};
use super::{Cells, Handle};
use crate::snapshot::{Charge, MemoryGauge};

/// A bit for each eight bytes of a page.
type Bitmap = [u64; PAGE / 8 / 64];

#[derive(Default)]
struct Page {
    /// The end of the last cell that is due. So it is zero before the page's number is used again.
    end: usize,
    cell_size: usize,
    gone: Option<Box<Bitmap>>,
}

impl Page {
    #[inline]
    fn is_gone(&self, offset: usize) -> bool {
        (self.gone.as_ref()).is_some_and(|gone| gone[offset / 512] >> (offset / 8 % 64) & 1 == 1)
    }
}

pub(crate) struct Due {
    pages: Vec<Page>,
    charge: Charge,
}

impl Due {
    pub(crate) fn all(cells: &Cells, gauge: &MemoryGauge) -> Self {
        let page = |number| {
            let (end, cell_size) = cells.extent(number);
            let gone = None;
            Page {
                end,
                cell_size,
                gone,
            }
        };
        let pages: Vec<_> = (0..cells.page_bound()).map(page).collect();
        let charge = gauge.charge(size_of_val(&*pages));
        Self { pages, charge }
    }

    #[inline]
    pub(crate) fn contains(&self, handle: Handle) -> bool {
        let offset = offset_of(handle);
        (self.pages.get(page_of(handle)))
            .is_some_and(|page| offset < page.end && !page.is_gone(offset))
    }

    /// Tells whether the cell was due.
    #[inline]
    pub(crate) fn remove(&mut self, handle: Handle) -> bool {
        if !self.contains(handle) {
            return false;
        }
        let (page, offset) = (&mut self.pages[page_of(handle)], offset_of(handle));
        if offset + page.cell_size < page.end {
            let gone = page.gone.get_or_insert_with(|| {
                self.charge.add(size_of::<Bitmap>());
                Box::new([0; _])
            });
            gone[offset / 512] |= 1 << (offset / 8 % 64);
            return true;
        }
        page.end = offset;
        while page.end > 0 && page.is_gone(page.end - page.cell_size) {
            page.end -= page.cell_size;
        }
        if page.end == 0 && page.gone.take().is_some() {
            self.charge.remove(size_of::<Bitmap>());
        }
        true
    }

    #[inline]
    pub(crate) fn last(&mut self) -> Option<Handle> {
        while self.pages.pop_if(|page| page.end == 0).is_some() {}
        let page = self.pages.last()?;
        Some(handle_at(self.pages.len() - 1, page.end - page.cell_size))
    }
}
