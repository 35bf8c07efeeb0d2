//! Moves a connection to the core that it is dealt to.
//!
//! A move begins between two of the connection's slices, while it waits for nothing and the driver has
//! none of its output. So one that is blocked, held or slow to read moves when that is over. It then
//! dispatches and sends nothing until it has arrived; what it receives and is pushed goes along.

use std::any::Any;

use super::connection::{Connection, Intake, Life, Stall};
use super::{Core, Sockets};
use crate::diagnosis::Counter;
use crate::order::{ConnectionId, Departure};

/// What one core's driver gives up and another's takes.
pub(crate) type ReleasedSocket = Box<dyn Any + Send>;

impl Core {
    /// Begins a move if one is due and can begin.
    #[inline]
    pub(super) fn review_core(&mut self, id: ConnectionId, sockets: &mut impl Sockets) {
        if self.connections[id].deal != self.deal {
            self.deal_again(id, sockets);
        }
    }

    #[inline(never)]
    fn deal_again(&mut self, id: ConnectionId, sockets: &mut impl Sockets) {
        let (active, connection) = (&self.cores.clients.active, &mut self.connections[id]);
        self.deal = active.deal();
        if connection.deal == self.deal
            || connection.is_in_flight()
            || !matches!(connection.stall, Stall::None)
            || connection.life != Life::Open
            || connection.sending > 0
            || !sockets.may_release(id)
        {
            return;
        }
        connection.deal = self.deal;
        let to = active.next_core(self.deal);
        if to != self.number {
            connection.stall = Stall::Move { to };
            sockets.release(id);
        }
    }

    /// The driver has reported all that the socket has received.
    pub(crate) fn released(&mut self, id: ConnectionId, socket: ReleasedSocket) {
        self.released.push((id, socket));
    }

    /// Sends off the connections whose sockets are released. The batch has been published.
    #[inline(never)]
    pub(super) fn send_off_released(&mut self, sockets: &mut impl Sockets) {
        let mut departures = Vec::new();
        for (id, socket) in std::mem::take(&mut self.released) {
            let mut connection = self.connections.remove(id);
            let Stall::Move { to } = std::mem::replace(&mut connection.stall, Stall::None) else {
                unreachable!("only a move releases a socket");
            };
            let client = connection.client.id;
            self.by_client.remove(&client);
            departures.push(Departure {
                client,
                to,
                connection: Box::new((connection, socket, self.micros)),
            });
        }
        self.ready.retain(|id| self.connections.contains(*id));
        self.touched.retain(|id| self.connections.contains(*id));
        self.tally.add(Counter::MovedConnections, departures.len());
        for message in self.cores.order.relocate(self.number, departures) {
            self.read_message(message, sockets);
        }
    }

    #[inline(never)]
    pub(super) fn take_in(&mut self, arrival: Box<dyn Any + Send>, sockets: &mut impl Sockets) {
        let arrival = arrival.downcast::<(Connection, ReleasedSocket, i64)>();
        let (mut connection, socket, micros) = *arrival.expect("a core has sent it");
        // This turn may have begun before a time that the client has seen.
        self.micros = self.micros.max(micros);
        (connection.is_touched, connection.is_reading) = (false, true);
        if connection.intake == Intake::Queued {
            connection.intake = Intake::Pending;
        }
        let client = connection.client.id;
        let id = self.connections.insert(connection);
        self.by_client.insert(client, id);
        sockets.attach(id, socket);
        self.resume(id);
    }
}
