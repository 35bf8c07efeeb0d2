//! WAIT and WAITAOF. A server with neither replicas nor an append-only file has nobody to
//! acknowledge a write, so a wait for any acknowledgement lasts until its timeout.

use tessera_protocol::Reply;

use crate::waiters::Wait;
use crate::{Args, Command, CommandError, CommandResult, Db, Flags as F, Millis};

const TIPS: &[&str] = &["request_policy:all_shards", "response_policy:agg_min"];

pub(super) static COMMANDS: &[Command] = &[
    Command::data("wait", 3, wait)
        .flags(&[F::BLOCKING])
        .tips(TIPS)
        .doc(
            "numreplicas timeout",
            "Waits for replicas to acknowledge the connection's writes.",
        ),
    Command::data("waitaof", 4, waitaof)
        .flags(&[F::BLOCKING])
        .tips(TIPS)
        .doc(
            "numlocal numreplicas timeout",
            "Waits for the connection's writes to reach append-only files.",
        ),
];

/// WAIT numreplicas timeout
fn wait(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let is_met = args.integer()? <= 0;
    let deadline = db.millis_deadline(args.arg()?)?;
    answer(db, is_met, deadline, |reply| reply.integer(0), reply)
}

/// WAITAOF numlocal numreplicas timeout
fn waitaof(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let local = args.integer()?;
    if !(0..=1).contains(&local) {
        return Err(CommandError::Message(
            "ERR value is out of range, value must between 0 and 1",
        ));
    }
    let replicas = args.at_least(0, "ERR value is out of range, must be positive")?;
    let deadline = db.millis_deadline(args.arg()?)?;
    if local == 1 {
        return Err(CommandError::Message(
            "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.",
        ));
    }
    let none = |reply: &mut Reply| {
        reply.array(2);
        reply.integer(0);
        reply.integer(0);
    };
    answer(db, replicas == 0, deadline, none, reply)
}

fn answer(
    db: &mut Db,
    is_met: bool,
    deadline: Option<Millis>,
    counts: fn(&mut Reply),
    reply: &mut Reply,
) -> CommandResult {
    if is_met || !db.wait(Wait::for_timeout(deadline, counts)) {
        counts(reply);
    }
    Ok(())
}
