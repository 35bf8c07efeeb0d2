//! The frozen state of a collection whose elements lie in cells, and may be read in any order.
//!
//! A cell is due until the snapshot has read it or its element has been set aside. So a cell that is
//! due holds an element as it was at the start.

use std::collections::BTreeSet;

use super::{Freeze, Queue};
use crate::table::{Cells, Due, Handle, MAX_CELL, store_of};
use crate::types::dict::Element;

pub(crate) struct Elements {
    due: Vec<Due>,
    /// The cells into which long elements have moved while they were due.
    moved: BTreeSet<Handle>,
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
            due: (stores.iter().map(|cells| Due::all(cells, &freeze.gauge))).collect(),
            moved: BTreeSet::new(),
            current: None,
            set_aside: Queue::new(&freeze.gauge),
        }
    }

    /// Call it before a cell is changed or freed.
    #[inline(never)]
    pub(crate) fn preserve(&mut self, handle: Handle, element: Element) {
        let len = element.record_len();
        if self.current == Some(handle) {
            self.preserve_record(handle, || {
                let mut record = vec![0; len];
                element.write(&mut record);
                record
            });
        } else if self.remove(handle) {
            element.write(self.set_aside.push_back(len));
        }
    }

    /// As `preserve`, for an element whose record can be taken over instead of copied.
    pub(crate) fn preserve_record(&mut self, handle: Handle, take: impl FnOnce() -> Vec<u8>) {
        if self.remove(handle) {
            match self.current.take_if(|current| *current == handle) {
                Some(_) => self.set_aside.adopt_front(take()),
                None => self.set_aside.adopt_back(take()),
            }
        }
    }

    /// Call it before an element moves into a cell that has been preserved. A long one is followed
    /// instead of copied.
    pub(crate) fn preserve_moved(&mut self, from: Handle, to: Handle, element: Element) {
        if element.record_len() <= MAX_CELL {
            self.preserve(from, element);
        } else if self.remove(from) {
            self.moved.insert(to);
            self.current = (self.current).map(|current| if current == from { to } else { current });
        }
    }

    #[inline]
    fn remove(&mut self, handle: Handle) -> bool {
        self.due[store_of(handle)].remove(handle) || self.moved.remove(&handle)
    }

    /// Whether the cell is due and its element has not moved.
    #[inline]
    pub(crate) fn is_due(&self, handle: Handle) -> bool {
        self.due[store_of(handle)].contains(handle)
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
            self.current = self.moved.first().copied().or_else(|| choose(self));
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
