//! The effects of all batches, in the one serial order. Every prefix of it is a state that existed.
//!
//! It has two readers, the append-only file and the replication stream. While either is on, each
//! batch takes a ticket as it is published, and hands in its effects when its parts are back.
//!
//! The stream is extended there and then, and nothing waits for it. With an append-only file, a
//! batch's replies, and whatever else it has for clients, wait here until the writer has stored its
//! effects and all earlier ones. So nobody learns of a write that a crash could undo, and a slow
//! disk slows the writers down instead of filling memory. Replies that show no such write go ahead.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::pushback::Pushback;
use super::record::{JournalRecord, select};
use super::reorder::ReorderBuffer;
use super::tap::TapFeed;
use super::{Addition, CoreMessage, Mailbox, Order};
use crate::client::Conditions;

/// Writers wait from this many bytes of effects that wait for their turn or for the disk.
const MAX_QUEUED: usize = 8 << 20;

/// What became of all that the writer has taken.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum WriteOutcome {
    #[default]
    Stored,
    /// The commands have run, so they get their replies. The gate refuses further writes.
    Failed,
    /// The same, but a reply to a write promises that it is on the disk, so those go on waiting.
    FailedUnderAlways,
}

/// A piece of the journal, for the writer.
pub(crate) enum JournalChunk {
    Commands(Vec<u8>),
    /// The place of a `Mark`. What follows begins with a SELECT.
    Cut,
}

/// A place in the journal: how many records the append-only file has had, and the stream's offset.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stored {
    pub(crate) records: u64,
    pub(crate) offset: u64,
}

/// What a batch holds back.
pub(crate) struct Release {
    pub(crate) origin: usize,
    pub(crate) batch: usize,
    pub(crate) ticket: u64,
    pub(super) has_effects: bool,
    /// Some of them are not only of expiry or eviction.
    pub(super) has_writes: bool,
}

/// What a batch has for the replication stream.
pub(super) enum StreamShare {
    Nothing,
    Own(JournalRecord),
    /// The same as for the append-only file.
    Same,
    /// The primary's bytes, and the database that they leave selected.
    Applied(Vec<u8>, u16),
    Divergence,
}

/// It runs under the journal's lock, on any thread, so it must not wait or make a mark.
pub(crate) type Note = Box<dyn FnOnce() + Send>;

pub(super) enum Submission {
    Batch {
        file: Option<(JournalRecord, Release)>,
        stream: StreamShare,
        /// How many of its parts had effects.
        parts: usize,
    },
    Mark {
        is_cut: bool,
        note: Option<Note>,
    },
}

#[derive(Default)]
struct State {
    submissions: ReorderBuffer<Submission>,
    database: Option<u16>,
    unwritten: Vec<JournalChunk>,
    /// Whether there has been one since the cut, and whether commands have followed it.
    has_annotation: bool,
    needs_annotation: bool,
    /// The stream's offset at the end of those.
    offset: u64,
    releases: VecDeque<Release>,
    /// How many of the releases wait only for what the writer has taken.
    taken: usize,
    /// The first ticket whose effects the writer has not taken.
    taken_before: u64,
    /// The bytes of `unwritten`, and of what the writer has taken.
    unwritten_bytes: usize,
    taken_bytes: usize,
    /// Of the last write. After a failure nothing waits for the next.
    outcome: WriteOutcome,
    /// The replies to the writes that are not stored under `appendfsync always`.
    unacknowledged: Vec<Release>,
}

pub(crate) struct Journal {
    state: Mutex<State>,
    has_work: Condvar,
    records: AtomicU64,
    /// The parts whose effects have happened and are not here yet.
    awaited_parts: AtomicUsize,
    stored_before: AtomicU64,
    queued: Pushback,
    pub(super) tap: TapFeed,
}

impl Default for Journal {
    fn default() -> Self {
        Self {
            state: Mutex::default(),
            has_work: Condvar::new(),
            records: AtomicU64::new(0),
            awaited_parts: AtomicUsize::new(0),
            stored_before: AtomicU64::new(0),
            queued: Pushback::new(MAX_QUEUED, Conditions::JOURNAL_BEHIND),
            tap: TapFeed::default(),
        }
    }
}

impl Submission {
    fn bytes(&self) -> usize {
        let Self::Batch { file, stream, .. } = self else {
            return 0;
        };
        let shared = match stream {
            StreamShare::Own(JournalRecord { bytes, .. }) | StreamShare::Applied(bytes, _) => {
                bytes.len()
            }
            _ => 0,
        };
        size_of::<Self>() + shared + file.as_ref().map_or(0, |(record, _)| record.bytes.len())
    }
}

impl Journal {
    /// For the append-only file, the caller then calls `wake_writer`, at once or after further
    /// submissions.
    pub(super) fn submit(&self, ticket: u64, submission: Submission, order: &Order) {
        let state = &mut *self.state.lock();
        let bytes = submission.bytes();
        let Some(due) = state.submissions.push(ticket, submission) else {
            return self.queued.add(bytes, order);
        };
        self.append(state, due, order);
        while let Some(next) = state.submissions.pop() {
            self.queued.remove(next.bytes(), order);
            self.append(state, next, order);
        }
        self.release(state, 0, order.mailboxes);
    }

    fn append(&self, state: &mut State, submission: Submission, order: &Order) {
        let (file, stream, parts) = match submission {
            Submission::Batch {
                file,
                stream,
                parts,
            } => (file, stream, parts),
            Submission::Mark { is_cut, note } => {
                // A note may give the history a place that the file's data is not at.
                state.annotate(order);
                if is_cut {
                    (state.database, state.has_annotation) = Default::default();
                    state.unwritten.push(JournalChunk::Cut);
                }
                note.into_iter().for_each(|note| note());
                // Its ticket may have been the last that a batch with effects waited for.
                return self.wake_writer_of(state);
            }
        };
        // The count rises first, so that nobody takes a new offset for a synced one.
        if file
            .as_ref()
            .is_some_and(|(_, release)| release.has_effects)
        {
            self.records.fetch_add(1, SeqCst);
        }
        let addition = match &stream {
            StreamShare::Nothing => None,
            StreamShare::Own(record) => record.addition(),
            StreamShare::Same => file.as_ref().and_then(|(record, _)| record.addition()),
            StreamShare::Applied(bytes, database) => Some(Addition::Applied(bytes, *database)),
            StreamShare::Divergence => Some(Addition::Divergence),
        };
        if let Some(addition) = addition {
            if let Addition::Own(effects, _) = addition {
                self.tap.extend(effects);
            }
            state.offset = order.replication.get().extend(addition);
        }
        if parts > 0 {
            self.awaited_parts.fetch_sub(parts, SeqCst);
        }
        match file {
            Some((record, release)) => {
                self.queued.add(record.bytes.len(), order);
                state.add_to_file(record, release);
            }
            None => self.wake_writer_of(state),
        }
    }

    /// How many records the append-only file has been given.
    pub(crate) fn records(&self) -> u64 {
        self.records.load(SeqCst)
    }

    /// The bytes of effects that wait for their turn or for the disk.
    pub(crate) fn memory(&self) -> usize {
        self.queued.bytes()
    }

    /// No batch with an earlier ticket waits for the append-only file.
    #[inline]
    pub(super) fn stored_before(&self) -> u64 {
        self.stored_before.load(SeqCst)
    }

    pub(super) fn await_part(&self) {
        self.awaited_parts.fetch_add(1, SeqCst);
    }

    /// Whether it has the effects of every part that has run.
    pub(crate) fn is_current(&self) -> bool {
        self.awaited_parts.load(SeqCst) == 0
    }

    pub(crate) fn wake_writer(&self) {
        self.wake_writer_of(&self.state.lock());
    }

    fn wake_writer_of(&self, state: &State) {
        if !state.unwritten.is_empty() {
            self.has_work.notify_one();
        }
    }

    /// Takes what is to be written, with the place of its end, waiting at most `patience` for
    /// something. `written` follows.
    pub(crate) fn take(&self, patience: Duration, order: &Order) -> (Vec<JournalChunk>, Stored) {
        let mut state = self.state.lock();
        if state.unwritten.is_empty() {
            self.has_work.wait_for(&mut state, patience);
        }
        state.annotate(order);
        (state.taken, state.taken_before) = (state.releases.len(), state.submissions.next());
        state.taken_bytes = std::mem::take(&mut state.unwritten_bytes);
        let (records, offset) = (self.records(), state.offset);
        (
            std::mem::take(&mut state.unwritten),
            Stored { records, offset },
        )
    }

    /// Reports on all that has been taken.
    pub(crate) fn written(&self, outcome: WriteOutcome, order: &Order) {
        let state = &mut *self.state.lock();
        state.outcome = outcome;
        if outcome != WriteOutcome::FailedUnderAlways {
            for release in std::mem::take(&mut state.unacknowledged) {
                // Nothing else waits after a failure, so they keep their order.
                match release.ticket < state.taken_before {
                    true => release.send(order.mailboxes),
                    false => state.releases.push_back(release),
                }
            }
        }
        let taken = std::mem::take(&mut state.taken);
        self.release(state, taken, order.mailboxes);
        (self.queued).remove(std::mem::take(&mut state.taken_bytes), order);
    }

    /// Lets go of the first `stored` releases, and of any that then have nothing to wait for.
    fn release(&self, state: &mut State, mut stored: usize, mailboxes: &[Mailbox]) {
        while (state.releases.front()).is_some_and(|next| {
            stored > 0 || state.outcome != WriteOutcome::Stored || !next.has_effects
        }) {
            let release = state.releases.pop_front().expect("it is there");
            stored = stored.saturating_sub(1);
            self.stored_before.store(release.ticket + 1, SeqCst);
            if state.outcome == WriteOutcome::FailedUnderAlways && release.has_writes {
                mailboxes[release.origin].tell(CoreMessage::Unstored(release.batch));
                state.unacknowledged.push(release);
            } else {
                release.send(mailboxes);
            }
        }
    }
}

impl Release {
    fn send(self, mailboxes: &[Mailbox]) {
        mailboxes[self.origin].tell(CoreMessage::Journaled(self.batch));
    }
}

impl State {
    fn add_to_file(&mut self, record: JournalRecord, release: Release) {
        self.releases.push_back(release);
        self.unwritten_bytes += record.bytes.len();
        let Some([first, last]) = record.databases else {
            return;
        };
        if self.database.replace(last) != Some(first) {
            let mut command = Vec::new();
            select(&mut command, first);
            self.unwritten.push(JournalChunk::Commands(command));
        }
        self.unwritten.push(JournalChunk::Commands(record.bytes));
        self.needs_annotation = true;
    }

    /// Follows the commands so far with their place in the stream.
    fn annotate(&mut self, order: &Order) {
        if std::mem::take(&mut self.needs_annotation) {
            let line = (order.replication.get())
                .annotate(!std::mem::replace(&mut self.has_annotation, true));
            (self.unwritten).extend((!line.is_empty()).then_some(JournalChunk::Commands(line)));
        }
    }
}
