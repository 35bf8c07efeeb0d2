//! The probabilistic types, as RedisBloom saves them.
//!
//! ```text
//! | module id | field ... | 0 |      field: | 2 | number |  or  | 4 | double |  or  | 5 | string |
//! ```
//!
//! The id is the type's nine-character name, six bits each, and then ten bits of version. Filters are
//! checked by the parsers of their chunk headers, which have the same fields in another order.

use super::wire::{self, Source};
use super::{Error, Reader, Result, ensure};
use crate::types::bloom::{self, Bits, Bloom};
use crate::types::count_min::CountMin;
use crate::types::cuckoo::{self, Cuckoo};
use crate::types::sketch::chunks::{Fields, write_fields};
use crate::types::sketch::{Grid, MAX_DEPTH};
use crate::types::t_digest::{self, MAX_COMPRESSION, TDigest};
use crate::types::top_k::{MAX_K, TopK};
use crate::value::{Kind, Value};

pub(super) const END: u64 = 0;
const SIGNED: u64 = 1;
pub(super) const UNSIGNED: u64 = 2;
const FLOAT: u64 = 3;
pub(super) const DOUBLE: u64 = 4;
pub(super) const STRING: u64 = 5;

pub(super) const ALPHABET: &[u8; 64] =
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

/// `| fingerprint: 4 | item length: 4 | spare: 8 | count: 4 | spare: 4 |`
pub(super) const HEAP_ENTRY: usize = 24;

pub(super) fn version_of(kind: Kind) -> u64 {
    if matches!(kind, Kind::Bloom | Kind::Cuckoo) {
        4
    } else {
        0
    }
}

pub(super) struct Input<'r, 'a>(&'r mut Reader<'a>);

impl<'a> Input<'_, 'a> {
    fn field(&mut self, kind: u64) -> Result<&mut Reader<'a>> {
        ensure(self.0.number()? == kind).map(|()| &mut *self.0)
    }

    fn unsigned(&mut self) -> Result<u64> {
        self.field(UNSIGNED)?.number()
    }

    fn positive(&mut self, most: usize) -> Result<usize> {
        let number = self.unsigned()?;
        ensure((1..=most as u64).contains(&number)).map(|()| number as usize)
    }

    /// A number for a header's field of this many bytes.
    fn sized(&mut self, bytes: usize) -> Result<(u64, usize)> {
        let number = self.unsigned()?;
        ensure(u128::from(number) >> (8 * bytes) == 0).map(|()| (number, bytes))
    }

    fn double(&mut self) -> Result<f64> {
        self.field(DOUBLE)?.double()
    }

    fn string(&mut self) -> Result<Vec<u8>> {
        self.field(STRING)?.string()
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
        (self.field(STRING)?).string_in_steps(make, |grid, offset, step| {
            let cells = words_of(&mut grid.cells)[offset / 4..].iter_mut();
            (cells.zip(step.as_chunks().0))
                .for_each(|(cell, word)| *cell = u32::from_le_bytes(*word));
        })
    }

    /// A string that holds a Bloom filter's layer, and its length.
    fn bits(&mut self) -> Result<(Bits, usize)> {
        self.field(STRING)?.string_in_steps(
            |len| Ok((Bits::zeroed(len), len)),
            |(bits, _), offset, step| bits.write(offset..offset + step.len(), step),
        )
    }
}

/// The letters that an id starts with.
pub(super) fn name(id: u64, letters: u32) -> String {
    let letter = |at| char::from(ALPHABET[(id >> (58 - 6 * at)) as usize & 63]);
    (0..letters).map(letter).collect()
}

/// Passes any module's fields, and the 0 that ends them.
pub(super) fn skip_fields(source: &mut impl Source) -> Result {
    loop {
        match wire::number(source)? {
            END => return Ok(()),
            SIGNED | UNSIGNED => _ = wire::number(source)?,
            FLOAT => _ = source.take(4)?,
            DOUBLE => _ = source.take(8)?,
            STRING => wire::skip_string(source)?,
            _ => return Err(Error::Damaged),
        }
    }
}

/// The type that a module's id stands for, if this server has it in that version.
pub(super) fn kind_of(id: u64) -> Result<Kind> {
    let (name, version) = (name(id, 9), id & 1023);
    match Kind::ALL.into_iter().find(|kind| kind.name() == name) {
        Some(kind) if version == version_of(kind) => Ok(kind),
        Some(_) => Err(Error::Unsupported(format!("{name} version {version}"))),
        None => Err(Error::Unsupported(name)),
    }
}

pub(super) fn read(reader: &mut Reader) -> Result<Value<'static>> {
    let kind = kind_of(reader.number()?)?;
    let input = &mut Input(reader);
    let value = match kind {
        Kind::Bloom => Value::object(read_bloom(input)?),
        Kind::Cuckoo => Value::object(read_cuckoo(input)?),
        Kind::CountMin => Value::object(read_count_min(input)?),
        Kind::TopK => Value::object(read_top_k(input)?),
        Kind::TDigest => Value::object(read_t_digest(input)?),
        _ => return Err(Error::Damaged),
    };
    input.field(END).map(|_| value)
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
