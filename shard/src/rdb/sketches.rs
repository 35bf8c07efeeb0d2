//! The probabilistic types, with the fields that RedisBloom saves.
//!
//! Filters are checked by the parsers of their chunk headers, which have the same fields in another
//! order.

use super::codec::Codec;
use super::module::{Input, ModuleCodec};
use super::write::{large_sketches, sketches, stored_object};
use super::{Error, Result, ensure};
use crate::types::bloom::{self, Bits, Bloom};
use crate::types::count_min::CountMin;
use crate::types::cuckoo::{self, Cuckoo};
use crate::types::sketch::chunks::{Fields, write_fields};
use crate::types::sketch::{Grid, MAX_DEPTH};
use crate::types::t_digest::{self, MAX_COMPRESSION, TDigest};
use crate::types::top_k::{MAX_K, TopK};
use crate::value::Value;

/// `| fingerprint: 4 | item length: 4 | spare: 8 | count: 4 | spare: 4 |`
pub(super) const HEAP_ENTRY: usize = 24;

pub(crate) static BLOOM: Codec = Codec::Module(ModuleCodec {
    versions: 4..=4,
    read: |_, input, _| read_bloom(input).map(Value::object),
    write: |entry, out| sketches::write_bloom(stored_object(entry), out),
    begin: large_sketches::begin_bloom,
});

pub(crate) static CUCKOO: Codec = Codec::Module(ModuleCodec {
    versions: 4..=4,
    read: |_, input, _| read_cuckoo(input).map(Value::object),
    write: |entry, out| sketches::write_cuckoo(stored_object(entry), out),
    begin: large_sketches::begin_cuckoo,
});

pub(crate) static COUNT_MIN: Codec = Codec::Module(ModuleCodec {
    versions: 0..=0,
    read: |_, input, _| read_count_min(input).map(Value::object),
    write: |entry, out| sketches::write_count_min(stored_object(entry), out),
    begin: large_sketches::begin_count_min,
});

pub(crate) static TOP_K: Codec = Codec::Module(ModuleCodec {
    versions: 0..=0,
    read: |_, input, _| read_top_k(input).map(Value::object),
    write: |entry, out| sketches::write_top_k(stored_object(entry), out),
    begin: large_sketches::begin_top_k,
});

pub(crate) static T_DIGEST: Codec = Codec::Module(ModuleCodec {
    versions: 0..=0,
    read: |_, input, _| read_t_digest(input).map(Value::object),
    write: |entry, out| sketches::write_t_digest(stored_object(entry), out),
    begin: large_sketches::begin_t_digest,
});

impl Input<'_, '_> {
    fn positive(&mut self, most: usize) -> Result<usize> {
        let number = self.unsigned()?;
        ensure((1..=most as u64).contains(&number)).map(|()| number as usize)
    }

    /// A number for a header's field of this many bytes.
    fn sized(&mut self, bytes: usize) -> Result<(u64, usize)> {
        let number = self.unsigned()?;
        ensure(u128::from(number) >> (8 * bytes) == 0).map(|()| (number, bytes))
    }

    fn grid_size(&mut self) -> Result<(usize, usize)> {
        Ok((self.positive(u32::MAX as usize)?, self.positive(MAX_DEPTH)?))
    }

    /// A string of exactly this many bytes.
    fn array(&mut self, len: usize) -> Result<Vec<u8>> {
        self.string()
            .and_then(|bytes| ensure(bytes.len() == len).map(|()| bytes))
    }

    /// A string that holds a grid's cells as 32-bit words, which `words_of` gives a place.
    fn grid<T: Copy + Default>(
        &mut self,
        (width, depth): (usize, usize),
        words_of: fn(&mut [T]) -> &mut [u32],
    ) -> Result<Grid<T>> {
        let make = |len| {
            ensure(Grid::<T>::bytes_for(width, depth) == Some(len))?;
            Ok(Grid::new(width, depth))
        };
        self.string_in_steps(make, |grid, offset, step| {
            let cells = words_of(&mut grid.cells)[offset / 4..].iter_mut();
            (cells.zip(step.as_chunks().0))
                .for_each(|(cell, word)| *cell = u32::from_le_bytes(*word));
        })
    }

    /// A string that holds a Bloom filter's layer, and its length.
    fn bits(&mut self) -> Result<(Bits, usize)> {
        self.string_in_steps(
            |len| Ok((Bits::zeroed(len), len)),
            |(bits, _), offset, step| bits.write(offset..offset + step.len(), step),
        )
    }
}

fn read_bloom(input: &mut Input) -> Result<Bloom> {
    let (mut header, mut arrays) = (Vec::new(), Vec::new());
    let (items, layers) = (input.sized(8)?, input.sized(4)?);
    write_fields(
        &mut header,
        &[items, layers, input.sized(4)?, input.sized(4)?],
    );
    for _ in 0..layers.0 {
        let (capacity, rate) = (input.sized(8)?, (input.double()?.to_bits(), 8));
        let (hashes, per_item) = (input.sized(4)?, (input.double()?.to_bits(), 8));
        let (bits, power, (array, len)) = (input.sized(8)?, input.sized(1)?, input.bits()?);
        let (bytes, items) = ((len as u64, 8), input.sized(8)?);
        write_fields(
            &mut header,
            &[bytes, bits, items, rate, per_item, hashes, capacity, power],
        );
        arrays.push(array);
    }
    let header = bloom::Header::parse(&header).ok_or(Error::Damaged)?;
    Ok(header.into_filter_of(arrays))
}

/// The leading fields of a header that a filter has just made, given their sizes.
pub(super) fn own_fields<const N: usize>(header: &[u8], sizes: [usize; N]) -> [usize; N] {
    let mut fields = Fields(header);
    sizes.map(|bytes| fields.unsigned(bytes).expect("the header is whole"))
}

fn read_cuckoo(input: &mut Input) -> Result<Cuckoo> {
    let (tables, buckets) = (input.sized(8)?, input.sized(8)?);
    let (items, deletes) = (input.sized(8)?, input.sized(8)?);
    let mut header = Vec::new();
    write_fields(&mut header, &[items, buckets, deletes, tables]);
    let bucket_size = input.sized(2)?;
    write_fields(
        &mut header,
        &[bucket_size, input.sized(2)?, input.sized(2)?],
    );
    let header = header
        .first_chunk()
        .and_then(cuckoo::Header::parse)
        .ok_or(Error::Damaged)?;
    let mut arrays = Vec::new();
    for len in header.array_lens() {
        ensure(input.unsigned()?.checked_mul(bucket_size.0) == Some(len as u64))?;
        arrays.push(input.array(len)?.into_boxed_slice());
    }
    Ok(header.into_filter_of(arrays))
}

fn read_count_min(input: &mut Input) -> Result<CountMin> {
    let (size, total) = (input.grid_size()?, input.unsigned()?);
    Ok(CountMin::restored(input.grid(size, |cells| cells)?, total))
}

fn read_top_k(input: &mut Input) -> Result<TopK> {
    let (k, size, decay) = (input.positive(MAX_K)?, input.grid_size()?, input.double()?);
    ensure(decay > 0.0 && decay <= 1.0)?;
    let cells = input.grid(size, <[[u32; 2]]>::as_flattened_mut)?;
    let heap = input.array(k * HEAP_ENTRY)?;
    let [.., draws] = own_fields(&heap, [4, 4, 8]);
    let mut sketch = TopK::restored(cells, k, decay, draws as u64);
    let mut has_cut_items = false;
    for (position, entry) in heap.chunks(HEAP_ENTRY).enumerate() {
        let [fingerprint, len, _, count] = own_fields(entry, [4, 4, 8, 4]);
        let text = input.string()?;
        let item = text.strip_suffix(&[0]).ok_or(Error::Damaged)?;
        ensure(item.len() <= len)?;
        // RedisBloom saves an item up to its first zero byte, which can make two the same.
        has_cut_items |= item.len() < len;
        if (fingerprint, len, count) != (0, 0, 0) {
            ensure(sketch.restore_leader(position, item, count as u32) || has_cut_items)?;
        }
    }
    Ok(sketch)
}

/// A double that is a whole number from 1 to `most`.
fn whole(value: f64, most: u64) -> Result<u64> {
    ensure(value >= 1.0 && value.fract() == 0.0 && value as u64 <= most).map(|()| value as u64)
}

fn read_t_digest(input: &mut Input) -> Result<TDigest> {
    let compression = whole(input.double()?, MAX_COMPRESSION as u64)? as usize;
    let (min, max, capacity) = (input.double()?, input.double()?, input.unsigned()?);
    let (count, buffered, compressions) = (input.unsigned()?, input.unsigned()?, input.unsigned()?);
    let (_merged_weight, buffered_weight) = (input.double()?, input.double()?);
    ensure(capacity == t_digest::capacity(compression) as u64 && count <= capacity)?;
    let means: Vec<_> = (0..count).map(|_| input.double()).collect::<Result<_>>()?;
    let weighted = |mean| Ok((mean, whole(input.double()?, i64::MAX as u64)?));
    let mut nodes: Vec<_> = means.into_iter().map(weighted).collect::<Result<_>>()?;
    match (count, buffered) {
        (_, 0) => {}
        // RedisBloom saves a lone observation as the minimum alone.
        (0, 1) => nodes.push((min, 1)),
        _ => return Err(Error::Damaged),
    }
    let is_compressed = buffered == 0 && buffered_weight.is_sign_positive();
    TDigest::restored(compression, &nodes, (min, max), compressions, is_compressed)
        .ok_or(Error::Damaged)
}
