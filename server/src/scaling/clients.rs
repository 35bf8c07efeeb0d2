//! Clients in place of a core's sockets. Each sends its next pipeline when the last is answered.

use std::sync::Arc;

use tessera_protocol::Output;

use super::tape::Tape;
use super::{Options, workload};
use crate::client::{Client, Endpoints};
use crate::core::{Core, Patience, ReleasedSocket, Sockets};
use crate::order::ConnectionId;
use crate::server::Server;

/// For each core, that many new clients.
pub(super) fn admit(server: &Server, each: usize) -> Vec<Vec<Arc<Client>>> {
    let address = ([127, 0, 0, 1], 0).into();
    let mut cores = vec![Vec::new(); server.order.shards()];
    for _ in 0..each * server.order.shards() {
        let endpoints = Endpoints {
            remote: address,
            local: address,
            descriptor: 0,
        };
        let client = server.clients.admit(endpoints, server.started_at);
        cores[server.clients.core_of(client.id)].push(client);
    }
    cores
}

/// The steps of a trial, each of which begins when all clients have finished the last.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Filling,
    Preparing,
    /// Clients never finish this one.
    Loading,
    Draining,
}

/// What the clients have had since the load began.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub(super) answered: u64,
    pub(super) delivered: u64,
}

/// A core with its clients.
pub(super) struct Player {
    options: &'static Options,
    server: &'static Server,
    core: Core,
    patience: Patience,
    clients: Clients,
}

impl Player {
    /// It begins by filling.
    pub(super) fn new(
        options: &'static Options,
        server: &'static Server,
        number: usize,
        admitted: Vec<Arc<Client>>,
    ) -> Self {
        let mut core = Core::new(server.cores, number);
        let mut clients = Clients {
            tape: workload::fill(options, number),
            awaited: vec![Awaited::Bytes(0, 0); admitted.len()],
            idle: admitted.into_iter().map(|each| core.open(each)).collect(),
            ..Clients::default()
        };
        clients.senders = options.connections.into();
        let first_channel = number * options.workload.subscribers(options);
        for (channel, id) in (first_channel..).zip(clients.idle.split_off(clients.senders)) {
            let [request, reply, message] = workload::subscription(channel);
            clients.greetings.push((id, request));
            clients.awaited[id] = Awaited::Subscription(reply, message);
        }
        Self {
            options,
            server,
            core,
            patience: Patience::default(),
            clients,
        }
    }

    pub(super) fn number(&self) -> usize {
        self.core.number()
    }

    pub(super) fn enter(&mut self, phase: Phase) {
        self.clients.tape = match phase {
            Phase::Preparing if self.number() == 0 => workload::prepare(self.options, self.server),
            Phase::Loading => {
                self.clients.progress = Progress::default();
                workload::load(self.options, self.number())
            }
            _ => Tape::default(),
        };
    }

    pub(super) fn take_turn(&mut self, micros: i64) {
        self.core.begin_turn(micros);
        self.clients.poll(&mut self.core);
        self.core.end_turn(&mut self.clients);
    }

    /// If there is nothing to do, the core counts as asleep from now on.
    pub(super) fn try_sleep(&mut self) -> bool {
        !self.patience.lasts(&self.core)
            && self.clients.sent.is_empty()
            && self.core.try_sleep().is_some()
    }

    pub(super) fn progress(&self) -> Progress {
        self.clients.progress
    }

    pub(super) fn is_finished(&self) -> bool {
        let is_subscribing = |awaited: &Awaited| matches!(awaited, Awaited::Subscription(..));
        self.clients.tape.has_ended()
            && self.clients.idle.len() == self.clients.senders
            && !self.clients.awaited.iter().any(is_subscribing)
    }
}

/// What a client has yet to get. So an error, a wrong miss or a lost message cannot pass as speed.
#[derive(Clone)]
enum Awaited {
    /// So many bytes, which answer so many commands.
    Bytes(usize, usize),
    /// So many of a cache's replies, of a pipeline of so many commands.
    CacheReplies(usize, usize),
    /// This reply, and then those messages.
    Subscription(Vec<u8>, Vec<u8>),
    /// Any number of copies.
    Messages(Vec<u8>),
}

#[derive(Default)]
struct Clients {
    tape: Tape,
    /// The clients that play the tape. The others subscribe.
    senders: usize,
    awaited: Vec<Awaited>,
    idle: Vec<ConnectionId>,
    greetings: Vec<(ConnectionId, Vec<u8>)>,
    sent: Vec<(ConnectionId, Vec<u8>)>,
    progress: Progress,
}

fn count_cache_replies(mut bytes: &[u8]) -> Option<usize> {
    let [hit, stored, miss] = workload::CACHE_REPLIES;
    let mut count = 0;
    while !bytes.is_empty() {
        bytes = (bytes.strip_prefix(hit))
            .or_else(|| bytes.strip_prefix(stored))
            .or_else(|| bytes.strip_prefix(miss))?;
        count += 1;
    }
    Some(count)
}

impl Clients {
    /// Gives nothing if the client did not expect these bytes.
    fn receive(&mut self, id: ConnectionId, bytes: &[u8]) -> Option<()> {
        let (rest, got, commands) = match &mut self.awaited[id] {
            Awaited::Bytes(rest, commands) => (rest, bytes.len(), *commands),
            Awaited::CacheReplies(rest, commands) => (rest, count_cache_replies(bytes)?, *commands),
            Awaited::Subscription(reply, message) => {
                let is_right = bytes == reply;
                self.awaited[id] = Awaited::Messages(std::mem::take(message));
                return is_right.then_some(());
            }
            Awaited::Messages(message) => {
                let mut copies = bytes.chunks(message.len());
                self.progress.delivered += copies.len() as u64;
                return copies.all(|copy| copy == message).then_some(());
            }
        };
        *rest = rest.checked_sub(got)?;
        if *rest == 0 {
            self.progress.answered += commands as u64;
            self.idle.push(id);
        }
        Some(())
    }
}

impl Sockets for Clients {
    fn send(&mut self, id: ConnectionId, Output { bytes, .. }: Output) {
        if self.receive(id, &bytes).is_none() {
            panic!("unexpected replies: {}", bytes.escape_ascii());
        }
        self.sent.push((id, bytes));
    }

    fn set_reading(&mut self, _: ConnectionId, _: bool) {}

    fn close(&mut self, _: ConnectionId) {
        panic!("the server closed a connection");
    }

    fn may_release(&self, _: ConnectionId) -> bool {
        false
    }

    fn release(&mut self, _: ConnectionId) {
        unreachable!("no socket may be released");
    }

    fn attach(&mut self, _: ConnectionId, _: ReleasedSocket) {
        unreachable!("no socket may be released");
    }

    fn poll(&mut self, core: &mut Core) {
        for (id, bytes) in self.sent.drain(..) {
            core.sent(id, bytes.len(), Some(bytes));
        }
        while let Some((id, request)) = self.greetings.pop() {
            core.received(id, &request);
        }
        let may_miss = self.tape.may_miss();
        while let Some(&id) = self.idle.last()
            && let Some((requests, pipeline)) = self.tape.next_pipeline()
        {
            self.idle.pop();
            self.awaited[id] = match may_miss {
                true => Awaited::CacheReplies(pipeline.commands, pipeline.commands),
                false => Awaited::Bytes(pipeline.reply_bytes, pipeline.commands),
            };
            core.received(id, requests);
            core.run_due(self);
        }
    }
}
