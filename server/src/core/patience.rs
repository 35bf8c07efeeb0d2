//! Keeps a core awake for a moment when more work is sure to come sooner than it could sleep and be
//! woken: while other cores run its parts, and while its only busy client sends one request after
//! another.

use super::Core;

const FOR_PARTS_MICROS: u64 = 200;
const FOR_CLIENT_MICROS: u64 = 150;
/// A client is waited for once it has been this prompt so many times in a row, with no other between.
const PROMPT_REQUESTS: u8 = 16;

#[derive(Default)]
pub(crate) struct Patience {
    /// When the core last had something to do.
    since: i64,
    /// With one CPU, to wait for a client may be to keep it from running, or to use up a quota.
    has_one_cpu: bool,
    prompt_requests: u8,
    /// The time that has gone into waiting for a client.
    waited_micros: u64,
}

impl Patience {
    pub(crate) fn with_cpus(cpus: usize) -> Self {
        Self {
            has_one_cpu: cpus == 1,
            ..Self::default()
        }
    }

    /// Whether a core that has ended its turn should take another without waiting.
    #[inline]
    pub(crate) fn lasts(&mut self, core: &Core) -> bool {
        if core.origin.has_progressed {
            self.note_progress(core.micros, core.reads_in_a_row >= PROMPT_REQUESTS);
        }
        self.allows(core.micros, core.origin.has_parts_away())
    }

    #[inline]
    fn note_progress(&mut self, micros: i64, has_one_sender: bool) {
        let gap = micros.abs_diff(std::mem::replace(&mut self.since, micros));
        if self.prompt_requests >= PROMPT_REQUESTS {
            self.waited_micros += gap.min(FOR_CLIENT_MICROS);
        }
        self.prompt_requests = match has_one_sender && !self.has_one_cpu && gap < FOR_CLIENT_MICROS
        {
            true => self.prompt_requests.saturating_add(1),
            false => 0,
        };
    }

    #[inline]
    fn allows(&self, micros: i64, has_parts_away: bool) -> bool {
        let waited = micros.abs_diff(self.since);
        has_parts_away && waited < FOR_PARTS_MICROS
            || self.prompt_requests >= PROMPT_REQUESTS && waited < FOR_CLIENT_MICROS
    }

    /// About how long it has waited for a client since the last call. That is no load.
    pub(crate) fn take_waited_micros(&mut self) -> u64 {
        std::mem::take(&mut self.waited_micros)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lone_and_prompt_client_is_waited_for_and_not_for_long() {
        for (cpus, gap, has_one_sender, waits) in [
            (2, 80, true, true),
            (1, 80, true, false),
            (2, 80, false, false),
            (2, 300, true, false),
        ] {
            let mut patience = Patience::with_cpus(cpus);
            (1..=40).for_each(|count| patience.note_progress(count * gap, has_one_sender));
            assert_eq!(patience.allows(40 * gap + 100, false), waits);
            assert!(!patience.allows(40 * gap + 150, false));
            assert_eq!(patience.take_waited_micros() > 0, waits);
        }
    }
}
