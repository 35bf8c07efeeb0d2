//! The commands and transactions that run in pieces on several shards. Each shard adds its time to a
//! whole, and the last one reports it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use tessera_shard::{MAX_SHARDS, ShardSet};

use super::part::{Op, recycle};
use crate::command::Action;
use crate::diagnosis::clock::Ticks;

/// A command's place in its batch: its unit, and then its place in the input.
pub(super) type OpPosition = (u32, usize);

/// A state counts the shards that have yet to report, in the part below this.
const TICK: u64 = 2 * MAX_SHARDS as u64;

impl Op {
    /// An EXEC follows its commands.
    #[inline]
    pub(super) fn place(&self) -> OpPosition {
        match self.entry.command.handler {
            Action::Exec => (self.unit, usize::MAX),
            _ => (self.unit, self.start),
        }
    }
}

/// In the order of their places. What the shards write lies apart, in few cache lines.
#[derive(Default)]
pub(crate) struct Wholes {
    places: Vec<OpPosition>,
    ops: Vec<Op>,
    /// Each with the bytes of its pieces' replies, if those are measured.
    states: Vec<(AtomicU64, AtomicU64)>,
}

impl Wholes {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        recycle(&mut self.places);
        recycle(&mut self.ops);
        recycle(&mut self.states);
    }

    #[inline]
    pub(super) fn add(&mut self, op: &Op, shards: ShardSet) {
        self.places.push(op.place());
        self.ops.push(*op);
        (self.states).push((AtomicU64::new(shards.len() as u64), AtomicU64::new(0)));
    }

    pub(super) fn contains(&self, place: OpPosition) -> bool {
        self.places.binary_search(&place).is_ok()
    }

    /// A shard adds its replies before its time.
    pub(super) fn add_output(&self, place: OpPosition, bytes: usize) {
        if let Ok(at) = self.places.binary_search(&place) {
            self.states[at].1.fetch_add(bytes as u64, Relaxed);
        }
    }

    /// Adds one shard's time, if a whole has this place. The last shard gets the op and the totals.
    /// `next` is the shard's guess at the whole's number.
    #[inline]
    pub(super) fn add_time(
        &self,
        place: OpPosition,
        ticks: Ticks,
        next: &mut usize,
    ) -> Option<(&Op, Ticks, usize)> {
        let at = match self.places.get(*next) == Some(&place) {
            true => *next,
            false => self.places.binary_search(&place).ok()?,
        };
        *next = at + 1;
        let change = ticks.wrapping_mul(TICK).wrapping_sub(1);
        let (state, output) = &self.states[at];
        let state = state.fetch_add(change, AcqRel).wrapping_add(change);
        (state.is_multiple_of(TICK))
            .then(|| (&self.ops[at], state / TICK, output.load(Relaxed) as usize))
    }
}
