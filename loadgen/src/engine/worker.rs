//! One thread's event loop.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use anyhow::{Error, Result};
use mio::{Registry, Token};

use super::clock::{Clock, Poller, TICK, TIMER, Usage, nanos};
use super::connection::{Connection, split_token};
use super::job::{Context, Role, Workload};
use super::schedule::Schedule;
use crate::options::Settings;
use crate::stats::Stats;

/// What the threads of a phase share.
pub(super) struct Shared<'a> {
    pub(super) clock: &'a dyn Clock,
    /// The start of the phase, by the clock and as Unix time.
    pub(super) origin: u64,
    pub(super) epoch_ms: u64,
    pub(super) workload: &'a dyn Workload,
    pub(super) is_stopped: fn() -> bool,
    pub(super) operations: AtomicU64,
    /// Threads whose drivers have not finished.
    pub(super) driving: AtomicUsize,
    pub(super) has_failed: AtomicBool,
    pub(super) was_stopped: AtomicBool,
}

impl Shared<'_> {
    pub(super) fn now(&self) -> u64 {
        self.clock.now() - self.origin
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Starting,
    /// The drivers wait for their last replies.
    Draining,
    /// Only consumers go on.
    Consuming,
}

pub(super) struct Worker<'a> {
    settings: &'a Settings,
    connections: Vec<Box<dyn Connection + 'a>>,
    /// The operations that each connection may start before it is replaced.
    allowances: Vec<u64>,
    context: Context,
    schedule: Box<dyn Schedule + 'a>,
    poller: Poller,
    stage: Stage,
    /// The drivers' operations in flight.
    active: u64,
    reported: u64,
    /// The first reading after the warm-up, and its time.
    usage: Option<(Usage, u64)>,
    /// The deliveries last seen outstanding, and since when.
    outstanding: (u64, u64),
}

impl<'a> Worker<'a> {
    pub(super) fn new(
        settings: &'a Settings,
        mut connections: Vec<Box<dyn Connection + 'a>>,
        context: Context,
        schedule: Box<dyn Schedule + 'a>,
    ) -> Result<Self> {
        let poller = Poller::new()?;
        for (index, connection) in connections.iter_mut().enumerate() {
            connection.register(poller.poll.registry(), index)?;
        }
        Ok(Self {
            settings,
            allowances: vec![settings.reconnect_interval.unwrap_or(u64::MAX); connections.len()],
            connections,
            context,
            schedule,
            poller,
            stage: Stage::Starting,
            active: 0,
            reported: 0,
            usage: None,
            outstanding: (0, 0),
        })
    }

    /// A failure ends every thread, and each still gives what it has counted.
    pub(super) fn run(mut self, shared: &Shared) -> (Stats, Option<Error>) {
        self.context.epoch_ms = shared.epoch_ms;
        let failure = self.take_turns(shared).err();
        let now = self.read_clock(shared);
        if failure.is_some() {
            shared.has_failed.store(true, Ordering::Relaxed);
        }
        if shared.has_failed.load(Ordering::Relaxed) {
            self.note_activity();
            self.context.stats.unanswered = self.active;
            self.context.stats.unsent += self.schedule.close(now).unwrap_or_default();
        }
        let mut stats = self.context.stats;
        stats.settle();
        if let Some((before, since)) = self.usage {
            let (after, time) = (shared.clock.usage(), (now - since).max(1) as f64);
            let effort = &mut stats.effort;
            effort.cpu = after.running - before.running;
            effort.starved = (after.waiting.saturating_sub(before.waiting) as f64 / time).min(1.0);
            effort.busy = (effort.cpu as f64 / time + effort.starved).min(1.0);
        }
        (stats, failure)
    }

    fn take_turns(&mut self, shared: &Shared) -> Result<()> {
        // Each connection gets one read a turn, so that a busy one cannot starve the rest.
        let (mut unread, mut again, mut writable) = (Vec::new(), Vec::new(), Vec::new());
        let mut next_tick = 0;
        for index in 0..self.connections.len() {
            self.read_clock(shared);
            self.refill(index)?;
        }
        loop {
            let now = self.read_clock(shared);
            if self.usage.is_none() && self.context.measures(now) {
                self.usage = Some((shared.clock.usage(), now));
            }
            if now >= next_tick {
                next_tick = now + nanos(TICK);
                self.tick(shared)?;
            }
            let wake = self.drive(shared)?;
            if shared.has_failed.load(Ordering::Relaxed) || self.is_finished(shared) {
                return Ok(());
            }
            let wake = match unread.is_empty() {
                true => wake.saturating_add(shared.origin),
                false => 0,
            };
            shared.clock.wait(&mut self.poller, wake)?;
            for event in (self.poller.events.iter()).filter(|event| event.token() != TIMER) {
                match event.is_readable() || event.is_error() {
                    true => unread.push((event.token(), event.is_read_closed())),
                    false => writable.push(event.token()),
                }
            }
            for token in writable.drain(..) {
                self.connections[split_token(token).0].flush()?;
            }
            for (token, closed) in unread.drain(..) {
                // The end of a closed connection shows in the read after its last bytes.
                match self.serve(token, shared)? {
                    true => again.push((token, closed)),
                    false if closed => again.push((token, false)),
                    false => {}
                }
            }
            again.sort_unstable();
            again.dedup();
            std::mem::swap(&mut unread, &mut again);
        }
    }

    fn read_clock(&mut self, shared: &Shared) -> u64 {
        self.context.now = shared.now();
        self.context.now
    }

    fn note_activity(&mut self) {
        self.context.stats.elapsed = self.context.now.saturating_sub(self.context.window.start);
    }

    /// Reads and answers once, and tells whether more may be waiting.
    fn serve(&mut self, token: Token, shared: &Shared) -> Result<bool> {
        let (index, link) = split_token(token);
        let more = self.connections[index].read(link)?;
        self.read_clock(shared);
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
        let (active, operations) = (connection.active(), context.stats.operations);
        let outcome = step(connection, self.poller.poll.registry(), context);
        let counted = context.stats.operations - operations;
        if counted > 0 {
            let time = context.now - context.window.start;
            context.stats.timeline.at(time).operations += counted;
        }
        let ended = active - connection.active();
        if let Role::Driver = connection.role() {
            self.active -= u64::from(ended);
        }
        outcome.map(|()| ended > 0)
    }

    /// Starts as many operations as the connection has room for and are due, in one write. Tells
    /// when the first was due.
    fn refill(&mut self, index: usize) -> Result<Option<u64>> {
        let (connection, now) = (&mut self.connections[index], self.context.now);
        if let Role::Consumer { depth } = connection.role() {
            while connection.active() < depth {
                connection.start(now, &mut self.context);
            }
            return connection.flush().map(|()| None);
        }
        let (allowance, mut active) = (&mut self.allowances[index], connection.active());
        let mut first = None;
        while active < self.settings.pipeline
            && (*allowance > 0 || active == 0)
            && let Some(due) = self.schedule.take(index, now)
        {
            if *allowance == 0 {
                connection.renew(self.poller.poll.registry(), index)?;
                *allowance = self.settings.reconnect_interval.unwrap_or(u64::MAX);
            }
            connection.start(due, &mut self.context);
            first.get_or_insert(due);
            *allowance -= 1;
            active += 1;
            self.active += 1;
        }
        connection.flush().map(|()| first)
    }

    /// Starts what has come due and notices the schedule's end. Tells when to do so again.
    fn drive(&mut self, shared: &Shared) -> Result<u64> {
        let (now, window) = (self.context.now, self.context.window);
        if self.stage == Stage::Starting {
            while let Some(index) = self.schedule.next_ready(now)? {
                if let Some(due) = self.refill(index)?
                    && self.context.measures(due)
                {
                    self.context.stats.effort.lag.record(now - due, 1);
                }
            }
            let (patience, oldest) = (nanos(self.settings.timeout), self.schedule.oldest_due(now));
            let close_at = match oldest {
                None if !window.is_paced || now >= window.end => now,
                _ if (shared.is_stopped)() => {
                    shared.was_stopped.store(true, Ordering::Relaxed);
                    now
                }
                Some(due) if window.gives_up(now, due, patience) => u64::MAX,
                Some(_) => {
                    let deadline = Some(window.deadline()).filter(|deadline| *deadline > now);
                    let wake = self.schedule.next_wake(now).or(deadline);
                    return Ok(wake.unwrap_or(u64::MAX));
                }
                None => return Ok(window.end),
            };
            self.context.stats.unsent += self.schedule.close(close_at)?;
            self.stage = Stage::Draining;
        }
        if self.stage == Stage::Draining && self.active == 0 {
            self.note_activity();
            self.stage = Stage::Consuming;
            shared.driving.fetch_sub(1, Ordering::Release);
        }
        Ok(u64::MAX)
    }

    fn tick(&mut self, shared: &Shared) -> Result<()> {
        let operations = self.context.stats.operations;
        (shared.operations).fetch_add(operations - self.reported, Ordering::Relaxed);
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
    fn is_finished(&mut self, shared: &Shared) -> bool {
        if self.stage != Stage::Consuming {
            return false;
        }
        let is_driven = shared.driving.load(Ordering::Acquire) > 0;
        let Some(outstanding) = shared.workload.deliveries().map(|all| all.lost) else {
            return true;
        };
        if is_driven || outstanding != self.outstanding.0 {
            self.outstanding = (outstanding, self.context.now);
        }
        let is_silent = self.context.time_since(self.outstanding.1) > self.settings.timeout;
        let is_owed = || self.connections.iter().any(|it| it.is_owed());
        !is_driven && (outstanding == 0 || is_silent) && !is_owed()
    }
}
