//! SAVE, BGSAVE, BGREWRITEAOF, LASTSAVE and SHUTDOWN.

use tessera_protocol::Reply;
use tessera_shard::{Args, Command, CommandError, CommandResult, Db, Flags as F, Reach, Rules};

use super::{Action, Call};
use crate::config::persistence::ShutdownOptions;
use crate::persistence::{self, Task};
use crate::replication;
use crate::shutdown::shut_down;

const SAVING: &[F] = &[F::ADMIN, F::NOSCRIPT, F::NO_ASYNC_LOADING];
const SAVE_IN_PROGRESS: CommandError =
    CommandError::Message("ERR Background save already in progress");

pub(super) static COMMANDS: &[Command<Action>] = &[
    Command::new("save", 1, Action::Sequenced(save))
        .flags(SAVING)
        .flags(&[F::NO_MULTI])
        .doc("", "Saves a snapshot, and answers when it is on the disk."),
    Command::new("bgsave", -1, Action::Sequenced(bgsave))
        .flags(SAVING)
        .doc("[SCHEDULE]", "Starts to save a snapshot."),
    Command::new("bgrewriteaof", 1, Action::Sequenced(bgrewriteaof))
        .flags(SAVING)
        .doc(
            "",
            "Starts to replace the append-only file with a shorter one.",
        ),
    Command::new("lastsave", 1, Action::Local(lastsave))
        .flags(&[F::LOADING, F::STALE, F::FAST])
        .categories(&["admin", "dangerous"])
        .tips(&["nondeterministic_output"])
        .doc("", "Tells when the last snapshot was saved."),
    Command::new("shutdown", -1, Action::Sequenced(shutdown))
        .flags(&[
            F::ADMIN,
            F::NOSCRIPT,
            F::LOADING,
            F::STALE,
            F::NO_MULTI,
            F::ALLOW_BUSY,
        ])
        .reach(Reach::All)
        .rule(Rules::ESCAPES_SLOW_SCRIPT)
        .doc(
            "[NOSAVE | SAVE] [NOW] [FORCE] [ABORT]",
            "Saves, and stops the server.",
        ),
];

/// SAVE
fn save(call: &mut Call, db: &mut Db, _: Args, _: &mut Reply) -> CommandResult {
    call.server.persistence.plan(|agenda| {
        if agenda.position(Task::Save).is_some() {
            return Err(SAVE_IN_PROGRESS);
        }
        let promise = call.promise(db).expect("no transaction or script has SAVE");
        agenda.add(Task::Save, |persistence| {
            let outcome = persistence::save(persistence, || {});
            persistence.end_task();
            promise.keep(|reply| {
                outcome
                    .map(|()| reply.ok())
                    .or(Err(CommandError::Message("ERR")))
            });
        });
        Ok(())
    })
}

/// BGSAVE [SCHEDULE]
fn bgsave(call: &mut Call, db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let may_schedule = args.keyword("SCHEDULE") || !db.caller().can_block;
    args.finish()?;
    call.server.persistence.plan(|agenda| {
        if agenda.position(Task::Save) == Some(0) {
            return Err(SAVE_IN_PROGRESS);
        }
        if agenda.is_clear()
            && let Some(promise) = call.promise(db)
        {
            // The reply follows the snapshot's instant, so the client's next write is not in it.
            agenda.add(Task::Save, |persistence| {
                let answer = |reply: &mut Reply| {
                    reply.status("Background saving started");
                    Ok(())
                };
                _ = persistence::save(persistence, || promise.keep(answer));
            });
        } else if may_schedule || agenda.position(Task::Rewrite) != Some(0) {
            agenda.add_save();
            reply.status("Background saving scheduled");
        } else {
            return Err(CommandError::Message(
                "ERR Another child process is active (AOF?): can't BGSAVE right now. \
                 Use BGSAVE SCHEDULE in order to schedule a BGSAVE whenever possible.",
            ));
        }
        Ok(())
    })
}

/// BGREWRITEAOF
fn bgrewriteaof(call: &mut Call, db: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    call.server.persistence.plan(|agenda| {
        if agenda.position(Task::Rewrite) == Some(0) {
            return Err(CommandError::Message(
                "ERR Background append only file rewriting already in progress",
            ));
        }
        reply.status(match agenda.is_clear() && db.caller().can_block {
            true => "Background append only file rewriting started",
            false => "Background append only file rewriting scheduled",
        });
        agenda.add_rewrite();
        Ok(())
    })
}

/// LASTSAVE
fn lastsave(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    reply.integer(call.server.persistence.status.lock().saved_at / 1000);
    Ok(())
}

/// DEBUG RELOAD [NOSAVE]
pub(super) fn debug_reload(
    call: &mut Call,
    db: &mut Db,
    mut args: Args,
    _: &mut Reply,
) -> CommandResult {
    let should_save = !args.keyword("NOSAVE");
    (args.finish()).or(Err(CommandError::Message(
        "ERR DEBUG RELOAD only supports the NOSAVE option.",
    )))?;
    let promise = (call.promise(db)).ok_or(CommandError::Message(
        "ERR DEBUG RELOAD is not allowed in a transaction",
    ))?;
    call.server.persistence.plan(|agenda| {
        agenda.add(Task::Other, move |persistence| {
            let outcome = persistence::reload(persistence, should_save);
            persistence.end_task();
            promise.keep(|reply| match outcome {
                Ok(()) => {
                    reply.ok();
                    Ok(())
                }
                Err(error) => {
                    Err(format!("ERR Error trying to reload the RDB dump: {error}").into())
                }
            });
        })
    });
    Ok(())
}

/// SHUTDOWN [NOSAVE | SAVE] [NOW] [FORCE] [ABORT]
fn shutdown(call: &mut Call, db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    if args.len() == 1
        && { args }.keyword("ABORT")
        && replication::abort_shutdown(call.server.replication)
    {
        reply.ok();
        return Ok(());
    }
    shut_down(call.server, shutdown_options(args)?, call.promise(db));
    Ok(())
}

/// SHUTDOWN while a slow script holds shards.
pub(crate) fn shutdown_at_once(call: &mut Call, args: Args) -> CommandResult {
    let options = shutdown_options(args)?;
    if let Some(kind) = call
        .server
        .scripts
        .busy
        .kind()
        .filter(|_| !options.contains(ShutdownOptions::NOSAVE))
    {
        return Err(kind.refusal());
    }
    call.session.is_closing = true;
    shut_down(call.server, options, None);
    Ok(())
}

fn shutdown_options(mut args: Args) -> CommandResult<ShutdownOptions> {
    if args.len() == 1 && args.keyword("ABORT") {
        return Err(CommandError::Message("ERR No shutdown in progress."));
    }
    let options: Option<ShutdownOptions> = args.map(ShutdownOptions::from_word).collect();
    (options.filter(|options| !options.contains(ShutdownOptions::SAVE | ShutdownOptions::NOSAVE)))
        .ok_or(CommandError::Syntax)
}
