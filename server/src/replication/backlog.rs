//! The latest bytes of the stream, in one copy for all replicas. Every block but the last is full,
//! so an offset tells its block. A spool keeps its window in the same way.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const BLOCK: usize = 16 * 1024;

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

pub(crate) struct Backlog {
    blocks: VecDeque<Block>,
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
            if self.blocks.back().is_none_or(|last| last.0.len() == BLOCK) {
                (self.blocks)
                    .push_back(self.spare.take().unwrap_or_else(|| Block::new(self.count)));
            }
            let last = &mut self.blocks.back_mut().expect("there is one").0;
            let (first, rest) = bytes.split_at(bytes.len().min(BLOCK - last.len()));
            last.extend_from_slice(first);
            bytes = rest;
        }
    }

    /// Drops the blocks that end by this offset.
    pub(super) fn trim(&mut self, offset: u64) {
        while self.start + BLOCK as u64 <= offset.min(self.end) {
            self.start += BLOCK as u64;
            self.spare = self.blocks.pop_front();
            self.spare.iter_mut().for_each(|block| block.0.clear());
        }
    }

    /// Appends at most `limit` of the bytes that follow `offset`, and tells how many.
    pub(super) fn copy(&self, offset: u64, limit: usize, out: &mut Vec<u8>) -> usize {
        let len = limit.min((self.end - offset) as usize);
        out.reserve(len);
        let mut at = (offset - self.start) as usize;
        let end = at + len;
        while at < end {
            let piece = &self.blocks[at / BLOCK].0[at % BLOCK..];
            let piece = &piece[..piece.len().min(end - at)];
            out.extend_from_slice(piece);
            at += piece.len();
        }
        len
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
