//! Measures how far apart two CPUs are, by passing cache lines between their threads.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use crossbeam_utils::CachePadded;

/// The best burst counts, since another process may take either CPU during one.
const BURSTS: u64 = 8;
/// The round trips in a burst, and the lines that go along with each.
const SINGLE: (u64, usize) = (64, 0);
const STREAMED: (u64, usize) = (4, 256);

#[derive(Clone, Copy, Default)]
pub(super) struct Distance {
    /// What one line takes, one way.
    pub(super) line_nanos: f64,
    /// What each takes among many that are adjacent, which the processor fetches ahead.
    pub(super) streamed_nanos: f64,
}

#[derive(Default)]
#[repr(align(64))]
struct Line(AtomicU64);

/// For two threads, one of which calls `measure` each time that the other calls `echo`.
pub(super) struct Probe {
    /// One while the echoing thread has to answer.
    ball: CachePadded<AtomicU64>,
    lines: Vec<Line>,
}

impl Probe {
    pub(super) fn new() -> Self {
        Self {
            ball: CachePadded::default(),
            lines: (0..STREAMED.1).map(|_| Line::default()).collect(),
        }
    }

    pub(super) fn measure(&self) -> Distance {
        let (single, streamed) = (self.round_trip(SINGLE), self.round_trip(STREAMED));
        Distance {
            line_nanos: single / 2.0,
            // A line changes cores to be written, and again to be read.
            streamed_nanos: (streamed - single) / (2 * STREAMED.1) as f64,
        }
    }

    fn round_trip(&self, (trips, lines): (u64, usize)) -> f64 {
        let burst = |_| {
            let began = Instant::now();
            for trip in 0..trips {
                (self.lines[..lines].iter()).for_each(|line| line.0.store(trip, Relaxed));
                self.pass(1);
                self.wait_for(0);
            }
            began.elapsed()
        };
        let best = (0..BURSTS).map(burst).min().unwrap_or_default();
        best.as_nanos() as f64 / trips as f64
    }

    pub(super) fn echo(&self) {
        for (trips, lines) in [SINGLE, STREAMED] {
            for _ in 0..BURSTS * trips {
                self.wait_for(1);
                let words = self.lines[..lines].iter().map(|line| line.0.load(Relaxed));
                black_box(words.sum::<u64>());
                self.pass(0);
            }
        }
    }

    fn pass(&self, ball: u64) {
        self.ball.store(ball, Release);
    }

    fn wait_for(&self, ball: u64) {
        while self.ball.load(Acquire) != ball {
            spin_loop();
        }
    }
}
