//! Searches and queries by label that need other nodes, and what those then get.

use tessera_protocol::{Protocol, Reply};
use tessera_shard::{Args, ClusterCommand, CommandResult, Db, OwnedArgs, Rules};

use crate::command::registry;
use crate::commands::Call;

/// Stands in for the handler of a command that has `Rules::SPANS_CLUSTER`.
pub(in crate::commands) fn ask_cluster(call: &mut Call, db: &mut Db, args: Args) -> CommandResult {
    let (entry, request) = (call.entry, (call.entry.command.name, args));
    let user = (call.session.login.restricted_user()).filter(|it| it.limits_matches(entry, args));
    let command = if entry.has(Rules::READS_BY_LABEL) {
        let checker = user.map(|user| (user.clone(), OwnedArgs::from_iter(args)));
        let check = move |keys: &[&[u8]]| {
            checker.map_or(Ok(()), |(user, args)| {
                user.check_found(entry, args.args(), keys)
            })
        };
        ClusterCommand::by_label(request, Box::new(check))
    } else {
        let is_resp3 = call.session.protocol == Protocol::Resp3;
        ClusterCommand::new(db, request, is_resp3, user.is_some())?
    };
    let promise = call.promise(db).expect("it is in no transaction");
    call.server.cluster.search.submit(command, promise);
    Ok(())
}

/// CLUSTER DEFINE format edit
pub(super) fn define(call: &mut Call, db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    // As a write it comes with `+@write`, but it heeds no key patterns. So it is only for a node's user.
    let indexes = (registry().get(b"cluster")).and_then(|it| it.subcommand(b"indexes"));
    if let Some(user) = call.session.login.restricted_user() {
        (user.check(indexes.expect("it is in the table"), args))
            .map_err(|it| it.error("NOPERM"))?;
    }
    call.server.cluster.search.note_definition();
    tessera_shard::take_definition(db, args, reply)
}
