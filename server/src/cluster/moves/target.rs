//! The target's side of a MIGRATE between nodes.

use std::time::Duration;

use tessera_shard::{ClientId, CommandError, CommandResult, OwnedArgs, Route};

use super::check_service;
use super::heirs::{await_heirs, needs_no_confirmation};
use crate::cluster::Cluster;
use crate::order::Promise;

/// What a source asks. An answer about keys is given once this node's heirs have all that it rests on.
pub(crate) struct Question {
    pub(crate) client: ClientId,
    pub(crate) subject: Subject,
    pub(crate) promise: Promise,
}

pub(crate) enum Subject {
    Confirm,
    /// A slot, and those of its keys that the source has.
    Recall(u16, OwnedArgs),
    /// The stamp of the last change that the source has, and how long it waits for this node to have it.
    Await(u64, Duration),
}

/// Whether this node has yet to hear of a change that a source in this group has, and is about to.
pub(crate) fn is_behind(cluster: &'static Cluster, group: &[u8], stamp: u64) -> bool {
    (cluster.view()).is_ok_and(|view| view.myself.group.as_ref() == group && view.stamp() < stamp)
        && cluster.status.lock().follows_etcd
}

/// Keys of the slot are about to arrive on the client's connection.
pub(crate) fn begin(cluster: &'static Cluster, client: ClientId, slot: u16) {
    let transfers = &mut cluster.moves.ledger.lock().transfers;
    transfers.retain(|client, _| cluster.clients.get(*client).is_some());
    transfers.insert(client, slot);
}

/// They have all arrived. Tells whether that needs no confirmation by heirs.
pub(crate) fn end(cluster: &'static Cluster, client: ClientId) -> bool {
    cluster.moves.ledger.lock().transfers.remove(&client);
    needs_no_confirmation(cluster)
}

pub(crate) fn ask(cluster: &'static Cluster, question: Question) {
    cluster.moves.questions.push(question);
}

pub(super) fn run(cluster: &'static Cluster) {
    for question in &cluster.moves.questions.1 {
        let answer = match &question.subject {
            Subject::Confirm => Ok(b"OK".into()),
            Subject::Recall(slot, keys) => recall(cluster, *slot, keys),
            Subject::Await(stamp, patience) => {
                let limit = Duration::from_millis(cluster.config.get().cluster.node_timeout);
                cluster.await_view(limit.min(*patience), |view| view.stamp() >= *stamp);
                // The view is set just before its routes, while the shards are held.
                cluster.order.with_all_shards(|_| {});
                question.promise.keep(|reply| {
                    reply.ok();
                    Ok(())
                });
                continue;
            }
        };
        question.promise.keep(|reply| {
            let answer = answer?;
            await_heirs(cluster, || cluster.clients.get(question.client).is_none())?;
            check_service(cluster).map(|()| reply.status(answer))
        });
    }
}

/// Ends the slot's transfers, so that no key arrives later, and gives a digit for each key: 1 if it
/// is here.
fn recall(cluster: &'static Cluster, slot: u16, keys: &OwnedArgs) -> CommandResult<Vec<u8>> {
    check_service(cluster)?;
    (cluster.moves.ledger.lock()).cut_off(cluster, |other| other == slot);
    cluster.order.await_publication();
    cluster.order.with_all_shards(|db| {
        let are_genuine = match db.routes().of(slot) {
            Route::Unassigned | Route::Replicated { .. } => {
                return Err(CommandError::Message("CLUSTERDOWN Hash slot not served"));
            }
            Route::Elsewhere { .. } => false,
            _ => !cluster.moves.ledger.lock().strays.contains(&slot),
        };
        let mark = |key| b'0' + u8::from(are_genuine && db.has_key(key));
        Ok(keys.args().map(mark).collect())
    })
}
