//! CLUSTER SLOT-STATS.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use tessera_protocol::{Reply, SLOTS, parse_integer};
use tessera_shard::{Args, CommandError, CommandResult, Db, SlotStats};

use super::changes::slot;
use crate::commands::{Call, help};
use crate::diagnosis::clock;

/// Each with what `cluster-slot-stats-enabled` must have for it.
const METRICS: [(&str, SlotStats); 5] = [
    ("key-count", SlotStats::empty()),
    ("memory-bytes", SlotStats::MEMORY),
    ("cpu-usec", SlotStats::CPU),
    ("network-bytes-in", SlotStats::NETWORK),
    ("network-bytes-out", SlotStats::NETWORK),
];

enum Selection {
    Range(RangeInclusive<u16>),
    Ranking {
        metric: usize,
        limit: usize,
        is_ascending: bool,
    },
}

fn range(mut args: Args) -> CommandResult<Selection> {
    let (first, last) = (slot(args.arg()?)?, slot(args.arg()?)?);
    if first > last {
        let text = format!("ERR Start slot number {first} is greater than end slot number {last}");
        return Err(text.into());
    }
    Ok(Selection::Range(first..=last))
}

fn ranking(mut args: Args, enabled: SlotStats) -> CommandResult<Selection> {
    let is_named = |(name, needs): &(&str, _)| enabled.contains(*needs) && args.keyword(name);
    let metric = (METRICS.iter().position(is_named)).ok_or(CommandError::Message(
        "ERR Unrecognized sort metric for ORDERBY.",
    ))?;
    let (mut limit, mut is_ascending) = (None, None);
    while !args.is_empty() {
        let is_repeated = if args.len() > 1 && args.keyword("LIMIT") {
            let count = parse_integer(args.arg()?).filter(|it| (1..=SLOTS as i64).contains(it));
            let count = count.ok_or(CommandError::Message(
                "ERR Limit has to lie in between 1 and 16384 (maximum number of slots).",
            ))?;
            limit.replace(count as usize).is_some()
        } else {
            let order = args.choice(&[("ASC", true), ("DESC", false)]);
            (is_ascending.replace(order.ok_or(CommandError::Syntax)?)).is_some()
        };
        if is_repeated {
            return Err(CommandError::Message(
                "ERR Multiple filters of the same type are disallowed.",
            ));
        }
    }
    Ok(Selection::Ranking {
        metric,
        limit: limit.unwrap_or(SLOTS),
        is_ascending: is_ascending == Some(true),
    })
}

/// CLUSTER SLOT-STATS <SLOTSRANGE first last | ORDERBY metric [LIMIT count] [ASC | DESC]>
pub(super) fn slot_stats(
    call: &mut Call,
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
) -> CommandResult {
    let view = call.server.cluster.view()?;
    let enabled = call.config.keyspace.cluster_slot_stats_enabled;
    let selection = if args.len() == 3 && args.keyword("SLOTSRANGE") {
        range(args)?
    } else if args.keyword("ORDERBY") {
        ranking(args, enabled)?
    } else {
        return Err(help::misuse("CLUSTER", b"slot-stats"));
    };
    let slots = (view.head().slots.iter())
        .filter(|slot| !matches!(&selection, Selection::Range(range) if !range.contains(slot)));
    let mut rows = Vec::from_iter(slots.map(|slot| {
        let [ticks, input, output] = call.server.diagnosis.slots.of(slot);
        let (keys, memory) = (db.count_in_slot(slot), db.memory_in_slot(slot));
        let micros = clock::duration(ticks).as_micros() as u64;
        (slot, [keys as u64, memory as u64, micros, input, output])
    }));
    if let Selection::Ranking {
        metric,
        limit,
        is_ascending,
    } = selection
    {
        match is_ascending {
            true => rows.sort_by_key(|(_, figures)| figures[metric]),
            false => rows.sort_by_key(|(_, figures)| Reverse(figures[metric])),
        }
        rows.truncate(limit);
    }
    reply.array(rows.len());
    for (slot, figures) in rows {
        let shown =
            (METRICS.iter().zip(figures)).filter(|((_, needs), _)| enabled.contains(*needs));
        reply.array(2);
        reply.count(slot.into());
        reply.map(shown.clone().count());
        for ((name, _), figure) in shown {
            reply.bulk(name);
            reply.count(figure as usize);
        }
    }
    Ok(())
}
