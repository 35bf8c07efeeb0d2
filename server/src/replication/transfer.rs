//! Full syncs.
//!
//! The persistence thread writes a snapshot into a spool, a file without a name, as fast as it can.
//! Each replica has a thread that follows the spool at the replica's own pace, so a slow one holds
//! up neither writers nor saves. Replicas that ask before a spool is whole share it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::Sender;
use parking_lot::{Condvar, Mutex};
use tessera_shard::ClientId;

use super::State;
use super::history::{Position, random_id};
use super::replicas::{Filter, MAX_SEND, Stage};
use crate::order::News;
use crate::persistence::{self, Task};
use crate::server::Server;

/// A replica that waits gets a line break this often, which keeps it from timing out.
const KEEP_ALIVE: Duration = Duration::from_secs(1);

pub(super) enum Piece {
    Bytes(Vec<u8>),
    End { is_marked: bool },
}

#[derive(Clone, Copy, Default)]
struct Extent {
    len: u64,
    /// Once the writer has stopped: whether the snapshot is whole.
    outcome: Option<bool>,
}

#[derive(Default)]
pub(super) struct Spool {
    filter: Filter,
    /// Both are there before the first byte is.
    file: OnceLock<File>,
    position: OnceLock<Position>,
    extent: Mutex<Extent>,
    has_grown: Condvar,
}

/// Gives the replica at this place a snapshot.
pub(super) fn begin(server: &Server, state: &mut State, at: usize) -> io::Result<()> {
    let replica = &mut state.replicas[at];
    let (greeting, history) = (&replica.greeting, &state.history);
    // A backup must not be older than its request, and a replica needs all that has happened since.
    let is_recent = |position: &Position| {
        !greeting.wants_only_snapshot
            && !replica.is_legacy
            && history.continues(position.id.as_bytes(), position.offset)
    };
    let shared = state.spool.upgrade().filter(|spool| {
        spool.filter == greeting.filter
            && spool.extent.lock().outcome.is_none()
            && spool.position.get().is_none_or(is_recent)
    });
    let spool = shared.unwrap_or_else(|| Spool::plan(server, greeting.filter));
    state.spool = Arc::downgrade(&spool);
    let (pieces, receiver) = crossbeam_channel::bounded(1);
    let courier = Courier {
        client: replica.client.id,
        spool: spool.clone(),
        pieces,
        is_legacy: replica.is_legacy,
        mark: (greeting.takes_end_mark && state.settings.diskless_sync).then(random_id),
    };
    replica.sent = spool.position.get().map(|position| position.offset);
    replica.stage = Stage::Transfer(spool, receiver);
    (server.replication).spawn("repl-transfer", |server| courier.run(server))
}

impl Spool {
    fn plan(server: &Server, filter: Filter) -> Arc<Self> {
        let spool = Arc::new(Self {
            filter,
            ..Self::default()
        });
        let own = spool.clone();
        let work = move |server: &Server| {
            let outcome = own.fill(server);
            if let Err(error) = &outcome {
                tracing::warn!("The snapshot for replicas was not finished: {error}");
            }
            own.extent.lock().outcome = Some(outcome.is_ok());
            own.has_grown.notify_all();
        };
        (server.persistence).plan(|agenda| agenda.add(Task::Other, work));
        spool
    }

    pub(super) fn is_whole(&self) -> bool {
        self.extent.lock().outcome == Some(true)
    }

    fn fill(self: &Arc<Self>, server: &Server) -> io::Result<()> {
        let path = format!("temp-sync-{}.rdb", random_id());
        let mut options = File::options();
        let file = (options.read(true).write(true).create_new(true).mode(0o600)).open(&path)?;
        fs::remove_file(path)?;
        self.file.get_or_init(|| file);
        let spool = self.clone();
        let cut = move |server: &Server| spool.cut(&mut server.replication.state.lock());
        persistence::write_for_replicas(server, cut, self.filter, &mut Filling(self))
    }

    /// The journal has reached the snapshot's instant.
    fn cut(self: Arc<Self>, state: &mut State) -> Option<Position> {
        let position = state.history.cut()?;
        for replica in &mut state.replicas {
            if matches!(&replica.stage, Stage::Transfer(spool, _) if Arc::ptr_eq(spool, &self))
                && !replica.greeting.wants_only_snapshot
            {
                replica.sent = Some(position.offset);
            }
        }
        Some(self.position.get_or_init(|| position).clone())
    }

    /// Gives nothing if the writer fails, or if `is_ready` does not hold soon.
    fn wait(&self, is_ready: impl Fn(&Extent) -> bool) -> io::Result<Option<Extent>> {
        let mut extent = self.extent.lock();
        let must_wait = |extent: &mut Extent| extent.outcome.is_none() && !is_ready(extent);
        (self.has_grown).wait_while_for(&mut extent, must_wait, KEEP_ALIVE);
        match extent.outcome {
            Some(false) => Err(io::Error::other("its snapshot has failed")),
            _ => Ok((!must_wait(&mut extent)).then_some(*extent)),
        }
    }
}

/// The writer's end of a spool.
struct Filling<'a>(&'a Arc<Spool>);

impl Write for Filling<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Under the lock, a replica that is joining either counts here or sees the outcome.
        let mut extent = self.0.extent.lock();
        if Arc::strong_count(self.0) == 1 {
            extent.outcome = Some(false);
            return Err(io::Error::other("no replica waits for it any longer"));
        }
        drop(extent);
        let len = self.0.file.wait().write(bytes)?;
        self.0.extent.lock().len += len as u64;
        self.0.has_grown.notify_all();
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Takes a spool to a replica's core, which must not wait for a disk.
struct Courier {
    client: ClientId,
    spool: Arc<Spool>,
    pieces: Sender<Piece>,
    is_legacy: bool,
    /// What ends the snapshot. Without one, its length precedes it.
    mark: Option<String>,
}

impl Courier {
    fn run(self, server: &Server) {
        if let Err(error) = self.deliver(server) {
            let cause = error.to_string();
            (server.replication.state.lock()).drop_replicas(server, |replica| {
                (replica.client.id == self.client).then_some(&cause)
            });
        }
    }

    fn deliver(&self, server: &Server) -> io::Result<()> {
        let send = |bytes: Vec<u8>| self.send(server, Piece::Bytes(bytes));
        let keep_alive_until = |is_ready: fn(&Extent) -> bool| loop {
            match self.spool.wait(is_ready)? {
                Some(extent) => return io::Result::Ok(extent),
                None => send(b"\n".into())?,
            }
        };
        keep_alive_until(|extent| extent.len > 0)?;
        if !self.is_legacy {
            let Position { id, offset, .. } = self.spool.position.wait();
            send(format!("+FULLRESYNC {id} {offset}\r\n").into())?;
        }
        send(match &self.mark {
            Some(mark) => format!("$EOF:{mark}\r\n").into(),
            None => format!("${}\r\n", keep_alive_until(|_| false)?.len).into(),
        })?;
        let mut sent = 0;
        loop {
            let Some(extent) = self.spool.wait(|extent| extent.len > sent)? else {
                continue;
            };
            if extent.len == sent {
                break;
            }
            let mut bytes = vec![0; MAX_SEND.min((extent.len - sent) as usize)];
            self.spool.file.wait().read_exact_at(&mut bytes, sent)?;
            sent += bytes.len() as u64;
            send(bytes)?;
        }
        (self.mark.iter()).try_for_each(|mark| send(mark.clone().into()))?;
        let is_marked = self.mark.is_some() && !self.is_legacy;
        self.send(server, Piece::End { is_marked })
    }

    /// It fails once the replica is gone.
    fn send(&self, server: &Server, piece: Piece) -> io::Result<()> {
        self.pieces.send(piece).or(Err(ErrorKind::BrokenPipe))?;
        server.tell(self.client, News::Replicate(self.client));
        Ok(())
    }
}
