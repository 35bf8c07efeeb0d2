//! The effects of all batches, in the one serial order. Every prefix of it is a state that existed.
//!
//! It has two readers, the append-only file and the replication stream. While either is on, each
//! batch takes a ticket as it is published, and hands in its effects when its parts are back.
//!
//! The stream is extended there and then, and nothing waits for it. With an append-only file, a
//! batch's replies, and whatever else it has for clients, wait here until the writer has stored its
//! effects and all earlier ones. So nobody learns of a write that a crash could undo, and a slow
//! disk slows the writers down instead of filling memory. Replies that show no such write go ahead.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::pushback::Pushback;
use super::record::{Record, select};
use super::{News, Station};
use crate::gate::Conditions;
use crate::replication::{Addition, Annotation, Stored};
use crate::server::Server;

/// Writers wait from this many bytes of effects that wait for their turn or for the disk.
const MAX_QUEUED: usize = 8 << 20;

/// What became of all that the writer has taken.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Outcome {
    #[default]
    Stored,
    /// The commands have run, so they get their replies. The gate refuses further writes.
    Failed,
    /// The same, but a reply to a write promises that it is on the disk, so those go on waiting.
    FailedUnderAlways,
}

/// A stretch of the journal, for the writer.
pub(crate) enum Passage {
    Commands(Vec<u8>),
    /// The place of a `Mark`. What follows begins with a SELECT.
    Cut,
}

/// What a batch holds back.
pub(super) struct Release {
    /// Each with the core that it is for.
    pub(super) news: Vec<(usize, News)>,
    pub(super) origin: usize,
    pub(super) batch: usize,
    pub(super) ticket: u64,
    pub(super) has_effects: bool,
    /// Some of them are not only of expiry or eviction.
    pub(super) has_writes: bool,
}

/// What a batch has for the replication stream.
pub(super) enum Share {
    Nothing,
    Own(Record),
    /// The same as for the append-only file.
    Same,
    /// The primary's bytes, and the database that they leave selected.
    Applied(Vec<u8>, u16),
    Divergence,
}

/// It runs under the journal's lock, on any thread, so it must not wait or make a mark.
pub(super) type Note = Box<dyn FnOnce(&Server) + Send>;

pub(super) enum Submission {
    Batch {
        file: Option<(Record, Release)>,
        stream: Share,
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
    next_ticket: u64,
    early: BTreeMap<u64, Submission>,
    database: Option<u16>,
    unwritten: Vec<Passage>,
    /// The last since the cut, and whether commands have followed it.
    annotation: Annotation,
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
    outcome: Outcome,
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
        }
    }
}

impl Submission {
    fn bytes(&self) -> usize {
        let Self::Batch { file, stream, .. } = self else {
            return 0;
        };
        let shared = match stream {
            Share::Own(Record { bytes, .. }) | Share::Applied(bytes, _) => bytes.len(),
            _ => 0,
        };
        size_of::<Self>() + shared + file.as_ref().map_or(0, |(record, _)| record.bytes.len())
    }
}

impl Journal {
    /// For the append-only file, the caller then calls `wake_writer`, at once or after further
    /// submissions.
    pub(super) fn submit(&self, ticket: u64, submission: Submission, server: &Server) {
        let state = &mut *self.state.lock();
        if ticket != state.next_ticket {
            self.queued.add(submission.bytes(), server);
            state.early.insert(ticket, submission);
            return;
        }
        let mut next = Some(submission);
        while let Some(submission) = next {
            self.append(state, submission, server);
            state.next_ticket += 1;
            next = state.early.remove(&state.next_ticket);
            (self.queued).remove(next.as_ref().map_or(0, Submission::bytes), server);
        }
        self.release(state, 0, &server.stations);
    }

    fn append(&self, state: &mut State, submission: Submission, server: &Server) {
        let (file, stream, parts) = match submission {
            Submission::Batch {
                file,
                stream,
                parts,
            } => (file, stream, parts),
            Submission::Mark { is_cut, note } => {
                // A note may give the history a place that the file's data is not at.
                state.annotate(server);
                if is_cut {
                    (state.database, state.annotation) = Default::default();
                    state.unwritten.push(Passage::Cut);
                }
                note.into_iter().for_each(|note| note(server));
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
            Share::Nothing => None,
            Share::Own(record) => record.addition(),
            Share::Same => file.as_ref().and_then(|(record, _)| record.addition()),
            Share::Applied(bytes, database) => Some(Addition::Applied(bytes, *database)),
            Share::Divergence => Some(Addition::Divergence),
        };
        if let Some(addition) = addition {
            state.offset = server.replication.extend(server, addition);
        }
        if parts > 0 {
            self.awaited_parts.fetch_sub(parts, SeqCst);
        }
        match file {
            Some((record, release)) => {
                self.queued.add(record.bytes.len(), server);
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

    pub(super) fn wake_writer(&self) {
        self.wake_writer_of(&self.state.lock());
    }

    fn wake_writer_of(&self, state: &State) {
        if !state.unwritten.is_empty() {
            self.has_work.notify_one();
        }
    }

    /// Takes what is to be written, with the place of its end, waiting at most `patience` for
    /// something. `written` follows.
    pub(crate) fn take(&self, patience: Duration, server: &Server) -> (Vec<Passage>, Stored) {
        let mut state = self.state.lock();
        if state.unwritten.is_empty() {
            self.has_work.wait_for(&mut state, patience);
        }
        state.annotate(server);
        (state.taken, state.taken_before) = (state.releases.len(), state.next_ticket);
        state.taken_bytes = std::mem::take(&mut state.unwritten_bytes);
        let (records, offset) = (self.records(), state.offset);
        (
            std::mem::take(&mut state.unwritten),
            Stored { records, offset },
        )
    }

    /// Reports on all that has been taken.
    pub(crate) fn written(&self, outcome: Outcome, server: &Server) {
        let state = &mut *self.state.lock();
        state.outcome = outcome;
        if outcome != Outcome::FailedUnderAlways {
            for release in std::mem::take(&mut state.unacknowledged) {
                // Nothing else waits after a failure, so they keep their order.
                match release.ticket < state.taken_before {
                    true => release.send(&server.stations),
                    false => state.releases.push_back(release),
                }
            }
        }
        let taken = std::mem::take(&mut state.taken);
        self.release(state, taken, &server.stations);
        (self.queued).remove(std::mem::take(&mut state.taken_bytes), server);
    }

    /// Lets go of the first `stored` releases, and of any that then have nothing to wait for. It
    /// happens under the lock, so that every core gets the news in the serial order.
    fn release(&self, state: &mut State, mut stored: usize, stations: &[Station]) {
        while (state.releases.front())
            .is_some_and(|next| stored > 0 || state.outcome != Outcome::Stored || !next.has_effects)
        {
            let mut release = state.releases.pop_front().expect("it is there");
            stored = stored.saturating_sub(1);
            self.stored_before.store(release.ticket + 1, SeqCst);
            if state.outcome == Outcome::FailedUnderAlways && release.has_writes {
                // Messages and invalidations keep their order with those of later batches.
                let is_push = |(_, news): &mut (_, News)| matches!(news, News::Pushes(_));
                for (core, news) in release.news.extract_if(.., is_push) {
                    stations[core].tell(news);
                }
                state.unacknowledged.push(release);
            } else {
                release.send(stations);
            }
        }
    }
}

impl Release {
    fn send(self, stations: &[Station]) {
        for (core, news) in self.news {
            stations[core].tell(news);
        }
        stations[self.origin].tell(News::Journaled(self.batch));
    }
}

impl State {
    fn add_to_file(&mut self, record: Record, release: Release) {
        self.releases.push_back(release);
        self.unwritten_bytes += record.bytes.len();
        let Some([first, last]) = record.databases else {
            return;
        };
        if self.database.replace(last) != Some(first) {
            let mut command = Vec::new();
            select(&mut command, first);
            self.unwritten.push(Passage::Commands(command));
        }
        self.unwritten.push(Passage::Commands(record.bytes));
        self.needs_annotation = true;
    }

    /// Follows the commands so far with their place in the stream.
    fn annotate(&mut self, server: &Server) {
        if std::mem::take(&mut self.needs_annotation) {
            let line = server.replication.annotate(&mut self.annotation);
            (self.unwritten).extend((!line.is_empty()).then_some(Passage::Commands(line)));
        }
    }
}
