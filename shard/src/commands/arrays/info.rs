//! ARINFO. Redis cuts an array into slices of a fixed range of indexes, and this reports how it
//! would lay out these elements if it loaded them.

use std::ops::Range;

use tessera_protocol::Reply;

use super::reply_index;
use crate::types::array::Array;
use crate::value::Stored;
use crate::{Args, CommandError, CommandResult, Db};

/// With a slice beyond so many, Redis has a directory of directories, each for so many.
const SLICES_PER_DIRECTORY: u64 = 2048;

#[derive(Default)]
struct Layout {
    directories: u64,
    last_slice: Option<u64>,
    dense: Slices,
    sparse: Slices,
}

#[derive(Default)]
struct Slices {
    count: u64,
    capacity: u64,
    elements: u64,
}

impl Layout {
    fn of(array: Stored<Array>, slice_size: u64, most_sparse: u64) -> Self {
        let (mut layout, mut span, mut count) = (Self::default(), 0..0, 0);
        for mut run in array.runs() {
            while !run.is_empty() {
                if count > 0 && run.start / slice_size != span.start / slice_size {
                    layout.add(&span, std::mem::take(&mut count), slice_size, most_sparse);
                }
                let len = (run.end - run.start).min(slice_size - run.start % slice_size);
                span = if count == 0 { run.start } else { span.start }..run.start + len;
                (count, run.start) = (count + len, span.end);
            }
        }
        layout.add(&span, count, slice_size, most_sparse);
        layout
    }

    /// Adds a slice whose `count` elements span some indexes.
    fn add(&mut self, span: &Range<u64>, count: u64, slice_size: u64, most_sparse: u64) {
        let slice = span.start / slice_size;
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
    fn top_directory(&self) -> (u64, u64) {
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

/// ARINFO key [FULL]
pub(super) fn arinfo(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, is_full) = (args.key()?, args.keyword("FULL"));
    args.finish()?;
    let settings = db.settings();
    let (slice_size, most_sparse) = (settings.array_slice_size, settings.array_sparse_kmax);
    let array = db.read::<Array>(key)?.ok_or(CommandError::NoSuchKey)?;
    let layout = Layout::of(array, slice_size.into(), most_sparse.into());
    let (Layout { dense, sparse, .. }, (size, directories)) = (&layout, layout.top_directory());
    let numbers = [
        ("count", array.count() as u64),
        ("len", array.len()),
        // As in Redis, a cursor that is past the last index shows as 0.
        ("next-insert-index", array.cursor() % u64::MAX),
        ("slices", dense.count + sparse.count),
        ("directory-size", size),
        ("super-dir-entries", directories),
        ("slice-size", slice_size.into()),
        ("dense-slices", dense.count),
        ("sparse-slices", sparse.count),
    ];
    let averages = [
        ("avg-dense-size", dense.capacity, dense.count),
        ("avg-dense-fill", dense.elements, dense.capacity),
        ("avg-sparse-size", sparse.capacity, sparse.count),
    ];
    let (numbers, averages) = match is_full {
        true => (&numbers[..], &averages[..]),
        false => (&numbers[..7], &[][..]),
    };
    reply.map(numbers.len() + averages.len());
    for (name, number) in numbers {
        reply.bulk(name);
        reply_index(reply, *number);
    }
    for (name, total, count) in averages {
        reply.bulk(name);
        reply.double(*total as f64 / (*count).max(1) as f64);
    }
    Ok(())
}
