//! What a thread counts. Times are nanoseconds.

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::reply::excerpt;
use crate::timeline::Timeline;

/// Longer latencies are recorded as one hour.
const MAX_LATENCY: u64 = 3600 * 1_000_000_000;

#[derive(Clone)]
pub(crate) struct Row {
    pub(crate) latency: Histogram<u64>,
    pub(crate) errors: u64,
    pub(crate) misses: u64,
}

impl Row {
    pub(crate) fn new() -> Self {
        let latency = Histogram::new_with_max(MAX_LATENCY, 3).expect("the bounds are valid");
        Self {
            latency,
            errors: 0,
            misses: 0,
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.latency += &other.latency;
        self.errors += other.errors;
        self.misses += other.misses;
    }
}

/// How often a cluster sent a request elsewhere or turned it away, and lost a link.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Setbacks {
    pub(crate) moved: u64,
    pub(crate) ask: u64,
    pub(crate) try_again: u64,
    pub(crate) down: u64,
    pub(crate) lost_links: u64,
}

pub(crate) struct Stats {
    /// One for each command name.
    pub(crate) rows: Vec<Row>,
    pub(crate) end_to_end: Row,
    pub(crate) operations: u64,
    /// The sum over the rows.
    pub(crate) errors: u64,
    pub(crate) timeline: Timeline,
    pub(crate) setbacks: Setbacks,
    /// Operations that a rate limiter turned away.
    pub(crate) refused: u64,
    /// Operations that were due, but found no free connection before the end.
    pub(crate) unsent: u64,
    pub(crate) first_error: Option<String>,
    /// From the end of the warm-up to the last reply or delivery.
    pub(crate) elapsed: u64,
    /// The thread's processor time after the warm-up.
    pub(crate) cpu: u64,
}

impl Stats {
    pub(crate) fn new(rows: usize) -> Self {
        Self {
            rows: vec![Row::new(); rows],
            end_to_end: Row::new(),
            operations: 0,
            errors: 0,
            timeline: Timeline::new(),
            setbacks: Setbacks::default(),
            refused: 0,
            unsent: 0,
            first_error: None,
            elapsed: 0,
            cpu: 0,
        }
    }

    pub(crate) fn record(&mut self, row: usize, latency: u64, error: Option<&[u8]>, misses: u64) {
        let row = &mut self.rows[row];
        row.latency.saturating_record(latency);
        row.misses += misses;
        if let Some(error) = error {
            self.errors += 1;
            row.errors += 1;
            self.first_error.get_or_insert_with(|| excerpt(error));
        }
    }

    pub(crate) fn add(&mut self, other: Self) {
        for (row, other) in self.rows.iter_mut().zip(&other.rows) {
            row.add(other);
        }
        self.end_to_end.add(&other.end_to_end);
        self.operations += other.operations;
        self.errors += other.errors;
        self.timeline.add(&other.timeline);
        self.setbacks.moved += other.setbacks.moved;
        self.setbacks.ask += other.setbacks.ask;
        self.setbacks.try_again += other.setbacks.try_again;
        self.setbacks.down += other.setbacks.down;
        self.setbacks.lost_links += other.setbacks.lost_links;
        self.refused += other.refused;
        self.unsent += other.unsent;
        self.first_error = self.first_error.take().or(other.first_error);
        self.elapsed = self.elapsed.max(other.elapsed);
        self.cpu += other.cpu;
    }
}
