//! What a turn does last for each connection that it touched: limits, sending, and closing.

use tessera_protocol::Shared;

use super::connection::{Connection, Intake, Life, Outlet, Stall};
use super::{Core, Sockets};
use crate::diagnosis::Counter;
use crate::order::ConnectionId;

/// Reading pauses while a connection has this much input that is waiting only for its turn.
const MAX_BACKLOG: usize = 512 * 1024;
/// A send is costly however short it is. So while large requests keep arriving, a few short replies
/// wait for one another. A turn without more input sends them.
const MAX_TURNS_CORKED: u8 = 4;
const MAX_CORKED_BYTES: usize = 1024;

impl Connection {
    #[inline]
    fn is_uploading(&self) -> bool {
        Shared::suits(self.parser.announced())
            && self.output.len() <= MAX_CORKED_BYTES
            && self.life == Life::Open
    }
}

impl Core {
    /// Settles the connections that were touched. Those that are corked stay so for the next turn.
    #[inline]
    pub(super) fn settle_touched(&mut self, sockets: &mut impl Sockets) {
        let mut touched = std::mem::take(&mut self.touched);
        touched.retain(|&id| {
            self.settle(id, sockets);
            (self.connections.get(id)).is_some_and(|connection| connection.turns_corked > 0)
        });
        (touched.iter()).for_each(|id| self.connections[*id].is_touched = true);
        self.touched = touched;
    }

    /// Applies the limits to a connection, sends its output, and takes it towards its end.
    fn settle(&mut self, id: ConnectionId, sockets: &mut impl Sockets) {
        self.enforce_limits(id);
        self.count_client_memory(id);
        self.review_core(id, sockets);
        let connection = &mut self.connections[id];
        let turns_corked = std::mem::take(&mut connection.turns_corked);
        let was_read = std::mem::take(&mut connection.was_read);
        if let Stall::Move { .. } = connection.stall {
            if connection.life < Life::Dead {
                return connection.is_touched = false;
            }
            connection.stall = Stall::None;
        }
        if connection.activity.is_replica {
            self.feed_replica(id, sockets);
        }
        let connection = &mut self.connections[id];
        connection.is_touched = false;
        if connection.life >= Life::Dead || connection.outlet == Outlet::Failed {
            connection.output = Default::default();
        } else if connection.output.is_empty() {
        } else if was_read && turns_corked < MAX_TURNS_CORKED && connection.is_uploading() {
            connection.turns_corked = turns_corked + 1;
        } else if connection.sending == 0 {
            connection.sending = connection.output.len();
            connection.activity.total_output_bytes += connection.sending as u64;
            sockets.send(id, std::mem::take(&mut connection.output));
        }
        if connection.life != Life::Open {
            return self.wind_down(id, sockets);
        }
        let should_read = connection.input.unread().len() < MAX_BACKLOG || connection.is_stuck();
        if should_read != std::mem::replace(&mut connection.is_reading, should_read) {
            sockets.set_reading(id, should_read);
        }
    }

    #[inline]
    fn enforce_limits(&mut self, id: ConnectionId) {
        self.connections[id].report();
        (self.cores.diagnosis).note_buffers(&self.connections[id].activity, self.now());
        self.enforce_output_limit(id);
        let connection = &mut self.connections[id];
        if connection.life < Life::Dead
            && connection.held_input() > self.config.client_query_buffer_limit
        {
            self.drop_for_input(id);
        }
    }

    #[cold]
    pub(super) fn drop_for_input(&mut self, id: ConnectionId) {
        let connection = &mut self.connections[id];
        tracing::warn!(
            "Closed client {} at client-query-buffer-limit",
            connection.client.id
        );
        self.tally.add(Counter::QueryBufferDisconnections, 1);
        connection.advance_to(Life::Dead);
    }

    #[inline]
    pub(super) fn enforce_output_limit(&mut self, id: ConnectionId) {
        let (now, connection) = (self.now(), &mut self.connections[id]);
        let limits = &self.config.client_output_buffer_limit;
        // What a replica has yet to get is in the backlog, and is limited there.
        if connection.outlet == Outlet::Stream {
            return;
        }
        if connection.exceeds(
            if connection.activity.is_subscribed() {
                limits.pubsub
            } else {
                limits.normal
            },
            now,
        ) || connection.hoards_before_auth()
        {
            self.drop_for_output(id);
        } else {
            self.upkeep.must_inspect_connections |= connection.over_soft_limit_since.is_some();
        }
    }

    pub(super) fn drop_for_output(&mut self, id: ConnectionId) {
        let connection = &self.connections[id];
        if connection.life < Life::Dead {
            tracing::warn!(
                "Closed client {} at client-output-buffer-limit",
                connection.client.id
            );
            self.tally.add(Counter::OutputBufferDisconnections, 1);
            self.end(id, Life::Dead);
        }
    }

    #[cold]
    fn wind_down(&mut self, id: ConnectionId, sockets: &mut impl Sockets) {
        let connection = &mut self.connections[id];
        if connection.is_blocked() || connection.is_paused() {
            connection.advance_to(Life::Dead);
        }
        if connection.is_idle()
            && (connection.intake == Intake::Starved || connection.life == Life::Closing)
        {
            connection.advance_to(if connection.unsent() == 0 {
                Life::Dead
            } else {
                Life::Closing
            });
        }
        if connection.sending > 0 {
            sockets.hurry();
        }
        // A waiter that anyone can see is gone must not be served, so its wait ends first.
        if connection.life == Life::Dead && connection.wait().is_none() {
            connection.life = Life::SocketClosing;
            connection.input = Default::default();
            self.cores.clients.remove(connection.client.id);
            sockets.close(id);
        }
        if connection.is_blocked() {
            self.cancel_wait(id);
        } else if connection.life == Life::SocketClosed
            && connection.is_idle()
            && connection.intake != Intake::Queued
        {
            connection.count_as_listener(false, self.cores.order);
            let mut session = self.connections.remove(id).session.expect("it is idle");
            self.by_client.remove(&session.client.id);
            let directory = &self.cores.clients.directory;
            if directory.read().has_moved(session.client.id) {
                directory.write().forget(session.client.id);
            }
            if session.is_replica {
                self.cores.replicas.disconnected(session.client.id);
            }
            session.release();
            self.origin.batch.add_internal_commands(&mut session);
            self.origin.batch.end_slice(None);
        }
    }
}
