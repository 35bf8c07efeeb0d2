//! WAIT and WAITAOF.

use std::time::{Duration, Instant};

use tessera_protocol::Reply;
use tessera_shard::{Args, Command, CommandError, CommandResult, Db, Flags as F, Millis, Reach};

use super::{Action, Call};
use crate::client::Conditions;
use crate::replication::Demand;

const TIPS: &[&str] = &["request_policy:all_shards", "response_policy:agg_min"];

/// The router narrows their reach unless they are in a transaction.
pub(super) static COMMANDS: &[Command<Action>] = &[
    Command::new("wait", 3, Action::Sequenced(wait))
        .flags(&[F::BLOCKING])
        .reach(Reach::All)
        .tips(TIPS)
        .doc(
            "numreplicas timeout",
            "Waits for replicas to acknowledge the connection's writes.",
        ),
    Command::new("waitaof", 4, Action::Sequenced(waitaof))
        .flags(&[F::BLOCKING])
        .reach(Reach::All)
        .tips(TIPS)
        .doc(
            "numlocal numreplicas timeout",
            "Waits for the connection's writes to reach append-only files.",
        ),
];

/// WAIT numreplicas timeout
fn wait(call: &mut Call, db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    if call.server.gate.conditions().contains(Conditions::REPLICA) {
        return Err(CommandError::Message(
            "ERR WAIT cannot be used with replica instances. Please also note that since Redis 4.0 \
             if a replica is configured to be writable (which is not the default) writes to \
             replicas are just local and are not propagated.",
        ));
    }
    let replicas = args.integer()?.max(0) as usize;
    let deadline = db.millis_deadline(args.arg()?)?;
    answer(call, db, Demand::Applied { replicas }, deadline, reply);
    Ok(())
}

/// WAITAOF numlocal numreplicas timeout
fn waitaof(call: &mut Call, db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let refuse = |text| Err(CommandError::Message(text));
    let locally = match args.integer()? {
        count @ 0..=1 => count == 1,
        _ => return refuse("ERR value is out of range, value must between 0 and 1"),
    };
    let replicas = args.at_least(0, "ERR value is out of range, must be positive")?;
    let deadline = db.millis_deadline(args.arg()?)?;
    if call.server.gate.conditions().contains(Conditions::REPLICA) {
        return refuse(
            "ERR WAITAOF cannot be used with replica instances. Please also note that writes to \
             replicas are just local and are not propagated.",
        );
    } else if locally && !call.config.persistence.appendonly {
        return refuse(
            "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.",
        );
    }
    answer(
        call,
        db,
        Demand::Synced { locally, replicas },
        deadline,
        reply,
    );
    Ok(())
}

fn answer(call: &mut Call, db: &mut Db, demand: Demand, end: Option<Millis>, reply: &mut Reply) {
    let (server, client) = (call.server, call.session.client.id);
    let Some(promise) = call.promise(db) else {
        return server.replication.poll(db, demand, reply);
    };
    let timeout = end.map(|end| Duration::from_millis(end.abs_diff(db.now())));
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    (server.replication).wait(client, demand, deadline, promise);
}
