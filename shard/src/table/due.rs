//! The cells of a frozen collection that a snapshot has yet to read.
//!
//! It starts as a bound for each page, and gives a page a bitmap only when a cell other than its last
//! one leaves.

use super::cells::{PLACES, handle_at, page_of, place_of};
use super::{Cells, Handle};
use crate::snapshot::{Charge, MemoryGauge};

/// A bit for each place in a page.
type Bitmap = [u64; PLACES / 64];

#[derive(Default)]
struct Page {
    /// The place after the last cell that is due. So it is zero before the page's number is used again.
    end: usize,
    gone: Option<Box<Bitmap>>,
}

impl Page {
    #[inline]
    fn is_gone(&self, place: usize) -> bool {
        (self.gone.as_ref()).is_some_and(|gone| gone[place / 64] >> (place % 64) & 1 == 1)
    }
}

pub(crate) struct Due {
    pages: Vec<Page>,
    charge: Charge,
}

impl Due {
    pub(crate) fn all(cells: &Cells, gauge: &MemoryGauge) -> Self {
        let page = |number| Page {
            end: cells.page_len(number),
            gone: None,
        };
        let pages: Vec<_> = (0..cells.page_bound()).map(page).collect();
        let charge = gauge.charge(size_of_val(&*pages));
        Self { pages, charge }
    }

    #[inline]
    pub(crate) fn contains(&self, handle: Handle) -> bool {
        let place = place_of(handle);
        (self.pages.get(page_of(handle)))
            .is_some_and(|page| place < page.end && !page.is_gone(place))
    }

    /// Tells whether the cell was due.
    #[inline]
    pub(crate) fn remove(&mut self, handle: Handle) -> bool {
        if !self.contains(handle) {
            return false;
        }
        let (page, place) = (&mut self.pages[page_of(handle)], place_of(handle));
        if place + 1 < page.end {
            let gone = page.gone.get_or_insert_with(|| {
                self.charge.add(size_of::<Bitmap>());
                Box::new([0; _])
            });
            gone[place / 64] |= 1 << (place % 64);
            return true;
        }
        page.end = place;
        while page.end > 0 && page.is_gone(page.end - 1) {
            page.end -= 1;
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
        Some(handle_at(self.pages.len() - 1, page.end - 1))
    }
}
