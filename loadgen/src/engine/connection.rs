//! Moves one job's bytes to a server, and matches replies to commands.

use anyhow::Result;
use mio::{Registry, Token};

use crate::engine::job::{Context, Job, Outbox, Role};
use crate::net::link::{Link, stalled};
use crate::net::target::Target;

/// What a workload runs against: one server, or a cluster.
pub(crate) trait Service {
    /// `number` counts the jobs of a phase.
    fn connect<'a>(
        &'a self,
        job: Box<dyn Job + 'a>,
        number: usize,
    ) -> Result<Box<dyn Connection + 'a>>;

    /// Runs `commands`, none of which may fail, on connections of their own.
    fn call_all(&self, commands: &[String]) -> Result<()>;
}

/// A job and its links: one, or in a cluster one for each node.
pub(crate) trait Connection: Send {
    fn role(&self) -> Role;

    /// Operations in flight.
    fn active(&self) -> u32;

    /// Its links' events carry the [`token`] of `index` and the link's number.
    fn register(&mut self, registry: &Registry, index: usize) -> Result<()>;

    /// Replaces its links, while nothing is in flight.
    fn renew(&mut self, registry: &Registry, index: usize) -> Result<()>;

    fn start(&mut self, due: u64, context: &mut Context);

    /// Reads once, and tells whether more may be waiting.
    fn read(&mut self, link: usize) -> Result<bool>;

    /// Handles the replies that have been read.
    fn digest(&mut self, link: usize, context: &mut Context) -> Result<()>;

    fn flush(&mut self) -> Result<()>;

    /// Does what the passing of time calls for.
    fn tick(&mut self, registry: &Registry, context: &mut Context) -> Result<()>;

    /// Whether it waits for a reply that the server may not hold back.
    fn is_owed(&self) -> bool;
}

const LINK_SHIFT: u32 = 20;

pub(crate) fn token(index: usize, link: usize) -> Token {
    Token(link << LINK_SHIFT | index)
}

pub(crate) fn split_token(token: Token) -> (usize, usize) {
    (token.0 & ((1 << LINK_SHIFT) - 1), token.0 >> LINK_SHIFT)
}

impl Service for Target {
    fn connect<'a>(&'a self, job: Box<dyn Job + 'a>, _: usize) -> Result<Box<dyn Connection + 'a>> {
        Ok(Box::new(Direct::new(self, self.open(&job.set_up())?, job)))
    }

    fn call_all(&self, commands: &[String]) -> Result<()> {
        if !commands.is_empty() {
            self.open(commands)?;
        }
        Ok(())
    }
}

/// A connection to one server. Any trouble with it ends the run.
pub(crate) struct Direct<'a> {
    target: &'a Target,
    link: Link,
    outbox: Outbox,
    job: Box<dyn Job + 'a>,
    role: Role,
    active: u32,
    /// When the last reply came, or the wait for the first began.
    waiting_since: u64,
}

impl<'a> Direct<'a> {
    pub(crate) fn new(target: &'a Target, link: Link, job: Box<dyn Job + 'a>) -> Self {
        Self {
            target,
            link,
            outbox: Outbox::default(),
            role: job.role(),
            job,
            active: 0,
            waiting_since: 0,
        }
    }
}

impl Connection for Direct<'_> {
    fn role(&self) -> Role {
        self.role
    }

    fn active(&self) -> u32 {
        self.active
    }

    fn register(&mut self, registry: &Registry, index: usize) -> Result<()> {
        self.link.register(registry, token(index, 0))
    }

    fn renew(&mut self, registry: &Registry, index: usize) -> Result<()> {
        self.link = self.target.reopen(&self.link)?;
        self.register(registry, index)
    }

    fn start(&mut self, due: u64, context: &mut Context) {
        if self.active == 0 {
            self.waiting_since = context.now;
        }
        self.active += 1;
        self.outbox.since = due;
        self.job.start(due, &mut self.outbox, context);
        self.outbox.seal();
    }

    fn read(&mut self, _: usize) -> Result<bool> {
        self.link.read()
    }

    fn digest(&mut self, _: usize, context: &mut Context) -> Result<()> {
        self.outbox.since = context.now;
        while let Some(reply) = self.link.inbox.next()? {
            let asked = (!reply.is_push()).then(|| self.outbox.sent.pop_front());
            let Some(sent) = asked.flatten() else {
                self.job.hear(&reply, context)?;
                continue;
            };
            if !sent.blocks {
                context.note_silence(self.waiting_since);
            }
            self.waiting_since = context.now;
            context.record(&sent, reply.error, Some(&reply));
            if !sent.is_last {
                if reply.error.is_some() {
                    self.job.fail(&sent, context)?;
                }
                continue;
            }
            let before = self.outbox.sent.len();
            self.job.resume(&sent, &reply, &mut self.outbox, context)?;
            if self.outbox.sent.len() > before {
                self.outbox.seal();
            } else {
                self.active -= 1;
                context.count_operation(sent.operation.start, self.role);
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.link.flush(&mut self.outbox.bytes)
    }

    fn tick(&mut self, _: &Registry, context: &mut Context) -> Result<()> {
        if self.is_owed() && context.time_since(self.waiting_since) > self.target.timeout {
            context.note_outage(self.waiting_since);
            return Err(stalled(self.target.timeout));
        }
        Ok(())
    }

    fn is_owed(&self) -> bool {
        self.outbox.sent.front().is_some_and(|sent| !sent.blocks)
    }
}
