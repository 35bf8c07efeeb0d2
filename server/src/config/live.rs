//! The configuration that is in force.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::Config;
use super::replication::Primary;

pub(crate) struct LiveConfig {
    current: Mutex<Arc<Config>>,
    version: AtomicU64,
}

impl LiveConfig {
    pub(crate) fn new(config: Config) -> Self {
        Self {
            current: Mutex::new(Arc::new(config)),
            version: AtomicU64::new(0),
        }
    }

    pub(crate) fn get(&self) -> Arc<Config> {
        self.current.lock().clone()
    }

    /// Changes whenever the configuration does, so that a core can keep its own copy.
    #[inline]
    pub(crate) fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Replaces all but `replicaof`, since the role can change on any thread.
    pub(crate) fn replace(&self, mut config: Config) {
        let mut current = self.current.lock();
        config.replication.replicaof = current.replication.replicaof.clone();
        *current = Arc::new(config);
        drop(current);
        self.version.fetch_add(1, Ordering::Release);
    }

    pub(crate) fn set_replicaof(&self, primary: Primary) {
        Arc::make_mut(&mut self.current.lock())
            .replication
            .replicaof = primary;
        self.version.fetch_add(1, Ordering::Release);
    }
}
