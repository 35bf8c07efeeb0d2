//! `maxmemory-clients`: one budget for the buffers of all connections.
//!
//! While there is a limit, each connection adds its changes to a total. A core that finds the total
//! over the limit closes the largest connections, on whichever cores they are.

use std::cmp::Reverse;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::Core;
use super::connection::Life;
use crate::diagnosis::Counter;
use crate::order::ConnectionId;

#[derive(Default)]
pub(crate) struct ClientMemory {
    total: AtomicUsize,
    /// Two cores that evict at once would close twice as much as they need to.
    evicting: Mutex<()>,
}

impl Core {
    /// Brings a connection's share of the total up to its last report.
    #[inline]
    pub(super) fn count_client_memory(&mut self, id: ConnectionId) {
        let connection = &mut self.connections[id];
        let is_counted = self.config.access.maxmemory_clients.is_set()
            && connection.life < Life::Dead
            && !connection.activity.is_replica;
        let bytes = if is_counted {
            connection.activity.memory()
        } else {
            0
        };
        if bytes != connection.counted_memory {
            let growth =
                bytes.wrapping_sub(std::mem::replace(&mut connection.counted_memory, bytes));
            self.cores.client_memory.total.fetch_add(growth, Relaxed);
        }
    }

    #[inline]
    pub(super) fn limit_client_memory(&mut self) {
        if let Some(limit) =
            (self.config.access.maxmemory_clients).bytes(self.config.keyspace.maxmemory)
            && self.cores.client_memory.total.load(Relaxed) > limit
        {
            self.evict_clients(limit);
        }
    }

    #[cold]
    fn evict_clients(&mut self, limit: usize) {
        let Some(_alone) = self.cores.client_memory.evicting.try_lock() else {
            return;
        };
        // The shared total still has the clients that were just closed; the list does not.
        let (mut total, mut candidates) = (0, Vec::new());
        for client in self.cores.clients.all() {
            let activity = client.activity.lock();
            if activity.is_replica || activity.is_primary {
                continue;
            }
            total += activity.memory();
            if !activity.no_evict {
                candidates.push((activity.memory(), client.id));
            }
        }
        candidates.sort_by_key(|(bytes, _)| Reverse(*bytes));
        for (bytes, client) in candidates {
            if total <= limit {
                break;
            }
            total -= bytes;
            if self.cores.kill(client) {
                tracing::warn!(
                    "Closed client {client}, which had {bytes} bytes, at maxmemory-clients"
                );
                self.tally.add(Counter::EvictedClients, 1);
            }
        }
    }
}
