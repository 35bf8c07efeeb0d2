//! What a node has yet to settle about the keys of each slot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tessera_protocol::SLOTS;
use tessera_shard::{Bar, ClientId, Db, Route, Routes};

use super::atomic::Import;
use super::series::Series;
use super::{is_loading, is_primary};
use crate::cluster::{Cluster, SlotSet};

/// How long the keys of a slot that was taken from a running node are spared. They may be the only
/// copies: `redis-cli --cluster fix` first gives a slot away, and then collects its keys.
const REPRIEVE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Ledger {
    /// As the control plane gave them, without the bars that are kept here.
    pub(super) routes: Arc<Routes>,
    pub(super) is_primary: bool,
    /// Counts the changes of role.
    pub(super) role_changes: u64,
    /// The slots whose keys here are to be removed.
    pub(super) strays: BTreeSet<u16>,
    /// The slots that join those at the given time.
    pub(super) spared: BTreeMap<u16, Instant>,
    /// The client that last named a slot's owner while this node had keys of it.
    pub(super) claimants: BTreeMap<u16, ClientId>,
    pub(super) series: Option<Series>,
    pub(super) import: Option<Import>,
    /// The slots that this node is handing off.
    pub(super) parting: SlotSet,
    /// A replica may have strays that this node no longer has.
    pub(super) heirs_may_have_strays: bool,
    /// The migrating slots whose keys may be at their targets too.
    pub(super) doubts: BTreeSet<u16>,
    /// Why the last attempt to end a doubt failed.
    pub(super) trouble: Option<String>,
    /// The connections on which keys of a slot may still arrive.
    pub(super) transfers: BTreeMap<ClientId, u16>,
}

impl Ledger {
    /// Takes account of the node's role, and of the routes that are about to be in force.
    pub(super) fn follow(&mut self, cluster: &'static Cluster, db: &mut Db, routes: Arc<Routes>) {
        let is_new_role = self.is_primary != is_primary(cluster);
        if is_new_role {
            self.cut_off(cluster, |_| true);
            *self = Self {
                is_primary: !self.is_primary,
                role_changes: self.role_changes + 1,
                heirs_may_have_strays: true,
                ..Self::default()
            };
        }
        let old = std::mem::replace(&mut self.routes, routes.clone());
        if !self.is_primary || Arc::ptr_eq(&old, &routes) {
            return;
        }
        self.follow_migration(&old, &routes);
        let is_import = |route| matches!(route, Route::Importing { .. });
        self.cut_off(cluster, |slot| {
            is_import(old.of(slot)) && !is_import(routes.of(slot))
        });
        (self.doubts).retain(|slot| matches!(routes.of(*slot), Route::Migrating { .. }));
        let (is_loading, now) = (is_loading(cluster), Instant::now());
        let has_stale_imports =
            is_new_role && (cluster.view()).is_ok_and(|view| view.has_stale_imports);
        for slot in (0..SLOTS as u16).filter(|slot| old.of(*slot) != routes.of(*slot)) {
            match (old.of(slot), routes.of(slot)) {
                (Route::Elsewhere { .. }, Route::Elsewhere { .. }) => {}
                (_, Route::Elsewhere { .. }) if self.strays.contains(&slot) => {}
                (_, Route::Elsewhere { .. }) if !is_loading && db.count_in_slot(slot) == 0 => {}
                (_, Route::Elsewhere { .. }) if is_new_role || is_loading => {
                    self.strays.insert(slot);
                }
                (_, Route::Elsewhere { .. }) => _ = self.spared.insert(slot, now + REPRIEVE),
                (_, Route::Importing { .. }) if has_stale_imports => _ = self.strays.insert(slot),
                (_, Route::Unassigned) => _ = self.spared.remove(&slot),
                (_, Route::Migrating { .. }) if is_new_role => _ = self.doubts.insert(slot),
                _ => self.end_reprieve(slot),
            }
        }
    }

    pub(super) fn end_reprieve(&mut self, slot: u16) {
        if self.spared.remove(&slot).is_some() {
            self.strays.insert(slot);
        }
    }

    /// Closes the connections on which keys of the slots that `is_meant` picks may still arrive.
    pub(super) fn cut_off(&mut self, cluster: &'static Cluster, is_meant: impl Fn(u16) -> bool) {
        for (client, _) in self.transfers.extract_if(.., |_, slot| is_meant(*slot)) {
            cluster.order.close(client);
        }
    }

    pub(super) fn barred_routes(&self) -> Routes {
        let doubts = self.doubts.iter().map(|slot| (*slot, Bar::Doubt));
        let strays = self.strays.iter().map(|slot| (*slot, Bar::Strays));
        let imports =
            (self.import.iter().flat_map(|it| it.slots.iter())).map(|it| (it, Bar::Import));
        let mut routes = Routes::clone(&self.routes).with_bars(doubts.chain(strays).chain(imports));
        routes.import = self.import.as_ref().map(|import| import.token);
        routes
    }
}
