//! The command table: what an entry says, and how a request finds its entry.
//!
//! The handlers that need the server are in `commands`, which fills the table at start-up. An entry
//! knows them only by number.

mod categories;
mod entry;
mod foreign;
pub(crate) mod internal;
pub(crate) mod names;
mod registry;
pub(crate) mod replay;
mod slot_removal;
pub(crate) mod slots;

use tessera_shard::Handler;

pub(crate) use self::categories::categories;
pub(crate) use self::entry::{Entry, KeyRun};
pub(crate) use self::foreign::is_foreign;
pub(crate) use self::registry::{Registry, registry};
pub(crate) use self::slots::PackedAccess;

/// A handler's number among those of its kind.
#[derive(Clone, Copy)]
pub(crate) struct HandlerId(pub(crate) u16);

/// How and where a command runs. `L` and `S` stand for the handlers that need a session.
#[derive(Clone, Copy)]
pub(crate) enum Action<L = HandlerId, S = HandlerId> {
    /// On the shards that its reach names.
    Data(Handler),
    /// As `Data`, but it runs Lua code.
    Script(Form),
    /// On the connection's core as soon as it is parsed, which is before the keyspace commands ahead
    /// of it have run. So it may depend on the session and change it, and nothing else.
    Local(L),
    /// As `Local`, and at once even inside MULTI.
    Control(L),
    /// In its place in the order, at a rendezvous of the shards that its reach names and
    /// the connection's own. The session goes with it, so the connection's next command waits.
    Sequenced(S),
    /// EXEC.
    Exec,
    /// Stops watching a key, and fails the transaction that it precedes if the key has changed.
    CheckWatch,
}

/// What a call's first argument is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Naming {
    Source,
    Digest,
    Function,
}

/// Which of EVAL, EVALSHA, FCALL and their read-only forms a command is.
#[derive(Clone, Copy)]
pub(crate) struct Form {
    pub(crate) naming: Naming,
    pub(crate) is_read_only: bool,
}
