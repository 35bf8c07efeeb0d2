//! Decides when one thread's operations start.

use std::collections::VecDeque;

use anyhow::Result;

/// A load is behind its schedule when more than one part in this many is outstanding.
pub(crate) const TOLERANCE: u64 = 100;
const MIN_GRACE: u64 = 20_000_000;
const MAX_GRACE: u64 = 100_000_000;

/// The part of a phase that is measured.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub(crate) start: u64,
    /// A closed loop without a duration has no end.
    pub(crate) end: u64,
    /// The end of `--duration`. Without one, every operation is sent, however late.
    pub(crate) cutoff: u64,
    /// Operations fall due at fixed times, all before the end.
    pub(crate) is_paced: bool,
}

impl Window {
    /// When a load that keeps up has finished, even after a hiccup near the end.
    pub(super) fn deadline(&self) -> u64 {
        match self.is_paced {
            true => self.end + ((self.end - self.start) / 20).clamp(MIN_GRACE, MAX_GRACE),
            false => u64::MAX,
        }
    }

    /// Whether to leave a backlog unsent. A short one is sent for as long as `patience` allows,
    /// since its operations are the slowest, and the percentiles would be wrong without them.
    pub(super) fn gives_up(&self, now: u64, oldest_due: u64, patience: u64) -> bool {
        let is_long = oldest_due < self.end - (self.end - self.start) / TOLERANCE;
        let cutoff = self.cutoff.max(self.deadline());
        now >= cutoff && (is_long || now - cutoff >= patience)
    }
}

/// Drivers are numbered within their thread.
pub(crate) trait Schedule: Send {
    /// Takes an operation for a driver that has room, and tells since when it is due.
    fn take(&mut self, driver: usize, now: u64) -> Option<u64>;

    /// A driver for which an operation has come due since it last asked.
    fn next_ready(&mut self, now: u64) -> Result<Option<usize>>;

    /// When the next operation comes due, if that is after `now`. Or `now`, to be asked again.
    fn next_wake(&self, now: u64) -> Option<u64>;

    /// When the oldest operation that has not started is due, if any is left.
    fn oldest_due(&self, now: u64) -> Option<u64>;

    /// Starts no more, and tells how many measured operations were due by `time` and not started.
    fn close(&mut self, time: u64) -> Result<u64>;
}

/// An operation is due whenever a driver has room.
pub(super) struct ClosedLoop {
    pub(super) window: Window,
    /// Measured operations still to start.
    pub(super) budget: u64,
    /// However short the window is, the loop goes on until it has measured something.
    pub(super) has_measured: bool,
}

impl Schedule for ClosedLoop {
    fn take(&mut self, _: usize, now: u64) -> Option<u64> {
        self.oldest_due(now)?;
        if now >= self.window.start {
            self.budget -= 1;
            self.has_measured = true;
        }
        Some(now)
    }

    fn next_ready(&mut self, _: u64) -> Result<Option<usize>> {
        Ok(None)
    }

    fn next_wake(&self, _: u64) -> Option<u64> {
        None
    }

    fn oldest_due(&self, now: u64) -> Option<u64> {
        (self.budget > 0 && (now < self.window.end || !self.has_measured)).then_some(now)
    }

    fn close(&mut self, _: u64) -> Result<u64> {
        self.budget = 0;
        Ok(0)
    }
}

/// Operations fall due at even intervals, however late the earlier ones were.
pub(super) struct FixedRate {
    warm_at: u64,
    /// When operation 0 is due. Those of the warm-up have negative numbers.
    origin: f64,
    interval: f64,
    next: i64,
    count: i64,
    /// Drivers with room for an operation that is not yet due, each at most once.
    idle: VecDeque<usize>,
    is_idle: Vec<bool>,
}

impl FixedRate {
    /// `stagger` is the part of an interval that keeps this thread's instants from the others'.
    pub(super) fn new(window: Window, count: u64, stagger: f64, drivers: usize) -> Self {
        let interval = (window.end - window.start) as f64 / count.max(1) as f64;
        let origin = window.start as f64 + interval * stagger;
        Self {
            warm_at: window.start,
            origin,
            interval,
            next: -((origin / interval) as i64) * i64::from(count > 0),
            count: count as i64,
            idle: VecDeque::new(),
            is_idle: vec![false; drivers],
        }
    }

    /// What the warm-up has left unsent is dropped, or it would take the measured time.
    fn next_number(&self, now: u64) -> i64 {
        match now >= self.warm_at {
            true => self.next.max(0),
            false => self.next,
        }
    }
}

impl Schedule for FixedRate {
    fn take(&mut self, driver: usize, now: u64) -> Option<u64> {
        let due = self.oldest_due(now)?;
        if due > now {
            if !std::mem::replace(&mut self.is_idle[driver], true) {
                self.idle.push_back(driver);
            }
            return None;
        }
        self.next = self.next_number(now) + 1;
        Some(due)
    }

    fn next_ready(&mut self, now: u64) -> Result<Option<usize>> {
        let is_due = self.oldest_due(now).is_some_and(|due| due <= now);
        let driver = is_due.then(|| self.idle.pop_front()).flatten();
        Ok(driver.inspect(|driver| self.is_idle[*driver] = false))
    }

    fn next_wake(&self, now: u64) -> Option<u64> {
        self.oldest_due(now).filter(|due| *due > now)
    }

    fn oldest_due(&self, now: u64) -> Option<u64> {
        let number = self.next_number(now);
        (number < self.count).then_some((self.origin + self.interval * number as f64) as u64)
    }

    fn close(&mut self, time: u64) -> Result<u64> {
        let due = (((time as f64 - self.origin) / self.interval).ceil() as i64).min(self.count);
        let started = std::mem::replace(&mut self.next, self.count).max(0);
        Ok((due.max(started) - started) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn every_ten(start: u64, count: u64) -> FixedRate {
        let (end, is_paced) = (start + 10 * count, true);
        FixedRate::new(
            Window {
                start,
                end,
                cutoff: end,
                is_paced,
            },
            count,
            0.0,
            1,
        )
    }

    fn take_all(schedule: &mut impl Schedule, now: u64) -> Vec<u64> {
        std::iter::from_fn(|| schedule.take(0, now)).collect()
    }

    #[test]
    fn late_operations_keep_their_due_times() {
        let mut schedule = every_ten(0, 10);
        assert_eq!(take_all(&mut schedule, 35), [0, 10, 20, 30]);
        assert_eq!(schedule.next_wake(35), Some(40));
        assert_eq!(schedule.close(u64::MAX).unwrap(), 6);
        assert_eq!(schedule.take(0, 50), None);
    }

    #[test]
    fn an_early_end_leaves_unsent_only_what_was_due() {
        let mut schedule = every_ten(0, 10);
        take_all(&mut schedule, 15);
        assert_eq!(schedule.close(45).unwrap(), 3);
    }

    #[test]
    fn the_warm_up_spends_no_budget_and_leaves_no_backlog() {
        let mut schedule = every_ten(45, 2);
        assert_eq!(take_all(&mut schedule, 20), [5, 15]);
        assert_eq!(take_all(&mut schedule, 1000), [45, 55]);
        assert_eq!(schedule.oldest_due(1000), None);
    }

    #[test]
    fn a_closed_loop_measures_something_however_late_it_starts() {
        let (start, end, is_paced) = (10, 20, false);
        let mut schedule = ClosedLoop {
            window: Window {
                start,
                end,
                cutoff: end,
                is_paced,
            },
            budget: 5,
            has_measured: false,
        };
        assert_eq!(take_all(&mut schedule, 30), [30]);
    }
}
