//! A batch's work for one shard or one rendezvous. It travels there and back, and is then reused.

use std::ops::Range;
use std::sync::Arc;

use tessera_protocol::{Protocol, Reply, Shared, Span};
use tessera_shard::{
    Args, Caller, Cause, ClientId, Effects, Findings, Millis, Partial, Pushes, Readers,
};

use super::budget::Room;
use super::inquiries::Asked;
use super::wholes::{OpPosition, Wholes};
use super::withdrawal::StartLatch;
use super::{Guard, Order};
use crate::acl::User;
use crate::client::{Conditions, Session};
use crate::command::Entry;
use crate::command::slots::PackedAccess;
use crate::diagnosis::clock::Ticks;
use crate::script::Callee;

/// A buffer that has grown past this many bytes is not kept for reuse.
const MAX_KEPT: usize = 256 * 1024;

/// The time that a command sees is at most this far behind.
pub(super) const MAX_LAG_MICROS: u64 = 20_000;

/// Empties a buffer for reuse.
pub(crate) fn recycle<T>(buffer: &mut Vec<T>) {
    buffer.clear();
    if buffer.capacity() * size_of::<T>() > MAX_KEPT {
        *buffer = Vec::new();
    }
}

/// The requests' bytes. All of a batch's parts read the same copy.
#[derive(Default)]
pub(crate) struct Input {
    pub(crate) bytes: Vec<u8>,
    /// A request that stays in the buffer in which it arrived, with its op's `start`.
    pub(crate) large: Option<(usize, Shared)>,
    /// Each is relative to the start of its own request.
    pub(crate) spans: Vec<Span>,
    /// The scripts and functions that dispatch found for the calls.
    pub(crate) scripts: Vec<Arc<Callee>>,
    /// The restricted users that call scripts or make inquiries.
    pub(crate) users: Vec<Arc<User>>,
    pub(super) latch: StartLatch,
    /// Present if the commands are the primary's.
    pub(crate) guard: Option<Guard>,
    /// What the router has scattered.
    pub(super) wholes: Wholes,
    /// In the order of their steps.
    pub(super) inquiries: Vec<Asked>,
}

impl Input {
    #[inline]
    pub(crate) fn script(&self, op: &Op) -> Option<&Arc<Callee>> {
        self.scripts.get((op.script as usize).checked_sub(1)?)
    }

    /// Returns the number for `Op::script`. Repeats share one.
    #[inline]
    pub(crate) fn add_script(&mut self, script: &Arc<Callee>) -> u32 {
        let recent = self
            .scripts
            .iter()
            .rev()
            .take(8)
            .position(|known| Arc::ptr_eq(known, script));
        if recent.is_none() {
            self.scripts.push(script.clone());
        }
        (self.scripts.len() - recent.unwrap_or(0)) as u32
    }

    /// Returns the number for `Op::user`.
    pub(crate) fn add_user(&mut self, user: &Arc<User>) -> u16 {
        if !self
            .users
            .last()
            .is_some_and(|last| Arc::ptr_eq(last, user))
        {
            self.users.push(user.clone());
        }
        u16::try_from(self.users.len())
            .expect("a batch has a bounded number of steps, each of one user")
    }

    #[inline]
    pub(crate) fn user(&self, op: &Op) -> Option<&User> {
        Some(&self.users[usize::from(op.user).checked_sub(1)?])
    }

    /// The op's request, and perhaps more.
    #[inline(always)]
    pub(super) fn bytes_from(&self, op: &Op) -> &[u8] {
        match &self.large {
            Some((start, request)) if *start == op.start => request,
            _ => &self.bytes[op.start..],
        }
    }

    /// The key of a brief op.
    #[inline(always)]
    pub(super) fn brief_key(&self, op: &Op) -> &[u8] {
        let key = self.spans[op.first_span as usize].range();
        &self.bytes[op.start + key.start..op.start + key.end]
    }

    #[inline(always)]
    pub(crate) fn args(&self, op: &Op) -> Args<'_> {
        let spans = &self.spans[op.first_span as usize..][..op.span_count as usize];
        Args::new(self.bytes_from(op), spans)
    }
}

/// Where a command runs relative to a transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// It is a command by itself, and may block.
    Alone,
    Transaction,
    /// It is a command by itself that uses its client's session, which is in the part.
    Session,
    /// It is in a transaction with such a command, and so reads the session when it runs.
    SessionTransaction,
}

impl Scope {
    #[inline]
    pub(super) fn is_transaction(self) -> bool {
        matches!(self, Self::Transaction | Self::SessionTransaction)
    }

    #[inline]
    pub(crate) fn has_session(self) -> bool {
        matches!(self, Self::Session | Self::SessionTransaction)
    }
}

/// A command, or one key's piece of a command.
#[derive(Clone, Copy)]
pub(crate) struct Op {
    pub(crate) entry: &'static Entry,
    pub(crate) client: ClientId,
    /// Where its request is in the input.
    pub(crate) start: usize,
    pub(crate) first_span: u32,
    pub(crate) span_count: u32,
    /// Ops of one command or transaction share this number. Waiters are served only between units.
    pub(crate) unit: u32,
    /// Its script's place in the input, counting from 1, or 0 for none.
    pub(crate) script: u32,
    /// The same for the user whose rights bind the script or the inquiry.
    pub(crate) user: u16,
    /// The slot of its keys, in cluster mode.
    pub(crate) claim: PackedAccess,
    pub(crate) database: u16,
    pub(crate) protocol: Protocol,
    pub(crate) scope: Scope,
    pub(crate) is_tracking: bool,
    /// Other shards run other pieces of its command.
    pub(crate) is_piece: bool,
    /// In a piece that reads elements of an array, a bit for each argument that is its shard's.
    pub(crate) elements: u32,
    pub(crate) no_touch: bool,
    /// Its session has the shards' readings.
    pub(crate) is_surveyed: bool,
    /// It is an inquiry whose rounds may run without holding the shards together.
    pub(crate) is_inquiry: bool,
    /// Other nodes of the cluster have a part in it, and it only begins here, on any one shard.
    pub(crate) spans_cluster: bool,
    /// It is a small request that is alone and whole, and brief in the sense of `Rules::BRIEF`.
    pub(crate) is_brief: bool,
}

impl Op {
    /// Whether it is an internal command, which no client can name.
    pub(crate) fn is_internal(&self) -> bool {
        self.entry.is_internal()
    }

    /// The places of its elements' keys among its arguments.
    #[inline(always)]
    pub(super) fn element_keys(&self) -> impl Iterator<Item = usize> {
        let mut left = self.elements;
        std::iter::from_fn(move || {
            let index = (left != 0).then_some(left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some(index)
        })
    }

    #[inline(always)]
    pub(super) fn cause(&self) -> Cause {
        Cause::command(self.unit, self.first_span)
    }

    #[inline(always)]
    pub(crate) fn caller(&self) -> Caller {
        Caller {
            client: self.client,
            database: self.database,
            can_block: !self.scope.is_transaction(),
            is_script: false,
            is_tracking: self.is_tracking,
            no_touch: self.no_touch,
        }
    }

    /// An op without arguments; `Batch::add_input` gives it those.
    #[inline]
    pub(crate) fn new(entry: &'static Entry, session: &Session, scope: Scope) -> Self {
        Self {
            entry,
            client: session.client.id,
            start: 0,
            first_span: 0,
            span_count: 0,
            unit: 0,
            script: 0,
            user: 0,
            claim: PackedAccess::default(),
            database: session.database,
            protocol: session.protocol,
            scope,
            is_tracking: session.tracks(entry),
            is_piece: false,
            elements: 0,
            is_surveyed: false,
            is_inquiry: false,
            spans_cluster: false,
            is_brief: false,
            no_touch: session.no_touch,
        }
    }
}

/// What is decided once for a whole batch.
#[derive(Clone, Copy, Default)]
pub(crate) struct BatchContext {
    /// The core that the batch belongs to, and its key there.
    pub(crate) origin: usize,
    pub(crate) key: usize,
    /// It rises from each batch of the order to the next.
    pub(super) number: u64,
    /// Its pushes go through the notifier.
    pub(super) has_listeners: bool,
    pub(crate) is_monitored: bool,
    /// Who gets its effects.
    pub(crate) readers: Readers,
    /// Its turn in the journal, if there are readers.
    pub(crate) ticket: u64,
    /// Its commands are the primary's.
    pub(crate) is_replicated: bool,
    /// Those of the gate at its publication. None applies to the stream.
    pub(crate) conditions: Conditions,
    pub(super) evicts_on_replica: bool,
    pub(crate) micros: i64,
    /// From this reading of the cycle counter on, `micros` may be too far behind.
    pub(super) stale_at: Ticks,
    /// What has expired is hidden, not deleted.
    pub(crate) is_paused: bool,
    /// Present when the node's tenure in a cluster has run out.
    pub(crate) lapse: Option<tessera_shard::Outage>,
    /// Its commands do not run in their serial order, so an eviction would have no place in that.
    pub(super) is_in_order: bool,
    /// The `maxmemory` that its core knew, and how its writes stand to that.
    pub(crate) memory_limit: usize,
    pub(crate) room: Room,
    /// The bytes of replies after which a client's are dropped.
    pub(crate) output_limit: usize,
    /// The same for a subscriber's messages. Zero is no limit.
    pub(super) message_limit: usize,
}

#[derive(Default)]
pub(crate) struct Part {
    pub(crate) context: BatchContext,
    /// Its place among the batch's parts.
    pub(crate) number: usize,
    pub(crate) input: Option<Arc<Input>>,
    pub(crate) ops: Vec<Op>,
    /// Its share of the batch's reservation in the budget.
    pub(super) reserved: usize,
    /// Take a step of eviction. Only a rendezvous of all shards does.
    pub(super) evict: bool,
    pub(super) has_more_to_evict: bool,
    /// Take a step of active expiry and of defragmentation.
    pub(super) sweep: bool,
    pub(super) has_more_to_sweep: bool,
    #[expect(clippy::vec_box, reason = "a connection holds its session boxed")]
    pub(crate) sessions: Vec<Box<Session>>,
    /// It has run on another core than its batch's.
    pub(super) has_travelled: bool,
    pub(crate) reply: Reply,
    /// How many replies the router expects: one for each op, or for each of its elements.
    pub(super) planned: u32,
    /// Where each ends.
    pub(crate) ends: Vec<usize>,
    /// What gathering ops have found, by the numbers of their replies. The merge takes each.
    pub(super) partials: Vec<(u32, Option<Partial>)>,
    /// How long its pieces of wholes have taken.
    pub(super) piece_times: Vec<(OpPosition, Ticks)>,
    pub(crate) findings: Vec<Findings>,
    /// The clients whose commands blocked, with their deadlines.
    pub(crate) blocked: Vec<(ClientId, Option<Millis>)>,
    /// The clients whose replies passed the output limit.
    pub(crate) overflowed: Vec<ClientId>,
    pub(crate) effects: Effects,
    /// One unit of each slice whose replies must wait for the append-only file.
    pub(super) awaiting_file: Vec<u32>,
    pub(super) pushes: Pushes,
    /// For monitors.
    pub(crate) lines: Vec<(OpPosition, Vec<u8>)>,
}

impl Part {
    pub(super) fn is_needed(&self) -> bool {
        !self.ops.is_empty() || self.evict || self.sweep
    }

    /// Where a run of its replies is.
    #[inline]
    pub(crate) fn replies(&self, run: Range<u32>) -> Range<usize> {
        let start = (run.start as usize)
            .checked_sub(1)
            .map_or(0, |before| self.ends[before]);
        start..self.ends[run.end as usize - 1]
    }

    pub(crate) fn clear(&mut self) {
        (self.input, self.reserved, self.evict, self.sweep) = Default::default();
        self.has_travelled = false;
        recycle(&mut self.ops);
        recycle(&mut self.ends);
        recycle(&mut self.partials);
        recycle(&mut self.piece_times);
        recycle(&mut self.pushes.list);
        recycle(&mut self.pushes.bytes);
        self.lines.clear();
        recycle(&mut self.awaiting_file);
        recycle(&mut self.effects.bytes);
        recycle(&mut self.effects.records);
        recycle(&mut self.reply.bytes);
        self.reply.inserts = Default::default();
    }

    pub(super) fn memory(&self) -> usize {
        size_of::<Self>()
            + bytes(&self.ops)
            + bytes(&self.ends)
            + bytes(&self.partials)
            + bytes(&self.piece_times)
            + bytes(&self.reply.bytes)
            + bytes(&self.effects.bytes)
            + bytes(&self.effects.records)
            + bytes(&self.pushes.list)
            + bytes(&self.pushes.bytes)
            + bytes(&self.lines)
    }
}

/// The memory of a buffer.
pub(super) fn bytes<T>(buffer: &Vec<T>) -> usize {
    buffer.capacity() * size_of::<T>()
}

impl BatchContext {
    /// The time for a command that begins at this reading of the cycle counter. It is the batch's own,
    /// unless something slow has kept the batch waiting: a lock that is then set for a second must last
    /// a second.
    #[inline]
    pub(super) fn time(&self, now: Ticks, order: &Order) -> i64 {
        match now < self.stale_at {
            true => self.micros,
            false => self
                .micros
                .max((order.below.clock)() - MAX_LAG_MICROS as i64),
        }
    }
}
