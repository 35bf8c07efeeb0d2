//! A query as it is parsed. Its shape shows in scores, in slops and in FT.EXPLAIN.

use super::{Form, NumericRange, Reach};
use crate::definition::FieldMask;
use crate::text::{Circle, Pattern};

#[derive(Clone, Debug)]
pub(super) struct Expr {
    pub(super) op: Op,
    pub(super) children: Vec<Expr>,
    pub(super) fields: FieldMask,
    pub(super) weight: Option<f64>,
    pub(super) slop: Option<u32>,
    pub(super) in_order: Option<bool>,
    pub(super) phonetic: Option<bool>,
    pub(super) depth: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Op {
    Nothing,
    Everything,
    Term(Vec<u8>, Origin),
    Pattern(Pattern),
    Intersection,
    Phrase,
    Union,
    Not,
    Optional,
    /// Its children are terms, patterns, and intersections of the words of one tag.
    Tag(usize),
    Numeric(usize, NumericRange),
    Geo(usize, Circle),
    Missing(usize),
    Keys(Vec<Vec<u8>>),
    /// Its child, if it has one, is its filter.
    Vector(Box<VectorClause>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    Written,
    /// Written, and not to be expanded.
    Verbatim,
    Expanded(Form),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct VectorClause {
    pub(super) field: usize,
    pub(super) reach: Reach,
    pub(super) param: Vec<u8>,
    pub(super) arguments: Vec<(Vec<u8>, Vec<u8>)>,
    pub(super) distance: Option<Vec<u8>>,
}

impl Expr {
    pub(super) fn new(op: Op, children: impl IntoIterator<Item = Self>) -> Self {
        let children = Vec::from_iter(children);
        Self {
            depth: 1 + children.iter().map(|child| child.depth).max().unwrap_or(0),
            op,
            children,
            fields: FieldMask::MAX,
            weight: None,
            slop: None,
            in_order: None,
            phonetic: None,
        }
    }

    pub(super) fn leaf(op: Op) -> Self {
        Self::new(op, [])
    }

    /// An intersection or a union. A side that is one already takes the other as its last child, though in
    /// dialect 1 only the left does. A missing side was a stop word.
    pub(super) fn join(
        op: Op,
        left: Option<Self>,
        right: Option<Self>,
        modern: bool,
    ) -> Option<Self> {
        let takes = |side: &Self| side.op == op && side.fields == FieldMask::MAX;
        let (mut parent, child) = match (left, right) {
            (Some(left), Some(right)) if takes(&left) => (left, right),
            (Some(left), Some(right)) if modern && takes(&right) => (right, left),
            (Some(left), Some(right)) => return Some(Self::new(op, [left, right])),
            (left, right) => return left.or(right),
        };
        parent.depth = parent.depth.max(child.depth + 1);
        parent.children.push(child);
        Some(parent)
    }

    pub(super) fn negated(mut self) -> Self {
        match self.children.pop_if(|_| self.op == Op::Not) {
            Some(child) => child,
            None => Self::new(Op::Not, [self]),
        }
    }

    pub(super) fn restrict(&mut self, fields: FieldMask) {
        self.fields &= fields;
        self.children
            .iter_mut()
            .for_each(|child| child.restrict(fields));
    }

    pub(super) fn is_knn(&self) -> bool {
        matches!(&self.op, Op::Vector(clause) if matches!(clause.reach, Reach::Nearest(_)))
    }
}
