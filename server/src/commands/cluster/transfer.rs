//! What one node asks another around a MIGRATE. `cluster::moves` has the reasons.

use std::time::Duration;

use tessera_protocol::Reply;
use tessera_shard::{Args, CommandError, CommandResult, Db};

use super::changes::slot;
use crate::cluster::moves::target::{self, Question, Subject};
use crate::commands::Call;

/// CLUSTER TRANSFER <AWAIT group stamp milliseconds | BEGIN slot | CONFIRM | RECALL node-id slot [key ...]>
pub(super) fn transfer(
    call: &mut Call,
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
) -> CommandResult {
    let (server, client) = (call.server, call.session.client.id);
    let me = server.cluster.view()?.myself.id;
    let subject = if args.len() == 4 && args.keyword("AWAIT") {
        let (group, stamp, millis) = (args.arg()?, args.integer()?, args.integer()?);
        if !target::is_behind(server.cluster, group, stamp.unsigned_abs()) {
            reply.ok();
            return Ok(());
        }
        let patience = Duration::from_millis(millis.unsigned_abs());
        Subject::Await(stamp.unsigned_abs(), patience)
    } else if args.len() == 2 && args.keyword("BEGIN") {
        target::begin(server.cluster, client, slot(args.arg()?)?);
        reply.ok();
        return Ok(());
    } else if args.len() == 1 && args.keyword("CONFIRM") {
        if target::end(server.cluster, client) {
            reply.ok();
            return Ok(());
        }
        Subject::Confirm
    } else if args.len() > 2 && args.keyword("RECALL") {
        if args.arg()? != me.as_ref() {
            return Err(CommandError::Message("ERR This node has another id"));
        }
        Subject::Recall(slot(args.arg()?)?, args.collect())
    } else {
        return Err(CommandError::Syntax);
    };
    let promise = call.promise(db).ok_or(CommandError::Message(
        "ERR CLUSTER TRANSFER waits for replicas, so it cannot run in a transaction",
    ))?;
    let question = Question {
        client,
        subject,
        promise,
    };
    target::ask(server.cluster, question);
    Ok(())
}
