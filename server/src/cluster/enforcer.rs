//! Saves the topology and puts it into force, at one place in the order of commands. Its thread waits
//! for the disk, and for the shards, which a slow script may hold for long.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::Sender;
use tessera_shard::{Bar, CommandResult, Routes};

use super::change::Change;
use super::file::{ConfigFile, FileDraft};
use super::machine::{NodeRole, ServingState};
use super::saved_state::SavedState;
use super::{Cluster, View, moves, role};
use crate::host::process;

pub(super) struct Enforcer {
    cluster: &'static Cluster,
    pub(super) file: ConfigFile,
    later: Sender<FileDraft>,
    routes: Arc<Routes>,
    /// The last that replication was given.
    role: Option<NodeRole>,
}

impl Enforcer {
    pub(super) fn new(cluster: &'static Cluster, file: ConfigFile) -> io::Result<Self> {
        let (later, drafts) = crossbeam_channel::unbounded();
        process::spawn("topology-file", move || drafts.iter().for_each(save))?;
        Ok(Self {
            cluster,
            file,
            later,
            routes: Arc::default(),
            role: None,
        })
    }

    pub(super) fn has_led(&self) -> bool {
        matches!(self.role, Some(NodeRole::Lead(_)))
    }

    pub(super) fn save(&self) {
        save(self.file.draft());
    }

    /// Saves on another thread, so that no change waits for that.
    pub(super) fn save_later(&mut self, saved_state: SavedState) {
        self.file.saved_state = saved_state;
        (self.later.send(self.file.draft())).expect("the thread never ends");
    }

    pub(super) fn enforce(
        &mut self,
        saved_state: Option<SavedState>,
        serving_state: Option<ServingState>,
    ) {
        if let Some(saved_state) = saved_state {
            self.file.saved_state = saved_state;
            self.save();
        }
        let Some(serving_state) = serving_state else {
            return;
        };
        let (cluster, view) = (self.cluster, &serving_state.view);
        cluster.relay.set_peers(cluster, view);
        // A new node may have the address of a lost one, whose replicas still call there.
        let has_part =
            !view.myself.slots.is_empty() || view.replicas(view.myself.id).next().is_some();
        // Writes are let in last, and shut out first.
        let may_feed = match serving_state.role {
            NodeRole::Lead(_) => {
                role::assume(cluster, &serving_state, self.role);
                self.set_routes(&serving_state);
                has_part
            }
            role => {
                self.set_routes(&serving_state);
                role::assume(cluster, &serving_state, self.role);
                matches!(role, NodeRole::Follow(_))
            }
        };
        if !matches!(serving_state.role, NodeRole::Wait(_)) {
            self.role = Some(serving_state.role);
        }
        cluster.may_feed.store(may_feed, Relaxed);
    }

    fn set_routes(
        &mut self,
        ServingState {
            view,
            role,
            foregone,
            withheld,
        }: &ServingState,
    ) {
        let (cluster, settings) = (self.cluster, &self.cluster.config.get().cluster);
        let halt = match role {
            NodeRole::Wait(halt) => Some(*halt),
            _ => None,
        };
        let routes = (view.routes(settings, foregone, halt))
            .with_bars(withheld.iter().map(|slot| (slot, Bar::Handoff)));
        if routes == *self.routes {
            return cluster.set_view(view.clone());
        }
        self.routes = Arc::new(routes);
        set_routes(cluster, view.clone(), &self.routes);
    }

    /// What a change that has been made asks of this node, beyond its serving state.
    pub(super) fn follow_up(&mut self, change: &Change, saved_state: &SavedState) -> CommandResult {
        match change {
            Change::Reset { .. } => role::drop_copy(self.cluster),
            Change::Replicate { .. } => role::retry(self.cluster)
                .map_err(|error| format!("ERR Cannot start to replicate: {error}"))?,
            Change::SaveConfig => {
                self.file.saved_state = saved_state.clone();
                (self.file.draft().save())
                    .map_err(|error| format!("ERR error saving the cluster node config: {error}"))?
            }
            _ => {}
        }
        Ok(())
    }
}

fn save(draft: FileDraft) {
    if let Err(error) = draft.save() {
        tracing::warn!("Could not save cluster-config-file: {error}");
    }
}

fn set_routes(cluster: &'static Cluster, view: Arc<View>, routes: &Arc<Routes>) {
    cluster.order.with_all_shards(|db| {
        // A client that is redirected and then asks for the slots must get the new ones.
        cluster.set_view(view);
        moves::set_routes(cluster, db, routes);
    });
}
