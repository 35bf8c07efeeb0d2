//! The effects of all batches, in the one serial order. Every prefix of it is a state that existed.
//!
//! While the journal is on, each batch takes a ticket as it is published, and hands in its effects
//! when its parts are back. Its replies, and whatever else it has for clients, wait here until the
//! writer has stored those effects and all earlier ones. So nobody learns of a write that a crash
//! could undo, and a slow disk slows the clients down instead of filling memory.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::record::{Record, select};
use super::{News, Station};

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
    pub(super) has_effects: bool,
}

pub(super) enum Submission {
    Batch(Record, Release),
    Cut,
}

#[derive(Default)]
struct State {
    next_ticket: u64,
    early: BTreeMap<u64, Submission>,
    database: Option<u16>,
    unwritten: Vec<Passage>,
    releases: VecDeque<Release>,
    /// How many of the releases wait only for what the writer has taken.
    taken: usize,
    /// The writer cannot store anything, so nothing waits for it.
    is_failing: bool,
}

#[derive(Default)]
pub(crate) struct Journal {
    state: Mutex<State>,
    has_work: Condvar,
}

impl Journal {
    /// The caller then calls `wake_writer`, at once or after further submissions.
    pub(super) fn submit(&self, ticket: u64, submission: Submission, stations: &[Station]) {
        let state = &mut *self.state.lock();
        if ticket != state.next_ticket {
            state.early.insert(ticket, submission);
            return;
        }
        let mut next = Some(submission);
        while let Some(submission) = next {
            state.append(submission);
            state.next_ticket += 1;
            next = state.early.remove(&state.next_ticket);
        }
        state.release(0, stations);
    }

    pub(super) fn wake_writer(&self) {
        if !self.state.lock().unwritten.is_empty() {
            self.has_work.notify_one();
        }
    }

    /// Takes what is to be written, waiting at most `patience` for something. `written` follows.
    pub(crate) fn take(&self, patience: Duration) -> Vec<Passage> {
        let mut state = self.state.lock();
        if state.unwritten.is_empty() {
            self.has_work.wait_for(&mut state, patience);
        }
        state.taken = state.releases.len();
        std::mem::take(&mut state.unwritten)
    }

    /// Reports whether all that has been taken is stored.
    pub(crate) fn written(&self, is_stored: bool, stations: &[Station]) {
        let state = &mut *self.state.lock();
        state.is_failing = !is_stored;
        let taken = std::mem::take(&mut state.taken);
        state.release(taken, stations);
    }
}

impl State {
    fn append(&mut self, submission: Submission) {
        let Submission::Batch(record, release) = submission else {
            self.database = None;
            return self.unwritten.push(Passage::Cut);
        };
        self.releases.push_back(release);
        let Some([first, last]) = record.databases else {
            return;
        };
        if self.database.replace(last) != Some(first) {
            let mut command = Vec::new();
            select(&mut command, first);
            self.unwritten.push(Passage::Commands(command));
        }
        self.unwritten.push(Passage::Commands(record.bytes));
    }

    /// Lets go of the first `stored` releases, and of any that then have nothing to wait for. It
    /// happens under the lock, so that every core gets the news in the serial order.
    fn release(&mut self, mut stored: usize, stations: &[Station]) {
        while (self.releases.front())
            .is_some_and(|next| stored > 0 || self.is_failing || !next.has_effects)
        {
            let release = self.releases.pop_front().expect("it is there");
            stored = stored.saturating_sub(1);
            for (core, news) in release.news {
                stations[core].tell(news);
            }
            stations[release.origin].tell(News::Journaled {
                batch: release.batch,
                is_lost: self.is_failing && release.has_effects,
            });
        }
    }
}
