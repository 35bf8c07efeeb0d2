//! Each shard's load and contents, readable without the shard.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use parking_lot::Mutex;
use tessera_shard::{Db, Detail, IndexCensus, Reading};

use super::clock::{self, Ticks};
use super::ledger::Count;

/// A shard whose expiry goes on for long renews its `Contents` this often.
const STALE_AFTER: Duration = Duration::from_millis(100);
/// The figures that take time to find are renewed after so many times what they last took, or after
/// this long.
const DETAIL_REST: (u64, Duration) = (1000, Duration::from_secs(15));

/// Only the thread that holds the shard, or runs its inbox, writes these.
#[derive(Default)]
pub(crate) struct Gauges {
    commands: Count,
    busy: Count,
    rendezvous: Count,
    lent: Count,
    queued: Count,
    most_queued: Count,
    /// When the shard last began a part, or was seen to be free. It is 0 before that.
    pulse: Count,
    contents: Mutex<Contents>,
    /// The buffers that the shard's core keeps for reuse. That core writes it.
    pub(crate) spare_bytes: AtomicUsize,
}

/// What a shard held when it last said so, which it does on every tick of `hz` if there is a
/// metrics port.
#[derive(Clone, Default)]
pub(crate) struct Contents {
    pub(crate) reading: Option<Arc<Reading>>,
    at: Option<Ticks>,
    /// When the figures that take time were found, and how long that took.
    detailed: Option<(Ticks, Ticks)>,
}

impl Contents {
    fn is_detail_due(&self) -> bool {
        self.detailed.is_none_or(|(at, cost)| {
            let rest = clock::since(at);
            rest / DETAIL_REST.0 >= cost || clock::duration(rest) >= DETAIL_REST.1
        })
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

    /// The shard is not stuck at this time.
    #[inline]
    pub(crate) fn beat(&self, now: Ticks) {
        self.pulse.set(now);
    }

    /// For how long it has begun no work. An idle shard begins some on every tick of `hz`.
    pub(crate) fn stall(&self) -> Duration {
        match self.pulse.get() {
            0 => Duration::ZERO,
            pulse => clock::duration(clock::since(pulse)),
        }
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.contents.lock().age() >= STALE_AFTER
    }

    /// `db` holds only this shard.
    pub(crate) fn renew(&self, db: &Db) {
        let (old, began) = (self.contents.lock().clone(), clock::now());
        let read = |detail| db.readings(detail).pop().expect("it holds a shard");
        let (reading, detailed) = match &old.reading {
            Some(last) if !old.is_detail_due() => {
                let search = last.search.as_ref().map(|census| IndexCensus {
                    building: census.building.clone(),
                    ..*census
                });
                let reading = Reading {
                    blocking_keys_on_loss: last.blocking_keys_on_loss,
                    stale_keys: last.stale_keys,
                    subscribed_names: last.subscribed_names,
                    search,
                    ..read(Detail::empty())
                };
                (reading, old.detailed)
            }
            _ => (
                read(Detail::STATS | Detail::WAITERS | Detail::INDEXES),
                Some((began, clock::since(began))),
            ),
        };
        *self.contents.lock() = Contents {
            reading: Some(Arc::new(reading)),
            at: Some(clock::now()),
            detailed,
        };
    }

    /// `inbox_len` jobs have yet to be taken from the inbox.
    pub(crate) fn read(&self, inbox_len: usize) -> ShardLoad {
        let queue_depth = self.queued.get() + inbox_len as u64;
        ShardLoad {
            contents: self.contents.lock().clone(),
            stall: self.stall(),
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
    }
}

/// A reading of one shard's gauges.
pub(crate) struct ShardLoad {
    pub(crate) contents: Contents,
    pub(crate) stall: Duration,
    pub(crate) commands: u64,
    pub(crate) busy: Duration,
    pub(crate) rendezvous: u64,
    pub(crate) in_rendezvous: Duration,
    /// In batches.
    pub(crate) queue_depth: u64,
    pub(crate) queue_depth_peak: u64,
}
