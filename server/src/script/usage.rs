//! The memory that scripts take.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::Scripts;
use super::vm::Purpose;

/// A state reports a change only from this size up.
const STEP: usize = 16 * 1024;
const COUNTERS: usize = 64;

/// By purpose. The states take the counters in turn, so that their calls write nothing in common.
static STATES: [[CachePadded<AtomicUsize>; COUNTERS]; 2] =
    [const { [const { CachePadded::new(AtomicUsize::new(0)) }; COUNTERS] }; 2];
static STATES_MADE: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

fn total(purpose: Purpose) -> usize {
    let counters = STATES[purpose as usize].iter();
    counters.map(|counter| counter.load(Relaxed)).sum()
}

/// In bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) script_sources: usize,
    pub(crate) library_sources: usize,
    /// The Lua states of all threads that have run a script.
    pub(crate) eval_states: usize,
    pub(crate) function_state: usize,
}

impl Usage {
    pub(crate) fn sources(self) -> usize {
        self.script_sources + self.library_sources
    }

    pub(crate) fn states(self) -> usize {
        self.eval_states + self.function_state
    }

    pub(crate) fn total(self) -> usize {
        self.sources() + self.states()
    }
}

impl Scripts {
    pub(crate) fn usage(&self) -> Usage {
        let catalog = self.functions.catalog.lock();
        let libraries = catalog.libraries.values().map(|it| it.source.len());
        Usage {
            script_sources: self.cache.source_bytes(),
            library_sources: libraries.sum(),
            eval_states: total(Purpose::Scripts),
            function_state: total(Purpose::Functions),
        }
    }
}

/// One Lua state's part of the totals.
pub(super) struct Share(&'static AtomicUsize, usize);

impl Share {
    pub(super) fn new(purpose: Purpose) -> Self {
        let turn = STATES_MADE[purpose as usize].fetch_add(1, Relaxed);
        Self(&STATES[purpose as usize][turn % COUNTERS], 0)
    }

    #[inline]
    pub(super) fn follow(&mut self, bytes: usize) {
        if bytes.abs_diff(self.1) >= STEP {
            let change = bytes.wrapping_sub(std::mem::replace(&mut self.1, bytes));
            self.0.fetch_add(change, Relaxed);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}
