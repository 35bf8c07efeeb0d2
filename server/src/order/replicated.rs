//! Batches whose commands are a primary's, and writes that a change of role has overtaken.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use tessera_shard::{Args, ClientId, Flags};

use super::{Batch, CoreMessage, Op, Order, Step};
use crate::client::Conditions;
use crate::command::replay::is_recorded_failure;
use crate::command::{Action, internal};
use crate::diagnosis::Counter;

const MAX_ECHO: usize = 100;

/// What makes a batch one of the stream's.
pub(crate) struct ReplicatedBatch {
    pub(crate) link: u64,
    pub(crate) commands: usize,
    /// The one that is selected at its end.
    pub(crate) database: u16,
    pub(crate) home: Sender<Box<Batch>>,
}

/// The first command that has failed. No shard begins a later one once it knows.
pub(crate) struct Divergence {
    place: AtomicU64,
    cause: Mutex<Option<String>>,
}

impl Default for Divergence {
    fn default() -> Self {
        Self {
            place: AtomicU64::new(u64::MAX),
            cause: Mutex::default(),
        }
    }
}

impl Divergence {
    /// Names the command and its error, if one has failed.
    pub(crate) fn cause(&self) -> Option<String> {
        (self.place.load(Relaxed) != u64::MAX)
            .then(|| self.cause.lock().clone().unwrap_or_default())
    }
}

/// A batch's view of that.
pub(crate) struct Guard {
    failure: Arc<Divergence>,
    /// The place of its first step.
    first: u64,
}

impl Guard {
    pub(crate) fn new(failure: Arc<Divergence>, first: u64) -> Self {
        Self { failure, first }
    }

    #[inline]
    pub(super) fn forbids(&self, op: &Op) -> bool {
        self.failure.place.load(Relaxed) <= self.first + u64::from(op.unit)
    }

    /// Whether the batch, or one before it, has not been applied whole.
    pub(crate) fn has_failed(&self, steps: usize) -> bool {
        self.failure.place.load(Relaxed) < self.first + steps as u64
    }

    /// A primary sends only what has worked, so an error means that the data differs.
    #[cold]
    pub(crate) fn report(&self, order: &Order, op: &Op, args: Args, error: &[u8]) {
        // A replica that evicts by itself is meant to differ.
        let evicts = order.below.config.get().memory_limit(true) > 0;
        if evicts || is_recorded_failure(op.entry.command.name, error) {
            return;
        }
        (order.below.diagnosis.counters).add(0, Counter::UnexpectedErrors, 1);
        let (place, mut cause) = (self.first + u64::from(op.unit), self.failure.cause.lock());
        if self.failure.place.fetch_min(place, Relaxed) > place {
            let name = op.entry.command.name.as_bytes();
            let command = quoted([name].into_iter().chain(args));
            let error = quoted([error.trim_ascii_end()]);
            *cause = Some(format!("the command {command} failed with {error}"));
            order.below.gate.set(Conditions::DIVERGED, true);
        }
    }
}

/// The start of a command, on one line.
pub(crate) fn quoted<'a>(words: impl IntoIterator<Item = &'a [u8]>) -> String {
    let start = |word: &[u8]| word[..word.len().min(MAX_ECHO)].escape_ascii().to_string();
    let words: Vec<_> = words.into_iter().take(2).map(start).collect();
    format!("\"{}\"", words.join(" "))
}

impl Order {
    /// Routes a batch of the primary's, and has the core of the link's client publish it.
    pub(crate) fn apply(
        &self,
        client: ClientId,
        mut batch: Box<Batch>,
        guard: Guard,
        replicated: ReplicatedBatch,
    ) {
        batch.end_slice(None);
        batch.input.guard = Some(guard);
        batch.swap_input();
        batch.replicated = Some(replicated);
        batch.must_be_late = self.below.config.get().memory_limit(true) > 0;
        self.sequencer
            .route(&mut batch, self.below.clients.core_of(client));
        self.tell(client, CoreMessage::Apply(batch));
    }
}

impl Batch {
    /// Turns the writes into READONLY errors, and tells whether there were any. The batch must then
    /// be routed again. Scripts check for themselves.
    #[inline(never)]
    pub(super) fn refuse_writes(&mut self) -> bool {
        let writes = |op: &Op| op.entry.command.flags.contains(Flags::WRITE);
        let mut has_changed = false;
        for step in &mut self.steps {
            match step {
                Step::Command { op, .. } if writes(op) => op.entry = &internal::REFUSE_WRITE,
                Step::Transaction { ops, .. } if self.queued[ops.clone()].iter().any(writes) => {
                    // The checks of watched keys stay, since they end the watches. They come last,
                    // so that none can skip the error.
                    let queued = &mut self.queued[ops.clone()];
                    let is_exec = |op: &Op| matches!(op.entry.command.handler, Action::Exec);
                    let exec = queued.iter().position(is_exec).expect("it has its EXEC");
                    queued[exec].entry = &internal::REFUSE_TRANSACTION;
                    queued.swap(0, exec);
                    ops.end = ops.start + exec + 1;
                }
                _ => continue,
            }
            has_changed = true;
        }
        has_changed
    }
}
