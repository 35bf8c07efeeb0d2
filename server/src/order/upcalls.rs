//! What the order tells the layers above it.

/// What a batch means for the stream.
pub(crate) enum Addition<'a> {
    /// This server's effects, with the database that they need and the one that they leave selected.
    Own(&'a [u8], [u16; 2]),
    /// The primary's bytes, which have been applied, and the database that they leave selected.
    Applied(&'a [u8], u16),
    /// Some of the primary's commands have failed.
    Divergence,
}

/// The journal calls these in its order, under its lock.
pub(crate) trait ReplicationStream: Sync {
    /// Returns the stream's offset afterwards.
    fn extend(&'static self, addition: Addition) -> u64;

    /// The line, if any, that tells the append-only file its place in the stream. `is_first` holds for
    /// the first since the journal was cut.
    fn annotate(&self, is_first: bool) -> Vec<u8>;
}

pub(crate) trait FlushListener: Sync {
    /// FLUSHALL has run.
    fn flushed_all(&'static self);
}

pub(crate) trait MessageRelay: Sync {
    /// Takes channels and payloads to the other nodes of a cluster.
    fn relay(&self, messages: Vec<[Box<[u8]>; 2]>);
}
