//! Reads snapshots and append-only files into fresh shards, which no client sees until all is read.

mod aof;
mod disk;
mod error;
pub(crate) mod manifest;
mod position;
mod replay;
mod snapshot;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub(crate) use disk::{Aof, check_disk, from_disk, read_manifest};
pub(crate) use error::LoadError;
use parking_lot::Mutex;
pub(crate) use position::stored_position;
pub(crate) use snapshot::{check, rdb};
use tessera_shard::{Millis, Settings, Shard};

use crate::script::Functions;

const LOG_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) struct Options<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) shards: usize,
    pub(crate) now: Millis,
    /// Off if commands follow that may still need the expired keys and fields.
    pub(crate) drop_expired: bool,
    /// `rdbchecksum`
    pub(crate) verify_checksum: bool,
    /// The most bytes that the source has, if that is known. A longer value is refused unread.
    pub(crate) size: Option<u64>,
}

pub(crate) struct Dataset {
    #[expect(clippy::vec_box, reason = "`Db` takes boxed shards")]
    pub(crate) shards: Vec<Box<Shard>>,
    /// The sources of the function libraries. A snapshot's have not been compiled yet.
    pub(crate) libraries: Vec<Vec<u8>>,
    /// The snapshot's auxiliary fields, as names and values.
    pub(crate) aux: Vec<(Vec<u8>, Vec<u8>)>,
    /// Of the snapshot's keys; commands that follow it do not count.
    pub(crate) keys_loaded: u64,
    pub(crate) keys_expired: u64,
}

impl Dataset {
    pub(crate) fn empty(settings: &Settings, shards: usize) -> Self {
        let seed = || getrandom::u64().expect("the system gave random bytes at start-up");
        Self {
            shards: (0..shards)
                .map(|number| Shard::new(number, shards, settings.clone(), seed()))
                .map(|mut shard| {
                    shard.begin_loading();
                    shard
                })
                .collect(),
            libraries: Vec::new(),
            aux: Vec::new(),
            keys_loaded: 0,
            keys_expired: 0,
        }
    }

    /// Compiles the libraries, and puts them in the place of all others.
    pub(crate) fn restore_libraries(&self, functions: &Functions) -> io::Result<()> {
        functions.reload(&self.libraries).map_err(|error| {
            let cause = error.text("");
            let cause = cause.escape_ascii();
            io::Error::other(format!("cannot load a function library: {cause}"))
        })
    }

    pub(crate) fn check_libraries(&self) -> io::Result<()> {
        self.restore_libraries(&Functions::default())
    }
}

/// How far a load has come.
#[derive(Default)]
pub(crate) struct Progress {
    /// 0 if it is not known.
    pub(crate) total_bytes: AtomicU64,
    pub(crate) loaded_bytes: AtomicU64,
    logged_at: Mutex<Option<Instant>>,
}

impl Progress {
    /// `from_disk` calls this itself; a caller of `rdb` does it first.
    pub(crate) fn start(&self, total_bytes: u64) {
        self.total_bytes.store(total_bytes, Relaxed);
        self.loaded_bytes.store(0, Relaxed);
        *self.logged_at.lock() = None;
    }

    fn advance(&self, bytes: usize) {
        let loaded = self.loaded_bytes.fetch_add(bytes as u64, Relaxed) + bytes as u64;
        let (now, mut logged_at) = (Instant::now(), self.logged_at.lock());
        if now - *logged_at.get_or_insert(now) < LOG_INTERVAL {
            return;
        }
        *logged_at = Some(now);
        match self.total_bytes.load(Relaxed) {
            0 => tracing::info!("Loading: {loaded} bytes"),
            total => tracing::info!(
                "Loading: {loaded} of {total} bytes ({}%)",
                loaded * 100 / total
            ),
        }
    }
}
