//! Loads the keys that are about to be looked up.
//!
//! A lookup misses the cache twice, in the index and in the key's cell, and often the TLB as well. So
//! groups of keys pass through three stages: while one is looked up, the cells of the next are loaded,
//! and the index buckets of the one after that. A prefetch holds up what follows it until its address
//! is translated, so a group's addresses are worked out first and then prefetched in a row.
//!
//! What the index says is kept as a hint for each key, in order, so the lookups need not ask again. Keys
//! may come, go and move meanwhile: a hint counts only if its cell holds the key.

use super::entry::{Entry, write_access};
use super::segment::Probe;
use super::{CacheLines, Handle, Location, Store, Table, store_of};
use crate::Millis;

/// The most keys whose lines are prefetched in a row.
const RUN: usize = 16;
/// A lookup's hint may follow this many of keys that were prefetched and never looked up.
const MAX_SKIPPED: usize = 8;
const ABSENT: Handle = Handle::MAX;

#[derive(Clone, Copy)]
struct Hint {
    hash: u64,
    /// Of the first element with a matching tag, which is seldom another key.
    handle: Handle,
    cell: CacheLines,
}

struct Sought {
    hash: u64,
    probe: Probe,
    buckets: CacheLines,
}

#[derive(Default)]
pub(super) struct Hints {
    /// For the group that is being looked up.
    list: Vec<Hint>,
    next: usize,
    /// For the group whose cells are being loaded.
    located: Vec<Hint>,
    /// The group whose index buckets are being loaded.
    sought: Vec<Sought>,
}

impl Hints {
    #[inline(always)]
    fn take(&mut self, hash: u64) -> Option<Handle> {
        let hint = self.list.get(self.next)?;
        if hint.hash != hash {
            return self.skip_to(hash);
        }
        self.next += 1;
        Some(hint.handle)
    }

    #[inline(never)]
    fn skip_to(&mut self, hash: u64) -> Option<Handle> {
        let mut ahead = self.list[self.next..].iter().take(MAX_SKIPPED + 1);
        self.next += ahead.position(|hint| hint.hash == hash)? + 1;
        Some(self.list[self.next - 1].handle)
    }
}

/// Compares keys of the usual lengths without a call.
#[inline(always)]
fn is_same(one: &[u8], other: &[u8]) -> bool {
    #[inline(always)]
    fn ends_match<const N: usize>(one: &[u8], other: &[u8]) -> bool {
        (one.first_chunk::<N>() == other.first_chunk())
            & (one.last_chunk::<N>() == other.last_chunk())
    }
    one.len() == other.len()
        && match one.len() {
            8..=16 => ends_match::<8>(one, other),
            17..=32 => ends_match::<16>(one, other),
            _ => one == other,
        }
}

impl Table {
    /// Moves each group one stage on, and gives `keys` the first. So their lookups are to follow the
    /// second call after this one.
    #[inline(never)]
    pub(crate) fn prefetch(&mut self, keys: &[&[u8]]) {
        let Hints {
            list,
            next,
            located,
            sought,
        } = &mut self.hints;
        std::mem::swap(list, located);
        located.clear();
        *next = 0;
        for run in sought.chunks(RUN) {
            let start = located.len();
            located.extend(run.iter().map(|&Sought { hash, probe, .. }| {
                let handle = self.index.guess(probe, hash).unwrap_or(ABSENT);
                let cell = self.store.cells(handle).locate(handle);
                Hint { hash, handle, cell }
            }));
            (located[start..].iter()).for_each(|hint| hint.cell.prefetch());
        }
        sought.clear();
        for run in keys.chunks(RUN).take_while(|_| self.index.len() > 0) {
            let start = sought.len();
            sought.extend(run.iter().map(|key| {
                let hash = self.hasher.of(key);
                let (probe, page) = self.index.probe(hash).expect("the index is not empty");
                let buckets = probe.lines(page);
                Sought {
                    hash,
                    probe,
                    buckets,
                }
            }));
            (sought[start..].iter()).for_each(|it| it.buckets.prefetch());
        }
    }

    /// The key's location, if it was prefetched and nothing of it can have expired. `restamp` may give
    /// it a new stamp for eviction.
    #[inline(always)]
    pub(crate) fn prefetched(
        &mut self,
        (hash, key): (u64, &[u8]),
        now: Millis,
        restamp: impl FnOnce(u32) -> Option<u32>,
    ) -> Option<Location> {
        let (handle, has_inner_deadlines) =
            (self.hints.take(hash)?, self.partly_volatile_len() > 0);
        let Store { cells, spills } = &mut self.store;
        let cell = cells[store_of(handle)].try_get_mut(handle)?;
        let entry = Entry { cell, spills };
        if !is_same(entry.key(), key)
            || entry.is_expired(now)
            || has_inner_deadlines && entry.inner_deadline().is_some_and(|due| due < now)
        {
            return None;
        }
        if let Some(stamp) = restamp(entry.access()) {
            write_access(cell, stamp);
        }
        Some(Location { hash, handle })
    }
}
