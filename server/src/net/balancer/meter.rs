//! A core's own measure of how busy it is.

use std::time::Duration;

use crate::host::cpus::ThreadUse;

/// A reading takes two system calls, and is made at the end of the first turn after this long.
const WINDOW_MICROS: u64 = 2000;
/// A core that is busy for this share of two windows in a row does not keep up.
const SATURATED: f64 = 0.9;
/// Nor does one whose turn has taken this long, whatever came before.
const LONG_TURN: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(in crate::net) struct Meter {
    began: i64,
    used: ThreadUse,
    was_saturated: bool,
}

pub(super) struct Window {
    pub(super) busy: Duration,
    /// From 0 to 1.
    pub(super) share: f64,
    pub(super) falls_behind: bool,
}

impl Meter {
    /// `micros` is the time at which the turn began.
    #[inline]
    pub(in crate::net) fn is_due(&self, micros: i64) -> bool {
        micros.abs_diff(self.began) >= WINDOW_MICROS
    }

    /// `waited` is how much of the window was spent awake with nothing to do.
    pub(super) fn end_window(&mut self, micros: i64, used: ThreadUse, waited: Duration) -> Window {
        let length = Duration::from_micros(micros.abs_diff(self.began).max(1));
        // Some kernels leave the time of interrupts, and so much of TCP's, out of a thread's own.
        let busy = match used.sleeps > 0 && used.sleeps == self.used.sleeps {
            true => length,
            false => used.cpu_time.saturating_sub(self.used.cpu_time).min(length),
        };
        let busy = busy.saturating_sub(waited);
        let share = match busy >= LONG_TURN {
            true => 1.0,
            false => busy.div_duration_f64(length),
        };
        let falls_behind = share >= SATURATED && (self.was_saturated || busy >= LONG_TURN);
        (self.began, self.used, self.was_saturated) = (micros, used, share >= SATURATED);
        Window {
            busy,
            share,
            falls_behind,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each window is its length and its CPU time in microseconds, and how often the thread slept.
    fn verdicts(windows: &[(i64, u64, i64)]) -> Vec<bool> {
        let (mut meter, mut micros, mut used) = (Meter::default(), 0, ThreadUse::default());
        let verdicts = windows.iter().map(|&(length, cpu, sleeps)| {
            micros += length;
            used.cpu_time += Duration::from_micros(cpu);
            used.sleeps += sleeps;
            meter.end_window(micros, used, Duration::ZERO).falls_behind
        });
        verdicts.collect()
    }

    #[test]
    fn a_core_falls_behind_in_its_second_full_window() {
        let (idle, full, slack) = ((100_000, 50, 1), (2000, 1900, 3), (2000, 1600, 20));
        assert_eq!(
            verdicts(&[idle, full, slack, full, full]),
            [false, false, false, false, true]
        );
    }

    #[test]
    fn a_core_that_never_sleeps_is_full_whatever_its_cpu_time() {
        let (idle, sleepless) = ((100_000, 50, 1), (2000, 1300, 0));
        assert_eq!(
            verdicts(&[idle, sleepless, sleepless]),
            [false, false, true]
        );
    }

    #[test]
    fn one_long_turn_is_enough() {
        assert_eq!(
            verdicts(&[(90_000, 5000, 1), (90_000, 30_000, 1)]),
            [false, true]
        );
    }
}
