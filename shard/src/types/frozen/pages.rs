//! The frozen state of some arrays, which are read a page at a time.
//!
//! Writes to a filter or a bitmap are small and scattered, so copying each page that they touch
//! would soon copy everything. A page keeps a log of its old words, until a copy is smaller.

use std::borrow::Cow;
use std::ops::Range;

use super::{Freeze, Frozen};
use crate::snapshot::Charge;

/// A value whose bulk is arrays.
pub(crate) trait Paged {
    type Word: Copy + Default + Send + 'static;

    /// `None` past the last one.
    fn array(&self, number: usize) -> Option<&[Self::Word]>;

    fn pages(&self) -> &Frozen<Pages<Self::Word>>;

    fn pages_mut(&mut self) -> &mut Frozen<Pages<Self::Word>>;

    fn freeze_arrays(&mut self, freeze: &Freeze) {
        let lens = (0..).map_while(|number| Some(self.array(number)?.len()));
        *self.pages_mut() = Frozen::new(Pages::new(lens, freeze));
    }

    fn frozen_page(&self, number: usize) -> Cow<'_, [Self::Word]> {
        (self.pages().get()).read(number, |array| self.array(array).unwrap_or_default())
    }
}

#[derive(Clone)]
enum Page<T> {
    /// Places with the words that they had, oldest first.
    Logged(Vec<(u16, T)>),
    Copied(Vec<T>),
}

impl<T> Page<T> {
    fn memory(&self) -> usize {
        match self {
            Self::Logged(log) => log.capacity() * size_of::<(u16, T)>(),
            Self::Copied(words) => words.capacity() * size_of::<T>(),
        }
    }
}

#[derive(Clone, Copy)]
struct Array {
    first_page: usize,
    len: usize,
}

/// Pages are numbered through all arrays.
pub(crate) struct Pages<T> {
    /// A page has `1 << shift` words.
    shift: u32,
    arrays: Vec<Array>,
    pages: Vec<Page<T>>,
    /// The pages before this one are not needed any more.
    first_due: usize,
    charge: Charge,
}

impl<T: Copy + Default> Pages<T> {
    pub(crate) fn new(lens: impl IntoIterator<Item = usize>, freeze: &Freeze) -> Self {
        let shift = (freeze.step / 2 / size_of::<T>()).clamp(1, 1 << 16).ilog2();
        let mut total = 0;
        let array = |len: usize| {
            let first_page = total;
            total += len.div_ceil(1 << shift);
            Array { first_page, len }
        };
        Self {
            shift,
            arrays: lens.into_iter().map(array).collect(),
            pages: vec![Page::Logged(Vec::new()); total],
            first_due: 0,
            charge: freeze.gauge.charge(total * size_of::<Page<T>>()),
        }
    }

    /// Call it before these words of an array change, or are cut off. `live` is the whole array.
    #[inline(never)]
    pub(crate) fn preserve(&mut self, array: usize, live: &[T], words: Range<usize>) {
        let Some(&Array { first_page, len }) = self.arrays.get(array) else {
            return;
        };
        let (mut start, end) = (words.start, words.end.min(len).min(live.len()));
        while start < end {
            let (nth, page_len) = (start >> self.shift, 1 << self.shift);
            let (number, words) = (first_page + nth, start..end.min((nth + 1) * page_len));
            start = words.end;
            let before = self.pages[number].memory();
            match &mut self.pages[number] {
                _ if number < self.first_due => continue,
                Page::Copied(_) => continue,
                Page::Logged(log)
                    if 2 * (log.len() + words.len()) * size_of::<(u16, T)>()
                        <= page_len * size_of::<T>() =>
                {
                    log.extend(words.map(|at| ((at & (page_len - 1)) as u16, live[at])));
                }
                Page::Logged(_) => {
                    self.pages[number] = Page::Copied(self.read(number, |_| live).into_owned());
                }
            }
            self.charge.add(self.pages[number].memory());
            self.charge.remove(before);
        }
    }

    /// The pages of some arrays, and how many words those have.
    pub(crate) fn extent(&self, arrays: Range<usize>) -> (Range<usize>, usize) {
        let start =
            |array| (self.arrays.get(array)).map_or(self.pages.len(), |a: &Array| a.first_page);
        let pages = start(arrays.start)..start(arrays.end);
        let len = self.arrays[arrays].iter().map(|array| array.len).sum();
        (pages, len)
    }

    /// The array that a page is in, and its words there.
    fn locate(&self, number: usize) -> (usize, Range<usize>) {
        let array = (self.arrays).partition_point(|array| array.first_page <= number) - 1;
        let Array { first_page, len } = self.arrays[array];
        let start = (number - first_page) << self.shift;
        (array, start..len.min(start + (1 << self.shift)))
    }

    /// A page as it was. `live` gives an array as it is; what that lacks counts as zeros.
    pub(crate) fn read<'a>(
        &'a self,
        number: usize,
        live: impl FnOnce(usize) -> &'a [T],
    ) -> Cow<'a, [T]> {
        let log = match &self.pages[number] {
            Page::Copied(words) => return words.into(),
            Page::Logged(log) => log,
        };
        let (array, range) = self.locate(number);
        let live = live(array);
        let live = &live[range.start.min(live.len())..range.end.min(live.len())];
        if log.is_empty() && live.len() == range.len() {
            return live.into();
        }
        let mut words = live.to_vec();
        words.resize(range.len(), T::default());
        for &(at, word) in log.iter().rev() {
            words[usize::from(at)] = word;
        }
        words.into()
    }

    /// The pages before this one will not be read again.
    pub(crate) fn release_before(&mut self, number: usize) {
        while self.first_due < number {
            let page = std::mem::replace(&mut self.pages[self.first_due], Page::Logged(Vec::new()));
            self.charge.remove(page.memory());
            self.first_due += 1;
        }
    }
}

impl<T: Copy + Default> Frozen<Pages<T>> {
    /// Call it before one word changes.
    #[inline(always)]
    pub(crate) fn preserve(&mut self, array: usize, live: &[T], at: usize) {
        if let Some(pages) = self.if_frozen() {
            pages.preserve(array, live, at..at + 1);
        }
    }
}
