//! DEBUG. As in Redis, it is one command, and its subcommands have no entries in the table.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tessera_protocol::{Reply, parse_double, parse_integer};
use tessera_shard::{Args, Command, CommandError, CommandResult, Db, Reach, Rules};

use super::{ADMIN, Action, Call, SequencedHandler, help};
use crate::client::Conditions;

const MAX_LOGGED: usize = 1024;

pub(super) static COMMANDS: &[Command<Action>] =
    &[Command::new("debug", -2, Action::Sequenced(debug))
        .flags(ADMIN)
        .reach(Reach::All)
        .rule(Rules::PROTECTED)
        .doc(
            "subcommand [argument ...]",
            "Holds aids to testing, which DEBUG HELP lists.",
        )];

/// A subcommand's syntax, how many arguments it takes, its handler and its summary.
type Subcommand = (
    &'static str,
    RangeInclusive<usize>,
    SequencedHandler,
    &'static str,
);

#[rustfmt::skip]
static SUBCOMMANDS: &[Subcommand] = &[
    ("SLEEP seconds", 1..=1, sleep, "Answers no client for this long."),
    ("SET-ACTIVE-EXPIRE 0|1", 1..=1, set_active_expire, "With 0, expired keys are removed only when a command looks them up."),
    ("RELOAD [NOSAVE]", 0..=3, super::persistence::debug_reload, "Saves a snapshot, and loads it in the place of the data."),
    ("OBJECT key", 1..=1, object, "Tells a value's encoding, saved length and idle time."),
    ("ERROR text", 1..=1, error, "Replies with this error."),
    ("LOG text", 1..=1, log, "Writes the text to the log."),
    ("HELP", 0..=0, list, "Lists the subcommands."),
];

/// DEBUG subcommand [argument ...]
fn debug(call: &mut Call, db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let name = args.arg()?;
    let fits = |(syntax, counts, ..): &&Subcommand| {
        let word = syntax.split(' ').next().unwrap_or_default();
        name.eq_ignore_ascii_case(word.as_bytes()) && counts.contains(&args.len())
    };
    let (_, _, handler, _) =
        (SUBCOMMANDS.iter().find(fits)).ok_or_else(|| help::misuse("DEBUG", name))?;
    handler(call, db, args, reply)
}

/// DEBUG HELP
fn list(_: &mut Call, _: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    let lines = (SUBCOMMANDS.iter()).map(|(syntax, _, _, summary)| (syntax.to_string(), *summary));
    help::write("DEBUG", lines, reply);
    Ok(())
}

/// DEBUG SLEEP seconds. What is not a length of time counts as none.
fn sleep(call: &mut Call, _: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let seconds = parse_double(args.arg()?).unwrap_or(0.0);
    // Holding the shards does not stop commands that need none, such as PING.
    call.server.gate.set(Conditions::ASLEEP, true);
    std::thread::sleep(Duration::try_from_secs_f64(seconds).unwrap_or_default());
    call.server.gate.set(Conditions::ASLEEP, false);
    reply.ok();
    Ok(())
}

/// DEBUG SET-ACTIVE-EXPIRE 0|1
fn set_active_expire(
    call: &mut Call,
    _: &mut Db,
    mut args: Args,
    reply: &mut Reply,
) -> CommandResult {
    let is_on = parse_integer(args.arg()?).is_some_and(|number| number != 0);
    call.server.diagnosis.expires_actively.store(is_on, Relaxed);
    reply.ok();
    Ok(())
}

/// DEBUG OBJECT key
fn object(_: &mut Call, db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let line = db.describe_object(args.arg()?);
    reply.status(line.ok_or(CommandError::Message("ERR no such key"))?);
    Ok(())
}

/// DEBUG ERROR text
fn error(_: &mut Call, _: &mut Db, mut args: Args, _: &mut Reply) -> CommandResult {
    Err(CommandError::Composed(args.arg()?.into()))
}

/// DEBUG LOG text
fn log(_: &mut Call, _: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let text = args.arg()?;
    let text = String::from_utf8_lossy(&text[..text.len().min(MAX_LOGGED)]);
    tracing::warn!("DEBUG LOG: {}", text.replace(char::is_control, " "));
    reply.ok();
    Ok(())
}
