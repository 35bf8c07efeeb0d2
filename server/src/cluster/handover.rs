//! Saves the topology and puts it into force, at one place in the order of commands. Its thread waits
//! for the disk, and for the shards, which a slow script may hold for long.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tessera_shard::{CommandResult, Routes};

use super::change::Change;
use super::file::ConfigFile;
use super::machine::{Posture, Role};
use super::memory::Memory;
use super::{View, moves, role};
use crate::server::Server;

pub(super) struct Enforcer {
    server: &'static Server,
    pub(super) file: ConfigFile,
    routes: Arc<Routes>,
    /// The last that replication was given.
    role: Option<Role>,
}

impl Enforcer {
    pub(super) fn new(server: &'static Server, file: ConfigFile) -> Self {
        Self {
            server,
            file,
            routes: Arc::default(),
            role: None,
        }
    }

    pub(super) fn has_led(&self) -> bool {
        matches!(self.role, Some(Role::Lead(_)))
    }

    pub(super) fn save(&self) {
        if let Err(error) = self.file.save() {
            tracing::warn!("Could not save cluster-config-file: {error}");
        }
    }

    pub(super) fn enforce(&mut self, memory: Option<Memory>, posture: Option<Posture>) {
        if let Some(memory) = memory {
            self.file.memory = memory;
            self.save();
        }
        let Some(posture) = posture else {
            return;
        };
        let (server, view) = (self.server, &posture.view);
        server.cluster.relay.set_peers(server, view);
        // A new node may have the address of a lost one, whose replicas still call there.
        let has_part =
            !view.myself.slots.is_empty() || view.replicas(view.myself.id).next().is_some();
        // Writes are let in last, and shut out first.
        let may_feed = match posture.role {
            Role::Lead(_) => {
                role::assume(server, &posture, self.role);
                self.set_routes(&posture);
                has_part
            }
            role => {
                self.set_routes(&posture);
                role::assume(server, &posture, self.role);
                matches!(role, Role::Follow(_))
            }
        };
        if !matches!(posture.role, Role::Wait(_)) {
            self.role = Some(posture.role);
        }
        server.cluster.may_feed.store(may_feed, Relaxed);
    }

    fn set_routes(
        &mut self,
        Posture {
            view,
            role,
            arriving,
        }: &Posture,
    ) {
        let (server, settings) = (self.server, &self.server.config().cluster);
        let halt = match role {
            Role::Wait(halt) => Some(*halt),
            _ => None,
        };
        let routes = view.routes(settings, arriving, halt);
        if routes == *self.routes {
            return server.cluster.set_view(view.clone());
        }
        self.routes = Arc::new(routes);
        set_routes(server, view.clone(), &self.routes);
    }

    /// What a change that has been made asks of this node, beyond its posture.
    pub(super) fn follow_up(&mut self, change: &Change, memory: &Memory) -> CommandResult {
        match change {
            Change::Reset { .. } => role::drop_copy(self.server),
            Change::Replicate { .. } => role::retry(self.server)
                .map_err(|error| format!("ERR Cannot start to replicate: {error}"))?,
            Change::SaveConfig => {
                self.file.memory = memory.clone();
                (self.file.save())
                    .map_err(|error| format!("ERR error saving the cluster node config: {error}"))?
            }
            _ => {}
        }
        Ok(())
    }
}

fn set_routes(server: &Server, view: Arc<View>, routes: &Arc<Routes>) {
    server.with_all_shards(|db| {
        let cluster = &server.cluster;
        // A client that is redirected and then asks for the slots must get the new ones.
        cluster.set_view(view);
        moves::set_routes(server, db, routes);
    });
}
