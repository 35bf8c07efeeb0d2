//! A snapshot between the thread that writes it and the replicas that read it.
//!
//! ```text
//! | read by all, or in the file | in memory | to come |
//! ```
//!
//! Memory holds a window, and the writer waits while that is full. If it would thereby hold up
//! anyone, it moves the window into a file without a name instead. Where there can be no file, only
//! the server's writing clients and a replica that needs the whole length make the memory grow. That
//! counts towards the replicas' `client-output-buffer-limit`, and never passes `MAX_EXCESS`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tessera_shard::{ClientId, Dialect};

use super::Replication;
use super::backlog::{Backlog, TRANSFER_BYTES};
use super::replicas::MAX_SEND;
use crate::client::{Conditions, SnapshotFilter};
use crate::host::files;
use crate::persistence::position::Position;

const WINDOW: u64 = 2 << 20;
/// A replica is dropped once memory holds this much more of its snapshot.
pub(super) const MAX_EXCESS: usize = 64 << 20;
/// How often a writer that waits for replicas looks whether anyone waits for it.
const LOOK_EVERY: Duration = Duration::from_millis(2);
/// A replica that waits gets a line break this often, which keeps it from timing out.
const KEEP_ALIVE: Duration = Duration::from_secs(1);

/// How a replica is told where the snapshot ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    Mark,
    /// By its length, so nothing is sent until all is written.
    Length,
    /// By its length, unless the disk fails.
    LengthIfStored,
}

struct Reader {
    offset: u64,
    framing: Framing,
}

pub(super) struct Contents {
    memory: Backlog,
    readers: BTreeMap<ClientId, Reader>,
    /// Some bytes have left memory without going into the file.
    has_gaps: bool,
    has_disk_failed: bool,
    /// Once the writer has stopped: whether the snapshot is whole.
    outcome: Option<bool>,
}

impl Contents {
    pub(super) fn len(&self) -> u64 {
        self.memory.end()
    }

    fn is_full(&self) -> bool {
        self.memory.end() - self.memory.start() >= WINDOW
    }

    /// Whether a reader with this framing has to wait for the end.
    pub(super) fn needs_length(&self, framing: Framing) -> bool {
        framing == Framing::Length || framing == Framing::LengthIfStored && !self.has_disk_failed
    }

    /// The start stays for as long as there is room, so that more replicas can join.
    fn drop_read(&mut self) {
        if self.is_full() {
            let (start, offsets) = (self.memory.start(), self.readers.values());
            let slowest = offsets.map(|reader| reader.offset).min();
            self.memory.trim(slowest.unwrap_or(0));
            self.has_gaps |= self.memory.start() > start;
        }
    }
}

pub(super) struct Spool {
    pub(super) filter: SnapshotFilter,
    pub(super) dialect: Dialect,
    /// Why there will be no byte, if the dialect cannot hold the data.
    pub(super) refusal: OnceLock<String>,
    /// It is there before the first byte is.
    pub(super) position: OnceLock<Position>,
    /// Each byte lies at its offset in the snapshot.
    file: OnceLock<File>,
    contents: Mutex<Contents>,
    has_grown: Condvar,
    has_room: Condvar,
}

impl Spool {
    pub(super) fn new(filter: SnapshotFilter, dialect: Dialect) -> Self {
        Self {
            filter,
            dialect,
            refusal: OnceLock::new(),
            position: OnceLock::new(),
            file: OnceLock::new(),
            contents: Mutex::new(Contents {
                memory: Backlog::counted_in(&TRANSFER_BYTES),
                readers: BTreeMap::new(),
                has_gaps: false,
                has_disk_failed: false,
                outcome: None,
            }),
            has_grown: Condvar::new(),
            has_room: Condvar::new(),
        }
    }

    /// Adds a reader, if the writer is at work and the start is still there. Tells whether it did.
    pub(super) fn join(&self, client: ClientId, framing: Framing) -> bool {
        let mut contents = self.contents.lock();
        let is_open = contents.outcome.is_none() && !contents.has_gaps;
        if is_open {
            (contents.readers).insert(client, Reader { offset: 0, framing });
        }
        is_open
    }

    pub(super) fn leave(&self, client: ClientId) {
        let mut contents = self.contents.lock();
        contents.readers.remove(&client);
        contents.drop_read();
    }

    pub(super) fn end(&self, is_whole: bool) {
        self.contents.lock().outcome = Some(is_whole);
        self.has_grown.notify_all();
    }

    pub(super) fn is_whole(&self) -> bool {
        self.contents.lock().outcome == Some(true)
    }

    /// The memory beyond the window that is kept for this reader.
    pub(super) fn excess(&self, client: ClientId) -> usize {
        let contents = self.contents.lock();
        let offset = (contents.readers.get(&client)).map_or(u64::MAX, |reader| reader.offset);
        let kept = contents
            .len()
            .saturating_sub(offset.max(contents.memory.start()));
        kept.saturating_sub(WINDOW + MAX_SEND as u64) as usize
    }

    /// Waits a while for `is_ready` or for the end, and gives what `look` sees then.
    pub(super) fn wait<T>(
        &self,
        is_ready: impl Fn(&Contents) -> bool,
        look: impl FnOnce(&Contents) -> T,
    ) -> io::Result<Option<T>> {
        let mut contents = self.contents.lock();
        let must_wait = |contents: &mut Contents| contents.outcome.is_none() && !is_ready(contents);
        (self.has_grown).wait_while_for(&mut contents, must_wait, KEEP_ALIVE);
        match contents.outcome {
            Some(false) => Err(io::Error::other("its snapshot has failed")),
            _ => Ok((!must_wait(&mut contents)).then(|| look(&contents))),
        }
    }

    /// A reader's next bytes, which are none if it has all that is written.
    pub(super) fn read(&self, client: ClientId) -> io::Result<Vec<u8>> {
        let (mut guard, mut bytes) = (self.contents.lock(), Vec::new());
        let contents = &mut *guard;
        let reader = (contents.readers.get_mut(&client)).ok_or(io::ErrorKind::BrokenPipe)?;
        let (offset, memory) = (reader.offset, &contents.memory);
        if offset >= memory.start() {
            reader.offset += memory.copy(offset, MAX_SEND, &mut bytes) as u64;
            contents.drop_read();
            self.has_room.notify_one();
            return Ok(bytes);
        }
        let len = (memory.start() - offset).min(MAX_SEND as u64);
        reader.offset += len;
        drop(guard);
        bytes.resize(len as usize, 0);
        self.file.wait().read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    /// Returns when the writer may add to the memory. Tells whether that is beyond the window.
    fn await_room(&self, replication: &'static Replication) -> io::Result<bool> {
        loop {
            let mut contents = self.contents.lock();
            if contents.readers.is_empty() {
                // Under the lock, a replica that is joining either counts here or sees the outcome.
                contents.outcome = Some(false);
                return Err(io::Error::other("no replica waits for it any longer"));
            }
            contents.drop_read();
            if !contents.is_full() {
                return Ok(false);
            }
            let readers = || contents.readers.values();
            let cannot_wait = readers().any(|reader| contents.needs_length(reader.framing))
                || (replication.gate.conditions()).contains(Conditions::SNAPSHOT_BEHIND);
            let is_one_starved = readers().any(|reader| reader.offset == contents.len());
            let has_disk = !contents.has_disk_failed;
            drop(contents);
            replication.persistence.check_interruption()?;
            if has_disk && (cannot_wait || is_one_starved || replication.persistence.is_awaited()) {
                self.spill();
            } else if cannot_wait {
                return Ok(true);
            } else if let mut contents = self.contents.lock()
                && contents.is_full()
            {
                self.has_room.wait_for(&mut contents, LOOK_EVERY);
            }
        }
    }

    /// Moves what memory holds into the file.
    fn spill(&self) {
        let (mut contents, mut bytes) = (self.contents.lock(), Vec::new());
        let start = contents.memory.start();
        let end = start + contents.memory.copy(start, usize::MAX, &mut bytes) as u64;
        let store = || {
            if self.file.get().is_none() {
                _ = self.file.set(files::nameless()?);
            }
            self.file.wait().write_all_at(&bytes, start)
        };
        match parking_lot::MutexGuard::unlocked(&mut contents, store) {
            Ok(()) => contents.memory.trim(end),
            Err(error) => {
                tracing::warn!("The snapshot for replicas goes on without the disk: {error}");
                contents.has_disk_failed = true;
                self.has_grown.notify_all();
            }
        }
    }
}

/// The writer's end of a spool.
pub(super) struct Filling<'a>(pub(super) &'a Spool, pub(super) &'static Replication);

impl Write for Filling<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (Self(spool, replication), len) = (self, bytes.len().min(MAX_SEND));
        let is_excess = spool.await_room(replication)?;
        spool.contents.lock().memory.push(&bytes[..len]);
        spool.has_grown.notify_all();
        if is_excess {
            replication.state.lock().spread(replication);
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
