//! A primary's end of a full sync.
//!
//! The persistence thread writes a snapshot into a spool, and each replica has a thread that follows
//! the spool at the replica's pace. Replicas that ask while a spool still has its start share it.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::Sender;
use tessera_shard::{ClientId, Dialect};

use super::replicas::Stage;
use super::spool::{Contents, Filling, Framing, Spool};
use super::{Replication, State};
use crate::order::CoreMessage;
use crate::persistence::position::{Position, random_id};
use crate::persistence::{self, Task};

/// A refused replica asks every second, and abandoning a snapshot takes time in proportion to the
/// keys. So a refusal stands for this many times as long as it took.
const REFUSAL_FACTOR: u32 = 10;

pub(super) enum Portion {
    Bytes(Vec<u8>),
    End {
        is_marked: bool,
    },
    /// In the place of the first bytes: why the replica cannot hold the data.
    Refusal(String),
}

/// Gives the replica at this place a snapshot.
pub(super) fn begin(
    replication: &'static Replication,
    state: &mut State,
    at: usize,
) -> io::Result<()> {
    let replica = &mut state.replicas[at];
    let (client, greeting, history) = (replica.client.id, &replica.greeting, &state.history);
    let framing = match (greeting.takes_end_mark, state.settings.diskless_sync) {
        (false, _) => Framing::Length,
        (true, false) => Framing::LengthIfStored,
        (true, true) => Framing::Mark,
    };
    // A backup must not be older than its request, and a replica needs all that has happened since.
    let is_recent = |position: &Position| {
        !greeting.wants_only_snapshot
            && !replica.is_legacy
            && history.continues(position.id.as_bytes(), position.offset, greeting.dialect())
    };
    let shared = state.spool.upgrade().filter(|spool| {
        (spool.filter, spool.dialect) == (greeting.filter, greeting.dialect())
            && spool.position.get().is_none_or(is_recent)
            && spool.join(client, framing)
    });
    let spool = shared.unwrap_or_else(|| {
        let spool = Arc::new(Spool::new(greeting.filter, greeting.dialect()));
        spool.join(client, framing);
        let own = spool.clone();
        match &state.valkey_refusal {
            Some((cause, until)) if spool.dialect == Dialect::Valkey && Instant::now() < *until => {
                _ = spool.refusal.set(cause.clone());
                spool.end(false);
            }
            _ => (replication.persistence)
                .plan(|agenda| agenda.add(Task::Other, move |_| fill(replication, &own))),
        }
        spool
    });
    state.spool = Arc::downgrade(&spool);
    let (pieces, receiver) = crossbeam_channel::bounded(1);
    let courier = Courier {
        client,
        spool: spool.clone(),
        pieces,
        is_legacy: replica.is_legacy,
        framing,
    };
    replica.sent = spool.position.get().map(|position| position.offset);
    replica.stage = Stage::Transfer(spool, receiver);
    replication.spawn("repl-transfer", |replication| courier.run(replication))
}

fn fill(replication: &'static Replication, spool: &Arc<Spool>) {
    let (own, began) = (spool.clone(), Instant::now());
    let cut = move || cut(&own, &mut replication.state.lock());
    let outcome = persistence::write_for_replicas(
        replication.persistence,
        cut,
        (spool.filter, spool.dialect),
        &mut Filling(spool, replication),
    );
    match &outcome {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            let until = Instant::now() + began.elapsed() * REFUSAL_FACTOR;
            replication.state.lock().valkey_refusal = Some((error.to_string(), until));
            _ = spool.refusal.set(error.to_string())
        }
        Err(error) => tracing::warn!("The snapshot for replicas was not finished: {error}"),
        Ok(()) => {}
    }
    spool.end(outcome.is_ok());
}

/// The journal has reached the snapshot's instant.
fn cut(spool: &Arc<Spool>, state: &mut State) -> Option<Position> {
    let position = state.history.cut()?;
    for replica in &mut state.replicas {
        if matches!(&replica.stage, Stage::Transfer(own, _) if Arc::ptr_eq(own, spool))
            && !replica.greeting.wants_only_snapshot
        {
            replica.sent = Some(position.offset);
        }
    }
    Some(spool.position.get_or_init(|| position).clone())
}

/// Takes a spool to a replica's core, which must not wait for a disk.
struct Courier {
    client: ClientId,
    spool: Arc<Spool>,
    pieces: Sender<Portion>,
    is_legacy: bool,
    framing: Framing,
}

impl Courier {
    fn run(self, replication: &'static Replication) {
        let outcome = self.deliver(replication);
        if let Some(cause) = self.spool.refusal.get() {
            _ = self.send(replication, Portion::Refusal(cause.clone()));
        } else if let Err(error) = outcome {
            let cause = error.to_string();
            (replication.state.lock()).drop_replicas(replication, |replica| {
                (replica.client.id == self.client).then_some(&cause)
            });
        }
    }

    fn deliver(&self, replication: &'static Replication) -> io::Result<()> {
        let send = |bytes: Vec<u8>| self.send(replication, Portion::Bytes(bytes));
        let has_length = |contents: &Contents| contents.needs_length(self.framing);
        // Gives the length, if that is to be announced.
        let keep_alive_until = |is_ready: &dyn Fn(&Contents) -> bool| loop {
            let length = |contents: &Contents| has_length(contents).then(|| contents.len());
            match self.spool.wait(is_ready, length)? {
                Some(length) => return io::Result::Ok(length),
                None => send(b"\n".into())?,
            }
        };
        keep_alive_until(&|contents| contents.len() > 0)?;
        if !self.is_legacy {
            let Position { id, offset, .. } = self.spool.position.wait();
            send(format!("+FULLRESYNC {id} {offset}\r\n").into())?;
        }
        let (length, mark) = (keep_alive_until(&|now| !has_length(now))?, random_id());
        send(match length {
            Some(length) => format!("${length}\r\n").into(),
            None => format!("$EOF:{mark}\r\n").into(),
        })?;
        let mut sent = 0;
        loop {
            match self.spool.wait(|now| now.len() > sent, Contents::len)? {
                Some(len) if len == sent => break,
                Some(_) => {
                    let bytes = self.spool.read(self.client)?;
                    sent += bytes.len() as u64;
                    send(bytes)?;
                }
                None => {}
            }
        }
        if length.is_none() {
            send(mark.into())?;
        }
        let is_marked = length.is_none() && !self.is_legacy;
        self.send(replication, Portion::End { is_marked })
    }

    /// It fails once the replica is gone.
    fn send(&self, replication: &'static Replication, piece: Portion) -> io::Result<()> {
        self.pieces.send(piece).or(Err(ErrorKind::BrokenPipe))?;
        replication
            .order
            .tell(self.client, CoreMessage::Replicate(self.client));
        Ok(())
    }
}
