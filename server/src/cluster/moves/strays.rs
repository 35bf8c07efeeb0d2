//! Strays are a primary's keys in slots that another node owns, and that it is not importing. They
//! would come back to life with their slot, so they are gone before it is served here again.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tessera_shard::{ClientId, CommandError, CommandResult, Db, OwnedArgs, Route};

use super::heirs::await_heirs;
use super::ledger::Ledger;
use super::{STEP, TICK, amend, is_loading, is_primary, may_write, remove};
use crate::cluster::{Change, Cluster};

type Sequel = Box<dyn FnOnce(CommandResult) + Send>;

/// Changes that bring slots to this node, and wait until no strays of those are left.
pub(super) struct Arrival {
    slots: Vec<u16>,
    sequel: Sequel,
}

/// For CLUSTER INFO. A trim lasts from when there are strays until there are none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Trims {
    pub(crate) is_running: bool,
    /// The keys of the last, and how many of them are gone.
    pub(crate) keys: usize,
    pub(crate) removed: usize,
    pub(crate) started: usize,
    pub(crate) completed: usize,
    /// By a change of role.
    pub(crate) cancelled: usize,
}

impl Trims {
    pub(super) fn follow(&mut self, ledger: &Ledger, db: &mut Db) {
        match (self.is_running, ledger.strays.is_empty()) {
            (false, false) => {
                self.keys = ledger.strays.iter().map(|it| db.count_in_slot(*it)).sum();
                (self.removed, self.started) = (0, self.started + 1);
            }
            (true, true) if !ledger.is_primary => self.cancelled += 1,
            (true, true) => {
                self.completed += 1;
                if self.removed > 0 {
                    tracing::warn!(
                        "Deleted {} keys in slots that other nodes own",
                        self.removed
                    );
                }
            }
            _ => {}
        }
        self.is_running = !ledger.strays.is_empty();
    }
}

/// Takes note of a client's change. `redis-cli --cluster fix` collects a node's keys by naming their
/// slot's owner and then having the node import the slot, so that sequence keeps them.
pub(crate) fn claim(cluster: &'static Cluster, db: &mut Db, client: ClientId, change: &Change) {
    let ledger = &mut *cluster.moves.ledger.lock();
    match change {
        Change::Assign { slot, .. } if db.count_in_slot(*slot) > 0 => {
            ledger.claimants.insert(*slot, client);
        }
        Change::Import(slot, _) if ledger.claimants.remove(slot) == Some(client) => {
            ledger.spared.remove(slot);
        }
        _ => {}
    }
}

/// Calls `sequel` once neither this node nor an heir has strays in the slots that the changes bring.
pub(crate) fn when_clean(
    cluster: &'static Cluster,
    mut slots: BTreeSet<u16>,
    sequel: impl FnOnce(CommandResult) + Send + 'static,
) {
    let mut ledger = cluster.moves.ledger.lock();
    slots.retain(|slot| {
        matches!(
            ledger.routes.of(*slot),
            Route::Elsewhere { .. } | Route::Unassigned
        )
    });
    slots.iter().for_each(|slot| ledger.end_reprieve(*slot));
    let must_wait = ledger.is_primary
        && (slots.iter()).any(|slot| ledger.heirs_may_have_strays || ledger.strays.contains(slot));
    drop(ledger);
    if must_wait {
        let (slots, sequel) = (Vec::from_iter(slots), Box::new(sequel));
        cluster.moves.arrivals.push(Arrival { slots, sequel });
    } else {
        sequel(Ok(()));
    }
}

pub(super) fn run(cluster: &'static Cluster) {
    let (sweeper, mut rest) = (Sweeper { cluster }, TICK);
    loop {
        if let Ok(arrival) = cluster.moves.arrivals.1.recv_timeout(rest) {
            let outcome = sweeper.make_way(&arrival.slots);
            (arrival.sequel)(outcome);
        }
        rest = match sweeper.has_work() && sweeper.step(&[]) {
            true => Duration::ZERO,
            false => TICK,
        };
    }
}

struct Sweeper {
    cluster: &'static Cluster,
}

impl Sweeper {
    fn has_work(&self) -> bool {
        let (cluster, now) = (self.cluster, Instant::now());
        let ledger = cluster.moves.ledger.lock();
        // A change of role need not change the routes.
        ledger.is_primary != is_primary(cluster)
            || ledger.spared.values().any(|end| *end <= now)
            || (!ledger.strays.is_empty() && may_write(cluster))
    }

    /// Removes some strays, those of `urgent` before others, and tells whether it has.
    fn step(&self, urgent: &[u16]) -> bool {
        let cluster = self.cluster;
        let keys = amend(cluster, |ledger, db| {
            let now = Instant::now();
            let due = ledger.spared.extract_if(.., |_, end| *end <= now);
            ledger.strays.extend(due.map(|(slot, _)| slot));
            match is_loading(cluster) {
                true => Vec::new(),
                false => pick(ledger, db, urgent),
            }
        });
        let count: usize = keys.iter().map(|keys| keys.args().len()).sum();
        let has_removed = count > 0 && remove(cluster, keys);
        let trims = &mut *cluster.moves.trims.lock();
        trims.removed += if has_removed { count } else { 0 };
        trims.keys = trims.keys.max(trims.removed);
        has_removed
    }

    fn make_way(&self, slots: &[u16]) -> CommandResult {
        let (cluster, ledger) = (self.cluster, &self.cluster.moves.ledger);
        let patience = Duration::from_millis(cluster.config.get().cluster.node_timeout);
        let has_strays = || {
            let ledger = ledger.lock();
            slots.iter().any(|slot| ledger.strays.contains(slot))
        };
        let mut since = Instant::now();
        while has_strays() {
            if self.step(slots) {
                since = Instant::now();
            } else if since.elapsed() >= patience {
                return Err(CommandError::Message(
                    "TRYAGAIN This node has old keys of the slot, and cannot delete them while it takes no writes",
                ));
            } else if has_strays() {
                std::thread::sleep(TICK);
            }
        }
        let role_changes = ledger.lock().role_changes;
        await_heirs(cluster, || since.elapsed() >= patience)?;
        let ledger = &mut *ledger.lock();
        ledger.heirs_may_have_strays &= ledger.role_changes != role_changes;
        Ok(())
    }
}

/// Strikes off the slots that have become empty, and gives the next keys to remove, by slot.
fn pick(ledger: &mut Ledger, db: &mut Db, urgent: &[u16]) -> Vec<OwnedArgs> {
    let (mut keys, mut room, mut emptied) = (Vec::new(), STEP, Vec::new());
    let urgent = urgent.iter().filter(|slot| ledger.strays.contains(slot));
    let slots: Vec<u16> = match urgent.copied().collect::<Vec<_>>() {
        urgent if urgent.is_empty() => ledger.strays.iter().copied().collect(),
        urgent => urgent,
    };
    for slot in slots {
        match db.keys_in_slot(slot, room) {
            found if found.is_empty() => emptied.push(slot),
            found => {
                room -= found.len();
                keys.push(found.into_iter().collect());
            }
        }
        if room == 0 {
            break;
        }
    }
    emptied
        .iter()
        .for_each(|slot| _ = ledger.strays.remove(slot));
    ledger.heirs_may_have_strays |= !keys.is_empty();
    keys
}
