//! Scores. BM25STD is computed for all matches at once, term by term, and the others from each
//! document's trace, in `explanation`.
//!
//! The precision of each step is RediSearch's, so that the last digits are too.

use super::census::Census;
use super::clause::{Clause, Test, Tree};
use super::matching::Matcher;
use super::trace::Trace;
use crate::Result;
use crate::index::DocumentId;
use crate::index::sorted::gallop;
use crate::request::Options;
use crate::settings::Scorer;

pub(super) const K1: f32 = 1.2;
const B: f32 = 0.75;

pub(super) struct Scoring {
    pub(super) scorer: Scorer,
    pub(super) tanh_factor: u64,
    pub(super) payload: Vec<u8>,
    pub(super) average_length: f64,
    /// For each of the tree's terms: as BM25STD has it, and as the older scorers do.
    pub(super) idfs: Vec<(f64, f64)>,
}

impl Scoring {
    pub(super) fn new(census: &Census, tree: &Tree, options: &Options) -> Self {
        let documents = census.documents as f64;
        let idfs = |&(_, count): &(_, usize)| {
            let odds = (documents - count as f64 + 0.5) / (count as f64 + 0.5);
            (
                (1.0 + odds).ln(),
                f64::from((1 + (census.documents + 1) / count).ilog2()),
            )
        };
        Self {
            scorer: options.scorer,
            tanh_factor: options.tanh_factor,
            payload: options.payload.clone().unwrap_or_default(),
            average_length: census.total_length as f64 / documents.max(1.0),
            idfs: tree.terms.iter().map(idfs).collect(),
        }
    }

    pub(super) fn is_standard(&self) -> bool {
        matches!(
            self.scorer,
            Scorer::Bm25Std | Scorer::Bm25StdNorm | Scorer::Bm25StdTanh
        )
    }

    /// One term's share of BM25STD. `weight` includes its idf.
    #[inline]
    pub(super) fn standard(&self, weight: f64, frequency: u32, length: u32) -> f64 {
        let length = match length {
            0 => 0.0,
            _ => f64::from(B * length as f32) / self.average_length,
        };
        let frequency = f64::from(frequency);
        weight * frequency * f64::from(K1 + 1.0)
            / (frequency + f64::from(K1) * (f64::from(1.0 - B) + length))
    }

    #[inline]
    pub(super) fn squashed(&self, score: f64) -> f64 {
        match self.scorer {
            Scorer::Bm25StdTanh => (1.0 / self.tanh_factor as f64 * score).tanh(),
            _ => score,
        }
    }

    /// What is shown for a score, given the highest of all matches.
    pub(super) fn normalised(&self, score: f64, highest: f64) -> f64 {
        match self.scorer {
            Scorer::Bm25StdNorm if highest != 0.0 => score / highest,
            _ => score,
        }
    }
}

impl Matcher<'_> {
    /// Of documents that match the query.
    pub(super) fn scores(&self, documents: &[DocumentId]) -> Result<Vec<f64>> {
        let (scoring, root) = (&self.retrieval.scoring, &self.retrieval.tree.root);
        if !scoring.is_standard() {
            let mut trace = Trace::default();
            return documents
                .iter()
                .map(|it| self.traced_score(&mut trace, *it, None))
                .collect();
        }
        let mut scores = vec![0.0; documents.len()];
        self.add_scores(root, documents, &mut scores)?;
        let definition = &self.view.schema.definition;
        if definition.score_field.is_some() || definition.score != 1.0 {
            for (score, document) in scores.iter_mut().zip(documents) {
                *score *= f64::from(self.view.documents.all[*document].score);
            }
        }
        if scoring.scorer == Scorer::Bm25StdTanh {
            scores.iter_mut().for_each(|it| *it = scoring.squashed(*it));
        }
        Ok(scores)
    }

    fn is_scored(&self, clause: &Clause) -> bool {
        match &clause.test {
            Test::Term { .. } | Test::Everything => true,
            Test::Near(vectors) => self.retrieval.tree.vectors[*vectors].filter.is_some(),
            Test::Not(_) => false,
            _ => clause.children().iter().any(|child| self.is_scored(child)),
        }
    }

    /// Gives the share of each of some documents that has a term, with its place among them.
    #[inline]
    fn term_scores(
        &self,
        clause: &Clause,
        documents: &[DocumentId],
        mut visit: impl FnMut(usize, f64),
    ) {
        let Test::Term { term, fields } = clause.test else {
            return;
        };
        let (scoring, all) = (&*self.retrieval.scoring, self.view.documents);
        let (Some(id), weight) = (self.terms[term], clause.weight * scoring.idfs[term].0) else {
            return;
        };
        self.join((id, fields), documents, |at, posting| {
            let recorded = || {
                all.all[posting.document]
                    .record
                    .find(id)
                    .map_or(0, |it| it.frequency)
            };
            let frequency = posting.frequency().unwrap_or_else(recorded);
            visit(
                at,
                scoring.standard(weight, frequency, all.lengths[posting.document]),
            );
        });
    }

    /// Adds a clause's share to the sums of documents that match it. A term takes any documents.
    fn add_scores(&self, clause: &Clause, documents: &[DocumentId], sums: &mut [f64]) -> Result {
        if !self.is_scored(clause) {
            return Ok(());
        }
        self.watch.spend(16 + documents.len())?;
        let mut own = Vec::new();
        match &clause.test {
            Test::Term { .. } => self.term_scores(clause, documents, |at, score| sums[at] += score),
            Test::Everything => {
                for (sum, document) in sums.iter_mut().zip(documents) {
                    let length = self.view.documents.lengths[*document];
                    *sum += self.retrieval.scoring.standard(clause.weight, 1, length);
                }
            }
            Test::Optional(child) => self.add_scores_if_matching(child, documents, sums)?,
            Test::FirstOf(terms) => {
                let mut is_scored = vec![false; documents.len()];
                for term in terms {
                    self.term_scores(term, documents, |at, score| {
                        if !std::mem::replace(&mut is_scored[at], true) {
                            sums[at] += score * clause.weight;
                        }
                    });
                    self.watch.spend(term.estimate.min(documents.len()))?;
                }
            }
            Test::Any(children) => {
                own.resize(documents.len(), 0.0);
                (children.iter())
                    .try_for_each(|it| self.add_scores_if_matching(it, documents, &mut own))?;
            }
            _ => {
                own.resize(documents.len(), 0.0);
                let children = match clause.test {
                    Test::Near(vectors) => self.retrieval.tree.vectors[vectors].filter.as_slice(),
                    _ => clause.children(),
                };
                (children.iter()).try_for_each(|it| self.add_scores(it, documents, &mut own))?;
            }
        }
        (sums.iter_mut().zip(own)).for_each(|(sum, own)| *sum += own * clause.weight);
        Ok(())
    }

    fn add_scores_if_matching(
        &self,
        clause: &Clause,
        documents: &[DocumentId],
        sums: &mut [f64],
    ) -> Result {
        if matches!(clause.test, Test::Term { .. } | Test::FirstOf(_)) || !self.is_scored(clause) {
            return self.add_scores(clause, documents, sums);
        }
        let matching = self.select(clause, Some(documents))?;
        let (mut own, mut at) = (vec![0.0; matching.len()], 0);
        self.add_scores(clause, &matching, &mut own)?;
        for (document, score) in matching.iter().zip(own) {
            at += gallop(&documents[at..], |it| it < document);
            sums[at] += score;
        }
        Ok(())
    }
}
