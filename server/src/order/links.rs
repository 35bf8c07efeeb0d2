//! The hash slots of keys whose waiters involve other keys.
//!
//! Serving such a waiter can touch other shards, and can fill a key that has such a waiter in turn.
//! So a write to a linked slot becomes a rendezvous of the shards of all linked slots.
//!
//! A core links a slot before it publishes the command that may wait. That changes `version` under
//! the sequencer's lock, and a batch that was routed under an older version is routed again. An
//! unneeded link costs only time, so a core keeps its lease on a slot for a while after the last use.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use foldhash::HashMap;
use tessera_protocol::SLOTS;
use tessera_shard::{MAX_SHARDS, Millis, ShardSet, shard_of_slot};

use super::Sequencer;

const LINGER: Millis = 1000;

/// Any core reads it; it changes only under the sequencer's lock.
pub(super) struct Links {
    /// For each slot, how many cores have a lease on it.
    leases: Box<[AtomicU8]>,
    shards: AtomicU64,
    version: AtomicU64,
}

/// For each shard, the leases on its slots. It lives inside the sequencer's lock.
pub(super) struct LeaseCounts(pub(crate) [usize; MAX_SHARDS]);

impl Links {
    pub(crate) fn new() -> Self {
        Self {
            leases: (0..SLOTS).map(|_| AtomicU8::new(0)).collect(),
            shards: AtomicU64::new(0),
            version: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(crate) fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// The shards of all linked slots, or none if they are all on one.
    #[inline]
    pub(crate) fn shards(&self) -> ShardSet {
        let shards = ShardSet(self.shards.load(Ordering::Relaxed));
        if shards.has_several() {
            shards
        } else {
            ShardSet::EMPTY
        }
    }

    #[inline]
    pub(crate) fn contains(&self, slot: u16) -> bool {
        self.leases[usize::from(slot)].load(Ordering::Relaxed) > 0
    }

    /// Has every batch routed again that has been routed and not yet published.
    pub(super) fn outdate_routes(&self) {
        self.version.fetch_add(1, Ordering::Release);
    }

    pub(crate) fn lease(&self, counts: &mut LeaseCounts, slot: u16, total: usize) {
        let shard = shard_of_slot(slot, total);
        counts.0[shard] += 1;
        if self.leases[usize::from(slot)].fetch_add(1, Ordering::Relaxed) == 0 {
            self.shards
                .fetch_or(ShardSet::only(shard).0, Ordering::Relaxed);
            self.version.fetch_add(1, Ordering::Release);
        }
    }

    fn end_lease(&self, counts: &mut LeaseCounts, slot: u16, total: usize) {
        let shard = shard_of_slot(slot, total);
        self.leases[usize::from(slot)].fetch_sub(1, Ordering::Relaxed);
        counts.0[shard] -= 1;
        if counts.0[shard] == 0 {
            self.shards
                .fetch_and(!ShardSet::only(shard).0, Ordering::Relaxed);
        }
    }
}

struct Lease {
    users: usize,
    last_used: Millis,
}

/// One core's leases.
#[derive(Default)]
pub(super) struct Leases(HashMap<u16, Lease>);

impl Leases {
    pub(super) fn acquire(&mut self, sequencer: &Sequencer, slot: u16) {
        let lease = self.0.entry(slot).or_insert_with(|| {
            sequencer.change_links(Links::lease, slot);
            Lease {
                users: 0,
                last_used: 0,
            }
        });
        lease.users += 1;
    }

    pub(crate) fn release(&mut self, slot: u16, now: Millis) {
        let lease = self.0.get_mut(&slot).expect("the slot was acquired");
        (lease.users, lease.last_used) = (lease.users - 1, now);
    }

    pub(super) fn end_unused(&mut self, sequencer: &Sequencer, now: Millis) {
        for (slot, _) in self
            .0
            .extract_if(|_, lease| lease.users == 0 && lease.last_used + LINGER < now)
        {
            sequencer.change_links(Links::end_lease, slot);
        }
    }
}
