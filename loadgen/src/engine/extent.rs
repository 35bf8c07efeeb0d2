//! How many operations a phase measures, and when.

use super::clock::nanos;
use super::schedule::{ClosedLoop, FixedRate, Schedule, Window};
use crate::options::Settings;

/// No schedule is longer, so times can be added.
pub(crate) const FOREVER: u64 = 1 << 62;

#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub(crate) window: Window,
    pub(crate) count: Option<u64>,
}

/// Of all `drivers`, a thread has those whose numbers leave its own when divided by `threads`.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub(crate) drivers: usize,
    pub(crate) thread: usize,
    pub(crate) threads: usize,
}

impl Extent {
    /// `requests` stands in for the setting.
    pub(crate) fn new(settings: &Settings, requests: Option<u64>) -> Self {
        let (start, duration) = (nanos(settings.warmup), settings.duration.map(nanos));
        let cutoff = duration.map_or(u64::MAX, |duration| start + duration);
        let (mut count, mut end) = (requests, cutoff);
        if let Some(rate) = settings.rate.map(u128::from) {
            let in_time = duration.map(|time| (u128::from(time) * rate).div_ceil(1_000_000_000));
            let all = in_time.into_iter().chain(requests.map(u128::from)).min();
            let all = all.unwrap_or_default();
            count = Some(all as u64);
            end = cutoff.min(start + (all * 1_000_000_000 / rate).min(FOREVER.into()) as u64);
        }
        let window = Window {
            start,
            end,
            cutoff,
            is_paced: settings.rate.is_some(),
        };
        Self { window, count }
    }

    /// A thread's share of the operations is its share of the drivers.
    pub(super) fn schedule(&self, share: Share) -> Box<dyn Schedule> {
        let Share {
            drivers,
            thread,
            threads,
        } = share;
        let before = |thread: usize| drivers / threads * thread + thread.min(drivers % threads);
        let (first, end) = (before(thread), before(thread + 1));
        let budget = self.count.map_or(u64::MAX, |all| {
            let part = |of: usize| (u128::from(all) * of as u128).div_ceil(drivers as u128);
            (part(end) - part(first)) as u64
        });
        let (window, stagger) = (self.window, thread as f64 / threads as f64);
        match window.is_paced {
            true => Box::new(FixedRate::new(window, budget, stagger, end - first)),
            false => Box::new(ClosedLoop {
                window,
                budget,
                has_measured: false,
            }),
        }
    }
}
