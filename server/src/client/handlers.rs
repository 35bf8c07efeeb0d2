//! How the layers that run commands reach the handlers, which are above them.

use tessera_protocol::Reply;
use tessera_shard::{Args, CommandResult, Db};

use super::Session;
use crate::command::{Entry, HandlerId};
use crate::config::Config;

/// A command that works on its client's session.
pub(crate) struct SessionCall<'a> {
    pub(crate) config: &'a Config,
    pub(crate) session: &'a mut Session,
    pub(crate) entry: &'static Entry,
    /// Microseconds since the Unix epoch, at the start of the core's turn.
    pub(crate) micros: i64,
}

pub(crate) trait Handlers: Sync {
    fn run_local(
        &'static self,
        handler: HandlerId,
        call: SessionCall,
        args: Args,
        reply: &mut Reply,
    ) -> CommandResult;

    fn run_sequenced(
        &'static self,
        handler: HandlerId,
        call: SessionCall,
        db: &mut Db,
        args: Args,
        reply: &mut Reply,
    ) -> CommandResult;

    /// Runs a command that has `Rules::ESCAPES_SLOW_SCRIPT`, without any shard.
    fn escape_slow_script(&'static self, call: SessionCall, args: Args) -> CommandResult;

    /// Runs a command that has `Rules::SPANS_CLUSTER` with the other nodes, as a promise.
    fn ask_cluster(&'static self, call: SessionCall, db: &mut Db, args: Args) -> CommandResult;

    /// Stands in for the EXEC of a transaction whose commands all have `Rules::CHANGES_TOPOLOGY`.
    fn exec_of_changes(&self) -> &'static Entry;
}
