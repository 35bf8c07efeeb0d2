//! FUNCTION DUMP and FUNCTION RESTORE.

use tessera_protocol::Reply;
use tessera_shard::{
    Args, Command, CommandError, CommandResult, Db, Flags as F, dump_libraries, parse_libraries,
};

use super::scripting::{EVERY_SHARD, ordered};
use super::{Action, Call};
use crate::script::RestorePolicy;

pub(super) static COMMANDS: &[Command<Action>] = &[
    ordered("function|dump", 2, dump)
        .doc("", "Gives all libraries as a payload for FUNCTION RESTORE."),
    ordered("function|restore", -3, restore)
        .flags(&[F::WRITE, F::DENYOOM])
        .tips(EVERY_SHARD)
        .doc(
            "serialized-value [FLUSH | APPEND | REPLACE]",
            "Adds the libraries in a payload of FUNCTION DUMP.",
        ),
];

/// FUNCTION DUMP
fn dump(call: &mut Call, _: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    let catalog = call.server.scripts.functions.catalog.lock();
    reply.bulk(dump_libraries(
        catalog.libraries.values().map(|library| &*library.source),
    ));
    Ok(())
}

/// FUNCTION RESTORE serialized-value [FLUSH | APPEND | REPLACE]
fn restore(call: &mut Call, db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (payload, options) = (args.arg()?, args);
    if args.len() > 1 {
        return Err(CommandError::Message(
            "ERR unknown subcommand or wrong number of arguments for 'restore'. Try FUNCTION HELP.",
        ));
    }
    let policy = RestorePolicy::read(&mut args);
    if !args.is_empty() {
        return Err(CommandError::Message(
            "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
        ));
    }
    let sources = parse_libraries(db, payload)?;
    (call.server.scripts.functions).restore(&sources, policy)?;
    // The given payload may be of a version that other servers refuse.
    let own = dump_libraries(sources.iter().map(AsRef::as_ref));
    db.record(&[&"FUNCTION", &"RESTORE", &own.as_slice(), &options]);
    reply.ok();
    Ok(())
}
