//! Changes of role.
//!
//! Each is a mark in the order. Batches that are published after it have the new role's rules,
//! whenever they were dispatched, and the history changes when the journal reaches it.

use std::io;
use std::sync::Arc;

use super::Replication;
use super::link::{Intent, Link, Phase, Status};
use crate::client::{Conditions, PauseReason};
use crate::config::replication::{HostPort, Primary};
use crate::order::Promise;
use crate::persistence::position::Position;
use crate::service;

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
    pub(super) fn review_gate(&self, replication: &'static Replication) {
        let (settings, link) = (&replication.config.get().replication, self.link.as_ref());
        let is_down = link.is_some_and(|link| link.status().phase != Phase::Connected);
        let is_read_only = link.is_some() && settings.read_only;
        replication.gate.set(Conditions::READ_ONLY, is_read_only);
        replication.gate.set(Conditions::REPLICA, link.is_some());
        (replication.gate).set(Conditions::STALE, is_down && !settings.serve_stale_data);
    }

    pub(super) fn follow(
        &mut self,
        replication: &'static Replication,
        primary: HostPort,
        intent: Intent,
        promise: Option<Promise>,
    ) -> io::Result<()> {
        self.last_link += 1;
        let number = self.last_link;
        let link = Arc::new(Link::new(number, primary, intent));
        // The thread begins by taking the role's lock, and so after the mark.
        let own = link.clone();
        replication.spawn("repl-link", move |replication| {
            own.run(replication, promise)
        })?;
        tracing::info!("Connecting to MASTER {}", link.name());
        self.replace_link(replication, Some(link));
        self.review_gate(replication);
        replication.shift(
            |mode| (mode.link, mode.is_streaming) = (Some(number), true),
            move |replication| {
                let state = &mut *replication.state.lock();
                state.history.follow(number);
                state.review_quorum(replication);
                replication.alarm.notify_one();
            },
        );
        Ok(())
    }

    pub(super) fn promote(&mut self, replication: &'static Replication) {
        if self.link.is_none() {
            return;
        }
        self.replace_link(replication, None);
        replication.shift(
            |mode| mode.link = None,
            |replication| {
                let state = &mut *replication.state.lock();
                state.history.lead();
                state.dismiss_replicas(replication);
                state.review_quorum(replication);
                replication.gate.set(Conditions::DIVERGED, false);
            },
        );
        self.review_gate(replication);
        tracing::info!("MASTER MODE enabled");
    }

    fn replace_link(&mut self, replication: &'static Replication, link: Option<Arc<Link>>) {
        service::set_role(link.is_some());
        // A cluster keeps its roles in etcd, and the setting would stop the next start.
        if !replication.config.get().keyspace.cluster_enabled {
            replication
                .config
                .set_replicaof(Primary(link.as_ref().map(|link| link.primary.clone())));
        }
        if let Some(old) = std::mem::replace(&mut self.link, link) {
            old.cancel(replication);
        }
    }

    pub(super) fn end_failover(&mut self, replication: &'static Replication) {
        if std::mem::take(&mut self.failover) != FailoverState::None {
            replication.gate.unpause(PauseReason::Failover);
        }
    }
}

/// Makes this server a replica of another. It waits for nothing: no client's write that is
/// published after it returns takes effect, and blocked clients are released soon after, which
/// `promise` is kept for. It may be called on any thread, even one that holds shards.
pub(crate) fn follow(
    replication: &'static Replication,
    primary: HostPort,
    promise: Option<Promise>,
) -> io::Result<()> {
    let role = &mut *replication.role.lock();
    // Going on from the backlog would only meet the same command again.
    let is_retry = |link: &Arc<Link>| link.primary == primary && link.status().fault.is_some();
    let intent = match role.link.as_ref().is_some_and(is_retry) {
        true => Intent::StartOver,
        false => Intent::Continue,
    };
    role.follow(replication, primary, intent, promise)
}

/// Makes this server a primary, unless it is one. Nothing of the old primary's is published after
/// it returns. As `follow`, it waits for nothing.
pub(crate) fn promote(replication: &'static Replication) {
    replication.role.lock().promote(replication);
}

impl Replication {
    /// The primary and the state of the link to it, on a replica.
    pub(crate) fn primary(&self) -> Option<(HostPort, Status)> {
        let role = self.role.lock();
        (role.link.as_ref()).map(|link| (link.primary.clone(), link.status()))
    }

    pub(crate) fn failover_state(&self) -> FailoverState {
        self.role.lock().failover
    }
}

pub(super) fn start_at(replication: &'static Replication, position: Position) {
    replication.shift(
        |mode| mode.is_streaming = true,
        |replication| {
            let state = &mut *replication.state.lock();
            state.history.restore(position, state.is_in_cluster);
            replication.alarm.notify_one();
        },
    );
}

/// Has every later id begin with these hex digits. A primary whose id lacks them takes a new one, as
/// at a promotion. It waits for nothing.
pub(crate) fn set_id_prefix(replication: &'static Replication, prefix: &str) {
    let prefix = prefix.to_owned();
    replication.note(move |replication| {
        let state = &mut *replication.state.lock();
        if state.history.set_prefix(prefix) {
            state.dismiss_replicas(replication);
        }
    });
}

/// The id and offset of the data in memory, as far as the journal has come, if any stream gives it.
/// A replica that has freed its data for a snapshot counts as holding that snapshot.
pub(crate) fn position(replication: &'static Replication) -> Option<(String, u64)> {
    let has_diverged = replication.gate.conditions().contains(Conditions::DIVERGED);
    let history = &replication.state.lock().history;
    let own = history.rank().filter(|_| !has_diverged);
    (own.map(|(id, offset)| (id.into(), offset))).or_else(|| history.incoming.clone())
}

/// While `is_kept`, a primary records its changes as if it had a replica.
pub(crate) fn keep_history(replication: &'static Replication, is_kept: bool) {
    let mut state = replication.state.lock();
    state.is_history_kept = is_kept;
    if is_kept && state.history.is_blank {
        drop(state);
        replication.shift(
            |mode| mode.is_streaming = true,
            |replication| _ = replication.state.lock().history.cut(),
        );
    }
}

pub(super) fn forget_history(replication: &'static Replication) {
    replication.note(|replication| {
        let state = &mut *replication.state.lock();
        state.history.forget();
        state.dismiss_replicas(replication);
    });
    if let Some(link) = &replication.role.lock().link {
        link.hang_up(replication);
    }
}

/// Stops recording for replicas, on a primary that has had none for long.
pub(super) fn end_history(replication: &'static Replication) {
    let role = replication.role.lock();
    if role.link.is_none() {
        tracing::info!("Replication backlog freed, after repl-backlog-ttl without replicas");
        replication.shift(
            |mode| mode.is_streaming = false,
            |replication| {
                let state = &mut *replication.state.lock();
                state.history.is_active = false;
                state.history.forget();
                state.dismiss_replicas(replication);
            },
        );
    }
}
