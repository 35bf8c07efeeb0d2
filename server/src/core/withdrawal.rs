//! BUSY for commands that were published before a script ahead of them turned out to be slow.
//!
//! A core withdraws each of its batches that no shard has begun, and answers for it. A batch that has
//! begun must finish, and one that ends subscriptions has acted on that already, so their connections
//! wait for the script.

use tessera_shard::Rules;

use super::Core;
use super::connection::Flight;
use crate::client::{Session, SessionCall};
use crate::diagnosis::Meter;
use crate::order::Step;

impl Core {
    #[cold]
    pub(super) fn withdraw_batches(&mut self, error: &[u8]) {
        let keys: Vec<usize> = self.origin.in_flight.iter().map(|(key, _)| key).collect();
        for key in keys {
            let batch = &self.origin.in_flight[key];
            let mut waiting = batch.slices.iter().filter_map(|slice| slice.connection);
            if waiting.any(|id| self.connections[id].flight == Flight::Unsubscribing) {
                continue;
            }
            let Some(sessions) = batch.withdraw() else {
                continue;
            };
            for mut session in sessions {
                self.shut_down_if_asked(key, &mut session);
                self.session_returned(session);
            }
            for slice in 0..self.origin.in_flight[key].slices.len() {
                let batch = &mut self.origin.in_flight[key];
                if let Some(id) = batch.slices[slice].connection.take() {
                    batch.refuse(
                        slice,
                        error,
                        Meter::of_core(self.cores.diagnosis, self.number),
                    );
                    self.deliver(key, slice, id);
                }
            }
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
