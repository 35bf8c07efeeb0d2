//! The time and the wait for events, which the simulator replaces.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;
use std::{fs, io};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustix::time::{
    self, ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec,
};

/// How often a thread looks for stalls, reports progress and hears of other threads.
pub(crate) const TICK: Duration = Duration::from_millis(20);
pub(super) const TIMER: Token = Token(usize::MAX);

pub(crate) fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

/// The time that a thread has spent on a processor, and waiting for one.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub(crate) running: u64,
    pub(crate) waiting: u64,
}

pub(crate) trait Clock: Sync {
    /// Nanoseconds from any fixed instant.
    fn now(&self) -> u64;

    /// The calling thread's.
    fn usage(&self) -> Usage;

    /// Waits for events, until `wake` or for a [`TICK`] at most. With 0 it does not wait.
    fn wait(&self, poller: &mut Poller, wake: u64) -> io::Result<()>;
}

pub(crate) struct Poller {
    pub(crate) poll: Poll,
    pub(crate) events: Events,
    /// Epoll's own timeout counts whole milliseconds, which would show as latency at a fixed rate.
    timer: OwnedFd,
    timer_due: u64,
}

impl Poller {
    pub(super) fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        poll.registry()
            .register(&mut SourceFd(&timer.as_raw_fd()), TIMER, Interest::READABLE)?;
        Ok(Self {
            poll,
            events: Events::with_capacity(1024),
            timer,
            timer_due: u64::MAX,
        })
    }

    pub(crate) fn poll(&mut self, timeout: Duration) -> io::Result<()> {
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            outcome => outcome,
        }
    }
}

pub(crate) struct SystemClock;

fn read(clock: ClockId) -> u64 {
    let time = time::clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Clock for SystemClock {
    fn now(&self) -> u64 {
        read(ClockId::Monotonic)
    }

    fn usage(&self) -> Usage {
        let schedule = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        let waiting = schedule.split(' ').nth(1).and_then(|it| it.parse().ok());
        Usage {
            running: read(ClockId::ThreadCPUTime),
            waiting: waiting.unwrap_or_default(),
        }
    }

    fn wait(&self, poller: &mut Poller, wake: u64) -> io::Result<()> {
        if wake == 0 {
            return poller.poll(Duration::ZERO);
        }
        if wake != u64::MAX && wake != poller.timer_due {
            poller.timer_due = wake;
            let once = Itimerspec {
                it_interval: Timespec::default(),
                it_value: (Duration::from_nanos(wake).try_into()).map_err(io::Error::other)?,
            };
            time::timerfd_settime(&poller.timer, TimerfdTimerFlags::ABSTIME, &once)?;
        }
        poller.poll(TICK)
    }
}
