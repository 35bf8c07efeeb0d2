//! A core's periodic work: active expiry, eviction that is behind, and the timeouts of connections.

use tessera_shard::Millis;

use super::Core;
use super::batch::{Batch, RENDEZVOUS};
use super::connection::Life;
use super::part::Part;
use crate::gate::Conditions;
use crate::script;

#[derive(Default)]
pub(super) struct Upkeep {
    pub(super) next_tick: Millis,
    /// Some connection may be over a soft output limit.
    pub(super) must_inspect_connections: bool,
    /// The gate holds back writers, and so the work that would feed the same queues.
    pub(super) is_held: bool,
    wants_sweep: bool,
    wants_eviction: bool,
    /// One step at a time is under way; when it returns, the next may be due at once.
    is_sweeping: bool,
    is_evicting: bool,
}

impl Upkeep {
    /// Whether a batch is needed even if no client has sent anything.
    #[inline]
    pub(super) fn is_due(&self) -> bool {
        (self.wants_sweep || self.wants_eviction) && !self.is_held
    }

    /// Adds the background work that is due to a batch of core `own`.
    pub(super) fn join(&mut self, batch: &mut Batch, own: usize, conditions: Conditions) {
        self.is_held = conditions.intersects(Conditions::BEHIND);
        if self.is_held {
            return;
        }
        if std::mem::take(&mut self.wants_eviction) {
            (batch.parts.get_mut(RENDEZVOUS).evict, self.is_evicting) = (true, true);
        }
        if std::mem::take(&mut self.wants_sweep) {
            (batch.parts.get_mut(own).sweep, self.is_sweeping) = (true, true);
        }
    }

    #[inline]
    pub(super) fn part_returned(&mut self, part: &Part) {
        self.is_evicting &= !part.evict;
        self.wants_eviction |= part.has_more_to_evict && !self.is_evicting;
        if part.sweep {
            (self.is_sweeping, self.wants_sweep) = (false, part.has_more_to_sweep);
        }
    }
}

impl Core<'_> {
    #[inline]
    pub(super) fn do_upkeep(&mut self) {
        let (now, period) = (
            self.now(),
            Millis::from(1000 / self.config.hz.clamp(1, 500)),
        );
        // The second test covers a clock that was set back.
        if now >= self.upkeep.next_tick || self.upkeep.next_tick > now + period {
            // All cores tick together, which disturbs an idle machine least.
            self.upkeep.next_tick = now - now % period + period;
            self.tick(now);
        }
    }

    #[cold]
    fn tick(&mut self, now: Millis) {
        self.server.end_due_pauses(now);
        self.upkeep.wants_sweep |= !self.upkeep.is_sweeping;
        self.leases.end_unused(&self.server.sequencer, now);
        self.scripts.refresh(&self.server.scripts.cache);
        script::drop_flushed(&self.server.scripts.cache);
        if self.number == 0 {
            self.server.stats.sample(now);
            let limit = self.config.memory_limit(self.server.gate.conditions());
            self.upkeep.wants_eviction |=
                self.server.budget.review(limit) && !self.upkeep.is_evicting;
            self.server.budget.peak();
        }
        if std::mem::take(&mut self.upkeep.must_inspect_connections) || self.config.timeout > 0 {
            self.inspect_connections(now);
        }
    }

    fn inspect_connections(&mut self, now: Millis) {
        let (timeout, mut timed_out, mut with_output) =
            (self.config.timeout, Vec::new(), Vec::new());
        for (slot, connection) in &self.connections {
            let idle_millis = (now - connection.activity.last_active).max(0) as u64;
            if timeout > 0
                && idle_millis > timeout.saturating_mul(1000)
                && connection.may_time_out()
            {
                timed_out.push(slot);
            } else if connection.unsent() > 0
                || (connection.counted_memory > 0) != self.config.access.maxmemory_clients.is_set()
            {
                with_output.push(slot);
            }
        }
        timed_out
            .into_iter()
            .for_each(|slot| self.end(slot, Life::Dead));
        with_output.into_iter().for_each(|slot| self.touch(slot));
    }
}
