//! The cluster as this node knows it at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use tessera_protocol::SLOTS;
use tessera_shard::{Route, Routes};

use super::node::{Id, Node};
use super::tenure::Halt;
use crate::config::cluster::Settings;

/// Records by their nodes' ids.
pub(super) type Nodes = BTreeMap<Id, Arc<Node>>;

/// What a node puts into force just before it commits it. The source of a slot may hear of the change
/// first, and the two would otherwise send clients to each other.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Foregone {
    /// Slots that it is importing, and serves already.
    pub(super) arriving: Vec<u16>,
    /// Slots that it imports already.
    pub(super) opening: Vec<u16>,
}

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
    /// It is a replica, or has announced itself in etcd since it started. Until then it may gain or lose slots.
    pub(super) is_confirmed: bool,
}

impl View {
    /// This node's primary, or else itself.
    pub(crate) fn head(&self) -> &Node {
        let primary = (self.myself.primary).and_then(|id| self.members.get(&id));
        primary.unwrap_or(&self.myself)
    }

    pub(crate) fn current_epoch(&self) -> u64 {
        (self.members.values().map(|node| node.epoch).max()).unwrap_or(0)
    }

    /// A replica shows its primary's.
    pub(crate) fn epoch_of(&self, node: &Node) -> u64 {
        (node.primary.and_then(|id| self.members.get(&id))).map_or(node.epoch, |it| it.epoch)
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

    /// The stamp of the last change that it has.
    pub(super) fn stamp(&self) -> u64 {
        (self.members.values().map(|node| node.stamp).max()).unwrap_or(0)
    }

    pub(super) fn routes(
        &self,
        settings: &Settings,
        ahead: &Foregone,
        halt: Option<Halt>,
    ) -> Routes {
        let (me, mut by_slot) = (&self.myself, vec![Route::Unassigned; SLOTS]);
        let numbers: BTreeMap<Id, u16> = self.members.keys().copied().zip(0..).collect();
        for (node, owner) in self.members.values().zip(0..) {
            let route = match node.id {
                id if id == me.id => Route::Here,
                id if me.primary == Some(id) => Route::Replicated { owner },
                _ => Route::Elsewhere { owner },
            };
            for (first, last) in node.slots.ranges().map(RangeInclusive::into_inner) {
                by_slot[first.into()..=last.into()].fill(route);
            }
        }
        for (slot, target) in &me.migrating {
            let route = &mut by_slot[usize::from(*slot)];
            if let (Route::Here, Some(&target)) = (*route, numbers.get(target)) {
                *route = Route::Migrating { target };
            }
        }
        for slot in me.importing.keys().chain(&ahead.opening) {
            let route = &mut by_slot[usize::from(*slot)];
            if let Route::Elsewhere { owner } = *route {
                *route = match ahead.arriving.contains(slot) {
                    true => Route::Here,
                    false => Route::Importing { owner },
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
