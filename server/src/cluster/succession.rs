//! The changes that make a node a replica or a primary.

use std::collections::BTreeMap;
use std::sync::Arc;

use tessera_shard::{CommandError, CommandResult};

use super::change::{TopologyDraft, refuse};
use super::election::Vacancy;
use super::node::Id;

/// The forms of CLUSTER FAILOVER.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailoverMode {
    Plain,
    Force,
    Takeover,
}

impl TopologyDraft<'_> {
    pub(super) fn replicate(&mut self, name: &[u8], has_keys: bool) -> CommandResult {
        let me = self.myself();
        let Some(primary) = self.members().find(|node| node.id.as_ref() == name) else {
            return Err(CommandError::echoing("ERR Unknown node ", name, ""));
        };
        if primary.id == me.id {
            return refuse("ERR Can't replicate myself");
        } else if primary.primary.is_some() {
            return refuse("ERR I can only replicate a master, not a replica.");
        } else if me.primary.is_none() && (has_keys || !me.slots.is_empty()) {
            return refuse(
                "ERR To set a master the node must be empty and without assigned slots.",
            );
        }
        if me.primary != Some(primary.id) {
            let primary = primary.id;
            self.call_off_moves(self.me);
            for id in self.replicas(self.me).into_iter().chain([self.me]) {
                self.attach(id, primary);
            }
        }
        Ok(())
    }

    /// Only TAKEOVER is an edit. The control thread sees to the others afterwards.
    pub(super) fn fail_over(&mut self, mode: FailoverMode) -> CommandResult {
        let Some(primary) = self.myself().primary else {
            return refuse("ERR You should send CLUSTER FAILOVER to a replica");
        };
        let vacancy = Vacancy::of(self.alive.get(&primary).map(|alive| alive.status));
        match mode {
            _ if !self.nodes.contains_key(&primary) => {
                return refuse("ERR I'm a replica but my master is unknown to me");
            }
            FailoverMode::Takeover => self.promote(self.me),
            FailoverMode::Plain if vacancy.is_some() => {
                return refuse("ERR Master is down or failed, please use CLUSTER FAILOVER FORCE");
            }
            FailoverMode::Force
                if vacancy == Some(Vacancy::Lapsed) && !self.myself().is_enlisted =>
            {
                return refuse(
                    "ERR The master has not heard of this replica and may be serving. If it is not, use CLUSTER FAILOVER TAKEOVER",
                );
            }
            _ => {}
        }
        Ok(())
    }

    /// Has a replica and its primary change places.
    pub(super) fn promote(&mut self, heir: Id) {
        let old = self.nodes[&heir].primary.expect("the heir is a replica");
        let record = self.nodes[&old].clone();
        let node = self.edit(heir);
        (node.primary, node.is_enlisted, node.is_behind) = (None, false, false);
        node.slots.clone_from(&record.slots);
        node.migrating.clone_from(&record.migrating);
        node.importing.clone_from(&record.importing);
        node.imports_since = record.imports_since;
        self.bump_epoch(heir);
        for sibling in self.replicas(old) {
            // The heir serves nothing before it has seen this.
            let node = self.edit(sibling);
            (node.primary, node.is_enlisted) = (Some(heir), true);
        }
        self.depose(old, heir);
    }

    /// Records from before and after a loss in etcd may not fit together. This leaves each shard with
    /// the primary that has the highest epoch, and each slot with one owner.
    pub(super) fn reconcile(&mut self) {
        let mut primaries = BTreeMap::<Id, (_, Id)>::new();
        for node in self.members().filter(|node| node.primary.is_none()) {
            let claim = (node.rank(), node.id);
            let best = primaries.entry(node.shard).or_insert(claim);
            *best = claim.max(*best);
        }
        let astray = self.members().filter_map(|node| {
            let (_, primary) = *primaries.get(&node.shard)?;
            (node.primary.unwrap_or(node.id) != primary).then_some((node.id, primary))
        });
        for (id, primary) in astray.collect::<Vec<_>>() {
            self.depose(id, primary);
        }
        self.settle_claims();
    }

    fn depose(&mut self, old: Id, heir: Id) {
        self.attach(old, heir);
        for node in self.nodes.values_mut().filter(|node| node.moves_with(old)) {
            let node = Arc::make_mut(node);
            let peers = node
                .migrating
                .values_mut()
                .chain(node.importing.values_mut());
            peers
                .filter(|peer| **peer == old)
                .for_each(|peer| *peer = heir);
        }
    }

    /// Makes primaries without slots of a node's replicas.
    pub(super) fn release_replicas(&mut self, primary: Id) {
        for id in self.replicas(primary) {
            let shard = Id::drawn(&mut self.rng);
            let node = self.edit(id);
            (node.primary, node.shard) = (None, shard);
            (node.is_enlisted, node.is_behind) = (false, false);
        }
    }

    fn replicas(&self, primary: Id) -> Vec<Id> {
        let replicas = self
            .nodes
            .values()
            .filter(|node| node.primary == Some(primary));
        replicas.map(|node| node.id).collect()
    }

    fn attach(&mut self, id: Id, primary: Id) {
        let shard = self.nodes[&primary].shard;
        let node = self.edit(id);
        (node.primary, node.shard) = (Some(primary), shard);
        (node.is_enlisted, node.is_behind) = (false, false);
        node.slots = Default::default();
        node.migrating.clear();
        node.importing.clear();
    }
}
