//! Is a replica of one of the source's shards, whichever node is its primary, and fills the spool.

use std::io::{BufRead, ErrorKind};
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::spool::Item;
use super::{Link, Shared, log};
use crate::client::{Address, Connection, PATIENCE, Reply};
use crate::quoted;

const TICK: Duration = Duration::from_millis(100);
/// A primary pings every ten seconds, unless it is told otherwise.
const MAX_SILENCE: Duration = Duration::from_secs(60);
/// The least time from one snapshot to the next that the applier asks for.
const REST: Duration = Duration::from_secs(5);
/// Valkey sends hashes with deadlines only to this version on.
const VALKEY_VERSION: &str = "9.1.0";

/// A primary's address, and the replication id that it was last seen to have.
type Primary = (Address, String);

struct Receiver<'a> {
    shared: &'a Shared,
    link: &'a Link,
    /// The replication id and the offset of all that the spool has been given.
    position: Option<(String, u64)>,
    rests_until: Instant,
    /// An error that no other attempt would avoid.
    is_refused: bool,
}

/// Valkey's CLUSTER SETSLOT fails unless every replica acknowledges it.
#[derive(Default)]
struct Debt {
    /// The end of what has been read, since the word may come in two pieces.
    recent: Vec<u8>,
    /// The last such command ends before this offset.
    until: u64,
}

impl Debt {
    const WORD: &[u8] = b"\n$7\r\nSETSLOT\r\n";
    /// Its arguments are a few short words.
    const LONGEST: usize = 256;

    /// Takes the bytes that follow an offset, and gives any offset that is to be acknowledged.
    fn after(&mut self, offset: u64, bytes: &[u8]) -> Option<u64> {
        let (start, end) = (
            offset - self.recent.len() as u64,
            offset + bytes.len() as u64,
        );
        self.recent.extend(bytes);
        let mut windows = self.recent.windows(Self::WORD.len());
        if let Some(at) = windows.rposition(|it| it.eq_ignore_ascii_case(Self::WORD)) {
            self.until = start + (at + Self::LONGEST) as u64;
        }
        self.recent
            .drain(..self.recent.len().saturating_sub(Self::WORD.len()));
        (offset < self.until && offset < end).then(|| end.min(self.until))
    }
}

pub(super) fn run(shared: &Shared, link: &Link) -> Result<()> {
    let mut receiver = Receiver {
        shared,
        link,
        position: None,
        rests_until: Instant::now(),
        is_refused: false,
    };
    while let Some(primary) = receiver.primary() {
        match receiver.attempt(&primary) {
            Err(error) if receiver.is_refused => return Err(error),
            Err(error) => *link.break_cause.lock() = Some(format!("{error:#}")),
            Ok(()) => continue,
        }
        thread::sleep(TICK);
    }
    Ok(())
}

impl Receiver<'_> {
    fn primary(&self) -> Option<Primary> {
        let plan = self.shared.plan();
        let node = plan.primary(self.link)?;
        Some((node.address().clone(), node.info.history().into()))
    }

    fn is_snapshot_due(&self) -> bool {
        self.link.wants_snapshot.load(Relaxed) && self.rests_until <= Instant::now()
    }

    /// Whether a connection that was made to `first` should go on.
    fn stays_with(&self, first: &Primary, history: &str) -> bool {
        (self.primary()).is_some_and(|now| now == *first || now.0 == first.0 && now.1 == history)
    }

    fn attempt(&mut self, primary: &Primary) -> Result<()> {
        let connection = &mut self.shared.source.connect(&primary.0, PATIENCE)?;
        // A node that has just restarted or been replaced would send a snapshot for nothing.
        let info = connection.info("replication")?;
        let is_expected = info.is_primary() && info.history() == primary.1;
        ensure!(
            is_expected,
            "{} has changed its role or restarted",
            connection.peer
        );
        // A primary may refuse either, and serve all the same.
        let capabilities = ["eof", "psync2", "tessera"].map(|name| ("capa", name));
        connection.ask(&[&"REPLCONF", &&capabilities[..]])?;
        connection.ask(&[&"REPLCONF", &("version", VALKEY_VERSION)])?;
        if self.is_snapshot_due() {
            self.position = None;
        }
        let (known, next) = match &self.position {
            Some((history, offset)) => (&**history, *offset as i64 + 1),
            None => ("?", -1),
        };
        connection.send(&[&"PSYNC", &known, &next])?;
        // The reply waits for any save that is under way, with line breaks as signs of life.
        let reply = connection.receive()?;
        if let Some(error) = reply.error() {
            self.is_refused = error.starts_with("NOPERM") || error.starts_with("ERR unknown");
            bail!("{} answers PSYNC with: {error}", connection.peer);
        }
        *self.link.break_cause.lock() = None;
        let text = reply.text();
        match (&Vec::from_iter(text.split(' '))[..], &mut self.position) {
            (["CONTINUE", rest @ ..], Some((history, _))) => {
                *history = rest.first().map_or(history.clone(), |id| (*id).into());
                log(format_args!("Resumed the stream of {}", primary.0));
                self.link.spool.push(Item::Resumed(history.clone()));
            }
            (["FULLRESYNC", history, offset], _) => {
                self.take_snapshot(connection, primary, (history.to_string(), offset.parse()?))?;
            }
            _ => bail!(
                "{} answers PSYNC with {}",
                connection.peer,
                quoted(reply.bytes())
            ),
        }
        self.take_stream(connection, primary)
    }

    fn take_snapshot(
        &mut self,
        connection: &mut Connection,
        primary: &Primary,
        (history, offset): (String, u64),
    ) -> Result<()> {
        let (start, spool) = (Instant::now(), &self.link.spool);
        log(format_args!(
            "Copying the slots of {} from a snapshot",
            primary.0
        ));
        self.position = None;
        self.link.wants_snapshot.store(false, Relaxed);
        spool.push(Item::Snapshot {
            history: history.clone(),
            offset,
        });
        let outcome = self.read_snapshot(connection, primary, &history);
        spool.push(
            outcome
                .as_ref()
                .map_or(Item::SnapshotCut, |()| Item::SnapshotEnd),
        );
        self.rests_until = Instant::now() + REST.max(start.elapsed());
        outcome.map(|()| self.position = Some((history, offset)))
    }

    /// A snapshot comes after its length, or between two copies of a mark.
    fn read_snapshot(
        &self,
        connection: &mut Connection,
        primary: &Primary,
        history: &str,
    ) -> Result<()> {
        let header = connection.line()?;
        let mark = header.strip_prefix(b"$EOF:");
        let length = || {
            str::from_utf8(header.strip_prefix(b"$")?)
                .ok()?
                .parse()
                .ok()
        };
        let mut left = (mark.map(|_| usize::MAX).or_else(length))
            .with_context(|| format!("{} sends {}", connection.peer, quoted(&header)))?;
        let (mut last, mut heard_at) = (Vec::<u8>::new(), Instant::now());
        connection.set_patience(TICK)?;
        while left > 0 && mark.is_none_or(|mark| last != mark) {
            ensure!(
                self.stays_with(primary, history),
                "{} has been replaced",
                connection.peer
            );
            let len = self.spool_some(connection, left, &mut heard_at)?;
            let (bytes, kept) = (
                &connection.stream.buffer()[..len],
                mark.map_or(0, <[u8]>::len),
            );
            last.extend(&bytes[len.saturating_sub(kept)..]);
            last.drain(..last.len().saturating_sub(kept));
            connection.stream.consume(len);
            left -= len;
        }
        Ok(())
    }

    /// It acknowledges offset 0, since with a true one WAIT would count it as a replica that can take over.
    fn take_stream(&mut self, connection: &mut Connection, primary: &Primary) -> Result<()> {
        let (mut heard_at, mut due) = (Instant::now(), Instant::now());
        let plan = self.shared.plan();
        let is_valkey = plan
            .primary(self.link)
            .is_some_and(|node| node.info.is_valkey());
        let mut debt = is_valkey.then(Debt::default);
        connection.set_patience(TICK)?;
        while let Some((history, offset)) = &self.position {
            if due <= Instant::now() {
                if !self.stays_with(primary, history) || self.is_snapshot_due() {
                    break;
                }
                connection.send(&[&("REPLCONF", "ACK"), &"0"])?;
                due = Instant::now() + TICK;
            }
            let len = self.spool_some(connection, usize::MAX, &mut heard_at)?;
            let bytes = &connection.stream.buffer()[..len];
            let owed = debt.as_mut().and_then(|debt| debt.after(*offset, bytes));
            connection.stream.consume(len);
            (self.position.iter_mut()).for_each(|(_, offset)| *offset += len as u64);
            if let Some(offset) = owed {
                connection.send(&[&("REPLCONF", "ACK"), &offset])?;
            }
        }
        Ok(())
    }

    /// Gives the spool what arrives within a tick, and tells how much of the connection's buffer that is.
    fn spool_some(
        &self,
        connection: &mut Connection,
        most: usize,
        heard_at: &mut Instant,
    ) -> Result<usize> {
        let error = match connection.stream.fill_buf() {
            Ok([]) => ErrorKind::UnexpectedEof.into(),
            Ok(bytes) => {
                let bytes = &bytes[..bytes.len().min(most)];
                *heard_at = Instant::now();
                let failure = self.link.spool.write(bytes).err();
                let cause =
                    failure.map(|it| format!("the source waits, since --dir takes no file: {it}"));
                let len = cause.as_ref().map_or(bytes.len(), |_| 0);
                *self.link.break_cause.lock() = cause;
                if len == 0 {
                    thread::sleep(TICK / 10);
                }
                return Ok(len);
            }
            Err(error) => error,
        };
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::Interrupted if heard_at.elapsed() < MAX_SILENCE => {
                Ok(0)
            }
            _ => Err(connection.explain(error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_setslot_is_acknowledged_however_it_arrives() {
        let (other, command) = (
            b"$7\r\nsetslots\r\n".repeat(30),
            b"*4\r\n$7\r\nsetslot\r\n$1\r\n5\r\n",
        );
        let stream = [&other[..], command, &other].concat();
        for size in [1, 7, stream.len()] {
            let (mut debt, pieces) = (Debt::default(), stream.chunks(size).enumerate());
            let owed = pieces.filter_map(|(at, piece)| debt.after((at * size) as u64, piece));
            let end = (other.len() + command.len()) as u64;
            assert!((end..end + 256).contains(&owed.max().unwrap()));
            assert_eq!(Debt::default().after(0, &other), None);
        }
    }
}
