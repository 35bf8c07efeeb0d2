//! The session with etcd, and this node's lease, which outlives it.
//!
//! No error gives up the lease. A session that breaks is followed by one with the next member, which
//! reads all keys again, and writes only if that shows a need.

use std::sync::Arc;
use std::time::Duration;

use super::{Machine, MachineAction, PATIENCE, StepContext};
use crate::cluster::mirror::{Mirror, VERSION, record_puts, status_puts};
use crate::cluster::node::{Id, Node};
use crate::cluster::tenure::{Halt, Moment};
use crate::cluster::wire::{EtcdCall, EtcdReport, StoredKey};

/// How long the watch may take to bring what a call has done.
const WATCH_PATIENCE: Duration = Duration::from_secs(3);
/// How often a write is tried while etcd refuses them.
const RETRY: Duration = Duration::from_secs(1);
/// The first and the longest wait between sessions, and those after attempts that cost etcd work.
const BACKOFF: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(500)];
const COSTLY_BACKOFF: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
/// Nodes that would all act at once spread over this much for each of them.
const SPREAD: Duration = Duration::from_millis(2);
/// etcd allows 128 operations in a transaction by default, and one is for the version.
pub(super) const MAX_RECORDS_AT_ONCE: usize = 127;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CallPurpose {
    Status,
    Takeover,
    Handover,
    Request,
    Upkeep,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum CallOutcome {
    /// A commit was made, or a read has found the mirror current.
    Done,
    /// Something else has changed first.
    Overtaken,
    /// etcd refused it, for this cause, and it was not made.
    Refused(String),
    Unknown(String),
}

/// What the mirror must reach before a call's outcome counts.
#[derive(Clone, Copy)]
enum MirrorTarget {
    Revision(i64),
    Version(i64),
}

enum CallStage {
    Granting(Moment),
    Committing,
    /// With the cause, if it follows a commit that was refused.
    Reading(Option<String>),
    Mirroring(MirrorTarget, CallOutcome, Moment),
}

struct PendingCall {
    purpose: CallPurpose,
    stage: CallStage,
    /// The mirror's, when the call was made.
    revision: i64,
    version: i64,
}

/// A stretch of etcd's history that this node has seen without a gap. etcd may have been emptied or
/// restored just before it, so leases from before may run for a term without showing.
#[derive(Clone, Copy)]
pub(super) struct Watch {
    pub(super) since: Moment,
    /// Its first revision.
    pub(super) revision: i64,
}

struct EtcdLease {
    id: i64,
    term: Duration,
    /// When the last grant or renewal of this session was asked for.
    asked: Option<Moment>,
    renew_at: Moment,
    renewing: Option<Moment>,
}

#[derive(Default)]
pub(super) struct EtcdLink {
    session: u64,
    is_open: bool,
    /// Present once the open session has read the keys.
    pub(super) watch: Option<Watch>,
    pending: Option<PendingCall>,
    lease: Option<EtcdLease>,
    /// The seconds that it was asked for with. etcd may have given more.
    asked_term: u64,
    /// This process has written its key since any commit whose fate is unknown. Each compares that
    /// key, so none can be made any more.
    pub(super) is_fenced: bool,
    turn: usize,
    failures: u32,
    connect_at: Moment,
    /// When a write is tried next, while etcd refuses them.
    retry_at: Option<Moment>,
    put_back_at: Option<Moment>,
    /// Records are left to other nodes until then, since one of them was quicker.
    upkeep_at: Moment,
    /// What is wrong with etcd, and when something last was.
    trouble: Option<String>,
    pub(super) troubled_at: Option<Moment>,
    /// Until then it gives way to another process that takes its key.
    yields_until: Option<Moment>,
    /// It has given way, and keeps out of etcd.
    pub(super) is_duplicate: bool,
}

impl EtcdLink {
    pub(super) fn is_free(&self) -> bool {
        self.watch.is_some() && self.pending.is_none()
    }

    pub(super) fn is_refused(&self) -> bool {
        self.retry_at.is_some()
    }

    pub(super) fn may_write(&self, now: Moment) -> bool {
        self.retry_at.is_none_or(|time| now >= time)
    }

    /// Whether it may write records that no client waits for.
    pub(super) fn may_keep_up(&self, now: Moment) -> bool {
        self.may_write(now) && now >= self.upkeep_at
    }

    pub(super) fn purpose(&self) -> Option<CallPurpose> {
        self.pending.as_ref().map(|pending| pending.purpose)
    }

    pub(super) fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }

    pub(super) fn term(&self) -> u64 {
        self.lease.as_ref().map_or(0, |lease| lease.term.as_secs())
    }
}

impl Machine {
    /// Whether it has a session, and its key and record are in etcd unless that takes no writes.
    pub(in crate::cluster) fn follows_etcd(&self) -> bool {
        let is_there = self.link.is_fenced && self.lost.is_empty() && self.myself.term > 0;
        self.link.watch.is_some() && (is_there || self.link.is_refused())
    }

    pub(in crate::cluster) fn trouble(&self) -> Option<&str> {
        self.link.trouble()
    }

    /// When the lease that holds this node's key was last renewed, and its term.
    pub(super) fn renewal(&self) -> Option<(Moment, Duration)> {
        let (lease, alive) = (
            self.link.lease.as_ref()?,
            self.mirror.alive.get(&self.myself.id)?,
        );
        Some((lease.asked?, lease.term)).filter(|_| alive.lease == lease.id && self.link.is_fenced)
    }

    pub(super) fn hear(&mut self, step: &mut StepContext, session: u64, report: EtcdReport) {
        if session != self.link.session || !self.link.is_open {
            return;
        }
        let deadline = step.now.after(WATCH_PATIENCE);
        match (report, &mut self.link.pending) {
            (EtcdReport::Listing { revision, pairs }, _) => {
                self.mirror = Mirror::default();
                self.mirror.apply(&pairs);
                self.mirror.revision = revision;
                tracing::info!("Node {} follows etcd", self.myself.id);
                self.link.trouble.take_if(|_| self.link.retry_at.is_none());
                self.is_confirmed = true;
                (self.link.yields_until).get_or_insert(step.now.after(PATIENCE));
                self.begin_watch(step);
                self.learn(step);
            }
            (EtcdReport::Changes(pairs), _) => {
                // What is written just before a deletion must be learned all the same.
                for run in pairs.chunk_by(|one, next| one.value.is_some() == next.value.is_some()) {
                    self.follow_changes(step, run);
                }
            }
            (
                EtcdReport::Renewed {
                    seconds,
                    has_alive_key,
                },
                _,
            ) => self.renewed(seconds, has_alive_key),
            (EtcdReport::Broken { cause, is_costly }, _) => self.break_off(step, cause, is_costly),
            (
                EtcdReport::Granted { lease, seconds },
                Some(PendingCall {
                    stage: CallStage::Granting(asked),
                    ..
                }),
            ) => {
                let (asked, term) = (*asked, Duration::from_secs(seconds.min(super::MAX_TERM)));
                // The key is about to move to a lease that may end sooner than its last.
                self.lead.limit_lease(asked.safely_after(term));
                self.link.pending = None;
                self.link.lease = Some(EtcdLease {
                    id: lease,
                    term,
                    asked: Some(asked),
                    renew_at: asked.after(term / 4),
                    renewing: None,
                });
            }
            (EtcdReport::Committed { revision }, Some(pending)) => {
                let (mark, outcome) = match revision {
                    Some(revision) => (revision, CallOutcome::Done),
                    None => (pending.revision + 1, CallOutcome::Overtaken),
                };
                pending.stage =
                    CallStage::Mirroring(MirrorTarget::Revision(mark), outcome, deadline);
                if revision.is_some() && self.link.retry_at.take().is_some() {
                    tracing::warn!("etcd takes writes again");
                    (self.link.trouble, self.link.troubled_at) = (None, Some(step.now));
                }
            }
            (EtcdReport::Revision(version), Some(pending)) => {
                let refusal = match &mut pending.stage {
                    CallStage::Reading(refusal) => refusal.take(),
                    _ => None,
                };
                let outcome = match (refusal, version == pending.version) {
                    (None, true) => CallOutcome::Done,
                    (None, false) => CallOutcome::Overtaken,
                    (Some(cause), true) => CallOutcome::Refused(cause),
                    (Some(cause), false) => CallOutcome::Unknown(cause),
                };
                pending.stage =
                    CallStage::Mirroring(MirrorTarget::Version(version), outcome, deadline);
            }
            (EtcdReport::Refused(cause), Some(_)) => self.refused(step, cause),
            (_, None) | (EtcdReport::Granted { .. }, _) => {}
        }
    }

    fn begin_watch(&mut self, step: &StepContext) {
        let (since, revision) = (step.now, self.mirror.revision);
        self.link.watch = Some(Watch { since, revision });
        self.lead.doubt_history(since, revision);
        (self.is_view_stale, self.peers.is_stale) = (true, true);
    }

    fn follow_changes(&mut self, step: &mut StepContext, pairs: &[StoredKey]) {
        let was_alive = self.mirror.alive.contains_key(&self.myself.id);
        let holder = |machine: &Self| Some(machine.mirror.alive.get(&machine.myself.id)?.lease);
        let own = self.link.lease.as_ref().map(|lease| lease.id);
        let was_own = own.is_some() && holder(self) == own;
        let difference = self.mirror.apply(pairs);
        (self.is_view_stale, self.peers.is_stale) = (true, true);
        if difference.is_wipe {
            self.begin_watch(step);
        } else if was_alive && !self.mirror.alive.contains_key(&self.myself.id) {
            self.lead.limit_lease(Moment::default());
            self.link.lease = self
                .link
                .lease
                .take()
                .filter(|lease| lease.renewing.is_some());
        } else if was_own && holder(self) != own {
            self.contest_key(step);
        }
        if difference.has_records {
            self.learn(step);
        }
    }

    /// A process with a copy of this node's file has taken its key. The one that has just started
    /// gives way, or else the first that loses the key twice in a row.
    fn contest_key(&mut self, step: &mut StepContext) {
        let cause = Halt::Duplicate.reason();
        self.lead.limit_lease(Moment::default());
        if self.link.yields_until.replace(step.now.after(PATIENCE)) > Some(step.now) {
            self.break_off(step, cause.into(), false);
            (self.link.is_duplicate, self.link.connect_at) = (true, Moment::NEVER);
        } else {
            tracing::warn!("Taking this node's key in etcd back, since {cause}");
        }
    }

    /// Deleting the keys leaves the leases running, and the watch may be slow to tell of it. So once
    /// a lease has been given this node's key, a renewal counts only if the key is still there.
    fn renewed(&mut self, seconds: u64, has_alive_key: bool) {
        self.link.failures = 0;
        let holder = (self.mirror.alive.get(&self.myself.id)).map(|alive| alive.lease);
        let is_writing_status = self.link.purpose() == Some(CallPurpose::Status);
        match &mut self.link.lease {
            Some(lease) if seconds > 0 => {
                let counts = has_alive_key || !(is_writing_status || holder == Some(lease.id));
                lease.asked = (lease.renewing.take().filter(|_| counts)).or(lease.asked);
            }
            lease => _ = lease.take_if(|lease| lease.renewing.is_some()),
        }
    }

    fn refused(&mut self, step: &mut StepContext, cause: String) {
        if self.link.retry_at.replace(step.now.after(RETRY)).is_none() {
            tracing::warn!("etcd refuses writes, so the topology stands still: {cause}");
        }
        (self.link.trouble, self.link.troubled_at) = (Some(cause.clone()), Some(step.now));
        let pending = self.link.pending.as_mut().expect("a call is under way");
        match (&pending.stage, pending.purpose) {
            (CallStage::Reading(_), _) => self.break_off(step, cause, false),
            (CallStage::Committing, CallPurpose::Status) => {
                // The lease may be what was wrong, and the key may have been written all the same.
                self.link.pending = None;
                self.link.is_fenced = false;
            }
            // etcd makes the write that fills its quota, and refuses it too.
            (CallStage::Committing, _) => {
                pending.stage = CallStage::Reading(Some(cause));
                step.actions.push(MachineAction::Call(EtcdCall::Revision {
                    key: VERSION.into(),
                }));
            }
            _ => self.link.pending = None,
        }
    }

    fn break_off(&mut self, step: &mut StepContext, cause: String, is_costly: bool) {
        let link = &mut self.link;
        if link.watch.take().is_some() || link.trouble.is_none() {
            tracing::warn!("Cannot follow etcd, so the topology stands still: {cause}");
        }
        let [first, longest] = if is_costly { COSTLY_BACKOFF } else { BACKOFF };
        let wait = (first * (1 << link.failures.min(8))).min(longest)
            + SPREAD * self.topology.len() as u32;
        link.connect_at = step.now.after(wait.mul_f64(0.25 + 0.75 * self.rng.f64()));
        (link.is_open, link.turn, link.failures) = (false, link.turn + 1, link.failures + 1);
        (link.trouble, link.troubled_at) = (Some(cause.clone()), Some(step.now));
        if let Some(lease) = &mut link.lease {
            (lease.asked, lease.renewing, lease.renew_at) = (None, None, step.now);
        }
        step.actions.push(MachineAction::Disconnect);
        if let Some(PendingCall { purpose, stage, .. }) = link.pending.take() {
            let is_harmless = matches!(
                stage,
                CallStage::Granting(_)
                    | CallStage::Reading(None)
                    | CallStage::Mirroring(_, CallOutcome::Overtaken, _)
            );
            link.is_fenced &= is_harmless;
            let outcome = if is_harmless {
                CallOutcome::Overtaken
            } else {
                CallOutcome::Unknown(cause)
            };
            self.finish(step, purpose, outcome);
        }
    }

    /// Connects, renews the lease, and ends the call under way, as each falls due.
    pub(super) fn keep_link(&mut self, step: &mut StepContext) {
        let link = &mut self.link;
        if !link.is_open && step.now >= link.connect_at {
            (link.is_open, link.session) = (true, link.session + 1);
            let (session, turn) = (link.session, link.turn);
            step.actions.push(MachineAction::Connect { session, turn });
        }
        if let Some(lease) = link.lease.as_mut().filter(|_| link.watch.is_some())
            && lease.renewing.is_none()
            && step.now >= lease.renew_at
        {
            (lease.renewing, lease.renew_at) = (Some(step.now), step.now.after(lease.term / 4));
            step.actions
                .push(MachineAction::Call(EtcdCall::Renew { lease: lease.id }));
        }
        let Some(PendingCall {
            purpose,
            stage: CallStage::Mirroring(mark, outcome, deadline),
            ..
        }) = &link.pending
        else {
            return;
        };
        let is_reached = match *mark {
            MirrorTarget::Revision(revision) => self.mirror.revision >= revision,
            MirrorTarget::Version(0) => self.mirror.version == 0,
            MirrorTarget::Version(version) => self.mirror.version >= version,
        };
        if is_reached {
            let (purpose, outcome) = (*purpose, outcome.clone());
            link.is_fenced |= purpose == CallPurpose::Status && outcome == CallOutcome::Done;
            link.pending = None;
            if (purpose, &outcome) == (CallPurpose::Upkeep, &CallOutcome::Overtaken) {
                let wait = SPREAD * 5 * self.topology.len() as u32;
                link.upkeep_at = step.now.after(wait.mul_f64(self.rng.f64()));
            }
            self.finish(step, purpose, outcome);
        } else if step.now >= *deadline {
            self.break_off(step, "its watch has fallen behind".into(), false);
        }
    }

    fn call(
        &mut self,
        step: &mut StepContext,
        purpose: CallPurpose,
        stage: CallStage,
        call: EtcdCall,
    ) {
        self.link.pending = Some(PendingCall {
            purpose,
            stage,
            revision: self.mirror.revision,
            version: self.mirror.version,
        });
        step.actions.push(MachineAction::Call(call));
    }

    /// Asks for a lease if it has none, or none as long as the setting says.
    pub(super) fn secure_lease(&mut self, step: &mut StepContext) -> bool {
        let seconds = step.facts.term();
        let is_due = (self.link.lease.as_ref())
            .is_none_or(|lease| self.link.asked_term != seconds && lease.renewing.is_none());
        if !is_due || !self.link.may_write(step.now) {
            return false;
        }
        self.link.asked_term = seconds;
        self.call(
            step,
            CallPurpose::Upkeep,
            CallStage::Granting(step.now),
            EtcdCall::Grant { seconds },
        );
        true
    }

    /// Whether etcd has this node's key as it should be.
    pub(super) fn is_status_written(&self, step: &StepContext) -> bool {
        let (alive, (status, note)) = (self.mirror.alive.get(&self.myself.id), self.status(step));
        self.renewal().is_some()
            && alive.is_some_and(|alive| (alive.status, alive.note) == (status, Some(note)))
    }

    /// Writes this node's key. While etcd refuses writes, that is also how it finds their return.
    pub(super) fn write_status(&mut self, step: &mut StepContext) -> bool {
        let is_due = !self.is_status_written(step)
            || self.link.is_refused()
            || self.is_asked_to_rewrite_status();
        let lease = (self.link.lease.as_ref()).filter(|it| {
            it.asked
                .is_some_and(|asked| step.now < asked.after(it.term))
        });
        let Some(lease) = lease.filter(|_| is_due && self.link.may_write(step.now)) else {
            return false;
        };
        let me = self.myself.id;
        let commit = EtcdCall::Commit {
            conditions: vec![self.mirror.alive_key_is_unchanged(me)],
            puts: status_puts(me, self.status(step), lease.id),
        };
        self.call(step, CallPurpose::Status, CallStage::Committing, commit);
        true
    }

    /// Gives etcd the records that it has lost. One of the nodes that have them is enough.
    pub(super) fn put_back(&mut self, step: &mut StepContext) -> bool {
        if self.lost.is_empty() {
            self.link.put_back_at = None;
            return false;
        }
        let wait = (SPREAD * (self.lost.len() as u32 - 1)).mul_f64(self.rng.f64());
        if step.now < *self.link.put_back_at.get_or_insert(step.now.after(wait))
            || !self.link.may_keep_up(step.now)
        {
            return false;
        }
        self.link.put_back_at = None;
        let records = self.lost[..self.lost.len().min(MAX_RECORDS_AT_ONCE)].to_vec();
        self.store(step, CallPurpose::Upkeep, &records, None);
        true
    }

    /// Writes records, unless any record, this node's key or the witness's is no longer as in the
    /// mirror. With no records, this is a linearizable read.
    pub(super) fn store(
        &mut self,
        step: &mut StepContext,
        purpose: CallPurpose,
        records: &[Arc<Node>],
        witness: Option<Id>,
    ) {
        if records.is_empty() {
            let read = EtcdCall::Revision {
                key: VERSION.into(),
            };
            return self.call(step, purpose, CallStage::Reading(None), read);
        }
        let witnesses = witness.into_iter().chain([self.myself.id]);
        let alive_keys = witnesses.map(|id| self.mirror.alive_key_is_unchanged(id));
        let commit = EtcdCall::Commit {
            conditions: alive_keys
                .chain([(VERSION.into(), self.mirror.version)])
                .collect(),
            puts: record_puts(records),
        };
        self.call(step, purpose, CallStage::Committing, commit);
    }
}
