//! Each shard's load and contents, readable without the shard.

use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use parking_lot::Mutex;
use tessera_shard::{Census, Shard, Stats};

use super::clock::{self, Ticks};
use super::ledger::Count;

/// A shard whose expiry goes on for long renews its `Contents` this often.
const STALE_AFTER: Duration = Duration::from_millis(100);

/// Only the thread that holds the shard, or runs its inbox, writes these.
#[derive(Default)]
pub(crate) struct Gauges {
    commands: Count,
    busy: Count,
    rendezvous: Count,
    lent: Count,
    queued: Count,
    most_queued: Count,
    contents: Mutex<Contents>,
    /// The buffers that the shard's core keeps for reuse. That core writes it.
    pub(crate) spare_bytes: AtomicUsize,
}

/// What a shard held when it last said so, which it does on every tick of `hz`.
#[derive(Clone, Default)]
pub(crate) struct Contents {
    /// The databases that have keys.
    pub(crate) databases: Vec<(u16, Census)>,
    pub(crate) dataset: usize,
    slack: usize,
    pub(crate) stats: Stats,
    at: Option<Ticks>,
}

impl Contents {
    pub(crate) fn keys(&self) -> usize {
        self.databases.iter().map(|(_, census)| census.keys).sum()
    }

    pub(crate) fn age(&self) -> Duration {
        clock::duration(self.at.map_or(0, clock::since))
    }
}

impl Gauges {
    /// The shard, alone or with others, has run so many commands or pieces of commands.
    #[inline]
    pub(crate) fn ran(&self, commands: usize, ticks: Ticks) {
        self.commands.add(commands as u64);
        self.busy.add(ticks);
    }

    /// The shard is back from a rendezvous that it reached at `since`.
    #[inline]
    pub(crate) fn returned(&self, since: Ticks) {
        self.rendezvous.add(1);
        self.lent.add(clock::since(since));
    }

    /// So many jobs have been taken from the inbox and not begun.
    #[inline]
    pub(crate) fn set_queued(&self, jobs: usize) {
        self.queued.set(jobs as u64);
        (self.most_queued).set(self.most_queued.get().max(jobs as u64));
    }

    pub(crate) fn busy(&self) -> Ticks {
        self.busy.get()
    }

    pub(crate) fn slack(&self) -> usize {
        self.contents.lock().slack
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.contents.lock().age() >= STALE_AFTER
    }

    pub(crate) fn renew(&self, shard: &Shard) {
        *self.contents.lock() = Contents {
            databases: shard.census().collect(),
            dataset: shard.usage().dataset,
            slack: shard.usage().slack,
            stats: shard.stats,
            at: Some(clock::now()),
        };
    }

    /// `inbox_len` jobs have yet to be taken from the inbox.
    pub(crate) fn read(&self, inbox_len: usize) -> ShardLoad {
        let queue_depth = self.queued.get() + inbox_len as u64;
        ShardLoad {
            contents: self.contents.lock().clone(),
            commands: self.commands.get(),
            busy: clock::duration(self.busy.get()),
            rendezvous: self.rendezvous.get(),
            in_rendezvous: clock::duration(self.lent.get()),
            queue_depth,
            queue_depth_peak: self.most_queued.get().max(queue_depth),
        }
    }

    pub(super) fn reset(&self) {
        for count in [
            &self.commands,
            &self.busy,
            &self.rendezvous,
            &self.lent,
            &self.most_queued,
        ] {
            count.set(0);
        }
        self.contents.lock().stats = Stats::default();
    }
}

/// A reading of one shard's gauges.
pub(crate) struct ShardLoad {
    pub(crate) contents: Contents,
    pub(crate) commands: u64,
    pub(crate) busy: Duration,
    pub(crate) rendezvous: u64,
    pub(crate) in_rendezvous: Duration,
    /// In batches.
    pub(crate) queue_depth: u64,
    pub(crate) queue_depth_peak: u64,
}
