//! The language of APPLY, of FILTER, and of an index's FILTER.
//!
//! An expression names properties. Whoever evaluates it gives a row of slots: at first the slot of
//! a property is its position in `properties`, and `bind` moves them elsewhere.

mod calendar;
mod functions;
mod lexer;
mod parser;
mod places;
mod strings;
#[cfg(test)]
mod tests;
mod work;

use std::borrow::Cow;
use std::cmp::Ordering;

use smallvec::SmallVec;

use crate::value::Value;
use crate::{Error, Result};
use functions::Function;
pub use work::{MAX_WORK, Work};

/// How deep parentheses, calls, signs and powers may nest. A run of other operators is one level.
pub const MAX_NESTING: usize = 128;
/// The most operands and operators in one expression.
pub const MAX_TOKENS: usize = 1 << 16;
/// The longest text that `format` builds.
pub const MAX_FORMATTED: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Expression {
    root: Node,
    properties: Vec<Box<[u8]>>,
    /// The slot of each property.
    slots: Vec<usize>,
    reads_terms: bool,
    terms_slot: Option<usize>,
}

#[derive(Clone, Debug)]
enum Node {
    Literal(Value),
    Property(usize),
    Not(Box<Node>),
    /// Operators applied from left to right. A long run is flat, so it needs no deep recursion.
    Run(Box<Node>, Vec<(Operator, Node)>),
    Call(&'static Function, Vec<Node>),
}

#[derive(Clone, Copy, Debug)]
enum Operator {
    Or,
    And,
    Equal(bool),
    Compare(fn(Ordering) -> bool),
    Arithmetic(fn(f64, f64) -> f64),
}

impl Expression {
    pub fn parse(text: &[u8]) -> Result<Self> {
        parser::parse(text)
    }

    /// The properties that the expression reads, without `@`, each once.
    pub fn properties(&self) -> &[Box<[u8]>] {
        &self.properties
    }

    /// Asks for the slot of each property.
    pub fn bind(&mut self, mut slot_of: impl FnMut(&[u8]) -> Result<usize>) -> Result {
        let slots = self.properties.iter().map(|name| slot_of(name));
        self.slots = slots.collect::<Result<_>>()?;
        Ok(())
    }

    /// If the expression calls `matched_terms`, asks for the slot that holds their array.
    /// Without one, the function gives null.
    pub fn bind_terms(&mut self, slot: impl FnOnce() -> Option<usize>) {
        self.terms_slot = self.reads_terms.then(slot).flatten();
    }

    /// The value for a row of a query, in which reading a missing property is an error.
    pub fn evaluate<'a>(&'a self, row: &'a [Option<Value>], work: &Work) -> Result<Cow<'a, Value>> {
        let scope = Scope {
            expression: self,
            row,
            work,
            forgives_missing: false,
        };
        scope.value(&self.root)
    }

    /// Whether an index with this FILTER takes a document. A comparison with a missing property
    /// is false, and any error leaves the document out.
    pub fn admits(&self, row: &[Option<Value>]) -> bool {
        let scope = Scope {
            expression: self,
            row,
            work: &Work::default(),
            forgives_missing: true,
        };
        scope.value(&self.root).is_ok_and(|value| value.is_true())
    }
}

struct Scope<'a, 'w> {
    expression: &'a Expression,
    row: &'a [Option<Value>],
    work: &'w Work,
    forgives_missing: bool,
}

impl<'a> Scope<'a, '_> {
    fn property(&self, property: usize) -> Option<&'a Value> {
        self.row.get(self.expression.slots[property])?.as_ref()
    }

    fn is_missing(&self, node: &Node) -> bool {
        matches!(node, Node::Property(property) if self.property(*property).is_none())
    }

    fn value(&self, node: &'a Node) -> Result<Cow<'a, Value>> {
        let value = self.compute(node)?;
        self.work.add(Work::of(&value)).map(|()| value)
    }

    fn compute(&self, node: &'a Node) -> Result<Cow<'a, Value>> {
        match node {
            Node::Literal(value) => Ok(Cow::Borrowed(value)),
            Node::Property(property) => (self.property(*property).map(Cow::Borrowed))
                .ok_or_else(|| missing(&self.expression.properties[*property])),
            Node::Not(operand) => Ok(Cow::Owned((!self.value(operand)?.is_true()).into())),
            Node::Run(first, rest) => {
                let mut left = self.operand(first)?;
                for (operator, right) in rest {
                    left = Some(Cow::Owned(self.operate(
                        left.as_deref(),
                        *operator,
                        right,
                    )?));
                }
                Ok(left.unwrap_or_default())
            }
            Node::Call(function, arguments) => self.call(function, arguments),
        }
    }

    /// `None` for a missing property that is forgiven.
    fn operand(&self, node: &'a Node) -> Result<Option<Cow<'a, Value>>> {
        if self.forgives_missing && self.is_missing(node) {
            return Ok(None);
        }
        self.value(node).map(Some)
    }

    fn operate(&self, left: Option<&Value>, operator: Operator, right: &'a Node) -> Result<Value> {
        let holds = || left.is_some_and(Value::is_true);
        match operator {
            Operator::Or if holds() => return Ok(true.into()),
            Operator::And if !holds() => return Ok(false.into()),
            _ => {}
        }
        let right = self.operand(right)?;
        let both = left.zip(right.as_deref());
        Ok(match (operator, both) {
            (Operator::Or | Operator::And, _) => right.is_some_and(|it| it.is_true()).into(),
            (Operator::Arithmetic(apply), _) => {
                let numbers = both.and_then(|(a, b)| a.to_number().zip(b.to_number()));
                let (a, b) = numbers.ok_or("SEARCH_NUMERIC_VALUE_INVALID Invalid numeric value")?;
                apply(a, b).into()
            }
            (_, None) => false.into(),
            (Operator::Equal(wanted), Some((a, b))) => (a.equals(b) == wanted).into(),
            (Operator::Compare(accepts), Some((a, b))) => {
                let unreadable = "SEARCH_NUMERIC_VALUE_INVALID Error converting string";
                accepts(a.compare(b).ok_or(unreadable)?).into()
            }
        })
    }

    fn call(&self, function: &Function, arguments: &'a [Node]) -> Result<Cow<'a, Value>> {
        use functions::Body;
        let values = || -> Result<SmallVec<[_; 4]>> {
            arguments.iter().map(|node| self.value(node)).collect()
        };
        Ok(Cow::Owned(match function.body {
            Body::Case => {
                let holds = self.value(&arguments[0])?.is_true();
                return self.value(&arguments[if holds { 1 } else { 2 }]);
            }
            Body::Exists if self.is_missing(&arguments[0]) => false.into(),
            Body::Exists => self.value(&arguments[0]).map(|_| true.into())?,
            Body::MatchedTerms => {
                let slot = self.expression.terms_slot;
                let terms = slot.and_then(|slot| self.row.get(slot)?.as_ref());
                functions::matched_terms(terms, &values()?)
            }
            Body::Math(apply) => {
                let number = self.value(&arguments[0])?.to_number();
                number.map_or(f64::NAN, apply).into()
            }
            Body::Date(part) => calendar::part(&*self.value(&arguments[0])?, part),
            Body::General(apply) => apply(&functions::Arguments {
                function: function.name,
                values: &values()?,
            })?,
        }))
    }
}

fn missing(name: &[u8]) -> Error {
    Error::of(&[
        b"SEARCH_VALUE_NOT_FOUND Could not find the value for a parameter name, ",
        b"consider using EXISTS if applicable for ",
        name,
    ])
}
