//! The cores that serve connections: the first few, as many as the load needs.
//!
//! Each change begins a new **deal**. A connection is dealt to a core when it is next in use, so the
//! busy ones end up evenly spread, and the idle ones cost nothing.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use crossbeam_utils::CachePadded;

/// A deal's number, and in its low byte the number of cores.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Deal(u32);

impl Deal {
    #[inline]
    pub(crate) fn cores(self) -> usize {
        usize::from(self.0 as u8)
    }
}

pub(crate) struct ActiveCores {
    deal: CachePadded<AtomicU32>,
    dealt: AtomicUsize,
}

impl ActiveCores {
    pub(super) fn new(cores: usize) -> Self {
        Self {
            deal: AtomicU32::new(cores as u32).into(),
            dealt: AtomicUsize::new(1),
        }
    }

    #[inline]
    pub(crate) fn deal(&self) -> Deal {
        Deal(self.deal.load(Relaxed))
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.deal().cores()
    }

    /// Begins a deal among so many cores, which the server must have.
    pub(crate) fn deal_among(&self, cores: usize) {
        while !self.replace(self.deal(), cores) {}
    }

    /// The same if `old` is still the current deal. Tells whether it was.
    pub(crate) fn replace(&self, old: Deal, cores: usize) -> bool {
        let new = (old.0 | 0xff).wrapping_add(1) | cores as u32;
        (self.deal.compare_exchange(old.0, new, Relaxed, Relaxed)).is_ok()
    }

    /// The core for the next connection.
    pub(crate) fn next_core(&self, deal: Deal) -> usize {
        self.dealt.fetch_add(1, Relaxed) % deal.cores()
    }
}
