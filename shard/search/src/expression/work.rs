//! What one row may cost. A query's time is checked only between rows.

use std::cell::Cell;

use crate::Result;
use crate::value::Value;
use crate::words::Code;

/// The most bytes that expressions and a grouping may read and build for one row.
pub const MAX_WORK: usize = 256 << 20;

/// The bytes that have been read and built for a row.
#[derive(Default)]
pub struct Work(Cell<usize>);

impl Work {
    /// What it costs to read or build a value.
    #[inline]
    pub fn of(value: &Value) -> usize {
        size_of::<Value>() + value.memory()
    }

    pub fn bytes(&self) -> usize {
        self.0.get()
    }

    #[inline]
    pub fn add(&self, bytes: usize) -> Result {
        let sum = self.bytes().saturating_add(bytes);
        self.0.set(sum.min(MAX_WORK));
        match sum {
            ..=MAX_WORK => Ok(()),
            _ => Err(Code::LimitOver.error("A row takes more than 256 MiB of work")),
        }
    }
}
