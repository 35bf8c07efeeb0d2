//! The cluster as this node knows it at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tessera_protocol::SLOTS;
use tessera_shard::{Route, Routes};

use super::node::{Id, Node};
use super::tenure::Halt;
use crate::config::cluster::Settings;

/// Records by their nodes' ids.
pub(super) type Nodes = BTreeMap<Id, Arc<Node>>;

#[derive(PartialEq)]
pub(crate) struct View {
    pub(crate) myself: Arc<Node>,
    /// With this node.
    pub(crate) members: Nodes,
    /// The members that have no lease, or wait for their replicas after a restart, and do not serve.
    pub(crate) failed: BTreeSet<Id>,
    /// The replicas that have yet to get their primaries' data, and that clients should not read.
    pub(crate) syncing: BTreeSet<Id>,
    /// This node's replicas that a move of keys need not wait for, since they cannot take over.
    pub(crate) behind: BTreeSet<Id>,
    /// This node became a primary with data from before its imports began.
    pub(super) has_stale_imports: bool,
    /// It is a replica, or has heard from etcd since it started. Until then its slots may be another's.
    pub(super) is_confirmed: bool,
}

impl View {
    pub(crate) fn current_epoch(&self) -> u64 {
        (self.members.values().map(|node| node.epoch).max()).unwrap_or(0)
    }

    pub(crate) fn replicas(&self, primary: Id) -> impl Iterator<Item = &Arc<Node>> {
        (self.members.values()).filter(move |node| node.primary == Some(primary))
    }

    pub(super) fn others(&self) -> impl Iterator<Item = &Node> {
        (self.members.values().map(|node| &**node)).filter(|node| node.id != self.myself.id)
    }

    /// How many slots have an owner, and how many of those a failed one.
    pub(crate) fn coverage(&self) -> (usize, usize) {
        let slots = |id: &Id| self.members[id].slots.len();
        (
            self.members.keys().map(slots).sum(),
            self.failed.iter().map(slots).sum(),
        )
    }

    pub(crate) fn is_down(&self, settings: &Settings) -> bool {
        let (assigned, failed) = self.coverage();
        !self.is_confirmed
            || assigned == 0
            || (settings.require_full_coverage && assigned - failed < SLOTS)
    }

    /// `arriving` are slots that this node serves already, if it is importing them.
    pub(super) fn routes(
        &self,
        settings: &Settings,
        arriving: &[u16],
        halt: Option<Halt>,
    ) -> Routes {
        let (me, mut by_slot) = (&self.myself, vec![Route::Unassigned; SLOTS]);
        let numbers: BTreeMap<Id, u16> = self.members.keys().copied().zip(0..).collect();
        for (node, owner) in self.members.values().zip(0..) {
            for slot in &node.slots {
                by_slot[usize::from(*slot)] = if node.id == me.id {
                    let target = me.migrating.get(slot).and_then(|id| numbers.get(id));
                    target.map_or(Route::Here, |&target| Route::Migrating { target })
                } else if me.importing.contains_key(slot) {
                    match arriving.contains(slot) {
                        true => Route::Here,
                        false => Route::Importing { owner },
                    }
                } else if me.primary == Some(node.id) {
                    Route::Replicated { owner }
                } else {
                    Route::Elsewhere { owner }
                };
            }
        }
        let endpoints = self.members.values().map(|node| {
            let host = settings
                .endpoint(&node.address.ip, &node.address.hostname)
                .unwrap_or_default();
            format!("{host}:{}", node.address.port).into()
        });
        let outage = (self.is_down(settings) || halt.is_some())
            .then(|| settings.outage(halt.map(Halt::reason)));
        Routes::new(by_slot, endpoints.collect(), outage)
    }
}
