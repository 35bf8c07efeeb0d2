//! The clients that have sent MONITOR.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use tessera_shard::ClientId;

#[derive(Default)]
struct Audience {
    exists: CachePadded<AtomicBool>,
    clients: Mutex<Vec<ClientId>>,
}

#[derive(Default)]
pub(crate) struct Monitors(Arc<Audience>);

/// A client is a monitor for as long as its session holds this.
pub(crate) struct Monitoring {
    client: ClientId,
    audience: Arc<Audience>,
}

impl Drop for Monitoring {
    fn drop(&mut self) {
        let mut clients = self.audience.clients.lock();
        clients.retain(|client| *client != self.client);
        self.audience.exists.store(!clients.is_empty(), SeqCst);
    }
}

impl Monitors {
    #[inline]
    pub(crate) fn exist(&self) -> bool {
        self.0.exists.load(SeqCst)
    }

    pub(crate) fn add(&self, client: ClientId) -> Monitoring {
        let mut clients = self.0.clients.lock();
        clients.push(client);
        self.0.exists.store(true, SeqCst);
        let audience = self.0.clone();
        Monitoring { client, audience }
    }

    pub(crate) fn for_each(&self, action: impl FnMut(ClientId)) {
        self.0.clients.lock().iter().copied().for_each(action);
    }
}
