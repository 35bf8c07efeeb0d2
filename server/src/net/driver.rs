//! What a core's thread needs of the kernel's interface to sockets.

use std::io;

use socket2::Socket;
use tessera_protocol::Output;
use tessera_shard::Millis;

use super::inflow::Inflow;
use crate::order::ConnectionId;

/// The most pieces of an output that one system call is given.
pub(super) const MAX_PIECES: usize = 64;

pub(super) enum Event {
    /// The inflow has the bytes.
    Received(ConnectionId),
    InputEnded(ConnectionId),
    /// So many more bytes are sent. The buffer comes back when all of it is.
    Sent(ConnectionId, usize, Option<Vec<u8>>),
    SendFailed(ConnectionId),
    /// The last event of a socket.
    Closed(ConnectionId),
    /// A socket that is being released may be ready for `detach`.
    Quiet(ConnectionId),
    Timer,
    /// The waker, or the driver's own affairs.
    Other,
}

pub(super) trait Driver {
    /// Takes a socket, and starts to read it.
    fn attach(&mut self, id: ConnectionId, socket: Socket);
    fn socket(&self, id: ConnectionId) -> &Socket;
    /// Sends all of it. There is one send at a time.
    ///
    /// A send that ends at once does not end the next wait, which saves a turn for each reply.
    fn send(&mut self, id: ConnectionId, output: Output);
    /// Makes the sends so far end the next wait.
    fn hurry(&mut self);
    fn set_reading(&mut self, id: ConnectionId, is_reading: bool);
    fn close(&mut self, id: ConnectionId);
    /// Stops reading, so that the socket can go to another driver.
    fn release(&mut self, id: ConnectionId);
    /// Gives up a socket that is being released, if nothing is under way on it.
    fn detach(&mut self, id: ConnectionId) -> Option<Socket>;
    /// Gathers events. Given a deadline and the present time, it waits for one until then.
    fn gather(&mut self, wait: Option<(Millis, Millis)>) -> io::Result<()>;
    fn next_event(&mut self, inflow: &mut impl Inflow) -> Option<Event>;
    /// If the core is quiet, frees the buffers that hold nothing. Returns the bytes that it keeps.
    fn trim_spares(&mut self, is_quiet: bool) -> usize;
}

/// The place of a connection in a table that grows as needed.
pub(super) fn place<T>(table: &mut Vec<Option<T>>, id: ConnectionId) -> &mut Option<T> {
    if table.len() <= id {
        table.resize_with(id + 1, || None);
    }
    &mut table[id]
}
