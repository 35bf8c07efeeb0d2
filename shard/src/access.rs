//! The 32-bit stamp that each key carries for eviction.
//!
//! Under an LFU policy it is `minute of the last decay << 8 | logarithmic counter`. Otherwise it is
//! the time of the last use in ticks of 8 ms, which wraps after 397 days.

use fastrand::Rng;

use crate::{Millis, Settings, Victim};

const TICK_BITS: u32 = 3;
/// A new key starts above zero, so that it can gather some hits before it is the best victim.
const INITIAL_COUNTER: u32 = 5;

/// A stamp can be later than the time of a command that has waited, or of a clock that was set back.
/// Up to this much, it counts as new, and not as having wrapped.
const MAX_AHEAD: Millis = 24 * 3_600_000;

fn tick(now: Millis) -> u32 {
    (now >> TICK_BITS) as u32
}

fn minute(now: Millis) -> u32 {
    ((now / 60_000) as u32) << 8
}

/// The stamp of a new key.
#[inline]
pub(crate) fn initial(settings: &Settings, now: Millis) -> u32 {
    match settings.maxmemory_policy.victim {
        Victim::LeastFrequentlyUsed => minute(now) | INITIAL_COUNTER,
        _ => tick(now),
    }
}

/// The stamp of a key that comes with a history. Only what the policy keeps counts.
pub(crate) fn restored(
    settings: &Settings,
    now: Millis,
    idle_seconds: Option<u64>,
    frequency: Option<u8>,
) -> u32 {
    /// Half of the stamp's range, so that the key can grow older without wrapping.
    const MAX_IDLE_SECONDS: u64 = (1 << (31 + TICK_BITS)) / 1000;
    match settings.maxmemory_policy.victim {
        Victim::LeastFrequentlyUsed => minute(now) | frequency.map_or(INITIAL_COUNTER, u32::from),
        _ => tick(now - idle_seconds.unwrap_or(0).min(MAX_IDLE_SECONDS) as Millis * 1000),
    }
}

/// The stamp of a key that is looked up now.
#[inline]
pub(crate) fn used(stamp: u32, settings: &Settings, now: Millis, rng: &mut Rng) -> u32 {
    match settings.maxmemory_policy.victim {
        Victim::LeastFrequentlyUsed => {
            let counter = frequency(stamp, settings, now);
            let odds = u64::from(counter.saturating_sub(INITIAL_COUNTER))
                * u64::from(settings.lfu_log_factor);
            minute(now) | (counter + u32::from(counter < 255 && rng.u64(..=odds) == 0))
        }
        Victim::LeastRecentlyModified => stamp,
        _ => tick(now),
    }
}

/// The stamp of a key that is changed now, if changes count for more than lookups.
#[inline]
pub(crate) fn modified(settings: &Settings, now: Millis) -> Option<u32> {
    (settings.maxmemory_policy.victim == Victim::LeastRecentlyModified).then(|| tick(now))
}

/// The time of the last use, under any policy but LFU.
pub(crate) fn last_use(stamp: u32, now: Millis) -> Millis {
    let age = tick(now).wrapping_sub(stamp);
    let is_ahead = age > u32::MAX - tick(MAX_AHEAD);
    ((now >> TICK_BITS) - if is_ahead { 0 } else { age.into() }) << TICK_BITS
}

/// The LFU counter, less one for each `lfu-decay-time` minutes without use.
pub(crate) fn frequency(stamp: u32, settings: &Settings, now: Millis) -> u32 {
    let age = minute(now).wrapping_sub(stamp & !0xff);
    let is_ahead = age > u32::MAX - minute(MAX_AHEAD);
    let minutes = if is_ahead { 0 } else { age >> 8 };
    (stamp & 0xff).saturating_sub(minutes.checked_div(settings.lfu_decay_time).unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_counter_grows_logarithmically_and_decays() {
        let mut settings = Settings::default();
        settings.maxmemory_policy.victim = Victim::LeastFrequentlyUsed;
        let mut rng = Rng::with_seed(1);
        let stamp = (0..1000).fold(initial(&settings, 0), |s, _| {
            used(s, &settings, 0, &mut rng)
        });
        let counter = frequency(stamp, &settings, 0);
        assert!((14..=25).contains(&counter), "{counter}");
        assert_eq!(frequency(stamp, &settings, 180_000), counter - 3);
    }
}
