//! Puts other data in the place of the server's own: a primary's, or the snapshot's on the disk.

use std::io;

use crossbeam_channel::Sender;
use tessera_shard::{Db, Garbage};

use super::Task;
use super::save::{position, save_held};
use super::start::install;
use crate::gate::Conditions;
use crate::load::{self, Dataset};
use crate::process::clock_millis;
use crate::replication;
use crate::server::Server;

/// A load while the server runs. No snapshot is taken while it lasts, so none holds half of it.
pub(crate) struct Replacement<'s> {
    server: &'s Server,
    condition: Conditions,
    /// The old data is gone, and nothing has taken its place.
    is_emptied: bool,
    /// The persistence thread waits until this is dropped.
    _turn: Sender<()>,
}

impl<'s> Replacement<'s> {
    /// Waits for earlier snapshots, puts `condition` into force, and waits for the commands that
    /// were let in before that.
    pub(crate) fn begin(server: &'s Server, condition: Conditions) -> Self {
        let (turn, held) = crossbeam_channel::bounded(0);
        let hold = move |_: &Server| held.iter().for_each(drop);
        (server.persistence).plan(|agenda| agenda.add(Task::Other, hold));
        turn.send(()).expect("every task runs");
        server.persistence.status.lock().loading_since = clock_millis();
        server.set_conditions(condition, true);
        let (passed, has_passed) = crossbeam_channel::bounded(1);
        server.fence(move |_| _ = passed.send(()));
        has_passed.recv().expect("every fence is passed");
        Self {
            server,
            condition,
            is_emptied: false,
            _turn: turn,
        }
    }

    /// Frees all keys and functions, if `is_wanted` agrees when the journal reaches that place.
    /// Tells whether it did. The condition must be LOADING.
    pub(crate) fn empty(
        &mut self,
        is_wanted: impl FnOnce(&Server) -> bool + Send + 'static,
    ) -> io::Result<bool> {
        let server = self.server;
        let old = server.with_all_shards_noted(is_wanted, |db, is_wanted| {
            is_wanted.then(|| take_data(server, db)).transpose()
        })?;
        self.is_emptied = old.map(|old| free(server, old)).is_some();
        Ok(self.is_emptied)
    }

    /// Installs the data, unless the old is still there and `is_wanted` disagrees.
    pub(crate) fn finish(
        mut self,
        dataset: Dataset,
        is_wanted: impl FnOnce(&Server) -> bool + Send + 'static,
    ) -> io::Result<()> {
        let server = self.server;
        server.with_all_shards_noted(is_wanted, |db, is_wanted| {
            if is_wanted || self.is_emptied {
                let keys = dataset.keys_loaded;
                install(server, db, dataset)?;
                self.is_emptied = false;
                server.persistence.aof.outdate(server);
                // The snapshot on the disk lacks all this.
                db.shards()[0].changes += keys.max(1);
            }
            Ok(())
        })
    }
}

impl Drop for Replacement<'_> {
    fn drop(&mut self) {
        if self.is_emptied {
            self.server.persistence.aof.outdate(self.server);
        }
        self.server.set_conditions(self.condition, false);
    }
}

/// Leaves the server empty, and gives what has yet to be freed.
fn take_data(server: &Server, db: &mut Db) -> io::Result<Vec<Garbage>> {
    let nothing = Dataset::empty(db.settings(), server.shards());
    install(server, db, nothing)?;
    Ok(std::mem::take(&mut db.context().garbage))
}

/// Returns when any thread can use the memory again.
fn free(server: &Server, old: Vec<Garbage>) {
    drop(old);
    server.collect_heaps();
}

/// Saves, if asked to, and loads the file in the place of the data, while every command waits.
pub(crate) fn reload(server: &Server, should_save: bool) -> io::Result<()> {
    server.with_all_shards_noted(position, |db, place| {
        let (mut config, progress) = ((*server.config()).clone(), &server.persistence.progress);
        config.persistence.appendonly = false;
        match should_save {
            true => save_held(server, db, place)?,
            false => load::check_disk(server, &config, progress).map_err(io::Error::other)?,
        }
        free(server, take_data(server, db)?);
        let outcome = (load::from_disk(server, &config, progress).map_err(io::Error::other))
            .and_then(|found| install(server, db, found.ok_or(io::ErrorKind::NotFound)?.dataset));
        if !should_save || outcome.is_err() {
            server.persistence.aof.outdate(server);
            replication::forget_history(server);
        }
        outcome
    })
}
