//! Ends the process, once what is to be kept is on the disk.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::save::save_held;
use super::{Persistence, Task, rewrite};
use crate::config::persistence::ShutdownOptions as Options;

/// Returns at once. `on_failure` is called if the server cannot stop without losing data.
pub(crate) fn plan_stop(
    persistence: &'static Persistence,
    options: Options,
    on_failure: impl FnOnce() + Send + 'static,
) {
    let work = move |persistence: &'static Persistence| {
        persistence.is_interrupted.store(false, Relaxed);
        let Err(error) = try_to_stop(persistence, options);
        tracing::warn!("Not stopping, since data would be lost: {error}");
        persistence.end_task();
        on_failure();
    };
    persistence.plan(|agenda| {
        // An earlier shutdown's save is left to finish.
        if agenda.position(Task::Shutdown).is_none() {
            persistence.is_interrupted.store(true, Relaxed);
        }
        agenda.add(Task::Shutdown, work)
    });
}

fn try_to_stop(
    persistence: &'static Persistence,
    options: Options,
) -> io::Result<std::convert::Infallible> {
    let settings = &persistence.config.get().persistence;
    let check = |outcome: io::Result<()>| match options.contains(Options::FORCE) {
        true => Ok(()),
        false => outcome,
    };
    if settings.appendonly && !persistence.status.lock().is_aof_whole {
        check(rewrite(persistence))?;
    }
    let has_points = !settings.save.points.is_empty() && !options.contains(Options::NOSAVE);
    if !has_points && !options.contains(Options::SAVE) {
        stop(persistence);
    }
    // The shards stay held to the end, so no write is acknowledged that the snapshot lacks.
    persistence.order.with_all_shards_noted(
        move || persistence.history.get().position(),
        |db, place| {
            tracing::info!("Saving the final RDB snapshot before exiting");
            check(save_held(persistence, db, place))?;
            stop(persistence)
        },
    )
}

fn stop(persistence: &'static Persistence) -> ! {
    persistence.exit();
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
