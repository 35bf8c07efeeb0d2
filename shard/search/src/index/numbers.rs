//! The values of one NUMERIC or GEO field: by document, and in order.

use std::ops::{Bound, RangeBounds};

use foldhash::HashMap;

use super::DocumentId;
use super::pages::Pages;
use super::sorted::{Place, SortedList};

/// NaN, which no field holds, for a document that has none.
#[derive(Clone, Copy)]
struct First(f64);

impl Default for First {
    fn default() -> Self {
        Self(f64::NAN)
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Entry {
    number: f64,
    document: DocumentId,
}

impl Entry {
    #[inline]
    fn precedes(&self, number: f64, document: DocumentId) -> bool {
        (self.number, self.document) < (number, document)
    }
}

#[derive(Default)]
pub(crate) struct NumberColumn {
    firsts: Pages<First>,
    further: HashMap<DocumentId, Box<[f64]>>,
    further_len: usize,
    sorted: SortedList<Entry>,
}

impl NumberColumn {
    pub(super) fn insert(&mut self, document: DocumentId, numbers: &[f64]) {
        let [first, further @ ..] = numbers else {
            return;
        };
        self.firsts[document] = First(*first);
        if !further.is_empty() {
            self.further.insert(document, further.into());
            self.further_len += further.len();
        }
        for &number in numbers {
            (self.sorted).insert(Entry { number, document }, |it| {
                it.precedes(number, document)
            });
        }
    }

    pub(super) fn remove(&mut self, document: DocumentId) {
        let Some(first) = self.first(document) else {
            return;
        };
        self.firsts.take(document);
        let further = self.further.remove(&document).unwrap_or_default();
        self.further_len -= further.len();
        for &number in further.iter().chain([&first]) {
            self.sorted.remove(|it| it.precedes(number, document));
        }
    }

    #[inline]
    pub(crate) fn first(&self, document: DocumentId) -> Option<f64> {
        (self.firsts.get(document).map(|it| it.0)).filter(|it| !it.is_nan())
    }

    #[inline]
    pub(crate) fn any(&self, document: DocumentId, test: impl Fn(f64) -> bool) -> bool {
        let further = || self.further.get(&document).into_iter().flatten();
        self.first(document).is_some_and(|first| {
            test(first) || self.further_len > 0 && further().any(|it| test(*it))
        })
    }

    fn places(&self, range: &impl RangeBounds<f64>) -> (Place, Place) {
        let (from, to) = (range.start_bound(), range.end_bound());
        (
            (self.sorted).place(|it| !(from, Bound::Unbounded).contains(&{ it.number })),
            (self.sorted).place(|it| (Bound::Unbounded, to).contains(&{ it.number })),
        )
    }

    /// 0 only if there are none.
    pub(crate) fn estimate(&self, range: &impl RangeBounds<f64>) -> usize {
        let (start, end) = self.places(range);
        SortedList::<Entry>::estimate(start, end)
    }

    /// A document comes once for each of its values.
    #[inline]
    pub(crate) fn visit(
        &self,
        range: &impl RangeBounds<f64>,
        mut visit: impl FnMut(f64, DocumentId),
    ) {
        let (start, end) = self.places(range);
        for chunk in self.sorted.between(start, end) {
            chunk.iter().for_each(|it| visit(it.number, it.document));
        }
    }

    pub(super) fn len(&self) -> usize {
        self.sorted.len()
    }

    pub(super) fn memory(&self) -> usize {
        self.firsts.memory()
            + self.sorted.memory()
            + self.further.capacity() * size_of::<(DocumentId, Box<[f64]>)>()
            + self.further_len * size_of::<f64>()
    }
}
