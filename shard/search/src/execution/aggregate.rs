//! FT.AGGREGATE: each shard takes its matches through the pipeline as far as it can.

use std::sync::Arc;

use tessera_protocol::Reply;

use super::budget::Watch;
use super::cluster::nearest_partial;
use super::matching::Matcher;
use super::reading::{Reading, json_form};
use super::retrieval::Retrieval;
use super::search::Ranking;
use super::{Answer, Asking, Execution, Rounds};
use crate::index::View;
use crate::pipeline::{Aggregation, Input, Partial, Plan, Rows};
use crate::query::{Query, Role};
use crate::request::Options;
use crate::settings::Scorer;
use crate::value::Value;
use crate::{Result, wire};

/// What a row costs for each value that it reads, in steps.
pub(super) const COST_OF_A_VALUE: usize = 32;

pub(super) struct Request {
    pub(super) options: Options,
    plan: Arc<Plan>,
}

pub(super) fn parse(asking: &Asking, words: &[&[u8]]) -> Result<(Request, Query)> {
    let (definition, settings) = (&asking.schema.definition, &asking.settings);
    let request = Aggregation::parse(words, settings)?;
    request.options.check(definition, asking.is_resp3)?;
    let query = Query::parse(
        request.query,
        definition,
        &request.options,
        settings,
        Role::Whole,
    )?;
    let distances = Vec::from_iter(query.distances.iter().map(Vec::as_slice));
    let plan = Arc::new(request.plan(definition, &distances, asking.seed)?);
    asking.note_query(&request.options);
    let options = request.options;
    Ok((Request { options, plan }, query))
}

pub fn aggregate(asking: Asking, words: &[&[u8]]) -> Result<Execution> {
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
    rounds: &Arc<Rounds>,
    retrieval: Arc<Retrieval>,
    Request { options, plan }: Request,
    distances: Vec<Vec<u8>>,
) -> Result<Answer> {
    let distance = |number: usize| Reading::distance(&retrieval, &distances[number]);
    let reading =
        |input| Reading::input(&rounds.asking.schema, input, json_form(&options), distance);
    let readings = Vec::from_iter(plan.inputs().iter().map(reading));
    let partials = match retrieval.knn().filter(|_| !rounds.is_sole()) {
        Some(knn) => {
            vec![
                Box::pin(nearest_partial(
                    rounds,
                    (&retrieval, knn),
                    (&plan, readings),
                ))
                .await?,
            ]
        }
        None => partials(rounds, &retrieval, (&plan, readings), options.scorer).await?,
    };
    let mut rows = finish(rounds, &plan, partials)?;
    rows.warnings = retrieval.warnings();
    let rounds = rounds.clone();
    Ok(Box::new(move |reply: &mut Reply| match options.cursor {
        Some(cursor) => rounds.asking.open_cursor(rows, cursor, reply),
        None => {
            rows.write(reply);
            Ok(())
        }
    }))
}

/// Those of all shards, and in a cluster of all nodes.
async fn partials(
    rounds: &Rounds,
    retrieval: &Arc<Retrieval>,
    (plan, readings): (&Arc<Plan>, Vec<Reading>),
    scorer: Scorer,
) -> Result<Vec<Partial>> {
    let is_scored = plan.inputs().iter().any(|it| matches!(it, Input::Score));
    let (mut workload, mut highest) = (retrieval.workload(), 0.0_f64);
    if is_scored && scorer == Scorer::Bm25StdNorm {
        let own = retrieval.clone();
        let rank =
            move |view: &View, watch: &Watch| Matcher::new(&own, view, watch).rank(&None, 1, true);
        highest = Ranking::merge(rounds.ask(workload, rank).await?, &None, 1).highest_score;
        let greatest = |all: Vec<f64>| Ok(all.into_iter().fold(0.0, f64::max));
        highest = highest.max(rounds.sum(highest, greatest).await?);
    }
    let (own, own_plan, place) = (retrieval.clone(), plan.clone(), rounds.place());
    let collect = move |view: &View, watch: &Watch| {
        let (matcher, plan, mut partial) = (
            Matcher::new(&own, view, watch),
            &*own_plan,
            Partial::default(),
        );
        let documents = matcher.matches(Some(&own.tree.root))?;
        let scores = matcher.scores(if is_scored { &documents } else { &[] })?;
        let read = |at: usize, input: usize| match &readings[input] {
            Reading::Score => Some(Value::Number(own.scoring.normalised(scores[at], highest))),
            reading => matcher.load(reading, documents[at]),
        };
        for (at, document) in documents.iter().enumerate() {
            let order = place(view.documents.orders[*document]);
            if partial.wants(plan, order) {
                let work = partial.push(plan, order, at as u64, |input, _| read(at, input));
                watch.spend_bytes(work)?;
                watch.spend(COST_OF_A_VALUE * (1 + readings.len()))?;
            }
        }
        partial.complete(plan, |at, input, _| read(at as usize, input));
        watch.check().map(|()| partial)
    };
    workload.size = workload.size.saturating_mul(COST_OF_A_VALUE / 4);
    let own = rounds.ask(workload, collect).await?.into_iter();
    let all = rounds.gather(own.map(|(_, it)| it).collect()).await?;
    wire::check(rounds.is_sole() || plan.fits(&all)).map(|()| all)
}

pub(super) fn finish(rounds: &Rounds, plan: &Plan, partials: Vec<Partial>) -> Result<Rows> {
    let watch = rounds.budget.watch();
    plan.finish(partials, &mut || watch.is_over())
}
