//! Under `maxmemory`, the stream that replicas have yet to get waits on the disk.
//!
//! The backlog's own size stays in memory, and so does what each replica is about to be sent. One
//! thread writes the blocks in between to nameless files, and reads them back ahead of the replicas.
//! If it cannot write, they stay in memory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::MutexGuard;

use super::backlog::{BLOCK, Shelf};
use super::replicas::Stage;
use super::{Replication, State};
use crate::host::files;

/// How much of the stream is in memory ahead of a replica, and at least at its end.
const WINDOW: u64 = 2 << 20;
/// The most blocks that are written or read at once.
const RUN: usize = 32;
/// A file is closed when all of it has been sent, so none grows for long.
const FILE_LEN: u64 = 32 << 20;
const RETRY: Duration = Duration::from_secs(1);

impl State {
    /// The stretches that stay in memory: that of the backlog, and then the replicas'.
    fn windows(&self) -> impl Iterator<Item = Range<u64>> {
        let (end, size) = (self.history.offset(), self.settings.backlog_size.0 as u64);
        let fed = (self.replicas.iter()).filter(|it| matches!(it.stage, Stage::Online));
        let ahead = fed
            .filter_map(|replica| replica.sent)
            .map(|sent| sent..sent + WINDOW);
        std::iter::once(end.saturating_sub(size.max(WINDOW))..end).chain(ahead)
    }

    /// Whether the thread may have something to do.
    #[inline]
    pub(super) fn overflows(&self) -> bool {
        let backlog = &self.history.backlog;
        let kept = (self.settings.backlog_size.0 as u64).max(WINDOW) + WINDOW;
        backlog.has_shelved() || (self.has_memory_limit && backlog.end() - backlog.start() > kept)
    }
}

#[derive(Default)]
struct Files {
    /// It closes them itself, since that takes long for a core.
    open: Vec<Arc<File>>,
    /// Of the last.
    len: u64,
}

impl Files {
    fn append(&mut self, bytes: &[u8]) -> io::Result<Shelf> {
        if self.open.is_empty() || self.len >= FILE_LEN {
            self.open.push(Arc::new(files::nameless()?));
            self.len = 0;
        }
        let (file, position) = (self.open[self.open.len() - 1].clone(), self.len);
        file.write_all_at(bytes, position)?;
        self.len += bytes.len() as u64;
        Ok(Shelf { file, position })
    }

    fn close_unused(&mut self) {
        if self
            .open
            .last()
            .is_some_and(|last| Arc::strong_count(last) == 1)
        {
            self.len = FILE_LEN;
        }
        self.open.retain(|file| Arc::strong_count(file) > 1);
    }
}

pub(super) fn run(replication: &'static Replication) -> ! {
    let mut files = Files::default();
    let (mut state, mut retry_at) = (replication.state.lock(), None);
    loop {
        let has_read = read_ahead(replication, &mut state);
        let may_write = retry_at.is_none_or(|time| std::time::Instant::now() >= time);
        let has_written = match may_write.then(|| write_cold(&mut state, &mut files)) {
            Some(Err(error)) => {
                if retry_at
                    .replace(std::time::Instant::now() + RETRY)
                    .is_none()
                {
                    tracing::warn!(
                        "Keeping a replica's stream in memory, since dir takes no file: {error}"
                    );
                }
                false
            }
            outcome => outcome.is_some_and(|it| it.is_ok_and(|has_written| has_written)),
        };
        retry_at.take_if(|_| has_written);
        if !has_read && !has_written {
            match files.open.is_empty() {
                true => replication.overflow.wait(&mut state),
                false => _ = replication.overflow.wait_for(&mut state, RETRY),
            }
            MutexGuard::unlocked(&mut state, || files.close_unused());
        }
    }
}

/// Tells whether there was anything to write.
fn write_cold(state: &mut MutexGuard<State>, files: &mut Files) -> io::Result<bool> {
    let windows: Vec<_> = state.windows().collect();
    let is_cold = |block: Range<u64>| {
        (windows.iter()).all(|it| it.end <= block.start || block.end <= it.start)
    };
    if !state.has_memory_limit {
        return Ok(false);
    }
    let Some((run, bytes)) = state.history.backlog.cold_run(is_cold, RUN) else {
        return Ok(false);
    };
    let shelf = MutexGuard::unlocked(state, || {
        files.close_unused();
        files.append(&bytes)
    })?;
    state.history.backlog.shelve(&run, &shelf);
    Ok(true)
}

/// Tells whether there was anything to read.
fn read_ahead(replication: &'static Replication, state: &mut MutexGuard<State>) -> bool {
    let backlog = &state.history.backlog;
    let due = (state.windows().skip(1)).find_map(|window| backlog.shelved_run(window, RUN));
    let Some((run, shelf)) = due else {
        return false;
    };
    let mut bytes = vec![0; run.blocks * BLOCK];
    match MutexGuard::unlocked(state, move || {
        (shelf.file.read_exact_at(&mut bytes, shelf.position)).map(|()| bytes)
    }) {
        Ok(bytes) => state.history.backlog.unshelve(&run, &bytes),
        Err(error) => {
            let (cause, end) = (
                format!("its stream cannot be read back: {error}"),
                run.end(),
            );
            state.drop_replicas(replication, |replica| {
                replica.sent.filter(|sent| *sent < end).map(|_| &*cause)
            });
        }
    }
    state.spread(replication);
    true
}
