//! What a connection is sent apart from the replies of its batches.

use std::sync::Arc;

use tessera_shard::{ClientId, Invalidation};

/// The keys that one invalidation names; `None` stands for all.
pub(crate) type StaleKeys = Option<Vec<Box<[u8]>>>;

/// A push for one connection.
pub(crate) enum Notice {
    Message(Arc<[u8]>),
    /// Of keys that this connection tracks.
    Invalidations(Vec<Invalidation>),
    Flush,
    /// Of keys that this other client tracks.
    Redirected(ClientId, StaleKeys),
    /// A redirected invalidation has found this client gone.
    RedirectBroken(ClientId),
    /// Lines for a monitor.
    MonitorLines(Arc<Vec<u8>>),
    /// The slot of this shard channel has left the node.
    ChannelMoved(Box<[u8]>),
    /// The reply that a `Promise` stood for.
    Answer(Vec<u8>),
    /// The connection closes after the replies so far.
    Close,
}
