//! What SCANDUMP and LOADCHUNK exchange: a header of little-endian fields, then pieces of the data,
//! which is a filter's arrays joined oldest first. No piece spans two arrays.

use std::ops::Range;

const MAX_CHUNK: usize = 16 << 20;

/// Why a piece of data does not belong to a filter.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ChunkError {
    PastTheEnd,
    TooLong,
}

/// Given the arrays' lengths: the array that holds `offset`, and its bytes from there on.
fn rest(lens: impl Iterator<Item = usize>, mut offset: usize) -> Option<(usize, Range<usize>)> {
    for (array, len) in lens.enumerate() {
        if offset < len {
            return Some((array, offset..len));
        }
        offset -= len;
    }
    None
}

/// The array and the range of it to dump from `offset`.
pub(crate) fn to_dump(
    lens: impl Iterator<Item = usize>,
    offset: usize,
) -> Option<(usize, Range<usize>)> {
    let (array, Range { start, end }) = rest(lens, offset)?;
    Some((array, start..end.min(start + MAX_CHUNK)))
}

/// The array and the range of it that `len` bytes at `offset` replace.
pub(crate) fn to_load(
    lens: impl Iterator<Item = usize>,
    offset: usize,
    len: usize,
) -> Result<(usize, Range<usize>), ChunkError> {
    match rest(lens, offset) {
        None => Err(ChunkError::PastTheEnd),
        Some((_, rest)) if rest.len() < len => Err(ChunkError::TooLong),
        Some((array, rest)) => Ok((array, rest.start..rest.start + len)),
    }
}

/// The unread part of a header.
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl Fields<'_> {
    /// An unsigned field of at most eight bytes.
    pub(crate) fn unsigned(&mut self, bytes: usize) -> Option<usize> {
        let mut word = [0; 8];
        word[..bytes].copy_from_slice(self.0.split_off(..bytes)?);
        usize::try_from(u64::from_le_bytes(word)).ok()
    }

    pub(crate) fn double(&mut self) -> Option<f64> {
        Some(f64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?))
    }
}

/// Appends fields, each given as its value and its size in bytes.
pub(crate) fn write_fields(header: &mut Vec<u8>, fields: &[(u64, usize)]) {
    for &(value, bytes) in fields {
        header.extend_from_slice(&value.to_le_bytes()[..bytes]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_ends_with_its_array_or_at_the_size_limit() {
        let lens = || [8, MAX_CHUNK + 5].into_iter();
        assert_eq!(to_dump(lens(), 3), Some((0, 3..8)));
        assert_eq!(to_dump(lens(), 8), Some((1, 0..MAX_CHUNK)));
        assert_eq!(to_dump(lens(), MAX_CHUNK + 13), None);
        assert_eq!(to_load(lens(), 9, 2), Ok((1, 1..3)));
        assert_eq!(to_load(lens(), 7, 2), Err(ChunkError::TooLong));
        assert_eq!(to_load(lens(), usize::MAX, 2), Err(ChunkError::PastTheEnd));
    }
}
