//! What the control plane asks of etcd, and what it hears back. Keys are given without the
//! cluster's prefix.

/// A key as it is, or as it has just become.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct StoredKey {
    pub(super) key: String,
    /// Absent for a deletion.
    pub(super) value: Option<String>,
    /// That of its last change.
    pub(super) revision: i64,
    /// Zero for none.
    pub(super) lease: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Put {
    pub(super) key: String,
    pub(super) value: String,
    /// Zero for none.
    pub(super) lease: i64,
}

/// Of `Renew`, and of all the others together, one at a time is under way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum EtcdCall {
    Grant {
        seconds: u64,
    },
    Renew {
        lease: i64,
    },
    /// Makes the puts if each of the keys has the given revision, which is zero for an absent one.
    Commit {
        conditions: Vec<(String, i64)>,
        puts: Vec<Put>,
    },
    /// A linearizable read of one key's revision.
    Revision {
        key: String,
    },
}

/// What one session with one member brings. Every call gets its answer, `Refused` or `Broken`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum EtcdReport {
    /// It comes first: all keys, by a linearizable read at this revision.
    Listing {
        revision: i64,
        pairs: Vec<StoredKey>,
    },
    /// Whole transactions, in order and without gaps since the listing.
    Changes(Vec<StoredKey>),
    Granted {
        lease: i64,
        seconds: u64,
    },
    /// Zero seconds for a lease that has lapsed.
    Renewed {
        seconds: u64,
        /// The lease still had a node's `alive` key afterwards.
        has_alive_key: bool,
    },
    /// Absent if a condition did not hold.
    Committed {
        revision: Option<i64>,
    },
    Revision(i64),
    /// etcd has answered a call other than `Renew` with an error, such as that of a full quota. The
    /// call may have taken effect, but cannot do so later. The session goes on.
    Refused(String),
    /// It comes last. A call that was under way may still take effect.
    Broken {
        cause: String,
        /// The attempt may have cost etcd work, as a login does, so the next should wait longer.
        is_costly: bool,
    },
}
