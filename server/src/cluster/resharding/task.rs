//! The migration that a node has under way, and those that have ended, as CLUSTER MIGRATION shows them.

use std::collections::VecDeque;
use std::fmt::{self, Display};

use tessera_shard::{CommandError, Millis};

use super::Resharding;
use crate::cluster::{Cluster, Id, SlotSet};
use crate::host::process::clock_millis;
use crate::net::peer::Failure;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operation {
    Import,
    Export,
}

impl Operation {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Import => "import",
            Self::Export => "migrate",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Queued,
    Connecting,
    ReceivingSnapshot,
    ReceivingStream,
    /// From here on an import cannot be cancelled.
    Sealed,
    AwaitingSnapshot,
    SendingSnapshot,
    SendingStream,
    Holding,
    /// And from here on an export cannot.
    Committing,
    Completed,
    Failed,
    Cancelled,
}

impl Stage {
    /// Redis's name for the same step.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Queued => "none",
            Self::Connecting => "connecting",
            Self::ReceivingSnapshot => "accumulate-buffer",
            Self::ReceivingStream => "wait-stream-eof",
            Self::Sealed => "takeover",
            Self::AwaitingSnapshot => "wait-bgsave-start",
            Self::SendingSnapshot => "send-bulk-and-stream",
            Self::SendingStream => "send-stream",
            Self::Holding => "handoff",
            Self::Committing => "stream-eof",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "canceled",
        }
    }
}

/// Why an attempt has ended without the slots changing hands.
#[derive(Clone)]
pub(super) enum Setback {
    /// Another may do better.
    Failure(String),
    /// With what it is due to.
    Cancellation(String),
}

pub(super) type Ending<T = ()> = Result<T, Setback>;

impl Setback {
    /// What the text of every cancellation begins with.
    pub(super) const CANCELLED: &str = "Cancelled due to";

    pub(super) fn failure(cause: impl Into<String>) -> Self {
        Self::Failure(cause.into())
    }
}

impl Display for Setback {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Failure(cause) => out.write_str(cause),
            Self::Cancellation(cause) => write!(out, "{} {cause}", Self::CANCELLED),
        }
    }
}

/// An error's text without the code that says nothing.
pub(super) fn in_words(error: &[u8]) -> String {
    String::from_utf8_lossy(error.strip_prefix(b"ERR ").unwrap_or(error)).into()
}

impl From<CommandError> for Setback {
    fn from(error: CommandError) -> Self {
        Self::Failure(in_words(&error.text("")))
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Failure(match failure.is_timeout() {
            true => "The other node does not answer".into(),
            false => format!(
                "The connection to the other node has failed: {}",
                failure.cause
            ),
        })
    }
}

#[derive(Clone)]
pub(crate) struct Task {
    /// The two ends' tasks share it.
    pub(crate) id: Id,
    pub(crate) operation: Operation,
    pub(crate) slots: SlotSet,
    pub(crate) source: Id,
    pub(crate) target: Id,
    pub(crate) stage: Stage,
    pub(crate) last_error: String,
    pub(crate) retries: i64,
    pub(crate) created_at: Millis,
    pub(crate) started_at: Option<Millis>,
    pub(crate) ended_at: Option<Millis>,
    /// How long a source has held the slots' writes.
    pub(crate) held_for: Millis,
}

impl Task {
    pub(super) fn new(id: Id, operation: Operation, slots: SlotSet, ends: (Id, Id)) -> Self {
        Self {
            id,
            operation,
            slots,
            source: ends.0,
            target: ends.1,
            stage: Stage::Queued,
            last_error: String::new(),
            retries: 0,
            created_at: clock_millis(),
            started_at: None,
            ended_at: None,
            held_for: 0,
        }
    }

    /// It is left in the stage that the setback leads to.
    pub(super) fn suffer(&mut self, setback: &Setback) {
        self.last_error = format!("{setback} (state: {})", self.stage.name());
        self.stage = match setback {
            Setback::Failure(_) => Stage::Failed,
            Setback::Cancellation(_) => Stage::Cancelled,
        };
    }
}

#[derive(Default)]
pub(super) struct Tasks {
    active: Option<Task>,
    /// How many have been added.
    count: u64,
    /// The latest first.
    ended: VecDeque<Task>,
}

impl Tasks {
    pub(super) fn active(&self) -> Option<&Task> {
        self.active.as_ref()
    }

    /// None may be active. One that has failed is the same task, if this has its id.
    pub(super) fn add(&mut self, cluster: &'static Cluster, task: Task) -> TaskHandle {
        (self.ended).retain(|old| old.id != task.id || old.stage != Stage::Failed);
        self.count += 1;
        TaskHandle {
            cluster,
            id: self.active.insert(task).id,
            number: self.count,
        }
    }

    /// Tells whether the active task could still be cancelled. Its thread notices later.
    pub(super) fn cancel(&mut self, cluster: &'static Cluster, cause: &str) -> bool {
        let is_open = |task: &Task| !matches!(task.stage, Stage::Sealed | Stage::Committing);
        let was_open = self.active().is_some_and(is_open);
        if was_open {
            self.end(cluster, Err(Setback::Cancellation(cause.into())));
        }
        was_open
    }

    fn end(&mut self, cluster: &'static Cluster, ending: Ending) {
        let mut task = self.active.take().expect("it is active");
        let (slots, source, target) = (&task.slots, task.source, task.target);
        match ending {
            Ok(()) => {
                tracing::info!("Slots {slots} have moved from node {source} to node {target}");
                (task.stage, task.last_error) = (Stage::Completed, String::new());
            }
            Err(setback) => {
                tracing::warn!(
                    "The migration of slots {slots} to node {target} has ended: {setback}"
                );
                task.suffer(&setback);
            }
        }
        task.ended_at = Some(clock_millis());
        self.ended.push_front(task);
        (self.ended).truncate(cluster.config.get().cluster.migration.max_archived_tasks);
    }
}

impl Resharding {
    /// The one under way, and then those that have ended.
    pub(crate) fn tasks(&self, is_meant: impl Fn(&Task) -> bool) -> Vec<Task> {
        let tasks = self.tasks.lock();
        let all = tasks.active.iter().chain(&tasks.ended);
        all.filter(|task| is_meant(task)).cloned().collect()
    }

    pub(crate) fn is_active(&self) -> bool {
        self.tasks.lock().active.is_some()
    }

    pub(crate) fn is_moving(&self, slot: u16) -> bool {
        (self.tasks.lock().active()).is_some_and(|task| task.slots.contains(&slot))
    }
}

/// The thread's way to its task.
pub(super) struct TaskHandle {
    pub(super) cluster: &'static Cluster,
    pub(super) id: Id,
    number: u64,
}

impl TaskHandle {
    /// Fails if the task has been cancelled.
    pub(super) fn edit<T>(&self, edit: impl FnOnce(&mut Task) -> T) -> Ending<T> {
        let Tasks { active, count, .. } = &mut *self.cluster.resharding.tasks.lock();
        let task = active.as_mut().filter(|_| *count == self.number);
        (task.map(edit)).ok_or_else(|| Setback::Cancellation("user request".into()))
    }

    pub(super) fn check(&self) -> Ending {
        self.edit(|_| {})
    }

    pub(super) fn enter(&self, stage: Stage) -> Ending {
        self.edit(|task| task.stage = stage)
    }

    pub(super) fn end(&self, ending: Ending) {
        let tasks = &mut *self.cluster.resharding.tasks.lock();
        if tasks.count == self.number && tasks.active.is_some() {
            tasks.end(self.cluster, ending);
        }
    }
}
