//! Redis cuts an array into slices of a fixed range of indexes. This is how it would lay out an
//! array's elements if it loaded them, which only ARINFO needs.

use std::ops::Range;

use super::Array;
use crate::Settings;
use crate::value::Stored;

/// With a slice beyond so many, Redis has a directory of directories, each for so many.
const SLICES_PER_DIRECTORY: u64 = 2048;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Slicing {
    /// A power of two.
    pub(crate) size: u64,
    most_sparse: u64,
}

impl Slicing {
    pub(crate) fn of(settings: &Settings) -> Self {
        Self {
            size: settings.array_slice_size.into(),
            most_sparse: settings.array_sparse_kmax.into(),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Layout {
    slicing: Slicing,
    directories: u64,
    last_slice: Option<u64>,
    pub(crate) dense: Slices,
    pub(crate) sparse: Slices,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Slices {
    pub(crate) count: u64,
    pub(crate) capacity: u64,
    pub(crate) elements: u64,
}

impl Layout {
    pub(crate) fn of(array: Stored<Array>, slicing: Slicing) -> Self {
        let work_out = || Self::of_runs(array.runs(), slicing);
        let Stored::Object(object) = array else {
            return work_out();
        };
        let kept = **object.layout.get_or_init(|| work_out().into());
        if kept.slicing == slicing {
            kept
        } else {
            work_out()
        }
    }

    pub(super) fn of_runs(runs: impl Iterator<Item = Range<u64>>, slicing: Slicing) -> Self {
        let mut layout = Self {
            slicing,
            ..Self::default()
        };
        let (within, mut span, mut count) = (slicing.size - 1, 0..0, 0);
        runs.for_each(|mut run| {
            while !run.is_empty() {
                if count > 0 && run.start ^ span.start > within {
                    layout.add(&span, std::mem::take(&mut count));
                }
                let len = (run.end - run.start).min(slicing.size - (run.start & within));
                span = if count == 0 { run.start } else { span.start }..run.start + len;
                (count, run.start) = (count + len, span.end);
            }
        });
        layout.add(&span, count);
        layout
    }

    /// Adds a slice whose `count` elements span some indexes.
    fn add(&mut self, span: &Range<u64>, count: u64) {
        let Slicing { size, most_sparse } = self.slicing;
        let slice = span.start >> size.trailing_zeros();
        let directory = |slice| slice / SLICES_PER_DIRECTORY;
        let before = self.last_slice.replace(slice).map(directory);
        self.directories += u64::from(before != Some(directory(slice)));
        let (slices, capacity) = match count <= most_sparse {
            true => (&mut self.sparse, doubled(4, count).min(most_sparse)),
            false => (&mut self.dense, doubled(8, span.end - span.start)),
        };
        slices.count += 1;
        slices.capacity += capacity;
        slices.elements += count;
    }

    /// Its size, and how many directories it holds.
    pub(crate) fn top_directory(&self) -> (u64, u64) {
        match self.last_slice.unwrap_or(0) {
            last @ ..SLICES_PER_DIRECTORY => (doubled(1, last + 1), 0),
            _ => (doubled(4, self.directories), self.directories),
        }
    }
}

/// A capacity that has been doubled from `first` until it holds so many.
fn doubled(first: u64, needed: u64) -> u64 {
    needed.next_power_of_two().max(first)
}
