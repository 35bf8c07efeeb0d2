//! Work that a shard does between batches, in steps that are too short to delay a client.
//!
//! Work in `PERIODIC` gets a step on every tick of `hz`, and more as long as it asks for them. Other
//! work, such as a snapshot, is sent to the shard step by step as `Job::Background`.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tessera_shard::{Context, OwnedArgs, Shard};

use super::Order;
use super::batch::{Batch, RENDEZVOUS};
use super::part::Part;
use crate::client::{Conditions, InternalCommand};
use crate::command::internal;
use crate::diagnosis::{Counter, clock};
use crate::host::allocator;

/// The removals in one step of active expiry, beyond one for each op since the last step.
const EXPIRY_STEP: usize = 256;

pub(super) const PERIODIC: [&dyn Background; 3] = [&Expiry, &Defragmentation, &Indexing];

/// What a step works with.
pub(super) struct ShardTurn<'a> {
    pub(super) order: &'a Order,
    pub(super) shard: &'a mut Shard,
    pub(super) context: &'a mut Context,
    /// How many ops the shard has run since its last periodic step.
    pub(super) recent_ops: usize,
}

pub(crate) trait Background: Send + Sync {
    /// The event under which LATENCY shows a slow step.
    fn event(&self) -> &'static str;

    fn is_due(&self, _: &Order) -> bool {
        true
    }

    /// Does a bounded amount of the work, and tells whether more is left.
    fn step(&self, turn: ShardTurn) -> bool;
}

impl ShardTurn<'_> {
    /// Takes a step if one is due, and tells whether more is left.
    pub(super) fn take(self, work: &dyn Background) -> bool {
        let diagnosis = self.order.below.diagnosis;
        work.is_due(self.order) && diagnosis.timed(work.event(), || work.step(self))
    }
}

struct Expiry;

impl Background for Expiry {
    fn event(&self) -> &'static str {
        "expire-cycle"
    }

    fn is_due(&self, order: &Order) -> bool {
        order.below.diagnosis.expires_actively.load(Relaxed)
    }

    fn step(&self, turn: ShardTurn) -> bool {
        // A shard that is given keys faster also drops them faster.
        let budget = EXPIRY_STEP + turn.recent_ops.min(EXPIRY_STEP * 8);
        let start = clock::now();
        let has_more = turn.shard.sweep(turn.context, budget);
        let counters = &turn.order.below.diagnosis.counters;
        counters.add(
            turn.shard.number(),
            Counter::ExpiryTicks,
            clock::since(start),
        );
        has_more
    }
}

struct Defragmentation;

impl Background for Defragmentation {
    fn event(&self) -> &'static str {
        "active-defrag-cycle"
    }

    fn step(&self, turn: ShardTurn) -> bool {
        let (shard, now) = (turn.shard, turn.context.now);
        shard.shrink_spill_lists(now)
            || (allocator::is_fragmented() && shard.defragment(now, allocator::is_sparse))
    }
}

/// Adds the keys that were there before an index, and drops the temporary indexes that nobody uses.
struct Indexing;

impl Background for Indexing {
    fn event(&self) -> &'static str {
        "index-step"
    }

    fn step(&self, turn: ShardTurn) -> bool {
        if turn.shard.has_unused_index(turn.context) {
            turn.order.run_internal(InternalCommand {
                entry: &internal::DROP_UNUSED_INDEXES,
                database: 0,
                args: OwnedArgs::from_iter([""]),
            });
        }
        let has_backfill = turn.shard.has_backfill();
        let mut step = || turn.shard.backfill(turn.context);
        match has_backfill {
            true => turn.order.backfills.admit(step),
            false => step(),
        }
    }
}

/// How many more shards may take a step of a backfill now. One CPU is left to the clients, since a thread
/// that loses its CPU in a step keeps its shard's commands waiting.
pub(super) struct Backfills(AtomicUsize);

impl Backfills {
    pub(super) fn new() -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        Self((cpus - 1).max(1).into())
    }

    /// A shard that is turned away tries again at its next tick.
    fn admit(&self, step: impl FnOnce() -> bool) -> bool {
        let take = |free: usize| free.checked_sub(1);
        self.0.fetch_update(Relaxed, Relaxed, take).is_ok() && {
            let has_more = step();
            self.0.fetch_add(1, Relaxed);
            has_more
        }
    }
}

/// One kind of step that a core's batches carry. One is under way at a time, and when it returns, the
/// next may be due at once.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Pace {
    #[default]
    Resting,
    Due,
    UnderWay,
}

impl Pace {
    fn ask(&mut self) {
        if *self == Self::Resting {
            *self = Self::Due;
        }
    }

    /// Tells whether a step is due, which is then under way.
    fn begin(&mut self) -> bool {
        let is_due = *self == Self::Due;
        if is_due {
            *self = Self::UnderWay;
        }
        is_due
    }
}

/// The steps that a core has its batches carry: periodic ones for its own shard, and eviction that is
/// behind.
#[derive(Default)]
pub(super) struct Schedule {
    periodic: Pace,
    eviction: Pace,
    /// The gate holds back writers, and so the work that would feed the same queues.
    pub(super) is_held: bool,
}

impl Schedule {
    /// Whether a batch is needed even if no client has sent anything.
    #[inline]
    pub(super) fn is_due(&self) -> bool {
        (self.periodic == Pace::Due || self.eviction == Pace::Due) && !self.is_held
    }

    pub(super) fn tick(&mut self, is_over_limit: bool) {
        self.periodic.ask();
        if is_over_limit {
            self.eviction.ask();
        }
    }

    /// Adds the steps that are due to a batch of core `own`.
    #[inline]
    pub(super) fn join(&mut self, batch: &mut Batch, own: usize, conditions: Conditions) {
        self.is_held = conditions.intersects(Conditions::BEHIND);
        if self.is_held {
            return;
        }
        if self.eviction.begin() {
            batch.parts.get_mut(RENDEZVOUS).evict = true;
            batch.must_be_late = true;
        }
        if self.periodic.begin() {
            batch.parts.get_mut(own).sweep = true;
        }
    }

    #[inline]
    pub(super) fn part_returned(&mut self, part: &Part) {
        if part.evict {
            self.eviction = Pace::Resting;
        }
        if part.has_more_to_evict {
            self.eviction.ask();
        }
        if part.sweep {
            self.periodic = Pace::Resting;
            if part.has_more_to_sweep {
                self.periodic.ask();
            }
        }
    }
}
