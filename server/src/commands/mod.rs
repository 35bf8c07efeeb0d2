//! The handlers of the commands that concern a connection or the whole server.

mod acl;
mod client;
mod cluster;
mod command;
mod config;
mod config_rewrite;
mod connection;
mod debug;
mod function_dump;
mod help;
mod hotkeys;
mod info;
mod latency;
mod memory;
mod migrate;
mod module;
mod persistence;
mod replication;
mod scripting;
mod search;
mod slowlog;
mod subscribe;
mod table;
mod tracking;
mod transaction;
mod wait;

use tessera_protocol::Reply;
use tessera_shard::{Args, CommandResult, Db, Flags, Millis};

pub(crate) use self::table::register;
use crate::client::Session;
use crate::command::Entry;
use crate::config::Config;
use crate::order::Promise;
use crate::server::Server;

/// Every command and subcommand, for a test that needs no server.
#[cfg(test)]
fn entries() -> impl Iterator<Item = &'static Entry> {
    register();
    crate::command::registry().numbered()
}

const ADMIN: &[Flags] = &[Flags::ADMIN, Flags::NOSCRIPT, Flags::LOADING, Flags::STALE];
const EVERY_NODE: &[&str] = &["request_policy:all_nodes", "response_policy:all_succeeded"];

/// What a command of this crate works with.
pub(crate) struct Call<'a> {
    pub(crate) server: &'static Server,
    pub(crate) config: &'a Config,
    pub(crate) session: &'a mut Session,
    pub(crate) entry: &'static Entry,
    /// Microseconds since the Unix epoch, at the start of the core's turn.
    pub(crate) micros: i64,
}

impl Call<'_> {
    pub(crate) fn now(&self) -> Millis {
        self.micros / 1000
    }

    /// As `Order::promise`.
    fn promise(&mut self, db: &Db) -> Option<Promise> {
        self.server.order.promise(self.session, db)
    }

    /// Has every core take notice of a change, and answers once they have. A transaction cannot wait.
    fn reply_after_fence(
        &mut self,
        db: &Db,
        reply: &mut Reply,
        write: impl FnOnce(&mut Reply) + Send + Sync + 'static,
    ) {
        let Some(promise) = self.promise(db) else {
            self.server.order.fence(|| {});
            return write(reply);
        };
        self.server.order.fence(|| {
            promise.keep(|reply| {
                write(reply);
                Ok(())
            })
        });
    }

    /// Refuses more arguments than a subcommand takes, where its arity cannot say so.
    fn at_most(&self, count: usize, args: Args) -> CommandResult {
        let (container, name) = self.entry.command.name.split_once('|').unwrap_or_default();
        (args.len() <= count).then_some(()).ok_or_else(|| {
            let name = name.to_ascii_uppercase();
            help::misuse(&container.to_ascii_uppercase(), name.as_bytes())
        })
    }
}

pub(crate) type LocalHandler = fn(&mut Call, Args, &mut Reply) -> CommandResult;
pub(crate) type SequencedHandler = fn(&mut Call, &mut Db, Args, &mut Reply) -> CommandResult;
/// As a family declares it, with the handler itself in place of its number.
type Action = crate::command::Action<LocalHandler, SequencedHandler>;
