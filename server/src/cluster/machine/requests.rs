//! The changes that clients ask for. Each is in force on this node before its client hears of it.

use std::sync::Arc;

use tessera_shard::{CommandError, CommandResult};

use super::link::{CallOutcome, CallPurpose, MAX_RECORDS_AT_ONCE};
use super::{Machine, MachineAction, StepContext};
use crate::cluster::change::{Change, Handoff};
use crate::cluster::succession::FailoverMode;
use crate::cluster::tenure::Moment;
use crate::cluster::view::Foregone;

type Outcomes = Vec<CommandResult<String>>;

enum RequestStage {
    Waiting,
    Submitted(Outcomes),
    Ended(CommandResult<Outcomes>),
}

/// One CLUSTER command, or a transaction of them.
pub(super) struct PendingRequest {
    /// A command that was refused keeps its place.
    changes: Arc<[CommandResult<Change>]>,
    since: Moment,
    stage: RequestStage,
}

impl PendingRequest {
    pub(super) fn new(changes: Arc<[CommandResult<Change>]>, since: Moment) -> Self {
        let stage = RequestStage::Waiting;
        Self {
            changes,
            since,
            stage,
        }
    }

    fn changes(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().flatten()
    }

    fn handoff(&self) -> Option<&Handoff> {
        self.changes().find_map(|change| match change {
            Change::HandOff(handoff) => Some(handoff),
            _ => None,
        })
    }
}

fn failure(fate: &str, cause: &str) -> CommandError {
    format!("ERR etcd cannot be used, and the change {fate}: {cause}").into()
}

impl Machine {
    /// Whether CLUSTER FAILOVER TAKEOVER is being committed.
    pub(super) fn is_overruling(&self) -> bool {
        let is_takeover =
            |change: &Change| matches!(change, Change::Failover(FailoverMode::Takeover));
        self.link.purpose() == Some(CallPurpose::Request)
            && (self.request.as_ref()).is_some_and(|request| request.changes().any(is_takeover))
    }

    /// A handoff whose outcome is unknown can no longer be made once this node has written its key again.
    /// But etcd may have made it and then lost it, and the target has a term to put that back.
    pub(super) fn review_withheld(&mut self, step: &StepContext) {
        if self.serving_state.withheld.is_empty() {
            return;
        }
        let term = self.longest_term(step);
        let is_ruled_out = self.link.is_fenced
            && self.lost.is_empty()
            && (self.link.watch).is_some_and(|watch| step.now >= watch.since.after(term));
        self.serving_state.withheld = match is_ruled_out {
            true => Default::default(),
            false => self.serving_state.withheld.intersection(&self.myself.slots),
        };
    }

    pub(super) fn review_request(&mut self, step: &mut StepContext) {
        let Some(request) = &mut self.request else {
            return;
        };
        // Clients' writes wait for a handoff.
        let is_late =
            step.now >= request.since.after(step.facts.node_timeout) || request.handoff().is_some();
        let is_stuck =
            self.link.watch.is_none() || (!self.lost.is_empty() && self.link.is_refused());
        if let (RequestStage::Waiting, true) = (&request.stage, is_late && is_stuck) {
            let cause = self.link.trouble().unwrap_or("it does not answer");
            request.stage = RequestStage::Ended(Err(failure("was not made", cause)));
        }
        let is_pending = !is_stuck && !matches!(request.stage, RequestStage::Ended(_));
        let mut foregone = Foregone::default();
        for change in request.changes().filter(|_| is_pending) {
            match change {
                Change::Assign { slot, owner, .. }
                    if **owner == *self.myself.id.as_ref()
                        && self.myself.importing.contains_key(slot) =>
                {
                    foregone.arriving.push(*slot)
                }
                Change::Open(slot, _) if self.myself.primary.is_none() => {
                    foregone.opening.push(*slot)
                }
                _ => {}
            }
        }
        self.serving_state.foregone = foregone;
        let has_ended = matches!(request.stage, RequestStage::Ended(_));
        if has_ended
            && self.is_enforced()
            && let Some(PendingRequest {
                stage: RequestStage::Ended(outcomes),
                ..
            }) = self.request.take()
        {
            step.actions.push(MachineAction::Reply(outcomes));
        }
    }

    pub(super) fn submit_request(&mut self, step: &mut StepContext) -> bool {
        let is_ready = self.serving_state.foregone == Foregone::default() || self.is_enforced();
        let waiting = (self.request.as_ref())
            .filter(|it| is_ready && matches!(it.stage, RequestStage::Waiting));
        let Some(changes) = waiting.map(|request| request.changes.clone()) else {
            return false;
        };
        let (stored, topology, mut draft) = (
            self.saved_state.records.clone(),
            self.topology.clone(),
            self.draft(step),
        );
        let apply = |change: &CommandResult<Change>| match change {
            Ok(change) => draft.apply(change),
            Err(error) => Err(error.clone()),
        };
        let outcomes = changes.iter().map(apply).collect();
        let changed = if draft.nodes == topology {
            Vec::new()
        } else {
            draft.changed(&stored)
        };
        let request = self.request.as_mut().expect("it is waiting");
        if changed.len() > MAX_RECORDS_AT_ONCE {
            let text = format!("ERR One change can alter at most {MAX_RECORDS_AT_ONCE} nodes");
            request.stage = RequestStage::Ended(Err(text.into()));
            return false;
        }
        request.stage = RequestStage::Submitted(outcomes);
        let witness = request.handoff().map(|handoff| handoff.target);
        self.store(step, CallPurpose::Request, &changed, witness);
        true
    }

    pub(super) fn end_request_call(&mut self, step: &StepContext, outcome: CallOutcome) {
        let request = self.request.as_mut().expect("it was submitted");
        let RequestStage::Submitted(outcomes) =
            std::mem::replace(&mut request.stage, RequestStage::Waiting)
        else {
            unreachable!("it was submitted");
        };
        let made = request
            .changes
            .iter()
            .zip(&outcomes)
            .filter(|(_, outcome)| outcome.is_ok());
        let mut order = made.filter_map(|(change, _)| match change {
            Ok(Change::Failover(mode @ (FailoverMode::Plain | FailoverMode::Force))) => Some(*mode),
            _ => None,
        });
        let order = order.next_back().filter(|_| outcome == CallOutcome::Done);
        request.stage = match outcome {
            CallOutcome::Done => RequestStage::Ended(Ok(outcomes)),
            CallOutcome::Overtaken => RequestStage::Waiting,
            CallOutcome::Refused(cause) => {
                RequestStage::Ended(Err(failure("was not made", &cause)))
            }
            CallOutcome::Unknown(cause) => {
                let withheld = &mut self.serving_state.withheld;
                (request.handoff()).inspect(|handoff| withheld.add_all(&handoff.slots));
                RequestStage::Ended(Err(failure("may or may not have been made", &cause)))
            }
        };
        if let Some(mode) = order {
            self.order_failover(step, mode == FailoverMode::Force);
        }
    }
}
