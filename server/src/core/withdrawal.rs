//! BUSY for commands that were published before a script ahead of them turned out to be slow.
//!
//! A slice that may have changed something must finish, so its connection waits for the script.

use tessera_shard::Rules;

use super::Core;
use crate::client::{Session, SessionCall};
use crate::diagnosis::Meter;
use crate::order::Step;

impl Core {
    #[cold]
    pub(super) fn withdraw_batches(&mut self, error: &[u8]) {
        let batches = self.origin.in_flight.iter();
        let slices =
            batches.flat_map(|(key, batch)| (0..batch.slices.len()).map(move |slice| (key, slice)));
        for (key, slice) in Vec::from_iter(slices) {
            let batch = &mut self.origin.in_flight[key];
            let Some(id) = batch.slices[slice].connection else {
                continue;
            };
            let Some(session) = batch.withdraw(slice) else {
                continue;
            };
            batch.slices[slice].connection = None;
            self.connections[id].drops_messages |= batch.resets_subscriptions(slice);
            if let Some(mut session) = session {
                self.shut_down_if_asked(key, &mut session);
                self.session_returned(session);
            }
            let meter = Meter::of_core(self.cores.diagnosis, self.number);
            self.origin.in_flight[key].refuse(slice, error, meter);
            self.deliver(key, slice, id);
        }
    }

    /// SHUTDOWN NOSAVE needs no shard, and is the only way out of some scripts.
    fn shut_down_if_asked(&mut self, key: usize, session: &mut Session) {
        let batch = &mut self.origin.in_flight[key];
        for step in &mut batch.steps {
            if let Step::Command { op, is_muted } = step
                && op.client == session.client.id
                && op.entry.has(Rules::ESCAPES_SLOW_SCRIPT)
            {
                let call = SessionCall {
                    config: &self.config,
                    session,
                    entry: op.entry,
                    micros: self.micros,
                };
                *is_muted |= (self.cores.handlers.get())
                    .escape_slow_script(call, batch.shared.args(op))
                    .is_ok();
            }
        }
    }
}
