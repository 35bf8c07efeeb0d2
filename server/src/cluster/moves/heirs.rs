//! A primary's heirs are the replicas that could take over from it.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tessera_shard::{CommandError, CommandResult};

use super::{OUT_OF_SERVICE, check_service, is_primary};
use crate::cluster::{Cluster, Id, View};
use crate::replication::State;

/// A change of the view wakes no waiter.
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// A replica may connect before this node's view has it.
fn heirs(view: &View, state: &State) -> impl Iterator<Item = Id> {
    let known = view.replicas(view.myself.id).map(|node| node.id);
    let connected = state
        .replicas
        .iter()
        .filter_map(|link| link.node().and_then(Id::parse));
    known
        .chain(connected)
        .filter(|id| !view.behind.contains(id))
}

pub(super) fn has_heirs(cluster: &'static Cluster) -> bool {
    (cluster.view())
        .is_ok_and(|view| (cluster.replication).read(|state| heirs(&view, state).next().is_some()))
}

/// Whether this node serves and has no heirs. Unlike `await_heirs`, it wakes no shard.
pub(crate) fn needs_no_confirmation(cluster: &'static Cluster) -> bool {
    !has_heirs(cluster) && check_service(cluster).is_ok()
}

/// Waits until every heir has all that has been published, unless `is_over` holds first.
pub(crate) fn await_heirs(cluster: &'static Cluster, is_over: impl Fn() -> bool) -> CommandResult {
    let role_changes = cluster.moves.ledger.lock().role_changes;
    let offset = cluster.replication.ask_for_acknowledgements();
    let look = || {
        let view = cluster.view()?;
        let have_it = cluster.replication.await_progress(LOOK_EVERY, |state| {
            heirs(&view, state).all(|heir| {
                (state.replicas.iter()).any(|link| {
                    link.node().and_then(Id::parse) == Some(heir)
                        && link.is_online()
                        && link.acknowledged >= Some(offset)
                })
            })
        });
        match have_it {
            // A replica has no heirs, and the offsets from before a change of role are another history's.
            _ if !is_primary(cluster)
                || cluster.moves.ledger.lock().role_changes != role_changes =>
            {
                Err(OUT_OF_SERVICE)
            }
            false if is_over() => Err(CommandError::Message(
                "TRYAGAIN A replica of this node has not caught up. See INFO replication",
            )),
            _ => Ok(have_it),
        }
    };
    cluster.moves.waits_for_heirs.fetch_add(1, SeqCst);
    let mut outcome = look();
    while let Ok(false) = outcome {
        outcome = look();
    }
    cluster.moves.waits_for_heirs.fetch_sub(1, SeqCst);
    outcome.map(drop)
}
