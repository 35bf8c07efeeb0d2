//! The census of a whole cluster.

use serde::{Deserialize, Serialize};

use super::Party;
use crate::execution::budget::Watch;
use crate::execution::census::{Census, term_of};
use crate::execution::{Answer, Asking, Execution, Rounds, lock};
use crate::index::View;
use crate::index::terms::{Vocabulary, text_of};
use crate::query::{Kind, Node};
use crate::request::Options;
use crate::settings::Scorer;
use crate::wire::MAX_COUNT;
use crate::{Result, wire};

/// What scores and the query's tree need of a census.
#[derive(Serialize, Deserialize)]
struct Counts {
    documents: usize,
    total_length: u64,
    terms: Vec<usize>,
    /// Without their vocabularies.
    expansions: Vec<Vec<(Vec<u8>, usize)>>,
    is_cut: bool,
}

/// How many terms a query has, and the vocabulary of each of its patterns.
#[derive(Default)]
struct Leaves {
    terms: usize,
    patterns: Vec<Vocabulary>,
}

impl Leaves {
    fn add(&mut self, node: &Node) {
        match &node.kind {
            Kind::Terms { .. } => self.patterns.push(Vocabulary::Words),
            Kind::Tags { field, .. } => self.patterns.push(Vocabulary::Tags(*field)),
            Kind::Intersection { children, .. } | Kind::Union(children) => {
                children.iter().for_each(|child| self.add(child))
            }
            Kind::Not(child) | Kind::Optional(child) => self.add(child),
            Kind::Vector(query) => query.filter.iter().for_each(|filter| self.add(filter)),
            kind => self.terms += usize::from(term_of(kind).is_some()),
        }
    }

    fn empty_census(&self) -> Census {
        Census {
            counts: vec![0; self.terms],
            expansions: vec![Vec::new(); self.patterns.len()],
            ..Census::default()
        }
    }

    fn census(&self, counts: Counts) -> Result<Census> {
        let is_count = |count: &usize| *count <= counts.documents;
        let mut expanded = counts.expansions.iter().flatten();
        wire::check(
            (counts.terms.len(), counts.expansions.len()) == (self.terms, self.patterns.len())
                && counts.documents <= MAX_COUNT
                && counts.total_length <= (MAX_COUNT as u64) << 8
                && counts.terms.iter().all(is_count)
                && expanded.all(|(_, count)| *count > 0 && is_count(count)),
        )?;
        let expansions = (counts.expansions.iter().zip(&self.patterns)).map(|(terms, them)| {
            Vec::from_iter(terms.iter().map(|(text, count)| (them.term(text), *count)))
        });
        Ok(Census {
            documents: counts.documents,
            total_length: counts.total_length,
            expansions: expansions.collect(),
            counts: counts.terms,
            is_cut: counts.is_cut,
            vectors: Vec::new(),
        })
    }
}

impl Counts {
    fn of(census: &Census) -> Self {
        let expansions = census.expansions.iter().map(|terms| {
            Vec::from_iter((terms.iter()).map(|(term, count)| (text_of(term).to_vec(), *count)))
        });
        Self {
            documents: census.documents,
            total_length: census.total_length,
            terms: census.counts.clone(),
            expansions: expansions.collect(),
            is_cut: census.is_cut,
        }
    }
}

/// Turns a node's census into the cluster's.
pub(in crate::execution) async fn whole_census(
    rounds: &Rounds,
    own: Census,
    (root, options): (&Node, &Options),
) -> Result<Census> {
    let (mut leaves, most) = (Leaves::default(), rounds.asking.settings.max_expansions);
    leaves.add(root);
    let is_unscored = matches!(&root.kind, Kind::Vector(query) if query.filter.is_none())
        && options.scorer == Scorer::Bm25Std
        && !options.explain_score;
    if is_unscored && !lock(&rounds.mail).is_profiled {
        return Ok(own);
    }
    let add = |all: Vec<Counts>| {
        let mut sum = leaves.empty_census();
        for counts in all {
            sum = sum.add(leaves.census(counts)?);
            wire::check(sum.documents <= MAX_COUNT && sum.total_length < 1 << 56)?;
        }
        sum.settle(most).map(|sum| Counts::of(&sum))
    };
    let mut sum = leaves.census(rounds.sum(Counts::of(&own), add).await?)?;
    if matches!(rounds.asking.party, Party::Coordinator) {
        return Ok(sum);
    }
    // The sums are from an earlier instant. A term that has come since must not count as absent, or
    // a document would be matched by what it no longer is.
    sum.documents = sum.documents.max(own.documents);
    sum.total_length = sum.total_length.max(own.total_length);
    (sum.counts.iter_mut().zip(own.counts)).for_each(|(sum, own)| *sum = own.max(*sum));
    for (all, mut own) in sum.expansions.iter_mut().zip(own.expansions) {
        own.retain(|(term, _)| all.binary_search_by(|it| it.0.cmp(term)).is_err());
        all.extend(own);
    }
    sum.vectors = own.vectors;
    sum.settle(most)
}

/// Its reply is how many documents an index has, as a value of `wire`.
pub fn count_documents(asking: Asking, _: &[&[u8]]) -> Result<Execution> {
    let timeout = asking.settings.timeout_ms;
    Ok(Execution::new(asking, timeout, async move |rounds| {
        let own = rounds.ask(rounds.all(), |view: &View, _: &Watch| Ok(view.len()));
        let own = Vec::from_iter(own.await?.into_iter().map(|(_, count)| count as u64));
        let count = (rounds.gather(own).await?.into_iter()).fold(0, u64::saturating_add);
        Ok(Box::new(move |reply: &mut tessera_protocol::Reply| {
            reply.bytes = wire::encode(&count);
            Ok(())
        }) as Answer)
    }))
}
