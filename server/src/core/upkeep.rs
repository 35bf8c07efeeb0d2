//! A core's periodic work: the ticks of `hz`, and the timeouts of connections.

use tessera_shard::Millis;

use super::Core;
use super::connection::Life;

#[derive(Default)]
pub(crate) struct Upkeep {
    pub(super) next_tick: Millis,
    /// Some connection may be over a soft output limit.
    pub(super) must_inspect_connections: bool,
}

impl Core {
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
        self.cores.gate.end_due_pauses(now);
        self.origin.tick(&self.config, now);
        self.scripts.refresh(self.cores.scripts);
        self.cores.scripts.drop_removed();
        if self.number == 0 {
            let limit = self.config.keyspace.maxmemory;
            let is_over_limit = limit > 0 && self.cores.order.budget.used() > limit;
            self.cores.diagnosis.sample(is_over_limit, now);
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
