//! The latest bytes of the stream, in one copy for all replicas. Every block but the last is full,
//! so an offset tells its block. A spool keeps its window in the same way.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub(super) const BLOCK: usize = 16 * 1024;

static STREAM_BYTES: AtomicUsize = AtomicUsize::new(0);
pub(super) static TRANSFER_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The bytes of the backlog, with the stream that replicas have yet to get.
pub(crate) fn stream_memory() -> usize {
    STREAM_BYTES.load(Relaxed)
}

/// The bytes of snapshots that wait for replicas.
pub(crate) fn transfer_memory() -> usize {
    TRANSFER_BYTES.load(Relaxed)
}

/// It does not count against `maxmemory`: evicting for it would only add to the stream.
struct Block(Vec<u8>, &'static AtomicUsize);

impl Block {
    fn new(count: &'static AtomicUsize) -> Self {
        count.fetch_add(BLOCK, Relaxed);
        Self(Vec::with_capacity(BLOCK), count)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.1.fetch_sub(BLOCK, Relaxed);
    }
}

/// A place in one of the overflow's files.
pub(super) struct Shelf {
    pub(super) file: Arc<File>,
    pub(super) position: u64,
}

enum Kept {
    InMemory(Block),
    OnDisk(Shelf),
}

/// Some full blocks in a row.
pub(super) struct Run {
    /// The backlog may be replaced while they are written or read.
    backlog: Arc<()>,
    start: u64,
    pub(super) blocks: usize,
}

impl Run {
    pub(super) fn end(&self) -> u64 {
        self.start + (self.blocks * BLOCK) as u64
    }
}

pub(crate) struct Backlog {
    blocks: VecDeque<Kept>,
    /// How many of them are on the disk.
    shelved: usize,
    identity: Arc<()>,
    /// How many bytes of the stream precede the first one here, and the next one to come.
    start: u64,
    end: u64,
    spare: Option<Block>,
    /// Where the blocks' bytes are counted.
    count: &'static AtomicUsize,
}

impl Default for Backlog {
    fn default() -> Self {
        Self::counted_in(&STREAM_BYTES)
    }
}

impl Backlog {
    pub(super) fn counted_in(count: &'static AtomicUsize) -> Self {
        Self {
            blocks: VecDeque::new(),
            shelved: 0,
            identity: Arc::default(),
            start: 0,
            end: 0,
            spare: None,
            count,
        }
    }

    pub(super) fn at(offset: u64) -> Self {
        Self {
            start: offset,
            end: offset,
            ..Self::default()
        }
    }

    pub(crate) fn start(&self) -> u64 {
        self.start
    }

    pub(crate) fn end(&self) -> u64 {
        self.end
    }

    pub(super) fn push(&mut self, mut bytes: &[u8]) {
        self.end += bytes.len() as u64;
        while !bytes.is_empty() {
            if !matches!(self.blocks.back(), Some(Kept::InMemory(last)) if last.0.len() < BLOCK) {
                let block = self.spare.take().unwrap_or_else(|| Block::new(self.count));
                self.blocks.push_back(Kept::InMemory(block));
            }
            let Some(Kept::InMemory(Block(last, _))) = self.blocks.back_mut() else {
                unreachable!("there is one with room");
            };
            let (first, rest) = bytes.split_at(bytes.len().min(BLOCK - last.len()));
            last.extend_from_slice(first);
            bytes = rest;
        }
    }

    /// Drops the blocks that end by this offset.
    pub(super) fn trim(&mut self, offset: u64) {
        while self.start + BLOCK as u64 <= offset.min(self.end) {
            self.start += BLOCK as u64;
            match self.blocks.pop_front() {
                Some(Kept::InMemory(block)) => self.spare.insert(block).0.clear(),
                _ => self.shelved -= 1,
            }
        }
    }

    /// Appends at most `limit` of the bytes that follow `offset` in memory, and tells how many.
    pub(super) fn copy(&self, offset: u64, limit: usize, out: &mut Vec<u8>) -> usize {
        let len = limit.min((self.end - offset) as usize);
        out.reserve(len);
        let mut at = (offset - self.start) as usize;
        let end = at + len;
        while at < end
            && let Kept::InMemory(block) = &self.blocks[at / BLOCK]
        {
            let piece = &block.0[at % BLOCK..];
            let piece = &piece[..piece.len().min(end - at)];
            out.extend_from_slice(piece);
            at += piece.len();
        }
        len - (end - at)
    }

    pub(super) fn has_shelved(&self) -> bool {
        self.shelved > 0
    }

    fn offset_of(&self, block: usize) -> u64 {
        self.start + (block * BLOCK) as u64
    }

    fn run(&self, first: usize, blocks: usize) -> Run {
        Run {
            backlog: self.identity.clone(),
            start: self.offset_of(first),
            blocks,
        }
    }

    /// Up to `most` blocks in a row that are in memory and cold, with their bytes.
    pub(super) fn cold_run(
        &self,
        is_cold: impl Fn(Range<u64>) -> bool,
        most: usize,
    ) -> Option<(Run, Vec<u8>)> {
        let may_go = |at: &usize| {
            let stretch = self.offset_of(*at)..self.offset_of(at + 1);
            matches!(self.blocks[*at], Kept::InMemory(_))
                && stretch.end <= self.end
                && is_cold(stretch)
        };
        // It looks only among as many as are in memory, from both ends, which is where they are.
        let in_memory = self.blocks.len() - self.shelved;
        let newest = (0..self.blocks.len()).rev().take(in_memory);
        let last = newest.chain((0..in_memory).rev()).find(may_go)?;
        let blocks = (0..=last).rev().take(most).take_while(may_go).count();
        let (run, mut bytes) = (self.run(last + 1 - blocks, blocks), Vec::new());
        self.copy(run.start, blocks * BLOCK, &mut bytes);
        Some((run, bytes))
    }

    /// The first blocks of a stretch that lie together on the disk, and where.
    pub(super) fn shelved_run(&self, stretch: Range<u64>, most: usize) -> Option<(Run, Shelf)> {
        let block_of =
            |offset: u64| (offset.min(self.end).saturating_sub(self.start)) as usize / BLOCK;
        let shelf_of = |at: usize| match self.blocks.get(at)? {
            Kept::OnDisk(shelf) => Some(shelf),
            Kept::InMemory(_) => None,
        };
        let mut blocks = block_of(stretch.start)..block_of(stretch.end);
        let (first, shelf) = blocks.find_map(|at| Some((at, shelf_of(at)?)))?;
        let is_next = |count: &usize| {
            shelf_of(first + count).is_some_and(|next| {
                Arc::ptr_eq(&next.file, &shelf.file)
                    && next.position == shelf.position + (count * BLOCK) as u64
            })
        };
        let limit = most.min(block_of(stretch.end) - first);
        let (file, position) = (shelf.file.clone(), shelf.position);
        Some((
            self.run(first, (0..limit).take_while(is_next).count()),
            Shelf { file, position },
        ))
    }

    /// Puts what `kept` makes of its place in the run for each of its blocks that is still here.
    fn replace(&mut self, run: &Run, kept: impl Fn(usize) -> Kept) {
        for place in (0..run.blocks).filter(|_| Arc::ptr_eq(&run.backlog, &self.identity)) {
            if let Some(ahead) = (run.start + (place * BLOCK) as u64).checked_sub(self.start) {
                let (block, new) = (&mut self.blocks[ahead as usize / BLOCK], kept(place));
                self.shelved += usize::from(matches!(new, Kept::OnDisk(_)));
                self.shelved -=
                    usize::from(matches!(std::mem::replace(block, new), Kept::OnDisk(_)));
            }
        }
    }

    pub(super) fn shelve(&mut self, run: &Run, first: &Shelf) {
        self.replace(run, |place| {
            let (file, position) = (first.file.clone(), first.position + (place * BLOCK) as u64);
            Kept::OnDisk(Shelf { file, position })
        });
    }

    pub(super) fn unshelve(&mut self, run: &Run, bytes: &[u8]) {
        let count = self.count;
        self.replace(run, |place| {
            let mut block = Block::new(count);
            block.0.extend_from_slice(&bytes[place * BLOCK..][..BLOCK]);
            Kept::InMemory(block)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_stretch_that_is_kept_reads_back() {
        let mut rng = fastrand::Rng::with_seed(9);
        let (first, mut whole) = (1000, Vec::new());
        let mut backlog = Backlog::at(first);
        for _ in 0..200 {
            let mut bytes = vec![0; *rng.choice(&[0, 1, 700, BLOCK, 40_000]).unwrap()];
            rng.fill(&mut bytes);
            backlog.push(&bytes);
            whole.extend(bytes);
            let kept = rng.u64(backlog.start()..=backlog.end());
            backlog.trim(kept);
            assert!(kept - backlog.start() < BLOCK as u64);
            let (from, limit) = (rng.u64(kept..=backlog.end()), rng.usize(..50_000));
            let (mut out, rest) = (Vec::new(), &whole[(from - first) as usize..]);
            assert_eq!(backlog.copy(from, limit, &mut out), out.len());
            assert_eq!(out, rest[..limit.min(rest.len())]);
        }
    }
}
