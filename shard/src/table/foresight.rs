//! Loads the keys that are about to be looked up.
//!
//! A lookup misses the cache twice, in the index and in the key's cell, and often the TLB as well. A
//! prefetch holds up what follows it until its address is translated. So the addresses of a group of
//! keys are worked out first, and then all are prefetched in a row, which overlaps the translations.
//!
//! What the index says is kept as a hint for each key, in order, so the lookups need not ask again.

use super::entry::{Entry, write_access};
use super::segment::Probe;
use super::{Handle, Lines, Place, Store, Table, VOLATILE};
use crate::Millis;

const GROUP: usize = 32;
/// A lookup's hint may follow this many of keys that were foreseen and never looked up.
const MAX_SKIPPED: usize = 8;
const ABSENT: Handle = Handle::MAX;

#[derive(Clone, Copy)]
struct Hint {
    hash: u64,
    /// Of the first element with a matching tag, which is seldom another key.
    handle: Handle,
}

#[derive(Default)]
pub(super) struct Hints {
    list: Vec<Hint>,
    next: usize,
}

impl Hints {
    /// Call it whenever a cell is freed.
    #[inline]
    pub(super) fn forget(&mut self) {
        self.list.clear();
        self.next = 0;
    }

    #[inline(always)]
    fn take(&mut self, hash: u64) -> Option<Handle> {
        if self.list.get(self.next)?.hash != hash {
            self.skip_to(hash)?;
        }
        self.next += 1;
        Some(self.list[self.next - 1].handle).filter(|handle| *handle != ABSENT)
    }

    #[inline(never)]
    fn skip_to(&mut self, hash: u64) -> Option<()> {
        let mut ahead = self.list[self.next..].iter().take(MAX_SKIPPED + 1);
        self.next += ahead.position(|hint| hint.hash == hash)?;
        Some(())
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
    #[inline(never)]
    pub(crate) fn foresee(&mut self, keys: &[&[u8]]) {
        self.hints.forget();
        if self.len() == 0 {
            return;
        }
        let hints = keys.iter().map(|key| Hint {
            hash: self.hasher.of(key),
            handle: ABSENT,
        });
        self.hints.list.extend(hints);
        for hints in self.hints.list.chunks_mut(GROUP) {
            let (mut probes, mut cells) = ([Probe::NONE; GROUP], [Lines::none(); GROUP]);
            let (probes, cells) = (&mut probes[..hints.len()], &mut cells[..hints.len()]);
            for (probe, hint) in probes.iter_mut().zip(&*hints) {
                *probe = self.index.probe(hint.hash).unwrap_or(Probe::NONE);
            }
            probes.iter().for_each(|probe| probe.lines().prefetch());
            for ((probe, hint), cell) in probes.iter().zip(hints).zip(&mut *cells) {
                if let Some((_, handle)) = probe.find(|_| true) {
                    hint.handle = handle;
                    *cell = self.store.cells(handle).locate(handle & !VOLATILE);
                }
            }
            cells.iter().for_each(|cell| cell.prefetch());
        }
    }

    /// The key's place, if it was foreseen and nothing of it can have expired. `restamp` may give
    /// it a new stamp for eviction.
    #[inline(always)]
    pub(crate) fn foreseen(
        &mut self,
        (hash, key): (u64, &[u8]),
        now: Millis,
        restamp: impl FnOnce(u32) -> Option<u32>,
    ) -> Option<Place> {
        let handle = self.hints.take(hash)?;
        let Store { cells, spills } = &mut self.store;
        let cell = cells[usize::from(handle & VOLATILE != 0)].get_mut(handle & !VOLATILE);
        let entry = Entry { cell, spills };
        if !is_same(entry.key(), key) || entry.is_expired(now) || spills.due_count() > 0 {
            return None;
        }
        if let Some(stamp) = restamp(entry.access()) {
            write_access(cell, stamp);
        }
        Some(Place { hash, handle })
    }
}
