//! FT.SEARCH: ranks the matches of all shards, and has the page's documents read.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use tessera_protocol::Reply;

use super::best::{Best, descending};
use super::budget::Watch;
use super::cluster::whole_page;
use super::matching::Matcher;
use super::page::{Layout, Row};
use super::reading::Reading;
use super::retrieval::Retrieval;
use super::{Answer, Asking, Execution, Rounds, Workload};
use crate::Result;
use crate::definition::FieldKind;
use crate::index::bitmap::ones;
use crate::index::{DocumentId, View};
use crate::pipeline::Order;
use crate::query::Query;
use crate::request::SearchRequest;
use crate::value::{Value, sort_order};

const BLOCK: usize = u64::BITS as usize;

pub(super) struct Match {
    pub(super) order: Order,
    pub(super) shard: usize,
    pub(super) document: DocumentId,
    pub(super) score: f64,
    pub(super) sort_key: Option<Value>,
    pub(super) row: Option<Row>,
}

/// One shard's matches.
#[derive(Default)]
pub(super) struct Ranking {
    pub(super) count: usize,
    pub(super) highest_score: f64,
    pub(super) best: Vec<Match>,
}

/// What matches are ordered by, and whether from the greatest. Without one, it is their scores.
pub(super) type Sort = Option<(Reading, bool)>;

fn comparison(sort: &Sort) -> impl Fn(&Match, &Match) -> Ordering + use<> {
    let direction = sort.as_ref().map(|(_, is_descending)| *is_descending);
    move |a, b| match direction {
        None => descending(a.score, b.score).then(a.order.cmp(&b.order)),
        Some(is_descending) => sort_order(a.sort_key.as_ref(), b.sort_key.as_ref(), is_descending)
            .then(if is_descending {
                b.order.cmp(&a.order)
            } else {
                a.order.cmp(&b.order)
            }),
    }
}

impl Matcher<'_> {
    /// The places in a block whose matches may come before `bound`. The loops have no branch that depends
    /// on what they load, so that their cache misses overlap.
    #[inline]
    fn contenders(
        &self,
        sort: &Sort,
        bound: Option<&Match>,
        block: Range<usize>,
        (documents, scores): (&[DocumentId], &[f64]),
    ) -> impl Iterator<Item = usize> + use<> {
        let (documents, orders) = (&documents[block.clone()], &self.view.documents.orders);
        let mut wanted = u64::MAX >> (BLOCK - block.len());
        let bit = |is_set: bool, at: usize| u64::from(is_set) << at;
        match (sort, bound) {
            (None, Some(bound)) => {
                let mut tied = 0;
                for (at, score) in scores[block.clone()].iter().enumerate() {
                    wanted &= !bit(*score < bound.score, at);
                    tied |= bit(*score == bound.score, at);
                }
                ones(tied).for_each(|at| wanted &= !bit(orders[documents[at]] > bound.order, at));
            }
            (
                &Some((Reading::Stored(field, _), is_descending)),
                Some(&Match {
                    sort_key: Some(Value::Number(bound)),
                    ..
                }),
            ) if self.view.schema.definition.fields[field].kind == FieldKind::Numeric => {
                let (column, sign) = (
                    self.view.numbers(field),
                    if is_descending { -1.0 } else { 1.0 },
                );
                for (at, document) in documents.iter().enumerate() {
                    wanted &= !bit(
                        column
                            .first(*document)
                            .is_none_or(|it| it * sign > bound * sign),
                        at,
                    );
                }
            }
            _ => {}
        }
        ones(wanted).map(move |at| block.start + at)
    }

    /// Keeps the first so many matches.
    pub(super) fn rank(&self, sort: &Sort, count: usize, shows_scores: bool) -> Result<Ranking> {
        let documents = self.matches(Some(&self.retrieval.tree.root))?;
        let scores = match count > 0 && (shows_scores || sort.is_none()) {
            true => self.scores(&documents)?,
            false => Vec::new(),
        };
        let mut best = Best::new(count, comparison(sort));
        for start in (0..documents.len())
            .step_by(BLOCK)
            .take_while(|_| count > 0)
        {
            let block = start..documents.len().min(start + BLOCK);
            for at in self.contenders(sort, best.bound(), block, (&documents, &scores)) {
                let (document, sorted_by) = (documents[at], sort.as_ref().map(|it| &it.0));
                self.watch.spend(32)?;
                best.push(Match {
                    order: self.view.documents.orders[document],
                    shard: self.view.shard,
                    document,
                    score: scores.get(at).copied().unwrap_or(0.0),
                    sort_key: sorted_by.and_then(|reading| self.read(reading, document)),
                    row: None,
                });
            }
        }
        Ok(Ranking {
            count: documents.len(),
            highest_score: scores.iter().copied().fold(0.0, f64::max),
            best: best.sorted(),
        })
    }
}

impl Ranking {
    pub(super) fn merge(rankings: Vec<(usize, Self)>, sort: &Sort, count: usize) -> Self {
        let (mut sum, mut best) = (Self::default(), Best::new(count, comparison(sort)));
        for (_, ranking) in rankings {
            sum.count += ranking.count;
            sum.highest_score = sum.highest_score.max(ranking.highest_score);
            ranking.best.into_iter().for_each(|it| best.push(it));
        }
        sum.best = best.sorted();
        sum
    }
}

pub(super) fn parse(asking: &Asking, words: &[&[u8]]) -> Result<(SearchRequest, Query)> {
    let request = SearchRequest::parse(words, &asking.settings)?;
    let query = request.resolve(&asking.schema.definition, &asking.settings, asking.is_resp3)?;
    asking.note_query(&request.options);
    Ok((request, query))
}

pub fn search(asking: Asking, words: &[&[u8]]) -> Result<Execution> {
    let (request, query) = parse(&asking, words)?;
    Ok(Execution::new(
        asking,
        request.options.timeout_ms,
        async move |rounds| {
            let retrieval = Retrieval::prepare(&rounds, query.root, &request.options).await?;
            run(&rounds, retrieval, request, query.distances).await
        },
    ))
}

pub(super) async fn run(
    rounds: &Rounds,
    retrieval: Arc<Retrieval>,
    request: SearchRequest,
    distances: Vec<Vec<u8>>,
) -> Result<Answer> {
    let limit = (request.limit.offset, request.limit.count);
    let layout = Arc::new(Layout::new(&rounds.asking, &retrieval, request, &distances));
    let ranking = match rounds.is_sole() {
        true => page(rounds, &retrieval, &layout, limit).await?,
        false => Box::pin(whole_page(rounds, &retrieval, &layout)).await?,
    };
    Ok(Box::new(move |reply: &mut Reply| {
        layout.write(&ranking, &retrieval, reply);
        Ok(())
    }))
}

/// So many of this node's matches after an offset, with their rows.
pub(super) async fn page(
    rounds: &Rounds,
    retrieval: &Arc<Retrieval>,
    layout: &Arc<Layout>,
    (offset, count): (usize, usize),
) -> Result<Ranking> {
    let (end, workload) = (offset + count, retrieval.workload());
    // Then a shard knows which of its matches the page has, or reads few that it has not.
    let skipped = match workload.shards.count_ones() {
        1 => Some(offset),
        _ => retrieval.has_at_most(count).then_some(0),
    };
    let (own_retrieval, own_layout) = (retrieval.clone(), layout.clone());
    let rank = move |view: &View, watch: &Watch| {
        let (matcher, layout) = (Matcher::new(&own_retrieval, view, watch), &own_layout);
        let mut ranking = matcher.rank(&layout.sort, end, layout.request.options.with_scores)?;
        for found in ranking.best.iter_mut().skip(skipped.unwrap_or(usize::MAX)) {
            found.row = Some(layout.row(&matcher, found.document)?);
        }
        Ok(ranking)
    };
    let mut ranking = Ranking::merge(rounds.ask(workload, rank).await?, &layout.sort, end);
    ranking.best.drain(..offset.min(ranking.best.len()));
    if skipped.is_none() {
        read_rows(
            rounds,
            (retrieval.clone(), layout.clone()),
            &mut ranking.best,
        )
        .await?;
    }
    Ok(ranking)
}

async fn read_rows(
    rounds: &Rounds,
    (retrieval, layout): (Arc<Retrieval>, Arc<Layout>),
    page: &mut [Match],
) -> Result {
    let mut wanted = vec![Vec::new(); rounds.asking.shards];
    for (at, found) in page.iter().enumerate() {
        wanted[found.shard].push((at, found.document));
    }
    // A document costs about as much as so many postings.
    let workload = Workload::of(wanted.iter().map(|own| own.len() * 100).enumerate());
    let read = move |view: &View, watch: &Watch| {
        let matcher = Matcher::new(&retrieval, view, watch);
        let row = |&(at, document): &(usize, DocumentId)| Ok((at, layout.row(&matcher, document)?));
        wanted[view.shard]
            .iter()
            .map(row)
            .collect::<Result<Vec<_>>>()
    };
    for (at, row) in rounds
        .ask(workload, read)
        .await?
        .into_iter()
        .flat_map(|(_, rows)| rows)
    {
        page[at].row = Some(row);
    }
    Ok(())
}
