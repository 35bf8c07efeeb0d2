//! The memory that scripts take.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Scripts;
use super::vm::Purpose;

/// A state reports a change only from this size up, so that calls seldom write what cores share.
const STEP: usize = 16 * 1024;

/// By purpose.
static STATES: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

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
            eval_states: STATES[Purpose::Scripts as usize].load(Relaxed),
            function_state: STATES[Purpose::Functions as usize].load(Relaxed),
        }
    }
}

/// One Lua state's part of the totals.
pub(super) struct Share(Purpose, usize);

impl Share {
    pub(super) fn new(purpose: Purpose) -> Self {
        Self(purpose, 0)
    }

    #[inline]
    pub(super) fn follow(&mut self, bytes: usize) {
        if bytes.abs_diff(self.1) >= STEP {
            let change = bytes.wrapping_sub(std::mem::replace(&mut self.1, bytes));
            STATES[self.0 as usize].fetch_add(change, Relaxed);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        STATES[self.0 as usize].fetch_sub(self.1, Relaxed);
    }
}
