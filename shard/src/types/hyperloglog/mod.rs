//! HyperLogLog, as a string in Redis's layout, so that GET and SET carry it between the servers.
//!
//! ```text
//! "HYLL" | encoding | 3 unused bytes | cached count (u64, top bit set when stale) | registers
//! ```
//!
//! There are 16,384 registers. An element's hash picks one and offers it a rank, and the register
//! keeps the highest. They are run-length coded ([`sparse`]) until that passes
//! `hll-sparse-max-bytes`, and then take six bits each ([`dense`]). A client can write any bytes into
//! a string, so nothing here trusts them.

mod dense;
mod estimate;
mod sparse;
#[cfg(test)]
mod tests;

use crate::db::Write;
use crate::types::sketch::{Lookahead, murmur64};
use crate::value::Str;

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
const MAX_RANK: usize = 64 - INDEX_BITS as usize + 1;

const HEADER: usize = 16;
const ENCODING: usize = 4;
const CACHE: usize = 8;
const STALE: u8 = 0x80;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;

/// A sparse value whose registers are one run of zeros.
pub(crate) const EMPTY: &[u8] = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80\x7f\xff";

/// One register to a byte.
type Registers = [u8; REGISTERS];

/// How many registers hold each value.
type Histogram = [u32; 64];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Invalid {
    /// The string does not have a HyperLogLog's header and length.
    Header,
    /// Its registers are damaged.
    Registers,
}

/// A string with a valid header.
#[derive(Clone, Copy)]
pub(crate) struct HyperLogLog<'a> {
    header: &'a [u8; HEADER],
    body: &'a [u8],
}

impl<'a> HyperLogLog<'a> {
    #[inline]
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Invalid> {
        let (header, body) = bytes.split_first_chunk().ok_or(Invalid::Header)?;
        let fits = match header[ENCODING] {
            DENSE => body.len() == dense::BYTES,
            encoding => encoding == SPARSE,
        };
        (fits && header.starts_with(b"HYLL"))
            .then_some(Self { header, body })
            .ok_or(Invalid::Header)
    }

    #[inline]
    pub(crate) fn is_dense(self) -> bool {
        self.header[ENCODING] == DENSE
    }

    /// The runs of a sparse one, as PFDEBUG DECODE shows them.
    pub(crate) fn sparse_codes(self) -> String {
        sparse::describe(self.body)
    }

    pub(crate) fn cached_count(self) -> Option<i64> {
        let cache = i64::from_le_bytes(*self.header.last_chunk()?);
        (cache >= 0).then_some(cache)
    }

    pub(crate) fn count(self) -> Result<i64, Invalid> {
        if !self.is_dense() {
            return estimate::cardinality(&sparse::histogram(self.body)?);
        }
        let mut union = Union::new();
        union.include(self)?;
        union.count()
    }
}

/// The highest value of each register among several HyperLogLogs.
pub(crate) struct Union {
    registers: Registers,
    has_dense: bool,
}

impl Union {
    pub(crate) fn new() -> Self {
        Self {
            registers: [0; REGISTERS],
            has_dense: false,
        }
    }

    pub(crate) fn include(&mut self, other: HyperLogLog) -> Result<(), Invalid> {
        if !other.is_dense() {
            return sparse::merge_into(other.body, &mut self.registers);
        }
        self.has_dense = true;
        dense::merge_into(other.body, &mut self.registers);
        Ok(())
    }

    pub(crate) fn registers(&self) -> &Registers {
        &self.registers
    }

    pub(crate) fn count(&self) -> Result<i64, Invalid> {
        estimate::cardinality(&dense::histogram(&self.registers))
    }

    /// Writes the union over a value that it includes.
    pub(crate) fn store(&self, value: &mut Write<Str>) -> Result<(), Invalid> {
        if self.has_dense {
            make_dense(value, &self.registers);
        } else {
            let ranks = self.registers.iter().copied().enumerate();
            for (index, rank) in ranks.filter(|&(_, rank)| rank > 0) {
                raise(value, index, rank)?;
            }
        }
        mark_stale(value);
        Ok(())
    }
}

/// Adds elements, and counts each register that rises. As in Redis, damage to a sparse value is
/// found only when an element reaches it, so some can rise before an error.
#[inline]
pub(crate) fn add<'a>(
    value: &mut Write<Str>,
    elements: impl Iterator<Item = &'a [u8]>,
    raised: &mut usize,
) -> Result<(), Invalid> {
    if !HyperLogLog::parse(value.bytes())?.is_dense() {
        for (index, rank) in elements.map(offer) {
            if raise(value, index, rank)? {
                *raised += 1;
                mark_stale(value);
            }
        }
        return Ok(());
    }
    let body = &mut value.bytes_mut()[HEADER..];
    let mut offers = Lookahead::new(elements.map(offer));
    while let Some((index, rank)) = offers.next(|offer| {
        dense::prefetch_register(body, offer.0);
        offer
    }) {
        *raised += usize::from(dense::raise(body, index, rank));
    }
    if *raised > 0 {
        mark_stale(value);
    }
    Ok(())
}

pub(crate) fn cache_count(value: &mut Write<Str>, count: i64) {
    value.bytes_mut()[CACHE..HEADER].copy_from_slice(&count.to_le_bytes());
}

#[inline]
fn mark_stale(value: &mut Write<Str>) {
    value.bytes_mut()[HEADER - 1] |= STALE;
}

/// The register that an element picks, and the rank that it offers.
#[inline]
fn offer(element: &[u8]) -> (usize, u8) {
    let hash = murmur64(element, 0xadc8_3b19);
    let rest = hash >> INDEX_BITS | 1 << (MAX_RANK - 1);
    (hash as usize % REGISTERS, rest.trailing_zeros() as u8 + 1)
}

/// Raises a register to `rank`, and tells whether it was lower.
fn raise(value: &mut Write<Str>, index: usize, rank: u8) -> Result<bool, Invalid> {
    let bytes = value.bytes();
    if bytes[ENCODING] == SPARSE {
        let room = (value.settings().hll_sparse_max_bytes).saturating_sub(bytes.len());
        match sparse::plan(&bytes[HEADER..], index, rank, room)? {
            sparse::Plan::Keep => return Ok(false),
            sparse::Plan::Replace(range, with) => {
                value.splice(HEADER + range.start..HEADER + range.end, &with);
                return Ok(true);
            }
            sparse::Plan::MakeDense => promote(value)?,
        }
    }
    Ok(dense::raise(&mut value.bytes_mut()[HEADER..], index, rank))
}

#[cold]
fn promote(value: &mut Write<Str>) -> Result<(), Invalid> {
    let mut registers = [0; REGISTERS];
    sparse::merge_into(&value.bytes()[HEADER..], &mut registers)?;
    make_dense(value, &registers);
    Ok(())
}

pub(crate) fn make_dense(value: &mut Write<Str>, registers: &Registers) {
    let len = value.bytes().len();
    dense::pack(registers, value.resize_range(HEADER..len, dense::BYTES));
    value.bytes_mut()[ENCODING] = DENSE;
}
