//! The bound on a queue of the server's own: past it, the gate holds back the writers that feed it.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crossbeam_utils::CachePadded;

use crate::gate::Conditions;
use crate::server::Server;

pub(super) struct Pushback {
    bytes: CachePadded<AtomicUsize>,
    /// Writers wait from this many bytes, until half are gone.
    bound: usize,
    condition: Conditions,
}

impl Pushback {
    pub(super) fn new(bound: usize, condition: Conditions) -> Self {
        Self {
            bytes: CachePadded::default(),
            bound,
            condition,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(SeqCst)
    }

    #[inline]
    pub(super) fn add(&self, bytes: usize, server: &Server) {
        if bytes > 0 && self.bytes.fetch_add(bytes, SeqCst) + bytes > self.bound {
            server.set_conditions(self.condition, true);
            // The queue may have drained meanwhile.
            self.open_if_drained(self.bytes(), server);
        }
    }

    #[inline]
    pub(super) fn remove(&self, bytes: usize, server: &Server) {
        if bytes > 0 {
            self.open_if_drained(self.bytes.fetch_sub(bytes, SeqCst) - bytes, server);
        }
    }

    #[inline]
    fn open_if_drained(&self, left: usize, server: &Server) {
        if left <= self.bound / 2 && server.gate.conditions().contains(self.condition) {
            server.set_conditions(self.condition, false);
        }
    }
}
