//! One job's links to the nodes of a cluster.
//!
//! A request that a node turned away is sent again until the timeout, and its latency includes all
//! of that. One that was in flight when its link broke may have run, so it fails instead.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context as _, Result, ensure};
use mio::Registry;
use slab::Slab;

use super::Cluster;
use super::lane::Lane;
use super::request::{Request, Setback};
use crate::engine::connection::{Connection, token};
use crate::engine::job::{Context, Job, Outbox, Role};
use crate::net::link::Link;
use crate::net::reply::{Reply, excerpt};

/// After this many setbacks a request waits between tries, since the nodes disagree.
const PROMPT_TRIES: u32 = 5;

pub(super) struct Client<'a> {
    cluster: &'a Cluster,
    job: Box<dyn Job + 'a>,
    role: Role,
    /// Its place among its thread's connections.
    index: usize,
    /// A subscriber has one link, to any node, and this picks the node.
    subscriber: Option<usize>,
    lanes: Vec<Lane>,
    outbox: Outbox,
    /// For each operation in flight, how many of its requests are.
    operations: Slab<u32>,
    /// Requests to try again at the next tick, each with its latest error.
    parked: Vec<(Request, String)>,
    spare: Vec<Request>,
}

impl<'a> Client<'a> {
    pub(super) fn open(
        cluster: &'a Cluster,
        job: Box<dyn Job + 'a>,
        number: usize,
    ) -> Result<Self> {
        let set_up = job.set_up();
        let mut client = Self {
            cluster,
            role: job.role(),
            job,
            index: 0,
            subscriber: (!set_up.is_empty()).then_some(number),
            lanes: Vec::new(),
            outbox: Outbox::default(),
            operations: Slab::new(),
            parked: Vec::new(),
            spare: Vec::new(),
        };
        let mut nodes = cluster.primaries();
        if client.subscriber.is_some() {
            nodes = vec![nodes[number % nodes.len()]];
        }
        for node in nodes {
            let target = cluster.target(node);
            let link = target
                .open(&set_up)
                .with_context(|| format!("node {target}"))?;
            client.lane(node).link = Some(link);
        }
        Ok(client)
    }

    fn lane(&mut self, node: usize) -> &mut Lane {
        if node >= self.lanes.len() {
            self.lanes.resize_with(node + 1, Lane::default);
        }
        &mut self.lanes[node]
    }

    /// Sends what the job has just written for an operation.
    fn dispatch(&mut self, operation: usize, context: &mut Context) {
        self.outbox.seal();
        let mut outbox = std::mem::take(&mut self.outbox);
        let mut bytes = &outbox.bytes[..];
        let mut sent = outbox.sent.drain(..);
        while sent.len() > 0 {
            let mut request = self.spare.pop().unwrap_or_default();
            request.fill(&mut bytes, &mut sent);
            request.operation = operation;
            self.operations[operation] += 1;
            self.route(request, context);
        }
        drop(sent);
        outbox.bytes.clear();
        self.outbox = outbox;
    }

    fn route(&mut self, request: Request, context: &mut Context) {
        match self.cluster.owner(request.slot) {
            Some(node) => self.send(node, request, false, context),
            None => {
                let cause = format!("no node serves slot {}", request.slot);
                self.park_unserved(request, cause, context);
            }
        }
    }

    fn send(&mut self, node: usize, request: Request, is_asking: bool, context: &mut Context) {
        let cluster = self.cluster;
        let lane = self.lane(node);
        if let Some(fault) = lane.fault.clone() {
            return self.park_unserved(request, fault, context);
        }
        if !lane.is_open() {
            lane.ordered = Some(cluster.order_link(node, Vec::new()));
        }
        lane.push(request, is_asking, context.now);
    }

    /// Parks a request that has found no working primary, for whatever reason.
    fn park_unserved(&mut self, mut request: Request, cause: String, context: &mut Context) {
        context.stats.setbacks.down += 1;
        request.down_since.get_or_insert(context.now);
        self.park(request, cause, context);
    }

    fn park(&mut self, mut request: Request, cause: String, context: &Context) {
        note_setback(&mut request, context);
        self.parked.push((request, cause));
    }

    /// Takes one reply from `node`.
    fn accept(&mut self, node: usize, reply: &Reply, context: &mut Context) -> Result<()> {
        let lane = &mut self.lanes[node];
        if !reply.is_push() {
            lane.hear(context);
        }
        let Some(request) = lane.requests.front_mut().filter(|_| !reply.is_push()) else {
            return self.job.hear(reply, context);
        };
        let attempt = &mut request.attempt;
        if std::mem::take(&mut attempt.is_asking) {
            return Ok(());
        }
        if let Some(error) = reply.error {
            // An error inside EXEC's reply, or from WAIT, comes after commands that have run.
            let is_wait = request.waits && attempt.replies + 1 == request.commands.len();
            if attempt.setback.is_none() && reply.is_error() && !is_wait {
                let applies = |it: &Setback| !self.cluster.is_single || *it == Setback::Down;
                attempt.setback = Setback::parse(error).filter(applies);
            }
            attempt.errors.push((attempt.replies, error.to_vec()));
        }
        attempt.replies += 1;
        if attempt.replies < request.commands.len() {
            return Ok(());
        }
        let mut request = lane.requests.pop_front().expect("it has just been seen");
        match request.attempt.setback.take() {
            Some(setback) => self.retry(node, request, setback, context),
            None => self.complete(request, reply, context),
        }
    }

    fn retry(
        &mut self,
        from: usize,
        mut request: Request,
        setback: Setback,
        context: &mut Context,
    ) -> Result<()> {
        let counts = &mut context.stats.setbacks;
        let (count, redirection) = match &setback {
            Setback::Moved(to) => (&mut counts.moved, Some(to)),
            Setback::Ask(to) => (&mut counts.ask, Some(to)),
            Setback::TryAgain => (&mut counts.try_again, None),
            Setback::Down => {
                let cause = excerpt(&request.attempt.errors[0].1);
                self.park_unserved(request, cause, context);
                return Ok(());
            }
        };
        *count += 1;
        if let Some(to) = redirection {
            let node = (self.cluster).node(&to.host, to.port, &self.cluster.target(from))?;
            let is_asking = matches!(setback, Setback::Ask(_));
            request.slot = to.slot;
            if !is_asking {
                self.cluster.set_owner(to.slot, node);
                self.cluster.doubt();
            }
            // After a wait the request starts from the slot's owner, so ASK must be followed now.
            let owner = self.cluster.owner(to.slot);
            let is_handover = is_asking && owner == Some(from) && node != from;
            if request.setbacks < PROMPT_TRIES || is_handover {
                note_setback(&mut request, context);
                self.send(node, request, is_asking, context);
                return Ok(());
            }
        }
        let cause = excerpt(&request.attempt.errors[0].1);
        self.park(request, cause, context);
        Ok(())
    }

    /// `reply` answers the request's last command.
    fn complete(&mut self, request: Request, reply: &Reply, context: &mut Context) -> Result<()> {
        let mut errors = request.attempt.errors.iter().peekable();
        for (place, sent) in request.commands.iter().enumerate() {
            let error = errors.next_if(|(at, _)| *at == place);
            let own_reply = (place + 1 == request.commands.len()).then_some(reply);
            context.record(sent, error.map(|(_, text)| &text[..]), own_reply);
            if sent.is_last {
                self.outbox.since = context.now;
                self.job.resume(sent, reply, &mut self.outbox, context)?;
                self.dispatch(request.operation, context);
            } else if error.is_some() {
                self.job.fail(sent, context)?;
            }
        }
        self.retire(request, context);
        Ok(())
    }

    fn fail(&mut self, request: Request, cause: &str, context: &mut Context) -> Result<()> {
        for sent in &request.commands {
            context.record(sent, Some(cause.as_bytes()), None);
            self.job.fail(sent, context)?;
        }
        self.retire(request, context);
        Ok(())
    }

    fn retire(&mut self, request: Request, context: &mut Context) {
        if let Some(since) = request.down_since.filter(|_| !request.blocks()) {
            context.note_outage(since);
        }
        self.operations[request.operation] -= 1;
        if self.operations[request.operation] == 0 {
            self.operations.remove(request.operation);
            context.count_operation(request.commands[0].operation.start, self.role);
        }
        self.spare.push(request);
    }

    /// Clears up after a link that is broken, silent or not to be had.
    fn tend(&mut self, node: usize, registry: &Registry, context: &mut Context) -> Result<()> {
        let (lane, token) = (&mut self.lanes[node], token(self.index, node));
        lane.tend((self.cluster, node), (registry, token), context)?;
        let Some(fault) = lane.fault.take() else {
            return Ok(());
        };
        let lane = std::mem::take(lane);
        context.stats.setbacks.lost_links += u64::from(lane.link.is_some());
        self.cluster.doubt();
        for mut request in lane.requests {
            request.down_since.get_or_insert(lane.waiting_since);
            if lane.link.is_some() {
                context.stats.setbacks.down += 1;
                self.fail(request, &fault, context)?;
            } else {
                self.park_unserved(request, fault.clone(), context);
            }
        }
        Ok(())
    }

    fn resubscribe(&mut self) {
        if let Some(turn) = self
            .subscriber
            .filter(|_| !self.lanes.iter().any(Lane::is_open))
        {
            let primaries = self.cluster.primaries();
            let node = primaries[turn % primaries.len()];
            self.subscriber = Some(turn + 1);
            self.lane(node).ordered = Some(self.cluster.order_link(node, self.job.set_up()));
        }
    }
}

fn note_setback(request: &mut Request, context: &Context) {
    if request.setbacks == 0 {
        request.troubled_since = context.now;
    }
    request.setbacks = request.setbacks.saturating_add(1);
}

impl Connection for Client<'_> {
    fn role(&self) -> Role {
        self.role
    }

    fn active(&self) -> u32 {
        self.operations.len() as u32
    }

    fn register(&mut self, registry: &Registry, index: usize) -> Result<()> {
        self.index = index;
        for (node, lane) in self.lanes.iter_mut().enumerate() {
            if let Some(link) = &mut lane.link {
                link.register(registry, token(index, node))?;
            }
        }
        Ok(())
    }

    fn renew(&mut self, registry: &Registry, index: usize) -> Result<()> {
        for (node, lane) in self.lanes.iter_mut().enumerate() {
            lane.attempt((self.cluster, node), |link, _| {
                *link = self.cluster.target(node).reopen(link)?;
                link.register(registry, token(index, node))
            });
        }
        Ok(())
    }

    fn start(&mut self, due: u64, context: &mut Context) {
        self.outbox.since = due;
        self.job.start(due, &mut self.outbox, context);
        let operation = self.operations.insert(0);
        self.dispatch(operation, context);
    }

    /// A broken link is read too, since its last replies are good.
    fn read(&mut self, node: usize) -> Result<bool> {
        let lane = &mut self.lanes[node];
        let outcome = lane.link.as_mut().map_or(Ok(false), Link::read);
        Ok(outcome
            .inspect_err(|error| lane.break_off(error, self.cluster, node))
            .unwrap_or(false))
    }

    fn digest(&mut self, node: usize, context: &mut Context) -> Result<()> {
        let Some(link) = &mut self.lanes[node].link else {
            return Ok(());
        };
        let mut inbox = std::mem::take(&mut link.inbox);
        while let Some(reply) = inbox.next()? {
            self.accept(node, &reply, context)?;
        }
        if let Some(link) = &mut self.lanes[node].link {
            link.inbox = inbox;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        for (node, lane) in self.lanes.iter_mut().enumerate() {
            lane.attempt((self.cluster, node), Link::flush);
        }
        Ok(())
    }

    fn tick(&mut self, registry: &Registry, context: &mut Context) -> Result<()> {
        let timeout = self.cluster.seed.timeout;
        ensure!(
            !self.cluster.is_lost.load(Relaxed),
            "no node has answered for {:?} (--timeout)",
            self.cluster.patience
        );
        for node in 0..self.lanes.len() {
            self.tend(node, registry, context)?;
        }
        for (request, cause) in std::mem::take(&mut self.parked) {
            self.cluster.doubt();
            // The run may fail before the request is retired.
            if let Some(since) = request.down_since.filter(|_| !request.blocks()) {
                context.note_outage(since);
            }
            if context.time_since(request.troubled_since) > timeout {
                self.fail(request, &cause, context)?;
            } else {
                self.route(request, context);
            }
        }
        self.resubscribe();
        self.flush()
    }

    fn is_owed(&self) -> bool {
        self.lanes.iter().any(Lane::is_owed)
            || self.parked.iter().any(|(request, _)| !request.blocks())
    }
}
