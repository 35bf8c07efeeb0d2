//! What a replica says of itself before it asks for the stream.

use tessera_shard::Dialect;

/// What REPLCONF has said about a connection.
#[derive(Clone, Default)]
pub(crate) struct Greeting {
    pub(crate) port: i64,
    pub(crate) ip: Option<String>,
    /// Its id, if it is a member of this node's cluster.
    pub(crate) node: Option<Box<[u8]>>,
    pub(crate) has_version: bool,
    pub(crate) is_tessera: bool,
    pub(crate) takes_end_mark: bool,
    pub(crate) takes_new_id: bool,
    pub(crate) wants_only_snapshot: bool,
    pub(crate) filter: SnapshotFilter,
}

impl Greeting {
    /// Redis tells no version. Tessera does, to get all that a Valkey primary has.
    pub(crate) fn dialect(&self) -> Dialect {
        match self.has_version && !self.is_tessera {
            true => Dialect::Valkey,
            false => Dialect::Redis,
        }
    }
}

/// What a snapshot is to hold.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum SnapshotFilter {
    #[default]
    Everything,
    Functions,
    Nothing,
}
