//! The frozen state of a collection whose elements lie in cells, and may be read in any order.
//!
//! A cell is due until the snapshot has read it or its element has been set aside. So a cell that is
//! due holds what it held at the start.

use super::{Freeze, Queue};
use crate::table::{Cells, Due, Handle};
use crate::types::dict::Element;

/// The bit of a handle that selects the second of two stores.
const SECOND: Handle = 1 << 39;

pub(crate) struct Elements {
    due: Vec<Due>,
    /// The cell that is being read, which may take several steps. Without one, the element being
    /// read is the first that was set aside.
    current: Option<Handle>,
    set_aside: Queue,
}

/// Where the element that is being read is.
pub(crate) enum Found<'a> {
    InPlace(Handle),
    SetAside(Element<'a>),
}

impl Elements {
    pub(crate) fn new(stores: &[Cells], freeze: &Freeze) -> Self {
        Self {
            due: (stores.iter().map(|cells| Due::all(cells, &freeze.meter))).collect(),
            current: None,
            set_aside: Queue::new(&freeze.meter),
        }
    }

    /// Call it before a cell is changed, moved or freed.
    #[inline(never)]
    pub(crate) fn preserve(&mut self, handle: Handle, element: Element) {
        if self.remove(handle) {
            let len = element.record_len();
            element.write(match self.current.take_if(|current| *current == handle) {
                Some(_) => self.set_aside.push_front(len),
                None => self.set_aside.push_back(len),
            });
        }
    }

    #[inline]
    fn remove(&mut self, handle: Handle) -> bool {
        self.due[usize::from(handle & SECOND != 0)].remove(handle & !SECOND)
    }

    #[inline]
    pub(crate) fn is_due(&self, handle: Handle) -> bool {
        self.due[usize::from(handle & SECOND != 0)].contains(handle & !SECOND)
    }

    /// The last cell of the first store that is due.
    #[inline]
    pub(crate) fn last_due(&mut self) -> Option<Handle> {
        self.due[0].last()
    }

    /// The same element until `advance`. If a new one is needed, `choose` may give a cell that is due.
    #[inline]
    pub(crate) fn current(
        &mut self,
        choose: impl FnOnce(&mut Self) -> Option<Handle>,
    ) -> Option<Found<'_>> {
        if self.current.is_none() && self.set_aside.front().is_none() {
            self.current = choose(self);
        }
        Some(match self.current {
            Some(handle) => Found::InPlace(handle),
            None => Found::SetAside(Element::read(self.set_aside.front()?)),
        })
    }

    #[inline]
    pub(crate) fn advance(&mut self) {
        if let Some(handle) = self.current.take() {
            self.remove(handle);
        } else if let Some(record) = self.set_aside.front() {
            self.set_aside.pop_front(Element::read(record).record_len());
        }
    }
}
