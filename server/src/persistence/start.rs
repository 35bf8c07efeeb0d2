//! Loads the saved data as the server starts.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Builder;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError::Timeout;
use nix::sys::signal::{SigSet, Signal};
use tessera_shard::Db;

use super::aof;
use super::rewrite::{Layout, resume, rewrite};
use crate::files::temporary_for;
use crate::gate::Conditions;
use crate::load::{self, Dataset};
use crate::process::{self, clock_millis};
use crate::replication;
use crate::server::Server;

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
    server: &'static Server,
    on_ready: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    let persistence = &server.persistence;
    claim_files(server)?;
    persistence.status.lock().loading_since = clock_millis();
    process::spawn("aof-writer", || aof::write(server))?;
    process::spawn("aof-sync", || aof::sync_every_second(server))?;
    let (is_loading, has_ended) = crossbeam_channel::bounded::<()>(0);
    Builder::new()
        .name("persistence".into())
        .stack_size(STACK_SIZE)
        .spawn(move || {
            if let Err(error) = load(server) {
                persistence.status.lock().fatal = Some(error.to_string());
                return server.shut_down();
            }
            server.set_conditions(Conditions::LOADING, false);
            on_ready();
            drop(is_loading);
            persistence.run(server)
        })?;
    while has_ended.recv_timeout(SHORT_LOAD.0) == Err(Timeout)
        && persistence.progress.loaded_bytes.load(Relaxed) < SHORT_LOAD.1
    {}
    Ok(())
}

/// Claims the files that the settings will have written, and clears away a crashed save.
fn claim_files(server: &Server) -> io::Result<()> {
    let (claims, settings) = (&server.persistence.claims, &server.config().persistence);
    if !settings.save.points.is_empty() {
        claims.take(&settings.dbfilename)?;
        // There is usually none.
        let _ = std::fs::remove_file(temporary_for(&settings.dbfilename));
    }
    if settings.appendonly {
        Layout::claim(server)?;
    }
    Ok(())
}

fn load(server: &Server) -> io::Result<()> {
    let (config, since) = (server.config(), Instant::now());
    let found = load::from_disk(server, &config, &server.persistence.progress)
        .map_err(|error| io::Error::other(error.to_string()))?;
    server.persistence.status.lock().saved_at = clock_millis();
    let mut aof = None;
    if let Some(found) = found {
        aof = found.aof;
        if aof.is_none() {
            replication::restore(server, &found.dataset.aux);
        } else if config.keyspace.cluster_enabled
            && let Some(position) = super::stored_position(&config)
        {
            replication::restore_rank(server, position);
        }
        server.with_all_shards(|db| install(server, db, found.dataset))?;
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
        Some(aof) => resume(server, aof),
        None if config.persistence.appendonly => rewrite(server),
        None => Ok(()),
    }
}

/// Puts loaded data in the place of all keys and functions.
pub(super) fn install(server: &Server, db: &mut Db, dataset: Dataset) -> io::Result<()> {
    dataset.restore_libraries(&server.scripts.functions)?;
    db.replace_keys(dataset.shards);
    let mut status = server.persistence.status.lock();
    (status.keys_loaded, status.keys_expired) = (dataset.keys_loaded, dataset.keys_expired);
    status.changes_saved = db.shards().iter().map(|shard| shard.changes).sum();
    Ok(())
}
