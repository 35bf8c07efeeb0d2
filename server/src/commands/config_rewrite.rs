//! CONFIG REWRITE.

use std::path::Path;

use parking_lot::Mutex;
use tessera_protocol::Reply;
use tessera_shard::{Args, Command, CommandError, CommandResult, Db};

use super::{ADMIN, Action, Call, EVERY_NODE};
use crate::order::Promise;
use crate::server::Server;

pub(super) static COMMANDS: &[Command<Action>] =
    &[
        Command::new("config|rewrite", 2, Action::Sequenced(rewrite))
            .flags(ADMIN)
            .tips(EVERY_NODE)
            .doc("", "Writes the current settings to the configuration file."),
    ];

/// The connections that wait for the next rewrite. One rewrite answers all who asked before it began.
static WAITING: Mutex<Vec<Promise>> = Mutex::new(Vec::new());

fn write(server: &Server, path: &Path) -> std::io::Result<()> {
    // It is held from reading the server's state to writing it, so the file never goes back in time.
    static TURN: Mutex<()> = Mutex::new(());
    let (_turn, config) = (TURN.lock(), server.config.get());
    let users = server.access.config_lines(&config);
    (config.rewrite(path, users.as_slice()))
        .inspect(|()| tracing::info!("CONFIG REWRITE wrote {path:?}"))
        .inspect_err(|error| tracing::warn!("CONFIG REWRITE can't write {path:?}: {error}"))
}

fn answer(outcome: &std::io::Result<()>, reply: &mut Reply) -> CommandResult {
    if let Err(error) = outcome {
        let cause = error.to_string();
        let before = "ERR Rewriting config file: ";
        return Err(CommandError::echoing(before, cause.as_bytes(), ""));
    }
    reply.ok();
    Ok(())
}

/// CONFIG REWRITE
fn rewrite(call: &mut Call, db: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    let (server, config) = (call.server, call.config);
    let path = (config.file.as_deref()).ok_or(CommandError::Message(
        "ERR The server is running without a config file",
    ))?;
    let Some(promise) = call.promise(db) else {
        // Sentinel sends it inside MULTI, which cannot wait, so here the shards wait for the disk.
        return answer(&write(server, path), reply);
    };
    let mut waiting = WAITING.lock();
    waiting.push(promise);
    if waiting.len() == 1 {
        let path = path.to_owned();
        server.file_jobs.add(move || {
            let promises = std::mem::take(&mut *WAITING.lock());
            let outcome = write(server, &path);
            for promise in promises {
                promise.keep(|reply| answer(&outcome, reply));
            }
        });
    }
    Ok(())
}
