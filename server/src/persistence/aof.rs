//! Appends the journal to the current increment of the append-only file, and syncs it.
//!
//! A failed write is cut off again and retried. After a failed sync nobody knows what the file
//! holds, so it is given up, and a rewrite from memory replaces it. Writes are refused meanwhile.

use std::fs::{File, Metadata};
use std::io::ErrorKind::{QuotaExceeded, StorageFull};
use std::io::{self, IoSlice, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use super::{Persistence, Task};
use crate::client::Conditions;
use crate::config::persistence::{Fsync, Settings};
use crate::diagnosis::Counter;
use crate::host::process::clock_micros;
use crate::order::{JournalChunk, Stored, WriteOutcome};

/// A sync that takes this long counts as delayed.
const SLOW_SYNC: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(100);
const IDLE: Duration = Duration::from_secs(3600);

/// What the writer does at a cut of the journal, once it has tried to write all before it.
type Cut = Box<dyn FnOnce(&mut Writer) + Send>;

pub(super) struct Aof {
    /// Locked during a write, so no core may take it.
    pub(super) writer: Mutex<Writer>,
    cuts: (Sender<Cut>, Receiver<Cut>),
}

impl Default for Aof {
    fn default() -> Self {
        Self {
            writer: Mutex::default(),
            cuts: crossbeam_channel::unbounded(),
        }
    }
}

#[derive(Default)]
pub(super) struct Writer {
    file: Option<Arc<File>>,
    /// The file's size, and that of the parts before it.
    len: u64,
    pub(super) earlier_len: u64,
    /// The manifest lists the file, after all else that is needed.
    pub(super) is_listed: bool,
    needs_sync: bool,
    /// How much of the journal has been written, and synced.
    written: Stored,
    synced: Stored,
    stamped_second: i64,
    unwritten: Vec<Vec<u8>>,
    /// Why those could not be written.
    error: Option<String>,
    /// That was for lack of space.
    lacks_room: bool,
    /// Why the file is given up.
    fault: Option<String>,
    /// Why an earlier file was given up. It stands until a rewrite has replaced that file.
    pub(super) inherited_fault: Option<String>,
}

impl Writer {
    fn failure(&self) -> Option<&String> {
        (self.error.as_ref().or(self.fault.as_ref())).or(self.inherited_fault.as_ref())
    }

    /// Whether the listed files hold the whole journal so far.
    pub(super) fn is_whole(&self) -> bool {
        self.is_listed && self.failure().is_none()
    }

    /// Whether a little room on the disk would make the listed files whole again.
    pub(super) fn awaits_room(&self) -> bool {
        let is_sound = self.is_listed && self.fault.is_none() && self.inherited_fault.is_none();
        is_sound && self.error.is_some() && self.lacks_room
    }

    pub(super) fn is_at(&self, path: &Path) -> bool {
        let identity = |found: io::Result<Metadata>| found.ok().map(|it| (it.dev(), it.ino()));
        let own = self
            .file
            .as_ref()
            .and_then(|file| identity(file.metadata()));
        own.is_some() && own == identity(path.metadata())
    }

    pub(super) fn give_up(&mut self, error: &io::Error) {
        self.fault = Some(error.to_string());
    }

    /// Goes on in another file, of this size. What could not be written before is dropped.
    pub(super) fn switch(&mut self, file: File, len: u64, is_listed: bool) {
        *self = Self {
            file: Some(Arc::new(file)),
            len,
            earlier_len: self.earlier_len + self.len,
            is_listed,
            needs_sync: self.written.records > self.synced.records,
            written: self.written,
            synced: self.synced,
            inherited_fault: self.failure().cloned(),
            ..Self::default()
        };
    }

    fn add(&mut self, commands: Vec<u8>, settings: &Settings) {
        if settings.aof_timestamp_enabled {
            let second = clock_micros() / 1_000_000;
            if std::mem::replace(&mut self.stamped_second, second) != second {
                self.unwritten
                    .push(format!("#TS:{second}\r\n").into_bytes());
            }
        }
        self.unwritten.push(commands);
    }

    fn flush(&mut self) {
        if let Some(file) = self.file.clone().filter(|_| self.fault.is_none()) {
            match append(&file, &self.unwritten) {
                Ok(len) => {
                    (self.len, self.needs_sync) = (self.len + len, self.needs_sync || len > 0)
                }
                Err(error) => {
                    self.error = Some(error.to_string());
                    self.lacks_room = matches!(error.kind(), StorageFull | QuotaExceeded);
                    return file
                        .set_len(self.len)
                        .unwrap_or_else(|error| self.give_up(&error));
                }
            }
        }
        self.unwritten.clear();
        self.error = None;
    }

    pub(super) fn sync(&mut self) {
        if let Some(file) = self.take_unsynced() {
            self.note_sync(self.written, file.sync_data());
        }
    }

    fn note_sync(&mut self, place: Stored, outcome: io::Result<()>) {
        match outcome {
            Ok(()) if place.records > self.synced.records => self.synced = place,
            Ok(()) => {}
            Err(error) => self.give_up(&error),
        }
    }

    /// All of the journal up to this place has been flushed.
    fn reach(&mut self, place: Stored) {
        if self.error.is_none() && place.records > self.written.records {
            (self.written, self.needs_sync) = (place, true);
        }
    }

    /// Syncs even if another thread has begun to.
    pub(super) fn sync_fully(&mut self) {
        self.needs_sync = true;
        self.sync();
    }

    fn take_unsynced(&mut self) -> Option<Arc<File>> {
        std::mem::take(&mut self.needs_sync).then(|| self.file.clone())?
    }

    /// Brings the status and the gate up to date.
    pub(super) fn report(&self, persistence: &'static Persistence) {
        let mut status = persistence.status.lock();
        status.is_aof_whole = self.is_listed && self.fault.is_none();
        status.aof_size = self.earlier_len + self.len;
        status.aof_unwritten = self.unwritten.iter().map(Vec::len).sum();
        drop(status);
        persistence
            .history
            .get()
            .stored(self.synced, self.is_whole());
        let was_failing = persistence
            .gate
            .conditions()
            .contains(Conditions::AOF_FAILED);
        match self.failure() {
            Some(cause) if !was_failing => {
                tracing::warn!("Refusing writes, since the append-only file fails: {cause}");
                persistence.gate.aof_error.lock().clone_from(cause);
            }
            None if was_failing => tracing::warn!("The append-only file no longer refuses writes"),
            _ => return,
        }
        persistence.gate.set(Conditions::AOF_FAILED, !was_failing);
    }
}

fn append(mut file: &File, buffers: &[Vec<u8>]) -> io::Result<u64> {
    let mut slices: Vec<_> = buffers.iter().map(|bytes| IoSlice::new(bytes)).collect();
    let (mut rest, mut len) = (&mut slices[..], 0);
    while !rest.is_empty() {
        match file.write_vectored(rest)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => {
                IoSlice::advance_slices(&mut rest, written);
                len += written as u64;
            }
        }
    }
    Ok(len)
}

impl Aof {
    /// Call it right before the journal is cut. The receiver gets what `action` returns.
    pub(super) fn at_next_cut<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut Writer) -> T + Send + 'static,
    ) -> impl FnOnce() -> T {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        let cut: Cut = Box::new(move |writer| _ = sender.send(action(writer)));
        self.cuts.0.send(cut).expect("the receiver is alive");
        move || receiver.recv().expect("the writer reaches the cut")
    }

    /// Syncs without holding up the writer.
    pub(super) fn sync(&self, persistence: &'static Persistence) {
        let mut writer = self.writer.lock();
        let (file, place) = (writer.take_unsynced(), writer.written);
        drop(writer);
        if let Some(file) = file {
            let began = Instant::now();
            persistence.status.lock().is_syncing = true;
            let outcome = file.sync_data();
            persistence.status.lock().is_syncing = false;
            if began.elapsed() >= SLOW_SYNC {
                (persistence.diagnosis.counters).add(0, Counter::SlowSyncs, 1);
            }
            let mut writer = self.writer.lock();
            writer.note_sync(place, outcome);
            writer.report(persistence);
        }
    }

    /// The data has been replaced behind the journal's back. The listed files keep the old data
    /// until a rewrite, which this calls for, is done.
    pub(super) fn outdate(&self, persistence: &'static Persistence) {
        let mut writer = self.writer.lock();
        (writer.file, writer.is_listed) = (None, false);
        writer.report(persistence);
    }
}

fn may_sync(persistence: &'static Persistence, settings: &Settings) -> bool {
    let is_writing = |task| persistence.tasks(|agenda| agenda.position(task) == Some(0));
    !(settings.no_appendfsync_on_rewrite && (is_writing(Task::Save) || is_writing(Task::Rewrite)))
}

/// The writer's thread. All that gathers during one write goes into the next, with one sync.
pub(super) fn write(persistence: &'static Persistence) -> ! {
    let (aof, mut is_stored) = (&persistence.aof, true);
    loop {
        let (chunks, place) = persistence
            .order
            .journal
            .take(if is_stored { IDLE } else { RETRY }, persistence.order);
        let (settings, mut writer) = (&persistence.config.get().persistence, aof.writer.lock());
        for chunk in chunks {
            match chunk {
                JournalChunk::Commands(commands) => writer.add(commands, settings),
                JournalChunk::Cut => {
                    writer.flush();
                    aof.cuts.1.try_recv().expect("a cut has its action")(&mut writer);
                }
            }
        }
        persistence.diagnosis.timed("aof-write", || writer.flush());
        writer.reach(place);
        if settings.appendfsync == Fsync::Always && may_sync(persistence, settings) {
            persistence
                .diagnosis
                .timed("aof-fsync-always", || writer.sync());
        }
        writer.report(persistence);
        is_stored = writer.failure().is_none();
        let outcome = match settings.appendfsync {
            _ if is_stored => WriteOutcome::Stored,
            Fsync::Always => WriteOutcome::FailedUnderAlways,
            _ => WriteOutcome::Failed,
        };
        persistence
            .order
            .journal
            .written(outcome, persistence.order);
    }
}

pub(super) fn sync_every_second(persistence: &'static Persistence) -> ! {
    let mut spent = Duration::ZERO;
    loop {
        std::thread::sleep(Duration::from_secs(1).saturating_sub(spent));
        let (settings, since) = (&persistence.config.get().persistence, Instant::now());
        if settings.appendfsync != Fsync::Never && may_sync(persistence, settings) {
            persistence.aof.sync(persistence);
        }
        spent = since.elapsed();
    }
}

/// Closes the file, and turns the journal off.
pub(super) fn stop(persistence: &'static Persistence) {
    // From the cut on the file lacks writes, which WAITAOF must know by then.
    let mut writer = persistence.aof.writer.lock();
    writer.is_listed = false;
    writer.report(persistence);
    drop(writer);
    let done = persistence.aof.at_next_cut(|writer| {
        writer.sync_fully();
        *writer = Writer::default();
    });
    persistence.order.cut_journal(false);
    done();
}

pub(super) fn stop_if_off(persistence: &'static Persistence) {
    if !persistence.config.get().persistence.appendonly {
        stop(persistence);
    }
}
