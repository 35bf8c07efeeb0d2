//! The probabilistic types, with the fields that [`crate::rdb::sketches`] reads.

use crate::rdb::module::Output;
use crate::rdb::sketches::own_fields;
use crate::types::bloom::Bloom;
use crate::types::count_min::CountMin;
use crate::types::cuckoo::Cuckoo;
use crate::types::sketch::chunks::write_fields;
use crate::types::t_digest::{self, TDigest};
use crate::types::top_k::{Leader, TopK};

pub(crate) fn write_bloom(filter: &Bloom, out: &mut Output) {
    write_bloom_with(filter, out, |out, layer| {
        out.string(&filter.layers()[layer].array());
    });
}

/// `bits` writes the bits of the layer with a number.
pub(super) fn write_bloom_with(
    filter: &Bloom,
    out: &mut Output,
    mut bits: impl FnMut(&mut Output, usize),
) {
    out.unsigned(&own_fields(&filter.header(), [8, 4, 4, 4]));
    for (number, layer) in filter.layers().iter().enumerate() {
        let shape = layer.shape;
        out.unsigned(&[shape.capacity]).double(shape.error_rate);
        out.unsigned(&[shape.hashes]).double(shape.bits_per_item);
        bits(out.unsigned(&[shape.bytes * 8, 0]), number);
        out.unsigned(&[layer.items]);
    }
}

pub(crate) fn write_cuckoo(filter: &Cuckoo, out: &mut Output) {
    write_cuckoo_with(filter, out, |out, _, slots| _ = out.string(slots));
}

/// `table` writes the slots of the table with a number.
pub(super) fn write_cuckoo_with(
    filter: &Cuckoo,
    out: &mut Output,
    mut table: impl FnMut(&mut Output, usize, &[u8]),
) {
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
    for (number, slots) in filter.arrays().enumerate() {
        table(out.unsigned(&[slots.len() / bucket_size]), number, slots);
    }
}

pub(super) fn word_bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub(crate) fn write_count_min(sketch: &CountMin, out: &mut Output) {
    write_count_min_head(sketch, out);
    out.string(&word_bytes(&sketch.grid().cells));
}

pub(super) fn write_count_min_head(sketch: &CountMin, out: &mut Output) {
    let grid = sketch.grid();
    out.unsigned(&[grid.width(), grid.depth(), sketch.total() as usize]);
}

pub(crate) fn write_top_k(sketch: &TopK, out: &mut Output) {
    write_top_k_head(sketch, out);
    out.string(&word_bytes(sketch.grid().cells.as_flattened()))
        .string(&heap_bytes(sketch.heap(), sketch.draws()));
    (sketch.heap()).for_each(|(item, ..)| _ = out.string(&item_bytes(item)));
}

pub(super) fn write_top_k_head(sketch: &TopK, out: &mut Output) {
    let grid = sketch.grid();
    out.unsigned(&[sketch.k(), grid.width(), grid.depth()])
        .double(sketch.decay());
}

/// Redis ignores an entry's spare bytes, so those of the heap's first carry the random state.
pub(super) fn heap_bytes<'a>(entries: impl Iterator<Item = Leader<'a>>, mut spare: u64) -> Vec<u8> {
    let mut heap = Vec::new();
    for (item, fingerprint, count) in entries {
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
    heap
}

pub(super) fn item_bytes(item: &[u8]) -> Vec<u8> {
    [item, &[0]].concat()
}

pub(crate) fn write_t_digest(digest: &TDigest, out: &mut Output) {
    write_t_digest_head(digest, out);
    let nodes = digest.sorted_nodes();
    nodes.iter().for_each(|(mean, _)| _ = out.double(*mean));
    (nodes.iter()).for_each(|(_, weight)| _ = out.double(*weight as f64));
}

/// The format has no place for buffered observations, and compressing would change later estimates.
/// So all nodes are saved as centroids, and a buffered weight of -0 says that they await compression.
pub(super) fn write_t_digest_head(digest: &TDigest, out: &mut Output) {
    let (nodes, tally) = (digest.nodes(), digest.tally());
    let (min, max) = digest.range().unwrap_or((f64::MAX, f64::MIN));
    out.double(digest.compression() as f64)
        .double(min)
        .double(max);
    let capacity = t_digest::capacity(digest.compression());
    out.unsigned(&[capacity, nodes, 0, tally.compressions]);
    out.double(tally.weight as f64);
    out.double(if nodes > tally.merged_nodes {
        -0.0
    } else {
        0.0
    });
}
