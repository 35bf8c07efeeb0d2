//! What a turn does last for each connection that it touched: limits, sending, and closing.

use super::connection::Life;
use super::{Core, Slot, Sockets};
use crate::stats::Counter;

/// Reading pauses while a connection has this much input that is waiting only for its turn.
const MAX_BACKLOG: usize = 512 * 1024;

impl Core<'_> {
    /// Applies the limits to a connection, sends its output, and takes it towards its end.
    pub(super) fn settle(&mut self, slot: Slot, sockets: &mut impl Sockets) {
        self.enforce_limits(slot);
        self.count_client_memory(slot);
        if self.connections[slot].activity.is_replica {
            self.feed_replica(slot, sockets);
        }
        let connection = &mut self.connections[slot];
        connection.is_touched = false;
        if connection.life >= Life::Dead || connection.output_failed {
            connection.output = Default::default();
        } else if connection.sending == 0 && !connection.output.is_empty() {
            connection.sending = connection.output.len();
            connection.activity.total_output_bytes += connection.sending as u64;
            sockets.send(slot, std::mem::take(&mut connection.output));
        }
        if connection.life != Life::Open {
            return self.wind_down(slot, sockets);
        }
        let should_read = connection.input.unread().len() < MAX_BACKLOG || connection.is_stuck();
        if should_read != std::mem::replace(&mut connection.is_reading, should_read) {
            sockets.set_reading(slot, should_read);
        }
    }

    #[inline]
    fn enforce_limits(&mut self, slot: Slot) {
        self.connections[slot].report();
        self.enforce_output_limit(slot);
        let connection = &mut self.connections[slot];
        if connection.life < Life::Dead
            && connection.held_input() > self.config.client_query_buffer_limit
        {
            self.drop_for_input(slot);
        }
    }

    #[cold]
    pub(super) fn drop_for_input(&mut self, slot: Slot) {
        let connection = &mut self.connections[slot];
        tracing::warn!(
            "Closed client {} at client-query-buffer-limit",
            connection.client.id
        );
        self.tally.add(Counter::QueryBufferDisconnections, 1);
        connection.advance_to(Life::Dead);
    }

    #[inline]
    pub(super) fn enforce_output_limit(&mut self, slot: Slot) {
        let (now, connection) = (self.now(), &mut self.connections[slot]);
        let limits = &self.config.client_output_buffer_limit;
        // What a replica has yet to get is in the backlog, and is limited there.
        if connection.is_fed {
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
            self.drop_for_output(slot);
        } else {
            self.upkeep.must_inspect_connections |= connection.over_soft_limit_since.is_some();
        }
    }

    pub(super) fn drop_for_output(&mut self, slot: Slot) {
        let connection = &self.connections[slot];
        if connection.life < Life::Dead {
            tracing::warn!(
                "Closed client {} at client-output-buffer-limit",
                connection.client.id
            );
            self.tally.add(Counter::OutputBufferDisconnections, 1);
            self.end(slot, Life::Dead);
        }
    }

    #[cold]
    fn wind_down(&mut self, slot: Slot, sockets: &mut impl Sockets) {
        let connection = &mut self.connections[slot];
        if connection.activity.is_blocked || connection.activity.is_paused {
            connection.advance_to(Life::Dead);
        }
        if connection.is_idle() && (connection.needs_input || connection.life == Life::Closing) {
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
        if connection.life == Life::Dead && connection.wait.is_none() {
            connection.life = Life::SocketClosing;
            connection.input = Default::default();
            self.server.clients.remove(connection.client.id);
            sockets.close(slot);
        }
        if connection.activity.is_blocked {
            self.cancel_wait(slot);
        } else if connection.life == Life::SocketClosed
            && connection.is_idle()
            && !connection.is_ready
        {
            let mut session = self.connections.remove(slot).session.expect("it is idle");
            self.slots.remove(&session.client.id);
            if session.is_replica {
                (self.server.replication).disconnected(self.server, session.client.id);
            }
            session.release();
            self.batch.add_errands(&mut session);
            self.batch.end_slice(None);
        }
    }
}
