//! One thread's event loop.

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use rustix::time::{
    self, ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec,
};

use crate::connection::{Connection, split_token};
use crate::job::{Context, Role};
use crate::ledger::Ledger;
use crate::schedule::Schedule;
use crate::stats::Stats;
use crate::timeline::Counts;

/// How often a thread looks for stalls, reports progress and hears of other threads.
const TICK: Duration = Duration::from_millis(20);
const TIMER: Token = Token(usize::MAX);

/// What the threads of a phase share.
pub(crate) struct Shared<'a> {
    pub(crate) origin: Instant,
    pub(crate) pipeline: u32,
    pub(crate) timeout: Duration,
    pub(crate) ledger: Option<&'a Ledger>,
    pub(crate) operations: AtomicU64,
    /// Threads whose drivers have not finished.
    pub(crate) driving: AtomicUsize,
    pub(crate) failed: AtomicBool,
}

pub(crate) struct Worker<'a> {
    shared: &'a Shared<'a>,
    connections: Vec<Box<dyn Connection + 'a>>,
    context: Context,
    schedule: Schedule,
    poll: Poll,
    /// Epoll's own timeout counts whole milliseconds, which would show as latency at a fixed rate.
    timer: OwnedFd,
    timer_due: u64,
    /// Drivers with room for an operation that is not yet due, each at most once.
    idle: VecDeque<usize>,
    is_idle: Vec<bool>,
    /// The drivers' operations in flight.
    active: u64,
    driving: bool,
    reported: u64,
    cpu_when_warm: Option<u64>,
    /// The deliveries last seen outstanding, and since when.
    outstanding: (u64, u64),
}

impl<'a> Worker<'a> {
    pub(crate) fn new(
        shared: &'a Shared<'a>,
        mut connections: Vec<Box<dyn Connection + 'a>>,
        context: Context,
        schedule: Schedule,
    ) -> Result<Self> {
        let poll = Poll::new()?;
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        poll.registry()
            .register(&mut SourceFd(&timer.as_raw_fd()), TIMER, Interest::READABLE)?;
        for (index, connection) in connections.iter_mut().enumerate() {
            connection.register(poll.registry(), index)?;
        }
        Ok(Self {
            shared,
            is_idle: vec![false; connections.len()],
            connections,
            context,
            schedule,
            poll,
            timer,
            timer_due: u64::MAX,
            idle: VecDeque::new(),
            active: 0,
            driving: true,
            reported: 0,
            cpu_when_warm: None,
            outstanding: (0, 0),
        })
    }

    /// A new socket reports that it is writable, and that event starts its first operations.
    pub(crate) fn run(mut self) -> Result<Stats> {
        let mut events = Events::with_capacity(1024);
        // Each connection gets one read a turn, so that a busy one cannot starve the rest.
        let (mut unread, mut again) = (Vec::new(), Vec::new());
        let mut next_tick = 0;
        loop {
            let now = self.read_clock();
            if self.cpu_when_warm.is_none() && self.context.measures(now) {
                self.cpu_when_warm = Some(thread_cpu());
            }
            self.drive()?;
            if self.shared.failed.load(Ordering::Relaxed) || self.is_finished() {
                break;
            }
            if now >= next_tick {
                next_tick = now + TICK.as_nanos() as u64;
                self.tick()?;
            }
            let wait = if unread.is_empty() {
                TICK
            } else {
                Duration::ZERO
            };
            match self.poll.poll(&mut events, Some(wait)) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            for event in events.iter().filter(|event| event.token() != TIMER) {
                if event.is_readable() || event.is_error() {
                    unread.push((event.token(), event.is_read_closed()));
                } else {
                    self.read_clock();
                    self.refill(split_token(event.token()).0)?;
                }
            }
            for (token, closed) in unread.drain(..) {
                // The end of a closed connection shows in the read after its last bytes.
                match self.serve(token)? {
                    true => again.push((token, closed)),
                    false if closed => again.push((token, false)),
                    false => {}
                }
            }
            again.sort_unstable();
            again.dedup();
            std::mem::swap(&mut unread, &mut again);
        }
        self.context.stats.cpu = self.cpu_when_warm.map_or(0, |cpu| thread_cpu() - cpu);
        Ok(self.context.stats)
    }

    fn read_clock(&mut self) -> u64 {
        self.context.now = self.shared.origin.elapsed().as_nanos() as u64;
        self.context.now
    }

    fn note_activity(&mut self) {
        self.context.stats.elapsed = self.context.now.saturating_sub(self.context.warm_at);
    }

    /// Reads and answers once, and tells whether more may be waiting.
    fn serve(&mut self, token: Token) -> Result<bool> {
        let (index, link) = split_token(token);
        let more = self.connections[index].read(link)?;
        self.read_clock();
        self.note_activity();
        self.advance(index, |connection, _, context| {
            connection.digest(link, context)
        })?;
        self.refill(index)?;
        Ok(more)
    }

    /// Accounts for the operations that a step ends, and tells whether there were any.
    fn advance(
        &mut self,
        index: usize,
        step: impl FnOnce(&mut dyn Connection, &Registry, &mut Context) -> Result<()>,
    ) -> Result<bool> {
        let (connection, context) = (&mut *self.connections[index], &mut self.context);
        let active = connection.active();
        let Stats {
            operations, errors, ..
        } = context.stats;
        step(connection, self.poll.registry(), context)?;
        let counts = Counts {
            operations: context.stats.operations - operations,
            errors: context.stats.errors - errors,
        };
        if counts.operations + counts.errors > 0 {
            (context.stats.timeline).count(context.now - context.warm_at, counts);
        }
        let ended = active - connection.active();
        if let Role::Driver = connection.role() {
            self.active -= u64::from(ended);
        }
        Ok(ended > 0)
    }

    /// Starts as many operations as the connection has room for and are due, in one write.
    fn refill(&mut self, index: usize) -> Result<()> {
        let (connection, now) = (&mut self.connections[index], self.context.now);
        if let Role::Consumer { depth } = connection.role() {
            while connection.active() < depth {
                connection.start(now, &mut self.context);
            }
            return connection.flush();
        }
        while connection.active() < self.shared.pipeline {
            let Some(due) = self.schedule.take(now) else {
                if !std::mem::replace(&mut self.is_idle[index], true) {
                    self.idle.push_back(index);
                }
                break;
            };
            connection.start(due, &mut self.context);
            self.active += 1;
        }
        connection.flush()
    }

    /// Gives the operations that have come due to idle drivers, and notices the schedule's end.
    fn drive(&mut self) -> Result<()> {
        if !self.driving {
            return Ok(());
        }
        let now = self.context.now;
        for _ in 0..self.idle.len() {
            if self.schedule.next_due().is_none_or(|due| due > now) {
                break;
            }
            let Some(index) = self.idle.pop_front() else {
                break;
            };
            self.is_idle[index] = false;
            self.refill(index)?;
        }
        if !self.schedule.is_over(now) {
            return self.set_timer(self.schedule.next_wake(now));
        }
        self.context.stats.unsent += self.schedule.close();
        if self.active == 0 {
            self.note_activity();
            self.driving = false;
            self.shared.driving.fetch_sub(1, Ordering::Release);
        }
        Ok(())
    }

    fn set_timer(&mut self, due: u64) -> Result<()> {
        if due != u64::MAX && due != self.timer_due {
            self.timer_due = due;
            // A wait of zero would disarm the timer.
            let wait = Duration::from_nanos(due.saturating_sub(self.read_clock()).max(1));
            let once = Itimerspec {
                it_interval: Timespec::default(),
                it_value: wait.try_into()?,
            };
            time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        let operations = self.context.stats.operations;
        self.shared
            .operations
            .fetch_add(operations - self.reported, Ordering::Relaxed);
        self.reported = operations;
        for index in 0..self.connections.len() {
            if self.advance(index, |connection, registry, context| {
                connection.tick(registry, context)
            })? {
                self.refill(index)?;
            }
        }
        Ok(())
    }

    /// Consumers go on until every message has arrived, or none has for the whole timeout.
    fn is_finished(&mut self) -> bool {
        let Some(ledger) = self.shared.ledger else {
            return !self.driving;
        };
        if self.shared.driving.load(Ordering::Acquire) > 0 {
            return false;
        }
        let outstanding = ledger.totals().lost;
        if outstanding != self.outstanding.0 {
            self.outstanding = (outstanding, self.context.now);
        }
        (outstanding == 0 || self.context.time_since(self.outstanding.1) > self.shared.timeout)
            && !self
                .connections
                .iter()
                .any(|connection| connection.is_owed())
    }
}

fn thread_cpu() -> u64 {
    let cpu = time::clock_gettime(ClockId::ThreadCPUTime);
    cpu.tv_sec as u64 * 1_000_000_000 + cpu.tv_nsec as u64
}
