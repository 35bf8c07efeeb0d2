//! A connection's buffers and progress.

use std::sync::Arc;

use tessera_protocol::{Output, RequestParser};
use tessera_shard::Millis;

use super::input::InputBuffer;
use super::waits::Wait;
use crate::client::{Activity, Client, Deal, Reception, Session};
use crate::config::OutputLimit;
use crate::order::{ALWAYS_ALLOWED_OUTPUT, Notice, Order};

/// A connection's requests wait while it has this much output that it has not read.
pub(super) const MAX_UNSENT: usize = 1 << 30;
const MAX_UNSENT_BEFORE_AUTH: usize = 256 * 1024;

/// How far a connection is from its end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Life {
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

/// What its input holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Intake {
    /// No complete request.
    Starved,
    /// Perhaps a complete request.
    Pending,
    /// The same, and it is in the core's queue of connections to dispatch.
    Queued,
}

/// Whether it has a slice in a batch. It has at most one, which bounds the work that is under way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flight {
    Home,
    Away,
    /// It is a listener's, and is being delivered among the pushes of its batch.
    Landing {
        batch: usize,
        slice: usize,
    },
    /// Its batch's pushes have come, but its replies wait for the append-only file.
    Overdue,
}

/// What follows the replies of its slice.
pub(super) enum Held {
    Push(Vec<u8>),
    /// The slot of this shard channel has left the node.
    ChannelMoved(Box<[u8]>),
    Notice(Notice),
}

/// What its next command waits for, beyond its slice.
pub(super) enum Stall {
    None,
    Gate {
        is_pause: bool,
    },
    /// Its last command may block, or has blocked.
    Wait(Box<Wait>),
    /// Its last command has made a `Promise`. `is_blocking` is that command's flag.
    Promise {
        is_blocking: bool,
    },
    /// It is on its way to another core.
    Move {
        to: usize,
    },
}

/// What its output carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outlet {
    Replies,
    /// It is a replica, and all further output is the replication stream's.
    Stream,
    /// Sending has failed, so output is dropped.
    Failed,
}

pub(crate) struct Connection {
    pub(super) client: Arc<Client>,
    /// Absent while it travels with a command.
    pub(super) session: Option<Box<Session>>,
    /// The deal that has put it on its core.
    pub(super) deal: Deal,
    pub(super) life: Life,
    pub(super) intake: Intake,
    pub(super) flight: Flight,
    pub(super) stall: Stall,
    pub(super) outlet: Outlet,
    pub(super) parser: RequestParser,
    pub(super) input: InputBuffer,
    /// As the driver was last told.
    pub(super) is_reading: bool,
    pub(super) output: Output,
    /// Bytes that the driver has and has not sent yet.
    pub(super) sending: usize,
    pub(super) over_soft_limit_since: Option<Millis>,
    pub(super) held: Vec<Held>,
    /// As of the last reply in the output.
    pub(super) reception: Reception,
    /// Its RESET was answered during a slow script, ahead of messages that are still on their way.
    pub(super) drops_messages: bool,
    /// The notifier counts it.
    pub(super) is_listener: bool,
    /// It is in the core's list of connections to look at before the turn ends.
    pub(super) is_touched: bool,
    /// It has been read in this turn.
    pub(super) was_read: bool,
    /// For how many turns its replies have been kept back.
    pub(super) turns_corked: u8,
    /// What other cores were last shown of it.
    pub(super) activity: Activity,
    /// Its share of the total for `maxmemory-clients`.
    pub(super) counted_memory: usize,
}

impl Connection {
    pub(crate) fn new(session: Session, deal: Deal) -> Self {
        let activity = *session.client.activity.lock();
        Self {
            client: session.client.clone(),
            session: Some(Box::new(session)),
            deal,
            life: Life::Open,
            intake: Intake::Starved,
            flight: Flight::Home,
            stall: Stall::None,
            outlet: Outlet::Replies,
            parser: RequestParser::default(),
            input: InputBuffer::default(),
            is_reading: true,
            output: Output::default(),
            sending: 0,
            over_soft_limit_since: None,
            held: Vec::new(),
            reception: Reception::default(),
            drops_messages: false,
            is_listener: false,
            is_touched: false,
            was_read: false,
            turns_corked: 0,
            activity,
            counted_memory: 0,
        }
    }

    #[inline]
    pub(super) fn count_as_listener(&mut self, is_one: bool, order: &Order) {
        if std::mem::replace(&mut self.is_listener, is_one) != is_one {
            order.notifier.count_listener(is_one);
        }
    }

    /// A connection that is closing still gets the pushes that precede its last reply.
    #[inline]
    pub(super) fn takes_pushes(&self) -> bool {
        self.life < Life::Closing || self.life == Life::Closing && self.is_in_flight()
    }

    #[inline]
    pub(super) fn got_input(&mut self) {
        if self.intake == Intake::Starved {
            self.intake = Intake::Pending;
        }
    }

    #[inline]
    pub(super) fn is_in_flight(&self) -> bool {
        self.flight != Flight::Home
    }

    #[inline]
    pub(crate) fn wait(&mut self) -> Option<&mut Wait> {
        match &mut self.stall {
            Stall::Wait(wait) => Some(wait),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn is_blocked(&self) -> bool {
        matches!(self.stall, Stall::Wait(_)) && !self.is_in_flight()
    }

    /// Its next command waits for a pause to end, or its last for acknowledgements.
    #[inline]
    pub(crate) fn is_paused(&self) -> bool {
        matches!(
            self.stall,
            Stall::Gate { is_pause: true } | Stall::Promise { is_blocking: true }
        )
    }

    #[inline]
    pub(super) fn advance_to(&mut self, life: Life) {
        self.life = self.life.max(life);
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        !self.is_in_flight()
            && match self.stall {
                Stall::None | Stall::Gate { .. } => true,
                Stall::Wait(_) | Stall::Move { .. } => false,
                Stall::Promise { .. } => self.life >= Life::Closing,
            }
    }

    #[inline]
    pub(super) fn may_dispatch(&self) -> bool {
        !self.is_in_flight()
            && matches!(self.stall, Stall::None)
            && self.life < Life::Closing
            && !self.is_congested()
    }

    #[inline]
    pub(super) fn is_congested(&self) -> bool {
        self.unsent() >= MAX_UNSENT && self.outlet != Outlet::Failed
    }

    /// Its input can run only after something that may never happen. Reading must go on, since the
    /// client may finish writing before it does anything else.
    #[inline]
    pub(super) fn is_stuck(&self) -> bool {
        self.intake == Intake::Starved || self.is_blocked() || self.is_congested()
    }

    pub(super) fn may_time_out(&self) -> bool {
        self.is_idle()
            && self.intake != Intake::Queued
            && !matches!(self.stall, Stall::Gate { .. })
            && !self.activity.is_subscribed()
            && !self.activity.is_monitor
            && !self.activity.is_replica
    }

    /// Whoever has not logged in cannot make the server keep much.
    #[inline]
    pub(super) fn hoards_before_auth(&self) -> bool {
        self.unsent() > MAX_UNSENT_BEFORE_AUTH
            && self.sending > 0
            && (self.session.as_ref()).is_some_and(|session| session.login.needs_auth())
    }

    #[inline]
    pub(crate) fn unsent(&self) -> usize {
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
    pub(crate) fn exceeds(&mut self, limit: OutputLimit, now: Millis) -> bool {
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
    pub(crate) fn report(&mut self) {
        if let Some(session) = &self.session {
            session.describe(&mut self.activity);
        }
        (self.activity.is_blocked, self.activity.is_paused) = (self.is_blocked(), self.is_paused());
        self.activity.has_timeout =
            matches!(&self.stall, Stall::Wait(wait) if wait.deadline.is_some());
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
