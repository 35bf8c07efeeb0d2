//! FAILOVER and SHUTDOWN, which pause writes until replicas have caught up.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tessera_shard::{CommandError, CommandResult, Millis};

use super::link::Intent;
use super::role::FailoverState;
use super::{Replica, Replication, State};
use crate::client::{Extent, PauseReason};
use crate::config::replication::HostPort;

/// While there is one, the stream gets no pings.
struct Handover {
    replication: &'static Replication,
    /// The stream has all the writes that were let in.
    is_settled: Arc<AtomicBool>,
}

impl Handover {
    /// Writes must be paused already.
    fn begin(replication: &'static Replication) -> Self {
        replication.state.lock().handovers += 1;
        let is_settled = Arc::new(AtomicBool::new(false));
        let flag = is_settled.clone();
        replication.order.fence(move || {
            replication.note(move |replication| {
                let state = &mut *replication.state.lock();
                state.ask_replicas(replication);
                flag.store(true, Relaxed);
                replication.progress.notify_all();
            });
        });
        Self {
            replication,
            is_settled,
        }
    }

    /// Gives what `find` finds in the settled stream, unless the time is up or `is_over` holds first.
    fn wait<T>(
        &self,
        deadline: Option<Instant>,
        is_over: impl Fn() -> bool,
        find: impl Fn(&State) -> Option<T>,
    ) -> Option<T> {
        const LOOK_EVERY: Duration = Duration::from_millis(50);
        let replication = &self.replication;
        while !is_over() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let mut state = replication.state.lock();
            if let Some(found) = find(&state).filter(|_| self.is_settled.load(Relaxed)) {
                return Some(found);
            }
            replication.progress.wait_for(&mut state, LOOK_EVERY);
        }
        None
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        self.replication.state.lock().handovers -= 1;
    }
}

/// FAILOVER's options.
#[derive(Default)]
pub(crate) struct Failover {
    pub(crate) target: Option<(String, i64)>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) is_forced: bool,
}

impl Failover {
    fn check(&self, state: &State) -> Result<(), &'static str> {
        if state.replicas.is_empty() {
            return Err("ERR FAILOVER requires connected replicas.");
        } else if self.is_forced && (self.timeout.is_none() || self.target.is_none()) {
            return Err(
                "ERR FAILOVER with force option requires both a timeout and target HOST and IP.",
            );
        }
        match state.replicas.iter().find(|replica| self.admits(replica)) {
            None => Err("ERR FAILOVER target HOST and PORT is not a replica."),
            Some(replica) if self.target.is_some() && !replica.is_online() => {
                Err("ERR FAILOVER target replica is not online.")
            }
            Some(_) => Ok(()),
        }
    }

    fn admits(&self, replica: &Replica) -> bool {
        let (host, port) = replica.address();
        (self.target.as_ref())
            .is_none_or(|target| target.0.eq_ignore_ascii_case(&host) && target.1 == port)
    }

    fn run(self, replication: &'static Replication, number: u64, deadline: Option<Instant>) {
        let handover = Handover::begin(replication);
        let is_over = |role: &super::role::Role| {
            role.last_failover != number || role.failover != FailoverState::WaitingForSync
        };
        let successor = |state: &State| {
            let offset = Some(state.history.offset());
            let mut level = (state.replicas.iter())
                .filter(|replica| replica.is_online() && replica.acknowledged == offset);
            level.find_map(|replica| reachable(replica.address()).filter(|_| self.admits(replica)))
        };
        let found = handover.wait(deadline, || is_over(&replication.role.lock()), successor);
        let forced = self.target.clone().filter(|_| self.is_forced);
        let role = &mut *replication.role.lock();
        if is_over(role) {
            return;
        }
        let outcome = (found.or(forced.and_then(reachable)))
            .ok_or_else(|| io::Error::other("no replica caught up before the timeout"))
            .and_then(|successor| role.follow(replication, successor, Intent::HandOver, None));
        match outcome {
            Ok(()) => role.failover = FailoverState::InProgress,
            Err(error) => {
                tracing::warn!("FAILOVER aborted: {error}");
                role.end_failover(replication);
            }
        }
    }
}

fn reachable((host, port): (String, i64)) -> Option<HostPort> {
    Some((host, u16::try_from(port).ok().filter(|port| *port > 0)?))
}

/// Starts to change places with a replica.
pub(crate) fn fail_over(replication: &'static Replication, failover: Failover) -> CommandResult {
    let refuse = CommandError::Message;
    let role = &mut *replication.role.lock();
    if role.failover != FailoverState::None {
        return Err(refuse("ERR FAILOVER already in progress."));
    } else if role.link.is_some() {
        return Err(refuse(
            "ERR FAILOVER is not valid when server is a replica.",
        ));
    }
    failover.check(&replication.state.lock()).map_err(refuse)?;
    tracing::info!("FAILOVER requested");
    (role.failover, role.last_failover) = (FailoverState::WaitingForSync, role.last_failover + 1);
    let number = role.last_failover;
    let deadline = (failover.timeout).and_then(|timeout| Instant::now().checked_add(timeout));
    replication
        .gate
        .pause(PauseReason::Failover, Extent::Writes, Millis::MAX);
    let work = move |replication: &'static Replication| failover.run(replication, number, deadline);
    replication.spawn("repl-failover", work).map_err(|error| {
        role.end_failover(replication);
        format!("ERR FAILOVER cannot start: {error}").into()
    })
}

/// Tells whether there was a failover.
pub(crate) fn abort_failover(replication: &'static Replication) -> bool {
    let role = &mut *replication.role.lock();
    let state = role.failover;
    if state == FailoverState::InProgress {
        role.promote(replication);
    }
    role.end_failover(replication);
    state != FailoverState::None
}

fn is_lagging(replica: &Replica, state: &State) -> bool {
    !replica.is_legacy
        && !replica.greeting.wants_only_snapshot
        && replica.acknowledged < Some(state.history.written)
}

/// Pauses writes, waits at most `shutdown-timeout` for the replicas, and then calls `sequel`, with
/// false if the shutdown was aborted. The pause is the caller's to end if the server goes on.
pub(crate) fn drain(replication: &'static Replication, sequel: impl FnOnce(bool) + Send + 'static) {
    let mut state = replication.state.lock();
    let timeout = Duration::from_secs(state.settings.shutdown_timeout);
    if state.replicas.is_empty() || timeout.is_zero() {
        drop(state);
        return sequel(true);
    }
    state.shutdowns += 1;
    let aborts = replication.aborted_shutdowns.load(Relaxed);
    drop(state);
    tracing::info!("Waiting for replicas before shutting down");
    replication
        .gate
        .pause(PauseReason::Shutdown, Extent::Writes, Millis::MAX);
    let (hand_over, handed) = crossbeam_channel::bounded(1);
    _ = hand_over.send(sequel);
    let unused = handed.clone();
    let work = move |replication: &'static Replication| {
        let handover = Handover::begin(replication);
        let is_aborted = || replication.aborted_shutdowns.load(Relaxed) != aborts;
        let are_level = |state: &State| {
            (!state.replicas.iter().any(|one| is_lagging(one, state))).then_some(())
        };
        handover.wait(Some(Instant::now() + timeout), is_aborted, are_level);
        let mut state = replication.state.lock();
        state.shutdowns -= 1;
        let goes_on = !is_aborted();
        for replica in (state.replicas.iter()).filter(|one| goes_on && is_lagging(one, &state)) {
            tracing::warn!("Lagging replica {} may lack writes", replica.name());
        }
        drop(state);
        handed.try_iter().for_each(|sequel| sequel(goes_on));
    };
    if let Err(error) = replication.spawn("repl-shutdown", work) {
        tracing::warn!("Cannot wait for replicas: {error}");
        replication.state.lock().shutdowns -= 1;
        unused.try_iter().for_each(|sequel| sequel(true));
    }
}

/// Tells whether a shutdown was waiting for replicas.
pub(crate) fn abort_shutdown(replication: &'static Replication) -> bool {
    let state = replication.state.lock();
    replication.aborted_shutdowns.fetch_add(1, Relaxed);
    replication.progress.notify_all();
    state.shutdowns > 0
}
