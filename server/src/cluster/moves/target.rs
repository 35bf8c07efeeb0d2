//! The target's side of a MIGRATE between nodes.

use tessera_shard::{ClientId, CommandError, CommandResult, OwnedArgs, Route};

use super::check_service;
use super::heirs::{await_heirs, has_heirs};
use crate::commands::Promise;
use crate::migration::await_publication;
use crate::server::Server;

/// What a source asks, and is told once this node's heirs have all that the answer rests on.
pub(crate) struct Question {
    pub(crate) client: ClientId,
    /// A slot, and those of its keys that the source has.
    pub(crate) recall: Option<(u16, OwnedArgs)>,
    pub(crate) promise: Promise,
}

/// Keys of the slot are about to arrive on the client's connection.
pub(crate) fn begin(server: &Server, client: ClientId, slot: u16) {
    let transfers = &mut server.moves.ledger.lock().transfers;
    transfers.retain(|client, _| server.clients.get(*client).is_some());
    transfers.insert(client, slot);
}

/// They have all arrived. Tells whether that needs no confirmation by heirs.
pub(crate) fn end(server: &Server, client: ClientId) -> bool {
    server.moves.ledger.lock().transfers.remove(&client);
    !has_heirs(server) && check_service(server).is_ok()
}

pub(crate) fn ask(server: &Server, question: Question) {
    server.moves.questions.push(question);
}

pub(super) fn run(server: &Server) {
    for question in &server.moves.questions.1 {
        let answer = match &question.recall {
            Some((slot, keys)) => recall(server, *slot, keys),
            None => Ok(b"OK".into()),
        };
        question.promise.keep(server, |reply| {
            let answer = answer?;
            await_heirs(server, || server.clients.get(question.client).is_none())?;
            check_service(server).map(|()| reply.status(answer))
        });
    }
}

/// Ends the slot's transfers, so that no key arrives later, and gives a digit for each key: 1 if it
/// is here.
fn recall(server: &Server, slot: u16, keys: &OwnedArgs) -> CommandResult<Vec<u8>> {
    check_service(server)?;
    (server.moves.ledger.lock()).cut_off(server, |other| other == slot);
    await_publication(server);
    server.with_all_shards(|db| {
        let are_genuine = match db.routes().of(slot) {
            Route::Unassigned | Route::Replicated { .. } => {
                return Err(CommandError::Message("CLUSTERDOWN Hash slot not served"));
            }
            Route::Elsewhere { .. } => false,
            _ => !server.moves.ledger.lock().strays.contains(&slot),
        };
        let mark = |key| b'0' + u8::from(are_genuine && db.has_key(key));
        Ok(keys.args().map(mark).collect())
    })
}
