//! FT.SEARCH in a cluster: each member posts all its matches that could be on the page, with their rows.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Party;
use crate::execution::Rounds;
use crate::execution::best::ascending;
use crate::execution::page::{Layout, Row};
use crate::execution::retrieval::Retrieval;
use crate::execution::search::{Match, Ranking, page};
use crate::pipeline::Order;
use crate::value::Value;
use crate::wire::MAX_COUNT;
use crate::{Result, wire};

#[derive(Serialize, Deserialize)]
struct Posted {
    order: Order,
    score: f64,
    sort_key: Option<Value>,
    row: Row,
}

/// Only the coordinator's has matches.
pub(in crate::execution) async fn whole_page(
    rounds: &Rounds,
    retrieval: &Arc<Retrieval>,
    layout: &Arc<Layout>,
) -> Result<Ranking> {
    let (limit, nearest, place) = (layout.request.limit, retrieval.knn(), rounds.place());
    let (mut totals, mut matches) = (Vec::new(), Vec::new());
    if matches!(rounds.asking.party, Party::Member { .. }) {
        // Which of its nearest are among the cluster's is known only to the coordinator.
        let count = nearest.map_or(limit.offset + limit.count, |(_, k)| k);
        let own = page(rounds, retrieval, layout, (0, count)).await?;
        totals.push((own.count, own.highest_score));
        matches.extend(own.best.into_iter().map(|it| Posted {
            order: place(it.order),
            score: it.score,
            sort_key: it.sort_key,
            row: it.row.expect("the page's documents have been read"),
        }));
    }
    let (mut totals, mut matches) = (rounds.gather(totals).await?, rounds.gather(matches).await?);
    wire::check(
        totals.len() <= usize::from(u16::MAX)
            && totals.iter().all(|(count, _)| *count <= MAX_COUNT)
            && matches.iter().all(|it| it.row.is_sound()),
    )?;
    if let Some((_, k)) = nearest {
        matches.sort_unstable_by(|a, b| {
            ascending(a.row.distance, b.row.distance).then(a.order.cmp(&b.order))
        });
        matches.truncate(k);
        totals = Vec::from_iter(matches.iter().map(|it| (1, it.score)));
    }
    let best = matches.into_iter().map(|it| Match {
        order: it.order,
        shard: 0,
        document: 0,
        score: it.score,
        sort_key: it.sort_key,
        row: Some(it.row),
    });
    let all = Ranking {
        count: totals.iter().map(|it| it.0).sum(),
        highest_score: totals.iter().map(|it| it.1).fold(0.0, f64::max),
        best: best.collect(),
    };
    let mut ranking = Ranking::merge(vec![(0, all)], &layout.sort, limit.offset + limit.count);
    ranking.best.drain(..limit.offset.min(ranking.best.len()));
    Ok(ranking)
}
