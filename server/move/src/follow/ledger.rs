//! What one link knows of the target's keys: which are as the stream has left them, and which are not.
//!
//! A key is **doubted** when a write to it may not have had the source's effect. Its writes are then
//! skipped, and it is **copied** again from the source. That copy is of some later place in the stream,
//! which is known to lie in a **window**. Writes before the window are in the copy, those after it are
//! sent, and one inside it brings the doubt back. A whole slot is **stale** until it is emptied on the
//! target, and all the source's keys in it are doubted.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::quality::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use tessera_protocol::{SLOTS, slot};
use tessera_shard::Millis;

/// A key that could not be copied is tried again after this time.
const RETRY: Duration = Duration::from_millis(200);
/// The source is busy while it dumps a value. So a large one is copied no faster than this many bytes a
/// second, except in a cutover.
const PACE: usize = 1 << 20;

/// Two offsets of the stream, between which the source was read.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub(super) start: u64,
    pub(super) end: u64,
}

/// How a key on the target stands to a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// It is as the source's was just before.
    Ready,
    /// It has the write already.
    Ahead,
    Doubted,
}

/// What can make a key, or part of it, vanish from the target by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Expiry {
    pub(super) deadline: Option<Millis>,
    pub(super) has_timed_fields: bool,
}

#[derive(Default)]
struct Slot {
    /// The end of the window in which its keys were listed. It has none while it is stale or another's.
    listed: Option<u64>,
    /// These two go by the hashes of keys.
    deadlines: HashMap<u64, Millis>,
    timed: HashSet<u64>,
}

#[derive(Default)]
struct Doubt {
    retry_at: Option<Instant>,
    /// A write to a time series was missed, which may also have been meant for its rules' destinations.
    is_series: bool,
}

pub(super) struct Ledger {
    slots: Vec<Slot>,
    stale: BTreeSet<u16>,
    doubts: IndexMap<Box<[u8]>, Doubt, RandomState>,
    /// Those whose windows the stream has yet to pass.
    copies: IndexMap<Box<[u8]>, Window, RandomState>,
    /// No slot's `listed` is later.
    last_listing: u64,
    rests: HashMap<Box<[u8]>, Instant>,
    hasher: RandomState,
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            slots: (0..SLOTS).map(|_| Slot::default()).collect(),
            stale: BTreeSet::new(),
            doubts: IndexMap::default(),
            copies: IndexMap::default(),
            last_listing: 0,
            rests: HashMap::default(),
            hasher: RandomState::default(),
        }
    }
}

impl Ledger {
    pub(super) fn release(&mut self, slot: u16) {
        self.slots[usize::from(slot)] = Slot::default();
        self.stale.remove(&slot);
    }

    pub(super) fn mark_stale(&mut self, slot: u16) {
        self.release(slot);
        self.stale.insert(slot);
    }

    /// The slot is empty on the target, and is about to get the keys that it had at this offset.
    pub(super) fn begin_slot(&mut self, slot: u16, listed: u64) {
        self.release(slot);
        self.slots[usize::from(slot)].listed = Some(listed);
        self.last_listing = self.last_listing.max(listed);
    }

    /// Whether the slot's writes go to the target.
    pub(super) fn is_live(&self, slot: u16) -> bool {
        self.slots[usize::from(slot)].listed.is_some()
    }

    pub(super) fn stale(&self) -> &BTreeSet<u16> {
        &self.stale
    }

    pub(super) fn doubted(&self) -> usize {
        self.doubts.len()
    }

    /// Whether the target has exactly what the source had at this offset.
    pub(super) fn is_exact(&self, position: u64) -> bool {
        let is_ahead = !self.copies.is_empty() || position < self.last_listing;
        self.stale.is_empty() && self.doubts.is_empty() && !is_ahead
    }

    /// For the write that ends at this offset.
    pub(super) fn standing(&self, key: &[u8], end: u64) -> Standing {
        let is_listed = self.slots[usize::from(slot(key))]
            .listed
            .is_some_and(|it| it < end);
        match self.copies.get(key) {
            Some(window) if end <= window.start => Standing::Ahead,
            Some(window) if end <= window.end => Standing::Doubted,
            _ if is_listed && !self.doubts.contains_key(key) => Standing::Ready,
            _ => Standing::Doubted,
        }
    }

    pub(super) fn doubt(&mut self, key: &[u8], is_series: bool) {
        self.copies.swap_remove(key);
        self.doubts.entry(key.into()).or_default().is_series |= is_series;
    }

    /// Some doubted keys that may be copied now.
    pub(super) fn due(&mut self, most: usize, is_hurried: bool) -> Vec<Box<[u8]>> {
        let (now, mut due) = (Instant::now(), Vec::new());
        self.rests.retain(|_, until| *until > now);
        for at in (0..self.doubts.len()).rev() {
            let (key, doubt) = self
                .doubts
                .get_index(at)
                .expect("only later ones have gone");
            let is_resting = !is_hurried && self.rests.contains_key(key);
            if !self.is_live(slot(key)) {
                self.doubts.swap_remove_index(at);
            } else if due.len() == most {
                break;
            } else if !is_resting && doubt.retry_at.is_none_or(|time| time <= now) {
                due.push(key.clone());
            }
        }
        due
    }

    pub(super) fn postpone(&mut self, key: &[u8]) {
        if let Some(doubt) = self.doubts.get_mut(key) {
            doubt.retry_at = Some(Instant::now() + RETRY);
        }
    }

    pub(super) fn was_series(&self, key: &[u8]) -> bool {
        self.doubts.get(key).is_some_and(|doubt| doubt.is_series)
    }

    pub(super) fn copied(&mut self, key: &[u8], window: Window, size: usize) {
        self.doubts.swap_remove(key);
        self.copies.insert(key.into(), window);
        if size > PACE / 10 {
            let rest = Duration::from_secs_f64(size as f64 / PACE as f64);
            self.rests.insert(key.into(), Instant::now() + rest);
        }
    }

    /// The stream has come so far.
    pub(super) fn pass(&mut self, position: u64) {
        self.copies.retain(|_, window| position < window.end);
    }

    /// From here on the stream is another primary's, so what was read beyond here may never have happened.
    pub(super) fn fork(&mut self, position: u64) {
        self.pass(position);
        for (key, _) in std::mem::take(&mut self.copies) {
            self.doubt(&key, false);
        }
        for slot in 0..SLOTS as u16 {
            if self.slots[usize::from(slot)].listed > Some(position) {
                self.mark_stale(slot);
            }
        }
        self.last_listing = 0;
    }

    pub(super) fn expiry(&self, key: &[u8]) -> Expiry {
        let (slot, hash) = (
            &self.slots[usize::from(slot(key))],
            self.hasher.hash_one(key),
        );
        Expiry {
            deadline: slot.deadlines.get(&hash).copied(),
            has_timed_fields: slot.timed.contains(&hash),
        }
    }

    pub(super) fn set_expiry(&mut self, key: &[u8], expiry: Expiry) {
        let (slot, hash) = (
            &mut self.slots[usize::from(slot(key))],
            self.hasher.hash_one(key),
        );
        match expiry.deadline {
            Some(deadline) => slot.deadlines.insert(hash, deadline),
            None => slot.deadlines.remove(&hash),
        };
        match expiry.has_timed_fields {
            true => slot.timed.insert(hash),
            false => slot.timed.remove(&hash),
        };
    }

    /// The stream has passed this time on the source, so no later write finds a key that ended before it.
    pub(super) fn forget_deadlines_before(&mut self, time: Millis) {
        for slot in &mut self.slots {
            slot.deadlines.retain(|_, deadline| *deadline >= time);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Standing::{Ahead, Doubted, Ready};
    use super::*;

    const WINDOW: Window = Window { start: 20, end: 30 };

    fn with_a_copy() -> Ledger {
        let mut ledger = Ledger::default();
        ledger.begin_slot(slot(b"k"), 0);
        ledger.doubt(b"k", false);
        assert_eq!(ledger.standing(b"k", 99), Doubted);
        assert_eq!(ledger.due(9, false), [b"k"[..].into()]);
        ledger.copied(b"k", WINDOW, PACE * 1000);
        ledger
    }

    #[test]
    fn a_copy_has_the_writes_before_its_window_and_lacks_those_after() {
        let mut ledger = with_a_copy();
        let standings = [20, 21, 30, 31].map(|end| ledger.standing(b"k", end));
        assert_eq!(standings, [Ahead, Doubted, Doubted, Ready]);
        ledger.pass(29);
        assert!(!ledger.is_exact(29));
        ledger.pass(30);
        assert!(ledger.is_exact(30));
    }

    #[test]
    fn what_was_read_ahead_of_a_failover_is_read_again() {
        let mut ledger = with_a_copy();
        ledger.begin_slot(slot(b"listed"), 30);
        assert_eq!(ledger.standing(b"listed", 30), Doubted);
        ledger.fork(10);
        assert_eq!(ledger.standing(b"k", 15), Doubted);
        assert_eq!(*ledger.stale(), BTreeSet::from([slot(b"listed")]));
    }

    #[test]
    fn a_large_key_rests_except_in_a_cutover() {
        let mut ledger = with_a_copy();
        ledger.doubt(b"k", false);
        assert_eq!(
            [false, true].map(|hurry| ledger.due(9, hurry).len()),
            [0, 1]
        );
        ledger.release(slot(b"k"));
        assert!(ledger.due(9, true).is_empty() && ledger.is_exact(0));
    }
}
