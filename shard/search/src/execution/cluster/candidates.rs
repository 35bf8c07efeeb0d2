//! Pipelines over the nearest or the best documents of a cluster.
//!
//! No member can tell which of its own are among those. So each posts its **candidates**, with all that
//! the pipeline reads of them, and the coordinator chooses and runs the whole pipeline.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::definition::Metric;
use crate::execution::aggregate::COST_OF_A_VALUE;
use crate::execution::best::ascending;
use crate::execution::budget::Watch;
use crate::execution::matching::Matcher;
use crate::execution::reading::Reading;
use crate::execution::retrieval::Retrieval;
use crate::execution::search::{Ranking, Sort};
use crate::execution::{Rounds, Workload};
use crate::index::View;
use crate::pipeline::{Fuser, Hit, Order, Partial, Plan};
use crate::value::Value;
use crate::{Result, wire};

#[derive(Serialize, Deserialize)]
struct Candidate {
    order: Order,
    score: f64,
    distance: f64,
    /// One for each of the plan's inputs.
    values: Vec<Option<Value>>,
}

/// How the values of candidates are read.
#[derive(Clone)]
struct Loader {
    retrieval: Arc<Retrieval>,
    readings: Arc<[Reading]>,
}

impl Loader {
    /// Gathers each member's first so many matches: by the distances of a vector clause, or else by score.
    async fn gather(
        &self,
        rounds: &Rounds,
        retrieval: &Arc<Retrieval>,
        (clause, count): (Option<usize>, usize),
    ) -> Result<Vec<Candidate>> {
        let sort: Sort = clause.map(|clause| (Reading::Distance(clause), false));
        let is_scored = self.readings.iter().any(|it| matches!(it, Reading::Score));
        let (own, own_sort) = (retrieval.clone(), sort.clone());
        let rank = move |view: &View, watch: &Watch| {
            Matcher::new(&own, view, watch).rank(&own_sort, count, is_scored)
        };
        let ranking = Ranking::merge(rounds.ask(retrieval.workload(), rank).await?, &sort, count);
        let mut by_shard = Vec::from_iter((0..rounds.asking.shards).map(|_| Vec::new()));
        for found in ranking.best {
            by_shard[found.shard].push(found);
        }
        let sizes = by_shard.iter().map(|own| own.len() * COST_OF_A_VALUE);
        let workload = Workload::of(sizes.enumerate());
        let (loader, place) = (self.clone(), rounds.place());
        let load = move |view: &View, watch: &Watch| {
            let (matcher, mut all) = (Matcher::new(&loader.retrieval, view, watch), Vec::new());
            for found in &by_shard[view.shard] {
                let read = |reading| matcher.load(reading, found.document);
                let values = Vec::from_iter(loader.readings.iter().map(read));
                watch.spend(COST_OF_A_VALUE * (1 + values.len()))?;
                watch.add_to_reply(values.iter().flatten().map(Value::memory).sum())?;
                all.push(Candidate {
                    order: place(found.order),
                    score: found.score,
                    distance: (found.sort_key.as_ref().and_then(Value::to_number)).unwrap_or(0.0),
                    values,
                });
            }
            Ok(all)
        };
        let own = rounds.ask(workload, load).await?;
        let own = Vec::from_iter(own.into_iter().flat_map(|(_, own)| own));
        let all = rounds.gather(own).await?;
        wire::check(all.iter().all(|it| it.values.len() == self.readings.len()))?;
        Ok(all)
    }
}

fn highest_score(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(|it| it.score).fold(0.0, f64::max)
}

/// `read` takes a row's number and an input's.
fn partial(
    rounds: &Rounds,
    plan: &Plan,
    orders: impl Iterator<Item = Order>,
    read: impl Fn(usize, usize) -> Option<Value>,
) -> Result<Partial> {
    let (mut partial, watch) = (Partial::default(), rounds.budget.watch());
    for (at, order) in orders.enumerate() {
        let work = partial.push(plan, order, at as u64, |input, _| read(at, input));
        watch.spend_bytes(work)?;
        watch.spend(COST_OF_A_VALUE * (1 + plan.inputs().len()))?;
    }
    partial.complete(plan, |at, input, _| read(at as usize, input));
    Ok(partial)
}

/// Of FT.AGGREGATE over a KNN clause, which is given with its K. A member's is empty.
pub(in crate::execution) async fn nearest_partial(
    rounds: &Rounds,
    (retrieval, (clause, k)): (&Arc<Retrieval>, (usize, usize)),
    (plan, readings): (&Plan, Vec<Reading>),
) -> Result<Partial> {
    let loader = Loader {
        retrieval: retrieval.clone(),
        readings: readings.into(),
    };
    let mut all = loader.gather(rounds, retrieval, (Some(clause), k)).await?;
    all.sort_unstable_by(|a, b| ascending(a.distance, b.distance).then(a.order.cmp(&b.order)));
    all.truncate(k);
    let (highest, scoring) = (highest_score(&all), &retrieval.scoring);
    let read = |at: usize, input: usize| match loader.readings[input] {
        Reading::Score => Some(Value::Number(scoring.normalised(all[at].score, highest))),
        _ => all[at].values[input].clone(),
    };
    partial(rounds, plan, all.iter().map(|it| it.order), read)
}

/// Of FT.HYBRID. A member's is empty.
pub(in crate::execution) async fn fused_partial(
    rounds: &Rounds,
    [text, vector]: [&Arc<Retrieval>; 2],
    (fuser, metric): (&Fuser, Metric),
    (plan, readings): (&Plan, Vec<Reading>),
) -> Result<Partial> {
    let loader = Loader {
        retrieval: text.clone(),
        readings: readings.into(),
    };
    let by_distance = (Some(vector.tree.vectors.len() - 1), fuser.window);
    let texts = loader.gather(rounds, text, (None, fuser.window)).await?;
    let vectors = loader.gather(rounds, vector, by_distance).await?;
    let highest = highest_score(&texts);
    let hit = |key, value| Hit::<&Candidate> {
        key,
        order: key.order,
        value,
    };
    let scored = (texts.iter()).map(|it| hit(it, text.scoring.normalised(it.score, highest)));
    let measured = vectors.iter().map(|it| hit(it, it.distance));
    let fused = fuser.fuse(metric, scored.collect(), measured.collect());
    let read = |at: usize, input: usize| {
        (fused[at].input(&plan.inputs()[input])).or_else(|| fused[at].key.values[input].clone())
    };
    partial(rounds, plan, fused.iter().map(|it| it.order), read)
}
