//! A series' samples, in chunks that are ordered by time.
//!
//! A new sample goes to the last chunk. Any other change replaces its chunk, and halves it if it has
//! outgrown the chunk size. A chunk's allocation grows with its contents.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Bound, Range, RangeInclusive};

use super::chunk::{Chunk, Tail};
use super::{Encoding, Sample};
use crate::defragmentation::{Defragment, Mover};
use crate::memory::allocated_size;
use crate::types::frozen::{Freeze, Frozen, Originals};

/// A forward scan decodes this many samples at a time.
const RUN: usize = 256;

pub(crate) struct Samples {
    chunks: VecDeque<Chunk>,
    len: usize,
    /// Of all chunks.
    heap_bytes: usize,
    /// The last chunk's tail before its last sample, if known. A counter changes that sample often.
    undo: Option<Tail>,
    pub(crate) chunk_size: usize,
    pub(crate) encoding: Encoding,
    /// By the times of their first samples.
    frozen: Frozen<Originals<u64, Chunk>>,
}

impl Clone for Samples {
    fn clone(&self) -> Self {
        let mut copy = Self::new(self.chunk_size, self.encoding);
        copy.chunks.reserve_exact(self.chunks.len());
        (self.chunks.iter()).for_each(|chunk| copy.push_chunk(chunk.clone()));
        copy
    }
}

impl Samples {
    pub(crate) fn new(chunk_size: usize, encoding: Encoding) -> Self {
        Self {
            chunks: VecDeque::new(),
            len: 0,
            heap_bytes: 0,
            undo: None,
            chunk_size,
            encoding,
            frozen: Frozen::default(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn chunks(&self) -> &VecDeque<Chunk> {
        &self.chunks
    }

    #[inline]
    pub(crate) fn last(&self) -> Option<Sample> {
        Some(self.chunks.back()?.tail.last)
    }

    #[inline]
    pub(super) fn memory(&self) -> usize {
        self.heap_bytes + allocated_size(self.chunks.capacity() * size_of::<Chunk>())
    }

    /// The positions of the chunks that may have samples of these times.
    fn overlapping(&self, times: &RangeInclusive<u64>) -> Range<usize> {
        let start = (self.chunks).partition_point(|chunk| chunk.tail.last.time < *times.start());
        let end = (self.chunks).partition_point(|chunk| chunk.first.time <= *times.end());
        start..if times.is_empty() { start } else { end }
    }

    pub(super) fn get(&self, time: u64) -> Option<f64> {
        let found = self.last().filter(|last| last.time == time).or_else(|| {
            let chunk = self.chunks.range(self.overlapping(&(time..=time))).next()?;
            chunk.iter().find(|sample| sample.time >= time)
        });
        found.filter(|it| it.time == time).map(|it| it.value)
    }

    /// Shows runs of the samples of these times while `visit` says so, and tells whether it always did.
    pub(super) fn scan(
        &self,
        times: RangeInclusive<u64>,
        is_reverse: bool,
        visit: &mut dyn FnMut(&[Sample]) -> bool,
    ) -> bool {
        let (mut chunks, mut run) = (self.chunks.range(self.overlapping(&times)), Vec::new());
        let mut read = |chunk: &Chunk| {
            run.clear();
            run.reserve(chunk.len().min(if is_reverse { usize::MAX } else { RUN }));
            for sample in chunk.iter() {
                if sample.time > *times.end() {
                    break;
                } else if sample.time >= *times.start() {
                    run.push(sample);
                }
                if run.len() == RUN && !is_reverse {
                    if !visit(&run) {
                        return false;
                    }
                    run.clear();
                }
            }
            if is_reverse {
                run.reverse();
            }
            run.is_empty() || visit(&run)
        };
        match is_reverse {
            false => chunks.all(read),
            true => chunks.rev().all(&mut read),
        }
    }

    /// Appends a sample that is later than all others.
    #[inline]
    pub(super) fn push(&mut self, sample: Sample) {
        if !self.extend_last(sample) {
            self.push_chunk(Chunk::new(sample, self.encoding));
        }
    }

    #[inline]
    fn extend_last(&mut self, sample: Sample) -> bool {
        let Some(chunk) = self.chunks.back_mut() else {
            return false;
        };
        if let Some(originals) = self.frozen.if_frozen() {
            originals.preserve(&chunk.first.time, || Some(chunk.clone()));
        }
        let (before, tail) = (chunk.heap_bytes(), chunk.tail);
        let fits = chunk.push(sample, self.chunk_size);
        self.heap_bytes += chunk.heap_bytes() - before;
        self.len += usize::from(fits);
        self.undo = fits.then_some(tail);
        fits
    }

    /// Appends a chunk that is later than all others.
    pub(crate) fn push_chunk(&mut self, chunk: Chunk) {
        self.splice(self.chunks.len()..self.chunks.len(), vec![chunk]);
    }

    /// Stores a sample of any time, in the place of one that has that time.
    pub(super) fn set(&mut self, sample: Sample) {
        self.merge(sample, |_| Some(sample));
    }

    /// Stores a sample of any time, and tells whether it has. `merge` is as for `Chunk::with`.
    pub(super) fn merge(&mut self, sample: Sample, merge: impl Fn(f64) -> Option<Sample>) -> bool {
        let Some(last) = self.last().filter(|last| last.time >= sample.time) else {
            self.push(sample);
            return true;
        };
        if let Some((undo, chunk)) = self.undo.zip(self.chunks.back_mut())
            && last.time == sample.time
        {
            let Some(merged) = merge(last.value) else {
                return false;
            };
            if let Some(originals) = self.frozen.if_frozen() {
                originals.preserve(&chunk.first.time, || Some(chunk.clone()));
            }
            chunk.rewind(undo);
            self.len -= 1;
            self.push(merged);
            return true;
        }
        let at = (self.chunks).partition_point(|chunk| chunk.first.time <= sample.time);
        let at = at.saturating_sub(1);
        let Some(new) = self.chunks[at].with(sample, merge, self.chunk_size) else {
            return false;
        };
        if new.tail.size(self.encoding) <= self.chunk_size {
            self.replace(at, new);
        } else {
            let (samples, mut halves) = (Vec::from_iter(new.iter()), Vec::new());
            self.pack_halves(&samples, &mut halves);
            self.splice(at..at + 1, halves);
        }
        true
    }

    /// A copy with further samples, none of which is later than the last.
    pub(crate) fn with_all(&self, further: BTreeMap<u64, f64>) -> Self {
        let mut all = Self::new(self.chunk_size, self.encoding);
        let mut further = further.into_iter().peekable();
        for sample in self.chunks.iter().flat_map(Chunk::iter) {
            while let Some((time, value)) = further.next_if(|(time, _)| *time < sample.time) {
                all.push(Sample { time, value });
            }
            let same = further.next_if(|(time, _)| *time == sample.time);
            all.push(same.map_or(sample, |(time, value)| Sample { time, value }));
        }
        all
    }

    /// Removes the samples of these times, and tells how many they were.
    pub(super) fn remove(&mut self, times: RangeInclusive<u64>) -> usize {
        let (places, before, mut kept) = (self.overlapping(&times), self.len, Vec::new());
        for chunk in self.chunks.range(places.clone()) {
            if !times.contains(&chunk.first.time) || !times.contains(&chunk.tail.last.time) {
                let rest = Vec::from_iter(chunk.iter().filter(|it| !times.contains(&it.time)));
                if rest.len() == chunk.len() {
                    return 0;
                }
                self.pack(&rest, &mut kept);
            }
        }
        self.splice(places, kept);
        before - self.len
    }

    /// Drops the chunks that have only earlier samples.
    #[inline]
    pub(super) fn drop_chunks_before(&mut self, time: u64) {
        let is_old = |chunk: &Chunk| chunk.tail.last.time < time;
        if self.chunks.front().is_some_and(is_old) {
            self.splice(0..self.chunks.partition_point(is_old), Vec::new());
        }
    }

    pub(super) fn count_before(&self, time: u64) -> usize {
        let earlier = self.chunks.iter().take_while(|it| it.first.time < time);
        let count = |chunk: &Chunk| chunk.iter().take_while(|it| it.time < time).count();
        earlier.map(count).sum()
    }

    fn pack(&self, samples: &[Sample], chunks: &mut Vec<Chunk>) {
        let Some((first, rest)) = samples.split_first() else {
            return;
        };
        let mut chunk = Chunk::new(*first, self.encoding);
        if (rest.iter()).all(|sample| chunk.push(*sample, self.chunk_size)) {
            return chunks.push(chunk);
        }
        self.pack_halves(samples, chunks);
    }

    fn pack_halves(&self, samples: &[Sample], chunks: &mut Vec<Chunk>) {
        let (earlier, later) = samples.split_at(samples.len() / 2);
        self.pack(earlier, chunks);
        self.pack(later, chunks);
    }

    /// As `splice` of one chunk for another, which moves none of the rest.
    fn replace(&mut self, at: usize, new: Chunk) {
        self.undo = None;
        let (first, old) = (new.first.time, &mut self.chunks[at]);
        self.len = self.len + new.len() - old.len();
        self.heap_bytes = self.heap_bytes + new.heap_bytes() - old.heap_bytes();
        let old = std::mem::replace(old, new);
        if let Some(originals) = self.frozen.if_frozen() {
            originals.preserve(&{ old.first.time }, || Some(old));
            originals.preserve(&first, || None);
        }
    }

    fn splice(&mut self, places: Range<usize>, chunks: Vec<Chunk>) {
        self.undo = None;
        for old in self.chunks.drain(places.clone()) {
            (self.len, self.heap_bytes) =
                (self.len - old.len(), self.heap_bytes - old.heap_bytes());
            if let Some(originals) = self.frozen.if_frozen() {
                originals.preserve(&{ old.first.time }, || Some(old));
            }
        }
        let len = self.chunks.len() + chunks.len();
        if len > self.chunks.capacity() {
            self.chunks.reserve_exact(chunks.len() + len / 4);
        } else if len < self.chunks.capacity() / 2 {
            self.chunks.shrink_to(len + len / 4);
        }
        for (place, new) in (places.start..).zip(chunks) {
            (self.len, self.heap_bytes) =
                (self.len + new.len(), self.heap_bytes + new.heap_bytes());
            if let Some(originals) = self.frozen.if_frozen() {
                originals.preserve(&new.first.time, || None);
            }
            self.chunks.insert(place, new);
        }
    }

    pub(crate) fn freeze(&mut self, freeze: &Freeze) {
        let last = self.chunks.back().map(|chunk| &chunk.first.time);
        self.frozen = Frozen::new(Originals::new(last, Chunk::heap_bytes, freeze));
    }

    /// As `Originals::read`.
    pub(crate) fn read_frozen(&mut self, mut visit: impl FnMut(Option<&Chunk>) -> bool) -> bool {
        let originals = self.frozen.get_mut();
        let start = match originals.unread().0 {
            Bound::Excluded(read) => self.chunks.partition_point(|it| it.first.time <= read),
            _ => 0,
        };
        let live = self.chunks.range(start..).map(|it| (&it.first.time, it));
        originals.read(live, |_, chunk| visit(chunk))
    }

    pub(crate) fn thaw(&mut self) -> Box<dyn Send> {
        Box::new(self.frozen.thaw())
    }
}

impl Defragment for Samples {
    fn defragment(&mut self, mover: &mut Mover) {
        mover.deque(&mut self.chunks);
        mover.each(self.chunks.len(), |mover, at| {
            self.chunks[at].defragment(mover)
        });
    }
}
