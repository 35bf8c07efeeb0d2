//! One connection to the primary: the handshake, a snapshot if one is needed, and the stream.

use std::convert::Infallible;
use std::io::{self, BufReader};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::{Intent, Link};
use crate::client::{Conditions, PauseReason};
use crate::net::peer::auth;
use crate::persistence::position::{parse_id, parse_offset};
use crate::replication::Replication;
use crate::replication::applier::Applier;
use crate::replication::wire::{READ_BYTES, TICK, Wire, read_line};

/// Valkey sends its own snapshot format, which hashes with deadlines need, only to this version on.
const VALKEY_VERSION: &[u8] = b"9.1.0";
/// How often a stream that waits for the disk looks again.
const DISK_PAUSE: Duration = Duration::from_millis(2);

pub(super) enum Fault {
    /// Another connection may do better.
    Broken(io::Error),
    Fatal(String),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

pub(super) fn unexpected(request: &str, reply: &[u8]) -> io::Error {
    let reply = reply[..reply.len().min(200)].escape_ascii();
    io::Error::other(format!("the primary answered {request} with \"{reply}\""))
}

pub(super) struct Attempt<'a> {
    pub(super) replication: &'static Replication,
    pub(super) link: &'a Link,
    pub(super) reader: BufReader<Wire<'a>>,
}

pub(super) fn run(
    replication: &'static Replication,
    link: &Link,
    intent: &mut Intent,
) -> Result<Infallible, Fault> {
    let reader = BufReader::with_capacity(READ_BYTES, Wire::connect(replication, link)?);
    let mut attempt = Attempt {
        replication,
        link,
        reader,
    };
    attempt.greet()?;
    let database = attempt.synchronize(intent)?;
    let mut applier = Applier::new(
        replication,
        link.number,
        link.come_up(replication)?,
        database,
    );
    let mut input = attempt.reader.buffer().to_vec();
    let mut follower = Follower {
        replication,
        link,
        wire: attempt.reader.into_inner(),
        stored: None,
    };
    let Err(fault) = follower.run(&mut applier, &mut input);
    // The next connection starts from what has been applied.
    Err(applier.finish().map_or(fault, Fault::Fatal))
}

impl Attempt<'_> {
    fn ask(&mut self, words: &[&[u8]]) -> io::Result<Vec<u8>> {
        self.reader.get_mut().send(words)?;
        read_line(&mut self.reader)
    }

    fn greet(&mut self) -> io::Result<()> {
        let config = self.replication.config.get();
        let (settings, pong) = (&config.replication, self.ask(&[b"PING"])?);
        if !["+", "-NOAUTH", "-NOPERM"]
            .iter()
            .any(|start| pong.starts_with(start.as_bytes()))
        {
            return Err(unexpected("PING", &pong));
        }
        if !settings.masterauth.is_empty() {
            // Whatever is no error of AUTH's own may repeat the password.
            match self.ask(&auth(&settings.masteruser, &settings.masterauth))? {
                reply if reply.starts_with(b"+") => {}
                reply if reply.starts_with(b"-WRONGPASS") => {
                    return Err(unexpected("AUTH", &reply));
                }
                _ => return Err(io::Error::other("the primary does not take masterauth")),
            }
        }
        self.check_identity()?;
        let port = match settings.announce_port {
            0 if config.transport.tls_replication && config.transport.tls_port != 0 => {
                config.transport.tls_port
            }
            0 => config.port,
            port => port,
        };
        // A primary may refuse any of these, and serve all the same.
        self.ask(&[b"REPLCONF", b"listening-port", port.to_string().as_bytes()])?;
        if !settings.announce_ip.is_empty() {
            self.ask(&[b"REPLCONF", b"ip-address", &settings.announce_ip])?;
        }
        self.ask(&[
            b"REPLCONF",
            b"capa",
            b"eof",
            b"capa",
            b"psync2",
            b"capa",
            b"tessera",
        ])?;
        self.ask(&[b"REPLCONF", b"version", VALKEY_VERSION])
            .map(drop)
    }

    /// In a cluster, the address of a primary that has died may go to a node with other slots' keys.
    fn check_identity(&mut self) -> io::Result<()> {
        let Some((myself, primary)) = self.replication.membership.get().ids() else {
            return Ok(());
        };
        let primary = primary.ok_or(io::ErrorKind::NotConnected)?;
        let reply = self.ask(&[
            b"REPLCONF",
            b"primary-node",
            &primary,
            b"replica-node",
            &myself,
        ])?;
        (reply.starts_with(b"+").then_some(())).ok_or_else(|| unexpected("REPLCONF", &reply))
    }

    /// Waits for another thread, while the primary is shown signs of life.
    pub(super) fn await_answer<T>(&mut self, answer: Receiver<T>) -> T {
        loop {
            match answer.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) => self.reader.get_mut().keep_alive(),
                answer => return answer.expect("every note runs and every thread answers"),
            }
        }
    }

    /// Returns the database that the stream has selected.
    fn synchronize(&mut self, intent: &mut Intent) -> Result<u16, Fault> {
        let (replication, number) = (self.replication, self.link.number);
        let own =
            replication.note(|replication| replication.read(|state| state.history.position()));
        let own = self
            .await_answer(own)
            .filter(|_| *intent != Intent::StartOver);
        let (id, next) = own.as_ref().map_or(("?", "-1".into()), |own| {
            (&*own.id, (own.offset + 1).to_string())
        });
        let words = ["PSYNC", id, &next, "FAILOVER"].map(str::as_bytes);
        let reply = self.ask(&words[..3 + usize::from(*intent == Intent::HandOver)])?;
        if *intent == Intent::HandOver && reply.starts_with(b"+") {
            self.link.end_failover(replication, true);
            *intent = Intent::Continue;
        }
        let words: Vec<_> = reply.split(|byte| *byte == b' ').collect();
        match (&words[..], own) {
            ([b"+CONTINUE", rest @ ..], Some(own)) => {
                let id = rest.first().and_then(|id| parse_id(id));
                let [end, start] = [1, 2].map(|at| parse_offset(rest.get(at)?));
                self.link.resume(end.unwrap_or(0));
                if let Some(id) = id.filter(|id| *id != own.id) {
                    self.await_answer(
                        replication.note(move |replication| rename(replication, number, id, start)),
                    );
                }
                tracing::info!("Successful partial resynchronization with master");
                Ok(own.database)
            }
            ([b"+FULLRESYNC", id, offset], _) => {
                let start = parse_id(id).zip(parse_offset(offset));
                let database =
                    self.start_over(start.ok_or_else(|| unexpected("PSYNC", &reply))?)?;
                *intent = Intent::Continue;
                Ok(database)
            }
            _ => Err(unexpected("PSYNC", &reply).into()),
        }
    }
}

/// The primary has another id for what follows.
fn rename(replication: &'static Replication, link: u64, id: String, start: Option<u64>) {
    let state = &mut *replication.state.lock();
    if state.history.link == Some(link) {
        state.history.take_primarys_id(id, start);
        state.dismiss_replicas(replication);
    }
}

/// Has the stream applied, and acknowledges it.
struct Follower<'a> {
    replication: &'static Replication,
    link: &'a Link,
    wire: Wire<'a>,
    /// The synced offset that the primary last got.
    stored: Option<u64>,
}

impl Follower<'_> {
    /// `input` has what came with the last reply.
    fn run(&mut self, applier: &mut Applier, input: &mut Vec<u8>) -> Result<Infallible, Fault> {
        let (mut start, mut end) = (0, input.len());
        self.acknowledge(true)?;
        loop {
            self.link.check()?;
            loop {
                self.await_room(applier)?;
                match applier.apply(&input[start..end]).map_err(Fault::Fatal)? {
                    0 => break,
                    len => start += len,
                }
            }
            let is_asked = applier.take_request();
            while is_asked && !applier.is_idle() {
                self.await_batch(applier)?;
            }
            self.acknowledge(is_asked)?;
            if start > 0 {
                input.copy_within(start..end, 0);
                (start, end) = (0, end - start);
            }
            if !(end + READ_BYTES / 2..=end + READ_BYTES).contains(&input.len()) {
                input.resize(end + READ_BYTES, 0);
                input.shrink_to(4 * input.len());
            }
            end += self.wire.try_read(&mut input[end..])?;
        }
    }

    fn await_batch(&mut self, applier: &mut Applier) -> Result<(), Fault> {
        applier.await_batch(TICK);
        self.link.check()?;
        Ok(self.acknowledge(false)?)
    }

    /// The stream is not read while the shards or the disk are behind, so the primary keeps it.
    /// Nor is it during CLIENT PAUSE, or during a shutdown, which this server's own replicas must
    /// be able to catch up with.
    fn await_room(&mut self, applier: &mut Applier) -> Result<(), Fault> {
        while applier.is_full() {
            self.await_batch(applier)?;
        }
        let must_wait = |replication: &'static Replication| {
            let conditions = replication.gate.conditions();
            conditions.contains(Conditions::SNAPSHOT_BEHIND)
                || replication.gate.is_paused_for(PauseReason::Shutdown)
                || replication.gate.is_paused_for(PauseReason::Client)
                || conditions.contains(Conditions::AOF_FAILED)
                    && !replication
                        .config
                        .get()
                        .replication
                        .ignore_disk_write_errors
        };
        while must_wait(self.replication) && self.link.rest(DISK_PAUSE) {
            self.link.check()?;
            self.acknowledge(false)?;
        }
        Ok(())
    }

    fn acknowledge(&mut self, is_asked: bool) -> io::Result<()> {
        let state = self.replication.state.lock();
        let (offset, stored) = (
            state.history.offset(),
            state.stored_offset(self.replication),
        );
        drop(state);
        if !is_asked && stored <= self.stored && !self.wire.is_heartbeat_due() {
            return Ok(());
        }
        self.stored = stored;
        let mut words = vec!["REPLCONF".into(), "ACK".into(), offset.to_string()];
        words.extend(stored.iter().flat_map(|at| ["FACK".into(), at.to_string()]));
        self.wire.send(&words)
    }
}
