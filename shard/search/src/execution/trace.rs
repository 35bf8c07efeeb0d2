//! How one document matches a clause: which of its parts do, how often, and where.
//!
//! Phrases, highlights, explanations and all scorers but the usual one go by this. It reads the document's
//! record, and no postings.

use std::ops::{Range, RangeBounds};

use smallvec::SmallVec;

use super::budget::Watch;
use super::clause::{Clause, Test};
use super::matching::Matcher;
use crate::Result;
use crate::definition::FieldMask;
use crate::index::DocumentId;
use crate::text::Place;

/// A clause that the document matches.
pub(super) struct Hit<'a> {
    pub(super) clause: &'a Clause,
    /// 0 unless it is a term or `*`.
    pub(super) frequency: u32,
    /// Its children follow it, up to here.
    end: usize,
    /// Its own or its children's, in no order.
    positions: Range<usize>,
}

/// The hits of one document, each before its children.
#[derive(Default)]
pub(super) struct Trace<'a> {
    pub(super) hits: Vec<Hit<'a>>,
    positions: Vec<u32>,
    sorted: Vec<u32>,
}

impl<'a> Trace<'a> {
    /// Tells whether the document matches. If so, the first hit is the clause's.
    pub(super) fn follow(
        &mut self,
        matcher: &Matcher<'a>,
        clause: &'a Clause,
        document: DocumentId,
    ) -> Result<bool> {
        self.hits.clear();
        self.positions.clear();
        self.visit(matcher, clause, document)
    }

    pub(super) fn children(&self, parent: usize) -> impl Iterator<Item = usize> + Clone {
        let next = |at: &usize| self.hits.get(*at).map(|hit| hit.end);
        std::iter::successors(Some(parent + 1), next)
            .take_while(move |at| *at < self.hits[parent].end)
    }

    fn forget_from(&mut self, at: usize) {
        if let Some(hit) = self.hits.get(at) {
            self.positions.truncate(hit.positions.start);
            self.hits.truncate(at);
        }
    }

    fn visit(
        &mut self,
        matcher: &Matcher<'a>,
        clause: &'a Clause,
        document: DocumentId,
    ) -> Result<bool> {
        let (view, at, start) = (matcher.view, self.hits.len(), self.positions.len());
        self.hits.push(Hit {
            clause,
            frequency: u32::from(matches!(clause.test, Test::Everything)),
            end: at + 1,
            positions: start..start,
        });
        let find = |term: usize| {
            view.documents.all[document]
                .record
                .find(matcher.terms[term]?)
        };
        let is_match = match &clause.test {
            Test::Nothing => false,
            Test::Everything => true,
            Test::Term { term, fields } => {
                let is_in = |own: FieldMask| fields.is_none_or(|fields| fields & own != 0);
                let found = find(*term).filter(|it| is_in(it.fields));
                self.hits[at].frequency = found.map_or(0, |it| it.frequency);
                self.positions
                    .extend(found.iter().flat_map(|it| it.positions()));
                found.is_some()
            }
            Test::Missing(term) => find(*term).is_some(),
            Test::Numbers(field, range) => {
                view.numbers(*field).any(document, |it| range.contains(&it))
            }
            Test::Places(field, circle) => {
                (view.numbers(*field)).any(document, |it| circle.contains(Place(it as u64)))
            }
            Test::Keys(keys) => {
                (keys.binary_search_by(|it| (**it).cmp(view.documents.key(document)))).is_ok()
            }
            Test::Near(vectors) => {
                let filter = &matcher.retrieval.tree.vectors[*vectors].filter;
                matcher.distance(*vectors, document).is_some()
                    && filter
                        .as_ref()
                        .map_or(Ok(true), |it| self.visit(matcher, it, document))?
            }
            Test::Not(child) => !self.visit(matcher, child, document)?,
            Test::Optional(child) => self.visit(matcher, child, document).map(|_| true)?,
            Test::Any(children) | Test::FirstOf(children) => {
                for child in children {
                    self.visit(matcher, child, document)?;
                }
                self.hits.len() > at + 1
            }
            Test::All {
                children,
                slop,
                in_order,
            } => {
                let mut has_all = true;
                for child in children {
                    has_all = has_all && self.visit(matcher, child, document)?;
                }
                self.hits[at].end = self.hits.len();
                has_all
                    && (slop.is_none() && !in_order
                        || self.is_near(at, (*slop, *in_order), matcher.watch)?)
            }
        };
        matcher
            .watch
            .spend(16 + 4 * (self.positions.len() - start))?;
        match is_match {
            true => {
                (self.hits[at].end, self.hits[at].positions.end) =
                    (self.hits.len(), self.positions.len())
            }
            false => self.forget_from(at),
        }
        Ok(is_match)
    }

    /// The positions of each child that has any, in order, as ranges of `sorted`.
    fn sort_children(&mut self, parent: usize) -> SmallVec<[Range<usize>; 8]> {
        let (mut sorted, mut lists) = (std::mem::take(&mut self.sorted), SmallVec::new());
        sorted.clear();
        for child in self.children(parent) {
            let start = sorted.len();
            sorted.extend(&self.positions[self.hits[child].positions.clone()]);
            sorted[start..].sort_unstable();
            lists.extend(Some(start..sorted.len()).filter(|it| !it.is_empty()));
        }
        self.sorted = sorted;
        lists
    }

    /// Whether its children occur with at most `slop` other words among them.
    fn is_near(
        &mut self,
        parent: usize,
        (slop, in_order): (Option<u32>, bool),
        watch: &Watch,
    ) -> Result<bool> {
        let mut lists = self.sort_children(parent);
        let (positions, count) = (&self.sorted, lists.len() as u64);
        let fits = |first: u32, last: u32| {
            slop.is_none_or(|it| u64::from(last - first) < u64::from(it) + count)
        };
        if count < 2 {
            return Ok(true);
        }
        if in_order {
            let (firsts, later) = lists.split_at_mut(1);
            for &first in &positions[firsts[0].clone()] {
                watch.spend(later.len())?;
                let mut last = first;
                for list in later.iter_mut() {
                    list.start += positions[list.clone()]
                        .iter()
                        .take_while(|it| **it <= last)
                        .count();
                    match positions[list.clone()].first() {
                        Some(next) => last = *next,
                        None => return Ok(false),
                    }
                }
                if fits(first, last) {
                    return Ok(true);
                }
            }
            return Ok(false);
        }
        loop {
            watch.spend(lists.len())?;
            let last = lists
                .iter()
                .map(|list| positions[list.start])
                .max()
                .unwrap_or(0);
            let Some(earliest) = lists.iter_mut().min_by_key(|list| positions[list.start]) else {
                return Ok(false);
            };
            let first = positions[earliest.start];
            earliest.start += 1;
            if first != last && fits(first, last) {
                return Ok(true);
            } else if earliest.start == earliest.end {
                return Ok(false);
            }
        }
    }

    /// How far apart the first hit's children are, which the older scorers divide by.
    pub(super) fn spread(&mut self) -> u32 {
        let count = match self.hits[0].clause.test {
            Test::All { .. } | Test::Any(_) => self.children(0).count(),
            _ => 1,
        };
        let (lists, mut squares) = (self.sort_children(0), 0u64);
        for pair in lists.windows(2).filter(|_| count > 1) {
            let [one, other] = [0, 1].map(|side| &self.sorted[pair[side].clone()]);
            let nearest = |position: &u32| {
                let at = other.partition_point(|it| it < position);
                let around = &other[at.saturating_sub(1)..other.len().min(at + 1)];
                around.iter().map(|it| it.abs_diff(*position)).min()
            };
            let gap = u64::from(one.iter().filter_map(nearest).min().unwrap_or(0));
            squares = squares.saturating_add(gap * gap);
        }
        match squares {
            0 => count.max(2) as u32 - 1,
            _ => squares.isqrt() as u32,
        }
    }

    /// The places in `Tree::terms` of the terms that the document matches by.
    pub(super) fn terms(&self) -> impl Iterator<Item = usize> {
        self.hits.iter().filter_map(|hit| match hit.clause.test {
            Test::Term { term, .. } => Some(term),
            _ => None,
        })
    }
}
