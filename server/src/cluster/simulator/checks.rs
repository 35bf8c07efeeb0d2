//! The invariants.

use std::collections::BTreeMap;

use super::data::{Unconfirmed, keys_of, slot_of};
use super::{KEYS, SLOTS, World};
use crate::cluster::mirror::alive_key;
use crate::cluster::node::{Durability, Id, Node};
use crate::cluster::position::DataPosition;
use crate::cluster::saved_state::SavedState;
use crate::cluster::view::View;
use crate::cluster::wire::Put;

#[derive(Clone, Copy, Default)]
struct KeyHistory {
    /// The last write that all replicas confirmed, and whether it was a deletion.
    confirmed: Option<(u64, bool)>,
    last_deletion: u64,
    /// Its source has lost its writes during the move that is under way.
    is_unsettled: bool,
}

/// What has happened so far.
#[derive(Default)]
pub(super) struct Observations {
    pub(super) violation: Option<String>,
    /// The cluster has come up.
    pub(super) is_watching: bool,
    writes: u64,
    keys: [KeyHistory; KEYS],
    pub(super) unconfirmed: Vec<Unconfirmed>,
    /// By slot, the shard that has its keys when no move is under way.
    pub(super) owners: [usize; SLOTS as usize],
    /// By shard, how much of its history the confirmed writes need.
    needed: Vec<Option<DataPosition>>,
    /// By shard, whether a disk has lost writes.
    pub(super) is_fragile: Vec<bool>,
    /// Each node's latest record, and the highest epoch that each host has shown for it.
    ranks: BTreeMap<Id, (u64, u64)>,
    epochs: BTreeMap<(usize, Id), u64>,
    pub(super) confirmations: usize,
    pub(super) takeovers: usize,
    pub(super) moves: usize,
    pub(super) handoffs: usize,
}

impl Observations {
    pub(super) fn new(shards: usize) -> Self {
        Self {
            owners: std::array::from_fn(|slot| slot % shards),
            needed: vec![None; shards],
            is_fragile: vec![false; shards],
            ..Self::default()
        }
    }

    fn violate(&mut self, text: String) {
        self.violation.get_or_insert(text);
    }

    pub(super) fn note_write(&mut self, key: usize, is_deletion: bool) -> u64 {
        self.writes += 1;
        if is_deletion {
            self.keys[key].last_deletion = self.writes;
        }
        self.writes
    }

    pub(super) fn confirm(&mut self, key: usize, number: u64, is_deletion: bool) {
        self.confirmations += 1;
        self.keys[key].confirmed = self.keys[key].confirmed.max(Some((number, is_deletion)));
    }

    fn forget(&mut self, key: usize) {
        self.keys[key].confirmed = None;
        self.unconfirmed.retain(|write| write.key != key);
    }

    pub(super) fn settle(&mut self) {
        for key in 0..KEYS {
            if std::mem::take(&mut self.keys[key].is_unsettled) {
                self.forget(key);
            }
        }
    }

    /// A target may lose all its writes between its seal and the handoff.
    pub(super) fn note_owner(&mut self, slot: u16, shard: usize) {
        if std::mem::replace(&mut self.owners[usize::from(slot)], shard) != shard {
            self.handoffs += 1;
            if self.needed[shard].is_none() {
                keys_of(slot).for_each(|key| self.forget(key));
            }
        }
    }

    pub(super) fn rely_on(&mut self, shard: usize, position: DataPosition) {
        self.needed[shard] = self.needed[shard].max(Some(position));
    }

    pub(super) fn is_known_to(&self, saved_state: &SavedState) -> bool {
        (self.ranks.iter()).all(|(id, rank)| saved_state.records[id].rank() >= *rank)
    }
}

impl World {
    /// A slot, and a shard, has one writable primary.
    pub(super) fn check_writers(&mut self, at: usize) {
        let writable = |at: usize| {
            let (process, serving_state) = self.hosts[at].serving(self.now)?;
            let me = &serving_state.view.myself;
            let is_open = |slot: &u16| match me.slots.contains(slot) {
                true => !me.migrating.contains_key(slot) && !self.withholds(process, *slot),
                false => {
                    serving_state.foregone.arriving.contains(slot)
                        && me.importing.contains_key(slot)
                }
            };
            Some(
                (0..SLOTS)
                    .filter(is_open)
                    .map(|slot| 1_u16 << slot)
                    .sum::<u16>(),
            )
        };
        let Some(own) = writable(at) else {
            return;
        };
        let clashes = |other: &usize| {
            let is_mate = self.hosts[*other].shard == self.hosts[at].shard;
            *other != at && writable(*other).is_some_and(|theirs| is_mate || own & theirs != 0)
        };
        if let Some(other) = (0..self.hosts.len().min(8)).find(clashes) {
            self.observed
                .violate(format!("hosts {at} and {other} are both writable"));
        }
    }

    /// No confirmed write is lost, and no deleted key returns.
    pub(super) fn check_read(&mut self, at: usize, key: usize, value: Option<u64>) {
        let KeyHistory {
            confirmed: Some((number, is_deletion)),
            last_deletion,
            is_unsettled: false,
        } = self.observed.keys[key]
        else {
            return;
        };
        if value.unwrap_or(last_deletion) < number {
            let fate = if is_deletion { "is back" } else { "is lost" };
            (self.observed).violate(format!(
                "key {key} {fate} on host {at}: {value:?} after write {number}"
            ));
        }
    }

    /// A shard promises nothing once every node that had its confirmed writes has lost them.
    pub(super) fn note_crash(&mut self, at: usize) {
        let shard = self.hosts[at].shard;
        let mates = || self.hosts.iter().filter(|host| host.shard == shard);
        let needed = self.observed.needed[shard];
        let is_held = mates().any(|host| {
            host.running
                .as_ref()
                .is_some_and(|it| it.store.position >= needed)
        });
        let is_durable = !self.observed.is_fragile[shard]
            && mates().all(|host| host.durability == Durability::Journal);
        if is_held || is_durable {
            return;
        }
        self.trace(|| format!("shard {shard} has lost its writes"));
        self.observed.needed[shard] = None;
        let is_concerned = |slot: u16| {
            let mut records = mates().flat_map(|host| mates().map(|it| &host.file.records[&it.id]));
            self.observed.owners[usize::from(slot)] == shard
                || self.operator.is_moving()
                    && records
                        .any(|it| it.slots.contains(&slot) || it.importing.contains_key(&slot))
        };
        for key in (0..KEYS)
            .filter(|key| is_concerned(slot_of(*key)))
            .collect::<Vec<_>>()
        {
            self.observed.forget(key);
        }
    }

    /// A shard that has lost its writes may go back to a time when it had some of a move's keys.
    pub(super) fn note_lead(&mut self, at: usize, view: &View) {
        if self.observed.needed[self.hosts[at].shard].is_some() {
            return;
        }
        for key in 0..KEYS {
            if view.myself.importing.contains_key(&slot_of(key)) && !view.has_stale_imports {
                self.observed.forget(key);
            }
            // The operator may have seen it empty, and give the slot away before it hears of that.
            let is_leaving = view.myself.migrating.contains_key(&slot_of(key));
            self.observed.keys[key].is_unsettled |= is_leaving && self.operator.is_assigning();
        }
    }

    /// No replica takes over from a restarted primary that has more data.
    pub(super) fn check_commit(&mut self, puts: &[Put]) {
        for put in puts.iter().filter(|put| put.key.starts_with("nodes/")) {
            let node: Node = put.value.parse().unwrap();
            let rank = self.observed.ranks.entry(node.id).or_default();
            let is_new = std::mem::replace(rank, node.rank().max(*rank)) < node.rank();
            if is_new {
                self.note_handoff(&node);
            }
            let value = |key: &str| self.etcd.contents.keys.get(key)?.value.as_deref();
            let old = value(&put.key).and_then(|text| text.parse::<Node>().unwrap().primary);
            let Some(old) = old.filter(|_| is_new && node.primary.is_none()) else {
                continue;
            };
            let position = |id: Id| {
                let host = &self.hosts[self.host_of(id)];
                let store = &host.running.as_ref()?.store;
                Some(store.position.or(host.disk.position))
            };
            let has_restarted =
                value(&alive_key(old)).is_some_and(|it| it.starts_with("restarted"));
            let is_returning = (self.hosts[self.host_of(old)].running.as_ref())
                .is_some_and(|it| it.machine.is_returning());
            let positions = position(node.id)
                .zip(position(old))
                .filter(|_| has_restarted && is_returning);
            self.observed.takeovers += 1;
            if positions.is_some_and(|(heir, old)| heir < old) {
                self.observed
                    .violate(format!("node {} takes over with less data", node.id));
            } else if self.scenario.is_only_etcd_faulty && self.observed.is_watching {
                self.observed
                    .violate("a primary is replaced, though only etcd is faulty".into());
            }
        }
    }

    /// Epochs never go back.
    pub(super) fn check_view(&mut self, at: usize, view: &View) {
        let shard = self.hosts[at].shard;
        for node in view.members.values().take(8) {
            // The file may be a moment behind for other shards.
            let process = if self.hosts[self.host_of(node.id)].shard == shard {
                0
            } else {
                self.hosts[at].process
            };
            let known = self
                .observed
                .epochs
                .entry((at + 100 * process as usize, node.id))
                .or_default();
            if std::mem::replace(known, node.epoch) > node.epoch {
                self.observed
                    .violate(format!("host {at} lowers the epoch of {}", node.id));
            }
        }
    }

    /// etcd's trouble stops no service.
    pub(super) fn check_service(&mut self) {
        if !self.scenario.is_only_etcd_faulty || !self.observed.is_watching {
            return;
        }
        let views = self
            .hosts
            .iter()
            .filter_map(|host| Some(&host.running.as_ref()?.serving_state.as_ref()?.view));
        if { views }.any(|view| view.coverage().1 > 0) {
            self.observed
                .violate("a primary counts as failed, though only etcd is faulty".into());
        } else if let Some(shard) =
            (0..self.scenario.shards).find(|shard| self.primary_of(*shard).is_none())
        {
            self.observed
                .violate(format!("shard {shard} is down, though only etcd is faulty"));
        }
    }

    /// What is still wrong, if anything.
    pub(super) fn disorder(&self) -> Option<String> {
        if self.operator.is_moving() {
            return Some(format!("{:?}", self.operator));
        } else if let Some(shard) =
            (0..self.scenario.shards).find(|shard| self.primary_of(*shard).is_none())
        {
            return Some(format!("shard {shard} has no primary"));
        }
        let mut first = None;
        for (at, host) in self.hosts.iter().enumerate() {
            let process = host
                .running
                .as_ref()
                .filter(|it| it.machine.follows_etcd() && self.is_awake(at));
            let Some((process, view)) =
                process.and_then(|it| Some((it, &it.serving_state.as_ref()?.view)))
            else {
                return Some(format!("host {at} does not follow etcd"));
            };
            let me = &view.myself;
            let is_synced = process.synced_at.is_some_and(|time| self.now - time <= 200);
            if me.primary.is_some() && !(is_synced && me.is_enlisted && !me.is_behind) {
                return Some(format!("host {at} is no replica that could take over"));
            } else if !view.failed.is_empty() || view.coverage().0 < SLOTS.into() || me.has_moves()
            {
                return Some(format!("host {at} takes the cluster to be down"));
            } else if *first.get_or_insert(&view.members) != &view.members {
                return Some(format!("host {at} has another topology"));
            }
        }
        None
    }
}
