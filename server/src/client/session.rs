//! The state that a connection's commands build up.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tessera_protocol::{Protocol, Span};
use tessera_shard::{Args, ClientId, Flags, OwnedArgs, Rules, Topic};

use super::survey::Survey;
use super::{Activity, Client, Greeting, Monitoring};
use crate::acl::{Access, Login};
use crate::command::{Action, Entry, PackedAccess, internal};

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

    /// The queued commands, with the arguments that follow their names.
    pub(crate) fn requests(&self) -> impl Iterator<Item = (&'static Entry, Args<'_>)> {
        self.commands.iter().map(|queued| {
            let (bytes, spans) = (queued.bytes.clone(), queued.spans.clone());
            (
                queued.entry,
                Args::new(&self.bytes[bytes], &self.spans[spans]),
            )
        })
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

/// Which keys a tracking client caches.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum TrackingMode {
    /// Those that it reads.
    #[default]
    Reads,
    /// Those that it reads right after CLIENT CACHING YES.
    OptIn,
    /// Those that it reads, except right after CLIENT CACHING NO.
    OptOut,
    /// Those with its prefixes.
    Broadcast,
}

/// CLIENT TRACKING's options.
#[derive(Default)]
pub(crate) struct Tracking {
    pub(crate) mode: TrackingMode,
    pub(crate) prefixes: BTreeSet<Box<[u8]>>,
    pub(crate) redirect: Option<ClientId>,
    pub(crate) noloop: bool,
    /// CLIENT CACHING applies to the next command or transaction.
    pub(crate) has_opted: bool,
}

/// What pushes depend on in a session.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Reception {
    pub(crate) protocol: Protocol,
    pub(crate) is_subscribed: bool,
    is_tracking: bool,
    pub(crate) is_monitor: bool,
}

impl Reception {
    #[inline]
    pub(crate) fn listens(self) -> bool {
        self.is_subscribed || self.is_tracking || self.is_monitor
    }
}

/// An internal command that a session needs to have sequenced. It has no reply.
pub(crate) struct InternalCommand {
    pub(crate) entry: &'static Entry,
    pub(crate) database: u16,
    pub(crate) args: OwnedArgs,
}

pub(crate) struct Session {
    pub(crate) client: Arc<Client>,
    pub(crate) database: u16,
    pub(crate) protocol: Protocol,
    pub(crate) login: Login,
    /// CLIENT NO-EVICT and CLIENT NO-TOUCH.
    pub(crate) no_evict: bool,
    pub(crate) no_touch: bool,
    /// CLIENT REPLY OFF.
    pub(crate) replies_off: bool,
    /// How many commands, counting the current one, get no reply: CLIENT REPLY SKIP sets it to 2.
    pub(crate) replies_to_skip: u8,
    /// The connection closes once the replies so far are sent.
    pub(crate) is_closing: bool,
    /// The command that took the session along gets no reply.
    pub(crate) was_muted: bool,
    /// That command has made a `Promise`.
    pub(crate) has_promised: bool,
    pub(crate) survey: Survey,
    /// ASKING applies to the next command or transaction.
    pub(crate) is_asking: bool,
    /// READONLY.
    pub(crate) accepts_replica: bool,
    pub(crate) greeting: Option<Box<Greeting>>,
    /// It has sent SYNC or PSYNC.
    pub(crate) is_replica: bool,
    pub(crate) transaction: Option<Transaction>,
    pub(crate) watched: BTreeSet<(u16, Box<[u8]>)>,
    /// By `Topic`.
    pub(crate) subscriptions: [BTreeSet<Box<[u8]>>; 3],
    pub(crate) tracking: Option<Box<Tracking>>,
    pub(crate) monitoring: Option<Monitoring>,
    pub(crate) internal_commands: Vec<InternalCommand>,
    pub(crate) last_command: Option<&'static Entry>,
    pub(crate) total_commands: u64,
}

impl Session {
    pub(crate) fn new(client: Arc<Client>, login: Login) -> Self {
        Self {
            client,
            database: 0,
            protocol: Protocol::Resp2,
            login,
            no_evict: false,
            no_touch: false,
            replies_off: false,
            replies_to_skip: 0,
            is_closing: false,
            was_muted: false,
            has_promised: false,
            survey: Survey::default(),
            is_asking: false,
            accepts_replica: false,
            greeting: None,
            is_replica: false,
            transaction: None,
            watched: BTreeSet::new(),
            subscriptions: Default::default(),
            tracking: None,
            monitoring: None,
            internal_commands: Vec::new(),
            last_command: None,
            total_commands: 0,
        }
    }

    #[inline]
    pub(crate) fn is_muted(&self) -> bool {
        self.replies_off || self.replies_to_skip > 0
    }

    #[inline]
    pub(crate) fn subscription_counts(&self) -> [usize; 3] {
        self.subscriptions.each_ref().map(BTreeSet::len)
    }

    #[inline]
    pub(crate) fn is_subscribed(&self) -> bool {
        self.subscriptions.iter().any(|names| !names.is_empty())
    }

    /// Whether the client caches the keys that this command reads.
    #[inline]
    pub(crate) fn tracks(&self, entry: &Entry) -> bool {
        self.tracking.as_ref().is_some_and(|tracking| {
            (entry.command.flags.contains(Flags::READONLY)
                || matches!(entry.command.handler, Action::Script(_)))
                && match tracking.mode {
                    TrackingMode::Reads => true,
                    TrackingMode::OptIn => tracking.has_opted,
                    TrackingMode::OptOut => !tracking.has_opted,
                    TrackingMode::Broadcast => false,
                }
        })
    }

    /// The client that gets its invalidations: 0 for itself, and -1 if it is not tracking.
    pub(crate) fn redirect_id(&self) -> i64 {
        self.tracking
            .as_ref()
            .map_or(-1, |tracking| tracking.redirect.unwrap_or(0) as i64)
    }

    pub(crate) fn is_redirect_broken(&self) -> bool {
        let redirect = self
            .tracking
            .as_ref()
            .and_then(|tracking| tracking.redirect);
        redirect == Some(self.client.broken_redirect.load(Relaxed))
    }

    /// How it is to be sent pushes.
    #[inline]
    pub(crate) fn reception(&self) -> Reception {
        Reception {
            protocol: self.protocol,
            is_subscribed: self.is_subscribed(),
            is_tracking: self.tracking.is_some(),
            is_monitor: self.monitoring.is_some(),
        }
    }

    /// Ends the effect of CLIENT CACHING, if a command or transaction has used it.
    #[inline]
    pub(crate) fn end_opting(&mut self) {
        if let Some(tracking) = &mut self.tracking
            && self.transaction.is_none()
            && !self
                .last_command
                .is_some_and(|entry| entry.has(Rules::KEEPS_CACHING))
        {
            tracking.has_opted = false;
        }
    }

    /// Fills in what CLIENT LIST shows of a session.
    #[inline]
    pub(crate) fn describe(&self, activity: &mut Activity) {
        activity.last_command = self.last_command;
        (activity.is_monitor, activity.is_replica) = (self.monitoring.is_some(), self.is_replica);
        (activity.no_evict, activity.no_touch) = (self.no_evict, self.no_touch);
        activity.subscriptions = self.subscription_counts();
        (
            activity.tracking,
            activity.redirect,
            activity.is_redirect_broken,
        ) = match &self.tracking {
            Some(tracking) => (
                Some(tracking.mode),
                tracking.redirect,
                self.is_redirect_broken(),
            ),
            None => (None, None, false),
        };
        (activity.database, activity.protocol) = (self.database, self.protocol);
        activity.queued =
            (self.transaction.as_ref()).map(|queue| (queue.commands.len(), queue.bytes.len()));
        (activity.watched_keys, activity.total_commands) =
            (self.watched.len(), self.total_commands);
    }

    pub(crate) fn send_internal<'a>(
        &mut self,
        entry: &'static Entry,
        database: u16,
        args: impl IntoIterator<Item = &'a [u8]>,
    ) {
        let args = args.into_iter().collect();
        self.internal_commands.push(InternalCommand {
            entry,
            database,
            args,
        });
    }

    /// Gives up everything that the shards keep for this session.
    pub(crate) fn release(&mut self) {
        // Only this can need a rendezvous. The rest then follows it there, so all ends at once.
        self.end_subscriptions();
        self.end_transaction();
        self.end_tracking();
        self.monitoring = None;
    }

    pub(crate) fn unwatch_all(&mut self) {
        for (database, key) in std::mem::take(&mut self.watched) {
            self.send_internal(&internal::UNWATCH, database, [&*key]);
        }
    }

    pub(crate) fn end_transaction(&mut self) {
        self.transaction = None;
        self.unwatch_all();
    }

    pub(crate) fn end_subscriptions(&mut self) {
        let mut args = Vec::new();
        for (names, topic) in std::mem::take(&mut self.subscriptions)
            .into_iter()
            .zip(0u8..)
        {
            args.extend(names.iter().map(|name| [&[topic], &**name].concat()));
        }
        if !args.is_empty() {
            self.send_internal(&internal::UNSUBSCRIBE, 0, args.iter().map(Vec::as_slice));
        }
    }

    pub(crate) fn end_tracking(&mut self) {
        if let Some(tracking) = self.tracking.take() {
            self.send_internal(
                &internal::STOP_TRACKING,
                0,
                tracking.prefixes.iter().map(|prefix| &**prefix),
            );
        }
    }

    /// Brings a stale login up to date. Tells whether the connection may stay: its user still exists,
    /// and may listen to all that it has subscribed to.
    #[cold]
    pub(crate) fn review_login(&mut self, access: &Access) -> bool {
        self.login.refresh(access)
            && self.login.restricted_user().is_none_or(|user| {
                (Topic::ALL.into_iter().zip(&self.subscriptions))
                    .all(|(topic, names)| names.iter().all(|name| user.may_listen(topic, name)))
            })
    }

    /// Its claim on a command's slot, in cluster mode.
    #[inline]
    pub(crate) fn claim(&self, slot: Option<u16>) -> PackedAccess {
        PackedAccess::new(slot, self.is_asking, self.accepts_replica)
    }
}
