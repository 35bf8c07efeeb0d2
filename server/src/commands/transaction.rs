//! MULTI, DISCARD, WATCH and UNWATCH. The dispatcher queues commands and expands EXEC.

use tessera_protocol::Reply;
use tessera_shard::{Args, Command, CommandError, CommandResult, Flags as F, KeyFlags, KeySpec};

use super::{Action, Call};
use crate::client::Transaction;
use crate::command::internal;

const FLAGS: &[F] = &[F::NOSCRIPT, F::LOADING, F::STALE, F::FAST, F::ALLOW_BUSY];

pub(super) static COMMANDS: &[Command<Action>] = &[
    Command::new("multi", 1, Action::Control(multi))
        .flags(FLAGS)
        .doc("", "Starts to queue commands for a transaction."),
    Command::new("exec", 1, Action::Exec)
        .flags(&[F::NOSCRIPT, F::LOADING, F::STALE, F::SKIP_SLOWLOG])
        .doc(
            "",
            "Runs the queued commands as one, unless a watched key has changed.",
        ),
    Command::new("discard", 1, Action::Control(discard))
        .flags(FLAGS)
        .doc("", "Drops the queued commands."),
    Command::new("watch", -2, Action::Control(watch))
        .flags(FLAGS)
        .keys(&[KeySpec::range(1, -1, 1, KeyFlags::RO)])
        .doc(
            "key [key ...]",
            "Makes the next EXEC fail if one of the keys changes first.",
        ),
    Command::new("unwatch", 1, Action::Local(unwatch))
        .flags(FLAGS)
        .doc("", "Forgets the watched keys."),
];

/// MULTI
fn multi(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    if call.session.transaction.is_some() {
        return Err(CommandError::Message("ERR MULTI calls can not be nested"));
    }
    call.session.transaction = Some(Transaction::new());
    reply.ok();
    Ok(())
}

/// DISCARD
fn discard(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    if call.session.transaction.is_none() {
        return Err(CommandError::Message("ERR DISCARD without MULTI"));
    }
    call.session.end_transaction();
    reply.ok();
    Ok(())
}

/// WATCH key [key ...]
fn watch(call: &mut Call, keys: Args, reply: &mut Reply) -> CommandResult {
    let session = &mut *call.session;
    if session.transaction.is_some() {
        return Err(CommandError::Message(
            "ERR WATCH inside MULTI is not allowed",
        ));
    }
    let database = session.database;
    session
        .watched
        .extend(keys.map(|key| (database, key.into())));
    session.send_internal(&internal::WATCH, database, keys);
    reply.ok();
    Ok(())
}

/// UNWATCH
fn unwatch(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    call.session.unwatch_all();
    reply.ok();
    Ok(())
}
