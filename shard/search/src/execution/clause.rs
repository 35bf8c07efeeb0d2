//! A query's tree once the census is known: patterns are their terms, and what no document has is gone.
//!
//! Scores depend on its shape and on the order of children, so both follow from the sums alone.

use std::vec::IntoIter;

use super::census::{Census, Expansion, term_of};
use crate::definition::FieldMask;
use crate::index::terms::TermBytes;
use crate::query::{Kind, Node, NumericRange, VectorQuery};
use crate::text::Circle;

pub(super) struct Clause {
    pub(super) test: Test,
    pub(super) weight: f64,
    /// About how many documents match, in all shards.
    pub(super) estimate: usize,
}

pub(super) enum Test {
    Nothing,
    Everything,
    /// These two are places in `Tree::terms`.
    Term {
        term: usize,
        /// `None` for a tag.
        fields: Option<FieldMask>,
    },
    Missing(usize),
    Numbers(usize, NumericRange),
    Places(usize, Circle),
    /// In order.
    Keys(Vec<Vec<u8>>),
    /// The documents that this one of `Tree::vectors` has found.
    Near(usize),
    All {
        children: Vec<Clause>,
        slop: Option<u32>,
        in_order: bool,
    },
    Any(Vec<Clause>),
    /// The terms of a pattern, of which only the first that a document has counts for its score.
    FirstOf(Vec<Clause>),
    Not(Box<Clause>),
    Optional(Box<Clause>),
}

pub(super) struct VectorClause {
    /// Without its filter.
    pub(super) query: VectorQuery,
    pub(super) filter: Option<Clause>,
}

pub(super) struct Tree {
    pub(super) root: Clause,
    /// Each with how many documents have it.
    pub(super) terms: Vec<(TermBytes, usize)>,
    /// Those inside a filter come before the clause that it filters.
    pub(super) vectors: Vec<VectorClause>,
}

struct Builder {
    documents: usize,
    counts: IntoIter<usize>,
    expansions: IntoIter<Expansion>,
    terms: Vec<(TermBytes, usize)>,
    vectors: Vec<VectorClause>,
}

const NOTHING: Clause = Clause {
    test: Test::Nothing,
    weight: 1.0,
    estimate: 0,
};

impl Tree {
    /// Takes the counts and expansions out of the census.
    pub(super) fn new(root: &Node, census: &mut Census) -> Self {
        let mut builder = Builder {
            documents: census.documents,
            counts: std::mem::take(&mut census.counts).into_iter(),
            expansions: std::mem::take(&mut census.expansions).into_iter(),
            terms: Vec::new(),
            vectors: Vec::new(),
        };
        Self {
            root: builder.clause(root),
            terms: builder.terms,
            vectors: builder.vectors,
        }
    }
}

impl Clause {
    fn is_nothing(&self) -> bool {
        matches!(self.test, Test::Nothing)
    }

    pub(super) fn children(&self) -> &[Clause] {
        match &self.test {
            Test::All { children, .. } | Test::Any(children) | Test::FirstOf(children) => children,
            Test::Not(child) | Test::Optional(child) => std::slice::from_ref(child),
            _ => &[],
        }
    }
}

impl Builder {
    fn term(&mut self, (bytes, count): (TermBytes, usize), kind: &Kind, weight: f64) -> Clause {
        let term = self.terms.len();
        let test = match kind {
            _ if count == 0 => return NOTHING,
            Kind::Missing { .. } => Test::Missing(term),
            Kind::Term { fields, .. } | Kind::Terms { fields, .. } => Test::Term {
                term,
                fields: Some(*fields),
            },
            _ => Test::Term { term, fields: None },
        };
        self.terms.push((bytes, count));
        Clause {
            test,
            weight,
            estimate: count,
        }
    }

    fn clause(&mut self, node: &Node) -> Clause {
        let (kind, weight, documents) = (&node.kind, node.weight, self.documents);
        if let Some(bytes) = term_of(kind) {
            let count = self.counts.next().expect("the census has each term");
            return self.term((bytes, count), kind, weight);
        }
        let clause = |test, estimate: usize| Clause {
            test,
            weight,
            estimate,
        };
        // As in RediSearch, a group of one is its child, and its own weight is lost.
        let group = |mut children: Vec<Clause>, test: &dyn Fn(Vec<Clause>) -> Test, estimate| {
            match children.len() {
                0 | 1 => children.pop().unwrap_or(NOTHING),
                _ => clause(test(children), estimate),
            }
        };
        let sum = |children: &[Clause]| children.iter().map(|it| it.estimate).sum();
        match kind {
            Kind::Terms { .. } | Kind::Tags { .. } => {
                let expansion = self.expansions.next().expect("the census has each pattern");
                let terms =
                    Vec::from_iter(expansion.into_iter().map(|it| self.term(it, kind, 1.0)));
                let estimate = sum(&terms);
                group(terms, &Test::FirstOf, estimate)
            }
            Kind::Union(children) => {
                let mut children = Vec::from_iter(children.iter().map(|it| self.clause(it)));
                children.retain(|child| !child.is_nothing());
                let estimate = sum(&children);
                group(children, &Test::Any, estimate)
            }
            &Kind::Intersection {
                ref children,
                slop,
                in_order,
            } => {
                let mut children = Vec::from_iter(children.iter().map(|it| self.clause(it)));
                let is_everything = |child: &Clause| matches!(child.test, Test::Everything);
                if children.iter().any(Clause::is_nothing) {
                    return NOTHING;
                } else if children.iter().all(is_everything) {
                    return children.pop().unwrap_or(NOTHING);
                }
                children.retain(|child| !is_everything(child));
                if !in_order {
                    children.sort_by_key(|child| child.estimate);
                }
                let estimate = children.iter().map(|it| it.estimate).min().unwrap_or(0);
                let all = |children| Test::All {
                    children,
                    slop,
                    in_order,
                };
                group(children, &all, estimate)
            }
            Kind::Not(child) => clause(Test::Not(self.clause(child).into()), documents),
            Kind::Optional(child) => {
                let child = Clause {
                    weight,
                    ..self.clause(child)
                };
                clause(Test::Optional(child.into()), documents)
            }
            Kind::Vector(query) => {
                let filter = query.filter.as_ref().map(|filter| self.clause(filter));
                let query = VectorQuery {
                    filter: None,
                    vector: query.vector.clone(),
                    distance: query.distance.clone(),
                    ..**query
                };
                self.vectors.push(VectorClause { query, filter });
                clause(Test::Near(self.vectors.len() - 1), documents)
            }
            Kind::Keys(keys) => {
                let mut keys = keys.clone();
                keys.sort_unstable();
                let estimate = keys.len();
                clause(Test::Keys(keys), estimate)
            }
            Kind::Numeric { field, range } => clause(Test::Numbers(*field, *range), documents),
            Kind::Geo { field, circle } => clause(Test::Places(*field, *circle), documents),
            Kind::Everything => clause(Test::Everything, documents),
            Kind::Nothing | Kind::Term { .. } | Kind::Tag { .. } | Kind::Missing { .. } => NOTHING,
        }
    }
}
