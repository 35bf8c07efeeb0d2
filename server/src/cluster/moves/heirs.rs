//! A primary's heirs are the replicas that could take over from it.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tessera_shard::{CommandError, CommandResult};

use super::{OUT_OF_SERVICE, is_primary};
use crate::cluster::{Id, View};
use crate::replication::State;
use crate::server::Server;

/// A change of the view wakes no waiter.
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// A replica may connect before this node's view has it.
fn heirs(view: &View, state: &State) -> impl Iterator<Item = Id> {
    let known = view.replicas(view.myself.id).map(|node| node.id);
    let connected = state.replicas.iter().filter_map(|link| link.node());
    known
        .chain(connected)
        .filter(|id| !view.behind.contains(id))
}

pub(super) fn has_heirs(server: &Server) -> bool {
    (server.cluster.view())
        .is_ok_and(|view| (server.replication).read(|state| heirs(&view, state).next().is_some()))
}

/// Waits until every heir has all that has been published, unless `is_over` holds first.
pub(crate) fn await_heirs(server: &Server, is_over: impl Fn() -> bool) -> CommandResult {
    let term = server.moves.ledger.lock().term;
    let offset = server.replication.ask_for_acknowledgements(server);
    let look = || {
        let view = server.cluster.view()?;
        let have_it = server.replication.await_progress(LOOK_EVERY, |state| {
            heirs(&view, state).all(|heir| {
                (state.replicas.iter()).any(|link| {
                    link.node() == Some(heir)
                        && link.is_online()
                        && link.acknowledged >= Some(offset)
                })
            })
        });
        match have_it {
            // A replica has no heirs, and the offsets of another term are another history's.
            _ if !is_primary(server) || server.moves.ledger.lock().term != term => {
                Err(OUT_OF_SERVICE)
            }
            false if is_over() => Err(CommandError::Message(
                "TRYAGAIN A replica of this node has not caught up. See INFO replication",
            )),
            _ => Ok(have_it),
        }
    };
    server.moves.waits_for_heirs.fetch_add(1, SeqCst);
    let mut outcome = look();
    while let Ok(false) = outcome {
        outcome = look();
    }
    server.moves.waits_for_heirs.fetch_sub(1, SeqCst);
    outcome.map(drop)
}
