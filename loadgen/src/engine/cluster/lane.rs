//! One job's traffic with one node.

use std::collections::VecDeque;
use std::sync::mpsc::Receiver;

use anyhow::Result;
use mio::{Registry, Token};

use super::Cluster;
use super::request::{Attempt, Request};
use crate::engine::job::Context;
use crate::net::link::{Link, stalled};

const ASKING: &[u8] = b"*1\r\n$6\r\nASKING\r\n";

#[derive(Default)]
pub(super) struct Lane {
    pub(super) link: Option<Link>,
    /// A link on its way. Requests queue up for it as they do for an open one.
    pub(super) ordered: Option<Receiver<Result<Link, String>>>,
    /// Why the link no longer works. The next tick clears up.
    pub(super) fault: Option<String>,
    bytes: Vec<u8>,
    pub(super) requests: VecDeque<Request>,
    /// When the last reply came, or the wait for the first began.
    pub(super) waiting_since: u64,
}

impl Lane {
    pub(super) fn is_open(&self) -> bool {
        self.link.is_some() || self.ordered.is_some()
    }

    pub(super) fn is_owed(&self) -> bool {
        self.requests
            .front()
            .is_some_and(|request| !request.blocks())
    }

    pub(super) fn push(&mut self, mut request: Request, is_asking: bool, now: u64) {
        if self.requests.is_empty() {
            self.waiting_since = now;
        }
        request.attempt = Attempt {
            is_asking,
            ..Attempt::default()
        };
        self.bytes
            .extend_from_slice(if is_asking { ASKING } else { b"" });
        self.bytes.extend_from_slice(&request.bytes);
        self.requests.push_back(request);
    }

    /// Notes a sign of life from the node.
    pub(super) fn hear(&mut self, context: &mut Context) {
        if self.waiting_since < context.now && self.is_owed() {
            context.note_silence(self.waiting_since);
        }
        self.waiting_since = context.now;
    }

    /// Does something with a link that works. A failure is the end of that link.
    pub(super) fn attempt(
        &mut self,
        (cluster, node): (&Cluster, usize),
        step: impl FnOnce(&mut Link, &mut Vec<u8>) -> Result<()>,
    ) {
        if let Some(link) = self.link.as_mut().filter(|_| self.fault.is_none())
            && let Err(error) = step(link, &mut self.bytes)
        {
            self.break_off(&error, cluster, node);
        }
    }

    pub(super) fn break_off(&mut self, error: &anyhow::Error, cluster: &Cluster, node: usize) {
        (self.fault).get_or_insert_with(|| format!("{}: {error:#}", cluster.target(node)));
    }

    /// Takes a link that has arrived, and finds fault with one that is silent or not to be had.
    pub(super) fn tend(
        &mut self,
        (cluster, node): (&Cluster, usize),
        (registry, token): (&Registry, Token),
        context: &mut Context,
    ) -> Result<()> {
        let timeout = cluster.seed.timeout;
        match (self.ordered.as_ref()).and_then(|ordered| ordered.try_recv().ok()) {
            Some(Ok(mut link)) => {
                link.register(registry, token)?;
                (self.link, self.ordered) = (Some(link), None);
                self.hear(context);
            }
            Some(Err(fault)) => self.fault = Some(fault),
            None if self.is_owed() && context.time_since(self.waiting_since) > timeout => {
                self.break_off(&stalled(timeout), cluster, node);
            }
            None => {}
        }
        Ok(())
    }
}
