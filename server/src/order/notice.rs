//! What a connection is told at no particular place in the order.

use tessera_shard::ClientId;

pub(crate) enum Notice {
    /// The reply that a `Promise` stood for.
    Answer(Vec<u8>),
    /// A redirected invalidation has found this client gone.
    RedirectBroken(ClientId),
    /// The connection closes after the replies so far.
    Close,
}
