//! The limit on what one command may do with paths, and whose rules it follows.
//!
//! RedisJSON has defects that clients are spared. A replayed command has those too, since its primary
//! may be Redis. So a command that has avoided one must not be recorded as it came.

use super::path::Patterns;

/// What any command may take, and what it may take for each byte that it works on.
const BASE_STEPS: usize = 1 << 24;
const STEPS_PER_BYTE: usize = 64;
const MAX_STEPS: usize = 1 << 30;
/// So many bytes are printed or stored in a step.
const BYTES_PER_STEP: usize = 4;
/// A replayed command may take this many times as much, which would stall Redis for many seconds.
const REPLAY_FACTOR: usize = 64;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct TooMuchWork;

/// Counts one command's steps, of some nanoseconds each, and keeps its compiled regular expressions.
///
/// The count depends on no layout, so a replica takes whatever its primary has taken.
pub(crate) struct Work {
    spent: usize,
    limit: usize,
    is_replay: bool,
    has_avoided_defect: bool,
    pub(super) patterns: Patterns,
}

impl Work {
    /// For a command that works on documents and values of so many bytes.
    #[inline]
    pub(crate) fn on(bytes: usize) -> Self {
        let mut work = Self::new(false);
        work.extend(bytes);
        work
    }

    /// For a command that has yet to find its documents.
    #[inline]
    pub(crate) fn new(is_replay: bool) -> Self {
        Self {
            spent: 0,
            limit: BASE_STEPS,
            is_replay,
            has_avoided_defect: false,
            patterns: Patterns::default(),
        }
    }

    #[inline]
    pub(crate) fn is_replay(&self) -> bool {
        self.is_replay
    }

    /// Call it where RedisJSON would go wrong. Tells whether to do the same.
    pub(crate) fn meets_defect(&mut self) -> bool {
        self.has_avoided_defect |= !self.is_replay;
        self.is_replay
    }

    #[inline]
    pub(crate) fn has_avoided_defect(&self) -> bool {
        self.has_avoided_defect
    }

    /// Allows for a further document or value.
    #[inline]
    pub(crate) fn extend(&mut self, bytes: usize) {
        self.limit = MAX_STEPS.min(self.limit + STEPS_PER_BYTE * bytes);
    }

    #[inline]
    pub(crate) fn spend(&mut self, steps: usize) -> Result<(), TooMuchWork> {
        self.spent = self.spent.saturating_add(steps);
        match self.spent <= self.limit || self.is_replay && self.spent <= REPLAY_FACTOR * self.limit
        {
            true => Ok(()),
            false => Err(TooMuchWork),
        }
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
