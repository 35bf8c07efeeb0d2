//! Finds the documents of one view that match a clause.
//!
//! Each clause gives all its documents at once, in the order of their numbers. An intersection begins with
//! its smallest child, and asks the others only about what is left.

use std::ops::RangeBounds;

use super::budget::Watch;
use super::clause::{Clause, Test};
use super::retrieval::Retrieval;
use super::trace::Trace;
use crate::Result;
use crate::definition::FieldMask;
use crate::index::bitmap::Bitmap;
use crate::index::sorted::gallop;
use crate::index::terms::{Posting, TermId};
use crate::index::{DocumentId, View};
use crate::text::{Circle, Place};

pub(super) type Documents = Vec<DocumentId>;

pub(super) struct Matcher<'a> {
    pub(super) view: &'a View<'a>,
    pub(super) watch: &'a Watch<'a>,
    pub(super) retrieval: &'a Retrieval,
    /// Each of the tree's terms, if this shard has it.
    pub(super) terms: Vec<Option<TermId>>,
    /// What each vector clause has found here, with the distances, in the order of the documents.
    pub(super) near: Vec<Vec<(DocumentId, f64)>>,
}

/// Gathers documents that come in any order, and perhaps again.
enum Collector {
    Few(Documents),
    Many(Bitmap),
}

impl Collector {
    /// `end` is above every document's number.
    fn new(estimate: usize, end: u32) -> Self {
        match estimate < end as usize / 512 {
            true => Self::Few(Vec::new()),
            false => Self::Many(Bitmap::below(end)),
        }
    }

    #[inline]
    fn add(&mut self, document: DocumentId) {
        match self {
            Self::Few(documents) => documents.push(document),
            Self::Many(bitmap) => bitmap.insert(document),
        }
    }

    fn finish(self) -> Documents {
        match self {
            Self::Few(mut documents) => {
                documents.sort_unstable();
                documents.dedup();
                documents
            }
            Self::Many(bitmap) => bitmap.to_vec(),
        }
    }
}

/// Keeps the documents that are among `others`, or those that are not.
fn retain(mut documents: Documents, mut others: &[DocumentId], if_among: bool) -> Documents {
    if if_among || !others.is_empty() {
        documents.retain(|document| {
            others = &others[gallop(others, |other| other < document)..];
            (others.first() == Some(document)) == if_among
        });
    }
    documents
}

fn narrow(documents: Documents, within: Option<&[DocumentId]>) -> Documents {
    match within {
        Some(within) => retain(documents, within, true),
        None => documents,
    }
}

pub(super) fn band(circle: &Circle) -> std::ops::RangeInclusive<f64> {
    let band = circle.band();
    band.start().0 as f64..=band.end().0 as f64
}

impl<'a> Matcher<'a> {
    pub(super) fn new(retrieval: &'a Retrieval, view: &'a View, watch: &'a Watch) -> Self {
        let vectors = retrieval.neighbours.iter().zip(&retrieval.tree.vectors);
        Self {
            view,
            watch,
            retrieval,
            terms: (retrieval
                .tree
                .terms
                .iter()
                .map(|(term, _)| view.terms.find(term)))
            .collect(),
            near: (vectors.map(|(found, clause)| found.documents(view, clause.query.field)))
                .collect(),
        }
    }

    /// The documents that match and that the view sees.
    pub(super) fn matches(&self, clause: Option<&Clause>) -> Result<Documents> {
        let documents = clause.map_or_else(|| Ok(self.all(None)), |it| self.select(it, None))?;
        Ok(retain(documents, &self.view.hidden, false))
    }

    fn all(&self, within: Option<&[DocumentId]>) -> Documents {
        within.map_or_else(|| self.view.documents.present.to_vec(), <[_]>::to_vec)
    }

    /// No more of this shard's documents match, or not many times more.
    fn estimate(&self, clause: &Clause) -> usize {
        let children = || clause.children().iter().map(|child| self.estimate(child));
        match &clause.test {
            Test::Nothing => 0,
            Test::Term { term, .. } | Test::Missing(term) => {
                self.terms[*term].map_or(0, |id| self.view.terms.postings(id).len())
            }
            Test::Numbers(field, range) => self.view.numbers(*field).estimate(range),
            Test::Places(field, circle) => self.view.numbers(*field).estimate(&band(circle)),
            Test::Keys(keys) => keys.len(),
            Test::Near(vectors) => self.near[*vectors].len(),
            Test::All { .. } => children().min().unwrap_or(0),
            Test::Any(_) | Test::FirstOf(_) => children().fold(0, usize::saturating_add),
            Test::Everything | Test::Not(_) | Test::Optional(_) => usize::MAX,
        }
    }

    /// Hidden documents may be among them.
    pub(super) fn select(
        &self,
        clause: &Clause,
        within: Option<&[DocumentId]>,
    ) -> Result<Documents> {
        let documents = match &clause.test {
            _ if within.is_some_and(<[_]>::is_empty) => Vec::new(),
            Test::Nothing => Vec::new(),
            Test::Everything | Test::Optional(_) => self.all(within),
            Test::Term { term, fields } => self.with_term(*term, *fields, within),
            Test::Missing(term) => self.with_term(*term, None, within),
            Test::Numbers(field, range) => self.with_numbers(*field, range, |_| true, within),
            Test::Places(field, circle) => {
                let is_inside = |place: f64| circle.contains(Place(place as u64));
                self.with_numbers(*field, &band(circle), is_inside, within)
            }
            Test::Keys(keys) => narrow(self.view.find_all(keys), within),
            Test::Near(vectors) => {
                narrow(self.near[*vectors].iter().map(|it| it.0).collect(), within)
            }
            Test::Not(child) => retain(self.all(within), &self.select(child, within)?, false),
            Test::All { .. } => self.with_all(clause, within)?,
            Test::Any(children) | Test::FirstOf(children) => {
                let estimate = (self.estimate(clause))
                    .min(within.map_or(usize::MAX, |it| it.len().saturating_mul(children.len())));
                let mut all = Collector::new(estimate, self.view.documents.numbers.end());
                for child in children {
                    (self.select(child, within)?.into_iter()).for_each(|it| all.add(it));
                }
                all.finish()
            }
        };
        let read = within.map_or(self.estimate(clause).min(self.view.len()), <[_]>::len);
        self.watch
            .spend(16 + documents.len() + read)
            .map(|()| documents)
    }

    fn with_all(&self, clause: &Clause, within: Option<&[DocumentId]>) -> Result<Documents> {
        let mut children = Vec::from_iter(clause.children());
        children.sort_by_cached_key(|child| self.estimate(child));
        let mut documents = self.select(children[0], within)?;
        for child in &children[1..] {
            if !matches!(child.test, Test::Optional(_)) {
                documents = self.select(child, Some(&documents))?;
            }
        }
        if let Test::All { slop, in_order, .. } = clause.test
            && (slop.is_some() || in_order)
        {
            let (mut trace, mut kept) = (Trace::default(), Vec::new());
            for block in documents.chunks(32) {
                self.view.documents.warm(block);
                for &document in block {
                    if trace.follow(self, clause, document)? {
                        kept.push(document);
                    }
                }
            }
            return Ok(kept);
        }
        Ok(documents)
    }

    #[inline]
    fn is_in(&self, (term, posting): (TermId, Posting), fields: Option<FieldMask>) -> bool {
        let Some(fields) = fields.filter(|it| *it != FieldMask::MAX) else {
            return true;
        };
        posting.is_in(fields).unwrap_or_else(|| {
            let record = &self.view.documents.all[posting.document].record;
            record.find(term).is_some_and(|it| it.fields & fields != 0)
        })
    }

    /// Gives each posting whose document is among some, with that document's place there.
    #[inline]
    pub(super) fn join(
        &self,
        (term, fields): (TermId, Option<FieldMask>),
        documents: &[DocumentId],
        mut visit: impl FnMut(usize, Posting),
    ) {
        let (mut cursor, mut at) = (self.view.terms.postings(term).cursor(), 0);
        while let Some(&document) = documents.get(at)
            && let Some(posting) = cursor.seek(|it| { it.document } < document)
        {
            at += gallop(&documents[at..], |it| *it < { posting.document });
            if documents.get(at) == Some(&{ posting.document }) {
                if self.is_in((term, posting), fields) {
                    visit(at, posting);
                }
                at += 1;
            }
        }
    }

    fn with_term(
        &self,
        term: usize,
        fields: Option<FieldMask>,
        within: Option<&[DocumentId]>,
    ) -> Documents {
        let Some(term) = self.terms[term] else {
            return Vec::new();
        };
        let postings = self.view.terms.postings(term);
        let mut documents =
            Vec::with_capacity(postings.len().min(within.map_or(usize::MAX, <[_]>::len)));
        match within {
            Some(within) => self.join((term, fields), within, |_, it| documents.push(it.document)),
            None => postings.chunks().for_each(|chunk| {
                let kept = chunk.iter().filter(|it| self.is_in((term, **it), fields));
                documents.extend(kept.map(|it| it.document));
            }),
        }
        documents
    }

    fn with_numbers(
        &self,
        field: usize,
        range: &impl RangeBounds<f64>,
        test: impl Fn(f64) -> bool,
        within: Option<&[DocumentId]>,
    ) -> Documents {
        let column = self.view.numbers(field);
        let estimate = column.estimate(range);
        if let Some(within) = within.filter(|it| it.len() <= estimate) {
            let passes = |it: &DocumentId| column.any(*it, |it| range.contains(&it) && test(it));
            return within.iter().copied().filter(passes).collect();
        }
        let mut all = Collector::new(estimate, self.view.documents.numbers.end());
        column.visit(range, |number, document| {
            if test(number) {
                all.add(document)
            }
        });
        narrow(all.finish(), within)
    }

    pub(super) fn distance(&self, vectors: usize, document: DocumentId) -> Option<f64> {
        let near = &self.near[vectors];
        Some(near[near.binary_search_by_key(&document, |it| it.0).ok()?].1)
    }
}
