//! Changes of the topology, as pure edits of the records. What they alter becomes one etcd
//! transaction, and if another node was quicker they are made again on the newer records.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use tessera_shard::{CommandError, CommandResult};

use super::mirror::AliveKey;
use super::node::{Id, Node};
use super::position::DataPosition;
use super::slot_set::SlotSet;
use super::succession::FailoverMode;
use super::view::Nodes;

/// A node's id as a client gave it.
type Name = Box<[u8]>;

#[derive(Debug)]
pub(crate) enum Change {
    AddSlots(SlotSet),
    DeleteSlots(SlotSet),
    FlushSlots,
    Migrate(u16, Name),
    Import(u16, Name),
    /// As `Import`, and the source begins to migrate the slot in the same transaction.
    Open(u16, Name),
    Stabilize(u16),
    /// As `Stabilize` at both ends, for a slot that `Open` has opened.
    Close(u16),
    Assign {
        slot: u16,
        owner: Name,
        /// This node has keys of the slot.
        has_keys: bool,
    },
    Meet(String, u16),
    Forget(Name),
    Replicate {
        primary: Name,
        has_keys: bool,
    },
    Failover(FailoverMode),
    Reset {
        is_hard: bool,
        has_keys: bool,
    },
    SetEpoch(u64),
    BumpEpoch,
    SaveConfig,
    /// Alters nothing. Like any change, it is answered once this node has all earlier ones.
    Refresh,
    /// The same, and is answered with the terms for a handoff to this node.
    Quote(Id),
    HandOff(Handoff),
    /// Spoils the terms of any handoff to this node that has yet to be made.
    Renounce,
}

/// Gives slots to the target of an atomic migration.
#[derive(Debug)]
pub(crate) struct Handoff {
    pub(crate) slots: SlotSet,
    pub(crate) target: Id,
    /// As they were before the target sealed its copies. They change if either end restarts, is
    /// replaced or has its record changed, which is whenever the target may have dropped those.
    pub(crate) terms: String,
}

/// All records under the cluster's name, as this node edits them.
pub(super) struct TopologyDraft<'a> {
    pub(super) nodes: Nodes,
    pub(super) me: Id,
    pub(super) alive: &'a BTreeMap<Id, AliveKey>,
    /// This node's, if it leads.
    pub(super) position: Option<DataPosition>,
    /// For the ids of new groups and shards.
    pub(super) rng: Rng,
}

pub(super) fn refuse<T>(text: impl Into<String>) -> CommandResult<T> {
    Err(text.into().into())
}

impl TopologyDraft<'_> {
    /// The records that differ from `stored`, with the stamp of this change.
    pub(super) fn changed(self, stored: &Nodes) -> Vec<Arc<Node>> {
        let stamp = stored.values().map(|node| node.stamp).max().unwrap_or(0);
        let mut changed: Vec<_> = (self.nodes.into_values())
            .filter(|node| stored.get(&node.id) != Some(node))
            .collect();
        for node in &mut changed {
            let node = Arc::make_mut(node);
            node.stamp = stamp.saturating_add(1);
            node.imports_since.take_if(|_| node.importing.is_empty());
        }
        changed
    }

    /// Returns the reply's text. A change that fails has altered nothing.
    pub(super) fn apply(&mut self, change: &Change) -> CommandResult<String> {
        let is_replica = self.myself().primary.is_some();
        match change {
            Change::AddSlots(_) if is_replica => return refuse("ERR A replica cannot have slots"),
            Change::Migrate(..)
            | Change::Import(..)
            | Change::Open(..)
            | Change::Stabilize(_)
            | Change::Close(_)
            | Change::Assign { .. }
                if is_replica =>
            {
                return refuse("ERR Please use SETSLOT only with masters.");
            }
            Change::Reset { has_keys: true, .. } if !is_replica => {
                return refuse(
                    "ERR CLUSTER RESET can't be called with master nodes containing keys",
                );
            }
            Change::Replicate { primary, has_keys } => self.replicate(primary, *has_keys)?,
            Change::Failover(mode) => self.fail_over(*mode)?,
            Change::AddSlots(slots) => self.add_slots(slots)?,
            Change::DeleteSlots(slots) => self.delete_slots(slots)?,
            Change::FlushSlots => self.delete_slots(&self.myself().slots.clone())?,
            Change::Migrate(slot, target) => {
                if !self.myself().slots.contains(slot) {
                    return refuse(format!("ERR I'm not the owner of hash slot {slot}"));
                }
                let target = self.primary(target, "ERR I don't know about node ")?;
                self.edit(self.me).migrating.insert(*slot, target);
            }
            Change::Import(slot, source) | Change::Open(slot, source) => {
                if self.myself().slots.contains(slot) {
                    return refuse(format!("ERR I'm already the owner of hash slot {slot}"));
                }
                let source = self.primary(source, "ERR I don't know about node ")?;
                let (position, me) = (self.position, self.edit(self.me));
                if me.importing.is_empty() {
                    me.imports_since = position;
                }
                me.importing.insert(*slot, source);
                if matches!(change, Change::Open(..)) && self.nodes[&source].slots.contains(slot) {
                    let target = self.me;
                    self.edit(source).migrating.entry(*slot).or_insert(target);
                }
            }
            Change::Stabilize(slot) | Change::Close(slot) => {
                let me = self.edit(self.me);
                me.migrating.remove(slot);
                let source = (me.importing.remove(slot)).filter(|source| {
                    let target = self.nodes.get(source).and_then(|it| it.migrating.get(slot));
                    matches!(change, Change::Close(_)) && target == Some(&self.me)
                });
                source.inspect(|source| _ = self.edit(*source).migrating.remove(slot));
            }
            Change::Assign {
                slot,
                owner,
                has_keys,
            } => self.assign(*slot, owner, *has_keys)?,
            Change::Meet(ip, port) => self.meet(ip, *port)?,
            Change::Forget(name) => self.forget(name)?,
            Change::Reset { .. } => self.expel(self.me),
            Change::SetEpoch(epoch) => self.set_epoch(*epoch)?,
            Change::BumpEpoch => {
                let is_bumped = self.bump_epoch(self.me);
                let word = if is_bumped { "BUMPED" } else { "STILL" };
                return Ok(format!("{word} {}", self.myself().epoch));
            }
            Change::SaveConfig | Change::Refresh => {}
            Change::Quote(target) => return self.terms(*target),
            Change::HandOff(handoff) => self.hand_off(handoff)?,
            Change::Renounce => self.edit(self.me).stamp ^= 1,
        }
        Ok("OK".into())
    }

    pub(super) fn myself(&self) -> &Node {
        &self.nodes[&self.me]
    }

    pub(super) fn edit(&mut self, id: Id) -> &mut Node {
        Arc::make_mut(self.nodes.get_mut(&id).expect("the node has a record"))
    }

    fn group(&self, group: Id) -> impl Iterator<Item = &Node> {
        (self.nodes.values().map(|node| &**node)).filter(move |node| node.group == group)
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Node> {
        self.group(self.myself().group)
    }

    fn primary(&self, name: &[u8], if_unknown: &str) -> CommandResult<Id> {
        match self.members().find(|node| node.id.as_ref() == name) {
            None => Err(CommandError::echoing(if_unknown, name, "")),
            Some(node) if node.primary.is_some() => refuse("ERR Target node is not a master"),
            Some(node) => Ok(node.id),
        }
    }

    fn give(&mut self, slots: &SlotSet, owner: Id) {
        let node = self.edit(owner);
        node.slots.add_all(slots);
        node.importing.retain(|slot, _| !slots.contains(slot));
    }

    fn take(&mut self, slots: &SlotSet, owner: Id) {
        let node = self.edit(owner);
        node.slots.remove_all(slots);
        node.migrating.retain(|slot, _| !slots.contains(slot));
    }

    /// Each member that has some of the slots, with those.
    fn shares(&self, slots: &SlotSet) -> Vec<(Id, SlotSet)> {
        let shares = (self.members()).map(|node| (node.id, node.slots.intersection(slots)));
        shares.filter(|(_, share)| !share.is_empty()).collect()
    }

    fn add_slots(&mut self, slots: &SlotSet) -> CommandResult {
        let shares = self.shares(slots);
        if let Some(slot) = (shares.iter().filter_map(|(_, it)| it.iter().next())).min() {
            return refuse(format!("ERR Slot {slot} is already busy"));
        }
        self.give(slots, self.me);
        Ok(())
    }

    fn delete_slots(&mut self, slots: &SlotSet) -> CommandResult {
        let (shares, mut free) = (self.shares(slots), slots.clone());
        shares.iter().for_each(|(_, share)| free.remove_all(share));
        if let Some(slot) = free.iter().next() {
            return refuse(format!("ERR Slot {slot} is already unassigned"));
        }
        (shares.iter()).for_each(|(owner, share)| self.take(share, *owner));
        Ok(())
    }

    fn assign(&mut self, slot: u16, name: &[u8], has_keys: bool) -> CommandResult {
        let new = self.primary(name, "ERR Unknown node ")?;
        let old = (self.members().find(|node| node.slots.contains(&slot))).map(|node| node.id);
        if old == Some(self.me) && new != self.me && has_keys {
            return refuse(format!(
                "ERR Can't assign hashslot {slot} to a different node while I still hold keys for this hash slot."
            ));
        }
        if old != Some(new) {
            old.inspect(|old| self.take(&slot.into(), *old));
            self.give(&slot.into(), new);
            self.bump_epoch(new);
        } else if new == self.me && !has_keys {
            self.edit(self.me).migrating.remove(&slot);
        }
        Ok(())
    }

    fn terms(&self, target: Id) -> CommandResult<String> {
        let target = self.primary(target.as_ref(), "ERR Unknown node ")?;
        let Some(AliveKey {
            revision, lease, ..
        }) = self.alive.get(&target)
        else {
            return refuse("ERR The target holds no lease");
        };
        let ranks = [self.me, target].map(|id| self.nodes[&id].rank());
        Ok(format!("{ranks:?} {revision} {lease}"))
    }

    fn hand_off(
        &mut self,
        Handoff {
            slots,
            target,
            terms,
        }: &Handoff,
    ) -> CommandResult {
        let me = self.myself();
        if self.terms(*target)? != *terms
            || me.has_moves()
            || me.slots.intersection(slots) != *slots
        {
            return refuse("ERR The source or the target has changed during the handoff");
        }
        self.take(slots, self.me);
        self.give(slots, *target);
        self.bump_epoch(*target);
        Ok(())
    }

    /// Makes the node's epoch the highest in the cluster, and tells whether it was not.
    pub(super) fn bump_epoch(&mut self, id: Id) -> bool {
        let others = self.members().filter(|node| node.id != id);
        let highest = others.map(|node| node.epoch).max().unwrap_or(0);
        let is_behind = self.nodes[&id].epoch <= highest;
        if is_behind {
            self.edit(id).epoch = highest.saturating_add(1);
        }
        is_behind
    }

    fn set_epoch(&mut self, epoch: u64) -> CommandResult {
        if self.members().count() > 1 {
            return refuse(
                "ERR The user can assign a config epoch only when the node does not know any other node.",
            );
        } else if self.myself().epoch != 0 {
            return refuse("ERR Node config epoch is already non-zero");
        }
        self.edit(self.me).epoch = epoch;
        Ok(())
    }

    /// The smaller of the two groups joins the larger.
    fn meet(&mut self, ip: &str, port: u16) -> CommandResult {
        // A node that took over the address from one that has just died has the newer lease.
        let found = (self.nodes.values())
            .filter(|node| node.address.ip == ip && node.address.port == port)
            .filter_map(|node| Some((self.alive.get(&node.id)?.revision, node.group)))
            .max();
        let Some((_, theirs)) = found else {
            return refuse(format!(
                "ERR No running node announces {ip}:{port} under this cluster-name in this etcd"
            ));
        };
        let mut groups = [self.myself().group, theirs];
        groups.sort_by_cached_key(|group| self.group(*group).count());
        let joining: Vec<Id> = self.group(groups[0]).map(|node| node.id).collect();
        for id in joining {
            self.edit(id).group = groups[1];
        }
        self.settle_claims();
        Ok(())
    }

    /// Leaves each slot that several members claim to the one with the highest epoch.
    pub(super) fn settle_claims(&mut self) {
        let mut members: Vec<&Node> = self.members().collect();
        members.sort_by_key(|node| std::cmp::Reverse(node.rank()));
        let (mut claimed, mut lost) = (SlotSet::default(), Vec::new());
        for node in members {
            for range in node.slots.ranges() {
                if claimed.add_range(range.clone()).is_err() {
                    let taken = range.filter(|slot| claimed.add_range(*slot..=*slot).is_err());
                    lost.push((SlotSet::from_iter(taken), node.id));
                }
            }
        }
        lost.iter().for_each(|(slots, id)| self.take(slots, *id));
    }

    fn forget(&mut self, name: &[u8]) -> CommandResult {
        let me = self.myself();
        match Id::parse(name).and_then(|id| self.nodes.get(&id)) {
            None => return Err(CommandError::echoing("ERR Unknown node ", name, "")),
            Some(node) if node.id == me.id => {
                return refuse("ERR I tried hard but I can't forget myself...");
            }
            Some(node) if me.primary == Some(node.id) => {
                return refuse("ERR Can't forget my master!");
            }
            Some(node) if node.group == me.group => self.expel(node.id),
            // Tools send FORGET to every member, and the first has done it for all.
            Some(_) => {}
        }
        Ok(())
    }

    /// Leaves a node alone and without slots. Its record stays, or the node would put back the old.
    fn expel(&mut self, id: Id) {
        let ids = [(); 2].map(|()| Id::drawn(&mut self.rng));
        let node = self.edit(id);
        *node = Node {
            epoch: node.epoch,
            term: node.term,
            durability: node.durability,
            address: node.address.clone(),
            ..Node::alone(id, ids)
        };
        self.release_replicas(id);
        self.call_off_moves(id);
    }

    /// Ends the other nodes' moves of slots to and from this one.
    pub(super) fn call_off_moves(&mut self, id: Id) {
        for node in self.nodes.values_mut().filter(|node| node.moves_with(id)) {
            let node = Arc::make_mut(node);
            node.migrating.retain(|_, peer| *peer != id);
            node.importing.retain(|_, peer| *peer != id);
        }
    }
}
