//! A scalable Bloom filter, with RedisBloom's sizing and hashing, so that its dumps load here.
//!
//! It is a list of layers, each a plain Bloom filter. Items go into the newest. When that holds its
//! capacity, a layer is appended with `expansion` times the capacity and half the error rate. The
//! first has half the requested rate, so the rates of all layers add up to less than it.

mod bits;
mod dump;
#[cfg(test)]
mod tests;

use std::f64::consts::LN_2;

pub(crate) use bits::{ARRAYS_PER_LAYER, Bits};
pub(crate) use dump::Header;

use crate::memory::allocated_size;
use crate::types::frozen::{Frozen, Paged, Pages};
use crate::types::sketch::{Sketch, murmur64};

pub(crate) const MAX_EXPANSION: usize = 32_768;
const MAX_ERROR_RATE: f64 = 0.25;

/// (ln 2)², to as many digits as RedisBloom sizes its filters with.
const LN_2_SQUARED: f64 = 0.480_453_013_918_201;

/// The two hashes that an item's positions in every layer derive from.
#[derive(Clone, Copy)]
pub(crate) struct Hashes(u64, u64);

impl Hashes {
    #[inline]
    pub(crate) fn of(item: &[u8]) -> Self {
        let first = murmur64(item, 0xc6a4_a793_5bd1_e995);
        Self(first, murmur64(item, first))
    }
}

/// The dimensions of a layer.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) capacity: usize,
    pub(crate) error_rate: f64,
    pub(crate) bits_per_item: f64,
    pub(crate) hashes: usize,
    pub(crate) bytes: usize,
}

impl Shape {
    /// `None` if the rate has been halved to zero. A size that overflows saturates.
    fn new(capacity: usize, error_rate: f64) -> Option<Self> {
        let bits_per_item = -error_rate.ln() / LN_2_SQUARED;
        let bits = ((capacity as f64 * bits_per_item) as usize).max(1);
        (error_rate > 0.0).then(|| Self {
            capacity,
            error_rate,
            bits_per_item,
            hashes: hashes_for(bits_per_item),
            bytes: bits.div_ceil(64) * 8,
        })
    }

    /// The first layer of a filter with the requested capacity and error rate.
    pub(crate) fn first(capacity: usize, error_rate: f64, scales: bool) -> Option<Self> {
        let share = if scales { 0.5 } else { 1.0 };
        Self::new(capacity, error_rate.min(MAX_ERROR_RATE) * share)
    }

    #[inline]
    fn positions(&self, Hashes(first, step): Hashes) -> impl Iterator<Item = usize> + use<> {
        let bits = self.bytes as u64 * 8;
        (0..self.hashes as u64)
            .map(move |nth| (first.wrapping_add(nth.wrapping_mul(step)) % bits) as usize)
    }
}

fn hashes_for(bits_per_item: f64) -> usize {
    /// ln 2, to as many digits as RedisBloom uses: three units in the last place lower.
    const SHORT_LN_2: f64 = f64::from_bits(LN_2.to_bits() - 3);
    (SHORT_LN_2 * bits_per_item).ceil() as usize
}

#[derive(Clone)]
pub(crate) struct Layer {
    pub(crate) shape: Shape,
    pub(crate) items: usize,
    bits: Bits,
}

/// What became of an item.
#[derive(Clone, Copy)]
pub(crate) enum Added {
    Yes,
    AlreadyThere,
    /// It fits once the filter has grown by this layer.
    NeedsLayer(Shape),
    /// The filter does not scale.
    Full,
    /// The error rate cannot be halved again.
    RateExhausted,
}

#[derive(Clone)]
pub(crate) struct Bloom {
    /// Oldest first, and never empty.
    layers: Vec<Layer>,
    /// Dumps carry it even if the filter does not scale.
    expansion: usize,
    scales: bool,
    /// The sum of the layers' hash counts.
    probes: usize,
    bit_memory: usize,
    frozen: Frozen<Pages<u8>>,
}

impl Paged for Bloom {
    type Word = u8;

    fn array(&self, number: usize) -> Option<&[u8]> {
        let layer = self.layers.get(number / ARRAYS_PER_LAYER)?;
        Some(layer.bits.part(number % ARRAYS_PER_LAYER))
    }

    fn pages(&self) -> &Frozen<Pages<u8>> {
        &self.frozen
    }

    fn pages_mut(&mut self) -> &mut Frozen<Pages<u8>> {
        &mut self.frozen
    }
}

impl Sketch for Bloom {
    fn heap_bytes(&self) -> usize {
        allocated_size(self.layers.capacity() * size_of::<Layer>()) + self.bit_memory
    }
}

impl Bloom {
    pub(crate) fn new(first: Shape, expansion: usize, scales: bool) -> Self {
        let mut filter = Self::without_layers(expansion, scales);
        filter.grow(first);
        filter
    }

    fn without_layers(expansion: usize, scales: bool) -> Self {
        Self {
            layers: Vec::new(),
            expansion,
            scales,
            probes: 0,
            bit_memory: 0,
            frozen: Frozen::default(),
        }
    }

    pub(crate) fn grow(&mut self, shape: Shape) {
        self.add_layer(shape, 0, Bits::zeroed(shape.bytes));
    }

    fn add_layer(&mut self, shape: Shape, items: usize, bits: Bits) {
        self.probes += shape.hashes;
        self.bit_memory += bits.heap_bytes();
        self.layers.reserve_exact(1);
        self.layers.push(Layer { shape, items, bits });
    }

    pub(crate) fn layers(&self) -> &[Layer] {
        &self.layers
    }

    pub(crate) fn items(&self) -> usize {
        self.layers.iter().map(|layer| layer.items).sum()
    }

    pub(crate) fn capacity(&self) -> usize {
        self.layers.iter().map(|layer| layer.shape.capacity).sum()
    }

    /// `None` if the filter does not scale.
    pub(crate) fn expansion(&self) -> Option<usize> {
        self.scales.then_some(self.expansion)
    }

    /// The most bits that a lookup tests.
    pub(crate) fn steps_per_item(&self) -> usize {
        self.probes
    }

    /// Hashes an item and starts to load its bits. Two bits usually rule out an older layer.
    #[inline]
    pub(crate) fn prepare(&self, item: &[u8]) -> Hashes {
        let hashes = Hashes::of(item);
        let mut wanted = 16;
        for layer in self.layers.iter().rev().take(8) {
            (layer.shape.positions(hashes).take(wanted)).for_each(|bit| layer.bits.prefetch(bit));
            wanted = 2;
        }
        hashes
    }

    #[inline]
    pub(crate) fn contains(&self, hashes: Hashes) -> bool {
        (self.layers.iter().rev())
            .any(|layer| layer.shape.positions(hashes).all(|bit| layer.bits.get(bit)))
    }

    #[inline]
    pub(crate) fn add(&mut self, hashes: Hashes) -> Added {
        if self.contains(hashes) {
            return Added::AlreadyThere;
        }
        let newest = self.layers.len() - 1;
        let Layer { shape, items, bits } = &mut self.layers[newest];
        if *items < shape.capacity {
            if let Some(pages) = self.frozen.if_frozen() {
                for bit in shape.positions(hashes).filter(|bit| !bits.get(*bit)) {
                    bits.preserve(newest, bit / 8..bit / 8 + 1, pages);
                }
            }
            shape.positions(hashes).for_each(|bit| bits.set(bit));
            *items += 1;
            return Added::Yes;
        }
        if !self.scales {
            return Added::Full;
        }
        let capacity = shape.capacity.saturating_mul(self.expansion);
        Shape::new(capacity, shape.error_rate * 0.5).map_or(Added::RateExhausted, Added::NeedsLayer)
    }
}
