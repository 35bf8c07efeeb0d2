//! A replica's link to its primary. Each has a thread, which connects again until the link is
//! replaced, or until the primary sends what this server cannot apply.

mod attempt;
mod full_sync;

use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tessera_shard::ClientId;

use self::attempt::Fault;
use super::Replication;
use super::role::FailoverState;
use crate::client::{Client, Conditions, Endpoints};
use crate::config::replication::HostPort;
use crate::host::process::clock_millis;
use crate::order::{Notice, Promise};

/// The pause between attempts doubles from the first to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(1)];
const UNBLOCKED: &str =
    "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)";

/// What a link asks for at first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Intent {
    Continue,
    StartOver,
    /// That the other server, a replica until now, take over.
    HandOver,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Down,
    Handshake,
    Sync,
    Connected,
}

#[derive(Clone, Default)]
pub(crate) struct Status {
    pub(crate) phase: Phase,
    pub(crate) heard_at: Option<Instant>,
    /// When the link last came up or went down. Absent if the data has not come through it.
    pub(crate) changed_at: Option<Instant>,
    /// The primary's offset when the link first resumed. Data from before the link may be behind
    /// what this server once acknowledged, until it gets there.
    pub(crate) catch_up_offset: u64,
    pub(crate) attempts: u64,
    /// Why the link has stopped for good.
    pub(crate) fault: Option<String>,
}

#[derive(Default)]
struct Shared {
    status: Status,
    socket: Option<TcpStream>,
    /// Its entry in CLIENT LIST, while it is up.
    client: Option<Arc<Client>>,
    is_cancelled: bool,
    /// Why the last snapshot could not be stored. The next does without the disk.
    disk_failure: Option<io::Error>,
}

pub(super) struct Link {
    /// The order takes a stream's batches only from the latest link.
    number: u64,
    pub(super) primary: HostPort,
    intent: Intent,
    shared: Mutex<Shared>,
    cancellation: Condvar,
}

impl Link {
    pub(super) fn new(number: u64, primary: HostPort, intent: Intent) -> Self {
        Self {
            number,
            primary,
            intent,
            shared: Mutex::default(),
            cancellation: Condvar::new(),
        }
    }

    pub(super) fn name(&self) -> String {
        format!("{}:{}", self.primary.0.escape_debug(), self.primary.1)
    }

    pub(super) fn status(&self) -> Status {
        self.shared.lock().status.clone()
    }

    pub(super) fn run(&self, replication: &'static Replication, promise: Option<Promise>) {
        drop(replication.role.lock());
        release_blocked_clients(replication);
        if let Some(promise) = promise {
            promise.keep(|reply| {
                reply.ok();
                Ok(())
            });
        }
        while replication.gate.conditions().contains(Conditions::LOADING) && self.rest(PAUSES[0]) {}
        let (mut intent, mut pause, mut last_cause) = (self.intent, Duration::ZERO, String::new());
        while self.rest(pause) {
            let began = Instant::now();
            self.shared.lock().status.attempts += 1;
            let Err(fault) = attempt::run(replication, self, &mut intent);
            let was_up = self.status().changed_at.is_some_and(|at| at >= began);
            let cause = match fault {
                _ if self.shared.lock().is_cancelled => break,
                Fault::Broken(error) => error.to_string(),
                Fault::Fatal(cause) => return self.stop(replication, cause),
            };
            self.go_down(replication);
            if was_up || cause != last_cause {
                tracing::warn!("The link to MASTER {} is down: {cause}", self.name());
            }
            if intent == Intent::HandOver {
                self.end_failover(replication, false);
            }
            let last_pause = if was_up { Duration::ZERO } else { pause };
            (pause, last_cause) = ((last_pause * 2).clamp(PAUSES[0], PAUSES[1]), cause);
        }
        self.hang_up(replication);
    }

    fn stop(&self, replication: &'static Replication, cause: String) {
        let name = self.name();
        tracing::error!("Stopped replicating {name}: {cause}. REPLICAOF starts over.");
        self.shared.lock().status.fault = Some(cause);
        self.go_down(replication);
    }

    /// Tells whether the link is still wanted.
    fn rest(&self, pause: Duration) -> bool {
        let mut shared = self.shared.lock();
        (self.cancellation).wait_while_for(&mut shared, |shared| !shared.is_cancelled, pause);
        !shared.is_cancelled
    }

    pub(super) fn cancel(&self, replication: &'static Replication) {
        self.shared.lock().is_cancelled = true;
        self.cancellation.notify_all();
        self.hang_up(replication);
    }

    pub(super) fn connected(&self, socket: &TcpStream) -> io::Result<()> {
        let mut shared = self.shared.lock();
        if shared.is_cancelled {
            return Err(io::ErrorKind::NotConnected.into());
        }
        (shared.socket, shared.status.phase) = (Some(socket.try_clone()?), Phase::Handshake);
        Ok(())
    }

    /// Fails once the connection has been hung up.
    fn check(&self) -> io::Result<()> {
        let is_open = self.shared.lock().socket.is_some();
        (is_open.then_some(())).ok_or_else(|| io::Error::other("the connection was killed"))
    }

    fn resume(&self, primarys_offset: u64) {
        let status = &mut self.shared.lock().status;
        if status.changed_at.is_none() {
            status.catch_up_offset = primarys_offset;
        }
    }

    fn begin_sync(&self) {
        let mut shared = self.shared.lock();
        if shared.socket.is_some() {
            shared.status.phase = Phase::Sync;
        }
    }

    fn come_up(&self, replication: &'static Replication) -> io::Result<Arc<Client>> {
        let (role, mut shared) = (replication.role.lock(), self.shared.lock());
        let socket = shared.socket.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let endpoints = Endpoints {
            remote: socket.peer_addr()?.into(),
            local: socket.local_addr()?.into(),
            descriptor: std::os::fd::AsRawFd::as_raw_fd(socket),
        };
        let client = replication.clients.admit(endpoints, clock_millis());
        client.activity.lock().is_primary = true;
        shared.client = Some(client.clone());
        (shared.status.phase, shared.status.changed_at) = (Phase::Connected, Some(Instant::now()));
        drop(shared);
        role.review_gate(replication);
        Ok(client)
    }

    fn go_down(&self, replication: &'static Replication) {
        let role = replication.role.lock();
        self.hang_up(replication);
        role.review_gate(replication);
    }

    pub(super) fn heard(&self, len: usize, at: Instant) {
        let mut shared = self.shared.lock();
        shared.status.heard_at = Some(at);
        if let Some(client) = &shared.client {
            let mut activity = client.activity.lock();
            activity.last_active = clock_millis();
            activity.total_input_bytes += len as u64;
        }
    }

    /// Ends the connection. The thread makes another, unless the link is cancelled.
    pub(super) fn hang_up(&self, replication: &'static Replication) {
        let mut shared = self.shared.lock();
        if let Some(socket) = shared.socket.take() {
            // It fails only if the connection has ended already.
            _ = socket.shutdown(Shutdown::Both);
        }
        if let Some(client) = shared.client.take() {
            replication.clients.remove(client.id);
            shared.status.changed_at = Some(Instant::now());
        }
        shared.status.phase = Phase::Down;
    }

    pub(super) fn hang_up_if(&self, replication: &'static Replication, client: ClientId) {
        if (self.shared.lock().client.as_ref()).is_some_and(|own| own.id == client) {
            self.hang_up(replication);
        }
    }

    /// The other server has answered FAILOVER's request, or cannot be asked.
    fn end_failover(&self, replication: &'static Replication, has_taken_over: bool) {
        let role = &mut *replication.role.lock();
        if role.failover == FailoverState::InProgress && !self.shared.lock().is_cancelled {
            if !has_taken_over {
                tracing::warn!("FAILOVER to {} aborted", self.name());
                role.promote(replication);
            }
            role.end_failover(replication);
        }
    }
}

/// A blocked write must not be served by the primary's stream, and no wait for replicas means
/// anything now. As in Redis, these clients are disconnected after their error.
fn release_blocked_clients(replication: &'static Replication) {
    let mut clients = replication
        .order
        .with_all_shards(|db| db.cancel_all_waits(UNBLOCKED));
    clients.extend((replication.state.lock()).refuse_waits(UNBLOCKED, |_| true));
    for client in clients {
        replication.order.notify(client, Notice::Close);
    }
}
