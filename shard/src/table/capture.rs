//! A table's part in a snapshot: every key as it was at one instant, while changes go on.
//!
//! Each cell has a mark that equals the table's, except from the snapshot's start until the key has
//! been captured. A key is captured just before its first change, or else by a walk through the
//! cells. The walk goes from the last cell of each size class to the first, since an unchanged cell
//! only ever moves towards the first.
//!
//! Capturing a large value only freezes it. It stays in the table, and goes to the snapshot instead of
//! being freed if its key loses it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::cells::CellCursor;
use super::{Handle, Location, Spill, Table, VOLATILE};
use crate::snapshot::{KeyId, Outbox, Saving, SharedOutbox, TableId};

/// What passing over a key costs, in bytes of a step's budget.
const COST_OF_A_VISIT: usize = 16;
/// Freezing a value costs so much, and a byte for each `BYTES_PER_FREEZING_COST` of it.
const COST_OF_FREEZING: usize = 512;
const BYTES_PER_FREEZING_COST: usize = 1024;

pub(super) struct Capture {
    id: TableId,
    /// The one that the table belonged to at the snapshot's instant.
    database: u16,
    outbox: SharedOutbox,
    /// For keys without and with a deadline, until the walk has ended.
    cursors: Option<[CellCursor; 2]>,
    remaining: usize,
    /// By spill number.
    frozen: BTreeMap<u32, FrozenValue>,
}

struct FrozenValue {
    key: KeyId,
    has_changed: bool,
}

impl Table {
    pub(crate) fn begin_capture(&mut self, id: TableId, database: u16, outbox: SharedOutbox) {
        self.begin_hosting(id, outbox);
        self.mark = !self.mark;
        let (len, capture) = (self.len(), self.capture_mut());
        (capture.database, capture.remaining) = (database, len);
        capture.cursors = Some([CellCursor::END; 2]);
    }

    /// Begins a capture in which no key is due, for the sake of `host_frozen`.
    pub(crate) fn begin_hosting(&mut self, id: TableId, outbox: SharedOutbox) {
        assert!(self.capture.is_none(), "there is one snapshot at a time");
        self.capture = Some(Box::new(Capture {
            id,
            database: 0,
            outbox,
            cursors: None,
            remaining: 0,
            frozen: BTreeMap::new(),
        }));
        self.review_watching();
    }

    fn capture_mut(&mut self) -> &mut Capture {
        self.capture.as_mut().expect("the table is being captured")
    }

    pub(crate) fn capture_id(&self) -> Option<TableId> {
        self.capture.as_ref().map(|capture| capture.id)
    }

    pub(crate) fn is_walked(&self) -> bool {
        (self.capture.as_ref()).is_none_or(|capture| capture.cursors.is_none())
    }

    /// Ends the capture if the walk has ended and no value is frozen.
    pub(crate) fn try_end_capture(&mut self) -> bool {
        let ended = (self.capture)
            .take_if(|capture| capture.cursors.is_none() && capture.frozen.is_empty());
        self.review_watching();
        ended.is_some()
    }

    /// Every change to a key comes through here first.
    #[inline(always)]
    pub(super) fn preserve(&mut self, handle: Handle) {
        if self.is_watched {
            self.before_change(handle);
        }
    }

    #[inline(never)]
    fn before_change(&mut self, handle: Handle) {
        if self.weights.is_some() {
            self.weigh_before_change(handle);
        }
        if self.capture.is_some() {
            self.capture_before_change(handle);
        }
    }

    fn capture_before_change(&mut self, handle: Handle) {
        let entry = self.store.entry(handle);
        let (mark, number) = (
            entry.layout().mark(),
            entry.layout().value_spill(entry.cell),
        );
        if mark != self.mark {
            let outbox = self.capture_mut().outbox.clone();
            self.capture_key(handle, &mut outbox.lock());
        }
        let capture = self.capture_mut();
        if let Some(value) = number.and_then(|number| capture.frozen.get_mut(&number))
            && !std::mem::replace(&mut value.has_changed, true)
        {
            capture.outbox.lock().note_change(value.key);
        }
    }

    /// Call it after `preserve`, before a range of a spilled string changes.
    #[inline]
    pub(super) fn preserve_range(&mut self, number: u32, range: Range<usize>) {
        if let Some(capture) = &self.capture
            && let Some(value) = capture.frozen.get(&number)
            && let Some(string) = self.store.spills.get(number).bytes()
        {
            capture.outbox.lock().preserve(value.key, string, range);
        }
    }

    /// Gives back a value that has left the table, unless the snapshot needs it.
    #[inline]
    pub(super) fn unless_frozen(&mut self, number: u32, value: Spill) -> Option<Spill> {
        if let Some(capture) = &mut self.capture
            && let Some(frozen) = capture.frozen.remove(&number)
        {
            capture.outbox.lock().keep(frozen.key, value);
            return None;
        }
        Some(value)
    }

    /// Call it before `take`. If the value is frozen, its next shard must resume the saving.
    pub(crate) fn hand_over_saving(&mut self, location: Location) -> Option<Saving> {
        self.preserve(location.handle);
        let (number, capture) = (self.value_spill(location)?, self.capture.as_mut()?);
        let frozen = capture.frozen.remove(&number)?;
        Some(capture.outbox.lock().hand_over(frozen.key))
    }

    /// Notes that a key's value is frozen, and tells where that is unless it lies in the cell.
    pub(crate) fn host_frozen(&mut self, location: Location, key: KeyId) -> Option<(TableId, u32)> {
        let (number, capture, has_changed) =
            (self.value_spill(location)?, self.capture_mut(), true);
        (capture.frozen).insert(number, FrozenValue { key, has_changed });
        Some((capture.id, number))
    }

    fn value_spill(&self, location: Location) -> Option<u32> {
        let entry = self.entry(location);
        entry.layout().value_spill(entry.cell)
    }

    /// The snapshot's reading changes neither the value's contents nor its count of memory.
    pub(crate) fn frozen_value(&mut self, number: u32) -> &mut Spill {
        self.store.spills.get_mut(number)
    }

    pub(crate) fn forget_frozen(&mut self, number: u32) {
        self.capture_mut().frozen.remove(&number);
    }

    /// Tells what that cost, in bytes of a step's budget.
    #[inline]
    fn capture_key(&mut self, handle: Handle, outbox: &mut Outbox) -> usize {
        let entry = self.store.entry(handle);
        let layout = entry.layout();
        let Some(capture) = self.capture.as_mut().filter(|_| layout.mark() != self.mark) else {
            return 0;
        };
        capture.remaining -= 1;
        let cost = outbox.add_small(capture.database, entry);
        let cost = cost.unwrap_or_else(|| self.freeze(handle, outbox));
        (layout.with_mark(self.mark)).write(self.store.cell_mut(handle));
        cost
    }

    #[cold]
    fn freeze(&mut self, handle: Handle, outbox: &mut Outbox) -> usize {
        let capture = self.capture.as_mut().expect("the table is being captured");
        let entry = self.store.entry(handle);
        let (head, number) = (
            outbox.head_of(capture.database, entry),
            (entry.layout().value_spill(entry.cell)).expect("a large value is spilled"),
        );
        let value = self.store.spills.get_mut(number);
        let (key, has_changed) = (outbox.add_large(head, value, (capture.id, number)), false);
        (capture.frozen).insert(number, FrozenValue { key, has_changed });
        COST_OF_FREEZING + value.memory() / BYTES_PER_FREEZING_COST
    }

    /// Walks on for about `budget` bytes, and tells how many it took.
    pub(crate) fn continue_capture(&mut self, outbox: &mut Outbox, budget: usize) -> usize {
        let mut spent = 0;
        let mut cursors = self.capture_mut().cursors.expect("the walk goes on");
        for (side, flag) in [0, VOLATILE].into_iter().enumerate() {
            while spent < budget
                && self.capture_mut().remaining > 0
                && let Some(handles) = self.store.cells[side].run_before(&mut cursors[side])
            {
                for handle in handles {
                    spent += self.capture_key(handle | flag, outbox).max(COST_OF_A_VISIT);
                    cursors[side].step_back();
                    if spent >= budget {
                        break;
                    }
                }
            }
        }
        let capture = self.capture_mut();
        capture.cursors = (capture.remaining > 0).then_some(cursors);
        spent
    }
}
