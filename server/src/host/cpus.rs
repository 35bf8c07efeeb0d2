//! How the CPUs' time is spent, as the kernel tells it.

use std::fs;
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::{TimeVal, TimeValLike};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;

/// The unit of /proc/stat.
const USER_TICK: Duration = Duration::from_millis(10);

/// What the calling thread has done since it began.
#[derive(Clone, Copy, Default)]
pub(crate) struct ThreadUse {
    pub(crate) cpu_time: Duration,
    pub(crate) sleeps: i64,
}

impl ThreadUse {
    pub(crate) fn read() -> Self {
        let (time, usage) = (
            clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID),
            getrusage(UsageWho::RUSAGE_THREAD),
        );
        Self {
            cpu_time: time.map_or(Duration::ZERO, Duration::from),
            sleeps: usage.map_or(0, |usage| usage.voluntary_context_switches()),
        }
    }
}

/// The CPU time of all the process's threads.
#[derive(Clone, Copy, Default)]
pub(crate) struct ProcessUse {
    pub(crate) user: Duration,
    pub(crate) system: Duration,
}

impl ProcessUse {
    pub(crate) fn read() -> Self {
        let duration = |time: TimeVal| Duration::from_micros(time.num_microseconds() as u64);
        getrusage(UsageWho::RUSAGE_SELF).map_or(Self::default(), |usage| Self {
            user: duration(usage.user_time()),
            system: duration(usage.system_time()),
        })
    }

    pub(crate) fn since(self, earlier: Self) -> Self {
        Self {
            user: self.user.saturating_sub(earlier.user),
            system: self.system.saturating_sub(earlier.system),
        }
    }
}

/// Totals for some of the process's threads, and for the CPUs that the process may use.
#[derive(Clone, Copy, Default)]
pub(crate) struct CpuTimes {
    pub(crate) ran: Duration,
    /// The threads were ready to run, and had no CPU.
    pub(crate) waited: Duration,
    pub(crate) idle: Duration,
}

impl CpuTimes {
    /// Gives `None` where /proc does not have them.
    pub(crate) fn read(threads: impl Iterator<Item = Pid>) -> Option<Self> {
        let allowed = sched_getaffinity(Pid::this()).ok()?;
        let mut times = Self {
            idle: idle_time(&fs::read_to_string("/proc/stat").ok()?, &allowed),
            ..Self::default()
        };
        for thread in threads {
            let line = fs::read_to_string(format!("/proc/self/task/{thread}/schedstat")).ok()?;
            let mut nanos = line.split(' ').map(|number| number.parse().ok());
            times.ran += Duration::from_nanos(nanos.next()??);
            times.waited += Duration::from_nanos(nanos.next()??);
        }
        // A sandbox may show files of zeros.
        (!times.idle.is_zero()).then_some(times)
    }
}

/// A CPU that waits for I/O is idle too.
fn idle_time(stat: &str, allowed: &CpuSet) -> Duration {
    let ticks = stat.lines().filter_map(|line| {
        let mut fields = line.strip_prefix("cpu")?.split(' ').map(str::parse::<u64>);
        let cpu = fields.next()?.ok()?;
        let ticks = fields.skip(3).take(2).flatten().sum::<u64>();
        (allowed.is_set(cpu as usize) == Ok(true)).then_some(ticks)
    });
    USER_TICK.mul_f64(ticks.sum::<u64>() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_allowed_cpus_count_as_idle() {
        let stat = "cpu  9 9 9 900 90 9\ncpu0 1 1 1 100 10 1\ncpu1 2 2 2 200 20 2\n\
                    cpu2 6 6 6 600 60 6\nintr 1 2 3 4 5 6\n";
        let mut allowed = CpuSet::new();
        [0, 2].iter().for_each(|cpu| allowed.set(*cpu).unwrap());
        assert_eq!(idle_time(stat, &allowed).as_millis(), 7700);
    }
}
