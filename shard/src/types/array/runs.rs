//! The indexes of a block's elements, as runs of consecutive ones.
//!
//! ```text
//! run: | how far it starts after the end of the one before, or after 0, as a number | its length: 1 |
//! ```
//!
//! A dense block has one run, so its elements pay nothing for their indexes.

use std::ops::Range;

use super::block::Columns;
use crate::types::packed::{Gap, Reader, varint_len};

/// The most bytes that a run takes.
pub(super) const MAX_RUN: usize = 11;

#[derive(Clone, Copy, Default)]
pub(super) struct Runs<'a> {
    unread: &'a [u8],
    /// That of the last run that was read.
    pub(super) end: u64,
}

impl Iterator for Runs<'_> {
    type Item = Range<u64>;

    #[inline(always)]
    fn next(&mut self) -> Option<Range<u64>> {
        let (gap, len, rest) = match *self.unread {
            [] => return None,
            [gap @ ..0x80, len, ref rest @ ..] => (gap.into(), len, rest),
            [low, high @ ..0x80, len, ref rest @ ..] => {
                (u64::from(high) << 7 | u64::from(low & 0x7f), len, rest)
            }
            _ => {
                let mut reader = Reader::new(self.unread);
                let (gap, len) = (reader.varint(), reader.raw(1)[0]);
                (gap, len, &self.unread[reader.offset()..])
            }
        };
        let start = self.end + gap;
        (self.unread, self.end) = (rest, start + u64::from(len));
        Some(start..self.end)
    }
}

impl<'a> Runs<'a> {
    #[inline]
    pub(super) fn new(unread: &'a [u8]) -> Self {
        Self { unread, end: 0 }
    }

    /// Passes the runs that lie wholly below an index, and tells how many indexes they have.
    #[inline(always)]
    pub(super) fn pass(&mut self, index: u64) -> usize {
        const LOW_BYTES: u64 = 0x00ff_00ff_00ff_00ff;
        let total = |lanes: u64| (lanes & LOW_BYTES).wrapping_mul(0x0001_0001_0001_0001) >> 48;
        let mut passed = 0;
        loop {
            // Four runs after short gaps are one word.
            if let Some((word, rest)) = self.unread.split_first_chunk()
                && let word = u64::from_le_bytes(*word)
                && word & 0x0080_0080_0080_0080 == 0
                && let end = self.end + total(word) + total(word >> 8)
                && end <= index
            {
                (self.unread, self.end, passed) = (rest, end, passed + total(word >> 8));
                continue;
            }
            let mut ahead = *self;
            let Some(run) = ahead.next().filter(|run| run.end <= index) else {
                return passed as usize;
            };
            (*self, passed) = (ahead, passed + (run.end - run.start));
        }
    }

    /// After `pass`, how many of the next run's indexes are below that index.
    #[inline]
    pub(super) fn begun(mut self, index: u64) -> usize {
        (self.next()).map_or(0, |run| index.saturating_sub(run.start) as usize)
    }
}

/// Appends ascending runs, joining those that touch.
struct Writer<'a> {
    out: &'a mut Columns,
    /// That of the last run in `out`.
    end: u64,
    pending: Range<u64>,
}

impl<'a> Writer<'a> {
    #[inline]
    fn new(out: &'a mut Columns, end: u64) -> Self {
        let pending = end..end;
        Self { out, end, pending }
    }

    #[inline]
    fn push(&mut self, run: Range<u64>) {
        if run.is_empty() {
            return;
        }
        if run.start != self.pending.end {
            self.flush();
            self.pending.start = run.start;
        }
        self.pending.end = run.end;
    }

    #[inline]
    fn flush(&mut self) {
        let Range { start, end } = self.pending;
        if start < end {
            let (gap, mut run) = (start - self.end, [0; MAX_RUN]);
            Gap(&mut run).varint(gap).raw(&[(end - start) as u8]);
            // A copy of a fixed length takes no call. The columns have room for the longest runs.
            let len = self.out.len() + varint_len(gap) + 1;
            append(self.out, &run);
            self.out.truncate(len);
            self.end = end;
        }
    }
}

/// Appends the runs with all of `range` in them, or with none of it.
#[inline]
pub(super) fn write_changed(runs: &[u8], range: Range<u64>, is_filled: bool, out: &mut Columns) {
    let mut rest = Runs::new(runs);
    rest.pass(range.start.saturating_sub(1));
    append(out, &runs[..runs.len() - rest.unread.len()]);
    let (mut writer, mut above) = (Writer::new(out, rest.end), 0..0);
    for run in &mut rest {
        writer.push(run.start..run.end.min(range.start));
        if run.end > range.end {
            above = run.start.max(range.end)..run.end;
            break;
        }
    }
    if is_filled {
        writer.push(range);
    }
    writer.push(above);
    writer.flush();
    append(out, rest.unread);
}

/// Appends the runs of two blocks as those of one.
pub(super) fn write_joined(lower: &[u8], upper: &[u8], out: &mut Columns) {
    let mut writer = Writer::new(out, 0);
    (Runs::new(lower).chain(Runs::new(upper))).for_each(|run| writer.push(run));
    writer.flush();
}

#[inline]
pub(super) fn append(out: &mut Columns, bytes: &[u8]) {
    (out.try_extend_from_slice(bytes)).expect("a block's limits bound its columns");
}
