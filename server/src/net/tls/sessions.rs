//! The sessions that clients may resume.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::server::{ServerSessionMemoryCache, StoresServerSessions};

use crate::config::transport::Settings;

/// rustls reserves the cache's room at once.
const MAX_SESSIONS: usize = 100_000;

/// rustls's cache, with each value followed by the time at which it expires.
#[derive(Debug)]
pub(super) struct Sessions {
    cache: Arc<ServerSessionMemoryCache>,
    epoch: Instant,
    lifetime: Duration,
}

impl Sessions {
    pub(super) fn new(settings: &Settings) -> Self {
        let size = match settings.tls_session_cache_size {
            0 => MAX_SESSIONS,
            size => size.min(MAX_SESSIONS),
        };
        Self {
            // It keeps one place free.
            cache: ServerSessionMemoryCache::new(size + 1),
            epoch: Instant::now(),
            lifetime: Duration::from_secs(settings.tls_session_cache_timeout),
        }
    }

    fn if_fresh(&self, stored: Vec<u8>) -> Option<Vec<u8>> {
        let (value, expiry) = stored.split_last_chunk()?;
        (self.epoch.elapsed().as_millis() < u128::from_le_bytes(*expiry)).then(|| value.to_vec())
    }
}

impl StoresServerSessions for Sessions {
    fn put(&self, key: Vec<u8>, mut value: Vec<u8>) -> bool {
        value.extend(
            (self.epoch.elapsed() + self.lifetime)
                .as_millis()
                .to_le_bytes(),
        );
        self.cache.put(key, value)
    }

    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.if_fresh(self.cache.get(key)?)
    }

    fn take(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.if_fresh(self.cache.take(key)?)
    }

    fn can_cache(&self) -> bool {
        true
    }
}
