//! The limit on what one command may do with paths.

use super::path::Patterns;

/// What any command may take, and what it may take for each byte that it works on.
const BASE_STEPS: usize = 1 << 24;
const STEPS_PER_BYTE: usize = 64;
const MAX_STEPS: usize = 1 << 30;
/// So many bytes are printed or stored in a step.
const BYTES_PER_STEP: usize = 4;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct TooMuchWork;

/// Counts one command's steps, of some nanoseconds each, and keeps its compiled regular expressions.
///
/// The count depends on no layout, so a replica takes whatever its primary has taken.
pub(crate) struct Work {
    spent: usize,
    limit: usize,
    pub(super) patterns: Patterns,
}

impl Work {
    /// For a command that works on documents and values of so many bytes.
    #[inline]
    pub(crate) fn on(bytes: usize) -> Self {
        let mut work = Self {
            spent: 0,
            limit: BASE_STEPS,
            patterns: Patterns::default(),
        };
        work.extend(bytes);
        work
    }

    /// Allows for a further document or value.
    #[inline]
    pub(crate) fn extend(&mut self, bytes: usize) {
        self.limit = MAX_STEPS.min(self.limit + STEPS_PER_BYTE * bytes);
    }

    #[inline]
    pub(crate) fn spend(&mut self, steps: usize) -> Result<(), TooMuchWork> {
        self.spent = self.spent.saturating_add(steps);
        (self.spent <= self.limit).then_some(()).ok_or(TooMuchWork)
    }

    #[inline]
    pub(crate) fn spend_on_bytes(&mut self, bytes: usize) -> Result<(), TooMuchWork> {
        self.spend(bytes / BYTES_PER_STEP)
    }

    #[inline]
    pub(crate) fn bytes_left(&self) -> usize {
        self.limit.saturating_sub(self.spent) * BYTES_PER_STEP
    }
}
