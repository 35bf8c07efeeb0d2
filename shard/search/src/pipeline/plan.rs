//! A pipeline whose names are resolved.
//!
//! A row is a vector of slots, and each slot is written once: a name that is set again gets a new
//! slot. A document's value can therefore be loaded at any time before its first use. GROUPBY
//! starts a new set of slots.

use std::sync::Arc;

use super::arrange::Arrangement;
use super::group::Grouping;
use super::rows::Layout;
use crate::expression::Expression;

/// Something that a pipeline reads from a match. Fields are positions in the index's schema.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    /// The document's key, as text.
    Key,
    Score,
    Payload,
    /// A number that the query yields, by position in the names that the plan was given.
    Yield(usize),
    /// The value that the index stores for a SORTABLE field.
    Sortable(usize),
    /// What the document holds at a field's path.
    Field(usize),
    /// A field of a hash, or a JSON path, that is not the name of a field in the schema.
    Path(Box<[u8]>),
    /// A `Value::Map` of all a hash's fields as texts, or of `$` and the whole JSON document.
    Everything,
    /// A `Value::Array` of the query's terms that the document matched.
    MatchedTerms,
}

/// Make one with `Aggregation::plan` or `Hybrid::plan`, and run it with `Partial` and `finish`.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(super) inputs: Vec<Input>,
    pub(super) input_slots: Vec<usize>,
    /// The inputs that only the rows that survive `gather` need.
    pub(super) late_inputs: Vec<usize>,
    /// The slots in a document's row.
    pub(super) width: usize,
    /// The steps that each match goes through on its shard.
    pub(super) head: Vec<RowStep>,
    /// The step that shards start and the merge ends.
    pub(super) gather: Gather,
    pub(super) tail: Vec<Step>,
    /// WITHCOUNT: the matches past a plain LIMIT count too.
    pub(super) counts_all: bool,
    pub(super) layout: Arc<Layout>,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    Row(RowStep),
    Gather(Gather),
}

#[derive(Clone, Debug)]
pub(super) enum RowStep {
    /// Fetches an input. Only the head has these.
    Load(usize),
    Apply(Expression, usize),
    Filter(Expression),
}

/// A step that needs all rows.
#[derive(Clone, Debug)]
pub(super) enum Gather {
    Rows(Arrangement),
    /// With the slots in a group's row.
    Groups(Grouping, usize),
}

impl Plan {
    /// All that the pipeline may ask of a match. A `load` callback gets a position in this list,
    /// so that a caller can prepare for each input once, such as by parsing its JSON path.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }
}
