//! Decides when one thread's operations start. Times are nanoseconds from the start of the phase.

/// A thread's share of a fixed rate.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    /// The time between two of this thread's operations.
    pub(crate) interval: f64,
    /// Keeps the threads from starting theirs at the same instants.
    pub(crate) offset: f64,
}

pub(crate) struct Schedule {
    pace: Option<Pace>,
    warm_at: u64,
    end: u64,
    /// Measured operations still to start.
    budget: u64,
    started: u64,
}

impl Schedule {
    pub(crate) fn new(
        pace: Option<Pace>,
        warm_at: u64,
        duration: Option<u64>,
        budget: Option<u64>,
    ) -> Self {
        Self {
            pace,
            warm_at,
            end: duration.map_or(u64::MAX, |duration| warm_at + duration),
            budget: budget.unwrap_or(u64::MAX),
            started: 0,
        }
    }

    /// When the next operation is due at a fixed rate, however late the earlier ones were.
    pub(crate) fn next_due(&self) -> Option<u64> {
        self.pace
            .map(|pace| (pace.offset + pace.interval * self.started as f64) as u64)
    }

    /// Takes an operation that is due, and tells since when.
    pub(crate) fn take(&mut self, now: u64) -> Option<u64> {
        let due = self.next_due().unwrap_or(now);
        if due > now || due >= self.end || self.budget == 0 {
            return None;
        }
        self.started += 1;
        self.budget -= u64::from(due >= self.warm_at);
        Some(due)
    }

    pub(crate) fn is_over(&self, now: u64) -> bool {
        self.budget == 0 || now >= self.end
    }

    /// The next time at which something changes without a reply.
    pub(crate) fn next_wake(&self, now: u64) -> u64 {
        self.next_due()
            .filter(|&due| due > now)
            .unwrap_or(u64::MAX)
            .min(self.end)
    }

    /// Starts no more, and tells how many measured operations were due but never started.
    pub(crate) fn close(&mut self) -> u64 {
        let unsent = self.pace.zip(self.next_due()).map_or(0, |(pace, due)| {
            (self.end.saturating_sub(due.max(self.warm_at)) as f64 / pace.interval).ceil() as u64
        });
        unsent.min(std::mem::take(&mut self.budget))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EVERY_TEN: Option<Pace> = Some(Pace {
        interval: 10.0,
        offset: 0.0,
    });

    fn take_all(schedule: &mut Schedule, now: u64) -> Vec<u64> {
        std::iter::from_fn(|| schedule.take(now)).collect()
    }

    #[test]
    fn late_operations_keep_their_due_times() {
        let mut schedule = Schedule::new(EVERY_TEN, 0, Some(100), None);
        assert_eq!(take_all(&mut schedule, 35), [0, 10, 20, 30]);
        assert_eq!(schedule.next_wake(35), 40);
        assert_eq!(schedule.close(), 6);
        assert_eq!(schedule.take(50), None);
    }

    #[test]
    fn the_warm_up_spends_no_budget() {
        let mut schedule = Schedule::new(EVERY_TEN, 20, None, Some(2));
        assert_eq!(take_all(&mut schedule, 1000), [0, 10, 20, 30]);
        assert!(schedule.is_over(1000));
        assert_eq!(schedule.close(), 0);
    }
}
