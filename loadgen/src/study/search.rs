//! Chooses the rates to try in the search for the highest that holds.
//!
//! It climbs towards the closed loop's throughput in quarters, and then bisects. One trial can be
//! unlucky or lucky, so a failure and the final answer each need two trials of at most three.
//! Bad luck can also last, so a failure from long ago is tried again before it ends the search.

use std::collections::BTreeMap;

use crate::options::MAX_RATE;

/// The search ends when the lowest rate that fails is within one part in this many of the answer.
const PRECISION: u64 = 50;
/// No rate holds if the top rate divided by this does not.
const LOWEST_PART: u64 = 256;
/// A trial is recent until so many more have been made.
const RECENT: u32 = 4;
/// Only a server whose capacity keeps changing needs as many trials.
const MAX_TRIALS: u32 = 100;

#[derive(Clone, Copy, Default)]
struct Tally {
    held: u32,
    failed: u32,
    /// The number of its latest trial.
    latest: u32,
}

pub(super) struct Search {
    /// What the closed loop reached, or the ceiling.
    top: u64,
    ceiling: u64,
    tallies: BTreeMap<u64, Tally>,
    trials: u32,
}

impl Search {
    pub(super) fn new(top: u64, ceiling: Option<u64>) -> Self {
        let ceiling = ceiling.unwrap_or(MAX_RATE);
        Self {
            top: top.clamp(1, ceiling),
            ceiling,
            tallies: BTreeMap::new(),
            trials: 0,
        }
    }

    pub(super) fn note(&mut self, rate: u64, has_held: bool) {
        let tally = self.tallies.entry(rate).or_default();
        // A rate that holds after all is open again.
        if has_held && tally.failed > 1 {
            (tally.held, tally.failed) = (0, 1);
        }
        tally.latest = self.trials;
        tally.held += u32::from(has_held);
        tally.failed += u32::from(!has_held);
        self.trials += 1;
    }

    /// The highest rate that holds, and the lowest that fails.
    pub(super) fn bracket(&self) -> (Option<u64>, Option<u64>) {
        let failing = self.tallies.iter().find(|(_, it)| it.failed > it.held);
        let failing = failing.map(|(rate, _)| *rate);
        let below = self.tallies.range(..failing.unwrap_or(u64::MAX));
        let holding = below.rev().find(|(_, it)| it.held > it.failed);
        (holding.map(|(rate, _)| *rate), failing)
    }

    pub(super) fn next(&self) -> Option<u64> {
        if self.trials == MAX_TRIALS {
            return None;
        }
        let is_open = |tally: Tally| tally.failed == 1 && tally.held < 2;
        if let Some((rate, _)) = self.tallies.iter().find(|(_, tally)| is_open(**tally)) {
            return Some(*rate);
        }
        let quarter = self.top.div_ceil(4);
        match self.bracket() {
            (None, None) => Some(rounded(quarter)),
            (None, Some(high)) => {
                Some(rounded(high / 4)).filter(|_| high / 4 > self.top / (2 * LOWEST_PART))
            }
            (Some(low), None) if low < self.ceiling => {
                Some(rounded(low + quarter.max(low / 4)).min(self.ceiling))
            }
            (Some(low), Some(high)) if high - low > (low / PRECISION).max(1) => {
                Some(rounded(low.midpoint(high)).clamp(low + 1, high - 1))
            }
            (Some(_), Some(high)) if self.trials - self.tallies[&high].latest > RECENT => {
                Some(high)
            }
            (Some(low), _) => (self.tallies[&low].held < 2).then_some(low),
        }
    }
}

/// Up to three significant digits.
fn rounded(rate: u64) -> u64 {
    rate.next_multiple_of(10_u64.pow(rate.max(1).ilog10().saturating_sub(2)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The answer and the number of trials. `holds` gets the trial's number and its rate.
    fn search(
        top: u64,
        ceiling: Option<u64>,
        holds: impl Fn(u32, u64) -> bool,
    ) -> (Option<u64>, u32) {
        let mut search = Search::new(top, ceiling);
        while let Some(rate) = search.next() {
            assert!((1..=ceiling.unwrap_or(MAX_RATE)).contains(&rate));
            search.note(rate, holds(search.trials, rate));
        }
        (search.bracket().0, search.trials)
    }

    #[test]
    fn finds_any_capacity_even_if_any_one_trial_lies() {
        for top in [1, 70, 100_000] {
            for capacity in [top / 100 + 1, top / 3 + 1, top, 3 * top] {
                for lie in 0..25 {
                    let holds = |trial, rate| (rate <= capacity) != (trial == lie);
                    let (found, trials) = search(top, None, holds);
                    let near = capacity - capacity / PRECISION..=capacity;
                    assert!(
                        found.is_some_and(|it| near.contains(&it)),
                        "{top} {capacity} {lie}"
                    );
                    assert!(trials < 50, "{trials}");
                }
            }
        }
    }

    #[test]
    fn a_bad_spell_does_not_become_the_answer() {
        let holds = |trial, rate| rate <= 80_000 && !(1..4).contains(&trial);
        assert!(search(100_000, None, holds).0 >= Some(78_400));
    }

    #[test]
    fn ends_at_the_ceiling_and_at_the_floor() {
        assert_eq!(search(5000, Some(5000), |_, _| true), (Some(5000), 5));
        assert_eq!(search(100_000, None, |_, _| false), (None, 8));
    }
}
