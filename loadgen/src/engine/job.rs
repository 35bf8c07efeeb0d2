//! What a connection does, apart from how its bytes move.
//!
//! A job works in operations: one or more commands, and those that the last one's reply calls for.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::engine::extent::{Extent, Share};
use crate::engine::keys::Keys;
use crate::engine::schedule::{Schedule, Window};
use crate::engine::template::{Operation, Template};
use crate::net::reply::Reply;
use crate::options::Settings;
use crate::stats::Stats;
use crate::stats::outages::SILENCE;
use crate::stats::outcomes::Deliveries;

/// The row of a command that is left out of the report.
pub(crate) const UNCOUNTED: usize = usize::MAX;

pub(crate) trait Workload: Sync {
    /// The name of each row of commands in the report.
    fn names(&self) -> &[String];

    /// A job for each connection, the drivers first.
    fn jobs(&self) -> Vec<Box<dyn Job + '_>>;

    fn extent(&self, settings: &Settings) -> Extent {
        Extent::new(settings, settings.requests)
    }

    fn schedule(&self, extent: Extent, share: Share) -> Result<Box<dyn Schedule + '_>> {
        Ok(extent.schedule(share))
    }

    fn set_up(&self) -> Vec<String> {
        Vec::new()
    }

    fn tear_down(&self) -> Vec<String> {
        Vec::new()
    }

    /// Until the run ends, what is still on its way counts as lost.
    fn deliveries(&self) -> Option<Deliveries> {
        None
    }

    /// What is left to run after the measured phase, and how many operations that is.
    fn epilogue(&self) -> Option<(Box<dyn Workload + '_>, u64)> {
        None
    }

    /// Adds what it has counted itself.
    fn account(&self, stats: &mut Stats) {
        stats.deliveries = self.deliveries();
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// Starts operations as the schedule allows.
    Driver,
    /// Keeps `depth` blocking operations in flight until the drivers' messages have arrived.
    Consumer { depth: u32 },
}

pub(crate) trait Job: Send {
    fn role(&self) -> Role {
        Role::Driver
    }

    /// Commands that must succeed before any connection starts.
    fn set_up(&self) -> Vec<String> {
        Vec::new()
    }

    /// Sends the first commands of an operation that was due at `start`.
    fn start(&mut self, start: u64, outbox: &mut Outbox, context: &mut Context);

    /// Sees the reply to an operation's last command. The operation goes on if this sends more.
    fn resume(
        &mut self,
        sent: &Sent,
        reply: &Reply,
        outbox: &mut Outbox,
        context: &mut Context,
    ) -> Result<()>;

    /// Sees a command that got no reply, or an error that [`resume`](Self::resume) does not see.
    fn fail(&mut self, _sent: &Sent, _context: &mut Context) -> Result<()> {
        Ok(())
    }

    /// Sees a reply that no command is waiting for.
    fn hear(&mut self, reply: &Reply, _context: &mut Context) -> Result<()> {
        if !reply.is_push() {
            bail!("a reply came with no request: \"{}\"", reply.excerpt());
        }
        Ok(())
    }
}

/// What the jobs of one thread share.
pub(crate) struct Context {
    pub(crate) keys: Keys,
    pub(crate) stats: Stats,
    /// The clock is read once for each read from a socket, not for each reply.
    pub(crate) now: u64,
    pub(crate) window: Window,
    deadline: u64,
    /// The Unix time at which the phase started.
    pub(crate) epoch_ms: u64,
}

impl Context {
    pub(super) fn new(keys: Keys, stats: Stats, window: Window) -> Self {
        Self {
            keys,
            stats,
            now: 0,
            window,
            deadline: window.deadline(),
            epoch_ms: 0,
        }
    }

    /// Whether something that started at `start` counts, or is part of the warm-up.
    pub(crate) fn measures(&self, start: u64) -> bool {
        start >= self.window.start
    }

    pub(crate) fn time_since(&self, then: u64) -> Duration {
        Duration::from_nanos(self.now - then)
    }

    /// Counts a command that has just been answered, or has failed.
    #[inline]
    pub(super) fn record(&mut self, sent: &Sent, error: Option<&[u8]>, reply: Option<&Reply>) {
        if self.measures(sent.operation.start) && sent.row != UNCOUNTED {
            let (at, latency) = (self.now - self.window.start, self.now - sent.since);
            self.stats.record(sent.row, at, latency, error, reply);
        }
    }

    /// Counts an operation that has just ended.
    #[inline]
    pub(super) fn count_operation(&mut self, start: u64, role: Role) {
        let Role::Driver = role else {
            return;
        };
        self.stats.fastest = self.stats.fastest.min(self.now - start);
        if self.measures(start) {
            self.stats.operations += 1;
            // The distance to a server does not make it late.
            self.stats.late += u64::from(self.now - self.stats.fastest > self.deadline);
        }
    }

    /// Notes that there has been no service from `since` until now.
    pub(crate) fn note_outage(&mut self, since: u64) {
        let start = self.window.start;
        if self.now > start.max(since) {
            (self.stats.outages).note(since.saturating_sub(start)..self.now - start);
        }
    }

    /// Notes that a server which owed a reply has said nothing from `since` until now.
    #[inline]
    pub(super) fn note_silence(&mut self, since: u64) {
        if self.now - since >= SILENCE {
            self.note_outage(since);
        }
    }
}

/// A command that awaits its reply.
pub(crate) struct Sent {
    pub(crate) operation: Operation,
    pub(crate) row: usize,
    /// The job's own note of what to do with the reply.
    pub(crate) step: usize,
    /// Where its latency counts from.
    pub(crate) since: u64,
    /// The server may rightly hold the reply back for any time.
    pub(crate) blocks: bool,
    pub(crate) is_last: bool,
}

#[derive(Default)]
pub(crate) struct Outbox {
    pub(crate) bytes: Vec<u8>,
    pub(crate) sent: VecDeque<Sent>,
    /// Where the latency of the next commands counts from.
    pub(crate) since: u64,
}

impl Outbox {
    pub(crate) fn send(
        &mut self,
        template: &Template,
        operation: Operation,
        context: &mut Context,
    ) -> &mut Sent {
        template.write(
            &mut self.bytes,
            operation,
            &mut context.keys,
            context.epoch_ms,
        );
        self.expect(template.row, operation)
    }

    /// Notes a command that the caller wrote to `bytes`.
    pub(crate) fn expect(&mut self, row: usize, operation: Operation) -> &mut Sent {
        let index = self.sent.len();
        self.sent.push_back(Sent {
            operation,
            row,
            step: 0,
            since: self.since,
            blocks: false,
            is_last: false,
        });
        &mut self.sent[index]
    }

    /// Marks the newest command as its operation's last.
    pub(crate) fn seal(&mut self) {
        if let Some(sent) = self.sent.back_mut() {
            sent.is_last = true;
        }
    }
}

/// Serials are a driver's number above a count of its operations.
const COUNT_BITS: u32 = 46;

pub(crate) fn serial(driver: usize, count: u64) -> u64 {
    (driver as u64) << COUNT_BITS | count
}

pub(crate) fn split_serial(serial: u64) -> (usize, u64) {
    (
        (serial >> COUNT_BITS) as usize,
        serial & ((1 << COUNT_BITS) - 1),
    )
}
