//! Fills the command table, and finds a handler by its number.

use std::sync::LazyLock;

use tessera_protocol::Reply;
use tessera_shard::{Args, Command, CommandResult, Db, Group, Rules};

use super::{
    Action, Call, LocalHandler, SequencedHandler, acl, client, cluster, command, config,
    config_rewrite, connection, debug, function_dump, help, hotkeys, info, latency, memory,
    migrate, module, persistence, replication, scripting, search, slowlog, subscribe, tracking,
    transaction, wait,
};
use crate::client::{Handlers, SessionCall};
use crate::command::{Action as Numbered, Entry, HandlerId, Registry};
use crate::server::Server;

const NONE: Rules = Rules::empty();

/// The commands of this crate. The shard's come before them in the table. The rules
/// apply to every command of a family.
static FAMILIES: &[(Group, Rules, &[Command<Action>])] = &[
    (Group::Generic, NONE, migrate::COMMANDS),
    (Group::Acknowledgement, NONE, wait::COMMANDS),
    (Group::Search, NONE, search::COMMANDS),
    (Group::Cluster, NONE, cluster::COMMANDS),
    (Group::PubSub, NONE, subscribe::COMMANDS),
    (Group::Transactions, NONE, transaction::COMMANDS),
    (Group::Scripting, NONE, scripting::COMMANDS),
    (Group::Scripting, NONE, function_dump::COMMANDS),
    (Group::Connection, NONE, connection::COMMANDS),
    (Group::Connection, Rules::KEEPS_CACHING, client::COMMANDS),
    (Group::Connection, Rules::KEEPS_CACHING, tracking::COMMANDS),
    (Group::Server, NONE, connection::SERVER_COMMANDS),
    (Group::Server, NONE, acl::COMMANDS),
    (Group::Server, NONE, command::COMMANDS),
    (Group::Server, NONE, config::COMMANDS),
    (Group::Server, NONE, persistence::COMMANDS),
    (Group::Server, NONE, replication::COMMANDS),
    (Group::Server, NONE, config_rewrite::COMMANDS),
    (Group::Server, NONE, info::COMMANDS),
    (Group::Server, NONE, slowlog::COMMANDS),
    (Group::Server, NONE, latency::COMMANDS),
    (Group::Server, NONE, hotkeys::COMMANDS),
    (Group::Server, NONE, memory::COMMANDS),
    (Group::Server, NONE, module::COMMANDS),
    (Group::Server, NONE, debug::COMMANDS),
];

#[derive(Default)]
struct HandlerTable {
    local: Vec<LocalHandler>,
    sequenced: Vec<SequencedHandler>,
}

static TABLE: LazyLock<(HandlerTable, Entry)> = LazyLock::new(|| {
    let (mut table, mut entries) = (HandlerTable::default(), Vec::new());
    for (group, commands) in tessera_shard::families() {
        for command in commands {
            let command = command.with_handler(Action::Data(command.handler));
            entries.push(table.entry(command, group));
        }
    }
    for (group, rules, commands) in FAMILIES {
        entries.extend((commands.iter()).map(|command| table.entry(command.rule(*rules), *group)));
    }
    let [container, help] =
        [help::container_alone, help::help].map(|handler| table.number(Action::Local(handler)));
    Registry::install(entries, container, help);
    let exec_of_changes = table.entry(cluster::EXEC_OF_CHANGES, Group::Transactions);
    (table, exec_of_changes)
});

/// Fills the command table, unless that has been done.
pub(crate) fn register() {
    LazyLock::force(&TABLE);
}

impl HandlerTable {
    fn entry(&mut self, command: Command<Action>, group: Group) -> Entry {
        Entry::new(command.with_handler(self.number(command.handler)), group)
    }

    fn number(&mut self, action: Action) -> Numbered {
        fn add<H>(handlers: &mut Vec<H>, handler: H) -> HandlerId {
            handlers.push(handler);
            HandlerId(handlers.len() as u16 - 1)
        }
        match action {
            Action::Data(handler) => Numbered::Data(handler),
            Action::Script(form) => Numbered::Script(form),
            Action::Local(handler) => Numbered::Local(add(&mut self.local, handler)),
            Action::Control(handler) => Numbered::Control(add(&mut self.local, handler)),
            Action::Sequenced(handler) => Numbered::Sequenced(add(&mut self.sequenced, handler)),
            Action::Exec => Numbered::Exec,
            Action::CheckWatch => Numbered::CheckWatch,
        }
    }
}

impl<'a> Call<'a> {
    fn new(server: &'static Server, call: SessionCall<'a>) -> Self {
        Self {
            server,
            config: call.config,
            session: call.session,
            entry: call.entry,
            micros: call.micros,
        }
    }
}

impl Handlers for Server {
    fn run_local(
        &'static self,
        handler: HandlerId,
        call: SessionCall,
        args: Args,
        reply: &mut Reply,
    ) -> CommandResult {
        TABLE.0.local[usize::from(handler.0)](&mut Call::new(self, call), args, reply)
    }

    fn run_sequenced(
        &'static self,
        handler: HandlerId,
        call: SessionCall,
        db: &mut Db,
        args: Args,
        reply: &mut Reply,
    ) -> CommandResult {
        TABLE.0.sequenced[usize::from(handler.0)](&mut Call::new(self, call), db, args, reply)
    }

    fn escape_slow_script(&'static self, call: SessionCall, args: Args) -> CommandResult {
        persistence::shutdown_at_once(&mut Call::new(self, call), args)
    }

    fn ask_cluster(&'static self, call: SessionCall, db: &mut Db, args: Args) -> CommandResult {
        cluster::ask_cluster(&mut Call::new(self, call), db, args)
    }

    fn exec_of_changes(&self) -> &'static Entry {
        &TABLE.1
    }
}
