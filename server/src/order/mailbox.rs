//! How other cores reach a core and its shard.
//!
//! A shard's inbox is normally run by its own core. Waking a core costs far more than a few
//! commands, so when that core is asleep, a core with a little work for the shard runs the inbox
//! itself. It does so with any work if that core is not active. Either way the inbox runs in order,
//! on one thread at a time.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};

use crossbeam_channel::{Receiver, Sender};
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use tessera_shard::{Asker, ClientId, Inquiry, Shard, ShardSet, Wakeup};

use super::background::Background;
use super::executor::Executor;
use super::part::Part;
use super::places::Place;
use super::rendezvous::Rendezvous;
use super::{Batch, Fence, Notice, Order, Parcel};
use crate::client::InternalCommand;

/// Wakes a thread.
pub(crate) type Waker = Box<dyn Fn() + Send + Sync>;

/// What a shard does in order.
pub(crate) enum Job {
    /// A batch's business with the shard.
    Visit {
        part: Option<Box<Part>>,
        rendezvous: Option<Arc<Rendezvous>>,
    },
    Background(Box<dyn Background>),
    /// The shard's share of an inquiry's round.
    Round(Arc<Inquiry>),
    /// The shard goes to another thread, and comes back as `ShardMessage::Return`.
    Lend(Sender<Box<Shard>>),
}

/// A message to a shard.
pub(super) enum ShardMessage {
    /// It runs after the jobs of earlier places.
    Placed(Place, Job),
    /// It needs no place among the batches.
    Job(Job),
    /// The shard comes back from a rendezvous.
    Return(Box<Shard>),
}

/// A message to a core.
pub(crate) enum CoreMessage {
    /// A part of one of its batches has run.
    Done(Box<Part>),
    /// An inquiry of one of its batches has ended.
    Answered(Asker),
    /// One of its batches need no longer wait for the journal.
    Journaled(usize),
    /// One of its batches cannot be stored for now, and its replies go on waiting.
    Unstored(usize),
    Wakeup(ClientId, Wakeup),
    Parcel(Parcel),
    Notice(ClientId, Notice),
    Kill(ClientId),
    /// The connection of another core's `Departure`.
    Arrival(Box<dyn Any + Send>),
    Internal(InternalCommand),
    /// A condition of the gate has ended.
    GateOpened,
    Fence(Fence),
    /// A batch of the primary's stream, to be published.
    Apply(Box<Batch>),
    /// There is more to send to this replica.
    Replicate(ClientId),
    /// It is to give up its heap's empty pages, and then pass this.
    Collect(Fence),
}

pub(crate) struct Mailbox {
    inbox: (Sender<ShardMessage>, Receiver<ShardMessage>),
    messages: (Sender<CoreMessage>, Receiver<CoreMessage>),
    executor: CachePadded<Mutex<Executor>>,
    is_asleep: CachePadded<AtomicBool>,
    /// The shard's count of changes, as of its last part.
    changes: CachePadded<AtomicU64>,
    waker: Waker,
}

impl Mailbox {
    pub(crate) fn new(shard: Box<Shard>, waker: Waker) -> Self {
        Self {
            inbox: crossbeam_channel::unbounded(),
            messages: crossbeam_channel::unbounded(),
            executor: Mutex::new(Executor::new(shard)).into(),
            is_asleep: CachePadded::default(),
            changes: CachePadded::default(),
            waker,
        }
    }

    pub(crate) fn changes(&self) -> u64 {
        self.changes.load(Relaxed)
    }

    #[inline]
    pub(super) fn note_changes(&self, shard: &Shard) {
        self.changes.store(shard.changes, Relaxed);
    }

    /// Adds to the shard's inbox. The caller then calls `run` or `wake`.
    pub(super) fn assign(&self, message: ShardMessage) {
        self.inbox.0.send(message).expect("the receiver is alive");
    }

    /// Whether some thread is running the inbox.
    pub(super) fn is_running(&self) -> bool {
        self.executor.is_locked()
    }

    pub(super) fn inbox_len(&self) -> usize {
        self.inbox.1.len()
    }

    #[inline]
    pub(crate) fn has_jobs(&self) -> bool {
        !self.inbox.1.is_empty()
    }

    /// The messages that the core and its shard have yet to read.
    #[cfg(feature = "scaling")]
    pub(crate) fn waiting(&self) -> usize {
        self.inbox_len() + self.messages.1.len()
    }

    /// The caller then calls `wake`.
    pub(super) fn post(&self, message: CoreMessage) {
        (self.messages.0.send(message)).expect("the receiver is alive");
    }

    pub(crate) fn tell(&self, message: CoreMessage) {
        self.post(message);
        self.wake();
    }

    /// The messages so far. Later ones wait, so that a busy neighbour cannot prolong a turn.
    pub(crate) fn messages(&self) -> impl Iterator<Item = CoreMessage> {
        self.messages.1.try_iter().take(self.messages.1.len())
    }

    /// Whether the core may not notice new work. A message sent before this call is either seen by
    /// the core's check in `fall_asleep`, or gets true here.
    pub(crate) fn is_asleep(&self) -> bool {
        fence(SeqCst);
        self.is_asleep.load(SeqCst)
    }

    pub(crate) fn wake(&self) {
        if self.is_asleep() && self.is_asleep.swap(false, SeqCst) {
            (self.waker)();
        }
    }

    /// Tells whether the core may wait for its waker.
    pub(crate) fn fall_asleep(&self) -> bool {
        self.is_asleep.store(true, SeqCst);
        fence(SeqCst);
        // Whoever runs the inbox now looks at it again afterwards.
        let may_sleep =
            self.messages.1.is_empty() && (self.inbox.1.is_empty() || self.executor.is_locked());
        if !may_sleep {
            self.set_awake();
        }
        may_sleep
    }

    pub(crate) fn set_awake(&self) {
        self.is_asleep.store(false, SeqCst);
    }

    /// Has `core` run what is in the inbox, unless another is at it. Returns the shards that the caller
    /// must run or wake: those handed back from a rendezvous or summoned, and this one if more has come.
    ///
    /// A slow script calls `take_turn` to let the thread serve its connections.
    pub(crate) fn run(&self, order: &Order, core: usize, take_turn: &mut dyn FnMut()) -> ShardSet {
        fence(SeqCst);
        if self.inbox.1.is_empty() {
            return ShardSet::EMPTY;
        }
        let Some(mut executor) = self.executor.try_lock() else {
            return ShardSet::EMPTY;
        };
        let mut due = executor.run(
            (order, core),
            self.inbox.1.try_iter().take(self.inbox.1.len()),
            take_turn,
        );
        let own = ShardSet::only(executor.number);
        drop(executor);
        fence(SeqCst);
        if !self.inbox.1.is_empty() {
            due |= own;
        }
        due
    }
}
