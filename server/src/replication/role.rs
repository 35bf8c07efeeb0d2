//! Changes of role.
//!
//! Each is a mark in the order. Batches that are published after it have the new role's terms,
//! whenever they were dispatched, and the history changes when the journal reaches it.

use std::io;
use std::sync::Arc;

use super::history::Position;
use super::link::{Intent, Link, Phase, Status};
use super::{Address, Replication};
use crate::commands::Promise;
use crate::config::replication::Primary;
use crate::gate::Conditions;
use crate::pause::Purpose;
use crate::server::Server;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum FailoverState {
    #[default]
    None,
    WaitingForSync,
    InProgress,
}

#[derive(Default)]
pub(super) struct Role {
    /// Present on a replica.
    pub(super) link: Option<Arc<Link>>,
    last_link: u64,
    pub(super) failover: FailoverState,
    pub(super) last_failover: u64,
}

impl Role {
    pub(super) fn review_gate(&self, server: &Server) {
        let (settings, link) = (&server.config().replication, self.link.as_ref());
        let is_down = link.is_some_and(|link| link.status().phase != Phase::Connected);
        let is_read_only = link.is_some() && settings.read_only;
        server.gate.set(Conditions::READ_ONLY, is_read_only);
        server.gate.set(Conditions::REPLICA, link.is_some());
        (server.gate).set(Conditions::STALE, is_down && !settings.serve_stale_data);
    }

    pub(super) fn follow(
        &mut self,
        server: &Server,
        primary: Address,
        intent: Intent,
        promise: Option<Promise>,
    ) -> io::Result<()> {
        self.last_link += 1;
        let number = self.last_link;
        let link = Arc::new(Link::new(number, primary, intent));
        // The thread begins by taking the role's lock, and so after the mark.
        let own = link.clone();
        (server.replication).spawn("repl-link", move |server| own.run(server, promise))?;
        tracing::info!("Connecting to MASTER {}", link.name());
        self.replace_link(server, Some(link));
        self.review_gate(server);
        server.shift(
            |regime| (regime.link, regime.is_streaming) = (Some(number), true),
            move |server| {
                let state = &mut *server.replication.state.lock();
                state.history.follow(number);
                state.review_quorum(server);
                server.replication.alarm.notify_one();
            },
        );
        Ok(())
    }

    pub(super) fn promote(&mut self, server: &Server) {
        if self.link.is_none() {
            return;
        }
        self.replace_link(server, None);
        server.shift(
            |regime| regime.link = None,
            |server| {
                let state = &mut *server.replication.state.lock();
                state.history.lead();
                state.dismiss_replicas(server);
                state.review_quorum(server);
                server.gate.set(Conditions::DIVERGED, false);
            },
        );
        self.review_gate(server);
        tracing::info!("MASTER MODE enabled");
    }

    fn replace_link(&mut self, server: &Server, link: Option<Arc<Link>>) {
        // A cluster keeps its roles in etcd, and the setting would stop the next start.
        if !server.config().keyspace.cluster_enabled {
            server.set_replicaof(Primary(link.as_ref().map(|link| link.primary.clone())));
        }
        if let Some(old) = std::mem::replace(&mut self.link, link) {
            old.cancel(server);
        }
    }

    pub(super) fn end_failover(&mut self, server: &Server) {
        if std::mem::take(&mut self.failover) != FailoverState::None {
            server.unpause(Purpose::Failover);
        }
    }
}

/// Makes this server a replica of another. It waits for nothing: no client's write that is
/// published after it returns takes effect, and blocked clients are released soon after, which
/// `promise` is kept for. It may be called on any thread, even one that holds shards.
pub(crate) fn follow(
    server: &Server,
    primary: Address,
    promise: Option<Promise>,
) -> io::Result<()> {
    let role = &mut *server.replication.role.lock();
    // Going on from the backlog would only meet the same command again.
    let is_retry = |link: &Arc<Link>| link.primary == primary && link.status().fault.is_some();
    let intent = match role.link.as_ref().is_some_and(is_retry) {
        true => Intent::StartOver,
        false => Intent::Continue,
    };
    role.follow(server, primary, intent, promise)
}

/// Makes this server a primary, unless it is one. Nothing of the old primary's is published after
/// it returns. As `follow`, it waits for nothing.
pub(crate) fn promote(server: &Server) {
    server.replication.role.lock().promote(server);
}

impl Replication {
    /// The primary and the state of the link to it, on a replica.
    pub(crate) fn primary(&self) -> Option<(Address, Status)> {
        let role = self.role.lock();
        (role.link.as_ref()).map(|link| (link.primary.clone(), link.status()))
    }

    pub(crate) fn failover_state(&self) -> FailoverState {
        self.role.lock().failover
    }
}

/// Takes up the history of the snapshot that the server is about to start from.
pub(crate) fn restore(server: &Server, fields: &[(Vec<u8>, Vec<u8>)]) {
    if let Some(position) = Position::of_snapshot(fields, server.config().keyspace.databases) {
        start_at(server, position);
    }
}

/// The same for an append-only file, which may hold more than its last annotation tells.
pub(crate) fn restore_rank(server: &Server, (id, offset): (String, u64)) {
    start_at(server, Position::ranking_as((&id, offset)));
}

fn start_at(server: &Server, position: Position) {
    server.shift(
        |regime| regime.is_streaming = true,
        |server| {
            let state = &mut *server.replication.state.lock();
            state.history.restore(position, state.is_in_cluster);
            server.replication.alarm.notify_one();
        },
    );
}

/// Has every later id begin with these hex digits. A primary whose id lacks them takes a new one, as
/// at a promotion. It waits for nothing.
pub(crate) fn set_id_prefix(server: &Server, prefix: &str) {
    let prefix = prefix.to_owned();
    server.note(move |server| {
        let state = &mut *server.replication.state.lock();
        if state.history.set_prefix(prefix) {
            state.dismiss_replicas(server);
        }
    });
}

/// The id and offset of the data in memory, as far as the journal has come, if any stream gives it.
/// A replica that has freed its data for a snapshot counts as holding that snapshot.
pub(crate) fn position(server: &Server) -> Option<(String, u64)> {
    let has_diverged = server.gate.conditions().contains(Conditions::DIVERGED);
    let history = &server.replication.state.lock().history;
    let own = history.rank().filter(|_| !has_diverged);
    (own.map(|(id, offset)| (id.into(), offset))).or_else(|| history.incoming.clone())
}

/// While `is_kept`, a primary records its changes as if it had a replica.
pub(crate) fn keep_history(server: &Server, is_kept: bool) {
    let mut state = server.replication.state.lock();
    state.is_history_kept = is_kept;
    if is_kept && state.history.is_blank {
        drop(state);
        server.shift(
            |regime| regime.is_streaming = true,
            |server| _ = server.replication.state.lock().history.cut(),
        );
    }
}

/// The data has been replaced behind the journal's back, so full syncs must follow on both sides.
pub(crate) fn forget_history(server: &Server) {
    server.note(|server| {
        let state = &mut *server.replication.state.lock();
        state.history.forget();
        state.dismiss_replicas(server);
    });
    if let Some(link) = &server.replication.role.lock().link {
        link.hang_up(server);
    }
}

/// Stops recording for replicas, on a primary that has had none for long.
pub(super) fn end_history(server: &Server) {
    let role = server.replication.role.lock();
    if role.link.is_none() {
        tracing::info!("Replication backlog freed, after repl-backlog-ttl without replicas");
        server.shift(
            |regime| regime.is_streaming = false,
            |server| {
                let state = &mut *server.replication.state.lock();
                state.history.is_active = false;
                state.history.forget();
                state.dismiss_replicas(server);
            },
        );
    }
}
