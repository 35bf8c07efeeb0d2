//! A Bloom filter in chunks. The header's fields, with their sizes in bytes:
//!
//! ```text
//! items 8 | layers 4 | flags 4 | expansion 4
//! for each layer: bytes 8 | bits 8 | items 8 | error rate 8 | bits per item 8 | hashes 4 | capacity 8 | 0 1
//! ```

use super::{Bits, Bloom, Layer, MAX_EXPANSION, Shape, hashes_for};
use crate::types::sketch::chunks::{self, ChunkError, Fields, write_fields};

/// Sizes are not rounded to a power of two, and hashes have 64 bits.
const SCALING: usize = 1 | 4;
const NON_SCALING: usize = SCALING | 8;

/// A positive double can be halved at most this often, which bounds both layers and hashes.
const MAX_HALVINGS: usize = 1075;

/// A header that describes a possible filter.
pub(crate) struct Header {
    /// Each with its number of items. Never empty.
    layers: Vec<(Shape, usize)>,
    expansion: usize,
    scales: bool,
}

impl Header {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let (items, count) = (fields.unsigned(8)?, fields.unsigned(4)?);
        let (flags, expansion) = (fields.unsigned(4)?, fields.unsigned(4)?);
        let scales = flags == SCALING;
        let is_possible = (scales && expansion > 0 || flags == NON_SCALING)
            && expansion <= MAX_EXPANSION
            && (1..=MAX_HALVINGS).contains(&count);
        let layers: Vec<_> = (0..is_possible.then_some(count)?)
            .map(|_| parse_layer(&mut fields))
            .collect::<Option<_>>()?;
        let total = (layers.iter()).try_fold(0usize, |sum, layer| sum.checked_add(layer.1))?;
        (fields.0.is_empty() && total == items).then_some(Self {
            layers,
            expansion,
            scales,
        })
    }

    /// What `into_filter` allocates.
    pub(crate) fn bytes(&self) -> usize {
        (self.layers.iter()).fold(0, |sum, (shape, _)| sum.saturating_add(shape.bytes))
    }

    /// A filter with no bit set yet.
    pub(crate) fn into_filter(self) -> Bloom {
        let arrays = (self.layers.iter()).map(|(shape, _)| Bits::zeroed(shape.bytes));
        let arrays = arrays.collect();
        self.into_filter_of(arrays)
    }

    /// A filter with these bits, which have the sizes of its layers.
    pub(crate) fn into_filter_of(self, arrays: Vec<Bits>) -> Bloom {
        let mut filter = Bloom::without_layers(self.expansion, self.scales);
        for ((shape, items), bits) in self.layers.into_iter().zip(arrays) {
            filter.add_layer(shape, items, bits);
        }
        filter
    }
}

fn parse_layer(fields: &mut Fields) -> Option<(Shape, usize)> {
    let (bytes, bits) = (fields.unsigned(8)?, fields.unsigned(8)?);
    let items = fields.unsigned(8)?;
    let shape = Shape {
        bytes,
        error_rate: fields.double()?,
        bits_per_item: fields.double()?,
        hashes: fields.unsigned(4)?,
        capacity: fields.unsigned(8)?,
    };
    let is_possible = fields.unsigned(1)? == 0
        && bytes.checked_mul(8)? == bits
        && (1..=bits).contains(&shape.capacity)
        && items <= shape.capacity
        && (shape.error_rate > 0.0 && shape.error_rate < 1.0)
        && (1..=MAX_HALVINGS).contains(&shape.hashes)
        && shape.hashes == hashes_for(shape.bits_per_item);
    is_possible.then_some((shape, items))
}

impl Layer {
    pub(crate) fn array(&self) -> Vec<u8> {
        self.bits.read(0..self.shape.bytes)
    }
}

impl Bloom {
    pub(crate) fn header(&self) -> Vec<u8> {
        let mut header = Vec::new();
        let flags = if self.scales { SCALING } else { NON_SCALING };
        let fields = [
            (self.items() as u64, 8),
            (self.layers.len() as u64, 4),
            (flags as u64, 4),
            (self.expansion as u64, 4),
        ];
        write_fields(&mut header, &fields);
        for Layer { shape, items, .. } in &self.layers {
            let fields = [
                (shape.bytes as u64, 8),
                (shape.bytes as u64 * 8, 8),
                (*items as u64, 8),
                (shape.error_rate.to_bits(), 8),
                (shape.bits_per_item.to_bits(), 8),
                (shape.hashes as u64, 4),
                (shape.capacity as u64, 8),
                (0, 1),
            ];
            write_fields(&mut header, &fields);
        }
        header
    }

    pub(crate) fn array_lens(&self) -> impl Iterator<Item = usize> {
        self.layers.iter().map(|layer| layer.shape.bytes)
    }

    pub(crate) fn chunk(&self, offset: usize) -> Option<Vec<u8>> {
        let (layer, range) = chunks::to_dump(self.array_lens(), offset)?;
        Some(self.layers[layer].bits.read(range))
    }

    pub(crate) fn load_chunk(&mut self, offset: usize, data: &[u8]) -> Result<(), ChunkError> {
        let (layer, range) = chunks::to_load(self.array_lens(), offset, data.len())?;
        if let Some(pages) = self.frozen.if_frozen() {
            (self.layers[layer].bits).preserve(layer, range.clone(), pages);
        }
        self.layers[layer].bits.write(range, data);
        Ok(())
    }
}
