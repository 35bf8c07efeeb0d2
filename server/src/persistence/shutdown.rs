//! Ends the process, once what is to be kept is on the disk.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use tessera_shard::CommandError;

use super::save::{position, save_held};
use super::{Task, rewrite};
use crate::cluster;
use crate::commands::Promise;
use crate::config::persistence::ShutdownOptions as Options;
use crate::gate::Conditions;
use crate::pause::Purpose;
use crate::replication;
use crate::server::Server;

/// Returns at once. If the server cannot stop, it goes on, and the promise is kept with an error.
pub(crate) fn shut_down(server: &Server, options: Options, promise: Option<Promise>) {
    // A half-loaded server has nothing that the files lack.
    if (server.gate.conditions()).intersects(Conditions::LOADING | Conditions::ASYNC_LOADING) {
        return server.shut_down();
    }
    // A slow script may hold a shard that the task under way waits for.
    if options.contains(Options::NOSAVE) && server.scripts.busy.kind().is_some() {
        return server.shut_down();
    }
    if options.contains(Options::NOW) {
        return plan(server, options, promise);
    }
    let sequel = move |server: &Server, goes_on| match goes_on {
        true => plan(server, options, promise),
        false => {
            tracing::info!("Shutdown manually aborted");
            go_on(server, promise)
        }
    };
    cluster::retire(server, |server| replication::drain(server, sequel));
}

fn go_on(server: &Server, promise: Option<Promise>) {
    server.unpause(Purpose::Shutdown);
    cluster::stay(server);
    if let Some(promise) = promise {
        let error = CommandError::Message("ERR Errors trying to SHUTDOWN. Check logs.");
        promise.keep(server, |_| Err(error));
    }
}

fn plan(server: &Server, options: Options, promise: Option<Promise>) {
    let work = move |server: &Server| {
        server.persistence.is_interrupted.store(false, Relaxed);
        let Err(error) = try_to_stop(server, options);
        tracing::warn!("Not stopping, since data would be lost: {error}");
        server.persistence.end_task();
        go_on(server, promise);
    };
    server.persistence.plan(|agenda| {
        // An earlier shutdown's save is left to finish.
        if agenda.position(Task::Shutdown).is_none() {
            server.persistence.is_interrupted.store(true, Relaxed);
        }
        agenda.add(Task::Shutdown, work)
    });
}

fn try_to_stop(server: &Server, options: Options) -> io::Result<std::convert::Infallible> {
    let settings = &server.config().persistence;
    let check = |outcome: io::Result<()>| match options.contains(Options::FORCE) {
        true => Ok(()),
        false => outcome,
    };
    if settings.appendonly && !server.persistence.status.lock().is_aof_whole {
        check(rewrite(server))?;
    }
    let has_points = !settings.save.points.is_empty() && !options.contains(Options::NOSAVE);
    if !has_points && !options.contains(Options::SAVE) {
        stop(server);
    }
    // The shards stay held to the end, so no write is acknowledged that the snapshot lacks.
    server.with_all_shards_noted(position, |db, place| {
        tracing::info!("Saving the final RDB snapshot before exiting");
        check(save_held(server, db, place))?;
        stop(server)
    })
}

fn stop(server: &Server) -> ! {
    server.shut_down();
    loop {
        std::thread::park();
    }
}

impl super::Persistence {
    pub(crate) fn is_stopping(&self) -> bool {
        self.tasks(|agenda| agenda.position(Task::Shutdown).is_some())
    }

    /// The last thing that the process does. It leaves the append-only file whole and synced.
    pub(crate) fn finish(&self) -> io::Result<()> {
        // The lock is never given back, so nothing more is written or acknowledged.
        let writer = parking_lot::MutexGuard::leak(self.aof.writer.lock());
        writer.sync_fully();
        self.status
            .lock()
            .fatal
            .take()
            .map_or(Ok(()), |cause| Err(io::Error::other(cause)))
    }
}
