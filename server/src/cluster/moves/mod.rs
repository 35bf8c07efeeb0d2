//! Keeps each key in one place while slots move, whichever node fails.
//!
//! The `ledger` follows the routes, and bars a slot whose keys here cannot be trusted: `strays` that
//! are left from an earlier owner, or keys that are in `doubt` because the `target` of their slot may
//! have them too. Each step counts only once the node's `heirs` have it. The copies that an `atomic`
//! migration makes are barred too, and become strays unless it succeeds.

mod atomic;
mod doubt;
mod heirs;
mod ledger;
mod series;
mod strays;
pub(crate) mod target;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Condvar, Mutex};
use tessera_shard::{CommandError, CommandResult, Db, OwnedArgs, Routes};

pub(crate) use self::atomic::{
    begin_import, check_import, end_import, seal_import, while_handing_off,
};
pub(crate) use self::doubt::{await_certainty, doubt};
pub(crate) use self::heirs::{await_heirs, needs_no_confirmation};
use self::ledger::Ledger;
pub(crate) use self::series::hasten;
pub(crate) use self::strays::{claim, when_clean};
use super::Cluster;
use crate::client::{Conditions, InternalCommand};
use crate::command::internal;
use crate::host::process;

/// How often work that cannot be done yet is looked at again.
const TICK: Duration = Duration::from_millis(100);
/// The most keys that one step removes, or that one request names.
const STEP: usize = 1024;

#[derive(Default)]
pub(crate) struct Moves {
    /// Whoever has it locked waits for no shard.
    ledger: Mutex<Ledger>,
    /// Goes with `ledger`, and tells that the bars have changed.
    changed: Condvar,
    trims: Mutex<strays::Trims>,
    arrivals: Queue<strays::Arrival>,
    questions: Queue<target::Question>,
    /// While there is one, a replica that does not acknowledge holds up a move.
    pub(super) waits_for_heirs: AtomicUsize,
}

impl Moves {
    pub(crate) fn trims(&self) -> strays::Trims {
        *self.trims.lock()
    }

    pub(super) fn awaits_heirs(&self) -> bool {
        self.waits_for_heirs.load(Relaxed) > 0
    }
}

/// A connection adds to it only when it has its last reply.
pub(super) struct Queue<T>(Sender<T>, pub(super) Receiver<T>);

impl<T> Default for Queue<T> {
    fn default() -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self(sender, receiver)
    }
}

impl<T> Queue<T> {
    pub(super) fn push(&self, item: T) {
        self.0.send(item).expect("the receiver is alive");
    }
}

pub(crate) fn start(cluster: &'static Cluster) -> io::Result<()> {
    process::spawn("strays", move || strays::run(cluster))?;
    process::spawn("doubts", move || doubt::run(cluster))?;
    process::spawn("imports", move || target::run(cluster))
}

/// Puts routes into force, with the bars that they call for. `db` holds every shard, and the view
/// that the routes come from has been set.
pub(super) fn set_routes(cluster: &'static Cluster, db: &mut Db, routes: &Arc<Routes>) {
    let ledger = &mut *cluster.moves.ledger.lock();
    ledger.follow(cluster, db, routes.clone());
    enforce(cluster, db, ledger);
}

/// Edits the ledger at one place in the order of commands.
fn amend<T>(cluster: &'static Cluster, edit: impl FnOnce(&mut Ledger, &mut Db) -> T) -> T {
    cluster.order.with_all_shards(|db| {
        let ledger = &mut *cluster.moves.ledger.lock();
        ledger.follow(cluster, db, ledger.routes.clone());
        let outcome = edit(ledger, db);
        enforce(cluster, db, ledger);
        outcome
    })
}

fn enforce(cluster: &'static Cluster, db: &mut Db, ledger: &Ledger) {
    cluster.moves.trims.lock().follow(ledger, db);
    let routes = ledger.barred_routes();
    if routes == *db.routes() {
        return;
    }
    let routes = Arc::new(routes);
    *cluster.routes.write() = routes.clone();
    for (word, bits) in cluster.open.iter().zip(routes.open) {
        word.store(bits, Relaxed);
    }
    db.set_routes(&routes);
    cluster.moves.changed.notify_all();
}

/// How often this node has become a primary, or ceased to be one.
pub(super) fn role_changes(cluster: &'static Cluster) -> u64 {
    cluster.moves.ledger.lock().role_changes
}

fn is_primary(cluster: &'static Cluster) -> bool {
    (cluster.view()).is_ok_and(|view| view.is_confirmed && view.myself.primary.is_none())
}

fn is_loading(cluster: &'static Cluster) -> bool {
    (cluster.gate.conditions()).intersects(Conditions::LOADING | Conditions::ASYNC_LOADING)
}

/// Fails unless this node is a primary that has its data and has not been replaced.
pub(crate) fn check_service(cluster: &'static Cluster) -> CommandResult {
    let serves = is_primary(cluster)
        && !is_loading(cluster)
        && !cluster.gate.conditions().contains(Conditions::REPLICA)
        && cluster.tenure.current().is_some();
    serves.then_some(()).ok_or(OUT_OF_SERVICE)
}

const OUT_OF_SERVICE: CommandError =
    CommandError::Message("TRYAGAIN This node is not serving as a primary");

fn may_write(cluster: &'static Cluster) -> bool {
    check_service(cluster).is_ok() && !cluster.gate.conditions().holds(true)
}

/// Removes keys of barred slots, a slot's to an item. Tells whether the node could write.
fn remove(cluster: &'static Cluster, keys: impl IntoIterator<Item = OwnedArgs>) -> bool {
    // A failover pauses writes and then looks for work, so one of the two sees the other.
    let _work = cluster.migrations.begin_work();
    if !may_write(cluster) {
        return false;
    }
    for args in keys.into_iter().filter(|keys| !keys.args().is_empty()) {
        cluster.order.run_internal(InternalCommand {
            entry: &internal::REMOVE_BARRED,
            database: 0,
            args,
        });
    }
    cluster.order.await_internal();
    true
}
