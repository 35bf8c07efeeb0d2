//! A clock that is cheap enough to read after every command.
//!
//! Where the kernel trusts the processor's time-stamp counter, a tick is one of its cycles.
//! Elsewhere it is a nanosecond of the monotonic clock. Ticks become time only when someone asks, so
//! the counter's rate is measured without any wait at the start.

use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

pub(crate) type Ticks = u64;

/// No counter that is used runs slower than this.
const MIN_TICKS_PER_MICRO: u64 = 500;
/// The rate is measured over at least this long, and then kept, so that totals never shrink.
const CALIBRATION: Duration = Duration::from_millis(50);

struct Calibration {
    has_counter: bool,
    instant: Instant,
    ticks: Ticks,
}

static ORIGIN: LazyLock<Calibration> = LazyLock::new(|| {
    let path = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    let source = std::fs::read_to_string(path).unwrap_or_default();
    let (instant, ticks) = both_clocks();
    Calibration {
        // KVM's clock is the counter, scaled.
        has_counter: cfg!(target_arch = "x86_64") && ["tsc", "kvm-clock"].contains(&source.trim()),
        instant,
        ticks,
    }
});

#[inline(always)]
fn counter() -> Ticks {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

/// Both clocks at one moment: the closest of a few tries, since the thread may be preempted.
fn both_clocks() -> (Instant, Ticks) {
    let tries = (0..4).map(|_| (counter(), Instant::now(), counter()));
    let (_, instant, ticks) = (tries.min_by_key(|(before, _, after)| after.wrapping_sub(*before)))
        .expect("there are tries");
    (instant, ticks)
}

#[inline(always)]
pub(crate) fn now() -> Ticks {
    if ORIGIN.has_counter {
        counter()
    } else {
        monotonic()
    }
}

#[inline(never)]
fn monotonic() -> Ticks {
    ORIGIN.instant.elapsed().as_nanos() as Ticks
}

#[inline]
pub(crate) fn since(start: Ticks) -> Ticks {
    now().saturating_sub(start)
}

pub(super) fn nanos_per_tick() -> f64 {
    static SETTLED: OnceLock<f64> = OnceLock::new();
    if !ORIGIN.has_counter {
        return 1.0;
    } else if let Some(rate) = SETTLED.get() {
        return *rate;
    }
    let (instant, ticks) = both_clocks();
    let elapsed = instant - ORIGIN.instant;
    let rate = elapsed.as_nanos() as f64 / ticks.saturating_sub(ORIGIN.ticks).max(1) as f64;
    if elapsed < CALIBRATION {
        rate
    } else {
        *SETTLED.get_or_init(|| rate)
    }
}

pub(crate) fn duration(ticks: Ticks) -> Duration {
    Duration::from_nanos((ticks as f64 * nanos_per_tick()) as u64)
}

/// So many microseconds are at least this many ticks.
pub(crate) fn fewest_ticks_in(micros: u64) -> Ticks {
    micros.saturating_mul(MIN_TICKS_PER_MICRO)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_agree_with_the_monotonic_clock() {
        let (outer, start, inner) = (Instant::now(), now(), Instant::now());
        std::thread::sleep(Duration::from_millis(20));
        let (least, ticks, most) = (inner.elapsed(), since(start), outer.elapsed());
        assert!((least.mul_f64(0.99)..most.mul_f64(1.01)).contains(&duration(ticks)));
        assert!(ticks >= fewest_ticks_in(least.as_micros() as u64));
    }
}
