//! One job's links to the nodes of a cluster.
//!
//! A request that a node turned away is sent again until the timeout, and its latency includes all
//! of that. One that was in flight when its link broke may have run, so it fails instead.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;

use anyhow::{Context as _, Result, ensure};
use mio::Registry;
use slab::Slab;

use super::Cluster;
use super::request::{Attempt, Request, Setback};
use crate::connection::{Connection, token};
use crate::job::{Context, Job, Outbox, Role};
use crate::link::{Link, stalled};
use crate::reply::{Reply, excerpt};

const ASKING: &[u8] = b"*1\r\n$6\r\nASKING\r\n";
/// After this many setbacks a request waits between tries, since the nodes disagree.
const PROMPT_TRIES: u32 = 5;

/// The traffic with one node.
#[derive(Default)]
struct Lane {
    link: Option<Link>,
    /// A link on its way. Requests queue up for it as they do for an open one.
    ordered: Option<Receiver<Result<Link, String>>>,
    /// Why the link no longer works. The next tick clears up.
    fault: Option<String>,
    bytes: Vec<u8>,
    requests: VecDeque<Request>,
    /// When the last reply came, or the wait for the first began.
    waiting_since: u64,
}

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
                self.park(request, cause, context);
            }
        }
    }

    fn send(&mut self, node: usize, mut request: Request, is_asking: bool, context: &mut Context) {
        let cluster = self.cluster;
        let lane = self.lane(node);
        if let Some(fault) = lane.fault.clone() {
            return self.park(request, fault, context);
        }
        if lane.link.is_none() && lane.ordered.is_none() {
            lane.ordered = Some(cluster.order_link(node, Vec::new()));
        }
        if lane.requests.is_empty() {
            lane.waiting_since = context.now;
        }
        request.attempt = Attempt {
            is_asking,
            ..Attempt::default()
        };
        lane.bytes
            .extend_from_slice(if is_asking { ASKING } else { b"" });
        lane.bytes.extend_from_slice(&request.bytes);
        lane.requests.push_back(request);
    }

    fn park(&mut self, mut request: Request, cause: String, context: &Context) {
        note_setback(&mut request, context);
        self.parked.push((request, cause));
    }

    /// Takes one reply from `node`.
    fn accept(&mut self, node: usize, reply: &Reply, context: &mut Context) -> Result<()> {
        let lane = &mut self.lanes[node];
        let Some(request) = lane.requests.front_mut().filter(|_| !reply.is_push()) else {
            return self.job.hear(reply, context);
        };
        lane.waiting_since = context.now;
        let attempt = &mut request.attempt;
        if std::mem::take(&mut attempt.is_asking) {
            return Ok(());
        }
        if let Some(error) = reply.error {
            // An error inside EXEC's reply comes from a transaction that has run.
            if attempt.setback.is_none() && reply.is_error() {
                attempt.setback = Setback::parse(error);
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
            Setback::Down => (&mut counts.down, None),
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
            let is_answered_now = place + 1 == request.commands.len();
            let misses = if is_answered_now { reply.misses } else { 0 };
            context.record(sent, error.map(|(_, text)| &text[..]), misses);
            if sent.is_last {
                self.outbox.since = context.now;
                self.job.resume(sent, reply, &mut self.outbox, context)?;
                self.dispatch(request.operation, context);
            }
        }
        self.retire(request, context);
        Ok(())
    }

    fn fail(&mut self, request: Request, cause: &str, context: &mut Context) {
        for sent in &request.commands {
            context.record(sent, Some(cause.as_bytes()), 0);
        }
        self.retire(request, context);
    }

    fn retire(&mut self, request: Request, context: &mut Context) {
        self.operations[request.operation] -= 1;
        if self.operations[request.operation] == 0 {
            self.operations.remove(request.operation);
            context.count_operation(request.commands[0].operation.start, self.role);
        }
        self.spare.push(request);
    }

    /// Takes a link that has arrived, or gives up one that is broken, silent or not to be had.
    fn tend(&mut self, node: usize, registry: &Registry, context: &mut Context) -> Result<()> {
        let (lane, timeout) = (&mut self.lanes[node], self.cluster.seed.timeout);
        match lane
            .ordered
            .as_ref()
            .and_then(|ordered| ordered.try_recv().ok())
        {
            Some(Ok(mut link)) => {
                link.register(registry, token(self.index, node))?;
                (lane.link, lane.ordered) = (Some(link), None);
                lane.waiting_since = context.now;
            }
            Some(Err(fault)) => lane.fault = Some(fault),
            None if lane.is_owed() && context.time_since(lane.waiting_since) > timeout => {
                lane.break_off(&stalled(timeout), self.cluster, node);
            }
            None => {}
        }
        let Some(fault) = lane.fault.take() else {
            return Ok(());
        };
        let Lane { link, requests, .. } = std::mem::take(lane);
        context.stats.setbacks.lost_links += u64::from(link.is_some());
        self.cluster.doubt();
        for request in requests {
            match link {
                Some(_) => self.fail(request, &fault, context),
                None => self.park(request, fault.clone(), context),
            }
        }
        Ok(())
    }

    fn resubscribe(&mut self) {
        let is_open = |lane: &Lane| lane.link.is_some() || lane.ordered.is_some();
        if let Some(turn) = self.subscriber.filter(|_| !self.lanes.iter().any(is_open)) {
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

impl Lane {
    fn is_owed(&self) -> bool {
        self.requests
            .front()
            .is_some_and(|request| !request.blocks())
    }

    fn break_off(&mut self, error: &anyhow::Error, cluster: &Cluster, node: usize) {
        (self.fault).get_or_insert_with(|| format!("{}: {error:#}", cluster.target(node)));
    }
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
            if let Some(link) = lane.link.as_mut().filter(|_| lane.fault.is_none())
                && let Err(error) = link.flush(&mut lane.bytes)
            {
                lane.break_off(&error, self.cluster, node);
            }
        }
        Ok(())
    }

    fn tick(&mut self, registry: &Registry, context: &mut Context) -> Result<()> {
        let timeout = self.cluster.seed.timeout;
        ensure!(
            !self.cluster.is_lost.load(Relaxed),
            "no node has answered for {timeout:?} (--timeout)"
        );
        for node in 0..self.lanes.len() {
            self.tend(node, registry, context)?;
        }
        for (request, cause) in std::mem::take(&mut self.parked) {
            self.cluster.doubt();
            if context.time_since(request.troubled_since) > timeout {
                self.fail(request, &cause, context);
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
