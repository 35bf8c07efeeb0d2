//! Lists, in two forms.
//!
//! ```text
//! packed: | a header | a run of items |
//! object: a deque of blocks, each a run of items
//! ```
//!
//! An item carries its length on both sides, so either end is reached at once, for two bytes an
//! item. `list-max-listpack-size` bounds a run, and with it what any one change has to move. A list
//! is packed while Redis's listpack would hold it, and again once it has shrunk to half of that.

mod blocks;
mod packed;
mod run;
#[cfg(test)]
mod tests;

use std::iter::once;
use std::ops::Range;

pub(crate) use blocks::List;
use packed::{pack, packed_run};
use run::{Run, encode, encoded_len};

use super::text::{EMPTY_WEIGHT, Item};
use crate::Settings;
use crate::db::Write;
use crate::value::{Object, Stored, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Left,
    Right,
}

impl End {
    fn opposite(self) -> Self {
        match self {
            Self::Left => Self::Right,
            Self::Right => Self::Left,
        }
    }

    /// The `count` places at this end of `0..len`.
    #[inline]
    fn part(self, count: usize, len: usize) -> Range<usize> {
        match self {
            Self::Left => 0..count,
            Self::Right => len - count..len,
        }
    }
}

/// The most that a run holds, unless it is a single item.
#[derive(Clone, Copy)]
struct Limit {
    items: usize,
    /// At most 64 KiB, so that a run's items can be counted in 16 bits.
    bytes: usize,
}

impl Limit {
    #[inline]
    fn of(settings: &Settings) -> Self {
        let (items, bytes) = match settings.list_max_listpack_size {
            items @ 0.. => (items.max(1) as usize, 8192),
            level => (usize::MAX, 2048 << level.unsigned_abs().min(5)),
        };
        Self { items, bytes }
    }

    /// What a shrinking list's listpack must be within to be packed again.
    #[inline]
    fn of_return(settings: &Settings) -> Self {
        let Self { items, bytes } = Self::of(settings);
        let is_counted = settings.list_max_listpack_size >= 0;
        Self {
            items: items / 2,
            bytes: if is_counted { bytes } else { bytes / 2 },
        }
    }

    #[inline]
    fn holds(self, items: usize, bytes: usize) -> bool {
        items <= self.items && bytes <= self.bytes
    }
}

impl Object for List {
    fn memory(&self) -> usize {
        self.heap_bytes()
    }

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn encoding(&self) -> &'static str {
        "quicklist"
    }

    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(self.clone())
    }
}

impl List {
    pub(crate) fn append(&mut self, item: &[u8], settings: &Settings) {
        self.push(End::Right, Item::new(item), Limit::of(settings));
    }

    /// The value that holds these items.
    pub(crate) fn value<'a>(
        items: impl Iterator<Item = &'a [u8]>,
        settings: &Settings,
    ) -> Value<'static> {
        let (mut items, mut bytes, mut len) = (items.map(Item::new).peekable(), Vec::new(), 0);
        let (limit, mut weight) = (Limit::of(settings), EMPTY_WEIGHT);
        while let Some(item) = items.next_if(|item| limit.holds(len + 1, weight + item.weight())) {
            weight += item.weight();
            let start = bytes.len();
            bytes.resize(start + encoded_len(item), 0);
            encode(item, &mut bytes[start..]);
            len += 1;
        }
        let run = Run { bytes: &bytes, len };
        if items.peek().is_none() {
            return Value::packed::<Self>(pack(run));
        }
        let mut list = Self::of(run);
        items.for_each(|item| list.push(End::Right, item, Limit::of(settings)));
        Value::object(list)
    }
}

impl<'a> Stored<'a, List> {
    #[inline]
    pub(crate) fn len(self) -> usize {
        match self {
            Self::Packed(bytes) => packed_run(bytes).len,
            Self::Object(list) => list.len(),
        }
    }

    #[inline]
    pub(crate) fn iter(self) -> impl DoubleEndedIterator<Item = Item<'a>> {
        self.iter_from(0)
    }

    /// The items from `index <= len()` on.
    #[inline]
    pub(crate) fn iter_from(self, index: usize) -> impl DoubleEndedIterator<Item = Item<'a>> {
        let (first, later) = match self {
            Self::Packed(bytes) => (packed_run(bytes).starting_at(index), None),
            Self::Object(list) => {
                let (first, later) = list.runs_from(index);
                (first, Some(later))
            }
        };
        first.chain(later.into_iter().flatten().flatten())
    }

    /// The items, starting at one end.
    #[inline]
    pub(crate) fn walk(self, end: End) -> impl Iterator<Item = Item<'a>> {
        let mut items = self.iter();
        std::iter::from_fn(move || match end {
            End::Left => items.next(),
            End::Right => items.next_back(),
        })
    }
}

impl Write<'_, List> {
    #[inline]
    pub(crate) fn push(&mut self, end: End, item: &[u8]) {
        self.push_items(end, once(Item::new(item)), item.len());
    }

    /// As one command does, which may leave the list packed where one for each item would not.
    #[inline]
    pub(crate) fn push_all<'a>(
        &mut self,
        end: End,
        mut items: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
    ) {
        if items.len() == 1
            && let Some(item) = items.next()
        {
            return self.push(end, item);
        }
        let text = items.clone().map(<[u8]>::len).sum();
        self.push_items(end, items.map(Item::new), text);
    }

    #[inline]
    fn push_items<'a>(
        &mut self,
        end: End,
        items: impl ExactSizeIterator<Item = Item<'a>> + Clone,
        text: usize,
    ) {
        let limit = Limit::of(self.settings());
        if let Some(list) = self.object() {
            return items.for_each(|item| list.push(end, item, limit));
        }
        let index = end.part(0, self.get().len()).start;
        if !self.splice_packed((index, 0), end, items.clone(), text) {
            let list = self.unpack();
            items.for_each(|item| list.push(end, item, limit));
        }
    }

    /// Adds an item before the one at `index`, or with `len()` after the last.
    pub(crate) fn insert(&mut self, index: usize, item: &[u8]) {
        if index == self.get().len() {
            self.push(End::Right, item);
        } else {
            self.splice_item(index, 0, item);
        }
    }

    /// Replaces the item at `index < len()`.
    pub(crate) fn replace(&mut self, index: usize, item: &[u8]) {
        self.splice_item(index, 1, item);
        self.repack();
    }

    /// Drops `count <= len()` items at one end.
    #[inline]
    pub(crate) fn trim(&mut self, end: End, count: usize) {
        if let Some(list) = self.object() {
            list.trim(end, count);
            return self.repack();
        }
        self.trim_packed(end, count);
    }

    /// Removes up to `most` items that equal `unwanted`, starting at `end`, and tells how many.
    pub(crate) fn remove(&mut self, unwanted: &[u8], end: End, most: usize) -> usize {
        let (unwanted, limit) = (Item::new(unwanted), Limit::of(self.settings()));
        if let Some(list) = self.object() {
            let removed = list.remove(unwanted, end, most, limit);
            self.repack();
            return removed;
        }
        let run = packed_run(self.bytes());
        let Some((bytes, removed)) = run.without(unwanted, end, most) else {
            return 0;
        };
        self.set_bytes(&pack(Run {
            bytes: &bytes,
            len: run.len - removed,
        }));
        removed
    }

    fn splice_item(&mut self, index: usize, removed: usize, text: &[u8]) {
        let (item, limit) = (Item::new(text), Limit::of(self.settings()));
        if let Some(list) = self.object() {
            list.splice(index, removed, item, limit);
        } else if !self.splice_packed((index, removed), End::Right, once(item), text.len()) {
            self.unpack().splice(index, removed, item, limit);
        }
    }

    fn unpack(&mut self) -> &mut List {
        self.set_object(List::of(packed_run(self.bytes())))
    }

    #[inline]
    fn repack(&mut self) {
        let limit = Limit::of_return(self.settings());
        if let Some(run) = self.object().and_then(|list| list.only_run_within(limit)) {
            let packed = pack(run);
            self.set_bytes(&packed);
        }
    }
}
