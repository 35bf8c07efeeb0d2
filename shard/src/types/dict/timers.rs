//! Finds a full table's expired elements without an entry for each.
//!
//! A few neighbouring cells are a group. Each group that has deadlines has one timer, for exactly the
//! earliest of them. A change reads the rest of its group, which is a few cache lines.

use std::collections::BTreeSet;

use super::store::ElementStore;
use crate::Millis;
use crate::defragmentation::{Defragment, Mover};
use crate::table::Handle;

const MAX_GROUP: usize = 8;
const MAX_GROUP_BYTES: usize = 1024;
/// What a timer costs when the tree's nodes are two-thirds full.
const BYTES_PER_TIMER: usize = 24;
const ROOT_BYTES: usize = 160;

/// A deadline and the first handle of a group, in that order. At 12 bytes, the tree's nodes are a size class smaller than
/// at 16.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Timer([u32; 3]);

impl Timer {
    const HANDLE_BITS: u32 = 40;

    fn new(deadline: Millis, handle: Handle) -> Self {
        Self::numbered((deadline as u128) << Self::HANDLE_BITS | u128::from(handle))
    }

    fn numbered(number: u128) -> Self {
        Self([64, 32, 0].map(|shift| (number >> shift) as u32))
    }

    fn number(self) -> u128 {
        (self.0.iter()).fold(0, |number, word| number << 32 | u128::from(*word))
    }

    fn deadline(self) -> Millis {
        (self.number() >> Self::HANDLE_BITS) as Millis
    }

    fn handle(self) -> Handle {
        (self.number() % (1 << Self::HANDLE_BITS)) as Handle
    }
}

/// The first handle of a cell's group, and all that are in use.
#[inline]
fn group_of(
    store: &ElementStore,
    handle: Handle,
) -> (Handle, impl Iterator<Item = Handle> + use<>) {
    let size = store.cells.get(handle).len().next_power_of_two();
    let cells = (MAX_GROUP_BYTES >> size.ilog2()).clamp(1, MAX_GROUP);
    store.cells.run_around(handle, cells)
}

/// See the module's description.
#[derive(Clone, Default)]
pub(super) struct Timers(BTreeSet<Timer>);

impl Timers {
    pub(super) fn memory(&self) -> usize {
        self.0.len() * BYTES_PER_TIMER + usize::from(!self.0.is_empty()) * ROOT_BYTES
    }

    pub(super) fn next_deadline(&self) -> Option<Millis> {
        self.0.first().map(|timer| timer.deadline())
    }

    /// Notes that a cell's deadline changes. The timers must be right for all other cells.
    #[inline]
    pub(super) fn change(
        &mut self,
        store: &ElementStore,
        handle: Handle,
        old: Option<Millis>,
        new: Option<Millis>,
    ) {
        if old != new {
            let [old, new] = [old, new].map(|deadline| deadline.unwrap_or(Millis::MAX));
            self.reset(store, handle, old, new);
        }
    }

    fn reset(&mut self, store: &ElementStore, handle: Handle, old: Millis, new: Millis) {
        let ((first, group), mut others) = (group_of(store, handle), Millis::MAX);
        for other in group.filter(|other| *other != handle) {
            others = others.min(store.get(other).deadline.unwrap_or(Millis::MAX));
            if others <= old.min(new) {
                return;
            }
        }
        let [old, new] = [old, new].map(|own| {
            (Some(own.min(others)).filter(|earliest| *earliest < Millis::MAX))
                .map(|earliest| Timer::new(earliest, first))
        });
        old.inspect(|old| _ = self.0.remove(old));
        self.0.extend(new);
    }

    /// The cells whose deadlines are before `now`, roughly earliest first.
    pub(super) fn due(&self, store: &ElementStore, now: Millis) -> impl Iterator<Item = Handle> {
        (self
            .0
            .iter()
            .take_while(move |timer| timer.deadline() < now))
        .flat_map(|timer| group_of(store, timer.handle()).1)
        .filter(move |handle| store.get(*handle).is_expired(now))
    }
}

impl Defragment for Timers {
    fn defragment(&mut self, mover: &mut Mover) {
        mover.repeat(|mover, position| {
            let next = mover.set_from(&mut self.0, Timer::numbered(position));
            next.map(Timer::number)
        });
    }
}
