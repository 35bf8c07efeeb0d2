//! Writes snapshots.

use std::io::{self, Write};
use std::sync::Arc;

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use tessera_shard::{Checksum, Chunk, Context, Db, Outline, Shard};

use crate::files::{Draft, sync_directory_of, temporary_for};
use crate::order::Snapshot;
use crate::process::{clock_micros, clock_millis};
use crate::replication::Position;
use crate::server::{REDIS_VERSION, Server};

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
        server: &Server,
        fields: &[(&str, String)],
        out: &mut impl Write,
    ) -> io::Result<()> {
        let persistence = &server.persistence;
        let usual = [
            ("redis-ver", REDIS_VERSION.into()),
            ("redis-bits", usize::BITS.to_string()),
            ("ctime", (clock_micros() / 1_000_000).to_string()),
            ("used-mem", server.budget.used().to_string()),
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
        let is_checked = server.config().persistence.rdbchecksum;
        out.write_all(&(checksum.value() * u64::from(is_checked)).to_le_bytes())
    }
}

/// Where the replication stream is. A restart from the snapshot can go on from there.
pub(super) fn position(server: &Server) -> Option<Position> {
    server.replication.read(|state| match state.is_in_cluster {
        true => state.history.ranked_position(),
        false => state.history.position(),
    })
}

/// Saves while commands go on. `has_begun` is called once the snapshot's instant is fixed.
pub(crate) fn save(server: &Server, has_begun: impl FnOnce()) -> io::Result<()> {
    let (mut snapshot, place) = Snapshot::begin_noted(server, clock_millis(), false, position);
    has_begun();
    store(
        server,
        Contents::of(&mut snapshot),
        place.recv().ok().flatten(),
    )
}

/// Saves shards that are all held, with a thread for each.
pub(super) fn save_held(server: &Server, db: &mut Db, place: Option<Position>) -> io::Result<()> {
    let (now, mut outline) = (db.now(), Outline::default());
    for shard in db.shards() {
        outline.merge(&shard.begin_snapshot(now, &server.feed.meter));
    }
    let (sender, receiver) = crossbeam_channel::bounded(16);
    let sender = Arc::new(Mutex::new(sender));
    std::thread::scope(|scope| {
        for shard in db.shards() {
            let sender = sender.clone();
            scope.spawn(move || walk(shard, &sender));
        }
        drop(sender);
        let libraries = server.scripts.functions.sources();
        store(
            server,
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

fn store(server: &Server, contents: Contents, place: Option<Position>) -> io::Result<()> {
    let (persistence, settings) = (&server.persistence, &server.config().persistence);
    let (changes, keys) = (contents.outline.changes, contents.outline.keys());
    persistence.status.lock().saves.begin();
    let path = std::path::absolute(&*settings.dbfilename);
    let outcome = path.and_then(|path| {
        persistence.claims.take(&path)?;
        let mut draft = Draft::create(temporary_for(&path), settings.rdb_save_incremental_fsync)?;
        let mut fields = place.as_ref().map(Position::fields).unwrap_or_default();
        fields.push(("aof-base", "0".into()));
        contents.write(server, &fields, &mut draft)?;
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
    persistence.review_gate(server);
    match &outcome {
        Ok(()) => tracing::info!("DB saved on disk: {keys} keys"),
        Err(error) => tracing::warn!("The snapshot was not saved: {error}"),
    }
    outcome
}
