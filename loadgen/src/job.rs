//! What a connection does, apart from how its bytes move.
//!
//! A job works in operations: one or more commands, and those that the last one's reply calls for.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::keys::Keys;
use crate::reply::Reply;
use crate::stats::Stats;
use crate::template::{Operation, Template};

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

    /// Sees a reply that no command is waiting for.
    fn hear(&mut self, reply: &Reply, _context: &mut Context) -> Result<()> {
        if !reply.is_push() {
            bail!("a reply came with no request: \"{}\"", reply.excerpt());
        }
        Ok(())
    }
}

/// What the jobs of one thread share. Times are nanoseconds from the start of the phase.
pub(crate) struct Context {
    pub(crate) keys: Keys,
    pub(crate) stats: Stats,
    /// The clock is read once for each read from a socket, not for each reply.
    pub(crate) now: u64,
    pub(crate) warm_at: u64,
    pub(crate) epoch_ms: u64,
}

impl Context {
    /// Whether something that started at `start` counts, or is part of the warm-up.
    pub(crate) fn measures(&self, start: u64) -> bool {
        start >= self.warm_at
    }

    pub(crate) fn time_since(&self, then: u64) -> Duration {
        Duration::from_nanos(self.now - then)
    }

    /// Counts a command that has just been answered.
    pub(crate) fn record(&mut self, sent: &Sent, error: Option<&[u8]>, misses: u64) {
        if self.measures(sent.operation.start) {
            self.stats
                .record(sent.row, self.now - sent.since, error, misses);
        }
    }

    /// Counts an operation that has just ended.
    pub(crate) fn count_operation(&mut self, start: u64, role: Role) {
        self.stats.operations += u64::from(self.measures(start) && matches!(role, Role::Driver));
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
