//! A string that is written a block at a time.
//!
//! LZF blocks that were compressed apart can be joined. But their total size comes first, so one pass
//! measures it and another writes. The second is spared the work for as many blocks as can be kept.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;

use super::Writer;
use crate::rdb::lzf;
use crate::rdb::wire::COMPRESSED;
use crate::snapshot::Charge;
use crate::types::frozen::Freeze;

/// If this many steps' worth from its start does not shrink, a string is taken to be incompressible.
/// As much output may always be kept.
const SAMPLE_STEPS: usize = 16;
/// Beyond that, the output that is kept is at most this part of the string.
const KEPT_PART: usize = 32;
const MAX_LITERALS: usize = 32;

enum Pass {
    Measuring { read: usize, size: usize },
    Compressed,
    Plain,
}

pub(super) struct LongString {
    /// Those that have yet to be written.
    blocks: Range<usize>,
    len: usize,
    sample: usize,
    pass: Pass,
    measured: usize,
    /// The first of `blocks`, compressed.
    kept: VecDeque<Vec<u8>>,
    charge: Charge,
}

fn compress(block: &[u8]) -> Vec<u8> {
    // At worst every run of bytes to copy gains a head.
    let most = block.len() + block.len().div_ceil(MAX_LITERALS);
    lzf::compress(block, most).expect("the output has room")
}

impl LongString {
    pub(super) fn begin(
        blocks: Range<usize>,
        len: usize,
        freeze: &Freeze,
        out: &mut Writer,
    ) -> Self {
        let pass = if out.may_compress(len) {
            Pass::Measuring { read: 0, size: 0 }
        } else {
            out.count(len);
            Pass::Plain
        };
        Self {
            blocks,
            len,
            sample: SAMPLE_STEPS * freeze.step,
            pass,
            measured: 0,
            kept: VecDeque::new(),
            charge: freeze.gauge.charge(0),
        }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.blocks.is_empty()
    }

    pub(super) fn first_needed(&self) -> usize {
        self.blocks.start
    }

    /// Handles one block, and tells how many bytes it read.
    pub(super) fn advance<'a>(
        &mut self,
        block: impl Fn(usize) -> Cow<'a, [u8]>,
        out: &mut Writer,
    ) -> usize {
        if let Pass::Measuring { read, size } = self.pass {
            let block = block(self.blocks.start + self.measured);
            self.measure(&block, (read, size), out);
            return block.len();
        }
        self.blocks.start += 1;
        if let Some(kept) = self.kept.pop_front() {
            self.charge.remove(kept.len());
            out.raw(&kept);
            return kept.len();
        }
        let block = block(self.blocks.start - 1);
        match self.pass {
            Pass::Compressed => out.raw(&compress(&block)),
            _ => out.raw(&block),
        };
        block.len()
    }

    fn measure(&mut self, block: &[u8], (read, size): (usize, usize), out: &mut Writer) {
        let compressed = compress(block);
        let (read, size) = (read + block.len(), size + compressed.len());
        self.measured += 1;
        if size <= self.sample.max(self.len / KEPT_PART) {
            // A copy, because the compressor's buffer is as large as the block.
            self.kept.push_back(compressed[..].into());
            self.charge.add(compressed.len());
        }
        self.pass = if size + 8 >= read && read >= self.sample.min(self.len) {
            self.kept.clear();
            self.charge.set(0);
            out.count(self.len);
            Pass::Plain
        } else if read == self.len {
            out.raw(&[COMPRESSED]).count(size).count(self.len);
            Pass::Compressed
        } else {
            Pass::Measuring { read, size }
        };
    }
}
