//! Puts other data in the place of the server's own: a primary's, or the snapshot's on the disk.

use std::io;

use crossbeam_channel::Sender;
use tessera_shard::{Db, Garbage};

use super::load::{self, Dataset};
use super::save::save_held;
use super::start::install;
use super::{Persistence, Task};
use crate::client::Conditions;
use crate::host::process::clock_millis;

/// A load while the server runs. No snapshot is taken while it lasts, so none holds half of it.
pub(crate) struct Replacement {
    persistence: &'static Persistence,
    condition: Conditions,
    /// The old data is gone, and nothing has taken its place.
    is_emptied: bool,
    /// The persistence thread waits until this is dropped.
    _turn: Sender<()>,
}

impl Replacement {
    /// Waits for earlier snapshots, puts `condition` into force, and waits for the commands that
    /// were let in before that.
    pub(crate) fn begin(persistence: &'static Persistence, condition: Conditions) -> Self {
        let (turn, held) = crossbeam_channel::bounded(0);
        let hold = move |_: &'static Persistence| held.iter().for_each(drop);
        persistence.plan(|agenda| agenda.add(Task::Other, hold));
        turn.send(()).expect("every task runs");
        persistence.status.lock().loading_since = clock_millis();
        persistence.gate.set(condition, true);
        persistence.order.await_publication();
        Self {
            persistence,
            condition,
            is_emptied: false,
            _turn: turn,
        }
    }

    /// Frees all keys and functions, if `is_wanted` agrees when the journal reaches that place.
    /// Tells whether it did. The condition must be LOADING.
    pub(crate) fn empty(
        &mut self,
        is_wanted: impl FnOnce() -> bool + Send + 'static,
    ) -> io::Result<bool> {
        let persistence = self.persistence;
        let old = persistence
            .order
            .with_all_shards_noted(is_wanted, |db, is_wanted| {
                is_wanted.then(|| take_data(persistence, db)).transpose()
            })?;
        self.is_emptied = old.map(|old| free(persistence, old)).is_some();
        Ok(self.is_emptied)
    }

    /// Installs the data, unless the old is still there and `is_wanted` disagrees.
    pub(crate) fn finish(
        mut self,
        dataset: Dataset,
        is_wanted: impl FnOnce() -> bool + Send + 'static,
    ) -> io::Result<()> {
        let persistence = self.persistence;
        persistence
            .order
            .with_all_shards_noted(is_wanted, |db, is_wanted| {
                if is_wanted || self.is_emptied {
                    let keys = dataset.keys_loaded;
                    install(persistence, db, dataset)?;
                    self.is_emptied = false;
                    persistence.aof.outdate(persistence);
                    // The snapshot on the disk lacks all this.
                    db.shards()[0].changes += keys.max(1);
                }
                Ok(())
            })
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        if self.is_emptied {
            self.persistence.aof.outdate(self.persistence);
        }
        self.persistence.gate.set(self.condition, false);
    }
}

/// Leaves the server empty, and gives what has yet to be freed.
fn take_data(persistence: &'static Persistence, db: &mut Db) -> io::Result<Vec<Garbage>> {
    let nothing = Dataset::empty(db.settings(), persistence.order.shards());
    install(persistence, db, nothing)?;
    Ok(std::mem::take(&mut db.context().garbage))
}

/// Returns when any thread can use the memory again.
fn free(persistence: &'static Persistence, old: Vec<Garbage>) {
    drop(old);
    persistence.order.collect_heaps();
}

/// Saves, if asked to, and loads the file in the place of the data, while every command waits.
pub(crate) fn reload(persistence: &'static Persistence, should_save: bool) -> io::Result<()> {
    persistence.order.with_all_shards_noted(
        move || persistence.history.get().position(),
        |db, place| {
            let (mut config, progress) =
                ((*persistence.config.get()).clone(), &persistence.progress);
            config.persistence.appendonly = false;
            match should_save {
                true => save_held(persistence, db, place)?,
                false => load::check_disk(
                    persistence.scripts,
                    persistence.order.shards(),
                    &config,
                    progress,
                )
                .map_err(io::Error::other)?,
            }
            free(persistence, take_data(persistence, db)?);
            let outcome = (load::from_disk(
                persistence.scripts,
                persistence.order.shards(),
                &config,
                progress,
            )
            .map_err(io::Error::other))
            .and_then(|found| {
                install(
                    persistence,
                    db,
                    found.ok_or(io::ErrorKind::NotFound)?.dataset,
                )
            });
            if !should_save || outcome.is_err() {
                persistence.aof.outdate(persistence);
                persistence.history.get().forget();
            }
            outcome
        },
    )
}
