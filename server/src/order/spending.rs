//! Holds a part to `maxmemory`, command by command.
//!
//! A command or transaction is refused before it runs if the data is over the limit and cannot be
//! evicted. After it has run, as much is evicted as it took the data past the limit.

use tessera_shard::{Db, Flags, Stage};

use super::Order;
use super::budget::{Budget, Room};
use super::part::{Input, Op, Part};
use crate::client::Conditions;
use crate::command::Action;

/// An excess that no command of the part has caused, as under a lowered limit, is evicted in steps
/// of this size, which do not hold up clients.
pub(super) const CATCH_UP_STEP: usize = 64 * 1024;
/// A request, a transaction or an allocation over this size must itself fit in the room that is
/// left, as large requests must in Redis. A smaller one may pass the limit.
const LARGE: usize = 32 * 1024;

pub(super) struct Spending<'a> {
    order: &'a Order,
    budget: &'a Budget,
    /// Zero for none.
    limit: usize,
    /// The server's role puts it under the limit.
    is_bound: bool,
    holds_all: bool,
    /// Whatever needs evicting is left to a later batch.
    defers_eviction: bool,
    room: Room,
    /// The held shards' data may grow to this without a look at the others. Present if the part
    /// has writes.
    ceiling: Option<usize>,
    /// The commands may lack room.
    pub(super) is_checked: bool,
    /// The data was over the limit when the current unit began.
    pub(crate) is_out_of_memory: bool,
    /// An excess is left for a rendezvous of all shards.
    pub(super) has_debt: bool,
    evicted: usize,
}

#[inline]
fn dataset(db: &mut Db) -> usize {
    db.shards().iter().map(|shard| shard.usage().dataset).sum()
}

impl<'a> Spending<'a> {
    #[inline]
    pub(crate) fn begin(order: &'a Order, db: &mut Db, part: &Part) -> Self {
        let context = &part.context;
        let is_replica = context.conditions.contains(Conditions::REPLICA);
        let mut spending = Self {
            order,
            budget: &order.budget,
            limit: 0,
            is_bound: !context.is_replicated && (!is_replica || context.evicts_on_replica),
            holds_all: db.shards().len() == order.shards(),
            defers_eviction: context.is_paused || context.is_in_order,
            room: context.room,
            ceiling: None,
            is_checked: false,
            is_out_of_memory: false,
            has_debt: false,
            evicted: 0,
        };
        db.context().headroom = None;
        if spending.read_limit(db) {
            spending.open(db, part);
        }
        spending
    }

    /// Tells whether there is a limit.
    #[inline]
    fn read_limit(&mut self, db: &Db) -> bool {
        self.limit = db.settings().maxmemory * usize::from(self.is_bound);
        self.limit > 0
    }

    #[inline(never)]
    fn open(&mut self, db: &mut Db, part: &Part) {
        db.context().pushes.cause.stage = Stage::Eviction;
        self.catch_up(db);
        // A batch that was published before there was a limit has reserved nothing.
        if part.reserved == 0 && self.room == Room::Reserved {
            return;
        }
        let pinned = self.budget.pinned();
        self.set_headroom(db, pinned);
        self.is_checked = self.room != Room::Reserved || pinned > self.limit;
        let reserved = if self.is_checked { 0 } else { part.reserved };
        self.ceiling = Some(dataset(db) + reserved);
    }

    /// Call it after a command that may have changed the limit.
    #[cold]
    pub(super) fn follow_limit(&mut self, db: &mut Db) {
        let old = self.limit;
        if !self.read_limit(db) {
            (self.ceiling, self.is_checked, db.context().headroom) = (None, false, None);
        } else if self.limit != old {
            self.set_headroom(db, self.budget.pinned());
            (self.ceiling, self.is_checked) = (self.ceiling.or(Some(dataset(db))), true);
        }
    }

    #[inline]
    fn set_headroom(&self, db: &mut Db, pinned: usize) -> usize {
        let headroom = self.limit.saturating_sub(pinned).max(LARGE);
        db.context().headroom = Some(headroom);
        headroom
    }

    /// Whether to refuse an op, or the transaction that it begins. Call it if `is_checked`.
    #[inline(never)]
    pub(super) fn refuses(&mut self, db: &mut Db, input: &Input, op: &Op, rest: &[Op]) -> bool {
        let is_exec = matches!(op.entry.command.handler, Action::Exec);
        // Whatever runs in pieces was admitted as a whole.
        if !is_exec && (!op.may_grow() || op.is_piece || op.scope.is_transaction()) {
            return false;
        }
        let (_, pinned) = self.budget.with_changes_of(db.shards());
        let headroom = self.set_headroom(db, pinned);
        self.is_out_of_memory = pinned > self.limit;
        if !is_exec && !self.is_out_of_memory {
            return op.entry.command.flags.contains(Flags::DENYOOM)
                && input.args(op).size() > headroom;
        }
        let queued = rest.iter().take_while(|it| is_exec && it.unit == op.unit);
        let mut requests = (queued.chain([op])).map(|op| (op.entry, input.args(op)));
        if self.is_out_of_memory {
            return requests
                .any(|(entry, args)| self.order.below.scripts.needs_memory(entry, args));
        }
        let storing = requests.filter(|(entry, _)| entry.command.flags.contains(Flags::DENYOOM));
        storing.map(|(_, args)| args.size()).sum::<usize>() > headroom
    }

    /// How far the last unit has taken the data past what is known to fit.
    #[inline(always)]
    pub(super) fn growth(&mut self, db: &mut Db) -> usize {
        self.is_out_of_memory = false;
        (self.ceiling).map_or(0, |ceiling| dataset(db).saturating_sub(ceiling))
    }

    /// The held shards' data, if the part has writes under a limit.
    #[inline]
    pub(crate) fn watched(&self, db: &mut Db) -> Option<usize> {
        self.ceiling.map(|_| dataset(db))
    }

    /// Takes room for that growth, or makes it. Tells how much it evicted.
    #[inline(never)]
    pub(super) fn cover(&mut self, db: &mut Db, growth: usize) -> usize {
        let (used, _) = self.budget.with_changes_of(db.shards());
        let bytes = used.saturating_sub(self.limit).min(growth);
        let may_evict = self.holds_all
            || match self.room {
                Room::Quota => bytes <= CATCH_UP_STEP.max(dataset(db) / 16) || self.has_debt,
                // The first command to outgrow the estimate leaves the choice of victims to all
                // shards. Further ones must not pile up behind it.
                Room::Reserved => self.has_debt,
                Room::Contested => false,
            };
        let evicted = if may_evict { self.evict(db, bytes) } else { 0 };
        if evicted < growth {
            (db.shards().iter()).for_each(|shard| self.budget.update(shard));
            self.has_debt |= evicted < bytes;
            (self.ceiling, self.is_checked) = (Some(dataset(db)), true);
        }
        evicted
    }

    #[inline]
    fn evict(&mut self, db: &mut Db, bytes: usize) -> usize {
        if bytes == 0 || self.defers_eviction || self.order.below.gate.is_paused() {
            return 0;
        }
        let evicted = match bytes < CATCH_UP_STEP {
            true => db.evict(bytes),
            false => (self.order.below.diagnosis).timed("eviction-cycle", || db.evict(bytes)),
        };
        if !self.holds_all {
            self.budget.quotas.charge(db.shards(), evicted);
        }
        self.evicted += evicted;
        evicted
    }

    #[inline]
    fn catch_up(&mut self, db: &mut Db) {
        if self.holds_all {
            let (used, _) = self.budget.with_changes_of(db.shards());
            let excess = used.saturating_sub(self.limit);
            let evicted = self.evict(db, excess.min(CATCH_UP_STEP));
            self.has_debt = (1..excess).contains(&evicted);
            (db.shards().iter()).for_each(|shard| self.budget.update(shard));
        }
    }

    /// Reports the part's changes, and ends its reservation.
    #[inline]
    pub(crate) fn end(&mut self, db: &mut Db, part: &mut Part) {
        if self.limit > 0 {
            self.catch_up(db);
            if self.holds_all && self.evicted > 0 && self.order.shards() > 1 {
                self.budget.quotas.renew(db, self.evicted);
            }
        }
        if db.settings().maxmemory > 0 || part.sweep {
            (db.shards().iter()).for_each(|shard| self.budget.update(shard));
        }
        self.budget.release(part.reserved);
        part.has_more_to_evict = self.has_debt && self.budget.used() > self.budget.pinned();
    }
}
