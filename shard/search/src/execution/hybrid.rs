//! FT.HYBRID: two queries on one view, and a pipeline over their fused matches.

use std::sync::Arc;

use tessera_protocol::Reply;

use super::aggregate::{COST_OF_A_VALUE, finish};
use super::budget::Watch;
use super::cluster::fused_partial;
use super::matching::Matcher;
use super::reading::{Reading, json_form};
use super::retrieval::Retrieval;
use super::search::{Ranking, Sort};
use super::{Answer, Asking, Execution, Rounds, Workload};
use crate::Result;
use crate::definition::Metric;
use crate::index::{DocumentId, View};
use crate::pipeline::{Fuser, Hit, Hybrid, Nearness, Partial, Plan};
use crate::query::{Kind, Node, Query, Reach, Role, VectorQuery};
use crate::request::Options;

/// A document's shard, and its number there.
type Address = (usize, DocumentId);

pub(super) struct Request {
    pub(super) options: Options,
    vector: Node,
    metric: Metric,
    fuser: Fuser,
    plan: Arc<Plan>,
}

/// Also gives the text query.
pub(super) fn parse(asking: &Asking, words: &[&[u8]]) -> Result<(Request, Query)> {
    let (definition, settings) = (&asking.schema.definition, &asking.settings);
    let request = Hybrid::parse(words, settings)?;
    request.options.check(definition, asking.is_resp3)?;
    let parse = |text, role| Query::parse(text, definition, &request.options, settings, role);
    let (text, side) = (parse(request.text, Role::HybridText)?, &request.vector);
    let filter = side
        .filter
        .map(|it| parse(it, Role::HybridFilter))
        .transpose()?;
    let metric = request.vector_field(definition)?.1.metric;
    let reach = match side.nearness {
        Nearness::Nearest(k) => Reach::Nearest(k),
        Nearness::Within(radius) => Reach::Within(radius),
    };
    let attributes = Vec::from_iter(
        side.attributes
            .iter()
            .map(|(name, value)| (name.as_bytes().into(), value.to_vec())),
    );
    let (bytes, filter) = (request.vector_bytes()?, filter.map(|it| it.root));
    let vector = VectorQuery::new(definition, side.field, bytes, reach, filter, &attributes)?;
    asking.note_query(&request.options);
    let request = Request {
        vector: Node {
            kind: Kind::Vector(vector.into()),
            weight: 1.0,
        },
        metric,
        fuser: request.fuser(),
        plan: Arc::new(request.plan(definition, asking.seed)?),
        options: request.options,
    };
    Ok((request, text))
}

pub fn hybrid(asking: Asking, words: &[&[u8]]) -> Result<Execution> {
    let (request, text) = parse(&asking, words)?;
    Ok(Execution::new(
        asking,
        request.options.timeout_ms,
        async move |rounds| {
            let text = Retrieval::prepare(&rounds, text.root, &request.options).await?;
            run(&rounds, text, request).await
        },
    ))
}

/// The first so many matches, with their scores or else what they are sorted by.
async fn rank(
    rounds: &Rounds,
    retrieval: &Arc<Retrieval>,
    sort: Sort,
    count: usize,
) -> Result<Vec<Hit<Address>>> {
    let (own, own_sort) = (retrieval.clone(), sort.clone());
    let rank = move |view: &View, watch: &Watch| {
        Matcher::new(&own, view, watch).rank(&own_sort, count, false)
    };
    let ranking = Ranking::merge(rounds.ask(retrieval.workload(), rank).await?, &sort, count);
    let hits = ranking.best.iter().map(|found| Hit {
        key: (found.shard, found.document),
        order: found.order,
        value: (found.sort_key.as_ref().and_then(|it| it.to_number())).unwrap_or(
            retrieval
                .scoring
                .normalised(found.score, ranking.highest_score),
        ),
    });
    Ok(hits.collect())
}

pub(super) async fn run(rounds: &Rounds, text: Arc<Retrieval>, request: Request) -> Result<Answer> {
    let Request {
        options,
        fuser,
        plan,
        ..
    } = request;
    let vector = Retrieval::prepare(rounds, request.vector, &options).await?;
    let reading =
        |input| Reading::input(&rounds.asking.schema, input, json_form(&options), |_| None);
    let readings = Vec::from_iter(plan.inputs().iter().map(reading));
    let (sides, fusion) = ([&text, &vector], (&fuser, request.metric));
    let partials = match rounds.is_sole() {
        true => partials(rounds, sides, fusion, (&plan, readings)).await?,
        false => vec![Box::pin(fused_partial(rounds, sides, fusion, (&plan, readings))).await?],
    };
    let mut rows = finish(rounds, &plan, partials)?;
    for (retrieval, side) in [(text, "SEARCH"), (vector, "VSIM")] {
        (rows.warnings).extend(
            retrieval
                .warnings()
                .iter()
                .map(|it| format!("{it} ({side})")),
        );
    }
    let milliseconds = rounds.spent_ms();
    Ok(Box::new(move |reply: &mut Reply| {
        rows.write_hybrid(milliseconds, reply);
        Ok(())
    }))
}

/// Fuses the two rankings, and has each shard take its own documents through the pipeline.
async fn partials(
    rounds: &Rounds,
    [text, vector]: [&Arc<Retrieval>; 2],
    (fuser, metric): (&Fuser, Metric),
    (plan, readings): (&Arc<Plan>, Vec<Reading>),
) -> Result<Vec<Partial>> {
    let by_distance = Some((Reading::Distance(vector.tree.vectors.len() - 1), false));
    let texts = rank(rounds, text, None, fuser.window).await?;
    let vectors = rank(rounds, vector, by_distance, fuser.window).await?;
    let mut fused = Vec::from_iter((0..rounds.asking.shards).map(|_| Vec::new()));
    for found in fuser.fuse(metric, texts, vectors) {
        fused[found.key.0].push(found);
    }
    let workload = Workload::of(
        fused
            .iter()
            .map(|own| own.len() * COST_OF_A_VALUE)
            .enumerate(),
    );
    let (own, own_plan) = (text.clone(), plan.clone());
    let collect = move |view: &View, watch: &Watch| {
        let (matcher, fused, mut partial) = (
            Matcher::new(&own, view, watch),
            &fused[view.shard],
            Partial::default(),
        );
        let read = |at: usize, number: usize| {
            (fused[at].input(&own_plan.inputs()[number]))
                .or_else(|| matcher.load(&readings[number], fused[at].key.1))
        };
        for (at, found) in fused.iter().enumerate() {
            let work = partial.push(&own_plan, found.order, at as u64, |input, _| {
                read(at, input)
            });
            watch.spend_bytes(work)?;
            watch.spend(COST_OF_A_VALUE * (1 + readings.len()))?;
        }
        partial.complete(&own_plan, |at, input, _| read(at as usize, input));
        watch.check()?;
        Ok(partial)
    };
    let partials = rounds.ask(workload, collect).await?.into_iter();
    Ok(partials.map(|(_, partial)| partial).collect())
}
