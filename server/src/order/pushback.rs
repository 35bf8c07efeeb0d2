//! The bound on a queue of the server's own: past it, the gate holds back the writers that feed it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_utils::CachePadded;

use super::Order;
use crate::client::Conditions;

pub(super) struct Pushback {
    bytes: CachePadded<AtomicUsize>,
    /// Writers wait from this many bytes, until half are gone.
    bound: usize,
    condition: Conditions,
}

impl Pushback {
    pub(crate) fn new(bound: usize, condition: Conditions) -> Self {
        Self {
            bytes: CachePadded::default(),
            bound,
            condition,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(SeqCst)
    }

    #[inline]
    pub(crate) fn add(&self, bytes: usize, order: &Order) {
        if bytes > 0 && self.bytes.fetch_add(bytes, SeqCst) + bytes > self.bound {
            order.below.gate.set(self.condition, true);
            // The queue may have drained meanwhile.
            self.open_if_drained(self.bytes(), order);
        }
    }

    #[inline]
    pub(crate) fn remove(&self, bytes: usize, order: &Order) {
        if bytes > 0 {
            self.open_if_drained(self.bytes.fetch_sub(bytes, SeqCst) - bytes, order);
        }
    }

    #[inline]
    fn open_if_drained(&self, left: usize, order: &Order) {
        if left <= self.bound / 2 && order.below.gate.conditions().contains(self.condition) {
            order.below.gate.set(self.condition, false);
        }
    }
}
