//! The copy of the cluster's keys that a watch keeps current. docs/cluster-design.md describes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::node::{Id, Node};
use super::status::{NodeNote, NodeStatus};
use super::wire::{Put, StoredKey};

pub(super) const VERSION: &str = "version";

pub(super) const ALIVE: &str = "alive/";

pub(super) fn alive_key(id: Id) -> String {
    format!("{ALIVE}{id}")
}

/// The puts of a node's status and note.
pub(super) fn status_puts(id: Id, (status, note): (NodeStatus, NodeNote), lease: i64) -> Vec<Put> {
    let pairs = [
        (alive_key(id), status.to_string()),
        (format!("notes/{id}"), note.to_string()),
    ];
    Vec::from(pairs.map(|(key, value)| Put { key, value, lease }))
}

/// The puts of a change.
pub(super) fn record_puts(records: &[Arc<Node>]) -> Vec<Put> {
    let pairs = (records.iter()).map(|node| (format!("nodes/{}", node.id), node.to_string()));
    let pairs = pairs.chain([(VERSION.into(), String::new())]);
    let lease = 0;
    pairs
        .map(|(key, value)| Put { key, value, lease })
        .collect()
}

/// A node's `alive` key.
#[derive(Clone, Copy)]
pub(super) struct AliveKey {
    /// When it was last written.
    pub(super) revision: i64,
    pub(super) lease: i64,
    pub(super) status: NodeStatus,
    pub(super) note: Option<NodeNote>,
}

impl AliveKey {
    /// Whether the node may be serving as a primary, on this lease.
    pub(super) fn claims_lead(&self) -> bool {
        self.status == NodeStatus::Present && self.note.is_some_and(|note| note.follows.is_none())
    }
}

#[derive(Default)]
pub(super) struct Mirror {
    /// The revision of the last change to any record.
    pub(super) version: i64,
    /// That of the last change to any key.
    pub(super) revision: i64,
    /// Each with the revision of its last change.
    pub(super) nodes: BTreeMap<Id, (Arc<Node>, i64)>,
    /// The nodes that hold a lease.
    pub(super) alive: BTreeMap<Id, AliveKey>,
}

/// What some pairs have changed.
#[derive(Default)]
pub(super) struct Difference {
    pub(super) has_records: bool,
    /// Someone has deleted the cluster's keys.
    pub(super) is_wipe: bool,
}

impl Mirror {
    pub(super) fn status(&self, id: Id) -> Option<NodeStatus> {
        self.alive.get(&id).map(|alive| alive.status)
    }

    /// When a node's `alive` key was last written, or 0 if it is absent.
    pub(super) fn revision_of(&self, id: Id) -> i64 {
        self.alive.get(&id).map_or(0, |alive| alive.revision)
    }

    /// The condition that a node's `alive` key is as it is here, or absent as it is here.
    pub(super) fn alive_key_is_unchanged(&self, id: Id) -> (String, i64) {
        (alive_key(id), self.revision_of(id))
    }

    /// A note follows its status, in a listing as in a transaction.
    pub(super) fn apply(&mut self, pairs: &[StoredKey]) -> Difference {
        let mut difference = Difference::default();
        for pair in pairs {
            let (kind, id) = pair.key.split_once('/').unwrap_or((&pair.key, ""));
            let (revision, lease) = (pair.revision, pair.lease);
            self.revision = self.revision.max(revision);
            match (kind, Id::parse(id.as_bytes()), &pair.value) {
                (VERSION, _, Some(_)) => self.version = revision,
                (VERSION, _, None) => (self.version, difference.is_wipe) = (0, true),
                ("nodes", Some(id), value) => {
                    difference.has_records = true;
                    self.nodes.remove(&id);
                    match value.as_deref().map(str::parse::<Node>) {
                        Some(Ok(node)) if node.id == id => {
                            self.nodes.insert(id, (Arc::new(node), revision));
                        }
                        Some(_) => tracing::warn!("The record of node {id} in etcd is damaged"),
                        None => {}
                    }
                }
                ("alive", Some(id), Some(value)) => {
                    // A later release may have more to say.
                    let (status, note) = (
                        NodeStatus::parse(value).unwrap_or(NodeStatus::Present),
                        None,
                    );
                    let alive = AliveKey {
                        revision,
                        lease,
                        status,
                        note,
                    };
                    self.alive.insert(id, alive);
                }
                ("alive", Some(id), None) => _ = self.alive.remove(&id),
                ("notes", Some(id), Some(value)) => {
                    if let Some(alive) =
                        self.alive.get_mut(&id).filter(|it| it.revision == revision)
                    {
                        alive.note = Some(NodeNote::parse(value));
                    }
                }
                _ => {}
            }
        }
        difference
    }
}
