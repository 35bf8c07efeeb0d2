//! The steps of FT.AGGREGATE and FT.HYBRID: LOAD, APPLY, FILTER, GROUPBY, SORTBY and LIMIT.
//!
//! A request becomes a `Plan`. Each shard pushes its matches into a `Partial`, which runs the steps
//! up to the first that needs all rows, and its own share of that one. `Plan::finish` merges the
//! partials and runs the rest. Neither the `Rows` nor an error depend on how the matches were
//! split, or on the order in which they were pushed and merged.

mod aggregation;
mod arrange;
mod clauses;
mod cursor;
mod fusion;
mod group;
mod hybrid;
mod plan;
mod planner;
mod reducer;
mod reducer_arguments;
mod rows;
mod run;
mod sum;
#[cfg(test)]
mod tests;

pub use aggregation::Aggregation;
pub use cursor::{CursorCommand, too_many_cursors};
pub use fusion::{Fused, Hit};
pub use group::MAX_COMBINATIONS;
pub use hybrid::{Fuser, Hybrid, Nearness, VectorSide};
pub use plan::{Input, Plan};
pub use reducer::{MAX_SAMPLE, MAX_SAMPLE_BYTES, SKETCH};
pub use rows::Rows;
pub(crate) use rows::{MAX_REPLY_BYTES, too_large};
pub use run::Partial;

use crate::value::Value;
use crate::{Error, Result};

/// The most steps in a pipeline.
pub const MAX_STEPS: usize = 1024;
/// The most properties that a row loads and computes, from one GROUPBY to the next.
pub const MAX_SLOTS: usize = 4096;
/// The most keys of a SORTBY.
pub const MAX_SORT_KEYS: usize = 8;

/// A document's place in the order of indexing. No two matches of a query share one.
pub type Order = u128;

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
struct Row {
    order: Order,
    /// The caller's number for the document, while the row is on its shard.
    #[serde(skip)]
    document: u64,
    slots: Vec<Option<Value>>,
}

impl Row {
    fn new(order: Order, slots: Vec<Option<Value>>) -> Self {
        Self {
            order,
            document: 0,
            slots,
        }
    }
}

/// The error of a pipeline that was told to stop.
pub fn timed_out() -> Error {
    "SEARCH_TIMEOUT Timeout limit was reached".into()
}

/// Asks the caller whether to stop, once in so many rows.
struct Watch<'a> {
    should_stop: &'a mut dyn FnMut() -> bool,
    rows: usize,
}

impl<'a> Watch<'a> {
    const PERIOD: usize = 128;
    /// So much work counts as a further row.
    const ROW_BYTES: usize = 1024;

    fn new(should_stop: &'a mut dyn FnMut() -> bool) -> Self {
        Self {
            should_stop,
            rows: 0,
        }
    }

    fn tick(&mut self) -> Result {
        self.spend(0)
    }

    /// Counts a row that has taken so many bytes of work.
    fn spend(&mut self, bytes: usize) -> Result {
        self.rows += 1 + bytes / Self::ROW_BYTES;
        if self.rows < Self::PERIOD {
            return Ok(());
        }
        self.rows = 0;
        if (self.should_stop)() {
            return Err(timed_out());
        }
        Ok(())
    }
}
