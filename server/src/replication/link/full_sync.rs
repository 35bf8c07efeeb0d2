//! A replica's end of a full sync, in the ways that `repl-diskless-load` names.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use super::Link;
use super::attempt::{Attempt, Fault, unexpected};
use crate::client::Conditions;
use crate::config::replication::DisklessLoad;
use crate::host::files;
use crate::host::process::clock_millis;
use crate::persistence::Replacement;
use crate::persistence::load::{self, Dataset, LoadError, Options, Progress};
use crate::persistence::position::{ID_LEN, Position, parse_offset};
use crate::replication::Replication;
use crate::replication::wire::{READ_BYTES, Wire, read_line};

/// How the primary tells where its snapshot ends.
enum Framing {
    Length(u64),
    Mark(Vec<u8>),
}

/// Where a snapshot goes as it arrives.
enum Way {
    /// Into this file, while the old data is served.
    Disk(File),
    /// Into memory, once the old data is freed.
    Instead,
    /// Into memory beside the old data, under this condition.
    Beside(Conditions),
}

impl<'a> Attempt<'a> {
    /// Takes a snapshot of this place in the stream. Returns the database that is selected there.
    pub(super) fn start_over(&mut self, start: (String, u64)) -> Result<u16, Fault> {
        let outcome = self.take_snapshot(start.clone());
        let history = &mut self.replication.state.lock().history;
        history.incoming.take_if(|incoming| *incoming == start);
        outcome
    }

    fn take_snapshot(&mut self, start: (String, u64)) -> Result<u16, Fault> {
        let (replication, link, (id, offset)) = (self.replication, self.link, start.clone());
        tracing::info!("Full resync from master: {id}:{offset}");
        link.begin_sync();
        let framing = self.read_framing()?;
        self.reader.get_mut().is_loading = true;
        let (replacement, dataset) = match self.choose_way(&id) {
            Way::Disk(file) => {
                let size = self.store(&framing, &file)?;
                self.keeping_alive(|| load_stored(replication, link, start, file, size))?
            }
            Way::Instead => {
                let replacement = self.keeping_alive(|| make_room(replication, link, start))?;
                (replacement, self.load(&framing)?)
            }
            Way::Beside(condition) => {
                let replacement =
                    self.keeping_alive(|| Replacement::begin(replication.persistence, condition));
                (replacement, self.load(&framing)?)
            }
        };
        let known =
            Position::of_snapshot(&dataset.aux, replication.config.get().keyspace.databases);
        let (database, keys) = (known.map_or(0, |known| known.database), dataset.keys_loaded);
        let position = Position {
            id,
            offset,
            database,
        };
        let number = link.number;
        let is_wanted = move || adopt(replication, number, position);
        (self.keeping_alive(|| replacement.finish(dataset, is_wanted)))
            .map_err(|error| Fault::Fatal(error.to_string()))?;
        self.reader.get_mut().end_loading();
        replication.persistence.save_replaced();
        tracing::info!("MASTER <-> REPLICA sync: Finished with success, {keys} keys");
        Ok(database)
    }

    fn read_framing(&mut self) -> io::Result<Framing> {
        let header = read_line(&mut self.reader)?;
        let mark = (header.strip_prefix(b"$EOF:")).filter(|mark| mark.len() == ID_LEN);
        let size = header.strip_prefix(b"$").and_then(parse_offset);
        (mark.map(|mark| Framing::Mark(mark.into())))
            .or(size.map(Framing::Length))
            .ok_or_else(|| unexpected("PSYNC", &header))
    }

    fn choose_way(&mut self, id: &str) -> Way {
        let replication = self.replication;
        let is_empty = || {
            replication.order.with_all_shards(|db| {
                db.shards()
                    .iter()
                    .all(|shard| shard.census().next().is_none())
            })
        };
        match replication.config.get().replication.diskless_load {
            DisklessLoad::FlushDb | DisklessLoad::FlushBeforeLoad => return Way::Instead,
            DisklessLoad::OnEmptyDb if self.keeping_alive(is_empty) => return Way::Instead,
            DisklessLoad::SwapDb => {
                // The old data is served only if it is an earlier state of the new.
                return Way::Beside(match replication.read(|state| state.history.id == id) {
                    true => Conditions::ASYNC_LOADING,
                    false => Conditions::LOADING,
                });
            }
            DisklessLoad::Disabled | DisklessLoad::OnEmptyDb => {}
        }
        let earlier_failure = self.link.shared.lock().disk_failure.take();
        match earlier_failure.map_or_else(files::nameless, Err) {
            Ok(file) => Way::Disk(file),
            Err(error) => {
                tracing::warn!(
                    "The snapshot is loaded beside the old data, since it cannot be stored: {error}"
                );
                Way::Beside(Conditions::ASYNC_LOADING)
            }
        }
    }

    /// Does something on another thread, while the primary is shown signs of life.
    fn keeping_alive<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> T {
        let (done, answer) = crossbeam_channel::bounded(1);
        thread::scope(|scope| {
            scope.spawn(move || _ = done.send(work()));
            self.await_answer(answer)
        })
    }

    /// Checks the snapshot on its way into the file, and tells its size.
    fn store(&mut self, framing: &Framing, file: &File) -> Result<u64, Fault> {
        let mut disk_failure = None;
        let outcome = self.receive(framing, |source, options, progress| {
            let mut copying = Copying {
                source,
                file,
                copied: 0,
                failure: &mut disk_failure,
            };
            load::check(&mut copying, options, progress)
        });
        if let Some(error) = disk_failure {
            let cause = format!("the snapshot cannot be stored: {error}");
            self.link.shared.lock().disk_failure = Some(error);
            return Err(io::Error::other(cause).into());
        }
        outcome.map(|_| {
            self.replication
                .persistence
                .progress
                .loaded_bytes
                .load(Relaxed)
        })
    }

    fn load(&mut self, framing: &Framing) -> Result<Dataset, Fault> {
        self.receive(framing, |source, options, progress| {
            load::rdb(source, options, progress)
        })
    }

    /// Has `read` take the snapshot from the connection.
    fn receive(
        &mut self,
        framing: &Framing,
        read: impl FnOnce(&mut Arriving<'_, 'a>, Options, &Progress) -> Loaded,
    ) -> Result<Dataset, Fault> {
        let (size, mark) = match framing {
            Framing::Length(size) => (Some(*size), &[][..]),
            Framing::Mark(mark) => (None, &mark[..]),
        };
        let mut source = self.reader.by_ref().take(size.unwrap_or(u64::MAX));
        let loaded = with_options(self.replication, size, |options, progress| {
            read(&mut source, options, progress)
        });
        let unread = size.map_or(0, |_| source.limit());
        let dataset = loaded.map_err(|error| match self.reader.get_ref().has_failed {
            true => Fault::Broken(io::Error::other(error)),
            false => Fault::Fatal(error.to_string()),
        })?;
        let mut end = vec![0; mark.len()];
        self.reader.read_exact(&mut end)?;
        if unread > 0 || mark != end {
            return Err(io::Error::other("the snapshot does not end where it should").into());
        }
        (dataset.check_libraries()).map_err(|error| Fault::Fatal(error.to_string()))?;
        Ok(dataset)
    }
}

type Loaded = Result<Dataset, LoadError>;
type Arriving<'r, 'w> = io::Take<&'r mut BufReader<Wire<'w>>>;

/// Starts a reading of a primary's snapshot, in which nothing expires.
fn with_options(
    replication: &'static Replication,
    size: Option<u64>,
    read: impl FnOnce(Options, &Progress) -> Loaded,
) -> Loaded {
    let (config, progress) = (replication.config.get(), &replication.persistence.progress);
    let options = Options {
        settings: &config.keyspace,
        shards: replication.order.shards(),
        now: clock_millis(),
        drop_expired: false,
        verify_checksum: config.persistence.rdbchecksum,
        size,
    };
    progress.start(size.unwrap_or(0));
    read(options, progress)
}

/// Writes what it reads to a file, perhaps with some bytes beyond that.
struct Copying<'a, R> {
    source: R,
    file: &'a File,
    /// How much of the source's buffer the file has.
    copied: usize,
    failure: &'a mut Option<io::Error>,
}

impl<R: BufRead> BufRead for Copying<'_, R> {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let buffer = self.source.fill_buf()?;
        if self.copied < buffer.len() {
            (self.file.write_all(&buffer[self.copied..]))
                .map_err(|error| self.failure.insert(error).kind())?;
            self.copied = buffer.len();
        }
        Ok(buffer)
    }

    #[inline]
    fn consume(&mut self, len: usize) {
        self.copied -= len;
        self.source.consume(len);
    }
}

impl<R: BufRead> Read for Copying<'_, R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(bytes)?;
        self.consume(len);
        Ok(len)
    }
}

/// Frees the old data, and with it the history. Clients get LOADING from here on.
fn make_room(
    replication: &'static Replication,
    link: &Link,
    incoming: (String, u64),
) -> Result<Replacement, Fault> {
    let (mut replacement, number) = (
        Replacement::begin(replication.persistence, Conditions::LOADING),
        link.number,
    );
    let is_emptied = replacement.empty(move || {
        let state = &mut *replication.state.lock();
        let is_wanted = state.history.link == Some(number);
        if is_wanted {
            state.dismiss_replicas(replication);
            state.history.forget();
            state.history.incoming = Some(incoming);
        }
        is_wanted
    })?;
    if !is_emptied {
        return Err(io::Error::from(io::ErrorKind::NotConnected).into());
    }
    // A cluster must not take this node for one that has its primary's data.
    let status = &mut link.shared.lock().status;
    (status.changed_at, status.catch_up_offset) = (None, 0);
    Ok(replacement)
}

/// Once the old data is gone, this goes on even if the link does not.
fn load_stored(
    replication: &'static Replication,
    link: &Link,
    incoming: (String, u64),
    mut file: File,
    size: u64,
) -> Result<(Replacement, Dataset), Fault> {
    file.rewind()?;
    let replacement = make_room(replication, link, incoming)?;
    let mut source = BufReader::with_capacity(READ_BYTES, file);
    let loaded = with_options(replication, Some(size), |options, progress| {
        load::rdb(&mut source, options, progress)
    });
    match loaded {
        Ok(dataset) => Ok((replacement, dataset)),
        Err(error) => {
            replication.gate.set(Conditions::DIVERGED, true);
            Err(Fault::Fatal(error.to_string()))
        }
    }
}

/// Tells whether the link's snapshot is still wanted, so that it replaces the data here.
fn adopt(replication: &'static Replication, link: u64, position: Position) -> bool {
    let state = &mut *replication.state.lock();
    let is_wanted = state.history.takes_snapshot(link, &position);
    if is_wanted {
        state.dismiss_replicas(replication);
        state.history.adopt(position);
        state.waits.start_over(replication);
        replication.gate.set(Conditions::DIVERGED, false);
    }
    is_wanted
}
