//! `maxmemory`: one budget for the users' data, as the shards reckon it.
//!
//! Nothing else counts, so the server's own work can cause no eviction and no refusal.
//!
//! As a batch is published it reserves an estimate of what its writes add. If that fits, its parts
//! run as if there were no limit. If not, the writes run at a rendezvous of all shards, where each
//! sees exactly what those before it left. A cache that stays full is spared that by `Quotas`.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam_utils::CachePadded;
use tessera_shard::{Flags, Shard, ShardSet};

use super::batch::{Batch, RENDEZVOUS};
use super::part::{Input, Op};
use super::quotas::Quotas;
use crate::command::Action;

/// What an empty server counts, so that a token limit such as 1 refuses writes, as in Redis.
pub(crate) const BASE: usize = 64 * 1024;
/// What a script that has not run yet is expected to store.
const UNKNOWN_GROWTH: usize = 1 << 30;

/// What the totals hold for a shard. Only the thread that holds the shard writes it.
#[derive(Default)]
struct Gauge {
    used: AtomicUsize,
    pinned: AtomicUsize,
}

#[derive(Default)]
struct Commitment {
    used: AtomicUsize,
    /// For the parts that have yet to end.
    reserved: AtomicUsize,
}

/// How a batch's writes stand to the limit.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Room {
    /// Their estimate fits.
    Reserved,
    /// Each shard evicts for its own.
    Quota,
    /// Those that may take memory hold all shards.
    #[default]
    Contested,
}

/// A batch's estimate.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demand {
    bytes: usize,
    /// Some part asks for more than a quota allows.
    is_over_share: bool,
    shards: ShardSet,
    /// Some write is of the kind that a full server refuses.
    pub(super) may_grow: bool,
}

pub(crate) struct Budget {
    gauges: Box<[CachePadded<Gauge>]>,
    commitment: CachePadded<Commitment>,
    /// Of the used bytes, those that the policy may not evict.
    pinned: CachePadded<AtomicUsize>,
    /// No value is larger.
    largest_value: CachePadded<AtomicUsize>,
    peak: AtomicUsize,
    pub(super) quotas: Quotas,
}

impl Budget {
    pub(crate) fn new(shards: usize) -> Self {
        Self {
            gauges: (0..shards).map(|_| CachePadded::default()).collect(),
            commitment: CachePadded::new(Commitment {
                used: BASE.into(),
                reserved: 0.into(),
            }),
            pinned: CachePadded::new(BASE.into()),
            largest_value: CachePadded::default(),
            peak: AtomicUsize::new(0),
            quotas: Quotas::new(shards),
        }
    }

    /// The bytes that count against `maxmemory`, as of each shard's last `update`. Under a limit
    /// that is its last part, and otherwise its last tick.
    #[inline]
    pub(crate) fn used(&self) -> usize {
        self.commitment.used.load(SeqCst)
    }

    /// Of those, the bytes that no eviction can free.
    #[inline]
    pub(super) fn pinned(&self) -> usize {
        self.pinned.load(Relaxed)
    }

    #[cfg(test)]
    pub(crate) fn largest_value(&self) -> usize {
        self.largest_value.load(Relaxed)
    }

    /// Takes note of the memory in use, and returns the most that has been noted.
    pub(crate) fn peak(&self) -> usize {
        let used = self.used();
        self.peak.fetch_max(used, Relaxed).max(used)
    }

    /// Brings a shard's changes into the totals.
    #[inline]
    pub(crate) fn update(&self, shard: &Shard) {
        let (gauge, usage) = (&self.gauges[shard.number()], shard.usage());
        let follow = |total: &AtomicUsize, own: &AtomicUsize, now: usize| {
            let change = now.wrapping_sub(own.load(Relaxed));
            if change != 0 {
                own.store(now, Relaxed);
                total.fetch_add(change, SeqCst);
            }
        };
        follow(&self.commitment.used, &gauge.used, usage.dataset);
        follow(&self.pinned, &gauge.pinned, usage.pinned());
        if shard.largest_value() > self.largest_value.load(Relaxed) {
            (self.largest_value).fetch_max(shard.largest_value(), Relaxed);
        }
    }

    /// Starts afresh from all shards, whose settings or keys may have been replaced.
    pub(crate) fn update_all(&self, shards: &[Box<Shard>]) {
        self.largest_value.store(0, Relaxed);
        shards.iter().for_each(|shard| self.update(shard));
    }

    pub(crate) fn limit_changed(&self) {
        self.quotas.revoke_all();
    }

    /// `used` and `pinned`, with the changes of these shards that are not in them yet.
    #[inline]
    pub(super) fn with_changes_of(&self, shards: &[Box<Shard>]) -> (usize, usize) {
        let totals = (self.used(), self.pinned());
        shards.iter().fold(totals, |(used, pinned), shard| {
            let (gauge, usage) = (&self.gauges[shard.number()], shard.usage());
            (
                used + usage.dataset - gauge.used.load(Relaxed),
                pinned + usage.pinned() - gauge.pinned.load(Relaxed),
            )
        })
    }

    /// Whether writes that take memory are refused.
    #[inline]
    pub(crate) fn is_exhausted(&self, limit: usize) -> bool {
        limit > 0 && self.pinned() > limit
    }

    /// Whether eviction or a refusal may be near.
    #[inline]
    pub(super) fn is_tight(&self, limit: usize) -> bool {
        limit > 0 && self.used() > limit - limit / 16
    }

    /// Whether there is something to evict that no write will see to.
    pub(crate) fn review(&self, limit: usize) -> bool {
        let used = self.used();
        if used < limit - limit / 64 {
            self.quotas.revoke_all();
        }
        limit > 0 && used > limit.max(self.pinned())
    }

    /// Gives each part of a routed batch its estimate.
    pub(super) fn estimate(&self, batch: &mut Batch) -> Demand {
        let (mut demand, largest) = (Demand::default(), self.largest_value.load(Relaxed));
        for (number, part) in batch.parts.numbered() {
            let writes = part.ops.iter().filter(|op| op.is_write());
            let growth = |op: &Op| {
                demand.may_grow |= op.may_grow();
                batch.shared.growth(op, largest)
            };
            part.reserved = writes.map(growth).sum();
            if part.reserved > 0 {
                demand.bytes += part.reserved;
                let shards = match number {
                    RENDEZVOUS => batch.meeting,
                    shard => ShardSet::only(shard),
                };
                demand.is_over_share |= part.reserved > self.quotas.share_of(shards);
                demand.shards |= shards;
            }
        }
        demand
    }

    /// This and `reserve` are called under the publish lock, so a batch sees all earlier ones.
    #[inline]
    pub(super) fn room_for(&self, demand: Demand, limit: usize) -> Room {
        if demand.bytes == 0 {
            return Room::Reserved;
        }
        // A part adds to `used` before it takes from `reserved`, so this order misses nothing.
        let reserved = self.commitment.reserved.load(SeqCst) + demand.bytes;
        if self.used() + reserved <= limit {
            Room::Reserved
        } else if !demand.is_over_share
            && self.quotas.cover(demand.shards)
            && self.pinned() + 2 * reserved <= limit
        {
            Room::Quota
        } else {
            Room::Contested
        }
    }

    #[inline]
    pub(crate) fn reserve(&self, demand: Demand) {
        if demand.bytes > 0 {
            self.commitment.reserved.fetch_add(demand.bytes, SeqCst);
        }
    }

    /// Ends a part's reservation, after `update`.
    #[inline]
    pub(crate) fn release(&self, bytes: usize) {
        if bytes > 0 {
            self.commitment.reserved.fetch_sub(bytes, SeqCst);
        }
    }
}

impl Op {
    #[inline]
    pub(super) fn is_write(&self) -> bool {
        self.entry.command.flags.contains(Flags::WRITE) || self.may_grow()
    }

    /// Whether what it does depends on the room that is left.
    #[inline]
    pub(super) fn may_grow(&self) -> bool {
        match self.entry.command.handler {
            Action::Script(form) => !form.is_read_only,
            _ => self.entry.command.flags.contains(Flags::DENYOOM),
        }
    }
}

impl Input {
    #[inline]
    fn growth(&self, op: &Op, largest_value: usize) -> usize {
        let (command, args) = (&op.entry.command, self.args(op));
        match command.handler {
            // One that dispatch has not found holds all shards anyway.
            Action::Script(_) => {
                let seen = self
                    .script(op)
                    .map_or(Some(0), |script| script.most_growth());
                command.growth(args, 0) + seen.unwrap_or(UNKNOWN_GROWTH)
            }
            _ => command.growth(args, largest_value),
        }
    }
}
