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
    reader: Reader<'a>,
    /// That of the last run that was read.
    end: u64,
}

impl Iterator for Runs<'_> {
    type Item = Range<u64>;

    #[inline]
    fn next(&mut self) -> Option<Range<u64>> {
        if self.reader.is_empty() {
            return None;
        }
        let start = self.end + self.reader.varint();
        self.end = start + u64::from(self.reader.raw(1)[0]);
        Some(start..self.end)
    }
}

impl<'a> Runs<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        let reader = Reader::new(bytes);
        Self { reader, end: 0 }
    }

    /// Passes the indexes below this one. Tells how many they are, and gives what is left of the
    /// first run that has others.
    #[inline]
    pub(super) fn seek(&mut self, index: u64) -> (usize, Range<u64>) {
        let mut passed = 0;
        for run in self {
            let start = index.clamp(run.start, run.end);
            passed += (start - run.start) as usize;
            if start < run.end {
                return (passed, start..run.end);
            }
        }
        (passed, 0..0)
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
            self.out.extend(run.into_iter().take(varint_len(gap) + 1));
            self.end = end;
        }
    }
}

/// Appends the runs with all of `range` in them, or with none of it.
#[inline]
pub(super) fn write_changed(runs: &[u8], range: Range<u64>, is_filled: bool, out: &mut Columns) {
    let (mut rest, mut ahead) = (Runs::new(runs), Runs::new(runs));
    while ahead.next().is_some_and(|run| run.end < range.start) {
        rest = ahead;
    }
    append(out, &runs[..rest.reader.offset()]);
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
    append(out, &runs[rest.reader.offset()..]);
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
