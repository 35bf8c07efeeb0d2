//! A model of the keys: their clients, replication, disks and moves between shards.

use super::handoff::{Export, Import};
use super::host::Process;
use super::{Flaw, Happening, KEYS, SLOTS, Time, World};
use crate::cluster::machine::{MachineEvent, NodeRole};
use crate::cluster::node::Durability;
use crate::cluster::position::{DataPosition, Lineage};

/// How long MIGRATE waits.
const MIGRATE_TIMEOUT: Time = 1500;

pub(super) fn slot_of(key: usize) -> u16 {
    key as u16 % SLOTS
}

pub(super) fn keys_of(slot: u16) -> impl Iterator<Item = usize> {
    (usize::from(slot)..KEYS).step_by(SLOTS.into())
}

#[derive(Clone, Default)]
pub(super) struct HostData {
    /// Each write has a higher number than any before.
    pub(super) values: [Option<u64>; KEYS],
    pub(super) position: Option<DataPosition>,
}

impl HostData {
    pub(super) fn is_empty(&self) -> bool {
        self.position.is_none() && self.values.iter().all(Option::is_none)
    }

    pub(super) fn offset(&self) -> u64 {
        self.position.map_or(0, |position| position.offset)
    }

    pub(super) fn begin(&mut self, lineage: Lineage) {
        let offset = self.offset();
        self.position = Some(DataPosition { lineage, offset });
    }

    pub(super) fn first_in(&self, slot: u16) -> Option<usize> {
        keys_of(slot).find(|key| self.values[*key].is_some())
    }
}

/// A key on its way to a target.
pub(super) struct Restore {
    source: usize,
    target: usize,
    key: usize,
    value: u64,
    /// The target takes it only if no reconciliation has come since.
    fences: u64,
    process: u64,
}

enum KeyTransfer {
    Sent {
        key: usize,
        until: Time,
    },
    /// The target has these keys as of this position.
    Restored {
        keys: Vec<usize>,
        target: usize,
        position: DataPosition,
        until: Time,
    },
    Deleted {
        position: DataPosition,
    },
}

/// A source's migrations.
#[derive(Default)]
pub(super) struct HostMoves {
    /// While there is one, the slot takes no writes.
    current: Option<(u16, KeyTransfer)>,
    /// Slots whose keys the target may have too.
    doubtful: Vec<u16>,
    /// As a target, how often a source has reconciled with it.
    fences: u64,
    pub(super) import: Option<Import>,
    pub(super) export: Option<Export>,
}

impl HostMoves {
    pub(super) fn holds(&self, slot: u16) -> bool {
        self.doubtful.contains(&slot) || self.current.as_ref().is_some_and(|it| it.0 == slot)
    }
}

/// A write that WAIT has yet to confirm.
pub(super) struct Unconfirmed {
    host: usize,
    pub(super) key: usize,
    number: u64,
    is_deletion: bool,
    position: DataPosition,
}

impl World {
    pub(super) fn change(&mut self, at: usize, key: usize, value: Option<u64>) -> DataPosition {
        let store = &mut self.process(at).store;
        let position = store.position.as_mut().expect("it leads");
        position.offset += 1;
        let position = *position;
        store.values[key] = value;
        self.store_on_disk(at);
        position
    }

    fn store_on_disk(&mut self, at: usize) {
        let (host, is_due) = (&mut self.hosts[at], self.rng.u8(..16) == 0);
        let store = &host.running.as_ref().expect("it runs").store;
        if host.durability == Durability::Journal
            || (host.durability == Durability::Snapshots && is_due)
        {
            host.disk.clone_from(store);
        }
        if is_due {
            host.synced_disk.clone_from(&host.disk);
        }
    }

    fn leader(&self, at: usize) -> Option<&Process> {
        let process = self.hosts[at].running.as_deref()?;
        let leads = matches!(process.serving_state.as_ref()?.role, NodeRole::Lead(_));
        (leads && self.now >= process.loaded_at).then_some(process)
    }

    /// A replica gets all that its primary has, and acknowledges it.
    pub(super) fn replicate(&mut self, at: usize) {
        let (now, process) = (self.now, self.process(at));
        let Some(primary) = process.following.filter(|_| now >= process.loaded_at) else {
            return;
        };
        let Some(source) = self.leader(primary).filter(|_| self.reaches(at, primary)) else {
            return;
        };
        let store = source.store.clone();
        let may_sync_fully = self.scenario.has_tight_races && !self.scenario.is_only_etcd_faulty;
        if may_sync_fully && self.operator.is_active && self.rng.u8(..100) == 0 {
            if self.rng.u8(..3) == 0 {
                self.after(1, Happening::Restart(primary));
            }
            return self.sync_fully(at, store);
        }
        self.process(primary)
            .acknowledged
            .insert(at, (store.offset(), now));
        (self.process(at).store, self.process(at).synced_at) = (store, Some(now));
        self.store_on_disk(at);
    }

    /// A replica has received a snapshot, frees its data, and loads that without its primary's help.
    fn sync_fully(&mut self, at: usize, snapshot: HostData) {
        let loaded_at = self.now + self.rng.u64(..1500);
        self.trace(|| format!("host {at} loads a snapshot until {loaded_at}"));
        let process = self.process(at);
        (process.store, process.synced_at) = (snapshot, None);
        (process.loaded_at, process.is_load_a_sync) = (loaded_at, true);
    }

    /// At times a primary saves just before a write, and crashes as soon as that is confirmed.
    fn plan_crash(&mut self, primary: usize) {
        if self.scenario.is_only_etcd_faulty || self.rng.u8(..50) > 0 {
            return;
        }
        if self.hosts[primary].durability == Durability::Snapshots {
            self.hosts[primary].disk = self.process(primary).store.clone();
        }
        self.after(1, Happening::Restart(primary));
    }

    fn replicate_at_once(&mut self, primary: usize) {
        for at in 0..self.hosts.len() {
            if self.is_awake(at) && self.process(at).following == Some(primary) {
                self.replicate(at);
            }
        }
    }

    /// Whether a primary's replicas have come this far: all, or those that could take over.
    pub(super) fn is_replicated(
        &self,
        at: usize,
        position: DataPosition,
        needs_all: bool,
    ) -> Option<bool> {
        let process = (self.leader(at)).filter(|it| {
            it.store
                .position
                .is_some_and(|it| it.lineage == position.lineage)
        })?;
        let view = &process.serving_state.as_ref()?.view;
        let mut replicas =
            (view.replicas(view.myself.id)).filter(|it| needs_all || !view.behind.contains(&it.id));
        let acknowledged = |id| process.acknowledged.get(&self.host_of(id));
        Some(replicas.all(|node| acknowledged(node.id).is_some_and(|it| it.0 >= position.offset)))
    }

    /// The host that runs a command on the key, for a client that may have any old map.
    fn route(&mut self, key: usize, is_write: bool) -> Option<usize> {
        let (slot, first, count) = (
            slot_of(key),
            self.rng.usize(..self.hosts.len()),
            self.hosts.len(),
        );
        let open = |at: usize| {
            let (process, serving_state) = self.hosts[at]
                .serving(self.now)
                .filter(|_| self.is_awake(at))?;
            let is_held = is_write && (process.pause.is_some() || process.moves.holds(slot))
                || self.withholds(process, slot);
            (!is_held && self.now >= self.hosts[at].busy_until).then_some((process, serving_state))
        };
        (0..count.min(8))
            .map(|at| (first + at) % count)
            .find_map(|at| {
                let (process, serving_state) = open(at)?;
                let me = &serving_state.view.myself;
                let is_arriving = serving_state.foregone.arriving.contains(&slot)
                    && me.importing.contains_key(&slot);
                match me.migrating.get(&slot) {
                    _ if !me.slots.contains(&slot) => is_arriving.then_some(at),
                    Some(target) if process.store.values[key].is_none() => {
                        let target = self.host_of(*target);
                        let theirs = &open(target)?.1.view.myself;
                        (theirs.importing.contains_key(&slot) || theirs.slots.contains(&slot))
                            .then_some(target)
                    }
                    _ => Some(at),
                }
            })
    }

    pub(super) fn read(&mut self, key: usize) {
        if let Some(at) = self.route(key, false) {
            let value = self.process(at).store.values[key];
            self.check_read(at, key, value);
        }
    }

    pub(super) fn use_data(&mut self) {
        let key = self.rng.usize(..KEYS);
        self.read(key);
        if self.operator.is_active
            && self.rng.bool()
            && let Some(host) = self.route(key, true)
        {
            if self.scenario.has_tight_races {
                self.plan_crash(host);
            }
            let is_deletion = self.rng.u8(..3) == 0;
            let number = self.observed.note_write(key, is_deletion);
            let position = self.change(host, key, (!is_deletion).then_some(number));
            self.trace(|| format!("host {host} writes {number} to key {key} at {position}, deleting: {is_deletion}"));
            // A write after ASK is no surer than the deletion that left the source without the key.
            let source = (self.process(host).serving_state.as_ref())
                .and_then(|it| it.view.myself.importing.get(&slot_of(key)).copied());
            let is_sure = source.is_none_or(|source| {
                let mates = self
                    .hosts
                    .iter()
                    .filter(|it| it.shard == self.hosts[self.host_of(source)].shard);
                { mates }.all(|it| {
                    it.running
                        .as_ref()
                        .is_some_and(|it| it.store.values[key].is_none())
                })
            });
            if self.scenario.replicas > 0 && is_sure {
                self.observed.unconfirmed.push(Unconfirmed {
                    host,
                    key,
                    number,
                    is_deletion,
                    position,
                });
            }
            if self.scenario.has_tight_races {
                self.replicate_at_once(host);
            }
        }
        let mut writes = std::mem::take(&mut self.observed.unconfirmed);
        writes.retain(|write| {
            let is_replicated = self.is_replicated(write.host, write.position, true);
            if is_replicated == Some(true) && self.hosts[write.host].serving(self.now).is_some() {
                self.trace(|| format!("write {} is confirmed", write.number));
                self.observed
                    .confirm(write.key, write.number, write.is_deletion);
                self.observed
                    .rely_on(self.hosts[write.host].shard, write.position);
            }
            is_replicated == Some(false)
        });
        self.observed.unconfirmed = writes.split_off(writes.len().saturating_sub(8));
    }

    pub(super) fn drop_strays(&mut self, at: usize) {
        let Some(process) = self.leader(at).filter(|_| !self.has(Flaw::StraysAreKept)) else {
            return;
        };
        let view = process
            .serving_state
            .as_ref()
            .expect("it leads")
            .view
            .clone();
        for key in (0..KEYS).filter(|key| !view.myself.importing.contains_key(&slot_of(*key))) {
            let process = self.process(at);
            let is_copy = (process.moves.import).is_some_and(|it| it.slot == slot_of(key));
            let is_present = process.store.values[key].is_some();
            if is_present
                && !is_copy
                && view.others().any(|node| node.slots.contains(&slot_of(key)))
            {
                self.change(at, key, None);
            }
        }
    }

    pub(super) fn doubt_moves(&mut self, at: usize) {
        let view = self
            .process(at)
            .serving_state
            .as_ref()
            .expect("it leads")
            .view
            .clone();
        self.note_lead(at, &view);
        if view.has_stale_imports && !self.has(Flaw::StraysAreKept) {
            for key in view.myself.importing.keys().flat_map(|slot| keys_of(*slot)) {
                self.change(at, key, None);
            }
        }
        if !self.has(Flaw::MigrationsDoNotWait) {
            let process = self.process(at);
            let me = &process
                .serving_state
                .as_ref()
                .expect("it leads")
                .view
                .myself;
            process.moves.doubtful = me.migrating.keys().copied().collect();
        }
    }

    /// The target of a slot that this host is migrating, if both serve and it can be reached.
    fn target(&self, at: usize, slot: u16) -> Option<usize> {
        let (_, serving_state) = self.hosts[at].serving(self.now)?;
        let target = self.host_of(*serving_state.view.myself.migrating.get(&slot)?);
        (self.reaches(at, target) && self.hosts[target].serving(self.now).is_some())
            .then_some(target)
    }

    /// MIGRATE
    pub(super) fn migrate(&mut self, source: usize, key: usize) {
        let (slot, until) = (slot_of(key), self.now + MIGRATE_TIMEOUT);
        let process = self.process(source);
        let is_free = process.moves.current.is_none()
            && !process.moves.holds(slot)
            && process.pause.is_none();
        let Some(target) = self.target(source, slot).filter(|_| is_free) else {
            return;
        };
        self.trace(|| format!("host {source} sends key {key} to host {target}"));
        self.process(source).moves.current = Some((slot, KeyTransfer::Sent { key, until }));
        let restore = Restore {
            source,
            target,
            key,
            value: self.process(source).store.values[key].expect("it is there"),
            fences: self.process(target).moves.fences,
            process: self.hosts[target].process,
        };
        let delay = if self.rng.u8(..8) == 0 {
            self.rng.u64(..3000)
        } else {
            self.latency()
        };
        self.after(delay, Happening::Restore(restore));
    }

    pub(super) fn restore(
        &mut self,
        Restore {
            source,
            target,
            key,
            value,
            fences,
            process,
        }: Restore,
    ) {
        let is_taken =
            self.hosts[target]
                .serving(self.now)
                .is_some_and(|(running, serving_state)| {
                    (running.moves.fences, self.hosts[target].process) == (fences, process)
                        && running.pause.is_none()
                        && serving_state
                            .view
                            .myself
                            .importing
                            .contains_key(&slot_of(key))
                });
        if !is_taken || !self.is_awake(target) {
            return;
        }
        let position = self.change(target, key, Some(value));
        let current = self.hosts[source]
            .running
            .as_mut()
            .and_then(|it| it.moves.current.as_mut());
        if let Some((_, transfer)) = current
            && let KeyTransfer::Sent { key: sent, until } = *transfer
            && sent == key
        {
            *transfer = KeyTransfer::Restored {
                keys: vec![key],
                target,
                position,
                until,
            };
        }
    }

    /// Takes a source's migration, or its reconciliation, one step further.
    pub(super) fn move_keys(&mut self, at: usize) {
        self.drop_strays(at);
        if self.leader(at).is_none() {
            return;
        }
        self.review_import(at);
        self.review_export(at);
        let waits = !self.has(Flaw::MigrationsDoNotWait);
        let process = self.process(at);
        let migrating = &process
            .serving_state
            .as_ref()
            .expect("it leads")
            .view
            .myself
            .migrating;
        let current =
            (process.moves.current.take()).filter(|(slot, _)| migrating.contains_key(slot));
        self.process(at).moves.current = match current {
            None => self.reconcile(at),
            Some((slot, KeyTransfer::Sent { until, .. } | KeyTransfer::Restored { until, .. }))
                if self.now >= until =>
            {
                self.process(at)
                    .moves
                    .doubtful
                    .extend(waits.then_some(slot));
                None
            }
            Some((
                slot,
                KeyTransfer::Restored {
                    keys,
                    target,
                    position,
                    ..
                },
            )) if self.target(at, slot) == Some(target)
                && (!waits || self.is_replicated(target, position, false) == Some(true)) =>
            {
                self.observed.rely_on(self.hosts[target].shard, position);
                keys.into_iter()
                    .for_each(|key| _ = self.change(at, key, None));
                let position = self.process(at).store.position.expect("it leads");
                Some((slot, KeyTransfer::Deleted { position }))
            }
            Some((_, KeyTransfer::Deleted { position }))
                if !waits || self.is_replicated(at, position, false) == Some(true) =>
            {
                self.observed.rely_on(self.hosts[at].shard, position);
                None
            }
            current => current,
        };
        let process = self.process(at);
        if let Some(number) = process
            .drain
            .take_if(|_| process.moves.current.is_none() || !waits)
        {
            let (event, process) = (
                MachineEvent::Drained(number, process.store.offset()),
                self.hosts[at].process,
            );
            self.after(1, Happening::Machine(at, process, event));
        }
    }

    fn reconcile(&mut self, at: usize) -> Option<(u16, KeyTransfer)> {
        let process = self.process(at);
        let me = &process.serving_state.as_ref()?.view.myself;
        process
            .moves
            .doubtful
            .retain(|slot| me.migrating.contains_key(slot));
        let slot = *process
            .moves
            .doubtful
            .last()
            .filter(|_| process.pause.is_none())?;
        let (target, until) = (self.target(at, slot)?, self.now + MIGRATE_TIMEOUT);
        self.process(at).moves.doubtful.pop();
        let theirs = self.process(target);
        theirs.moves.fences += 1;
        let keys = keys_of(slot)
            .filter(|key| theirs.store.values[*key].is_some())
            .collect();
        let position = theirs.store.position.expect("it leads");
        Some((
            slot,
            KeyTransfer::Restored {
                keys,
                target,
                position,
                until,
            },
        ))
    }
}
