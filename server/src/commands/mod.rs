//! The command table, and the commands that concern a connection or the whole server.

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
mod info;
pub(crate) mod internal;
mod latency;
mod memory;
mod migrate;
mod module;
pub(crate) mod names;
mod persistence;
mod promise;
mod registry;
mod replication;
mod scripting;
mod slowlog;
mod subscribe;
mod tracking;
mod transaction;
mod wait;

pub(crate) use client::describe as describe_client;
pub(crate) use cluster::{EXEC_CHANGES, is_change};
pub(crate) use command::{CATEGORIES, all_entries, categories};
pub(crate) use config_rewrite::Rewriter;
pub(crate) use persistence::shutdown_at_once;
pub(crate) use promise::Promise;
pub(crate) use registry::{Entry, KeyRun, registry};
use tessera_protocol::Reply;
use tessera_shard::{Args, Command, CommandResult, Db, Flags, Group, Handler, Millis};

use crate::config::Config;
use crate::script::Form;
use crate::server::Server;
use crate::session::Session;

const ADMIN: &[Flags] = &[Flags::ADMIN, Flags::NOSCRIPT, Flags::LOADING, Flags::STALE];
const EVERY_NODE: &[&str] = &["request_policy:all_nodes", "response_policy:all_succeeded"];

/// The commands of this crate. The shard's come before them in the table.
static FAMILIES: &[(Group, &[Command<Action>])] = &[
    (Group::Generic, migrate::COMMANDS),
    (Group::Acknowledgement, wait::COMMANDS),
    (Group::Cluster, cluster::COMMANDS),
    (Group::PubSub, subscribe::COMMANDS),
    (Group::Transactions, transaction::COMMANDS),
    (Group::Scripting, scripting::COMMANDS),
    (Group::Scripting, function_dump::COMMANDS),
    (Group::Connection, connection::COMMANDS),
    (Group::Connection, client::COMMANDS),
    (Group::Connection, tracking::COMMANDS),
    (Group::Server, connection::SERVER_COMMANDS),
    (Group::Server, acl::COMMANDS),
    (Group::Server, command::COMMANDS),
    (Group::Server, config::COMMANDS),
    (Group::Server, persistence::COMMANDS),
    (Group::Server, replication::COMMANDS),
    (Group::Server, config_rewrite::COMMANDS),
    (Group::Server, info::COMMANDS),
    (Group::Server, slowlog::COMMANDS),
    (Group::Server, latency::COMMANDS),
    (Group::Server, memory::COMMANDS),
    (Group::Server, module::COMMANDS),
    (Group::Server, debug::COMMANDS),
];

/// What a command of this crate works with.
pub(crate) struct Call<'a> {
    pub(crate) server: &'a Server,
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

/// How and where a command runs.
#[derive(Clone, Copy)]
pub(crate) enum Action {
    /// On the shards that its reach names.
    Data(Handler),
    /// As `Data`, but it runs Lua code.
    Script(Form),
    /// On the connection's core as soon as it is parsed, which is before the keyspace commands ahead
    /// of it have run. So it may depend on the session and change it, and nothing else.
    Local(LocalHandler),
    /// As `Local`, and at once even inside MULTI.
    Control(LocalHandler),
    /// In its place in the order, at a rendezvous of the shards that its reach names and
    /// the connection's own. The session goes with it, so the connection's next command waits.
    Sequenced(SequencedHandler),
    /// EXEC.
    Exec,
    /// Stops watching a key, and fails the transaction that it precedes if the key has changed.
    CheckWatch,
}
