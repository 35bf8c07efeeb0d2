//! RDB's lengths and strings, in the forms that [`crate::rdb::wire`] shows.

use tessera_protocol::parse_integer;

use crate::rdb::lzf;
use crate::rdb::wire::{COMPRESSED, INTEGER_8, LENGTH_32, LENGTH_64};

/// Within what the LZF library can count.
const MAX_COMPRESSED: usize = i32::MAX as usize;
/// The compressor clears a large table for each string, which shorter ones do not repay.
const MIN_COMPRESSED: usize = 1024;
const COST_OF_COMPRESSING: usize = 2048;

/// The bytes so far, and whether long strings stay uncompressed.
#[derive(Default)]
pub(crate) struct Writer(pub(crate) Vec<u8>, pub(crate) bool);

impl Writer {
    pub(crate) fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub(crate) fn time(&mut self, time: i64) -> &mut Self {
        self.raw(&time.to_le_bytes())
    }

    pub(crate) fn number(&mut self, number: u64) -> &mut Self {
        match number {
            ..0x40 => self.raw(&[number as u8]),
            0x40..0x4000 => self.raw(&(number as u16 | 0x4000).to_be_bytes()),
            0x4000..0x1_0000_0000 => self.raw(&[LENGTH_32]).raw(&(number as u32).to_be_bytes()),
            _ => self.raw(&[LENGTH_64]).raw(&number.to_be_bytes()),
        }
    }

    pub(crate) fn count(&mut self, count: usize) -> &mut Self {
        self.number(count as u64)
    }

    pub(crate) fn may_compress(&self, len: usize) -> bool {
        (MIN_COMPRESSED..MAX_COMPRESSED).contains(&len) && !self.1
    }

    /// What writing a string of this length costs, in bytes of a step.
    #[inline]
    pub(crate) fn cost(&self, len: usize) -> usize {
        len + COST_OF_COMPRESSING * usize::from(self.may_compress(len))
    }

    pub(crate) fn string(&mut self, bytes: &[u8]) -> &mut Self {
        if let Some(value) = parse_integer(bytes).and_then(|value| i32::try_from(value).ok()) {
            let form =
                u8::from(i8::try_from(value).is_err()) + u8::from(i16::try_from(value).is_err());
            return self
                .raw(&[INTEGER_8 + form])
                .raw(&value.to_le_bytes()[..1 << form]);
        }
        if self.may_compress(bytes.len())
            && let Some(data) = lzf::compress(bytes, bytes.len() - 9)
        {
            self.raw(&[COMPRESSED]).count(data.len());
            return self.count(bytes.len()).raw(&data);
        }
        self.count(bytes.len()).raw(bytes)
    }
}
