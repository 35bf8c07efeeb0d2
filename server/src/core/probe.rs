//! What the simulator does to a core, beyond what a socket driver can.

use super::Core;
use super::connection::MAX_UNSENT;
use crate::order::ConnectionId;

impl Core {
    /// As if the client had left as much unread as it may.
    pub(crate) fn congest(&mut self, id: ConnectionId) {
        self.connections[id].sending = MAX_UNSENT;
    }

    pub(crate) fn is_reading(&self, id: ConnectionId) -> bool {
        self.connections[id].is_reading
    }

    pub(crate) fn batches_in_flight(&self) -> usize {
        self.origin.in_flight.len()
    }

    /// Ends a connection's wait as its timeout would, and tells whether it had one.
    pub(crate) fn time_out(&mut self, id: ConnectionId) -> bool {
        let is_waiting = self.connections[id].wait().is_some();
        if is_waiting {
            self.cancel_wait(id);
        }
        is_waiting
    }

    pub(crate) fn forget_timeouts(&mut self) {
        self.timers.clear();
    }
}
