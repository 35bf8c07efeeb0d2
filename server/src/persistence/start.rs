//! Loads the saved data as the server starts.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Builder;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError::Timeout;
use nix::sys::signal::{SigSet, Signal};
use tessera_shard::Db;

use super::load::{self, Dataset};
use super::position::Position;
use super::rewrite::{Layout, resume, rewrite};
use super::{Persistence, aof};
use crate::client::Conditions;
use crate::host::allocator;
use crate::host::files::temporary_for;
use crate::host::process::{self, clock_millis};

/// Clients are let in, to be told LOADING, only once a load has taken this long and read this much.
const SHORT_LOAD: (Duration, u64) = (Duration::from_millis(50), 2 << 20);
/// Replaying a command needs as much as running it.
const STACK_SIZE: usize = 32 << 20;

/// Call it before any thread starts: a limit on file sizes then gives an error, as a full disk does.
pub(crate) fn prepare() -> io::Result<()> {
    Ok(SigSet::from_iter([Signal::SIGXFSZ]).thread_block()?)
}

/// Starts the threads, and returns when clients may connect. LOADING is on until the load has
/// succeeded, which `on_ready` follows.
pub(crate) fn start(
    persistence: &'static Persistence,
    on_ready: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    lock_files(persistence)?;
    persistence.status.lock().loading_since = clock_millis();
    process::spawn("aof-writer", move || aof::write(persistence))?;
    process::spawn("aof-sync", move || aof::sync_every_second(persistence))?;
    let (is_loading, has_ended) = crossbeam_channel::bounded::<()>(0);
    Builder::new()
        .name("persistence".into())
        .stack_size(STACK_SIZE)
        .spawn(move || {
            if let Err(error) = load(persistence) {
                persistence.status.lock().fatal = Some(error.to_string());
                return persistence.exit();
            }
            allocator::abandon_pages();
            persistence.gate.set(Conditions::LOADING, false);
            on_ready();
            drop(is_loading);
            persistence.run()
        })?;
    while has_ended.recv_timeout(SHORT_LOAD.0) == Err(Timeout)
        && persistence.progress.loaded_bytes.load(Relaxed) < SHORT_LOAD.1
    {}
    Ok(())
}

/// Locks the files that the settings will have written, and clears away a crashed save.
fn lock_files(persistence: &'static Persistence) -> io::Result<()> {
    let (locks, settings) = (&persistence.locks, &persistence.config.get().persistence);
    let saves = !settings.save.points.is_empty();
    if saves && settings.dbfilename.as_os_str().is_empty() {
        tracing::warn!("Every save will fail, since dbfilename is empty; set it, or `save \"\"`");
    } else if saves {
        locks.take(&settings.dbfilename)?;
        // There is usually none.
        let _ = std::fs::remove_file(temporary_for(&settings.dbfilename));
    }
    if settings.appendonly {
        Layout::lock(persistence)?;
    }
    Ok(())
}

fn load(persistence: &'static Persistence) -> io::Result<()> {
    let (config, since) = (persistence.config.get(), Instant::now());
    let found = load::from_disk(
        persistence.scripts,
        persistence.order.shards(),
        &config,
        &persistence.progress,
    )
    .map_err(|error| io::Error::other(error.to_string()))?;
    persistence.status.lock().saved_at = clock_millis();
    let mut aof = None;
    if let Some(found) = found {
        aof = found.aof;
        if aof.is_none() {
            let position = Position::of_snapshot(&found.dataset.aux, config.keyspace.databases);
            if let Some(position) = position {
                persistence.history.get().start_at(position);
            }
        } else if config.keyspace.cluster_enabled
            && let Some((id, offset)) = super::stored_position(&config)
        {
            // The file may hold more than its last annotation tells.
            (persistence.history.get()).start_at(Position::ranking_as((&id, offset)));
        }
        persistence
            .order
            .with_all_shards(|db| install(persistence, db, found.dataset))?;
        let source = if aof.is_some() {
            "append only file"
        } else {
            "disk"
        };
        tracing::info!(
            "DB loaded from {source}: {:.3} seconds",
            since.elapsed().as_secs_f64()
        );
    }
    match aof {
        Some(aof) => resume(persistence, aof),
        None if config.persistence.appendonly => rewrite(persistence),
        None => Ok(()),
    }
}

/// Puts loaded data in the place of all keys and functions.
pub(super) fn install(
    persistence: &'static Persistence,
    db: &mut Db,
    dataset: Dataset,
) -> io::Result<()> {
    dataset.restore_libraries(&persistence.scripts.functions)?;
    db.replace_keys(dataset.shards);
    let mut status = persistence.status.lock();
    (status.keys_loaded, status.keys_expired) = (dataset.keys_loaded, dataset.keys_expired);
    status.changes_saved = db.shards().iter().map(|shard| shard.changes).sum();
    Ok(())
}
