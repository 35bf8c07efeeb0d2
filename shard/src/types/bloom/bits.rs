//! A layer's bits, in two allocations.
//!
//! The allocator rounds a size up by as much as a quarter. So the first allocation has the largest
//! size that is not rounded, and only the small rest is.

use std::ops::Range;

use crate::memory::allocated_size;
use crate::table::prefetch;
use crate::types::frozen::Pages;

/// Below this many bytes, a second allocation saves too little.
const MIN_SPLIT: usize = 1024;

pub(crate) const ARRAYS_PER_LAYER: usize = 2;

#[derive(Clone)]
pub(crate) struct Bits([Box<[u8]>; ARRAYS_PER_LAYER]);

impl Bits {
    pub(crate) fn zeroed(bytes: usize) -> Self {
        let first = if bytes < MIN_SPLIT {
            bytes
        } else {
            let step = 1 << (bytes.ilog2() - 2);
            bytes / step * step
        };
        Self([first, bytes - first].map(|len| vec![0; len].into()))
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.0.iter().map(|part| allocated_size(part.len())).sum()
    }

    /// The part that holds a bit, and the byte in it. There is no branch to mispredict.
    #[inline]
    fn place(&self, bit: usize) -> (usize, usize) {
        let (byte, split) = (bit / 8, self.0[0].len());
        let part = usize::from(byte >= split);
        (part, byte - part * split)
    }

    #[inline]
    pub(super) fn prefetch(&self, bit: usize) {
        let (part, byte) = self.place(bit);
        prefetch(self.0[part].as_ptr().wrapping_add(byte));
    }

    #[inline]
    pub(super) fn get(&self, bit: usize) -> bool {
        let (part, byte) = self.place(bit);
        self.0[part][byte] & 1 << (bit % 8) != 0
    }

    #[inline]
    pub(super) fn set(&mut self, bit: usize) {
        let (part, byte) = self.place(bit);
        self.0[part][byte] |= 1 << (bit % 8);
    }

    pub(super) fn part(&self, number: usize) -> &[u8] {
        &self.0[number]
    }

    /// Call it before a range of bytes of this layer changes.
    pub(super) fn preserve(&self, layer: usize, bytes: Range<usize>, pages: &mut Pages<u8>) {
        for (part, share) in self.shares(bytes).into_iter().enumerate() {
            pages.preserve(ARRAYS_PER_LAYER * layer + part, &self.0[part], share);
        }
    }

    /// Each part's share of a range of bytes.
    fn shares(&self, Range { start, end }: Range<usize>) -> [Range<usize>; 2] {
        let split = self.0[0].len();
        [
            start.min(split)..end.min(split),
            start.saturating_sub(split)..end.saturating_sub(split),
        ]
    }

    pub(super) fn read(&self, bytes: Range<usize>) -> Vec<u8> {
        let [first, second] = self.shares(bytes);
        [&self.0[0][first], &self.0[1][second]].concat()
    }

    pub(crate) fn write(&mut self, bytes: Range<usize>, data: &[u8]) {
        let [first, second] = self.shares(bytes);
        let (front, back) = data.split_at(first.len());
        self.0[0][first].copy_from_slice(front);
        self.0[1][second].copy_from_slice(back);
    }
}
