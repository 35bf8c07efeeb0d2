//! A Cuckoo filter in chunks. The header's fields, with their sizes in bytes:
//!
//! ```text
//! items 8 | buckets 8 | deletes 8 | tables 8 | bucket size 2 | max iterations 2 | expansion 2
//! ```

use super::{Cuckoo, MAX_BUCKET_SIZE, Shape, Subfilter};
use crate::memory::allocated_size;
use crate::types::sketch::chunks::{self, ChunkError, Fields, write_fields};

pub(crate) const HEADER_LEN: usize = 38;

/// The highest value of `cf-max-expansions`.
const MAX_TABLES: usize = 65_536;

/// Leaves the counters room to go on counting.
const MAX_COUNTER: usize = 1 << 62;

/// A header that describes a possible filter.
pub(crate) struct Header {
    shape: Shape,
    tables: usize,
    items: usize,
    deletes: usize,
}

impl Header {
    pub(crate) fn parse(bytes: &[u8; HEADER_LEN]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let (items, buckets) = (fields.unsigned(8)?, fields.unsigned(8)?);
        let (deletes, tables) = (fields.unsigned(8)?, fields.unsigned(8)?);
        let shape = Shape {
            buckets,
            bucket_size: fields.unsigned(2)?,
            max_iterations: fields.unsigned(2)?,
            expansion: fields.unsigned(2)?,
        };
        let is_possible = buckets.is_power_of_two()
            && (1..=MAX_BUCKET_SIZE).contains(&shape.bucket_size)
            && shape.max_iterations > 0
            && (1..=MAX_TABLES).contains(&tables)
            && (shape.expansion.is_power_of_two() || (shape.expansion, tables) == (0, 1))
            && items.max(deletes) <= MAX_COUNTER;
        is_possible.then_some(Self {
            shape,
            tables,
            items,
            deletes,
        })
    }

    /// What `into_filter` allocates. It saturates.
    pub(crate) fn bytes(&self) -> usize {
        (0..self.tables)
            .map(|table| allocated_size(self.shape.table_bytes(table)))
            .fold(self.tables * size_of::<Subfilter>(), usize::saturating_add)
    }

    pub(crate) fn array_lens(&self) -> impl Iterator<Item = usize> {
        (0..self.tables).map(|table| self.shape.table_bytes(table))
    }

    /// A filter with no slot filled yet.
    pub(crate) fn into_filter(self) -> Cuckoo {
        let arrays = self.array_lens().map(|len| vec![0; len].into()).collect();
        self.into_filter_of(arrays)
    }

    /// A filter with these slots, which are as many as `array_lens` tells.
    pub(crate) fn into_filter_of(self, arrays: Vec<Box<[u8]>>) -> Cuckoo {
        let mut filter = Cuckoo::without_tables(self.shape);
        arrays.into_iter().for_each(|slots| filter.add_table(slots));
        (filter.items, filter.deletes) = (self.items, self.deletes);
        filter
    }
}

impl Cuckoo {
    pub(crate) fn header(&self) -> Vec<u8> {
        let fields = [
            (self.items, 8),
            (self.shape.buckets, 8),
            (self.deletes, 8),
            (self.tables.len(), 8),
            (self.shape.bucket_size, 2),
            (self.shape.max_iterations, 2),
            (self.shape.expansion, 2),
        ];
        let mut header = Vec::new();
        write_fields(&mut header, &fields.map(|(n, bytes)| (n as u64, bytes)));
        header
    }

    pub(crate) fn array_lens(&self) -> impl Iterator<Item = usize> {
        self.tables.iter().map(|table| table.slots.len())
    }

    pub(crate) fn arrays(&self) -> impl Iterator<Item = &[u8]> {
        self.tables.iter().map(|table| &*table.slots)
    }

    pub(crate) fn chunk(&self, offset: usize) -> Option<&[u8]> {
        let (table, range) = chunks::to_dump(self.array_lens(), offset)?;
        Some(&self.tables[table].slots[range])
    }

    pub(crate) fn load_chunk(&mut self, offset: usize, data: &[u8]) -> Result<(), ChunkError> {
        let (table, range) = chunks::to_load(self.array_lens(), offset, data.len())?;
        if let Some(pages) = self.frozen.if_frozen() {
            pages.preserve(table, &self.tables[table].slots, range.clone());
        }
        self.tables[table].slots[range].copy_from_slice(data);
        Ok(())
    }
}
