//! CONFIG REWRITE, and the thread that does its disk work.

use std::path::Path;

use crossbeam_channel::{Receiver, Sender, unbounded};
use parking_lot::Mutex;
use tessera_protocol::Reply;
use tessera_shard::{Args, Command, CommandError, CommandResult, Db};

use super::{ADMIN, Action, Call, EVERY_NODE, Promise};
use crate::config::rewrite::Lines;
use crate::server::Server;

/// The modules that keep lines of their own in the file. `None` leaves the lines as they are. They
/// are asked on any thread, perhaps while shards are held, so they may not wait for a shard.
static SUPPLIERS: &[fn(&Server) -> Option<Lines>] = &[crate::acl::config_lines];

pub(super) static COMMANDS: &[Command<Action>] =
    &[
        Command::new("config|rewrite", 2, Action::Sequenced(rewrite))
            .flags(ADMIN)
            .tips(EVERY_NODE)
            .doc("", "Writes the current settings to the configuration file."),
    ];

pub(crate) struct Rewriter {
    /// At most one for each connection.
    waiting: (Sender<Promise>, Receiver<Promise>),
    /// Held from reading the server's state to writing it, so that the file never goes back in time.
    turn: Mutex<()>,
}

impl Rewriter {
    pub(crate) fn new() -> Self {
        Self {
            waiting: unbounded(),
            turn: Mutex::new(()),
        }
    }

    /// One rewrite answers all who asked before it began.
    pub(crate) fn run(&self, server: &Server, path: &Path) {
        while let Ok(first) = self.waiting.1.recv() {
            let promises: Vec<_> = [first]
                .into_iter()
                .chain(self.waiting.1.try_iter())
                .collect();
            let outcome = self.write(server, path);
            for promise in promises {
                promise.keep(server, |reply| answer(&outcome, reply));
            }
        }
    }

    fn write(&self, server: &Server, path: &Path) -> std::io::Result<()> {
        let _turn = self.turn.lock();
        let supplied: Vec<_> = SUPPLIERS.iter().filter_map(|ask| ask(server)).collect();
        (server.config().rewrite(path, &supplied))
            .inspect(|()| tracing::info!("CONFIG REWRITE wrote {path:?}"))
            .inspect_err(|error| tracing::warn!("CONFIG REWRITE can't write {path:?}: {error}"))
    }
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
        return answer(&server.rewriter.write(server, path), reply);
    };
    (server.rewriter.waiting.0.send(promise)).expect("the rewriter holds the receiver");
    Ok(())
}
