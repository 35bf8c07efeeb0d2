//! What a node knows of the topology, and keeps in `cluster-config-file`. It never goes back: where
//! etcd has lost a record or has an older one, the node's stands, and is put back.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use super::change::TopologyDraft;
use super::mirror::Mirror;
use super::node::{Id, Node};
use super::view::Nodes;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SavedState {
    pub(super) me: Id,
    /// The latest record of each node under the cluster's name.
    pub(super) records: Nodes,
    /// etcd's `version` when it last had them all. It dates the records that have no stamp.
    pub(super) version: i64,
    /// How many lineages this node has begun.
    pub(super) runs: u32,
}

impl SavedState {
    /// That of a new node.
    pub(super) fn new(mut node: Node) -> Self {
        node.stamp = 1;
        Self {
            me: node.id,
            records: Nodes::from([(node.id, Arc::new(node))]),
            version: 0,
            runs: 0,
        }
    }

    /// Takes etcd's newer records. Returns those that etcd lacks, with other clusters' first.
    pub(super) fn learn(&mut self, mirror: &Mirror) -> Vec<Arc<Node>> {
        for (id, (node, revision)) in &mirror.nodes {
            let known = self.records.entry(*id).or_insert_with(|| node.clone());
            let is_newer = match node.stamp {
                0 => node.epoch >= known.epoch && (known.stamp == 0 || *revision > self.version),
                _ => node.rank() >= known.rank(),
            };
            if is_newer {
                known.clone_from(node);
            }
        }
        let stored = |node: &Node| mirror.nodes.get(&node.id).map(|(stored, _)| stored);
        let is_lost = |node: &&Arc<Node>| {
            stored(node).is_none_or(|stored| !Arc::ptr_eq(stored, node) && stored != *node)
        };
        let mut lost: Vec<_> = self.records.values().filter(is_lost).cloned().collect();
        let group = self.records[&self.me].group;
        // An operator may delete the record of a node that has been forgotten.
        if (lost.iter()).all(|node| node.group != group && stored(node).is_none()) {
            for node in lost.drain(..) {
                self.records.remove(&node.id);
            }
            self.version = mirror.version;
        }
        lost.sort_by_key(|node| node.group == group);
        lost
    }

    /// All records, with this node's cluster made consistent.
    pub(super) fn topology(&self) -> Nodes {
        let mut draft = TopologyDraft {
            nodes: self.records.clone(),
            me: self.me,
            alive: &BTreeMap::new(),
            position: None,
            rng: Rng::with_seed(0),
        };
        draft.reconcile();
        draft.nodes
    }
}
