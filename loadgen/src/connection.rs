//! Moves one job's bytes over a non-blocking socket, and matches replies to commands.

use std::io::{ErrorKind, Write};

use anyhow::{Context as _, Result};
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use crate::job::{Context, Job, Outbox, Role};
use crate::reply::Inbox;
use crate::target::Target;

pub(crate) struct Connection<'a> {
    stream: TcpStream,
    inbox: Inbox,
    outbox: Outbox,
    /// How much of the outbox the socket has taken.
    written: usize,
    job: Box<dyn Job + 'a>,
    pub(crate) role: Role,
    /// Operations in flight.
    pub(crate) active: u32,
    /// When the last reply came, or the wait for the first began.
    waiting_since: u64,
}

impl<'a> Connection<'a> {
    pub(crate) fn open(target: &Target, job: Box<dyn Job + 'a>) -> Result<Self> {
        let (stream, inbox) = target.open(&job.set_up())?;
        stream.set_nonblocking(true)?;
        Ok(Self {
            stream: TcpStream::from_std(stream),
            inbox,
            outbox: Outbox::default(),
            written: 0,
            role: job.role(),
            job,
            active: 0,
            waiting_since: 0,
        })
    }

    /// Events are edge-triggered, so the registration never changes.
    pub(crate) fn register(&mut self, registry: &Registry, token: Token) -> Result<()> {
        Ok(registry.register(
            &mut self.stream,
            token,
            Interest::READABLE | Interest::WRITABLE,
        )?)
    }

    pub(crate) fn start(&mut self, due: u64, context: &mut Context) {
        if self.active == 0 {
            self.waiting_since = context.now;
        }
        self.active += 1;
        self.outbox.since = due;
        self.job.start(due, &mut self.outbox, context);
        self.outbox.seal();
    }

    /// Reads once, and tells whether more may be waiting. A short read has emptied the socket,
    /// which saves the call that would only fail.
    pub(crate) fn read(&mut self) -> Result<bool> {
        match self.inbox.fill(&mut self.stream) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            outcome => outcome.context("connection lost"),
        }
    }

    /// Handles the replies that have been read.
    pub(crate) fn digest(&mut self, context: &mut Context) -> Result<()> {
        self.outbox.since = context.now;
        while let Some(reply) = self.inbox.next()? {
            let asked = (!reply.is_push()).then(|| self.outbox.sent.pop_front());
            let Some(sent) = asked.flatten() else {
                self.job.hear(&reply, context)?;
                continue;
            };
            self.waiting_since = context.now;
            let measured = context.measures(sent.operation.start);
            if measured {
                context
                    .stats
                    .record(sent.row, context.now - sent.since, &reply);
            }
            if !sent.is_last {
                continue;
            }
            let before = self.outbox.sent.len();
            self.job.resume(&sent, &reply, &mut self.outbox, context)?;
            if self.outbox.sent.len() > before {
                self.outbox.seal();
            } else {
                self.active -= 1;
                context.stats.operations +=
                    u64::from(measured && matches!(self.role, Role::Driver));
            }
        }
        Ok(())
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        let bytes = &mut self.outbox.bytes;
        while self.written < bytes.len() {
            match self.stream.write(&bytes[self.written..]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                outcome => self.written += outcome.context("connection lost")?,
            }
        }
        // Dropping the written part only once it is the larger half keeps the copying linear.
        if 2 * self.written >= bytes.len() {
            bytes.drain(..self.written);
            self.written = 0;
        }
        Ok(())
    }

    /// Since when the server has owed a reply, if it owes one.
    pub(crate) fn owed_since(&self) -> Option<u64> {
        let oldest = self.outbox.sent.front()?;
        (!oldest.blocks).then_some(self.waiting_since)
    }
}
