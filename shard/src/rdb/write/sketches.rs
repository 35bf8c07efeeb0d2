//! The probabilistic types, laid out as [`crate::rdb::sketches`] shows.

use super::{Writer, stored};
use crate::rdb::sketches::{ALPHABET, DOUBLE, END, STRING, UNSIGNED, own_fields, version_of};
use crate::rdb::tag;
use crate::table::Entry;
use crate::types::bloom::Bloom;
use crate::types::count_min::CountMin;
use crate::types::cuckoo::Cuckoo;
use crate::types::sketch::chunks::write_fields;
use crate::types::t_digest::{self, TDigest};
use crate::types::top_k::TopK;
use crate::value::{Stored, ValueType};

pub(super) struct Output<'a>(&'a mut Writer);

impl Output<'_> {
    fn unsigned(&mut self, numbers: &[usize]) -> &mut Self {
        (numbers.iter()).for_each(|number| _ = self.0.number(UNSIGNED).count(*number));
        self
    }

    fn double(&mut self, value: f64) -> &mut Self {
        self.0.number(DOUBLE).raw(&value.to_le_bytes());
        self
    }

    fn string(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.number(STRING).string(bytes);
        self
    }
}

pub(super) fn write<T: ValueType>(
    entry: Entry,
    fields: fn(&T, &mut Output),
    out: &mut Writer,
) -> u8 {
    let Stored::Object(sketch) = stored(entry) else {
        unreachable!("a sketch is an object");
    };
    let digits = (T::KIND.name().bytes()).filter_map(|letter| memchr::memchr(letter, ALPHABET));
    out.number(digits.fold(0, |id, digit| id << 6 | digit as u64) << 10 | version_of(T::KIND));
    fields(sketch, &mut Output(out));
    out.number(END);
    tag::MODULE
}

pub(super) fn write_bloom(filter: &Bloom, out: &mut Output) {
    out.unsigned(&own_fields(&filter.header(), [8, 4, 4, 4]));
    for layer in filter.layers() {
        let shape = layer.shape;
        out.unsigned(&[shape.capacity]).double(shape.error_rate);
        out.unsigned(&[shape.hashes]).double(shape.bits_per_item);
        out.unsigned(&[shape.bytes * 8, 0])
            .string(&layer.array())
            .unsigned(&[layer.items]);
    }
}

pub(super) fn write_cuckoo(filter: &Cuckoo, out: &mut Output) {
    let [
        items,
        buckets,
        deletes,
        tables,
        bucket_size,
        iterations,
        expansion,
    ] = own_fields(&filter.header(), [8, 8, 8, 8, 2, 2, 2]);
    out.unsigned(&[
        tables,
        buckets,
        items,
        deletes,
        bucket_size,
        iterations,
        expansion,
    ]);
    for slots in filter.arrays() {
        out.unsigned(&[slots.len() / bucket_size]).string(slots);
    }
}

fn word_bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub(super) fn write_count_min(sketch: &CountMin, out: &mut Output) {
    let grid = sketch.grid();
    out.unsigned(&[grid.width(), grid.depth(), sketch.total() as usize]);
    out.string(&word_bytes(&grid.cells));
}

pub(super) fn write_top_k(sketch: &TopK, out: &mut Output) {
    let (grid, mut heap) = (sketch.grid(), Vec::new());
    out.unsigned(&[sketch.k(), grid.width(), grid.depth()])
        .double(sketch.decay());
    // Redis ignores the spare bytes, so the first entry's carry the random state.
    let mut spare = sketch.draws();
    for (item, fingerprint, count) in sketch.heap() {
        let (len, spare) = (item.len() as u64, std::mem::take(&mut spare));
        write_fields(
            &mut heap,
            &[
                (fingerprint.into(), 4),
                (len, 4),
                (spare, 8),
                (count.into(), 8),
            ],
        );
    }
    out.string(&word_bytes(grid.cells.as_flattened()))
        .string(&heap);
    sketch
        .heap()
        .for_each(|(item, ..)| _ = out.string(&[item, &[0]].concat()));
}

/// The format has no place for buffered observations, and compressing would change later estimates.
/// So all nodes are saved as centroids, and a buffered weight of -0 says that they await compression.
pub(super) fn write_t_digest(digest: &TDigest, out: &mut Output) {
    let (nodes, tally) = (digest.sorted_nodes(), digest.tally());
    let (min, max) = digest.range().unwrap_or((f64::MAX, f64::MIN));
    out.double(digest.compression() as f64)
        .double(min)
        .double(max);
    out.unsigned(&[
        t_digest::capacity(digest.compression()),
        nodes.len(),
        0,
        tally.compressions,
    ]);
    out.double(tally.weight as f64);
    out.double(if nodes.len() > tally.merged_nodes {
        -0.0
    } else {
        0.0
    });
    nodes.iter().for_each(|(mean, _)| _ = out.double(*mean));
    nodes
        .iter()
        .for_each(|(_, weight)| _ = out.double(*weight as f64));
}
