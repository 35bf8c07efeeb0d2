//! The thread that carries out MIGRATE, one at a time.
//!
//! No shard waits for the target. Instead, the commands that could see or change the keys wait at
//! the gate from before the keys are read until they are removed.

use std::collections::BTreeSet;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::RwLock;
use tessera_protocol::{encode_request, slot};
use tessera_shard::{Args, Caller, CommandError, CommandResult, Flags, OwnedArgs};

use crate::cluster::redirect;
use crate::commands::{Action, Entry, Promise, internal};
use crate::gate::Conditions;
use crate::net::peer::{Failure, Peer};
use crate::order::News;
use crate::server::Server;
use crate::session::Errand;

/// The connection to the last target is closed after this long without a transfer.
const KEEP_OPEN: Duration = Duration::from_secs(10);

pub(crate) struct Transfer {
    pub(crate) target: (String, u16),
    pub(crate) target_database: i64,
    pub(crate) timeout: Duration,
    /// The arguments of AUTH, if any.
    pub(crate) credentials: Vec<Vec<u8>>,
    pub(crate) caller: Caller,
    pub(crate) keys: OwnedArgs,
    pub(crate) copy: bool,
    pub(crate) replace: bool,
}

type Job = (Transfer, Promise);

pub(crate) struct Migrations {
    /// A connection adds to it only when it has its last reply.
    queue: (Sender<Job>, Receiver<Job>),
    /// The slots of the keys that are on their way.
    slots: RwLock<BTreeSet<u16>>,
}

impl Default for Migrations {
    fn default() -> Self {
        let (queue, slots) = (crossbeam_channel::unbounded(), RwLock::default());
        Self { queue, slots }
    }
}

impl Migrations {
    pub(crate) fn submit(&self, transfer: Transfer, promise: Promise) {
        (self.queue.0.send((transfer, promise))).expect("the receiver is alive");
    }

    /// Whether a command must wait while keys are on their way.
    #[cold]
    pub(crate) fn holds(&self, entry: &Entry, args: Args, is_cluster: bool) -> bool {
        let keys = redirect::keys(entry, args);
        // Outside a cluster, a write to any key can wake a client that then writes to these.
        let reaches_any =
            entry.command.flags.contains(Flags::WRITE) && (keys.is_empty() || !is_cluster);
        let slots = self.slots.read();
        reaches_any
            || matches!(entry.command.handler, Action::Exec | Action::Script(_))
            || keys.into_iter().any(|key| slots.contains(&slot(key)))
    }

    pub(crate) fn run(&self, server: &Server) {
        let (mut kept, mut credentials) = (None::<Peer>, Vec::new());
        loop {
            let next = match kept {
                Some(_) => self.queue.1.recv_timeout(KEEP_OPEN).ok(),
                None => self.queue.1.recv().ok(),
            };
            let Some((transfer, promise)) = next else {
                kept = None;
                continue;
            };
            let (host, port) = transfer.target.clone();
            // A connection stays logged in, so it serves only the same credentials again.
            kept.take_if(|peer| {
                peer.address != transfer.target || credentials != transfer.credentials
            });
            credentials.clone_from(&transfer.credentials);
            let peer = kept.get_or_insert_with(|| Peer::new(host, port));
            let outcome = transfer.greet(server, peer).and_then(|()| {
                *self.slots.write() = transfer.keys.args().map(slot).collect();
                server.set_conditions(Conditions::MIGRATING, true);
                await_publication(server);
                let outcome = transfer.carry_out(server, peer);
                server.set_conditions(Conditions::MIGRATING, false);
                outcome
            });
            promise.keep(server, |reply| outcome.map(|status| reply.status(status)));
        }
    }
}

impl From<Failure> for CommandError {
    fn from(failure: Failure) -> Self {
        tracing::debug!("MIGRATE failed: {}", failure.cause);
        Self::Message(match failure.was_reading {
            true => "IOERR error or timeout reading to target instance",
            false => "IOERR error or timeout writing to target instance",
        })
    }
}

impl Transfer {
    /// Sends requests, and adds to `accepted` whether each succeeded.
    fn send(
        &self,
        server: &Server,
        peer: &mut Peer,
        (requests, count): (&[u8], usize),
        accepted: &mut Vec<bool>,
    ) -> Result<CommandResult, Failure> {
        let mut outcome = Ok(());
        peer.exchange(&server.config(), self.timeout, requests, count, |reply| {
            accepted.push(reply.is_ok());
            if let (Ok(()), Err(text)) = (&outcome, reply) {
                let before = "ERR Target instance replied with error: ";
                outcome = Err(CommandError::echoing(before, text, ""));
            }
        })?;
        Ok(outcome)
    }

    /// Nothing is held yet, so a target that cannot be reached delays no other client.
    fn greet(&self, server: &Server, peer: &mut Peer) -> CommandResult {
        let mut requests = Vec::new();
        if !self.credentials.is_empty() {
            encode_request(
                &mut requests,
                &[&[b"AUTH".to_vec()], &self.credentials[..]].concat(),
            );
        }
        encode_request(
            &mut requests,
            &["SELECT", &self.target_database.to_string()],
        );
        let count = 1 + usize::from(!self.credentials.is_empty());
        let was_kept = peer.is_kept();
        let mut attempt = || self.send(server, peer, (&requests, count), &mut Vec::new());
        match attempt() {
            // The target may close an idle connection at any moment, and a greeting is safe to repeat.
            Err(failure) if was_kept && !failure.is_timeout() => attempt()?,
            outcome => outcome?,
        }
    }

    fn carry_out(&self, server: &Server, peer: &mut Peer) -> CommandResult<&'static str> {
        let mut requests = Vec::new();
        let sent: Vec<&[u8]> = server.with_all_shards(|db| {
            db.set_caller(self.caller);
            let keys = self.keys.args();
            keys.filter(|key| db.export(key, self.replace, &mut requests))
                .collect()
        });
        if sent.is_empty() {
            return Ok("NOKEY");
        }
        let mut accepted = Vec::new();
        let outcome = self.send(server, peer, (&requests, sent.len()), &mut accepted);
        let taken = sent
            .into_iter()
            .zip(accepted)
            .filter(|(_, is_taken)| *is_taken);
        let removal = Errand {
            entry: &internal::REMOVE_EXPORTED,
            database: self.caller.database,
            args: taken.map(|(key, _)| key).collect(),
        };
        if !self.copy && !removal.args.args().is_empty() {
            server.stations[0].tell(News::Errand(removal));
            await_publication(server);
        }
        outcome?.map(|()| "OK")
    }
}

/// Returns when all that the cores have dispatched has its place in the order.
fn await_publication(server: &Server) {
    let (done, is_done) = crossbeam_channel::bounded(1);
    server.fence(move |_| _ = done.send(()));
    is_done.recv().expect("every core passes a fence");
}
