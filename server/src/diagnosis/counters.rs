//! The server's counters, for INFO. Each core adds to its own, and a reader sums them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use tessera_shard::Millis;

use super::clock::{self, Ticks};

#[derive(Clone, Copy)]
pub(crate) enum Counter {
    ConnectionsReceived,
    RejectedConnections,
    Commands,
    NetInputBytes,
    NetOutputBytes,
    Reads,
    Writes,
    QueryBufferDisconnections,
    OutputBufferDisconnections,
    /// Calls that held only the shards of their declared keys, and those that held all.
    ConfinedScripts,
    UnconfinedScripts,
    EvictedScripts,
    EvictedClients,
    DeniedLogins,
    DeniedCommands,
    DeniedKeys,
    DeniedChannels,
    DeniedCertificates,
    FullSyncs,
    PartialSyncs,
    RefusedPartialSyncs,
    ReplicationInputBytes,
    ReplicationOutputBytes,
    /// Commands from a primary that have failed.
    UnexpectedErrors,
    SlowSyncs,
    /// Changes to more active cores, and to fewer.
    Spreads,
    Gathers,
    MovedConnections,
    ExpiryTicks,
    TurnTicks,
    Turns,
}

const COUNTERS: usize = Counter::Turns as usize + 1;
/// Rates are averages over this many samples.
const SAMPLES: usize = 16;

/// Counts that a core gathers during a turn and then adds at once.
#[derive(Default)]
pub(crate) struct Tally {
    counts: [u64; COUNTERS],
    turn_began: Option<Ticks>,
}

impl Tally {
    #[inline]
    pub(crate) fn add(&mut self, counter: Counter, amount: usize) {
        self.counts[counter as usize] += amount as u64;
    }

    #[inline]
    pub(crate) fn begin_turn(&mut self) {
        self.add(Counter::Turns, 1);
        self.turn_began.get_or_insert_with(clock::now);
    }

    #[inline]
    pub(crate) fn end_turn(&mut self) {
        self.counts[Counter::TurnTicks as usize] += self.turn_began.take().map_or(0, clock::since);
    }
}

pub(crate) struct Counters {
    cores: Box<[CachePadded<[AtomicU64; COUNTERS]>]>,
    /// Recent totals with their times, oldest first.
    samples: Mutex<Vec<(Millis, [u64; COUNTERS])>>,
}

impl Counters {
    pub(crate) fn new(cores: usize) -> Self {
        Self {
            cores: (0..cores).map(|_| CachePadded::default()).collect(),
            samples: Mutex::default(),
        }
    }

    pub(crate) fn add(&self, core: usize, counter: Counter, amount: u64) {
        self.cores[core][counter as usize].fetch_add(amount, Relaxed);
    }

    /// Moves a tally into the core's counters.
    pub(crate) fn add_tally(&self, core: usize, tally: &mut Tally) {
        for (counter, amount) in self.cores[core].iter().zip(&mut tally.counts) {
            if *amount > 0 {
                counter.fetch_add(std::mem::take(amount), Relaxed);
            }
        }
    }

    pub(crate) fn total(&self, counter: Counter) -> u64 {
        self.total_at(counter as usize)
    }

    fn total_at(&self, index: usize) -> u64 {
        self.cores
            .iter()
            .map(|core| core[index].load(Relaxed))
            .sum()
    }

    /// For CONFIG RESETSTAT.
    pub(crate) fn reset(&self) {
        let mut samples = self.samples.lock();
        samples.clear();
        for counter in self.cores.iter().flat_map(|core| core.iter()) {
            counter.store(0, Relaxed);
        }
        // A command is counted before it runs, and Redis counts it afterwards.
        self.add(0, Counter::Commands, 1);
    }

    pub(super) fn sample(&self, now: Millis) {
        let mut samples = self.samples.lock();
        if samples.len() == SAMPLES {
            samples.remove(0);
        }
        samples.push((now, std::array::from_fn(|index| self.total_at(index))));
    }

    /// The counter's recent growth a second.
    pub(crate) fn rate(&self, counter: Counter) -> f64 {
        match &self.samples.lock()[..] {
            [(start, first), .., (end, last)] if end > start => {
                let growth = last[counter as usize].saturating_sub(first[counter as usize]);
                growth as f64 * 1000.0 / (end - start) as f64
            }
            _ => 0.0,
        }
    }
}
