//! An element of a table, and its record.
//!
//! ```text
//! | number: (key length + 1) << 2 | flags | value length, if flagged | key and value | deadline, if flagged |
//! ```
//!
//! A value as short as a score precedes its key and any other follows it, so a search by either reads
//! only the start of the record.

use crate::Millis;
use crate::types::packed::{Gap, Reader, item_len, varint_len};

const HAS_VALUE: u64 = 1;
const HAS_DEADLINE: u64 = 2;
const MAX_LEADING_VALUE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Element<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) value: &'a [u8],
    /// Positive.
    pub(crate) deadline: Option<Millis>,
}

impl<'a> Element<'a> {
    /// An element without a deadline.
    #[inline]
    pub(crate) fn new(key: &'a [u8], value: &'a [u8]) -> Self {
        let deadline = None;
        Self {
            key,
            value,
            deadline,
        }
    }

    #[inline]
    pub(in crate::types) fn is_expired(self, now: Millis) -> bool {
        self.deadline.is_some_and(|deadline| deadline < now)
    }

    #[inline]
    pub(in crate::types) fn read(record: &'a [u8]) -> Self {
        let mut reader = Reader::new(record);
        let header = reader.varint();
        let key_len = (header >> 2) as usize - 1;
        let value_len = match header & HAS_VALUE {
            0 => 0,
            _ => reader.varint() as usize,
        };
        let (key, value) = if value_len <= MAX_LEADING_VALUE {
            let value = reader.raw(value_len);
            (reader.raw(key_len), value)
        } else {
            (reader.raw(key_len), reader.raw(value_len))
        };
        Self {
            key,
            value,
            deadline: (header & HAS_DEADLINE != 0).then(|| reader.varint() as Millis),
        }
    }

    pub(super) fn header(self) -> u64 {
        (self.key.len() as u64 + 1) << 2
            | if self.value.is_empty() { 0 } else { HAS_VALUE }
            | self.deadline.map_or(0, |_| HAS_DEADLINE)
    }

    pub(in crate::types) fn record_len(self) -> usize {
        varint_len(self.header())
            + self.key.len()
            + if self.value.is_empty() {
                0
            } else {
                item_len(self.value)
            }
            + self
                .deadline
                .map_or(0, |deadline| varint_len(deadline as u64))
    }

    pub(in crate::types) fn write(self, record: &mut [u8]) {
        let mut gap = Gap(record);
        gap.varint(self.header());
        match self.value.len() {
            0 => gap.raw(self.key),
            1..=MAX_LEADING_VALUE => gap.item(self.value).raw(self.key),
            len => gap.varint(len as u64).raw(self.key).raw(self.value),
        };
        if let Some(deadline) = self.deadline {
            gap.varint(deadline as u64);
        }
    }
}
