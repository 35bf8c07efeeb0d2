//! The state that a connection's commands build up.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use tessera_protocol::{Protocol, Span};
use tessera_shard::{Flags, OwnedArgs};

use crate::clients::{Activity, Client};
use crate::commands::Entry;

/// A command between MULTI and EXEC.
pub(crate) struct Queued {
    pub(crate) entry: &'static Entry,
    pub(crate) bytes: Range<usize>,
    pub(crate) spans: Range<usize>,
}

pub(crate) struct Transaction {
    pub(crate) commands: Vec<Queued>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) spans: Vec<Span>,
    /// The flags of all the commands together.
    pub(crate) flags: Flags,
    /// A command was refused, so EXEC will be too.
    pub(crate) is_doomed: bool,
}

impl Transaction {
    pub(crate) fn new() -> Self {
        Self {
            commands: Vec::new(),
            bytes: Vec::new(),
            spans: Vec::new(),
            flags: Flags::empty(),
            is_doomed: false,
        }
    }

    pub(crate) fn push(&mut self, entry: &'static Entry, bytes: &[u8], spans: &[Span]) {
        let starts = (self.bytes.len(), self.spans.len());
        self.bytes.extend_from_slice(bytes);
        self.spans.extend_from_slice(spans);
        self.flags |= entry.command.flags;
        self.commands.push(Queued {
            entry,
            bytes: starts.0..self.bytes.len(),
            spans: starts.1..self.spans.len(),
        });
    }
}

/// An internal command that a session needs to have sequenced. It has no reply.
pub(crate) struct Errand {
    pub(crate) entry: &'static Entry,
    pub(crate) database: u16,
    pub(crate) args: OwnedArgs,
}

pub(crate) struct Session {
    pub(crate) client: Arc<Client>,
    pub(crate) database: u16,
    pub(crate) protocol: Protocol,
    pub(crate) is_authenticated: bool,
    /// CLIENT REPLY OFF.
    pub(crate) replies_off: bool,
    /// How many commands, counting the current one, get no reply: CLIENT REPLY SKIP sets it to 2.
    pub(crate) replies_to_skip: u8,
    /// The connection closes once the replies so far are sent.
    pub(crate) is_closing: bool,
    pub(crate) transaction: Option<Transaction>,
    pub(crate) watched: BTreeSet<(u16, Box<[u8]>)>,
    pub(crate) errands: Vec<Errand>,
    pub(crate) last_command: Option<&'static Entry>,
    pub(crate) total_commands: u64,
}

impl Session {
    pub(crate) fn new(client: Arc<Client>, is_authenticated: bool) -> Self {
        Self {
            client,
            database: 0,
            protocol: Protocol::Resp2,
            is_authenticated,
            replies_off: false,
            replies_to_skip: 0,
            is_closing: false,
            transaction: None,
            watched: BTreeSet::new(),
            errands: Vec::new(),
            last_command: None,
            total_commands: 0,
        }
    }

    #[inline]
    pub(crate) fn is_muted(&self) -> bool {
        self.replies_off || self.replies_to_skip > 0
    }

    /// Fills in what CLIENT LIST shows of a session.
    #[inline]
    pub(crate) fn describe(&self, activity: &mut Activity) {
        activity.last_command = self.last_command;
        (activity.database, activity.protocol) = (self.database, self.protocol);
        activity.queued =
            (self.transaction.as_ref()).map(|queue| (queue.commands.len(), queue.bytes.len()));
        (activity.watched_keys, activity.total_commands) =
            (self.watched.len(), self.total_commands);
    }

    pub(crate) fn send_errand<'a>(
        &mut self,
        entry: &'static Entry,
        database: u16,
        args: impl IntoIterator<Item = &'a [u8]>,
    ) {
        let args = args.into_iter().collect();
        self.errands.push(Errand {
            entry,
            database,
            args,
        });
    }

    /// Gives up everything that the shards keep for this session.
    pub(crate) fn release(&mut self) {
        self.end_transaction();
    }
}
