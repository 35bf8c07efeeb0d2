//! What a thread counts. Times are nanoseconds from the end of the warm-up.

pub(crate) mod latencies;
pub(crate) mod outages;
pub(crate) mod outcomes;
pub(crate) mod timeline;

use serde::{Deserialize, Serialize};

use self::latencies::Latencies;
use self::outages::Outages;
use self::outcomes::{Checked, Deliveries, Replayed};
use self::timeline::Timeline;
use crate::net::reply::{Reply, excerpt};

/// Reads that find one thing or nothing.
const SINGLE_LOOKUPS: [&str; 13] = [
    "GET", "GETDEL", "GETEX", "HGET", "HGETALL", "HVALS", "JSON.GET", "LINDEX", "LRANGE",
    "SMEMBERS", "ZRANK", "ZREVRANK", "ZSCORE",
];
/// Reads that have a string or a null for each thing that they ask for.
const MULTIPLE_LOOKUPS: [&str; 4] = ["HMGET", "JSON.MGET", "MGET", "ZMSCORE"];

/// How a command's replies count towards the hit ratio.
#[derive(Clone, Copy)]
enum Lookup {
    None,
    Single,
    Multiple,
}

/// The commands of one name.
#[derive(Clone)]
pub(crate) struct Row {
    pub(crate) name: String,
    lookup: Lookup,
    pub(crate) latencies: Latencies,
    pub(crate) errors: u64,
    pub(crate) misses: u64,
    pub(crate) lookups: u64,
    pub(crate) hits: u64,
}

impl Row {
    pub(crate) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            lookup: match name {
                _ if SINGLE_LOOKUPS.contains(&name) => Lookup::Single,
                _ if MULTIPLE_LOOKUPS.contains(&name) => Lookup::Multiple,
                _ => Lookup::None,
            },
            latencies: Latencies::fine(),
            errors: 0,
            misses: 0,
            lookups: 0,
            hits: 0,
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.latencies.add(&other.latencies);
        self.errors += other.errors;
        self.misses += other.misses;
        self.lookups += other.lookups;
        self.hits += other.hits;
    }
}

/// How often a request was sent elsewhere, was turned away or found no server, and a link was lost.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct Setbacks {
    pub(crate) moved: u64,
    pub(crate) ask: u64,
    pub(crate) try_again: u64,
    pub(crate) down: u64,
    pub(crate) lost_links: u64,
}

/// How hard the load generator itself worked.
pub(crate) struct Effort {
    /// The threads' processor time.
    pub(crate) cpu: u64,
    /// The largest share of the run in which a thread ran or waited for a processor.
    pub(crate) busy: f64,
    /// The largest share in which one waited for a processor.
    pub(crate) starved: f64,
    /// How late operations started although a connection was free.
    pub(crate) lag: Latencies,
}

/// Commands of one row that were answered at one time, after the same wait. A pipeline's commands
/// mostly are, and so reach the histograms together.
#[derive(Default)]
struct Streak {
    row: usize,
    at: u64,
    latency: u64,
    count: u64,
    errors: u64,
    misses: u64,
    lookups: u64,
    hits: u64,
}

pub(crate) struct Stats {
    pub(crate) rows: Vec<Row>,
    streak: Streak,
    pub(crate) end_to_end: Row,
    pub(crate) deliveries: Option<Deliveries>,
    pub(crate) checked: Option<Checked>,
    pub(crate) replayed: Option<Replayed>,
    pub(crate) operations: u64,
    pub(crate) timeline: Timeline,
    pub(crate) outages: Outages,
    pub(crate) setbacks: Setbacks,
    /// Operations that a rate limiter turned away.
    pub(crate) refused: u64,
    /// Operations that were due, but found no free connection before the end.
    pub(crate) unsent: u64,
    /// Operations that finished well after the end of their schedule.
    pub(crate) late: u64,
    /// Operations that were in flight when the run failed.
    pub(crate) unanswered: u64,
    /// The time that the quickest operation took, warm-up included.
    pub(crate) fastest: u64,
    pub(crate) first_error: Option<String>,
    /// To the last reply or delivery.
    pub(crate) elapsed: u64,
    pub(crate) effort: Effort,
}

impl Stats {
    pub(crate) fn new(names: &[String]) -> Self {
        Self {
            rows: names.iter().map(|name| Row::new(name)).collect(),
            streak: Streak::default(),
            end_to_end: Row::new("end to end"),
            deliveries: None,
            checked: None,
            replayed: None,
            operations: 0,
            timeline: Timeline::new(),
            outages: Outages::default(),
            setbacks: Setbacks::default(),
            refused: 0,
            unsent: 0,
            late: 0,
            unanswered: 0,
            fastest: u64::MAX,
            first_error: None,
            elapsed: 0,
            effort: Effort {
                cpu: 0,
                busy: 0.0,
                starved: 0.0,
                lag: Latencies::coarse(),
            },
        }
    }

    /// Counts a command. It shows in its row after the next [`settle`](Self::settle).
    #[inline]
    pub(crate) fn record(
        &mut self,
        row: usize,
        at: u64,
        latency: u64,
        error: Option<&[u8]>,
        reply: Option<&Reply>,
    ) {
        if (self.streak.row, self.streak.at, self.streak.latency) != (row, at, latency) {
            self.settle();
            (self.streak.row, self.streak.at, self.streak.latency) = (row, at, latency);
        }
        let streak = &mut self.streak;
        streak.count += 1;
        streak.misses += reply.map_or(0, |reply| reply.misses);
        if let Some(error) = error {
            streak.errors += 1;
            self.first_error.get_or_insert_with(|| excerpt(error));
        } else if let Some(reply) = reply {
            let (hits, misses) = match self.rows[row].lookup {
                Lookup::None => return,
                // In a transaction, the reply is only QUEUED.
                _ if reply.is_status() => return,
                Lookup::Single => (u64::from(reply.misses == 0), reply.misses.min(1)),
                Lookup::Multiple => (reply.texts, reply.misses),
            };
            streak.hits += hits;
            streak.lookups += hits + misses;
        }
    }

    pub(crate) fn settle(&mut self) {
        let streak = std::mem::take(&mut self.streak);
        if streak.count == 0 {
            return;
        }
        let (row, interval) = (&mut self.rows[streak.row], self.timeline.at(streak.at));
        row.latencies.record(streak.latency, streak.count);
        row.errors += streak.errors;
        row.misses += streak.misses;
        row.lookups += streak.lookups;
        row.hits += streak.hits;
        interval.latencies.record(streak.latency, streak.count);
        interval.errors += streak.errors;
        interval.lookups += streak.lookups;
        interval.hits += streak.hits;
    }

    /// Adds the counts of another thread or machine, which began `shift` later.
    pub(crate) fn add(&mut self, other: Self, shift: u64) {
        for row in other.rows {
            match self.rows.iter_mut().find(|known| known.name == row.name) {
                Some(known) => known.add(&row),
                None => self.rows.push(row),
            }
        }
        self.end_to_end.add(&other.end_to_end);
        if let Some(deliveries) = other.deliveries {
            self.deliveries.get_or_insert_default().add(deliveries);
        }
        if let Some(checked) = other.checked {
            self.checked.get_or_insert_default().add(checked);
        }
        if let Some(replayed) = other.replayed {
            self.replayed.get_or_insert_default().add(replayed);
        }
        self.operations += other.operations;
        self.timeline.add(&other.timeline, shift);
        for outage in other.outages.0 {
            self.outages.note(shift + outage.start..shift + outage.end);
        }
        self.setbacks.moved += other.setbacks.moved;
        self.setbacks.ask += other.setbacks.ask;
        self.setbacks.try_again += other.setbacks.try_again;
        self.setbacks.down += other.setbacks.down;
        self.setbacks.lost_links += other.setbacks.lost_links;
        self.refused += other.refused;
        self.unsent += other.unsent;
        self.late += other.late;
        self.unanswered += other.unanswered;
        self.fastest = self.fastest.min(other.fastest);
        self.first_error = self.first_error.take().or(other.first_error);
        self.elapsed = self.elapsed.max(shift + other.elapsed);
        self.effort.cpu += other.effort.cpu;
        self.effort.busy = self.effort.busy.max(other.effort.busy);
        self.effort.starved = self.effort.starved.max(other.effort.starved);
        self.effort.lag.add(&other.effort.lag);
    }
}
