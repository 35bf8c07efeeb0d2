//! The parts of the append-only file, and the rewrite that replaces them with a snapshot.
//!
//! The manifest always lists files that load to a state that existed. A rewrite begins an increment
//! at its snapshot's instant and lists it after the old parts, so it may fail at any point. If the
//! old parts are not whole, the increment is listed only together with the new base.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::Persistence;
use super::aof::{Writer, stop};
use super::load::manifest::{ListedFile, Manifest};
use super::load::{self, read_manifest};
use super::position::Position;
use super::save::Contents;
use crate::host::files::{Draft, about, sync_directory_of, temporary_for};
use crate::host::process::clock_millis;
use crate::order::Snapshot;

/// Where the parts are.
#[derive(Clone)]
pub(super) struct Layout {
    /// `appendfilename` inside the absolute `appenddirname`.
    stem: PathBuf,
}

impl Layout {
    pub(super) fn lock(persistence: &'static Persistence) -> io::Result<Self> {
        let settings = &persistence.config.get().persistence;
        let directory = std::path::absolute(&*settings.appenddirname)?;
        fs::create_dir_all(&directory).map_err(about(&directory))?;
        let stem = directory.join(&*settings.appendfilename);
        persistence.locks.take(&stem)?;
        sync_directory_of(&directory)?;
        Ok(Self { stem })
    }

    fn with_suffix(&self, suffix: &str) -> PathBuf {
        let mut path = self.stem.clone();
        path.as_mut_os_string().push(suffix);
        path
    }

    fn path(&self, part: &ListedFile) -> PathBuf {
        self.stem.with_file_name(&part.name)
    }

    fn part_after(&self, last: Option<&ListedFile>, kind: &str) -> ListedFile {
        let sequence = last.map_or(0, |part| part.sequence) + 1;
        let path = self.with_suffix(&format!(".{sequence}.{kind}"));
        ListedFile {
            name: path.file_name().unwrap_or_default().into(),
            sequence,
        }
    }

    fn read(&self) -> io::Result<Manifest> {
        let path = self.with_suffix(".manifest");
        if !path.try_exists().map_err(about(&path))? {
            return Ok(Manifest::default());
        }
        read_manifest(&path).map_err(|error| io::Error::other(error.in_file(&path).to_string()))
    }

    /// `sync` makes it durable.
    fn put(&self, manifest: &Manifest) -> io::Result<()> {
        let path = self.with_suffix(".manifest");
        let mut draft = Draft::create(temporary_for(&path), false)?;
        draft.write_all(&manifest.to_bytes())?;
        draft.rename(&path).map(drop)
    }

    fn sync(&self) -> io::Result<()> {
        sync_directory_of(&self.stem)
    }

    fn delete_history(&self, manifest: &mut Manifest) -> io::Result<()> {
        for part in std::mem::take(&mut manifest.history) {
            remove_if_there(&self.path(&part))?;
        }
        Ok(())
    }

    /// Has the writer go on in a new increment. With `is_listed`, the manifest lists it at once.
    fn rotate(
        &self,
        writer: &mut Writer,
        mut manifest: Manifest,
        is_listed: bool,
    ) -> io::Result<ListedFile> {
        let part = self.part_after(manifest.increments.last(), "incr.aof");
        let path = self.path(&part);
        // A file of this name is left over from a rewrite that was never listed.
        remove_if_there(&path)?;
        let file =
            (File::options().append(true).create_new(true).open(&path)).map_err(about(&path))?;
        if is_listed {
            manifest.increments.push(part.clone());
            self.sync().and_then(|()| self.put(&manifest))?;
        }
        writer.switch(file, 0, is_listed);
        self.sync().inspect_err(|error| writer.give_up(error))?;
        Ok(part)
    }
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(about(path)(error)),
        _ => Ok(()),
    }
}

/// Goes on with the files that have just been loaded.
pub(super) fn resume(
    persistence: &'static Persistence,
    load::Aof {
        mut manifest,
        sizes,
    }: load::Aof,
) -> io::Result<()> {
    let (layout, total) = (Layout::lock(persistence)?, sizes.iter().sum());
    layout.delete_history(&mut manifest)?;
    remove_if_there(&temporary_for(&layout.stem))?;
    persistence.status.lock().aof_base_size = total;
    let done = persistence.aof.at_next_cut(move |writer| {
        writer.earlier_len = total;
        let (Some(last), Some(len)) = (manifest.increments.last(), sizes.last()) else {
            return layout.rotate(writer, manifest, true).map(drop);
        };
        let path = layout.path(last);
        writer.earlier_len -= len;
        writer.switch(
            File::options()
                .append(true)
                .open(&path)
                .map_err(about(&path))?,
            *len,
            true,
        );
        Ok(())
    });
    persistence.order.cut_journal(true);
    done()?;
    persistence.aof.writer.lock().report(persistence);
    Ok(())
}

/// Replaces the append-only file with a snapshot. If `appendonly` is on, the journal follows it.
pub(super) fn rewrite(persistence: &'static Persistence) -> io::Result<()> {
    let status = &persistence.status;
    status.lock().rewrites.begin();
    let outcome = replace_parts(persistence);
    let mut status = status.lock();
    status.rewrites.end(&outcome);
    (status.keys_done, status.keys_total) = (0, 0);
    drop(status);
    match &outcome {
        Ok(()) => tracing::info!("Background AOF rewrite finished successfully"),
        Err(error) => tracing::warn!("The append-only file was not rewritten: {error}"),
    }
    outcome
}

fn replace_parts(persistence: &'static Persistence) -> io::Result<()> {
    let (aof, settings) = (&persistence.aof, &persistence.config.get().persistence);
    let layout = Layout::lock(persistence)?;
    let mut old = layout.read()?;
    layout.delete_history(&mut old)?;
    let mut draft = Draft::create(
        temporary_for(&layout.stem),
        settings.aof_rewrite_incremental_fsync,
    )?;
    let (mut snapshot, place, increment) = begin(persistence, &layout, &old, settings.appendonly)?;
    let mut fields = place.as_ref().map(Position::fields).unwrap_or_default();
    fields.push(("aof-base", "1".into()));
    Contents::of(&mut snapshot).write(persistence, &fields, &mut draft)?;
    let base = layout.part_after(old.base.as_ref(), "base.rdb");
    let base_len = draft.rename(&layout.path(&base))?;
    aof.sync(persistence);
    let mut manifest = Manifest {
        base: Some(base),
        increments: increment.into_iter().collect(),
        history: old.parts().cloned().collect(),
    };
    layout.sync().and_then(|()| layout.put(&manifest))?;
    let mut writer = aof.writer.lock();
    (writer.earlier_len, writer.is_listed) = (base_len, !manifest.increments.is_empty());
    drop(writer);
    let synced = layout.sync();
    let mut writer = aof.writer.lock();
    match &synced {
        Err(error) if writer.is_listed => writer.give_up(error),
        _ => writer.inherited_fault = None,
    }
    writer.report(persistence);
    drop(writer);
    let mut status = persistence.status.lock();
    status.aof_base_size = status.aof_size;
    drop(status);
    synced?;
    layout.delete_history(&mut manifest)?;
    layout.put(&manifest)
}

/// Fixes the snapshot's instant, and if `is_appending`, begins the increment that follows it.
fn begin(
    persistence: &'static Persistence,
    layout: &Layout,
    old: &Manifest,
    is_appending: bool,
) -> io::Result<(Snapshot, Option<Position>, Option<ListedFile>)> {
    let (aof, is_in_cluster) = (
        &persistence.aof,
        persistence.config.get().keyspace.cluster_enabled,
    );
    let take_snapshot = |cut| {
        let note = move || {
            persistence
                .history
                .get()
                .position()
                .filter(|_| is_in_cluster)
        };
        let (snapshot, place) = Snapshot::begin(persistence.order, clock_millis(), cut, note);
        (snapshot, place.recv().ok().flatten())
    };
    if !is_appending {
        stop(persistence);
        let (snapshot, place) = take_snapshot(None);
        return Ok((snapshot, place, None));
    }
    // Clients wait for the sync at the cut, so this one leaves it little to do.
    aof.sync(persistence);
    let (layout, old) = (layout.clone(), old.clone());
    let rotated = aof.at_next_cut(move |writer| {
        // Leaving this file would make writes wait until there is room for a whole new base.
        if writer.awaits_room() {
            return Err(ErrorKind::StorageFull.into());
        }
        // Only the last increment may have a torn end.
        writer.sync_fully();
        // The old parts are elsewhere if `dir` has changed, and gone if somebody has removed them.
        let last = old.increments.last().map(|part| layout.path(part));
        let is_listed = writer.is_whole() && last.is_some_and(|path| writer.is_at(&path));
        layout.rotate(writer, old, is_listed)
    });
    let (snapshot, place) = take_snapshot(Some(true));
    Ok((snapshot, place, Some(rotated()?)))
}
