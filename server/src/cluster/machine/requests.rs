//! The changes that clients ask for. Each is in force on this node before its client hears of it.

use std::sync::Arc;

use tessera_shard::{CommandError, CommandResult};

use super::link::{Errand, MAX_RECORDS_AT_ONCE, Outcome};
use super::{Action, Machine, Step};
use crate::cluster::change::Change;
use crate::cluster::succession::Urgency;
use crate::cluster::tenure::Moment;

type Outcomes = Vec<CommandResult<String>>;

enum Stage {
    Waiting,
    Submitted(Outcomes),
    Ended(CommandResult<Outcomes>),
}

/// One CLUSTER command, or a transaction of them.
pub(super) struct Request {
    /// A command that was refused keeps its place.
    changes: Arc<[CommandResult<Change>]>,
    since: Moment,
    stage: Stage,
}

impl Request {
    pub(super) fn new(changes: Arc<[CommandResult<Change>]>, since: Moment) -> Self {
        let stage = Stage::Waiting;
        Self {
            changes,
            since,
            stage,
        }
    }

    fn changes(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().flatten()
    }
}

fn failure(fate: &str, cause: &str) -> CommandError {
    format!("ERR etcd cannot be used, and the change {fate}: {cause}").into()
}

impl Machine {
    /// Whether CLUSTER FAILOVER TAKEOVER is being committed.
    pub(super) fn is_overruling(&self) -> bool {
        let is_takeover = |change: &Change| matches!(change, Change::Failover(Urgency::Takeover));
        self.link.errand() == Some(Errand::Request)
            && (self.request.as_ref()).is_some_and(|request| request.changes().any(is_takeover))
    }

    pub(super) fn review_request(&mut self, step: &mut Step) {
        let Some(request) = &mut self.request else {
            return;
        };
        let is_late = step.now >= request.since.after(step.facts.node_timeout);
        let is_stuck =
            self.link.watch.is_none() || (!self.lost.is_empty() && self.link.is_refused());
        if let (Stage::Waiting, true) = (&request.stage, is_late && is_stuck) {
            let cause = self.link.trouble().unwrap_or("it does not answer");
            request.stage = Stage::Ended(Err(failure("was not made", cause)));
        }
        // An importing node serves a slot from just before it claims it. The source may hear of the
        // claim first, and the two would otherwise send clients to each other.
        let is_claiming = !is_stuck && !matches!(request.stage, Stage::Ended(_));
        let arriving = request.changes().filter_map(|change| match change {
            Change::Assign { slot, owner, .. }
                if is_claiming && **owner == *self.myself.id.as_ref() =>
            {
                Some(*slot)
            }
            _ => None,
        });
        self.posture.arriving = arriving.collect();
        let has_ended = matches!(request.stage, Stage::Ended(_));
        if has_ended
            && self.is_enforced(step.now)
            && let Some(Request {
                stage: Stage::Ended(outcomes),
                ..
            }) = self.request.take()
        {
            step.actions.push(Action::Reply(outcomes));
        }
    }

    pub(super) fn submit_request(&mut self, step: &mut Step) -> bool {
        let is_ready = self.posture.arriving.is_empty() || self.is_enforced(step.now);
        let waiting =
            (self.request.as_ref()).filter(|it| is_ready && matches!(it.stage, Stage::Waiting));
        let Some(changes) = waiting.map(|request| request.changes.clone()) else {
            return false;
        };
        let (stored, topology, mut draft) = (
            self.memory.records.clone(),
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
            request.stage = Stage::Ended(Err(text.into()));
            return false;
        }
        request.stage = Stage::Submitted(outcomes);
        self.store(step, Errand::Request, &changed, None);
        true
    }

    pub(super) fn end_request_call(&mut self, step: &Step, outcome: Outcome) {
        let request = self.request.as_mut().expect("it was submitted");
        let Stage::Submitted(outcomes) = std::mem::replace(&mut request.stage, Stage::Waiting)
        else {
            unreachable!("it was submitted");
        };
        let made = request
            .changes
            .iter()
            .zip(&outcomes)
            .filter(|(_, outcome)| outcome.is_ok());
        let mut order = made.filter_map(|(change, _)| match change {
            Ok(Change::Failover(urgency @ (Urgency::Plain | Urgency::Force))) => Some(*urgency),
            _ => None,
        });
        let order = order.next_back().filter(|_| outcome == Outcome::Done);
        request.stage = match outcome {
            Outcome::Done => Stage::Ended(Ok(outcomes)),
            Outcome::Overtaken => Stage::Waiting,
            Outcome::Refused(cause) => Stage::Ended(Err(failure("was not made", &cause))),
            Outcome::Unknown(cause) => {
                Stage::Ended(Err(failure("may or may not have been made", &cause)))
            }
        };
        if let Some(urgency) = order {
            self.order_failover(step, urgency == Urgency::Force);
        }
    }
}
