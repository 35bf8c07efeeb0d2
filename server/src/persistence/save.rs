//! Writes snapshots.

use std::io::{self, Write};
use std::sync::Arc;

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use tessera_shard::{Checksum, Chunk, Context, Db, Outline, Shard};

use super::Persistence;
use super::position::Position;
use crate::config::REDIS_VERSION;
use crate::host::files::{Draft, sync_directory_of, temporary_for};
use crate::host::process::{clock_micros, clock_millis};
use crate::order::Snapshot;

/// All that a snapshot's file is made of.
pub(super) struct Contents<'a> {
    pub(super) outline: Outline,
    pub(super) libraries: Vec<Box<[u8]>>,
    pub(super) chunks: &'a mut dyn Iterator<Item = Chunk>,
}

impl<'a> Contents<'a> {
    pub(super) fn of(snapshot: &'a mut Snapshot) -> Self {
        snapshot.wait_for_outline();
        Self {
            outline: snapshot.outline.clone(),
            libraries: std::mem::take(&mut snapshot.libraries),
            chunks: snapshot,
        }
    }

    pub(super) fn write(
        self,
        persistence: &'static Persistence,
        fields: &[(&str, String)],
        out: &mut impl Write,
    ) -> io::Result<()> {
        (self.outline.check())
            .map_err(|cause| io::Error::new(io::ErrorKind::Unsupported, cause))?;
        let usual = [
            ("redis-ver", REDIS_VERSION.into()),
            ("redis-bits", usize::BITS.to_string()),
            ("ctime", (clock_micros() / 1_000_000).to_string()),
            ("used-mem", persistence.order.budget.used().to_string()),
        ];
        let (mut checksum, mut keys_done) = (Checksum::default(), 0);
        let mut put = |bytes: &[u8]| {
            checksum.update(bytes);
            out.write_all(bytes)
        };
        put(&self
            .outline
            .header(&[&usual, fields].concat(), &self.libraries))?;
        let keys_total = self.outline.keys();
        for chunk in self.chunks {
            persistence.check_interruption()?;
            put(&chunk.bytes)?;
            keys_done += chunk.keys;
            let mut status = persistence.status.lock();
            (status.keys_done, status.keys_total) = (keys_done, keys_total);
        }
        put(&Outline::END)?;
        let is_checked = persistence.config.get().persistence.rdbchecksum;
        out.write_all(&(checksum.value() * u64::from(is_checked)).to_le_bytes())
    }
}

/// Saves while commands go on. `has_begun` is called once the snapshot's instant is fixed.
pub(crate) fn save(persistence: &'static Persistence, has_begun: impl FnOnce()) -> io::Result<()> {
    let dialect = persistence.config.get().keyspace.rdb_dialect;
    let (mut snapshot, place) = Snapshot::begin_noted(
        persistence.order,
        clock_millis(),
        dialect,
        false,
        move || persistence.history.get().position(),
    );
    has_begun();
    store(
        persistence,
        Contents::of(&mut snapshot),
        place.recv().ok().flatten(),
    )
}

/// Saves shards that are all held, with a thread for each.
pub(super) fn save_held(
    persistence: &'static Persistence,
    db: &mut Db,
    place: Option<Position>,
) -> io::Result<()> {
    let (now, mut outline) = (db.now(), Outline::default());
    let dialect = persistence.config.get().keyspace.rdb_dialect;
    for shard in db.shards() {
        outline.merge(&shard.begin_snapshot(now, dialect, &persistence.order.snapshots.gauge));
    }
    let (sender, receiver) = crossbeam_channel::bounded(16);
    let sender = Arc::new(Mutex::new(sender));
    std::thread::scope(|scope| {
        for shard in db.shards() {
            let sender = sender.clone();
            scope.spawn(move || walk(shard, &sender));
        }
        drop(sender);
        let libraries = persistence.scripts.functions.sources();
        store(
            persistence,
            Contents {
                outline,
                libraries,
                chunks: &mut receiver.into_iter(),
            },
            place,
        )
    })
}

/// Takes all of a snapshot's steps. It keeps the sender from a key's first piece to its last.
fn walk(shard: &mut Shard, sender: &Mutex<Sender<Chunk>>) {
    let (mut context, mut kept, mut is_wanted) = (Context::default(), None, true);
    while !shard.continue_snapshot(&mut context, None, |chunk| {
        let (sender, is_open) = (
            kept.take().unwrap_or_else(|| sender.lock()),
            chunk.leaves_open().is_some(),
        );
        is_wanted = sender.send(chunk).is_ok();
        kept = (is_open && is_wanted).then_some(sender);
    }) {
        if !is_wanted {
            shard.abandon_snapshot();
        }
    }
}

fn store(
    persistence: &'static Persistence,
    contents: Contents,
    place: Option<Position>,
) -> io::Result<()> {
    let settings = &persistence.config.get().persistence;
    let (changes, keys) = (contents.outline.changes, contents.outline.keys());
    persistence.status.lock().saves.begin();
    let path = match settings.dbfilename.as_os_str().is_empty() {
        true => Err(io::Error::other("dbfilename is empty")),
        false => std::path::absolute(&*settings.dbfilename),
    };
    let outcome = path.and_then(|path| {
        persistence.locks.take(&path)?;
        let mut draft = Draft::create(temporary_for(&path), settings.rdb_save_incremental_fsync)?;
        let mut fields = place.as_ref().map(Position::fields).unwrap_or_default();
        fields.push(("aof-base", "0".into()));
        contents.write(persistence, &fields, &mut draft)?;
        draft.rename(&path)?;
        sync_directory_of(&path)
    });
    let mut status = persistence.status.lock();
    status.saves.end(&outcome);
    (status.keys_done, status.keys_total) = (0, 0);
    if outcome.is_ok() {
        (status.saved_at, status.changes_saved) = (clock_millis(), changes);
    }
    drop(status);
    persistence.review_gate();
    match &outcome {
        Ok(()) => tracing::info!("DB saved on disk: {keys} keys"),
        Err(error) => tracing::warn!("The snapshot was not saved: {error}"),
    }
    outcome
}
