//! Keeps a core awake for a moment while other cores run its parts, since to sleep and be woken takes
//! longer than most parts do.

use super::Core;

const MICROS: u64 = 200;

#[derive(Default)]
pub(crate) struct Patience {
    /// When the core last had something to do.
    since: i64,
}

impl Patience {
    /// Whether a core that has ended its turn should take another without waiting.
    #[inline]
    pub(crate) fn lasts(&mut self, core: &Core) -> bool {
        if core.origin.has_progressed {
            self.since = core.micros;
        }
        core.origin.has_parts_away() && core.micros.abs_diff(self.since) < MICROS
    }
}
