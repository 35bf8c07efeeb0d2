//! A compact sequence of byte strings and numbers over a plain slice.
//!
//! ```text
//! number: | 7 bits a byte, low bits first; the top bit says that more follow |
//! item:   | its length, as a number | its bytes |
//! ```
//!
//! There is no header or terminator, so an empty sequence is no bytes, sequences join by
//! concatenation, and an item below 128 bytes costs one byte more. Only this module writes the
//! bytes that it reads: a malformed sequence is a bug, and panics.

/// The encoded size of a number.
#[inline]
pub(crate) fn varint_len(value: u64) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

/// The encoded size of an item.
#[inline]
pub(crate) fn item_len(item: &[u8]) -> usize {
    varint_len(item.len() as u64) + item.len()
}

/// Appends a number to a sequence.
#[inline]
pub(crate) fn push_varint(bytes: &mut Vec<u8>, value: u64) {
    let start = bytes.len();
    bytes.resize(start + varint_len(value), 0);
    Gap(&mut bytes[start..]).varint(value);
}

/// Room that has been made in a sequence, filled from its start.
pub(crate) struct Gap<'a>(pub(crate) &'a mut [u8]);

impl Gap<'_> {
    #[inline]
    pub(crate) fn varint(&mut self, mut value: u64) -> &mut Self {
        while value >= 0x80 {
            self.raw(&[value as u8 | 0x80]);
            value >>= 7;
        }
        self.raw(&[value as u8])
    }

    #[inline]
    pub(crate) fn item(&mut self, item: &[u8]) -> &mut Self {
        self.varint(item.len() as u64).raw(item)
    }

    /// Bytes whose length the reader knows.
    #[inline]
    pub(crate) fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        let (filled, rest) = std::mem::take(&mut self.0).split_at_mut(bytes.len());
        filled.copy_from_slice(bytes);
        self.0 = rest;
        self
    }
}

/// A cursor over a sequence.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reader<'a> {
    bytes: &'a [u8],
    offset: usize,
}

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, offset: 0 }
    }

    /// How many bytes have been read.
    #[inline]
    pub(crate) fn offset(&self) -> usize {
        self.offset
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.offset == self.bytes.len()
    }

    #[inline]
    pub(crate) fn varint(&mut self) -> u64 {
        let (mut value, mut shift) = (0, 0);
        loop {
            let byte = self.bytes[self.offset];
            self.offset += 1;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return value;
            }
            shift += 7;
        }
    }

    #[inline]
    pub(crate) fn item(&mut self) -> &'a [u8] {
        let len = self.varint() as usize;
        self.raw(len)
    }

    #[inline]
    pub(crate) fn raw(&mut self, len: usize) -> &'a [u8] {
        let bytes = &self.bytes[self.offset..][..len];
        self.offset += len;
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_width_come_back() {
        for value in (0..64).flat_map(|bits| [1 << bits, (1 << bits) - 1, u64::MAX >> bits]) {
            let mut bytes = Vec::new();
            push_varint(&mut bytes, value);
            let mut reader = Reader::new(&bytes);
            assert_eq!((reader.varint(), reader.is_empty()), (value, true));
        }
    }

    #[test]
    fn items_come_back() {
        let items = [0, 127, 128, 1, 16_384, 2].map(|len| vec![b'x'; len]);
        let mut bytes = vec![0; items.iter().map(|item| item_len(item)).sum()];
        let mut gap = Gap(&mut bytes);
        items.iter().for_each(|item| _ = gap.item(item));
        let mut reader = Reader::new(&bytes);
        assert!(items.iter().all(|item| reader.item() == item) && reader.is_empty());
    }
}
