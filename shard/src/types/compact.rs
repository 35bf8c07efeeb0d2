//! A table of a few hundred elements at most, which has almost no fixed cost and no size classes.
//!
//! ```text
//! word:  | tag: the top 13 bits of the key's hash | chunk: 9 bits | offset in the chunk: 10 bits |
//! chunk: | record | record | ... |   each of an `Element`
//! ```
//!
//! The words are in an order that the owner chooses, and a lookup compares all their tags, many at a
//! time. A record joins the last chunk only if that costs no more than a chunk of its own. So an
//! element never takes more than an allocation would, and a change copies only a short chunk.

use std::ops::RangeInclusive;

use super::dict::Element;
use super::packed::{Gap, varint_len};
use crate::defragmentation::{Defragment, Mover};
use crate::table::{KeyedHash, scan_page};
use crate::{Millis, PackLimits, allocated_size};

const OFFSET_BITS: u32 = 10;
const CHUNK_BITS: u32 = 9;
const PLACE_BITS: u32 = CHUNK_BITS + OFFSET_BITS;
const PLACE_MASK: u32 = (1 << PLACE_BITS) - 1;
/// Only a chunk of one record is longer.
const MAX_SHARED_CHUNK: usize = 2048;
/// A snapshot writes a compact table in one step, and becoming a full one copies it.
pub(crate) const MAX_BYTES: usize = 128 << 10;

type Chunk = Box<[u8]>;

/// The most elements that a compact table holds. Whoever forbids packing gets full tables.
pub(crate) fn max_len(limits: PackLimits) -> usize {
    limits.entries.saturating_mul(4).min(1 << CHUNK_BITS)
}

/// A word without its place.
#[derive(Clone, Copy)]
pub(super) struct Tag(u32);

impl Tag {
    #[inline]
    fn of(hash: u64) -> Self {
        Self((hash >> 32) as u32 & !PLACE_MASK)
    }
}

#[inline]
fn place_of(word: u32) -> (usize, usize) {
    let place = (word & PLACE_MASK) as usize;
    (place >> OFFSET_BITS, place % (1 << OFFSET_BITS))
}

/// See the module's description.
#[derive(Clone)]
pub(crate) struct Compact {
    words: Vec<u32>,
    /// None is empty.
    chunks: Box<[Chunk]>,
    seed: u64,
    /// No deadline is earlier. Keeping it exact would take a walk whenever the earliest one changes.
    deadline_bound: Millis,
    chunk_memory: u32,
    deadlines: u16,
    max_len: u16,
}

impl Compact {
    pub(super) fn new(limits: PackLimits, seed: u64) -> Self {
        Self {
            words: Vec::new(),
            chunks: Box::default(),
            seed,
            deadline_bound: Millis::MAX,
            chunk_memory: 0,
            deadlines: 0,
            max_len: max_len(limits) as u16,
        }
    }

    /// A full table with this seed has the same order of hashes, so a scan goes on in it.
    pub(super) fn seed(&self) -> u64 {
        self.seed
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.words.len()
    }

    /// Heap bytes, in constant time.
    pub(super) fn memory(&self) -> usize {
        allocated_size(self.words.capacity() * size_of::<u32>())
            + allocated_size(size_of_val(&*self.chunks))
            + self.chunk_memory as usize
    }

    #[inline]
    fn element(&self, word: u32) -> Element<'_> {
        let (chunk, offset) = place_of(word);
        Element::read(&self.chunks[chunk][offset..])
    }

    #[inline]
    pub(super) fn nth(&self, position: usize) -> Element<'_> {
        self.element(self.words[position])
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Element<'_>> {
        self.words.iter().map(|word| self.element(*word))
    }

    /// How many elements pass a test that those before any other pass.
    pub(super) fn partition_point(&self, test: impl Fn(Element) -> bool) -> usize {
        (self.words).partition_point(|word| test(self.element(*word)))
    }

    #[inline]
    pub(super) fn tag(&self, key: &[u8]) -> Tag {
        Tag::of(KeyedHash::new(self.seed).of(key))
    }

    /// The key's position, or else what `insert` needs.
    #[inline]
    pub(super) fn find(&self, key: &[u8]) -> Result<usize, Tag> {
        const GROUP: usize = 16;
        let tag = self.tag(key);
        let has_tag = |word: &u32| word & !PLACE_MASK == tag.0;
        let search = |number: usize, group: &[u32]| {
            let is_match = |word: &u32| has_tag(word) && self.element(*word).key == key;
            Some(number * GROUP + group.iter().position(is_match)?)
        };
        let (groups, rest) = self.words.as_chunks::<GROUP>();
        // Without a branch for each word, a group takes a few vector instructions.
        (groups.iter().enumerate())
            .filter(|(_, group)| group.iter().fold(false, |any, word| any | has_tag(word)))
            .find_map(|(number, group)| search(number, group))
            .or_else(|| search(groups.len(), rest))
            .ok_or(tag)
    }

    /// A page of a scan, and the next cursor.
    pub(super) fn scan(&self, cursor: u64, count: usize) -> (Vec<Element<'_>>, u64) {
        let hasher = &KeyedHash::new(self.seed);
        scan_page(cursor, count, self.len(), |hashes: RangeInclusive<u64>| {
            let words = Tag::of(*hashes.start()).0..=Tag::of(*hashes.end()).0 | PLACE_MASK;
            (self.words.iter())
                .filter(move |word| words.contains(word))
                .map(|word| self.element(*word))
                .filter(move |element| hashes.contains(&hasher.of(element.key)))
        })
    }

    /// Whether it can take an element, as a new one or in the place of another.
    #[inline]
    pub(super) fn has_room(&self, element: Element, replaced: Option<usize>) -> bool {
        let freed = replaced.map_or(0, |position| self.nth(position).record_len());
        self.len() + usize::from(replaced.is_none()) <= self.max_len.into()
            && self.chunk_memory as usize + element.record_len() <= MAX_BYTES + freed
    }

    /// Adds an element for which there is room.
    pub(super) fn insert(&mut self, position: usize, tag: Tag, element: Element) {
        let (word, len) = (tag.0 | self.store(element), self.len());
        let room = allocated_size((len + 1) * size_of::<u32>()) / size_of::<u32>();
        self.words.reserve_exact(room - len);
        self.words.insert(position, word);
    }

    /// Puts an element in the place of the one with its key.
    pub(super) fn replace(&mut self, position: usize, element: Element) {
        let (word, old) = (self.words[position], self.nth(position));
        if old.record_len() == element.record_len() {
            self.count_deadline(old.deadline, element.deadline);
            let (chunk, offset) = place_of(word);
            element.write(&mut self.chunks[chunk][offset..]);
        } else {
            self.release(word);
            self.words[position] = word & !PLACE_MASK | self.store(element);
        }
    }

    /// Sets or clears an element's deadline. Those of all elements take too little to need room.
    pub(super) fn set_deadline(&mut self, position: usize, deadline: Option<Millis>) {
        let (element, (chunk, offset)) = (self.nth(position), place_of(self.words[position]));
        let (old, len) = (element.deadline, element.record_len());
        let changed = Element {
            deadline,
            ..element
        };
        if let Some(time) = deadline.filter(|_| old.is_some() && changed.record_len() == len) {
            let start = offset + len - varint_len(time as u64);
            Gap(&mut self.chunks[chunk][start..]).varint(time as u64);
            return self.count_deadline(old, deadline);
        }
        let mut record = vec![0; changed.record_len()];
        changed.write(&mut record);
        self.replace(position, Element::read(&record));
    }

    /// Gives an element another position.
    pub(super) fn reorder(&mut self, from: usize, to: usize) {
        if from < to {
            self.words[from..=to].rotate_left(1);
        } else {
            self.words[to..=from].rotate_right(1);
        }
    }

    pub(super) fn remove(&mut self, position: usize) {
        let word = self.words.remove(position);
        self.release(word);
        if self.len() < self.words.capacity() / 2 {
            self.words = self.words.to_vec();
        }
    }

    /// A time before which no element expires, if any has a deadline.
    pub(super) fn next_deadline(&self) -> Option<Millis> {
        (self.deadlines > 0).then_some(self.deadline_bound)
    }

    /// Removes the first `limit` elements whose deadlines are before `now`, and tells how many.
    pub(super) fn expire(&mut self, now: Millis, limit: usize) -> usize {
        let (before, mut position, mut earliest) = (self.len(), 0, Millis::MAX);
        while position < self.len() {
            let deadline = self.nth(position).deadline.unwrap_or(Millis::MAX);
            if deadline < now && before - self.len() < limit {
                self.remove(position);
            } else {
                (position, earliest) = (position + 1, earliest.min(deadline));
            }
        }
        self.deadline_bound = earliest;
        before - self.len()
    }

    fn count_deadline(&mut self, old: Option<Millis>, new: Option<Millis>) {
        self.deadlines -= u16::from(old.is_some());
        if self.deadlines == 0 {
            self.deadline_bound = Millis::MAX;
        }
        if let Some(deadline) = new {
            self.deadlines += 1;
            self.deadline_bound = self.deadline_bound.min(deadline);
        }
    }

    /// Writes a record, and gives its place.
    fn store(&mut self, element: Element) -> u32 {
        self.count_deadline(None, element.deadline);
        let len = element.record_len();
        let is_worth_joining = |last: &Chunk| {
            last.len() < 1 << OFFSET_BITS
                && last.len() + len <= MAX_SHARED_CHUNK
                && allocated_size(last.len() + len)
                    <= allocated_size(last.len()) + allocated_size(len) + size_of::<Chunk>()
        };
        if !self.chunks.last().is_some_and(is_worth_joining) {
            self.resize_chunks(self.chunks.len() + 1);
        }
        let number = self.chunks.len() - 1;
        let mut bytes = std::mem::take(&mut self.chunks[number]).into_vec();
        let offset = bytes.len();
        bytes.reserve_exact(len);
        bytes.resize(offset + len, 0);
        element.write(&mut bytes[offset..]);
        self.chunk_memory += (allocated_size(offset + len) - allocated_size(offset)) as u32;
        self.chunks[number] = bytes.into();
        (number << OFFSET_BITS | offset) as u32
    }

    /// Cuts a word's record out of its chunk, and follows the records that this moves.
    fn release(&mut self, word: u32) {
        let (element, (number, offset)) = (self.element(word), place_of(word));
        let len = element.record_len();
        self.count_deadline(element.deadline, None);
        let old = std::mem::take(&mut self.chunks[number]);
        self.chunk_memory -= (allocated_size(old.len()) - allocated_size(old.len() - len)) as u32;
        if len < old.len() {
            self.chunks[number] = [&old[..offset], &old[offset + len..]].concat().into();
            self.shift_back(number, offset + len, len);
        } else {
            let last = self.chunks.len() - 1;
            self.chunks.swap(number, last);
            self.resize_chunks(last);
            self.shift_back(last, 0, (last - number) << OFFSET_BITS);
        }
    }

    /// Lowers the places of a chunk's records from an offset on.
    fn shift_back(&mut self, chunk: usize, from: usize, distance: usize) {
        let places = ((chunk << OFFSET_BITS) + from) as u32..((chunk + 1) << OFFSET_BITS) as u32;
        for word in &mut self.words {
            let has_moved = places.contains(&(*word & PLACE_MASK));
            *word -= if has_moved { distance as u32 } else { 0 };
        }
    }

    fn resize_chunks(&mut self, len: usize) {
        let mut chunks = std::mem::take(&mut self.chunks).into_vec();
        chunks.reserve_exact(len.saturating_sub(chunks.len()));
        chunks.resize_with(len, Chunk::default);
        self.chunks = chunks.into();
    }

    #[cfg(test)]
    pub(super) fn check(&self) {
        let lens = || self.chunks.iter().map(|chunk| chunk.len());
        assert!(lens().all(|len| len > 0));
        assert_eq!(
            lens().sum::<usize>(),
            self.iter().map(Element::record_len).sum()
        );
        assert_eq!(self.chunk_memory as usize, lens().map(allocated_size).sum());
        let deadlines = || self.iter().filter_map(|element| element.deadline);
        assert_eq!(deadlines().count(), self.deadlines.into());
        assert!(deadlines().all(|deadline| deadline >= self.deadline_bound));
    }
}

impl Defragment for Compact {
    fn defragment(&mut self, mover: &mut Mover) {
        mover.vec(&mut self.words);
        let mut chunks = std::mem::take(&mut self.chunks).into_vec();
        mover.vec(&mut chunks);
        mover.each(chunks.len(), |mover, at| mover.bytes(&mut chunks[at]));
        self.chunks = chunks.into();
    }
}
