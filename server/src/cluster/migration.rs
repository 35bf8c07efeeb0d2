//! The thread that carries out MIGRATE, one at a time.
//!
//! No shard waits for the target. Instead, the commands that could see or change the keys wait at
//! the gate from before the keys are read until they are removed.
//!
//! Between the nodes of a cluster, the keys are removed only when the target's heirs have them, and
//! the commands wait until this node's heirs have the removal. So no failover undoes half of a move.

use std::collections::BTreeSet;
use std::sync::Once;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::RwLock;
use tessera_protocol::{encode_request, slot};
use tessera_shard::{Args, Caller, CommandError, CommandResult, Flags, OwnedArgs};

use super::{Cluster, moves};
use crate::client::{Conditions, InternalCommand};
use crate::command::{Action, Entry, internal, slots};
use crate::net::peer::{Failure, Peer};
use crate::order::Promise;

/// The connection to the last target is closed after this long without a transfer.
const KEEP_OPEN: Duration = Duration::from_secs(10);
/// A target closes no connection for being idle so briefly.
const FRESH: Duration = Duration::from_millis(100);
/// How long commands are held for this node's heirs. After that only the slot's writes are kept out.
const HOLD_FOR_HEIRS: Duration = Duration::from_secs(3);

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

/// The connection to the last target.
struct Link {
    peer: Peer,
    /// It stays logged in, so it serves only the same credentials again.
    credentials: Vec<Vec<u8>>,
    /// The last change of the topology that the target has been told of.
    stamp: u64,
    /// The last transfer has announced the next, for this slot and database, at this time.
    announced: Option<(u16, i64, Instant)>,
}

pub(crate) struct Migrations {
    /// A connection adds to it only when it has its last reply.
    queue: (Sender<Job>, Receiver<Job>),
    /// The slots of the keys that are on their way.
    slots: RwLock<BTreeSet<u16>>,
    /// The transfers that are queued or under way, and the removals of barred keys.
    work: AtomicUsize,
}

/// Migrations are not idle while there is one.
pub(crate) struct Work<'a>(&'a AtomicUsize);

impl Drop for Work<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Default for Migrations {
    fn default() -> Self {
        let (queue, slots) = (crossbeam_channel::unbounded(), RwLock::default());
        let work = AtomicUsize::new(0);
        Self { queue, slots, work }
    }
}

impl Migrations {
    pub(crate) fn submit(&self, transfer: Transfer, promise: Promise) {
        self.work.fetch_add(1, SeqCst);
        (self.queue.0.send((transfer, promise))).expect("the receiver is alive");
    }

    /// Whether no move has keys to remove. Once writes are paused and all that were let in have run,
    /// that stays so.
    pub(crate) fn is_idle(&self) -> bool {
        self.work.load(SeqCst) == 0
    }

    pub(crate) fn begin_work(&self) -> Work<'_> {
        self.work.fetch_add(1, SeqCst);
        Work(&self.work)
    }

    /// Whether a command must wait while keys are on their way.
    #[cold]
    pub(crate) fn holds(&self, entry: &Entry, args: Args, is_cluster: bool) -> bool {
        let keys = slots::keys(entry, args);
        // Outside a cluster, a write to any key can wake a client that then writes to these.
        let reaches_any =
            entry.command.flags.contains(Flags::WRITE) && (keys.is_empty() || !is_cluster);
        let slots = self.slots.read();
        reaches_any
            || matches!(entry.command.handler, Action::Exec | Action::Script(_))
            || keys.into_iter().any(|key| slots.contains(&slot(key)))
    }

    pub(crate) fn run(&self, cluster: &'static Cluster) {
        let mut kept = None::<Link>;
        loop {
            let next = match kept {
                Some(_) => self.queue.1.recv_timeout(KEEP_OPEN).ok(),
                None => self.queue.1.recv().ok(),
            };
            let Some((transfer, promise)) = next else {
                kept = None;
                continue;
            };
            let _work = Work(&self.work);
            let (host, port) = transfer.target.clone();
            kept.take_if(|link| {
                link.peer.address != transfer.target || link.credentials != transfer.credentials
            });
            let link = kept.get_or_insert_with(|| Link {
                peer: Peer::new(host, port),
                credentials: transfer.credentials.clone(),
                stamp: 0,
                announced: None,
            });
            let outcome = transfer.prepare(cluster, link).and_then(|is_guarded| {
                *self.slots.write() = transfer.keys.args().map(slot).collect();
                cluster.gate.set(Conditions::MIGRATING, true);
                cluster.order.await_publication();
                let outcome = transfer.carry_out(cluster, link, is_guarded);
                cluster.gate.set(Conditions::MIGRATING, false);
                outcome
            });
            promise.keep(|reply| outcome.map(|status| reply.status(status)));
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

/// The target's replies in their order, each with the text of its error.
type Replies = Vec<Result<(), Vec<u8>>>;

fn first_error(replies: &[Result<(), Vec<u8>>]) -> CommandResult {
    match replies.iter().find_map(|reply| reply.as_ref().err()) {
        Some(text) => {
            let before = "ERR Target instance replied with error: ";
            Err(CommandError::echoing(before, text, ""))
        }
        None => Ok(()),
    }
}

fn send(peer: &mut Peer, requests: &[u8], count: usize) -> (Replies, Result<(), Failure>) {
    let mut replies = Vec::new();
    let outcome = peer.go_on(requests, count, |reply| {
        replies.push(reply.map(drop).map_err(Vec::from));
    });
    (replies, outcome)
}

fn begin(requests: &mut Vec<u8>, slot: u16) {
    let words = ["CLUSTER", "TRANSFER", "BEGIN", &slot.to_string()];
    encode_request(requests, &words);
}

impl Transfer {
    /// In cluster mode, the one slot of the keys.
    fn slot(&self, cluster: &'static Cluster) -> Option<u16> {
        let key = self.keys.args().get(0)?;
        (cluster.config.get().keyspace.cluster_enabled).then(|| slot(key))
    }

    /// Nothing is held yet, so a target that cannot be reached delays no other client. Tells whether
    /// the transfer is guarded: the target will confirm the keys, and can be asked for them later.
    fn prepare(&self, cluster: &'static Cluster, link: &mut Link) -> CommandResult<bool> {
        let announced = link.announced.take();
        let Some(slot) = self.slot(cluster) else {
            return self.greet(cluster, link, None);
        };
        moves::await_certainty(cluster, slot, self.timeout)?;
        let is_announced = announced.is_some_and(|(announced, database, at)| {
            (announced, database) == (slot, self.target_database) && at.elapsed() < FRESH
        }) && !self.copy
            && link.stamp == cluster.view()?.stamp()
            && !link.peer.reach(&cluster.config.get(), self.timeout)?;
        let is_guarded =
            is_announced || self.greet(cluster, link, Some(slot).filter(|_| !self.copy))?;
        // A successor starts after this, so what it asks the target ends this connection.
        moves::check_service(cluster)?;
        moves::await_certainty(cluster, slot, Duration::ZERO)?;
        Ok(is_guarded)
    }

    /// Tells whether the target has taken note of the slot.
    fn greet(
        &self,
        cluster: &'static Cluster,
        Link { peer, stamp, .. }: &mut Link,
        slot: Option<u16>,
    ) -> CommandResult<bool> {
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
        let required = 1 + usize::from(!self.credentials.is_empty());
        let mut count = required;
        if let Some(slot) = slot {
            // The client may have made a change here a moment ago, which gives the target the slot.
            let view = cluster.view()?;
            if std::mem::replace(stamp, view.stamp()) != *stamp {
                let (group, patience) = (view.myself.group, self.timeout.as_millis() / 2);
                let text = format!("CLUSTER TRANSFER AWAIT {group} {stamp} {patience}");
                encode_request(&mut requests, &Vec::from_iter(text.split(' ')));
                count += 1;
            }
            begin(&mut requests, slot);
            count += 1;
        }
        let was_kept = peer.is_kept();
        let mut attempt = || {
            peer.connect(&cluster.config.get(), self.timeout)?;
            let (replies, outcome) = send(peer, &requests, count);
            outcome.map(|()| replies)
        };
        let replies = match attempt() {
            // The target may close an idle connection at any moment, and a greeting is safe to repeat.
            Err(failure) if was_kept && !failure.is_timeout() => attempt()?,
            outcome => outcome?,
        };
        first_error(&replies[..required])?;
        match &replies[required.max(count - 1)..] {
            [] => Ok(false),
            // It lacks the command, or is no node of a cluster.
            [Err(text)] if text.starts_with(b"ERR ") => Ok(false),
            [Err(text)] if text.starts_with(b"NOPERM ") => {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| tracing::warn!(
                    "MIGRATE's user needs +cluster|transfer at the target, or a failover may lose the keys that it moves"
                ));
                Ok(false)
            }
            reply => first_error(reply).map(|()| true),
        }
    }

    fn carry_out(
        &self,
        cluster: &'static Cluster,
        link: &mut Link,
        is_guarded: bool,
    ) -> CommandResult<&'static str> {
        let (mut requests, mut unfinished) = (Vec::new(), self.slot(cluster));
        let sent: OwnedArgs = cluster.order.with_all_shards(|db| {
            db.set_caller(self.caller);
            let keys = db.with_partners(self.keys.args());
            unfinished.take_if(|slot| !is_guarded || db.count_in_slot(*slot) <= keys.args().len());
            (keys.args())
                .filter(|key| db.export(key, self.replace, &mut requests))
                .collect()
        });
        let sent = Vec::from_iter(sent.args());
        if sent.is_empty() {
            return Ok("NOKEY");
        } else if is_guarded {
            encode_request(&mut requests, &["CLUSTER", "TRANSFER", "CONFIRM"]);
        }
        // That spares the slot's next transfer a round trip.
        unfinished.inspect(|slot| begin(&mut requests, *slot));
        let count = sent.len() + usize::from(is_guarded);
        let further = usize::from(unfinished.is_some());
        let (mut replies, outcome) = send(&mut link.peer, &requests, count + further);
        let is_announced = replies.get(count).is_some_and(Result::is_ok);
        replies.truncate(count);
        let taken = sent.iter().zip(&replies).filter(|(_, reply)| reply.is_ok());
        let taken: OwnedArgs = taken.map(|(key, _)| key).collect();
        let is_certain = match replies.get(sent.len()) {
            _ if self.copy => true,
            None if is_guarded => false,
            _ if taken.args().is_empty() => true,
            Some(Err(_)) => false,
            _ => self.remove(cluster, taken),
        };
        if let Some(slot) = self.slot(cluster).filter(|_| !is_certain) {
            moves::doubt(cluster, slot);
        }
        link.announced = (unfinished.filter(|_| is_announced && is_certain))
            .map(|slot| (slot, self.target_database, Instant::now()));
        outcome?;
        first_error(&replies).map(|()| "OK")
    }

    /// Tells whether every heir has the removal.
    fn remove(&self, cluster: &'static Cluster, keys: OwnedArgs) -> bool {
        cluster.order.run_internal(InternalCommand {
            entry: &internal::REMOVE_EXPORTED,
            database: self.caller.database,
            args: keys,
        });
        cluster.order.await_internal();
        let deadline = Instant::now() + self.timeout.min(HOLD_FOR_HEIRS);
        self.slot(cluster).is_none()
            || moves::needs_no_confirmation(cluster)
            || moves::await_heirs(cluster, || Instant::now() >= deadline).is_ok()
    }
}
