//! A connection's buffers and progress.

use std::sync::Arc;

use tessera_protocol::{Output, Protocol, RequestParser};
use tessera_shard::Millis;

use super::backlog::Backlog;
use super::pushes::Notice;
use super::waits::Wait;
use crate::clients::{Activity, Client};
use crate::config::OutputLimit;
use crate::session::Session;

/// A connection's requests wait while it has this much output that it has not read.
pub(super) const MAX_UNSENT: usize = 1 << 30;
/// As in Redis, no output limit applies below this much, so a tiny limit cannot shut out its own remedy.
pub(super) const ALWAYS_ALLOWED_OUTPUT: usize = 16 * 1024;
const MAX_UNSENT_BEFORE_AUTH: usize = 256 * 1024;

/// How far a connection is from its end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Life {
    Open,
    /// The peer has sent all that it will. Its complete requests still run.
    InputEnded,
    /// No more requests run; the replies so far are still sent.
    Closing,
    /// Nothing more is sent.
    Dead,
    /// The driver is closing the socket.
    SocketClosing,
    SocketClosed,
}

pub(super) struct Connection {
    pub(super) client: Arc<Client>,
    /// Absent while it travels with a command.
    pub(super) session: Option<Box<Session>>,
    pub(super) parser: RequestParser,
    pub(super) input: Backlog,
    /// The input holds no complete request.
    pub(super) needs_input: bool,
    pub(super) is_reading: bool,
    pub(super) output: Output,
    /// Bytes that the driver has and has not sent yet.
    pub(super) sending: usize,
    /// Sending has failed, so replies are dropped.
    pub(super) output_failed: bool,
    pub(super) over_soft_limit_since: Option<Millis>,
    /// It has a slice in a batch. It has at most one, which bounds the work that is under way.
    pub(super) is_in_flight: bool,
    /// That slice ends subscriptions.
    pub(super) is_unsubscribing: bool,
    /// Pushes that follow that slice's replies.
    pub(super) held: Vec<Notice>,
    /// The protocol as of the last reply in the output.
    pub(super) protocol: Protocol,
    pub(super) wait: Option<Box<Wait>>,
    /// Its last command has made a `Promise`.
    pub(super) is_awaiting: bool,
    /// Its next command waits at the gate.
    pub(super) is_held: bool,
    /// It is a replica, and all further output is the stream's.
    pub(super) is_fed: bool,
    pub(super) life: Life,
    /// It is in the core's list of connections to dispatch, or to look at before the turn ends.
    pub(super) is_ready: bool,
    pub(super) is_touched: bool,
    pub(super) activity: Activity,
    /// Its share of the total for `maxmemory-clients`.
    pub(super) counted_memory: usize,
}

impl Connection {
    pub(super) fn new(session: Session) -> Self {
        let activity = *session.client.activity.lock();
        Self {
            client: session.client.clone(),
            session: Some(Box::new(session)),
            parser: RequestParser::default(),
            input: Backlog::default(),
            needs_input: true,
            is_reading: true,
            output: Output::default(),
            sending: 0,
            output_failed: false,
            over_soft_limit_since: None,
            is_in_flight: false,
            is_unsubscribing: false,
            held: Vec::new(),
            protocol: Protocol::Resp2,
            wait: None,
            is_awaiting: false,
            is_held: false,
            is_fed: false,
            life: Life::Open,
            is_ready: false,
            is_touched: false,
            activity,
            counted_memory: 0,
        }
    }

    #[inline]
    pub(super) fn advance_to(&mut self, life: Life) {
        self.life = self.life.max(life);
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        !self.is_in_flight
            && self.wait.is_none()
            && !(self.is_awaiting && self.life < Life::Closing)
    }

    #[inline]
    pub(super) fn may_dispatch(&self) -> bool {
        self.is_idle() && !self.is_held && self.life < Life::Closing && !self.is_congested()
    }

    #[inline]
    pub(super) fn is_congested(&self) -> bool {
        self.unsent() >= MAX_UNSENT && !self.output_failed
    }

    /// Its input can run only after something that may never happen. Reading must go on, since the
    /// client may finish writing before it does anything else.
    #[inline]
    pub(super) fn is_stuck(&self) -> bool {
        self.needs_input || self.activity.is_blocked || self.is_congested()
    }

    pub(super) fn may_time_out(&self) -> bool {
        self.is_idle()
            && !self.is_ready
            && !self.is_held
            && !self.activity.is_subscribed()
            && !self.activity.is_monitor
            && !self.activity.is_replica
    }

    #[inline]
    pub(super) fn expects_pushes(&self) -> bool {
        self.activity.is_subscribed() || self.activity.tracking.is_some()
    }

    pub(super) fn may_be_tracking(&self) -> bool {
        self.session
            .as_ref()
            .is_none_or(|session| session.tracking.is_some())
    }

    /// Whoever has not logged in cannot make the server keep much.
    #[inline]
    pub(super) fn hoards_before_auth(&self) -> bool {
        self.unsent() > MAX_UNSENT_BEFORE_AUTH
            && self.sending > 0
            && (self.session.as_ref()).is_some_and(|session| session.login.needs_auth())
    }

    #[inline]
    pub(super) fn unsent(&self) -> usize {
        self.output.len() + self.sending
    }

    /// The bytes that `client-query-buffer-limit` applies to: those that cannot run yet.
    #[inline]
    pub(super) fn held_input(&self) -> usize {
        let queued = self.activity.queued.map_or(0, |(_, bytes)| bytes);
        queued
            + if self.is_stuck() {
                self.input.unread().len()
            } else {
                0
            }
    }

    #[inline]
    pub(super) fn exceeds(&mut self, limit: OutputLimit, now: Millis) -> bool {
        let reaches = |bytes: usize| bytes > 0 && self.unsent() >= bytes.max(ALWAYS_ALLOWED_OUTPUT);
        let (hard, soft) = (reaches(limit.hard), reaches(limit.soft));
        self.over_soft_limit_since = soft.then(|| self.over_soft_limit_since.unwrap_or(now));
        let seconds = self
            .over_soft_limit_since
            .map(|since| (now - since).max(0) as u64 / 1000);
        hard || seconds.is_some_and(|seconds| seconds > limit.soft_seconds)
    }

    /// Shows the connection's state to CLIENT LIST.
    #[inline]
    pub(super) fn report(&mut self) {
        if let Some(session) = &self.session {
            session.describe(&mut self.activity);
        }
        self.activity.input_bytes = self.input.unread().len();
        self.activity.input_memory = self.input.memory();
        // Output that is about to be sent for the first time is not yet a backlog.
        self.activity.output_bytes = if self.sending > 0 { self.unsent() } else { 0 };
        let total_output_bytes = self.activity.total_output_bytes + self.output.len() as u64;
        *self.client.activity.lock() = Activity {
            total_output_bytes,
            ..self.activity
        };
    }
}
