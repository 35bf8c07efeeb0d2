//! What the ledger has to know of an atomic migration.

use std::collections::BTreeSet;

use tessera_protocol::SLOTS;
use tessera_shard::{Bar, CommandError, CommandResult, Route, Routes, Spoilage};

use super::ledger::Ledger;
use super::{amend, when_clean};
use crate::cluster::{Cluster, SlotSet};

const ENDED: CommandError = CommandError::Message(
    "ERR The import has ended, since the slots or this node's role have changed",
);

/// The slots of which a target has copies.
pub(super) struct Import {
    pub(super) token: u64,
    pub(super) slots: SlotSet,
    /// They are whole, and the source may commit the handoff.
    is_sealed: bool,
}

impl Ledger {
    /// Takes account of routes that are about to be in force.
    pub(super) fn follow_migration(&mut self, old: &Routes, routes: &Routes) {
        let is_elsewhere = |slot| matches!(routes.of(slot), Route::Elsewhere { .. });
        if let Some(import) = (self.import).take_if(|it| !it.slots.iter().all(is_elsewhere)) {
            // Later changes may come into force together with the handoff.
            let has_arrived = import.is_sealed && import.slots.iter().any(|it| is_own(routes, it));
            let strays = (import.slots.iter()).filter(|slot| !has_arrived || is_elsewhere(*slot));
            self.strays.extend(strays);
        }
        // No tool comes to collect the keys of a slot that was handed off, so they have no reprieve.
        let withheld = (0..SLOTS as u16).filter(|slot| old.bar(*slot) == Some(Bar::Handoff));
        let parting = self.parting.iter().chain(withheld);
        (self.strays).extend(parting.filter(|slot| is_own(old, *slot) && !is_own(routes, *slot)));
    }
}

fn is_own(routes: &Routes, slot: u16) -> bool {
    matches!(routes.of(slot), Route::Here | Route::Migrating { .. })
}

/// Lets keys of the slots be ingested, once neither this node nor an heir has strays of them.
pub(crate) fn begin_import(
    cluster: &'static Cluster,
    slots: &SlotSet,
    token: u64,
) -> CommandResult {
    let (sender, outcome) = crossbeam_channel::bounded(1);
    when_clean(cluster, BTreeSet::from_iter(slots.iter()), move |it| {
        _ = sender.send(it)
    });
    outcome.recv().expect("every sequel is called")?;
    amend(cluster, |ledger, db| {
        let is_clean = |slot| {
            matches!(ledger.routes.of(slot), Route::Elsewhere { .. }) && db.count_in_slot(slot) == 0
        };
        if !ledger.is_primary || !slots.iter().all(is_clean) {
            return Err(ENDED);
        }
        ledger.strays.retain(|slot| !slots.contains(slot));
        ledger.spared.retain(|slot, _| !slots.contains(slot));
        ledger.import = Some(Import {
            token,
            slots: slots.clone(),
            is_sealed: false,
        });
        Ok(())
    })
}

pub(crate) fn check_import(cluster: &'static Cluster, token: u64) -> CommandResult {
    let is_under_way = cluster.routes.read().import == Some(token);
    is_under_way.then_some(()).ok_or(ENDED)
}

/// From now on, the copies become this node's keys if the slots become its own.
pub(crate) fn seal_import(cluster: &'static Cluster, token: u64) -> CommandResult {
    amend(cluster, |ledger, db| {
        db.check_import(token)?;
        ledger.import.as_mut().ok_or(ENDED)?.is_sealed = true;
        Ok(())
    })
}

/// Makes strays of the copies, if they are still that, and tells whether something had spoiled them.
pub(crate) fn end_import(cluster: &'static Cluster, token: u64) -> Option<Spoilage> {
    amend(cluster, |ledger, db| {
        let import = ledger.import.take_if(|import| import.token == token)?;
        (ledger.strays).extend(
            import
                .slots
                .iter()
                .filter(|slot| db.count_in_slot(*slot) > 0),
        );
        // It may have evicted or flushed keys that an heir still has.
        ledger.heirs_may_have_strays = true;
        db.spoilage()
    })
}

/// Runs what gives the slots away.
pub(crate) fn while_handing_off<T>(
    cluster: &'static Cluster,
    slots: &SlotSet,
    commit: impl FnOnce() -> T,
) -> T {
    cluster.moves.ledger.lock().parting = slots.clone();
    let outcome = commit();
    cluster.moves.ledger.lock().parting = SlotSet::default();
    outcome
}
