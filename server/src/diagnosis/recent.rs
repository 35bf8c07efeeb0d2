//! Figures of INFO that depend on when things happened.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tessera_shard::Millis;

const SECONDS: usize = 8;
/// A word holds a size in these low bits, and its second in the rest.
const SIZE_BITS: u32 = 40;
const MAX_SIZE: u64 = (1 << SIZE_BITS) - 1;

/// The largest size of the last few seconds.
#[derive(Default)]
pub(crate) struct RecentMax([AtomicU64; SECONDS]);

impl RecentMax {
    /// The word for the second of this time, and that second as the word has it.
    #[inline]
    fn word(&self, now: Millis) -> (&AtomicU64, u64) {
        let second = (now / 1000) as u64;
        (&self.0[second as usize % SECONDS], second << SIZE_BITS)
    }

    /// It writes only for a new maximum, so cores can share it.
    #[inline]
    pub(crate) fn note(&self, bytes: usize, now: Millis) {
        if bytes > 0 {
            let (word, second) = self.word(now);
            let new = second | (bytes as u64).min(MAX_SIZE);
            _ = word.fetch_update(Relaxed, Relaxed, |old| {
                (old & !MAX_SIZE != second || old < new).then_some(new)
            });
        }
    }

    pub(crate) fn get(&self, now: Millis) -> usize {
        let size_at = |age| {
            let (word, second) = self.word(now - age * 1000);
            Some(word.load(Relaxed) ^ second).filter(|size| *size <= MAX_SIZE)
        };
        let sizes = (0..SECONDS as Millis).filter_map(size_at);
        sizes.max().unwrap_or(0) as usize
    }
}

/// For how long a condition has held.
#[derive(Default)]
pub(crate) struct Spells(Mutex<SpellTimes>);

#[derive(Clone, Copy, Default)]
pub(crate) struct SpellTimes {
    pub(crate) total: Millis,
    /// Zero if it does not hold now.
    pub(crate) current: Millis,
    last_held: Option<Millis>,
}

impl Spells {
    pub(crate) fn sample(&self, holds: bool, now: Millis) {
        let mut times = self.0.lock();
        let passed = times.last_held.map_or(0, |then| (now - then).max(0));
        times.total += passed;
        times.current = if holds { times.current + passed } else { 0 };
        times.last_held = holds.then_some(now);
    }

    pub(crate) fn get(&self) -> SpellTimes {
        *self.0.lock()
    }

    pub(super) fn reset(&self) {
        *self.0.lock() = SpellTimes::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Millis = 1_800_000_000_000;

    #[test]
    fn a_maximum_lasts_eight_seconds() {
        let max = RecentMax::default();
        for (bytes, time) in [(500, 0), (900, 10), (700, 20), (300, 3000)] {
            max.note(bytes, START + time);
        }
        let at = |time| max.get(START + time);
        assert_eq!([3000, 7999, 8000, 11_000].map(at), [900, 900, 300, 0]);
        max.note(100, START + 16_000);
        assert_eq!(at(16_000), 100);
    }

    #[test]
    fn spells_add_up() {
        let spells = Spells::default();
        for (holds, time) in [(true, 0), (false, 100), (true, 500), (true, 530)] {
            spells.sample(holds, START + time);
        }
        assert_eq!((spells.get().total, spells.get().current), (130, 30));
    }
}
