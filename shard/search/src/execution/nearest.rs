//! The documents of a vector clause.
//!
//! Every shard measures its own candidates, exactly, unless the field has a graph and the candidates are
//! too many. Then one shard walks the graph for all.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;
use tessera_vectors::{Limits, Neighbour, Node, Vector};

use super::best::{Best, ascending};
use super::budget::Watch;
use super::clause::Test;
use super::matching::{Documents, Matcher};
use super::retrieval::Retrieval;
use super::{Rounds, Workload};
use crate::Result;
use crate::definition::{FieldKind, Hnsw, KeyType};
use crate::index::bitmap::Bitmap;
use crate::index::schema::space_of;
use crate::index::vectors::Labels;
use crate::index::{DocumentId, View};
use crate::pipeline::{Order, timed_out};
use crate::query::{Policy, Reach, VectorQuery};

/// So few vectors are always measured.
const FEW: usize = 1024;
const DEFAULT_EPSILON: f64 = 0.01;

pub(super) struct Neighbours {
    /// By shard: documents, or else nodes of the graph, with their distances.
    lists: Vec<Vec<(u32, f64)>>,
    are_nodes: bool,
}

impl Neighbours {
    fn new(shards: usize, are_nodes: bool, found: impl Iterator<Item = (usize, u32, f64)>) -> Self {
        let mut lists = vec![Vec::new(); shards];
        found.for_each(|(shard, id, distance)| lists[shard].push((id, distance)));
        Self { lists, are_nodes }
    }

    pub(super) fn counts(&self) -> impl Iterator<Item = usize> {
        self.lists.iter().map(Vec::len)
    }

    /// A view's own, in order, each with its least distance.
    pub(super) fn documents(&self, view: &View, field: usize) -> Vec<(DocumentId, f64)> {
        let document = |id| {
            if self.are_nodes {
                view.holder(field, id)
            } else {
                Some(id)
            }
        };
        let own = self.lists[view.shard].iter();
        let mut documents =
            Vec::from_iter(own.filter_map(|(id, distance)| Some((document(*id)?, *distance))));
        documents
            .sort_unstable_by(|one, other| one.0.cmp(&other.0).then(ascending(one.1, other.1)));
        documents.dedup_by_key(|(document, _)| *document);
        documents
    }
}

struct Measured {
    distance: f64,
    order: Order,
    shard: usize,
    document: DocumentId,
}

/// One vector clause under way.
struct Search {
    retrieval: Retrieval,
    vector: Vector<'static>,
    hnsw: Option<Hnsw>,
}

/// Runs the first of a retrieval's vector clauses that has not run. Its field has so many vectors.
pub(super) async fn find(
    rounds: &Rounds,
    retrieval: &Retrieval,
    vectors: usize,
) -> Result<Neighbours> {
    let number = retrieval.neighbours.len();
    let clause = &retrieval.tree.vectors[number];
    let (query, shards) = (&clause.query, rounds.asking.shards);
    let FieldKind::Vector(field) = &rounds.asking.schema.definition.fields[query.field].kind else {
        unreachable!("the query has checked the field's type");
    };
    let vector = space_of(field)
        .vector(&query.vector)
        .expect("the query has checked its size");
    let search = Arc::new(Search {
        retrieval: retrieval.clone(),
        vector: vector.into_owned(),
        hnsw: field.hnsw,
    });
    let (mut workload, own) = (retrieval.candidates(number), search.clone());
    let is_filtered = rounds.hides_keys.load(Relaxed)
        || (clause.filter.as_ref()).is_some_and(|it| !matches!(it.test, Test::Everything));
    let measured = if !search.should_walk(workload.size.min(vectors), vectors) {
        workload.size = workload.size.saturating_mul(1 + field.bytes() / 32);
        let measure = move |view: &View, watch: &Watch| {
            own.measure(view, watch, &own.candidates(view, watch)?)
        };
        rounds.ask(workload, measure).await?
    } else if !is_filtered {
        return search.walk_at_home(rounds, None).await;
    } else {
        let filter = move |view: &View, watch: &Watch| {
            let (documents, mut nodes) = (own.candidates(view, watch)?, Bitmap::default());
            let column = view.vectors(own.query().field);
            (documents.iter().flat_map(|it| column.nodes(*it)))
                .for_each(|node| nodes.insert(*node));
            Ok((documents, nodes))
        };
        let (mut candidates, mut nodes) = (vec![Vec::new(); shards], Bitmap::default());
        for (shard, (documents, own_nodes)) in rounds.ask(workload, filter).await? {
            candidates[shard] = documents;
            nodes.add_all(&own_nodes);
        }
        let mut workload = Workload::of(candidates.iter().map(Vec::len).enumerate());
        if search.should_walk(workload.size, vectors) {
            return search.walk_at_home(rounds, Some(nodes)).await;
        }
        workload.size = workload.size.saturating_mul(1 + field.bytes() / 32);
        let own = search.clone();
        let measure =
            move |view: &View, watch: &Watch| own.measure(view, watch, &candidates[view.shard]);
        rounds.ask(workload, measure).await?
    };
    let mut best = search.best();
    measured
        .into_iter()
        .flat_map(|(_, own)| own)
        .for_each(|it| best.push(it));
    let found = best
        .sorted()
        .into_iter()
        .map(|it| (it.shard, it.document, it.distance));
    Ok(Neighbours::new(shards, false, found))
}

impl Search {
    fn query(&self) -> &VectorQuery {
        &self.retrieval.tree.vectors[self.retrieval.neighbours.len()].query
    }

    /// The beam of a walk, and at least as many as it must find.
    fn beam(&self, hnsw: &Hnsw) -> usize {
        let ef = self.query().ef_runtime.unwrap_or(hnsw.ef_runtime);
        match self.query().reach {
            Reach::Nearest(k) => ef.max(k),
            Reach::Within(_) => ef,
        }
    }

    /// A walk measures about 2M vectors for each in its beam, and that many times more as the candidates
    /// are rarer.
    fn should_walk(&self, candidates: usize, vectors: usize) -> bool {
        let Some(hnsw) = self
            .hnsw
            .filter(|_| self.query().policy != Some(Policy::BruteForce))
        else {
            return false;
        };
        let cost =
            self.beam(&hnsw) as f64 * (2 * hnsw.m) as f64 * vectors as f64 / candidates as f64;
        candidates > FEW && cost < candidates as f64
    }

    fn candidates(&self, view: &View, watch: &Watch) -> Result<Documents> {
        let clause = &self.retrieval.tree.vectors[self.retrieval.neighbours.len()];
        Matcher::new(&self.retrieval, view, watch).matches(clause.filter.as_ref())
    }

    fn best(&self) -> Best<Measured, impl Fn(&Measured, &Measured) -> std::cmp::Ordering + use<>> {
        let count = match self.query().reach {
            Reach::Nearest(k) => k,
            Reach::Within(_) => usize::MAX,
        };
        Best::new(count, |a: &Measured, b: &Measured| {
            ascending(a.distance, b.distance).then(a.order.cmp(&b.order))
        })
    }

    fn measure(
        &self,
        view: &View,
        watch: &Watch,
        documents: &[DocumentId],
    ) -> Result<Vec<Measured>> {
        let (mut best, query, steps) =
            (self.best(), self.query(), 4 + self.vector.bytes.len() / 32);
        view.vectors(query.field)
            .measure(&self.vector, documents, |document, distance| {
                let is_wanted = match query.reach {
                    Reach::Within(radius) => distance <= radius,
                    Reach::Nearest(_) => best
                        .bound()
                        .is_none_or(|it| ascending(distance, it.distance).is_le()),
                };
                if is_wanted {
                    best.push(Measured {
                        distance,
                        order: view.documents.orders[document],
                        shard: view.shard,
                        document,
                    });
                }
                watch.spend(steps)
            })?;
        Ok(best.sorted())
    }

    async fn walk_at_home(
        self: Arc<Self>,
        rounds: &Rounds,
        nodes: Option<Bitmap>,
    ) -> Result<Neighbours> {
        let walk = move |view: &View, watch: &Watch| self.walk(view, watch, nodes.as_ref());
        let found = rounds.ask(rounds.at_home(), walk).await?.into_iter();
        Ok(Neighbours::new(
            rounds.asking.shards,
            true,
            found.flat_map(|(_, it)| it),
        ))
    }

    /// Gives each node with its shard and its distance. Without `nodes`, any that its view sees will do.
    fn walk(
        &self,
        view: &View,
        watch: &Watch,
        nodes: Option<&Bitmap>,
    ) -> Result<Vec<(usize, Node, f64)>> {
        let (query, shares) = (self.query(), &self.retrieval.shares);
        let (Some(graph), Some(hnsw)) = (&view.schema.graphs[query.field], &self.hnsw) else {
            unreachable!("only a field with a graph is walked");
        };
        let reader = graph.read();
        let labels = |node| reader.labels(node).map(Labels::read);
        let mut accept = |node| match nodes {
            Some(nodes) => nodes.contains(node),
            None => labels(node).is_some_and(|it| it.is_visible(shares[it.shard()].epoch)),
        };
        let mut wanted = match query.reach {
            Reach::Nearest(k) => k,
            Reach::Within(_) => usize::MAX,
        };
        let (count, is_hash) = (wanted, view.schema.definition.key_type == KeyType::Hash);
        loop {
            let limits = Limits {
                accept: Some(&mut accept),
                stop: Some(&mut || watch.spend(256).is_err()),
            };
            let found = match query.reach {
                Reach::Nearest(_) => reader.nearest(&self.vector, wanted, self.beam(hnsw), limits),
                Reach::Within(radius) => {
                    let epsilon = query.epsilon.or(hnsw.epsilon).unwrap_or(DEFAULT_EPSILON);
                    reader.within(&self.vector, radius, epsilon, limits)
                }
            };
            if !found.is_complete {
                return Err(timed_out());
            }
            // A JSON document may have several vectors. Its number may since have gone to another.
            let mut seen = HashSet::default();
            let of_new_document = |&Neighbour { node, distance }: &Neighbour| {
                let labels = labels(node)?;
                (is_hash || seen.insert(labels.holder())).then_some((
                    labels.shard(),
                    node,
                    distance,
                ))
            };
            let documents = Vec::from_iter(
                found
                    .neighbours
                    .iter()
                    .filter_map(of_new_document)
                    .take(count),
            );
            if documents.len() == count || found.neighbours.len() < wanted {
                return Ok(documents);
            }
            wanted = wanted.saturating_mul(2);
        }
    }
}
