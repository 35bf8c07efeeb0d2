//! Sends the replication stream to the replicas among a core's connections.

use tessera_shard::ClientId;

use super::connection::{Life, Outlet};
use super::{Core, Sockets};
use crate::diagnosis::Counter;
use crate::order::ConnectionId;

/// What a core does after a pull.
#[derive(PartialEq, Eq)]
pub(crate) enum FeedProgress {
    /// Pull again once the bytes are sent.
    More,
    Waiting,
    /// Close the connection once the bytes are sent.
    Finished,
}

/// What a core asks of replication.
pub(crate) trait ReplicaFeed: Sync {
    /// Adds a replica's next bytes to its output.
    fn pull(&'static self, client: ClientId, out: &mut Vec<u8>) -> FeedProgress;
    /// A client is gone, which may be a replica or the link to the primary.
    fn disconnected(&'static self, client: ClientId);
}

impl Core {
    /// Gives a replica's connection its next bytes, once it has sent all others.
    #[cold]
    pub(super) fn feed_replica(&mut self, id: ConnectionId, sockets: &mut impl Sockets) {
        let (cores, connection) = (self.cores, &mut self.connections[id]);
        let client = connection.client.id;
        let is_fed = connection.outlet == Outlet::Stream;
        if is_fed && !connection.output.is_empty() && connection.life < Life::Dead {
            tracing::warn!("Closed replica {client}, since a reply would spoil its stream");
            return connection.advance_to(Life::Dead);
        }
        // The replies to what it sent before its request come first.
        let is_early = !is_fed && connection.is_in_flight();
        if connection.unsent() > 0
            || connection.life != Life::Open
            || is_early
            || connection.outlet == Outlet::Failed
        {
            return;
        }
        connection.outlet = Outlet::Stream;
        let output = self.output(id);
        let (progress, len) = (cores.replicas.pull(client, output), output.len());
        self.tally.add(Counter::ReplicationOutputBytes, len);
        match progress {
            FeedProgress::More => sockets.hurry(),
            FeedProgress::Waiting => {}
            FeedProgress::Finished => self.connections[id].advance_to(Life::Closing),
        }
    }
}
