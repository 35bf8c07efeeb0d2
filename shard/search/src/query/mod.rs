//! The query language.
//!
//! A query is split into tokens, parsed into a tree that has the shape of RediSearch's, checked and expanded.
//! FT.EXPLAIN shows that tree. Then the options are folded in, which gives the [`Node`]s that are executed.

mod attributes;
mod brackets;
mod expand;
mod explain;
mod lexer;
mod operands;
mod parser;
mod range;
mod resolve;
mod syntax;
#[cfg(test)]
mod tests;
mod vector;

use indexmap::IndexMap;

pub use explain::{explain, reply_lines};
pub use range::{End, NumericRange};
pub use resolve::MAX_VECTOR_CLAUSES;
pub use vector::{Policy, Reach, VectorQuery};

use self::syntax::Op;
use crate::Result;
use crate::definition::{Definition, FieldMask};
use crate::request::Options;
use crate::settings::SearchSettings;
use crate::text::{Circle, Pattern};
use crate::words::Code;

/// How deeply a query may nest. A resolved tree is at most four levels deeper.
pub const MAX_DEPTH: usize = 256;
/// The most words and signs in a query, and the most terms that its words expand to.
pub const MAX_TOKENS: usize = 1_000_000;

/// The most bytes that parameters may add to a query, each time they are used. The same limit holds for its
/// expansions, and for its explanation.
pub const MAX_ADDED_BYTES: usize = 64 << 20;

fn check_added(bytes: usize, what: &str) -> Result {
    if bytes > MAX_ADDED_BYTES {
        return Err(Code::LimitOver.error(format!(
            "A query is limited to {MAX_ADDED_BYTES} bytes of {what}"
        )));
    }
    Ok(())
}

/// What a query is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// FT.SEARCH or FT.AGGREGATE.
    Whole,
    /// SEARCH in FT.HYBRID: it has no vectors, and its tags weigh nothing.
    HybridText,
    /// FILTER of VSIM in FT.HYBRID: nor may it give weights.
    HybridFilter,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub root: Node,
    /// The names under which its vector clauses yield distances, in order. None is a field's, or is repeated.
    pub distances: Vec<Vec<u8>>,
}

impl Query {
    pub fn parse(
        text: &[u8],
        definition: &Definition,
        options: &Options,
        settings: &SearchSettings,
        role: Role,
    ) -> Result<Self> {
        let syntax = expand::prepare(text, definition, options, role)?;
        resolve::resolve(syntax, definition, options, settings, role)
    }
}

/// A query's distinct words in the order written, each with the fields in which it is first looked for.
pub fn words(
    text: &[u8],
    definition: &Definition,
    options: &Options,
) -> Result<Vec<(Vec<u8>, FieldMask)>> {
    let (mut left, mut words) = (
        vec![parser::parse(text, definition, options)?],
        IndexMap::new(),
    );
    while let Some(expr) = left.pop() {
        match expr.op {
            Op::Term(word, _) if !word.is_empty() => _ = words.entry(word).or_insert(expr.fields),
            Op::Tag(_) => {}
            _ => left.extend(expr.children.into_iter().rev()),
        }
    }
    Ok(words.into_iter().collect())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub kind: Kind,
    /// `$weight`, or 1.
    pub weight: f64,
}

/// A `field` is the number of an indexed field of the right type. `fields` is never empty, and is
/// `FieldMask::MAX` where any will do.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Nothing,
    /// `*`
    Everything,
    /// The text is empty for the empty value of an INDEXEMPTY field.
    Term {
        form: Form,
        text: Vec<u8>,
        fields: FieldMask,
    },
    /// The words that match, up to the most expansions.
    Terms {
        pattern: Pattern,
        fields: FieldMask,
        /// It does not match stems and synonym groups.
        skips_marked: bool,
    },
    Tag {
        field: usize,
        tag: Vec<u8>,
    },
    /// The tags that match, up to the most expansions.
    Tags {
        field: usize,
        pattern: Pattern,
    },
    Numeric {
        field: usize,
        range: NumericRange,
    },
    Geo {
        field: usize,
        circle: Circle,
    },
    Missing {
        field: usize,
    },
    /// INKEYS
    Keys(Vec<Vec<u8>>),
    /// Two or more. A quoted phrase is in order with a slop of 0.
    Intersection {
        children: Vec<Node>,
        slop: Option<u32>,
        in_order: bool,
    },
    /// Two or more.
    Union(Vec<Node>),
    Not(Box<Node>),
    Optional(Box<Node>),
    /// A KNN clause is always the root. A range may be anywhere.
    Vector(Box<VectorQuery>),
}

/// Which of an index's dictionaries a term is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Form {
    /// A token as a document has it.
    Word,
    /// The stem of tokens that differ from it.
    Stem,
    /// The name of a synonym group.
    Synonym,
}
