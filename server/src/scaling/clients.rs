//! Clients in place of a core's sockets. Each sends its next pipeline when the last is answered.

use std::sync::Arc;

use tessera_protocol::Output;

use super::tape::Tape;
use crate::client::{Client, Endpoints};
use crate::core::{Core, Sockets};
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

/// What a client's pipeline has yet to get.
#[derive(Clone, Copy, Default)]
struct Awaited {
    commands: usize,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Clients {
    tape: Tape,
    awaited: Vec<Awaited>,
    idle: Vec<ConnectionId>,
    sent: Vec<(ConnectionId, Vec<u8>)>,
    pub(super) answered: u64,
}

impl Clients {
    pub(super) fn connect(core: &mut Core, clients: Vec<Arc<Client>>) -> Self {
        Self {
            awaited: vec![Awaited::default(); clients.len()],
            idle: clients.into_iter().map(|each| core.open(each)).collect(),
            ..Self::default()
        }
    }

    pub(super) fn play(&mut self, tape: Tape) {
        self.tape = tape;
    }

    pub(super) fn has_events(&self) -> bool {
        !self.sent.is_empty()
    }

    pub(super) fn are_finished(&self) -> bool {
        self.tape.has_ended() && self.idle.len() == self.awaited.len()
    }
}

impl Sockets for Clients {
    /// The tape knows the length of every reply, so an error or a miss cannot pass as speed.
    fn send(&mut self, id: ConnectionId, Output { bytes, .. }: Output) {
        let awaited = &mut self.awaited[id];
        let Some(rest) = awaited.bytes.checked_sub(bytes.len()) else {
            panic!("unexpected replies: {}", bytes.escape_ascii());
        };
        awaited.bytes = rest;
        if rest == 0 {
            self.answered += awaited.commands as u64;
            self.idle.push(id);
        }
        self.sent.push((id, bytes));
    }

    fn set_reading(&mut self, _: ConnectionId, _: bool) {}

    fn close(&mut self, _: ConnectionId) {
        panic!("the server closed a connection");
    }

    fn poll(&mut self, core: &mut Core) {
        for (id, bytes) in self.sent.drain(..) {
            core.sent(id, bytes.len(), Some(bytes));
        }
        while let Some(&id) = self.idle.last()
            && let Some((requests, pipeline)) = self.tape.next_pipeline()
        {
            self.idle.pop();
            self.awaited[id] = Awaited {
                commands: pipeline.commands,
                bytes: pipeline.reply_bytes,
            };
            core.received(id, requests);
            core.run_due(self);
        }
    }
}
